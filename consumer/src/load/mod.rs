//! Loads tables beside the stream of changes, which goes on for all other tables.
//!
//! A table's rows are scanned into a stage, and the changes of the scan's span are replayed over
//! them. The stage is then published, and brought up to the consumer's position while the stream
//! pauses. That commit makes the table current.

mod fill;
mod job;
mod replay;
mod report;

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError, mpsc};
use std::thread::Scope;

use tapline::Position;
use tokio::sync::oneshot;

use crate::session::Session;
use crate::target::{Checkpoint, HeldTable};
use crate::threads::lock;
use crate::{Error, Mapper, Reason, Result, Stop};

/// A source table that must be loaded.
pub(crate) struct Load {
    /// The reading thread's number for it.
    pub index: usize,
    pub mapper: Mapper,
    pub table: String,
    pub reason: Reason,
    /// Whether somebody else's tables may be overwritten.
    pub overwrite: bool,
    pub cancel: Stop,
    /// Whether the checks at the session's start have covered it.
    pub is_checked: bool,
}

/// What a load tells the reading thread.
pub(crate) enum Message {
    /// Asks it to commit a state at or after a position, and to pause there.
    Meet(Position, oneshot::Sender<Pause>),
    /// This holds as of the pause in which it is sent, if there is one. The sender is dropped
    /// once the outcome has been reported.
    Ended(usize, Outcome, oneshot::Sender<()>),
    /// The session cannot go on.
    Broken(Error),
}

/// The stream stands still at a checkpoint, until this is dropped.
pub(crate) struct Pause {
    pub checkpoint: Checkpoint,
    pub _resume: oneshot::Sender<()>,
}

pub(crate) enum Outcome {
    Loaded {
        number: u32,
        records: u64,
        held: Vec<HeldTable>,
    },
    /// The source has no such table.
    Gone,
    Cancelled,
    Failed(Error),
}

/// The requests that wait, and the connections that loads may still take.
pub(crate) struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

struct QueueState {
    requests: VecDeque<Load>,
    free_seats: usize,
    is_closed: bool,
}

/// The right to use one connection for loading.
struct Seat<'a>(&'a Queue);

impl Queue {
    pub fn new(seats: usize) -> Self {
        Self {
            state: Mutex::new(QueueState {
                requests: VecDeque::new(),
                free_seats: seats,
                is_closed: false,
            }),
            changed: Condvar::new(),
        }
    }

    /// Starts the threads that serve it. They end once it is closed.
    pub fn serve<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        session: &'a Session,
        sender: &mpsc::Sender<Message>,
    ) -> Result<()> {
        for number in 0..session.loaders {
            let sender = sender.clone();
            session.spawn(scope, "tapline-load", move || {
                crate::progress::become_loader(number);
                job::Worker::new(session, self, sender).run();
            })?;
        }
        Ok(())
    }

    pub fn push(&self, request: Load) {
        self.change(|state| state.requests.push_back(request));
    }

    /// Tells whether a table's load was still waiting.
    pub fn withdraw(&self, index: usize) -> bool {
        let requests = &mut lock(&self.state).requests;
        let place = requests.iter().position(|load| load.index == index);
        place.and_then(|place| requests.remove(place)).is_some()
    }

    pub fn close(&self) {
        self.change(|state| state.is_closed = true);
    }

    fn is_empty(&self) -> bool {
        lock(&self.state).requests.is_empty()
    }

    /// Waits for a request, and a seat for it.
    fn take(&self) -> Option<(Load, Seat<'_>)> {
        let must_wait =
            |s: &mut QueueState| !s.is_closed && (s.requests.is_empty() || s.free_seats == 0);
        let state = self.changed.wait_while(lock(&self.state), must_wait);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return None;
        }
        let request = state.requests.pop_front()?;
        state.free_seats -= 1;
        Some((request, Seat(self)))
    }

    /// A seat that no waiting request needs, for a share of a large table.
    fn spare_seat(&self) -> Option<Seat<'_>> {
        let mut state = lock(&self.state);
        (state.free_seats > state.requests.len()).then(|| {
            state.free_seats -= 1;
            Seat(self)
        })
    }

    fn change(&self, change: impl FnOnce(&mut QueueState)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.free_seats += 1);
    }
}
