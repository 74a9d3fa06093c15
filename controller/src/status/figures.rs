//! The figures in the status.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tapline_consumer::statistics::{Counts, PolicyWork, QueueWork, TableWork, Work};

/// Counts `T` and their rates `R`, since the start and for the last interval.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Figures<T, R> {
    pub since_start: Period<T, R>,
    /// `None` while it is hidden, and until the first interval has ended.
    pub last_interval: Option<Period<T, R>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Period<T, R> {
    pub seconds: f64,
    pub total: T,
    pub per_second: R,
}

impl<T: Counts> Period<T, T::Rates> {
    pub fn new(total: T, length: Duration) -> Self {
        Self {
            seconds: length.as_millis() as f64 / 1e3,
            total,
            per_second: total.per_second(length),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ConsumerFigures {
    pub lag: Lag,
    /// The stage that has let changes wait for longer than `stall_after`, with no sign of life.
    pub stuck: Option<Stage>,
    pub transactions_in_flight: u64,
    pub work: Figures<Work, Work<f64>>,
    pub loaders: Vec<Figures<Work, Work<f64>>>,
    pub queue: QueueFigures,
    pub policies: Figures<PolicyWork, PolicyWork<f64>>,
}

/// What the source has committed, and the target has not.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Lag {
    /// The age of the oldest such commit; 0 if there is none.
    pub seconds: f64,
    pub rows: u64,
    pub bytes: u64,
    /// Some of the rows have yet to be counted, and were reckoned from their bytes.
    pub estimated: bool,
}

/// The steps of a change's way, in order.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Commit,
    Capture,
    Source,
    Relay,
    Broker,
    Connect,
    Read,
    Load,
    Target,
}

impl Stage {
    /// What is wrong when it is stuck.
    pub fn trouble(self) -> &'static str {
        match self {
            Self::Commit => {
                "stuck at commit: the host has prepared a transaction, and not ended it"
            }
            Self::Capture => "stuck at capture: the source's log is not being read",
            Self::Source => "stuck at source: it cannot be reached",
            Self::Relay => "stuck at relay: it does not run, or does not reach the broker",
            Self::Broker => "stuck at broker: it cannot be reached, or does not carry the stream",
            Self::Connect => "stuck at connect: the consumer has not opened its source and target",
            Self::Read => "stuck at read: the consumer is not getting on in the journal",
            Self::Load => "stuck at load: changes wait for an initial state",
            Self::Target => "stuck at target: it takes no changes",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct QueueFigures {
    /// Rows that wait.
    pub remaining: u64,
    /// The most that were seen waiting since the start.
    pub high_water_mark: u64,
    pub last_interval_high_water_mark: Option<u64>,
    pub work: Figures<QueueWork, QueueWork<f64>>,
    pub averages: Averages,
    pub last_interval_averages: Option<Averages>,
}

/// Microseconds for each event that was read, deleted and applied.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Averages {
    pub reading_microseconds: f64,
    pub deleting_microseconds: f64,
    pub applying_microseconds: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct TableFigures {
    /// Whether the source captures it.
    pub captured: bool,
    /// Its rows that wait.
    pub queue_depth: u64,
    /// The age of the oldest of them.
    pub lag_seconds: f64,
    pub work: Figures<TableWork, TableWork<f64>>,
}

/// Whether the source captures a request's tables.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Capture {
    #[serde(rename = "enabled")]
    Enabled,
    #[serde(rename = "partially enabled")]
    PartiallyEnabled,
    #[serde(rename = "disabled")]
    Disabled,
    /// The source has not been reached yet.
    #[default]
    #[serde(rename = "unknown")]
    Unknown,
}

impl Capture {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enabled => "enabled",
            Self::PartiallyEnabled => "partially enabled",
            Self::Disabled => "disabled",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct HostFigures {
    /// What its journal holds for any of the consumers.
    pub backlog: Lag,
    /// How much WAL a PostgreSQL server keeps for capture.
    pub retained_wal_bytes: Option<u64>,
    /// Whether the storage monitor has paused its log reader, or lowered its size limit.
    pub throttled: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct MonitorFigures {
    pub level: Level,
    /// As last measured: rows, or what `sql` gave.
    pub measure: Option<u64>,
    /// The backlog's bytes then.
    pub bytes: Option<u64>,
    /// Why the last measurement failed.
    pub error: Option<String>,
}

impl MonitorFigures {
    pub fn trouble(&self) -> Option<String> {
        match (&self.error, self.level) {
            (Some(cause), _) => Some(format!("the monitor's query has failed: {cause}")),
            (_, Level::Warning) => Some("the backlog is above the warning_level".into()),
            (_, Level::Throttled) => Some("the backlog is above the throttle_level".into()),
            (_, Level::Off | Level::Normal) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Off,
    #[default]
    Normal,
    Warning,
    Throttled,
}
