//! The one model behind `status --json`, the table, the page and the metrics.
//!
//! Times are RFC 3339, in UTC.

use serde::{Deserialize, Serialize};
use tapline_consumer::Kind;

use super::{Capture, ConsumerFigures, HostFigures, MonitorFigures, TableFigures};
use crate::alert::Alert;
use crate::state::State;

/// Members may be added. Any other change raises it.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Status {
    pub version: u32,
    pub time: String,
    /// `Deploy Failed`, `No Active Configuration`, or else the worst of all below.
    pub state: State,
    /// Whether nothing needs the operator.
    pub well: bool,
    /// The configuration's file.
    pub config: String,
    pub started: String,
    pub deployed: Option<String>,
    /// Whether `stop --targets` is in force.
    pub targets_stopped: bool,
    pub messages: Vec<String>,
    pub monitor: MonitorFigures,
    pub hosts: Vec<HostStatus>,
    pub consumers: Vec<ConsumerStatus>,
    pub requests: Vec<RequestStatus>,
    /// The latest, newest first.
    pub alerts: Vec<Alert>,
    /// How many a receiver has missed.
    pub alerts_undelivered: u64,
}

/// A source.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HostStatus {
    pub name: String,
    pub url: String,
    pub state: HostState,
    pub figures: HostFigures,
    pub messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Active,
    Inactive,
    Error,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ConsumerStatus {
    pub source: String,
    pub target: String,
    pub target_url: String,
    pub state: State,
    /// When it was deployed, or the controller started.
    pub started: String,
    /// How often it has been started again after a failure.
    pub restarts: u64,
    pub figures: ConsumerFigures,
    pub messages: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RequestStatus {
    pub name: String,
    pub kind: Kind,
    pub source: String,
    pub targets: Vec<String>,
    /// The worst of its tables.
    pub state: State,
    pub stopped: bool,
    pub capture: Capture,
    /// One for each source table and target.
    pub tables: Vec<TableStatus>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TableStatus {
    pub source_table: String,
    /// The target's name in the configuration.
    pub target: String,
    pub target_tables: Vec<String>,
    pub state: State,
    /// The last one, or the one under way.
    pub initial_state: Option<InitialState>,
    pub figures: TableFigures,
    pub messages: Vec<String>,
    /// Whether any of them is a warning.
    pub warned: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct InitialState {
    pub started: String,
    pub ended: Option<String>,
    /// Its total time, or the time so far.
    pub seconds: f64,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
}
