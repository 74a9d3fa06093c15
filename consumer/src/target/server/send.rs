//! Hands sets to the server, and looks their tables up when they are first written.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::catalog::Record;
use super::dialect::{Place, Server, Table};
use super::session::Session;
use super::spelling;
use crate::target::refusal::{tables_changed, vanished};
use crate::target::{Destination, Set};
use crate::{Action, ErrorKind, Result};

/// So many tables are looked up in one query.
const TABLES_AT_ONCE: usize = 512;

impl<S: Server> Session<S> {
    pub(super) fn write(&mut self, set: &Set<'_>) -> Result<()> {
        self.send(set, |server, table, writer, set| {
            let mut write = |set: &Set<'_>| server.write(table, writer, set);
            match spelling::is_in(table) {
                true => spelling::without_upserts(set, write),
                false => write(set),
            }
        })
    }

    /// Hands a set to one of the server's methods that take its table's writer.
    pub(super) fn send(
        &mut self,
        set: &Set<'_>,
        send: impl FnOnce(&mut S, &Table, &mut S::Writer, &Set<'_>) -> Result<()>,
    ) -> Result<()> {
        self.settle()?;
        if !self.tables.contains_key(&set.table.id) {
            let table = self.look_up(set.table)?;
            let table = table.ok_or_else(|| vanished(&set.table.schema.name))?;
            self.take_into_use(table)?;
        }
        let (table, writer) = (self.tables.get_mut(&set.table.id)).expect("it was just put there");
        let (table, server) = (&*table, &mut self.server);
        let send = |set: &Set<'_>| send(server, table, writer, set);
        let sent = match spelling::is_in(table) {
            true => spelling::with_hashes(set, &table.destination, send),
            false => send(set),
        };
        sent.map_err(|error| match error.kind() {
            ErrorKind::Narrow => self.explain(set).unwrap_or(error),
            _ => error,
        })
    }

    fn take_into_use(&mut self, table: Table) -> Result<()> {
        let writer = self.server.writer(&table)?;
        self.tables.insert(table.destination.id, (table, writer));
        Ok(())
    }

    /// See [`Target::anticipate`](crate::target::Target::anticipate).
    pub(super) fn anticipate(&mut self, sets: &[Set<'_>]) -> Result<()> {
        let can_start_over = self.has_done_nothing();
        self.look_up_new(sets)?;
        if S::DIALECT.abilities.transactional_ddl {
            return Ok(());
        }
        // To find rows without a key, a table may need an index. Its DDL would undo earlier writes.
        let mut seen = HashSet::default();
        for set in sets {
            let finds_rows = matches!(set.action, Action::Update | Action::Delete);
            if !(finds_rows && set.table.schema.key.is_empty() && seen.insert(set.table.id)) {
                continue;
            }
            let mut is_undone = false;
            self.send(set, |server, table, writer, _| {
                server.index_rows(table, writer).map(|did| is_undone = did)
            })?;
            match is_undone {
                true if can_start_over => self.start_over(),
                true => return Err(tables_changed()),
                false => {}
            }
        }
        self.look_up_new(sets)
    }

    fn look_up_new(&mut self, sets: &[Set<'_>]) -> Result<()> {
        if sets
            .iter()
            .any(|it| !self.tables.contains_key(&it.table.id))
        {
            // A table that is written under two definitions is looked up for each in its turn.
            let mut by_name = HashMap::default();
            for Set { table, .. } in sets {
                let only = by_name.entry(&table.schema.name).or_insert(Some(*table));
                only.take_if(|other| other.id != table.id);
            }
            let mut new = Vec::from_iter(by_name.into_values().flatten());
            new.retain(|it| it.stage.is_none() && !self.tables.contains_key(&it.id));
            (new.chunks(TABLES_AT_ONCE)).try_for_each(|tables| self.look_up_all(tables))?;
        }
        Ok(())
    }

    /// One that is in any way amiss is left for its first write, which says how.
    fn look_up_all(&mut self, destinations: &[&Arc<Destination>]) -> Result<()> {
        self.settle()?;
        let places = Vec::from_iter(destinations.iter().map(|it| Place::of(&it.schema)));
        let ids = Vec::from_iter(places.iter().map(|it| self.record_id(it)));
        let records = self.records("id", &Vec::from_iter(ids.iter().map(String::as_str)))?;
        let records = records
            .into_iter()
            .map(|it| (self.record_id(&it.place), it));
        let mut records: HashMap<String, Record> = records.collect();
        let (source, found) = (self.source_id(), self.server.describe_all(&places)?);
        for ((destination, id), existing) in destinations.iter().zip(&ids).zip(found) {
            if let Some((existing, record)) = existing.zip(records.remove(id))
                && (&record.mark, &record.source, &*record.stage) == (&existing.mark, &source, "")
                && existing.check_key::<S>(&destination.schema).is_ok()
                && let place = Place::of(&destination.schema)
                && let Ok(table) = existing.table_for::<S>(destination, place, record.created)
            {
                self.take_into_use(table)?;
            }
        }
        Ok(())
    }
}
