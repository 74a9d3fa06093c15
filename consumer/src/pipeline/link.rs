//! Tells the operator whether the consumer runs, and which end it waits for.

use tapline::JournalId;

use super::{Consumer, Outcome};
use crate::feed::Ending;
use crate::{Error, ErrorKind, Link, Mapper, Result, Stage};

impl Consumer {
    pub(super) fn run_steered(self) -> Result<Outcome> {
        let (steering, progress) = (self.options.steering.clone(), self.progress.clone());
        steering.begin_run(&self.open_source);
        let outcome = self.run();
        steering.end_run(outcome.as_ref().err());
        progress.board.set_link(Link::Starting);
        outcome
    }

    /// The requests as they are now.
    pub(super) fn requests(&self) -> Vec<Mapper> {
        let wished = self.options.steering.wishes().0.requests;
        wished.unwrap_or_else(|| self.requests.clone())
    }

    /// Opens the source, and runs one session.
    pub(super) fn attempt(&mut self) -> Result<Ending> {
        let steering = self.options.steering.clone();
        steering.begin_attempt();
        (self.memory.stage, self.memory.was_running) = (Stage::Source, false);
        let ended = (self.open_source)(&self.stop).and_then(|source| {
            let journal = source.journal().id();
            match self.session(source) {
                Err(error) if self.may_have_been_deleted(journal, &error) => Ok(Ending::Closed),
                ended => ended,
            }
        });
        steering.set_journal(None);
        let stumbles = ended.is_err() && self.memory.was_running;
        let has_stumbled = std::mem::replace(&mut self.memory.has_stumbled, stumbles);
        // What ends a running session is often over by the next, as when a table has changed.
        if let Err(error) = &ended
            && error.kind() == ErrorKind::Unavailable
            && (has_stumbled || !self.memory.was_running)
            && !self.stop.is_requested()
        {
            (self.progress.board).wait_for(
                error.stage().unwrap_or(self.memory.stage),
                error.to_string(),
            );
            steering.note_trouble(error);
        }
        ended
    }

    /// A journal that is deleted under its reader seems to be broken. One more session tells.
    fn may_have_been_deleted(&mut self, journal: JournalId, error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Journal | ErrorKind::Damaged)
            && self.memory.was_running
            && self.memory.failed_journal.replace(journal) != Some(journal)
    }
}
