//! Frames to a stream of committed transactions.

pub(crate) mod check;
mod measure;
mod wait;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::journal::change::{Record, Undecodable};
use crate::journal::cursor::Cursor;
use crate::journal::frame::{Content, Frame, Outcome, outcome_offset};
use crate::journal::pieces::{PIECE_BYTES, PieceReader};
use crate::position::Offset;
use crate::{Change, Error, Event, Gap, Journal, Operation, Partition, Position};
use crate::{Result, Table, Transaction};

const RECENT_TABLES: usize = 64;

/// Delivers committed transactions whole and in order, holding one change at a time.
/// An error between `Begin` and `End` means that the transaction must not be applied.
pub struct Reader {
    journal: Journal,
    cursor: Cursor,
    /// The tail when it was last looked at. Writers keep that cache line while this suffices.
    tail: Offset,
    open: Option<Open>,
    large: Option<Box<Large>>,
    obstacle: Obstacle,
    waiting: wait::Waiting,
    /// Takes every frame that is not aborted, and waits for none.
    is_checking: bool,
    tables: Vec<Known>,
    table_places: HashMap<u32, usize>,
    recent_places: [usize; RECENT_TABLES],
    /// The sizes of the segments ahead, as far as they have been asked for.
    segment_bytes: HashMap<u32, u64>,
}

/// A definition that has been met.
struct Known {
    id: u32,
    /// For a partition, that of its primary.
    table: Arc<Table>,
    partition: Option<u32>,
}

/// The transaction being delivered.
struct Open {
    position: Position,
    next: Offset,
    /// What is left of the changes in its frame.
    changes: Range<usize>,
}

/// A large transaction's changes pass through here, since they may span pieces.
struct Large {
    pieces: PieceReader,
    bytes: Vec<u8>,
    consumed: usize,
}

/// Why there was nothing to deliver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    Tail,
    /// The outcome word there is not written yet.
    Prepare(Offset),
    /// A durable commit that ends there is not on disk yet.
    Unsynced(Offset),
}

impl Journal {
    /// Fails with [`Lost`](crate::ErrorKind::Lost) if the position is pruned, or not of this
    /// journal's history.
    pub fn read_after(&self, position: Position) -> Result<Reader> {
        self.core.check_process()?;
        Ok(Reader::new(self, Cursor::after(&self.core, position)?))
    }

    /// Whether the transaction that was delivered at `position` with `token` still counts as
    /// committed; `None` while that is in doubt. A power cut can take an outcome and leave its
    /// frame, and the source may have lost the commit too.
    pub fn is_still_committed(&self, position: Position, token: u64) -> Result<Option<bool>> {
        let reader = self.read_after(position)?;
        match reader
            .cursor
            .segment
            .frame(self.core.salt, position.epoch, position.offset)
        {
            Some(
                frame @ Frame {
                    content:
                        Content::Prepared {
                            token: prepared, ..
                        },
                    ..
                },
            ) if prepared == token => Ok(reader
                .outcome(&frame)?
                .map(|outcome| outcome == Outcome::Committed)),
            _ => Ok(Some(true)),
        }
    }

    /// From the oldest transaction that is kept.
    pub fn read_from_start(&self) -> Result<Reader> {
        self.core.check_process()?;
        loop {
            match Cursor::open(&self.core, self.core.control.first_segment()) {
                Err(error) if error.kind() == crate::ErrorKind::Lost => {}
                opened => return Ok(Reader::new(self, opened?.0)),
            }
        }
    }
}

impl Reader {
    fn new(journal: &Journal, cursor: Cursor) -> Self {
        Self {
            journal: journal.clone(),
            tail: cursor.next,
            cursor,
            open: None,
            large: None,
            obstacle: Obstacle::Tail,
            waiting: wait::Waiting::new(&journal.core),
            is_checking: false,
            tables: Vec::new(),
            table_places: HashMap::new(),
            recent_places: [0; RECENT_TABLES],
            segment_bytes: HashMap::new(),
        }
    }

    /// The last frame that has been passed, whether or not it was a transaction.
    pub fn position(&self) -> Position {
        self.cursor.position
    }

    /// Whether the last `None` was at an undecided prepare. If its writer has died, only the host
    /// can say how it goes on: see [`Journal::in_doubt`].
    pub fn waits_at_prepare(&self) -> bool {
        matches!(self.obstacle, Obstacle::Prepare(_))
    }

    /// `None` if there is nothing more for now, which is never so between `Begin` and `End`.
    #[expect(
        clippy::should_implement_trait,
        reason = "an event borrows from the reader"
    )]
    #[inline]
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        self.journal.core.check_process()?;
        let Some(open) = &mut self.open else {
            return self.begin();
        };
        if self.large.is_some() {
            return self.next_of_large();
        }
        if open.changes.is_empty() {
            return Ok(Some(self.end()));
        }
        let start = open.changes.start;
        let Ok((record, length)) = Record::decode(self.cursor.segment.bytes(open.changes.clone()))
        else {
            return Err(self.malformed());
        };
        let place = self.place_of(record.definition)?;
        if let Some(open) = &mut self.open {
            open.changes.start += length;
        }
        let bytes = self.cursor.segment.bytes(start..start + length);
        Ok(Some(change(&self.tables[place], record, bytes)))
    }

    #[inline]
    fn begin(&mut self) -> Result<Option<Event<'_>>> {
        let core = &*self.journal.core;
        self.obstacle = Obstacle::Tail;
        loop {
            if self.cursor.next >= self.tail {
                self.tail = core.control.tail();
                if self.cursor.next >= self.tail {
                    return self.nothing_yet();
                }
            }
            let frame = self.cursor.peek(core)?;
            let token = match frame.content {
                Content::Commit { token } => {
                    if frame.durable
                        && !self.is_checking
                        && core.control.lasting.synced.get() < frame.next
                    {
                        self.obstacle = Obstacle::Unsynced(frame.next);
                        return self.nothing_yet();
                    }
                    Some(token)
                }
                Content::Prepared { token, .. } => match self.outcome(&frame)? {
                    None if !self.is_checking => {
                        self.obstacle = Obstacle::Prepare(outcome_offset(frame.next));
                        return self.nothing_yet();
                    }
                    outcome => (outcome == Some(Outcome::Committed)).then_some(token),
                },
                Content::Statement {
                    token: source_token,
                    gap: Some(cause),
                } => {
                    self.cursor.pass(&frame);
                    return Ok(Some(Event::Gap(Gap {
                        position: frame.position,
                        cause,
                        source_token,
                    })));
                }
                _ => None,
            };
            let Some(token) = token else {
                self.cursor.pass(&frame);
                continue;
            };
            if let Some(pieces) = frame.pieces {
                let pieces = PieceReader::open(core, frame.position.offset, pieces)?;
                self.large = Some(Box::new(Large {
                    pieces,
                    bytes: Vec::new(),
                    consumed: 0,
                }));
            }
            let Frame {
                position,
                next,
                changes,
                time: commit_time,
                ..
            } = frame;
            self.open = Some(Open {
                position,
                next,
                changes,
            });
            let label = |range: Range<usize>| match range.is_empty() {
                true => "",
                false => str::from_utf8(self.cursor.segment.bytes(range)).unwrap_or_default(),
            };
            let (origin, user) = (label(frame.origin), label(frame.user));
            return Ok(Some(Event::Begin(Transaction {
                position,
                token,
                commit_time,
                origin,
                user,
            })));
        }
    }

    fn outcome(&self, frame: &Frame) -> Result<Option<Outcome>> {
        let (core, at) = (&self.journal.core, outcome_offset(frame.next));
        let written = || self.cursor.segment.outcome(at);
        if written().is_none() && core.control.slot_of(frame.position.offset).is_some() {
            return Ok(None);
        }
        // The outcome is written before the slot is freed.
        match written() {
            None => Err(core.unreadable(at, "the outcome of a prepared transaction is unreadable")),
            outcome => Ok(outcome),
        }
    }

    #[inline]
    fn end(&mut self) -> Event<'static> {
        if let Some(Open { position, next, .. }) = self.open.take() {
            (self.cursor.position, self.cursor.next) = (position, next);
        }
        Event::End(self.cursor.position)
    }

    fn next_of_large(&mut self) -> Result<Option<Event<'_>>> {
        let (Some(open), Some(large)) = (&mut self.open, &mut self.large) else {
            return Ok(None);
        };
        let (record, length) = loop {
            let needed = match Record::decode(&large.bytes[large.consumed..]) {
                Ok(decoded) => break decoded,
                Err(Undecodable::Short(needed)) => needed,
                Err(Undecodable::Malformed) => return Err(self.malformed()),
            };
            large.bytes.drain(..std::mem::take(&mut large.consumed));
            // One huge value neither doubles the buffer nor keeps it large.
            let room = needed.min(large.bytes.len() + large.pieces.bytes_left()) + 2 * PIECE_BYTES;
            large.bytes.shrink_to(2 * room);
            large.bytes.reserve_exact(room - large.bytes.len());
            if large.pieces.read(&self.journal.core, &mut large.bytes)? {
                continue;
            }
            if !open.changes.is_empty() {
                large.bytes.extend_from_slice(
                    self.cursor.segment.bytes(std::mem::take(&mut open.changes)),
                );
            } else if large.bytes.is_empty() {
                self.large = None;
                return Ok(Some(self.end()));
            } else {
                return Err(self.malformed());
            }
        };
        let place = self.place_of(record.definition)?;
        let Some(large) = &mut self.large else {
            return Ok(None);
        };
        let start = large.consumed;
        large.consumed += length;
        Ok(Some(change(
            &self.tables[place],
            record,
            &large.bytes[start..],
        )))
    }

    #[inline]
    fn place_of(&mut self, definition: u32) -> Result<usize> {
        let place = self.recent_places[definition as usize % RECENT_TABLES];
        match self.tables.get(place) {
            Some(known) if known.id == definition => Ok(place),
            _ => self.find_place_of(definition),
        }
    }

    #[cold]
    fn find_place_of(&mut self, definition: u32) -> Result<usize> {
        if !self.table_places.contains_key(&definition) {
            let table = self.journal.core.load_definition(definition)?;
            self.table_places.insert(definition, self.tables.len());
            let (partition, table) = match table.as_primary() {
                Some(primary) => {
                    let mut tables = self.tables.iter().map(|known| &known.table);
                    let shared = tables.rfind(|table| ***table == primary).cloned();
                    (Some(table.number), shared.unwrap_or_else(|| primary.into()))
                }
                None => (None, Arc::new(table)),
            };
            self.tables.push(Known {
                id: definition,
                table,
                partition,
            });
        }
        let place = self.table_places[&definition];
        self.recent_places[definition as usize % RECENT_TABLES] = place;
        Ok(place)
    }

    #[cold]
    fn malformed(&self) -> Error {
        self.journal.core.unreadable(
            self.cursor.next,
            "a change in that transaction is malformed",
        )
    }
}

#[inline(always)]
fn change<'a>(known: &'a Known, record: Record<Range<usize>>, bytes: &'a [u8]) -> Event<'a> {
    let (operation, isn) = match (known.partition, record.operation) {
        (None, operation) => (operation, record.isn),
        // The other partitions keep their records.
        (Some(_), Operation::Truncate) => (Operation::Reload, record.isn),
        (Some(number), operation) => (operation, Partition::join(number, record.isn)),
    };
    Event::Change(Change {
        table: &known.table,
        operation,
        isn,
        before: record.before.map(|range| &bytes[range]),
        after: record.after.map(|range| &bytes[range]),
    })
}
