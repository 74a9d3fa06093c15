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
