//! Reduces the changes to one table to their net effect on each row.

use std::cmp::Ordering;

use super::above::Ranges;
use super::keyless::Keyless;
use crate::changes::Entry;
use crate::target::Destination;
use crate::{Action, Changes, Date, Row, Value};

/// Deletes come first because they free keys, which the target may compare more loosely than we do.
const SET_ORDER: [Action; 6] = [
    Action::Delete,
    Action::DeleteIfPresent,
    Action::Update,
    Action::UpdateIfPresent,
    Action::Insert,
    Action::Upsert,
];

#[derive(Default)]
pub(super) struct Collapser {
    /// The changes, with each key change split in two.
    split: Vec<Entry>,
    /// The head of each key and an index into `split`, in key order and then the source's.
    sorted: Vec<(u64, u32)>,
    /// Pairs of a row and the earlier row that supplies its unchanged values.
    fills: Vec<(Row, Row)>,
    net: Vec<Entry>,
    ranges: Ranges,
    keyless: Keyless,
}

/// What a run of changes does to one row: it may delete it, and may then write it.
#[derive(Default)]
struct Net {
    delete: Option<Entry>,
    write: Option<Entry>,
}

impl Collapser {
    /// Appends changes that have the effect of `entries`. Only the first may be a truncate.
    ///
    /// If it could sort them, it gives the heads of the least and the greatest key.
    pub fn collapse(
        &mut self,
        table: &Destination,
        mut entries: &[Entry],
        changes: &mut Changes,
        out: &mut Vec<Entry>,
    ) -> Option<(u64, u64)> {
        if let [first, rest @ ..] = entries
            && first.action == Action::Truncate
        {
            out.push(*first);
            entries = rest;
        }
        let key = &table.schema.key;
        if key.is_empty() {
            self.keyless.gather_inserts(entries, changes, out);
            return None;
        }
        let must_move = table.has_own_columns && entries.iter().any(|e| e.old != e.row);
        if entries.len() < 2 || must_move || self.reduce(key, entries, changes).is_none() {
            out.extend_from_slice(entries);
            return None;
        }
        for &(row, earlier) in &self.fills {
            changes.fill(row, earlier);
        }
        out.append(&mut self.ranges.deletes);
        for action in SET_ORDER {
            out.extend(self.net.iter().filter(|entry| entry.action == action));
        }
        Some((self.sorted.first()?.0, self.sorted.last()?.0))
    }

    /// Works out `net` and `fills`. `None` means that the changes must keep their order.
    fn reduce(&mut self, key: &[usize], entries: &[Entry], changes: &Changes) -> Option<()> {
        self.split_moves(entries, changes)?;
        self.ranges.deletes.clear();
        if self
            .split
            .iter()
            .any(|e| matches!(e.action, Action::DeleteAbove(_)))
        {
            self.ranges.hoist(key, &self.split, changes);
            std::mem::swap(&mut self.split, &mut self.ranges.rest);
        }
        let split = &self.split;
        let by_key = |a: &(u64, u32), b: &(u64, u32)| {
            let row = |(_, index): &(u64, u32)| split[*index as usize].row;
            (a.0.cmp(&b.0)).then_with(|| compare_keys(changes, key, row(a), row(b)))
        };
        self.sorted.clear();
        let heads = split.iter().map(|e| head(changes.get(e.row, key[0])));
        self.sorted.extend(heads.zip(0..));
        // The heads alone settle most of the order, without a look at the rows.
        self.sorted.sort_unstable();
        for tied in self.sorted.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_by(by_key);
        }

        self.net.clear();
        self.fills.clear();
        for same_row in self.sorted.chunk_by(|a, b| by_key(a, b).is_eq()) {
            let mut net = Net::default();
            for &(_, index) in same_row {
                net.add(split[index as usize], &mut self.fills)?;
            }
            self.net.extend(net.delete);
            self.net.extend(net.write);
        }
        Some(())
    }

    fn split_moves(&mut self, entries: &[Entry], changes: &Changes) -> Option<()> {
        self.split.clear();
        for &entry in entries {
            if entry.old == entry.row {
                self.split.push(entry);
            } else if changes.is_complete(entry.row) {
                let half = |action, row| Entry {
                    action,
                    row,
                    old: row,
                    ..entry
                };
                self.split.push(half(Action::Delete, entry.old));
                self.split.push(half(Action::Insert, entry.row));
            } else {
                // Its unchanged values exist only in the target's row, so that row must move.
                return None;
            }
        }
        Some(())
    }
}

impl Net {
    /// `None` means that `next` cannot follow, which the target will report when it gets there.
    fn add(&mut self, next: Entry, fills: &mut Vec<(Row, Row)>) -> Option<()> {
        use Action::{Delete, DeleteIfPresent, Insert, Update, UpdateIfPresent, Upsert};
        let with = |action| Some(Entry { action, ..next });
        let Some(write) = self.write.take() else {
            match (self.delete, next.action) {
                (None, Delete | DeleteIfPresent) => self.delete = Some(next),
                (None, _) | (Some(_), Insert | Upsert) => self.write = Some(next),
                (Some(_), DeleteIfPresent | UpdateIfPresent) => {}
                (Some(_), _) => return None,
            }
            return Some(());
        };
        match (write.action, next.action) {
            (_, Insert) => return None,
            (Insert, Delete | DeleteIfPresent) => {}
            (Upsert, Delete | DeleteIfPresent) => {
                self.delete = self.delete.or(with(DeleteIfPresent));
            }
            (Update, Delete | DeleteIfPresent) => self.delete = with(Delete),
            (_, Delete | DeleteIfPresent) => self.delete = Some(next),
            (earlier, later) => {
                fills.push((next.row, write.row));
                self.write = with(if earlier == UpdateIfPresent {
                    later
                } else {
                    earlier
                });
            }
        }
        Some(())
    }
}

/// A number that orders as the value does, as far as eight bytes can.
#[inline]
pub(super) fn head(value: Value<'_>) -> u64 {
    match value {
        Value::Integer(number) => number.cast_unsigned() ^ (1 << 63),
        Value::Text(bytes) | Value::Blob(bytes) => {
            let mut head = [0; 8];
            let length = bytes.len().min(head.len());
            head[..length].copy_from_slice(&bytes[..length]);
            u64::from_be_bytes(head)
        }
        Value::Decimal(decimal) => {
            let digits = decimal.digits.clamp(i64::MIN.into(), i64::MAX.into());
            (digits as i64).cast_unsigned() ^ (1 << 63)
        }
        Value::Date(date) => day(date),
        Value::Timestamp(date, time) => day(date) | time.microseconds().cast_unsigned(),
        _ => 0,
    }
}

/// Leaves the low 39 bits for a time of day.
fn day(date: Date) -> u64 {
    let year = u64::from(date.year.cast_unsigned() ^ (1 << 15));
    year << 48 | u64::from(date.month) << 44 | u64::from(date.day) << 39
}

/// A total order in which only keys that are spelt alike are equal.
fn compare_keys(changes: &Changes, key: &[usize], a: Row, b: Row) -> Ordering {
    let mut orders = key
        .iter()
        .map(|&column| compare(changes.get(a, column), changes.get(b, column)));
    orders
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

fn compare(a: Value<'_>, b: Value<'_>) -> Ordering {
    match (a, b) {
        (Value::Integer(a), Value::Integer(b)) => a.cmp(&b),
        (Value::Real(a), Value::Real(b)) => a.total_cmp(&b),
        (Value::Text(a), Value::Text(b)) | (Value::Blob(a), Value::Blob(b)) => a.cmp(b),
        (Value::Decimal(a), Value::Decimal(b)) => a.cmp(&b),
        (Value::Date(a), Value::Date(b)) => a.cmp(&b),
        (Value::Time(a), Value::Time(b)) => a.cmp(&b),
        (Value::Timestamp(a, at), Value::Timestamp(b, bt)) => (a, at).cmp(&(b, bt)),
        _ => rank(a).cmp(&rank(b)),
    }
}

fn rank(value: Value<'_>) -> u8 {
    match value {
        Value::Null | Value::Unchanged => 0,
        Value::Integer(_) => 1,
        Value::Real(_) => 2,
        Value::Decimal(_) => 3,
        Value::Date(_) => 4,
        Value::Time(_) => 5,
        Value::Timestamp(..) => 6,
        Value::Text(_) => 7,
        Value::Blob(_) => 8,
    }
}
