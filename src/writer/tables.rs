//! Which definition a table's number means to a writer.

use std::collections::BTreeMap;

use super::Writer;
use crate::error::fail;
use crate::journal::Core;
use crate::{Definition, Result};

const RECENT: usize = 16;

#[derive(Default)]
pub struct Tables {
    /// What the open transaction has defined, in order, and the last of those for each number.
    defined: Vec<Definition>,
    own: BTreeMap<u32, Definition>,
    /// Current definitions that a prepare has withdrawn.
    replaced: Vec<Definition>,
    recent: [Option<Definition>; RECENT],
    recent_version: u64,
}

impl Writer {
    /// The table's definition in this transaction. It is an error in a change if there is none.
    #[inline(always)]
    pub(crate) fn definition(&mut self, number: u32) -> Result<Definition> {
        let core = &self.journal.core;
        core.check_process()?;
        match self.tables.recent[number as usize % RECENT] {
            Some(recent)
                if recent.number == number
                    && self.tables.recent_version == core.catalog_version() =>
            {
                Ok(recent)
            }
            _ => self.tables.look_up(core, number),
        }
    }
}

impl Tables {
    #[cold]
    fn look_up(&mut self, core: &Core, number: u32) -> Result<Definition> {
        let version = core.catalog_version();
        if self.recent_version != version {
            (self.recent, self.recent_version) = (Default::default(), version);
        }
        let found = match self.own.get(&number) {
            Some(own) => Some(*own),
            None => core.current_definition(number)?,
        };
        let Some(definition) = found else {
            fail!(
                UnknownTable,
                "table {number} is not defined in this journal"
            );
        };
        self.recent[number as usize % RECENT] = found;
        Ok(definition)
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

    pub fn reset(&mut self) {
        self.keep_defined(0);
        self.replaced.clear();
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
