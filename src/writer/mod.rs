//! A writer: the changes and savepoints of one transaction at a time.

mod buffer;
mod ending;
mod tables;

use std::sync::atomic::Ordering::Relaxed;

use buffer::Buffer;

use crate::error::fail;
use crate::journal::change::Record;
use crate::journal::doubt::Prepared;
use crate::limits::{MAX_NAME, MAX_SAVEPOINTS, MAX_WRITERS, check_image};
use crate::position::Offset;
use crate::sys::os::Uncancellable;
use crate::{Definition, Durability, Journal, Operation, Result};

/// Dropping it backs out an unprepared transaction, and leaves a prepared one in doubt.
pub struct Writer {
    journal: Journal,
    buffer: Buffer,
    stage: Stage,
    durability: Durability,
    origin: String,
    user: String,
    commit_time: Option<u64>,
    prepared: Option<Prepared>,
    /// The buffer's length at the last prepare, if that succeeded and still stands.
    prepared_len: Option<u64>,
    /// Once a prepare has been tried, no ET goes without one.
    is_two_phase: bool,
    savepoints: Vec<Mark>,
    last_savepoint: u64,
    tables: tables::Tables,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// A change is missing. Only BT or a savepoint leads on.
    Failed,
    /// An ET failed. Only another, or BT, leads on, so that the next transaction cannot join it.
    Ending,
    /// ET appended the frame, which ends here, and could not sync it.
    Unsynced(Offset),
}

/// Valid until it is released or rolled past, or its transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Savepoint(pub(crate) u64);

#[derive(Clone, Copy)]
struct Mark {
    id: u64,
    buffer_len: u64,
    defined: usize,
}

impl Journal {
    pub fn writer(&self) -> Result<Writer> {
        let core = &self.core;
        core.check_process()?;
        let one_more = |writers: usize| (writers < MAX_WRITERS).then_some(writers + 1);
        if core
            .writers
            .fetch_update(Relaxed, Relaxed, one_more)
            .is_err()
        {
            fail!(Limit, "{MAX_WRITERS} writers are open on this handle");
        }
        core.has_had_writers.store(true, Relaxed);
        Ok(Writer {
            journal: self.clone(),
            buffer: Buffer::new(),
            stage: Stage::Open,
            durability: core.durability,
            origin: String::new(),
            user: String::new(),
            commit_time: None,
            prepared: None,
            prepared_len: None,
            is_two_phase: false,
            savepoints: Vec::new(),
            last_savepoint: 0,
            tables: tables::Tables::default(),
        })
    }
}

impl Writer {
    /// Typed tables have their key in their columns, and do not use `isn`.
    #[inline]
    pub fn insert(&mut self, table: Definition, isn: u64, after: &[u8]) -> Result<()> {
        self.record(Operation::Insert, table, isn, None, Some(after))
    }

    #[inline]
    pub fn update(
        &mut self,
        table: Definition,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
    ) -> Result<()> {
        self.record(Operation::Update, table, isn, before, Some(after))
    }

    #[inline]
    pub fn delete(&mut self, table: Definition, isn: u64, before: Option<&[u8]>) -> Result<()> {
        self.record(Operation::Delete, table, isn, before, None)
    }

    pub fn truncate(&mut self, table: Definition) -> Result<()> {
        self.record(Operation::Truncate, table, 0, None, None)
    }

    /// Says that the table was changed behind capture's back.
    pub fn reload(&mut self, table: Definition) -> Result<()> {
        self.record(Operation::Reload, table, 0, None, None)
    }

    /// Makes the definition its table's current one, if the transaction commits.
    pub fn define(&mut self, table: Definition) -> Result<()> {
        self.record(Operation::Define, table, 0, None, None)?;
        self.tables.define(table);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn record(
        &mut self,
        operation: Operation,
        table: Definition,
        isn: u64,
        before: Option<&[u8]>,
        after: Option<&[u8]>,
    ) -> Result<()> {
        let record = Record {
            operation,
            definition: table.id,
            isn,
            before,
            after,
        };
        if self.stage == Stage::Open && self.buffer.try_push(&record) {
            return Ok(());
        }
        self.record_slowly(record).inspect_err(|_| self.fail())
    }

    #[cold]
    fn record_slowly(&mut self, record: Record<&[u8]>) -> Result<()> {
        let _uncancellable = Uncancellable::new();
        self.check_open()?;
        for image in [record.before, record.after].into_iter().flatten() {
            check_image(image.len())?;
        }
        if self.buffer.pieces.is_some() {
            // The file is the prepared frame's, and is about to change.
            self.void_prepare()?;
        }
        self.buffer.push(&self.journal.core, &record)
    }

    /// Says that the host could not record a change. The transaction then cannot be prepared or
    /// ended, unless it is rolled back to a savepoint.
    pub fn fail(&mut self) {
        if self.stage == Stage::Open {
            self.stage = Stage::Failed;
        }
    }

    fn check_open(&self) -> Result<()> {
        self.journal.core.check_process()?;
        match self.stage {
            Stage::Open => Ok(()),
            Stage::Failed => fail!(
                State,
                "a change in this transaction failed: back it out, or roll back to a savepoint"
            ),
            Stage::Ending | Stage::Unsynced(_) => fail!(
                State,
                "this transaction's ET failed: repeat it, or back out"
            ),
        }
    }

    pub fn savepoint(&mut self) -> Result<Savepoint> {
        self.check_open()?;
        if self.savepoints.len() == MAX_SAVEPOINTS {
            fail!(
                Limit,
                "the transaction has {MAX_SAVEPOINTS} savepoints: release some"
            );
        }
        self.last_savepoint += 1;
        let id = self.last_savepoint;
        self.savepoints.push(Mark {
            id,
            buffer_len: self.buffer.len(),
            defined: self.tables.defined(),
        });
        Ok(Savepoint(id))
    }

    /// Drops the changes and savepoints after this one, which stays. A failed change goes too.
    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        let _uncancellable = Uncancellable::new();
        self.journal.core.check_process()?;
        if self.stage != Stage::Failed {
            self.check_open()?;
        }
        // If this fails, changes that the host has undone are still here.
        self.stage = Stage::Failed;
        let index = self.find(savepoint)?;
        let mark = self.savepoints[index];
        self.savepoints.truncate(index + 1);
        if self.prepared_len != Some(self.buffer.len()) || mark.buffer_len != self.buffer.len() {
            self.void_prepare()?;
        }
        let truncated = self.buffer.truncate(&self.journal.core, mark.buffer_len);
        truncated.inspect_err(|_| self.savepoints.clear())?;
        self.tables.keep_defined(mark.defined);
        self.stage = Stage::Open;
        Ok(())
    }

    /// Forgets this savepoint and later ones. Their changes stay.
    pub fn release(&mut self, savepoint: Savepoint) -> Result<()> {
        self.savepoints.truncate(self.find(savepoint)?);
        Ok(())
    }

    fn find(&self, Savepoint(id): Savepoint) -> Result<usize> {
        match self.savepoints.binary_search_by_key(&id, |mark| mark.id) {
            Ok(index) => Ok(index),
            Err(_) => fail!(State, "this transaction has no savepoint {id}"),
        }
    }

    pub fn set_durability(&mut self, durability: Durability) {
        self.durability = durability;
    }

    /// Where this and later transactions come from, if not from the source's own users.
    pub fn set_origin(&mut self, origin: &str) -> Result<()> {
        set_label(&mut self.origin, origin)
    }

    /// Who makes this and later transactions.
    pub fn set_user(&mut self, user: &str) -> Result<()> {
        set_label(&mut self.user, user)
    }

    /// When the source committed this and later unprepared transactions, in Unix microseconds.
    /// For a host that replays its log; otherwise it is the time of the ET.
    pub fn set_commit_time(&mut self, micros: u64) {
        self.commit_time = Some(micros);
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.len() == 0
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }
}

fn set_label(label: &mut String, text: &str) -> Result<()> {
    if text.len() > MAX_NAME {
        fail!(Limit, "an origin or a user has at most {MAX_NAME} bytes");
    }
    text.clone_into(label);
    Ok(())
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.journal.core.check_process().is_err() {
            // The file is the parent's.
            std::mem::forget(self.buffer.pieces.take());
            return;
        }
        self.abandon();
        self.journal.core.writers.fetch_sub(1, Relaxed);
    }
}
