//! Watches sources and consumers from outside: statistics, lag, hosts and storage.
//!
//! One thread measures all queues in the journals, where no database can make it wait. It leaves
//! its readings in memory, and the status only copies them.

mod fill;
mod host;
mod interval;
mod monitor;
mod queue;
mod round;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::alert::Alerts;
use crate::config::{Config, Key};
use crate::status::{Lag, MonitorFigures};
use crate::supervisor::{Consumer, lock};
use host::HostWatch;
use interval::History;
use queue::Reading;
use round::Rounds;

const READING_PATIENCE: Duration = Duration::from_secs(3);
const READING_INTERVAL: Duration = Duration::from_millis(5);

/// Its threads end once it is dropped.
pub struct Gauges {
    shared: Arc<Shared>,
    wake: mpsc::Sender<()>,
}

#[derive(Default)]
struct Shared {
    plan: Mutex<Arc<Plan>>,
    readings: Mutex<Arc<Readings>>,
}

/// What is watched.
#[derive(Default)]
struct Plan {
    config: Arc<Config>,
    consumers: BTreeMap<Key, Arc<Consumer>>,
    hosts: BTreeMap<String, Arc<HostWatch>>,
}

/// What the last round found.
#[derive(Default)]
struct Readings {
    consumers: BTreeMap<Key, (Arc<Reading>, History)>,
    /// By source.
    backlogs: BTreeMap<String, Lag>,
    monitor: MonitorFigures,
}

impl Gauges {
    pub fn start(alerts: Alerts) -> Self {
        let (wake, woken) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let rounds = Rounds::new(shared.clone(), alerts);
        spawn("tapline-gauge", move || rounds.run(&woken));
        Self { shared, wake }
    }

    /// Says what runs from now on. Whatever stays the same keeps its figures.
    pub fn watch(&self, config: Arc<Config>, consumers: BTreeMap<Key, Arc<Consumer>>) {
        let mut plan = lock(&self.shared.plan);
        let hosts = config.sources.iter().map(|(name, url)| {
            let known = plan
                .hosts
                .get(name)
                .filter(|host| host.url == *url)
                .cloned();
            let start = || Arc::new(HostWatch::start(url.clone()));
            (name.clone(), known.unwrap_or_else(start))
        });
        *plan = Arc::new(Plan {
            hosts: hosts.collect(),
            config,
            consumers,
        });
        let _ = self.wake.send(());
    }

    pub fn host(&self, source: &str) -> Option<Arc<HostWatch>> {
        lock(&self.shared.plan).hosts.get(source).cloned()
    }

    /// One that begins after this call, if the queue can be measured.
    pub async fn fresh_reading(&self, consumer: &Key) -> Option<Arc<Reading>> {
        let asked = Instant::now();
        let _ = self.wake.send(());
        while asked.elapsed() < READING_PATIENCE {
            tokio::time::sleep(READING_INTERVAL).await;
            if let Some(reading) = self.reading(consumer).filter(|it| it.taken > Some(asked)) {
                return Some(reading);
            }
        }
        None
    }

    pub fn reading(&self, consumer: &Key) -> Option<Arc<Reading>> {
        let readings = lock(&self.shared.readings);
        readings.consumers.get(consumer).map(|it| it.0.clone())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().name(name.to_owned());
    if let Err(error) = thread.spawn(work) {
        log::error!("cannot start the thread {name}, so figures are missing: {error}");
    }
}
