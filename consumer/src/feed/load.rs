//! The reading thread's side of loads: asks for them, pauses for them, and takes their tables in.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::{Duration, Instant};

use tapline::{Position, Table};
use tokio::sync::oneshot;

use super::Feed;
use super::tables::State;
use crate::load::{Load, Message, Outcome, Pause, Queue};
use crate::session::Session;
use crate::source::Source;
use crate::{Error, Event, Kind, Reason, Result, Stop};

/// A load that has failed is tried again after this long, and then after twice as long each time.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

pub(crate) struct Loads<'a> {
    queue: &'a Queue,
    messages: mpsc::Receiver<Message>,
    /// These are asked for once the transaction in hand has been read.
    wanted: Vec<Load>,
    /// Those that have been asked for and have not ended, each with what cancels it.
    running: HashMap<usize, Stop>,
    /// Loads that wait for the stream to reach a position.
    meetings: Vec<(Position, oneshot::Sender<Pause>)>,
    failures: Vec<Failure>,
}

struct Failure {
    index: usize,
    error: Error,
    pause: Duration,
    /// `None` while it is being tried again.
    retry_at: Option<Instant>,
}

impl<'a> Loads<'a> {
    /// Starts the threads that load. They end once this is dropped.
    pub fn serve(queue: &'a Queue, scope: &'a Scope<'a, '_>, session: &'a Session) -> Result<Self> {
        let (sender, messages) = mpsc::channel();
        let loads = Self {
            queue,
            messages,
            wanted: Vec::new(),
            running: HashMap::new(),
            meetings: Vec::new(),
            failures: Vec::new(),
        };
        queue.serve(scope, session, &sender).map(|()| loads)
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty() && self.wanted.is_empty()
    }

    pub(super) fn is_running(&self, index: usize) -> bool {
        self.running.contains_key(&index)
    }

    pub(super) fn is_cancelling(&self) -> bool {
        self.running.values().any(Stop::is_requested)
    }

    /// Whether a table's load has failed, and waits to be tried again.
    pub(super) fn has_failed(&self, index: usize) -> bool {
        (self.failures.iter()).any(|it| it.index == index && it.retry_at.is_some())
    }

    /// Says whether the checks at the session's start cover the loads that are wanted so far.
    pub(super) fn take_as_checked(&mut self, is_checked: bool) {
        for load in &mut self.wanted {
            load.is_checked = is_checked;
        }
    }

    pub(super) fn first_failure(&self) -> Option<Error> {
        self.failures.first().map(|failure| failure.error.clone())
    }
}

impl Drop for Loads<'_> {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl Feed<'_> {
    /// Stops keeping a table up until its load has ended, which begins once it may go on.
    pub(super) fn ask_for_load(&mut self, index: usize, reason: Reason) {
        let is_halted = self.tables.is_halted(index);
        let table = &mut self.tables.all[index];
        if matches!(table.state, State::Loading(_)) {
            return;
        }
        if table.position().is_some() {
            (self.must_reconcile, self.is_unsettled) = (true, true);
        }
        let is_new = table.held.is_empty() && !table.is_abandoned;
        let (reason, was_current) = (
            if is_new { Reason::New } else { reason },
            table.is_current(),
        );
        table.was_current |= was_current;
        if is_halted {
            table.state = State::Unloaded(reason);
            if was_current {
                let table = table.name.clone();
                self.report(index, Event::Outdated { table, reason });
            }
        } else {
            table.state = State::Loading(reason);
            self.want_load(index, reason);
        }
        self.show(index);
        self.abandon(index);
    }

    fn want_load(&mut self, index: usize, reason: Reason) {
        self.loads.wanted.push(Load {
            index,
            mapper: self.tables.mapper(index).clone(),
            table: self.tables.all[index].name.clone(),
            reason,
            overwrite: self.may_overwrite(index),
            is_checked: false,
            cancel: Stop::default(),
        });
    }

    /// Puts a table's load off. One that is under way ends soon, unless it is all but done.
    pub(super) fn cancel_load(&mut self, index: usize) {
        let State::Loading(reason) = self.tables.all[index].state else {
            return;
        };
        if self.loads.queue.withdraw(index) {
            self.loads.running.remove(&index);
        }
        match self.loads.running.get(&index) {
            Some(cancel) => cancel.request(),
            None => {
                self.loads.wanted.retain(|load| load.index != index);
                self.loads.failures.retain(|failure| failure.index != index);
                self.tables.all[index].state = State::Unloaded(reason);
                self.note_end_of_loads();
            }
        }
    }

    pub(super) fn retry_failed_loads(&mut self) {
        let now = Instant::now();
        let is_due = |failure: &&Failure| failure.retry_at.is_some_and(|at| at <= now);
        let due = self.loads.failures.iter().filter(is_due);
        for index in Vec::from_iter(due.map(|failure| failure.index)) {
            self.retry_load(index);
        }
    }

    /// Tries a table's load again now, if it has failed.
    pub(super) fn retry_load(&mut self, index: usize) {
        let mut failures = self.loads.failures.iter_mut();
        if failures.any(|it| it.index == index && it.retry_at.take().is_some()) {
            let reason = match self.tables.all[index].is_abandoned {
                true => Reason::Stale,
                false => Reason::New,
            };
            self.want_load(index, reason);
        }
    }

    /// Between two transactions: starts loads, and pauses for those that have got this far.
    pub(super) fn attend_to_loads(&mut self, source: &mut dyn Source) -> Result<()> {
        if !self.loads.wanted.is_empty() {
            self.start_loads(source)?;
        }
        loop {
            while let Ok(message) = self.loads.messages.try_recv() {
                match message {
                    Message::Meet(position, answer) => self.loads.meetings.push((position, answer)),
                    Message::Ended(index, outcome, _reported) => self.end_load(index, outcome),
                    Message::Broken(error) => return Err(error),
                }
            }
            let mut meetings = self.loads.meetings.iter();
            let Some(due) = meetings.position(|(position, _)| *position <= self.position) else {
                return Ok(());
            };
            let checkpoint = self.checkpoint();
            if !self.commit_now() {
                return Ok(());
            }
            let (_resume, resumed) = oneshot::channel();
            let (_, answer) = self.loads.meetings.remove(due);
            self.progress.meter.set_paused_for_load(true);
            drop(answer.send(Pause {
                checkpoint,
                _resume,
            }));
            let _ = resumed.blocking_recv();
            self.progress.meter.set_paused_for_load(false);
        }
    }

    fn start_loads(&mut self, source: &mut dyn Source) -> Result<()> {
        let definitions = source.tables()?;
        let by_name: HashMap<_, _> = definitions
            .iter()
            .map(|table| (&table.name, table))
            .collect();
        for load in std::mem::take(&mut self.loads.wanted) {
            self.loads.running.insert(load.index, load.cancel.clone());
            match self.reserve_names(&load, &by_name) {
                Ok(()) => self.loads.queue.push(load),
                Err(error) => self.end_load(load.index, Outcome::Failed(error)),
            }
        }
        Ok(())
    }

    /// Settles that a source table may fill its target tables.
    fn reserve_names(&mut self, load: &Load, tables: &HashMap<&String, &Arc<Table>>) -> Result<()> {
        let Some(definition) = tables.get(&load.table) else {
            return Ok(());
        };
        let decoder = (load.mapper).decoder(definition, self.session.abilities.into())?;
        while let Some((rival, contested)) = self.tables.rival(load.index, decoder.schemas()) {
            if tables.contains_key(&self.tables.all[rival].name) {
                return Err(self.tables.collision(rival, load.index, contested));
            }
            // As after a rename that changed only the letter case.
            self.drop_table(rival);
        }
        self.tables.reserve(load.index, decoder.schemas());
        let request = &load.mapper.request().name;
        self.progress.board.update(request, &load.table, |report| {
            report.target_tables = decoder.schemas().iter().map(|it| it.name.clone()).collect();
            report.target_tables.sort();
        });
        Ok(())
    }

    fn end_load(&mut self, index: usize, outcome: Outcome) {
        let cancel = self.loads.running.remove(&index);
        self.must_reconcile |= cancel.is_some_and(|cancel| cancel.is_requested());
        self.session.pins.remove(index);
        let failures = &mut self.loads.failures;
        let earlier = failures.iter().position(|failure| failure.index == index);
        let earlier = earlier.map(|place| failures.remove(place));
        let table = self.tables.all[index].name.clone();
        match outcome {
            Outcome::Loaded {
                number,
                records: rows,
                held,
            } => {
                let source = self.tables.source_named(&table);
                self.tables.set_number(source, number);
                self.tables.sources[source].uncaptured = None;
                self.surveyed.retain(|surveyed| surveyed.index != index);
                self.tables.all[index].is_deferred = held.is_empty();
                (held.into_iter()).for_each(|held| self.tables.hold_as(index, held));
                let is_copy = self.tables.kind(index) == Kind::Copy;
                let loaded = &mut self.tables.all[index];
                loaded.state = if is_copy {
                    State::Copied
                } else {
                    State::Replicating
                };
                loaded.stored = is_copy.then_some(crate::target::Standing::Copied);
                (loaded.was_current, loaded.needs_survey, loaded.is_fresh) = (false, false, true);
                self.progress.count(|counters| counters.tables_loaded += 1);
                self.note_loaded(index);
                self.report(index, Event::Loaded { table, rows });
            }
            Outcome::Gone => {
                self.tables.all[index].state = State::Replicating;
                self.drop_table(index);
            }
            Outcome::Cancelled => self.cancel_load(index),
            Outcome::Failed(error) => {
                let reason = match error.next_step() {
                    Some(next_step) => format!("{error}; {next_step}"),
                    None => error.to_string(),
                };
                let pause = earlier.map_or(FIRST_RETRY, |e| LONGEST_RETRY.min(2 * e.pause));
                failures.push(Failure {
                    index,
                    error,
                    pause,
                    retry_at: Some(Instant::now() + pause),
                });
                self.report(index, Event::Failed { table, reason });
            }
        }
        self.note_end_of_loads();
        self.show(index);
    }

    fn note_end_of_loads(&mut self) {
        if self.loads.is_idle() {
            for index in self.tables.those(|table| table.is_fresh) {
                self.tables.all[index].is_fresh = false;
                self.show(index);
            }
        }
    }

    /// The source has no such table now. Any further change to it makes the consumer look again.
    pub(super) fn drop_table(&mut self, index: usize) {
        let table = &mut self.tables.all[index];
        if std::mem::take(&mut table.was_current) || table.is_current() {
            let table = table.name.clone();
            self.outbox.report_at_commit(Event::Dropped { table });
            self.marked = None;
            if let Some(twin) = self.tables.counterpart(index) {
                self.mark_derived(twin, crate::derived::Mark::Drop);
            }
        }
        let table = &mut self.tables.all[index];
        table.is_deferred = false;
        if table.position().is_some() || table.state == State::Copied {
            table.state = State::Replicating;
            (self.must_reconcile, self.is_unsettled) = (true, true);
        }
        self.abandon(index);
        self.tables.unreserve(index);
        self.show(index);
    }
}
