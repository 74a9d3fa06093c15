//! Change tables and queues: tables that hold more than a load could give them again.
//!
//! To the rest of the consumer each is an ordinary mirror under a hidden name, its *state table*.
//! The derived table itself follows the stream, also while that mirror is being reloaded. Once a
//! load has made the state table exact, its rows are moved over, and it stays empty until the next.

mod layout;
mod role;

pub use role::{Derivation, Role};
#[allow(unused_imports)]
pub(crate) use role::{concerns, mark};
