//! Plain statements, for those of tapline's own tables that are the same on every kind of target.

use crate::Result;

/// A target's connection, within the transaction that has been begun.
///
/// Statements have `?` for each parameter. What they select must be text, as `CONCAT` makes it.
pub trait Sql {
    /// What tells the source's rows from those of other sources.
    fn source(&self) -> String;

    /// One of tapline's tables, as statements name it.
    fn path(&self, table: &str) -> String;

    /// Whether one of tapline's tables has been made.
    fn has_table(&mut self, table: &str) -> Result<bool>;

    /// Makes a table whose key is its first `key` columns. This may commit the transaction.
    fn create(&mut self, table: &str, columns: &[(&str, Field)], key: usize) -> Result<()>;

    /// Gives the number of rows matched.
    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    /// Gives all rows.
    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;
}

/// What a column of tapline's holds. It is never NULL.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// An integer of 64 bits.
    Number,
    /// Text that is short enough for a key.
    Name,
    /// Any text.
    Text,
}

/// What stands between the parentheses of `CREATE TABLE`, given the types for names and for text.
pub(super) fn definition(columns: &[(&str, Field)], key: usize, name: &str, text: &str) -> String {
    let define = |(column, field): &(&str, Field)| match field {
        Field::Number => format!("{column} bigint NOT NULL, "),
        Field::Name => format!("{column} {name} NOT NULL, "),
        Field::Text => format!("{column} {text} NOT NULL, "),
    };
    let key = Vec::from_iter(columns[..key].iter().map(|(column, _)| *column)).join(", ");
    let columns: String = columns.iter().map(define).collect();
    format!("{columns}PRIMARY KEY ({key})")
}

/// Parts of a statement, with commas between.
pub(super) fn listed(parts: impl IntoIterator<Item = impl Into<String>>) -> String {
    joined(parts, ", ")
}

pub(super) fn joined(parts: impl IntoIterator<Item = impl Into<String>>, between: &str) -> String {
    Vec::from_iter(parts.into_iter().map(Into::<String>::into)).join(between)
}
