//! What a host or an operator may choose.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// On disk when prepare (or ET, without prepare) returns.
    #[default]
    Durable,
    /// Survives the death of a process, but not of the machine.
    NoSync,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub durability: Durability,
    /// Makes a journal in a missing or empty folder.
    pub create: bool,
    /// Bounds every wait for another writer or for space. 5 seconds by default.
    pub busy_timeout: Option<Duration>,
    /// A file whose owner, group and their permissions a new journal takes. It is never opened.
    /// Without one, only the creator has access.
    pub permissions_from: Option<PathBuf>,
    /// Tells the journal, for good, that its source can give an initial state.
    pub scannable: bool,
    /// The same, for a host that gives it through [`Journal::take_order`](crate::Journal::take_order).
    pub takes_orders: bool,
}

/// What happens at the journal's size limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// Consumers that can reload lose their place. For any other, transactions are refused.
    #[default]
    Auto,
    /// Consumers lose their place.
    Reload,
    /// Transactions are refused.
    Refuse,
}
