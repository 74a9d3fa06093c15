//! Applies the backlog of the tables that are behind, by turns with the stream.
//!
//! A second reader takes a slice of the backlog through the same decoders and the same outbox. Its
//! commits leave the consumer's position as it is, and move those of the tables instead. The
//! tables that are furthest behind go first, take the others along as they reach them, and join
//! the stream when they reach that.

use std::collections::BTreeSet;
use std::sync::Arc;

use tapline::Position;

use super::Feed;
use super::tables::{Followed, State};
use crate::journal::Reader;
use crate::target::{Checkpoint, Stand, Standing};
use crate::{ErrorKind, Reason, Result};

/// A slice ends with the transaction in which it has read so many changes and transactions.
const SLICE: u64 = 1 << 15;

pub(super) struct Backlog {
    /// The least position among the tables that are catching up.
    pub start: Option<Position>,
    /// The stream has its turn until [`Feed::records_read`] gets here, or it is idle.
    pub next_turn: u64,
    /// It has not been read beyond its position.
    reader: Option<Reader>,
    /// During a slice: its last boundary.
    pub marked: Option<Position>,
    /// During a slice: its target tables, unless one has been set up since they were listed.
    pub tables: Option<Arc<[String]>>,
}

impl Default for Backlog {
    /// The stream has the first turn.
    fn default() -> Self {
        Self {
            start: None,
            next_turn: SLICE / 2,
            reader: None,
            marked: None,
            tables: None,
        }
    }
}

impl Feed<'_> {
    /// Notes which tables are catching up, after their states have changed.
    pub(super) fn note_backlog(&mut self) {
        self.backlog.start = self.positions().min();
        if self.backlog.start.is_none() {
            self.backlog.reader = None;
        }
        self.pin_backlog_at_most();
    }

    fn positions(&self) -> impl Iterator<Item = Position> {
        self.tables.all.iter().filter_map(|it| match it.state {
            State::CatchingUp(position) => Some(position),
            _ => None,
        })
    }

    /// Whether there is a backlog that the stream has passed.
    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        (self.backlog.start).is_some_and(|start| start <= self.position)
    }

    /// Applies a slice, if it is the backlog's turn.
    #[cold]
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let Some(start) = self.backlog.start else {
            return Ok(());
        };
        // A fault in the backlog is narrowed down before the stream goes on.
        let is_suspect = |until| (start..=self.position).contains(&until);
        let is_urgent = self.settings.careful_until.is_some_and(is_suspect);
        if self.records_read < self.backlog.next_turn && !is_urgent {
            return Ok(());
        }
        let stream = self.checkpoint();
        let later = self.positions().filter(|position| *position > start);
        let limit = later.fold(stream.position, Ord::min);
        let (read_before, mut reached) = (self.records_read, limit);
        if start < limit {
            self.mark_boundary();
            self.outbox.send();
            (self.lane, self.position) = (State::CatchingUp(start), start);
            (self.backlog.marked, self.backlog.tables) = (Some(start), None);
            let read = self.read_slice(stream, limit);
            (self.lane, self.position) = (State::Replicating, stream.position);
            reached = self.backlog.marked.take().unwrap_or(start);
            read?;
            if self.ending.is_some() {
                return Ok(());
            }
            self.outbox.send();
        }
        // The backlog is read faster than the stream, so that it gets there.
        self.backlog.next_turn = self.records_read + (self.records_read - read_before) / 2;
        let has_joined = reached == stream.position;
        for table in &mut self.tables.all {
            if table.state == State::CatchingUp(start) {
                table.state = State::CatchingUp(reached);
                table.stored = Some(Standing::Behind(reached));
            }
            if has_joined && table.state == State::CatchingUp(reached) {
                (table.state, table.needs_survey) = (State::Replicating, true);
            }
        }
        self.must_reconcile |= has_joined;
        self.must_survey |= has_joined;
        self.note_backlog();
        Ok(())
    }

    /// Reads on from [`Feed::position`], to `limit` at most.
    fn read_slice(&mut self, stream: Checkpoint, limit: Position) -> Result<()> {
        let kept = (self.backlog.reader.take()).filter(|it| it.position() == self.position);
        let mut reader = match kept.map_or_else(|| self.journal.read_after(self.position), Ok) {
            Ok(reader) => reader,
            Err(error) if error.kind() == ErrorKind::Lost => {
                return self.lose_place(self.position);
            }
            Err(error) => return Err(error),
        };
        let last = self.records_read + SLICE;
        loop {
            let event = reader
                .next_until(limit)
                .map_err(|error| match error.kind() {
                    // The next session finds which tables have lost their place.
                    ErrorKind::Lost => crate::Error::new(ErrorKind::Unavailable, error.to_string()),
                    _ => error,
                })?;
            let mut has_changes = false;
            match event {
                None => break,
                Some(tapline::Event::Begin(transaction)) => {
                    self.begin_transaction(&transaction)?;
                    continue;
                }
                Some(tapline::Event::Change(change)) => {
                    self.take_change(&change)?;
                    match self.ending {
                        Some(_) => return Ok(()),
                        None => continue,
                    }
                }
                Some(tapline::Event::End(position)) => {
                    has_changes = self.transaction.changes_target;
                    self.end_transaction(position)?;
                }
                Some(tapline::Event::Gap(gap)) => {
                    self.position = gap.position;
                    self.reload_lane(Reason::Gap)?;
                }
            }
            if self.correction_due_by.is_some() && self.awaits_correction(limit)? {
                continue;
            }
            let is_over =
                self.position >= limit || self.records_read >= last || self.must_reconcile;
            if has_changes || is_over || self.backlog.tables.is_none() {
                self.mark_backlog(stream);
            }
            if is_over {
                self.backlog.reader = Some(reader);
                return Ok(());
            }
        }
        // The stream has passed the limit, so nothing before it is undecided.
        if reader.waits_at_prepare() && reader.position() < limit {
            return Ok(());
        }
        self.position = limit;
        if self.correction_due_by.is_some() {
            self.awaits_correction(limit)?;
        }
        self.mark_backlog(stream);
        Ok(())
    }

    fn mark_backlog(&mut self, stream: Checkpoint) {
        let tables = self.backlog.tables.get_or_insert_with(|| {
            let lane = self.tables.all.iter().filter(|it| it.state == self.lane);
            let held = lane.flat_map(|table| &table.held).filter(|it| it.current);
            held.map(|held| held.name.clone()).collect()
        });
        self.outbox.tally.backlog = Some(Stand {
            tables: Arc::clone(tables),
            from: (self.backlog.marked.replace(self.position)).map(Standing::Behind),
            to: Some(Standing::Behind(self.position)),
        });
        self.outbox.boundary(stream);
    }

    /// Gives up the backlogs that the journal has dropped at its size limit.
    pub(super) fn check_places(&mut self) -> Result<()> {
        let positions = BTreeSet::from_iter(self.tables.all.iter().filter_map(Followed::position));
        for position in positions {
            match self.journal.read_after(position) {
                Err(error) if error.kind() == ErrorKind::Lost => self.lose_place(position)?,
                read => return read.map(drop),
            }
        }
        Ok(())
    }

    fn lose_place(&mut self, position: Position) -> Result<()> {
        let is_there = |table: &Followed| table.position() == Some(position);
        for index in self.tables.those(is_there) {
            self.break_off(index, Reason::LostPlace, Some(position))?;
        }
        self.is_unsettled = true;
        Ok(())
    }
}
