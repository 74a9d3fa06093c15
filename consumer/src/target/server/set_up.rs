//! Changes to a table as a whole, in the order of the source's changes.

use super::catalog::{Record, state};
use super::dialect::{Change, Existing, Place, Server};
use super::fit::{Judgement, Verdict};
use super::session::{Deferred, Session};
use super::widen::refusal;
use crate::schema::form::Form;
use crate::sequence::Sequence;
use crate::target::refusal::{cannot_go_on_with, tables_changed};
use crate::target::{Alteration, Claim, Setup, Stand};
use crate::{Result, Shape};

const TABLES_PER_STATEMENT: usize = 500;

impl<S: Server> Session<S> {
    pub(super) fn set_up(&mut self, setup: &Setup) -> Result<()> {
        let name = match setup {
            Setup::Replace(claim) => return self.replace(claim).map(drop),
            Setup::Alter(claim, alterations) => return self.alter(claim, alterations),
            Setup::Stand(stand) => return self.defer(Deferred::Stand(stand.clone())),
            Setup::Relabel(held) => &held.name,
            Setup::Empty(name) | Setup::Abandon(name) => name,
        };
        let source = self.source_id();
        let Some(mut record) = self.record(name)?.filter(|record| record.source == source) else {
            return Ok(());
        };
        match setup {
            Setup::Relabel(held) => {
                (record.request, record.shape) = (held.request.clone(), held.shape.clone());
            }
            _ => (record.current, record.standing) = (false, None),
        }
        if matches!(setup, Setup::Empty(_))
            && let Some((place, _, Some(_))) = self.locate(&record.place)?
        {
            self.server.gather(&place)?;
            let emptying = self.emptying(&place)?;
            self.defer(Deferred::Statement(emptying))?;
            record.current = true;
        }
        self.defer(Deferred::Record(Box::new(record)))
    }

    /// The commit's own condition keeps a second consumer out, so `from` is not looked at.
    pub(super) fn stand(&mut self, stand: &Stand) -> Result<()> {
        let (state, source) = (state(stand.to.as_ref()), self.source_id());
        for tables in stand.tables.chunks(TABLES_PER_STATEMENT) {
            let ids = Vec::from_iter(tables.iter().map(|name| self.server.fold_table(name)));
            let update = format!(
                "UPDATE {{tables}} SET state = ? WHERE source = ? AND state <> 'stale' AND id IN ({})",
                vec!["?"; ids.len()].join(", ")
            );
            let parameters = [&state, &source].into_iter().chain(&ids);
            self.change(&update, &Vec::from_iter(parameters.map(String::as_str)))?;
        }
        Ok(())
    }

    /// Each is a transaction of its own, since a server has room for only so many locks.
    pub(super) fn advance_sequence(&mut self, sequence: &Sequence) -> Result<()> {
        let mut own = Vec::new();
        for column in &sequence.columns {
            let record = self.record(&Place::from(column).full_name())?;
            own.extend(record.filter(|record| record.created).map(|_| column));
        }
        self.before_ddl()?;
        self.server.advance_sequence(sequence, &own)?;
        self.commit_plainly()
    }

    /// A load of no rows.
    fn replace(&mut self, claim: &Claim) -> Result<Shape> {
        if claim.keeps_rows()
            && let Judgement {
                verdict: Verdict::Refit(..),
                place,
                ..
            } = self.judge(claim)?
            && self.has_rows(&place)?
        {
            return Err(cannot_go_on_with(&claim.schema.name));
        }
        self.before_ddl()?;
        self.server.provide_for(&claim.schema)?;
        let stage = self.stage(claim)?;
        self.publish(claim, &stage)
    }

    fn alter(&mut self, claim: &Claim, alterations: &[Alteration]) -> Result<()> {
        let schema = &claim.schema;
        Self::check_schema(schema)?;
        let Some((place, existing, Some(mut record))) = self.locate(&Place::of(schema))? else {
            return match schema.hints.changes_only {
                true => self.replace(claim).map(drop),
                false => Err(tables_changed()),
            };
        };
        self.server.gather(&place)?;
        let (mut change, added) = net::<S>(alterations, &existing);
        let mut scratch = vec![String::new(); added.len()];
        for (&index, scratch) in added.iter().zip(&mut scratch) {
            let column = &schema.columns[index];
            let is_it = |name: &String| S::fold_column(name) == S::fold_column(&column.name);
            let is_freed = change
                .drop
                .iter()
                .chain(change.rename.iter().map(|(old, _)| old))
                .any(is_it);
            let found = existing.column::<S>(&column.name).filter(|_| !is_freed);
            let default = column.default;
            let mut definition = self.define(schema, index, None, default);
            if let Some(found) = found.filter(|_| definition.form != Form::Postgres) {
                definition.form = found.form.unwrap_or(definition.form);
                definition.type_name.clone_from(&found.type_name);
            }
            let value = definition.form.store(default, scratch);
            let value = value
                .ok_or_else(|| refusal(schema, &definition.name, &definition.type_name, default))?;
            match found {
                Some(found) if found.generated => {}
                Some(_) => change.assign.push((definition, value)),
                None => change.add.push((definition, value)),
            }
        }
        self.tables.retain(|_, (table, _)| table.place != place);
        // After a crash, the column may be one that this very step has added.
        if !claim.overwrite && record.before_ddl.is_empty() {
            for (column, _) in &change.assign {
                self.check_unused(&place, &existing, &column.name)?;
            }
        }
        if !change.is_empty() && self.note_ddl(&record, &existing)? {
            self.before_ddl()?;
            self.server.provide_for(schema)?;
            self.server.alter(&place, &change)?;
        }
        if S::DIALECT.abilities.transactional_ddl {
            let renamed = change
                .rename
                .into_iter()
                .map(|(old, new)| (schema.name.clone(), old, new));
            self.renamed.extend(renamed);
        }
        // A request for changes goes on with the rows of a table that was not kept up.
        if claim.schema.hints.changes_only {
            (record.current, record.standing) = (true, None);
        }
        record.shape = schema.shape();
        record.columns = self.fed_columns(schema);
        record.request.clone_from(&claim.request);
        record.source_table.clone_from(&claim.source_table);
        record.before_ddl.clear();
        self.defer(Deferred::Record(Box::new(record)))
    }

    /// Before DDL that commits by itself, notes how to tell after a crash whether it was done.
    /// `false`: it has been done.
    fn note_ddl(&mut self, record: &Record, existing: &Existing) -> Result<bool> {
        if S::DIALECT.abilities.transactional_ddl {
            return Ok(true);
        }
        let names: Vec<_> = existing.columns.iter().map(|column| &column.name).collect();
        let columns = serde_json::json!(names).to_string();
        // DDL that leaves the names as they were only drops and adds, which is safe to repeat.
        if !record.before_ddl.is_empty() {
            return Ok(record.before_ddl == columns);
        }
        let deferred = std::mem::take(&mut self.deferred);
        let stored = self.record(&record.place.full_name());
        self.deferred = deferred;
        let Some(mut stored) = stored? else {
            return Ok(true);
        };
        // The note has room for one step. After a second, a crash reloads the table.
        stored.current &= stored.before_ddl.is_empty();
        stored.before_ddl = columns;
        self.store(&stored).map(|()| true)
    }
}

/// The net effect of alterations, less what the user has done already, and the columns to add.
fn net<S: Server>(
    alterations: &[Alteration],
    existing: &Existing,
) -> (Change<'static>, Vec<usize>) {
    let (mut change, mut added) = (Change::default(), Vec::new());
    let first_name = |renames: &mut Vec<(String, String)>, name: &String| {
        let earlier = renames.iter().position(|(_, new)| new == name);
        earlier.map_or_else(|| name.clone(), |at| renames.remove(at).0)
    };
    for alteration in alterations {
        match alteration {
            Alteration::Add(column) => added.push(*column),
            Alteration::Drop(name) => change.drop.push(first_name(&mut change.rename, name)),
            Alteration::Rename { from, to } => {
                let from = first_name(&mut change.rename, from);
                change.rename.push((from, to.clone()));
            }
        }
    }
    change
        .drop
        .retain(|name| existing.column::<S>(name).is_some());
    change
        .rename
        .retain(|(old, new)| old != new && existing.column::<S>(old).is_some());
    (change, added)
}
