//! Takes one change from the journal to the rows of its target tables.

use std::sync::Arc;

use tapline::{Change, Layout, Operation, Table};

use super::tables::Version;
use super::{Feed, Outbox};
use crate::changes::Certainty;
use crate::decode::decoder;
use crate::{Action, Error, ErrorKind, Reason, Result};

impl Feed {
    #[inline]
    pub(super) fn change(&mut self, change: &Change<'_>) -> Result<()> {
        self.transaction.changes_source = true;
        let index = self.tables.index(&change.table.name);
        // It may be renamed back before anybody looks, and would then lack this change.
        if self.offers_scan
            && let Some(other) = self.tables.renamed_from(index, change.table.number)
            && self.tables.all[other]
                .certainty(self.position, Certainty::Exact)
                .is_some()
        {
            self.reload(other, Reason::Redefined)?;
        }
        let table = &self.tables.all[index];
        let Some(certainty) = table.certainty(self.position, self.settings.certainty) else {
            return Ok(());
        };
        if change.operation == Operation::Reload {
            return self.reload(index, Reason::Requested);
        }
        let in_use = table.versions.last();
        if !in_use.is_some_and(|version| Arc::ptr_eq(&version.definition, change.table))
            && !self.adopt(index, change.table)?
        {
            return Ok(());
        }
        let version = self.tables.all[index].versions.last_mut();
        let version = version.expect("adopted above");
        decode(version, change, certainty, &mut self.outbox)
            .map_err(|error| error.at(format_args!("in the transaction at {}", self.position)))?;
        self.transaction.changes_target |= change.operation != Operation::Define;
        if certainty == Certainty::MayHave && std::mem::take(&mut self.outbox.changes().spoils_scan)
        {
            return self.reload(index, Reason::ChangedDuringScan);
        }
        Ok(())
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
        let decoder = decoder(definition)?;
        let schemas = decoder.schemas();
        if !self.offers_scan {
            self.alter_in_place(index, schemas)?;
        } else if !self.tables.all[index].holds(schemas) {
            let reason = self.tables.all[index].reason_to_load();
            return self.reload(index, reason).map(|()| false);
        }
        let first_table = self.add_tables(schemas);
        self.tables.all[index].versions.push(Version {
            definition: Arc::clone(definition),
            decoder,
            first_table,
        });
        Ok(true)
    }
}

#[inline]
fn decode(
    version: &mut Version,
    change: &Change<'_>,
    certainty: Certainty,
    outbox: &mut Outbox,
) -> Result<()> {
    let tally = &mut outbox.tally;
    match change.operation {
        Operation::Insert => tally.inserts += 1,
        Operation::Update => tally.updates += 1,
        Operation::Delete => tally.deletes += 1,
        _ => {}
    }
    let (decoder, isn, out) = (&mut version.decoder, change.isn, outbox.changes());
    out.route(version.first_table, certainty);
    // A record's before image says which child rows the target has only if the target is exact.
    let by_isn = certainty != Certainty::Exact && matches!(change.table.layout, Layout::Fdt { .. });
    let before = change.before.filter(|_| !by_isn);
    let after = || {
        let message = || format!("a change to {:?} has no after image", change.table.name);
        (change.after).ok_or_else(|| Error::new(ErrorKind::Record, message()))
    };
    let first_row = out.entries.len();
    match change.operation {
        Operation::Insert if by_isn && certainty == Certainty::MayHave => {
            decoder.update(isn, None, after()?, out)?;
        }
        Operation::Insert => decoder.insert(isn, after()?, out)?,
        Operation::Update => decoder.update(isn, before, after()?, out)?,
        Operation::Delete => decoder.delete(isn, before, out)?,
        Operation::Truncate => {
            let nothing = out.row(0);
            (0..decoder.schemas().len()).for_each(|t| out.emit(t, Action::Truncate, nothing));
        }
        Operation::Reload | Operation::Define => {}
    }
    // Without a key, nothing tells whether a scanned row already shows this change.
    if certainty == Certainty::MayHave && out.entries.len() > first_row {
        out.spoils_scan |= decoder.schemas().iter().any(|schema| schema.key.is_empty());
    }
    Ok(())
}
