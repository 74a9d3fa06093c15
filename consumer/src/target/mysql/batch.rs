//! Sends rows that share a statement in as few requests as the server allows.

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params, Value as Parameter};

use super::session::{Prepared, Session};
use super::statements::Statement;
use crate::Result;
use crate::connect::mysql::{Reply, explain};
use crate::target::refusal::no_such_row;

/// A statement for several rows has at most this many parameters. More gain nothing.
const MAX_PARAMETERS: usize = 2048;
/// The server makes a list of a thousand values into a table, and then scans.
pub(super) const MAX_ROWS_PER_STATEMENT: usize = 512;

pub(super) struct Batch {
    pub statement: Arc<Statement>,
    pub rows: Vec<Vec<Parameter>>,
    /// Whether each row must find one in the table.
    pub must_exist: bool,
}

/// How many rows a statement must find.
#[derive(Clone, Copy, Default)]
pub(super) struct Expectation {
    rows: Option<u64>,
    /// Whether they are counted as duplicates.
    merges: bool,
}

impl Expectation {
    pub const ONE_ROW: Self = Self {
        rows: Some(1),
        merges: false,
    };

    /// Takes what the server has said of the statement.
    pub fn is_met(self, affected: u64, report: &str) -> bool {
        self.rows.is_none_or(|rows| {
            rows == if self.merges {
                duplicates(report)
            } else {
                affected
            }
        })
    }

    fn is_met_on(self, line: &Conn) -> bool {
        self.is_met(line.affected_rows(), &line.info())
    }
}

impl Batch {
    /// The server may still be at work on it, while the next is being made.
    pub fn apply(self, session: &mut Session) -> Result<()> {
        let Some(sql) = self.bulk_sql() else {
            return self.attempt(session)?.map_err(explain);
        };
        let statement = session.attempt(async |line, prepared| prepared.get(line, &sql).await)?;
        let statement = statement.map_err(explain)?;
        let expectation = self.expectation(self.rows.len());
        session.launch(|mut line| async move {
            let reply = line.exec_batch(statement, as_they_are(self.rows)).await;
            let verdict = reply.map(|()| expectation.is_met_on(&line));
            (line, verdict)
        })
    }

    /// Waits for the server, and gives its refusal as it came.
    pub fn attempt(self, session: &mut Session) -> Result<Reply<()>> {
        match session.attempt(async |line, prepared| self.send(line, prepared).await)? {
            Ok(false) => Err(no_such_row()),
            reply => Ok(reply.map(drop)),
        }
    }

    /// That of one statement for so many of its rows.
    pub fn expectation(&self, rows: usize) -> Expectation {
        Expectation {
            rows: self.must_exist.then_some(rows as u64),
            merges: rows > 1 && self.statement.many.as_ref().is_some_and(|many| many.merges),
        }
    }

    fn bulk_sql(&self) -> Option<String> {
        let Statement {
            one, many, bulk, ..
        } = &*self.statement;
        let sql = || {
            many.as_ref()
                .map_or_else(|| one.clone(), |many| many.text(1))
        };
        (*bulk && self.rows.len() > 1).then(sql)
    }

    /// Tells whether all rows were found.
    async fn send(mut self, line: &mut Conn, prepared: &mut Prepared) -> Reply<bool> {
        if let Some(sql) = self.bulk_sql() {
            let expectation = self.expectation(self.rows.len());
            let statement = prepared.get(line, &sql).await?;
            line.exec_batch(statement, as_they_are(self.rows)).await?;
            return Ok(expectation.is_met_on(line));
        }
        let mut rows = std::mem::take(&mut self.rows).into_iter();
        let Statement { many, origins, .. } = &*self.statement;
        let most = (MAX_PARAMETERS / origins.len().max(1)).clamp(1, MAX_ROWS_PER_STATEMENT);
        while rows.len() > 0 {
            // Powers of two keep the number of statements small.
            let count = many
                .as_ref()
                .map_or(1, |_| 1 << rows.len().min(most).ilog2());
            let values = rows.by_ref().take(count).flatten().collect();
            prepared
                .execute(line, &self.statement.text(count), values)
                .await?;
            if !self.expectation(count).is_met_on(line) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The library would otherwise convert each value, while the server waits.
fn as_they_are(rows: Vec<Vec<Parameter>>) -> impl Iterator<Item = Params> {
    rows.into_iter().map(Params::Positional)
}

/// Reads `Records: 3  Duplicates: 2  Warnings: 0`. The count of affected rows would not tell a row
/// that was inserted from one that was found as it should be.
fn duplicates(report: &str) -> u64 {
    let mut numbers = report
        .split_whitespace()
        .filter_map(|word| word.parse().ok());
    numbers.nth(1).unwrap_or(0)
}
