//! Decoded changes, in an arena that is filled and emptied without allocating.

use serde::{Deserialize, Serialize};

use crate::{Date, Decimal, Schema, Time, Value};

/// What is done with a row.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Adds a row that must be absent.
    Insert,
    /// Changes a row that must be present. Values may be [`Value::Unchanged`].
    Update,
    /// Removes a row that must be present. Only its key is read.
    Delete,
    /// Adds the row, or overwrites the one with its key.
    Upsert,
    /// Changes the row if it is there.
    UpdateIfPresent,
    /// Removes the row if it is there.
    DeleteIfPresent,
    /// Removes all rows whose first so many key columns equal the row's, and whose next key column
    /// is greater.
    DeleteAbove(u8),
    /// Removes all rows.
    Truncate,
}

/// A row in [`Changes`], valid until that is cleared.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Row {
    first: u32,
    columns: u32,
}

/// How well the target's rows are known to match what the source had before a change.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Certainty {
    /// They match, so a missing or surplus row is a fault.
    #[default]
    Exact,
    /// Rows that are older than the journal are missing.
    MayLack,
    /// They were scanned while this change was made, and may or may not show it.
    MayHave,
}

/// Which of a decoder's tables are being written.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Wanted {
    #[default]
    All,
    Mirrors,
    /// Those that stand for change tables and queues.
    Derived,
}

impl Wanted {
    #[inline]
    pub fn includes(self, schema: &Schema) -> bool {
        self == Self::All || (self == Self::Mirrors) == schema.hints.role.is_mirror()
    }
}

/// One change to one target table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub table: u32,
    pub action: Action,
    pub row: Row,
    /// Holds what identifies the row before the change. It is `row` unless that changes too.
    pub old: Row,
}

/// How much [`Changes`] held at some time.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    cells: usize,
    bytes: usize,
    entries: usize,
}

#[derive(Clone, Copy, Debug)]
enum Cell {
    Null,
    Unchanged,
    Integer(i64),
    Real(f64),
    Text { start: usize, length: u32 },
    Blob { start: usize, length: u32 },
    // The digits lie among the bytes, so that a cell stays small.
    Decimal { start: usize, scale: u8 },
    Date(Date),
    Time(Time),
    Timestamp(Date, Time),
}
const _: () = assert!(size_of::<Cell>() == 16);

impl Cell {
    /// Where its bytes start, and how many they are.
    #[inline]
    fn span(&mut self) -> Option<(&mut usize, usize)> {
        match self {
            Self::Text { start, length } | Self::Blob { start, length } => {
                Some((start, *length as usize))
            }
            Self::Decimal { start, .. } => Some((start, size_of::<i128>())),
            _ => None,
        }
    }
}

/// Rows and what to do with them, in the source's order.
#[derive(Debug, Default)]
pub struct Changes {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
    pub(crate) entries: Vec<Entry>,
    first_table: u32,
    certainty: Certainty,
    /// A decoder may pass over the tables whose rows are not wanted.
    pub(crate) wanted: Wanted,
    /// Set by a change that cannot be replayed over a scan.
    pub(crate) spoils_scan: bool,
}

impl Changes {
    /// Makes a row of NULLs. It counts for nothing until it is emitted.
    #[inline]
    pub fn row(&mut self, columns: usize) -> Row {
        let first = self.cells.len();
        self.cells.resize(first + columns, Cell::Null);
        Row {
            first: first as u32,
            columns: columns as u32,
        }
    }

    /// Copies a value into a row.
    #[inline(always)]
    pub fn set(&mut self, row: Row, column: usize, value: Value<'_>) {
        let start = self.bytes.len();
        self.cells[row.cell(column)] = match value {
            Value::Null => Cell::Null,
            Value::Unchanged => Cell::Unchanged,
            Value::Integer(number) => Cell::Integer(number),
            Value::Real(number) => Cell::Real(number),
            Value::Text(text) => {
                self.bytes.extend_from_slice(text);
                let length = length_of(text.len());
                Cell::Text { start, length }
            }
            Value::Blob(bytes) => {
                self.bytes.extend_from_slice(bytes);
                let length = length_of(bytes.len());
                Cell::Blob { start, length }
            }
            Value::Decimal(Decimal { digits, scale }) => {
                self.bytes.extend_from_slice(&digits.to_ne_bytes());
                Cell::Decimal { start, scale }
            }
            Value::Date(date) => Cell::Date(date),
            Value::Time(time) => Cell::Time(time),
            Value::Timestamp(date, time) => Cell::Timestamp(date, time),
        };
    }

    /// Sets a column to the UTF-8 that `write` appends to the arena.
    #[inline]
    pub fn set_text_with(&mut self, row: Row, column: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let length = length_of(self.bytes.len() - start);
        self.cells[row.cell(column)] = Cell::Text { start, length };
    }

    /// Copies a whole image into the arena, for [`Self::set_kept_text`]. Gives where it starts.
    #[inline]
    pub fn keep(&mut self, image: &[u8]) -> usize {
        self.bytes.extend_from_slice(image);
        self.bytes.len() - image.len()
    }

    /// Sets a column to UTF-8 within a kept image, which saves a copy for each value.
    #[inline(always)]
    pub fn set_kept_text(&mut self, row: Row, column: usize, start: usize, length: u32) {
        self.cells[row.cell(column)] = Cell::Text { start, length };
    }

    /// As [`Self::set_kept_text`], for bytes.
    #[inline(always)]
    pub fn set_kept_blob(&mut self, row: Row, column: usize, start: usize, length: u32) {
        self.cells[row.cell(column)] = Cell::Blob { start, length };
    }

    /// One value of a row.
    #[inline(always)]
    pub fn get(&self, row: Row, column: usize) -> Value<'_> {
        match self.cells[row.cell(column)] {
            Cell::Null => Value::Null,
            Cell::Unchanged => Value::Unchanged,
            Cell::Integer(number) => Value::Integer(number),
            Cell::Real(number) => Value::Real(number),
            Cell::Text { start, length } => Value::Text(&self.bytes[start..][..length as usize]),
            Cell::Blob { start, length } => Value::Blob(&self.bytes[start..][..length as usize]),
            Cell::Decimal { start, scale } => {
                let digits = self.bytes[start..].first_chunk().expect("set with it");
                let digits = i128::from_ne_bytes(*digits);
                Value::Decimal(Decimal { digits, scale })
            }
            Cell::Date(date) => Value::Date(date),
            Cell::Time(time) => Value::Time(time),
            Cell::Timestamp(date, time) => Value::Timestamp(date, time),
        }
    }

    /// Records what is to be done with a row of the decoder's table number `table`.
    #[inline]
    pub fn emit(&mut self, table: usize, action: Action, row: Row) {
        let action = match (self.certainty, action) {
            (Certainty::Exact, _) => action,
            (Certainty::MayHave, Action::Insert) => Action::Upsert,
            (_, Action::Update) if self.is_complete(row) => Action::Upsert,
            (_, Action::Update) => Action::UpdateIfPresent,
            (_, Action::Delete) => Action::DeleteIfPresent,
            _ => action,
        };
        self.push(table, action, row, row);
    }

    /// Records an update that changes what identifies the row, from `old` to `row`.
    pub fn emit_move(&mut self, table: usize, old: Row, row: Row) {
        if self.certainty == Certainty::Exact {
            self.push(table, Action::Update, old, row);
        } else if self.is_complete(row) {
            self.emit(table, Action::Delete, old);
            self.emit(table, Action::Insert, row);
        } else if self.certainty == Certainty::MayHave {
            // The scan may have missed the row under both keys, and this change cannot supply it.
            self.spoils_scan = true;
        } else {
            self.push(table, Action::UpdateIfPresent, old, row);
        }
    }

    /// The emitted rows, in order, with their tables and actions.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Action, Row)> {
        let entries = self.entries.iter();
        entries.map(|entry| (entry.table as usize, entry.action, entry.row))
    }

    /// The memory in use.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.cells) + self.bytes.len() + size_of_val(&*self.entries)
    }

    /// Forgets all rows and keeps the memory.
    pub fn clear(&mut self) {
        self.cells.clear();
        self.bytes.clear();
        self.entries.clear();
        self.wanted = Wanted::All;
    }

    /// Says where the decoder's tables begin, and how to take the rows that it emits next.
    #[inline]
    pub(crate) fn route(&mut self, first_table: u32, certainty: Certainty) {
        self.first_table = first_table;
        self.certainty = certainty;
    }

    pub(crate) fn certainty(&self) -> Certainty {
        self.certainty
    }

    /// Whether no value of the row is [`Value::Unchanged`].
    pub(crate) fn is_complete(&self, row: Row) -> bool {
        let cells = &self.cells[row.first as usize..][..row.columns()];
        !cells.iter().any(|cell| matches!(cell, Cell::Unchanged))
    }

    pub(crate) fn has_value_over(&self, row: Row, bytes: usize) -> bool {
        let is_over = |column| matches!(self.get(row, column), Value::Text(it) | Value::Blob(it) if it.len() > bytes);
        self.bytes.len() > bytes && (0..row.columns()).any(is_over)
    }

    /// Gives the unchanged columns of `row` the values that they have in `earlier`.
    pub(crate) fn fill(&mut self, row: Row, earlier: Row) {
        (0..row.columns()).for_each(|column| self.fill_column(row, earlier, column));
    }

    /// As [`Self::fill`], for one column.
    #[inline]
    pub(crate) fn fill_column(&mut self, row: Row, earlier: Row, column: usize) {
        if matches!(self.cells[row.cell(column)], Cell::Unchanged) {
            self.cells[row.cell(column)] = self.cells[earlier.cell(column)];
        }
    }

    /// Copies all values of a row into another, from a column on.
    #[inline]
    pub(crate) fn copy_cells(&mut self, from: Row, to: Row, first_column: usize) {
        debug_assert!(first_column + from.columns() <= to.columns());
        let cells = from.first as usize..(from.first + from.columns) as usize;
        self.cells
            .copy_within(cells, to.first as usize + first_column);
    }

    /// Copies a row of other changes.
    #[inline]
    pub(crate) fn copy_row(&mut self, from: &Changes, row: Row) -> Row {
        let copy = self.row(row.columns());
        (0..row.columns()).for_each(|column| self.set(copy, column, from.get(row, column)));
        copy
    }

    /// Moves other changes, none of which has an old row, behind these.
    #[cold]
    pub(crate) fn take_over(&mut self, others: &mut Changes) {
        for entry in &others.entries {
            let row = self.copy_row(others, entry.row);
            self.append(entry.table, entry.action, row, row);
        }
        others.clear();
    }

    /// All values of a row.
    pub(crate) fn values(&self, row: Row) -> Vec<Value<'_>> {
        Vec::from_iter((0..row.columns()).map(|column| self.get(row, column)))
    }

    /// Records a change as it is, for the planner's table `table`, whatever the route.
    #[inline]
    pub(crate) fn append(&mut self, table: u32, action: Action, old: Row, row: Row) {
        self.entries.push(Entry {
            table,
            action,
            row,
            old,
        });
    }

    /// Whether two rows have the same values in some columns. 0.0 is not -0.0.
    pub(crate) fn are_same(
        &self,
        a: Row,
        b: Row,
        columns: impl IntoIterator<Item = usize>,
    ) -> bool {
        let is_same = |column| match (self.get(a, column), self.get(b, column)) {
            (Value::Real(a), Value::Real(b)) => a.to_bits() == b.to_bits(),
            (a, b) => a == b,
        };
        columns.into_iter().all(is_same)
    }

    #[inline]
    pub(crate) fn first_table(&self) -> u32 {
        self.first_table
    }

    /// Gives a column the value of another. What `from` is too short for is NULL.
    #[inline(always)]
    pub(crate) fn copy(&mut self, from: Row, from_column: usize, row: Row, column: usize) {
        if from_column < from.columns() {
            self.cells[row.cell(column)] = self.cells[from.cell(from_column)];
        }
    }

    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        Mark {
            cells: self.cells.len(),
            bytes: self.bytes.len(),
            entries: self.entries.len(),
        }
    }

    /// Takes back what was emitted since, numbered as its decoder's tables. The rows stay valid.
    #[inline(always)]
    pub(crate) fn take_since(&mut self, mark: Mark, taken: &mut Vec<Entry>) {
        taken.clear();
        for &entry in &self.entries[mark.entries..] {
            let table = entry.table - self.first_table;
            taken.push(Entry { table, ..entry });
        }
        self.entries.truncate(mark.entries);
    }

    /// Frees the rows that were made since and not emitted, where that takes no search.
    #[inline]
    pub(crate) fn tidy_since(&mut self, mark: Mark) {
        match &mut self.entries[mark.entries..] {
            [] => {
                self.cells.truncate(mark.cells);
                self.bytes.truncate(mark.bytes);
            }
            [Entry { old, row, .. }] if old == row => {
                let first = row.first as usize;
                self.cells
                    .copy_within(first..first + row.columns(), mark.cells);
                self.cells.truncate(mark.cells + row.columns());
                row.first = mark.cells as u32;
                *old = *row;
                self.tidy_bytes(mark);
            }
            _ => {}
        }
    }

    /// Frees the bytes since that no cell since has, if they are the most. A batch ends at a size,
    /// and a server gains from each change that it holds.
    #[inline]
    fn tidy_bytes(&mut self, mark: Mark) {
        let (cells, end) = (&mut self.cells[mark.cells..], self.bytes.len());
        let spans = cells.iter_mut().filter_map(Cell::span);
        let used: usize = spans.map(|(_, length)| length).sum();
        if 2 * used >= end - mark.bytes {
            return;
        }
        // They lie in any order, so they are gathered behind the rest first.
        for (start, length) in cells.iter_mut().filter_map(Cell::span) {
            let from = std::mem::replace(start, mark.bytes + self.bytes.len() - end);
            self.bytes.extend_from_within(from..from + length);
        }
        self.bytes.drain(mark.bytes..end);
    }

    /// Records an action as it is, whatever the certainty.
    #[inline]
    pub(crate) fn push(&mut self, table: usize, action: Action, old: Row, row: Row) {
        self.entries.push(Entry {
            table: self.first_table + table as u32,
            action,
            row,
            old,
        });
    }
}

impl Row {
    /// How many values it has.
    #[inline]
    pub fn columns(self) -> usize {
        self.columns as usize
    }

    #[inline]
    fn cell(self, column: usize) -> usize {
        debug_assert!(column < self.columns());
        self.first as usize + column
    }
}

#[inline]
fn length_of(bytes: usize) -> u32 {
    u32::try_from(bytes).expect("an image is at most 1 GiB, and its text at most thrice that")
}
