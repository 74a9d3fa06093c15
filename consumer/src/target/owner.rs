//! Who feeds a target and its tables, by the same rules on every kind of target.

use std::path::Path;

use tapline::JournalId;

use crate::{Create, Error, ErrorKind, Result, Schema};

/// A source is known by its journal, so that it may move, or else by its URL, so that a new journal
/// is noticed.
pub(super) struct Identity {
    pub url: String,
    pub journal: String,
}

impl Identity {
    pub fn new(url: &str, journal: JournalId) -> Self {
        Self {
            url: url.to_owned(),
            journal: journal.to_string(),
        }
    }

    /// A source that shares its journal's id with `url` has moved only if nothing is left there.
    pub fn is_copy_of(&self, url: &str) -> bool {
        let (Some(ours), Some(theirs)) = (self.url.split_once(':'), url.split_once(':')) else {
            return false;
        };
        let old = Path::new(theirs.1);
        ours.0 == theirs.0 && ours.1 != theirs.1 && old.canonicalize().is_ok_and(|real| real == old)
    }
}

/// `feeder` is the other source that fills the table, if one does.
pub(super) fn occupied(table: &str, feeder: Option<&str>) -> Error {
    let message = match feeder {
        Some(url) => format!("the target's table {table:?} is filled from {url}"),
        None => format!("the target's table {table:?} holds rows that tapline did not put there"),
    };
    Error::new(ErrorKind::Occupied, message)
        .with_next_step("pass --replace to overwrite its rows, or leave it out with --tables")
}

/// Nothing tells whether rows that the user has put there have the source's rowids.
pub(super) fn lacks_rowids(table: &str) -> Error {
    let message = format!(
        "the target's table {table:?} holds rows of yours, which changes cannot be applied to: \
         they name their rows by the source's rowids"
    );
    Error::new(ErrorKind::Mismatch, message).with_next_step(
        "empty it and have a request of the kind \"copy\" fill it, or use \"synchronize\"",
    )
}

pub(super) fn other_format(found: &str, known: &str) -> Error {
    let message = format!(
        "tapline's tables in the target have format {found}, and this version knows {known}"
    );
    Error::new(ErrorKind::Target, message)
        .with_next_step("use the version of tapline that made them")
}

/// Refuses to make a table where the request says never to.
pub(super) fn check_may_create(schema: &Schema) -> Result<()> {
    if schema.hints.create != Create::Never {
        return Ok(());
    }
    let message = format!(
        "the target has no table {:?}, and `create` is \"never\"",
        schema.name
    );
    Err(Error::new(ErrorKind::Mismatch, message)
        .with_next_step("make that table, or set create = \"if-missing\""))
}

pub(super) fn overtaken() -> Error {
    let message = "the target's position was moved by somebody else, such as a second consumer";
    Error::new(ErrorKind::SecondConsumer, message)
        .with_next_step("keep one consumer for this source and target; nothing was applied twice")
}

pub(super) fn unreadable_position() -> Error {
    let message = "the position in the target's table _tapline_sources cannot be read";
    Error::new(ErrorKind::Target, message)
        .with_next_step("delete that row, then run this again with --replace")
}
