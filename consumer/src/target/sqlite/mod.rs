//! `sqlite:PATH` as a target.

mod catalog;
mod create;
mod existing;
mod read;
mod set_up;
mod statements;
mod update;
mod values;
mod wal;
mod write;

use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tapline::JournalId;

use super::{Checkpoint, Claim, Holdings, Set, Setup, Target};
use crate::{Error, ErrorKind, Result};
pub use create::create_table;
pub use read::SqliteReader;
pub use values::stored;
use wal::LogMover;
use write::TableWriter;

/// How long one wait for a lock lasts. The consumer can stop between waits.
const BUSY_TIMEOUT: Duration = Duration::from_millis(500);
const CACHE_KIB: i64 = 32 << 10;
/// The write-ahead log is cut back to this after a large transaction.
const KEPT_LOG_BYTES: i64 = 64 << 20;
/// Enough for hundreds of busy tables.
const CACHED_STATEMENTS: usize = 4096;
/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A SQLite database file.
pub struct SqliteTarget {
    path: PathBuf,
    name: String,
    /// The permission bits of the file, should it be created.
    mode: u32,
    session: Option<Session>,
}

/// All that [`Target::open`] starts anew.
struct Session {
    source: catalog::Identity,
    /// Declared first, so that the connection below is the last to close and removes the log.
    log_mover: Option<LogMover>,
    /// `None` while the file does not exist.
    connection: Option<Connection>,
    /// The device and inode of the file that the connection has open.
    file: Option<(u64, u64)>,
    /// Whether commits return before they are on disk. `None` until the first write.
    asynchronous: Option<bool>,
    /// The source's row in the catalog, while a transaction is open or has been.
    source_id: Option<i64>,
    has_committed: bool,
    /// What the consumer was told of the tables holds as long as this does.
    schema_version: i64,
    writers: Vec<Option<TableWriter>>,
}

impl SqliteTarget {
    /// Names a target. The file is neither opened nor created yet.
    pub fn new(path: &Path) -> Result<Self> {
        let path = resolve(path).map_err(|error| {
            let message = format!("cannot use {} as the target: {error}", path.display());
            Error::new(ErrorKind::Target, message)
                .with_next_step("name a file in a folder that exists")
        })?;
        Ok(Self {
            name: format!("sqlite:{}", path.display()),
            path,
            mode: 0o600,
            session: None,
        })
    }

    /// Lets those read a new target who may read `source`. Otherwise only its owner may.
    #[must_use]
    pub fn with_mode_of(mut self, source: &Path) -> Self {
        self.mode |= source.metadata().map_or(0, |found| found.mode() & 0o666);
        self
    }

    /// Opens a target to read it, in one snapshot.
    pub fn reader(path: &Path) -> Result<SqliteReader> {
        SqliteReader::open(&Self::new(path)?.path)
    }

    fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("`open` is called first")
    }
}

impl Session {
    fn connection(&self) -> &Connection {
        let connection = self.connection.as_ref();
        connection.expect("a transaction has begun")
    }

    /// Creates the file if need be, and tells whether commits are asynchronous.
    fn prepare_to_write(&mut self, path: &Path, mode: u32) -> Result<bool> {
        // Rows written to a file that has lost its name would reach nobody.
        if self.connection.is_some() && self.file != file_at(path) {
            let message = "the target was deleted or replaced, and is opened anew";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if let Some(asynchronous) = self.asynchronous {
            return Ok(asynchronous);
        }
        if self.connection.is_none() {
            // If this fails, SQLite finds the file there or reports why it is not.
            let _ = std::fs::File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(path);
            self.file = file_at(path);
            self.connection = Some(connect(path)?);
        }
        let connection = self.connection();
        // In WAL mode readers and the consumer never wait for each other. But the mode of a
        // database that is in use is its owner's choice.
        let mode = match schema_version(connection)? {
            0 => "PRAGMA journal_mode = WAL",
            _ => "PRAGMA journal_mode",
        };
        let asynchronous = connection.query_one(mode, [], |row| row.get::<_, String>(0))? == "wal";
        let synchronous = if asynchronous { "NORMAL" } else { "EXTRA" };
        connection.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous}; PRAGMA cache_size = -{CACHE_KIB};
             PRAGMA journal_size_limit = {KEPT_LOG_BYTES}"
        ))?;
        if asynchronous {
            self.log_mover = Some(LogMover::start(path, connection)?);
        }
        Ok(*self.asynchronous.insert(asynchronous))
    }
}

impl Target for SqliteTarget {
    fn name(&self) -> &str {
        &self.name
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }

    async fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings> {
        self.session = None;
        let mut session = Session {
            source: catalog::Identity::new(source, journal),
            log_mover: None,
            connection: None,
            file: file_at(&self.path),
            asynchronous: None,
            source_id: None,
            has_committed: false,
            schema_version: 0,
            writers: Vec::new(),
        };
        let mut holdings = Holdings::default();
        if session.file.is_some() {
            let connection = connect(&self.path)?;
            connection.execute_batch("BEGIN")?;
            session.schema_version = schema_version(&connection)?;
            catalog::refuse_captured(&connection, &self.name)?;
            (session.source_id, holdings) = catalog::holdings(&connection, &session.source)?;
            connection.execute_batch("COMMIT")?;
            session.connection = Some(connection);
        }
        self.session = Some(session);
        Ok(holdings)
    }

    async fn check(&mut self, claim: &Claim) -> Result<()> {
        let session = self.session();
        set_up::check(session.connection.as_ref(), session.source_id, claim)
    }

    async fn begin(&mut self, from: Option<Checkpoint>) -> Result<()> {
        let session = self.session.as_mut().expect("`open` is called first");
        session.prepare_to_write(&self.path, self.mode)?;
        let connection = session.connection();
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let altered = schema_version(connection)? != session.schema_version;
        if !session.has_committed {
            catalog::create(connection)?;
        }
        let source_id = catalog::enter(connection, &session.source, from)?;
        if altered {
            let message = "the target's tables have changed, and are looked at again";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        session.source_id = Some(source_id);
        Ok(())
    }

    async fn set_up(&mut self, setup: &Setup) -> Result<()> {
        let session = self.session();
        let source_id = session.source_id.expect("a transaction has begun");
        set_up::apply(session.connection(), source_id, setup)
    }

    async fn write(&mut self, set: &Set<'_>) -> Result<()> {
        let Session {
            connection,
            writers,
            ..
        } = self.session();
        let connection = connection.as_ref().expect("a transaction has begun");
        if writers.len() <= set.table.id {
            writers.resize_with(set.table.id + 1, || None);
        }
        let writer = match &mut writers[set.table.id] {
            Some(writer) => writer,
            vacant => vacant.insert(TableWriter::new(connection, set.table)?),
        };
        writer.write(connection, set)
    }

    async fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        let session = self.session();
        let source_id = session.source_id.expect("a transaction has begun");
        let connection = session.connection();
        catalog::advance(connection, source_id, &session.source, from, to)?;
        let version = schema_version(connection)?;
        // Outside WAL mode a reader holds the commit up. The transaction stays whole meanwhile.
        while let Err(error) = connection.prepare_cached("COMMIT")?.execute([]) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) {
                return Err(error.into());
            }
            tokio::task::yield_now().await;
        }
        if let Some(log_mover) = &session.log_mover {
            log_mover.after_commit(connection);
        }
        session.schema_version = version;
        session.has_committed = true;
        Ok(())
    }

    async fn rollback(&mut self) {
        let connection = self.session.as_ref().and_then(|s| s.connection.as_ref());
        if let Some(connection) = connection.filter(|connection| !connection.is_autocommit())
            && let Err(error) = connection.execute_batch("ROLLBACK")
        {
            // Closing the connection undoes the transaction all the same.
            log::warn!("cannot roll back {}: {error}", self.name);
        }
    }

    async fn make_durable(&mut self) -> Result<()> {
        let session = self.session.as_mut().expect("`open` is called first");
        if !session.prepare_to_write(&self.path, self.mode)? {
            return Ok(());
        }
        // A synchronous commit syncs the whole log, and so every commit before it.
        let connection = session.connection();
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        let synced = catalog::count_sync(connection, session.source_id);
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        synced
    }
}

fn file_at(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn connect(path: &Path) -> Result<Connection> {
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

fn schema_version(connection: &Connection) -> Result<i64> {
    let mut statement = connection.prepare_cached("PRAGMA schema_version")?;
    Ok(statement.query_one([], |row| row.get(0))?)
}

/// The file's one true path, also where it does not exist yet and a link leads to it.
fn resolve(path: &Path) -> io::Result<PathBuf> {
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
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::new(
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
