//! The applying thread: gives batches to the target, commits them, and prunes the journal.

use std::time::{Duration, Instant};

use tapline::{Position, Subscription};

use crate::feed::Inbox;
use crate::plan::{Batch, Step, Tally};
use crate::target::{Checkpoint, Set, Target};
use crate::{Action, Error, ErrorKind, Event, Progress, Result, Stop};

/// While whole transactions are waiting, a target transaction goes on taking them for this long.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// While there is a backlog, the target is synced and the journal pruned at most this often.
const PRUNING_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Applier<'a, T> {
    pub target: &'a mut T,
    subscription: Subscription,
    progress: &'a Progress,
    /// What the target has committed.
    checkpoint: Option<Checkpoint>,
    pruned_at: Instant,
    /// Up to here each transaction is committed by itself, so that all before a faulty one are
    /// applied. Should none be faulty after all, this is cleared and the session ends.
    pub one_by_one: Option<Position>,
    pub has_committed: bool,
    /// Whether all that the reading thread sent has been applied.
    pub has_drained: bool,
    /// The last transaction of the batch in hand.
    pub reached: Option<Position>,
}

/// A target transaction.
struct Open {
    since: Instant,
    tally: Tally,
}

impl<'a, T: Target> Applier<'a, T> {
    pub fn new(
        target: &'a mut T,
        subscription: Subscription,
        progress: &'a Progress,
        checkpoint: Option<Checkpoint>,
    ) -> Self {
        Self {
            target,
            subscription,
            progress,
            checkpoint,
            pruned_at: Instant::now(),
            one_by_one: None,
            has_committed: false,
            has_drained: false,
            reached: None,
        }
    }

    /// Applies batches until there are no more, or a stop is asked for.
    ///
    /// The caller rolls back whatever is left open.
    pub async fn run(&mut self, inbox: &mut Inbox, stop: &Stop) -> Result<()> {
        let mut open: Option<Open> = None;
        let mut next = None;
        while !stop.is_requested() {
            let Some(mut batch) = (match next.take() {
                None => inbox.batches.recv().await,
                waiting => waiting,
            }) else {
                self.has_drained = true;
                break;
            };
            self.reached = batch.transaction.or(self.reached);
            let mut steps = std::mem::take(&mut batch.steps);
            let last = steps.len() - 1;
            for (index, step) in steps.iter_mut().enumerate() {
                let transaction = match &mut open {
                    Some(transaction) => transaction,
                    None => open.insert(self.begin().await?),
                };
                let Step::Commit(commit) = step else {
                    self.apply(step, &batch).await?;
                    continue;
                };
                transaction.tally.absorb(&mut commit.1);
                if index == last && self.may_go_on(transaction) {
                    next = inbox.batches.try_recv().ok();
                    if next.as_ref().is_some_and(is_worth_joining) {
                        continue;
                    }
                }
                let tally = std::mem::take(&mut transaction.tally);
                open = None;
                self.subscription.witness(commit.0.token);
                self.commit(commit.0, tally).await?;
                let is_busy = index < last || next.is_some() || !inbox.batches.is_empty();
                // Syncing the target is worth its cost only when it frees space.
                if self.subscription.would_release(commit.0.position)
                    && (!is_busy || self.pruned_at.elapsed() >= PRUNING_INTERVAL)
                {
                    self.acknowledge().await?;
                }
                let is_passed = |until: &mut Position| *until < commit.0.position;
                if self.one_by_one.take_if(is_passed).is_some() {
                    return Ok(());
                }
            }
            batch.steps = steps;
            inbox.give_back(batch);
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<Open> {
        self.target.begin(self.checkpoint).await?;
        Ok(Open {
            since: Instant::now(),
            tally: Tally::default(),
        })
    }

    fn may_go_on(&self, transaction: &Open) -> bool {
        self.one_by_one.is_none()
            && transaction.tally.events.is_empty()
            && transaction.since.elapsed() < COMMIT_INTERVAL
    }

    async fn apply(&mut self, step: &Step, batch: &Batch) -> Result<()> {
        match step {
            Step::SetUp(setup) => self.target.set_up(setup).await,
            Step::Write {
                table,
                action,
                planned,
            } => {
                let set = Set {
                    table,
                    action: *action,
                    changes: &batch.changes,
                    entries: &batch.planned[planned.clone()],
                };
                let written = self.target.write(&set).await;
                written.map_err(|error| name_row(error, &set, batch.transaction))
            }
            Step::Commit(_) => Ok(()),
        }
    }

    async fn commit(&mut self, to: Checkpoint, tally: Tally) -> Result<()> {
        tapline::crash_point("target-committing");
        self.target.commit(self.checkpoint, to).await?;
        tapline::crash_point("target-committed");
        self.checkpoint = Some(to);
        self.has_committed = true;
        let is_load = |event: &&Event| matches!(event, Event::Loaded { .. });
        self.progress.count(|counters| {
            counters.commits += 1;
            counters.transactions += tally.transactions;
            counters.inserts += tally.inserts;
            counters.updates += tally.updates;
            counters.deletes += tally.deletes;
            counters.tables_loaded += tally.events.iter().filter(is_load).count() as u64;
            counters.last_commit_time = counters.last_commit_time.max(tally.last_commit_time);
            counters.position = Some(to.position.to_string());
        });
        for event in tally.events {
            self.progress.report(event);
        }
        Ok(())
    }

    /// Lets the journal drop what the target has committed, once that is on disk.
    pub async fn acknowledge(&mut self) -> Result<()> {
        if let Some(checkpoint) = self.checkpoint {
            self.target.make_durable().await?;
            self.subscription.acknowledge(checkpoint.position)?;
            self.pruned_at = Instant::now();
        }
        Ok(())
    }
}

/// Only whole transactions are joined, since a large one or a load would hold the commit up.
fn is_worth_joining(batch: &Batch) -> bool {
    let is_write = |step: &Step| matches!(step, Step::Write { .. });
    !batch.breaks_new_ground()
        && matches!(&batch.steps[..], [writes @ .., Step::Commit(_)] if writes.iter().all(is_write))
}

/// Says which row is at fault. That is exact when changes are applied one by one.
fn name_row(error: Error, set: &Set<'_>, transaction: Option<Position>) -> Error {
    let next_step = match error.kind() {
        ErrorKind::RowMissing => {
            "put the row back and run this again, or pass --replace to reload the target"
        }
        ErrorKind::RowRejected => {
            "change the target's table or its rows so that it takes this one, then run this again"
        }
        _ => return error,
    };
    let verb = match set.action {
        Action::Insert | Action::Upsert => "insert into",
        Action::Update | Action::UpdateIfPresent => "update",
        _ => "delete from",
    };
    let schema = &set.table.schema;
    let key = match set.rows().next() {
        Some((old, _)) if old.columns() > 0 => schema.describe_key(|c| set.changes.get(old, c)),
        _ => "all rows".to_owned(),
    };
    let place = match transaction {
        Some(position) => format!("the transaction at {position}"),
        None => "its initial state".to_owned(),
    };
    let message = format!(
        "cannot {verb} {:?} ({key}) for {place}: {error}",
        schema.name
    );
    Error::new(error.kind(), message).with_next_step(next_step)
}
