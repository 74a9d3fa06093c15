//! Finds and opens the target's file, and says what SQLite's failures mean.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::{Error, ErrorKind, Result};

/// How long one wait for a lock lasts. The consumer can stop between waits.
const BUSY_TIMEOUT: Duration = Duration::from_millis(500);
/// Enough for hundreds of busy tables.
const CACHED_STATEMENTS: usize = 4096;
/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

pub(super) fn file_at(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    configure(Connection::open_with_flags(path, flags)?)
}

fn configure(connection: Connection) -> Result<Connection> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // What triggers and cascades did at the source is among its changes, and must not happen twice.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    // Otherwise the quoted name of a column that is gone would be taken for text.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    Ok(connection)
}

pub(super) fn schema_version(connection: &Connection) -> Result<i64> {
    let mut statement = connection.prepare_cached("PRAGMA schema_version")?;
    Ok(statement.query_one([], |row| row.get(0))?)
}

/// The file's one true path, also where it does not exist yet and a link leads to it.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), path.is_dir())
        else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let folder = folder.canonicalize()?;
        match folder.join(name).read_link() {
            Ok(link) => path = folder.join(link),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Says what SQLite's failure means for a target. The source has a wording of its own.
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let failure = |next_step: &str| {
            let message = format!("cannot use the target: {error}");
            Error::new(ErrorKind::Target, message).with_next_step(next_step)
        };
        match error.sqlite_error_code() {
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::FileLockingProtocolFailed,
            ) => Error::new(
                ErrorKind::Unavailable,
                "another connection has locked the target",
            ),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Error::new(ErrorKind::RowRejected, error.to_string())
            }
            Some(ErrorCode::DiskFull) => failure("free some space, then run this again"),
            Some(ErrorCode::NotADatabase) => failure("name a SQLite database, or a new file"),
            Some(ErrorCode::DatabaseCorrupt) => {
                failure("move the damaged file away, then run this again to load a new one")
            }
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                failure("check that the file and its folder exist, and their permissions")
            }
            _ => failure("remove the cause, then run this again; nothing is applied twice"),
        }
    }
}
