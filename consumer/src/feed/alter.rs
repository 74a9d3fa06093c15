//! Makes the target's tables fit a table's definition, in place where that can be done.

use super::without_scan::START_OVER;
use super::{Ending, Feed};
use crate::schema::alter::alterations;
use crate::target::{Alteration, HeldTable, Setup, Stand, Standing};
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
        let is_too_late =
            !self.session.abilities.transactional_ddl && self.has_changed_in_transaction(index);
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
        let has_written = self.transaction.changes_target || self.correction_due_by.is_some();
        if !self.session.abilities.transactional_ddl && has_written {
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
        let (mut held, mut claim) = (
            self.tables.all[index].held.iter(),
            self.claim(index, schema),
        );
        let Some(held) = held.find(|held| held.current && held.name == schema.name) else {
            return Some(Ok(Setup::Replace(claim)));
        };
        let Some(new) = held.shape.first_lack(&schema.shape()) else {
            // The target must remember that it can no longer be taken for exact.
            let is_news = claim.schema.hints.changes_only && !held.shape.has_changes_only();
            let fits = || alterations(&held.shape, schema).is_some_and(|steps| steps.is_empty());
            return (is_news && fits()).then(|| Ok(Setup::Alter(claim, Vec::new())));
        };
        let columns = claim.schema.columns.iter_mut();
        columns
            .filter(|column| column.default == Value::Unchanged)
            .for_each(|column| column.default = Value::Null);
        let steps = alterations(&held.shape, &claim.schema);
        // A definition that the transaction has used must fit when that is read again.
        let only_adds =
            !self.session.abilities.transactional_ddl && self.has_changed_in_transaction(index);
        let is_possible = |step: &Alteration| match step {
            Alteration::Add(_) => true,
            Alteration::Rename { .. } => !only_adds,
            Alteration::Drop(_) => false,
        };
        if let Some(steps) = steps.filter(|steps| steps.iter().all(is_possible)) {
            return Some(Ok(Setup::Alter(claim, steps)));
        }
        let old = schema.shape().first_lack(&held.shape).unwrap_or_default();
        let (name, position) = (&schema.name, self.position);
        let message = format!(
            "the definition of {} changes at {position} in a way that its rows cannot follow: \
             the target has `{old}`, and the source `{new}`",
            cited(name)
        );
        Some(Err(
            Error::new(ErrorKind::Mismatch, message).with_next_step(START_OVER)
        ))
    }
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
