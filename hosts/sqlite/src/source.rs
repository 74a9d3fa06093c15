//! One database of a connection, and its part in the connection's transaction.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_uint};
use std::path::PathBuf;
use std::sync::Arc;

use tapline::{CaptureFilter, Durability, Journal, Savepoint, Table, Writer};

use crate::arming::arm_at_commit;
use crate::catalog::Catalog;
use crate::ffi::{Change, Db, Operation, Side};
use crate::ledger::Ledger;
use crate::schema::Schema;
use crate::state::{self, Stamp};
use crate::tables::Tables;
use crate::{Error, Result};

const SYNCHRONOUS_NORMAL: i64 = 1;
/// Buffers that one large row has grown beyond this are given back after the transaction.
const KEPT_IMAGE_BYTES: usize = 1 << 20;

/// How many savepoint levels the connection has open.
type Levels = Cell<c_int>;

struct Link {
    journal: Journal,
    writer: Writer,
    /// Capture is switched only under the write lock, so it is looked at once in a transaction.
    filter: CaptureFilter,
    /// The database's data version after this connection's last captured commit. While it holds,
    /// nobody else can have started another journal.
    data_version: Option<c_uint>,
}

/// This database's part in the current transaction.
#[derive(Default)]
struct Part {
    /// SQLite's savepoint levels that were opened after this part began.
    savepoints: Vec<(c_int, Savepoint)>,
    /// The token that the first prepare replaced. A later one may find its own there.
    previous_token: Option<u64>,
    /// The token of a prepare that nothing has voided since.
    token: Option<u64>,
    is_fence: bool,
}

pub(crate) struct Source {
    pub schema: Schema,
    path: Option<PathBuf>,
    tables: Option<Tables>,
    /// The schema may have changed since `tables` was checked.
    pub is_stale: bool,
    /// `tables` was read in this transaction, so a rollback may take its schema away and let
    /// another have the same cookie.
    is_provisional: bool,
    /// The ledgers that this transaction has worked out, each with the number of levels that were
    /// open: a rollback to any of those voids it.
    drafts: Vec<(c_int, Arc<Ledger>)>,
    link: Option<Link>,
    has_joined: bool,
    /// Whether the running statement drops a table, once that has been asked. Within a transaction
    /// such a statement has a savepoint of its own.
    is_dropping: Option<bool>,
    part: Part,
    /// `Db::log_handle` when the database was last seen in WAL mode.
    wal_handle: Option<usize>,
    synchronous_sql: CString,
    images: [Vec<u8>; 2],
}

impl Source {
    pub fn new(schema: Schema) -> Result<Self> {
        Ok(Self {
            synchronous_sql: schema.pragma("synchronous")?,
            schema,
            path: None,
            tables: None,
            is_stale: true,
            is_provisional: false,
            drafts: Vec::new(),
            link: None,
            has_joined: false,
            is_dropping: None,
            part: Part::default(),
            wal_handle: None,
            images: Default::default(),
        })
    }

    #[inline]
    pub fn record(&mut self, db: &Db, change: &Change, levels: &Levels) -> Result<()> {
        if self.is_stale {
            self.refresh(db, levels)?;
        }
        let tables = self.tables.as_mut().expect("refreshed");
        if !tables.select(db, &self.schema, change.table.to_bytes())? {
            return Ok(());
        }
        if !self.has_joined {
            self.join(db)?;
        }
        let table = self
            .tables
            .as_mut()
            .and_then(Tables::current)
            .expect("selected");
        let Link {
            journal,
            writer,
            filter,
            ..
        } = self.link.as_mut().expect("joined");
        if filter.passes_over(table.number(), u64::MAX) {
            return Ok(());
        }
        let (definition, [before, after]) = (table.definition(journal)?, &mut self.images);
        if change.operation == Operation::Delete
            && *self.is_dropping.get_or_insert_with(|| change.is_by_drop())
            && change.is_direct()
        {
            // Targets keep the rows of a table that is gone. One that survives is loaded again.
            return Ok(writer.reload(definition)?);
        }
        if change.operation != Operation::Insert {
            table.encoder.image(change, Side::Before, before)?;
        }
        if change.operation != Operation::Delete {
            table.encoder.image(change, Side::After, after)?;
        }
        Ok(match change.operation {
            Operation::Insert => writer.insert(definition, 0, after),
            Operation::Update => writer.update(definition, 0, Some(before), after),
            Operation::Delete => writer.delete(definition, 0, Some(before)),
        }?)
    }

    /// Makes the transaction commit a new token even if it has no rows, and asks consumers to load
    /// `tables` afresh.
    pub fn fence(&mut self, db: &Db, tables: &[Table], levels: &Levels) -> Result<()> {
        self.refresh(db, levels)?;
        if !self.has_joined {
            self.link = None; // Its folder may have been deleted.
            self.join(db)?;
        }
        self.part.is_fence = true;
        self.ask_for_loads(tables)
    }

    fn ask_for_loads(&mut self, tables: &[Table]) -> Result<()> {
        let Link {
            journal, writer, ..
        } = self.link.as_mut().expect("joined");
        let mut definitions = journal.store_all(tables)?.into_iter();
        Ok(definitions.try_for_each(|table| writer.reload(table))?)
    }

    #[cold]
    pub fn refresh(&mut self, db: &Db, levels: &Levels) -> Result<Arc<Catalog>> {
        // Between transactions another file may have been attached under this name.
        if !self.has_joined {
            let path = db.path(&self.schema.name);
            if path != self.path {
                (self.path, self.tables, self.link) = (path, None, None);
            }
            self.wal_handle = None;
        }
        let cookie = self.schema.cookie(db)?;
        if self
            .tables
            .as_ref()
            .is_none_or(|tables| tables.cookie != cookie)
        {
            let draft = self.drafts.last().map(|(_, draft)| &**draft);
            let catalog = Catalog::current(db, &self.schema, cookie, draft)?;
            if catalog.is_draft || draft.is_some() {
                self.drafts
                    .push((levels.get(), Arc::clone(&catalog.ledger)));
            }
            self.tables = Some(Tables::new(catalog, cookie));
            self.is_provisional = true;
        }
        self.is_stale = false;
        Ok(Arc::clone(&self.tables.as_ref().expect("read").catalog))
    }

    /// Rows were journalled under a draft, so it has to be committed with them.
    #[cold]
    fn seal(&mut self, db: &Db, levels: &Levels) -> Result<()> {
        let catalog = self.refresh(db, levels)?;
        if catalog.is_draft {
            self.ask_for_loads(&arm_at_commit(db, &self.schema, &catalog)?)?;
            self.refresh(db, levels)?;
        }
        Ok(())
    }

    /// Begins this database's part. The connection holds its write lock.
    fn join(&mut self, db: &Db) -> Result<()> {
        let data_version = Some(db.data_version(&self.schema.name));
        if self
            .link
            .as_ref()
            .is_none_or(|link| link.data_version != data_version)
        {
            self.relink(db)?;
        }
        let durability = self.durability(db)?;
        let link = self.link.as_mut().expect("linked");
        link.writer.set_durability(durability);
        link.filter.refresh(&link.journal)?;
        self.has_joined = true;
        Ok(())
    }

    fn relink(&mut self, db: &Db) -> Result<()> {
        let stamp = Stamp::read(db, &self.schema)?;
        if self
            .link
            .as_ref()
            .is_some_and(|link| link.journal.id() == stamp.journal)
        {
            return Ok(());
        }
        self.link = None;
        self.tables.iter_mut().for_each(Tables::forget_definitions);
        let journal = state::journal_to_write(db, &self.schema, stamp)?;
        self.link = Some(Link {
            writer: journal.writer()?,
            journal,
            filter: CaptureFilter::default(),
            data_version: None,
        });
        Ok(())
    }

    /// Whether SQLite will sync this commit. Neither setting can change before it ends.
    fn durability(&mut self, db: &Db) -> Result<Durability> {
        let log_handle = Some(db.log_handle(&self.schema.name));
        if self.wal_handle != log_handle {
            let sql = self.schema.pragma("journal_mode")?;
            self.wal_handle = db.first(&sql, |row| match row.bytes(0)? {
                b"wal" => Ok(log_handle),
                b"off" => Err(Error::NoRollback),
                _ => Ok(None),
            })?;
        }
        // In WAL mode, NORMAL syncs only at checkpoints.
        let least_that_syncs = SYNCHRONOUS_NORMAL + i64::from(self.wal_handle.is_some());
        let synchronous = db.first(&self.synchronous_sql, |row| row.integer(0))?;
        Ok(if synchronous >= least_that_syncs {
            Durability::Durable
        } else {
            Durability::NoSync
        })
    }

    #[inline]
    fn joined(&mut self) -> Option<(&mut Writer, &mut Part)> {
        let link = self.link.as_mut().filter(|_| self.has_joined)?;
        Some((&mut link.writer, &mut self.part))
    }

    #[inline]
    pub fn savepoint(&mut self, level: c_int) -> Result<()> {
        self.release(level)?;
        if let Some((writer, part)) = self.joined() {
            part.savepoints.push((level, writer.savepoint()?));
        }
        Ok(())
    }

    /// Forgets `level` and all above it.
    #[inline]
    pub fn release(&mut self, level: c_int) -> Result<()> {
        self.is_dropping = None;
        for (levels, _) in &mut self.drafts {
            *levels = level.min(*levels);
        }
        if let Some((writer, part)) = self.joined() {
            while let Some((_, savepoint)) = part.savepoints.pop_if(|(open, _)| *open >= level) {
                writer.release(savepoint)?;
            }
        }
        Ok(())
    }

    pub fn rollback_to(&mut self, level: c_int) -> Result<()> {
        self.drafts.retain(|(levels, _)| *levels <= level);
        self.distrust_schema();
        let Some((writer, part)) = self.joined() else {
            return Ok(());
        };
        part.token = None;
        part.savepoints.retain(|(open, _)| *open <= level);
        match part.savepoints.last() {
            Some(&(_, savepoint)) => writer.rollback_to(savepoint)?,
            // The level is older than this part.
            None => {
                part.is_fence = false;
                writer.bt()?;
            }
        }
        Ok(())
    }

    fn distrust_schema(&mut self) {
        if self.is_provisional {
            (self.tables, self.is_stale) = (None, true);
        }
    }

    /// Writes the token and prepares, if there is anything to commit. Says whether it did.
    /// After `SQLITE_BUSY` the application may go on, and this is called again.
    pub fn prepare(&mut self, db: &Db, levels: &Levels) -> Result<bool> {
        if !self.drafts.is_empty() && self.joined().is_some_and(|(writer, _)| !writer.is_empty()) {
            self.seal(db, levels)?;
        }
        let part = &mut self.part;
        let Some(link) = self.link.as_mut().filter(|_| self.has_joined) else {
            return Ok(false);
        };
        if link.writer.is_empty() && !part.is_fence && part.previous_token.is_none() {
            return Ok(false);
        }
        let (replaced, token) = Stamp::advance(db, &self.schema, &link.journal)?;
        link.writer
            .prepare(token, *part.previous_token.get_or_insert(replaced))?;
        part.token = Some(token);
        Ok(true)
    }

    pub fn commit(&mut self, db: &Db) -> Result<()> {
        self.is_provisional = false;
        let (token, had_joined) = self.end_part();
        let Some(link) = self.link.as_mut().filter(|_| had_joined) else {
            return Ok(());
        };
        let Some(token) = token else {
            return Ok(link.writer.bt()?);
        };
        link.data_version = Some(db.data_version(&self.schema.name));
        Ok(link
            .writer
            .et(token)
            .inspect_err(|_| link.writer.abandon())?)
    }

    /// A commit that failed may have reached the file all the same, and come back in SQLite's
    /// recovery. So it is left in doubt, for the next commit to settle.
    pub fn rollback(&mut self, may_have_committed: bool) -> Result<()> {
        self.distrust_schema();
        self.is_provisional = false;
        let (token, had_joined) = self.end_part();
        match self.link.as_mut().filter(|_| had_joined) {
            Some(link) if token.is_some() && may_have_committed => link.writer.abandon(),
            Some(link) => link.writer.bt()?,
            None => {}
        }
        Ok(())
    }

    fn end_part(&mut self) -> (Option<u64>, bool) {
        for image in &mut self.images {
            if image.capacity() > KEPT_IMAGE_BYTES {
                *image = Vec::new();
            }
        }
        if !self.drafts.is_empty() {
            (self.drafts, self.tables, self.is_stale) = (Vec::new(), None, true);
        }
        self.is_dropping = None;
        self.part.savepoints.clear();
        (self.part.previous_token, self.part.is_fence) = (None, false);
        (self.part.token.take(), std::mem::take(&mut self.has_joined))
    }
}
