//! Gives each row that a change to a record touches as it was and as it is, for `Wishes::whole`.

use foldhash::HashMap;

use crate::changes::{Certainty, Entry};
use crate::decode::Decoder;
use crate::{Action, Changes, Result, Row, Schema, Value};

/// A table, a partition, an ISN and up to two occurrences.
type Place = (u32, [i64; 4]);

pub(super) struct Images<D> {
    records: D,
    old: Vec<Entry>,
    new: Vec<Entry>,
    by_place: HashMap<Place, Row>,
}

impl<D: Decoder> Images<D> {
    pub fn new(records: D) -> Self {
        Self {
            records,
            old: Vec::new(),
            new: Vec::new(),
            by_place: HashMap::default(),
        }
    }

    /// Reads a before image into `old`. One that is older than the file's last fields will not do.
    fn read_old(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> bool {
        let first = out.entries.len();
        let is_read = out.certainty() == Certainty::Exact
            && before.is_some_and(|before| self.records.insert(isn, before, out).is_ok());
        self.old.clear();
        self.old.extend(out.entries.drain(first..));
        is_read
    }

    fn place(&self, entry: &Entry, out: &Changes) -> Place {
        let schema = &self.records.schemas()[(entry.table - self.old[0].table) as usize];
        let mut key = [0; 4];
        for (part, &column) in key.iter_mut().zip(&schema.key) {
            if let Value::Integer(number) = out.get(entry.row, column) {
                *part = number;
            }
        }
        (entry.table, key)
    }
}

fn deleted(entry: &Entry) -> Entry {
    let action = Action::Delete;
    Entry { action, ..*entry }
}

impl<D: Decoder> Decoder for Images<D> {
    fn schemas(&self) -> &[Schema] {
        self.records.schemas()
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        self.records.insert(isn, after, out)
    }

    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        if !self.read_old(isn, before, out) {
            return self.records.update(isn, None, after, out);
        }
        let first = out.entries.len();
        self.records.insert(isn, after, out)?;
        self.new.clear();
        self.new.extend(out.entries.drain(first..));
        self.by_place.clear();
        for entry in &self.old {
            self.by_place.insert(self.place(entry, out), entry.row);
        }
        for (index, &entry) in self.new.iter().enumerate() {
            let action = Action::Update;
            match self.by_place.remove(&self.place(&entry, out)) {
                None => out.entries.push(entry),
                Some(old) if index > 0 && out.are_same(old, entry.row, 0..old.columns()) => {}
                Some(old) => out.entries.push(Entry {
                    action,
                    old,
                    ..entry
                }),
            }
        }
        for entry in self.old.iter().rev() {
            if self.by_place.contains_key(&self.place(entry, out)) {
                out.entries.push(deleted(entry));
            }
        }
        Ok(())
    }

    fn delete(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        if self.read_old(isn, before, out) {
            out.entries.extend(self.old.iter().rev().map(deleted));
            return Ok(());
        }
        self.records.delete(isn, None, out)?;
        // The record's own row comes last, and all but its key is unknown.
        if let Some(&Entry { row, .. }) = out.entries.last() {
            let key = self.schemas()[0].key.len();
            (key..row.columns()).for_each(|column| out.set(row, column, Value::Unchanged));
        }
        Ok(())
    }
}
