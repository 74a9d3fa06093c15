//! A source as the consumer sees it: a connection of its own, which never holds a lock for long.

mod scan;

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tapline::Journal;

use crate::Result;
use crate::arming::{self, Scope, WARY};
use crate::capture::Capture;
use crate::catalog::{Catalog, Coverage};
use crate::enabling::{self, arm_and_fence, atomically};
use crate::extension::load_into;
use crate::ffi::{Db, OwnedDb};
use crate::schema::Schema;
use crate::state::{self, Stamp};
pub use scan::{Scan, Step};

// In SQLite's file header.
const HEADER_BYTES: usize = 44;
const WRITE_VERSION_AT: usize = 18;
const WRITE_VERSION_WAL: u8 = 2;
const COOKIE_AT: usize = 40;

/// [`link`](crate::link) must have been called.
pub struct Database {
    db: OwnedDb,
    schema: Schema,
    /// With the cookie at which it was read.
    catalog: Cell<Option<(i64, Arc<Catalog>)>>,
}

impl Database {
    /// Opens the database at an absolute path. Each call waits for locks for `patience` at most.
    pub fn open(path: &Path, patience: Duration) -> Result<Self> {
        let db = OwnedDb::open(path)?;
        db.execute(&format!("PRAGMA busy_timeout = {}", patience.as_millis()))?;
        Ok(Self {
            db,
            schema: Schema::new(b"main")?,
            catalog: Cell::default(),
        })
    }

    /// Runs `work` on one state of the database.
    fn read<T>(&self, work: impl FnOnce(&Db) -> Result<T>) -> Result<T> {
        self.db.execute("BEGIN")?;
        // A pragma alone would answer from the schema that this connection read last.
        let result = self.db.execute("SELECT 1 FROM sqlite_schema LIMIT 1");
        let result = result.and_then(|()| work(&self.db));
        if self.db.in_transaction() {
            self.db.execute("COMMIT")?;
        }
        result
    }

    /// `None` if the journal was deleted, or is another database's. A fence then starts one.
    pub fn journal(&self) -> Result<Option<Journal>> {
        self.read(|db| state::named_journal(db, &self.schema, Stamp::read(db, &self.schema)?))
    }

    /// The catalog of the state being read. Loading many tables would otherwise be quadratic.
    fn catalog(&self) -> Result<Arc<Catalog>> {
        let cookie = self.cookie()?;
        let catalog = match self.catalog.take() {
            Some((known, catalog)) if known == cookie => catalog,
            _ => Arc::new(Catalog::current(&self.db, &self.schema, cookie, None)?),
        };
        self.catalog.set(Some((cookie, Arc::clone(&catalog))));
        Ok(catalog)
    }

    pub fn coverage(&self) -> Result<Coverage> {
        self.read(|db| self.catalog()?.coverage(db, &self.schema))
    }

    /// The names of all tables, captured or not.
    pub fn table_names(&self) -> Result<Vec<String>> {
        let names = "SELECT name FROM sqlite_schema WHERE type = 'table'";
        self.read(|db| {
            db.query(names, |row| {
                Ok(String::from_utf8_lossy(row.bytes(0)?).into())
            })
        })
    }

    /// `None` if there is no such table, or it is not captured.
    pub fn scan(&self, table: &str) -> Result<Option<Scan<'_>>> {
        Scan::start(self, table)
    }

    /// Whether the journal's last commit is the database's, with nothing in doubt. It may say no
    /// while a live writer is between its commit and its ET.
    pub fn agrees_with(&self, journal: &Journal) -> Result<bool> {
        let before = journal.last_token()?;
        let stamp = self.read(|db| Stamp::read(db, &self.schema))?;
        Ok(stamp.journal == journal.id()
            && (before..=journal.last_token()?).contains(&stamp.token)
            && journal.in_doubt()?.is_empty())
    }

    /// Commits a new token and no rows. That settles every transaction in doubt, and makes the
    /// journal record a gap if it has not followed the database.
    ///
    /// Looking is not enough: a dead writer's commit that is absent now can still come back in
    /// WAL recovery, until another commit has taken its place.
    pub fn fence(&self) -> Result<()> {
        self.write(|capture| capture.fence(&self.schema, &[]))
    }

    /// Arms the tables that are new or were rebuilt, and gives the cookie that it leaves. It takes
    /// the write lock only if there are any.
    pub fn arm_new_tables(&self, transient_too: bool) -> Result<Option<i64>> {
        let (schema, scope) = (&self.schema, Scope::Unasked { transient_too });
        let waiting = self.read(|db| arming::choose(db, schema, &*self.catalog()?, scope))?;
        if waiting.shapes.is_empty() {
            return Ok(None);
        }
        self.write(|capture| {
            arm_and_fence(capture, schema, scope)?;
            self.cookie().map(Some)
        })
    }

    /// Before a table is loaded, makes the seal say which column is which. A writer that may not
    /// do so leaves no record of a column, which could then be replaced by one like it unnoticed.
    pub fn seal_columns(&self, table: &str) -> Result<()> {
        let catalog = self.read(|_| self.catalog())?;
        let number = catalog.covered_number(table.as_bytes());
        match number.is_some_and(|number| catalog.altered.contains(&number)) {
            true => self.write(|it| arm_and_fence(it, &self.schema, WARY).map(drop)),
            false => Ok(()),
        }
    }

    fn write<T>(&self, work: impl FnOnce(&Capture) -> Result<T>) -> Result<T> {
        let capture = load_into(&self.db)?;
        self.db.execute("PRAGMA synchronous = FULL")?;
        self.db.execute("PRAGMA wal_autocheckpoint = 0")?;
        atomically(&self.db, || work(capture))
    }

    /// Runs `work` under the write lock, and so while no transaction is being captured.
    pub fn between_transactions(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        atomically(&self.db, work)
    }

    /// Does what `tapline_disable()` does. Returns whether there was anything to remove.
    pub fn remove_capture(&self) -> Result<bool> {
        enabling::disable(load_into(&self.db)?, &self.schema)
    }

    /// Empties the cache, in which a file that was overwritten could pass for the old one.
    pub fn forget_pages(&self) -> Result<()> {
        self.db.execute("PRAGMA shrink_memory")
    }

    /// A number that differs after any change of schema.
    pub fn cookie(&self) -> Result<i64> {
        self.schema.cookie(&self.db)
    }

    /// Whether the cookie is no longer `known`. Outside WAL mode a reader's lock makes a writer
    /// wait, or fail if it has no busy timeout, so none is taken while the file's header agrees.
    pub fn schema_differs(&self, known: i64) -> Result<bool> {
        let is_same = self.db.peek::<HEADER_BYTES>().is_some_and(|header| {
            header[WRITE_VERSION_AT] != WRITE_VERSION_WAL
                && header[COOKIE_AT..] == (known as i32).to_be_bytes()
        });
        Ok(!is_same && self.cookie()? != known)
    }
}
