//! Waits for commits, and looks out for what no commit tells of.

use std::time::{Duration, Instant};

use super::Feed;
use crate::journal::Reader;
use crate::source::{Condition, Source};
use crate::{Event, Result, Stage};

/// A writer's death wakes nobody, so a prepared transaction is looked at again this often.
const DOUBT_INTERVAL: Duration = Duration::from_millis(100);
/// Nor does a change to the schema, or the removal of the journal's folder.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A load wakes the reader with each message, but that is lost if it is only about to sleep.
const LOAD_INTERVAL: Duration = Duration::from_millis(5);
/// An undecided transaction is reported once it has held the consumer up for this long.
const PATIENCE: Duration = Duration::from_secs(3);

const FIRST_REST: Duration = Duration::from_secs(1);

/// The wait for a source that has nothing to tell.
#[derive(Default)]
pub(super) struct Rest {
    records_read: u64,
    /// Since when nothing has been read, and after how long memory is given back next.
    quiet: Option<(Instant, Duration)>,
}

/// The wait at a prepared transaction.
#[derive(Default)]
pub(super) struct HoldUp {
    waited: Duration,
    looked_at: Duration,
    pub is_reported: bool,
}

impl Feed<'_> {
    /// Sleeps until the journal may hold more.
    pub(super) fn wait(&mut self, source: &mut dyn Source, reader: &mut Reader) -> Result<()> {
        self.outbox.send();
        self.backlog.next_turn = 0;
        if self.correction_due_by.is_none() && (self.has_backlog() || self.must_settle()) {
            return Ok(());
        }
        if !reader.waits_at_prepare() {
            if std::mem::take(&mut self.hold_up).is_reported {
                self.progress.board.reach(Stage::Source);
            }
            reader.wait(match self.loads.is_idle() {
                true => LOOK_INTERVAL,
                false => LOAD_INTERVAL,
            });
            self.rest(reader);
            return Ok(());
        }
        let asleep = Instant::now();
        reader.wait(DOUBT_INTERVAL);
        self.hold_up.waited += asleep.elapsed();
        self.settle_doubt(source)
    }

    /// Gives memory back once nothing has come for a while, and again at doubling intervals, since
    /// the target may have been busy for longer.
    fn rest(&mut self, reader: &mut Reader) {
        let (rest, now) = (&mut self.rest, Instant::now());
        let is_quiet =
            std::mem::replace(&mut rest.records_read, self.records_read) == self.records_read;
        let (since, patience) = rest.quiet.get_or_insert((now, FIRST_REST));
        if !is_quiet || !self.loads.is_idle() {
            rest.quiet = None;
        } else if now - *since >= *patience {
            *patience *= 2;
            self.outbox.rest();
            self.session.main.rest();
            // A new reader has touched none of the segment's pages.
            if let Ok(new) = self.journal.read_after(reader.position()) {
                *reader = new;
            }
            crate::memory::trim();
        }
    }

    /// Whether the source or its journal is no longer the one that this session began with.
    pub(super) fn source_has_changed(&mut self, source: &mut dyn Source) -> Result<bool> {
        if Instant::now() < self.next_look {
            return Ok(false);
        }
        self.next_look = Instant::now() + LOOK_INTERVAL;
        crate::memory::trim_now_and_then();
        self.retry_failed_loads();
        // How far a backlog has got is shown, and the journal pruned of it.
        self.is_unsettled |= self.backlog.start.is_some();
        if self.correction_due_by.is_none() {
            self.check_places()?;
            self.pass_beginnings()?;
        }
        if !self.journal.is_in_place()? {
            return Ok(true);
        }
        // A load is not thrown away for a change that can as well be followed after it.
        let has_changed = self.loads.is_idle() && source.poll()?;
        if !has_changed {
            self.learns_goal(source)?;
            self.report_condition(source.condition());
        }
        Ok(has_changed)
    }

    /// Whether the source has only now said where the goal lies.
    pub(super) fn learns_goal(&mut self, source: &mut dyn Source) -> Result<bool> {
        let goals = [&mut self.settings.goal, &mut self.survey_goal];
        let Some(unknown) = goals.into_iter().find(|goal| goal.is_none()) else {
            return Ok(false);
        };
        *unknown = source.goal()?;
        Ok(unknown.is_some())
    }

    pub(super) fn report_condition(&mut self, condition: Condition) {
        let retained = condition.retained_wal_bytes;
        self.progress
            .count(|counters| counters.retained_wal_bytes = retained);
        let known = std::mem::replace(&mut self.standstill, condition.hold_up.clone());
        match condition.hold_up {
            unchanged if unchanged == known => {}
            Some(reason) => self.report_hold_up(reason),
            None => self.progress.board.reach(Stage::Source),
        }
    }

    fn report_hold_up(&self, reason: String) {
        self.progress.board.wait_for(Stage::Source, reason.clone());
        self.progress.report(Event::Waiting { reason });
    }

    /// Has the source decide what a dead writer left in doubt. Time never decides it.
    fn settle_doubt(&mut self, source: &mut dyn Source) -> Result<()> {
        if self.hold_up.waited < self.hold_up.looked_at + DOUBT_INTERVAL {
            return Ok(());
        }
        self.hold_up.looked_at = self.hold_up.waited;
        let doubt = self.journal.in_doubt()?.first().map(|doubt| doubt.token);
        if doubt.is_some() {
            source.fence_unless_locked()?;
        }
        if self.hold_up.waited >= PATIENCE && !self.hold_up.is_reported {
            self.hold_up.is_reported = true;
            let reason = match doubt {
                Some(token) => format!(
                    "the transaction with token {token} is in doubt, until the host says whether \
                     it committed"
                ),
                None => "a writer has prepared a transaction, and has not ended it".to_owned(),
            };
            self.report_hold_up(reason);
        }
        Ok(())
    }
}
