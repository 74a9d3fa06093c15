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
const MAX_ROWS_PER_STATEMENT: usize = 512;

pub(super) struct Batch {
    pub statement: Arc<Statement>,
    pub rows: Vec<Vec<Parameter>>,
    /// Whether each row must find one in the table.
    pub must_exist: bool,
}

/// How many rows a batch must find.
#[derive(Clone, Copy)]
pub(super) struct Expectation {
    rows: Option<u64>,
    /// Whether they are counted as duplicates.
    merges: bool,
}

impl Expectation {
    /// What the last statement found, if that was one for several rows.
    pub fn found(self, line: &Conn) -> u64 {
        match self.merges {
            true => duplicates(&line.info()),
            false => line.affected_rows(),
        }
    }

    pub fn check(self, found: u64) -> Result<()> {
        match self.rows {
            Some(rows) if rows != found => Err(no_such_row()),
            _ => Ok(()),
        }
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
        session.pending = Some(self.expectation());
        session.connection.launch(|mut line| async move {
            let reply = line.exec_batch(statement, as_they_are(self.rows)).await;
            (line, reply)
        })
    }

    /// Waits for the server, and gives its refusal as it came.
    pub fn attempt(self, session: &mut Session) -> Result<Reply<()>> {
        let expectation = self.expectation();
        match session.attempt(async |line, prepared| self.send(line, prepared).await)? {
            Ok(found) => expectation.check(found).map(Ok),
            Err(failure) => Ok(Err(failure)),
        }
    }

    fn expectation(&self) -> Expectation {
        Expectation {
            rows: self.must_exist.then_some(self.rows.len() as u64),
            merges: self.statement.many.as_ref().is_some_and(|many| many.merges),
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

    async fn send(self, line: &mut Conn, prepared: &mut Prepared) -> Reply<u64> {
        let expectation = self.expectation();
        if let Some(sql) = self.bulk_sql() {
            let statement = prepared.get(line, &sql).await?;
            line.exec_batch(statement, as_they_are(self.rows)).await?;
            return Ok(expectation.found(line));
        }

        let Statement {
            one, many, origins, ..
        } = &*self.statement;
        let most = (MAX_PARAMETERS / origins.len().max(1)).clamp(1, MAX_ROWS_PER_STATEMENT);
        let (mut rows, mut total) = (self.rows.into_iter(), 0);
        while rows.len() > 0 {
            // Powers of two keep the number of statements small.
            let count = many
                .as_ref()
                .map_or(1, |_| 1 << rows.len().min(most).ilog2());
            let values = rows.by_ref().take(count).flatten().collect();
            total += match many {
                Some(many) if count > 1 => {
                    prepared.execute(line, &many.text(count), values).await?;
                    expectation.found(line)
                }
                _ => prepared.execute(line, one, values).await?,
            };
        }
        Ok(total)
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
