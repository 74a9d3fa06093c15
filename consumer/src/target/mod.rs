//! Targets: databases that take sets of rows, and keep their own position.

pub mod sqlite;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tapline::{JournalId, Position};

use crate::changes::Entry;
use crate::source::Source;
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Schema, Shape};

/// A connection to a database that a source is replicated to.
///
/// It runs on a thread of its own, inside the runtime, so it may block as well as await. Any call
/// may be cancelled at an `await`, after which only [`Target::rollback`] is called.
#[allow(async_fn_in_trait, reason = "its futures never leave that thread")]
pub trait Target {
    /// Its URL, spelt the same however the user reached it, and with no password.
    fn name(&self) -> &str;

    /// The file that it is, with links resolved, if it is one.
    fn file(&self) -> Option<&Path>;

    /// Connects anew and tells what it holds of a source. It changes nothing.
    ///
    /// The source is known by its journal, or else by its name. Later calls concern this source.
    async fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings>;

    /// Fails as [`Setup::Replace`] would, and changes nothing.
    async fn check(&mut self, claim: &Claim) -> Result<()>;

    /// Begins a transaction, provided that the stored checkpoint is still `from`.
    async fn begin(&mut self, from: Option<Checkpoint>) -> Result<()>;

    /// Creates or alters a table, within the transaction.
    async fn set_up(&mut self, setup: &Setup) -> Result<()>;

    /// Applies a set. A large transaction comes as many, so that nothing holds it whole.
    async fn write(&mut self, set: &Set<'_>) -> Result<()>;

    /// Stores the rows and the move from `from` to `to` together, or neither.
    ///
    /// After an error the outcome is unknown, and [`Target::open`] is asked.
    async fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()>;

    /// Undoes the open transaction, if there is one.
    async fn rollback(&mut self);

    /// Returns once all commits so far would survive a power cut. Only then is the journal pruned.
    async fn make_durable(&mut self) -> Result<()>;
}

/// How far a target has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Checkpoint {
    /// The journal that it follows.
    pub journal: JournalId,
    /// It holds every transaction up to here.
    pub position: Position,
    /// The source's name for the last commit that it holds, or 0.
    pub token: u64,
}

/// What a target holds of one source.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// `None` until its first commit.
    pub checkpoint: Option<Checkpoint>,
    /// The tables that the source has fed.
    pub tables: Vec<HeldTable>,
    /// The names, in ASCII lower case, of tables with a constraint between rows beside their key.
    /// Their changes are applied one by one, in the source's order.
    pub constrained: HashSet<String>,
}

/// A target table that a source has fed.
#[derive(Clone, Debug)]
pub struct HeldTable {
    /// Its name on the target.
    pub name: String,
    /// The source's table that it comes from.
    pub source_table: String,
    /// The schema that it was last set up for.
    pub shape: Shape,
    /// Whether it stands at the checkpoint.
    pub current: bool,
}

/// A source table's wish to fill a target table.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The target table.
    pub schema: Schema,
    /// The source's table that it comes from.
    pub source_table: String,
    /// Whether the operator allows somebody else's table to be overwritten.
    pub overwrite: bool,
}

/// A change to a table as a whole.
#[derive(Clone, Debug)]
pub enum Setup {
    /// Leaves the table empty, current and fit for the schema.
    Replace(Claim),
    /// Adds the columns that the table lacks, and keeps its rows.
    Extend(Claim),
    /// Removes the rows of a held table.
    Empty(String),
    /// Notes that a held table is no longer kept up.
    Abandon(String),
}

/// A target table under one definition.
#[derive(Debug)]
pub struct Destination {
    /// Small, and never given twice between two calls of [`Target::open`].
    pub id: usize,
    /// What the rows look like.
    pub schema: Schema,
    /// Whether changes must keep the source's order.
    pub constrained: bool,
}

/// Rows of one table that have the same action, to be applied in order.
pub struct Set<'a> {
    /// The table.
    pub table: &'a Arc<Destination>,
    /// What to do with each row.
    pub action: Action,
    /// Where the values are.
    pub changes: &'a Changes,
    pub(crate) entries: &'a [Entry],
}

impl Set<'_> {
    /// For each change, the row that holds the old key, and the row that holds the new values.
    ///
    /// They are the same row, except in an update of the key or of a table without one. A row that
    /// is deleted by its key may end after the key.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (Row, Row)> {
        self.entries.iter().map(|entry| (entry.old, entry.row))
    }
}

/// Refuses a target that is the source, by any path or link.
///
/// It only looks at the files: closing one would drop the locks that this process holds on it.
pub(crate) fn refuse_part_of(source: &dyn Source, target: &impl Target) -> Result<()> {
    let Some(file) = target.file() else {
        return Ok(());
    };
    let identity = |path: &Path| path.metadata().ok().map(|m| (m.dev(), m.ino()));
    let same = |a: &Path, b: &Path| a == b || identity(a).is_some_and(|a| Some(a) == identity(b));
    let in_journal = |folder| same(folder, source.journal().dir());
    if source.files().iter().any(|own| same(own, file)) || file.parent().is_some_and(in_journal) {
        let (source, target) = (source.name(), target.name());
        let message = format!("the target {target} is the source {source}, or a part of it");
        return Err(Error::new(ErrorKind::SameDatabase, message)
            .with_next_step("name another file as the target"));
    }
    Ok(())
}
