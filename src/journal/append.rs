//! Appending a frame: write it at the tail, note what it says, publish the new tail.
//!
//! Noting a frame twice does no harm. So the same `note` serves the writer, whoever finds that
//! writer dead, and recovery.

use std::sync::Arc;

use super::Core;
use super::folder::Entry;
use super::frame::{Content, Extras, HEADER_BYTES, MARK_BYTES, Sealed};
use super::lock::Appender;
use super::pieces::PieceWriter;
use super::segment::Segment;
use crate::position::Offset;
use crate::sys::os;
use crate::sys::os::Uncancellable;
use crate::{ErrorKind, GapCause, Position, Result, crash_point};

/// A handle that has appended this much readies segments ahead, in a thread of its own.
const BUSY_HANDLE_BYTES: u64 = 128 << 10;
const NEAR_BYTES: u64 = 64 << 10;

/// Decides how far into the end of a segment a frame may reach. That reserve is what lets a
/// journal be settled and opened on a full disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Transaction = 32 << 10,
    /// Fences and gap marks, which also pass the size limit.
    Settling = 4 << 10,
    Recovery = MARK_BYTES as isize,
}

#[derive(Clone, Copy)]
pub struct Need {
    pub bytes: usize,
    pub purpose: Purpose,
    /// See [`super::vouch`].
    pub unvouched: bool,
}

impl Need {
    pub fn mark(purpose: Purpose) -> Self {
        Self {
            bytes: MARK_BYTES,
            purpose,
            unvouched: false,
        }
    }
}

/// The segment that this handle last appended to.
#[derive(Default)]
pub struct Current {
    segment: Option<Arc<Segment>>,
    number: u32,
    bytes: usize,
    /// Counted only until the next segment has been asked for, so that appends from several
    /// threads do not write to this cache line.
    appended: u64,
    has_asked_for_next: bool,
}

impl Core {
    /// Takes the lock, once the tail has room for `need`.
    #[inline(always)]
    pub fn lock_for(&self, need: Need) -> Result<Appender<'_>> {
        let mut appender = self.lock()?;
        if !appender.can_take(need) {
            self.make_way(appender, need, false)
        } else {
            Ok(appender)
        }
    }

    /// Whatever takes long is done without the lock, so others may have moved on by then.
    #[cold]
    pub(super) fn make_way<'a>(
        &'a self,
        mut appender: Appender<'a>,
        need: Need,
        mut must_roll: bool,
    ) -> Result<Appender<'a>> {
        let _uncancellable = Uncancellable::new();
        let mut next: Option<Arc<Segment>> = None;
        let started_in = self.control.tail().segment();
        loop {
            self.check_failure()?;
            let number = appender.segment()?.number;
            must_roll &= number == started_in;
            let is_full = must_roll || !appender.has_room(need);
            if let Some(next) = next
                .take()
                .filter(|next| is_full && next.number == number + 1)
            {
                appender.roll(next)?;
                continue;
            }
            if !is_full && appender.can_take(need) {
                return Ok(appender);
            }
            drop(appender);
            if is_full {
                next = self.wait_for_space(|| self.ready_segment(number + 1, need.purpose))?;
            } else if need.unvouched {
                self.admit_unvouched()?;
            }
            appender = self.lock()?;
        }
    }
}

impl Appender<'_> {
    #[inline(always)]
    fn current(&mut self) -> &mut Current {
        self.core.current.get(&mut self.held)
    }

    #[inline(always)]
    fn has_room(&mut self, need: Need) -> bool {
        let tail = self.core.control.tail();
        let current = self.current();
        current.number == tail.segment()
            && tail.byte() + need.bytes + need.purpose as usize <= current.bytes
    }

    #[inline(always)]
    fn can_take(&mut self, need: Need) -> bool {
        self.has_room(need)
            && self.core.control.lasting.failed.get() == 0
            && (!need.unvouched || self.core.admits_unvouched())
    }

    /// The segment that holds the tail.
    pub fn segment(&mut self) -> Result<&Arc<Segment>> {
        let (core, number) = (self.core, self.core.control.tail().segment());
        if self.current().number != number {
            let bytes = core.control.live.rare.segment_bytes.get() as usize;
            let segment = match core.take_readied(number) {
                Some(readied) if readied.len() >= bytes => readied,
                _ => Arc::new(Segment::open_to_write(core, number)?),
            };
            if segment.len() < bytes {
                return Err(core.cut_short(number, segment.len()));
            }
            self.install(segment, bytes);
        }
        Ok(self
            .current()
            .segment
            .as_ref()
            .expect("installed with its number"))
    }

    /// The segment of that number, if this handle has it at hand.
    pub(super) fn open_segment(&mut self, number: u32) -> Option<&Segment> {
        self.current()
            .segment
            .as_deref()
            .filter(|segment| segment.number == number)
    }

    pub(super) fn install(&mut self, segment: Arc<Segment>, bytes: usize) {
        let core = self.core;
        let current = self.current();
        (current.number, current.bytes) = (segment.number, bytes);
        current.has_asked_for_next = false;
        if let Some(previous) = current.segment.replace(segment) {
            core.retire(previous);
        }
    }

    /// Room must have been made. After an error nothing has been appended.
    #[inline(always)]
    pub fn append(
        &mut self,
        frame: &mut Sealed,
        pieces: Option<&mut PieceWriter>,
    ) -> Result<Offset> {
        let (core, live) = (self.core, &self.core.control.live);
        let tail = core.control.tail();
        let position = frame.place(core.salt, live.epoch.get(), tail);
        let (bytes, durable) = (frame.bytes(), frame.durable);
        let next = tail.plus(bytes.len());
        let current = core.current.get(&mut self.held);
        let segment = current.segment.as_ref().expect("room was made");
        self.unfinished = true;
        crash_point("append-locked");
        if cfg!(debug_assertions) {
            segment.write(tail.byte(), &bytes[..bytes.len() / 2], false)?;
            crash_point("append-torn");
        }
        let mut written = segment.write(tail.byte(), bytes, durable || core.expects_sync(tail));
        if let Some(pieces) = pieces {
            written = written.and_then(|()| core.attach(pieces, tail, durable));
        }
        if written.is_err() {
            segment.write(tail.byte(), &[0; HEADER_BYTES], false)?;
            written?;
        }
        crash_point("append-copied");
        if durable {
            live.group.appended.set(live.group.appended.get() + 1);
            live.group.last_durable.set(next);
        }
        if !current.has_asked_for_next {
            current.appended += bytes.len() as u64;
            if current.appended >= BUSY_HANDLE_BYTES {
                current.has_asked_for_next = true;
                core.ready_ahead(segment);
            }
        }
        self.note(position, next, frame.content)?;
        crash_point("append-noted");
        // Readers can pass neither a prepare nor what still waits for its sync.
        self.has_news |= !durable && !matches!(frame.content, Content::Prepared { .. });
        self.publish(next);
        Ok(next)
    }

    pub fn append_mark(&mut self, content: Content) -> Result<Offset> {
        let mut buffer = vec![0; HEADER_BYTES];
        let mut mark = Sealed::new(&mut buffer, content, Extras::default(), os::now_micros());
        self.append(&mut mark, None)
    }

    #[inline(always)]
    pub(super) fn publish(&mut self, tail: Offset) {
        self.core.control.live.protocol.publish(&self.held, tail.0);
        self.unfinished = false;
    }

    /// Brings the control file up to date with a frame.
    #[inline(always)]
    pub(super) fn note(&mut self, at: Position, next: Offset, content: Content) -> Result<()> {
        let control = &self.core.control;
        let live = &control.live;
        match content {
            Content::Commit { token: 0 } | Content::End => {}
            Content::Commit { token } => self.note_token(token, at.offset),
            Content::Prepared {
                token,
                previous_token,
            } => {
                self.note_prepared(at.offset, next, token, previous_token)?;
            }
            Content::Opening(opening) => {
                live.epoch.set(opening.epoch);
                live.rare.segment_bytes.set(opening.segment_bytes);
                self.note_token(opening.last_token, opening.last_token_at);
            }
            Content::Epoch { epoch } => live.epoch.set(epoch),
            Content::Statement { token, gap } => {
                if gap.is_none() {
                    control.lasting.first_token.set(token);
                } else if gap == Some(GapCause::SourceRewound) && live.last_token.get() != token {
                    control.lasting.rewind[0].set(token);
                    control.lasting.rewind[1].set(live.last_token.get());
                }
                self.note_token(token, at.offset);
            }
        }
        live.last_frame.set(at.offset);
        live.last_checksum.set(at.checksum.into());
        Ok(())
    }

    /// Finishes what a dead holder of the lock had begun. A whole frame at the tail is published,
    /// since recovery after a power cut would accept it too. Anything less is overwritten.
    pub(super) fn repair(mut self) -> Result<()> {
        self.unfinished = true;
        self.has_news = true;
        match self
            .carry_out_decisions()
            .and_then(|()| self.publish_if_whole())
        {
            // The operator needs the lock to get past damage.
            Err(error) if error.kind() == ErrorKind::Damaged => log::error!("{error}"),
            repaired => repaired?,
        }
        self.unfinished = false;
        Ok(())
    }

    fn publish_if_whole(&mut self) -> Result<()> {
        let (core, tail) = (self.core, self.core.control.tail());
        let epoch = core.control.live.epoch.get();
        let Some(mut frame) =
            Segment::open_to_read(core, tail.segment())?.frame(core.salt, epoch, tail)
        else {
            return Ok(());
        };
        if frame.content == Content::End {
            frame = core.opening_of(tail.segment() + 1)?.0;
        }
        if frame.pieces.is_none() || core.folder.bytes_of(Entry::Pieces(tail))? > 0 {
            self.note(frame.position, frame.next, frame.content)?;
            self.publish(frame.next);
        }
        Ok(())
    }
}

impl Core {
    /// Whether there have been durable commits so near that another is likely to sync this place.
    #[inline(always)]
    pub(super) fn expects_sync(&self, at: Offset) -> bool {
        at.0 < self.control.live.group.last_durable.get().0 + NEAR_BYTES
    }

    #[cold]
    fn attach(&self, pieces: &mut PieceWriter, frame: Offset, durable: bool) -> Result<()> {
        let rare = &self.control.live.rare;
        rare.last_pieces.set(frame);
        if !durable {
            rare.last_unsynced_pieces.set(frame);
        }
        rare.attached_bytes
            .set(rare.attached_bytes.get() + pieces.written.stored_bytes());
        pieces.attach(self, frame)
    }
}
