//! Prepared transactions, their outcomes, and the chain of tokens that settles them.
//!
//! A decision is one store to the transaction's slot. Carrying it out writes the outcome into the
//! frame and frees the slot, and anyone may do that again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::append::{Need, Purpose};
use super::frame::{Content, MARK_BYTES, Outcome, Sealed, outcome_offset};
use super::lock::Appender;
use super::pieces::PieceWriter;
use super::segment::Segment;
use super::{Core, Journal};
use crate::control::{Control, PreparedSlot};
use crate::error::fail;
use crate::limits::MAX_PREPARED;
use crate::position::Offset;
use crate::{GapCause, Position, Result, crash_point};

const FREE: u64 = 0;
const UNDECIDED: u64 = 1;
const COMMITTED: u64 = 2;
const ABORTED: u64 = 3;

/// A prepared transaction whose writer is dead or has given it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub token: u64,
    pub previous_token: u64,
}

/// The source was found at `source_token` when the journal had reached `journal_token`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rewind {
    pub source_token: u64,
    pub journal_token: u64,
}

/// A writer's claim on the transaction that it has prepared.
pub(crate) struct Prepared {
    pub token: u64,
    pub end: Offset,
    frame: Offset,
    /// Kept, so that deciding needs no new file.
    segment: Arc<Segment>,
}

impl Control {
    pub(crate) fn undecided(&self) -> impl Iterator<Item = &PreparedSlot> {
        self.slots_in_use()
            .iter()
            .filter(|slot| slot.state.get() != FREE)
    }

    pub(crate) fn slot_of(&self, frame: Offset) -> Option<&PreparedSlot> {
        self.undecided().find(|slot| slot.frame.get() == frame)
    }

    fn slot_with(&self, token: u64) -> Option<&PreparedSlot> {
        self.undecided().find(|slot| slot.token.get() == token)
    }

    fn slots_in_use(&self) -> &[PreparedSlot] {
        &self.prepared[..MAX_PREPARED.min(self.live.slots_used.get() as usize)]
    }

    fn free_slot(&self) -> Result<usize> {
        let used = self.slots_in_use();
        match used
            .iter()
            .position(|slot| slot.state.get() == FREE)
            .unwrap_or(used.len())
        {
            MAX_PREPARED => fail!(
                Limit,
                "{MAX_PREPARED} transactions are prepared and undecided"
            ),
            index => Ok(index),
        }
    }
}

impl Appender<'_> {
    #[inline]
    pub(super) fn note_token(&self, token: u64, at: Offset) {
        let live = &self.core.control.live;
        if at >= live.last_token_at.get() {
            live.last_token.set(token);
            live.last_token_at.set(at);
        }
        self.note_highest(token);
    }

    #[inline]
    fn note_highest(&self, token: u64) {
        let highest = &self.core.control.lasting.highest_token;
        highest.set(highest.get().max(token));
    }

    pub(super) fn note_prepared(
        &mut self,
        frame: Offset,
        next: Offset,
        token: u64,
        previous_token: u64,
    ) -> Result<()> {
        let control = &self.core.control;
        if control.slot_of(frame).is_some() {
            return Ok(());
        }
        // A writer has seen to both. Recovery may find that their outcomes were lost.
        for (earlier, outcome) in [
            (previous_token, Outcome::Committed),
            (token, Outcome::Aborted),
        ] {
            if let Some(slot) = control.slot_with(earlier) {
                self.decide(slot, outcome, None)?;
            }
        }
        let index = control.free_slot()?;
        let (slot, before) = (&control.prepared[index], control.last_position());
        slot.state.set(FREE);
        control
            .live
            .slots_used
            .set(control.live.slots_used.get().max(index as u64 + 1));
        slot.owner.set(0);
        slot.abandoned.store(0, Relaxed);
        slot.token.set(token);
        slot.previous_token.set(previous_token);
        slot.frame.set(frame);
        slot.outcome.set(outcome_offset(next));
        slot.before_epoch.set(before.epoch);
        slot.before_frame.set(before.offset);
        slot.before_checksum.set(before.checksum.into());
        slot.state.set(UNDECIDED);
        self.note_highest(token);
        Ok(())
    }

    fn decide(
        &mut self,
        slot: &PreparedSlot,
        outcome: Outcome,
        segment: Option<&Segment>,
    ) -> Result<()> {
        let was_unfinished = std::mem::replace(&mut self.unfinished, true);
        slot.state.set(if outcome == Outcome::Committed {
            COMMITTED
        } else {
            ABORTED
        });
        crash_point("before-outcome");
        let (core, at) = (self.core, slot.outcome.get());
        let durable = core.expects_sync(slot.frame.get());
        match segment.or_else(|| self.open_segment(at.segment())) {
            Some(segment) => segment.write_outcome(at, outcome, durable)?,
            None => {
                Segment::open_to_write(core, at.segment())?.write_outcome(at, outcome, durable)?
            }
        }
        self.conclude(slot, outcome)?;
        self.unfinished = was_unfinished;
        Ok(())
    }

    /// Draws the consequences of an outcome that is in its frame.
    pub(super) fn conclude(&mut self, slot: &PreparedSlot, outcome: Outcome) -> Result<()> {
        let control = &self.core.control;
        if outcome == Outcome::Committed {
            let (frame, previous_token) = (slot.frame.get(), slot.previous_token.get());
            self.note_token(slot.token.get(), frame);
            // A chain has one history. What came before this link and is not in it, and what
            // would have taken its place, can never commit now.
            let is_rival = |other: &&PreparedSlot| {
                let (its_frame, its_previous) = (other.frame.get(), other.previous_token.get());
                previous_token != 0
                    && its_previous != 0
                    && its_frame != frame
                    && (its_frame < frame || its_previous == previous_token)
            };
            for rival in control.undecided().filter(is_rival) {
                self.decide(rival, Outcome::Aborted, None)?;
            }
        }
        slot.state.set(FREE);
        let last_used = control
            .slots_in_use()
            .iter()
            .rposition(|slot| slot.state.get() != FREE);
        control
            .live
            .slots_used
            .set(last_used.map_or(0, |index| index as u64 + 1));
        self.has_news = true;
        Ok(())
    }

    pub(super) fn carry_out_decisions(&mut self) -> Result<()> {
        for slot in self.core.control.undecided() {
            match slot.state.get() {
                COMMITTED => self.decide(slot, Outcome::Committed, None)?,
                ABORTED => self.decide(slot, Outcome::Aborted, None)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn oldest_undecided_segment(&self) -> Option<u32> {
        self.core
            .control
            .undecided()
            .map(|slot| slot.frame.get().segment())
            .min()
    }

    /// Takes the host's word that `token` is its last commit. There must be room for a mark.
    /// Returns whether that was the first news of any token, which the caller must sync: if it
    /// were lost, the next statement would pass for the first and hide a gap.
    fn state_last_token(&mut self, token: u64) -> Result<bool> {
        let control = &self.core.control;
        if let Some(slot) = control.slot_with(token) {
            self.decide(slot, Outcome::Committed, None)?;
        }
        let last_token = control.live.last_token.get();
        let gap = match token.cmp(&last_token) {
            _ if control.live.last_token_at.get() == Offset::default() => None,
            std::cmp::Ordering::Equal => return Ok(false),
            std::cmp::Ordering::Less => Some(GapCause::SourceRewound),
            std::cmp::Ordering::Greater => Some(GapCause::SourceAhead),
        };
        control.unwitness_after(token);
        self.append_mark(Content::Statement { token, gap })?;
        Ok(gap.is_none())
    }
}

impl Core {
    pub fn prepare(
        &self,
        frame: &mut Sealed,
        pieces: Option<&mut PieceWriter>,
        need: Need,
        prepared: &mut Option<Prepared>,
    ) -> Result<()> {
        let Content::Prepared {
            token,
            previous_token,
        } = frame.content
        else {
            unreachable!("the writer sealed it")
        };
        let mut appender = self.lock_for(Need {
            bytes: need.bytes + MARK_BYTES,
            ..need
        })?;
        if self.control.slot_with(token).is_some() {
            fail!(
                InDoubt,
                "another transaction with the token {token} is prepared and undecided"
            );
        }
        let is_first = previous_token != 0 && appender.state_last_token(previous_token)?;
        self.control.free_slot()?;
        let at = self.control.tail();
        let end = appender.append(frame, pieces)?;
        self.control
            .slot_of(at)
            .expect("just noted")
            .owner
            .set(self.handle);
        *prepared = Some(Prepared {
            token,
            end,
            frame: at,
            segment: Arc::clone(appender.segment()?),
        });
        drop(appender);
        if is_first {
            self.sync_first_statement()?;
        }
        Ok(())
    }

    fn sync_first_statement(&self) -> Result<()> {
        self.sync_everything().and_then(|()| self.sync_control())
    }

    /// Returns the real outcome, which is another if the chain has decided otherwise meanwhile.
    pub fn decide(&self, prepared: &Prepared, outcome: Outcome) -> Result<Outcome> {
        let mut appender = self.lock()?;
        if let Some(slot) = self.control.slot_of(prepared.frame) {
            appender.decide(slot, outcome, Some(&prepared.segment))?;
            return Ok(outcome);
        }
        Ok(prepared
            .segment
            .outcome(outcome_offset(prepared.end))
            .unwrap_or(Outcome::Aborted))
    }

    /// Needs no lock, so that it cannot fail.
    pub fn abandon(&self, prepared: &Prepared) {
        if let Some(slot) = self
            .control
            .slot_of(prepared.frame)
            .filter(|_| !self.birth.is_inherited())
        {
            // The slot may pass to a later frame just now, and that one's mark must win.
            slot.abandoned.fetch_max(prepared.frame.0, SeqCst);
            self.ring();
        }
    }

    pub fn is_in_doubt(&self, slot: &PreparedSlot) -> bool {
        slot.abandoned.load(SeqCst) == slot.frame.get().0 || !self.is_alive(slot.owner.get())
    }

    /// Oldest first.
    fn doubtful_slots(&self, _lock: &Appender) -> Vec<&PreparedSlot> {
        let mut slots: Vec<_> = self
            .control
            .undecided()
            .filter(|slot| self.is_in_doubt(slot))
            .collect();
        slots.sort_by_key(|slot| slot.frame.get());
        slots
    }

    pub fn mark_gap(&self, cause: GapCause, purpose: Purpose) -> Result<()> {
        let mut appender = self.lock_for(Need::mark(purpose))?;
        let token = self.control.live.last_token.get();
        appender
            .append_mark(Content::Statement {
                token,
                gap: Some(cause),
            })
            .map(drop)
    }
}

impl Journal {
    /// The token of the last committed transaction that had one.
    pub fn last_token(&self) -> Result<u64> {
        let _lock = self.core.lock()?;
        Ok(self.core.control.live.last_token.get())
    }

    /// Where the source stood when it first told this journal; zero if it has not.
    pub fn first_token(&self) -> Result<u64> {
        Ok(self.core.control.lasting.first_token.get())
    }

    /// The highest token that was ever prepared, committed or stated.
    pub fn highest_token(&self) -> u64 {
        self.core.control.lasting.highest_token.get()
    }

    /// The last time that the source was found rewound, even if that gap has been pruned.
    pub fn last_rewind(&self) -> Result<Option<Rewind>> {
        let _lock = self.core.lock()?;
        let [source_token, journal_token] = self
            .core
            .control
            .lasting
            .rewind
            .each_ref()
            .map(|word| word.get());
        Ok((journal_token != 0).then_some(Rewind {
            source_token,
            journal_token,
        }))
    }

    /// Just before the oldest undecided prepare, or else the end.
    pub fn settled_position(&self) -> Result<Position> {
        let _lock = self.core.lock()?;
        let control = &self.core.control;
        let before = |slot: &PreparedSlot| Position {
            epoch: slot.before_epoch.get(),
            offset: slot.before_frame.get(),
            checksum: slot.before_checksum.get() as u32,
        };
        Ok(control
            .undecided()
            .map(before)
            .min()
            .unwrap_or_else(|| control.last_position()))
    }

    /// Oldest first.
    pub fn in_doubt(&self) -> Result<Vec<Doubt>> {
        let lock = self.core.lock()?;
        let doubt = |slot: &PreparedSlot| Doubt {
            token: slot.token.get(),
            previous_token: slot.previous_token.get(),
        };
        Ok(self
            .core
            .doubtful_slots(&lock)
            .into_iter()
            .map(doubt)
            .collect())
    }

    /// Decides a transaction that is in doubt. The outcome is on disk when this returns.
    pub fn resolve(&self, token: u64, committed: bool) -> Result<()> {
        let core = &self.core;
        let mut appender = core.lock()?;
        let Some(slot) = core
            .control
            .slot_with(token)
            .filter(|slot| core.is_in_doubt(slot))
        else {
            fail!(State, "no transaction with the token {token} is in doubt");
        };
        appender.decide(
            slot,
            if committed {
                Outcome::Committed
            } else {
                Outcome::Aborted
            },
            None,
        )?;
        drop(appender);
        core.sync_everything()
    }

    /// States the host's last commit, at its start. That settles chained transactions in doubt,
    /// and records a gap if the journal's last commit is another.
    ///
    /// Only for a host whose recovery is over, so that what is absent now stays absent.
    pub fn resume(&self, last_token: u64) -> Result<()> {
        let core = &self.core;
        let mut appender = core.lock_for(Need::mark(Purpose::Settling))?;
        let doubts = core.doubtful_slots(&appender);
        let is_open_question = |slot: &&&PreparedSlot| {
            slot.previous_token.get() == 0 && last_token != 0 && slot.token.get() != last_token
        };
        if let Some(slot) = doubts.iter().find(is_open_question) {
            let token = slot.token.get();
            fail!(
                InDoubt,
                "the transaction with the token {token} is in doubt: resolve it first"
            );
        }
        let is_first = appender.state_last_token(last_token)?;
        for slot in doubts.into_iter().filter(|slot| slot.state.get() != FREE) {
            appender.decide(slot, Outcome::Aborted, None)?;
        }
        drop(appender);
        core.has_resumed.store(true, Relaxed);
        // A host may use an aborted token again, so the outcomes must not be lost.
        if is_first {
            core.sync_first_statement()
        } else {
            core.sync_everything()
        }
    }
}
