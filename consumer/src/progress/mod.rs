//! Where a consumer reports, and whoever runs it looks.

pub(crate) mod board;
mod meter;

use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

use crate::Event;
use crate::statistics::{Pulse, Statistics};
use board::Board;
pub(crate) use meter::{Meter, become_loader};

/// Where the consumer reports. Clones share the counters.
#[derive(Clone)]
pub struct Progress {
    counters: Arc<Mutex<Counters>>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) board: Board,
    listener: Arc<dyn Fn(&Event) + Send + Sync>,
}

/// Totals since the consumer started. Changes count once the target has committed them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counters {
    /// Source transactions that changed a replicated table.
    pub transactions: u64,
    /// The source's inserts.
    pub inserts: u64,
    /// The source's updates.
    pub updates: u64,
    /// The source's deletes.
    pub deletes: u64,
    /// Commits on the target.
    pub commits: u64,
    /// Initial states that were committed.
    pub tables_loaded: u64,
    /// Rows that scans have read, committed or not.
    pub rows_loaded: u64,
    /// When the source committed the last transaction applied, in Unix microseconds, or 0.
    pub last_commit_time: u64,
    /// The target's position.
    pub position: Option<String>,
    /// How much WAL a PostgreSQL source keeps for capture.
    pub retained_wal_bytes: Option<u64>,
    /// The scans under way.
    pub loading: Vec<Loading>,
}

/// How far the scan of a table has come.
#[derive(Clone, Debug, Serialize)]
pub struct Loading {
    /// The source's table.
    pub table: String,
    /// Rows read so far.
    pub rows: u64,
    /// Rows in all, where the source can tell cheaply.
    pub estimated_rows: Option<u64>,
}

impl Progress {
    /// Calls `listener` with each event, on the consumer's threads. It should not block.
    pub fn new(listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self {
            counters: Arc::default(),
            meter: Arc::default(),
            board: Board::default(),
            listener: Arc::new(listener),
        }
    }

    /// The counters as they are now.
    pub fn counters(&self) -> Counters {
        self.count(|counters| counters.clone())
    }

    /// The totals for each loader and table, and for the queue.
    pub fn statistics(&self) -> Statistics {
        self.meter.statistics()
    }

    /// The most events that have been in flight at once since the last call.
    pub fn take_most_in_flight(&self) -> u64 {
        self.meter.take_most_in_flight()
    }

    /// What the consumer is at. It costs next to nothing.
    pub fn pulse(&self) -> Pulse {
        self.meter.pulse()
    }

    /// Says whether space is short, so that the journal is pruned more often.
    pub fn set_pressed(&self, is_pressed: bool) {
        self.meter.set_pressed(is_pressed);
    }

    pub(crate) fn count<T>(&self, change: impl FnOnce(&mut Counters) -> T) -> T {
        change(&mut self.counters.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn report(&self, event: Event) {
        self.board.note(&event);
        (self.listener)(&event);
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new(|_| ())
    }
}
