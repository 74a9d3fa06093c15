//! The columns that a derived table has beside the source's.

use super::Derivation;
use crate::{ColumnType, Error, ErrorKind, Result, Schema};

/// These come before the source's columns in a change table. The first is its key.
pub(super) const CHANGE_COLUMNS: [(&str, ColumnType); 8] = [
    ("_change", ColumnType::Integer),
    ("_position", ColumnType::Text),
    ("_transaction", ColumnType::Integer),
    ("_sequence", ColumnType::Integer),
    ("_operation", ColumnType::Text),
    ("_commit_time", ColumnType::Instant),
    ("_user", ColumnType::Text),
    ("_unknown", ColumnType::Text),
];

/// This follows the source's columns in a queue.
pub(super) const QUEUE_KEY: &str = "_queue_key";

/// Refuses a column that has the name of one of tapline's.
pub(super) fn check_names(schema: &Schema, of: Derivation) -> Result<()> {
    let is_own = |name: &str| match of {
        Derivation::Queue => name.eq_ignore_ascii_case(QUEUE_KEY),
        _ => (CHANGE_COLUMNS.iter()).any(|(own, _)| name.eq_ignore_ascii_case(own)),
    };
    let Some(column) = schema.columns.iter().find(|column| is_own(&column.name)) else {
        return Ok(());
    };
    let message = format!(
        "{:?} needs the name {:?} for a column of its own",
        schema.name, column.name
    );
    Err(Error::new(ErrorKind::Invalid, message)
        .with_next_step("give the source's column another name with `rename`"))
}
