//! What a policy has set aside or overridden. It is kept in the target, in the commit that passes it.

mod apply;
mod rows;
mod store;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use crate::derived::derived_schema;
use crate::source::Source;
use crate::target::wishes_of;
use crate::target::{Destination, Holdings, Target};
use crate::{Error, ErrorKind, Mapper, Request, Result, Schema, SourceUrl, Stop, TargetUrl};
use apply::Applying;
pub(crate) use store::{OpenEntry, Store, create};

/// A transaction is tried so often, since a target may ask for another way of writing it.
const TRIES: usize = 3;

/// A transaction that was set aside, or a row that lost a collision. It has no values but keys.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// It grows in the order of the source's commits, and is never given twice.
    pub id: i64,
    /// The request whose policy stored it.
    pub request: String,
    /// Why it was stored.
    pub cause: Cause,
    /// That of its transaction. For a collision it may be a later one of the same commit.
    pub position: String,
    /// When it was stored, in UTC.
    pub stored_at: String,
    /// The target table of its first change.
    pub table: String,
    /// The row of its first change.
    pub key: String,
    /// How many changes it has.
    pub changes: u64,
    /// What the target said.
    pub reason: String,
}

/// Why an [`Entry`] was stored.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The target refused the transaction.
    Rejected,
    /// The source's row took the place of the target's. The entry puts the target's back.
    SourceWon,
    /// The target kept its row. The entry is the source's change.
    TargetWon,
}

impl Cause {
    const ALL: [Self; 3] = [Self::Rejected, Self::SourceWon, Self::TargetWon];

    /// As it is stored and shown.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::SourceWon => "source-won",
            Self::TargetWon => "target-won",
        }
    }
}

/// The entries that one target keeps for one source. A consumer may be running meanwhile.
///
/// Its methods block, and must not run on a runtime's own thread.
pub struct Shelf {
    source: Box<dyn Source>,
    target: Box<dyn Target>,
    requests: Vec<Request>,
    /// Whether the target has heard of the source at all.
    is_fed: bool,
    destinations: usize,
}

impl Shelf {
    /// `requests` are those between the two.
    pub fn open(
        source: &SourceUrl,
        target: &TargetUrl,
        requests: &[Request],
        stop: &Stop,
    ) -> Result<Self> {
        let (source, mut target) = (source.inspect_until(stop)?, target.target(stop)?);
        crate::target::refuse_part_of(&*source, &*target)?;
        let holdings = target.open(source.name(), source.journal().id())?;
        Ok(Self {
            source,
            target,
            requests: requests.to_vec(),
            is_fed: holdings.checkpoint.is_some(),
            destinations: 0,
        })
    }

    /// At most so many entries from an id on, in order.
    pub fn entries(&mut self, from: i64, most: usize) -> Result<Vec<Entry>> {
        if !self.is_fed {
            return Ok(Vec::new());
        }
        let entries = self
            .target
            .sql()
            .and_then(|sql| store::entries(sql, from, most));
        self.target.rollback();
        entries
    }

    /// Applies entries and removes them, all or none.
    ///
    /// Without `force` it refuses a change whose row is not as the source had it before.
    pub fn apply(&mut self, ids: &[i64], force: bool) -> Result<()> {
        self.take_out(ids, |shelf, holdings| {
            let tables = shelf.tables(holdings)?;
            let names = tables.iter().map(|table| table.schema.name.clone());
            let mut applying = Applying {
                target: &mut *shelf.target,
                by_name: &names.zip(0..).collect(),
                tables: &tables,
                force,
            };
            ids.iter().try_for_each(|&id| applying.run(id))
        })
    }

    /// Removes entries, all or none.
    pub fn discard(&mut self, ids: &[i64]) -> Result<()> {
        self.take_out(ids, |_, _| Ok(()))
    }

    fn take_out(
        &mut self,
        ids: &[i64],
        work: impl Fn(&mut Self, &Holdings) -> Result<()>,
    ) -> Result<()> {
        let mut tries = 1..TRIES;
        loop {
            let outcome = self.try_to_take_out(ids, &work);
            match outcome.inspect_err(|_| self.target.rollback()) {
                Err(error) if error.kind() == ErrorKind::Unavailable && tries.next().is_some() => {
                    let source = &*self.source;
                    self.target.open(source.name(), source.journal().id())?;
                }
                outcome => return outcome,
            }
        }
    }

    fn try_to_take_out(
        &mut self,
        ids: &[i64],
        work: impl Fn(&mut Self, &Holdings) -> Result<()>,
    ) -> Result<()> {
        let holdings = self.target.hold()?;
        let at = holdings.checkpoint.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the target has nothing of this source")
        })?;
        work(self, &holdings)?;
        for &id in ids {
            // Somebody else may have applied it meanwhile.
            if !store::remove(self.target.sql()?, id)? {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!("there is no entry {id}"),
                ));
            }
        }
        self.target.commit(Some(at), at)
    }

    /// The tables that the target holds as the requests make them of the source's.
    fn tables(&mut self, holdings: &Holdings) -> Result<Vec<Arc<Destination>>> {
        let abilities = self.target.abilities();
        let held: HashMap<_, _> = holdings
            .tables
            .iter()
            .map(|it| (&it.name, &it.shape))
            .collect();
        let (definitions, mut schemas) = (self.source.tables()?, Vec::<Schema>::new());
        for request in &self.requests {
            let mapper = Mapper::new(request)?;
            for table in definitions.iter().filter(|table| mapper.includes(table)) {
                let whole = mapper.whole_decoder(table, abilities.into())?;
                schemas.extend(
                    whole
                        .schemas()
                        .iter()
                        .filter_map(|it| derived_schema(it, request)),
                );
                for (index, schema) in whole.schemas().iter().enumerate() {
                    if let Some(shape) = held
                        .get(&schema.name)
                        .filter(|_| schema.hints.role.is_mirror())
                    {
                        let decoder = mapper.decoder(table, wishes_of(shape, abilities))?;
                        schemas.push(decoder.schemas()[index].clone());
                    }
                }
            }
        }
        let destination = |schema| {
            self.destinations += 1;
            Arc::new(Destination {
                id: self.destinations - 1,
                schema,
                constrained: true,
                has_own_columns: true,
                stage: None,
            })
        };
        Ok(schemas.into_iter().map(destination).collect())
    }
}
