//! The storage monitor: raises alerts as the backlog grows, and holds sources back at the worst.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::host::HostWatch;
use super::queue::{Reading, Waiting};
use crate::alert::{Alert, Alerts, Kind, Severity};
use crate::config::monitor::{Settings, Threshold};
use crate::measure::{self, Row};
use crate::status::{Level, MonitorFigures};

/// A backlog that is being worked off may cross the throttle level again and again. After so many
/// alerts about that, they come no more often than this.
const PROMPT_CROSSINGS: u32 = 4;
const QUIET_TIME: Duration = Duration::from_secs(600);

/// What one source's journal holds for any of its consumers.
pub struct Stock {
    pub source: String,
    pub host: Arc<HostWatch>,
    pub tables: BTreeMap<Arc<str>, Waiting>,
    /// Whether some count has yet to be finished.
    pub is_estimate: bool,
    /// Whether all its queues could be measured.
    pub is_known: bool,
}

impl Stock {
    /// A queue that is out of reach is left out, since no wait would finish its count.
    pub fn include(&mut self, queue: &Reading) {
        if queue.taken.is_none() {
            self.is_known = false;
            return;
        }
        self.is_estimate |= queue.lag.estimated;
        for (table, waiting) in &queue.tables {
            let known = self.tables.entry(table.clone()).or_default();
            known.include(*waiting);
        }
    }
}

pub struct Monitor {
    alerts: Alerts,
    settings: Settings,
    figures: MonitorFigures,
    measured: Option<Instant>,
    awaits_count: bool,
    /// Some queue could not be measured then, as at the start.
    is_provisional: bool,
    /// The last level that an alert has told of, and when.
    announced: (Level, Instant),
    crossings: u32,
    throttled: Vec<Arc<HostWatch>>,
}

/// The size of some sources' backlogs.
#[derive(Clone, Copy)]
struct Measure {
    rows: u64,
    bytes: u64,
    answer: Option<u64>,
}

impl Measure {
    fn against(self, level: Threshold) -> u64 {
        self.answer.unwrap_or(match level {
            Threshold::Rows(_) => self.rows,
            Threshold::Bytes(_) => self.bytes,
        })
    }

    fn exceeds(self, level: Threshold) -> bool {
        self.against(level) > level.number()
    }

    fn describe(self, level: Threshold) -> String {
        match (self.answer, level) {
            (Some(answer), _) => format!("the monitor's query gives {answer}"),
            (_, Threshold::Rows(_)) => format!("the backlog is {} rows", self.rows),
            (_, Threshold::Bytes(_)) => format!("the backlog is {}", Threshold::Bytes(self.bytes)),
        }
    }
}

impl Monitor {
    pub fn new(alerts: Alerts) -> Self {
        Self {
            alerts,
            settings: Settings::default(),
            figures: MonitorFigures::default(),
            measured: None,
            awaits_count: false,
            is_provisional: false,
            announced: (Level::Normal, Instant::now()),
            crossings: 0,
            throttled: Vec::new(),
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        (self.settings, self.measured) = (settings.clone(), None);
    }

    /// Whether it has put off a decision until the backlogs have been read to their ends.
    pub fn awaits_count(&self) -> bool {
        self.awaits_count
    }

    /// Measures and acts, if that is due.
    pub fn attend(&mut self, stocks: &[Stock]) -> MonitorFigures {
        let interval = match self.figures.level == Level::Throttled || self.is_provisional {
            true => self.settings.short_interval(),
            false => self.settings.interval(),
        };
        self.awaits_count = false;
        if interval.is_zero() {
            self.give_up(Level::Off, None);
        } else if self.measured.is_none_or(|at| at.elapsed() >= interval) {
            if let Err(cause) = self.judge(stocks) {
                self.give_up(Level::Normal, Some(cause));
            }
            self.is_provisional = !stocks.iter().all(|stock| stock.is_known);
            self.measured = (!self.awaits_count).then(Instant::now);
        }
        self.figures.clone()
    }

    /// No source is held back without a measure.
    fn give_up(&mut self, level: Level, error: Option<String>) {
        if let Some(cause) = error.as_ref().filter(|_| error != self.figures.error) {
            self.raise(
                Severity::Severe,
                format!("the monitor's query has failed: {cause}"),
            );
        }
        self.throttle(Vec::new());
        (self.announced.0, self.crossings) = (Level::Normal, 0);
        self.figures = MonitorFigures {
            level,
            error,
            ..MonitorFigures::default()
        };
    }

    fn judge(&mut self, stocks: &[Stock]) -> Result<(), String> {
        let stocks = Vec::from_iter(stocks);
        let measure = self.measure(&stocks)?;
        let level = if measure.exceeds(self.settings.throttle_level()) {
            Level::Throttled
        } else if measure.exceeds(self.settings.warning_level()) {
            Level::Warning
        } else {
            Level::Normal
        };
        // An estimate is no ground for an alarm, let alone for a reload.
        if level > self.figures.level.max(Level::Normal) && stocks.iter().any(|it| it.is_estimate) {
            self.awaits_count = true;
            return Ok(());
        }
        let culprits = match level {
            Level::Throttled => self.culprits(stocks)?,
            _ => Vec::new(),
        };
        let threshold = self.settings.throttle_level();
        let share = threshold.number() as f64 / measure.against(threshold) as f64;
        let limit = |stock: &&Stock| {
            let bytes: u64 = stock.tables.values().map(|table| table.bytes).sum();
            (stock.host.clone(), (bytes as f64 * share) as u64)
        };
        self.throttle(culprits.iter().map(limit).collect());
        self.announce(level, measure, &culprits);
        self.figures = MonitorFigures {
            level,
            measure: Some(measure.answer.unwrap_or(measure.rows)),
            bytes: Some(measure.bytes),
            error: None,
        };
        Ok(())
    }

    fn measure(&self, stocks: &[&Stock]) -> Result<Measure, String> {
        let rows = || {
            stocks.iter().flat_map(|stock| {
                (stock.tables.iter()).map(|(table, waiting)| Row {
                    source: &stock.source,
                    table,
                    rows: waiting.rows,
                    bytes: waiting.bytes,
                    age: waiting.seconds as u64,
                })
            })
        };
        Ok(Measure {
            rows: rows().map(|row| row.rows).sum(),
            bytes: rows().map(|row| row.bytes).sum(),
            answer: self
                .settings
                .sql()
                .map(|sql| measure::run(sql, rows()))
                .transpose()?,
        })
    }

    /// The sources with the largest backlogs, as many as leave the others within the level. So one
    /// target that is down holds back no source that is well.
    fn culprits<'a>(&self, stocks: Vec<&'a Stock>) -> Result<Vec<&'a Stock>, String> {
        let level = self.settings.throttle_level();
        let sized = |stock| Ok((self.measure(&[stock])?.against(level), stock));
        let mut sized = stocks
            .into_iter()
            .map(sized)
            .collect::<Result<Vec<_>, String>>()?;
        sized.sort_by_key(|(size, _)| *size);
        let (mut others, mut culprits) = (Vec::from_iter(sized.iter().map(|it| it.1)), Vec::new());
        while let Some(largest) = others.pop() {
            culprits.push(largest);
            if !self.measure(&others)?.exceeds(level) {
                break;
            }
        }
        Ok(culprits)
    }

    /// Gives these hosts their size limits, and lets go of all others.
    fn throttle(&mut self, limits: Vec<(Arc<HostWatch>, u64)>) {
        for host in std::mem::take(&mut self.throttled) {
            if !limits.iter().any(|(still, _)| Arc::ptr_eq(still, &host)) {
                host.throttle(None);
            }
        }
        for (host, size_limit) in limits {
            host.throttle(Some(size_limit));
            self.throttled.push(host);
        }
    }

    fn announce(&mut self, level: Level, measure: Measure, culprits: &[&Stock]) {
        let (before, at) = self.announced;
        let is_crossing = level.min(before) == Level::Warning;
        let is_quiet =
            is_crossing && self.crossings >= PROMPT_CROSSINGS && at.elapsed() < QUIET_TIME;
        if level == before || is_quiet {
            return;
        }
        self.announced = (level, Instant::now());
        self.crossings = if is_crossing { self.crossings + 1 } else { 0 };

        let (warning, throttle) = (
            self.settings.warning_level(),
            self.settings.throttle_level(),
        );
        let against = |level, relation, key| {
            format!(
                "{}, {relation} the {key} of {level}",
                measure.describe(level)
            )
        };
        if before == Level::Normal && measure.exceeds(warning) {
            self.raise(Severity::Severe, against(warning, "above", "warning_level"));
        }
        if level == Level::Throttled {
            let effects = culprits
                .iter()
                .map(|stock| match stock.host.view().replays_log {
                    true => format!("the log reader of {} is paused", stock.source),
                    false => format!(
                        "the level is the size limit of the journal of {}",
                        stock.source
                    ),
                });
            let effects = Vec::from_iter(effects).join("; ");
            let cause = against(throttle, "above", "throttle_level");
            self.raise(Severity::Severe, format!("{cause}: {effects}"));
        } else if before == Level::Throttled {
            let cause = against(throttle, "within", "throttle_level");
            self.raise(Severity::Info, format!("{cause}: all sources are resumed"));
        }
        if level == Level::Normal {
            self.raise(Severity::Info, against(warning, "within", "warning_level"));
        }
    }

    fn raise(&self, severity: Severity, message: String) {
        self.alerts
            .raise(Alert::new(severity, Kind::Monitor, message));
    }
}
