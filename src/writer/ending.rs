//! How a transaction ends: prepare, ET, BT, or left in doubt.

use std::sync::atomic::Ordering::Relaxed;

use super::{Stage, Writer};
use crate::error::fail;
use crate::journal::append::{Need, Purpose};
use crate::journal::frame::{Content, Outcome};
use crate::position::Offset;
use crate::sys::os;
use crate::sys::os::Uncancellable;
use crate::{Durability, ErrorKind, GapCause, Result, crash_point};

impl Writer {
    /// Fixes the transaction's position, and reserves all that ET needs. It may be repeated.
    ///
    /// `previous_token` is the source's last commit, or zero for no chain. An empty transaction is
    /// a fence, for which even a full journal has room.
    pub fn prepare(&mut self, token: u64, previous_token: u64) -> Result<()> {
        let _uncancellable = Uncancellable::new();
        self.check_open()?;
        self.is_two_phase = true;
        self.void_prepare()?;
        if token == 0 || token == previous_token {
            fail!(
                Invalid,
                "a prepared transaction needs a token that is neither 0 nor the previous one"
            );
        }
        self.reload_resumed_tables()?;
        crash_point("preparing");
        let (len, frame_len) = (self.buffer.len(), self.buffer.frame.len());
        let core = &*self.journal.core;
        self.tables.sync_definitions(core)?;
        self.tables.withdraw_replaced(core)?;
        let durable = self.sync_pieces_if_durable()?;
        let vouched = durable || previous_token != 0 || core.has_resumed.load(Relaxed);

        let content = Content::Prepared {
            token,
            previous_token,
        };
        let (mut frame, pieces) = self.buffer.seal(
            content,
            durable,
            [&self.origin, &self.user],
            os::now_micros(),
        );
        let need = Need {
            bytes: frame.bytes().len(),
            purpose: if len == 0 {
                Purpose::Settling
            } else {
                Purpose::Transaction
            },
            unvouched: !vouched,
        };
        let appended = core.prepare(&mut frame, pieces, need, &mut self.prepared);
        self.buffer.frame.truncate(frame_len);
        appended?;
        if self.tables.may_owe_more_reloads(core) {
            return self.prepare(token, previous_token);
        }
        if let Some(prepared) = self.prepared.as_ref().filter(|_| durable) {
            core.sync_through(prepared.end)?;
        }
        self.prepared_len = Some(len);
        crash_point("prepared");
        Ok(())
    }

    /// Commits. After a prepare, `token` is the prepared one or zero.
    ///
    /// After an error, repeat it or call [`bt`](Self::bt).
    #[inline]
    pub fn et(&mut self, token: u64) -> Result<()> {
        let is_plain = self.stage == Stage::Open
            && self.durability == Durability::NoSync
            && !self.is_two_phase
            && self.buffer.pieces.is_none()
            && self.tables.defined() == 0
            && !self.tables.has_skipped
            && !self.is_empty();
        if !is_plain {
            return self.et_in_general(token);
        }
        self.append_commit(token, false)?;
        self.buffer.clear(&self.journal.core);
        self.savepoints.clear();
        Ok(())
    }

    fn et_in_general(&mut self, token: u64) -> Result<()> {
        let _uncancellable = Uncancellable::new();
        self.journal.core.check_process()?;
        if self.stage == Stage::Open && !self.is_two_phase {
            self.reload_resumed_tables().inspect_err(|_| self.fail())?;
        }
        match self.stage {
            Stage::Failed => self.check_open()?,
            Stage::Unsynced(end) => self.await_sync(end)?,
            _ if self.is_two_phase => self.commit_prepared(token)?,
            _ if self.is_empty() && token == 0 => {}
            _ => {
                self.stage = Stage::Ending;
                self.tables.sync_definitions(&self.journal.core)?;
                let durable = self.sync_pieces_if_durable()?;
                let end = self.append_commit(token, durable)?;
                if durable {
                    self.await_sync(end)?;
                }
            }
        }
        let core = &self.journal.core;
        self.tables.commit(core);
        if self.buffer.pieces.is_some() {
            // The commit stands whatever becomes of this.
            core.roll_if_heavy()
                .unwrap_or_else(|error| log::warn!("{error}"));
        }
        self.reset();
        Ok(())
    }

    #[inline(always)]
    fn append_commit(&mut self, token: u64, durable: bool) -> Result<Offset> {
        let (core, frame_len) = (&*self.journal.core, self.buffer.frame.len());
        let vouched = durable || token != 0 && core.has_resumed.load(Relaxed);

        let time = match self.commit_time {
            Some(time) => time,
            None if durable => os::now_micros(),
            None => os::recent_micros(),
        };
        let (mut frame, pieces) = self.buffer.seal(
            Content::Commit { token },
            durable,
            [&self.origin, &self.user],
            time,
        );
        let need = Need {
            bytes: frame.bytes().len(),
            purpose: Purpose::Transaction,
            unvouched: !vouched,
        };
        let appended = match core.lock_for(need) {
            Ok(mut appender) => appender.append(&mut frame, pieces),
            Err(error) => Err(error),
        };
        if appended.is_err() {
            self.buffer.frame.truncate(frame_len);
            self.stage = Stage::Ending;
        }
        appended
    }

    /// Done by each writer for itself, so that small commits do not wait for a large one's data.
    fn sync_pieces_if_durable(&self) -> Result<bool> {
        let durable = self.durability == Durability::Durable;
        if let Some(pieces) = self.buffer.pieces.as_ref().filter(|_| durable) {
            pieces.sync(&self.journal.core)?;
        }
        Ok(durable)
    }

    fn await_sync(&mut self, end: Offset) -> Result<()> {
        self.stage = Stage::Unsynced(end);
        match self.journal.core.sync_through(end) {
            // After a failed sync, recovery drops the frame. Otherwise a later sync will pass it.
            Err(error) if error.kind() != ErrorKind::Failed => {
                fail!(
                    InDoubt,
                    "the transaction is in the journal but not yet on disk, so repeat the ET: {error}"
                )
            }
            synced => synced,
        }
    }

    fn commit_prepared(&mut self, token: u64) -> Result<()> {
        let is_current = self.prepared_len == Some(self.buffer.len());
        let Some(prepared) = self.prepared.as_ref().filter(|_| is_current) else {
            fail!(
                State,
                "the transaction's prepare failed, or it has changed since: prepare it again"
            );
        };
        if token != 0 && token != prepared.token {
            fail!(
                Invalid,
                "the transaction was prepared with the token {}, not {token}",
                prepared.token
            );
        }
        self.stage = Stage::Ending;
        crash_point("ending");
        let (core, token) = (&self.journal.core, prepared.token);
        if core.decide(prepared, Outcome::Committed)? == Outcome::Aborted {
            core.mark_gap(GapCause::SourceAhead, Purpose::Settling)?;
            self.reset();
            fail!(
                State,
                "the token {token} was aborted, as another commit took its place in the chain; a gap is recorded"
            );
        }
        Ok(())
    }

    /// Backs the transaction out. The writer is idle afterwards even if this fails; a prepared
    /// transaction is then in doubt.
    pub fn bt(&mut self) -> Result<()> {
        let _uncancellable = Uncancellable::new();
        let core = &self.journal.core;
        core.check_process()?;
        if matches!(self.stage, Stage::Unsynced(_)) && core.check_failure().is_ok() {
            self.tables.commit(core);
            self.reset();
            fail!(
                InDoubt,
                "the transaction is in the journal already, and cannot be backed out"
            );
        }
        let voided = self.void_prepare();
        if voided.is_ok() {
            self.tables.restore_replaced(&self.journal.core);
        }
        self.abandon();
        voided
    }

    /// Aborts the frame of an earlier prepare, and takes the pieces back from it.
    pub(super) fn void_prepare(&mut self) -> Result<()> {
        let core = &self.journal.core;
        self.prepared_len = None;
        if let Some(prepared) = &self.prepared {
            if core.decide(prepared, Outcome::Aborted)? == Outcome::Committed {
                let token = prepared.token;
                fail!(
                    State,
                    "the token {token} has committed: a later prepare named it as the previous one"
                );
            }
            self.prepared = None;
        }
        self.buffer
            .pieces
            .as_mut()
            .map_or(Ok(()), |pieces| pieces.detach(core))
    }

    /// Leaves a prepared transaction in doubt, for when the host cannot tell whether it committed.
    /// An unprepared one is backed out.
    pub fn abandon(&mut self) {
        if self.journal.core.check_process().is_ok() {
            if let Some(prepared) = &self.prepared {
                self.journal.core.abandon(prepared);
            }
            self.reset();
        }
    }

    fn reset(&mut self) {
        self.buffer.clear(&self.journal.core);
        self.savepoints.clear();
        self.tables.reset(&self.journal.core);
        self.stage = Stage::Open;
        (self.prepared, self.prepared_len, self.is_two_phase) = (None, None, false);
    }
}
