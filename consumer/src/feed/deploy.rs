//! Takes requests into service and out of it, and gives each the tables that the target holds for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tapline::{Layout, Position, Table};

use super::Feed;
use super::tables::{Halt, Served, State};
use crate::changes::Certainty;
use crate::derived::strategies;
use crate::selection::Selection;
use crate::source::Source;
use crate::target::{HeldTable, Setup, Standing};
use crate::{Event, Kind, Mapper, Reason, Result, Schema, Strategy};

impl Feed<'_> {
    /// Makes these the requests. It gives `false` while a load of an old one is yet to end.
    pub(super) fn deploy(&mut self, source: &mut dyn Source, wanted: &[Mapper]) -> Result<bool> {
        let mut new = wanted.to_vec();
        let mut last_is_retired = false;
        for served in self.tables.requests.iter_mut().filter(|it| !it.is_retired) {
            if served.twin_of.is_some() {
                served.is_retired = last_is_retired;
                continue;
            }
            match (new.iter()).position(|it| it.request() == served.mapper.request()) {
                Some(same) => drop(new.remove(same)),
                None => served.is_retired = true,
            }
            last_is_retired = served.is_retired;
        }
        let requests = &self.tables.requests;
        let old = (self.tables).those(|table| requests[table.request].is_retired);
        if new.is_empty() && old.is_empty() {
            return Ok(true);
        }
        old.iter().for_each(|&index| self.cancel_load(index));
        if old.iter().any(|&index| self.loads.is_running(index)) {
            return Ok(false);
        }
        // The journal may be pruned as far as the target has committed.
        if !self.commit_now() {
            return Ok(false);
        }
        let mut held = Vec::from_iter(self.tables.take_left());
        held.extend(old.into_iter().flat_map(|index| self.retire(index)));
        self.install(&new, held, &source.tables()?)?;
        self.must_survey = true;
        Ok(true)
    }

    /// Gives a table's target tables as the target has them.
    fn retire(&mut self, index: usize) -> Vec<HeldTable> {
        let table = &mut self.tables.all[index];
        let (standing, source) = (table.stored.clone(), table.source);
        table.state = State::Retired;
        if let Some(source) = source {
            (self.tables.sources[source].followed).retain(|other| *other != index);
        }
        let mut held = self.tables.release(index);
        self.tables.unreserve(index);
        for held in held.iter_mut().filter(|held| held.current) {
            (held.current, held.standing) = (standing.is_none(), standing.clone());
        }
        held
    }

    /// Serves further requests. Those of the `held` tables that none of them fills are left behind.
    pub(super) fn install(
        &mut self,
        mappers: &[Mapper],
        held: Vec<HeldTable>,
        definitions: &[Arc<Table>],
    ) -> Result<()> {
        let first = self.tables.requests.len();
        for mapper in mappers {
            let request = mapper.request();
            let beginning = self.find_beginning(request)?;
            self.tables.requests.push(Served {
                mapper: mapper.clone(),
                exit: mapper.boundaries(&self.progress),
                loads: self.offers_scan && request.kind != Kind::Changes,
                certainty: match request.kind {
                    Kind::Changes => Certainty::MayLack,
                    _ => self.settings.certainty,
                },
                is_stopped: false,
                is_retired: false,
                newcomer: None,
                twin_of: None,
                has_begun: false,
                beginning,
            });
            self.serve_twin()?;
        }
        let mut by_source: HashMap<String, Vec<HeldTable>> = HashMap::new();
        // Where the queue of each request begins.
        let mut queues = HashMap::new();
        for held in held {
            if let Some(reach) = held.reach(self.position).or(held.lost_at) {
                let oldest = queues.entry(held.request.clone()).or_insert(reach);
                *oldest = reach.min(*oldest);
            }
            let siblings = by_source.entry(held.source_table.clone()).or_default();
            siblings.push(held);
        }
        let mut by_source = Vec::from_iter(by_source);
        by_source.sort_by(|a, b| a.0.cmp(&b.0));
        let by_name: HashMap<_, _> = definitions.iter().map(|it| (&it.name, &**it)).collect();
        let (mut left, mut altered) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for (name, mut held) in by_source {
            let definition = by_name.get(&name).copied();
            for (request, own) in (first..).zip(self.share_out(first, definition, &mut held)) {
                if (own.iter()).any(|held| held.is_left() || held.lost_at.is_some()) {
                    altered.insert(self.tables.requests[request].mapper.request().name.clone());
                }
                if !own.is_empty() {
                    let source = self.tables.source_named(&name);
                    let index = self.tables.follow(request, Some(source));
                    self.take_in(index, own)?;
                    self.take_in_derived(index);
                }
            }
            let mut is_news = false;
            for mut held in held {
                if held.current || held.standing.is_some() && !held.is_left() {
                    let reach = held.reach(self.position);
                    left.entry(reach).or_default().push(held.name.clone());
                    altered.insert(held.request.clone());
                    (held.current, held.standing) = (false, Some(Standing::Left(reach)));
                    is_news = true;
                }
                self.forget_lost(&mut held);
                self.tables.leave(held);
            }
            if is_news {
                (self.outbox).report_at_commit(Event::LeftBehind { table: name });
            }
        }
        for request in first..self.tables.requests.len() {
            let name = &self.tables.requests[request].mapper.request().name;
            if let Some(&queue) = queues.get(name).filter(|_| altered.contains(name)) {
                self.keep_queue(request, queue)?;
            }
        }
        for (reach, tables) in left {
            self.stand(tables, Some(Standing::Left(reach)));
        }
        for request in first..self.tables.requests.len() {
            let loaded = self.tables.requests[request].twin_of.unwrap_or(request);
            if !self.tables.requests[loaded].loads {
                self.add_newcomer(request)?;
            }
        }
        for definition in definitions {
            self.tables.source(definition);
        }
        self.must_reconcile = true;
        self.pin_backlog_at_most();
        Ok(())
    }

    /// For each request, takes its tables out of those that one source table has fed.
    ///
    /// A table goes to the request that would make it, so that one which is renamed keeps it.
    fn share_out(
        &self,
        first: usize,
        definition: Option<&Table>,
        held: &mut Vec<HeldTable>,
    ) -> Vec<Vec<HeldTable>> {
        let abilities = self.session.abilities;
        let (mut shares, mut takes_more) = (Vec::new(), Vec::new());
        let requests = &self.tables.requests[first..];
        for Served {
            mapper, twin_of, ..
        } in requests
        {
            let decoder = (definition.filter(|it| mapper.includes(it)))
                .map(|definition| mapper.decoder(definition, abilities.into()));
            let schemas = decoder.iter().flatten().flat_map(|it| it.schemas());
            let name = |schema: &Schema| match twin_of {
                Some(_) => abilities.fold(schema.hints.role.shown_name(&schema.name)),
                None => abilities.fold(&schema.name),
            };
            let names = Vec::from_iter(schemas.map(name));
            let is_made = |held: &mut HeldTable| {
                names.contains(&abilities.fold(&held.name))
                    && held.shape.role().is_derived() == twin_of.is_some()
            };
            let share = Vec::from_iter(held.extract_if(.., is_made));
            takes_more.push(match (definition, decoder) {
                (None, _) | (_, Some(Err(_))) => true,
                (_, None) => false,
                // The backlog may have an older definition, with other child tables.
                (Some(it), _) => matches!(it.layout, Layout::Fdt { .. }) && !share.is_empty(),
            });
            shares.push(share);
        }
        for ((served, share), takes_more) in requests.iter().zip(&mut shares).zip(takes_more) {
            let mapper = &served.mapper;
            let (request, selection) = (mapper.request(), Selection::new(&mapper.request().tables));
            share.extend(held.extract_if(.., |held| {
                takes_more
                    && held.request == request.name
                    && held.shape.role().is_derived() == served.twin_of.is_some()
                    && !held.is_left()
                    && selection.includes(&held.source_table)
            }));
        }
        // Without a definition no names can be compared, and a renamed request is not yet stored.
        for (served, share) in requests.iter().zip(&mut shares) {
            let selection = Selection::new(&served.mapper.request().tables);
            let is_heir = definition.is_none() && share.is_empty();
            share.extend(held.extract_if(.., |held| {
                is_heir
                    && (requests.iter()).all(|it| it.mapper.request().name != held.request)
                    && held.shape.role().is_derived() == served.twin_of.is_some()
                    && !held.is_left()
                    && selection.includes(&held.source_table)
            }));
        }
        shares
    }

    /// Goes on from where the target says that a table stands.
    fn take_in(&mut self, index: usize, mut held: Vec<HeldTable>) -> Result<()> {
        let kind = self.tables.kind(index);
        let returning = match kind {
            Kind::Changes => take_returning(&mut held, self.position),
            _ => Vec::new(),
        };
        let has_returning = !returning.is_empty();
        for mut held in returning {
            held.current = true;
            self.hold_for_request(index, held);
        }
        // Before their siblings are held, which have missed nothing.
        if has_returning {
            self.go_on_without(index, Reason::Stale)?;
        }
        // Tables that stand at different places cannot go on together.
        let standing = held.iter().find_map(|held| held.standing.clone());
        for mut held in held {
            held.current = match &standing {
                None => held.current,
                Some(_) if held.standing != standing => false,
                Some(Standing::Left(_)) => kind == Kind::Changes,
                Some(Standing::Copied) => kind != Kind::Synchronize,
                Some(_) => true,
            };
            self.hold_for_request(index, held);
        }
        if has_returning {
            let intact = self.tables.all[index].held.iter().filter(|it| it.current);
            self.stand(intact.map(|it| it.name.clone()).collect(), standing.clone());
        }
        let table = &mut self.tables.all[index];
        let is_intact = table.held.iter().all(|held| held.current);
        (table.state, table.halt) = match standing.clone() {
            // A copy keeps no backlog, so the position no longer holds for any later request.
            Some(Standing::Behind(_) | Standing::Offline(..)) if kind == Kind::Copy => {
                (State::Unloaded(Reason::Stale), None)
            }
            Some(Standing::Behind(at)) => (State::Behind(at), None),
            Some(Standing::Offline(at, why)) => (State::Behind(at), Some(Halt::Offline(why))),
            Some(Standing::Discarded) => (State::Unloaded(Reason::Stale), Some(Halt::Discarded)),
            Some(Standing::Copied) if kind == Kind::Copy && is_intact => (State::Copied, None),
            _ if kind == Kind::Changes && (standing.is_some() || !table.is_current()) => {
                (State::Unloaded(Reason::Stale), None)
            }
            _ => (State::Replicating, None),
        };
        table.stored = standing;
        if table.state == State::Replicating && !table.is_current() {
            table.stored = None;
        }
        Ok(())
    }

    /// Has the target remember at once, since no change may come, whose the table now is and
    /// whether it is still exact.
    fn hold_for_request(&mut self, index: usize, mut held: HeldTable) {
        let request = self.tables.mapper(index).request();
        let turns_inexact = request.kind == Kind::Changes
            && !self.tables.is_twin(index)
            && !held.shape.has_changes_only();
        if held.current && (turns_inexact || held.request != request.name) {
            held.request.clone_from(&request.name);
            if turns_inexact {
                held.shape = held.shape.with_changes_only();
            }
            self.set_up(Setup::Relabel(held.clone()));
        }
        // As long as it is recorded as current, it would seem to move with the checkpoint.
        if let Some(at) = held.lost_at.filter(|_| held.shape.has_changes_only()) {
            self.stand(vec![held.name.clone()], Some(Standing::Behind(at)));
        }
        self.tables.hold_as(index, held);
    }

    /// Keeps a later table of its name from beginning where it stood.
    pub(super) fn forget_lost(&mut self, held: &mut HeldTable) {
        if held.lost_at.take().is_some() {
            self.set_up(Setup::Abandon(held.name.clone()));
        }
    }

    /// Decides from where a request that has no loads follows the tables that the target lacks.
    fn add_newcomer(&mut self, request: usize) -> Result<()> {
        let own = self.tables.those(|table| table.request == request);
        let own = || own.iter().map(|&index| &self.tables.all[index]);
        let is_unloaded = own().all(|table| matches!(table.state, State::Unloaded(_)));
        let is_discarded = is_unloaded && own().any(|table| table.halt == Some(Halt::Discarded));
        let running = own().filter(|table| table.halt.is_none());
        let state = match running.filter_map(|table| table.position()).min() {
            _ if self.tables.requests[request].beginning.is_some() && !is_discarded => {
                State::Unloaded(Reason::New)
            }
            Some(position) => State::Behind(position),
            None if !is_unloaded => State::Replicating,
            None if is_discarded => State::Unloaded(Reason::Stale),
            None if self.tables.requests[request].mapper.request().kind == Kind::Changes => {
                State::Unloaded(Reason::New)
            }
            None => match self.journal.read_from_start()?.position() {
                start if start < self.position => State::Behind(start),
                _ => State::Replicating,
            },
        };
        let index = self.tables.follow(request, None);
        self.tables.requests[request].newcomer = Some(index);
        self.tables.all[index].state = state;
        self.tables.all[index].halt = is_discarded.then_some(Halt::Discarded);
        Ok(())
    }
}

/// Takes out the tables that were left out while a sibling went on. They go on from where that is.
fn take_returning(held: &mut Vec<HeldTable>, checkpoint: Position) -> Vec<HeldTable> {
    let reach = |held: &HeldTable| match held.standing {
        Some(Standing::Left(at)) => at,
        _ => held.reach(checkpoint),
    };
    let kept_up = held.iter().filter_map(|held| held.reach(checkpoint)).min();
    let last = held.iter().filter_map(reach).max();
    let is_returning = |held: &mut HeldTable| match kept_up {
        Some(_) => held.is_left() && reach(held) <= kept_up,
        None => held.is_left() && reach(held) < last,
    };
    held.extract_if(.., is_returning).collect()
}

/// Whether a reload can make up for a lost place in the journal, in all of these requests.
pub(crate) fn are_rebuildable(mappers: &[Mapper]) -> bool {
    mappers.iter().all(|mapper| match mapper.request().kind {
        Kind::Synchronize => strategies(mapper.request()).all(|it| it == Strategy::Mirror),
        Kind::Copy => true,
        Kind::Changes => false,
    })
}
