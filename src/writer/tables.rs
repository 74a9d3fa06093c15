//! Which definition a table's number means to a writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Writer;
use crate::error::fail;
use crate::journal::Core;
use crate::journal::capture::Uncaptured;
use crate::journal::catalog::Unsynced;
use crate::sys::os::Uncancellable;
use crate::{Definition, Result, Table};

const RECENT: usize = 16;

#[derive(Default)]
pub struct Tables {
    /// What the open transaction has defined, in order, and the last of those for each number.
    defined: Vec<Definition>,
    own: BTreeMap<u32, Definition>,
    /// Current definitions that a prepare has withdrawn.
    replaced: Vec<Definition>,
    unsynced: Unsynced,
    recent: [Option<Definition>; RECENT],
    recent_version: u64,
    uncaptured: Option<Arc<Uncaptured>>,
    /// `uncaptured` holds some table.
    skips_any: bool,
    /// The open transaction has passed over a change to an uncaptured table.
    pub has_skipped: bool,
    /// Tables whose capture was turned on after that.
    resumed: BTreeSet<u32>,
}

impl Writer {
    /// Passes over a change if it can tell, without any call, that the table is not captured.
    #[inline(always)]
    pub(crate) fn passes_over(&mut self, number: u32) -> bool {
        let (core, tables) = (&self.journal.core, &mut self.tables);
        let passes = tables.skips_any
            && (tables.uncaptured.as_ref()).is_some_and(|it| it.is_in_bitmap(number))
            && !core.is_inherited()
            && tables.recent_version == core.catalog_version();
        if passes {
            tables.has_skipped = true;
        }
        passes
    }

    /// The table's definition in this transaction, or `None` if the change is to be passed over.
    #[inline(always)]
    pub(crate) fn definition(&mut self, number: u32) -> Result<Option<Definition>> {
        let (core, tables) = (&self.journal.core, &mut self.tables);
        core.check_process()?;
        if tables.recent_version == core.catalog_version() {
            if let Some(recent) = tables.recent[number as usize % RECENT]
                && recent.number == number
            {
                return Ok(Some(recent));
            }
            if tables.skips(number) {
                return Ok(None);
            }
        }
        tables.look_up(core, number)
    }

    /// Stores a definition and makes it current. All of a transaction's share one sync of their folder.
    pub(crate) fn define_table(&mut self, table: &Table) -> Result<()> {
        let definition = (self.journal.core).store_to_define(table, &mut self.tables.unsynced)?;
        self.define(definition)
    }

    /// A scan that followed the return of capture cannot have shown what this transaction did
    /// before that, so the table must be reloaded once more.
    pub(super) fn reload_resumed_tables(&mut self) -> Result<()> {
        if !self.tables.has_skipped {
            return Ok(());
        }
        self.tables.refresh(&self.journal.core)?;
        // They stay owed until the transaction ends, since a savepoint may undo these reloads.
        for number in self.tables.resumed.clone() {
            if let Some(definition) = self.journal.core.current_definition(number)? {
                self.reload(definition)?;
            }
        }
        Ok(())
    }
}

impl Tables {
    #[inline(always)]
    fn skips(&mut self, number: u32) -> bool {
        let skips = (self.uncaptured.as_ref()).is_some_and(|tables| tables.contains(number));
        if skips {
            self.has_skipped = true;
        }
        skips
    }

    /// Whether capture may have returned since the reloads were added.
    pub fn may_owe_more_reloads(&self, core: &Core) -> bool {
        self.has_skipped && self.recent_version != core.catalog_version()
    }

    fn is_fresh(&self, core: &Core) -> bool {
        self.uncaptured.is_some() && self.recent_version == core.catalog_version()
    }

    fn refresh(&mut self, core: &Core) -> Result<()> {
        if self.is_fresh(core) {
            return Ok(());
        }
        let now = core.uncaptured()?;
        if let Some(before) = self.uncaptured.as_ref().filter(|_| self.has_skipped) {
            self.resumed.extend(before.numbers.difference(&now.numbers));
        }
        (self.recent, self.recent_version) = (Default::default(), now.version);
        self.skips_any = !now.numbers.is_empty();
        self.uncaptured = Some(now);
        Ok(())
    }

    /// Out of line, so that a change to a recent or an uncaptured table pays nothing for it.
    #[cold]
    #[inline(never)]
    fn look_up(&mut self, core: &Core, number: u32) -> Result<Option<Definition>> {
        if self.own.is_empty()
            && self.is_fresh(core)
            && !self.skips(number)
            && let Some(known) = core.known.peek(number, self.recent_version)
        {
            self.recent[number as usize % RECENT] = Some(known);
            return Ok(Some(known));
        }
        let _uncancellable = Uncancellable::new();
        self.refresh(core)?;
        if self.skips(number) {
            return Ok(None);
        }
        let found = match self.own.get(&number) {
            Some(own) => Some(*own),
            None => {
                // Or every look-up until the transaction ends would sync in its stead.
                self.sync_definitions(core)?;
                core.current_definition(number)?
            }
        };
        if found.is_none() {
            fail!(
                UnknownTable,
                "table {number} is not defined in this journal"
            );
        }
        self.recent[number as usize % RECENT] = found;
        Ok(found)
    }

    #[inline]
    pub fn defined(&self) -> usize {
        self.defined.len()
    }

    pub fn define(&mut self, definition: Definition) {
        self.defined.push(definition);
        self.own.insert(definition.number, definition);
        self.recent = Default::default();
    }

    /// Comes before any frame that may name what the transaction has defined.
    pub fn sync_definitions(&mut self, core: &Core) -> Result<()> {
        core.sync_definitions(&mut self.unsynced)
    }

    pub fn keep_defined(&mut self, count: usize) {
        if count < self.defined.len() {
            self.defined.truncate(count);
            self.own = self
                .defined
                .iter()
                .map(|definition| (definition.number, *definition))
                .collect();
            self.recent = Default::default();
        }
    }

    /// If the writer dies now, nobody can tell which definition is the table's. Then it is better
    /// to have none, so that the host must define the table again.
    pub fn withdraw_replaced(&mut self, core: &Core) -> Result<()> {
        if self.own.is_empty() && self.replaced.is_empty() {
            return Ok(());
        }
        self.restore_replaced(core);
        for own in self.own.values() {
            self.replaced.extend(
                core.current_definition(own.number)?
                    .filter(|current| current != own),
            );
        }
        if self.replaced.is_empty() {
            Ok(())
        } else {
            core.withdraw(&self.replaced)
        }
    }

    pub fn restore_replaced(&mut self, core: &Core) {
        make_current(core, &std::mem::take(&mut self.replaced));
    }

    pub fn commit(&mut self, core: &Core) {
        if !self.own.is_empty() {
            let is_new = |own: &Definition| {
                !core
                    .current_definition(own.number)
                    .is_ok_and(|current| current == Some(*own))
            };
            make_current(
                core,
                &self
                    .own
                    .values()
                    .copied()
                    .filter(is_new)
                    .collect::<Vec<_>>(),
            );
        }
    }

    pub fn reset(&mut self, core: &Core) {
        // Until then, whoever stores a definition has to sync for this writer.
        (self.sync_definitions(core)).unwrap_or_else(|error| log::warn!("{error}"));
        self.keep_defined(0);
        self.replaced.clear();
        if std::mem::take(&mut self.has_skipped) {
            self.resumed.clear();
        }
    }
}

/// The transaction has ended by now, so a failure cannot be the caller's status.
fn make_current(core: &Core, definitions: &[Definition]) {
    if !definitions.is_empty()
        && let Err(error) = core.make_current(definitions)
    {
        log::error!("{error}; define the tables again");
        let _ = core.withdraw(definitions);
    }
}
