//! Counts changes by table, on the reading thread, at a few instructions each.

use tapline::Operation;

use super::TableWork;

/// A table's place in [`Statistics::tables`](super::Statistics::tables).
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct TableSlot(pub u32);

/// Inserts, updates, deletes and truncates.
type Kinds = [u64; 4];

#[derive(Default)]
pub(crate) struct ChangeCounter {
    /// The first has the records that came again, for another request. Then come the slots.
    entries: Vec<Entry>,
    /// The entries that are not zero, so that time grows with the tables changed and not with all.
    touched: Vec<usize>,
    /// How many boundaries there have been.
    boundaries: u64,
    last_record: u64,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    changes: Kinds,
    transactions: u64,
    /// The boundary that its last transaction leads to, and `changes` before that transaction.
    boundary: u64,
    before: Kinds,
}

/// What has been counted up to a boundary.
#[derive(Default)]
pub(crate) struct Counted {
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub tables: Vec<(TableSlot, TableWork)>,
}

impl ChangeCounter {
    /// Counts a change to a table's rows. One `record` is one event for all requests.
    #[inline]
    pub fn count(&mut self, slot: TableSlot, operation: Operation, record: u64) {
        if std::mem::replace(&mut self.last_record, record) == record {
            self.count_repeat(operation);
        }
        self.count_in(slot.0 as usize + 1, operation);
    }

    #[cold]
    fn count_repeat(&mut self, operation: Operation) {
        self.count_in(0, operation);
    }

    #[inline(always)]
    fn count_in(&mut self, index: usize, operation: Operation) {
        let entry = match self.entries.get_mut(index) {
            Some(entry) if entry.transactions > 0 => entry,
            _ => return self.count_first(index, operation),
        };
        if entry.boundary <= self.boundaries {
            (entry.boundary, entry.before) = (self.boundaries + 1, entry.changes);
            entry.transactions += 1;
        }
        entry.changes[kind(operation)] += 1;
    }

    #[cold]
    fn count_first(&mut self, index: usize, operation: Operation) {
        if index >= self.entries.len() {
            self.entries.resize(index + 1, Entry::default());
        }
        self.touched.push(index);
        let entry = &mut self.entries[index];
        (entry.transactions, entry.boundary) = (1, self.boundaries + 1);
        entry.changes[kind(operation)] = 1;
    }

    /// How many tables have been changed since the last [`Self::take`].
    #[inline]
    pub fn tables(&self) -> usize {
        self.touched.len()
    }

    /// The changes so far are whole transactions.
    #[inline]
    pub fn boundary(&mut self) {
        self.boundaries += 1;
    }

    /// Gives up all that came before the last boundary.
    pub fn take(&mut self) -> Counted {
        let (mut counted, mut repeats) = (Counted::default(), Kinds::default());
        self.touched.retain(|&index| {
            let mut whole = std::mem::take(&mut self.entries[index]);
            let is_open = whole.boundary > self.boundaries;
            if is_open {
                self.entries[index] = Entry {
                    changes: std::array::from_fn(|kind| whole.changes[kind] - whole.before[kind]),
                    transactions: 1,
                    boundary: whole.boundary,
                    before: Kinds::default(),
                };
                (whole.changes, whole.transactions) = (whole.before, whole.transactions - 1);
            }
            match index.checked_sub(1) {
                None => repeats = whole.changes,
                Some(slot) if whole.transactions > 0 => counted.add(TableSlot(slot as u32), &whole),
                Some(_) => {}
            }
            is_open
        });
        counted.inserts -= repeats[0];
        counted.updates -= repeats[1];
        counted.deletes -= repeats[2];
        counted
    }
}

impl Counted {
    fn add(&mut self, slot: TableSlot, entry: &Entry) {
        let [inserts, updates, deletes, _] = entry.changes;
        self.inserts += inserts;
        self.updates += updates;
        self.deletes += deletes;
        let work = TableWork {
            tasks: 1,
            transactions: entry.transactions,
            inserts,
            updates,
            deletes,
            errors: 0,
        };
        self.tables.push((slot, work));
    }
}

#[inline(always)]
fn kind(operation: Operation) -> usize {
    (operation as usize - Operation::Insert as usize) % 4
}

#[cfg(test)]
mod tests {
    use tapline::Operation::{Delete, Insert, Update};

    use super::{ChangeCounter, TableSlot};

    #[test]
    fn an_open_transaction_is_kept_back_and_a_record_is_one_event() {
        let (mut counter, [a, b]) = (ChangeCounter::default(), [0, 7].map(TableSlot));
        let take = |counter: &mut ChangeCounter| {
            let it = counter.take();
            let tables = it
                .tables
                .iter()
                .map(|(slot, work)| (*slot, work.transactions));
            ([it.inserts, it.updates, it.deletes], Vec::from_iter(tables))
        };
        for record in 1..=2 {
            counter.count(a, Insert, record);
            counter.boundary();
        }
        counter.count(a, Update, 3);
        counter.count(b, Update, 3);
        assert_eq!(take(&mut counter), ([2, 0, 0], vec![(a, 2)]));
        counter.count(a, Delete, 4);
        counter.boundary();
        assert_eq!(take(&mut counter), ([0, 1, 1], vec![(a, 1), (b, 1)]));
        assert_eq!(take(&mut counter), ([0; 3], vec![]));
    }
}
