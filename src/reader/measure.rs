//! What a reader offers to those who count a backlog.

use super::{Obstacle, Reader};
use crate::error::fail;
use crate::journal::cursor::Cursor;
use crate::journal::folder::Entry;
use crate::{Journal, Position, Result};

impl Journal {
    /// Fails if the position's segment has been released. It opens no file.
    pub fn check_kept(&self, position: Position) -> Result<()> {
        if position.offset.segment() < self.core.control.first_segment() {
            fail!(Lost, "position {position} is no longer kept");
        }
        Ok(())
    }
}

impl Reader {
    /// As [`Journal::read_after`](crate::Journal::read_after), but no definition is read again.
    pub fn seek(&mut self, position: Position) -> Result<()> {
        self.journal.core.check_process()?;
        self.cursor = Cursor::after(&self.journal.core, position)?;
        (self.open, self.large) = (None, None);
        (self.tail, self.obstacle) = (self.cursor.next, Obstacle::Tail);
        Ok(())
    }

    /// Right after `Begin`: how much of the journal that transaction takes.
    pub fn transaction_bytes(&self) -> u64 {
        let frame = (self.open.as_ref()).map_or(0, |open| open.next.0 - open.position.offset.0);
        let pieces = self.large.as_ref().map(|large| large.pieces.bytes_left());
        frame + pieces.unwrap_or(0) as u64
    }

    /// About how much of the journal has yet to be passed, with all of an open transaction.
    pub fn bytes_left(&mut self) -> Result<u64> {
        let core = &*self.journal.core;
        let (next, tail) = (self.cursor.next, core.control.tail());
        let mut bytes = tail.byte() as u64;
        (self.segment_bytes).retain(|number, _| *number >= next.segment());
        for number in next.segment()..tail.segment() {
            bytes += match self.segment_bytes.get(&number) {
                Some(known) => *known,
                None => {
                    let measured = core.folder.bytes_of(Entry::Segment(number))?;
                    *self.segment_bytes.entry(number).or_insert(measured)
                }
            };
        }
        if core.control.live.rare.last_pieces.get() >= next {
            for entry in core.folder.entries()? {
                if matches!(entry, Entry::Pieces(frame) if frame >= next) {
                    bytes += core.folder.bytes_of(entry)?;
                }
            }
        }
        Ok(bytes.saturating_sub(next.byte() as u64))
    }

    /// If it [waits at a prepare](Self::waits_at_prepare): when that was made, in Unix microseconds.
    pub fn undecided_since(&mut self) -> Result<Option<u64>> {
        let frame = (self.waits_at_prepare()).then(|| self.cursor.peek(&self.journal.core));
        Ok(frame.transpose()?.map(|frame| frame.time))
    }

    /// Goes on after the prepare at which it waits, which is then never delivered.
    pub fn pass_undecided(&mut self) -> Result<()> {
        if self.waits_at_prepare() {
            let frame = self.cursor.peek(&self.journal.core)?;
            self.cursor.pass(&frame);
            self.obstacle = Obstacle::Tail;
        }
        Ok(())
    }
}
