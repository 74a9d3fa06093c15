//! The errors that every kind of target gives in the same words.

use tapline::Position;

use super::{Claim, Set};
use crate::{Action, Create, Error, ErrorKind, Result, Schema, cited};

pub(super) const TAKE_THE_ROW: &str =
    "change the target's table or its rows so that it takes this one, then run this again";

/// `feeder` is the other source that fills the table, if one does.
pub(super) fn occupied(table: &str, feeder: Option<&str>) -> Error {
    let message = match feeder {
        Some(url) => format!("the target's table {} is filled from {url}", cited(table)),
        None => format!(
            "the target's table {} holds rows that tapline did not put there",
            cited(table)
        ),
    };
    Error::new(ErrorKind::Occupied, message)
        .with_next_step("pass --replace to overwrite its rows, or leave it out with --tables")
}

/// Nothing tells whether rows that the user has put there have the source's rowids.
fn lacks_rowids(table: &str) -> Error {
    let message = format!(
        "the target's table {} holds rows of yours, which changes cannot be applied to: \
         they name their rows by the source's rowids",
        cited(table)
    );
    Error::new(ErrorKind::Mismatch, message).with_next_step(
        "empty it and have a request of the kind \"copy\" fill it, or use \"synchronize\"",
    )
}

/// A request for changes could not get its rows back, so it empties no table.
pub(crate) fn cannot_go_on_with(table: &str) -> Error {
    let message = format!(
        "changes cannot be applied to the rows of the target's table {}: the source's has another \
         key, other rowids, or a column of another type",
        cited(table)
    );
    Error::new(ErrorKind::Mismatch, message).with_next_step(
        "rename or drop that table, or give the mapping another `target`; the changes then go on \
         in a new one",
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
        "the target has no table {}, and `create` is \"never\"",
        cited(&schema.name)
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

/// Refuses a table that no source feeds, if it has rows that the claim cannot keep.
pub(super) fn check_users_rows(
    claim: &Claim,
    needs_rowids: bool,
    has_rows: impl FnOnce() -> Result<bool>,
) -> Result<()> {
    if claim.adopts() && !needs_rowids || !has_rows()? {
        return Ok(());
    }
    Err(match claim.adopts() {
        true => lacks_rowids(&claim.schema.name),
        false => occupied(&claim.schema.name, None),
    })
}

pub(super) fn not_ordinary(table: &str) -> Error {
    let message = format!(
        "the target's {} is not an ordinary table with transactions",
        cited(table)
    );
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("drop or rename it, or leave that table out with --tables")
}

/// `fault` says why the source's rows do not fit the table.
pub(super) fn unfit(table: &str, fault: impl std::fmt::Display) -> Error {
    let message = format!("the target's table {} {fault}", cited(table));
    Error::new(ErrorKind::Mismatch, message).with_next_step(
        "alter or drop that table, or pass --replace to have it dropped and made anew",
    )
}

pub(super) fn tables_changed() -> Error {
    let message = "the target's tables have changed, and are looked at again";
    Error::new(ErrorKind::Unavailable, message)
}

pub(super) fn vanished(table: &str) -> Error {
    let message = format!("the target's table {} has vanished", cited(table));
    Error::new(ErrorKind::Unavailable, message)
}

pub(super) fn no_such_row() -> Error {
    Error::new(ErrorKind::RowMissing, "the target has no such row")
}

pub(super) fn too_many_rows(found: u64) -> Error {
    let message = format!("the target has {found} such rows");
    Error::new(ErrorKind::RowRejected, message)
}

/// Says that the first row of a set is at fault. It is of a transaction, or else of a load.
pub(crate) fn name_row(error: Error, set: &Set<'_>, transaction: Option<Position>) -> Error {
    let next_step = match error.kind() {
        ErrorKind::RowMissing => {
            "mend the target with tapline verify --repair, or pass --replace to reload it"
        }
        ErrorKind::RowRejected => TAKE_THE_ROW,
        _ => return error,
    };
    let verb = match set.action {
        Action::Insert | Action::Upsert => "insert into",
        Action::Update | Action::UpdateIfPresent => "update",
        _ => "delete from",
    };
    let schema = &set.table.schema;
    let key = match set.rows().next() {
        Some((old, _)) if old.columns() > 0 => schema.describe_key(|c| set.changes.get(old, c)),
        _ => "all rows".to_owned(),
    };
    let place = match transaction {
        Some(position) => format!("the transaction at {position}"),
        None => "its initial state".to_owned(),
    };
    let message = format!(
        "cannot {verb} {} ({key}) for {place}: {error}",
        cited(&schema.name)
    );
    Error::new(error.kind(), message)
        .with_next_step(error.next_step().unwrap_or(next_step))
        .of_table(&schema.name)
}
