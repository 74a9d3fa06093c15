//! Reads the rows that a set's changes name.

use std::error::Error as StdError;

use tokio_postgres::types::{FromSql, Type};

use super::pipe::Pipe;
use super::read::ColumnReader;
use super::sender::Sender;
use super::statement::Verb;
use crate::target::server::dialect::Table;
use crate::target::{FoundVisitor, Set};
use crate::{Result, Value};

/// A value of any type, in its binary form.
struct Sent<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Sent<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Sender {
    pub(super) fn find(
        &mut self,
        pipe: &mut Pipe,
        table: &Table,
        set: &Set<'_>,
        visit: &mut FoundVisitor<'_>,
    ) -> Result<()> {
        self.answers.clear();
        self.apply(pipe, table, set, &Verb::Find, false)?;
        let columns = table.destination.schema.columns.iter().zip(&table.forms);
        let readers = columns.map(|(column, &form)| ColumnReader::new(column, form));
        let (mut readers, mut first) = (Vec::from_iter(readers), 0);
        for (sought, rows) in self.answers.drain(..) {
            for row in rows {
                let values = (1..).zip(&mut readers).map(|(column, reader)| {
                    let sent: Option<Sent<'_>> = row.get::<usize, _>(column);
                    sent.map_or(Value::Null, |sent| reader.value(sent.0))
                });
                let place = row.get::<_, i64>(0) as usize - 1;
                visit(first + place, &Vec::from_iter(values))?;
            }
            first += sought;
        }
        Ok(())
    }
}
