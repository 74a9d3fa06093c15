//! Gets past an FDT record that does not decode, if the source has since corrected it.
//!
//! No state is committed from that change until the one that replaces or deletes the record, so
//! readers never see the record missing or out of date. If none comes, the consumer stops before it.

use std::collections::BTreeMap;

use tapline::{Change, Operation, Position};

use super::Feed;
use crate::changes::Certainty;
use crate::decode::decode;
use crate::{Error, ErrorKind, Reason, Result};

/// With more, the definition is what is wrong, and only a reload or a truncation helps.
const MAX_RECORDS: usize = 100_000;

/// The records of one table whose latest version could not be decoded.
#[derive(Default)]
pub(super) struct Unreadable {
    by_isn: BTreeMap<u64, (Position, Error)>,
    /// The first of those for which there was no room.
    overflow: Option<(Position, Error)>,
}

impl Unreadable {
    pub fn is_empty(&self) -> bool {
        self.by_isn.is_empty() && self.overflow.is_none()
    }

    fn faults(&self) -> impl Iterator<Item = &(Position, Error)> {
        self.by_isn.values().chain(&self.overflow)
    }
}

impl Feed<'_> {
    /// Takes a change to a table that has unreadable records.
    #[cold]
    pub(super) fn change_among_unreadable(
        &mut self,
        index: usize,
        change: &Change<'_>,
    ) -> Result<()> {
        let table = &mut self.tables.all[index];
        let mut certainty = table.certainty;
        if change.operation == Operation::Truncate {
            table.unreadable = Unreadable::default();
        } else if table.unreadable.by_isn.remove(&change.isn).is_some()
            || table.unreadable.overflow.is_some()
        {
            // The target has an older version than the before image, or none.
            certainty = Certainty::MayHave;
        }
        self.decode(index, change, certainty)
    }

    /// Emits a change's rows, or none of them.
    #[inline]
    pub(super) fn decode(
        &mut self,
        index: usize,
        change: &Change<'_>,
        certainty: Certainty,
    ) -> Result<()> {
        let version = self.tables.all[index].versions.last_mut();
        let (version, out) = (version.expect("adopted"), self.outbox.changes());
        let rows_before = out.entries.len();
        out.route(version.first_table, certainty);
        decode(&mut *version.decoder, change, out).or_else(|error| {
            self.outbox.changes().entries.truncate(rows_before);
            self.note_unreadable(index, change, error)
        })
    }

    #[cold]
    fn note_unreadable(&mut self, index: usize, change: &Change<'_>, error: Error) -> Result<()> {
        let error = error.at(format_args!("in the transaction at {}", self.position));
        if error.kind() == ErrorKind::Incomplete && self.tables.served(index).loads {
            self.advise_whole_rows(index, change.table);
            return self.reload(index, Reason::Incomplete);
        }
        let is_fdt = matches!(change.table.layout, tapline::Layout::Fdt { .. });
        if !is_fdt || error.kind() != ErrorKind::Record {
            return Err(error);
        }
        let unreadable = &mut self.tables.all[index].unreadable;
        if unreadable.by_isn.len() < MAX_RECORDS {
            unreadable.by_isn.insert(change.isn, (self.position, error));
        } else {
            unreadable.overflow.get_or_insert((self.position, error));
        }
        if self.correction_due_by.is_none() {
            self.correction_due_by = Some(self.journal.end()?);
        }
        Ok(())
    }

    /// Between transactions: whether a record is still unreadable. That is an error once all has
    /// been read that the journal held when the first was met.
    #[cold]
    pub(super) fn awaits_correction(&mut self, due_by: Position) -> Result<bool> {
        let tables = || self.tables.all.iter().map(|table| &table.unreadable);
        if tables().all(Unreadable::is_empty) {
            self.correction_due_by = None;
            return Ok(false);
        }
        if self.position < due_by {
            return Ok(true);
        }
        let faults = || tables().flat_map(Unreadable::faults);
        let (_, first) = faults()
            .min_by_key(|(position, _)| position)
            .expect("not all empty");
        Err(match faults().count() - 1 {
            0 => first.clone(),
            more => first
                .clone()
                .at(format_args!("and at least {more} more records do not fit")),
        })
    }
}
