//! Updates that pass unique values among rows, as a source with deferred constraints may.
//!
//! SQLite cannot defer a unique index. A row that is refused is therefore taken out, which frees its
//! old values, and is put back once the others have had their turn.

use std::collections::HashMap;

use rusqlite::Connection;

use super::statements::Statements;
use super::values::{bind, from_sql};
use crate::schema::form::stored_in_sqlite;
use crate::schema::quoted;
use crate::target::Set;
use crate::{Action, Changes, Result, Row, Schema, Value};

/// The rows that have been taken out.
pub(super) struct Parked<'a> {
    connection: &'a Connection,
    schema: &'a Schema,
    /// The schema's columns, then the user's further ones.
    columns: Vec<String>,
    values: Changes,
    by_key: HashMap<String, Row>,
}

impl<'a> Parked<'a> {
    pub fn new(connection: &'a Connection, schema: &'a Schema) -> Result<Self> {
        let mut stored = connection
            .prepare_cached("SELECT name FROM pragma_table_xinfo(?1) WHERE NOT hidden")?;
        let mut columns: Vec<String> = schema.columns.iter().map(|c| quoted(&c.name)).collect();
        for name in stored.query_map([&schema.name], |row| row.get::<_, String>(0))? {
            let name = quoted(&name?);
            if !columns
                .iter()
                .any(|known| known.eq_ignore_ascii_case(&name))
            {
                columns.push(name);
            }
        }
        Ok(Self {
            connection,
            schema,
            columns,
            values: Changes::default(),
            by_key: HashMap::new(),
        })
    }

    /// Applies a set of one update if its row is parked, and tells whether it is.
    pub fn update(&mut self, set: &Set<'_>) -> bool {
        let entry = set.entries[0];
        let Some(row) = self.by_key.remove(&self.key(set.changes, entry.old)) else {
            return false;
        };
        self.change(row, set);
        true
    }

    /// Takes out the row of a set of one update, and applies that. An upsert may find none.
    pub fn park(&mut self, statements: &Statements, set: &Set<'_>) -> Result<()> {
        let (old, mut text) = (set.entries[0].old, String::new());
        let take = format!(
            "{} RETURNING {}",
            statements.delete(),
            self.columns.join(", ")
        );
        let mut take = self.connection.prepare_cached(&take)?;
        for (parameter, &column) in (1..).zip(&statements.identity) {
            bind(
                &mut take,
                parameter,
                stored_in_sqlite(set.changes.get(old, column), &mut text),
            )?;
        }
        let mut found = take.raw_query();
        let found = found.next()?;
        let row = self.values.row(match (found, set.action) {
            (Some(_), _) => self.columns.len(),
            // The user's further columns will get their defaults.
            (None, Action::Upsert) => self.schema.columns.len(),
            (None, _) => return Err(rusqlite::Error::QueryReturnedNoRows.into()),
        });
        if let Some(found) = found {
            for column in 0..row.columns() {
                (self.values).set(row, column, from_sql(found.get_ref(column)?));
            }
        }
        self.values.emit(0, Action::Insert, row);
        self.change(row, set);
        Ok(())
    }

    pub fn put_back(self) -> Result<()> {
        let table = quoted(&self.schema.name);
        for (_, _, row) in self.values.iter() {
            let columns = self.columns[..row.columns()].join(", ");
            let values = vec!["?"; row.columns()].join(", ");
            let insert = format!("INSERT OR FAIL INTO {table} ({columns}) VALUES ({values})");
            let mut insert = self.connection.prepare_cached(&insert)?;
            for column in 0..row.columns() {
                bind(&mut insert, column + 1, self.values.get(row, column))?;
            }
            insert.raw_execute()?;
        }
        Ok(())
    }

    fn change(&mut self, row: Row, set: &Set<'_>) {
        let (new, mut text) = (set.entries[0].row, String::new());
        for column in 0..new.columns() {
            match set.changes.get(new, column) {
                Value::Unchanged => {}
                value => self
                    .values
                    .set(row, column, stored_in_sqlite(value, &mut text)),
            }
        }
        self.by_key.insert(self.key(set.changes, new), row);
    }

    fn key(&self, changes: &Changes, row: Row) -> String {
        let key = self
            .schema
            .key
            .iter()
            .map(|&column| changes.get(row, column));
        format!("{:?}", key.collect::<Vec<_>>())
    }
}
