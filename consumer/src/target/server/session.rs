//! One connection's transactions, and the tables that it writes to.
//!
//! Where DDL commits by itself, each change to a table is done in two halves. The DDL runs at once
//! and is safe to repeat. What belongs in the transaction is deferred until no more DDL can come.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::catalog::{Record, Source};
use super::copy::Copy;
use super::dialect::{Mode, Place, Server, Table};
use super::load::Stage;
use super::widen::Misfit;
use crate::schema::form::Form;
use crate::target::identity::Identity;
use crate::target::{Checkpoint, Holdings, Stand};
use crate::{Error, ErrorKind, Result};

/// What all connections of one consumer know.
#[derive(Default)]
pub(super) struct Memory {
    /// Set once this is a consumer, and not just a reader.
    pub consumer: Option<u32>,
    pub stages: HashMap<String, Stage>,
    /// The forms that have proved necessary, by the names of table and column.
    pub wider: HashMap<(String, String), Form>,
    /// The tables that have had NULL in their key.
    pub null_keys: HashSet<String>,
}

/// The half of a change to a table that belongs in the transaction.
pub(super) enum Deferred {
    Record(Box<Record>),
    Stand(Stand),
    Statement(String),
    Copy(Copy),
    /// Another source has lost a table to this one.
    Disturb(String),
}

/// All that [`Target::open`](crate::target::Target::open) starts anew.
pub(super) struct Session<S: Server> {
    pub server: S,
    memory: Arc<Mutex<Memory>>,
    pub identity: Identity,
    pub has_catalog: bool,
    pub source: Option<Source>,
    pub advance_sql: String,
    /// That of the transaction which is open, or is begun next.
    mode: Mode,
    in_transaction: bool,
    /// By [`Destination::id`](crate::target::Destination::id).
    pub tables: HashMap<usize, (Table, S::Writer)>,
    pub deferred: Vec<Deferred>,
    /// The stages to rename or drop once the transaction has committed, each with its table.
    pub spent_stages: Vec<(Place, Place)>,
    /// The stages that have been given their key.
    pub keyed_stages: HashSet<String>,
    /// The table, old name and new name of each column that a rollback would give its old name.
    pub renamed: Vec<(String, String, String)>,
    pub misfits: Vec<Misfit>,
}

impl<S: Server> Session<S> {
    pub fn new(server: S, memory: &Arc<Mutex<Memory>>, identity: Identity) -> Self {
        Self {
            server,
            memory: Arc::clone(memory),
            identity,
            has_catalog: false,
            source: None,
            advance_sql: String::new(),
            mode: Mode::Write,
            in_transaction: false,
            tables: HashMap::default(),
            deferred: Vec::new(),
            spent_stages: Vec::new(),
            keyed_stages: HashSet::new(),
            renamed: Vec::new(),
            misfits: Vec::new(),
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What all names of one table have in common.
    pub fn folded(&self, place: &Place) -> String {
        self.server.fold_table(&self.server.path(place))
    }

    pub fn take_over(&mut self, target: &str) -> Result<Holdings> {
        // The journal lets one consumer at a time use a target's name. So whoever else is connected
        // under this number has died, or has given that connection up.
        let names = [&self.identity.journal, &self.identity.url, target].join("\0");
        let consumer = crc32fast::hash(names.as_bytes());
        self.server.end_others(consumer)?;
        self.server.join(consumer)?;
        if !self
            .server
            .lock(crc32fast::hash(self.source_id().as_bytes()))?
        {
            let message = format!(
                "another consumer is replicating {} to {target}",
                self.identity.url
            );
            return Err(Error::new(ErrorKind::SecondConsumer, message)
                .with_next_step("stop that one first, or choose another target"));
        }
        self.memory().consumer = Some(consumer);
        let tables = self.server.survey()?;
        self.holdings_among(&tables)?;
        let had_catalog = self.has_catalog;
        self.register()?;
        match self.clear_stages(&tables)? || !had_catalog {
            true => self.holdings(),
            false => self.holdings_among(&tables),
        }
    }

    /// Says how the next transaction begins.
    pub fn intend(&mut self, mode: Mode) {
        self.mode = mode;
    }

    /// Begins a transaction, unless one is open.
    pub fn enter(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.server.begin(self.mode)?;
        }
        Ok(())
    }

    /// Opens a transaction where DDL can be undone. Elsewhere commits the one that DDL would.
    pub fn before_ddl(&mut self) -> Result<()> {
        match S::DIALECT.abilities.transactional_ddl {
            true => self.enter(),
            false => self.commit_plainly(),
        }
    }

    /// Commits what is open, without a position and without what is deferred.
    pub fn commit_plainly(&mut self) -> Result<()> {
        if self.in_transaction {
            self.server.commit(None)?;
            self.in_transaction = false;
        }
        Ok(())
    }

    pub fn defer(&mut self, work: Deferred) -> Result<()> {
        self.deferred.push(work);
        match S::DIALECT.abilities.transactional_ddl {
            true => self.settle(),
            false => Ok(()),
        }
    }

    /// Opens a transaction, and does in it what was deferred.
    pub fn settle(&mut self) -> Result<()> {
        self.enter()?;
        for work in std::mem::take(&mut self.deferred) {
            match work {
                Deferred::Record(record) => self.store(&record)?,
                Deferred::Stand(stand) => self.stand(&stand)?,
                Deferred::Statement(sql) => drop(self.server.execute(&sql, &[])?),
                Deferred::Copy(copy) => copy.run(&mut self.server)?,
                Deferred::Disturb(source) => self.disturb(&source)?,
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        self.settle()?;
        self.advance(from, to)?;
        self.leave();
        if self.spent_stages.is_empty() {
            return Ok(());
        }
        self.tables.clear();
        for (stage, table) in std::mem::take(&mut self.spent_stages) {
            let record = self.record(&table.full_name())?;
            self.retire(&stage, record.as_slice())?;
        }
        Ok(())
    }

    pub fn make_durable(&mut self) -> Result<()> {
        self.intend(Mode::Durable);
        self.enter()?;
        self.count_sync().inspect_err(|_| self.rollback())?;
        self.leave();
        Ok(())
    }

    pub fn rollback(&mut self) {
        if self.in_transaction {
            self.server.rollback();
        }
        self.leave();
        self.tables.clear();
        self.deferred.clear();
        self.spent_stages.clear();
        self.keyed_stages.clear();
    }

    pub fn has_done_nothing(&self) -> bool {
        !self.in_transaction && self.deferred.is_empty()
    }

    /// Rolls back, and intends the same kind of transaction again.
    pub fn start_over(&mut self) {
        let mode = self.mode;
        self.rollback();
        self.intend(mode);
    }

    /// Notes that the transaction has ended.
    pub fn leave(&mut self) {
        self.in_transaction = false;
        self.mode = Mode::Write;
        self.renamed.clear();
    }
}
