//! What a comparison found. It holds no row values but keys.

use serde::Serialize;
use tapline::Position;

/// What was found of all tables.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether every table was proved equal.
    pub equal: bool,
    /// Whether a consumer was feeding the target from this source.
    pub consumer_running: bool,
    /// One for each of the target's tables.
    pub tables: Vec<TableReport>,
    /// The selected tables that are not captured, and so were not compared.
    pub uncovered: Vec<Uncovered>,
    /// The target's tables that are not meant to equal the source's, and so were not compared.
    pub skipped: Vec<Uncovered>,
}

/// What was proved of a table, after any repair.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It has the source's rows, with all that was committed before the comparison began.
    Equal,
    /// It has the rows that the source had at the target's position, which is earlier than that.
    Behind,
    /// No difference was found, but some or all of its rows could not be compared.
    Unproved,
    /// It differs from what the source had at the target's position.
    Different,
}

/// How one table compares.
#[derive(Debug, Serialize)]
pub struct TableReport {
    /// Its name in the target.
    pub name: String,
    /// What was proved.
    pub verdict: Verdict,
    /// Where in the journal the two were compared. `None` if the table stands at no position.
    pub position: Option<String>,
    /// The source's rows.
    pub rows: u64,
    /// Rows that only the source has.
    pub missing: u64,
    /// Rows that only the target has.
    pub extra: u64,
    /// Rows that both have, with other values or types.
    pub different: u64,
    /// The lowest keys of all those.
    pub keys: Vec<Difference>,
    /// How many of those rows were mended.
    pub repaired: u64,
    /// Records of the source whose values at the position are not known.
    pub unproved: u64,
    /// Changes that were committed before the comparison began, and that the target lacks.
    pub pending: u64,
    /// Why it could not be compared, or not be mended.
    pub reason: Option<String>,
}

/// One row that differs.
#[derive(Debug, Serialize)]
#[serde(tag = "difference", rename_all = "snake_case")]
#[allow(missing_docs, reason = "`TableReport` explains the three")]
pub enum Difference {
    Missing { key: String },
    Extra { key: String },
    Different { key: String, columns: Vec<String> },
}

/// A table that was not compared.
#[derive(Debug, Serialize)]
pub struct Uncovered {
    /// Its name.
    pub table: String,
    /// Why it was not.
    pub reason: String,
}

impl TableReport {
    /// A table of which nothing is proved yet.
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            verdict: Verdict::Unproved,
            position: None,
            rows: 0,
            missing: 0,
            extra: 0,
            different: 0,
            keys: Vec::new(),
            repaired: 0,
            unproved: 0,
            pending: 0,
            reason: None,
        }
    }

    /// How many rows were found to differ.
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    /// Draws the verdict, once all `held` rows of the target have been compared.
    pub(super) fn conclude(mut self, held: u64, position: Option<Position>, pending: u64) -> Self {
        self.rows = held + self.missing - self.extra;
        self.position = position.map(|position| position.to_string());
        self.pending = pending;
        self.verdict = match (self.differences(), self.unproved, pending) {
            (0, 0, 0) => Verdict::Equal,
            (0, 0, _) => Verdict::Behind,
            (0, ..) => Verdict::Unproved,
            _ => Verdict::Different,
        };
        self
    }

    /// Takes the verdict of the comparison that followed a repair.
    pub(super) fn update(&mut self, later: &Self) {
        (self.verdict, self.unproved, self.pending) =
            (later.verdict, later.unproved, later.pending);
        self.position.clone_from(&later.position);
        self.reason = later.reason.clone().or(self.reason.take());
    }
}
