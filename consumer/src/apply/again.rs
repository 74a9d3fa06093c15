//! Repeats a batch that a lock or a narrow column has undone, without ending the session.
//!
//! A new session would repeat it too, but would also start every unfinished load anew.

use std::time::Duration;

use super::Applier;
use crate::error::stopped;
use crate::plan::Step;
use crate::{Error, ErrorKind, Event, Result, Stage, Stop};

const PAUSE_FOR_A_LOCK: Duration = Duration::from_millis(200);

/// Whether these steps are all that one transaction does, and write rows only.
pub(super) fn are_repeatable(steps: &[Step]) -> bool {
    let is_write = |step: &Step| matches!(step, Step::Write(_));
    matches!(steps, [writes @ .., Step::Commit(_)] if writes.iter().all(is_write))
}

impl Applier<'_> {
    /// Clears the way for a batch that was rolled back, or else gives the error that ends the session.
    ///
    /// `Ok(false)` means that the session must end, though nothing is wrong.
    pub(super) fn prepare_repeat(&mut self, error: Error, stop: &Stop) -> Result<bool> {
        let session = self.session;
        // A load that is publishing holds locks while it waits for this thread.
        if session.abilities.one_writer || !session.pins.are_all_gathering() {
            return Err(error);
        }
        // Other loaders would go on writing the column in its old type.
        if error.kind() == ErrorKind::Narrow && session.loaders == 1 {
            let widened = session.widen(&session.main, error)?;
            return Ok(!widened.iter().any(|column| column.needs_reload));
        } else if !error.is_of_a_lock() {
            return Err(error);
        }
        let reason = error.to_string();
        if !std::mem::replace(&mut self.is_locked_out, true) {
            (session.progress.board).wait_for(Stage::Target, reason.clone());
            session.progress.report(Event::Waiting { reason });
        }
        session.steering.note_trouble(&error);
        session.steering.begin_attempt();
        stop.sleep(PAUSE_FOR_A_LOCK);
        match stop.is_requested() {
            true => Err(stopped()),
            false => Ok(true),
        }
    }
}
