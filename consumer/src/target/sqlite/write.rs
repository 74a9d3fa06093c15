//! Applies sets of rows to one table.

use std::sync::Arc;

use rusqlite::{CachedStatement, Connection, Statement};

use super::existing::Existing;
use super::statements::Statements;
use super::values::{Guard, bind, stored};
use crate::target::{Destination, Set};
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Value};

/// One statement inserts about this many values. More gain nothing, and cost time to prepare.
const VALUES_PER_INSERT: usize = 512;
/// A smaller set is inserted row by row, so that quiet tables never prepare the long statement.
const MAX_ROWS_PER_INSERT: usize = 32;
/// So many combinations of changed columns get a statement of their own. The rest share one.
const MAX_UPDATE_FORMS: usize = 16;

pub(super) struct TableWriter {
    binder: Binder,
    statements: Statements,
    rows_per_insert: usize,
    /// By whether it is an upsert, and whether it takes many rows. Written when first needed.
    inserts: [[Option<String>; 2]; 2],
    updates: Vec<(Vec<bool>, String)>,
    update_any: Option<String>,
    delete: String,
    deletes_above: Vec<String>,
}

struct Binder {
    table: Arc<Destination>,
    guards: Vec<Guard>,
    text: String,
}

impl TableWriter {
    pub fn new(connection: &Connection, table: &Arc<Destination>) -> Result<Self> {
        let schema = &table.schema;
        let existing = Existing::find(connection, &schema.name)?.ok_or_else(|| {
            let message = format!("the target's table {:?} has vanished", schema.name);
            Error::new(ErrorKind::Unavailable, message)
        })?;
        let fit = existing.fit(schema)?;
        let statements = Statements::new(schema, &fit);
        let depths = 0..schema.key.len();
        Ok(Self {
            binder: Binder {
                table: Arc::clone(table),
                guards: fit.guards,
                text: String::new(),
            },
            rows_per_insert: (VALUES_PER_INSERT / schema.columns.len())
                .clamp(1, MAX_ROWS_PER_INSERT),
            inserts: Default::default(),
            updates: Vec::new(),
            update_any: None,
            delete: statements.delete(),
            deletes_above: depths.map(|depth| statements.delete_above(depth)).collect(),
            statements,
        })
    }

    pub fn write(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        match set.action {
            Action::Upsert if self.statements.nullable_key => self.upsert_nullable(connection, set),
            Action::Insert | Action::Upsert => self.insert(connection, set),
            Action::Update | Action::UpdateIfPresent => self.update(connection, set),
            Action::Delete | Action::DeleteIfPresent => self.delete(connection, set),
            Action::DeleteAbove(depth) => self.delete_above(connection, set, depth.into()),
            Action::Truncate => Ok(connection.execute_batch(&self.statements.truncate())?),
        }
    }

    fn insert(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let upsert = set.action == Action::Upsert;
        let mut rows = set.rows();
        for count in [self.rows_per_insert, 1] {
            if rows.len() < count {
                continue;
            }
            let sql = self.inserts[usize::from(upsert)][usize::from(count > 1)]
                .get_or_insert_with(|| self.statements.insert(count, upsert));
            let mut statement = connection.prepare_cached(sql)?;
            while rows.len() >= count {
                let mut parameter = 0;
                for (_, row) in rows.by_ref().take(count) {
                    for column in 0..row.columns() {
                        parameter += 1;
                        let value = set.changes.get(row, column);
                        self.binder
                            .store(&mut statement, parameter, column, value)?;
                    }
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }

    /// A key with a NULL conflicts with nothing, so its row is deleted first.
    fn upsert_nullable(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let key = &set.table.schema.key;
        let has_null = |row| key.iter().any(|&c| set.changes.get(row, c) == Value::Null);
        let runs = set.entries;
        for entries in runs.chunk_by(|_, next| !has_null(next.row)) {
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

    fn update(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let changes = set.changes;
        let mut changed = vec![false; self.binder.guards.len()];
        // One for each form, then the one for any columns, then the last that fitted neither.
        let mut prepared: [Option<CachedStatement<'_>>; MAX_UPDATE_FORMS + 2] = Default::default();
        for (old, row) in set.rows() {
            for (column, changed) in changed.iter_mut().enumerate() {
                *changed = !matches!(changes.get(row, column), Value::Unchanged);
            }
            if old == row {
                (self.statements.identity.iter()).for_each(|&column| changed[column] = false);
            }
            let statement = match self.update_form(&changed) {
                Some(form) => ready(&mut prepared[form], connection, &self.updates[form].1)?,
                None if old == row => {
                    let sql = (self.update_any).get_or_insert_with(|| self.statements.update_any());
                    let statement = ready(&mut prepared[MAX_UPDATE_FORMS], connection, sql)?;
                    let flags = changed.iter().zip(self.statements.update_flags()..);
                    // Flags after the last column outside the key are not in the statement.
                    let count = statement.parameter_count();
                    for (flag, parameter) in flags.take_while(|&(_, n)| n <= count) {
                        statement.raw_bind_parameter(parameter, flag)?;
                    }
                    statement
                }
                None => prepared[MAX_UPDATE_FORMS + 1]
                    .insert(connection.prepare_cached(&self.statements.update(&changed))?),
            };
            for column in (0..changed.len()).filter(|&column| changed[column]) {
                let value = changes.get(row, column);
                self.binder.store(statement, column + 1, column, value)?;
            }
            let (first, identity) = (self.statements.update_identity(), &self.statements.identity);
            (self.binder).identify(statement, first, identity, changes, old)?;
            check_count(statement.raw_execute()?, set.action == Action::Update)?;
        }
        Ok(())
    }

    fn update_form(&mut self, changed: &[bool]) -> Option<usize> {
        let known = self.updates.iter().position(|(form, _)| form == changed);
        if known.is_none() && self.updates.len() < MAX_UPDATE_FORMS {
            let sql = self.statements.update(changed);
            self.updates.push((changed.to_vec(), sql));
            return Some(self.updates.len() - 1);
        }
        known
    }

    fn delete(&mut self, connection: &Connection, set: &Set<'_>) -> Result<()> {
        let mut statement = connection.prepare_cached(&self.delete)?;
        for (old, _) in set.rows() {
            let identity = &self.statements.identity;
            (self.binder).identify(&mut statement, 1, identity, set.changes, old)?;
            check_count(statement.raw_execute()?, set.action == Action::Delete)?;
        }
        Ok(())
    }

    fn delete_above(&mut self, connection: &Connection, set: &Set<'_>, depth: usize) -> Result<()> {
        let mut statement = connection.prepare_cached(&self.deletes_above[depth])?;
        for (old, _) in set.rows() {
            let prefix = &self.statements.identity[..=depth];
            (self.binder).identify(&mut statement, 1, prefix, set.changes, old)?;
            statement.raw_execute()?;
        }
        Ok(())
    }
}

impl Binder {
    /// Binds a value that is to be stored in a column, unless the column would alter it.
    #[inline(always)]
    fn store(
        &mut self,
        statement: &mut Statement<'_>,
        parameter: usize,
        column: usize,
        value: Value<'_>,
    ) -> Result<()> {
        let value = stored(value, &mut self.text);
        if let Some(objection) = self.guards[column].objection(value) {
            let name = &self.table.schema.columns[column].name;
            let message = format!("the column {name:?} {objection}");
            return Err(Error::new(ErrorKind::RowRejected, message));
        }
        Ok(bind(statement, parameter, value)?)
    }

    #[inline]
    fn identify(
        &mut self,
        statement: &mut Statement<'_>,
        first_parameter: usize,
        columns: &[usize],
        changes: &Changes,
        row: Row,
    ) -> Result<()> {
        for (parameter, &column) in (first_parameter..).zip(columns) {
            // A key that the column would convert could match the wrong row.
            self.store(statement, parameter, column, changes.get(row, column))?;
        }
        Ok(())
    }
}

fn ready<'a, 'c>(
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
fn check_count(rows: usize, must_exist: bool) -> Result<()> {
    match rows {
        0 if must_exist => Err(Error::new(
            ErrorKind::RowMissing,
            "the target has no such row",
        )),
        0 | 1 => Ok(()),
        _ => Err(Error::new(
            ErrorKind::RowRejected,
            format!("the target has {rows} such rows"),
        )),
    }
}
