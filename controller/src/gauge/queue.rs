//! Measures one consumer's queue in the journal, and tells whether the consumer is stuck.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{JournalId, Position};
use tapline_consumer::backlog::{Depth, Queued, age};
use tapline_consumer::journal::{Gauge, Journal};
use tapline_consumer::selection::Selection;
use tapline_consumer::statistics::Pulse;
use tapline_consumer::{ErrorKind, Kind, Link, Phase, Request, TableReport};

use super::host::{Unread, View};
use crate::status::{Lag, Stage};
use crate::supervisor::Consumer;

/// What waits in one table.
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    pub rows: u64,
    pub bytes: u64,
    pub seconds: f64,
}

/// One measurement.
#[derive(Clone, Default)]
pub struct Reading {
    /// When it began. `None` if the journal or the consumer's place in it is not known.
    pub taken: Option<Instant>,
    pub lag: Lag,
    pub stuck: Option<Stage>,
    /// By source table, the most for any request. Only tables for which something waits.
    pub tables: HashMap<Arc<str>, Waiting>,
    /// What waits for loads under way. The monitor leaves it out: a load cannot end while its
    /// source is held back.
    loading: HashMap<Arc<str>, Waiting>,
    /// Both, for each request.
    pub requests: HashMap<String, HashMap<Arc<str>, Waiting>>,
}

pub struct QueueWatch {
    /// The consumer's name in the journal.
    place: Option<String>,
    /// Those that follow changes.
    requests: Vec<(String, Selection)>,
    /// Which of them select a table.
    selectors: HashMap<Arc<str>, Vec<usize>>,
    journal: Option<JournalId>,
    backlogs: BTreeMap<Position, (Gauge, Queued)>,
    pulse: Pulse,
    moved: Instant,
    /// The last that was taken from the journal.
    last: Reading,
}

/// How long each backlog may be read for, and after how long a standstill counts.
#[derive(Clone, Copy)]
pub struct Limits {
    pub reading: Duration,
    pub stall_after: Duration,
}

impl Waiting {
    fn of(depth: Depth) -> Self {
        Self {
            rows: depth.rows,
            bytes: depth.bytes,
            seconds: seconds(age(depth.oldest)),
        }
    }

    /// The same changes may wait for several.
    pub fn include(&mut self, other: Self) {
        self.rows = self.rows.max(other.rows);
        self.bytes = self.bytes.max(other.bytes);
        self.seconds = self.seconds.max(other.seconds);
    }
}

impl Lag {
    pub fn of<'a>(tables: impl IntoIterator<Item = &'a Waiting>, estimated: bool) -> Self {
        let mut lag = Self {
            estimated,
            ..Self::default()
        };
        for table in tables {
            lag.rows += table.rows;
            lag.bytes += table.bytes;
            lag.seconds = lag.seconds.max(table.seconds);
        }
        lag
    }
}

/// Where the changes begin that a table gets only with its load, if the consumer has passed that.
fn load_start(table: &TableReport, main: Position) -> Option<Position> {
    (table.loads_from).filter(|start| table.phase == Phase::Loading && *start < main)
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}

impl QueueWatch {
    pub fn new(consumer: &Consumer) -> Self {
        Self {
            place: consumer.target.name().ok(),
            requests: Vec::new(),
            selectors: HashMap::new(),
            journal: None,
            backlogs: BTreeMap::new(),
            pulse: Pulse::default(),
            moved: Instant::now(),
            last: Reading::default(),
        }
    }

    pub fn set_requests(&mut self, requests: &[Request]) {
        let following = requests.iter().filter(|it| it.kind != Kind::Copy);
        let selection = |it: &Request| (it.name.clone(), Selection::new(&it.tables));
        self.requests = following.map(selection).collect();
        self.selectors.clear();
    }

    /// How many of its backlogs were not read to their end.
    pub fn unfinished(&self) -> usize {
        let backlogs = self.backlogs.values();
        backlogs.filter(|(_, queued)| queued.is_estimate).count()
    }

    pub fn measure(&mut self, consumer: &Consumer, host: &View, limits: Limits) -> Reading {
        let mut reading = self.read(consumer, host, limits);
        if reading.taken.is_some() {
            self.last = reading.clone();
        } else if let Some(taken) = self.last.taken.filter(|_| host.journal.is_none()) {
            reading = self.recall(taken, host.cut_off_by.is_some());
        }
        let awaited = match consumer.progress.link() {
            Link::Waiting { stage, .. } => Some(stage),
            _ => None,
        };
        reading.stuck = match host.cut_off_by.or(awaited) {
            Some(tapline_consumer::Stage::Relay) => Some(Stage::Relay),
            Some(tapline_consumer::Stage::Broker) => Some(Stage::Broker),
            _ => reading.stuck,
        };
        reading
    }

    /// For a journal that is out of reach: what waited still does, unless the target has moved on.
    fn recall(&self, taken: Instant, is_cut_off: bool) -> Reading {
        let mut reading = match is_cut_off || self.moved <= taken {
            true => self.last.clone(),
            false => Reading::default(),
        };
        (reading.taken, reading.stuck, reading.lag.estimated) = (None, None, true);
        let since = seconds(taken.elapsed());
        // A source that is cut off goes on committing.
        if is_cut_off || reading.lag.bytes > 0 {
            reading.lag.seconds += since;
        }
        let tables = reading.requests.values_mut().flat_map(HashMap::values_mut);
        tables.for_each(|waiting| waiting.seconds += since);
        reading
    }

    fn read(&mut self, consumer: &Consumer, host: &View, limits: Limits) -> Reading {
        let taken = Instant::now();
        // In this order, since a table that has caught up stands at the consumer's position.
        let (reports, pulse) = (consumer.progress.tables(), consumer.progress.pulse());
        if (pulse.position, pulse.beats) != (self.pulse.position, self.pulse.beats) {
            self.moved = taken;
        }
        self.pulse = pulse;
        let journal = host.journal.as_ref();
        let Some((journal, position)) = journal.and_then(|it| Some((it, self.position(it)?)))
        else {
            self.backlogs.clear();
            return Reading::default();
        };
        let behind = reports.iter().filter_map(|report| report.position);
        let loads = reports.iter().filter_map(|it| load_start(it, position));
        let positions = behind.chain(loads).chain([position]).collect();
        self.count(journal, positions, limits.reading);

        let (mut reading, running) = self.attribute(&reports, position);
        let blocked = self.backlogs[&position].1.blocked_since.map(age);
        let estimated = self.unfinished() > 0;
        let mut all = reading.loading.clone();
        for (table, waiting) in &reading.tables {
            all.entry(table.clone()).or_default().include(*waiting);
        }
        reading.lag = Lag::of(all.values(), estimated);
        let lag = &mut reading.lag;
        lag.seconds = lag.seconds.max(seconds(blocked.unwrap_or_default()));
        if let Some(unread) = host.unread.filter(|_| !self.requests.is_empty()) {
            lag.bytes += unread.bytes;
            lag.seconds = lag.seconds.max(seconds(unread.since.elapsed()));
        }

        let patience = limits.stall_after;
        let stands = |log: Unread| log.since.max(log.moved).elapsed() > patience;
        reading.stuck = if blocked > Some(patience) {
            Some(Stage::Commit)
        } else if running > seconds(patience) && self.moved.elapsed() > patience {
            Some(self.stage(consumer))
        } else {
            host.unread.is_some_and(stands).then_some(Stage::Capture)
        };
        reading.taken = Some(taken);
        reading
    }

    /// Until the target has been reached, the journal knows best how far it is.
    fn position(&self, journal: &Journal) -> Option<Position> {
        match self.pulse.position {
            Some((id, position)) if id == journal.id() => Some(position),
            _ => journal.place_of(self.place.as_ref()?).ok()?,
        }
    }

    /// Measures what comes after each of these positions.
    fn count(&mut self, journal: &Journal, positions: BTreeSet<Position>, time: Duration) {
        if self.journal.replace(journal.id()) != Some(journal.id()) {
            self.backlogs.clear();
        }
        let has_place = self.pulse.is_connected
            || (self.place.as_ref()).is_none_or(|name| journal.has_place(name).unwrap_or(true));
        let mut left_behind: BTreeMap<_, _>;
        (self.backlogs, left_behind) = (std::mem::take(&mut self.backlogs).into_iter())
            .partition(|(position, _)| positions.contains(position));
        for position in positions {
            let (backlog, queued) = self.backlogs.entry(position).or_insert_with(|| {
                let nearest = left_behind.range(..position).next_back().map(|it| *it.0);
                let moved_on = nearest.and_then(|nearest| left_behind.remove(&nearest));
                moved_on.unwrap_or_else(|| (journal.gauge(), Queued::default()))
            });
            let measured = has_place.then(|| backlog.measure(position, Instant::now() + time));
            match measured.filter(|it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::Lost)) {
                Some(Ok(measured)) => *queued = measured,
                // They no longer hold any space, but the target lacks them until it is reloaded.
                None => {
                    queued.is_estimate = false;
                    for (_, depth) in &mut queued.tables {
                        (depth.rows, depth.bytes) = (0, 0);
                    }
                }
                // The consumer reports damage when it gets there.
                Some(Err(error)) => queued.is_estimate = error.kind() == ErrorKind::Unavailable,
            }
        }
    }

    /// Shares the backlogs out among the requests. Also gives the lag of the tables that run.
    fn attribute(&mut self, reports: &[TableReport], main: Position) -> (Reading, f64) {
        let (mut reading, mut running) = (Reading::default(), 0f64);
        let unusual = reports
            .iter()
            .filter(|it| it.phase == Phase::Offline || it.position.is_some());
        let unusual: HashMap<_, _> = unusual
            .map(|it| ((&*it.request, &*it.source_table), it))
            .collect();
        let loads = reports
            .iter()
            .filter_map(|it| Some((&*it.request, &*it.source_table, load_start(it, main)?)));
        let loads: HashSet<_> = loads.collect();
        for (position, (_, queued)) in &self.backlogs {
            for (table, depth) in &queued.tables {
                let waiting = Waiting::of(*depth);
                let selectors = self.selectors.entry(table.clone()).or_insert_with(|| {
                    let selects = |index: &usize| self.requests[*index].1.includes(table);
                    (0..self.requests.len()).filter(selects).collect()
                });
                for request in selectors.iter().map(|index| &self.requests[*index].0) {
                    let report = unusual.get(&(&**request, &**table));
                    let all = if report.map_or(Some(main), |it| it.position) == Some(*position) {
                        if report.is_none_or(|report| report.is_catching_up) {
                            running = running.max(waiting.seconds);
                        }
                        &mut reading.tables
                    } else if loads.contains(&(&**request, &**table, *position)) {
                        &mut reading.loading
                    } else {
                        continue;
                    };
                    for tables in [all, reading.requests.entry(request.clone()).or_default()] {
                        tables.entry(table.clone()).or_default().include(waiting);
                    }
                }
            }
        }
        (reading, running)
    }

    fn stage(&self, consumer: &Consumer) -> Stage {
        use tapline_consumer::Stage as End;
        match consumer.progress.link() {
            // Meanwhile a sync of the target waits for the load's lock.
            _ if self.pulse.is_paused_for_load => Stage::Load,
            _ if self.pulse.is_at_target => Stage::Target,
            Link::Waiting {
                stage: End::Target, ..
            } => Stage::Target,
            Link::Waiting {
                stage: End::Source, ..
            } if !self.pulse.is_connected => Stage::Source,
            _ if self.pulse.has_target_failed => Stage::Target,
            _ if !self.pulse.is_connected => Stage::Connect,
            _ => Stage::Read,
        }
    }
}
