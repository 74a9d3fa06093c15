//! The applying thread: gives batches to the target, commits them, and prunes the journal.

mod again;
mod loaders;
mod resolve;

use std::time::{Duration, Instant};

use tapline::Position;

use crate::collision::Resolver;
use crate::feed::Inbox;
use crate::journal::Subscription;
use crate::plan::Care;
use crate::plan::{Batch, Step, Tally};
use crate::session::Session;
use crate::target::{Checkpoint, Set, Setup, Standing, Transaction, name_row};
use crate::{Error, ErrorKind, Event, Result, Stage, Stop};
pub(crate) use loaders::Loaders;
use loaders::Next;

/// While whole transactions are waiting, a target transaction may go on taking them for this long.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// A target that is left alone for this long is synced. Were it to lose its last commits in a crash,
/// nothing would tell until the source's next one.
const IDLE_BEFORE_SYNC: Duration = Duration::from_secs(1);

pub(crate) struct Applier<'a> {
    session: &'a Session,
    subscription: Subscription,
    /// What the target has committed.
    pub checkpoint: Option<Checkpoint>,
    pruned_at: Instant,
    is_unsynced: bool,
    /// Should nothing fail up to this position after all, this is cleared and the session ends.
    pub care: Option<(Care, Position)>,
    pub has_committed: bool,
    /// Whether a commit has taken the target further, or found that there is nowhere to go.
    pub has_got_on: bool,
    /// Whether the batch in hand waits for a lock.
    is_locked_out: bool,
    /// Set where a table has ceased to be current, which only a new session finds.
    must_end: bool,
    /// Whether all that the reading thread sent has been applied.
    pub has_drained: bool,
    /// Whether several loaders were at work when it ended.
    pub was_parallel: bool,
    /// The last transaction of the batches in hand.
    pub reached: Option<Position>,
    resolver: Option<Resolver>,
}

struct Open {
    transaction: Transaction,
    since: Instant,
    tally: Tally,
}

impl<'a> Applier<'a> {
    pub fn new(
        session: &'a Session,
        subscription: Subscription,
        checkpoint: Option<Checkpoint>,
        care: Option<(Care, Position)>,
    ) -> Self {
        Self {
            session,
            subscription,
            checkpoint,
            pruned_at: Instant::now(),
            is_unsynced: false,
            care,
            has_committed: false,
            has_got_on: false,
            is_locked_out: false,
            must_end: false,
            has_drained: false,
            was_parallel: false,
            reached: None,
            resolver: None,
        }
    }

    /// Applies batches until there are no more, or a stop is asked for.
    pub fn run(&mut self, inbox: &mut Inbox, loaders: &mut Loaders, stop: &Stop) -> Result<()> {
        let mut open: Option<Open> = None;
        let mut next = None;
        let had_care = self.care.is_some();
        while !stop.is_requested() && !self.must_end && had_care == self.care.is_some() {
            self.was_parallel = !loaders.is_idle();
            let is_open = open.is_some() || self.resolver.as_ref().is_some_and(Resolver::is_busy);
            let patience = (self.is_unsynced && !is_open).then_some(IDLE_BEFORE_SYNC);
            let batch = match next
                .take()
                .map_or_else(|| loaders.next(inbox, patience, stop), Next::Batch)
            {
                Next::Batch(batch) => batch,
                Next::Applied(applied) => {
                    self.note_applied(applied?, inbox)?;
                    continue;
                }
                Next::Idle => {
                    self.acknowledge()?;
                    continue;
                }
                Next::Drained => {
                    self.has_drained = true;
                    break;
                }
                Next::Stopped => break,
            };
            self.reached = batch.transaction.or(self.reached);
            if open.is_none() && self.care.is_none() && loaders.takes(&batch) {
                let to = loaders.start(batch, self.checkpoint);
                self.subscription.witness(to.token);
                inbox.make_room();
                continue;
            }
            while let Some(applied) = loaders.finish_oldest(stop) {
                self.note_applied(applied?, inbox)?;
            }
            self.was_parallel = false;
            next = self.apply(batch, &mut open, inbox, stop)?;
        }
        Ok(())
    }

    /// Applies a batch on the main connection. It may have taken the next one from the inbox.
    fn apply(
        &mut self,
        mut batch: Batch,
        open: &mut Option<Open>,
        inbox: &mut Inbox,
        stop: &Stop,
    ) -> Result<Option<Batch>> {
        if let Some(resolver) = self.resolver.take() {
            self.resolve(resolver, &mut batch)?;
            inbox.give_back(batch);
            return Ok(None);
        }
        let applying = self.session.progress.meter.applying(&mut batch);
        let mut steps = std::mem::take(&mut batch.steps);
        let is_repeatable = open.is_none() && again::are_repeatable(&steps);
        let next = loop {
            match self.take_steps(&batch, &mut steps, open, inbox) {
                Err(error) if is_repeatable => self.must_end = !self.prepare_repeat(error, stop)?,
                taken => break taken?,
            }
            if self.must_end {
                return Ok(None);
            }
        };
        if std::mem::take(&mut self.is_locked_out) {
            self.session.progress.board.reach(Stage::Target);
        }
        if let Some(waiter) = batch.waiter.take() {
            let _ = waiter.send(());
        }
        applying.done();
        batch.steps = steps;
        inbox.give_back(batch);
        Ok(next)
    }

    fn take_steps(
        &mut self,
        batch: &Batch,
        steps: &mut [Step],
        open: &mut Option<Open>,
        inbox: &mut Inbox,
    ) -> Result<Option<Batch>> {
        let (last, mut next) = (steps.len() - 1, None);
        for index in 0..steps.len() {
            let mut current = match open.take() {
                Some(current) => current,
                None => Open {
                    transaction: self.session.main.begin()?,
                    since: Instant::now(),
                    tally: Tally::default(),
                },
            };
            if index == 0 {
                let sets = batch.sets(steps.iter().map_while(Step::write));
                current.transaction.anticipate(&sets)?;
            }
            match &mut steps[index] {
                Step::SetUp(setup) => current.transaction.set_up(setup)?,
                Step::Write(write) => {
                    self.write(
                        &mut current.transaction,
                        &batch.set(write),
                        batch.transaction,
                    )?;
                }
                Step::Commit(commit) => {
                    inbox.make_room();
                    let to = commit.0;
                    current.tally.absorb(&mut commit.1);
                    if index == last && batch.waiter.is_none() && self.may_go_on(&current) {
                        next = inbox.batches.try_recv().ok();
                    }
                    // Only whole transactions are joined, since a large one would hold this up.
                    if !(next.as_ref()).is_some_and(|n| n.is_plain() && !n.breaks_new_ground()) {
                        self.subscription.witness(to.token);
                        let (mut transaction, tally) = (current.transaction, &mut commit.1);
                        // The batch keeps it until the commit has succeeded, since it may be repeated.
                        *tally = current.tally;
                        if let Some(stand) = &tally.backlog {
                            transaction.set_up(&Setup::Stand(stand.clone()))?;
                        }
                        let committed = transaction.commit(self.checkpoint, to);
                        committed.map_err(|error| self.name_transaction(error, to))?;
                        let tally = std::mem::take(tally);
                        let is_busy = index < last || next.is_some() || !inbox.batches.is_empty();
                        // The batch is done, whatever fails from here on.
                        (self.note_commit(to, tally, is_busy)).map_err(|it| it.of_a_lock(false))?;
                        continue;
                    }
                }
            }
            *open = Some(current);
        }
        Ok(next)
    }

    /// A commit is costly where it writes whole pages. On a server, readers should not wait.
    fn may_go_on(&self, open: &Open) -> bool {
        self.session.abilities.one_writer
            && self.care.is_none()
            && open.tally.events.is_empty()
            && open.tally.backlog.is_none()
            && open.since.elapsed() < COMMIT_INTERVAL
    }

    fn write(&self, target: &mut Transaction, set: &Set<'_>, at: Option<Position>) -> Result<()> {
        let mut written = target.write(set);
        if matches!(self.care, Some((Care::ByChange, _))) {
            written = written.and_then(|()| target.flush());
            return written.map_err(|error| name_row(error, set, at));
        }
        written
    }

    /// A target may refuse a row only at the commit, and then names the row itself.
    fn name_transaction(&self, error: Error, to: Checkpoint) -> Error {
        match (error.kind(), self.care) {
            (ErrorKind::RowRejected, Some((Care::ByChange, _))) => {
                error.at(format!("for the transaction at {}", to.position))
            }
            _ => error,
        }
    }

    fn note_applied(&mut self, mut batch: Batch, inbox: &mut Inbox) -> Result<()> {
        if let Some(Step::Commit(commit)) = batch.steps.pop() {
            self.note_commit(commit.0, commit.1, true)?;
        }
        inbox.give_back(batch);
        Ok(())
    }

    fn note_commit(&mut self, to: Checkpoint, tally: Tally, is_busy: bool) -> Result<()> {
        let has_moved = self.checkpoint.replace(to) != Some(to);
        let passed = match &tally.backlog {
            Some(stand) => stand.to.as_ref().and_then(Standing::position),
            None => has_moved.then_some(to.position),
        };
        self.care.take_if(|(_, until)| Some(*until) < passed);
        let progress = &self.session.progress;
        if !self.has_got_on && (passed.is_some() || tally.events.contains(&Event::CaughtUp)) {
            self.has_got_on = true;
            progress.board.reach(Stage::Target);
        }
        (self.has_committed, self.is_unsynced) = (true, true);
        progress.meter.committed(to, &tally);
        progress.count(|counters| {
            counters.commits += 1;
            counters.transactions += tally.transactions;
            for changes in &tally.changes {
                counters.inserts += changes.inserts;
                counters.updates += changes.updates;
                counters.deletes += changes.deletes;
            }
            counters.last_commit_time = counters.last_commit_time.max(tally.last_commit_time);
            counters.position = Some(to.position.to_string());
        });
        for event in tally.events {
            progress.report(event);
        }
        // Syncing the target is worth its cost only when it frees space.
        if (!is_busy || self.pruned_at.elapsed() >= progress.meter.pruning_interval())
            && (self.subscription).would_release(self.session.pins.limit(to.position))
        {
            self.acknowledge()?;
        }
        Ok(())
    }

    /// Commits set-ups by themselves, at the position that the target has.
    pub fn set_up(&self, setups: &[Setup]) -> Result<()> {
        let at = self.checkpoint.expect("a session commits before it reads");
        let mut transaction = self.session.main.begin()?;
        (setups.iter()).try_for_each(|setup| transaction.set_up(setup))?;
        transaction.commit(Some(at), at)
    }

    /// Lets the journal drop what the target has committed, once that is on disk.
    pub fn acknowledge(&mut self) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint {
            let deleting = self.session.progress.meter.deleting();
            self.session.main.lock().make_durable()?;
            let position = self.session.pins.limit(checkpoint.position);
            self.subscription.acknowledge(position)?;
            deleting.done();
            (self.pruned_at, self.is_unsynced) = (Instant::now(), false);
        }
        Ok(())
    }
}
