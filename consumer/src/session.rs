//! What the threads of one session share. A session starts from what the target holds.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, Scope, ScopedJoinHandle};

use crate::journal::Journal;
use crate::pins::Pins;
use crate::source::OpenSource;
use crate::target::{Abilities, Connection, Destination, Target, Widened};
use crate::threads::no_thread;
use crate::{Error, ErrorKind, Event, Progress, Result, Schema, Steering, Stop};

/// How often a consumer has made each widening. One that comes again and again is of no help.
pub(crate) type Widenings = Mutex<HashMap<Widened, u32>>;
const MAX_SAME_WIDENINGS: u32 = 5;

pub(crate) struct Session {
    pub open_source: Arc<OpenSource>,
    pub source_name: String,
    pub journal: Journal,
    pub main: Connection,
    /// Never opened: further connections are made from it, while the main one is busy.
    pub spare: Mutex<Box<dyn Target>>,
    pub abilities: Abilities,
    /// See [`Holdings::constrained`](crate::target::Holdings::constrained).
    pub constrained: HashSet<String>,
    /// See [`Holdings::widths`](crate::target::Holdings::widths).
    pub widths: HashMap<String, usize>,
    /// How many connections may apply batches at once, and how many may load tables.
    pub loaders: usize,
    pub steering: Steering,
    pub progress: Progress,
    /// Requested when the applying thread has ended.
    pub stop: Stop,
    /// Ends the consumer, should a thread panic.
    pub consumer_stop: Stop,
    pub pins: Pins,
    pub feeders: crate::collision::AllFeeders,
    pub widenings: Arc<Widenings>,
    pub destinations: AtomicUsize,
}

impl Session {
    /// One more connection. A target that takes one writer lends its main one.
    pub fn connect(&self) -> Result<Connection> {
        if self.abilities.one_writer {
            return Ok(self.main.clone());
        }
        let spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let mut target = spare.another(&self.stop);
        drop(spare);
        target.open(&self.source_name, self.journal.id())?;
        Ok(Connection::new(target))
    }

    /// Names a target table, or its stage, for the rows of a schema.
    pub fn destination(&self, schema: &Schema, stage: Option<String>) -> Arc<Destination> {
        let name = self.abilities.fold(&schema.name);
        Arc::new(Destination {
            id: self.destinations.fetch_add(1, Ordering::Relaxed),
            schema: schema.clone(),
            constrained: stage.is_none() && self.constrained.contains(&name)
                || self.abilities.takes_events && schema.hints.role.is_derived(),
            // On a server they can be added while this runs.
            has_own_columns: !self.abilities.one_writer
                || self.widths.get(&name) > Some(&schema.columns.len()),
            stage,
        })
    }

    /// Answers [`ErrorKind::Narrow`] on the connection that gave it.
    pub fn widen(&self, connection: &Connection, narrow: Error) -> Result<Vec<Widened>> {
        let mut target = connection.lock();
        target.rollback();
        let widened = target.widen()?;
        let mut counts = self
            .widenings
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut helps = false;
        for column in &widened {
            let count = counts.entry(column.clone()).or_default();
            *count += 1;
            helps |= *count <= MAX_SAME_WIDENINGS;
        }
        if !helps {
            return Err(Error::new(ErrorKind::Mismatch, narrow.to_string())
                .with_next_step("change the value at the source, or leave its table out"));
        }
        for column in &widened {
            self.progress.report(Event::Widened(column.clone()));
        }
        Ok(widened)
    }

    pub fn spawn<'a, T: Send + 'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        name: &str,
        work: impl FnOnce() -> T + Send + 'a,
    ) -> Result<ScopedJoinHandle<'a, T>> {
        let guarded = || {
            let work = std::panic::AssertUnwindSafe(work);
            std::panic::catch_unwind(work).unwrap_or_else(|panic| {
                self.consumer_stop.request();
                std::panic::resume_unwind(panic)
            })
        };
        let thread = Builder::new().name(name.to_owned());
        thread.spawn_scoped(scope, guarded).map_err(no_thread)
    }
}
