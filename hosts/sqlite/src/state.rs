//! The one row in which a source keeps its last token, and the way from it to the journal.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tapline::{Journal, JournalId, Options};

use crate::catalog::SEAL;
use crate::ffi::{Blob, Db};
use crate::schema::Schema;
use crate::{Error, Result, code};

pub(crate) const TABLE: &CStr = c"_tapline_source";
/// Whatever renumbers rows, as a dump and its restore do, makes this 1. The state is then not
/// found, so no change is captured under a rowid that means another row to the targets.
const ROWID: i64 = 2;
const CONTROL_FILE: &str = "tapline.control";
const STAMP_BYTES: usize = 24;
/// Lower than any real token, so a journal or a target that knew an earlier database at this path
/// sees that this one does not continue it.
const FIRST_TOKEN: u64 = 1;

/// The folder of the journal of the database at `path`.
pub fn journal_dir(path: &Path) -> PathBuf {
    let mut dir = path.as_os_str().to_owned();
    dir.push("-tapline");
    dir.into()
}

/// What every captured commit writes. It goes through the blob interface, because an UPDATE would
/// show in the application's `changes()`.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub token: u64,
    pub journal: JournalId,
}

impl Stamp {
    pub fn read(db: &Db, schema: &Schema) -> Result<Self> {
        open(db, schema, false)?.read().map(Self::decode)
    }

    /// Writes the next token, and returns the old one and the new.
    pub fn advance(db: &Db, schema: &Schema, journal: &Journal) -> Result<(u64, u64)> {
        let blob = open(db, schema, true)?;
        let previous = Self::decode(blob.read()?).token;
        let (token, journal) = (next_token(previous, journal), journal.id());
        blob.write(0, &Self { token, journal }.encode())?;
        Ok((previous, token))
    }

    /// Writes no bytes, which dirties no page but does call the pre-update hook.
    pub fn touch(db: &Db, schema: &Schema) -> Result<()> {
        open(db, schema, true)?.write(STAMP_BYTES as _, &[])
    }

    fn encode(self) -> [u8; STAMP_BYTES] {
        let mut bytes = [0; STAMP_BYTES];
        bytes[..8].copy_from_slice(&self.token.to_be_bytes());
        bytes[8..].copy_from_slice(&self.journal.0.to_be_bytes());
        bytes
    }

    fn decode(bytes: [u8; STAMP_BYTES]) -> Self {
        let token = u64::from_be_bytes(std::array::from_fn(|at| bytes[at]));
        let journal = JournalId(u128::from_be_bytes(std::array::from_fn(|at| bytes[8 + at])));
        Self { token, journal }
    }
}

/// The clock keeps a source that was restored along with its journal from repeating tokens.
pub(crate) fn next_token(previous: u64, journal: &Journal) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let next = previous.max(journal.highest_token()).saturating_add(1);
    next.max(now.as_nanos() as u64)
}

fn open<'a>(db: &'a Db, schema: &Schema, write: bool) -> Result<Blob<'a>> {
    let blob = db.blob(&schema.name, TABLE, c"stamp", ROWID, write);
    blob.map_err(|error| match error {
        // No such table, or no such row.
        Error::Sqlite {
            code: code::ERROR, ..
        } => Error::NotEnabled,
        error => error,
    })
}

fn table(schema: &Schema) -> String {
    format!("{}.{}", schema.quoted, TABLE.to_string_lossy())
}

/// Creates the state if there is none, and makes this file the original rather than a copy.
pub(crate) fn claim(db: &Db, schema: &Schema, path: &Path) -> Result<()> {
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let (token, journal) = (FIRST_TOKEN, JournalId(0));
    let (table, stamp) = (table(schema), hex(&Stamp { token, journal }.encode()));
    let path = hex(path.as_os_str().as_bytes());
    db.execute(&format!(
        "CREATE TABLE IF NOT EXISTS {table}(path BLOB NOT NULL, stamp BLOB NOT NULL)"
    ))?;
    // With an index, VACUUM keeps its rowid, as it keeps those of the armed tables.
    db.execute(&format!(
        "CREATE INDEX IF NOT EXISTS {table}_guard ON {}(path) WHERE 0",
        TABLE.to_string_lossy()
    ))?;
    let renumbered = format!("UPDATE {table} SET rowid = {ROWID} WHERE rowid = 1 RETURNING 1");
    if !db.query(&renumbered, |_| Ok(()))?.is_empty() {
        // Every table is then armed anew, and so reloaded.
        db.execute(&format!("DROP VIEW IF EXISTS {}.{SEAL}", schema.quoted))?;
    }
    db.execute(&format!(
        "INSERT INTO {table}(rowid, path, stamp) \
         VALUES({ROWID}, x'{path}', x'{stamp}') \
         ON CONFLICT(rowid) DO UPDATE SET path = excluded.path"
    ))
}

/// Returns whether there was one.
pub(crate) fn drop_table(db: &Db, schema: &Schema) -> Result<bool> {
    let sql = format!(
        "PRAGMA {}.table_info({})",
        schema.quoted,
        TABLE.to_string_lossy()
    );
    let existed = !db.query(&sql, |_| Ok(()))?.is_empty();
    db.execute(&format!("DROP TABLE IF EXISTS {}", table(schema)))?;
    Ok(existed)
}

pub(crate) fn path(db: &Db, schema: &Schema) -> Result<PathBuf> {
    db.path(&schema.name).ok_or_else(|| {
        Error::refused(
            "this database is not in a file, so it can have no journal; if it is a copy, run \
             SELECT tapline_disable() to write to it",
        )
    })
}

/// Whether the folder is a journal's, even a ruined one's, rather than somebody else's.
pub(crate) fn has_journal(path: &Path) -> std::io::Result<bool> {
    journal_dir(path).join(CONTROL_FILE).try_exists()
}

fn open_journal(path: &Path, create: bool) -> Result<Journal> {
    let options = Options {
        create,
        permissions_from: Some(path.into()),
        scannable: true,
        ..Options::default()
    };
    Journal::open(journal_dir(path), &options).map_err(|error| match error.kind() {
        tapline::ErrorKind::NotAJournal => Error::Obstructed(error),
        _ => error.into(),
    })
}

/// The journal that `stamp` names, wherever the two have been moved to. `None` if this file is the
/// original, and its journal was deleted or is another one.
pub(crate) fn named_journal(db: &Db, schema: &Schema, stamp: Stamp) -> Result<Option<Journal>> {
    let path = path(db, schema)?;
    // If that cannot be told, opening says why.
    if has_journal(&path).unwrap_or(true) {
        let journal = open_journal(&path, false)?;
        if journal.id() == stamp.journal {
            return Ok(Some(journal));
        }
    }
    let sql = format!("SELECT path FROM {}", table(schema));
    let original = db.query(&sql, |row| {
        Ok(PathBuf::from(OsStr::from_bytes(row.bytes(0)?)))
    })?;
    match original.into_iter().next().ok_or(Error::NotEnabled)? {
        original if original == path => Ok(None),
        original => Err(Error::Copy { original }),
    }
}

/// The journal for a writer that holds the write lock. If it is not the one that the database
/// names, the chain of tokens tells consumers what is missing.
pub(crate) fn journal_to_write(db: &Db, schema: &Schema, stamp: Stamp) -> Result<Journal> {
    match named_journal(db, schema, stamp)? {
        Some(journal) => Ok(journal),
        None => open_journal(&path(db, schema)?, true),
    }
}
