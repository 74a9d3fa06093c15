//! Tables that are not captured. Each has an empty file in `uncaptured/`, so that no restart can
//! resume capture without saying that changes are missing. Its name is the table's number and, for
//! a host that replays its log, the last token that is still captured.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use super::folder::{if_found, sync_folder};
use super::{Core, Journal};
use crate::error::During;
use crate::sys::lock;
use crate::{Definition, Durability, Result, crash_point};

/// Numbers below this, which include every Adabas file's, are looked up in a bitmap.
const DENSE_NUMBERS: u32 = 1 << 16;

pub type Cache = Mutex<Option<Arc<Uncaptured>>>;

/// The tables that were not captured as of one version of the catalog.
pub struct Uncaptured {
    pub version: u64,
    pub numbers: BTreeSet<u32>,
    last_tokens: BTreeMap<u32, u64>,
    bitmap: Vec<u64>,
}

impl Uncaptured {
    fn new(version: u64, last_tokens: BTreeMap<u32, u64>) -> Self {
        let numbers: BTreeSet<u32> = last_tokens.keys().copied().collect();
        let mut bitmap = Vec::new();
        for &number in numbers.range(..DENSE_NUMBERS) {
            bitmap.resize(number as usize / 64 + 1, 0);
            bitmap[number as usize / 64] |= 1 << (number % 64);
        }
        Self {
            version,
            numbers,
            last_tokens,
            bitmap,
        }
    }

    #[inline(always)]
    pub fn contains(&self, number: u32) -> bool {
        self.is_in_bitmap(number) || number >= DENSE_NUMBERS && self.contains_sparse(number)
    }

    #[inline(always)]
    pub fn is_in_bitmap(&self, number: u32) -> bool {
        (self.bitmap.get(number as usize / 64)).is_some_and(|word| word >> (number % 64) & 1 != 0)
    }

    #[cold]
    #[inline(never)]
    fn contains_sparse(&self, number: u32) -> bool {
        self.numbers.contains(&number)
    }
}

/// Tells a host that names its tables by their definitions which changes to pass over.
///
/// It changes only when it is refreshed, so that a transaction is treated alike throughout.
#[derive(Default)]
pub struct CaptureFilter {
    version: Option<u64>,
    /// `None` while all tables are captured.
    uncaptured: Option<Arc<Uncaptured>>,
}

impl CaptureFilter {
    #[inline]
    pub fn refresh(&mut self, journal: &Journal) -> Result<()> {
        if self.version != Some(journal.catalog_version()) {
            let now = journal.core.uncaptured()?;
            self.version = Some(now.version);
            self.uncaptured = Some(now).filter(|now| !now.numbers.is_empty());
        }
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.uncaptured.is_none()
    }

    /// Whether a change is left out of the commit with this token.
    #[inline]
    pub fn passes_over(&self, table: u32, token: u64) -> bool {
        let last = (self.uncaptured.as_ref()).and_then(|tables| tables.last_tokens.get(&table));
        last.is_some_and(|last| token > *last)
    }
}

impl Journal {
    /// Turns a table's capture off or on, for every handle of the C ABI and until further notice.
    /// Turning it on again records a reload.
    pub fn capture(&self, table: u32, captured: bool) -> Result<()> {
        match captured {
            true => self.unmark(&[table], |_| self.record_reloads([table])),
            false => self.stop_capture([table], 0),
        }
    }

    /// Turns capture off where it is on. See [`CaptureFilter::passes_over`] for `last_token`.
    pub fn stop_capture(
        &self,
        tables: impl IntoIterator<Item = u32>,
        last_token: u64,
    ) -> Result<()> {
        let (core, folder) = (&self.core, self.core.uncaptured_folder());
        core.check_process()?;
        let marked = core.read_uncaptured()?;
        let tables = Vec::from_iter(tables.into_iter().filter(|it| !marked.contains_key(it)));
        if tables.is_empty() {
            return Ok(());
        }
        core.folder.access.create_folder(&folder)?;
        for table in tables {
            core.draft()?.publish(&core.mark(table, last_token))?;
        }
        // No change may be passed over before a power cut would keep the mark.
        sync_folder(&folder)?;
        core.control.live.rare.catalog_version.fetch_add(1, SeqCst);
        Ok(())
    }

    /// Turns capture on where it is off, and records a reload of those tables.
    pub fn resume_capture(&self, tables: &[Definition]) -> Result<()> {
        let numbers = Vec::from_iter(tables.iter().map(|table| table.number));
        self.unmark(&numbers, |marks| {
            let returning = tables.iter().filter(|it| marks.contains_key(&it.number));
            self.commit_reloads(returning.copied())
        })
    }

    fn unmark(
        &self,
        tables: &[u32],
        reload: impl Fn(&BTreeMap<u32, u64>) -> Result<()>,
    ) -> Result<()> {
        let core = &self.core;
        core.check_process()?;
        let mut marks = core.read_uncaptured()?;
        marks.retain(|table, _| tables.contains(table));
        if marks.is_empty() {
            return Ok(());
        }
        // First, so that a crash cannot resume capture in silence. A consumer that gets to it
        // too early gives the table up, and loads it once it sees the mark gone.
        reload(&marks)?;
        crash_point("capture-returning");
        let removed = marks.iter().try_for_each(|(table, last_token)| {
            let mark = core.mark(*table, *last_token);
            if_found(fs::remove_file(&mark))
                .map(drop)
                .during("remove", &mark)
        });
        core.control.live.rare.catalog_version.fetch_add(1, SeqCst);
        // A transaction that was prepared meanwhile may have passed a change over, and a scan
        // may miss it until it commits. One that is prepared later sees the new version.
        reload(&marks)?;
        removed.and_then(|()| sync_folder(&core.uncaptured_folder()))
    }

    /// Commits a reload of those of these tables that are defined.
    pub(super) fn record_reloads(&self, tables: impl IntoIterator<Item = u32>) -> Result<()> {
        let current = |table| self.core.current_definition(table).transpose();
        let definitions: Result<Vec<_>> = tables.into_iter().filter_map(current).collect();
        self.commit_reloads(definitions?)
    }

    fn commit_reloads(&self, tables: impl IntoIterator<Item = Definition>) -> Result<()> {
        let mut writer = self.writer()?;
        writer.set_durability(Durability::Durable);
        (tables.into_iter()).try_for_each(|table| writer.reload(table))?;
        writer.et(0)
    }

    /// The numbers of the tables whose capture is off.
    pub fn uncaptured(&self) -> Result<BTreeSet<u32>> {
        Ok(self.core.read_uncaptured()?.into_keys().collect())
    }

    /// Changes whenever a table's current definition or its capture does.
    pub fn catalog_version(&self) -> u64 {
        self.core.catalog_version()
    }
}

impl Core {
    fn uncaptured_folder(&self) -> PathBuf {
        self.folder.path.join("uncaptured")
    }

    pub fn uncaptured(&self) -> Result<Arc<Uncaptured>> {
        let mut cache = lock(&self.uncaptured);
        let version = self.catalog_version();
        if let Some(known) = cache.as_ref().filter(|known| known.version == version) {
            return Ok(Arc::clone(known));
        }
        let uncaptured = Uncaptured::new(version, self.read_uncaptured()?);
        Ok(Arc::clone(cache.insert(Arc::new(uncaptured))))
    }

    fn mark(&self, table: u32, last_token: u64) -> PathBuf {
        self.uncaptured_folder().join(match last_token {
            0 => table.to_string(),
            _ => format!("{table}-{last_token}"),
        })
    }

    /// The last token that is captured, by the table's number.
    fn read_uncaptured(&self) -> Result<BTreeMap<u32, u64>> {
        let parse = |name: &str| {
            let (table, last_token) = name.split_once('-').unwrap_or((name, "0"));
            Some((table.parse::<u32>().ok()?, last_token.parse::<u64>().ok()?))
        };
        let (folder, mut marks) = (self.uncaptured_folder(), BTreeMap::new());
        let files = if_found(fs::read_dir(&folder)).during("list", &folder)?;
        for file in files.into_iter().flatten() {
            let name = file.during("list", &folder)?.file_name();
            marks.extend(name.to_str().and_then(parse));
        }
        Ok(marks)
    }
}
