//! What a target's transaction stores about derived tables, together with their rows.

use super::{Set, Target, counters};
use crate::derived::{own_key, state_name};
use crate::{Action, Result, Role, Schema, Value};

/// The counters that the open transaction moves.
#[derive(Default)]
pub(crate) struct Notes(Vec<(String, i64)>);

/// The counter that holds the last key which a derived table has given.
pub(crate) fn last_key(derived: &str) -> String {
    state_name(derived) + " key"
}

/// The counter that is 1 while a state table holds a load that is yet to be handed over.
pub(crate) fn is_loaded(state: &str) -> String {
    format!("{state} loaded")
}

impl Notes {
    #[inline]
    pub fn written(&mut self, set: &Set<'_>) {
        let schema = &set.table.schema;
        let Some(column) = own_key(schema) else {
            return;
        };
        if matches!(set.action, Action::Insert | Action::Update) {
            let keys = set
                .rows()
                .filter_map(|(_, row)| match set.changes.get(row, column) {
                    Value::Integer(key) => Some(key),
                    _ => None,
                });
            keys.max()
                .into_iter()
                .for_each(|key| self.raise(last_key(&schema.name), key));
        }
    }

    pub fn published(&mut self, schema: &Schema) {
        if matches!(schema.hints.role, Role::State { .. }) {
            self.raise(is_loaded(&schema.name), 1);
        }
    }

    fn raise(&mut self, name: String, number: i64) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = number.max(*known),
            None => self.0.push((name, number)),
        }
    }

    /// This comes just before the commit, and so after those of all earlier batches.
    pub fn store(&self, target: &mut dyn Target) -> Result<()> {
        (self.0.iter()).try_for_each(|(name, number)| counters::set(target.sql()?, name, *number))
    }
}
