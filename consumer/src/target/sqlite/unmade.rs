//! A stage that is only in memory so far, since most tables are loaded whole by their first fill.
//!
//! Each table that SQLite makes or drops has it search its schema and compile all statements anew,
//! which takes longer than a few thousand rows do.

use std::sync::Arc;

use rusqlite::Connection;

use super::create::bare_table;
use super::write::TableWriter;
use super::{set_up, stage};
use crate::target::{Claim, Destination, Set};
use crate::{Action, Changes, ErrorKind, Result, Schema};

pub(super) struct Unmade {
    schema: Schema,
    rows: Changes,
}

impl Unmade {
    pub fn new(claim: &Claim) -> Self {
        Self {
            schema: claim.schema.clone(),
            rows: Changes::default(),
        }
    }

    /// Keeps the rows of the first fill, and tells whether this is that.
    pub fn takes(&mut self, set: &Set<'_>) -> bool {
        if !self.rows.entries.is_empty() {
            return false;
        }
        for (_, from) in set.rows() {
            let row = self.rows.row(from.columns());
            (0..row.columns()).for_each(|c| self.rows.set(row, c, set.changes.get(from, c)));
            self.rows.emit(0, set.action, row);
        }
        true
    }

    pub fn make(self, connection: &Connection, name: &str) -> Result<()> {
        connection.execute(&bare_table(&stage::schema(&self.schema, name)), [])?;
        self.write_to(connection, Some(name.to_owned()))
    }

    pub fn publish(self, connection: &Connection, source_id: i64, claim: &Claim) -> Result<()> {
        set_up::replace(connection, source_id, claim, |_| {
            self.write_to(connection, None)
        })
    }

    fn write_to(self, connection: &Connection, stage: Option<String>) -> Result<()> {
        let table = Arc::new(Destination {
            id: 0,
            schema: self.schema,
            constrained: false,
            has_own_columns: false,
            stage,
        });
        let set = Set {
            table: &table,
            action: Action::Upsert,
            changes: &self.rows,
            distinct: true,
            entries: &self.rows.entries,
        };
        let mut writer = TableWriter::new(connection, &table)?;
        match writer.write(connection, &set) {
            Err(error) if error.kind() == ErrorKind::RowRejected => {
                stage::singly(&set, |row| writer.write(connection, row)).and(Err(error))
            }
            written => written,
        }
    }
}
