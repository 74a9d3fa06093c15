//! Applies several batches at once, each on its own connection, and commits them in order.
//!
//! A loader first writes what is independent of the batches in flight. It writes the rest, and the
//! position, once its predecessor has committed. Should the target see a conflict that the planner
//! did not, the earlier batch runs into its lock timeout, and the session is repeated in series.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::thread::Scope;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::error::stopped;
use crate::feed::Inbox;
use crate::plan::conflict::{self, Footprint, Split};
use crate::plan::{Batch, Step};
use crate::session::Session;
use crate::target::{Checkpoint, Connection};
use crate::{Result, Stop};

/// A smaller batch is done before another loader could have woken.
const WORTH_A_LOADER: usize = 64;

pub(crate) struct Loaders {
    /// Those that have no batch. There are none at all where batches go in series.
    idle: Vec<mpsc::Sender<Job>>,
    /// Oldest first.
    flights: VecDeque<Flight>,
    /// Where the newest flight leads, and the news that it is there.
    last: Option<(Checkpoint, oneshot::Receiver<()>)>,
}

struct Flight {
    loader: mpsc::Sender<Job>,
    footprint: Footprint,
    outcome: oneshot::Receiver<Result<Batch>>,
}

struct Job {
    work: Work,
    successor: oneshot::Sender<()>,
    outcome: oneshot::Sender<Result<Batch>>,
}

struct Work {
    batch: Batch,
    split: Split,
    from: Option<Checkpoint>,
    to: Checkpoint,
    predecessor: Option<oneshot::Receiver<()>>,
}

/// What the applying thread should turn to.
pub(super) enum Next {
    Batch(Batch),
    /// The oldest batch in flight has been committed, or has failed.
    Applied(Result<Batch>),
    Idle,
    Drained,
    Stopped,
}

impl Loaders {
    pub fn spawn<'a>(scope: &'a Scope<'a, '_>, session: &'a Session) -> Result<Self> {
        let count = Some(session.loaders).filter(|&count| count > 1);
        let spawn = |number| {
            let (loader, jobs) = mpsc::channel();
            session.spawn(scope, "tapline-loader", move || {
                serve(session, number, &jobs)
            })?;
            Ok(loader)
        };
        Ok(Self {
            idle: (0..count.unwrap_or(0)).map(spawn).collect::<Result<_>>()?,
            flights: VecDeque::new(),
            last: None,
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    /// Waits for the oldest batch in flight or, if there is room for it, a new one.
    ///
    /// With none in flight, it waits no longer than `patience`.
    pub(super) fn next(
        &mut self,
        inbox: &mut Inbox,
        patience: Option<Duration>,
        stop: &Stop,
    ) -> Next {
        let Some(oldest) = self.flights.front_mut() else {
            let batch = stop.wait_for(async {
                match patience {
                    Some(patience) => tokio::time::timeout(patience, inbox.batches.recv()).await,
                    None => Ok(inbox.batches.recv().await),
                }
            });
            return match batch {
                Some(Ok(batch)) => batch.map_or(Next::Drained, Next::Batch),
                Some(Err(_)) => Next::Idle,
                None => Next::Stopped,
            };
        };
        let has_room = !self.idle.is_empty();
        let next = stop.wait_for(async {
            tokio::select! {
                biased;
                outcome = &mut oldest.outcome => {
                    Next::Applied(outcome.unwrap_or_else(|_| Err(stopped())))
                }
                Some(batch) = inbox.batches.recv(), if has_room => Next::Batch(batch),
            }
        });
        if matches!(next, Some(Next::Applied(_))) {
            self.idle.extend(self.flights.pop_front().map(|f| f.loader));
        }
        next.unwrap_or(Next::Stopped)
    }

    /// Waits for the oldest batch in flight, if there is one.
    pub(super) fn finish_oldest(&mut self, stop: &Stop) -> Option<Result<Batch>> {
        let flight = self.flights.pop_front()?;
        self.idle.push(flight.loader);
        let outcome = stop.wait_for(flight.outcome).and_then(Result::ok);
        Some(outcome.unwrap_or_else(|| Err(stopped())))
    }

    /// Whether a loader should apply this batch.
    pub(super) fn takes(&self, batch: &Batch) -> bool {
        !self.idle.is_empty()
            && (batch.planned.len() >= WORTH_A_LOADER || !self.is_idle())
            && batch.is_plain()
            && batch.writes().all(|write| !write.table.constrained)
    }

    /// Hands over a batch that it [takes](Self::takes), and tells where that leads.
    pub(super) fn start(&mut self, mut batch: Batch, committed: Option<Checkpoint>) -> Checkpoint {
        let Some(Step::Commit(commit)) = batch.steps.last() else {
            unreachable!("a plain batch ends with its commit");
        };
        let to = commit.0;
        let earlier: Vec<_> = self.flights.iter().map(|f| &f.footprint).collect();
        let (split, footprint) = conflict::split(&mut batch, &earlier);
        let ((successor, is_committed), (tell, outcome)) = (oneshot::channel(), oneshot::channel());
        let last = self.last.replace((to, is_committed));
        let (from, predecessor) = last.filter(|_| !self.is_idle()).unzip();
        let loader = self.idle.pop().expect("it takes a batch only then");
        let work = Work {
            batch,
            split,
            from: from.or(committed),
            to,
            predecessor,
        };
        // If the loader has panicked, the outcome says so.
        let _ = loader.send(Job {
            work,
            successor,
            outcome: tell,
        });
        self.flights.push_back(Flight {
            loader,
            footprint,
            outcome,
        });
        to
    }
}

fn serve(session: &Session, number: usize, jobs: &mpsc::Receiver<Job>) {
    crate::progress::become_loader(number);
    let mut connection = None;
    for mut job in jobs {
        let applying = session.progress.meter.applying(&mut job.work.batch);
        let applied = match &connection {
            Some(connection) => Ok(connection),
            None => session.connect().map(|new| &*connection.insert(new)),
        };
        let applied = applied.and_then(|connection| apply(connection, job.work));
        if applied.is_ok() {
            applying.done();
            let _ = job.successor.send(());
        }
        let _ = job.outcome.send(applied);
    }
}

fn apply(connection: &Connection, work: Work) -> Result<Batch> {
    let mut transaction = connection.begin()?;
    let independent = work.batch.sets(&work.split.independent);
    transaction.anticipate(&independent)?;
    independent
        .iter()
        .try_for_each(|set| transaction.write(set))?;
    if let Some(predecessor) = work.predecessor {
        transaction.flush()?;
        predecessor.blocking_recv().map_err(|_| stopped())?;
    }
    for write in &work.split.dependent {
        transaction.write(&work.batch.set(write))?;
    }
    transaction.commit(work.from, work.to)?;
    Ok(work.batch)
}
