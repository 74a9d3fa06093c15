//! Change tables and queues: tables that hold more than a load could give them again.
//!
//! To the rest of the consumer each is an ordinary mirror under a hidden name, its *state table*.
//! The derived table itself follows the stream, also while that mirror is being reloaded. Once a
//! load has made the state table exact, its rows are moved over, and it stays empty until the next.

mod change_table;
mod fit;
mod layout;
mod queue;
mod role;

pub(crate) use change_table::{
    Appending, ChangeRows, Mark, OWN_COLUMNS, StampReader, operation_of,
};
pub(crate) use fit::fit;
pub(crate) use layout::{derived_schema, marks_schema, own_key};
pub(crate) use queue::{enqueue, queue_change};
pub(crate) use role::{
    is_declared_a_queue, mark, may_derive, refusal_to_empty, state_name, strategies,
};
