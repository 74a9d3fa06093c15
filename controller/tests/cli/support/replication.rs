//! `tapline replicate`, following in the background.

use std::process::Command;

use serde_json::Value;

use super::{COPY, Process, Ran, SHOP, Scratch, eventually};

pub struct Replication(pub Process);

/// What `replicate --json` printed.
#[derive(Debug, Default)]
pub struct Events(pub Vec<Value>);

impl Replication {
    pub fn command(scratch: &Scratch, source: &str) -> Command {
        scratch.tapline_command(&format!("replicate {source} sqlite:{COPY} --json"))
    }

    /// From `shop.db` to `copy.db`. Returns once it has caught up.
    #[track_caller]
    pub fn start(scratch: &Scratch) -> Self {
        Self::start_from(scratch, &format!("sqlite:{SHOP}"))
    }

    #[track_caller]
    pub fn start_from(scratch: &Scratch, source: &str) -> Self {
        let mut process = Process::start(&mut Self::command(scratch, source));
        process.wait_for_output("caught_up");
        Self(process)
    }

    /// Fails at once if it ends.
    #[track_caller]
    pub fn wait_until(&mut self, mut condition: impl FnMut() -> Result<(), String>) {
        eventually(|| {
            self.0.assert_running();
            condition().map_err(|why| format!("{why}\n{}", self.0.stdout()))
        });
    }

    #[track_caller]
    pub fn stop(mut self) -> Events {
        self.0.signal("TERM");
        Events::of(&self.0.wait().succeeded())
    }
}

impl Events {
    pub fn of(ran: &Ran) -> Self {
        Self(ran.json_lines())
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |event| event["event"] == name)
    }

    /// The tables whose load began, for whatever reason.
    pub fn loads(&self) -> Vec<&str> {
        self.named("loading")
            .map(|event| event["table"].as_str().unwrap())
            .collect()
    }

    /// Why tables were loaded, but for the first load of each.
    pub fn reloads(&self) -> Vec<&str> {
        let reasons = self
            .named("loading")
            .map(|event| event["reason"].as_str().unwrap());
        reasons.filter(|&reason| reason != "new").collect()
    }

    #[track_caller]
    pub fn assert_no_reload(&self) {
        let loads = self.loads();
        let is_repeated = |(place, table)| loads[..place].contains(table);
        let reloaded = !self.reloads().is_empty() || loads.iter().enumerate().any(is_repeated);
        assert!(
            !reloaded && self.named("gap").count() == 0,
            "it reloaded: {self:#?}"
        );
    }

    #[track_caller]
    pub fn assert_no_load(&self) {
        self.assert_no_reload();
        assert!(self.loads().is_empty(), "it loaded: {self:#?}");
    }

    /// One of the closing totals.
    pub fn counter(&self, name: &str) -> u64 {
        self.0.last().unwrap()["counters"][name].as_u64().unwrap()
    }
}
