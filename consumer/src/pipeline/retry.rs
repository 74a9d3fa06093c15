//! Decides what follows the end of a session: a wait, a more careful session, or the consumer's end.

use std::time::{Duration, Instant};

use super::{Consumer, Outcome};
use crate::changes::Certainty;
use crate::collision::{Verdict, has_policy, is_of_a_row};
use crate::feed::Ending;
use crate::plan::Care;
use crate::{Error, ErrorKind, Event, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The same reason to wait is reported at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// How many tables a commit may change, after each time that the target had no room for the locks.
const TABLES_IN_A_COMMIT: [usize; 4] = [1024, 256, 64, 16];

impl Consumer {
    pub(super) fn run(mut self) -> Result<Outcome> {
        let mut pause = FIRST_PAUSE;
        while !self.stop.is_requested() {
            let ended = self.attempt();
            if std::mem::take(&mut self.memory.has_advanced) {
                pause = FIRST_PAUSE;
            }
            let was_parallel = std::mem::take(&mut self.memory.was_parallel);
            if ended.is_err() && !self.stop.is_requested() {
                self.progress.meter.failed();
            }
            if ended.is_err() && was_parallel {
                self.take_care(Care::InSeries);
            }
            match ended {
                Ok(Ending::Finished) => return Ok(Outcome::Finished),
                Ok(Ending::Failed(error)) => return Err(error),
                Ok(Ending::Closed | Ending::SetUpFirst(..)) => {}
                Ok(Ending::Break(reason)) => self.memory.reload = Some(reason),
                Err(error) if error.is_of_many_tables() && self.commit_fewer_tables() => {}
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost) => {
                    self.report_wait(&error);
                    self.stop.sleep(pause);
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                // A loader may have missed what its predecessor had yet to commit.
                Err(_) if was_parallel => {}
                Err(error) => self.prepare_retry(error)?,
            }
        }
        Ok(Outcome::Stopped)
    }

    /// Tells whether there was a lower limit to try. After the lowest, only the transactions that
    /// failed are applied singly, since the locks may be somebody else's.
    fn commit_fewer_tables(&mut self) -> bool {
        let most = self.memory.most_tables.unwrap_or(usize::MAX);
        let Some(fewer) = TABLES_IN_A_COMMIT.into_iter().find(|it| *it < most) else {
            if self
                .memory
                .care
                .is_none_or(|(care, _)| care == Care::InSeries)
            {
                self.take_care(Care::ByTransaction);
            }
            return false;
        };
        self.memory.most_tables = Some(fewer);
        true
    }

    fn report_wait(&mut self, error: &Error) {
        let reason = error.to_string();
        let is_known =
            |(last, at): &(String, Instant)| *last == reason && at.elapsed() < REPORT_INTERVAL;
        if !self.stop.is_requested() && !self.memory.last_wait.as_ref().is_some_and(is_known) {
            self.memory.last_wait = Some((reason.clone(), Instant::now()));
            self.progress.report(Event::Waiting { reason });
        }
    }

    /// Decides whether a failure is final.
    fn prepare_retry(&mut self, error: Error) -> Result<()> {
        let may_resolve = self.requests.iter().any(|it| has_policy(it.request()));
        let (memory, steering) = (&mut self.memory, &self.options.steering);
        let care = memory.care.unzip().0.unwrap_or_default();
        // To a source without scans, a missing row is one that is older than its journal.
        let is_older = error.kind() == ErrorKind::RowMissing
            && !memory.offers_scan
            && memory.certainty == Certainty::Exact;
        match care {
            _ if !is_of_a_row(&error) => return Err(error),
            Care::Parallel | Care::InSeries if may_resolve => self.take_care(Care::Resolving),
            Care::Resolving if matches!(memory.verdict, Some(Verdict::SetAside(..))) => {}
            Care::Resolving if memory.verdict.is_some() => {
                if let Some(Verdict::Offline(tables)) = memory.verdict.take() {
                    let reason = error.to_string();
                    (tables.iter()).for_each(|table| steering.take_target_offline(table, &reason));
                }
            }
            _ if is_older => {
                memory.certainty = Certainty::MayLack;
                self.progress.report(Event::OlderRows);
            }
            _ if memory.reached.is_none() => return Err(error),
            Care::Parallel | Care::InSeries => self.take_care(Care::ByTransaction),
            Care::ByTransaction => self.take_care(Care::ByChange),
            Care::Resolving | Care::ByChange => return Err(error),
        }
        Ok(())
    }

    fn take_care(&mut self, care: Care) {
        self.memory.care = self.memory.reached.map(|until| (care, until));
    }
}
