//! A database server as a target: all that does not depend on which server it is.

mod catalog;
pub(crate) mod copy;
pub(crate) mod dialect;
mod fit;
mod load;
mod refill;
mod refit;
mod send;
mod session;
mod set_up;
mod spelling;
mod sql;
mod widen;

use std::path::Path;
use std::sync::{Arc, Mutex};

use tapline::JournalId;

use super::identity::Identity;
use super::refusal::tables_changed;
use super::{Abilities, Checkpoint, Claim, Holdings, RowVisitor, Set, Setup, Target, Widened};
use crate::schema::form::Form;
use crate::sequence::Sequence;
use crate::{Error, ErrorKind, Result, Schema, Shape, Stop, cited};
pub(crate) use catalog::SOURCES;
use dialect::{Mode, Server};
use session::{Memory, Session};

pub(crate) struct ServerTarget<S: Server> {
    url: S::Url,
    name: String,
    stop: Stop,
    memory: Arc<Mutex<Memory>>,
    /// Whether it came from [`Target::another`].
    is_extra: bool,
    session: Option<Session<S>>,
    /// The stages that this connection made, and has yet to index.
    unindexed: Vec<String>,
    /// The table whose stage was last filled.
    filling: String,
}

impl<S: Server> ServerTarget<S> {
    pub fn new(url: S::Url, stop: &Stop) -> Self {
        Self {
            name: url.to_string(),
            url,
            stop: stop.clone(),
            memory: Arc::default(),
            is_extra: false,
            session: None,
            unindexed: Vec::new(),
            filling: String::new(),
        }
    }

    /// The server knows only the stage's name. A stage has no constraint but its key.
    fn name_filled(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::RowRejected {
            return error;
        }
        let next_step = error.next_step().unwrap_or(load::MEND_KEYS).to_owned();
        let place = format!("in the load of {}", cited(&self.filling));
        error.at(place).with_next_step(next_step)
    }

    fn name_replayed(&self, error: Error) -> Error {
        match self.unindexed.is_empty() {
            true => error,
            false => self.name_filled(error),
        }
    }

    fn session(&mut self) -> Result<&mut Session<S>> {
        let unconnected = || Error::new(ErrorKind::Unavailable, "the target is not connected");
        self.session.as_mut().ok_or_else(unconnected)
    }
}

impl<S: Server> Target for ServerTarget<S> {
    fn name(&self) -> &str {
        &self.name
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    fn abilities(&self) -> Abilities {
        let server = self.session.as_ref().map(|session| &session.server);
        server.map_or(S::DIALECT.abilities, S::abilities)
    }

    fn another(&self, stop: &Stop) -> Box<dyn Target> {
        Box::new(Self {
            memory: Arc::clone(&self.memory),
            is_extra: true,
            ..Self::new(self.url.clone(), stop)
        })
    }

    fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings> {
        self.session = None;
        self.unindexed.clear();
        let server = S::connect(&self.url, &self.stop)?;
        let mut session = Session::new(server, &self.memory, Identity::new(source, journal));
        let consumer = session.memory().consumer;
        if let Some(consumer) = consumer.filter(|_| self.is_extra) {
            session.server.join(consumer)?;
        }
        self.session.insert(session).holdings()
    }

    fn take_over(&mut self) -> Result<Holdings> {
        let name = self.name.clone();
        self.session()?.take_over(&name)
    }

    fn check(&mut self, claims: &[Claim], all: &[Schema]) -> Result<()> {
        self.session()?.check(claims, all)
    }

    fn begin(&mut self) -> Result<()> {
        // Work on a stage is of no concern to a repair.
        let mode = if self.unindexed.is_empty() {
            Mode::Apply
        } else {
            Mode::Write
        };
        self.session().map(|session| session.intend(mode))
    }

    fn set_up(&mut self, setup: &Setup) -> Result<()> {
        self.session()?.set_up(setup)
    }

    fn anticipate(&mut self, sets: &[Set<'_>]) -> Result<()> {
        self.session()?.anticipate(sets)
    }

    fn write(&mut self, set: &Set<'_>) -> Result<()> {
        if let Some(stage) = &set.table.stage {
            self.filling.clone_from(&set.table.schema.name);
            self.session()?.key_stage(stage)?;
        }
        let written = self.session()?.write(set);
        written.map_err(|error| self.name_replayed(error))
    }

    fn flush(&mut self) -> Result<()> {
        let session = self.session()?;
        if !session.deferred.is_empty() {
            session.settle()?;
        }
        let flushed = session.server.flush();
        flushed.map_err(|error| self.name_replayed(error))
    }

    fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        self.session()?.commit(from, to)
    }

    fn commit_stage(&mut self) -> Result<()> {
        let stages = std::mem::take(&mut self.unindexed);
        let session = self.session()?;
        stages
            .iter()
            .try_for_each(|stage| session.index_stage(stage))?;
        session.commit_plainly().map(|()| session.leave())
    }

    fn rollback(&mut self) {
        self.unindexed.clear();
        self.session.iter_mut().for_each(Session::rollback);
    }

    fn make_durable(&mut self) -> Result<()> {
        self.session()?.make_durable()
    }

    fn widen(&mut self) -> Result<Vec<Widened>> {
        let session = self.session()?;
        session.widen().inspect_err(|_| session.rollback())
    }

    fn stage(&mut self, claim: &Claim, shared: bool) -> Result<String> {
        let session = self.session()?;
        session.before_ddl()?;
        // Other loads may need the same types, and should not wait for this one to end.
        if session.server.provide_for(&claim.schema)? {
            session.commit_plainly()?;
        }
        let stage = session.stage(claim)?;
        if shared {
            session.commit_plainly()?;
        }
        self.unindexed.push(stage.clone());
        Ok(stage)
    }

    fn fill(&mut self, set: &Set<'_>) -> Result<()> {
        self.filling.clone_from(&set.table.schema.name);
        let filled = self.session()?.send(set, S::fill);
        filled.map_err(|error| self.name_filled(error))
    }

    fn end_fill(&mut self) -> Result<()> {
        let ended = self.session()?.commit_plainly();
        ended.map_err(|error| self.name_filled(error))
    }

    fn publish(&mut self, claim: &Claim, stage: &str) -> Result<Shape> {
        self.unindexed.retain(|name| name != stage);
        self.session()?.publish(claim, stage)
    }

    fn drop_stage(&mut self, stage: &str) -> Result<()> {
        self.unindexed.retain(|name| name != stage);
        let session = self.session()?;
        session
            .drop_stage(stage)
            .inspect_err(|_| session.rollback())
    }

    fn advance_sequences(&mut self, sequences: &[Sequence]) -> Result<()> {
        let session = self.session()?;
        let advanced = sequences
            .iter()
            .try_for_each(|it| session.advance_sequence(it));
        advanced.inspect_err(|_| session.rollback())?;
        session.make_durable()
    }

    fn snapshot(&mut self) -> Result<Holdings> {
        let session = self.session()?;
        session.intend(Mode::Snapshot);
        session.enter()?;
        session.holdings()
    }

    fn hold(&mut self) -> Result<Holdings> {
        let session = self.session()?;
        if session.has_catalog {
            session.intend(Mode::Hold);
            session.enter()?;
            session.lock_position()?;
        }
        session.holdings()
    }

    fn forms(&mut self, schema: &Schema) -> Result<Option<Vec<Form>>> {
        Ok(self.session()?.readable(schema)?.map(|table| table.forms))
    }

    fn find(&mut self, set: &Set<'_>, visit: &mut super::FoundVisitor<'_>) -> Result<()> {
        let session = self.session()?;
        session.send(set, |server, table, writer, set| {
            server.look_for(table, writer, set, visit)
        })
    }

    fn sql(&mut self) -> Result<&mut dyn super::sql::Sql> {
        Ok(self.session()?)
    }

    fn read(&mut self, schema: &Schema, visit: &mut RowVisitor<'_>) -> Result<()> {
        let session = self.session()?;
        let table = session.readable(schema)?.ok_or_else(tables_changed)?;
        session.server.read(&table, visit)
    }
}
