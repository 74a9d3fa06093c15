//! Table definitions, which outlive the frames that use them.
//!
//! Each is a file that never changes, named by an id that comes from its content. A second name
//! for the file, after the table's number, marks the current one.

use std::fs;
use std::io::Write;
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
                core.write_definitions(&new)?;
            }
            for (table, bytes) in batch.iter().zip(&stored) {
                definitions.push(table.definition(core.store(bytes)?));
            }
        }
        Ok(definitions)
    }

    /// Makes a definition current in a transaction of its own, unless it is.
    pub fn define(&self, table: &Table) -> Result<()> {
        let definition = self.store(table)?;
        // One that cannot be read is replaced.
        let current = self.core.current_definition(table.number).ok().flatten();
        if current == Some(definition) {
            return Ok(());
        }
        let mut writer = self.writer()?;
        writer.define(definition)?;
        // With another encoding, say, the same records give other rows in the same columns.
        if let Some(old) = current.and_then(|old| self.core.load_definition(old.id).ok())
            && matches!(table.layout, Layout::Fdt { .. })
            && old.attributes != table.attributes
            && self.takes_orders()?
        {
            writer.reload(definition)?;
        }
        writer.et(0)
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

    /// The id is the stored form's checksum, or the next that no other definition has.
    fn store(&self, bytes: &[u8]) -> Result<u32> {
        let unsynced = &self.control.live.rare.definitions_unsynced;
        let mut id = first_id(bytes);
        loop {
            let path = self.definition_path(id);
            match if_found(fs::read(&path)).during("read", &path)? {
                None => self.write_definitions(&[(path, bytes)])?,
                Some(stored) if stored != bytes && Table::from_bytes(&stored).is_none() => {
                    if_found(fs::remove_file(&path)).during("replace", &path)?;
                }
                Some(stored) if stored != bytes => id = id.wrapping_add(1),
                // Its writer may have died before the sync.
                Some(_) if unsynced.load(SeqCst) > 0 => {
                    return self.sync_names(&self.catalog()).map(|()| id);
                }
                Some(_) => return Ok(id),
            }
        }
    }

    fn write_definitions(&self, files: &[(PathBuf, &[u8])]) -> Result<()> {
        let (count, unsynced) = (
            &self.control.lasting.definitions,
            &self.control.live.rare.definitions_unsynced,
        );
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
        unsynced.fetch_add(1, SeqCst);
        for (draft, path) in &drafts {
            count.0.fetch_add(draft.publish(path)?.into(), Relaxed);
        }
        self.sync_names(&self.catalog())?;
        unsynced.fetch_sub(1, SeqCst);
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
            let draft = draft_path(&self.folder.path, self.handle)?;
            let path = self.current_path(definition.number);
            // A link under a draft's name, since only a rename replaces a name in one step.
            let renamed = fs::hard_link(self.definition_path(definition.id), &draft)
                .and_then(|()| fs::rename(&draft, &path));
            // It is left if that failed, or if both were names of one file.
            let _ = fs::remove_file(&draft);
            renamed.during("write", &path)?;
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
