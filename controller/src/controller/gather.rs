//! Puts the status together, from memory.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tapline_consumer::{ErrorKind, Link, LoadReport, Stage, TableReport};

use super::{Active, Controller};
use crate::console::timestamp;
use crate::failure::Kind;
use crate::state::{Standing, State};
use crate::status::*;
use crate::supervisor::Consumer;

pub(super) fn gather(controller: &Controller) -> Status {
    let active = controller.active();
    let (config, saved) = (active.config.clone().unwrap_or_default(), &active.saved);
    let mut requests = BTreeMap::new();
    for (name, route) in &config.requests {
        let request = RequestStatus {
            name: name.clone(),
            kind: route.request.kind,
            source: route.source.clone(),
            targets: route.targets.clone(),
            state: State::Replicating,
            stopped: saved.stopped.contains(name),
            capture: Default::default(),
            tables: Vec::new(),
        };
        requests.insert(name, request);
    }
    let mut consumers = Vec::new();
    for (key, consumer) in &active.consumers {
        let (mut standing, failure) = (Standing::of(consumer), consumer.condition().failure);
        for (table, own_state) in std::mem::take(&mut standing.tables) {
            if let Some(request) = requests.get_mut(&table.request) {
                let is_discarded = saved.discarded(key).any(|it| *it == table.request);
                let mut table = table_status(table, &key.target, standing.shown(own_state));
                (table.messages).extend(is_discarded.then(|| DISCARDED.to_owned()));
                let is_at_fault = |name: &String| table.target_tables.contains(name);
                let fault = failure
                    .as_ref()
                    .filter(|it| it.table.iter().any(is_at_fault));
                table.messages.extend(fault.map(ToString::to_string));
                table.warned |= is_discarded || fault.is_some();
                request.tables.push(table);
            }
        }
        consumers.push(ConsumerStatus {
            source: key.source.clone(),
            target: key.target.clone(),
            target_url: consumer.target.to_string(),
            state: standing.state,
            started: timestamp(consumer.started),
            restarts: consumer.condition().restarts,
            messages: Vec::from_iter(standing.cause),
            figures: Default::default(),
        });
    }
    let mut requests = Vec::from_iter(requests.into_values());
    for request in &mut requests {
        request.state = request_state(request, &consumers);
    }
    let hosts = config.sources.iter();
    let hosts = Vec::from_iter(hosts.map(|(name, url)| host(&active, name, url.to_string())));
    let below = (consumers.iter().map(|it| it.state)).chain(requests.iter().map(|it| it.state));
    let state = (active.own_state().or(State::worst(below))).unwrap_or(State::Replicating);
    Status {
        version: VERSION,
        time: timestamp(SystemTime::now()),
        state,
        well: state.is_well() && hosts.iter().all(|host| host.state != HostState::Error),
        config: controller.0.path.display().to_string(),
        started: timestamp(controller.0.started),
        deployed: saved.deployed.clone(),
        targets_stopped: saved.targets_stopped,
        messages: messages(&active),
        monitor: Default::default(),
        hosts,
        consumers,
        requests,
        alerts: controller.alerts().recent(),
        alerts_undelivered: controller.alerts().undelivered(),
    }
}

const DISCARDED: &str = "its queue was deleted, so it needs a reload";

fn time_of(microseconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(microseconds)
}

fn messages(active: &Active) -> Vec<String> {
    let failures = active.deploy_failure.iter();
    let failures = failures.flat_map(|failure| [failure].into_iter().chain(&failure.others));
    let leftovers = active.saved.leftovers.iter();
    let leftovers = leftovers.map(|it| format!("{} has yet to forget {}", it.source, it.name));
    failures.map(ToString::to_string).chain(leftovers).collect()
}

/// A target for which it has no table yet counts with its consumer's state.
fn request_state(request: &RequestStatus, consumers: &[ConsumerStatus]) -> State {
    if request.stopped {
        return State::ReplicationOffline;
    }
    let is_bare = |consumer: &&ConsumerStatus| {
        (consumer.source == request.source && request.targets.contains(&consumer.target))
            && request.tables.iter().all(|it| it.target != consumer.target)
    };
    let bare = consumers.iter().filter(is_bare).map(|it| it.state);
    let states = request.tables.iter().map(|table| table.state).chain(bare);
    State::worst(states).unwrap_or(State::Replicating)
}

fn table_status(table: TableReport, target: &str, state: State) -> TableStatus {
    let dated =
        |it: tapline_consumer::Message| format!("{} {}", timestamp(time_of(it.time)), it.text);
    let warned = table.messages.iter().any(|it| it.is_warning);
    let mut messages = Vec::from_iter(table.messages.into_iter().map(dated));
    messages.extend((table.is_catching_up).then(|| "it is catching up with its queue".to_owned()));
    TableStatus {
        source_table: table.source_table,
        target: target.to_owned(),
        target_tables: table.target_tables,
        state,
        initial_state: table.load.map(initial_state),
        messages,
        warned,
        figures: Default::default(),
    }
}

fn initial_state(load: LoadReport) -> InitialState {
    let (started, ended) = (time_of(load.started), load.ended.map(time_of));
    let time = ended
        .unwrap_or_else(SystemTime::now)
        .duration_since(started);
    InitialState {
        started: timestamp(started),
        ended: ended.map(timestamp),
        seconds: time.unwrap_or_default().as_millis() as f64 / 1e3,
        rows: load.rows,
        estimated_rows: load.estimated_rows,
    }
}

fn host(active: &Active, name: &str, url: String) -> HostStatus {
    let consumers = || active.consumers.values().filter(|it| it.key.source == name);
    let trouble = consumers().find_map(|it| trouble_at_source(it));
    let state = match &trouble {
        Some(_) => HostState::Error,
        None if consumers().next().is_some() => HostState::Active,
        None => HostState::Inactive,
    };
    HostStatus {
        name: name.to_owned(),
        url,
        state,
        messages: Vec::from_iter(trouble),
        figures: Default::default(),
    }
}

fn trouble_at_source(consumer: &Consumer) -> Option<String> {
    use ErrorKind::{Damaged, Journal, Source};
    match (consumer.condition().failure, consumer.progress.link()) {
        (Some(it), _) if matches!(it.kind, Kind::Consumer(Source | Journal | Damaged)) => {
            Some(it.to_string())
        }
        (
            _,
            Link::Waiting {
                stage: Stage::Source | Stage::Relay | Stage::Broker,
                reason,
                ..
            },
        ) => Some(reason),
        _ => None,
    }
}
