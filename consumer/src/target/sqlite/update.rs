//! Applies sets of updates, each of which may change other columns.

use rusqlite::{CachedStatement, Connection};

use super::statements::Statements;
use super::write::{Binder, check_count, ready};
use crate::changes::Entry;
use crate::target::Set;
use crate::{Action, Changes, Result, Value};

/// So many combinations of changed columns get a statement of their own. The rest share one.
const MAX_FORMS: usize = 16;
/// So many neighbouring rows are updated by one statement.
const NEIGHBOURS: usize = 32;
/// They count as neighbours within so many rowids. That statement copies each page that it touches.
const NEIGHBOURHOOD: u64 = 2 * NEIGHBOURS as u64;
/// With more columns, binding them outweighs what that statement saves.
const MAX_NEIGHBOUR_COLUMNS: usize = 32;

#[derive(Default)]
pub(super) struct Updater {
    forms: Vec<Form>,
    any_form: Option<String>,
    /// Which columns the change in hand sets.
    changed: Vec<bool>,
}

/// The statements for one combination of changed columns.
struct Form {
    changed: Vec<bool>,
    one: String,
    neighbours: Option<String>,
}

/// What the changes of one set share.
struct Work<'a> {
    connection: &'a Connection,
    statements: &'a Statements,
    binder: &'a mut Binder,
    changes: &'a Changes,
    must_exist: bool,
    /// One for each form, then the one for any form, then the last that fitted neither.
    prepared: [Option<CachedStatement<'a>>; MAX_FORMS + 2],
    prepared_neighbours: [Option<CachedStatement<'a>>; MAX_FORMS],
}

impl Updater {
    pub fn update(
        &mut self,
        connection: &Connection,
        statements: &Statements,
        binder: &mut Binder,
        set: &Set<'_>,
    ) -> Result<()> {
        let mut work = Work {
            connection,
            statements,
            binder,
            changes: set.changes,
            must_exist: set.action == Action::Update,
            prepared: Default::default(),
            prepared_neighbours: Default::default(),
        };
        let may_join = work.must_exist && statements.by_rowid && !set.table.constrained;
        for entries in set.entries.chunks(NEIGHBOURS) {
            match may_join.then(|| self.shared_form(&work, entries)).flatten() {
                Some(form) => self.update_neighbours(&mut work, form, entries)?,
                None => (entries.iter()).try_for_each(|entry| self.update_one(&mut work, entry))?,
            }
        }
        Ok(())
    }

    fn update_one(&mut self, work: &mut Work<'_>, entry: &Entry) -> Result<()> {
        let (connection, statements) = (work.connection, work.statements);
        let statement = match self.form_of(work, entry) {
            Some(form) => ready(&mut work.prepared[form], connection, &self.forms[form].one)?,
            None if entry.old == entry.row => {
                let sql = self.any_form.get_or_insert_with(|| statements.update_any());
                let statement = ready(&mut work.prepared[MAX_FORMS], connection, sql)?;
                // The flags after the last column outside the key are not in the statement.
                let parameters = statements.update_flags()..=statement.parameter_count();
                for (parameter, flag) in parameters.zip(&self.changed) {
                    statement.raw_bind_parameter(parameter, flag)?;
                }
                statement
            }
            None => work.prepared[MAX_FORMS + 1]
                .insert(connection.prepare_cached(&statements.update(&self.changed))?),
        };
        for column in (0..self.changed.len()).filter(|&column| self.changed[column]) {
            let value = work.changes.get(entry.row, column);
            work.binder.store(statement, column + 1, column, value)?;
        }
        let (first, identity) = (statements.update_identity(), &statements.identity);
        (work.binder).store_columns(statement, first, identity, work.changes, entry.old)?;
        check_count(statement.raw_execute()?, work.must_exist)
    }

    /// Updates rows by an upsert, the one statement that takes many rows and keeps its cursor.
    fn update_neighbours(
        &mut self,
        work: &mut Work<'_>,
        form: usize,
        rows: &[Entry],
    ) -> Result<()> {
        let changed = (0..self.changed.len()).filter(|&column| self.changed[column]);
        let columns: Vec<usize> = work
            .statements
            .identity
            .iter()
            .copied()
            .chain(changed)
            .collect();
        let sql = (self.forms[form].neighbours)
            .get_or_insert_with(|| work.statements.update_many(&columns, NEIGHBOURS));
        let statement = ready(&mut work.prepared_neighbours[form], work.connection, sql)?;
        for (entry, first) in rows.iter().zip((1..).step_by(columns.len())) {
            (work.binder).store_columns(statement, first, &columns, work.changes, entry.row)?;
        }
        // A row that is missing gets inserted, which shows here and undoes the transaction.
        let last_inserted = work.connection.last_insert_rowid();
        statement.raw_execute()?;
        let all_were_there = work.connection.last_insert_rowid() == last_inserted;
        check_count(all_were_there.into(), true)
    }

    /// The form of changes that [`Self::update_neighbours`] can take.
    fn shared_form(&mut self, work: &Work<'_>, entries: &[Entry]) -> Option<usize> {
        let (key, changes) = (work.statements.identity[0], work.changes);
        let rowid = |entry: &Entry| match changes.get(entry.row, key) {
            Value::Integer(rowid) if entry.old == entry.row => Some(rowid),
            _ => None,
        };
        let (first, last) = (&entries[0], entries.get(NEIGHBOURS - 1)?);
        if rowid(first)?.abs_diff(rowid(last)?) > NEIGHBOURHOOD {
            return None;
        }
        let form = self.form_of(work, first)?;
        // Were the last row inserted among these, its being inserted again would not show.
        let last_inserted = work.connection.last_insert_rowid();
        let is_alike = |entry: &Entry| {
            let mut columns = self.changed.iter().enumerate();
            rowid(entry).is_some_and(|rowid| rowid != last_inserted)
                && columns.all(|(c, &changed)| c == key || is_set(changes, entry, c) == changed)
        };
        let columns = self.changed.iter().filter(|&&changed| changed).count();
        ((1..=MAX_NEIGHBOUR_COLUMNS).contains(&columns) && entries.iter().all(is_alike))
            .then_some(form)
    }

    /// Works out `changed`, and gives its place among the forms if it has or gets one.
    fn form_of(&mut self, work: &Work<'_>, entry: &Entry) -> Option<usize> {
        let columns = 0..entry.row.columns();
        self.changed.clear();
        (self.changed).extend(columns.map(|column| is_set(work.changes, entry, column)));
        if entry.old == entry.row {
            (work.statements.identity.iter()).for_each(|&column| self.changed[column] = false);
        }
        let known = self.forms.iter().position(|f| f.changed == self.changed);
        if known.is_none() && self.forms.len() < MAX_FORMS {
            self.forms.push(Form {
                changed: self.changed.clone(),
                one: work.statements.update(&self.changed),
                neighbours: None,
            });
            return Some(self.forms.len() - 1);
        }
        known
    }
}

#[inline]
fn is_set(changes: &Changes, entry: &Entry, column: usize) -> bool {
    !matches!(changes.get(entry.row, column), Value::Unchanged)
}
