//! How each table stands, and whether the consumer reaches both its ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tapline::Position;

use crate::{Event, Progress, Stage};

/// How many messages are kept for each table.
const KEPT_MESSAGES: usize = 10;

/// One source table of one request.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct TableReport {
    /// The request's name.
    pub request: String,
    /// Its name at the source.
    pub source_table: String,
    /// The tables that it fills, the parent first.
    pub target_tables: Vec<String>,
    /// How it stands.
    pub phase: Phase,
    /// Up to where the target holds its changes, if it is behind.
    pub position: Option<Position>,
    /// Whether it is offline only until its backlog has been applied.
    pub is_catching_up: bool,
    /// From where the journal keeps its changes for its last load.
    pub loads_from: Option<Position>,
    /// Its last initial state since the [`Progress`] was made.
    pub load: Option<LoadReport>,
    /// The latest, oldest first.
    pub messages: Vec<Message>,
}

/// How a table stands.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It waits for its load.
    #[default]
    Pending,
    /// It is being loaded.
    Loading,
    /// It is loaded while other loads go on, or is a finished copy.
    Loaded,
    /// Its load has failed, and will be tried again.
    LoadFailed,
    /// It stands at the consumer's position.
    Replicating,
    /// It is stopped, in error, not captured, or catching up.
    Offline,
}

/// One initial state. Times are in Unix microseconds.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct LoadReport {
    /// When its scan began.
    pub started: u64,
    /// When it was committed, or failed.
    pub ended: Option<u64>,
    /// Rows read so far.
    pub rows: u64,
    /// Rows in all, where the source can tell cheaply.
    pub estimated_rows: Option<u64>,
}

/// Something that has happened to a table.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Message {
    /// When, in Unix microseconds.
    pub time: u64,
    /// What.
    pub text: String,
    /// Whether something is amiss.
    pub is_warning: bool,
}

/// Whether the consumer reaches its source and its target.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Link {
    /// It has not connected yet, or does not run.
    #[default]
    Starting,
    /// It does.
    Up,
    /// It waits for one of them.
    Waiting {
        /// Which.
        stage: Stage,
        /// Why.
        reason: String,
        /// Since when, in Unix microseconds.
        since: u64,
    },
}

/// Clones share what is on it.
#[derive(Clone, Default)]
pub(crate) struct Board(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// By source table, one for each of its requests.
    tables: BTreeMap<String, Vec<TableReport>>,
    link: Link,
}

impl Progress {
    /// How each table stands, or stood when the consumer last ran, by request and source table.
    pub fn tables(&self) -> Vec<TableReport> {
        let mut tables = Vec::from_iter(self.board.lock().tables.values().flatten().cloned());
        tables.sort_by(|a, b| a.request.cmp(&b.request));
        tables
    }

    /// Whether the consumer reaches its source and its target.
    pub fn link(&self) -> Link {
        self.board.lock().link.clone()
    }
}

impl Board {
    /// Changes a table's report, which is added if it is new.
    pub fn update(&self, request: &str, table: &str, change: impl FnOnce(&mut TableReport)) {
        let mut contents = self.lock();
        let reports = contents.tables.entry(table.to_owned()).or_default();
        let place = reports.iter().position(|report| report.request == request);
        let place = place.unwrap_or_else(|| {
            reports.push(TableReport {
                request: request.to_owned(),
                source_table: table.to_owned(),
                ..TableReport::default()
            });
            reports.len() - 1
        });
        change(&mut reports[place]);
    }

    pub fn retain(&self, mut keep: impl FnMut(&TableReport) -> bool) {
        self.lock().tables.retain(|_, reports| {
            reports.retain(&mut keep);
            !reports.is_empty()
        });
    }

    pub fn remove(&self, request: &str, table: &str) {
        if let Some(reports) = self.lock().tables.get_mut(table) {
            reports.retain(|report| report.request != request);
        }
    }

    /// Adds an event to the messages of the tables that it concerns in every request.
    pub fn note(&self, event: &Event) {
        let note = |report: &mut TableReport| report.say(event.to_string(), event.is_warning());
        match event {
            Event::Advice { table, .. } | Event::Emptied { table } => {
                let tables = &mut self.lock().tables;
                tables.get_mut(table).into_iter().flatten().for_each(note);
            }
            Event::Altered { table, .. } | Event::Widened(crate::target::Widened { table, .. }) => {
                let tables = &mut self.lock().tables;
                let reports = tables.values_mut().flatten();
                (reports.filter(|report| report.target_tables.contains(table))).for_each(note);
            }
            _ => {}
        }
    }

    pub fn set_link(&self, link: Link) {
        self.lock().link = link;
    }

    pub fn wait_for(&self, stage: Stage, reason: String) {
        let link = &mut self.lock().link;
        let since = match link {
            Link::Waiting {
                stage: old, since, ..
            } if *old == stage => *since,
            _ => now(),
        };
        *link = Link::Waiting {
            stage,
            reason,
            since,
        };
    }

    /// Notes that one end works, which says nothing of the other.
    pub fn reach(&self, reached: Stage) {
        let link = &mut self.lock().link;
        // The source is reached last, once the tables are on the board.
        let is_early = *link == Link::Starting && reached == Stage::Target;
        if !is_early
            && !matches!(link, Link::Waiting { stage, .. } if (*stage == Stage::Target) != (reached == Stage::Target))
        {
            *link = Link::Up;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TableReport {
    /// Adds a message, unless it is the last one again.
    pub(crate) fn say(&mut self, text: String, is_warning: bool) {
        if self.messages.last().is_some_and(|last| last.text == text) {
            return;
        }
        if self.messages.len() == KEPT_MESSAGES {
            self.messages.remove(0);
        }
        self.messages.push(Message {
            time: now(),
            text,
            is_warning,
        });
    }
}

/// In Unix microseconds.
pub(crate) fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_micros() as u64)
}
