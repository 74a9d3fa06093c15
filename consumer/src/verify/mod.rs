//! Proves that a target equals its source while both are in use, in flat memory.
//!
//! A snapshot of the target stands at a position of the journal, and a scan of the source lies
//! within a span of it. The changes in between bring the scan to the snapshot's position, so rows
//! that are being changed are compared like any other.
//!
//! `survey` compares sums of hashes. Where they differ, `detail` compares the rows themselves.

mod backlog;
mod detail;
mod images;
mod mapping;
mod records;
mod repair;
mod report;
mod scope;
mod survey;
mod tally;
mod view;
mod window;

use std::time::{Duration, Instant};

use tapline::{Position, Table};

use crate::encoding::Hashes;
use crate::journal::{Journal, Subscription};
use crate::map::Route;
use crate::source::Source;
use crate::{Error, ErrorKind, Request, Result, SourceUrl, Stop, TargetUrl};
use backlog::Backlog;
pub use report::{Difference, Report, TableReport, Uncovered, Verdict};
use scope::Scope;
use view::{Obstacle, View};

/// How often a table is compared before it counts as unproved.
const ATTEMPTS: usize = 4;
/// How long a running consumer is given to finish a change to a table that seems unfit.
const DDL_PAUSE: Duration = Duration::from_millis(200);
/// A lock, or a commit that is under way, is waited for this long even if a consumer is not.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
const GOAL_PAUSE: Duration = Duration::from_millis(2);
/// A request to stop is looked for once in so many rows.
const ROWS_BETWEEN_LOOKS: u64 = 1024;
/// The name under which the journal shows who holds it.
const PLACE: &str = "tapline verify";
/// Why a mapped table is not compared where [`Options::requests`] has none.
pub const NEEDS_REQUEST: &str = "a request of a configuration maps it";
const UNARMED: &str =
    "it is new, was rebuilt or has lost its capture, and the consumer has yet to follow";

/// What to compare, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// Names and patterns, as [`Selection`](crate::selection::Selection) takes them. None means all tables.
    pub tables: Vec<String>,
    /// The requests that feed the target. With none, it mirrors the source.
    pub requests: Vec<Request>,
    /// How many keys of each table are named.
    pub max_keys: usize,
    /// Mends the rows that differ.
    pub repair: bool,
    /// How long a running consumer is waited for.
    pub wait: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tables: Vec::new(),
            requests: Vec::new(),
            max_keys: 20,
            repair: false,
            wait: Duration::from_secs(30),
        }
    }
}

/// Told a table's name, the records read so far, and an estimate of all.
pub type OnProgress<'a> = dyn FnMut(&str, u64, Option<u64>) + 'a;

/// Compares a target with its source. This blocks, and must not run on a runtime's own thread.
pub fn verify(
    source: &SourceUrl,
    target: &TargetUrl,
    options: &Options,
    stop: &Stop,
    on_progress: &mut OnProgress<'_>,
) -> Result<Report> {
    if target.takes_events() {
        let message = format!("{target} is a stream of events, so it has no rows to compare");
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("replicate to a database as well, and verify that"));
    }
    let scope = Scope::new(options)?;
    source.refuse_same(target, stop)?;
    let mut source = source.inspect_until(stop)?;
    if !source.offers_scan() {
        let name = source.name();
        let message = format!("{name} offers no scan, so there are no rows to compare");
        return Err(Error::new(ErrorKind::Source, message)
            .with_next_step("tapline journal check, to check its journal"));
    }
    let target = target.target(stop)?;
    crate::target::refuse_part_of(&*source, &*target)?;
    let journal = source.journal();
    let place = journal.subscribe_briefly(PLACE)?;
    let mut view = View::open(target, &*source, options, stop)?;
    let mut unarmed = view.await_arming(&mut *source)?;
    unarmed.retain(|table| scope.includes(table));
    let captured = source.tables()?;
    let (routes, skipped) = scope.routes(&captured)?;
    let mut uncovered = scope.uncovered(&mut *source)?;
    // The target's copy of such a table may be out of date, so it must not pass for equal.
    let names = uncovered.iter().map(|(table, _)| table);
    unarmed.extend(names.filter(|table| view.is_current(table)).cloned());
    unarmed.retain(|name| captured.iter().all(|table| table.name != *name));
    uncovered.retain(|(table, _)| !unarmed.contains(table));

    let mut run = Run {
        place,
        view,
        backlog_end: journal.settled_position()?,
        goal: journal.end()?,
        source,
        journal,
        options: options.clone(),
        stop: stop.clone(),
        on_progress,
        hashes: Hashes::new(),
        hold_up: None,
        backlog: None,
        last_position: None,
        destinations: 0,
    };
    run.begin()?;
    let mut tables = Vec::new();
    for (table, route) in &routes {
        tables.extend(run.table(table, route)?);
    }
    run.view.release();
    tables.extend(unarmed.iter().map(|name| TableReport {
        reason: Some(UNARMED.into()),
        ..TableReport::new(name)
    }));
    let uncovered = uncovered.into_iter();
    Ok(Report {
        equal: tables.iter().all(|table| table.verdict == Verdict::Equal),
        consumer_running: run.view.has_consumer(),
        tables,
        skipped,
        uncovered: (uncovered.map(|(table, reason)| Uncovered { table, reason })).collect(),
    })
}

struct Run<'a> {
    source: Box<dyn Source>,
    journal: Journal,
    /// Keeps the journal from being pruned of what a comparison needs.
    place: Subscription,
    view: View,
    /// The journal's end when the run began.
    goal: Position,
    /// All up to here was decided before that.
    backlog_end: Position,
    /// Kept once the target is found twice at one position before `backlog_end`.
    backlog: Option<Backlog>,
    last_position: Option<Position>,
    options: Options,
    stop: Stop,
    on_progress: &'a mut OnProgress<'a>,
    hashes: Hashes,
    /// Where an undecided transaction was met, and when.
    hold_up: Option<(Position, Instant)>,
    /// How many have been given an id.
    destinations: usize,
}

/// Why a comparison has no result.
enum Halt {
    /// Another try may have one.
    Again(String),
    /// As `Again`, if a consumer is running.
    Unapplied(String),
    Unproved(String),
    Failed(Error),
}

type Attempt<T> = Result<T, Halt>;

impl Halt {
    fn altered() -> Self {
        Self::Again("it was altered or dropped while it was being compared".into())
    }

    fn dropped() -> Self {
        Self::Unproved("the source no longer captures it".into())
    }

    fn of_target(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::Mismatch => Self::Again(error.to_string()),
            _ => Self::Failed(error),
        }
    }
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Run<'_> {
    fn begin(&mut self) -> Result<()> {
        // A source that was restored shows as a gap only after this. The target may then be the
        // last good copy, and must not be mended.
        match self.options.repair {
            true => self.source.fence()?,
            false => self.fence()?,
        }
        self.await_goal()?;
        self.backlog_end = self.journal.settled_position()?;
        self.goal = self.journal.end()?;
        self.view.reach(self.goal).map(drop)
    }

    /// Waits for a host that journals its transactions after their commit.
    fn await_goal(&mut self) -> Result<()> {
        let began = Instant::now();
        while self.source.goal()?.is_none() {
            check_stop(&self.stop)?;
            if began.elapsed() > self.options.wait.max(LEAST_PATIENCE) {
                self.source.poll()?;
                let message = format!("{} has yet to journal its commits", self.source.name());
                let error = Error::new(ErrorKind::Unavailable, message);
                return Err(match self.source.condition().hold_up {
                    Some(hold_up) => error.at(format_args!("as {hold_up}")),
                    None => error.with_next_step("try again, or with a longer --wait"),
                });
            }
            self.stop.sleep(GOAL_PAUSE);
        }
        Ok(())
    }

    /// Whoever has locked the source settles the journal by committing.
    fn fence(&mut self) -> Result<()> {
        match self.source.fence() {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(()),
            fenced => fenced,
        }
    }

    /// One report for each of the target's tables that a source table becomes.
    fn table(&mut self, table: &Table, route: &Route) -> Result<Vec<TableReport>> {
        if let Some(reports) = self.deferred(table, route)? {
            return Ok(reports);
        }
        let mut reports = self.settle(table, route, self.options.repair)?;
        if reports.iter().any(|report| report.repaired > 0) {
            let proofs = self.settle(table, route, false)?;
            for report in &mut reports {
                let proof = proofs.iter().find(|proof| proof.name == report.name);
                report.update(proof.unwrap_or(&proofs[0]));
            }
        }
        Ok(reports)
    }

    /// Compares a table until that has a result which another try would not better.
    fn settle(&mut self, table: &Table, route: &Route, repair: bool) -> Result<Vec<TableReport>> {
        let mut attempts = 1..=ATTEMPTS;
        let obstacle = loop {
            attempts.next();
            let halt = match self.attempt(&table.name, route, repair) {
                Ok(Ok(reports)) if attempts.is_empty() || !self.may_improve(&reports)? => {
                    return Ok(reports);
                }
                Ok(Ok(_)) => continue,
                // MariaDB's tables are renamed and altered beside the commit that tells of it.
                Ok(Err(Obstacle::Fault(reason)))
                    if !attempts.is_empty() && self.view.has_consumer() =>
                {
                    self.view.release();
                    self.stop.sleep(DDL_PAUSE);
                    Halt::Again(reason)
                }
                Ok(Err(obstacle)) => break obstacle,
                Err(Halt::Unapplied(reason)) if self.view.has_consumer() => Halt::Again(reason),
                Err(halt) => halt,
            };
            check_stop(&self.stop)?;
            self.view.reset();
            match halt {
                Halt::Again(_) if !attempts.is_empty() => {
                    self.view.reach(self.journal.end()?)?;
                }
                Halt::Again(reason) | Halt::Unapplied(reason) | Halt::Unproved(reason) => {
                    break Obstacle::Unproved(reason);
                }
                Halt::Failed(error) if error.kind() == ErrorKind::Record => {
                    break Obstacle::Unproved(error.to_string());
                }
                Halt::Failed(error) => return Err(error),
            }
        };
        let decoder = route.decoder(table, self.view.target.abilities().into());
        let name = (decoder.as_ref()).map_or(&table.name, |decoder| &decoder.schemas()[0].name);
        let mut report = TableReport::new(name);
        (report.verdict, report.reason) = match obstacle {
            Obstacle::Fault(reason) => (Verdict::Different, Some(reason)),
            Obstacle::Unproved(reason) => (Verdict::Unproved, Some(reason)),
        };
        Ok(vec![report])
    }

    fn may_improve(&mut self, reports: &[TableReport]) -> Result<bool> {
        let has = |count: fn(&TableReport) -> u64| reports.iter().any(|it| count(it) > 0);
        if has(|it| it.repaired) || !has(|it| it.unproved + it.pending) {
            return Ok(false);
        }
        Ok(self.view.has_consumer() && self.view.reach(self.goal)?)
    }

    fn attempt(
        &mut self,
        name: &str,
        route: &Route,
        repair: bool,
    ) -> Attempt<Result<Vec<TableReport>, Obstacle>> {
        self.let_go()?;
        let survey = match survey::survey(self, name, route)? {
            Ok(survey) => survey,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        if let Some(suspects) = &survey.suspects {
            return detail::compare(self, &survey, suspects, repair).map(Ok);
        }
        let tables = survey.mapping.schemas().zip(&survey.rows);
        let reports = tables.map(|(schema, &rows)| {
            TableReport::new(&schema.name).conclude(rows, survey.position, survey.pending)
        });
        Ok(Ok(reports.collect()))
    }

    /// Lets the journal be pruned of what lies before both the target and the next scan.
    fn let_go(&mut self) -> Result<()> {
        let settled = self.journal.settled_position()?;
        let needed = self.view.position().map_or(settled, |at| at.min(settled));
        match self.place.acknowledge(needed) {
            Err(error) if error.kind() != ErrorKind::Lost => Err(error),
            _ => Ok(()),
        }
    }
}

fn check_stop(stop: &Stop) -> Result<()> {
    match stop.is_requested() {
        true => Err(crate::error::stopped()),
        false => Ok(()),
    }
}
