//! Puts the figures into the status, from memory.

use std::collections::{HashMap, HashSet};

use tapline_consumer::Request;
use tapline_consumer::selection::Selection;
use tapline_consumer::source::Health;
use tapline_consumer::statistics::Statistics;

use super::host::View;
use super::interval::History;
use super::{Gauges, Plan, Reading, Readings};
use crate::config::Key;
use crate::status::{
    Capture, HostFigures, HostState, HostStatus, Level, RequestStatus, Status, TableFigures,
};
use crate::supervisor::lock;

/// What is known of one consumer.
struct Known<'a> {
    totals: &'a Statistics,
    /// A table's place in the totals, by its request and name.
    places: HashMap<(&'a str, &'a str), usize>,
    reading: &'a Reading,
    history: History,
}

impl Gauges {
    /// Also says that not all is well, where a figure tells so.
    pub fn fill(&self, status: &mut Status) {
        let plan = lock(&self.shared.plan).clone();
        let readings = lock(&self.shared.readings).clone();
        let totals = plan.consumers.iter();
        let totals = Vec::from_iter(totals.map(|(key, it)| (key, it.progress.statistics())));
        let unread = Reading::default();
        let known = totals.iter().map(|(key, totals)| {
            let measured = readings.consumers.get(key);
            let places = totals.tables.iter().map(|it| (&*it.request, &*it.table));
            let known = Known {
                totals,
                places: places.zip(0..).collect(),
                reading: measured.map_or(&unread, |it| &it.0),
                history: measured.map_or_else(|| History::new(totals.clone()), |it| it.1.clone()),
            };
            ((&*key.source, &*key.target), known)
        });
        let known: HashMap<_, _> = known.collect();

        for consumer in &mut status.consumers {
            if let Some(it) = known.get(&(&*consumer.source, &*consumer.target)) {
                consumer.figures = it.history.consumer(it.totals, it.reading.lag.rows);
                (consumer.figures.lag, consumer.figures.stuck) = (it.reading.lag, it.reading.stuck);
                (consumer.messages).extend(it.reading.stuck.map(|stage| stage.trouble().into()));
                status.well &= it.reading.stuck.is_none();
            }
        }
        for host in &mut status.hosts {
            fill_host(host, &plan, &readings);
            let is_used = plan.consumers.keys().any(|key| key.source == host.name);
            status.well &= host.state == HostState::Active || !is_used;
        }
        for request in &mut status.requests {
            let route = plan.config.requests.get(&request.name);
            if let Some((route, host)) = route.zip(plan.hosts.get(&request.source)) {
                fill_request(request, &route.request, &host.view(), &known);
                status.well &= matches!(request.capture, Capture::Enabled | Capture::Unknown);
            }
        }
        status.monitor = readings.monitor.clone();
        status.well &= status.monitor.level <= Level::Normal && status.monitor.error.is_none();
        status.messages.extend(status.monitor.trouble());
    }
}

fn fill_host(host: &mut HostStatus, plan: &Plan, readings: &Readings) {
    let Some(watch) = plan.hosts.get(&host.name) else {
        return;
    };
    let view = watch.view();
    let is_its = |key: &Key| key.source == host.name;
    let mut consumers = plan.consumers.iter().filter(|(key, _)| is_its(key));
    let mut health = match (view.silence(plan.config.monitor.stall_after()), view.health) {
        (Some(silence), _) => silence,
        // A consumer that has just started capture knows better.
        _ if !view.has_opened && consumers.any(|(_, it)| it.progress.pulse().is_connected) => {
            Health::Active
        }
        (_, health) => health.unwrap_or(Health::Inactive("it has not answered yet".into())),
    };
    // A consumer may have met what no look shows, such as damage.
    if health == Health::Active && host.state == HostState::Error {
        health = Health::Error(host.messages.join("; "));
    }
    let reason;
    (host.state, reason) = match health {
        Health::Active => (HostState::Active, None),
        Health::Inactive(reason) => (HostState::Inactive, Some(reason)),
        Health::Error(reason) => (HostState::Error, Some(reason)),
    };
    host.messages = Vec::from_iter(reason);
    host.figures = HostFigures {
        backlog: readings
            .backlogs
            .get(&host.name)
            .copied()
            .unwrap_or_default(),
        retained_wal_bytes: view.retained_wal_bytes,
        throttled: watch.is_throttled(),
    };
}

fn fill_request(
    status: &mut RequestStatus,
    request: &Request,
    host: &View,
    known: &HashMap<(&str, &str), Known<'_>>,
) {
    let (selection, mut disabled, mut has_enabled) =
        (Selection::new(&request.tables), HashSet::new(), false);
    for (table, is_enabled) in host.tables.iter().flat_map(|tables| tables.iter()) {
        match is_enabled {
            true => has_enabled = has_enabled || selection.includes(&table.name),
            false if selection.includes(&table.name) => _ = disabled.insert(&*table.name),
            false => {}
        }
    }
    status.capture = match (&host.tables, disabled.is_empty(), has_enabled) {
        (None, ..) => Capture::Unknown,
        (_, true, _) => Capture::Enabled,
        (_, false, true) => Capture::PartiallyEnabled,
        (_, false, false) => Capture::Disabled,
    };
    for table in &mut status.tables {
        let Some(it) = known.get(&(&*status.source, &*table.target)) else {
            continue;
        };
        let name = &*table.source_table;
        let place = it.places.get(&(&*request.name, name)).copied();
        let tables = it.reading.requests.get(&request.name);
        let waiting = tables
            .and_then(|tables| tables.get(name))
            .copied()
            .unwrap_or_default();
        table.figures = TableFigures {
            captured: !disabled.contains(name),
            queue_depth: waiting.rows,
            lag_seconds: waiting.seconds,
            work: (it.history).figures(it.totals, |totals| Some(totals.tables.get(place?)?.work)),
        };
    }
}
