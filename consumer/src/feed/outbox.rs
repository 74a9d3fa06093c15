//! Gathers decoded changes into batches, and hands them to the thread that applies them.

use std::sync::Arc;
use std::time::Instant;

use tapline::Position;
use tokio::sync::{mpsc, oneshot};

use crate::plan::Care;
use crate::plan::{Batch, Planner, Step, Tally};
use crate::progress::Meter;
use crate::session::Session;
use crate::statistics::ChangeCounter;
use crate::target::{Checkpoint, Destination, Setup};
use crate::{Changes, Event};

/// A batch is sent at the first end of a transaction after it has reached this size.
const BATCH_BYTES: usize = 4 << 20;
/// Or this many changes, so that the target is not kept waiting for small ones.
const BATCH_CHANGES: usize = 1 << 15;
/// Or after so many transactions, which may all be empty.
const MAX_BATCH_TRANSACTIONS: usize = 1 << 16;
/// Batches grow by this factor while each goes over the same keys, and so the same pages, or has
/// only a few changes for each of many tables. Several loaders gain more from small batches.
const SCATTERED_FACTOR: usize = 3;
/// A set of fewer changes costs a server more for its statement than for its rows.
const SMALL_SET: usize = 64;
/// The first batch is this many times smaller and the next ones double, so the target starts soon.
const FIRST_DIVISOR: usize = 8;
/// Events are written one by one, so their batches stay this many times smaller.
const EVENTS_DIVISOR: usize = 4;
/// A batch that is this much too large is sent within a transaction, which keeps memory flat.
const OVERRUN_BYTES: usize = 4 << 20;
/// A larger batch holds a large value, and its memory is not kept.
const MAX_KEPT_BYTES: usize = SCATTERED_FACTOR * BATCH_BYTES + 2 * OVERRUN_BYTES;
/// So many batches wait while one is applied and one is gathered.
const WAITING_BATCHES: usize = 2;

pub(crate) struct Outbox {
    batch: Batch,
    planner: Planner,
    /// Whether each transaction is a batch of its own.
    by_transaction: bool,
    /// A batch is sent once it changes so many tables.
    pub most_tables: usize,
    /// How many of the batch's changes have been planned.
    planned: usize,
    /// The last state that may be committed, and how many of the batch's changes lead to it.
    boundary: Option<(Checkpoint, usize)>,
    boundaries: usize,
    /// 1, or [`SCATTERED_FACTOR`].
    factor: usize,
    may_grow: bool,
    /// From [`FIRST_DIVISOR`] down to the least.
    divisor: usize,
    least_divisor: usize,
    /// What leads up to the boundary, and what has come since.
    before_boundary: Tally,
    pub tally: Tally,
    pub counter: ChangeCounter,
    /// Rows that go just before the next boundary, where no DDL can commit them by themselves.
    pub last_rows: Changes,
    meter: Arc<Meter>,
    /// When the thread last woke, or came back from handing a batch over.
    pub reading_since: Instant,
    sender: mpsc::Sender<Batch>,
    /// One for each batch, until [`Inbox::make_room`].
    seats: mpsc::Sender<()>,
    used: mpsc::UnboundedReceiver<Batch>,
}

/// The applying thread's end.
pub(crate) struct Inbox {
    pub batches: mpsc::Receiver<Batch>,
    seats: mpsc::Receiver<()>,
    used: mpsc::UnboundedSender<Batch>,
}

pub(crate) fn channel(session: &Session, care: Care, has_triggers: bool) -> (Outbox, Inbox) {
    let takes_events = session.abilities.takes_events;
    let (sender, batches) = mpsc::channel(WAITING_BATCHES);
    let (seats, taken_seats) = mpsc::channel(WAITING_BATCHES);
    let (give_back, used) = mpsc::unbounded_channel();
    let mut planner = Planner::default();
    planner.one_by_one = care == Care::ByChange;
    planner.keeps_order = care == Care::Resolving;
    planner.has_triggers = has_triggers;
    let outbox = Outbox {
        batch: Batch::default(),
        planner,
        by_transaction: care >= Care::ByTransaction,
        most_tables: usize::MAX,
        planned: 0,
        boundary: None,
        boundaries: 0,
        factor: 1,
        may_grow: session.loaders == 1 && !takes_events,
        least_divisor: if takes_events { EVENTS_DIVISOR } else { 1 },
        divisor: FIRST_DIVISOR,
        before_boundary: Tally::default(),
        tally: Tally::default(),
        counter: ChangeCounter::default(),
        last_rows: Changes::default(),
        meter: session.progress.meter.clone(),
        reading_since: Instant::now(),
        sender,
        seats,
        used,
    };
    let (seats, used) = (taken_seats, give_back);
    (
        outbox,
        Inbox {
            batches,
            seats,
            used,
        },
    )
}

impl Inbox {
    /// Lets the reading thread go on, now that the batches taken so far are on their way. Were it to
    /// decode while they are encoded, the two would keep a server on the same machine from its core.
    pub fn make_room(&mut self) {
        while self.seats.len() > self.batches.len() && self.seats.try_recv().is_ok() {}
    }

    /// Lets a batch's memory be used again, unless a large value has bloated it.
    pub fn give_back(&mut self, batch: Batch) {
        self.make_room();
        if batch.changes.size_bytes() <= MAX_KEPT_BYTES {
            let _ = self.used.send(batch);
        }
    }
}

impl Outbox {
    #[inline]
    pub fn changes(&mut self) -> &mut Changes {
        &mut self.batch.changes
    }

    /// Whether the applying thread has ended, so that nothing sent will arrive.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Registers target tables, and gives the number of the first.
    pub fn add_tables(&mut self, tables: Vec<Arc<Destination>>) -> u32 {
        self.planner.add_tables(tables)
    }

    /// Says which transaction the changes that follow come from.
    #[inline]
    pub fn set_origin(&mut self, transaction: Position) {
        if self.by_transaction {
            self.send();
        }
        self.batch.transaction = Some(transaction);
    }

    /// Reports an event once what has been gathered so far is committed.
    pub fn report_at_commit(&mut self, event: Event) {
        self.tally.events.push(event);
    }

    /// The same, unless it has just been reported, as for a request and then for its twin.
    pub fn report_once_at_commit(&mut self, event: Event) {
        if !self.tally.events.contains(&event) {
            self.report_at_commit(event);
        }
    }

    /// Notes that the changes so far lead to a state that may be committed.
    #[inline]
    pub fn boundary(&mut self, checkpoint: Checkpoint) {
        self.mark(checkpoint);
        if self.batch.changes.size_bytes() * self.divisor >= self.factor * BATCH_BYTES
            || self.batch.changes.entries.len() * self.divisor >= self.factor * BATCH_CHANGES
            || self.boundaries >= MAX_BATCH_TRANSACTIONS
            || self.counter.tables() >= self.most_tables
        {
            self.divisor = self.least_divisor.max(self.divisor / 2);
            self.send();
        }
    }

    /// Keeps later changes from being collapsed with, or moved before, those so far.
    pub fn barrier(&mut self) {
        self.plan_to_boundary();
        self.plan_to(self.batch.changes.entries.len());
    }

    pub fn set_up(&mut self, setup: Setup) {
        self.barrier();
        self.batch.steps.push(Step::SetUp(Box::new(setup)));
    }

    /// Has the target commit a state, and tells whether it has.
    pub fn commit_now(&mut self, checkpoint: Checkpoint) -> bool {
        let (waiter, committed) = oneshot::channel();
        self.batch.waiter = Some(waiter);
        self.mark(checkpoint);
        self.send();
        committed.blocking_recv().is_ok()
    }

    /// Sends the batch if it can take no more, and tells whether it did.
    #[inline]
    pub fn send_if_full(&mut self) -> bool {
        let full = self.batch.changes.size_bytes() * self.least_divisor
            >= self.factor * BATCH_BYTES + OVERRUN_BYTES;
        if full {
            self.send();
        }
        full
    }

    /// Sends all that there is. This waits while the target is behind.
    pub fn send(&mut self) {
        self.barrier();
        self.send_planned();
    }

    /// Frees the memory of past batches, since there is nothing to do.
    pub fn rest(&mut self) {
        while self.used.try_recv().is_ok() {}
        if self.batch.steps.is_empty() && self.batch.changes.entries.is_empty() {
            self.batch = Batch {
                transaction: self.batch.transaction,
                ..Batch::default()
            };
            self.planner.rest();
        }
    }

    /// Sends what leads up to the last boundary, and drops the rest.
    pub fn send_last(mut self) {
        self.plan_to_boundary();
        let is_commit = |step: &Step| matches!(step, Step::Commit(_));
        let last_commit = self.batch.steps.iter().rposition(is_commit);
        self.batch.steps.truncate(last_commit.map_or(0, |n| n + 1));
        self.send_planned();
    }

    #[inline]
    fn mark(&mut self, checkpoint: Checkpoint) {
        if !self.last_rows.entries.is_empty() {
            self.batch.changes.take_over(&mut self.last_rows);
        }
        self.boundary = Some((checkpoint, self.batch.changes.entries.len()));
        self.before_boundary.absorb(&mut self.tally);
        self.counter.boundary();
        self.boundaries += 1;
        if self.planner.keeps_order {
            let origin = self.batch.transaction.unwrap_or(checkpoint.position);
            self.batch.origins.push(origin);
            self.plan_to_boundary();
        }
    }

    fn plan_to_boundary(&mut self) {
        if let Some((checkpoint, changes)) = self.boundary.take() {
            self.plan_to(changes);
            let mut tally = std::mem::take(&mut self.before_boundary);
            tally.changes.push(self.counter.take());
            let commit = Step::Commit(Box::new((checkpoint, tally)));
            self.batch.steps.push(commit);
        }
    }

    fn plan_to(&mut self, end: usize) {
        self.planner.plan(&mut self.batch, self.planned..end);
        self.planned = end;
    }

    fn send_planned(&mut self) {
        if !self.batch.steps.is_empty() {
            let (changes, sets) = (self.batch.planned.len(), self.batch.steps.len());
            let is_spread = sets > SMALL_SET && changes < sets * SMALL_SET;
            let is_scattered = self.batch.in_old_ranges > changes / 2;
            // A change table's rows are wide, so few of them would share a commit.
            let is_history =
                (self.batch.writes()).all(|it| it.table.schema.hints.role.only_grows());
            self.factor = 1;
            if self.may_grow && (is_scattered || is_spread || is_history && changes > 0) {
                self.factor = SCATTERED_FACTOR;
                // Each batch has a statement for every table.
                self.divisor = if is_spread { 1 } else { self.divisor };
            }
            let mut next = self.used.try_recv().unwrap_or_default();
            next.transaction = self.batch.transaction;
            self.meter.read(&self.batch, self.reading_since.elapsed());
            // These fail only if the applying thread has ended, which `is_closed` tells.
            let _ = self.seats.blocking_send(());
            let _ = (self.sender).blocking_send(std::mem::replace(&mut self.batch, next));
            self.reading_since = Instant::now();
        }
        self.batch.clear();
        self.planned = 0;
        self.boundaries = 0;
    }
}
