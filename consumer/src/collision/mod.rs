//! What is done when the target's rows are not as expected, or it refuses a transaction.
//!
//! Nothing here runs until a write has failed. The consumer then goes on with [`Resolver`], which
//! applies as many transactions at once as will pass, and looks rows up a set at a time.

mod judge;
mod resolver;
mod work;

use crate::{OnCollision, OnError, Request};
pub(crate) use resolver::{Committer, Resolver, Verdict, is_of_a_row};
pub(crate) use work::{AllFeeders, Feeder};

/// Whether a request goes on after some failure.
pub(crate) fn has_policy(request: &Request) -> bool {
    request.on_collision != OnCollision::Stop || request.on_error != OnError::Stop
}
