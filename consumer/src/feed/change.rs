//! Takes one change from the journal to the rows of its target tables.

use std::sync::Arc;

use tapline::{Change, Operation, Table};

use super::Feed;
use super::tables::{State, Version};
use crate::decode::decoder;
use crate::{Event, Reason, Result};

impl Feed<'_> {
    #[inline]
    pub(super) fn change(&mut self, change: &Change<'_>) -> Result<()> {
        self.transaction.changes_source = true;
        let index = self.tables.index(&change.table.name);
        // It may be renamed back before anybody looks, and would then lack this change.
        if self.offers_scan
            && let Some(other) = self.tables.renamed_from(index, change.table.number)
        {
            self.reload(other, Reason::Redefined)?;
        }
        if change.operation == Operation::Reload {
            self.pass_on_advice(index, change.table);
        }
        let table = &self.tables.all[index];
        if table.state != State::Replicating {
            return Ok(());
        }
        if change.operation == Operation::Reload {
            return self.reload(index, Reason::of_reload(change.table));
        }
        let in_use = table.versions.last();
        if !in_use.is_some_and(|version| Arc::ptr_eq(&version.definition, change.table))
            && !self.adopt(index, change.table)?
        {
            return Ok(());
        }
        let table = &mut self.tables.all[index];
        table.changed_in = Some(self.position);
        let tally = &mut self.outbox.tally;
        match change.operation {
            Operation::Insert => tally.inserts += 1,
            Operation::Update => tally.updates += 1,
            Operation::Delete => tally.deletes += 1,
            Operation::Truncate => {}
            Operation::Reload | Operation::Define => return Ok(()),
        }
        tally.tables.count(table.slot, change.operation);
        self.transaction.changes_target = true;
        match table.unreadable.is_empty() {
            true => self.decode(index, change, self.settings.certainty),
            false => self.change_among_unreadable(index, change),
        }
    }

    /// Says, once for each table, what the host knows would spare its reloads.
    #[cold]
    fn pass_on_advice(&mut self, index: usize, definition: &Table) {
        let table = &mut self.tables.all[index];
        if let Some(statement) = definition.attribute("advice").map(str::to_owned)
            && table.state != State::Ignored
            && !std::mem::replace(&mut table.is_advised, true)
        {
            let table = table.name.clone();
            self.progress.report(Event::Advice { table, statement });
        }
    }

    /// Makes a definition the one in use, and tells whether its changes can be applied now.
    #[cold]
    pub(super) fn adopt(&mut self, index: usize, definition: &Arc<Table>) -> Result<bool> {
        let versions = &mut self.tables.all[index].versions;
        if !versions.is_empty() {
            // The planner takes the same table under two definitions for two tables.
            self.outbox.barrier();
        }
        if let Some(known) = versions.iter().position(|v| v.definition == *definition) {
            let mut version = versions.remove(known);
            version.definition = Arc::clone(definition);
            versions.push(version);
            return Ok(true);
        }
        let decoder = decoder(definition, self.tables.wishes(index))?;
        let schemas = decoder.schemas();
        if !self.follow_definition(index, schemas)? {
            return Ok(false);
        }
        let destinations = schemas.iter().map(|s| self.session.destination(s, None));
        let first_table = self.outbox.add_tables(destinations.collect());
        self.tables.all[index].versions.push(Version {
            definition: Arc::clone(definition),
            decoder,
            first_table,
        });
        Ok(true)
    }
}
