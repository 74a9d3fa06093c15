//! Where the consumer's threads record their work.
//!
//! The reading thread counts changes in its own memory, and the counts travel with each batch. So
//! the one lock here is taken a few times for each batch, and never for a change.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::plan::{Batch, Step, Tally};
use crate::statistics::{
    ExitWork, PolicyWork, Pulse, QueueWork, Statistics, TableSlot, TableStatistics, Work,
};
use crate::target::Checkpoint;

/// While there is a backlog, the target is synced and the journal pruned at most this often.
const PRUNING_INTERVAL: Duration = Duration::from_secs(1);
const PRUNING_INTERVAL_WHEN_PRESSED: Duration = Duration::from_millis(100);

thread_local! {
    static LOADER: Cell<usize> = const { Cell::new(0) };
}

/// Has this thread's work counted as that of a loader. Other threads work for the first.
pub(crate) fn become_loader(number: usize) {
    LOADER.set(number);
}

pub(crate) struct Meter(Mutex<State>);

struct State {
    started: Instant,
    loaders: Vec<Work>,
    tables: Vec<TableStatistics>,
    slots: HashMap<(String, String), TableSlot>,
    queue: QueueWork,
    policies: PolicyWork,
    exits: Arc<ExitWork>,
    in_flight: u64,
    events_in_flight: u64,
    most_events_in_flight: u64,
    pulse: Pulse,
    at_target: usize,
    /// The first loader that failed in this session. Those after it only follow suit.
    failed: Option<usize>,
    is_pressed: bool,
}

/// Lasts while a thread waits for the target.
pub(crate) struct AtTarget<'a> {
    meter: &'a Meter,
    since: Instant,
    is_deleting: bool,
    is_done: bool,
}

impl Default for Meter {
    fn default() -> Self {
        Self(Mutex::new(State {
            started: Instant::now(),
            loaders: vec![Work::default()],
            tables: Vec::new(),
            slots: HashMap::new(),
            queue: QueueWork::default(),
            policies: PolicyWork::default(),
            exits: Arc::default(),
            in_flight: 0,
            events_in_flight: 0,
            most_events_in_flight: 0,
            pulse: Pulse::default(),
            at_target: 0,
            failed: None,
            is_pressed: false,
        }))
    }
}

impl State {
    fn loader(&mut self, number: usize) -> &mut Work {
        if number >= self.loaders.len() {
            self.loaders.resize(number + 1, Work::default());
        }
        &mut self.loaders[number]
    }
}

impl Meter {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn statistics(&self) -> Statistics {
        let (state, mut work) = (self.lock(), Work::default());
        state.loaders.iter().for_each(|loader| work += *loader);
        Statistics {
            age: state.started.elapsed(),
            work,
            loaders: state.loaders.clone(),
            tables: state.tables.clone(),
            queue: state.queue,
            policies: PolicyWork {
                exit_calls: state.exits.calls(),
                exit_microseconds: state.exits.nanoseconds.load(Relaxed) / 1000,
                ..state.policies
            },
            transactions_in_flight: state.in_flight,
        }
    }

    /// Where exits count their calls, which they do with no lock.
    pub fn exits(&self) -> Arc<ExitWork> {
        Arc::clone(&self.lock().exits)
    }

    pub fn pulse(&self) -> Pulse {
        let state = self.lock();
        Pulse {
            is_at_target: state.at_target > 0,
            ..state.pulse
        }
    }

    pub fn take_most_in_flight(&self) -> u64 {
        std::mem::take(&mut self.lock().most_events_in_flight)
    }

    pub fn set_paused_for_load(&self, is_paused: bool) {
        self.lock().pulse.is_paused_for_load = is_paused;
    }

    pub fn set_pressed(&self, is_pressed: bool) {
        self.lock().is_pressed = is_pressed;
    }

    pub fn pruning_interval(&self) -> Duration {
        match self.lock().is_pressed {
            true => PRUNING_INTERVAL_WHEN_PRESSED,
            false => PRUNING_INTERVAL,
        }
    }

    /// Where a table is counted, in this session and all others.
    pub fn slot(&self, request: &str, table: &str) -> TableSlot {
        let state = &mut *self.lock();
        let key = (request.to_owned(), table.to_owned());
        *state.slots.entry(key).or_insert_with(|| {
            state.tables.push(TableStatistics {
                request: request.to_owned(),
                table: table.to_owned(),
                work: Default::default(),
            });
            TableSlot(state.tables.len() as u32 - 1)
        })
    }

    pub fn begin_session(&self, stored: Option<Checkpoint>, loaders: usize) {
        let mut state = self.lock();
        state.loader(loaders - 1);
        state.failed = None;
        state.pulse.is_connected = true;
        state.pulse.position = stored.map(|stored| (stored.journal, stored.position));
    }

    /// What was in flight will be read again.
    pub fn end_session(&self) {
        let mut state = self.lock();
        (state.in_flight, state.events_in_flight) = (0, 0);
        state.pulse.is_connected = false;
    }

    /// The reading thread has spent `time` on a batch, which it now hands over.
    pub fn read(&self, batch: &Batch, time: Duration) {
        let mut state = self.lock();
        state.queue.reading_microseconds += time.as_micros() as u64;
        for step in &batch.steps {
            if let Step::Commit(commit) = step {
                state.in_flight += commit.1.transactions;
                state.events_in_flight += events(&commit.1);
                state.queue.read += events(&commit.1);
            }
        }
        state.most_events_in_flight = state.most_events_in_flight.max(state.events_in_flight);
    }

    /// This thread begins to write a batch, which is counted as its loader's.
    pub fn applying(&self, batch: &mut Batch) -> AtTarget<'_> {
        let loader = LOADER.get();
        for step in &mut batch.steps {
            if let Step::Commit(commit) = step {
                commit.1.loader = loader;
            }
        }
        self.lock().loader(loader).rows += batch.planned.len() as u64;
        self.at_target(false)
    }

    /// This thread begins to sync the target, and to prune the journal.
    pub fn deleting(&self) -> AtTarget<'_> {
        self.at_target(true)
    }

    fn at_target(&self, is_deleting: bool) -> AtTarget<'_> {
        self.lock().at_target += 1;
        AtTarget {
            meter: self,
            since: Instant::now(),
            is_deleting,
            is_done: false,
        }
    }

    pub fn committed(&self, to: Checkpoint, tally: &Tally) {
        let mut state = self.lock();
        state.loader(tally.loader).transactions += tally.transactions;
        state.loader(tally.loader).events += events(tally);
        for changes in &tally.changes {
            let loader = state.loader(tally.loader);
            loader.inserts += changes.inserts;
            loader.updates += changes.updates;
            loader.deletes += changes.deletes;
            for (slot, work) in &changes.tables {
                state.tables[slot.0 as usize].work += *work;
            }
        }
        state.in_flight = state.in_flight.saturating_sub(tally.transactions);
        state.events_in_flight = state.events_in_flight.saturating_sub(events(tally));
        state.pulse.events += events(tally);
        state.pulse.position = Some((to.journal, to.position));
    }

    /// This thread has scanned so many more rows for the target.
    pub fn scanned(&self, rows: u64) {
        self.lock().loader(LOADER.get()).rows += rows;
    }

    /// This thread's load has been committed, or has failed for good.
    pub fn load_ended(&self, request: &str, table: &str, is_committed: bool) {
        let slot = self.slot(request, table);
        let (mut state, done) = (self.lock(), u64::from(is_committed));
        let loader = state.loader(LOADER.get());
        loader.initial_states += done;
        loader.errors += 1 - done;
        let table = &mut state.tables[slot.0 as usize].work;
        table.tasks += done;
        table.errors += 1 - done;
    }

    /// A session has ended in an error.
    pub fn failed(&self) {
        let mut state = self.lock();
        let loader = state.failed.take().unwrap_or(0);
        state.loader(loader).errors += 1;
    }

    /// An error has been traced to a table.
    pub fn failed_in(&self, request: &str, table: &str) {
        let slot = self.slot(request, table);
        self.lock().tables[slot.0 as usize].work.errors += 1;
    }

    /// Call it for a batch or a transaction, and not for each change.
    pub fn add(&self, more: PolicyWork) {
        self.lock().policies += more;
    }
}

impl AtTarget<'_> {
    /// Without this, the work counts as failed.
    pub fn done(mut self) {
        self.is_done = true;
    }
}

impl Drop for AtTarget<'_> {
    fn drop(&mut self) {
        let (state, time) = (&mut *self.meter.lock(), self.since.elapsed());
        state.at_target -= 1;
        state.pulse.has_target_failed = !self.is_done;
        *match self.is_deleting {
            true => &mut state.queue.deleting_microseconds,
            false => &mut state.queue.applying_microseconds,
        } += time.as_micros() as u64;
        match (self.is_done, self.is_deleting) {
            (true, true) => state.queue.deleted = state.pulse.events,
            (true, false) => state.pulse.beats += 1,
            (false, _) => state.failed = state.failed.or(Some(LOADER.get())),
        }
    }
}

fn events(tally: &Tally) -> u64 {
    let changes = tally.changes.iter();
    changes.map(|it| it.inserts + it.updates + it.deletes).sum()
}
