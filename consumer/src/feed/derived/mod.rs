//! The reading thread's side of change tables and queues.
//!
//! A request that may have such tables is served twice. The first serves its mirrors and its state
//! tables, and is loaded as any other. Its *twin* serves the derived tables, and is never loaded:
//! it stops, falls behind and catches up as a request for changes does, and so misses nothing that
//! the journal has.

mod adopt;
mod hand_over;

use std::collections::HashMap;
use std::sync::Arc;

use tapline::{Change, Layout, Operation, Position, Table};

use super::Feed;
use super::tables::{Served, State, Tables};
use crate::changes::{Certainty, Wanted};
use crate::derived::{Appending, ChangeRows, Mark, marks_schema, queue_change};
use crate::stream::{RowStream, Stamp};
use crate::target::counters;
use crate::target::notes::last_key;
use crate::target::{Destination, Setup};
use crate::{Derivation, Error, ErrorKind, Reason, Result, Role};

pub(super) struct Derived {
    /// The transaction being read. It is kept up only while a request has a twin.
    pub stamp: Stamp,
    pub is_wanted: bool,
    rows: ChangeRows,
    /// The target's counters as they were when the last twin was set up.
    stored: HashMap<String, i64>,
    /// Each derived table's next key, and its place there by name.
    next_keys: Vec<i64>,
    places: HashMap<String, usize>,
    /// By a twin's place in [`Tables::all`], its definitions, the one in use last.
    versions: Vec<Vec<Version>>,
    /// The tables whose state tables hold a load that is yet to be handed over.
    pub loaded: Vec<usize>,
    /// For each twin, the last transaction that it had taken when it last missed a change.
    missed_after: HashMap<usize, Option<Position>>,
    /// By its place in `next_keys`, a table's next key after its last gap, and that gap's position.
    gaps: HashMap<usize, (i64, Position)>,
    /// The mappings fit the definitions that hold here, so one before this that they do not fit is past.
    fitting_at: Position,
}

/// A definition that is ready for use.
struct Version {
    definition: Arc<Table>,
    stream: RowStream,
    /// For each of its schemas that is a state table's, where the changes go.
    outputs: Vec<Option<Output>>,
    /// It holds only for this transaction, in which columns could not be renamed.
    only_in: Option<Position>,
}

struct Output {
    destination: Arc<Destination>,
    /// The planner's number for it.
    table: u32,
    /// Its place in [`Derived::next_keys`].
    key: usize,
    is_queue: bool,
}

impl Derived {
    pub fn new(position: Position) -> Self {
        Self {
            stamp: Stamp::at(position),
            is_wanted: false,
            rows: ChangeRows::default(),
            stored: HashMap::new(),
            next_keys: Vec::new(),
            places: HashMap::new(),
            versions: Vec::new(),
            loaded: Vec::new(),
            missed_after: HashMap::new(),
            gaps: HashMap::new(),
            fitting_at: position,
        }
    }

    fn key_of(&mut self, table: &str) -> usize {
        *self.places.entry(table.to_owned()).or_insert_with(|| {
            let last = self.stored.get(&last_key(table));
            self.next_keys.push(last.map_or(1, |last| last + 1));
            self.next_keys.len() - 1
        })
    }

    /// Tells whether a gap needs a row. One that follows another does not if they are at one place,
    /// or if one `reload` will end both.
    fn note_gap(&mut self, key: usize, position: Position, reloads: bool) -> bool {
        let (next, last) = (self.next_keys[key], self.gaps.get(&key));
        if last.is_some_and(|&(after, at)| after == next && (reloads || at == position)) {
            return false;
        }
        self.gaps.insert(key, (next + 1, position));
        true
    }

    fn versions(&mut self, twin: usize) -> &mut Vec<Version> {
        if self.versions.len() <= twin {
            self.versions.resize_with(twin + 1, Vec::new);
        }
        &mut self.versions[twin]
    }
}

impl Tables {
    #[inline]
    pub fn is_twin(&self, index: usize) -> bool {
        self.served(index).twin_of.is_some()
    }

    /// A twin's counterpart among the tables that are loaded, or that one's twin.
    #[inline]
    pub fn counterpart(&self, index: usize) -> Option<usize> {
        let own = self.all[index].request;
        let other = match self.requests[own].twin_of {
            Some(first) => first,
            None => (self.requests.get(own + 1)?.twin_of).map(|_| own + 1)?,
        };
        let Some(source) = self.all[index].source else {
            return self.requests[other].newcomer;
        };
        let mut followed = self.sources[source].followed.iter().copied();
        followed.find(|&index| self.all[index].request == other)
    }

    /// The operator knows of one table, so what holds that up holds up its twin.
    pub fn halt_twins(&mut self) {
        for twin in self.those(|table| self.requests[table.request].twin_of.is_some()) {
            if let Some(first) = self.counterpart(twin) {
                self.all[twin].halt = self.all[first].halt.clone();
                self.all[twin].may_start_over_until = self.all[first].may_start_over_until;
            }
        }
    }
}

impl Feed<'_> {
    /// Gives the request that was added last a twin, if it needs one. All that was read is committed.
    pub(super) fn serve_twin(&mut self) -> Result<()> {
        let first = self.tables.requests.len() - 1;
        let served = &self.tables.requests[first];
        if !crate::derived::may_derive(served.mapper.request()) {
            return Ok(());
        }
        self.tables.requests.push(Served {
            mapper: served.mapper.clone(),
            // The request that it shadows tells the exit of transactions.
            exit: None,
            loads: false,
            twin_of: Some(first),
            ..*served
        });
        let mut transaction = self.session.main.begin()?;
        counters::create(transaction.sql()?)?;
        self.derived.stored = counters::read(transaction.sql()?)?;
        self.derived.fitting_at = self.journal.end()?;
        self.derived.is_wanted = true;
        self.derived.rows.keeps_unchanged = self.session.abilities.takes_events;
        transaction.commit_stage()
    }

    /// Takes a change to a twin's table.
    #[inline]
    pub(super) fn derive(&mut self, twin: usize, change: &Change<'_>) -> Result<()> {
        let position = self.position;
        let in_use = self.derived.versions(twin).last().is_some_and(|version| {
            Arc::ptr_eq(&version.definition, change.table)
                && version.only_in.is_none_or(|only| only == position)
        });
        if !in_use && !self.adopt_derived(twin, change.table)? {
            return Ok(());
        }
        self.tables.all[twin].changed_in = Some(position);
        if change.operation == Operation::Define {
            return Ok(());
        }
        self.transaction.changes_target = true;
        let first = self
            .tables
            .counterpart(twin)
            .map(|index| &self.tables.all[index]);
        // Until a load has been handed over, a queue may not be what the source had.
        let is_exact = first.is_some_and(|first| {
            first.certainty == Certainty::Exact && first.is_current() && !first.awaits_hand_over
        });
        if let Some(first) = first.filter(|first| first.state != self.lane) {
            self.outbox
                .counter
                .count(first.slot, change.operation, self.records_read);
        }
        let Derived {
            versions,
            next_keys,
            rows,
            stamp,
            ..
        } = &mut self.derived;
        let (version, out) = (
            versions[twin].last_mut().expect("adopted"),
            self.outbox.changes(),
        );
        if version.outputs.iter().all(Option::is_none) {
            return Ok(());
        }
        let mark = out.mark();
        let changes = version.stream.read(change, out);
        let at = |error: crate::Error| error.at(format_args!("in the transaction at {position}"));
        let mut taken = Ok(());
        for (schema, change) in changes.map_err(at)? {
            let Some(output) = &version.outputs[schema] else {
                continue;
            };
            let mut to = Appending {
                schema: &output.destination.schema,
                table: output.table,
                next_key: &mut next_keys[output.key],
                out,
            };
            // What one table misses, the others need not.
            taken = taken.and(match output.is_queue {
                true => queue_change(change, is_exact, &mut to),
                false => rows.change(stamp, change, &mut to),
            });
        }
        // The source's rows would take up room in the batch.
        out.tidy_since(mark);
        taken.map_err(at)
    }

    /// A change that cannot be read is a gap, where a load can make up for it.
    #[cold]
    pub(super) fn miss(&mut self, twin: usize, change: &Change<'_>, error: Error) -> Result<()> {
        let reason = match (error.kind(), &change.table.layout) {
            (ErrorKind::Incomplete, _) => Reason::Incomplete,
            // The load fails, and names the record, until that is mended at the source.
            (ErrorKind::Record, Layout::Fdt { .. }) => Reason::Stale,
            // No mapping can fit both this definition and the present one.
            (ErrorKind::Invalid, _) if self.position <= self.derived.fitting_at => {
                if change.operation == Operation::Define {
                    return Ok(());
                }
                Reason::Redefined
            }
            _ => return Err(error),
        };
        let first = self.tables.counterpart(twin);
        let first = first
            .filter(|&it| self.tables.served(it).loads)
            .ok_or(error)?;
        if reason == Reason::Incomplete {
            self.advise_whole_rows(first, change.table);
        }
        self.ask_for_load(first, reason);
        // One gap stands for all that is missed until another transaction is taken.
        let taken = self.tables.all[twin].changed_in;
        if self.derived.missed_after.insert(twin, taken) == Some(taken) {
            return Ok(());
        }
        self.go_on_without(twin, reason)
    }

    /// Whether a table's state tables are empty, and must stay so.
    #[inline]
    pub(super) fn spares_state_tables(&self, index: usize) -> bool {
        self.derived.is_wanted
            && !self.tables.all[index].awaits_hand_over
            && self.tables.counterpart(index).is_some()
    }

    /// Takes a change to a table with `decode`, for its mirrors alone.
    pub(super) fn change_mirrors(
        &mut self,
        index: usize,
        decode: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let version = self.tables.all[index].versions.last().expect("adopted");
        if !version
            .decoder
            .schemas()
            .iter()
            .any(|schema| schema.hints.role.is_mirror())
        {
            return Ok(());
        }
        let first = self.outbox.changes().entries.len();
        self.outbox.changes().wanted = Wanted::Mirrors;
        let decoded = decode(self);
        self.outbox.changes().wanted = Wanted::All;
        decoded?;
        // A change that tells too little has no rows, and has left the table to a load.
        let Some(version) = self.tables.all[index].versions.last() else {
            return Ok(());
        };
        let schema =
            |table: u32| &version.decoder.schemas()[(table - version.first_table) as usize];
        let entries = &mut self.outbox.changes().entries;
        (entries.extract_if(first.., |entry| !schema(entry.table).hints.role.is_mirror()))
            .for_each(drop);
        Ok(())
    }

    /// Appends a mark to a twin's change tables, in the commit that makes what it says true.
    pub(super) fn mark_derived(&mut self, twin: usize, mark: Mark) {
        let stamp = match self.derived.stamp.position == self.position {
            true => self.derived.stamp.clone(),
            false => Stamp::at(self.position),
        };
        let first = self.tables.counterpart(twin);
        let reloads = first.is_some_and(|first| self.tables.served(first).loads);
        for held in self.tables.all[twin]
            .held
            .iter()
            .filter(|held| held.current)
        {
            let Role::Derived {
                kind, namespace, ..
            } = held.shape.role()
            else {
                continue;
            };
            let key = self.derived.key_of(&held.name);
            if kind != Derivation::Queue
                && (mark != Mark::Gap || self.derived.note_gap(key, self.position, reloads))
            {
                let schema = marks_schema(&held.name, namespace);
                let table = self
                    .outbox
                    .add_tables(vec![self.session.destination(&schema, None)]);
                let mut to = Appending {
                    schema: &schema,
                    table,
                    next_key: &mut self.derived.next_keys[key],
                    out: &mut self.outbox.last_rows,
                };
                self.derived.rows.mark(&stamp, mark, &mut to);
                (self.marked, self.backlog.tables) = (None, None);
            }
        }
    }

    /// Where a mirror is emptied to go on without a load, so is a queue. A change table has a gap.
    pub(super) fn start_derived_over(&mut self, twin: usize) {
        self.mark_derived(twin, Mark::Gap);
        for held in self.tables.all[twin].held.clone() {
            if let Role::Derived {
                kind: Derivation::Queue,
                ..
            } = held.shape.role()
            {
                self.set_up(Setup::Empty(held.name));
                self.tables.all[twin].stored = None;
                self.must_reconcile |= self.tables.all[twin].state != State::Replicating;
            }
        }
    }
}
