//! Reads the journal between two positions, and keeps a backlog that many tables need.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;
use tapline::{Change, Event, Operation, Position, Table};

use super::{Attempt, Halt, Run, check_stop};
use crate::Stop;
use crate::journal::Reader;
use crate::selection::Selection;
use crate::spool::{Sorter, Spool};

/// A writer's death wakes nobody, so a prepared transaction is looked at again this often.
const DOUBT_INTERVAL: Duration = Duration::from_millis(100);
const OPERATIONS: [Operation; 6] = {
    use Operation::*;
    [Insert, Update, Delete, Truncate, Reload, Define]
};

/// Passes on each change after `from` and up to `last`, with the position of its transaction.
pub(super) fn each_change(
    run: &mut Run<'_>,
    from: Position,
    last: Position,
    mut visit: impl FnMut(&Change<'_>, Position) -> Attempt<()>,
) -> Attempt<()> {
    if from >= last {
        return Ok(());
    }
    let (mut reader, mut at) = (run.journal.read_after(from)?, from);
    while reader.position() < last {
        check_stop(&run.stop)?;
        match reader.next()? {
            Some(Event::Begin(transaction)) if transaction.position > last => break,
            Some(Event::Begin(transaction)) => at = transaction.position,
            Some(Event::Change(change)) => visit(&change, at)?,
            Some(Event::End(_)) => {}
            Some(Event::Gap(gap)) => {
                run.view.distrust_before(gap.position);
                return Err(Halt::Again(format!("the journal has a gap: {}", gap.cause)));
            }
            None => wait(run, &mut reader, last)?,
        }
    }
    Ok(())
}

/// Waits for a transaction that the scan may have seen, and whose outcome is not in the journal.
fn wait(run: &mut Run<'_>, reader: &mut Reader, last: Position) -> Attempt<()> {
    let stuck_at = reader.position();
    if stuck_at >= last {
        return Ok(());
    }
    let since = match run.hold_up {
        Some((at, since)) if at == stuck_at => since,
        _ => run.hold_up.insert((stuck_at, Instant::now())).1,
    };
    if since.elapsed() >= DOUBT_INTERVAL && !run.journal.in_doubt()?.is_empty() {
        run.fence()?;
    }
    if since.elapsed() > run.options.wait.max(super::LEAST_PATIENCE) {
        let reason = "a transaction is prepared at the source, and its outcome is not known";
        return Err(Halt::Unproved(reason.into()));
    }
    reader.wait(DOUBT_INTERVAL);
    Ok(())
}

/// The changes that a target which stands still has yet to apply, table by table.
///
/// Without it, the whole backlog would be read once for each table.
pub(super) struct Backlog {
    pub from: Position,
    pub definitions: Vec<Arc<Table>>,
    changes: Spool,
    /// Where each table's changes lie, by its number.
    places: HashMap<u32, Range<u64>>,
}

impl Backlog {
    pub fn read(run: &mut Run<'_>, from: Position, last: Position) -> Attempt<Self> {
        let selection = Selection::new(&run.options.tables);
        let (mut definitions, mut is_wanted) = (Vec::new(), HashMap::new());
        let mut sorter = Sorter::default();
        each_change(run, from, last, |change, _| {
            let is_wanted = is_wanted
                .entry(Arc::as_ptr(change.table))
                .or_insert_with(|| {
                    definitions.push(Arc::clone(change.table));
                    selection.includes(&change.table.name)
                });
            if !*is_wanted {
                return Ok(());
            }
            let operation = OPERATIONS.iter().position(|it| *it == change.operation);
            let [before, after] = [change.before, change.after].map(Option::unwrap_or_default);
            let head = [
                operation.expect("all are listed") as u8,
                change.before.is_some().into(),
                change.after.is_some().into(),
            ];
            let (isn, length) = (change.isn.to_ne_bytes(), before.len() as u64);
            let item: [&[u8]; 5] = [&head, &isn, &length.to_ne_bytes(), before, after];
            Ok(sorter.push(change.table.number.into(), &item)?)
        })?;
        let (mut changes, mut places) = (Spool::default(), HashMap::new());
        sorter.drain(|number, item| {
            check_stop(&run.stop)?;
            let start = changes.end();
            changes.push(number, &[item])?;
            places.entry(number as u32).or_insert(start..start).end = changes.end();
            Ok(())
        })?;
        Ok(Self {
            from,
            definitions,
            changes,
            places,
        })
    }

    /// Passes on the changes to the table of this one's number, as if made under its definition.
    pub fn replay(
        &mut self,
        table: &Arc<Table>,
        stop: &Stop,
        mut visit: impl FnMut(&Change<'_>) -> Attempt<()>,
    ) -> Attempt<()> {
        let place = self.places.get(&table.number).cloned().unwrap_or_default();
        self.changes.read(place, |_, mut item| {
            check_stop(stop)?;
            let operation = OPERATIONS[usize::from(item.get_u8())];
            let (has_before, has_after) = (item.get_u8() != 0, item.get_u8() != 0);
            let (isn, length) = (item.get_u64_ne(), item.get_u64_ne());
            let (before, after) = item.split_at(length as usize);
            visit(&Change {
                table,
                operation,
                isn,
                before: has_before.then_some(before),
                after: has_after.then_some(after),
            })
        })
    }
}
