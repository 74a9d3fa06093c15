//! A target's connection, as the consumer's threads pass it among them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::notes::Notes;
use super::{Checkpoint, Claim, Set, Target};
use crate::{Result, Shape};

/// Clones share the connection, and get it in the order in which they ask.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Mutex<Box<dyn Target>>>);

/// It has the connection to itself, and is rolled back unless it is committed.
pub(crate) struct Transaction {
    target: OwnedMutexGuard<Box<dyn Target>>,
    is_open: bool,
    notes: Notes,
}

impl Connection {
    pub fn new(target: Box<dyn Target>) -> Self {
        Self(Arc::new(Mutex::new(target)))
    }

    pub fn lock(&self) -> OwnedMutexGuard<Box<dyn Target>> {
        Arc::clone(&self.0).blocking_lock_owned()
    }

    /// See [`Target::rest`]. A connection that is in use is left alone.
    pub fn rest(&self) {
        if let Ok(mut target) = self.0.try_lock() {
            target.rest();
        }
    }

    pub fn begin(&self) -> Result<Transaction> {
        let mut transaction = Transaction {
            target: self.lock(),
            is_open: true,
            notes: Notes::default(),
        };
        transaction.target.begin()?;
        Ok(transaction)
    }
}

impl Transaction {
    pub fn write(&mut self, set: &Set<'_>) -> Result<()> {
        self.count_keys(set);
        self.target.write(set)
    }

    /// Keeps the keys that a set gives to rows of a derived table from being given again.
    pub fn count_keys(&mut self, set: &Set<'_>) {
        if !self.target.abilities().takes_events {
            self.notes.written(set);
        }
    }

    pub fn publish(&mut self, claim: &Claim, stage: &str) -> Result<Shape> {
        self.notes.published(&claim.schema);
        self.target.publish(claim, stage)
    }

    pub fn commit(mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        self.notes.store(&mut **self.target)?;
        tapline::crash_point("target-committing");
        self.target.commit(from, to)?;
        tapline::crash_point("target-committed");
        self.is_open = false;
        Ok(())
    }

    pub fn commit_stage(mut self) -> Result<()> {
        self.target.commit_stage()?;
        self.is_open = false;
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = dyn Target;

    fn deref(&self) -> &Self::Target {
        &**self.target
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut **self.target
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.is_open {
            self.target.rollback();
        }
    }
}
