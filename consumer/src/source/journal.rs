//! `journal:DIR`: a host that is known by its journal alone.

mod partitions;
mod scan;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tapline::{Journal, Options, Table};

use super::control::{Switches, leave_out_disabled};
use super::{Scan, Source};
use crate::{Error, ErrorKind, Result, cited};
use scan::OrderedScan;

struct JournalSource {
    name: String,
    journal: Journal,
    /// These three are as of the opening.
    offers_scan: bool,
    catalog_version: u64,
    switches: Switches,
    /// The tables' numbers when they were last listed, by name.
    numbers: HashMap<String, u32>,
}

pub(crate) fn open(dir: &Path) -> Result<Box<dyn Source>> {
    let next_step = "name the folder that the host passes to tapline_open, once the host has run";
    let dir = dir.canonicalize().map_err(|error| {
        let message = format!("cannot open the journal {}: {error}", dir.display());
        Error::new(ErrorKind::Source, message).with_next_step(next_step)
    })?;
    let journal = Journal::open(&dir, &Options::default()).map_err(|error| match error.kind() {
        tapline::ErrorKind::NotAJournal => Error::from(error).with_next_step(next_step),
        _ => error.into(),
    })?;
    let name = format!("journal:{}", dir.display());
    Ok(Box::new(JournalSource {
        name,
        offers_scan: journal.takes_orders()?,
        catalog_version: journal.catalog_version(),
        switches: Switches::read(&journal)?,
        numbers: HashMap::new(),
        journal,
    }))
}

impl JournalSource {
    /// The current definitions, but those of secondary partitions.
    fn primaries(&self) -> Result<Vec<Arc<Table>>> {
        let mut tables = self.journal.tables()?;
        tables.retain(|table| is_primary(table));
        Ok(tables)
    }

    /// One of [`Source::tables`]. To list them all for each would make a load quadratic.
    fn table(&mut self, name: &str) -> Result<Option<Arc<Table>>> {
        let known = self
            .numbers
            .get(name)
            .map(|number| self.journal.table(*number));
        let known = known.transpose()?.flatten();
        let mut found = Vec::from_iter(
            known
                .filter(|it| it.name == name && is_primary(it))
                .map(Arc::new),
        );
        leave_out_disabled(&self.journal, &mut found, &mut Vec::new())?;
        if found.is_empty() {
            found = self.tables()?;
            self.numbers = found
                .iter()
                .rev()
                .map(|it| (it.name.clone(), it.number))
                .collect();
        }
        Ok(found.into_iter().find(|it| it.name == name))
    }
}

fn is_primary(table: &Table) -> bool {
    table.primary().is_none_or(|it| it == table.number)
}

impl Source for JournalSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn files(&self) -> Vec<PathBuf> {
        vec![self.journal.dir().into()]
    }

    fn journal(&self) -> crate::Journal {
        (&self.journal).into()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let mut tables = self.primaries()?;
        leave_out_disabled(&self.journal, &mut tables, &mut Vec::new())?;
        Ok(tables)
    }

    fn uncovered(&mut self) -> Result<Vec<(String, String)>> {
        let mut tables = self.primaries()?;
        let mut uncovered = partitions::remote(&tables);
        leave_out_disabled(&self.journal, &mut tables, &mut uncovered)?;
        Ok(uncovered)
    }

    fn partitions(&mut self) -> Result<Vec<(String, String)>> {
        let secondaries = |table: &Arc<Table>| {
            let others = table.partitions().filter(|it| it.number != table.number);
            Vec::from_iter(others.map(|it| (it.name, table.name.clone())))
        };
        Ok(self.primaries()?.iter().flat_map(secondaries).collect())
    }

    /// A definition or a return of capture takes effect just after its transaction, so a scan
    /// that the transaction called for may have come too early.
    fn poll(&mut self) -> Result<bool> {
        Ok(match self.offers_scan {
            true => self.journal.catalog_version() != self.catalog_version,
            false => self.journal.takes_orders()? || self.switches.have_changed(&self.journal)?,
        })
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn offers_scan(&self) -> bool {
        self.offers_scan
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        if !self.offers_scan {
            let message = format!(
                "{} offers no scan, so {} cannot be read",
                self.name,
                cited(table)
            );
            return Err(Error::new(ErrorKind::Source, message));
        }
        let Some(table) = self.table(table)? else {
            return Ok(None);
        };
        if table.primary().is_some() {
            return partitions::scan(&self.journal, &self.name, table).map(Some);
        }
        let scan = OrderedScan::start(&self.journal, &self.name, table)?;
        Ok(Some(Box::new(scan)))
    }
}
