//! What a reader delivers.

use std::fmt;
use std::sync::Arc;

use crate::{Position, Table};

#[derive(Debug)]
pub enum Event<'a> {
    Begin(Transaction<'a>),
    Change(Change<'a>),
    End(Position),
    Gap(Gap),
}

#[derive(Debug)]
pub struct Transaction<'a> {
    pub position: Position,
    /// Zero if the host gave none.
    pub token: u64,
    /// Unix time in microseconds. Unsynced commits without a prepare have it to the kernel's tick.
    pub commit_time: u64,
    pub origin: &'a str,
    pub user: &'a str,
}

#[derive(Debug)]
pub struct Change<'a> {
    /// Within one reader, one definition is always the same `Arc`.
    pub table: &'a Arc<Table>,
    pub operation: Operation,
    /// In a partitioned table, see [`Partition::split`](crate::Partition::split).
    pub isn: u64,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

/// The numbers are part of the journal's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Insert = 1,
    Update = 2,
    Delete = 3,
    Truncate = 4,
    /// The table was changed behind capture's back.
    Reload = 5,
    /// This is the table's definition from now on.
    Define = 6,
}

/// Changes to any table may be missing here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub position: Position,
    pub cause: GapCause,
    /// The source's last token, as far as the journal knew it.
    pub source_token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GapCause {
    PowerLoss,
    SourceAhead,
    SourceRewound,
    Discarded,
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PowerLoss => "the machine or its disk failed while commits were not synced",
            Self::SourceAhead => "the source committed transactions that the journal lacks",
            Self::SourceRewound => "the source has lost transactions that it had committed",
            Self::Discarded => "a part of the journal was damaged or discarded",
        })
    }
}
