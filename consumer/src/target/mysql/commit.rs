//! Commits, once it is sure that the rows went into the tables that they were made for.
//!
//! A user may alter or replace a table between two transactions, and the server would then round
//! without a word. A table that a transaction has written cannot change before its end. So each is
//! compared with what it was when its columns were looked up.

use std::sync::Arc;

use super::batch::Expectation;
use super::script::{Answers, Script};
use super::session::parameters;
use super::values::text_of;
use super::{MySql, quoted};
use crate::Result;
use crate::connect::mysql::explain;
use crate::target::refusal::{no_such_row, tables_changed};

/// A table as `SHOW CREATE TABLE` gave it.
#[derive(Clone)]
pub(super) struct Portrait {
    pub table: Arc<str>,
    pub definition: Arc<str>,
}

impl MySql {
    pub(super) fn portray(&mut self, tables: &[&str]) -> Result<Vec<Portrait>> {
        let answers = self.show(Script::default(), tables.iter().copied())?;
        let definitions = definitions_in(&answers);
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
        if !self.asides.is_empty() {
            self.send_deferred()?;
            self.bring_back()?;
        }
        let mut script = std::mem::take(&mut self.deferred);
        let last =
            last.map(|(sql, values)| script.push(sql, &parameters(values), Expectation::ONE_ROW));
        let answers = self.show(script, written.iter().map(|it| &*it.table))?;
        if answers.unmet.is_some() {
            return if answers.unmet == last {
                Ok(false)
            } else {
                Err(no_such_row())
            };
        }
        let expected = written.iter().map(|table| &*table.definition);
        if !expected.eq(&definitions_in(&answers)) {
            return Err(tables_changed());
        }
        self.session.run("COMMIT").map(|()| true)
    }

    /// Runs a script, and shows some tables in the same round trip.
    fn show<'a>(
        &mut self,
        mut script: Script,
        tables: impl Iterator<Item = &'a str>,
    ) -> Result<Answers> {
        tables.for_each(|table| script.ask(&format!("SHOW CREATE TABLE {}", quoted(table))));
        let reply = self.session.attempt(async |line, _| script.run(line).await);
        reply?.map_err(explain)
    }
}

fn definitions_in(answers: &Answers) -> Vec<String> {
    let texts = answers.rows.iter().filter_map(|row| row.as_ref(1));
    texts.map(|text| without_counter(text_of(text))).collect()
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
