//! `sqlite:PATH` as a target.

mod catalog;
mod create;
mod existing;
mod file;
mod find;
mod own_columns;
mod read;
mod sequences;
mod set_up;
mod sql;
mod stage;
mod statements;
mod swap;
mod unmade;
mod update;
mod values;
mod wal;
mod write;

use std::collections::HashMap;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode};
use tapline::JournalId;

use super::refusal::tables_changed;
use super::{
    Abilities, Checkpoint, Claim, Form, Holdings, RowVisitor, Set, Setup, Target, Widened,
};
use crate::error::stopped;
use crate::sequence::Sequence;
use crate::{Error, ErrorKind, Result, Schema, Shape, Stop};
pub use create::create_table;
pub(super) use file::resolve;
use file::{connect, file_at, schema_version};
use wal::LogMover;
use write::TableWriter;

const CACHE_KIB: i64 = 32 << 10;

/// A SQLite database file.
pub struct SqliteTarget {
    path: PathBuf,
    name: String,
    /// The permission bits of the file, should it be created.
    mode: u32,
    /// Whether the file gives its free pages back, should it be created.
    shrinks: bool,
    stop: Stop,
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
    /// The source's row in the catalog, if it has one.
    source_id: Option<i64>,
    /// How many stages it has made.
    stages: usize,
    unmade: HashMap<String, unmade::Unmade>,
    /// What the consumer was told of the tables holds as long as this does.
    schema_version: i64,
    writers: Vec<Option<TableWriter>>,
}

impl SqliteTarget {
    pub(super) const ABILITIES: Abilities = Abilities {
        one_writer: true,
        transactional_ddl: true,
        postgres_values: false,
        ignores_case: true,
        takes_events: false,
    };

    /// Names a target. The file is neither opened nor created yet.
    pub fn new(path: &Path, stop: &Stop) -> Result<Self> {
        let path = resolve(path).map_err(|error| {
            let message = format!("cannot use {} as the target: {error}", path.display());
            Error::new(ErrorKind::Target, message)
                .with_next_step("name a file in a folder that exists")
        })?;
        Ok(Self {
            name: format!("sqlite:{}", path.display()),
            path,
            mode: 0o600,
            shrinks: false,
            stop: stop.clone(),
            session: None,
        })
    }

    /// Lets those read a new target who may read `source`. Otherwise only its owner may.
    #[must_use]
    pub fn with_mode_of(mut self, source: &Path) -> Self {
        self.mode |= source.metadata().map_or(0, |found| found.mode() & 0o666);
        self
    }

    /// For a file that holds rows only in passing.
    pub(super) fn shrinking(mut self) -> Self {
        self.shrinks = true;
        self
    }

    fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("`open` is called first")
    }

    /// Takes the write lock, and tells whether somebody else has altered the tables.
    fn lock(&mut self) -> Result<bool> {
        let session = self.session.as_mut().expect("`open` is called first");
        session.prepare_to_write(&self.path, self.mode, self.shrinks)?;
        let connection = session.connection();
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        Ok(schema_version(connection)? != session.schema_version)
    }

    /// Does some work in a transaction of its own.
    fn by_itself<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let done = self.begin().and_then(|()| work(self));
        let done = done.and_then(|done| self.commit_stage().map(|()| done));
        done.inspect_err(|_| self.rollback())
    }

    /// The connection, if the file exists.
    fn existing(&mut self) -> Result<&Connection> {
        let connection = self.session.as_ref().and_then(|s| s.connection.as_ref());
        connection.ok_or_else(|| {
            let message = format!("the target {} does not exist", self.path.display());
            Error::new(ErrorKind::Target, message)
                .with_next_step("check the path, or fill it with tapline replicate")
        })
    }
}

impl Session {
    fn connection(&self) -> &Connection {
        let connection = self.connection.as_ref();
        connection.expect("a transaction has begun")
    }

    fn source_id(&self) -> i64 {
        self.source_id.expect("the target has been taken over")
    }

    fn holdings(&mut self) -> Result<Holdings> {
        let holdings;
        (self.source_id, holdings) = catalog::holdings(self.connection(), &self.source)?;
        self.schema_version = schema_version(self.connection())?;
        Ok(holdings)
    }

    /// Creates the file if need be, and tells whether commits are asynchronous.
    fn prepare_to_write(&mut self, path: &Path, mode: u32, shrinks: bool) -> Result<bool> {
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
        let is_new = schema_version(connection)? == 0;
        if is_new && shrinks {
            connection.execute_batch("PRAGMA auto_vacuum = FULL")?;
        }
        // In WAL mode readers and the consumer never wait for each other. But the mode of a
        // database that is in use is its owner's choice.
        let mode = match is_new {
            true => "PRAGMA journal_mode = WAL",
            false => "PRAGMA journal_mode",
        };
        let asynchronous = connection.query_one(mode, [], |row| row.get::<_, String>(0))? == "wal";
        let synchronous = if asynchronous { "NORMAL" } else { "EXTRA" };
        connection.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous}; PRAGMA cache_size = -{CACHE_KIB}"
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

    fn abilities(&self) -> Abilities {
        Self::ABILITIES
    }

    fn another(&self, stop: &Stop) -> Box<dyn Target> {
        Box::new(Self {
            path: self.path.clone(),
            name: self.name.clone(),
            mode: self.mode,
            shrinks: self.shrinks,
            stop: stop.clone(),
            session: None,
        })
    }

    fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings> {
        self.session = None;
        let mut session = Session {
            source: catalog::Identity::new(source, journal),
            log_mover: None,
            connection: None,
            file: file_at(&self.path),
            asynchronous: None,
            source_id: None,
            stages: 0,
            unmade: HashMap::new(),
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

    fn check(&mut self, claims: &[Claim], _all: &[Schema]) -> Result<()> {
        let session = self.session();
        let check = |claim| set_up::check(session.connection.as_ref(), session.source_id, claim);
        claims.iter().try_for_each(check)
    }

    fn take_over(&mut self) -> Result<Holdings> {
        let taken = self.lock().and_then(|_| {
            let session = self.session();
            catalog::create(session.connection())?;
            catalog::enter(session.connection(), &session.source)?;
            let holdings = session.holdings()?;
            stage::drop_all(session.connection(), session.source_id())?;
            self.commit_stage().map(|()| holdings)
        });
        taken.inspect_err(|_| self.rollback())
    }

    fn begin(&mut self) -> Result<()> {
        if self.lock()? {
            return Err(tables_changed());
        }
        Ok(())
    }

    fn set_up(&mut self, setup: &Setup) -> Result<()> {
        let session = self.session();
        set_up::apply(session.connection(), session.source_id(), setup)
    }

    fn write(&mut self, set: &Set<'_>) -> Result<()> {
        self.session().make_stage(set.table)?;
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

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        let session = self.session();
        let (connection, source_id) = (session.connection(), session.source_id());
        catalog::advance(connection, source_id, &session.source, from, to)?;
        self.commit_stage()
    }

    fn commit_stage(&mut self) -> Result<()> {
        let session = self.session.as_mut().expect("`open` is called first");
        let connection = session.connection();
        let version = schema_version(connection)?;
        // Outside WAL mode a reader holds the commit up. The transaction stays whole meanwhile.
        while let Err(error) = connection.prepare_cached("COMMIT")?.execute([]) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) {
                return Err(error.into());
            } else if self.stop.is_requested() {
                return Err(stopped());
            }
        }
        if let Some(log_mover) = &session.log_mover {
            log_mover.after_commit(connection);
        }
        session.schema_version = version;
        Ok(())
    }

    fn rollback(&mut self) {
        let connection = self.session.as_ref().and_then(|s| s.connection.as_ref());
        if let Some(connection) = connection.filter(|connection| !connection.is_autocommit())
            && let Err(error) = connection.execute_batch("ROLLBACK")
        {
            // Closing the connection undoes the transaction all the same.
            log::warn!("cannot roll back {}: {error}", self.name);
        }
    }

    fn make_durable(&mut self) -> Result<()> {
        let session = self.session.as_mut().expect("`open` is called first");
        if !session.prepare_to_write(&self.path, self.mode, self.shrinks)? {
            return Ok(());
        }
        // A synchronous commit syncs the whole log, and so every commit before it.
        let connection = session.connection();
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        let synced = catalog::count_sync(connection, session.source_id);
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        synced
    }

    /// Its columns hold values of any type.
    fn widen(&mut self) -> Result<Vec<Widened>> {
        Ok(Vec::new())
    }

    fn stage(&mut self, claim: &Claim, _shared: bool) -> Result<String> {
        Ok(self.session().new_stage(claim))
    }

    fn fill(&mut self, set: &Set<'_>) -> Result<()> {
        let stage = set.table.stage.as_deref().unwrap_or_default();
        if let Some(unmade) = self.session().unmade.get_mut(stage) {
            if unmade.takes(set) {
                return Ok(());
            }
            self.by_itself(|target| target.session().make_stage(set.table))?;
        }
        match self.by_itself(|target| target.write(set)) {
            Err(error) if error.kind() == ErrorKind::RowRejected => {
                self.by_itself(|target| stage::singly(set, |row| target.write(row)))
            }
            filled => filled,
        }
    }

    fn end_fill(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, claim: &Claim, stage: &str) -> Result<Shape> {
        self.session().publish(claim, stage)?;
        Ok(claim.schema.shape())
    }

    fn drop_stage(&mut self, stage: &str) -> Result<()> {
        self.session().unmade.remove(stage);
        self.by_itself(|target| stage::remove(target.session().connection(), stage))
    }

    fn advance_sequences(&mut self, all: &[Sequence]) -> Result<()> {
        self.by_itself(|target| sequences::advance(target.session().connection(), all))?;
        self.make_durable()
    }

    fn rest(&mut self) {
        let connection = self.session.as_ref().and_then(|s| s.connection.as_ref());
        if let Some(Err(error)) = connection.map(|it| it.execute_batch("PRAGMA shrink_memory")) {
            log::debug!("cannot free the cache of {}: {error}", self.name);
        }
    }

    fn snapshot(&mut self) -> Result<Holdings> {
        self.existing()?.execute_batch("BEGIN")?;
        self.session().holdings()
    }

    fn hold(&mut self) -> Result<Holdings> {
        self.existing()?;
        self.lock()?;
        self.session().holdings()
    }

    fn forms(&mut self, schema: &Schema) -> Result<Option<Vec<Form>>> {
        let existing = existing::Existing::find(self.existing()?, &schema.name)?;
        let fit = existing.map(|table| table.fit(schema)).transpose()?;
        Ok(fit.map(|_| vec![Form::Any; schema.columns.len()]))
    }

    fn find(&mut self, set: &Set<'_>, visit: &mut super::FoundVisitor<'_>) -> Result<()> {
        find::find(self.existing()?, set, visit)
    }

    fn sql(&mut self) -> Result<&mut dyn super::sql::Sql> {
        self.existing()?;
        Ok(self.session())
    }

    fn read(&mut self, schema: &Schema, visit: &mut RowVisitor<'_>) -> Result<()> {
        read::each_row(self.existing()?, &schema.name, schema, visit)
    }
}
