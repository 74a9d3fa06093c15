//! Makes the target's tables fit a table's definition, in place where that can be done.

use super::without_scan::START_OVER;
use super::{Ending, Feed};
use crate::schema::alter::{alterations, keep_names, loose_alterations};
use crate::target::{Alteration, Claim, HeldTable, Setup, Stand, Standing, cannot_go_on_with};
use crate::{Error, ErrorKind, Event, Kind, Reason, Result, Schema, Value, cited};

impl Feed<'_> {
    /// Tells whether changes under these schemas can be applied now.
    pub(super) fn follow_definition(&mut self, index: usize, schemas: &[Schema]) -> Result<bool> {
        if !self.tables.served(index).loads {
            return self.extend(index, schemas);
        } else if self.tables.kind(index) == Kind::Copy {
            return self.reload(index, Reason::Stale).map(|()| false);
        }
        let table = &self.tables.all[index];
        // The transaction would be read again, and begin with the older definition.
        let is_too_late = self.may_only_add(index);
        match self.in_place(index, schemas) {
            Some(setups) if setups.is_empty() || !is_too_late => {
                Ok(self.set_up_tables(index, setups))
            }
            _ => self.reload(index, table.reason_to_load()).map(|()| false),
        }
    }

    pub(super) fn has_changed_in_transaction(&self, index: usize) -> bool {
        self.transaction.changes_target && self.tables.all[index].changed_in == Some(self.position)
    }

    /// What makes the target's tables fit these schemas. `None` means that only a load does.
    pub(super) fn in_place(&self, index: usize, schemas: &[Schema]) -> Option<Vec<Setup>> {
        let held = self.tables.all[index].held.iter();
        let held: Vec<&HeldTable> = held.filter(|held| held.current).collect();
        let mut setups = Vec::new();
        for schema in schemas {
            let shape = &held.iter().find(|held| held.name == schema.name)?.shape;
            if *shape == schema.shape() {
                continue;
            } else if shape.has_changes_only() {
                return None;
            }
            let steps = alterations(shape, schema)?;
            // Only a database locks a table to alter it. Under another host a writer may still have
            // an older definition, which lacks a column that is not gone.
            if schema.hints.number.is_none() && steps.iter().any(is_drop) {
                return None;
            }
            setups.push(Setup::Alter(self.claim(index, schema), steps));
        }
        (held.len() == schemas.len()).then_some(setups)
    }

    /// Creates or alters a table's target tables, and tells whether the transaction can go on.
    ///
    /// Where DDL commits, it cannot follow the transaction's first write. The session then ends, the
    /// DDL is done, and the next session reads the transaction again.
    pub(super) fn set_up_tables(&mut self, index: usize, mut setups: Vec<Setup>) -> bool {
        if setups.is_empty() {
            return true;
        }
        let events = Vec::from_iter(setups.iter().filter_map(event));
        // A table that is made or altered would otherwise pass for current.
        if let Some(position) = self.backlog.marked.or(self.tables.all[index].position()) {
            let tables = setups.iter().filter_map(|setup| match setup {
                Setup::Replace(claim) | Setup::Alter(claim, _) => Some(claim.schema.name.clone()),
                _ => None,
            });
            setups.push(Setup::Stand(Stand {
                tables: tables.collect(),
                from: None,
                to: Some(Standing::Behind(position)),
            }));
        }
        if self.is_too_late_for_ddl() {
            self.ending = Some(Ending::SetUpFirst(setups, events));
            return false;
        }
        // They were found to fit the columns that the target had.
        self.tables.all[index].versions.clear();
        for setup in setups {
            if let Setup::Replace(claim) | Setup::Alter(claim, _) = &setup {
                self.tables.hold(index, &claim.schema);
            }
            self.set_up(setup);
        }
        (events.into_iter()).for_each(|event| self.outbox.report_at_commit(event));
        self.show(index);
        true
    }

    fn is_too_late_for_ddl(&self) -> bool {
        let has_written = self.transaction.changes_target || self.correction_due_by.is_some();
        !self.session.abilities.transactional_ddl && has_written
    }

    /// Without scans, a definition may add columns or child tables and rename columns. It may also
    /// lack some, as an older one does.
    fn extend(&mut self, index: usize, schemas: &[Schema]) -> Result<bool> {
        if let Some((rival, contested)) = self.tables.rival(index, schemas) {
            return Err(self.tables.collision(rival, index, contested));
        }
        let setups = schemas
            .iter()
            .filter_map(|schema| self.extension(index, schema));
        match setups.collect() {
            Ok(setups) => Ok(self.set_up_tables(index, setups)),
            Err(conflict) if !self.may_start_over(index) => Err(conflict),
            Err(_) => {
                self.start_over(index, Reason::Redefined)?;
                self.extend(index, schemas)
            }
        }
    }

    /// `None` if the target's table will do as it is.
    fn extension(&self, index: usize, schema: &Schema) -> Option<Result<Setup>> {
        let mut claim = self.claim(index, schema);
        let is_its = |held: &HeldTable| held.current && held.name == schema.name;
        let is_current = self.tables.all[index].held.iter().any(is_its);
        let earlier = self.tables.earlier(index, &schema.name);
        let Some(held) =
            earlier.filter(|it| is_current || claim.keeps_rows() && it.shape.role().is_mirror())
        else {
            return Some(Ok(Setup::Replace(claim)));
        };
        if claim.schema.hints.changes_only {
            return self.extension_for_changes(index, claim, held, is_current);
        }
        let new = held.shape.first_lack(&schema.shape())?;
        default_to_null(&mut claim.schema);
        let steps = alterations(&held.shape, &claim.schema);
        match steps.filter(|steps| self.are_possible(index, steps)) {
            Some(steps) => Some(Ok(Setup::Alter(claim, steps))),
            None => Some(Err(self.conflict(held, schema, &new))),
        }
    }

    /// Such a table is not exact anyway, so it goes on wherever the changes can find their rows.
    fn extension_for_changes(
        &self,
        index: usize,
        mut claim: Claim,
        held: &HeldTable,
        is_current: bool,
    ) -> Option<Result<Setup>> {
        let schema = &mut claim.schema;
        let is_its_own = is_current && held.shape.has_changes_only();
        if is_its_own && held.shape.first_lack(&schema.shape()).is_none() {
            return None;
        }
        // One that takes no rows can wait for a later definition.
        let is_spared = !schema.hints.role.is_mirror() && self.spares_state_tables(index);
        if is_its_own && is_spared && self.is_too_late_for_ddl() {
            return None;
        }
        default_to_null(schema);
        // The rowids of a table that was not kept up may have been renumbered.
        let can_find_rows = is_current || !held.shape.has_rowid();
        // A number, where there is one, is compared anyway and outlasts a rename.
        let is_same_table =
            held.source_table == claim.source_table || held.shape.number().is_some();
        let steps = loose_alterations(&held.shape, schema, is_same_table);
        let steps = steps.filter(|steps| can_find_rows && self.are_possible(index, steps));
        Some(match steps {
            // Read again, the transaction would begin by storing its older definition.
            Some(steps) if steps.is_empty() && is_its_own && self.is_too_late_for_ddl() => {
                return None;
            }
            Some(steps) => Ok(Setup::Alter(claim, steps)),
            // The target knows whether it is still there, and empties no such mirror.
            None if !is_current || !schema.hints.role.is_mirror() => Ok(Setup::Replace(claim)),
            None if self.has_changed_in_transaction(index) => Err(cannot_go_on_with(&schema.name)
                .with_next_step(
                    "one transaction wrote rows under both definitions, so no table can take it. \
                     If only a column's type has changed, leave that out with `exclude`. Or else \
                     drop the table, stop the request, and run tapline queue delete and reload",
                )),
            None => Err(cannot_go_on_with(&schema.name)),
        })
    }

    /// Where DDL commits, a transaction that has written to a table cannot rename its columns. For a
    /// request for changes it goes on under the old names, and they are renamed after it.
    pub(super) fn under_held_names(&self, index: usize, schemas: &[Schema]) -> Option<Vec<Schema>> {
        if self.tables.kind(index) != Kind::Changes || !self.may_only_add(index) {
            return None;
        }
        let (mut schemas, mut differs) = (schemas.to_vec(), false);
        for schema in &mut schemas {
            if let Some(held) = self.tables.earlier(index, &schema.name) {
                differs |= keep_names(&held.shape, schema);
            }
        }
        differs.then_some(schemas)
    }

    /// Between two transactions.
    pub(super) fn finish_renaming(&mut self) -> Result<()> {
        for index in std::mem::take(&mut self.awaiting_renames) {
            let versions = std::mem::take(&mut self.tables.all[index].versions);
            if let Some(in_use) = versions.last()
                && self.commit_now()
            {
                self.adopt(index, &in_use.definition, true)?;
            }
        }
        Ok(())
    }

    /// A definition that the transaction has used must fit when that is read again.
    fn may_only_add(&self, index: usize) -> bool {
        !self.session.abilities.transactional_ddl && self.has_changed_in_transaction(index)
    }

    fn are_possible(&self, index: usize, steps: &[Alteration]) -> bool {
        let only_adds = self.may_only_add(index);
        let is_possible = |step: &Alteration| match step {
            Alteration::Add(_) => true,
            Alteration::Rename { .. } => !only_adds,
            Alteration::Drop(_) => false,
        };
        steps.iter().all(is_possible)
    }

    fn conflict(&self, held: &HeldTable, schema: &Schema, new: &str) -> Error {
        let old = schema.shape().first_lack(&held.shape).unwrap_or_default();
        let (name, position) = (&schema.name, self.position);
        let message = format!(
            "the definition of {} changes at {position} in a way that its rows cannot follow: \
             the target has `{old}`, and the source `{new}`",
            cited(name)
        );
        Error::new(ErrorKind::Mismatch, message).with_next_step(START_OVER)
    }
}

/// For the old rows, where the source does not tell what they have.
fn default_to_null(schema: &mut Schema) {
    let columns = schema.columns.iter_mut();
    let unknown = columns.filter(|column| column.default == Value::Unchanged);
    unknown.for_each(|column| column.default = Value::Null);
}

fn is_drop(step: &Alteration) -> bool {
    matches!(step, Alteration::Drop(_))
}

fn event(setup: &Setup) -> Option<Event> {
    let Setup::Alter(claim, steps) = setup else {
        return None;
    };
    let describe = |step: &Alteration| match step {
        Alteration::Add(column) => format!("added {}", cited(&claim.schema.columns[*column].name)),
        Alteration::Rename { from, to } => format!("renamed {} to {}", cited(from), cited(to)),
        Alteration::Drop(name) => format!("dropped {}", cited(name)),
    };
    let is_hidden = matches!(claim.schema.hints.role, crate::Role::State { .. });
    (!steps.is_empty() && !is_hidden).then(|| Event::Altered {
        table: claim.schema.name.clone(),
        change: Vec::from_iter(steps.iter().map(describe)).join(", "),
    })
}
