//! Every change to every row, uncollapsed: as it was, as it is, and in which transaction.
//!
//! It says nothing of how a change is stored, so change tables and event streams share it.

use tapline::{Change, Position};

use crate::changes::{Certainty, Entry, Wanted};
use crate::decode::{Decoder, decode};
use crate::{Action, Changes, Result, Row};

/// The transaction that changes belong to.
#[derive(Clone, Debug)]
pub struct Stamp {
    /// Its place in the journal.
    pub position: Position,
    /// The source's name for the commit, or 0.
    pub token: u64,
    /// In Unix microseconds, or 0.
    pub commit_time: u64,
    /// Who made it, or nothing.
    pub user: String,
    /// How many of its changes have been read, to whatever table.
    pub sequence: u64,
}

impl Stamp {
    /// A place in the journal that stands for no transaction.
    pub(crate) fn at(position: Position) -> Self {
        Self {
            position,
            token: 0,
            commit_time: 0,
            user: String::new(),
            sequence: 0,
        }
    }

    #[inline]
    pub(crate) fn begin(&mut self, transaction: &tapline::Transaction<'_>) {
        (self.position, self.token) = (transaction.position, transaction.token);
        (self.commit_time, self.sequence) = (transaction.commit_time, 0);
        transaction.user.clone_into(&mut self.user);
    }
}

/// What happened to one row. Values that the source did not send are `Unchanged`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RowChange {
    Insert(Row),
    Update {
        /// `None` if the source tells nothing of it, and the key stays.
        before: Option<Row>,
        after: Row,
        /// Whether the row is known to have been there. A filter or an occurrence may hide that.
        was_there: bool,
    },
    /// The row passes a filter as it did before, but nothing tells whether it does.
    UpdateIfThere {
        before: Option<Row>,
        after: Row,
    },
    Delete(Row),
    /// The row is gone, and may never have passed a filter.
    DeleteIfThere(Row),
    /// The occurrences above this one are gone. See [`Action::DeleteAbove`].
    DeleteAbove(Row),
    Truncate,
}

/// Reads one definition's changes.
pub(crate) struct RowStream {
    decoder: Box<dyn Decoder>,
    entries: Vec<Entry>,
    pub wanted: Wanted,
}

impl RowStream {
    /// The decoder must have been made for [whole](crate::decode::Wishes::whole) images.
    pub fn new(decoder: Box<dyn Decoder>) -> Self {
        let (entries, wanted) = (Vec::new(), Wanted::All);
        Self {
            decoder,
            entries,
            wanted,
        }
    }

    /// Puts a change's rows into `out` without emitting them, and gives each with its schema's index.
    #[inline]
    pub fn read(
        &mut self,
        change: &Change<'_>,
        out: &mut Changes,
    ) -> Result<impl Iterator<Item = (usize, RowChange)> + use<'_>> {
        let first = out.entries.len();
        out.route(0, Certainty::Exact);
        out.wanted = self.wanted;
        let decoded = decode(&mut *self.decoder, change, out);
        out.wanted = Wanted::All;
        self.entries.clear();
        self.entries.extend(out.entries.drain(first..));
        // The child rows of a record tell its key, though it may never have passed the filter.
        if (self.entries.iter()).any(|it| it.action == Action::DeleteIfPresent) {
            (self.entries).retain(|it| !matches!(it.action, Action::DeleteAbove(_)));
        }
        decoded.map(|()| self.entries.iter().map(row_change))
    }
}

#[inline]
fn row_change(
    &Entry {
        table,
        action,
        row,
        old,
    }: &Entry,
) -> (usize, RowChange) {
    let change = match action {
        Action::Insert => RowChange::Insert(row),
        Action::UpdateIfPresent => RowChange::UpdateIfThere {
            before: (old != row).then_some(old),
            after: row,
        },
        Action::Update | Action::Upsert => RowChange::Update {
            before: (old != row).then_some(old),
            after: row,
            was_there: action == Action::Update,
        },
        Action::Delete => RowChange::Delete(row),
        Action::DeleteIfPresent => RowChange::DeleteIfThere(row),
        Action::DeleteAbove(_) => RowChange::DeleteAbove(row),
        Action::Truncate => RowChange::Truncate,
    };
    (table as usize, change)
}
