//! Applies sets of rows to one table.

use std::sync::Arc;

use rusqlite::{CachedStatement, Connection, Statement};

use super::existing::Existing;
use super::stage;
use super::statements::Statements;
use super::swap::Parked;
use super::update::Updater;
use super::values::{Guard, bind};
use crate::changes::Entry;
use crate::schema::form::stored_in_sqlite;
use crate::target::refusal::{no_such_row, too_many_rows, vanished};
use crate::target::{Destination, Set};
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Value, cited};

/// One statement inserts about this many values. More gain nothing, and cost time to prepare.
const VALUES_PER_INSERT: usize = 512;
/// That statement is too large to keep for every table, so a set must repay preparing it.
const VALUES_TO_REPAY: usize = 64 * VALUES_PER_INSERT;

pub(super) struct TableWriter {
    binder: Binder,
    /// The columns that are written, if the table computes some of the source's itself.
    written: Option<Vec<usize>>,
    statements: Statements,
    /// The insert and the upsert of one row, written when first needed.
    inserts: [Option<String>; 2],
    updater: Updater,
    delete: String,
    /// Where the key is the rowid.
    delete_range: Option<String>,
    deletes_above: Vec<String>,
}

/// Binds the values of one table.
pub(super) struct Binder {
    table: Arc<Destination>,
    guards: Vec<Guard>,
    text: String,
}

impl TableWriter {
    pub fn new(connection: &Connection, table: &Arc<Destination>) -> Result<Self> {
        let staged = (table.stage.as_ref()).map(|stage| stage::schema(&table.schema, stage));
        let schema = staged.as_ref().unwrap_or(&table.schema);
        let existing =
            Existing::find(connection, &schema.name)?.ok_or_else(|| vanished(&schema.name))?;
        let written = existing.written_columns(schema);
        let table = &match &written {
            None => Arc::clone(table),
            Some(columns) => Arc::new(Destination {
                schema: schema.with_columns(columns),
                stage: None,
                ..**table
            }),
        };
        let schema = staged.as_ref().unwrap_or(&table.schema);
        let fit = existing.fit(schema)?;
        let statements = Statements::new(schema, &fit);
        let depths = 0..schema.key.len();
        Ok(Self {
            delete_range: statements.by_rowid.then(|| statements.delete_range()),
            binder: Binder {
                table: Arc::clone(table),
                guards: fit.guards,
                text: String::new(),
            },
            written,
            inserts: Default::default(),
            updater: Updater::default(),
            delete: statements.delete(),
            deletes_above: depths.map(|depth| statements.delete_above(depth)).collect(),
            statements,
        })
    }

    pub fn write(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let Some(written) = &self.written else {
            return self.write_all_columns(connection, set);
        };
        let (changes, entries) = set.rewritten(|row, changes| {
            let narrow = changes.row(written.len());
            for (to, &from) in (0..)
                .zip(written)
                .filter(|(_, from)| **from < row.columns())
            {
                changes.set(narrow, to, set.changes.get(row, from));
            }
            narrow
        });
        let table = Arc::clone(&self.binder.table);
        let set = Set {
            table: &table,
            changes: &changes,
            entries: &entries,
            ..*set
        };
        self.write_all_columns(connection, &set)
    }

    fn write_all_columns(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let may_swap = set.table.constrained && !set.table.schema.key.is_empty();
        match set.action {
            Action::Update | Action::Upsert if may_swap && set.entries.len() > 1 => {
                self.update_in_turn(connection, set)
            }
            Action::Upsert if self.statements.nullable_key => self.upsert_nullable(connection, set),
            Action::Insert | Action::Upsert => self.insert(connection, set),
            Action::Update | Action::UpdateIfPresent => {
                self.updater
                    .update(connection, &self.statements, &mut self.binder, set)
            }
            Action::Delete | Action::DeleteIfPresent => self.delete(connection, set),
            Action::DeleteAbove(depth) => self.delete_above(connection, set, depth.into()),
            Action::Truncate => Ok(connection.execute_batch(&self.statements.truncate())?),
        }
    }

    fn update_in_turn(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let mut parked: Option<Parked<'_>> = None;
        for entries in set.entries.chunks(1) {
            let one = Set { entries, ..*set };
            if parked.as_mut().is_some_and(|parked| parked.update(&one)) {
                self.binder.check(set.changes, entries[0].row)?;
                continue;
            }
            match self.write_all_columns(connection, &one) {
                Err(error) if error.kind() == ErrorKind::RowRejected => {
                    self.binder.check(set.changes, entries[0].row)?;
                    let parked = match &mut parked {
                        Some(parked) => parked,
                        none => none.insert(Parked::new(connection, &set.table.schema)?),
                    };
                    parked.park(&self.statements, &one)?;
                }
                updated => updated?,
            }
        }
        parked.map_or(Ok(()), Parked::put_back)
    }

    fn insert(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let (upsert, columns) = (set.action == Action::Upsert, self.binder.guards.len());
        let mut rest = set.entries;
        if rest.len() * columns >= VALUES_TO_REPAY {
            let groups = rest.chunks_exact(VALUES_PER_INSERT.div_ceil(columns));
            let sql = (self.statements).insert(VALUES_PER_INSERT.div_ceil(columns), upsert);
            let mut statement = connection.prepare(&sql)?;
            rest = groups.remainder();
            for group in groups {
                self.binder.insert(&mut statement, set.changes, group)?;
            }
        }
        let sql = self.inserts[usize::from(upsert)]
            .get_or_insert_with(|| self.statements.insert(1, upsert));
        let mut statement = connection.prepare_cached(sql)?;
        (rest.chunks(1)).try_for_each(|one| self.binder.insert(&mut statement, set.changes, one))
    }

    /// A key with a NULL conflicts with nothing, so its row is deleted first.
    fn upsert_nullable(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let key = &set.table.schema.key;
        let has_null = |row| key.iter().any(|&c| set.changes.get(row, c) == Value::Null);
        for entries in set.entries.chunk_by(|_, next| !has_null(next.row)) {
            if has_null(entries[0].row) {
                let (action, entries) = (Action::DeleteIfPresent, &entries[..1]);
                let first = Set {
                    action,
                    entries,
                    ..*set
                };
                self.delete(connection, &first)?;
            }
            self.insert(connection, &Set { entries, ..*set })?;
        }
        Ok(())
    }

    fn delete(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let (identity, must_exist) = (&self.statements.identity, set.action == Action::Delete);
        let rowid = |entry: &Entry| match set.changes.get(entry.old, identity[0]) {
            Value::Integer(rowid) if self.delete_range.is_some() => Some(rowid),
            _ => None,
        };
        let follows = |a: &Entry, b: &Entry| {
            rowid(a).is_some_and(|a| rowid(b).is_some_and(|b| a.checked_add(1) == Some(b)))
        };
        let (mut one, mut range) = (None, None);
        for run in set.entries.chunk_by(follows) {
            if let (Some(sql), [first, _, _, .., last]) = (&self.delete_range, run) {
                // SQLite then walks from row to row, where it would search for each.
                let range = ready(&mut range, connection, sql)?;
                if range.execute([rowid(first), rowid(last)])? < run.len() {
                    check_count(0, must_exist)?;
                }
                continue;
            }
            let one = ready(&mut one, connection, &self.delete)?;
            for entry in run {
                (self.binder).store_columns(one, 1, identity, set.changes, entry.old)?;
                check_count(one.raw_execute()?, must_exist)?;
            }
        }
        Ok(())
    }

    fn delete_above(&mut self, connection: &Connection, set: &Set<'_>, depth: usize) -> Result<()> {
        let mut statement = connection.prepare_cached(&self.deletes_above[depth])?;
        for (old, _) in set.rows() {
            let prefix = &self.statements.identity[..=depth];
            (self.binder).store_columns(&mut statement, 1, prefix, set.changes, old)?;
            statement.raw_execute()?;
        }
        Ok(())
    }
}

impl Binder {
    /// Runs a statement that takes these whole rows.
    fn insert(
        &mut self,
        statement: &mut Statement<'_>,
        changes: &Changes,
        rows: &[Entry],
    ) -> Result<()> {
        let mut parameter = 0;
        for entry in rows {
            for column in 0..entry.row.columns() {
                parameter += 1;
                self.store(statement, parameter, column, changes.get(entry.row, column))?;
            }
        }
        statement.raw_execute()?;
        Ok(())
    }

    /// Binds a value that is to be stored in a column, unless the column would alter it.
    #[inline(always)]
    pub fn store(
        &mut self,
        statement: &mut Statement<'_>,
        parameter: usize,
        column: usize,
        value: Value<'_>,
    ) -> Result<()> {
        Ok(bind(statement, parameter, self.guarded(column, value)?)?)
    }

    /// Fails if a column would alter one of the row's new values.
    fn check(&mut self, changes: &Changes, row: Row) -> Result<()> {
        (0..row.columns()).try_for_each(|column| match changes.get(row, column) {
            Value::Unchanged => Ok(()),
            value => self.guarded(column, value).map(drop),
        })
    }

    #[inline(always)]
    fn guarded<'a>(&'a mut self, column: usize, value: Value<'a>) -> Result<Value<'a>> {
        let value = stored_in_sqlite(value, &mut self.text);
        if let Some(objection) = self.guards[column].objection(value) {
            let name = &self.table.schema.columns[column].name;
            let message = format!("the column {} {objection}", cited(name));
            return Err(Error::new(ErrorKind::RowRejected, message));
        }
        Ok(value)
    }

    /// Binds some columns of a row to consecutive parameters.
    #[inline]
    pub fn store_columns(
        &mut self,
        statement: &mut Statement<'_>,
        first_parameter: usize,
        columns: &[usize],
        changes: &Changes,
        row: Row,
    ) -> Result<()> {
        for (parameter, &column) in (first_parameter..).zip(columns) {
            // This goes for a key too: one that the column converts could match the wrong row.
            self.store(statement, parameter, column, changes.get(row, column))?;
        }
        Ok(())
    }
}

/// The statement in `slot`, which is prepared if it is not there yet.
pub(super) fn ready<'a, 'c>(
    slot: &'a mut Option<CachedStatement<'c>>,
    connection: &'c Connection,
    sql: &str,
) -> Result<&'a mut CachedStatement<'c>> {
    Ok(match slot {
        Some(statement) => statement,
        None => slot.insert(connection.prepare_cached(sql)?),
    })
}

#[inline]
pub(super) fn check_count(rows: usize, must_exist: bool) -> Result<()> {
    match rows {
        0 if must_exist => Err(no_such_row()),
        0 | 1 => Ok(()),
        _ => Err(too_many_rows(rows as u64)),
    }
}
