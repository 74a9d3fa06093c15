//! The operator's hold on a running consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tapline::Position;

use crate::journal::Journal;
use crate::source::OpenSource;
use crate::{Error, ErrorKind, Mapper, Request, Result, Stop};

/// A call waits this long for a consumer to be started.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// And this long in all, as behind a very large transaction.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a host that replays its log is asked how far it has got.
const GOAL_INTERVAL: Duration = Duration::from_millis(10);

/// Steers the consumer whose [`Options`](crate::Options) hold it, over any number of runs.
///
/// Calls block until their outcome is durable in the target, or fail with the cause. An order that
/// the consumer had begun on may still take effect after that.
#[derive(Clone, Default)]
pub struct Steering(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// That of the last order. The reading thread looks at it between transactions.
    ticket: AtomicU64,
}

#[derive(Default)]
struct State {
    wishes: Wishes,
    /// `None` until the order is answered. Orders that nobody waits for have no entry.
    answers: BTreeMap<u64, Option<Result<()>>>,
    /// Set while a consumer runs.
    open_source: Option<Arc<OpenSource>>,
    /// Set while a session takes orders.
    journal: Option<Journal>,
    /// Set from when an order ends a session until the next takes orders, or cannot.
    is_renewing: bool,
    /// How many sessions have been attempted.
    attempts: u64,
    /// The last attempt that left the consumer waiting or ended it, and why.
    trouble: Option<(u64, Error)>,
}

/// What the operator wants now.
#[derive(Clone, Default)]
pub(crate) struct Wishes {
    /// These replace [`Options::requests`](crate::Options::requests).
    pub requests: Option<Vec<Mapper>>,
    pub stopped: BTreeSet<String>,
    /// By ticket. Each stays until it is answered, so that it outlasts a session.
    pub orders: BTreeMap<u64, Order>,
    /// Whether the last run ended with an error, and no order has been answered since.
    pub has_failed: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// Asks only that the requests, and which of them are stopped, take effect.
    Comply,
    Reload {
        requests: Vec<String>,
        tables: Vec<String>,
    },
    Discard(String),
    TakeOffline {
        request: String,
        table: String,
        reason: String,
    },
    TakeTargetOffline {
        target_table: String,
        reason: String,
    },
    Resume {
        request: String,
        table: String,
    },
    /// No requests stand for all.
    Drain {
        requests: Vec<String>,
        goal: Position,
    },
}

impl Wishes {
    /// Whether one order reloads all of these requests, and so gives up what the target holds.
    pub fn reload_all(&self, mappers: &[Mapper]) -> bool {
        self.orders.values().any(|order| {
            matches!(order, Order::Reload { requests, tables } if tables.is_empty()
                && mappers.iter().all(|it| requests.contains(&it.request().name)))
        })
    }
}

impl Steering {
    /// Says which requests are stopped. All others run.
    ///
    /// This is remembered whatever it returns. While the consumer is not connected it returns at
    /// once, since it takes effect before anything more is applied.
    pub fn set_stopped(&self, requests: &[String]) -> Result<()> {
        let mut state = self.lock();
        state.wishes.stopped = requests.iter().cloned().collect();
        self.comply(state)
    }

    /// Replaces the requests, for this run and later ones, as [`Steering::set_stopped`] does.
    ///
    /// The tables and loads of the requests that stay the same are left alone.
    pub fn set_requests(&self, requests: &[Request]) -> Result<()> {
        let requests = crate::map::mappers(requests)?;
        let mut state = self.lock();
        state.wishes.requests = Some(requests);
        self.comply(state)
    }

    /// Has the tables that match these patterns loaded again, or with none, all of the request's.
    ///
    /// It returns once the target knows that they must be, before their loads end.
    pub fn reload(&self, request: &str, tables: &[String]) -> Result<()> {
        let (requests, tables) = (vec![request.to_owned()], tables.to_vec());
        self.order(Order::Reload { requests, tables })
    }

    /// Reloads whole requests. If they are all that the consumer has, that also overwrites a target
    /// which holds transactions that the source has lost.
    pub fn reload_requests(&self, requests: &[String]) -> Result<()> {
        let (requests, tables) = (requests.to_vec(), Vec::new());
        self.order(Order::Reload { requests, tables })
    }

    /// Drops a request's backlog. Its tables are offline until they are reloaded.
    pub fn discard(&self, request: &str) -> Result<()> {
        self.order(Order::Discard(request.to_owned()))
    }

    /// Stops one source table of a request. The target remembers that, and the journal keeps its
    /// backlog.
    pub fn take_offline(&self, request: &str, table: &str, reason: &str) -> Result<()> {
        self.order(Order::TakeOffline {
            request: request.to_owned(),
            table: table.to_owned(),
            reason: reason.to_owned(),
        })
    }

    /// Lets a table that was taken offline catch up.
    pub fn resume(&self, request: &str, table: &str) -> Result<()> {
        let (request, table) = (request.to_owned(), table.to_owned());
        self.order(Order::Resume { request, table })
    }

    /// Waits until all that was committed before the call is applied, and tells whether it is.
    ///
    /// That includes loads, but not the tables that are stopped or offline.
    pub fn drain(&self, timeout: Duration) -> bool {
        self.drain_requests(&[], timeout)
    }

    /// As [`Steering::drain`], but it waits only for the loads and backlogs of these requests.
    pub fn drain_requests(&self, requests: &[String], timeout: Duration) -> bool {
        let began = Instant::now();
        let left = || timeout.saturating_sub(began.elapsed());
        let goal = loop {
            match self.goal(left) {
                Some(goal) => break goal,
                None if left().is_zero() => return false,
                None => std::thread::sleep(left().min(GOAL_INTERVAL.max(began.elapsed() / 8))),
            }
        };
        let requests = requests.to_vec();
        let order = Order::Drain { requests, goal };
        matches!(
            self.wait(self.lock(), order, left(), |_| None),
            Some(Ok(()))
        )
    }

    /// Where the journal holds all that has been committed by now.
    fn goal(&self, left: impl Fn() -> Duration) -> Option<Position> {
        let open_source = self.lock().open_source.clone()?;
        let mut source = open_source(&Stop::default()).ok()?;
        loop {
            match source.goal().ok()? {
                None if !left().is_zero() => std::thread::sleep(GOAL_INTERVAL),
                goal => return goal,
            }
        }
    }

    fn comply(&self, state: MutexGuard<'_, State>) -> Result<()> {
        let attempts = state.attempts;
        let instead = |state: &State| match &state.trouble {
            _ if state.journal.is_none() && !state.is_renewing => Some(Ok(())),
            Some((attempt, error)) if *attempt > attempts => Some(Err(error.clone())),
            _ => None,
        };
        let answer = self.wait(state, Order::Comply, PATIENCE, instead);
        answer.unwrap_or_else(|| Err(too_busy("it takes effect after that")))
    }

    fn order(&self, order: Order) -> Result<()> {
        let (state, began) = (self.lock(), Instant::now());
        let attempts = state.attempts;
        let failure = |state: &State| match &state.trouble {
            Some((attempt, error)) if *attempt > attempts => Some(Err(error.clone())),
            _ if state.open_source.is_some() || began.elapsed() < START_PATIENCE => None,
            Some((_, error)) if state.wishes.has_failed => Some(Err(error.clone())),
            _ => {
                let error = Error::new(ErrorKind::Unavailable, "the consumer is not running");
                Some(Err(error.with_next_step("start it, and try again")))
            }
        };
        let answer = self.wait(state, order, PATIENCE, failure);
        answer.unwrap_or_else(|| Err(too_busy("see the status, and try again if need be")))
    }

    /// Places an order, and waits for its answer or one from `instead`. It is then withdrawn.
    fn wait(
        &self,
        mut state: MutexGuard<'_, State>,
        order: Order,
        timeout: Duration,
        instead: impl Fn(&State) -> Option<Result<()>>,
    ) -> Option<Result<()>> {
        let (ticket, began) = (self.place(&mut state, order), Instant::now());
        state.answers.insert(ticket, None);
        loop {
            let answer = state.answers[&ticket].clone().or_else(|| instead(&state));
            let left = timeout.saturating_sub(began.elapsed());
            if answer.is_some() || left.is_zero() {
                state.answers.remove(&ticket);
                state.wishes.orders.remove(&ticket);
                return answer;
            }
            let woken = self.0.changed.wait_timeout(state, left.min(START_PATIENCE));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn place(&self, state: &mut State, order: Order) -> u64 {
        let ticket = self.0.ticket.fetch_add(1, Ordering::Relaxed) + 1;
        state.wishes.orders.insert(ticket, order);
        state.journal.iter().for_each(Journal::wake_readers);
        ticket
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.0.changed.notify_all();
    }
}

/// The consumer's side.
impl Steering {
    /// Takes the table offline that fills a target table, before the next session reads anything.
    pub(crate) fn take_target_offline(&self, target_table: &str, reason: &str) {
        let order = Order::TakeTargetOffline {
            target_table: target_table.to_owned(),
            reason: reason.to_owned(),
        };
        self.place(&mut self.lock(), order);
    }

    /// Differs whenever there is something new to do.
    #[inline]
    pub(crate) fn ticket(&self) -> u64 {
        self.0.ticket.load(Ordering::Relaxed)
    }

    /// The wishes, and the ticket up to which they go.
    pub(crate) fn wishes(&self) -> (Wishes, u64) {
        let state = self.lock();
        (state.wishes.clone(), self.ticket())
    }

    pub(crate) fn answer(&self, ticket: u64, answer: Result<()>) {
        self.change(|state| {
            let order = state.wishes.orders.remove(&ticket);
            state.wishes.has_failed &= !matches!(order, Some(Order::Reload { .. }));
            if let Some(awaited) = state.answers.get_mut(&ticket) {
                *awaited = Some(answer);
            }
        });
    }

    pub(crate) fn begin_run(&self, open_source: &Arc<OpenSource>) {
        self.change(|state| state.open_source = Some(Arc::clone(open_source)));
    }

    pub(crate) fn end_run(&self, error: Option<&Error>) {
        error.inspect(|error| self.note_trouble(error));
        self.change(|state| {
            (state.open_source, state.wishes.has_failed) = (None, error.is_some());
            state.is_renewing = false;
        });
    }

    /// Keeps a deploy waiting for the next session, since a request for changes begins only there.
    pub(crate) fn renew(&self) {
        self.lock().is_renewing = true;
    }

    pub(crate) fn begin_attempt(&self) {
        self.lock().attempts += 1;
    }

    /// Says whose readers to wake for an order, from before a session looks at the wishes until it
    /// has ended.
    pub(crate) fn set_journal(&self, journal: Option<&Journal>) {
        self.change(|state| {
            state.is_renewing &= journal.is_none();
            state.journal = journal.cloned();
        });
    }

    /// Fails the orders that were placed before the attempt in hand.
    pub(crate) fn note_trouble(&self, error: &Error) {
        self.change(|state| {
            state.trouble = Some((state.attempts, error.clone()));
            state.is_renewing = false;
        });
    }
}

impl fmt::Debug for Steering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Steering").finish_non_exhaustive()
    }
}

fn too_busy(next_step: &str) -> Error {
    let message = format!(
        "the consumer has been busy for {} seconds, as with a very large transaction",
        PATIENCE.as_secs()
    );
    Error::new(ErrorKind::Unavailable, message).with_next_step(next_step)
}
