//! Turns sets of changes into batches of parameters.

use std::sync::Arc;

use mysql_async::Value as Parameter;

use super::MySql;
use super::batch::Batch;
use super::commit::Portrait;
use super::statements::{Origin, Statement, Statements, Way, is_constrained};
use super::values::{Guard, parameter};
use crate::target::Set;
use crate::target::refusal::tables_changed;
use crate::target::server::dialect::Table;
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Value, cited};

/// A request holds at most this much, so that a socket takes it whole without a wait.
const BATCH_BYTES: usize = 192 << 10;
/// What a parameter takes beside its value: its type, its length, and whether it is NULL.
const PARAMETER_BYTES: usize = 12;
/// So many batches of a set are filled side by side, for updates of different columns.
const MAX_OPEN_BATCHES: usize = 32;
/// A transaction of up to so many statements waits for its commit, to go with it.
pub(super) const MAX_DEFERRED_ROWS: usize = 12;

pub(crate) struct Writer {
    pub(super) statements: Statements,
    pub(super) binder: Binder,
    /// Whether tapline made the table without a key, and may yet have to index it.
    pub(super) may_lack_index: bool,
    /// `None` for a stage, which nobody else alters.
    portrait: Option<Portrait>,
}

pub(super) struct Binder {
    guards: Vec<Guard>,
    scratch: String,
    max_row_bytes: usize,
}

/// One change: the row that holds the old key, and the row that holds the new values.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub changes: &'a Changes,
    pub old: Row,
    pub new: Row,
}

struct OpenBatch {
    way: Way,
    batch: Batch,
    bytes: usize,
    /// Where its rows begin in the set, if that is applied in order.
    first: usize,
}

impl MySql {
    pub(super) fn new_writer(&mut self, table: &Table) -> Result<Writer> {
        // The bulk protocol has had many faults with triggers.
        let has_triggers = is_constrained(table) && self.has_triggers(&table.place.name)?;
        let bulk = self.session.is_mariadb && !has_triggers;
        let (path, collation) = (
            super::quoted(&table.place.name),
            self.session.exact_collation(),
        );
        let schema = &table.destination.schema;
        // A stage would be lost by starting again, also one that is about to take its table's name.
        let is_stage = table.place.name != schema.name;
        Ok(Writer {
            portrait: self.portraits.remove(&table.place.name),
            may_lack_index: table.created && schema.key.is_empty() && !is_stage,
            statements: Statements::new(table, path, collation, bulk),
            binder: Binder {
                guards: table.columns.iter().map(Guard::of).collect(),
                scratch: String::new(),
                max_row_bytes: self.session.max_packet_bytes,
            },
        })
    }

    pub(super) fn write_set(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
        action: Action,
    ) -> Result<()> {
        let changes = set.changes;
        let all = || set.rows().map(|(old, new)| Change { changes, old, new });
        let action = match action {
            Action::Upsert if table.destination.schema.key.is_empty() => Action::Insert,
            action => action,
        };
        if let Some(portrait) = &writer.portrait {
            let is_it = |other: &Portrait| Arc::ptr_eq(&other.definition, &portrait.definition);
            if !self.written.iter().rev().any(is_it) {
                self.written.push(portrait.clone());
            }
        }
        if !matches!(action, Action::Insert | Action::Truncate)
            && self.index_if_due(table, writer)?
        {
            return Err(tables_changed());
        }
        if (action == Action::Upsert && !writer.statements.merges) || self.has_set_aside(table) {
            return all().try_for_each(|change| self.write_one(table, writer, action, change));
        }

        let most_bytes = BATCH_BYTES.min(self.session.max_packet_bytes / 2);
        let most_open = if set.distinct && !is_constrained(table) {
            MAX_OPEN_BATCHES
        } else {
            1
        };
        let (mut open, mut way) = (Vec::<OpenBatch>::new(), Way::Insert);
        let send = |target: &mut Self, writer: &mut Writer, full: OpenBatch| {
            let rows = all().skip(full.first).take(full.batch.rows.len());
            match is_constrained(table) {
                true => target.write_constrained(table, writer, action, full.batch, rows),
                false => target.submit(full.batch, full.bytes),
            }
        };
        for (index, change) in all().enumerate() {
            change.choose(action, &mut way);
            let mut slot = open.iter().position(|open| open.way == way);
            let statement = match slot {
                Some(slot) => Arc::clone(&open[slot].batch.statement),
                None => writer.statements.get(table, &way),
            };
            let bound = writer.binder.bind(table, &statement, change);
            let (values, bytes) = bound.map_err(|error| change.name_in_load(table, error))?;
            if let Some(full) = slot.take_if(|&mut slot| open[slot].bytes + bytes > most_bytes) {
                send(self, writer, open.remove(full))?;
            } else if slot.is_none() && open.len() == most_open {
                send(self, writer, open.remove(0))?;
            }
            let slot = slot.unwrap_or_else(|| {
                let batch = Batch {
                    statement,
                    rows: Vec::new(),
                    must_exist: must_exist(action),
                };
                open.push(OpenBatch {
                    way: way.clone(),
                    batch,
                    bytes: 0,
                    first: index,
                });
                open.len() - 1
            });
            open[slot].batch.rows.push(values);
            open[slot].bytes += bytes;
        }
        open.into_iter()
            .try_for_each(|rest| send(self, writer, rest))
    }

    fn submit(&mut self, batch: Batch, bytes: usize) -> Result<()> {
        let waiting: usize = self.deferred.iter().map(|batch| batch.rows.len()).sum();
        let is_small =
            bytes * 2 * MAX_DEFERRED_ROWS <= self.session.max_packet_bytes.min(BATCH_BYTES);
        if self.session.is_mariadb && is_small && waiting + batch.rows.len() <= MAX_DEFERRED_ROWS {
            self.deferred.push(batch);
            return Ok(());
        }
        self.send_deferred()?;
        batch.apply(&mut self.session)
    }

    pub(super) fn send_deferred(&mut self) -> Result<()> {
        (self.deferred.drain(..)).try_for_each(|batch| batch.apply(&mut self.session))
    }
}

impl Change<'_> {
    /// Elsewhere the consumer finds the row at fault by itself.
    #[cold]
    fn name_in_load(self, table: &Table, error: Error) -> Error {
        if table.destination.stage.is_none() {
            return error;
        }
        let key = (table.destination.schema).describe_key(|c| self.changes.get(self.old, c));
        error.at(format_args!("at {key}"))
    }

    /// Sets `way`, whose memory is used again.
    #[inline]
    pub fn choose(self, action: Action, way: &mut Way) {
        *way = match action {
            Action::Insert => Way::Insert,
            Action::Upsert => Way::Upsert,
            Action::Update | Action::UpdateIfPresent => {
                let mut unchanged = match way {
                    Way::Update { unchanged, .. } => std::mem::take(unchanged),
                    _ => Vec::new(),
                };
                let is_unchanged =
                    |&c: &usize| matches!(self.changes.get(self.new, c), Value::Unchanged);
                unchanged.clear();
                unchanged.extend((0..self.new.columns()).filter(is_unchanged));
                Way::Update {
                    unchanged,
                    moves: self.old != self.new,
                    must_exist: must_exist(action),
                }
            }
            Action::Delete | Action::DeleteIfPresent => Way::Delete,
            Action::DeleteAbove(depth) => Way::DeleteAbove(depth.into()),
            Action::Truncate => Way::Truncate,
        };
    }
}

impl Binder {
    /// Gives a statement's parameters for one change, and their size.
    #[inline]
    pub fn bind(
        &mut self,
        table: &Table,
        statement: &Statement,
        change: Change<'_>,
    ) -> Result<(Vec<Parameter>, usize)> {
        let (mut values, mut bytes) = (Vec::with_capacity(statement.origins.len()), 0);
        for &origin in &statement.origins {
            let (row, column) = match origin {
                Origin::New(column) => (change.new, column),
                Origin::Old(column) => (change.old, column),
            };
            let value = table.store(column, change.changes.get(row, column), &mut self.scratch)?;
            if let Some(objection) = self.guards[column].objection(value) {
                let message = format!(
                    "the column {} {objection}",
                    cited(&table.columns[column].name)
                );
                let next_step = "give that column another type on the target, then run this again";
                return Err(Error::new(ErrorKind::RowRejected, message).with_next_step(next_step));
            }
            let value = parameter(value);
            bytes += PARAMETER_BYTES + value.bin_len() as usize;
            values.push(value);
        }
        if bytes > self.max_row_bytes {
            let message = format!(
                "the row takes {bytes} bytes, and the server's max_allowed_packet is {}",
                self.max_row_bytes
            );
            let next_step = "raise max_allowed_packet on the server, then run this again";
            return Err(Error::new(ErrorKind::RowRejected, message).with_next_step(next_step));
        }
        Ok((values, bytes))
    }
}

pub(super) fn must_exist(action: Action) -> bool {
    matches!(action, Action::Update | Action::Delete)
}
