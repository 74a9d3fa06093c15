//! Applies an entry's changes to the tables that they were meant for.

use std::collections::HashMap;
use std::sync::Arc;

use super::store::Reader;
use crate::target::distinct_runs;
use crate::target::{Destination, Set, Target};
use crate::{Action, Changes, Error, ErrorKind, Result, Value, cited};

/// Changes are written once so many bytes of them have been read.
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Applying<'a> {
    pub target: &'a mut dyn Target,
    /// The tables that the requests feed, and their places by name.
    pub tables: &'a [Arc<Destination>],
    pub by_name: &'a HashMap<String, usize>,
    /// Whether rows are overwritten, made and removed whatever has become of them since.
    pub force: bool,
}

impl Applying<'_> {
    pub fn run(&mut self, id: i64) -> Result<()> {
        let (mut reader, mut changes) = (Reader::new(id), Changes::default());
        while let Some((name, change)) = reader.next(self.target.sql()?)? {
            let &table = self.by_name.get(&name).ok_or_else(|| not_fed(&name))?;
            let (old, row) = change.rows(&self.tables[table].schema, &mut changes)?;
            changes.append(table as u32, change.action, old, row);
            if changes.size_bytes() >= BATCH_BYTES {
                self.write(&mut changes)?;
            }
        }
        self.write(&mut changes)
    }

    fn write(&mut self, changes: &mut Changes) -> Result<()> {
        let entries = changes
            .entries
            .chunk_by(|a, b| (a.table, a.action) == (b.table, b.action));
        for entries in entries {
            let set = Set {
                table: &self.tables[entries[0].table as usize],
                action: entries[0].action,
                changes,
                distinct: false,
                entries,
            };
            distinct_runs(&set).try_for_each(|run| self.write_run(&run))?;
        }
        changes.clear();
        Ok(())
    }

    fn write_run(&mut self, run: &Set<'_>) -> Result<()> {
        if !self.force && matches!(run.action, Action::Update | Action::Delete) {
            self.check_unaltered(run)?;
        } else if !self.force && run.action == Action::Truncate {
            let name = &run.table.schema.name;
            let message = format!(
                "it empties {}, also of the rows that have come since",
                cited(name)
            );
            return Err(Error::new(ErrorKind::RowRejected, message));
        }
        let (key, changes) = (&run.table.schema.key, run.changes);
        let mut entries = run.entries.to_vec();
        for entry in &mut entries {
            if !key.is_empty() && changes.are_same(entry.old, entry.row, key.iter().copied()) {
                entry.old = entry.row;
            }
            let is_whole = entry.old == entry.row && changes.is_complete(entry.row);
            entry.action = match entry.action {
                action if !self.force => action,
                Action::Insert | Action::Update if is_whole => Action::Upsert,
                Action::Update => Action::UpdateIfPresent,
                Action::Delete => Action::DeleteIfPresent,
                action => action,
            };
        }
        for entries in entries.chunk_by(|a, b| a.action == b.action) {
            let set = Set {
                entries,
                action: entries[0].action,
                ..*run
            };
            let written = self.target.write(&set).and_then(|()| self.target.flush());
            let (schema, old) = (&run.table.schema, entries[0].old);
            written.map_err(|error| match entries.len() == 1 && old.columns() > 0 {
                true => {
                    let key = schema.describe_key(|column| changes.get(old, column));
                    error.at(format_args!("in {} ({key})", cited(&schema.name)))
                }
                false => error.at(format_args!("in {}", cited(&schema.name))),
            })?;
        }
        Ok(())
    }

    /// An old change must not undo a later one. That shows only in what the source told of the old row.
    fn check_unaltered(&mut self, run: &Set<'_>) -> Result<()> {
        let (schema, mut scratch) = (&run.table.schema, String::new());
        let forms = self.target.forms(schema)?.unwrap_or_default();
        self.target.find(run, &mut |index, found| {
            let entry = run.entries[index];
            let expected = |column| run.changes.get(entry.old, column);
            let differs = |column: usize| {
                // As text, so that a NaN is itself.
                let is_found = |value: Value<'_>| value.to_string() == found[column].to_string();
                expected(column) != Value::Unchanged
                    && !forms[column]
                        .store(expected(column), &mut scratch)
                        .is_some_and(is_found)
            };
            let tells_old = entry.old != entry.row || run.action == Action::Delete;
            if !tells_old || !(0..forms.len()).any(differs) {
                return Ok(());
            }
            let (name, key) = (&schema.name, schema.describe_key(expected));
            let message = format!("the row of {} ({key}) has changed since", cited(name));
            Err(Error::new(ErrorKind::RowRejected, message))
        })
    }
}

fn not_fed(table: &str) -> Error {
    let message = format!(
        "no request keeps {} up to date as the source now defines it",
        cited(table)
    );
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("start its request and let it catch up, or discard the entry")
}
