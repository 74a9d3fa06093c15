//! An alert for each change of state, and for what else a consumer has to tell.

use std::collections::HashMap;
use std::time::Duration;

use tapline_consumer::{Event, Reason, TableReport};

use super::Controller;
use crate::alert::{Alert, Alerts, Kind, Severity};
use crate::config::Key;
use crate::console::cited;
use crate::failure::Failure;
use crate::state::{Standing, State};

/// For what no event tells of.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// A consumer that takes longer to connect is reported as offline.
const START_GRACE: Duration = Duration::from_secs(10);

/// What was last reported of a consumer.
#[derive(Default)]
struct Seen {
    state: Option<State>,
    cause: Option<String>,
    /// By request and table: its state, and when its last load began.
    tables: HashMap<(String, String), (State, Option<u64>)>,
}

impl Controller {
    pub(super) async fn watch(&self) {
        let mut seen = HashMap::<Key, Seen>::new();
        let mut last_own = None;
        loop {
            let active = self.active();
            let own = active.own_state();
            if own != last_own && own != Some(State::DeployFailed) {
                let now = own.map_or("the configuration is active".into(), |it| it.to_string());
                self.0.alerts.raise(alert(now, own, last_own));
            }
            last_own = own;
            seen.retain(|key, _| active.consumers.contains_key(key));
            for (key, consumer) in &active.consumers {
                let standing = Standing::of(consumer);
                let is_new = consumer
                    .started
                    .elapsed()
                    .is_ok_and(|age| age < START_GRACE);
                let seen = seen.entry(key.clone()).or_default();
                if !standing.is_starting || !is_new && seen.state.is_none() {
                    seen.update(key, standing, &self.0.alerts);
                }
            }
            drop(active);
            let _ = tokio::time::timeout(LONGEST_INTERVAL, self.0.stirred.notified()).await;
            tokio::time::sleep(SHORTEST_INTERVAL).await;
        }
    }

    pub(super) fn fail_deploy(&self, failure: &Failure) {
        let before = self.active();
        if before
            .deploy_failure
            .as_ref()
            .is_none_or(|it| it.message != failure.message)
        {
            let message = format!("{}: {failure}", State::DeployFailed);
            (self.0.alerts).raise(alert(
                message,
                Some(State::DeployFailed),
                before.own_state(),
            ));
            self.change(|active| active.deploy_failure = Some(failure.clone()));
        }
    }

    pub(super) fn listener(&self, key: Key) -> impl Fn(&Event) + Send + Sync + use<> {
        let (alerts, stirred) = (self.0.alerts.clone(), self.0.stirred.clone());
        move |event| {
            stirred.notify_one();
            let severity = match event {
                // The states tell of these.
                Event::Loading {
                    reason: Reason::New,
                    ..
                }
                | Event::Loaded { .. }
                | Event::Failed { .. }
                | Event::CaughtUp => return,
                Event::Gap { .. } => Severity::Severe,
                _ if event.is_warning() => Severity::Warning,
                _ => Severity::Info,
            };
            alerts.raise(of(
                &key,
                Alert::new(severity, Kind::Event, event.to_string()),
            ));
        }
    }
}

impl Seen {
    fn update(&mut self, key: &Key, standing: Standing, alerts: &Alerts) {
        let mut before = std::mem::take(&mut self.tables);
        let mut has_loaded = false;
        let mut of_tables = Vec::new();
        for (table, state) in standing.tables {
            let name = (table.request.clone(), table.source_table.clone());
            let (mut last, last_load) = before.remove(&name).unzip();
            let load = table.load.map(|load| load.started);
            // A small table is loaded between two looks.
            let passed = (load.is_some() && load != last_load.flatten() && !state.is_loading())
                .then_some(State::ProcessingInitialState);
            has_loaded |= passed.is_some();
            // At the controller's start, the consumer's own alert stands for its tables.
            let is_news = last.is_some() || self.state.is_some() || load.is_some();
            for next in passed.into_iter().chain([state]).filter(|_| is_news) {
                if last != Some(next) {
                    of_tables.push(of(key, of_table(&table, next, last.replace(next))));
                }
            }
            self.tables.insert(name, (state, load));
        }
        if has_loaded && standing.state.is_well() {
            self.enter(key, State::ProcessingInitialState, None, alerts);
        }
        of_tables.into_iter().for_each(|alert| alerts.raise(alert));
        self.enter(key, standing.state, standing.cause, alerts);
    }

    fn enter(&mut self, key: &Key, state: State, cause: Option<String>, alerts: &Alerts) {
        if (self.state, &self.cause) == (Some(state), &cause) {
            return;
        }
        let message = match &cause {
            Some(cause) => format!("{state}: {cause}"),
            None => state.to_string(),
        };
        alerts.raise(of(key, alert(message, Some(state), self.state)));
        (self.state, self.cause) = (Some(state), cause);
    }
}

fn alert(message: String, state: Option<State>, previous: Option<State>) -> Alert {
    let severity = match state {
        Some(State::DeployFailed | State::InitialStateFailed) => Severity::Severe,
        Some(state) if !state.is_well() => Severity::Warning,
        _ => Severity::Info,
    };
    Alert {
        state: state.map(|state| state.to_string()),
        previous_state: previous.map(|state| state.to_string()),
        ..Alert::new(severity, Kind::State, message)
    }
}

fn of_table(table: &TableReport, state: State, previous: Option<State>) -> Alert {
    let mut message = format!(
        "{} of {}: {state}",
        cited(&table.source_table),
        table.request
    );
    if let Some(last) = table
        .messages
        .last()
        .filter(|it| it.is_warning && !state.is_well())
    {
        message += &format!(": {}", last.text);
    }
    Alert {
        request: Some(table.request.clone()),
        table: Some(table.source_table.clone()),
        ..alert(message, Some(state), previous)
    }
}

fn of(key: &Key, alert: Alert) -> Alert {
    Alert {
        message: format!("{key}: {}", alert.message),
        source: Some(key.source.clone()),
        target: Some(key.target.clone()),
        ..alert
    }
}

impl super::Active {
    /// The controller's own state, where it has one.
    pub(super) fn own_state(&self) -> Option<State> {
        match (&self.deploy_failure, self.config()) {
            (Some(_), _) => Some(State::DeployFailed),
            (None, Err(_)) => Some(State::NoActiveConfiguration),
            (None, Ok(_)) => None,
        }
    }
}
