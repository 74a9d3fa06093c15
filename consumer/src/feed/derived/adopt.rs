//! Decides when derived tables start, and makes them fit each definition.

use std::sync::Arc;

use tapline::Table;

use super::{Output, Version};
use crate::changes::Wanted;
use crate::decode::Decoder;
use crate::derived::{derived_schema, fit, strategies};
use crate::feed::Feed;
use crate::feed::tables::State;
use crate::stream::RowStream;
use crate::target::{Claim, HeldTable, Setup};
use crate::{Derivation, Reason, Result, Role, Schema, Strategy, Value};

/// A definition's derived tables, as the target will have them once it has done the set-ups.
pub(super) struct Fitted {
    pub decoder: Box<dyn Decoder>,
    /// One for each of the decoder's schemas.
    pub schemas: Vec<Option<Schema>>,
    pub setups: Vec<Setup>,
}

pub(super) fn kind_of(role: &Role) -> Option<Derivation> {
    match role {
        Role::Mirror => None,
        Role::State { of: kind, .. } | Role::Derived { kind, .. } => Some(*kind),
    }
}

impl Feed<'_> {
    /// Makes a definition the one in use for a twin, and tells whether its changes are taken.
    #[cold]
    pub(in crate::feed) fn adopt_derived(
        &mut self,
        twin: usize,
        definition: &Arc<Table>,
    ) -> Result<bool> {
        if !self.has_started(twin) {
            return Ok(false);
        }
        let (position, versions) = (self.position, self.derived.versions(twin));
        if !versions.is_empty() {
            // The planner takes the same table under two definitions for two tables.
            self.outbox.barrier();
        }
        versions.retain(|version| version.only_in.is_none_or(|only| only == position));
        if let Some(known) = versions.iter().position(|it| it.definition == *definition) {
            let mut version = versions.remove(known);
            version.definition = Arc::clone(definition);
            versions.push(version);
            return Ok(true);
        }
        // Where the transaction is read again, it must find the names under which it has written.
        let may_rename =
            self.session.abilities.takes_events || !self.has_changed_in_transaction(twin);
        let Fitted {
            decoder,
            schemas,
            setups,
        } = self.fit_derived(twin, definition, may_rename)?;
        let makes_tables = setups
            .iter()
            .any(|setup| matches!(setup, Setup::Replace(_)));
        if !setups.is_empty() {
            self.derived.versions(twin).clear();
        }
        if !self.set_up_tables(twin, setups) {
            return Ok(false);
        }
        if makes_tables {
            self.ask_for_state(twin);
        }
        let mut output = |schema: Schema| {
            let destination = self.destination_for(twin, &schema);
            Output {
                table: self.outbox.add_tables(vec![Arc::clone(&destination)]),
                key: self.derived.key_of(&schema.name),
                is_queue: kind_of(&schema.hints.role) == Some(Derivation::Queue),
                destination,
            }
        };
        let mut stream = RowStream::new(decoder);
        stream.wanted = Wanted::Derived;
        let version = Version {
            definition: Arc::clone(definition),
            stream,
            outputs: schemas.into_iter().map(|it| it.map(&mut output)).collect(),
            only_in: (!may_rename).then_some(position),
        };
        self.derived.versions(twin).push(version);
        Ok(true)
    }

    /// Derived tables start with their initial state, unless they have none to wait for.
    fn has_started(&self, twin: usize) -> bool {
        let (table, served) = (&self.tables.all[twin], self.tables.served(twin));
        let loads = served
            .twin_of
            .is_some_and(|first| self.tables.requests[first].loads);
        // The source had no such table at the last survey, so the journal has all its changes.
        let is_joint = |strategy| matches!(strategy, Strategy::TransactionalCdc | Strategy::Events);
        let is_new = table.needs_survey && !strategies(served.mapper.request()).any(is_joint);
        !self.tables.is_halted(twin)
            && (!table.held.is_empty() || !loads || is_new || served.has_begun)
    }

    /// A table that is made anew, as after its user has dropped it, lacks its initial state.
    fn ask_for_state(&mut self, twin: usize) {
        if let Some(first) = self.tables.counterpart(twin)
            && self.tables.served(first).loads
            && self.tables.all[first].state == State::Replicating
            && !self.tables.all[first].awaits_hand_over
        {
            self.ask_for_load(first, Reason::Stale);
        }
    }

    pub(super) fn fit_derived(
        &self,
        twin: usize,
        definition: &Table,
        may_rename: bool,
    ) -> Result<Fitted> {
        let abilities = self.session.abilities;
        let decoder = self
            .tables
            .mapper(twin)
            .whole_decoder(definition, abilities.into())?;
        let derived = |state| derived_schema(state, self.tables.mapper(twin).request());
        let mut schemas = Vec::from_iter(decoder.schemas().iter().map(derived));
        let mut setups = Vec::new();
        for schema in schemas.iter_mut().flatten() {
            if let Some((rival, name)) = self.tables.rival(twin, std::slice::from_ref(schema)) {
                return Err(self.tables.collision(rival, twin, name));
            }
            let claim = |schema: &Schema| Claim {
                overwrite: false,
                ..self.claim(twin, schema)
            };
            let is_it = |held: &&HeldTable| held.current && held.name == schema.name;
            let Some(held) = self.tables.all[twin].held.iter().find(is_it) else {
                (schema.columns.iter_mut()).for_each(|column| column.default = Value::Null);
                setups.push(Setup::Replace(claim(schema)));
                continue;
            };
            let steps = fit(&held.shape, schema, may_rename)?;
            if !steps.is_empty() || may_rename && held.shape != schema.shape() {
                setups.push(Setup::Alter(claim(schema), steps));
            }
        }
        Ok(Fitted {
            decoder,
            schemas,
            setups,
        })
    }
}
