//! Sets in pieces, for looking their rows up.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use super::Set;
use crate::encoding::encode;

/// So many rows are looked up at once. What is found of them is held in memory.
const LONGEST_RUN: usize = 512;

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
