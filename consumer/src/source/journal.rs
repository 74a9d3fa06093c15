//! `journal:DIR`: a host that is known by its journal alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tapline::{Journal, Options, Table};

use super::{Scan, Source};
use crate::{Error, ErrorKind, Result};

struct JournalSource {
    name: String,
    journal: Journal,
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
    Ok(Box::new(JournalSource { name, journal }))
}

impl Source for JournalSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn journal(&self) -> &Journal {
        &self.journal
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        Ok(self.journal.tables()?)
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn offers_scan(&self) -> bool {
        false
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        let message = format!("{} offers no scan, so {table:?} cannot be read", self.name);
        Err(Error::new(ErrorKind::Source, message))
    }
}
