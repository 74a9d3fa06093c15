//! Table definitions, which outlive the frames that use them.
//!
//! Each is a file that never changes, named by an id that comes from its content. A second name
//! for the file, after the table's number, marks the current one.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::folder::{draft_path, if_found, sync_folder};
use super::{Core, Journal};
use crate::error::{During, fail};
use crate::limits::MAX_TABLES;
use crate::sys::os;
use crate::{Definition, ErrorKind, Layout, Result, Table};

const CURRENT: &str = "current";
/// So many definitions are written at once, each through a descriptor of its own.
const BATCH: usize = 16;

/// Whether its holder has stored definitions whose names may not be on disk. No frame may name
/// them before [`Core::sync_definitions`], and any other handle that finds one syncs for itself.
#[derive(Default)]
pub struct Unsynced(bool);

impl Journal {
    /// Puts a definition on disk, unless it is there.
    pub fn store(&self, table: &Table) -> Result<Definition> {
        self.core.check_process()?;
        Ok(table.definition(self.core.store(&table.to_bytes()?)?))
    }

    /// The same for many, which share their waits for the disk.
    pub fn store_all(&self, tables: &[Table]) -> Result<Vec<Definition>> {
        let (core, mut definitions) = (&self.core, Vec::new());
        core.check_process()?;
        core.with_one_sync(|unsynced| {
            for batch in tables.chunks(BATCH) {
                let stored = batch
                    .iter()
                    .map(Table::to_bytes)
                    .collect::<Result<Vec<_>>>()?;
                let files = stored
                    .iter()
                    .map(|bytes| (core.definition_path(first_id(bytes)), &bytes[..]));
                let new = Vec::from_iter(files.filter(|(path, _)| !path.exists()));
                if !new.is_empty() {
                    core.write_definitions(&new, unsynced)?;
                }
                for (table, bytes) in batch.iter().zip(&stored) {
                    definitions.push(table.definition(core.store_unsynced(bytes, unsynced)?));
                }
            }
            Ok(definitions)
        })
    }

    /// Makes a definition current in a transaction of its own, unless it is.
    pub fn define(&self, table: &Table) -> Result<()> {
        match self.is_current(table)? {
            true => Ok(()),
            false => self.define_all(std::slice::from_ref(table)),
        }
    }

    /// Makes those definitions current that are not, in one transaction.
    pub(crate) fn define_all(&self, tables: &[Table]) -> Result<()> {
        let mut changed = Vec::new();
        for (table, definition) in tables.iter().zip(self.store_all(tables)?) {
            // One that cannot be read is replaced.
            let current = self.core.current_definition(table.number).ok().flatten();
            if current != Some(definition) {
                changed.push((table, definition, current));
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        let mut writer = self.writer()?;
        for (table, definition, current) in changed {
            writer.define(definition)?;
            // With another encoding, say, the same records give other rows in the same columns.
            if let Some(old) = current.and_then(|old| self.core.load_definition(old.id).ok())
                && matches!(table.layout, Layout::Fdt { .. })
                && old.attributes != table.attributes
                && self.takes_orders()?
            {
                writer.reload(definition)?;
            }
        }
        writer.et(0)
    }

    /// The quick answer for a host that defines its tables again. False says nothing.
    pub(crate) fn is_current(&self, table: &Table) -> Result<bool> {
        self.core.check_process()?;
        Ok(self.core.as_current(table, &table.to_bytes()?).is_some())
    }

    /// The current definition of one table.
    pub fn table(&self, number: u32) -> Result<Option<Table>> {
        Ok(read(&self.core.current_path(number))?.map(|(table, _)| table))
    }

    /// The current definitions, by table number.
    pub fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let (folder, mut tables) = (self.core.catalog(), Vec::new());
        for file in fs::read_dir(&folder).during("list", &folder)? {
            let path = file.during("list", &folder)?.path();
            if path
                .extension()
                .is_some_and(|extension| extension == CURRENT)
            {
                tables.extend(read(&path)?.map(|(table, _)| Arc::new(table)));
            }
        }
        tables.sort_by_key(|table| table.number);
        Ok(tables)
    }
}

fn first_id(stored: &[u8]) -> u32 {
    u32::from_le_bytes(*stored.last_chunk().expect("it ends in a checksum"))
}

/// Whether a file is these bytes, in three system calls. Whatever else it is, `read` can tell.
fn holds(path: &Path, bytes: &[u8]) -> bool {
    let mut found = vec![0; bytes.len() + 1];
    let count = File::open(path).and_then(|mut file| file.read(&mut found));
    count.is_ok_and(|count| found[..count] == *bytes)
}

fn read(path: &Path) -> Result<Option<(Table, Vec<u8>)>> {
    let Some(bytes) = if_found(fs::read(path)).during("read", path)? else {
        return Ok(None);
    };
    match Table::from_bytes(&bytes) {
        Some(table) => Ok(Some((table, bytes))),
        None => fail!(
            Damaged,
            "the table definition {} is damaged",
            path.display()
        ),
    }
}

impl Core {
    fn catalog(&self) -> PathBuf {
        self.folder.path.join("tables")
    }

    fn definition_path(&self, id: u32) -> PathBuf {
        self.catalog().join(format!("{id:08x}.definition"))
    }

    fn current_path(&self, number: u32) -> PathBuf {
        self.catalog().join(format!("{number}.{CURRENT}"))
    }

    pub(super) fn recover_catalog(&self) -> Result<()> {
        self.folder.access.create_folder(&self.catalog())?;
        sync_folder(&self.catalog())?;
        self.control.live.rare.definitions_unsynced.store(0, SeqCst);
        Ok(())
    }

    pub(super) fn remove_damaged_definitions(&self) -> Result<()> {
        let folder = self.catalog();
        for file in fs::read_dir(&folder).during("list", &folder)? {
            let path = file.during("list", &folder)?.path();
            if read(&path).is_err_and(|error| error.kind() == ErrorKind::Damaged) {
                fs::remove_file(&path).during("remove", &path)?;
            }
        }
        self.control.live.rare.catalog_version.fetch_add(1, SeqCst);
        self.sync_names(&folder)
    }

    /// The table's definition, if that is its current one and whole under both of its names.
    fn as_current(&self, table: &Table, bytes: &[u8]) -> Option<Definition> {
        let (number, definition) = (table.number, table.definition(first_id(bytes)));
        let on_disk = || Ok(holds(&self.current_path(number), bytes).then_some(definition));
        let is_current = holds(&self.definition_path(definition.id), bytes)
            && self.control.live.rare.definitions_unsynced.load(SeqCst) == 0
            && (self.known.get(number, || self.catalog_version(), on_disk))
                .is_ok_and(|current| current == Some(definition));
        is_current.then_some(definition)
    }

    /// Stores a definition that a transaction is about to make current.
    pub fn store_to_define(&self, table: &Table, unsynced: &mut Unsynced) -> Result<Definition> {
        self.check_process()?;
        let bytes = table.to_bytes()?;
        match self.as_current(table, &bytes) {
            Some(definition) => Ok(definition),
            None => Ok(table.definition(self.store_unsynced(&bytes, unsynced)?)),
        }
    }

    fn store(&self, bytes: &[u8]) -> Result<u32> {
        self.with_one_sync(|unsynced| self.store_unsynced(bytes, unsynced))
    }

    fn with_one_sync<T>(&self, store: impl FnOnce(&mut Unsynced) -> Result<T>) -> Result<T> {
        let mut unsynced = Unsynced::default();
        let stored = store(&mut unsynced);
        let synced = self.sync_definitions(&mut unsynced);
        stored.and_then(|stored| synced.map(|()| stored))
    }

    pub fn sync_definitions(&self, unsynced: &mut Unsynced) -> Result<()> {
        if unsynced.0 {
            self.sync_names(&self.catalog())?;
            unsynced.0 = false;
            (self.control.live.rare.definitions_unsynced).fetch_sub(1, SeqCst);
        }
        Ok(())
    }

    fn owe_sync(&self, unsynced: &mut Unsynced) {
        if !std::mem::replace(&mut unsynced.0, true) {
            (self.control.live.rare.definitions_unsynced).fetch_add(1, SeqCst);
        }
    }

    /// The id is the stored form's checksum, or the next that no other definition has.
    fn store_unsynced(&self, bytes: &[u8], unsynced: &mut Unsynced) -> Result<u32> {
        let mut id = first_id(bytes);
        loop {
            let path = self.definition_path(id);
            if holds(&path, bytes) {
                break;
            }
            match if_found(fs::read(&path)).during("read", &path)? {
                None => self.write_definitions(&[(path, bytes)], unsynced)?,
                Some(stored) if stored == bytes => break,
                Some(stored) if Table::from_bytes(&stored).is_none() => {
                    if_found(fs::remove_file(&path)).during("replace", &path)?;
                }
                Some(_) => id = id.wrapping_add(1),
            }
        }
        // Whoever wrote it may have yet to sync its name, or have died before that.
        if self.control.live.rare.definitions_unsynced.load(SeqCst) > 0 {
            self.owe_sync(unsynced);
        }
        Ok(id)
    }

    /// A file's content is on disk before it has its name.
    fn write_definitions(&self, files: &[(PathBuf, &[u8])], unsynced: &mut Unsynced) -> Result<()> {
        let count = &self.control.lasting.definitions;
        if count.get().saturating_add(files.len() as u64) > MAX_TABLES {
            fail!(Limit, "the journal has {MAX_TABLES} table definitions");
        }
        let mut drafts = Vec::new();
        for (path, bytes) in files {
            let mut draft = self.draft()?;
            os::check_file_size(bytes.len() as u64)
                .and_then(|()| draft.file.write_all(bytes))
                .during("write", path)?;
            os::start_writeback(&draft.file);
            drafts.push((draft, path));
        }
        for (draft, path) in &drafts {
            draft.file.sync_all().during("write", path)?;
        }
        self.owe_sync(unsynced);
        for (draft, path) in &drafts {
            count.0.fetch_add(draft.publish(path)?.into(), Relaxed);
        }
        Ok(())
    }

    pub fn load_definition(&self, id: u32) -> Result<Table> {
        let path = self.definition_path(id);
        match read(&path)? {
            Some((table, _)) => Ok(table),
            None => {
                self.folder.verify()?;
                fail!(
                    Damaged,
                    "the table definition {} is missing",
                    path.display()
                )
            }
        }
    }

    #[inline]
    pub fn catalog_version(&self) -> u64 {
        self.control.live.rare.catalog_version.load(SeqCst)
    }

    pub fn current_definition(&self, number: u32) -> Result<Option<Definition>> {
        let from_disk = || match read(&self.current_path(number))? {
            Some((table, bytes)) => Ok(Some(table.definition(self.store(&bytes)?))),
            None => Ok(None),
        };
        (self.known).get(number, || self.catalog_version(), from_disk)
    }

    pub fn make_current(&self, definitions: &[Definition]) -> Result<()> {
        self.folder.verify()?;
        for definition in definitions {
            let stored = self.definition_path(definition.id);
            let path = self.current_path(definition.number);
            if fs::hard_link(&stored, &path).is_err() {
                // A link under a draft's name, since only a rename replaces a name in one step.
                let draft = draft_path(&self.folder.path, self.handle)?;
                let renamed =
                    fs::hard_link(stored, &draft).and_then(|()| fs::rename(&draft, &path));
                // It is left if that failed, or if both were names of one file.
                let _ = fs::remove_file(&draft);
                renamed.during("write", &path)?;
            }
            self.control.live.rare.catalog_version.fetch_add(1, SeqCst);
        }
        self.sync_names(&self.catalog())
    }

    /// Leaves these tables with no current definition, for while it is not known which is right.
    /// Handles that know one go on using it.
    pub fn withdraw(&self, definitions: &[Definition]) -> Result<()> {
        for definition in definitions {
            let path = self.current_path(definition.number);
            if_found(fs::remove_file(&path)).during("remove", &path)?;
        }
        self.sync_names(&self.catalog())
    }
}
