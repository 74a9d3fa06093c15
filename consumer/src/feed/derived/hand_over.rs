//! Hands loads over to derived tables, while the stream stands still between two transactions.

use std::sync::Arc;

use tapline::Table;

use super::adopt::{Fitted, kind_of};
use crate::feed::Feed;
use crate::feed::tables::State;
use crate::hand_over::HandOver;
use crate::source::Source;
use crate::stream::Stamp;
use crate::target::counters;
use crate::target::notes::is_loaded;
use crate::target::{HeldTable, Setup};
use crate::{Changes, Derivation, ErrorKind, Result, Schema};

/// One source table whose load is handed over.
struct Ready {
    first: usize,
    twin: usize,
    /// Its tables as the target holds them, in the order of the fitted schemas.
    held: Vec<Schema>,
    fitted: Fitted,
}

fn is_state(held: &HeldTable) -> bool {
    !held.shape.role().is_mirror()
}

impl Feed<'_> {
    /// Notes what the target holds for a table, whether it is a twin or has one.
    pub(in crate::feed) fn take_in_derived(&mut self, index: usize) {
        let table = &self.tables.all[index];
        if self.tables.is_twin(index) {
            let kinds = table.held.iter().map(|held| kind_of(&held.shape.role()));
            self.tables.requests[table.request].has_begun |=
                kinds.flatten().any(|kind| kind == Derivation::Transactions);
        } else if (table.held.iter())
            .any(|it| self.derived.stored.get(&is_loaded(&it.name)) == Some(&1))
        {
            self.note_loaded(index);
        }
    }

    /// Notes that a table's load has been committed.
    pub(in crate::feed) fn note_loaded(&mut self, index: usize) {
        let table = &mut self.tables.all[index];
        let mut kinds = table.held.iter().map(|held| kind_of(&held.shape.role()));
        table.is_transactional = kinds.any(|kind| kind == Some(Derivation::Transactions));
        if table.held.iter().any(is_state) && !std::mem::replace(&mut table.awaits_hand_over, true)
        {
            self.derived.loaded.push(index);
        }
    }

    /// Hands over those loads that may be, all in one commit.
    #[cold]
    pub(in crate::feed) fn hand_over(&mut self, source: &mut dyn Source) -> Result<()> {
        let all = &self.tables.all;
        self.derived
            .loaded
            .retain(|&first| all[first].state != State::Retired);
        let (mut waiting, mut ready, mut definitions) = (Vec::new(), Vec::new(), None);
        for first in self.derived.loaded.clone() {
            let request = self.tables.all[first].request;
            let is_joint = self.starts_jointly(first);
            if is_joint && (waiting.contains(&request) || self.has_loads_to_come(request)) {
                waiting.push(request);
                waiting.dedup();
                continue;
            }
            match self.make_ready(first, source, &mut definitions)? {
                Some(table) => ready.push(table),
                None if is_joint && self.tables.all[first].is_current() => waiting.push(request),
                None => {}
            }
        }
        let waits = |first: usize| {
            waiting.contains(&self.tables.all[first].request) && self.starts_jointly(first)
        };
        ready.retain(|table| !waits(table.first));
        if ready.is_empty() || !self.commit_now() {
            return Ok(());
        }
        let next_keys = loop {
            match self.move_rows(&ready) {
                Err(error) if error.kind() == ErrorKind::Narrow => {
                    self.session.widen(&self.session.main, error)?;
                }
                moved => break moved?,
            }
        };
        for (place, next_key) in next_keys {
            self.derived.next_keys[place] = next_key;
        }
        ready
            .into_iter()
            .for_each(|table| self.note_handed_over(table));
        self.must_reconcile = true;
        Ok(())
    }

    /// Whether a table's change tables start in one commit with the others of its request.
    fn starts_jointly(&self, first: usize) -> bool {
        let twin = self.tables.counterpart(first);
        !twin.is_some_and(|twin| self.tables.served(twin).has_begun)
            && self.tables.all[first].is_transactional
    }

    /// A table that the source no longer has is not waited for.
    fn has_loads_to_come(&self, request: usize) -> bool {
        (self.tables.all.iter()).any(|it| it.request == request && it.state != State::Replicating)
    }

    /// `None` if the table or its twin does not stand at the stream's position as it is defined.
    fn make_ready(
        &mut self,
        first: usize,
        source: &mut dyn Source,
        definitions: &mut Option<Vec<Arc<Table>>>,
    ) -> Result<Option<Ready>> {
        let table = &self.tables.all[first];
        let is_here = |&twin: &usize| {
            let twin = &self.tables.all[twin];
            twin.state == State::Replicating || twin.held.is_empty()
        };
        let Some(twin) = self.tables.counterpart(first).filter(is_here) else {
            return Ok(None);
        };
        if table.state != State::Replicating || !table.is_current() {
            return Ok(None);
        }
        let definition = match (table.versions.last(), definitions) {
            (Some(version), _) => Some(&version.definition),
            // The source's present definition may be ahead of the stream.
            _ if self.surveyed.iter().any(|it| it.index == first) => None,
            (None, Some(known)) => known.iter().find(|it| it.name == table.name),
            (None, unknown) => {
                (unknown.insert(source.tables()?).iter()).find(|it| it.name == table.name)
            }
        };
        let Some(definition) = definition else {
            return Ok(None);
        };
        let held = self.tables.decoder(first, definition)?.schemas().to_vec();
        let is_held = |schema: &Schema| {
            (table.held.iter()).any(|held| held.name == schema.name && held.shape == schema.shape())
        };
        if !held
            .iter()
            .all(|schema| schema.hints.role.is_mirror() || is_held(schema))
        {
            return Ok(None);
        }
        let fitted = self.fit_derived(twin, definition, true)?;
        Ok(Some(Ready {
            first,
            twin,
            held,
            fitted,
        }))
    }

    /// Gives the next keys that hold once it has committed, each with its place.
    fn move_rows(&mut self, ready: &[Ready]) -> Result<Vec<(usize, i64)>> {
        let mut transaction = self.session.main.begin()?;
        for setup in ready.iter().flat_map(|table| &table.fitted.setups) {
            transaction.set_up(setup)?;
        }
        let (stamp, mut next_keys) = (Stamp::at(self.position), Vec::new());
        for table in ready {
            let states = table.held.iter().zip(table.fitted.decoder.schemas());
            for ((state, whole), derived) in states.zip(&table.fitted.schemas) {
                let Some(derived) = derived else {
                    continue;
                };
                let place = self.derived.key_of(&derived.name);
                let hand_over = HandOver {
                    transaction: &mut transaction,
                    stop: &self.session.stop,
                    state,
                    // The state table may have a rowid before the other columns.
                    columns: Vec::from_iter(
                        state.columns.len() - whole.columns.len()..state.columns.len(),
                    ),
                    derived: self.session.destination(derived, None),
                    next_key: self.derived.next_keys[place],
                    changes: Changes::default(),
                };
                next_keys.push((place, hand_over.run(&stamp)?));
                transaction.set_up(&Setup::Empty(state.name.clone()))?;
                counters::set(transaction.sql()?, &is_loaded(&state.name), 0)?;
            }
        }
        tapline::crash_point("handing-over");
        let checkpoint = self.checkpoint();
        transaction.commit(Some(checkpoint), checkpoint)?;
        Ok(next_keys)
    }

    fn note_handed_over(
        &mut self,
        Ready {
            first,
            twin,
            fitted,
            ..
        }: Ready,
    ) {
        for setup in &fitted.setups {
            if let Setup::Replace(claim) | Setup::Alter(claim, _) = setup {
                self.tables.hold(twin, &claim.schema);
            }
        }
        self.derived.versions(twin).clear();
        self.derived.missed_after.remove(&twin);
        self.derived.loaded.retain(|&other| other != first);
        (
            self.tables.all[first].awaits_hand_over,
            self.tables.all[twin].state,
        ) = (false, State::Replicating);
        self.take_in_derived(twin);
        self.show(first);
    }
}
