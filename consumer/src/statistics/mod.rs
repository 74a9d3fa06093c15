//! What a consumer has done since it started: in all, and for each loader, table and its queue.

mod exits;
mod tally;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tapline::{JournalId, Position};

pub(crate) use exits::ExitWork;
pub(crate) use tally::{ChangeCounter, Counted, TableSlot};

/// A set of counts, which can be turned into differences and rates.
pub trait Counts: Copy + Default {
    /// The same names, for rates.
    type Rates: Copy + Default;

    /// What has been counted since `earlier`.
    #[must_use]
    fn since(self, earlier: Self) -> Self;

    /// Each count for one second of `period`.
    fn per_second(self, period: Duration) -> Self::Rates;
}

macro_rules! counts {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
        pub struct $name<N = u64> {
            $($(#[$field_doc])* pub $field: N,)*
        }

        impl<N: Copy> $name<N> {
            /// Each count with its name.
            pub fn named(&self) -> Vec<(&'static str, N)> {
                vec![$((stringify!($field), self.$field),)*]
            }
        }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, more: Self) {
                $(self.$field += more.$field;)*
            }
        }

        impl Counts for $name {
            type Rates = $name<f64>;

            fn since(self, earlier: Self) -> Self {
                Self { $($field: self.$field.saturating_sub(earlier.$field),)* }
            }

            fn per_second(self, period: Duration) -> Self::Rates {
                let seconds = period.as_secs_f64().max(1e-3);
                let rate = |count: u64| (count as f64 / seconds * 1e3).round() / 1e3;
                $name { $($field: rate(self.$field),)* }
            }
        }
    };
}

counts! {
    /// The work of a consumer, or of one of its loaders.
    Work {
        /// Initial states that were committed.
        initial_states,
        /// Source transactions that were committed to the target.
        transactions,
        /// Rows sent to the target: those of initial states, and changes as planned.
        rows,
        /// The source's changes that were committed to the target.
        events,
        /// The source's inserts among them.
        inserts,
        /// Its updates.
        updates,
        /// Its deletes.
        deletes,
        /// Failures, whether or not another try succeeded.
        errors,
    }
}

counts! {
    /// The work on one source table of one request.
    TableWork {
        /// Batches that changed it, and its initial states.
        tasks,
        /// Source transactions that changed it.
        transactions,
        /// The source's inserts.
        inserts,
        /// Its updates.
        updates,
        /// Its deletes.
        deletes,
        /// Failures that were traced to it.
        errors,
    }
}

counts! {
    /// What has passed through a consumer's queue.
    QueueWork {
        /// Events read. Those that are read again after a failure count again.
        read,
        /// Events that the target holds durably, and the journal has been told to let go.
        deleted,
        /// Spent on reading, decoding and planning.
        reading_microseconds,
        /// Spent on syncing the target and pruning the journal.
        deleting_microseconds,
        /// Spent by all loaders on writing and committing changes.
        applying_microseconds,
    }
}

counts! {
    /// What a consumer's user exits and policies have done.
    PolicyWork {
        /// Calls of user exits.
        exit_calls,
        /// Spent in them.
        exit_microseconds,
        /// Changes that did not find the target as the source had been.
        collisions,
        /// Transactions that were set aside.
        set_aside,
    }
}

/// Totals since a [`Progress`](crate::Progress) was made.
#[derive(Clone, Debug, Serialize)]
pub struct Statistics {
    /// How long ago that was.
    pub age: Duration,
    /// The sum of the loaders'.
    pub work: Work,
    /// The first also has what is applied in series.
    pub loaders: Vec<Work>,
    /// A table keeps its place here.
    pub tables: Vec<TableStatistics>,
    /// The consumer's use of the journal.
    pub queue: QueueWork,
    /// User exits and policies.
    pub policies: PolicyWork,
    /// Read, and not yet committed to the target.
    pub transactions_in_flight: u64,
}

/// One source table of one request.
#[derive(Clone, Debug, Serialize)]
pub struct TableStatistics {
    /// The request's name.
    pub request: String,
    /// The source's name for the table.
    pub table: String,
    /// What has been done for it.
    pub work: TableWork,
}

/// What a consumer is at, for whoever wants to tell whether it is stuck, and where.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Pulse {
    /// The target's position, once it is known.
    pub position: Option<(JournalId, Position)>,
    /// Grows whenever the target has taken some changes.
    pub beats: u64,
    /// [`Work::events`].
    pub events: u64,
    /// Whether source and target are open.
    pub is_connected: bool,
    /// Whether a loader is waiting for the target.
    pub is_at_target: bool,
    /// Whether the stream has paused, so that a load can commit at its position.
    pub is_paused_for_load: bool,
    /// Whether the target has failed, and has taken nothing since.
    pub has_target_failed: bool,
}
