//! The target in a snapshot: where it stands, and waiting for its consumer to take it further.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tapline::{Position, Table};

use super::mapping::{Mapped, Mapping};
use super::{Attempt, Halt, LEAST_PATIENCE, check_stop};
use crate::decode::Wishes;
use crate::journal::Journal;
use crate::map::Route;
use crate::selection::Selection;
use crate::source::Source;
use crate::target::wishes_of;
use crate::target::{Checkpoint, HeldTable, Holdings, Standing, Target};
use crate::{ErrorKind, Result, Schema, Stop, cited, subscription};

/// Small tables share a snapshot for this long.
const SHARED_FOR: Duration = Duration::from_secs(1);
const LARGE_ROWS: u64 = 50_000;
/// How long a snapshot is put off, for the consumer to pass the start of a scan.
const NEARING: Duration = Duration::from_millis(250);
/// A consumer has no place in the journal between its sessions, which is up to this long.
const ABSENCE: Duration = Duration::from_secs(3);
/// How long a consumer that has not been seen yet is looked for.
const FIRST_LOOK: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A wait is explained once it has lasted this long.
const SILENCE: Duration = Duration::from_secs(3);

pub(super) struct View {
    pub target: Box<dyn Target>,
    source: String,
    journal: Journal,
    selection: Selection,
    stop: Stop,
    holdings: Holdings,
    /// Theirs, if the journal had it then.
    position: Option<Position>,
    /// When the open transaction began.
    taken: Option<Instant>,
    needs_opening: bool,
    /// The journal does not lead on from an earlier position.
    trusted_from: Option<Position>,
    opened: Instant,
    consumer_seen: Option<Instant>,
    /// How long the consumer is waited for. Each is zero once it has run out.
    patience_for_changes: Duration,
    patience_for_tables: Duration,
}

/// Why a table cannot be compared.
pub(super) enum Obstacle {
    /// The target lacks a table or a column that it should have.
    Fault(String),
    Unproved(String),
}

impl View {
    pub fn open(
        mut target: Box<dyn Target>,
        source: &dyn Source,
        options: &super::Options,
        stop: &Stop,
    ) -> Result<Self> {
        let (holdings, needs_opening) = match target.open(source.name(), source.journal().id()) {
            Err(error) if error.kind() == ErrorKind::Unavailable && target.file().is_some() => {
                (Holdings::default(), true)
            }
            opened => (opened?, false),
        };
        Ok(Self {
            target,
            source: source.name().to_owned(),
            journal: source.journal(),
            selection: Selection::new(&options.tables),
            stop: stop.clone(),
            holdings,
            position: None,
            taken: None,
            needs_opening,
            trusted_from: None,
            opened: Instant::now(),
            consumer_seen: None,
            patience_for_changes: options.wait,
            patience_for_tables: options.wait,
        })
    }

    /// Gives a running consumer time to arm the selected tables, and names those that are left.
    pub fn await_arming(&mut self, source: &mut dyn Source) -> Result<BTreeSet<String>> {
        let began = Instant::now();
        loop {
            let mut unarmed = BTreeSet::from_iter(source.unarmed()?);
            unarmed.retain(|table| self.selection.includes(table));
            if unarmed.is_empty() || !self.may_come() || began.elapsed() >= self.patience_for_tables
            {
                return Ok(unarmed);
            }
            self.stop.sleep(LONGEST_PAUSE);
            check_stop(&self.stop)?;
        }
    }

    /// Whether the target takes its copy of a source table to be kept up.
    pub fn is_current(&self, table: &str) -> bool {
        let mut held = self.holdings.tables.iter();
        held.any(|held| held.current && held.source_table == table)
    }

    fn may_come(&mut self) -> bool {
        self.has_consumer() || self.opened.elapsed() < FIRST_LOOK
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.holdings.checkpoint
    }

    /// The position of the snapshot, if the journal leads on from there.
    pub fn position(&self) -> Option<Position> {
        self.position.filter(|&at| self.trusted_from <= Some(at))
    }

    fn is_in_journal(&self, at: &Checkpoint) -> bool {
        let is_committed = || self.journal.is_still_committed(at.position, at.token);
        at.journal == self.journal.id() && matches!(is_committed(), Ok(Some(true)))
    }

    pub fn distrust_before(&mut self, position: Position) {
        self.trusted_from = self.trusted_from.max(Some(position));
    }

    pub fn is_constrained(&self, table: &str) -> bool {
        let constrained = &self.holdings.constrained;
        constrained.contains(table) || constrained.contains(&table.to_ascii_lowercase())
    }

    /// Whether a consumer feeds the target from this source, or did a moment ago.
    pub fn has_consumer(&mut self) -> bool {
        let name = subscription::name(self.target.name());
        let is_ours = |it: &crate::journal::Place| it.running && it.name == name;
        if (self.journal.consumers()).is_ok_and(|all| all.iter().any(is_ours)) {
            self.consumer_seen = Some(Instant::now());
        }
        (self.consumer_seen).is_some_and(|seen| seen.elapsed() < ABSENCE)
    }

    pub fn release(&mut self) {
        if self.taken.take().is_some() {
            self.target.rollback();
        }
    }

    /// After a failure of the target.
    pub fn reset(&mut self) {
        self.release();
        self.needs_opening = true;
    }

    /// Keeps the consumer from going on, until the target commits or this is released.
    pub fn hold(&mut self) -> Result<()> {
        self.begin(|target| target.hold())
    }

    /// Takes a snapshot for a table of about so many rows, unless the last one will do.
    pub fn refresh(&mut self, rows: Option<u64>) -> Result<()> {
        // The nearer it stands to the scan, the fewer rows need a before image, or a second pass.
        let end = self.journal.end()?;
        let is_young = self.taken.is_some_and(|taken| taken.elapsed() < SHARED_FOR);
        if is_young && (rows < Some(LARGE_ROWS) || self.has_reached(end)) {
            return Ok(());
        }
        let is_near = |view: &mut Self| Ok(view.has_reached(end) || !view.has_consumer());
        self.wait(NEARING, "", is_near).map(drop)
    }

    /// Takes a snapshot that has the changes up to `goal`, or else the best that there is, and
    /// tells which.
    pub fn reach(&mut self, goal: Position) -> Result<bool> {
        let purpose = "to apply the source's latest changes";
        let patience = self.patience_for_changes;
        let has_reached = self.wait(patience, purpose, |view| Ok(view.has_reached(goal)))?;
        if !has_reached && self.has_consumer() {
            self.patience_for_changes = Duration::ZERO;
        }
        Ok(has_reached)
    }

    /// Whether no change to a selected table lies between the snapshot and `goal`.
    fn has_reached(&self, goal: Position) -> bool {
        let has_none = |position| {
            let mut reader = self.journal.read_after(position)?;
            while reader.position() < goal {
                match reader.next()? {
                    Some(tapline::Event::Begin(next)) if next.position > goal => break,
                    Some(tapline::Event::Change(it)) if self.selection.includes(&it.table.name) => {
                        return Ok(false);
                    }
                    Some(tapline::Event::Gap(_)) => return Ok(false),
                    Some(_) => {}
                    None => return Ok(reader.position() >= goal),
                }
            }
            Result::<_>::Ok(true)
        };
        (self.position()).is_some_and(|position| has_none(position).unwrap_or(false))
    }

    /// Takes snapshots until one will do, for as long as a consumer may bring that about.
    fn wait(
        &mut self,
        patience: Duration,
        purpose: &str,
        mut will_do: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let (began, mut pause, mut is_explained) = (Instant::now(), FIRST_PAUSE, false);
        loop {
            self.begin(|target| target.snapshot())?;
            if will_do(self)? {
                return Ok(true);
            }
            if !self.may_come() || began.elapsed() >= patience {
                return Ok(false);
            }
            if began.elapsed() > SILENCE && !std::mem::replace(&mut is_explained, true) {
                let seconds = patience.as_secs();
                log::warn!("waiting up to {seconds} s for the consumer {purpose}");
            }
            self.release();
            self.stop.sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn begin(&mut self, begin: fn(&mut dyn Target) -> Result<Holdings>) -> Result<()> {
        self.release();
        let began = Instant::now();
        let holdings = loop {
            check_stop(&self.stop)?;
            let opened = match std::mem::take(&mut self.needs_opening) {
                true => self.target.open(&self.source, self.journal.id()).map(drop),
                false => Ok(()),
            };
            match opened.and_then(|()| begin(&mut *self.target)) {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && began.elapsed() < self.patience_for_changes.max(LEAST_PATIENCE) =>
                {
                    self.needs_opening = true;
                    self.stop.sleep(LONGEST_PAUSE);
                }
                holdings => break holdings?,
            }
        };
        // The journal does not know a consumer that reaches the target by another name.
        if self.checkpoint().is_some() && self.checkpoint() != holdings.checkpoint {
            self.consumer_seen = Some(Instant::now());
        }
        let checkpoint = holdings.checkpoint.filter(|at| self.is_in_journal(at));
        self.position = checkpoint.map(|at| at.position);
        (self.holdings, self.taken) = (holdings, Some(Instant::now()));
        Ok(())
    }

    /// Finds out how the snapshot holds a table, after waiting for a consumer that is loading it.
    pub fn map(&mut self, table: &Table, route: &Route) -> Attempt<Result<Mapping, Obstacle>> {
        let standing = self
            .held(table, route)?
            .and_then(|held| held.standing.clone());
        if let Some(reason) = self.obstacle(table, route, standing.as_ref())? {
            return Ok(Err(Obstacle::Unproved(reason)));
        }
        if standing != Some(Standing::Copied)
            && !self.keeps_up(table, route)?
            && self.has_consumer()
        {
            let purpose = format!("to load or alter {}", cited(&table.name));
            let is_kept_up = |view: &mut Self| view.keeps_up(table, route);
            if !self.wait(self.patience_for_tables, &purpose, is_kept_up)? && self.has_consumer() {
                self.patience_for_tables = Duration::ZERO;
                let reason = "the consumer is loading or altering it, or leaves it out";
                return Ok(Err(Obstacle::Unproved(reason.into())));
            }
        }
        let abilities = self.target.abilities();
        let held = self.held(table, route)?;
        let wishes = match held.map(|held| (wishes_of(&held.shape, abilities), held.current)) {
            Some((_, true)) if self.position().is_some() && !self.keeps_up(table, route)? => {
                let reason =
                    match held.is_some_and(|held| held.shape.is_mapped()) || route.is_mapped() {
                        true => "it or its mapping was altered, and the target has yet to follow",
                        false => "it was altered at the source, and the target has yet to follow",
                    };
                return Ok(Err(Obstacle::Unproved(reason.into())));
            }
            Some((wishes, _)) => wishes,
            // A copy that was made by other means need not have kept the rowids.
            None => {
                let (rowid, wishes) = (false, Wishes::from(abilities));
                match self.map_as(table, route, Wishes { rowid, ..wishes })? {
                    Ok(mapping) => return Ok(Ok(mapping)),
                    Err(_) => wishes,
                }
            }
        };
        self.map_as(table, route, wishes)
    }

    /// Why waiting for the consumer would not make a table comparable.
    fn obstacle(
        &self,
        table: &Table,
        route: &Route,
        standing: Option<&Standing>,
    ) -> Result<Option<String>> {
        if let Some(standing) =
            standing.filter(|it| !matches!(it, Standing::Copied | Standing::Left(_)))
        {
            return Ok(Some(format!("it is not kept up, but {standing}")));
        }
        let is_unconfigured = route.request().name.is_empty();
        let is_shaped = match self.held(table, route)? {
            Some(held) => held.shape.is_mapped(),
            None => self.is_current(&table.name),
        };
        Ok((is_unconfigured && is_shaped).then(|| super::NEEDS_REQUEST.into()))
    }

    /// The target's record of the table that a route's records go to.
    pub fn held(&self, table: &Table, route: &Route) -> Result<Option<&HeldTable>> {
        let abilities = self.target.abilities();
        let name = abilities.fold(&route.decoder(table, abilities.into())?.schemas()[0].name);
        let mut held = self.holdings.tables.iter();
        Ok(
            held.rfind(|held| {
                held.source_table == table.name && abilities.fold(&held.name) == name
            }),
        )
    }

    pub fn map_as(
        &mut self,
        table: &Table,
        route: &Route,
        wishes: Wishes,
    ) -> Attempt<Result<Mapping, Obstacle>> {
        let (mut tables, decoder) = (Vec::new(), route.decoder(table, wishes)?);
        let schemas = decoder.schemas();
        for (index, schema) in schemas.iter().enumerate() {
            let fault = match self.target.forms(schema) {
                Ok(Some(forms)) => {
                    tables.push(Mapped::new(schema, forms, schemas[..index].first()));
                    continue;
                }
                Ok(None) if index == 0 => "the target has no such table".to_owned(),
                Ok(None) => format!("the target has no table {}", cited(&schema.name)),
                Err(error) if error.kind() == ErrorKind::Mismatch => error.to_string(),
                Err(error) => return Err(Halt::of_target(error)),
            };
            return Ok(Err(Obstacle::Fault(fault)));
        }
        let route = route.clone();
        Ok(Ok(Mapping {
            route,
            wishes,
            tables,
        }))
    }

    /// The position at which the snapshot has these tables, as they are defined.
    pub fn position_of<'a>(
        &self,
        mut schemas: impl Iterator<Item = &'a Schema>,
    ) -> Option<Position> {
        let is_current = |schema: &Schema| {
            let mut held = self.holdings.tables.iter();
            held.any(|held| {
                held.current && held.name == schema.name && held.shape == schema.shape()
            })
        };
        schemas.all(is_current).then(|| self.position())?
    }

    /// Whether the snapshot has a table at its position, as it is defined.
    fn keeps_up(&self, table: &Table, route: &Route) -> Result<bool> {
        let Some(held) = self.held(table, route)?.filter(|held| held.current) else {
            return Ok(false);
        };
        let wishes = wishes_of(&held.shape, self.target.abilities());
        let position = self.position_of(route.decoder(table, wishes)?.schemas().iter());
        Ok(position.is_some())
    }
}
