//! Alerts. Each receiver has a bounded queue and a task of its own, so a slow one stalls nothing.

mod delivery;
mod process_group;
mod queue;

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::config::alerts::Receiver;
pub use crate::config::alerts::Severity;
use crate::console::{Console, counted, timestamp};
use delivery::Destination;
use queue::{Next, Queue};

/// How many the status shows.
const RECENT_ALERTS: usize = 50;
const FLUSH_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    State,
    Monitor,
    /// Something that a consumer met, such as a transaction that it set aside.
    Event,
    /// Other alerts did not reach a receiver.
    Undelivered,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Alert {
    pub time: String,
    pub severity: Severity,
    pub kind: Kind,
    /// Complete in itself: the log shows nothing else.
    pub message: String,
    pub source: Option<String>,
    pub target: Option<String>,
    pub request: Option<String>,
    pub table: Option<String>,
    pub state: Option<String>,
    pub previous_state: Option<String>,
}

impl Alert {
    pub fn new(severity: Severity, kind: Kind, message: impl Into<String>) -> Self {
        Self {
            time: timestamp(SystemTime::now()),
            severity,
            kind,
            message: message.into(),
            source: None,
            target: None,
            request: None,
            table: None,
            state: None,
            previous_state: None,
        }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Info => "INFO",
            Severity::Warning => "WARNING",
            Severity::Severe => "SEVERE",
        };
        write!(out, "{} {severity} {}", self.time, self.message)
    }
}

#[derive(Clone)]
pub struct Alerts(Arc<Shared>);

struct Shared {
    console: Console,
    runtime: Handle,
    routes: Mutex<Vec<Route>>,
    recent: Mutex<VecDeque<Alert>>,
    undelivered: AtomicU64,
}

struct Route {
    receiver: Receiver,
    queue: Arc<Queue>,
    courier: JoinHandle<()>,
}

impl Alerts {
    /// They go to the log until [`Self::set_receivers`] says more.
    pub fn new(console: Console) -> Self {
        let alerts = Self(Arc::new(Shared {
            console,
            runtime: Handle::current(),
            routes: Mutex::default(),
            recent: Mutex::default(),
            undelivered: AtomicU64::default(),
        }));
        alerts.set_receivers(&[]);
        alerts
    }

    /// A receiver that is left out still gets what is queued for it.
    pub fn set_receivers(&self, receivers: &[Receiver]) {
        let log = (!receivers.iter().any(Receiver::is_log)).then(Receiver::log);
        let mut routes = self.0.routes.lock().unwrap();
        let mut old = std::mem::take(&mut *routes);
        for receiver in log.iter().chain(receivers) {
            let kept = old.iter().position(|route| route.receiver == *receiver);
            routes.push(match kept {
                Some(place) => old.swap_remove(place),
                None => self.open_route(receiver),
            });
        }
        old.iter().for_each(|route| route.queue.close());
    }

    /// Never blocks, and may be called on any thread.
    pub fn raise(&self, alert: Alert) {
        self.send(alert, |_| true);
    }

    /// The newest first.
    pub fn recent(&self) -> Vec<Alert> {
        self.0.recent.lock().unwrap().iter().cloned().collect()
    }

    /// How many a receiver has missed, because it failed or its queue was full.
    pub fn undelivered(&self) -> u64 {
        self.0.undelivered.load(Ordering::Relaxed)
    }

    /// Gives the receivers a last moment, before the process ends.
    pub async fn flush(&self) {
        let deadline = tokio::time::Instant::now() + FLUSH_TIME;
        let routes = std::mem::take(&mut *self.0.routes.lock().unwrap());
        routes.iter().for_each(|route| route.queue.close());
        for mut route in routes {
            let ended = tokio::time::timeout_at(deadline, &mut route.courier).await;
            // A log that is stuck cannot be told so.
            if ended.is_err() && !route.receiver.is_log() {
                // This ends its command too.
                route.courier.abort();
                let _ = route.courier.await;
                let missed = counted(route.queue.len() as u64 + 1, "alert");
                let receiver = route.receiver;
                let warning = format!("the controller is ending, and {receiver} misses {missed}");
                self.0.console.warn(warning);
            }
        }
    }

    fn send(&self, alert: Alert, is_for: impl Fn(&Receiver) -> bool) {
        let mut recent = self.0.recent.lock().unwrap();
        recent.truncate(RECENT_ALERTS - 1);
        recent.push_front(alert.clone());
        let alert = Arc::new(alert);
        let mut overflowed = Vec::new();
        for route in &*self.0.routes.lock().unwrap() {
            if is_for(&route.receiver) && alert.severity >= route.receiver.severity {
                let dropped = route.queue.push(alert.clone());
                let counted = u64::from(dropped > 0);
                self.0.undelivered.fetch_add(counted, Ordering::Relaxed);
                overflowed.extend((dropped == 1).then(|| route.receiver.to_string()));
            }
        }
        drop(recent);
        for receiver in overflowed {
            self.complain(format!(
                "{receiver} is too slow: its queue is full, and its least severe alerts are being dropped"
            ));
        }
    }

    /// Only to the log, since trouble with one receiver must not breed more.
    fn complain(&self, message: String) {
        let alert = Alert::new(Severity::Warning, Kind::Undelivered, message);
        self.send(alert, Receiver::is_log);
    }

    fn open_route(&self, receiver: &Receiver) -> Route {
        let queue = Arc::new(Queue::default());
        let destination = Destination::new(receiver.clone(), self.0.console.clone());
        let courier = self.clone().carry(queue.clone(), destination);
        Route {
            receiver: receiver.clone(),
            queue,
            courier: self.0.runtime.spawn(courier),
        }
    }

    async fn carry(self, queue: Arc<Queue>, mut destination: Destination) {
        while let Some(next) = queue.next().await {
            let alert = match next {
                Next::Alert(alert) => alert,
                Next::Dropped(count) => {
                    let (receiver, dropped) = (&destination.receiver, counted(count, "alert"));
                    let message = format!("dropped {dropped} for {receiver}, whose queue was full");
                    if !receiver.is_log() {
                        self.complain(message.clone());
                    }
                    Arc::new(Alert::new(Severity::Warning, Kind::Undelivered, message))
                }
            };
            if let Err(cause) = destination.deliver(&alert).await {
                self.0.undelivered.fetch_add(1, Ordering::Relaxed);
                let receiver = &destination.receiver;
                if !receiver.is_log() {
                    self.complain(format!(
                        "{receiver} missed the alert of {}: {cause}",
                        alert.time
                    ));
                }
            }
        }
    }
}
