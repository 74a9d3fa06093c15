//! What is done when the target's rows are not as expected, or it refuses a transaction.
//!
//! Nothing here runs until a write has failed. The consumer then goes on with [`Resolver`], which
//! applies as many transactions at once as will pass, and looks rows up a set at a time.

mod judge;
mod resolver;
mod work;

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use crate::encoding::encode;
use crate::target::Set;
use crate::{OnCollision, OnError, Request};
pub(crate) use resolver::{Committer, Resolver, Verdict, is_of_a_row};
pub(crate) use work::{AllFeeders, Feeder};

/// So many rows are looked up at once. What is found of them is held in memory.
const LONGEST_RUN: usize = 512;

/// Whether a request goes on after some failure.
pub(crate) fn has_policy(request: &Request) -> bool {
    request.on_collision != OnCollision::Stop || request.on_error != OnError::Stop
}

/// Cuts a set into short runs, in none of which two changes concern one row.
pub(crate) fn distinct_runs<'a>(set: &'a Set<'a>) -> impl Iterator<Item = Set<'a>> {
    let (schema, mut rest) = (&set.table.schema, set.entries);
    let (mut seen, mut bytes) = (HashSet::default(), Vec::new());
    let mut hash = move |row| {
        bytes.clear();
        (schema.key.iter()).for_each(|&column| encode(set.changes.get(row, column), &mut bytes));
        FixedState::default().hash_one(&bytes)
    };
    std::iter::from_fn(move || {
        seen.clear();
        let is_new = |entry: &&crate::changes::Entry| match set.action {
            _ if set.distinct => true,
            crate::Action::Truncate => true,
            crate::Action::Insert if schema.key.is_empty() => true,
            _ => {
                let (old, new) = (hash(entry.old), hash(entry.row));
                seen.insert(old) && (new == old || seen.insert(new))
            }
        };
        let length = rest.iter().take(LONGEST_RUN).take_while(is_new).count();
        let entries = rest.split_off(..length).filter(|run| !run.is_empty())?;
        Some(Set { entries, ..*set })
    })
}
