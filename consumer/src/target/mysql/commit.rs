//! Commits, once it is sure that the rows went into the tables that they were made for.
//!
//! A user may alter or replace a table between two transactions, and the server would then round
//! without a word. A table that a transaction has written cannot change before its end. So each is
//! compared with what it was when its columns were looked up.

use std::sync::Arc;

use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{QueryResult, Row};

use super::session::parameters;
use super::values::text_of;
use super::write::MAX_DEFERRED_ROWS;
use super::{MySql, quoted};
use crate::Result;
use crate::connect::mysql::{Reply, code, explain};
use crate::target::refusal::{no_such_row, tables_changed};
use crate::target::server::dialect::Server;

/// The numbers of the errors that [`MySql::finish_at_once`] has the server raise.
const ROW_IS_MISSING: u16 = 50_001;
const POSITION_HAS_MOVED: u16 = 50_002;

/// A table as `SHOW CREATE TABLE` gave it.
#[derive(Clone)]
pub(super) struct Portrait {
    pub table: Arc<str>,
    pub definition: Arc<str>,
}

impl MySql {
    pub(super) fn portray(&mut self, tables: &[&str]) -> Result<Vec<Portrait>> {
        let shows: String = tables.iter().map(|table| show(table)).collect();
        let definitions = self.definitions(&shows)?;
        if definitions.len() != tables.len() {
            return Err(tables_changed());
        }
        let portrait = |(&table, definition): (&&str, String)| Portrait {
            table: table.into(),
            definition: definition.into(),
        };
        Ok(tables.iter().zip(definitions).map(portrait).collect())
    }

    /// `false` means that `last` did not update exactly one row. The transaction is then still open.
    pub(super) fn finish(&mut self, last: Option<(&str, &[&str])>) -> Result<bool> {
        let written = std::mem::take(&mut self.written);
        let shows: String = written.iter().map(|table| show(&table.table)).collect();
        let is_small = written.len() <= MAX_DEFERRED_ROWS && self.asides.is_empty();
        let definitions = match last {
            Some(last) if self.session.is_mariadb && is_small => {
                self.finish_at_once(last, &shows)?
            }
            Some((sql, values)) if self.execute(sql, values)? != 1 => None,
            _ => {
                self.send_deferred()?;
                self.bring_back()?;
                Some(self.definitions(&shows)?)
            }
        };
        let Some(definitions) = definitions else {
            return Ok(false);
        };
        let expected = written.iter().map(|table| &*table.definition);
        if !expected.eq(&definitions) {
            return Err(tables_changed());
        }
        self.session.run("COMMIT").map(|()| true)
    }

    /// Has MariaDB apply the deferred rows, count them, move the position and show the tables, in
    /// one round trip.
    fn finish_at_once(
        &mut self,
        (last, last_values): (&str, &[&str]),
        shows: &str,
    ) -> Result<Option<Vec<String>>> {
        let check = |number| {
            let signal = format!("SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = {number}");
            format!("IF ROW_COUNT() <> 1 THEN {signal}; END IF; ")
        };
        let (mut sql, mut values) = (String::from("BEGIN NOT ATOMIC "), Vec::new());
        for batch in self.deferred.drain(..) {
            for row in batch.rows {
                sql.extend([&batch.statement.one, "; "]);
                sql.extend(batch.must_exist.then(|| check(ROW_IS_MISSING)));
                values.extend(row);
            }
        }
        sql.extend([last, "; ", &check(POSITION_HAS_MOVED), shows, "END"]);
        values.extend(parameters(last_values));
        let reply = self.session.attempt(async |line, prepared| {
            let statement = prepared.get(line, &sql).await?;
            definitions_in(line.exec_iter(statement, values).await?).await
        });
        match reply? {
            Ok(definitions) => Ok(Some(definitions)),
            Err(failure) if code(&failure) == POSITION_HAS_MOVED => Ok(None),
            Err(failure) if code(&failure) == ROW_IS_MISSING => Err(no_such_row()),
            Err(failure) => Err(explain(failure)),
        }
    }

    fn definitions(&mut self, shows: &str) -> Result<Vec<String>> {
        if shows.is_empty() {
            return Ok(Vec::new());
        }
        let ask = async |line: &mut mysql_async::Conn, _: &mut _| {
            definitions_in(line.query_iter(shows.trim_end()).await?).await
        };
        self.session.attempt(ask)?.map_err(explain)
    }
}

fn show(table: &str) -> String {
    format!("SHOW CREATE TABLE {}; ", quoted(table))
}

async fn definitions_in(mut results: QueryResult<'_, '_, impl Protocol>) -> Reply<Vec<String>> {
    let mut definitions = Vec::new();
    while !results.is_empty() {
        for row in results.collect::<Row>().await? {
            definitions.extend(row.as_ref(1).map(|text| without_counter(text_of(text))));
        }
    }
    results.drop_result().await.map(|()| definitions)
}

/// The next number of a column that counts is no part of what a table is.
fn without_counter(mut definition: String) -> String {
    if let Some((option, _)) = counter_in(&definition) {
        definition.replace_range(option, "");
    }
    definition
}

/// Where a table's definition gives that number, and the number.
pub(super) fn counter_in(definition: &str) -> Option<(std::ops::Range<usize>, u64)> {
    const OPTION: &str = " AUTO_INCREMENT=";
    let options = definition.find("\n) ").unwrap_or(0);
    let start = options + definition[options..].find(OPTION)?;
    let digits = definition[start + OPTION.len()..].split(' ').next()?;
    let end = start + OPTION.len() + digits.len();
    Some((start..end, digits.parse().ok()?))
}
