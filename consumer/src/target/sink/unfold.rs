//! Turns the rows of change tables into events, and stored values back into typed ones.

use std::collections::HashSet;

use super::Sink;
use crate::derived::{OWN_COLUMNS, StampReader, operation_of};
use crate::target::{Form, Set};
use crate::{ChangeEvent, ColumnType, Decimal, EventTable, Image, Operation, Result, Row, Value};

#[derive(Default)]
pub(super) struct Unfolder {
    /// By their destinations' ids.
    tables: Vec<Option<EventTable>>,
    stamps: StampReader,
    /// The old row of the update that comes next. That is in the same batch, if not in the same set.
    before: Option<Row>,
    /// Tables of which the sink has had no event, so that a first load has nothing to replace.
    pub unseen: HashSet<String>,
}

impl Unfolder {
    pub fn pass_on(&mut self, set: &Set<'_>, sink: &mut dyn Sink) -> Result<()> {
        let (id, schema, changes) = (set.table.id, &set.table.schema, set.changes);
        if self.tables.len() <= id {
            self.tables.resize_with(id + 1, || None);
        }
        let table = self.tables[id].get_or_insert_with(|| EventTable::new(id, schema, OWN_COLUMNS));
        let table = &*table;
        let image = |row| Image {
            table,
            changes,
            row,
            first_column: OWN_COLUMNS,
        };
        let mut is_unseen = !self.unseen.is_empty() && self.unseen.remove(&schema.name);
        for (_, row) in set.rows() {
            let is_first = std::mem::take(&mut is_unseen);
            let Some(operation) = operation_of(changes, row) else {
                self.before = Some(row);
                continue;
            };
            let (before, after) = match operation {
                Operation::Load | Operation::Insert => (None, Some(row)),
                Operation::Update => (self.before.take(), Some(row)),
                Operation::Delete | Operation::DeleteAbove => (Some(row), None),
                Operation::Reload if is_first => continue,
                _ => (None, None),
            };
            sink.write(&ChangeEvent {
                table,
                operation,
                before: before.map(image),
                after: after.map(image),
                stamp: self.stamps.read(changes, row),
            })?;
        }
        Ok(())
    }
}

/// Undoes [`stored`](crate::target::sqlite::stored), so that a loaded row has the values that its
/// insert had.
pub(super) fn typed<'a>(value: Value<'a>, kind: &ColumnType) -> Value<'a> {
    let Value::Text(text) = value else {
        return value;
    };
    let (years, digits) = ((i16::MIN, i16::MAX), 6);
    let form = match *kind {
        ColumnType::Decimal { .. } | ColumnType::Chosen(Form::Decimal(_)) => {
            return decimal(text).map_or(value, Value::Decimal);
        }
        ColumnType::Date => Form::Date { years },
        ColumnType::Time => Form::Time { digits },
        ColumnType::Timestamp | ColumnType::Instant => Form::Timestamp { years, digits },
        ColumnType::Chosen(
            form @ (Form::Date { .. }
            | Form::Time { .. }
            | Form::Timestamp { .. }
            | Form::Instant { .. }),
        ) => form,
        _ => return value,
    };
    match form.store(value, &mut String::new()) {
        Some(Value::Date(date)) => Value::Date(date),
        Some(Value::Time(time)) => Value::Time(time),
        Some(Value::Timestamp(date, time)) => Value::Timestamp(date, time),
        _ => value,
    }
}

fn decimal(text: &[u8]) -> Option<Decimal> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Decimal {
        digits: [whole, fraction].concat().parse().ok()?,
        scale: fraction.len().try_into().ok()?,
    })
}
