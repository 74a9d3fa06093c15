//! What an operator asks for: which tables, in what form, and what to do when things go wrong.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A set of tables that are moved together from one source to one target.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Request {
    /// Its name, unique among the requests of a consumer.
    pub name: String,
    /// Whether it takes the initial state, the changes or both.
    pub kind: Kind,
    /// Names and patterns of source tables. None select every table.
    pub tables: Vec<String>,
    /// The schema that its target tables are put in. Where a target has none, it is a prefix.
    pub schema: Option<String>,
    /// Put before the name of each of its target tables.
    pub prefix: Option<String>,
    /// When target tables are made.
    pub create: Create,
    /// An empty table is not made until its first row.
    pub defer_empty: bool,
    /// A primary file stands for all its local partitions too.
    pub all_partitions: bool,
    /// Queue files are replicated, under keys that the target assigns.
    pub allow_queue_file: bool,
    /// The strategy of the tables whose mapping names none.
    pub strategy: Strategy,
    /// What happens when the target's row is missing or already there.
    pub on_collision: OnCollision,
    /// What happens when the target rejects a transaction.
    pub on_error: OnError,
    /// A library of the user's that sees each change.
    pub exit: Option<UserExit>,
    /// How source tables become target tables. A table with no mapping is mirrored.
    pub mappings: Vec<TableMapping>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: Kind::default(),
            tables: Vec::new(),
            schema: None,
            prefix: None,
            create: Create::default(),
            defer_empty: false,
            all_partitions: true,
            allow_queue_file: false,
            strategy: Strategy::default(),
            on_collision: OnCollision::default(),
            on_error: OnError::default(),
            exit: None,
            mappings: Vec::new(),
        }
    }
}

/// How one source table becomes one target table.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct TableMapping {
    /// The source table, or a child table of an FDT file.
    pub table: String,
    /// The target table, if its name differs.
    pub target: Option<String>,
    /// A SQL condition on the source's columns. Only rows for which it is true are replicated.
    pub filter: Option<String>,
    /// Overrides the request's.
    pub strategy: Option<Strategy>,
    /// Source columns that are left out.
    pub exclude: Vec<String>,
    /// Source columns and their names in the target.
    pub rename: Vec<(String, String)>,
    /// Columns, by their names in the target, and their SQL types there.
    pub types: Vec<(String, String)>,
    /// New columns and their SQL expressions.
    pub computed: Vec<(String, String)>,
    /// The source table is a queue file.
    pub queue: bool,
}

/// A shared library that exports the functions of `tapline_exit.h`.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct UserExit {
    /// Where it is.
    pub library: PathBuf,
    /// Passed to it as it is opened.
    pub argument: String,
}

/// What a request takes from its source.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The initial state, then the changes.
    #[default]
    Synchronize,
    /// The initial state, once.
    Copy,
    /// The changes only.
    Changes,
}

/// When target tables are made.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Create {
    /// A missing table is made. One that exists keeps its definition.
    #[default]
    IfMissing,
    /// Besides, a table that tapline did not make is dropped and made anew, whatever it holds.
    Replace,
    /// A missing table is an error.
    Never,
}

/// What the target keeps of a table.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Its rows as they are now.
    #[default]
    Mirror,
    /// Every change, from when the table's own initial state is done.
    Cdc,
    /// Every change, from when all tables of the request are loaded.
    TransactionalCdc,
    /// The same, as events under the table's own name. See [`Request::for_events`].
    #[serde(skip_deserializing)]
    Events,
}

/// What happens when the target's row is missing or already there.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnCollision {
    /// It is an error.
    #[default]
    Stop,
    /// The target gets the source's row.
    SourceWins,
    /// The target keeps what it has.
    TargetWins,
}

/// What happens when the target rejects a transaction.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    /// The consumer stops.
    #[default]
    Stop,
    /// Only the table concerned stops.
    TableOffline,
    /// The transaction is stored in the target, and the consumer goes on.
    SetAside,
}

/// One setting of a request, so that an error can be shown at its line.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Setting {
    /// The request's name.
    pub request: String,
    /// An index into [`Request::mappings`], for a setting of a mapping.
    pub mapping: Option<usize>,
    /// The key in the configuration, such as `where`. `table` stands for the mapping as a whole.
    pub key: &'static str,
    /// The element of a list, or the key within a table of settings.
    pub entry: Option<String>,
}

impl Request {
    /// One of its own settings.
    pub fn setting(&self, key: &'static str) -> Setting {
        Setting {
            request: self.name.clone(),
            key,
            ..Setting::default()
        }
    }
}
