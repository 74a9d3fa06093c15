//! One change to one row, as sinks and followers get it.

use std::fmt::{self, Debug};

use crate::stream::Stamp;
use crate::{Changes, Column, Row, Schema, Value};

/// One thing that happened to a table.
#[derive(Clone, Copy, Debug)]
pub struct ChangeEvent<'a> {
    /// The table, as it was defined then.
    pub table: &'a EventTable,
    /// What happened.
    pub operation: Operation,
    /// The row as it was, as far as the source tells.
    pub before: Option<Image<'a>>,
    /// The row as it is.
    pub after: Option<Image<'a>>,
    /// Its transaction, or the place in the journal at which it holds.
    pub stamp: &'a Stamp,
}

/// What a [`ChangeEvent`] tells.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Operation {
    /// A row of an initial state.
    Load,
    /// A new row.
    Insert,
    /// A changed row. It has no `before` if the source sent none and the key stays.
    Update,
    /// A row that is gone.
    Delete,
    /// In a child table of an FDT file: all occurrences above that of `before` are gone.
    DeleteAbove,
    /// All rows are gone.
    Truncate,
    /// Changes to the table are missing here.
    Gap,
    /// The [`Operation::Load`] events that follow are the whole table, and replace its rows.
    Reload,
    /// The source no longer has the table.
    Drop,
}

/// A table under one definition.
#[derive(Clone, Debug)]
pub struct EventTable {
    /// Small, and the same for the same name and columns until [`Sink::resume`](crate::Sink::resume)
    /// is called, so it can index what is prepared for them. One table may have several.
    pub id: usize,
    /// The PostgreSQL schema that it is in, unless that is `public`.
    pub namespace: Option<String>,
    /// Its name there.
    pub name: String,
    /// An event without rows may come with none.
    pub columns: Vec<Column>,
}

impl EventTable {
    /// It has the schema's columns from `first_column` on.
    pub(crate) fn new(id: usize, schema: &Schema, first_column: usize) -> Self {
        Self {
            id,
            namespace: schema.namespace.clone(),
            name: schema.local_name().to_owned(),
            columns: schema.columns[first_column..].to_vec(),
        }
    }
}

/// The values of a row. One that the source did not send is [`Value::Unchanged`].
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub(crate) table: &'a EventTable,
    pub(crate) changes: &'a Changes,
    pub(crate) row: Row,
    /// Where the table's columns begin in the row.
    pub(crate) first_column: usize,
}

impl<'a> Image<'a> {
    /// The value of the column that has this name.
    pub fn get(self, column: &str) -> Option<Value<'a>> {
        let place = self.table.columns.iter().position(|it| it.name == column);
        place.map(|place| self.at(place))
    }

    /// One for each of the table's columns.
    #[inline]
    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        (0..self.table.columns.len()).map(move |place| self.at(place))
    }

    #[inline(always)]
    fn at(self, place: usize) -> Value<'a> {
        match self.first_column + place {
            column if column < self.row.columns() => self.changes.get(self.row, column),
            _ => Value::Unchanged,
        }
    }
}

impl Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (column, value) in self.table.columns.iter().zip(self.values()) {
            map.entry(&format_args!("{}", column.name), &format_args!("{value}"));
        }
        map.finish()
    }
}
