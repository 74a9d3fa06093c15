//! Follows one connection's transactions through SQLite's callbacks.
//!
//! Most callbacks cannot fail. So a failure is kept: the next trigger fails its statement with it,
//! and unless that rolls back past the failure, the commit is refused.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int};
use std::sync::Arc;

use tapline::{ErrorKind, Table};

use crate::bypass::Bypass;
use crate::catalog::{Catalog, VIRTUAL_TABLE};
use crate::error::{Failure, guard};
use crate::ffi::{Change, Db};
use crate::schema::Schema;
use crate::source::Source;
use crate::state::{self, Stamp};
use crate::{Error, Result};

/// Below every savepoint level, even the -1 of a transaction that SAVEPOINT began.
const WHOLE_TRANSACTION: c_int = c_int::MIN;

pub(crate) struct Capture {
    db: Db,
    /// Borrowed while a callback runs. SQLite may call back again from a statement that one runs.
    sources: RefCell<Vec<Source>>,
    bypass: RefCell<Bypass>,

    /// SQLite is telling us about the current transaction.
    is_enlisted: Cell<bool>,
    /// How many savepoint levels are open, counting those of statements.
    open_levels: Cell<c_int>,
    /// Every source has prepared, and SQLite has gone on to commit.
    may_have_committed: Cell<bool>,
    /// With the number of levels that were open: a rollback to any of those clears it.
    failure: Cell<Option<(Failure, c_int)>>,
    /// The journal failed in a way that only opening it again can cure.
    must_reopen: Cell<bool>,

    schema_may_have_changed: Cell<bool>,
    /// Whether the schema is sure to be the same when the current statement ends: only if it has
    /// fired a trigger, and was compiled before the last one ended.
    trigger_has_fired: Cell<bool>,
    was_compiled: Cell<bool>,
    /// The hook has reported a write to the state, so the application has not replaced it.
    hook_is_alive: Cell<bool>,
}

impl Capture {
    pub fn new(db: Db) -> Self {
        Self {
            db,
            sources: RefCell::default(),
            bypass: RefCell::default(),
            is_enlisted: false.into(),
            open_levels: 0.into(),
            may_have_committed: false.into(),
            failure: None.into(),
            must_reopen: false.into(),
            schema_may_have_changed: true.into(),
            trigger_has_fired: false.into(),
            was_compiled: false.into(),
            hook_is_alive: false.into(),
        }
    }

    pub fn db(&self) -> &Db {
        &self.db
    }

    /// After any change of schema, SQLite compiles a statement again before it runs it. So this
    /// is the only time to look at the schema cookie, and prepared statements never pay for it.
    pub fn statement_compiled(&self) {
        self.schema_may_have_changed.set(true);
        self.was_compiled.set(true);
    }

    /// Another hook may have been in place for a part of this transaction.
    pub fn loaded_again(&self) {
        if self.is_enlisted.get() {
            let error = Error::refused("the extension was loaded again inside the transaction");
            self.fail(error, WHOLE_TRANSACTION);
        }
    }

    pub fn begin(&self) {
        if self.failure.take().is_some() {
            // SQLite ended the last transaction from inside one of our own callbacks.
            self.must_reopen.set(true);
            self.rollback();
        }
        self.is_enlisted.set(true);
        self.open_levels.set(0);
    }

    #[inline]
    pub fn change(&self, change: &Change) {
        if change.table == state::TABLE {
            self.hook_is_alive.set(true);
        } else if self.is_enlisted.get() {
            self.record(|sources| {
                self.source(sources, change.schema)?
                    .record(&self.db, change, &self.open_levels)
            });
        } else if !self.db.triggers_are_enabled() {
            let bypass = self.bypass.try_borrow_mut();
            if let Err(error) = guard(|| bypass.map_err(|_| reentered())?.note(&self.db, change)) {
                self.db.log(&error);
                self.db.refuse_commits();
            }
        }
    }

    /// Returns the failure with which the statement must end, if any.
    #[inline]
    pub fn trigger_fired(&self) -> Option<Failure> {
        self.trigger_has_fired.set(true);
        self.current_failure()
    }

    #[inline]
    pub fn savepoint(&self, level: c_int) {
        self.trigger_has_fired.set(false);
        self.open_levels.set(level + 1);
        self.each_source(|source| source.savepoint(level));
    }

    #[inline]
    pub fn release(&self, level: c_int) {
        // The statement may have been DDL, and a table that it left without triggers may be
        // written next, under a name that was armed.
        if self.was_compiled.take() || !self.trigger_has_fired.get() {
            self.schema_may_have_changed.set(true);
        }
        self.open_levels.set(self.open_levels.get().min(level));
        if let Some((failure, levels)) = self.failure.take() {
            self.failure.set(Some((failure, levels.min(level))));
        }
        self.each_source(|source| source.release(level));
    }

    pub fn rollback_to(&self, level: c_int) {
        // Statements can end out of order. SQLite then names a level that is gone, and undoes nothing.
        if level >= self.open_levels.get() {
            return;
        }
        self.open_levels.set(level + 1);
        self.schema_may_have_changed.set(true);
        self.may_have_committed.set(false);
        self.failure
            .set(self.failure.take().filter(|(_, levels)| *levels <= level));
        self.each_source(|source| source.rollback_to(level));
    }

    /// The first phase of the commit. A failure makes SQLite roll back.
    pub fn prepare(&self) -> std::result::Result<(), Failure> {
        self.may_have_committed.set(false);
        self.record(|sources| {
            self.hook_is_alive.set(false);
            let mut has_stamped = false;
            for source in sources {
                has_stamped |= source.prepare(&self.db, &self.open_levels)?;
            }
            if (has_stamped || self.touch_any_stamp()?) && !self.hook_is_alive.get() {
                return Err(Error::refused(
                    "a session or another pre-update hook has displaced capture on this \
                     connection; end it, and load the extension again",
                ));
            }
            Ok(())
        });
        self.current_failure().map_or(Ok(()), Err)?;
        self.may_have_committed.set(true);
        Ok(guard(|| {
            tapline::crash_point("sqlite-prepared");
            Ok(())
        })?)
    }

    /// No row was heard of. Either none changed, or the hook is no longer ours.
    #[cold]
    fn touch_any_stamp(&self) -> Result<bool> {
        let schemas = Schema::all(&self.db)?;
        for schema in schemas
            .iter()
            .filter(|schema| self.db.is_writing(&schema.name))
        {
            match Stamp::touch(&self.db, schema) {
                Err(Error::NotEnabled) => {}
                touched => return touched.map(|()| true),
            }
        }
        Ok(false)
    }

    /// SQLite has committed. If ET fails, the transaction stays in doubt until the next one.
    pub fn commit(&self) {
        self.each_source(|source| {
            tapline::crash_point("sqlite-committed");
            source.commit(&self.db)
        });
        self.end();
    }

    pub fn rollback(&self) {
        self.each_source(|source| source.rollback(self.may_have_committed.get()));
        self.end();
    }

    fn end(&self) {
        self.is_enlisted.set(false);
        self.may_have_committed.set(false);
        if let Ok(mut sources) = self.sources.try_borrow_mut() {
            self.failure.take();
            if self.must_reopen.take() {
                let closed = guard(|| {
                    sources.clear();
                    Ok(())
                });
                closed.unwrap_or_else(|error| self.db.log(&error));
            }
        }
    }

    /// Makes the open transaction commit a new token in `schema`, and ask for a load of `tables`.
    pub fn fence(&self, schema: &Schema, tables: &[Table]) -> Result<()> {
        self.enlist(schema, |source| {
            source.fence(&self.db, tables, &self.open_levels)
        })
    }

    /// The catalog of `schema`, with the column ids that the open transaction uses.
    pub fn catalog(&self, schema: &Schema) -> Result<Arc<Catalog>> {
        self.enlist(schema, |source| source.refresh(&self.db, &self.open_levels))
    }

    fn enlist<T>(&self, schema: &Schema, work: impl FnOnce(&mut Source) -> Result<T>) -> Result<T> {
        self.db.execute(&format!("DELETE FROM {VIRTUAL_TABLE}"))?;
        let mut sources = self.sources.try_borrow_mut().map_err(|_| reentered())?;
        work(self.source(&mut sources, &schema.name)?)
    }

    /// Closes the journals. There is no transaction.
    pub fn close_journals(&self) {
        self.must_reopen.set(true);
        self.end();
    }

    #[inline]
    fn source<'a>(&self, sources: &'a mut Vec<Source>, name: &CStr) -> Result<&'a mut Source> {
        if self.schema_may_have_changed.take() {
            sources.iter_mut().for_each(|source| source.is_stale = true);
        }
        let place = sources
            .iter()
            .position(|source| *source.schema.name == *name);
        if place.is_none() {
            sources.push(Source::new(Schema::new(name.to_bytes())?)?);
        }
        let place = place.unwrap_or(sources.len() - 1);
        Ok(&mut sources[place])
    }

    /// Does work that a rollback to any open level undoes, unless the transaction has failed.
    #[inline]
    fn record(&self, work: impl FnOnce(&mut Vec<Source>) -> Result<()>) {
        if self.current_failure().is_some() {
            return;
        }
        let Ok(mut sources) = self.sources.try_borrow_mut() else {
            return self.fail(reentered(), WHOLE_TRANSACTION);
        };
        match guard(|| work(&mut sources)) {
            Ok(()) => {}
            Err(error @ Error::NoRollback) => self.fail(error, WHOLE_TRANSACTION),
            Err(error) => self.fail(error, self.open_levels.get()),
        }
    }

    #[inline]
    fn each_source(&self, mut work: impl FnMut(&mut Source) -> Result<()>) {
        let Ok(mut sources) = self.sources.try_borrow_mut() else {
            return self.fail(reentered(), WHOLE_TRANSACTION);
        };
        for source in sources.iter_mut() {
            if let Err(error) = guard(|| work(source)) {
                self.fail(error, WHOLE_TRANSACTION);
            }
        }
    }

    #[inline]
    fn current_failure(&self) -> Option<Failure> {
        let (failure, levels) = self.failure.take()?;
        self.failure.set(Some((failure.clone(), levels)));
        Some(failure)
    }

    /// The first failure is the one to report, and it lasts as long as any of them would.
    #[cold]
    fn fail(&self, error: Error, mut levels: c_int) {
        self.db.log(&error);
        if let Error::Journal(error) = &error
            && !matches!(
                error.kind(),
                ErrorKind::Full | ErrorKind::Busy | ErrorKind::Limit
            )
        {
            self.must_reopen.set(true);
            levels = WHOLE_TRANSACTION;
        }
        let (failure, earlier) = self.failure.take().unwrap_or((error.into(), levels));
        self.failure.set(Some((failure, earlier.min(levels))));
    }
}

fn reentered() -> Error {
    Error::refused("the database was written from inside one of capture's own statements")
}
