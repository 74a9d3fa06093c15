//! Takes one change from the journal to the rows of its target tables.

use std::sync::Arc;

use tapline::{Change, Operation, Table};

use super::Feed;
use super::tables::Version;
use crate::derived::Mark;
use crate::{ErrorKind, Event, Kind, Reason, Result};

impl Feed<'_> {
    /// Passes a change to each request in which its table stands just before it.
    #[inline]
    pub(super) fn take_change(&mut self, change: &Change<'_>) -> Result<()> {
        self.transaction.changes_source = true;
        self.records_read += 1;
        self.derived.stamp.sequence += u64::from(change.operation != Operation::Define);
        let source = self.tables.source(change.table);
        // It may be renamed back before anybody looks, and would then lack this change.
        if self.offers_scan
            && let Some(other) = self.tables.renamed_from(source, change.table.number)
        {
            self.reload_renamed(other)?;
        }
        if change.operation == Operation::Reload {
            self.pass_on_advice(source, change.table);
        }
        for place in 0..self.tables.sources[source].followed.len() {
            let index = self.tables.sources[source].followed[place];
            if self.tables.all[index].state == self.lane && self.ending.is_none() {
                self.change(index, change)?;
            }
        }
        if self.outbox.send_if_full() && self.outbox.is_closed() {
            self.ending = Some(super::Ending::Closed);
        }
        Ok(())
    }

    #[inline]
    fn change(&mut self, index: usize, change: &Change<'_>) -> Result<()> {
        if change.operation == Operation::Reload {
            return self.reload_for_host(index, change.table);
        } else if self.derived.is_wanted && self.tables.is_twin(index) {
            return (self.derive(index, change)).or_else(|error| self.miss(index, change, error));
        }
        let in_use = self.tables.all[index].versions.last();
        if !in_use.is_some_and(|version| Arc::ptr_eq(&version.definition, change.table))
            && !self.adopt_for(index, change)?
        {
            return Ok(());
        }
        let table = &mut self.tables.all[index];
        (table.changed_in, table.is_renamed) = (Some(self.position), false);
        if change.operation == Operation::Define {
            return Ok(());
        }
        self.outbox
            .counter
            .count(table.slot, change.operation, self.records_read);
        self.transaction.changes_target = true;
        let (is_readable, certainty) = (table.unreadable.is_empty(), table.certainty);
        let decode = |feed: &mut Self| match is_readable {
            true => feed.decode(index, change, certainty),
            false => feed.change_among_unreadable(index, change),
        };
        match self.spares_state_tables(index) {
            true => self.change_mirrors(index, decode),
            false => decode(self),
        }
    }

    #[cold]
    fn reload_for_host(&mut self, index: usize, definition: &Table) -> Result<()> {
        let is_new = self.tables.all[index].held.is_empty() && !self.tables.is_twin(index);
        if is_new && self.tables.kind(index) == Kind::Changes {
            self.go_on_without_first_rows(index);
            return Ok(());
        }
        // The changes under its new name need not tell of it again.
        self.tables.all[index].is_renamed |= definition.attribute("cause") == Some("renamed");
        self.reload(index, Reason::of_reload(definition))
    }

    #[cold]
    fn reload_renamed(&mut self, source: usize) -> Result<()> {
        for index in self.tables.sources[source].followed.clone() {
            let table = &self.tables.all[index];
            if table.state != self.lane || !table.is_current() || self.tables.is_twin(index) {
                continue;
            } else if self.tables.served(index).loads {
                self.ask_for_load(index, Reason::Redefined);
            } else if std::mem::replace(&mut self.tables.all[index].is_renamed, true) {
                continue;
            } else {
                self.go_on_without(index, Reason::Redefined)?;
            }
            if let Some(twin) = self.tables.counterpart(index) {
                self.mark_derived(twin, Mark::Gap);
            }
        }
        Ok(())
    }

    /// Says, once for each table, what the host knows would spare its reloads.
    #[cold]
    fn pass_on_advice(&mut self, source: usize, definition: &Table) {
        let table = &mut self.tables.sources[source];
        if let Some(statement) = definition.attribute("advice").map(str::to_owned)
            && !table.followed.is_empty()
            && !std::mem::replace(&mut table.is_advised, true)
        {
            let table = table.name.clone();
            self.progress.report(Event::Advice { table, statement });
        }
    }

    /// The same for a table whose updates tell too little for its mapping.
    pub(super) fn advise_whole_rows(&mut self, index: usize, definition: &Table) {
        if let Some(source) = self.tables.all[index].source {
            let mut advised = definition.clone();
            let statement = crate::map::whole_rows_advice(definition);
            advised
                .attributes
                .extend(statement.map(|it| ("advice".into(), it)));
            self.pass_on_advice(source, &advised);
        }
    }

    #[cold]
    fn adopt_for(&mut self, index: usize, change: &Change<'_>) -> Result<bool> {
        // Stopping here would keep the transaction's earlier rows from the one table that fits them.
        let can_wait = change.operation == Operation::Define
            && self.tables.kind(index) == Kind::Changes
            && self.has_changed_in_transaction(index);
        match self.adopt(index, change.table, change.after.is_some()) {
            Err(error) if can_wait && error.kind() == ErrorKind::Mismatch => Ok(false),
            adopted => adopted,
        }
    }

    /// Makes a definition the one in use, and tells whether its changes can be applied now.
    #[cold]
    pub(super) fn adopt(
        &mut self,
        index: usize,
        definition: &Arc<Table>,
        has_rows: bool,
    ) -> Result<bool> {
        if self.tables.is_twin(index) {
            return self.adopt_derived(index, definition);
        }
        let versions = &mut self.tables.all[index].versions;
        let known = versions.iter().position(|v| v.definition == *definition);
        // The planner takes the same table under two definitions for two tables.
        if !versions.is_empty() && known != Some(versions.len() - 1) {
            self.outbox.barrier();
        }
        if let Some(known) = known {
            let mut version = versions.remove(known);
            version.definition = Arc::clone(definition);
            versions.push(version);
            return Ok(true);
        }
        let decoder = self.tables.decoder(index, definition)?;
        let provisional = self.under_held_names(index, decoder.schemas());
        let schemas = provisional.as_deref().unwrap_or(decoder.schemas());
        let is_deferred = schemas.iter().all(|it| it.hints.defer_empty);
        let is_quiet = !has_rows && !self.tables.served(index).loads;
        if is_deferred && is_quiet && self.tables.all[index].held.is_empty() {
            return Ok(false);
        }
        if !self.follow_definition(index, schemas)? {
            return Ok(false);
        }
        if provisional.is_some() {
            self.awaiting_renames.push(index);
            self.must_reconcile = true;
        }
        let destinations = schemas.iter().map(|s| self.destination_for(index, s));
        let first_table = self.outbox.add_tables(destinations.collect());
        self.tables.all[index].versions.push(Version {
            definition: Arc::clone(definition),
            decoder,
            first_table,
        });
        Ok(true)
    }
}
