//! One attempt to apply some of the source's transactions, in one transaction of the target.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use tapline::Position;

use super::judge::Judge;
use crate::plan::{Batch, Planner, Step, Tally};
use crate::set_aside::{Cause, OpenEntry, Store};
use crate::target::name_row;
use crate::target::{Destination, Set, Transaction};
use crate::{Derivation, Error, Event, Mapper, OnCollision, Result, Role, cited};

/// How much an attempt pays to learn of a failure.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Manner {
    /// It writes as the consumer always does.
    Plain,
    /// It first looks for the rows of the requests that settle collisions.
    Judged,
    /// It looks for all rows, and waits for each set, so that a failure names its table.
    BySet,
    /// Each change is a set, so that a failure names its row.
    ByChange,
}

/// The request that feeds a table.
#[derive(Clone)]
pub(crate) struct Feeder {
    pub mapper: Mapper,
    pub source_table: String,
}

/// The feeder of each destination that the stream writes to, by its id.
#[derive(Default)]
pub(crate) struct AllFeeders(Mutex<HashMap<usize, Feeder>>);

impl AllFeeders {
    pub fn insert(&self, table: &Destination, feeder: Feeder) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(table.id, feeder);
    }

    pub fn get(&self, table: &Destination) -> Option<Feeder> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&table.id)
            .cloned()
    }
}

/// A request's part of a transaction that is not to be applied.
#[derive(Clone, Debug)]
pub(crate) struct Aside {
    pub request: String,
    pub table: String,
    pub reason: String,
}

pub(super) struct Failure {
    pub error: Error,
    /// The table at fault, where that is known.
    pub table: Option<Arc<Destination>>,
    /// Whether it is a collision at which the request stops.
    pub is_collision: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            table: None,
            is_collision: false,
        }
    }
}

/// Plans changes anew for each attempt. Planning alters rows, so it works on a copy of them.
#[derive(Default)]
pub(super) struct Desk {
    pub planner: Planner,
    batch: Batch,
    /// The planner's number for each destination, by its id.
    numbers: HashMap<usize, u32>,
    /// The destination that each table had last.
    in_use: HashMap<String, usize>,
}

pub(super) struct Work {
    transaction: Transaction,
    manner: Manner,
    /// That of the last of its source transactions.
    pub position: Position,
    store: Store,
    pub asides: Vec<Aside>,
    entries: Vec<Option<OpenEntry>>,
    /// The tables that it has written.
    pub written: Vec<Arc<Destination>>,
    overridden: Vec<Event>,
}

/// Tells which request feeds a table.
pub(super) type Feeders<'a> = &'a dyn Fn(&Destination) -> Option<Feeder>;

/// Whether a policy may override a table's rows or pass them over. History is never passed over.
pub(super) fn holds_present_rows(table: &Destination) -> bool {
    matches!(
        table.schema.hints.role,
        Role::Mirror
            | Role::Derived {
                kind: Derivation::Queue,
                ..
            }
    )
}

impl Work {
    pub fn new(
        transaction: Transaction,
        manner: Manner,
        position: Position,
        asides: Vec<Aside>,
    ) -> Self {
        Self {
            transaction,
            manner,
            position,
            store: Store::default(),
            entries: asides.iter().map(|_| None).collect(),
            asides,
            written: Vec::new(),
            overridden: Vec::new(),
        }
    }

    pub fn has_collided(&self) -> bool {
        !self.overridden.is_empty()
    }

    /// Takes steps whose changes are in the source's order, and passes their commits over.
    pub fn take(
        &mut self,
        desk: &mut Desk,
        batch: &Batch,
        steps: &[Step],
        feeders: Feeders<'_>,
    ) -> Result<(), Failure> {
        desk.batch.clear();
        desk.planner.one_by_one = self.manner == Manner::ByChange;
        for step in steps {
            match step {
                Step::Write(write) if self.set_aside(&batch.set(write), feeders)? => {}
                Step::Write(write) => {
                    // The planner takes the same table under two definitions for two tables.
                    if desk.changes_definition(&write.table) {
                        self.write(desk, feeders)?;
                    }
                    desk.copy(&batch.set(write));
                }
                Step::SetUp(setup) => {
                    self.write(desk, feeders)?;
                    self.transaction.set_up(setup)?;
                }
                Step::Commit(_) => {}
            }
        }
        self.write(desk, feeders)
    }

    /// Stores a set instead of applying it, if that is the verdict.
    fn set_aside(&mut self, set: &Set<'_>, feeders: Feeders<'_>) -> Result<bool> {
        if self.asides.is_empty() || !holds_present_rows(set.table) {
            return Ok(false);
        }
        let feeder = feeders(set.table);
        let request = feeder.as_ref().map(|feeder| &feeder.mapper.request().name);
        let Some(index) = self
            .asides
            .iter()
            .position(|it| Some(&it.request) == request)
        else {
            return Ok(false);
        };
        self.transaction.count_keys(set);
        let (
            target,
            Aside {
                request, reason, ..
            },
        ) = (&mut *self.transaction, &self.asides[index]);
        let entry = match &mut self.entries[index] {
            Some(entry) => entry,
            none => none.insert(self.store.open(
                target,
                request,
                Cause::Rejected,
                self.position,
                reason.clone(),
            )?),
        };
        for (old, row) in set.rows() {
            let before = (old != row).then(|| set.changes.values(old));
            let rows = (before.as_deref(), &set.changes.values(row)[..]);
            self.store
                .add(target, entry, &set.table.schema, set.action, rows)?;
        }
        Ok(true)
    }

    fn write(&mut self, desk: &mut Desk, feeders: Feeders<'_>) -> Result<(), Failure> {
        let all = 0..desk.batch.changes.entries.len();
        desk.planner.plan(&mut desk.batch, all);
        for write in desk.batch.writes() {
            if !self
                .written
                .iter()
                .rev()
                .any(|it| Arc::ptr_eq(it, &write.table))
            {
                self.written.push(Arc::clone(&write.table));
            }
            self.write_set(&desk.batch.set(write), feeders)?;
        }
        desk.batch.clear();
        Ok(())
    }

    fn write_set(&mut self, set: &Set<'_>, feeders: Feeders<'_>) -> Result<(), Failure> {
        let is_judged = |feeder: &Feeder| {
            self.manner >= Manner::BySet
                || feeder.mapper.request().on_collision != OnCollision::Stop
        };
        let may_judge = self.manner != Manner::Plain && holds_present_rows(set.table);
        let feeder = may_judge
            .then(|| feeders(set.table))
            .flatten()
            .filter(is_judged);
        let (mut is_collision, mut is_named) = (false, false);
        let mut written = match &feeder {
            None => self.transaction.write(set),
            Some(feeder) => {
                let mut judge = Judge {
                    transaction: &mut self.transaction,
                    store: &mut self.store,
                    request: feeder.mapper.request(),
                    position: self.position,
                    settled: 0,
                    first_key: String::new(),
                    has_stopped: false,
                    has_named: false,
                };
                let written = judge.write(set);
                (is_collision, is_named) = (judge.has_stopped, judge.has_named);
                note(&mut self.overridden, judge, &set.table.schema.name);
                written
            }
        };
        if self.manner < Manner::BySet {
            return Ok(written?);
        }
        written = written.and_then(|()| self.transaction.flush());
        written.map_err(|error| Failure {
            error: match set.entries {
                _ if is_named => error,
                [_] => name_row(error, set, Some(self.position)),
                _ => error.at(format_args!(
                    "in {} for the transaction at {}",
                    cited(&set.table.schema.name),
                    self.position
                )),
            },
            table: Some(Arc::clone(set.table)),
            is_collision,
        })
    }

    /// Gives the transaction, ready for its commit, and what is reported after that.
    pub fn finish(mut self) -> Result<(Transaction, Tally)> {
        self.store.finish(&mut *self.transaction)?;
        let mut events = self.overridden;
        for (aside, entry) in self.asides.into_iter().zip(self.entries) {
            events.extend(entry.map(|entry| Event::SetAside {
                request: aside.request,
                table: aside.table,
                id: entry.id,
                changes: entry.changes,
                reason: aside.reason,
            }));
        }
        Ok((
            self.transaction,
            Tally {
                events,
                ..Tally::default()
            },
        ))
    }
}

/// Keeps one event for each table.
fn note(events: &mut Vec<Event>, judge: Judge<'_>, name: &str) {
    if judge.settled == 0 {
        return;
    }
    for event in events.iter_mut() {
        if let Event::Overridden { table, rows, .. } = event
            && table == name
        {
            return *rows += judge.settled;
        }
    }
    events.push(Event::Overridden {
        request: judge.request.name.clone(),
        table: name.to_owned(),
        rows: judge.settled,
        first_key: judge.first_key,
        source_wins: judge.request.on_collision == OnCollision::SourceWins,
    });
}

impl Desk {
    fn changes_definition(&mut self, table: &Destination) -> bool {
        match self.in_use.get_mut(&table.schema.name) {
            Some(id) => std::mem::replace(id, table.id) != table.id,
            None => self
                .in_use
                .insert(table.schema.name.clone(), table.id)
                .is_some(),
        }
    }

    fn copy(&mut self, set: &Set<'_>) {
        let add = || self.planner.add_tables([Arc::clone(set.table)]);
        let number = *self.numbers.entry(set.table.id).or_insert_with(add);
        let (key, out) = (&set.table.schema.key, &mut self.batch.changes);
        for (old, row) in set.rows() {
            // Whole images give the old row even where the key stays.
            let stays = old == row
                || !key.is_empty() && set.changes.are_same(old, row, key.iter().copied());
            let row = out.copy_row(set.changes, row);
            let old = if stays {
                row
            } else {
                out.copy_row(set.changes, old)
            };
            out.append(number, set.action, old, row);
        }
    }
}
