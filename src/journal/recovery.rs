//! Recovery, after a reboot or a failed sync, and in a copy. `docs/journal.md` has its table.
//!
//! It runs only while no handle is open. A mere death needs none: the page cache is whole, and
//! the next holder of the lock repairs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::append::{Need, Purpose};
use super::cursor::Cursor;
use super::folder::{CONTROL, Entry};
use super::frame::{Content, Frame, Outcome, outcome_offset};
use super::lock::Appender;
use super::pieces::PieceReader;
use super::segment::{MIN_SEGMENT_BYTES, Segment};
use super::{Core, Journal, vouch};
use crate::control;
use crate::error::fail;
use crate::position::Offset;
use crate::sys::os;
use crate::{ErrorKind, GapCause, Result};

enum Found {
    NewJournal,
    /// The frames end here, at or after what was synced.
    End(Offset),
    /// Nothing that is kept was ever synced, and its start is gone.
    Nothing,
    /// Something synced is unreadable.
    Damage,
}

/// Makes damage an answer, and leaves other errors as errors.
fn if_whole<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        other => other.map(Some),
    }
}

impl Core {
    pub(super) fn recover(&self) -> Result<()> {
        let (lasting, live) = (&self.control.lasting, &self.control.live);
        self.forget_what_was_live()?;
        let mut appender = self.lock()?;
        let found = appender.replay()?;
        // The clock keeps epochs apart even where the control file comes from a backup.
        let epoch = (lasting.highest_epoch.get().max(live.epoch.get()) + 1)
            .max(os::now_micros() / 1_000_000);
        live.epoch.set(epoch);
        lasting.highest_epoch.set(epoch);
        let mut gap = (lasting.unvouched.get() != vouch::CLEAR).then_some(GapCause::PowerLoss);
        match found {
            Found::End(end) => appender.cut_at(end)?,
            Found::NewJournal => appender.restart(1)?,
            Found::Nothing | Found::Damage => {
                let number = self.unused_segment_number()?;
                appender.restart(number)?;
                gap = Some(GapCause::Discarded);
                if let Found::Nothing = found {
                    appender.keep_from(number);
                    gap = Some(GapCause::PowerLoss);
                }
            }
        }
        drop(appender);
        lasting.failed.set(0);
        if let Found::End(_) = found {
            // What lay beyond the cut must be gone for good before anything new follows it.
            self.sync_everything()?;
            self.lock_for(Need::mark(Purpose::Recovery))?
                .append_mark(Content::Epoch { epoch })?;
        }
        if let Some(cause) = gap {
            log::warn!("{} has a gap: {cause}", self.folder.path.display());
            self.mark_gap(cause, Purpose::Recovery)?;
        }
        self.sync_everything()?;
        // A new journal counts as begun only now that its first segment is on disk.
        self.control.set_first_segment(self.control.first_segment());
        lasting.unvouched.set(vouch::CLEAR);
        self.sync_control()?;
        self.sweep()?;
        self.recount().map(drop)
    }

    fn forget_what_was_live(&self) -> Result<()> {
        let live = &self.control.live;
        live.protocol.reset();
        live.group.round.store(0, SeqCst);
        for word in [
            &live.slots_used,
            &live.last_token,
            &live.epoch,
            &live.group.company,
        ] {
            word.set(0);
        }
        for offset in [&live.last_token_at, &live.group.last_durable] {
            offset.set(Offset::default());
        }
        for consumer in &self.control.consumers {
            consumer.owner.fetch_and(0, SeqCst);
        }
        for entry in self.folder.entries()? {
            if let Entry::Draft { .. } = entry {
                self.folder.remove(entry)?;
            }
        }
        self.recover_orders()?;
        self.recover_catalog()
    }

    fn unused_segment_number(&self) -> Result<u32> {
        let on_disk = self
            .folder
            .entries()?
            .into_iter()
            .filter_map(Entry::segment);
        let known = self
            .control
            .lasting
            .synced
            .get()
            .segment()
            .max(self.control.first_segment());
        Ok(on_disk.fold(known, u32::max) + 1)
    }

    /// A creator that died leaves at most the first segment's opening.
    fn has_frames(&self) -> Result<bool> {
        let first = if_whole(Cursor::open(self, 1))?;
        let follows = first.is_some_and(|(mut cursor, _)| cursor.peek(self).is_ok());
        Ok(follows || self.unused_segment_number()? > 2)
    }

    fn has_its_pieces(&self, frame: &Frame) -> Result<bool> {
        let Some(pieces) = frame.pieces else {
            return Ok(true);
        };
        let read_all = || {
            let mut reader = PieceReader::open(self, frame.position.offset, pieces)?;
            let mut changes = Vec::new();
            while reader.read(self, &mut changes)? {
                changes.clear();
            }
            Ok(())
        };
        Ok(if_whole(read_all())?.is_some())
    }
}

impl Appender<'_> {
    /// Notes every frame from the last point that is known to be on disk.
    fn replay(&mut self) -> Result<Found> {
        let (core, lasting) = (self.core, &self.core.control.lasting);
        let (synced, first) = (lasting.synced.get(), core.control.first_segment());
        if core.control.stored_first_segment().is_none() {
            return match lasting.first_segment.get() == 0 && !core.has_frames()? {
                true => Ok(Found::NewJournal),
                false => Err(control::damaged(&core.folder.path.join(CONTROL))),
            };
        }
        let start = synced.segment().max(first);
        let Some((_, opening)) = if_whole(core.opening_of(start))? else {
            return Ok(if synced <= Offset::new(start, 0) {
                Found::Nothing
            } else {
                Found::Damage
            });
        };
        let Some((mut cursor, mut frame)) =
            if_whole(Cursor::open(core, opening.undecided_from.max(first)))?
        else {
            return Ok(Found::Damage);
        };
        while self.accept(&cursor.segment, &frame, frame.next > synced)? {
            cursor.pass(&frame);
            match if_whole(cursor.peek(core))? {
                Some(next) => frame = next,
                None => break,
            }
        }
        Ok(if cursor.next < synced {
            Found::Damage
        } else {
            Found::End(cursor.next)
        })
    }

    fn accept(&mut self, segment: &Segment, frame: &Frame, unsynced: bool) -> Result<bool> {
        let core = self.core;
        let mut outcome = None;
        if let Content::Prepared { .. } = frame.content {
            let at = outcome_offset(frame.next);
            outcome = segment.outcome(at);
            if outcome.is_none() && segment.outcome_word(at) != Some(0) {
                return Ok(false);
            }
        }
        if unsynced {
            // Its writer was told that it failed.
            let was_refused = frame.durable && core.check_failure().is_err();
            if was_refused || outcome != Some(Outcome::Aborted) && !core.has_its_pieces(frame)? {
                return Ok(false);
            }
        }
        match self.note(frame.position, frame.next, frame.content) {
            // So many outcomes are lost only where nothing was synced.
            Err(error) if error.kind() == ErrorKind::Limit => return Ok(false),
            noted => noted?,
        }
        if let Some((outcome, slot)) = outcome.zip(core.control.slot_of(frame.position.offset)) {
            self.conclude(slot, outcome)?;
        }
        Ok(true)
    }

    /// Makes `end` the tail, and wipes what lies beyond, so that none of it can come back.
    fn cut_at(&mut self, end: Offset) -> Result<()> {
        let (core, control) = (self.core, &self.core.control);
        for entry in core.folder.entries()? {
            match entry {
                Entry::Segment(number) if number > end.segment() => core.folder.remove(entry)?,
                Entry::Pieces(frame) if frame >= end => core.folder.remove(entry)?,
                _ => 0,
            };
        }
        Segment::open_to_write(core, end.segment())?.wipe_from(end.byte())?;
        if core.check_failure().is_err() {
            self.write_again(end)?;
        }
        for consumer in control
            .consumers
            .iter()
            .filter(|consumer| consumer.state.get() != 0)
        {
            consumer
                .segment
                .set(consumer.segment.get().min(end.segment().into()));
        }
        let in_doubt = control.undecided().map(|slot| slot.token.get());
        control.unwitness_after(in_doubt.fold(control.live.last_token.get(), u64::max));
        let last_frame = control.live.last_frame.get();
        control.live.rare.last_pieces.set(last_frame);
        control.live.rare.last_unsynced_pieces.set(last_frame);
        self.publish(end);
        Ok(())
    }

    /// After a failed sync, pages that never reached the disk pass for clean.
    fn write_again(&self, end: Offset) -> Result<()> {
        let core = self.core;
        let from = core.oldest_unsynced_segment(core.control.lasting.synced.get())?;
        for entry in core.folder.entries()? {
            if entry
                .segment()
                .is_some_and(|number| (from..=end.segment()).contains(&number))
            {
                core.folder.rewrite(entry)?;
            }
        }
        Ok(())
    }

    /// Goes on in a new segment, with no way to it from the old ones.
    fn restart(&mut self, number: u32) -> Result<()> {
        let (core, control) = (self.core, &self.core.control);
        let segment = Segment::create(core, number, MIN_SEGMENT_BYTES)?;
        // As for durable commits, since nothing is known yet of the commits to come.
        segment.touch()?;
        control.live.slots_used.set(0);
        control.live.rare.last_pieces.set(Offset::default());
        control
            .live
            .rare
            .last_unsynced_pieces
            .set(Offset::default());
        self.start_afresh(Arc::new(segment))?;
        control.lasting.synced.set(Offset::new(number, 0));

        Ok(())
    }
}

impl Journal {
    /// The way past damage: drops every frame and records a gap. All consumers lose their place.
    pub fn discard(&self) -> Result<()> {
        let core = &self.core;
        let mut appender = core.lock()?;
        core.check_failure()?;
        // Such a commit would come after the reload had read its rows, and be in neither.
        if core.control.undecided().any(|slot| !core.is_in_doubt(slot)) {
            fail!(Busy, "the source is in the middle of a commit: try again");
        }
        let number = core
            .unused_segment_number()?
            .max(core.control.tail().segment() + 1);
        appender.restart(number)?;
        appender.keep_from(number);
        let token = core.control.live.last_token.get();
        appender.append_mark(Content::Statement {
            token,
            gap: Some(GapCause::Discarded),
        })?;
        drop(appender);
        core.sync_everything()?;
        core.remove_damaged_definitions()?;
        core.sweep()
    }
}
