//! The table: each figure, what it is held against, the ratio, the target and the verdict.

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;

use crate::Bench;

/// A measured value. NaN stands for one that was not measured.
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    unit: &'static str,
    is_rate: bool,
}

impl Figure {
    /// A figure of which less is better.
    pub fn cost(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self {
            name,
            value,
            unit,
            is_rate: false,
        }
    }

    /// A figure of which more is better.
    pub fn rate(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self {
            is_rate: true,
            ..Self::cost(name, value, unit)
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = match self.value.abs() {
            0.0 | 100.0.. => 0,
            10.0.. => 1,
            _ => 2,
        };
        write!(f, "{:.decimals$} {}", self.value, self.unit)
    }
}

/// What tapline must reach against another contender.
#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times as fast.
    Faster(f64),
    /// At most this many times the cost.
    CostsAtMost(f64),
    /// The ratio is for information.
    None,
}

impl Bench {
    /// Adds a line that holds `ours` against `other`, which has the same unit.
    pub fn compare(&mut self, what: &str, ours: &Figure, other: &Figure, target: Target) {
        if other.value.is_nan() {
            return self.note(what, ours);
        }
        let cost = if ours.is_rate {
            other.value / ours.value
        } else {
            ours.value / other.value
        };
        let speed = format!("{:.2}x speed", cost.recip());
        let (ratio, target, met) = match target {
            Target::Faster(times) => (speed, format!(">= {times}x"), Some(cost * times <= 1.0)),
            Target::CostsAtMost(times) => (
                format!("{cost:.2}x cost"),
                format!("<= {}x", (times * 100.0).round() / 100.0),
                Some(cost <= times),
            ),
            Target::None => (speed, String::new(), None),
        };
        let against = format!("{} {other}", other.name);
        let verdict = met.map_or("", verdict);
        self.add([what, &ours.to_string(), &against, &ratio, &target, verdict]);
    }

    /// Adds a line for a figure that may not exceed `limit`, in its own unit.
    pub fn at_most(&mut self, what: &str, ours: &Figure, limit: f64) {
        let target = format!("<= {limit}");
        let verdict = verdict(ours.value <= limit);
        self.add([what, &ours.to_string(), "", "", &target, verdict]);
    }

    /// Adds a line for a figure that has no target.
    pub fn note(&mut self, what: &str, ours: &Figure) {
        self.add([what, &ours.to_string(), "", "", "", ""]);
    }

    fn add(&mut self, cells: [&str; 6]) {
        self.lines.push(line(cells));
    }

    /// Prints the table, or adds to the file `BENCH_TABLE`, where several programs share one.
    pub fn finish(self) {
        let heading = line(["", "tapline", "against", "ratio", "target", ""]);
        let lines = self.lines.concat();
        let Some(path) = std::env::var_os("BENCH_TABLE") else {
            return print!("\n{heading}{lines}");
        };
        let file = OpenOptions::new().create(true).append(true).open(path);
        let mut file = file.expect("open BENCH_TABLE");
        let is_first = file.metadata().expect("stat BENCH_TABLE").len() == 0;
        let heading = if is_first { &heading } else { "" };
        write!(file, "{heading}{lines}").expect("write BENCH_TABLE");
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "SHORT" }
}

fn line([what, ours, against, ratio, target, verdict]: [&str; 6]) -> String {
    let line = format!("{what:<44} {ours:>14}  {against:>28}  {ratio:>12}  {target:<8} {verdict}");
    format!("{}\n", line.trim_end())
}
