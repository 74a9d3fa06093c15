//! Reads transactions, and counts them by table.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tapline::{Event, Journal, Operation, Position, Reader, Table};

use super::Depth;
use crate::Result;

/// A larger transaction is a slice of its own, so it is never read twice.
const LARGE_BYTES: u64 = 1 << 20;
/// A slice ends once it has so many rows, and so many for each of its tables. That bounds both the
/// memory for a backlog, and what is read again when a position falls inside a slice.
const SLICE_ROWS: u64 = 4096;
const SLICE_ROWS_PER_TABLE: u64 = 128;
const SLICE_BYTES: u64 = 16 << 20;
/// The clock is looked at after about so many bytes.
const BYTES_PER_LOOK: usize = 64 << 10;
/// What a change or a transaction takes to read beside its bytes, in bytes.
const OVERHEAD: usize = 64;

/// Gives each table's name a small number.
#[derive(Default)]
pub(super) struct Names {
    pub all: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, usize>,
}

/// Consecutive transactions.
pub(super) struct Slice {
    pub first: Position,
    pub last: Position,
    pub tables: Vec<(usize, Depth)>,
}

/// Why counting has ended.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Halt {
    /// There is no more for now.
    Nothing,
    Deadline,
    /// It is time to [take](Counter::take) the slice.
    Full,
}

/// Gathers one slice at a time.
pub(super) struct Counter {
    pub reader: Reader,
    /// By the address of a definition, which the reader keeps.
    numbers: HashMap<usize, usize>,
    /// The slice's first and last transaction.
    pub span: Option<(Position, Position)>,
    depths: Vec<Option<Depth>>,
    touched: Vec<usize>,
    rows: u64,
    bytes: u64,
    transaction: Option<Transaction>,
    /// Since the last look at the clock.
    effort: usize,
}

struct Transaction {
    position: Position,
    commit_time: u64,
    bytes: u64,
    counted_bytes: u64,
    last_table: Option<usize>,
}

impl Names {
    fn number(&mut self, name: &str) -> usize {
        *self.numbers.entry(name.into()).or_insert_with_key(|name| {
            self.all.push(name.clone());
            self.all.len() - 1
        })
    }
}

impl Counter {
    /// Puts a counter, new or used, after `position`.
    pub fn restart<'a>(
        counter: &'a mut Option<Self>,
        journal: &Journal,
        position: Position,
    ) -> Result<&'a mut Self> {
        let Some(counter) = counter else {
            return Ok(counter.insert(Self {
                reader: journal.read_after(position)?,
                numbers: HashMap::default(),
                span: None,
                depths: Vec::new(),
                touched: Vec::new(),
                rows: 0,
                bytes: 0,
                transaction: None,
                effort: 0,
            }));
        };
        counter.take();
        (counter.transaction, counter.effort) = (None, 0);
        counter.reader.seek(position)?;
        Ok(counter)
    }

    /// Counts on, up to the transaction at `last` if that is given.
    pub fn count(
        &mut self,
        names: &mut Names,
        last: Option<Position>,
        deadline: Option<Instant>,
    ) -> Result<Halt> {
        if let Some(open) = &self.transaction {
            self.span.get_or_insert((open.position, open.position));
        }
        loop {
            self.effort += OVERHEAD;
            match self.reader.next()? {
                None => return Ok(Halt::Nothing),
                Some(Event::Gap(_)) => {}
                Some(Event::Begin(begun)) => {
                    let (position, commit_time) = (begun.position, begun.commit_time);
                    let bytes = self.reader.transaction_bytes();
                    self.transaction = Some(Transaction {
                        position,
                        commit_time,
                        bytes,
                        counted_bytes: 0,
                        last_table: None,
                    });
                    if bytes > LARGE_BYTES && self.span.is_some() {
                        return Ok(Halt::Full);
                    }
                    self.span.get_or_insert((position, position)).1 = position;
                }
                Some(Event::Change(change)) => {
                    let address = Arc::<Table>::as_ptr(change.table).addr();
                    let number = self.numbers.entry(address);
                    let number = *number.or_insert_with(|| names.number(&change.table.name));
                    let length = |image: Option<&[u8]>| image.map_or(0, <[u8]>::len);
                    let bytes = length(change.before) + length(change.after);
                    let is_row = matches!(
                        change.operation,
                        Operation::Insert | Operation::Update | Operation::Delete
                    );
                    self.effort += bytes;
                    self.add(number, is_row.into(), bytes as u64);
                }
                Some(Event::End(position)) => {
                    let was_large = self.end_transaction();
                    let enough = SLICE_ROWS.max(SLICE_ROWS_PER_TABLE * self.touched.len() as u64);
                    let is_full = was_large || self.rows >= enough || self.bytes >= SLICE_BYTES;
                    if last.map_or(is_full, |last| position >= last) {
                        return Ok(Halt::Full);
                    }
                }
            }
            if self.effort >= BYTES_PER_LOOK {
                self.effort = 0;
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Ok(Halt::Deadline);
                }
            }
        }
    }

    #[inline]
    fn add(&mut self, number: usize, rows: u64, bytes: u64) {
        let Some(open) = &mut self.transaction else {
            return;
        };
        if number >= self.depths.len() {
            self.depths.resize(number + 1, None);
        }
        let depth = self.depths[number].get_or_insert_with(|| {
            self.touched.push(number);
            Depth::since(open.commit_time)
        });
        depth.rows += rows;
        depth.bytes += bytes;
        self.rows += rows;
        open.counted_bytes += bytes;
        open.last_table = Some(number);
    }

    /// The bytes that are no part of a record go to the last table. Tells whether it was large.
    fn end_transaction(&mut self) -> bool {
        let Some(open) = &self.transaction else {
            return false;
        };
        let (bytes, rest) = (open.bytes, open.bytes.saturating_sub(open.counted_bytes));
        if let Some(number) = open.last_table {
            self.add(number, 0, rest);
        }
        self.bytes += bytes;
        self.transaction = None;
        bytes > LARGE_BYTES
    }

    /// How much of the journal has yet to be counted.
    pub fn bytes_left(&mut self) -> Result<u64> {
        let counted = self.transaction.as_ref().map_or(0, |it| it.counted_bytes);
        Ok(self.reader.bytes_left()?.saturating_sub(counted))
    }

    /// The slice so far.
    pub fn tables(&self) -> impl Iterator<Item = (usize, Depth)> {
        let depth = |number: &usize| Some((*number, self.depths[*number]?));
        self.touched.iter().filter_map(depth)
    }

    /// Ends the slice, if one has begun.
    pub fn take(&mut self) -> Option<Slice> {
        let tables = self.tables().collect();
        for number in self.touched.drain(..) {
            self.depths[number] = None;
        }
        (self.rows, self.bytes) = (0, 0);
        let (first, last) = self.span.take()?;
        Some(Slice {
            first,
            last,
            tables,
        })
    }
}
