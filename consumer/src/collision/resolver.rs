//! Applies batches in which something may fail, and finds what does by halving.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::Position;

use super::work::{Aside, Desk, Failure, Feeder, Manner, Work, holds_present_rows};
use crate::plan::{Batch, Step, Tally};
use crate::target::{Checkpoint, Destination, Stand, Transaction};
use crate::{Error, ErrorKind, OnError, Result, Role};

/// The consumer goes back to its usual way once nothing has failed for this long.
const QUIET: Duration = Duration::from_secs(60);

/// The applying thread, as the resolver needs it.
pub(crate) trait Committer {
    fn begin(&self) -> Result<Transaction>;
    fn commit(
        &mut self,
        transaction: Transaction,
        to: Checkpoint,
        backlog: Option<Stand>,
    ) -> Result<()>;
    /// `is_troubled`: something has failed lately.
    fn committed(&mut self, to: Checkpoint, tally: Tally, is_troubled: bool) -> Result<()>;
    fn feeder(&self, table: &Destination) -> Option<Feeder>;
    /// Counts an error for a table.
    fn blame(&self, feeder: &Feeder);
}

/// What the next session must do about the failure that ended this one.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    /// Go on without these target tables.
    Offline(Vec<String>),
    /// This transaction was too large to keep, and is set aside as it is read again.
    SetAside(Position, Vec<Aside>),
}

pub(crate) struct Resolver {
    desk: Desk,
    /// How many transactions the next attempt takes.
    stride: usize,
    manner: Manner,
    troubled_at: Instant,
    /// A transaction whose end is in a later batch.
    large: Option<Work>,
    /// At first that of the last session.
    pub verdict: Option<Verdict>,
}

impl Resolver {
    pub fn new(has_triggers: bool, verdict: Option<Verdict>) -> Self {
        let mut desk = Desk::default();
        desk.planner.has_triggers = has_triggers;
        Self {
            desk,
            stride: usize::MAX,
            manner: Manner::Judged,
            troubled_at: Instant::now(),
            large: None,
            verdict,
        }
    }

    /// Whether it has the connection, in the middle of a transaction.
    pub fn is_busy(&self) -> bool {
        self.large.is_some()
    }

    /// Rolls back what is unfinished, and gives the verdict.
    pub fn end(self) -> Option<Verdict> {
        self.verdict
    }

    /// The batch has a commit after each transaction, and its changes in the source's order.
    pub fn apply(&mut self, batch: &mut Batch, applier: &mut dyn Committer) -> Result<()> {
        let is_commit = |&step: &usize| matches!(batch.steps[step], Step::Commit(_));
        let ends = Vec::from_iter(
            (0..batch.steps.len())
                .filter(is_commit)
                .map(|step| step + 1),
        );
        let (began, mut done) = (Instant::now(), 0);
        let start_of = |transaction: usize| transaction.checked_sub(1).map_or(0, |last| ends[last]);
        if let (Some(&end), Some(work)) = (ends.first(), self.large.take_if(|_| !ends.is_empty())) {
            let (position, asides) = (work.position, work.asides.clone());
            let outcome = self.finish(work, batch, 0..end, applier);
            outcome.map_err(|failure| self.give_up_large(failure, position, asides, applier))?;
            done = 1;
        }
        while done < ends.len() {
            // Where DDL commits, it must be the first thing in its attempt.
            let sets_up = |&next: &usize| {
                let mut steps = batch.steps[start_of(next)..ends[next]].iter();
                steps.any(|step| matches!(step, Step::SetUp(_)))
            };
            let more = (done + 1..ends.len()).take(self.stride - 1);
            let count = 1 + more.take_while(|next| !sets_up(next)).count();
            let (steps, position) = (
                start_of(done)..ends[done + count - 1],
                batch.origins[done + count - 1],
            );
            if count == 1 && self.stride == 1 {
                self.settle(batch, steps, position, applier)?;
            } else if let Err(failure) =
                self.attempt(batch, steps, position, self.manner, &[], applier)
            {
                self.note_trouble(failure.0.error)?;
                match self.manner {
                    Manner::Plain => self.manner = Manner::Judged,
                    _ => self.stride = count.div_ceil(2),
                }
                continue;
            } else {
                self.stride = self.stride.saturating_mul(2);
            }
            done += count;
        }
        if self.troubled_at < began {
            self.manner = Manner::Plain;
        }
        self.begin_large(batch, start_of(ends.len())..batch.steps.len(), applier)
    }

    /// Applies one transaction, or those parts of it that are not set aside.
    fn settle(
        &mut self,
        batch: &mut Batch,
        steps: Range<usize>,
        position: Position,
        applier: &mut dyn Committer,
    ) -> Result<()> {
        let mut asides = Vec::new();
        loop {
            let attempt = self.attempt(
                batch,
                steps.clone(),
                position,
                Manner::BySet,
                &asides,
                applier,
            );
            let Err(failure) = attempt else {
                self.stride = if asides.is_empty() { 2 } else { 1 };
                return Ok(());
            };
            self.note_trouble(failure.0.error.clone())?;
            match self.judge(&failure, &asides, applier) {
                Some(Ruling::SetAside(more)) => asides.extend(more),
                Some(Ruling::Offline(tables)) => {
                    self.verdict = Some(Verdict::Offline(tables));
                    return Err(failure.0.error);
                }
                None if failure.0.is_collision => return Err(failure.0.error),
                None => {
                    let named =
                        self.attempt(batch, steps, position, Manner::ByChange, &asides, applier);
                    return named.map_err(|failure| failure.0.error);
                }
            }
        }
    }

    fn attempt(
        &mut self,
        batch: &mut Batch,
        steps: Range<usize>,
        position: Position,
        manner: Manner,
        asides: &[Aside],
        applier: &mut dyn Committer,
    ) -> Result<(), Setback> {
        let work = Work::new(applier.begin()?, manner, position, asides.to_vec());
        self.finish(work, batch, steps, applier)
    }

    /// Takes steps that end with a commit, and makes that.
    fn finish(
        &mut self,
        mut work: Work,
        batch: &mut Batch,
        steps: Range<usize>,
        applier: &mut dyn Committer,
    ) -> Result<(), Setback> {
        let Step::Commit(commit) = &batch.steps[steps.end - 1] else {
            unreachable!("a transaction's steps end with its commit");
        };
        let (to, position) = (commit.0, work.position);
        work.take(
            &mut self.desk,
            batch,
            &batch.steps[steps.clone()],
            &|table| applier.feeder(table),
        )?;
        if work.has_collided() {
            self.troubled_at = Instant::now();
        }
        let written = std::mem::take(&mut work.written);
        let (transaction, mut tally) = work.finish()?;
        let mut backlogs = batch.steps[steps.clone()]
            .iter()
            .filter_map(|step| match step {
                Step::Commit(commit) => commit.1.backlog.as_ref(),
                _ => None,
            });
        let backlog = backlogs.next().map(|first| Stand {
            from: first.from.clone(),
            ..backlogs.next_back().unwrap_or(first).clone()
        });
        // A target may put a check off until the commit.
        applier
            .commit(transaction, to, backlog)
            .map_err(|error| match is_of_a_row(&error) {
                true => Setback(
                    error
                        .at(format_args!("for the transaction at {position}"))
                        .into(),
                    written,
                ),
                false => error.into(),
            })?;
        for step in &mut batch.steps[steps] {
            if let Step::Commit(commit) = step {
                tally.absorb(&mut commit.1);
            }
        }
        Ok(applier.committed(to, tally, self.troubled_at.elapsed() < QUIET)?)
    }

    /// Takes the steps after the batch's last commit.
    fn begin_large(
        &mut self,
        batch: &Batch,
        steps: Range<usize>,
        applier: &mut dyn Committer,
    ) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let mut work = match (
            self.large.take(),
            batch.transaction.or(batch.origins.last().copied()),
        ) {
            (Some(work), _) => work,
            (None, position) => {
                let position =
                    position.expect("changes are of a transaction, and set-ups have a boundary");
                let asides = match &self.verdict {
                    Some(Verdict::SetAside(at, asides)) if *at == position => asides.clone(),
                    _ => Vec::new(),
                };
                Work::new(applier.begin()?, Manner::BySet, position, asides)
            }
        };
        match work.take(&mut self.desk, batch, &batch.steps[steps], &|table| {
            applier.feeder(table)
        }) {
            Ok(()) => self.large = Some(work),
            Err(failure) => {
                return Err(self.give_up_large(
                    failure.into(),
                    work.position,
                    work.asides,
                    applier,
                ));
            }
        }
        Ok(())
    }

    fn give_up_large(
        &mut self,
        setback: Setback,
        position: Position,
        mut asides: Vec<Aside>,
        applier: &dyn Committer,
    ) -> Error {
        if is_of_a_row(&setback.0.error) {
            self.verdict = self
                .judge(&setback, &asides, applier)
                .map(|ruling| match ruling {
                    Ruling::Offline(tables) => Verdict::Offline(tables),
                    Ruling::SetAside(more) => {
                        asides.extend(more);
                        Verdict::SetAside(position, asides)
                    }
                });
        }
        setback.0.error
    }

    /// Passes on what no policy is about, such as a lost connection.
    fn note_trouble(&mut self, error: Error) -> Result<()> {
        self.troubled_at = Instant::now();
        if !is_of_a_row(&error) {
            return Err(error);
        }
        // The transaction that it was about would have come first.
        self.verdict = None;
        Ok(())
    }

    /// `None` means that the consumer stops. Where the table at fault is not known, all that were
    /// written are taken to be, and their requests must agree.
    fn judge(
        &self,
        Setback(failure, written): &Setback,
        asides: &[Aside],
        applier: &dyn Committer,
    ) -> Option<Ruling> {
        let suspects = failure
            .table
            .as_ref()
            .map_or(&written[..], std::slice::from_ref);
        let may_be_at_fault =
            |table: &&Arc<Destination>| suspects.len() == 1 || holds_present_rows(table);
        let (mut offline, mut more) = (Vec::new(), Vec::<Aside>::new());
        for table in suspects
            .iter()
            .filter(may_be_at_fault)
            .filter(|_| !failure.is_collision)
        {
            let feeder = applier.feeder(table)?;
            let (request, name) = (feeder.mapper.request(), &table.schema.name);
            let is_it = |aside: &Aside| aside.request == request.name;
            match request.on_error {
                OnError::TableOffline => offline.push(match table.schema.hints.role {
                    Role::Derived { .. } => crate::derived::state_name(name),
                    _ => name.clone(),
                }),
                OnError::SetAside if more.iter().any(is_it) => {}
                OnError::SetAside if holds_present_rows(table) && !asides.iter().any(is_it) => more
                    .push(Aside {
                        request: request.name.clone(),
                        table: name.clone(),
                        reason: failure.error.to_string(),
                    }),
                OnError::SetAside | OnError::Stop => return None,
            }
            applier.blame(&feeder);
        }
        match (offline.is_empty(), more.is_empty()) {
            (false, _) => Some(Ruling::Offline(offline)),
            (true, false) => Some(Ruling::SetAside(more)),
            (true, true) => None,
        }
    }
}

/// A failure and, if it came at the commit, the tables that were written.
struct Setback(Failure, Vec<Arc<Destination>>);

impl<F: Into<Failure>> From<F> for Setback {
    fn from(failure: F) -> Self {
        Self(failure.into(), Vec::new())
    }
}

enum Ruling {
    Offline(Vec<String>),
    SetAside(Vec<Aside>),
}

/// Whether the target has refused what it was given, rather than failed.
pub(crate) fn is_of_a_row(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::RowMissing | ErrorKind::RowRejected)
}
