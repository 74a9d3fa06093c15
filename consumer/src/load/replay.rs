//! Applies one table's changes from the journal, for a load that is behind the stream.

use std::sync::Arc;

use tapline::{Change, Event, Operation, Position, Table};

use super::job::{Attempt, Setback};
use crate::changes::Certainty;
use crate::decode::{Decoder, decode};
use crate::error::stopped;
use crate::map::Boundaries;
use crate::plan::{Batch, Planner};
use crate::session::Session;
use crate::target::{Destination, HeldTable, Transaction};
use crate::{Mapper, Reason, Result, Schema};

const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Replay<'a> {
    session: &'a Session,
    mapper: &'a Mapper,
    /// The definition that the decoder follows.
    definition: Arc<Table>,
    position: Position,
    /// The tables as the target holds them, once they are published.
    held: Vec<HeldTable>,
    decoder: Option<Box<dyn Decoder>>,
    planner: Planner,
    batch: Batch,
}

impl<'a> Replay<'a> {
    /// For a table that shows all changes up to `position`.
    pub fn new(
        session: &'a Session,
        mapper: &'a Mapper,
        definition: &Arc<Table>,
        position: Position,
    ) -> Self {
        Self {
            session,
            mapper,
            definition: Arc::clone(definition),
            position,
            held: Vec::new(),
            decoder: None,
            planner: Planner::default(),
            batch: Batch::default(),
        }
    }

    /// Makes sure that a table which a scan did not find has had no change since.
    pub fn check_absent(
        session: &Session,
        table: &str,
        from: Position,
        to: Position,
    ) -> Attempt<()> {
        each_change(session, None, from, to, |change| {
            match change.table.name == table {
                true => Err(Setback::Void(Reason::Redefined)),
                false => Ok(()),
            }
        })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Says where the rows of each schema go from here on, and in what form.
    pub fn aim(
        &mut self,
        held: &[HeldTable],
        destination: impl Fn(usize, &Schema) -> Arc<Destination>,
    ) -> Result<()> {
        self.held = held.to_vec();
        let decoder = self.decoder_for(&self.definition)?;
        let schemas = decoder.schemas().iter().enumerate();
        self.planner = Planner::default();
        (self.planner).add_tables(schemas.map(|(index, schema)| destination(index, schema)));
        self.decoder = Some(decoder);
        Ok(())
    }

    fn decoder_for(&self, definition: &Table) -> Result<Box<dyn Decoder>> {
        let wishes = self.session.abilities.into();
        self.mapper.decoder_as_held(definition, wishes, &self.held)
    }

    /// Applies the changes up to `end`, of which none may be undecided.
    pub fn run(
        &mut self,
        target: &mut Transaction,
        end: Position,
        certainty: Certainty,
    ) -> Attempt<()> {
        let exit = self.mapper.boundaries(&self.session.progress);
        each_change(self.session, exit, self.position, end, |change| {
            self.take(change, certainty)?;
            if self.batch.changes.size_bytes() >= BATCH_BYTES {
                self.write(target)?;
            }
            Ok(())
        })?;
        self.write(target)?;
        self.position = self.position.max(end);
        Ok(target.flush()?)
    }

    fn take(&mut self, change: &Change<'_>, certainty: Certainty) -> Attempt<()> {
        let is_it = change.table.name == self.definition.name;
        // Under another name, it may be renamed back before anybody looks.
        if !is_it && change.table.number == self.definition.number {
            return Err(Setback::Void(Reason::Redefined));
        } else if !is_it {
            return Ok(());
        } else if change.operation == Operation::Reload {
            return Err(Setback::Void(Reason::of_reload(change.table)));
        }
        let is_new = !Arc::ptr_eq(&self.definition, change.table);
        let new = is_new.then(|| self.decoder_for(change.table)).transpose()?;
        let in_use = self.decoder.as_mut().expect("`aim` is called first");
        if let Some(new) = new {
            let shapes =
                |d: &dyn Decoder| d.schemas().iter().map(Schema::shape).collect::<Vec<_>>();
            if shapes(&*new) != shapes(&**in_use) {
                return Err(Setback::Void(Reason::Redefined));
            }
            (*in_use, self.definition) = (new, Arc::clone(change.table));
        }
        self.batch.changes.route(0, certainty);
        decode(&mut **in_use, change, &mut self.batch.changes)?;
        match std::mem::take(&mut self.batch.changes.spoils_scan) {
            true => Err(Setback::Void(Reason::ChangedDuringScan)),
            false => Ok(()),
        }
    }

    fn write(&mut self, target: &mut Transaction) -> Result<()> {
        let entries = 0..self.batch.changes.entries.len();
        self.planner.plan(&mut self.batch, entries);
        for write in self.batch.writes() {
            target.write(&self.batch.set(write))?;
        }
        self.batch.clear();
        Ok(())
    }
}

/// Passes on the changes of the transactions after `from`, up to `to`.
fn each_change(
    session: &Session,
    exit: Option<Boundaries>,
    from: Position,
    to: Position,
    mut take: impl FnMut(&Change<'_>) -> Attempt<()>,
) -> Attempt<()> {
    if from >= to {
        return Ok(());
    }
    let mut reader = session.journal.read_after(from)?;
    loop {
        match reader.next()? {
            Some(Event::Begin(transaction)) if transaction.position > to => return Ok(()),
            Some(Event::Begin(transaction)) => exit.iter().for_each(|it| it.begin(&transaction)),
            Some(Event::Change(change)) => take(&change)?,
            Some(Event::End(_)) => exit.iter().try_for_each(Boundaries::end)?,
            Some(Event::Gap(gap)) if gap.position > to => return Ok(()),
            // The stream meets it too, and ends the session.
            Some(Event::Gap(_)) => {
                session.stop.wait_for(std::future::pending::<()>());
            }
            None => {
                if reader.position() >= to {
                    return Ok(());
                }
                reader.wait(std::time::Duration::from_millis(10));
            }
        }
        if session.stop.is_requested() {
            return Err(stopped().into());
        }
    }
}
