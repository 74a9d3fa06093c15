//! The measuring thread: twice a second it goes round the queues, and tells the monitor.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tapline_consumer::source::Health;

use super::interval::History;
use super::monitor::{Monitor, Stock};
use super::queue::{Limits, QueueWatch};
use super::{Plan, Reading, Readings, Shared};
use crate::alert::{Alert, Alerts, Kind, Severity};
use crate::config::Key;
use crate::status::{Lag, Stage};
use crate::supervisor::{Consumer, lock};

const PAUSE: Duration = Duration::from_millis(500);
/// While consumers apply more events than this in a round, journals are read for no longer than
/// `BRIEF_READING`, which is half a percent of a core.
const BUSY_EVENTS: u64 = 5000;
const BRIEF_READING: Duration = Duration::from_micros(2500);
const LONG_READING: Duration = Duration::from_millis(200);

pub struct Rounds {
    shared: Arc<Shared>,
    alerts: Alerts,
    plan: Arc<Plan>,
    consumers: BTreeMap<Key, Watched>,
    /// The kind of health that each source was last known to have.
    hosts: BTreeMap<String, Discriminant<Health>>,
    monitor: Monitor,
}

struct Watched {
    consumer: Arc<Consumer>,
    queue: QueueWatch,
    history: History,
    events: u64,
    stuck: Option<Stage>,
}

impl Rounds {
    pub fn new(shared: Arc<Shared>, alerts: Alerts) -> Self {
        Self {
            shared,
            monitor: Monitor::new(alerts.clone()),
            alerts,
            plan: Arc::default(),
            consumers: BTreeMap::new(),
            hosts: BTreeMap::new(),
        }
    }

    pub fn run(mut self, woken: &mpsc::Receiver<()>) {
        loop {
            self.follow_plan();
            self.report_hosts();
            let readings = self.measure();
            *lock(&self.shared.readings) = Arc::new(readings);
            let pause = match self.monitor.awaits_count() {
                true => Duration::ZERO,
                false => PAUSE,
            };
            if woken.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    fn follow_plan(&mut self) {
        let plan = lock(&self.shared.plan).clone();
        if Arc::ptr_eq(&plan, &self.plan) {
            return;
        }
        let stays = |key: &Key, watched: &mut Watched| {
            (plan.consumers.get(key)).is_some_and(|it| Arc::ptr_eq(it, &watched.consumer))
        };
        self.consumers.retain(stays);
        let jobs = plan.config.jobs();
        for (key, consumer) in &plan.consumers {
            let watched = self.consumers.entry(key.clone());
            let watched = watched.or_insert_with(|| Watched {
                consumer: consumer.clone(),
                queue: QueueWatch::new(consumer),
                history: History::new(consumer.progress.statistics()),
                events: 0,
                stuck: None,
            });
            watched.queue.set_requests(&jobs[key].requests);
        }
        self.monitor.configure(&plan.config.monitor);
        self.plan = plan;
    }

    /// A source that has never been opened is its consumers' to report, and a pause the monitor's.
    fn report_hosts(&mut self) {
        self.hosts
            .retain(|name, _| self.plan.hosts.contains_key(name));
        for (name, host) in &self.plan.hosts {
            let view = host.view();
            let is_paused = |health: &Health| {
                host.is_throttled() && view.replays_log && !matches!(health, Health::Error(_))
            };
            let health = (view.silence(self.plan.config.monitor.stall_after())).or(view.health);
            if let Some(health) = health.filter(|it| view.has_opened && !is_paused(it)) {
                let kind = discriminant(&health);
                if self
                    .hosts
                    .insert(name.clone(), kind)
                    .is_some_and(|before| before != kind)
                {
                    self.alerts.raise(host_alert(name, &health));
                }
            }
        }
    }

    fn limits(&mut self) -> Limits {
        let (mut events, mut unfinished) = (0, 0);
        for watched in self.consumers.values_mut() {
            let total = watched.consumer.progress.pulse().events;
            events += total - std::mem::replace(&mut watched.events, total);
            unfinished += watched.queue.unfinished() as u32;
        }
        let reading = match events > BUSY_EVENTS && !self.monitor.awaits_count() {
            true => BRIEF_READING,
            false => LONG_READING,
        };
        Limits {
            reading: reading / unfinished.max(1),
            stall_after: self.plan.config.monitor.stall_after(),
        }
    }

    fn measure(&mut self) -> Readings {
        let (limits, mut readings) = (self.limits(), Readings::default());
        let mut stocks = BTreeMap::new();
        for (key, watched) in &mut self.consumers {
            let Some(host) = self.plan.hosts.get(&key.source) else {
                continue;
            };
            let (consumer, view) = (&watched.consumer, host.view());
            let mut reading = watched.queue.measure(consumer, &view, limits);
            reading.stuck = reading.stuck.filter(|_| !consumer.condition().is_held);
            if std::mem::replace(&mut watched.stuck, reading.stuck) != reading.stuck {
                self.alerts.raise(stall_alert(key, &reading));
            }
            let progress = &consumer.progress;
            let rows = reading.lag.rows.max(progress.take_most_in_flight());
            let interval = self.plan.config.statistics_interval;
            (watched.history).advance(rows, interval, || progress.statistics());
            progress.set_pressed(host.is_throttled());

            let stock = stocks.entry(&key.source).or_insert_with(|| Stock {
                source: key.source.clone(),
                host: host.clone(),
                tables: BTreeMap::new(),
                is_estimate: false,
                is_known: true,
            });
            stock.include(&reading);
            let entry = (Arc::new(reading), watched.history.clone());
            readings.consumers.insert(key.clone(), entry);
        }
        let stocks = Vec::from_iter(stocks.into_values());
        for stock in &stocks {
            let backlog = Lag::of(stock.tables.values(), stock.is_estimate || !stock.is_known);
            readings.backlogs.insert(stock.source.clone(), backlog);
        }
        readings.monitor = self.monitor.attend(&stocks);
        readings
    }
}

fn host_alert(source: &str, health: &Health) -> Alert {
    let (severity, state, reason) = match health {
        Health::Active => (Severity::Info, "active", String::new()),
        Health::Inactive(reason) => (Severity::Warning, "inactive", format!(": {reason}")),
        Health::Error(reason) => (Severity::Warning, "in error", format!(": {reason}")),
    };
    Alert {
        source: Some(source.to_owned()),
        ..Alert::new(
            severity,
            Kind::Monitor,
            format!("the host of {source} is {state}{reason}"),
        )
    }
}

fn stall_alert(key: &Key, reading: &Reading) -> Alert {
    let (severity, what) = match reading.stuck {
        Some(stage) => (Severity::Warning, stage.trouble()),
        None => (Severity::Info, "no longer stuck"),
    };
    Alert {
        source: Some(key.source.clone()),
        target: Some(key.target.clone()),
        ..Alert::new(severity, Kind::Monitor, format!("{key}: {what}"))
    }
}
