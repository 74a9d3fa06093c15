//! What all kinds of source share of capture control, and of a host's state.

use std::collections::BTreeSet;
use std::sync::Arc;

use tapline::{Journal, Table};

use crate::Result;

/// Why such a table is [not covered](super::Source::uncovered).
pub const DISABLED: &str = "its capture is disabled";

/// How a host stands.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Host {
    /// Whether it captures.
    pub health: Health,
    /// If it captures from a log of its own.
    pub log: Option<Log>,
}

/// Whether a host captures, and why not.
#[derive(Clone, Debug, Eq, PartialEq, serde::Deserialize, serde::Serialize)]
pub enum Health {
    /// It journals what is committed.
    Active,
    /// It is not running, or is paused.
    Inactive(String),
    /// Something needs mending.
    Error(String),
}

/// A host's own log, in bytes.
#[derive(Clone, Copy, Debug, serde::Deserialize, serde::Serialize)]
pub struct Log {
    /// Where the last commit ends.
    pub committed: u64,
    /// How far it has been journalled.
    pub read: u64,
    /// How much the source keeps for capture.
    pub retained_bytes: u64,
}

impl Host {
    /// As far as its journal tells. An error means that the journal must be opened again.
    pub(super) fn of(journal: &Journal, is_running: bool) -> Result<Self> {
        journal.verify()?;
        let health = if journal.is_full() {
            Health::Error(
                "the journal is full, so transactions are refused; tapline journal check shows who \
                 holds the space"
                    .into(),
            )
        } else if is_running {
            Health::Active
        } else {
            Health::Inactive("no host has the journal open".into())
        };
        Ok(Self { health, log: None })
    }
}

/// The tables whose capture was off when a source was opened.
pub(super) struct Switches {
    catalog_version: u64,
    off: BTreeSet<u32>,
}

impl Switches {
    pub fn read(journal: &Journal) -> Result<Self> {
        Ok(Self {
            catalog_version: journal.catalog_version(),
            off: journal.uncaptured()?,
        })
    }

    pub fn have_changed(&mut self, journal: &Journal) -> Result<bool> {
        if journal.catalog_version() == self.catalog_version {
            return Ok(false);
        }
        let now = Self::read(journal)?;
        let have_changed = now.off != self.off;
        if !have_changed {
            *self = now;
        }
        Ok(have_changed)
    }
}

/// Each table, and whether its capture is on.
pub(super) fn with_switch(
    journal: &Journal,
    tables: Vec<Arc<Table>>,
) -> Result<Vec<(Arc<Table>, bool)>> {
    let off = journal.uncaptured()?;
    let with_switch = |table: Arc<Table>| {
        let is_on = !off.contains(&table.number);
        (table, is_on)
    };
    Ok(tables.into_iter().map(with_switch).collect())
}

/// Moves the tables whose capture is off from `tables` to `uncovered`.
pub(super) fn leave_out_disabled(
    journal: &Journal,
    tables: &mut Vec<Arc<Table>>,
    uncovered: &mut Vec<(String, String)>,
) -> Result<()> {
    let off = journal.uncaptured()?;
    let disabled = tables.extract_if(.., |table| {
        // A table that lacks the changes to one partition is not covered either.
        let local = table.partitions().filter(|it| !it.is_remote);
        let mut numbers = local.map(|it| it.number).chain([table.number]);
        numbers.any(|number| off.contains(&number))
    });
    uncovered.extend(disabled.map(|table| (table.name.clone(), DISABLED.to_owned())));
    Ok(())
}

/// No scan of a table whose capture is off is of any use. If capture has returned since the scan
/// began, a reload follows in the journal.
pub(super) fn if_enabled<'a>(
    journal: &Journal,
    scan: Option<impl super::Scan + 'a>,
) -> Result<Option<Box<dyn super::Scan + 'a>>> {
    let off = journal.uncaptured()?;
    let scan = scan.filter(|scan| !off.contains(&scan.table().number));
    Ok(scan.map(|scan| Box::new(scan) as _))
}

/// Commits up to `last_token` are still journalled whole, by a host that replays its log.
pub(super) fn switch(
    journal: &Journal,
    tables: &[Arc<Table>],
    on: bool,
    last_token: u64,
) -> tapline::Result<()> {
    if !on {
        return journal.stop_capture(tables.iter().map(|table| table.number), last_token);
    }
    let definitions = tables.iter().map(|table| journal.store(table));
    journal.resume_capture(&definitions.collect::<tapline::Result<Vec<_>>>()?)
}
