//! What the consumer knows of each source table in each request, and of the tables that it fills.

use std::collections::HashMap;
use std::sync::Arc;

use tapline::{Position, Table};

use super::unreadable::Unreadable;
use crate::changes::Certainty;
use crate::decode::{Decoder, Wishes};
use crate::progress::Meter;
use crate::statistics::TableSlot;
use crate::target::wishes_of;
use crate::target::{Abilities, HeldTable, Standing};
use crate::{Error, ErrorKind, Kind, Mapper, Reason, Result, Schema, cited};

/// A request, as this session serves it.
pub(super) struct Served {
    pub mapper: Mapper,
    pub exit: Option<crate::map::Boundaries>,
    /// Whether its tables can be made right by a load.
    pub loads: bool,
    pub certainty: Certainty,
    pub is_stopped: bool,
    /// It is about to be replaced or removed, or has been.
    pub is_retired: bool,
    /// Without loads: stands for the tables that have not been met yet, which start as it stands.
    pub newcomer: Option<usize>,
    /// Set where it serves the derived tables of that request, which comes just before it.
    pub twin_of: Option<usize>,
    /// Whether a twin's change tables that start together have done so.
    pub has_begun: bool,
    /// Where it begins, while the journal has a [place](crate::beginning) for that.
    pub beginning: Option<Position>,
}

pub(super) struct SourceTable {
    pub name: String,
    /// The source's number for it, as last seen.
    pub number: Option<u32>,
    /// Its places in [`Tables::all`], one for each request that takes it.
    pub followed: Vec<usize>,
    /// So many of the requests have been asked whether they take it.
    requests_asked: usize,
    /// Whether the host's advice on it has been reported.
    pub is_advised: bool,
    /// Why the source does not capture it, if it says so.
    pub uncaptured: Option<String>,
}

/// One source table of one request.
pub(super) struct Followed {
    pub name: String,
    /// Its place in [`Tables::sources`]. A newcomer has none.
    pub source: Option<usize>,
    pub request: usize,
    pub state: State,
    pub halt: Option<Halt>,
    pub certainty: Certainty,
    /// Where its changes are counted.
    pub slot: TableSlot,
    /// Its tables on the target. Those with a standing count as `current` here.
    pub held: Vec<HeldTable>,
    /// What the target has been told of them.
    pub stored: Option<Standing>,
    /// Whether the target has rows of it that are no longer kept up.
    pub is_abandoned: bool,
    /// Whether it was kept up until its load was asked for.
    pub was_current: bool,
    /// Whether it has been loaded, and other loads have gone on ever since.
    pub is_fresh: bool,
    /// Whether its last load found no rows, and so has left it to be made by its first.
    pub is_deferred: bool,
    /// Whether it has been told to miss the changes under another name, and has had none since.
    pub is_renamed: bool,
    /// Whether its tables are yet to be compared with the source's definition.
    pub needs_survey: bool,
    /// Without scans: up to where the operator allows it to be emptied.
    pub may_start_over_until: Option<Position>,
    /// The last transaction that changed its rows or defined it.
    pub changed_in: Option<Position>,
    /// The definitions met since it was loaded, the one in use last.
    pub versions: Vec<Version>,
    pub unreadable: Unreadable,
    /// Whether its state tables hold a load, which the stream keeps up until it is handed over.
    pub awaits_hand_over: bool,
    /// Whether that load is for change tables that start together with others.
    pub is_transactional: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    /// It stands at the consumer's position, or the source did not have it when last asked.
    Replicating,
    /// Its load takes care of the changes that pass meanwhile.
    Loading(Reason),
    /// It starts afresh once it may go on.
    Unloaded(Reason),
    /// It stays here, and the journal keeps its backlog.
    Behind(Position),
    /// Its backlog is being applied, or the stream has yet to get this far.
    CatchingUp(Position),
    /// It is a finished copy.
    Copied,
    /// Its request is gone.
    Retired,
}

/// What keeps one table from going on, beside a stop of its request.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) enum Halt {
    Offline(String),
    Discarded,
}

/// A definition that is ready for use.
pub(super) struct Version {
    pub definition: Arc<Table>,
    pub decoder: Box<dyn Decoder>,
    pub first_table: u32,
}

pub(super) struct Tables {
    pub all: Vec<Followed>,
    pub sources: Vec<SourceTable>,
    pub requests: Vec<Served>,
    by_name: HashMap<String, usize>,
    by_number: HashMap<u32, usize>,
    /// By number, the source tables that were not found under their names.
    vanished: HashMap<u32, usize>,
    last: usize,
    /// Who fills each target table, by its folded name.
    owners: HashMap<String, usize>,
    /// The target tables that no request fills, likewise. A later deploy may go on with their rows.
    left: HashMap<String, HeldTable>,
    abilities: Abilities,
    meter: Arc<Meter>,
    /// See [`Wishes::whole`].
    whole: bool,
}

impl Tables {
    pub fn new(abilities: Abilities, meter: Arc<Meter>, whole: bool) -> Self {
        Self {
            all: Vec::new(),
            sources: Vec::new(),
            requests: Vec::new(),
            by_name: HashMap::new(),
            by_number: HashMap::new(),
            vanished: HashMap::new(),
            last: 0,
            owners: HashMap::new(),
            left: HashMap::new(),
            abilities,
            meter,
            whole,
        }
    }

    /// The place of a table in `sources`. It is followed from here on by the requests that take it.
    #[inline]
    pub fn source(&mut self, table: &Table) -> usize {
        if (self.sources.get(self.last)).is_none_or(|last| last.name != table.name) {
            self.last = self.source_named(&table.name);
        }
        if self.sources[self.last].requests_asked < self.requests.len() {
            self.offer(self.last, table);
        }
        self.last
    }

    pub fn source_named(&mut self, name: &str) -> usize {
        if let Some(&source) = self.by_name.get(name) {
            return source;
        }
        self.by_name.insert(name.to_owned(), self.sources.len());
        self.sources.push(SourceTable {
            name: name.to_owned(),
            number: None,
            followed: Vec::new(),
            requests_asked: 0,
            is_advised: false,
            uncaptured: None,
        });
        self.sources.len() - 1
    }

    #[cold]
    fn offer(&mut self, source: usize, table: &Table) {
        let first = self.sources[source].requests_asked;
        self.sources[source].requests_asked = self.requests.len();
        for request in first..self.requests.len() {
            let served = &self.requests[request];
            if !served.is_retired
                && served.mapper.includes(table)
                && (served.twin_of.is_none() || served.mapper.derives_from(table))
            {
                self.follow(request, Some(source));
            }
        }
    }

    /// The place in `all` of a request's source table, where it is added if it is new.
    pub fn follow(&mut self, request: usize, source: Option<usize>) -> usize {
        let known = source.iter().flat_map(|&s| &self.sources[s].followed);
        if let Some(index) = known.copied().find(|&i| self.all[i].request == request) {
            return index;
        }
        let (index, served) = (self.all.len(), &self.requests[request]);
        let like = served.newcomer.map(|newcomer| &self.all[newcomer]);
        let name = source.map_or_else(String::new, |s| self.sources[s].name.clone());
        self.all.push(Followed {
            slot: match source {
                Some(_) => self.meter.slot(&served.mapper.request().name, &name),
                None => TableSlot::default(),
            },
            name,
            source,
            request,
            state: like.map_or(State::Replicating, |like| like.state),
            halt: like.and_then(|like| like.halt.clone()),
            certainty: served.certainty,
            held: Vec::new(),
            stored: None,
            is_abandoned: false,
            was_current: false,
            is_fresh: false,
            is_deferred: false,
            is_renamed: false,
            needs_survey: true,
            may_start_over_until: None,
            changed_in: None,
            versions: Vec::new(),
            unreadable: Unreadable::default(),
            awaits_hand_over: false,
            is_transactional: false,
        });
        if let Some(source) = source {
            self.sources[source].followed.push(index);
        }
        index
    }

    #[inline]
    pub fn exits(&self) -> impl Iterator<Item = &crate::map::Boundaries> {
        self.requests.iter().filter_map(|it| it.exit.as_ref())
    }

    pub fn served(&self, index: usize) -> &Served {
        &self.requests[self.all[index].request]
    }

    pub fn mapper(&self, index: usize) -> &Mapper {
        &self.served(index).mapper
    }

    pub fn kind(&self, index: usize) -> Kind {
        match self.served(index).twin_of {
            Some(first) if self.requests[first].loads => Kind::Changes,
            _ => self.mapper(index).request().kind,
        }
    }

    /// Whether the operator keeps it from going on.
    pub fn is_halted(&self, index: usize) -> bool {
        let served = self.served(index);
        served.is_stopped || served.is_retired || self.all[index].halt.is_some()
    }

    /// The places of those that pass a test.
    pub fn those(&self, test: impl Fn(&Followed) -> bool) -> Vec<usize> {
        let all = self.all.iter().enumerate();
        let those = all.filter(|(_, table)| table.state != State::Retired && test(table));
        those.map(|(index, _)| index).collect()
    }

    pub fn set_number(&mut self, source: usize, number: u32) {
        self.sources[source].number = Some(number);
        self.by_number.insert(number, source);
    }

    /// Notes that the source has no table of this name, though it may have renamed it.
    pub fn set_vanished(&mut self, index: usize) {
        let table = &self.all[index];
        let number = table.held.first().and_then(|held| held.shape.number());
        if let Some(source) = table.source {
            self.sources[source].number = number;
            self.vanished.extend(number.map(|number| (number, source)));
        }
    }

    /// The source table that is kept up under another name than a change to this number gives.
    #[inline]
    pub fn renamed_from(&self, source: usize, number: u32) -> Option<usize> {
        let is_it = |&other: &usize| {
            let table = &self.sources[other];
            other != source
                && table.number == Some(number)
                && table.followed.iter().any(|&i| self.all[i].is_current())
        };
        let vanished = self.vanished.get(&number).copied().filter(is_it);
        if vanished.is_some() || self.sources[source].number == Some(number) {
            return vanished;
        }
        self.by_number.get(&number).copied().filter(is_it)
    }

    /// The decoder for a definition, in the form in which the target holds the table's rows.
    pub fn decoder(&self, index: usize, definition: &Table) -> Result<Box<dyn Decoder>> {
        let wishes = Wishes {
            whole: self.whole,
            ..self.wishes(index)
        };
        let (mapper, rowid) = (self.mapper(index), false);
        let decoder = mapper.decoder_as_held(definition, wishes, &self.all[index].held)?;
        // A server keys a table that starts with no load by its declared key.
        let is_first = self.all[index].held.is_empty() && !self.served(index).loads;
        let has_other_key = |schema: &Schema| {
            schema.hints.role.is_mirror()
                && schema.without_rowid().is_some_and(|it| !it.key.is_empty())
        };
        match is_first && !self.abilities.one_writer && decoder.schemas().iter().any(has_other_key)
        {
            true => mapper.decoder(definition, Wishes { rowid, ..wishes }),
            false => Ok(decoder),
        }
    }

    fn wishes(&self, index: usize) -> Wishes {
        let held = &self.all[index].held;
        let with_rowid = held.iter().find(|held| held.shape.has_rowid());
        match with_rowid.or(held.first()) {
            Some(held) => wishes_of(&held.shape, self.abilities),
            None => self.abilities.into(),
        }
    }

    /// Another that fills one of these target tables, and that table's name.
    pub fn rival<'a>(&self, index: usize, schemas: &'a [Schema]) -> Option<(usize, &'a str)> {
        schemas.iter().find_map(|schema| {
            let owner = self.owner(&schema.name)?;
            (owner != index).then_some((owner, schema.name.as_str()))
        })
    }

    pub fn owner(&self, target_table: &str) -> Option<usize> {
        self.owners.get(&self.abilities.fold(target_table)).copied()
    }

    pub fn collision(&self, first: usize, second: usize, target_table: &str) -> Error {
        let party = |index: usize| (self.mapper(index), self.all[index].name.as_str());
        collision(party(first), party(second), target_table)
    }

    /// Keeps the names of these target tables.
    pub fn reserve(&mut self, index: usize, schemas: &[Schema]) {
        let names = schemas
            .iter()
            .map(|schema| self.abilities.fold(&schema.name));
        self.owners.extend(names.map(|name| (name, index)));
    }

    /// Notes that it now fills a target table, under this schema.
    pub fn hold(&mut self, index: usize, schema: &Schema) {
        let held = HeldTable {
            name: schema.name.clone(),
            request: self.mapper(index).request().name.clone(),
            source_table: self.all[index].name.clone(),
            shape: schema.shape(),
            current: true,
            standing: None,
            lost_at: None,
        };
        self.hold_as(index, held);
    }

    pub fn hold_as(&mut self, index: usize, held: HeldTable) {
        let name = self.abilities.fold(&held.name);
        let table = &mut self.all[index];
        (table.held).retain(|old| self.abilities.fold(&old.name) != name);
        table.held.push(held);
        self.left.remove(&name);
        self.owners.insert(name, index);
    }

    pub fn leave(&mut self, held: HeldTable) {
        self.left.insert(self.abilities.fold(&held.name), held);
    }

    /// What the target has under a name, whoever has filled it.
    pub fn earlier(&self, index: usize, name: &str) -> Option<&HeldTable> {
        let own = self.all[index].held.iter().find(|held| held.name == name);
        own.or_else(|| self.left.get(&self.abilities.fold(name)))
    }

    pub fn take_left(&mut self) -> impl Iterator<Item = HeldTable> {
        self.left.drain().map(|(_, held)| held)
    }

    /// Frees the names of its target tables, and gives those tables.
    pub fn release(&mut self, index: usize) -> Vec<HeldTable> {
        let table = &mut self.all[index];
        table.versions.clear();
        table.unreadable = Unreadable::default();
        table.is_abandoned |= !table.held.is_empty();
        table.stored = None;
        for held in &table.held {
            self.owners.remove(&self.abilities.fold(&held.name));
        }
        std::mem::take(&mut table.held)
    }

    /// Frees the names that were reserved for a table which is gone.
    pub fn unreserve(&mut self, index: usize) {
        self.owners.retain(|_, owner| *owner != index);
    }
}

impl Followed {
    /// Whether the target has intact rows of it, wherever they stand.
    pub fn is_current(&self) -> bool {
        self.held.iter().any(|held| held.current)
    }

    pub fn position(&self) -> Option<Position> {
        match self.state {
            State::Behind(position) | State::CatchingUp(position) => Some(position),
            _ => None,
        }
    }

    /// What the target should know of its tables.
    pub fn standing(&self) -> Option<Standing> {
        match (self.position(), &self.halt) {
            (_, Some(Halt::Discarded)) => Some(Standing::Discarded),
            (Some(at), Some(Halt::Offline(why))) => Some(Standing::Offline(at, why.clone())),
            (Some(at), None) => Some(Standing::Behind(at)),
            _ if self.state == State::Copied => Some(Standing::Copied),
            _ if matches!(self.state, State::Unloaded(_)) => Some(Standing::Left(self.left_at())),
            _ => None,
        }
    }

    pub fn left_at(&self) -> Option<Position> {
        match self.stored {
            Some(Standing::Left(position)) => position,
            _ => None,
        }
    }

    pub fn target_tables(&self) -> impl Iterator<Item = String> {
        (self.held.iter()).map(|held| held.shape.role().shown_name(&held.name).to_owned())
    }
}

/// Each party is a request and one of its source tables.
pub(crate) fn collision(first: (&Mapper, &str), second: (&Mapper, &str), table: &str) -> Error {
    let (request, other) = (second.0.request(), first.0.request());
    let (first, second) = (first.1, second.1);
    let error = match request.name == other.name {
        true => {
            let message = format!(
                "{} and {} would both fill the target's table {}",
                cited(first),
                cited(second),
                cited(table)
            );
            Error::new(ErrorKind::Mismatch, message)
                .with_next_step("choose one of them with --tables")
        }
        false => {
            let message = format!(
                "the requests {} and {} would both fill the target's table {}",
                cited(&other.name),
                cited(&request.name),
                cited(table)
            );
            Error::new(ErrorKind::Mismatch, message).with_next_step(format!(
                "leave {} out of one of them, or give one a schema, a prefix or another \
                 target table",
                cited(second)
            ))
        }
    };
    error.of_setting(request.setting("tables"))
}
