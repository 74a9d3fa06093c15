//! `sqlite:PATH`: a database that is captured by the extension.
//!
//! This process must never open that file except through SQLite: closing any descriptor of it
//! would cancel the locks that SQLite holds.

#[allow(unsafe_code)]
mod bundled;
mod migration;
mod scan;
#[cfg(test)]
mod tests;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tapline::{Journal, Table};
use tapline_sqlite::Database;

use self::migration::Migration;
use self::scan::TableScan;
use self::watch::{Activity, Watch};
use super::control::{self, Switches};
use super::{Host, Scan, Source};
use crate::{Error, ErrorKind, Result};

/// How long one call waits for the source's locks.
const PATIENCE: Duration = Duration::from_secs(1);
/// For commands that have no caller that tries again.
const LONG_PATIENCE: Duration = Duration::from_secs(30);
/// A live writer disagrees with the journal for a moment at each commit, so a fence waits this
/// often, for this long, before it takes the write lock from the application.
const LOOKS_BEFORE_FENCE: usize = 5;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(1);

/// Opens a captured database. One without capture is refused, and left as it is. If its journal
/// was deleted, this starts a new one, and it arms new tables, both as a writer would.
pub fn open(path: &Path) -> Result<Box<dyn Source>> {
    let mut source = open_or(path, PATIENCE, |path, database| {
        database.fence().map_err(|error| explain(path, error))
    })?;
    source.arm_before_use(false);
    (source.is_fresh, source.may_write) = (true, true);
    Ok(Box::new(source))
}

/// As [`open`], for commands that only look: a missing journal is an error.
pub fn inspect(path: &Path) -> Result<Box<dyn Source>> {
    let source = open_or(path, LONG_PATIENCE, |path, _| {
        let dir = tapline_sqlite::journal_dir(path);
        let message = format!(
            "the journal {} is missing, or is another database's",
            dir.display()
        );
        Err(Error::new(ErrorKind::Journal, message).with_next_step(
            "tapline replicate, or the next program that writes, starts a new one, and targets are reloaded",
        ))
    })?;
    Ok(Box::new(source))
}

fn open_or(
    path: &Path,
    patience: Duration,
    without_journal: impl Fn(&Path, &Database) -> Result<()>,
) -> Result<SqliteSource> {
    let path = existing(path)?;
    let watch = Watch::new(&path);
    let database = connect(&path, patience)?;
    let journal = loop {
        match database.journal().map_err(|error| explain(&path, error))? {
            Some(journal) => break journal,
            None => without_journal(&path, &database)?,
        }
    };
    let migration = Migration::new(&database).map_err(|error| explain(&path, error))?;
    Ok(SqliteSource {
        name: format!("sqlite:{}", path.display()),
        path,
        switches: Switches::read(&journal)?,
        journal,
        database: Some(database),
        migration,
        must_arm: false,
        is_fresh: false,
        may_write: false,
        watch,
    })
}

/// Opens or creates a database with the bundled SQLite, as if the extension had been loaded.
pub fn open_captured(path: &Path) -> Result<rusqlite::Connection> {
    let connection = rusqlite::Connection::open(path).map_err(|error| unreadable(path, error))?;
    bundled::load(&connection).map_err(|error| explain(path, error))?;
    Ok(connection)
}

/// Takes every trace of capture out of a database, and deletes its journal. Returns whether there
/// was any.
pub fn remove_capture(path: &Path) -> Result<bool> {
    let path = existing(path)?;
    let removed = connect(&path, LONG_PATIENCE)?.remove_capture();
    removed.map_err(|error| explain(&path, error))
}

type Coverage = (Vec<Arc<Table>>, Vec<(String, String)>);

struct SqliteSource {
    name: String,
    path: PathBuf,
    journal: Journal,
    switches: Switches,
    /// Closed while the source is idle. An open connection keeps the WAL file, which would corrupt
    /// a backup that is copied over the database once the application has stopped.
    database: Option<Database>,
    /// From before the first call of `tables`.
    migration: Migration,
    /// Another connection held the lock when new tables were to be armed.
    must_arm: bool,
    /// Opened for replication, and not yet fenced or polled.
    is_fresh: bool,
    may_write: bool,
    watch: Watch,
}

impl SqliteSource {
    fn with<'a, T>(
        &'a mut self,
        work: impl FnOnce(&'a Database, &'a Journal) -> tapline_sqlite::Result<T>,
    ) -> Result<T> {
        let database = reconnect(&mut self.database, &self.path)?;
        work(database, &self.journal).map_err(|error| explain(&self.path, error))
    }

    /// The armed tables, and the others with their reasons.
    fn coverage(&mut self) -> Result<Coverage> {
        let coverage = self.with(|database, _| database.coverage())?;
        let armed = coverage.captured.into_iter().map(Arc::new).collect();
        Ok((armed, coverage.uncovered))
    }

    /// A table that cannot be armed now is reported as not covered, and holds up no other.
    fn arm(&mut self, transient_too: bool) -> Option<i64> {
        let armed = self.with(|database, _| database.arm_new_tables(transient_too));
        self.must_arm = (armed.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Unavailable);
        armed.unwrap_or_else(|error| {
            log::warn!("new tables could not be armed: {error}");
            None
        })
    }

    /// The caller has yet to ask for the tables, so this is no change to tell it of.
    fn arm_before_use(&mut self, transient_too: bool) {
        if let Some(cookie) = self.arm(transient_too) {
            self.migration.cookie = cookie;
        }
    }

    fn has_changed(&mut self) -> Result<bool> {
        self.is_fresh = false;
        if self.switches.have_changed(&self.journal)? {
            return Ok(true);
        }
        let activity = self.watch.look();
        match activity {
            Activity::Replaced => return Ok(true),
            Activity::Idle if !self.migration.is_under_way() && !self.must_arm => return Ok(false),
            // Captured writers notice for themselves that the database was restored.
            Activity::Busy => {}
            Activity::Settled | Activity::Idle => {
                self.with(|database, _| database.forget_pages())?
            }
        }
        if self.must_arm && !self.migration.is_under_way() {
            self.arm(true);
        }
        let database = reconnect(&mut self.database, &self.path)?;
        let has_changed = self.migration.has_ended(database);
        let has_changed = has_changed.map_err(|error| explain(&self.path, error))?;
        if activity == Activity::Settled && !has_changed {
            self.fence()?;
        }
        if activity != Activity::Busy {
            self.database = None;
        }
        Ok(has_changed)
    }
}

impl Source for SqliteSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn files(&self) -> Vec<PathBuf> {
        let suffixes = ["", "-wal", "-shm", "-journal"];
        let files = suffixes.map(|suffix| beside(&self.path, suffix));
        files
            .into_iter()
            .chain([self.journal.dir().into()])
            .collect()
    }

    fn journal(&self) -> crate::Journal {
        (&self.journal).into()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let (mut tables, mut uncovered) = self.coverage()?;
        control::leave_out_disabled(&self.journal, &mut tables, &mut uncovered)?;
        Ok(tables)
    }

    fn uncovered(&mut self) -> Result<Vec<(String, String)>> {
        let (mut tables, mut uncovered) = self.coverage()?;
        control::leave_out_disabled(&self.journal, &mut tables, &mut uncovered)?;
        Ok(uncovered)
    }

    fn captured(&mut self) -> Result<Vec<(Arc<Table>, bool)>> {
        let (tables, _) = self.coverage()?;
        control::with_switch(&self.journal, tables)
    }

    fn set_capture(&mut self, tables: &[Arc<Table>], on: bool) -> Result<()> {
        self.with(|database, journal| {
            database.between_transactions(|| Ok(control::switch(journal, tables, on, 0)?))
        })
    }

    /// There is no server to be down: whoever writes has to capture.
    fn host(&mut self) -> Result<Host> {
        self.database = None;
        if self.watch.is_replaced() {
            return Err(unreadable(&self.path, "it was deleted or replaced"));
        }
        Host::of(&self.journal, true)
    }

    fn unarmed(&mut self) -> Result<Vec<String>> {
        Ok(self.with(|database, _| database.coverage())?.waiting)
    }

    fn poll(&mut self) -> Result<bool> {
        match self.has_changed() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.watch.look_again();
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn fence(&mut self) -> Result<()> {
        // A session begins here, once a migration has ended. A load opens the source at any time.
        if std::mem::take(&mut self.is_fresh) && !self.must_arm {
            self.arm_before_use(true);
        }
        self.with(|database, journal| {
            for _ in 0..LOOKS_BEFORE_FENCE {
                if database.agrees_with(journal)? {
                    return Ok(());
                }
                std::thread::sleep(PAUSE_BETWEEN_LOOKS);
            }
            database.fence()
        })
    }

    fn offers_scan(&self) -> bool {
        true
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        if self.may_write {
            self.with(|database, _| database.seal_columns(table))?;
        }
        let (path, journal) = (self.path.clone(), self.journal.clone());
        let scan =
            self.with(|database, journal| TableScan::start(database, journal, table, path))?;
        control::if_enabled(&journal, scan)
    }
}

fn existing(path: &Path) -> Result<PathBuf> {
    let real = path
        .canonicalize()
        .map_err(|error| unreadable(path, error).with_next_step("check the path after sqlite:"))?;
    if !real.is_file() {
        let error = unreadable(path, "it is not a file");
        return Err(error.with_next_step("name the database file after sqlite:"));
    }
    Ok(real)
}

fn connect(path: &Path, patience: Duration) -> Result<Database> {
    let database = bundled::link().and_then(|()| Database::open(path, patience));
    database.map_err(|error| explain(path, error))
}

fn reconnect<'a>(database: &'a mut Option<Database>, path: &Path) -> Result<&'a Database> {
    Ok(match database {
        Some(database) => database,
        closed => closed.insert(connect(path, PATIENCE)?),
    })
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot use the source {}: {cause}", path.display());
    Error::new(ErrorKind::Source, message)
}

fn explain(path: &Path, error: tapline_sqlite::Error) -> Error {
    let shown = path.display();
    let enable = || {
        format!(
            "sqlite3 {} '.load libtapline_sqlite' 'SELECT tapline_enable()'; from then on \
             every program that writes to the database must load that extension",
            crate::shell_word(path.display())
        )
    };
    match error {
        tapline_sqlite::Error::Journal(error) => error.into(),
        tapline_sqlite::Error::Obstructed(cause) => {
            let dir = crate::shell_word(tapline_sqlite::journal_dir(path).display());
            Error::new(ErrorKind::Damaged, cause.to_string()).with_next_step(format!(
                "move {dir} away; a new journal is then started, and targets are reloaded"
            ))
        }
        error if error.is_locked() => {
            let message = format!("the source {shown} is locked by another connection");
            Error::new(ErrorKind::Unavailable, message)
        }
        tapline_sqlite::Error::NotEnabled => {
            let message = format!("capture is not enabled on {shown}");
            Error::new(ErrorKind::Source, message).with_next_step(enable())
        }
        tapline_sqlite::Error::Copy { original } => {
            let message = format!(
                "{shown} is a copy of {}, or was moved without its journal",
                original.display()
            );
            let next_step = format!("to give it a journal of its own: {}", enable());
            Error::new(ErrorKind::Source, message).with_next_step(next_step)
        }
        error if error.is_not_a_database() => {
            unreadable(path, error).with_next_step("check the path after sqlite:")
        }
        error => unreadable(path, error),
    }
}
