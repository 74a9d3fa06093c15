//! What a consumer tells its operator, and in which words.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::cited;
use crate::target::Widened;

/// Why a table is loaded.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The target does not have it yet.
    New,
    /// The operator asked for it.
    Replace,
    /// The operator ordered a reload.
    Ordered,
    /// The journal lacks some of the source's changes.
    Gap,
    /// The journal no longer holds the target's position.
    LostPlace,
    /// The journal is not the one that the target has followed.
    NewJournal,
    /// Its columns or its key have changed.
    Redefined,
    /// The host asks for it: the table is new, was rebuilt, or changed behind capture.
    Requested,
    /// The source has rewritten it.
    Rewritten,
    /// An update left out a value that its mapping needs.
    Incomplete,
    /// A partition with rows has come or gone.
    Partitions,
    /// An update or a delete does not say which row it changed.
    NoIdentity,
    /// The target's copy has not been kept up.
    Stale,
    /// A change made during its scan cannot be replayed over the rows read.
    ChangedDuringScan,
}

/// Something that an operator should know.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Display` explains each event")]
pub enum Event {
    Relaying {
        source: String,
        stream: String,
    },
    Capturing {
        slot: String,
    },
    Loading {
        table: String,
        reason: Reason,
    },
    Loaded {
        table: String,
        rows: u64,
    },
    Failed {
        table: String,
        reason: String,
    },
    Widened(Widened),
    Altered {
        table: String,
        change: String,
    },
    CaughtUp,
    NoScan {
        pruned: bool,
    },
    OlderRows,
    Gap {
        cause: String,
    },
    Dropped {
        table: String,
    },
    LeftBehind {
        table: String,
    },
    Uncovered {
        table: String,
        reason: String,
    },
    Advice {
        table: String,
        statement: String,
    },
    Emptied {
        table: String,
    },
    Offline {
        table: String,
        reason: String,
    },
    Outdated {
        table: String,
        reason: Reason,
    },
    Missed {
        table: String,
        reason: Reason,
    },
    Overridden {
        request: String,
        table: String,
        rows: u64,
        first_key: String,
        source_wins: bool,
    },
    SetAside {
        request: String,
        table: String,
        id: i64,
        changes: u64,
        reason: String,
    },
    Waiting {
        reason: String,
    },
    Serial,
}

impl Event {
    /// Whether it tells of something amiss, rather than of ordinary progress.
    pub fn is_warning(&self) -> bool {
        match self {
            Self::Loading { reason, .. } => {
                !matches!(reason, Reason::New | Reason::Replace | Reason::Ordered)
            }
            Self::NoScan { pruned } => *pruned,
            Self::Capturing { .. }
            | Self::Relaying { .. }
            | Self::Loaded { .. }
            | Self::Altered { .. }
            | Self::CaughtUp
            | Self::Serial => false,
            _ => true,
        }
    }
}

impl Reason {
    /// The cause that a host gives in the definition that comes with its demand for a reload.
    pub(crate) fn of_reload(table: &tapline::Table) -> Self {
        match table.attribute("cause") {
            Some("rewrite") => Self::Rewritten,
            Some("partitions") => Self::Partitions,
            Some("identity") => Self::NoIdentity,
            Some("renamed" | "type") => Self::Redefined,
            _ => Self::Requested,
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::New => "the target does not have it yet",
            Self::Replace => "--replace was given",
            Self::Ordered => "a reload was ordered",
            Self::Gap => "the journal has a gap",
            Self::LostPlace => "the journal no longer holds the target's position",
            Self::NewJournal => "the journal was deleted or replaced",
            Self::Redefined => "its definition has changed",
            Self::Requested => "its host has asked for that, as after a rebuild or a utility",
            Self::Rewritten => "the source has rewritten it",
            Self::Incomplete => "an update left out a large value that its mapping needs",
            Self::Partitions => "a partition was attached, detached, dropped or truncated",
            Self::NoIdentity => "an update or a delete does not say which row it changed",
            Self::Stale => "the target's copy was not kept up",
            Self::ChangedDuringScan => "a change during its scan cannot be replayed",
        })
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loading {
                table,
                reason: Reason::New,
            } => write!(f, "loading {table}", table = cited(table)),
            Self::Loading { table, reason } => {
                write!(f, "reloading {table}: {reason}", table = cited(table))
            }
            Self::Loaded { table, rows: 1 } => {
                write!(f, "loaded {table}: 1 row", table = cited(table))
            }
            Self::Loaded { table, rows } => {
                write!(f, "loaded {table}: {rows} rows", table = cited(table))
            }
            Self::Failed { table, reason } => {
                write!(
                    f,
                    "cannot load {table}; the other tables go on: {reason}",
                    table = cited(table)
                )
            }
            Self::Widened(Widened {
                table,
                column,
                from,
                to,
                ..
            }) => write!(
                f,
                "widened {column} of {table} from {from} to {to}, since a value did not fit",
                column = cited(column),
                table = cited(table)
            ),
            Self::Altered { table, change } => {
                write!(f, "altered {table}: {change}", table = cited(table))
            }
            Self::Capturing { slot } => write!(
                f,
                "created the slot {slot}; the source is captured until tapline capture remove is run"
            ),
            Self::Relaying { source, stream } => write!(f, "relaying {source} to {stream}"),
            Self::CaughtUp => f.write_str("caught up"),
            Self::NoScan { pruned: false } => f.write_str(
                "this source offers no scan, so it is followed from its first journalled change",
            ),
            Self::NoScan { pruned: true } => f.write_str(
                "this source offers no scan and its journal has been pruned, so it is followed \
                 from the oldest change still kept: the target lacks all earlier ones",
            ),
            Self::OlderRows => f.write_str(
                "the source changed a row that the target lacks, which is taken to be older than \
                 the journal: such rows are added when a change gives all their values",
            ),
            Self::Gap { cause } => write!(f, "changes are missing from the journal: {cause}"),
            Self::Dropped { table } => write!(
                f,
                "{table} is no longer captured at the source; the target keeps its rows",
                table = cited(table)
            ),
            Self::LeftBehind { table } => write!(
                f,
                "{table} is no longer selected; the target keeps its rows, which will go stale",
                table = cited(table)
            ),
            Self::Uncovered { table, reason } => {
                write!(f, "{table} is not captured: {reason}", table = cited(table))
            }
            Self::Advice { table, statement } => write!(
                f,
                "each update or delete reloads {table}, until this is run at the source: {statement}",
                table = cited(table)
            ),
            Self::Emptied { table } => write!(
                f,
                "emptied {table}, which holds only what the source sends from here on",
                table = cited(table)
            ),
            Self::Overridden {
                table,
                rows,
                first_key,
                source_wins,
                ..
            } => write!(
                f,
                "the {} won {} in {table} ({first_key}); tapline aside list shows what lost",
                if *source_wins { "source" } else { "target" },
                if *rows == 1 {
                    "a collision".to_owned()
                } else {
                    format!("{rows} collisions, the first")
                },
                table = cited(table)
            ),
            Self::SetAside { id, reason, .. } => write!(
                f,
                "a transaction was set aside, until tapline aside apply {id} is run: {reason}"
            ),
            Self::Offline { table, reason } => {
                write!(f, "{table} is offline: {reason}", table = cited(table))
            }
            Self::Outdated { table, reason } => {
                write!(
                    f,
                    "{table} will be reloaded when it is started: {reason}",
                    table = cited(table)
                )
            }
            Self::Missed {
                table,
                reason: Reason::New,
            } => write!(
                f,
                "{table} is new, and the target lacks any rows that it got before it was captured",
                table = cited(table)
            ),
            Self::Missed { table, reason } => write!(
                f,
                "the target lacks some changes to {table}, and goes on without them: {reason}",
                table = cited(table)
            ),
            Self::Waiting { reason } => write!(f, "waiting: {reason}"),
            Self::Serial => f.write_str("SQLite takes one writer at a time, so one loader is used"),
        }
    }
}
