//! Refuses tables that cannot be replicated, before any is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tapline::{JournalId, Table};

use super::{Consumer, mappers_for};
use crate::derived::derived_schema;
use crate::schema::alter::alterations;
use crate::selection::Selection;
use crate::source::Source;
use crate::target::wishes_of;
use crate::target::{Claim, HeldTable, Holdings, Standing, Target};
use crate::{Create, Error, ErrorKind, Kind, Mapper, Options, Result, Schema, feed};
use crate::{SourceUrl, Stop, TargetUrl};

/// A target table that a request would fill.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Planned {
    /// The request's name.
    pub request: String,
    /// The table that its rows come from.
    pub source_table: String,
    /// Its name on the target.
    pub target_table: String,
    /// Whether the target has it already, so that it needs no load.
    pub is_held: bool,
    /// Whether its rows have a key.
    pub has_key: bool,
}

/// Fails as [`replicate`](crate::replicate) would before its first row, or tells what that would
/// fill. It blocks, changes nothing, and may be called beside a running consumer.
pub fn check(
    source: &SourceUrl,
    target: &TargetUrl,
    options: &Options,
    stop: &Stop,
) -> Result<Vec<Planned>> {
    let (url, mut target) = (target, target.target(stop)?);
    let requests = mappers_for(&*target, &options.requests)?;
    source.refuse_same(url, stop)?;
    let (holdings, preflight) = match source.preview(stop)? {
        Some(tables) => {
            let holdings = target.open(&source.to_string(), JournalId(0))?;
            (holdings, Preflight::new(tables, Vec::new(), true, options))
        }
        None => {
            let mut source = source.inspect_until(stop)?;
            crate::target::refuse_part_of(&*source, &*target)?;
            let holdings = target.open(source.name(), source.journal().id())?;
            let (tables, uncovered) = (source.tables()?, source.uncovered()?);
            let offers_scan = source.offers_scan();
            for mapper in &requests {
                mapper.check_partitions(&tables, &mut *source)?;
                mapper.check_withheld(&tables, &mut *source, &holdings)?;
            }
            (
                holdings,
                Preflight::new(tables, uncovered, offers_scan, options),
            )
        }
    };
    (requests.iter()).try_for_each(|mapper| preflight.check_request(mapper, &holdings))?;
    preflight.check_tables(&requests, &BTreeSet::new(), &mut *target, &holdings)
}

impl Consumer {
    pub(super) fn check_tables(
        &self,
        source: &mut dyn Source,
        target: &mut dyn Target,
        holdings: &Holdings,
    ) -> Result<()> {
        let tables = source.tables()?;
        let mut preflight = Preflight::new(tables, Vec::new(), source.offers_scan(), &self.options);
        let stopped = self.options.steering.wishes().0.stopped;
        for mapper in &self.requests {
            let is_due = self.memory.first_journal.is_none()
                || !source.offers_scan() && mapper.request().kind == Kind::Copy;
            if is_due && !stopped.contains(&mapper.request().name) {
                mapper.check_partitions(&preflight.tables, source)?;
            }
            if is_due
                && !stopped.contains(&mapper.request().name)
                && preflight.check_request(mapper, holdings).is_err()
            {
                preflight.uncovered = source.uncovered()?;
                preflight.check_request(mapper, holdings)?;
            }
        }
        (preflight.check_tables(&self.requests, &stopped, target, holdings)).map(drop)
    }
}

/// What the checks know of the source.
struct Preflight<'a> {
    tables: Vec<Arc<Table>>,
    uncovered: Vec<(String, String)>,
    offers_scan: bool,
    options: &'a Options,
}

impl<'a> Preflight<'a> {
    fn new(
        tables: Vec<Arc<Table>>,
        uncovered: Vec<(String, String)>,
        offers_scan: bool,
        options: &'a Options,
    ) -> Self {
        Self {
            tables,
            uncovered,
            offers_scan,
            options,
        }
    }

    /// Refuses a request that does not fit the source.
    fn check_request(&self, mapper: &Mapper, holdings: &Holdings) -> Result<()> {
        let request = mapper.request();
        if request.kind == Kind::Copy && !self.offers_scan {
            let message = "this source offers no scan, so nothing can be copied from it";
            let error = Error::new(ErrorKind::Invalid, message).with_next_step(
                "have the host open its journal with TAPLINE_SCANS, or ask for its changes",
            );
            return Err(error.of_setting(request.setting("kind")));
        }
        // A host without scans may define its tables at any time.
        if self.tables.is_empty() && !self.offers_scan {
            return Ok(());
        }
        // So may one whose capture is disabled for a table that the request names.
        let is_awaited = |(name, _): &(String, String)| {
            let is_named = !request.tables.is_empty()
                && Selection::new(&request.tables).includes(name)
                || request.mappings.iter().any(|it| it.table == *name);
            is_named
                && !self.tables.iter().any(|table| table.name == *name)
                && (!self.options.once || holdings.tables.iter().any(|it| it.source_table == *name))
        };
        match mapper.check(&self.tables) {
            Err(_) if self.uncovered.iter().any(is_awaited) => Ok(()),
            checked => checked,
        }
    }

    /// Refuses two tables of one name, and what the target would refuse of the requests that run.
    fn check_tables(
        &self,
        requests: &[Mapper],
        stopped: &BTreeSet<String>,
        target: &mut dyn Target,
        holdings: &Holdings,
    ) -> Result<Vec<Planned>> {
        let abilities = target.abilities();
        let held: HashMap<_, _> = holdings.tables.iter().map(|it| (&it.name, it)).collect();
        let (mut claimed, mut planned) = (HashMap::new(), Vec::new());
        let (mut claims, mut all) = (Vec::new(), Vec::new());
        for mapper in requests {
            let request = mapper.request();
            let is_stopped = stopped.contains(&request.name);
            mapper.recall(&holdings.tables);
            for table in self.tables.iter().filter(|table| mapper.includes(table)) {
                let decoder = match mapper.decoder(table, abilities.into()) {
                    Err(_) if is_stopped => continue,
                    decoder => decoder?,
                };
                for schema in decoder.schemas() {
                    let party = (mapper, table.name.as_str());
                    if let Some(rival) = claimed.insert(abilities.fold(&schema.name), party)
                        && (rival.0.request().name != request.name || rival.1 != party.1)
                    {
                        return Err(feed::collision(rival, party, &schema.name));
                    }
                    let is_held = (held.get(&schema.name))
                        .is_some_and(|held| self.goes_on(held, request.kind, schema, target));
                    if !is_held && !is_stopped {
                        claims.push(Claim {
                            schema: schema.for_kind(request.kind),
                            request: request.name.clone(),
                            source_table: table.name.clone(),
                            overwrite: self.options.replace || request.create == Create::Replace,
                        });
                    }
                    if let Some(derived) = derived_schema(schema, request) {
                        if let Some(rival) = claimed.insert(abilities.fold(&derived.name), party) {
                            return Err(feed::collision(rival, party, &derived.name));
                        }
                        let is_kept = |it: &&HeldTable| {
                            it.shape.role().is_derived() && (it.current || it.standing.is_some())
                        };
                        if !held.get(&derived.name).is_some_and(is_kept) && !is_stopped {
                            claims.push(Claim {
                                schema: derived.clone(),
                                request: request.name.clone(),
                                source_table: table.name.clone(),
                                overwrite: false,
                            });
                        }
                        all.push(derived);
                    }
                    all.push(schema.clone());
                    planned.push(Planned {
                        request: request.name.clone(),
                        source_table: table.name.clone(),
                        target_table: schema.hints.role.shown_name(&schema.name).to_owned(),
                        is_held,
                        has_key: !schema.key.is_empty(),
                    });
                }
            }
        }
        target.check(&claims, &all).map(|()| planned)
    }

    /// Whether a held table keeps its rows.
    fn goes_on(&self, held: &HeldTable, kind: Kind, schema: &Schema, target: &dyn Target) -> bool {
        let is_kept_up = held.current || held.standing.iter().any(|it| it.position().is_some());
        match kind {
            Kind::Copy => held.standing == Some(Standing::Copied),
            Kind::Changes => held.current || held.standing.is_some(),
            Kind::Synchronize if !is_kept_up || !self.offers_scan => is_kept_up,
            Kind::Synchronize if held.shape.has_changes_only() => false,
            Kind::Synchronize => {
                let keeps_rowid = wishes_of(&held.shape, target.abilities()).rowid;
                let narrower = schema.without_rowid().filter(|_| !keeps_rowid);
                alterations(&held.shape, narrower.as_ref().unwrap_or(schema)).is_some()
            }
        }
    }
}
