//! Turns changes into those of a queue, whose rows each hold the source's key and the target's.

use super::change_table::Appending;
use crate::stream::RowChange;
use crate::{Action, Error, ErrorKind, Result, Row, Value, cited};

/// `is_exact` is false while the queue may lack records or have too many, as after a gap.
#[inline]
pub(crate) fn queue_change(
    change: RowChange,
    is_exact: bool,
    to: &mut Appending<'_>,
) -> Result<()> {
    let either = |strict, tolerant| if is_exact { strict } else { tolerant };
    match change {
        RowChange::Insert(row) => {
            if !is_exact {
                to.out.append(to.table, Action::DeleteIfPresent, row, row);
            }
            enqueue(row, to);
        }
        RowChange::Update {
            before,
            after,
            was_there: true,
        } => {
            update(
                either(Action::Update, Action::UpdateIfPresent),
                before,
                after,
                to,
            );
        }
        RowChange::UpdateIfThere { before, after } => {
            update(Action::UpdateIfPresent, before, after, to)
        }
        RowChange::Update { before, after, .. } => {
            // A queued record then equals the one that the load brings, and so keeps its place.
            update(Action::UpdateIfPresent, before, after, to);
            return Err(unplaced(&to.schema.name));
        }
        RowChange::DeleteIfThere(row) => to.out.append(to.table, Action::DeleteIfPresent, row, row),
        // A queue is no child table, so it has no occurrences.
        RowChange::Delete(row) | RowChange::DeleteAbove(row) => {
            let action = either(Action::Delete, Action::DeleteIfPresent);
            to.out.append(to.table, action, row, row);
        }
        RowChange::Truncate => {
            let nothing = to.out.row(0);
            to.out.append(to.table, Action::Truncate, nothing, nothing);
        }
    }
    Ok(())
}

#[inline]
fn update(action: Action, before: Option<Row>, after: Row, to: &mut Appending<'_>) {
    let key = || to.schema.key.iter().copied();
    let moved = before.filter(|&old| !to.out.are_same(old, after, key()));
    let row = with_key(after, Value::Unchanged, to);
    let old = moved.map_or(row, |old| with_key(old, Value::Unchanged, to));
    to.out.append(to.table, action, old, row);
}

/// Puts a record at the back.
#[inline]
pub(crate) fn enqueue(record: Row, to: &mut Appending<'_>) {
    let row = with_key(record, Value::Integer(*to.next_key), to);
    *to.next_key += 1;
    to.out.append(to.table, Action::Insert, row, row);
}

#[inline]
fn with_key(record: Row, key: Value<'static>, to: &mut Appending<'_>) -> Row {
    let row = to.out.row(to.schema.columns.len());
    to.out.copy_cells(record, row, 0);
    to.out.set(row, row.columns() - 1, key);
    row
}

#[cold]
fn unplaced(queue: &str) -> Error {
    let message = format!(
        "an update does not tell whether its record was in the queue {}, and so where it belongs",
        cited(queue)
    );
    Error::new(ErrorKind::Incomplete, message).with_next_step(
        "have the source send whole before images, or take the filter off that table",
    )
}
