//! Moves a load's rows from a state table to its derived table, in flat memory.

mod by_key;

use std::sync::Arc;

use self::by_key::ByKey;
use crate::derived::{Appending, ChangeRows, Mark, enqueue, queue_change};
use crate::encoding::{Hashes, decode, encode};
use crate::error::stopped;
use crate::schema::{Derivation, Role};
use crate::spool::{Sorter, Spool};
use crate::stream::RowChange::{Delete, Update};
use crate::stream::Stamp;
use crate::target::{Destination, Form, Set, Transaction};
use crate::{Changes, Result, Row, Schema, Stop, Value};

/// Rows are written in sets of about this size.
const SET_BYTES: usize = 2 << 20;
/// Where a spooled row comes from.
const OF_QUEUE: u8 = 0;
const OF_STATE: u8 = 1;

pub(crate) struct HandOver<'a> {
    pub transaction: &'a mut Transaction,
    pub stop: &'a Stop,
    /// The state table as the target holds it, and those of its columns that the derived table has.
    pub state: &'a Schema,
    pub columns: Vec<usize>,
    pub derived: Arc<Destination>,
    pub next_key: i64,
    pub changes: Changes,
}

impl HandOver<'_> {
    /// Gives the derived table's next key.
    pub fn run(mut self, stamp: &Stamp) -> Result<i64> {
        match self.derived.schema.hints.role {
            Role::Derived {
                kind: Derivation::Queue,
                ..
            } => self.mend_queue()?,
            _ => self.append_state(stamp)?,
        }
        self.write().map(|()| self.next_key)
    }

    fn append_state(&mut self, stamp: &Stamp) -> Result<()> {
        // A connection cannot write while it reads.
        let (mut spool, mut rows) = (Spool::default(), ChangeRows::default());
        self.read_state(&[], |row| spool.push(0, &[row]))?;
        rows.mark(stamp, Mark::Reload, &mut self.appending());
        spool.drain(|_, bytes| {
            let row = self.row(bytes)?;
            rows.loaded(stamp, row, &mut self.appending());
            Ok(())
        })
    }

    /// Records that the queue has keep their places. The others join it in the order of their keys.
    fn mend_queue(&mut self) -> Result<()> {
        let (derived, hashes) = (Arc::clone(&self.derived), Hashes::new());
        let (schema, mut by_key) = (&derived.schema, Sorter::default());
        let mut gather = |from: u8, row: &[u8]| {
            let values = Vec::from_iter(decode(row).map(|(bytes, _)| bytes));
            let key = Vec::from_iter(schema.key.iter().map(|&column| values[column])).concat();
            by_key.push(hashes.strong(&key), &[&[from], row])
        };
        let (mut bytes, width) = (Vec::new(), self.columns.len());
        self.transaction.read(schema, &mut |values| {
            bytes.clear();
            values[..width]
                .iter()
                .for_each(|&value| encode(value, &mut bytes));
            gather(OF_QUEUE, &bytes)
        })?;
        let forms = self.transaction.forms(schema)?.unwrap_or_default();
        self.read_state(&forms, |row| gather(OF_STATE, row))?;

        let (mut gone, mut kept, mut new) =
            (Spool::default(), Spool::default(), ByKey::new(schema));
        let mut queued: Option<(u128, Vec<u8>)> = None;
        by_key.drain(|hash, item| {
            let (is_queued, row) = (item[0] == OF_QUEUE, &item[1..]);
            let twin = queued.take_if(|(key, old)| !is_queued && *key == hash && agrees(old, row));
            if let Some((_, old)) = queued.take() {
                gone.push(0, &[&old])?;
            }
            match twin {
                _ if is_queued => queued = Some((hash, row.to_vec())),
                Some((_, old)) if old == row => {}
                Some(_) => kept.push(0, &[row])?,
                None => new.push(row)?,
            }
            Ok(())
        })?;
        queued.map_or(Ok(()), |(_, old)| gone.push(0, &[&old]))?;

        gone.drain(|_, bytes| queue_change(Delete(self.row(bytes)?), true, &mut self.appending()))?;
        kept.drain(|_, bytes| {
            let (before, after, was_there) = (None, self.row(bytes)?, true);
            queue_change(
                Update {
                    before,
                    after,
                    was_there,
                },
                true,
                &mut self.appending(),
            )
        })?;
        new.drain(|bytes| {
            enqueue(self.row(bytes)?, &mut self.appending());
            Ok(())
        })
    }

    /// Passes on each row encoded, with its values as `forms` would store them.
    fn read_state(
        &mut self,
        forms: &[Form],
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut bytes, mut scratch) = (Vec::new(), String::new());
        self.transaction.read(self.state, &mut |values| {
            bytes.clear();
            for (place, &column) in self.columns.iter().enumerate() {
                let value = values[column];
                let stored = forms
                    .get(place)
                    .and_then(|form| form.store(value, &mut scratch));
                encode(stored.unwrap_or(value), &mut bytes);
            }
            match self.stop.is_requested() {
                true => Err(stopped()),
                false => visit(&bytes),
            }
        })
    }

    /// Decodes a row, once there is room for it.
    fn row(&mut self, bytes: &[u8]) -> Result<Row> {
        if self.changes.size_bytes() >= SET_BYTES {
            self.write()?;
        }
        let row = self.changes.row(self.columns.len());
        for (column, (_, value)) in decode(bytes).enumerate() {
            self.changes.set(row, column, value);
        }
        Ok(row)
    }

    fn appending(&mut self) -> Appending<'_> {
        Appending {
            schema: &self.derived.schema,
            table: 0,
            next_key: &mut self.next_key,
            out: &mut self.changes,
        }
    }

    fn write(&mut self) -> Result<()> {
        if self.stop.is_requested() {
            return Err(stopped());
        }
        for entries in self.changes.entries.chunk_by(|a, b| a.action == b.action) {
            let action = entries[0].action;
            self.transaction.write(&Set {
                table: &self.derived,
                action,
                changes: &self.changes,
                distinct: true,
                entries,
            })?;
        }
        self.changes.clear();
        Ok(())
    }
}

/// Whether a loaded record is the queued one of its key, rather than a later one that has reused
/// that. A NULL may be of a column that is new.
fn agrees(queued: &[u8], loaded: &[u8]) -> bool {
    let mut pairs = decode(queued).zip(decode(loaded));
    pairs.all(|((old, value), (new, _))| old == new || value == Value::Null)
}
