//! Targets: databases that take sets of rows, and keep their own position.

mod connection;
pub(crate) mod counters;
mod identity;
pub(crate) mod jsonl;
pub(crate) mod mysql;
pub(crate) mod notes;
pub(crate) mod postgres;
mod refusal;
mod runs;
mod server;
pub(crate) mod sink;
pub mod sql;
pub mod sqlite;
mod standing;

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tapline::{JournalId, Position};

use crate::changes::Entry;
use crate::decode::Wishes;
pub use crate::schema::alter::Alteration;
pub use crate::schema::form::{self, Form};
use crate::sequence::Sequence;
use crate::source::Source;
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Schema, Shape, Stop, Value};
pub(crate) use connection::{Connection, Transaction};
pub(crate) use refusal::{cannot_go_on_with, name_row};
pub(crate) use runs::distinct_runs;
pub use standing::{Stand, Standing};

/// One connection to a database that a source is replicated to.
///
/// Its methods block, so it must not be used on a runtime's thread. It is made with a [`Stop`], at
/// which every wait ends with [`ErrorKind::Unavailable`].
pub trait Target: Send {
    /// Its URL, spelt the same however the user reached it, and with no password.
    fn name(&self) -> &str;

    /// The file that it is, with links resolved, if it is one.
    fn file(&self) -> Option<&Path>;

    /// What its kind of database can do.
    fn abilities(&self) -> Abilities;

    /// One more connection of the same consumer, not yet opened.
    fn another(&self, stop: &Stop) -> Box<dyn Target>;

    /// Connects anew and tells what it holds of a source. It changes nothing.
    ///
    /// The source is known by its journal, or else by its name. Later calls concern this source.
    fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings>;

    /// Fails as loading `claims` would, and changes nothing. `all` is every table of the source.
    fn check(&mut self, claims: &[Claim], all: &[Schema]) -> Result<()>;

    /// Makes this the consumer's main connection, and tells again what the target holds.
    ///
    /// It refuses a second consumer, and ends this one's earlier connections, of which one may be
    /// in mid-commit. It makes tapline's own tables, and clears up after a crash.
    fn take_over(&mut self) -> Result<Holdings>;

    /// Begins a transaction.
    fn begin(&mut self) -> Result<()>;

    /// Creates or alters a table, within the transaction.
    ///
    /// Without [`Abilities::transactional_ddl`] that comes before the transaction's first write, and
    /// is repeated after a crash.
    fn set_up(&mut self, setup: &Setup) -> Result<()>;

    /// Is told the sets that are written next, so that it can look their tables up together.
    fn anticipate(&mut self, _sets: &[Set<'_>]) -> Result<()> {
        Ok(())
    }

    /// Applies a set, now or by the next flush or commit, which may then give its error.
    ///
    /// A large transaction comes as many sets, so that nothing holds it whole.
    fn write(&mut self, set: &Set<'_>) -> Result<()>;

    /// Returns once all writes so far are done, and their row counts checked.
    fn flush(&mut self) -> Result<()>;

    /// Stores the rows and the move from `from` to `to` together, provided that the stored
    /// checkpoint is still `from`.
    ///
    /// After an error the outcome is unknown, and [`Target::take_over`] is asked.
    fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()>;

    /// Undoes the open transaction, if there is one.
    fn rollback(&mut self);

    /// Returns once the commits of all connections would survive a power cut. Only then is the
    /// journal pruned.
    fn make_durable(&mut self) -> Result<()>;

    /// Widens the columns that gave [`ErrorKind::Narrow`], after the rollback.
    ///
    /// For a stage it remembers the types for the next one. A table whose rows cannot be converted
    /// exactly is no longer current.
    fn widen(&mut self) -> Result<Vec<Widened>>;

    /// Makes a *stage*, an empty table in which the claim's rows are gathered, and gives its name.
    ///
    /// Unless it is `shared` with other connections, all up to the commit that publishes it may be
    /// one transaction.
    fn stage(&mut self, claim: &Claim, shared: bool) -> Result<String>;

    /// Appends scanned rows to a stage, outside any transaction. A refusal names its row.
    fn fill(&mut self, set: &Set<'_>) -> Result<()>;

    /// Completes this connection's fills, so that others see them.
    fn end_fill(&mut self) -> Result<()>;

    /// Commits a transaction that wrote only to stages.
    fn commit_stage(&mut self) -> Result<()>;

    /// Makes a stage's rows the table's, and the table current, as of the coming commit.
    ///
    /// A table that exists keeps its identity, and its readers see the old rows until then. It gives
    /// the shape of the claim's schema, or of that [without its rowid](Schema::without_rowid).
    fn publish(&mut self, claim: &Claim, stage: &str) -> Result<Shape>;

    /// Removes a stage that will not be published, if it is still there.
    fn drop_stage(&mut self, stage: &str) -> Result<()>;

    /// Makes sure that it gives out no number that these have.
    fn advance_sequences(&mut self, _sequences: &[Sequence]) -> Result<()> {
        Ok(())
    }

    /// Frees the memory that it only keeps for speed, since there is nothing to do.
    fn rest(&mut self) {}

    /// Begins a transaction that only reads, in one snapshot.
    fn snapshot(&mut self) -> Result<Holdings>;

    /// Begins a transaction during which no consumer can commit.
    fn hold(&mut self) -> Result<Holdings>;

    /// How the table stores each of the schema's columns. `None`: there is no such table.
    fn forms(&mut self, schema: &Schema) -> Result<Option<Vec<Form>>>;

    /// Passes on every row, in any order, with the schema's columns.
    fn read(&mut self, schema: &Schema, visit: &mut RowVisitor<'_>) -> Result<()>;

    /// Passes on the row that each change of a set names, if it is there, as [`Target::read`] would.
    /// It sees the transaction's writes.
    fn find(&mut self, set: &Set<'_>, visit: &mut FoundVisitor<'_>) -> Result<()>;

    /// Its connection, for statements on tapline's own tables.
    fn sql(&mut self) -> Result<&mut dyn sql::Sql>;
}

/// Takes the values of a row.
pub type RowVisitor<'a> = dyn FnMut(&[Value<'_>]) -> Result<()> + 'a;

/// Takes the place of a change in its set, and the values of its row.
pub type FoundVisitor<'a> = dyn FnMut(usize, &[Value<'_>]) -> Result<()> + 'a;

/// What a kind of database can do.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// It takes one writing connection at a time.
    pub one_writer: bool,
    /// Tables can be created and altered within a transaction.
    pub transactional_ddl: bool,
    /// It takes PostgreSQL's values as that sends them.
    pub postgres_values: bool,
    /// Table names that differ only in ASCII letter case are one name.
    pub ignores_case: bool,
    /// The rows of its change tables are events, which keep the source's order across tables.
    pub takes_events: bool,
}

impl Abilities {
    /// A spelling that all names of one table share.
    pub fn fold(self, table: &str) -> String {
        match self.ignores_case {
            true => table.to_ascii_lowercase(),
            false => table.to_owned(),
        }
    }
}

impl From<Abilities> for Wishes {
    fn from(abilities: Abilities) -> Self {
        Self {
            postgres_values: abilities.postgres_values,
            namespaces: abilities.takes_events,
            ..Self::default()
        }
    }
}

/// The wishes under which a target holds a table: the rowid goes unless the held shape has it.
pub fn wishes_of(held: &Shape, abilities: Abilities) -> Wishes {
    Wishes {
        rowid: held.has_rowid(),
        ..abilities.into()
    }
}

/// A column that was given a wider type.
#[derive(Clone, Debug, Eq, Hash, PartialEq, serde::Serialize)]
pub struct Widened {
    /// Its table.
    pub table: String,
    /// Its name.
    pub column: String,
    /// The type that it had.
    pub from: String,
    /// The type that it has.
    pub to: String,
    /// Whether its rows could not be converted, so that the table is no longer current.
    #[serde(skip)]
    pub needs_reload: bool,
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
    /// When that was made, in Unix microseconds, or 0. A restored source may give a token twice.
    pub commit_time: u64,
}

/// What a target holds of one source.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// `None` until its first commit.
    pub checkpoint: Option<Checkpoint>,
    /// The tables that the source has fed.
    pub tables: Vec<HeldTable>,
    /// The [folded](Abilities::fold) names of tables with a constraint or trigger beside their key.
    /// Their changes are applied one by one, in the source's order.
    pub constrained: HashSet<String>,
    /// How many columns each table has, by its folded name. Servers do not say.
    pub widths: HashMap<String, usize>,
    /// Whether a constrained table has a trigger that fires, and may look at any other table.
    pub has_triggers: bool,
}

/// A target table that a source has fed.
#[derive(Clone, Debug)]
pub struct HeldTable {
    /// Its name on the target.
    pub name: String,
    /// The request that last set it up.
    pub request: String,
    /// The source's table that it comes from.
    pub source_table: String,
    /// The schema that it was last set up for.
    pub shape: Shape,
    /// Whether it stands at the checkpoint.
    pub current: bool,
    /// How it stands otherwise, if its rows are intact.
    pub standing: Option<Standing>,
    /// Where it stood, if it has been dropped, renamed or spoilt by others since.
    pub lost_at: Option<Position>,
}

impl HeldTable {
    /// Takes what tapline has recorded of a table, and notes that this is no longer that table.
    pub(crate) fn lose(&mut self, checkpoint: Option<Checkpoint>) {
        self.lost_at = checkpoint.and_then(|checkpoint| self.reach(checkpoint.position));
        (self.current, self.standing) = (false, None);
    }

    pub(crate) fn is_left(&self) -> bool {
        matches!(self.standing, Some(Standing::Left(_)))
    }

    /// Up to where it has every change, given the checkpoint's position.
    pub(crate) fn reach(&self, checkpoint: Position) -> Option<Position> {
        let behind = self.standing.as_ref().and_then(Standing::position);
        behind.or(self.current.then_some(checkpoint))
    }
}

/// A source table's wish to fill a target table.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The target table.
    pub schema: Schema,
    /// The request that it is for.
    pub request: String,
    /// The source's table that it comes from.
    pub source_table: String,
    /// Whether the operator allows somebody else's table to be overwritten.
    pub overwrite: bool,
}

impl Claim {
    /// Whether a table of the user's is taken as it stands, neither refused nor emptied.
    pub(crate) fn adopts(&self) -> bool {
        self.schema.hints.changes_only && !self.overwrite
    }

    /// Whether it must not empty even a table that tapline has filled.
    pub(crate) fn keeps_rows(&self) -> bool {
        self.adopts() && self.schema.hints.role.is_mirror()
    }
}

/// A change to a table as a whole.
#[derive(Clone, Debug)]
pub enum Setup {
    /// Leaves the table current, fit for the schema, and empty unless the claim adopts it. For a
    /// table that is never loaded.
    Replace(Claim),
    /// Makes the table fit the schema by these steps, and keeps its rows. For a request for
    /// changes, one that is gone is made anew.
    Alter(Claim, Vec<Alteration>),
    /// Removes the rows of a held table.
    Empty(String),
    /// Notes that a held table is no longer kept up.
    Abandon(String),
    /// Notes another request or shape for a held table, and leaves all else as it is.
    Relabel(HeldTable),
    /// Notes how held tables stand. Those that are not intact stay so.
    Stand(Stand),
}

/// A target table under one definition.
#[derive(Debug)]
pub struct Destination {
    /// Small, and never given twice between two calls of [`Target::take_over`].
    pub id: usize,
    /// What the rows look like.
    pub schema: Schema,
    /// Whether changes must keep the source's order.
    pub constrained: bool,
    /// Whether it may have columns of the user's, which a row would lose if deleted and made anew.
    pub has_own_columns: bool,
    /// The stage that takes the rows in the table's place.
    pub stage: Option<String>,
}

/// Rows of one table that have the same action, to be applied in order.
pub struct Set<'a> {
    /// The table.
    pub table: &'a Arc<Destination>,
    /// What to do with each row.
    pub action: Action,
    /// Where the values are.
    pub changes: &'a Changes,
    /// No two rows have one key and none changes it, so their order does not matter.
    pub distinct: bool,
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

    /// The same changes with other rows, which `rewrite` makes in new [`Changes`].
    fn rewritten(&self, rewrite: impl Fn(Row, &mut Changes) -> Row) -> (Changes, Vec<Entry>) {
        let mut changes = Changes::default();
        let entries = self.entries.iter().map(|entry| {
            let row = rewrite(entry.row, &mut changes);
            let moved = (entry.old != entry.row).then(|| rewrite(entry.old, &mut changes));
            let old = moved.unwrap_or(row);
            Entry { row, old, ..*entry }
        });
        let entries = entries.collect();
        (changes, entries)
    }
}

/// Refuses a target that is the source, by any path or link.
///
/// It only looks at the files: closing one would drop the locks that this process holds on it.
pub(crate) fn refuse_part_of(source: &dyn Source, target: &dyn Target) -> Result<()> {
    let Some(file) = target.file() else {
        return Ok(());
    };
    let identity = |path: &Path| path.metadata().ok().map(|m| (m.dev(), m.ino()));
    let same = |a: &Path, b: &Path| a == b || identity(a).is_some_and(|a| Some(a) == identity(b));
    let holds = |own: &Path| same(own, file) || file.parent().is_some_and(|it| same(own, it));
    if source.files().iter().any(|own| holds(own)) {
        let (source, target) = (source.name(), target.name());
        let message = format!("the target {target} is the source {source}, or a part of it");
        return Err(Error::new(ErrorKind::SameDatabase, message)
            .with_next_step("name another file as the target"));
    }
    Ok(())
}
