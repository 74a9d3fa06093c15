//! Errors that name the cause and the next step. They hold no row values but keys.

use serde::{Deserialize, Serialize};

use crate::Setting;

/// The result of anything that the consumer does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for callers that act on it.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, an option or a table pattern is wrong.
    Invalid,
    /// The source cannot be opened or read.
    Source,
    /// The journal cannot be opened or read.
    Journal,
    /// The journal is damaged.
    Damaged,
    /// The journal does not hold the position asked for.
    Lost,
    /// A record does not fit its definition.
    Record,
    /// The target cannot be opened or written.
    Target,
    /// A temporary file, or standard output, cannot be used.
    Io,
    /// Whoever read the events has closed its end.
    Closed,
    /// A condition that passes by itself, such as a lock. The consumer waits and starts again.
    Unavailable,
    /// The target is the source, or a part of it.
    SameDatabase,
    /// Another consumer feeds the target from this source.
    SecondConsumer,
    /// A target table holds rows that this source did not put there.
    Occupied,
    /// A target table cannot take the source's rows.
    Mismatch,
    /// The target lacks a row that the source updated or deleted.
    RowMissing,
    /// The target refused a row, or could not store it exactly.
    RowRejected,
    /// A value does not fit a column that tapline made, and may widen.
    Narrow,
    /// The target holds transactions that the source has lost.
    SourceRewound,
    /// A change leaves out a value that a mapping needs.
    Incomplete,
    /// A user exit has stopped the consumer.
    Exit,
    /// Changes are missing, and the source offers no scan to reload from.
    Gap,
}

/// What a consumer may have to wait for.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The source, or its journal.
    #[default]
    Source,
    /// The relay that serves the source.
    Relay,
    /// The NATS servers between that and the consumer.
    Broker,
    /// The target.
    Target,
}

/// A failure. It displays its cause; [`Error::next_step`] says what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    next_step: Option<String>,
    is_of_a_lock: bool,
    is_of_many_tables: bool,
    stage: Option<Stage>,
    setting: Option<Setting>,
    table: Option<String>,
}

impl Error {
    /// An error with no next step.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            next_step: None,
            is_of_a_lock: false,
            is_of_many_tables: false,
            stage: None,
            setting: None,
            table: None,
        }))
    }

    /// Says what the operator should do.
    #[must_use]
    pub fn with_next_step(mut self, next_step: impl Into<String>) -> Self {
        self.0.next_step = Some(next_step.into());
        self
    }

    /// Says whether it is only a lock that was in the way, so that the connection is still good.
    pub(crate) fn of_a_lock(mut self, is_of_a_lock: bool) -> Self {
        self.0.is_of_a_lock = is_of_a_lock;
        self
    }

    pub(crate) fn is_of_a_lock(&self) -> bool {
        self.0.is_of_a_lock
    }

    /// Says that a commit of fewer tables may pass.
    pub(crate) fn of_many_tables(mut self) -> Self {
        self.0.is_of_many_tables = true;
        self
    }

    pub(crate) fn is_of_many_tables(&self) -> bool {
        self.0.is_of_many_tables
    }

    pub(crate) fn of_stage(mut self, stage: Stage) -> Self {
        self.0.stage = Some(stage);
        self
    }

    /// The relay or the broker, if it is one of them that fails. The source must be opened again.
    pub fn stage(&self) -> Option<Stage> {
        self.0.stage
    }

    /// Says which setting of a request is at fault.
    #[must_use]
    pub fn of_setting(mut self, setting: Setting) -> Self {
        self.0.setting = Some(setting);
        self
    }

    /// The setting that is at fault, if one is.
    pub fn setting(&self) -> Option<&Setting> {
        self.0.setting.as_ref()
    }

    pub(crate) fn of_table(mut self, table: &str) -> Self {
        self.0.table = Some(table.to_owned());
        self
    }

    /// The target table that did not take a row, if that is the fault.
    pub fn table(&self) -> Option<&str> {
        self.0.table.as_deref()
    }

    /// Appends where it happened.
    pub(crate) fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.0.message = format!("{}, {place}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the operator should do, where that is known.
    pub fn next_step(&self) -> Option<&str> {
        self.0.next_step.as_deref()
    }
}

/// What a wait ends with at a stop.
pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Unavailable, "a stop was asked for")
}

impl From<tapline::Error> for Error {
    fn from(error: tapline::Error) -> Self {
        let kind = match error.kind() {
            tapline::ErrorKind::Damaged => ErrorKind::Damaged,
            tapline::ErrorKind::Lost => ErrorKind::Lost,
            tapline::ErrorKind::Busy => ErrorKind::Unavailable,
            _ => ErrorKind::Journal,
        };
        Self::new(kind, error.to_string())
    }
}
