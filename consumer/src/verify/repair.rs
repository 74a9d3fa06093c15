//! Mends rows, in one transaction of a target that is held at its position.

use std::sync::Arc;

use super::mapping::Mapping;
use super::{Run, check_stop};
use crate::encoding::decode;
use crate::spool::Spool;
use crate::target::{Destination, Set};
use crate::{Action, Changes, ErrorKind, Result};

/// Rows are written in sets of about this size.
const BATCH_BYTES: usize = 1 << 20;

/// Rows to delete and to write, each under the number of its table.
///
/// All deletes come first, since an extra row may take the place of a missing one in a unique index.
#[derive(Default)]
pub(super) struct Repairs {
    deletes: Spool,
    writes: Spool,
    has_any: bool,
}

impl Repairs {
    pub fn delete(&mut self, table: usize, row: &[u8], times: u64) -> Result<()> {
        self.has_any |= times > 0;
        (0..times).try_for_each(|_| self.deletes.push(table as u128, &[row]))
    }

    pub fn write(&mut self, table: usize, row: &[u8], times: u64) -> Result<()> {
        self.has_any |= times > 0;
        (0..times).try_for_each(|_| self.writes.push(table as u128, &[row]))
    }

    pub fn apply(self, run: &mut Run<'_>, mapping: &Mapping) -> Result<()> {
        let Some(checkpoint) = run.view.checkpoint().filter(|_| self.has_any) else {
            return Ok(());
        };
        let destinations = Vec::from_iter(mapping.schemas().map(|schema| {
            run.destinations += 1;
            Arc::new(Destination {
                has_own_columns: false,
                id: run.destinations - 1,
                schema: schema.clone(),
                constrained: run.view.is_constrained(&schema.name),
                stage: None,
            })
        }));
        let mut batch = Batch {
            run,
            mapping,
            destinations,
            changes: Changes::default(),
        };
        batch.send_all(self.deletes, Action::Delete)?;
        batch.send_all(self.writes, Action::Upsert)?;
        tapline::crash_point("repairing");
        run.view.target.commit(Some(checkpoint), checkpoint)?;
        match run.view.target.make_durable() {
            // A consumer has locked it, and will soon sync this commit with its own.
            Err(error) if error.kind() == ErrorKind::Unavailable => run.view.reset(),
            synced => synced?,
        }
        Ok(())
    }
}

struct Batch<'a, 'p> {
    run: &'a mut Run<'p>,
    mapping: &'a Mapping,
    destinations: Vec<Arc<Destination>>,
    changes: Changes,
}

impl Batch<'_, '_> {
    fn send_all(&mut self, rows: Spool, action: Action) -> Result<()> {
        rows.drain(|table, bytes| {
            // A record's rows stay together, for targets with foreign keys.
            let (table, size) = (table as usize, self.changes.size_bytes());
            if size >= BATCH_BYTES && table == 0 || size >= 8 * BATCH_BYTES {
                self.send()?;
            }
            let mapped = &self.mapping.tables[table];
            let row = self.changes.row(mapped.order.len());
            for (&column, (_, value)) in mapped.order.iter().zip(decode(bytes)) {
                self.changes.set(row, column, value);
            }
            let action = match action {
                Action::Upsert if mapped.schema.key.is_empty() => Action::Insert,
                action => action,
            };
            self.changes.emit(table, action, row);
            Ok(())
        })?;
        self.send()
    }

    /// Parents are written before their children, and deleted after them.
    fn send(&mut self) -> Result<()> {
        check_stop(&self.run.stop)?;
        self.changes
            .entries
            .sort_by_key(|entry| match entry.action {
                Action::Delete => u32::MAX - entry.table,
                _ => entry.table,
            });
        let changes = &self.changes;
        for entries in changes.entries.chunk_by(|a, b| a.table == b.table) {
            let table = &self.destinations[entries[0].table as usize];
            self.run.view.target.write(&Set {
                table,
                action: entries[0].action,
                changes,
                distinct: !table.schema.key.is_empty() && !table.constrained,
                entries,
            })?;
        }
        self.changes.clear();
        Ok(())
    }
}
