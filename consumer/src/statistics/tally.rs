//! Counts for each table, as the reading thread gathers them.

use tapline::Operation;

use super::TableWork;

/// A table's place in [`Statistics::tables`](super::Statistics::tables).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct TableSlot(pub(super) u32);

/// A sparse set, so that the time that it takes grows with the tables changed and not with all.
#[derive(Default)]
pub(crate) struct TableTally {
    entries: Vec<Entry>,
    /// By slot. A place is believed only if the entry there has that slot.
    places: Vec<u32>,
}

struct Entry {
    slot: TableSlot,
    transactions: u64,
    inserts: u64,
    updates: u64,
    deletes: u64,
}

impl TableTally {
    /// Counts a change of the one transaction that this tally is for.
    #[inline]
    pub fn count(&mut self, slot: TableSlot, operation: Operation) {
        let entry = self.entry(slot);
        entry.transactions = 1;
        match operation {
            Operation::Insert => entry.inserts += 1,
            Operation::Update => entry.updates += 1,
            Operation::Delete => entry.deletes += 1,
            _ => {}
        }
    }

    /// Moves all of `later` into this.
    #[inline]
    pub fn absorb(&mut self, later: &mut Self) {
        for more in &later.entries {
            let entry = self.entry(more.slot);
            entry.transactions += more.transactions;
            entry.inserts += more.inserts;
            entry.updates += more.updates;
            entry.deletes += more.deletes;
        }
        later.entries.clear();
    }

    /// What one commit of all this adds to each table.
    pub(super) fn committed(&self) -> impl Iterator<Item = (TableSlot, TableWork)> {
        self.entries.iter().map(|entry| {
            let work = TableWork {
                tasks: 1,
                transactions: entry.transactions,
                inserts: entry.inserts,
                updates: entry.updates,
                deletes: entry.deletes,
                errors: 0,
            };
            (entry.slot, work)
        })
    }

    #[inline(always)]
    fn entry(&mut self, slot: TableSlot) -> &mut Entry {
        let index = slot.0 as usize;
        if index >= self.places.len() {
            self.places.resize(index + 1, 0);
        }
        let place = &mut self.places[index];
        if (self.entries.get(*place as usize)).is_none_or(|entry| entry.slot != slot) {
            *place = self.entries.len() as u32;
            self.entries.push(Entry {
                slot,
                transactions: 0,
                inserts: 0,
                updates: 0,
                deletes: 0,
            });
        }
        &mut self.entries[*place as usize]
    }
}
