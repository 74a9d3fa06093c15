//! The planner: turns changes in the source's order into few, large sets, for any target.
//!
//! A target commits a batch whole, so only its outcome has to be right. Changes to a table with no
//! constraint but its key are therefore gathered, collapsed to one per row and sorted by key. All
//! others keep the source's order.

mod above;
mod care;
mod collapse;
pub(crate) mod conflict;
mod keyless;

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::changes::Entry;
use crate::statistics::Counted;
use crate::target::{Checkpoint, Destination, Set, Setup, Stand};
use crate::{Action, Changes, Event};
pub(crate) use care::Care;
use collapse::Collapser;

/// Room for this many changes stays with each table between batches.
const KEPT_ENTRIES: usize = 64;
/// So many changes to a table fill several pages.
const LONG_RUN: usize = 256;

/// Work for the target. It need not begin or end at a transaction's boundary.
#[derive(Default)]
pub(crate) struct Batch {
    pub changes: Changes,
    /// The changes that are left after planning, in the order in which they are applied.
    pub planned: Vec<Entry>,
    pub steps: Vec<Step>,
    /// How many changes lie in long runs of keys, apart from those of the batch before.
    pub in_new_ranges: usize,
    /// How many lie in long runs that go over the same keys again.
    pub in_old_ranges: usize,
    /// The last transaction that has changes in it.
    pub transaction: Option<tapline::Position>,
    /// Where each transaction has a commit of its own: for each of these, its transaction.
    pub origins: Vec<tapline::Position>,
    /// Told once the batch's last commit is done.
    pub waiter: Option<oneshot::Sender<()>>,
}

impl Batch {
    /// Forgets all work, and keeps the memory.
    pub fn clear(&mut self) {
        self.changes.clear();
        self.planned.clear();
        self.steps.clear();
        self.origins.clear();
        self.in_new_ranges = 0;
        self.in_old_ranges = 0;
    }

    pub fn set<'a>(&'a self, write: &'a Write) -> Set<'a> {
        Set {
            table: &write.table,
            action: write.action,
            changes: &self.changes,
            distinct: write.distinct,
            entries: &self.planned[write.planned.clone()],
        }
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.steps.iter().filter_map(Step::write)
    }

    /// The sets of some of its writes.
    pub fn sets<'a>(&'a self, writes: impl IntoIterator<Item = &'a Write>) -> Vec<Set<'a>> {
        writes.into_iter().map(|write| self.set(write)).collect()
    }

    /// Whether it is whole transactions, one commit, and nothing else.
    pub fn is_plain(&self) -> bool {
        let is_write = |step: &Step| matches!(step, Step::Write(_));
        self.waiter.is_none()
            && matches!(&self.steps[..], [writes @ .., Step::Commit(commit)] if writes.iter().all(is_write) && commit.1.backlog.is_none())
    }

    /// Whether it mostly writes other pages than the batch before, so that sharing a commit with
    /// that one would save little.
    pub fn breaks_new_ground(&self) -> bool {
        self.in_new_ranges > self.planned.len() / 2
    }
}

pub(crate) enum Step {
    SetUp(Box<Setup>),
    Write(Write),
    /// All before this makes a state that the source had, which the target may commit.
    Commit(Box<(Checkpoint, Tally)>),
}

impl Step {
    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Write(write) => Some(write),
            _ => None,
        }
    }
}

/// A [`Set`] within a batch.
#[derive(Clone)]
pub(crate) struct Write {
    pub table: Arc<Destination>,
    pub action: Action,
    pub distinct: bool,
    pub planned: Range<usize>,
}

/// What is reported once a commit has succeeded.
#[derive(Default)]
pub(crate) struct Tally {
    pub transactions: u64,
    /// One for each batch. The reading thread adds it when it plans the batch's commit.
    pub changes: Vec<Counted>,
    pub last_commit_time: u64,
    pub events: Vec<Event>,
    /// Set where the changes are the backlog of these tables. The commit moves them on.
    pub backlog: Option<Stand>,
    /// The loader that applies it.
    pub loader: usize,
}

impl Tally {
    /// Moves all of `later` into this.
    #[inline]
    pub fn absorb(&mut self, later: &mut Tally) {
        self.transactions += std::mem::take(&mut later.transactions);
        self.last_commit_time = self.last_commit_time.max(later.last_commit_time);
        if !later.changes.is_empty() {
            self.changes.append(&mut later.changes);
        }
        if let Some(mut later) = later.backlog.take() {
            later.from = self.backlog.take().map_or(later.from, |own| own.from);
            self.backlog = Some(later);
        }
        if !later.events.is_empty() {
            self.events.append(&mut later.events);
        }
    }
}

#[derive(Default)]
pub(crate) struct Planner {
    /// Indexed by the table number in an [`Entry`].
    tables: Vec<Arc<Destination>>,
    /// Makes each change a set of its own, so that a failure names its row.
    pub one_by_one: bool,
    /// Leaves all changes as they are, in the source's order.
    pub keeps_order: bool,
    /// Keeps the order of all tables beside a constrained one, whose triggers may look at them.
    pub has_triggers: bool,
    by_table: Vec<Vec<Entry>>,
    sweeps: Vec<Sweep>,
    touched: Vec<usize>,
    collapser: Collapser,
}

/// A table's last long run of sorted changes.
#[derive(Clone, Copy, Default)]
struct Sweep {
    /// The heads of its least and its greatest key.
    range: Option<(u64, u64)>,
    went_down: bool,
}

impl Sweep {
    /// Tells whether the next run goes over the same keys, and if so turns it the other way.
    ///
    /// It then starts with the pages that are still in the target's cache. Were all to go up, a
    /// table just larger than the cache would miss it on every page.
    fn meets(&mut self, (least, greatest): (u64, u64), run: &mut [Entry]) -> Option<bool> {
        let last = self.range.replace((least, greatest))?;
        let meets = least <= last.1 && last.0 <= greatest;
        self.went_down = meets && !self.went_down;
        if self.went_down {
            // Inserts in falling order would leave pages half empty.
            let sets = run.chunk_by_mut(|a, b| a.action == b.action);
            sets.filter(|set| matches!(set[0].action, Action::Update | Action::Delete))
                .for_each(<[Entry]>::reverse);
        }
        Some(meets)
    }
}

impl Planner {
    /// Registers target tables, and gives the number of the first.
    pub fn add_tables(&mut self, tables: impl IntoIterator<Item = Arc<Destination>>) -> u32 {
        let first = self.tables.len();
        self.tables.extend(tables);
        first as u32
    }

    /// Frees the memory that planning takes.
    pub fn rest(&mut self) {
        (self.by_table, self.collapser) = Default::default();
    }

    /// Appends the steps for some of the batch's changes.
    pub fn plan(&mut self, batch: &mut Batch, entries: Range<usize>) {
        self.by_table.resize_with(self.tables.len(), Vec::new);
        self.sweeps.resize(self.tables.len(), Sweep::default());
        let start = batch.planned.len();
        let entries = &batch.changes.entries[entries];
        let is_constrained = |entry: &Entry| self.tables[entry.table as usize].constrained;
        let in_order = self.one_by_one
            || self.keeps_order
            || self.has_triggers && entries.iter().any(is_constrained);
        for &entry in entries {
            let table = entry.table as usize;
            if in_order || self.tables[table].constrained {
                batch.planned.push(entry);
                continue;
            }
            let gathered = &mut self.by_table[table];
            if gathered.is_empty() {
                self.touched.push(table);
            } else if entry.action == Action::Truncate {
                gathered.clear();
            }
            gathered.push(entry);
        }
        self.cut_into_sets(batch, start, false);
        for index in 0..self.touched.len() {
            let table = self.touched[index];
            let gathered = &mut self.by_table[table];
            let destination = &self.tables[table];
            let (changes, planned) = (&mut batch.changes, &mut batch.planned);
            let before = planned.len();
            let range = self
                .collapser
                .collapse(destination, gathered, changes, planned);
            let (run, distinct) = (&mut planned[before..], range.is_some());
            let range = range.filter(|_| run.len() >= LONG_RUN);
            match range.and_then(|range| self.sweeps[table].meets(range, run)) {
                Some(true) => batch.in_old_ranges += run.len(),
                Some(false) => batch.in_new_ranges += run.len(),
                None => {}
            }
            // Were each table to keep the most that it ever needed, memory would grow with tables.
            let used = gathered.len();
            gathered.clear();
            gathered.shrink_to(used.min(KEPT_ENTRIES));
            self.cut_into_sets(batch, before, distinct);
        }
        self.touched.clear();
    }

    fn cut_into_sets(&self, batch: &mut Batch, mut start: usize, distinct: bool) {
        let same_set =
            |a: &Entry, b: &Entry| !self.one_by_one && (a.table, a.action) == (b.table, b.action);
        for set in batch.planned[start..].chunk_by(same_set) {
            let table = &self.tables[set[0].table as usize];
            let stays = matches!(set, [only] if only.old == only.row);
            batch.steps.push(Step::Write(Write {
                table: Arc::clone(table),
                action: set[0].action,
                distinct: distinct || stays && !table.schema.key.is_empty(),
                planned: start..start + set.len(),
            }));
            start += set.len();
        }
    }
}
