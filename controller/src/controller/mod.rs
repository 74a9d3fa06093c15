//! The controller: the deployed configuration, its consumers, and the commands that act on them.
//!
//! A command saves what the operator wants, and then brings the consumers into line with that. A
//! start of the controller does only the second, so a crash in between loses nothing.

mod activate;
mod beginning;
mod capture;
mod deploy;
mod gather;
mod operate;
mod queue;
mod rollback;
mod store;
mod tidy;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tapline_consumer::Stop;
use tokio::sync::Notify;

use crate::alert::Alerts;
use crate::config::{self, Config, Key};
use crate::console::cited;
use crate::failure::{Failure, Kind, Result};
use crate::gauge::Gauges;
use crate::protocol::{Command, Origin, Reply};
use crate::signals::blocking;
use crate::status::Status;
use crate::supervisor::{Consumer, each, lock};
use capture::Disabling;
pub use store::Saved;
use store::Store;

/// How long a command waits for the one before it.
const TURN_PATIENCE: Duration = Duration::from_secs(30);
const TURN_INTERVAL: Duration = Duration::from_millis(200);

/// Clones share it.
#[derive(Clone)]
pub struct Controller(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Where relative paths start.
    folder: PathBuf,
    store: Store,
    alerts: Alerts,
    gauges: Gauges,
    started: SystemTime,
    stop: Stop,
    active: Mutex<Arc<Active>>,
    /// Commands take turns.
    turn: tokio::sync::Mutex<()>,
    /// A deploy that waits for a drain should give up its turn.
    overruled: Notify,
    /// Some state may have changed.
    stirred: Arc<Notify>,
}

/// What runs. It is replaced whole, so that the status never waits for a command.
#[derive(Clone, Default)]
struct Active {
    saved: Arc<Saved>,
    config: Option<Arc<Config>>,
    consumers: BTreeMap<Key, Arc<Consumer>>,
    /// Why the last deploy failed, until one succeeds.
    deploy_failure: Option<Failure>,
}

impl Controller {
    /// Takes the state folder of the configuration at `path`. Nothing runs yet.
    pub fn open(path: &Path, alerts: Alerts, stop: &Stop) -> Result<Self> {
        let store = Store::open(config::state_folder(path))?;
        let active = Active {
            saved: Arc::new(Saved::read(&store.folder)?),
            ..Active::default()
        };
        Ok(Self(Arc::new(Shared {
            path: config::real_path(path),
            folder: config::folder(path),
            store,
            gauges: Gauges::start(alerts.clone()),
            alerts,
            started: SystemTime::now(),
            stop: stop.clone(),
            active: Mutex::new(Arc::new(active)),
            turn: Default::default(),
            overruled: Notify::new(),
            stirred: Arc::default(),
        })))
    }

    /// Watches over the consumers until the stop, and then ends them.
    pub async fn run(&self) {
        tokio::select! {
            () = self.watch() => {}
            () = self.keep_tidy() => {}
            () = self.0.stop.requested() => {}
        }
        each(self.consumers(), |consumer| consumer.halt()).await;
    }

    pub fn state_folder(&self) -> &Path {
        &self.0.store.folder
    }

    pub fn alerts(&self) -> &Alerts {
        &self.0.alerts
    }

    fn gauges(&self) -> &Gauges {
        &self.0.gauges
    }

    fn active(&self) -> Arc<Active> {
        lock(&self.0.active).clone()
    }

    fn config(&self) -> Option<Arc<Config>> {
        self.active().config.clone()
    }

    fn consumers(&self) -> Vec<Arc<Consumer>> {
        self.active().consumers.values().cloned().collect()
    }

    /// From memory: it asks no database.
    pub fn status(&self) -> Status {
        let mut status = gather::gather(self);
        self.0.gauges.fill(&mut status);
        status
    }

    /// The command runs to its end also if the caller goes away, unless it disables capture.
    pub async fn execute(&self, command: Command, origin: Origin) -> Result<Reply> {
        let ends_with_caller = matches!(command, Command::CaptureDisable { .. });
        let work = self.clone().carry_out(command, origin);
        if ends_with_caller {
            return work.await;
        }
        let done = tokio::spawn(work).await;
        done.unwrap_or_else(|_| {
            Err(Failure::new(Kind::Internal, "the command has panicked")
                .with_next_step("see the status, and report it with the controller's log"))
        })
    }

    async fn carry_out(self, command: Command, origin: Origin) -> Result<Reply> {
        let _turn = match command.takes_turn() {
            true => Some(self.turn(&command).await?),
            false => None,
        };
        match command {
            Command::Compare { config } => self.compare(config, origin),
            Command::Validate { config } => self.validate(config, origin).await,
            Command::Deploy {
                config,
                dry_run: true,
                ..
            } => self.rehearse(config, origin).await,
            Command::Deploy {
                config,
                drain_timeout,
                ..
            } => self.deploy(config, origin, drain_timeout).await,
            Command::Start(scope) => self.start(scope).await,
            Command::Stop(scope) => self.stop(scope).await,
            Command::Reload {
                request,
                tables,
                target,
            } => self.reload(&request, tables, target).await,
            Command::ReloadSource { source, target } => self.reload_source(&source, target).await,
            Command::QueueDelete {
                request,
                target,
                confirmed,
            } => self.delete_queue(&request, target, confirmed).await,
            Command::CaptureEnable { request, tables } => {
                self.enable_capture(request, tables).await
            }
            Command::CaptureDisable {
                request,
                tables,
                drain_timeout,
                force,
            } => {
                let disabling = Disabling {
                    request,
                    patterns: tables,
                    drain_timeout: drain_timeout.duration(),
                    force,
                };
                self.disable_capture(disabling).await
            }
        }
    }

    /// A drain can take hours. It must not keep the operator from a stop, or from a better deploy.
    async fn turn(&self, command: &Command) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let is_urgent = matches!(command, Command::Stop(_) | Command::Deploy { .. });
        let mut turn = std::pin::pin!(tokio::time::timeout(TURN_PATIENCE, self.0.turn.lock()));
        let turn = loop {
            tokio::select! {
                turn = &mut turn => break turn,
                () = tokio::time::sleep(TURN_INTERVAL), if is_urgent => self.0.overruled.notify_waiters(),
            }
        };
        turn.map_err(|_| {
            Failure::unavailable("nothing was done: an earlier command is still at work")
                .with_next_step("give this one again when that has ended; it may wait for a drain")
        })
    }

    fn change(&self, change: impl FnOnce(&mut Active)) {
        change(Arc::make_mut(&mut lock(&self.0.active)));
        self.0.stirred.notify_one();
    }

    /// The change counts only once it is on disk. The caller has the turn.
    async fn save(&self, change: impl FnOnce(&mut Saved)) -> Result<()> {
        let (this, mut saved) = (self.clone(), Saved::clone(&self.active().saved));
        change(&mut saved);
        let saved = blocking(move || this.0.store.save(&mut saved).map(|()| saved)).await?;
        self.change(|active| active.saved = Arc::new(saved));
        Ok(())
    }
}

impl Active {
    fn config(&self) -> Result<&Arc<Config>> {
        let config = self.config.as_ref().filter(|it| !it.requests.is_empty());
        config.ok_or_else(|| {
            Failure::invalid("there is no active configuration").with_next_step("tapline deploy")
        })
    }

    /// Those that serve a request: all, or the one for `target`.
    fn consumers_of(&self, request: &str, target: Option<&str>) -> Result<Vec<Arc<Consumer>>> {
        let route = self.config()?.request(request)?;
        if let Some(target) = target.filter(|name| route.targets.iter().all(|it| it != name)) {
            let message = format!(
                "{request} has no target {}",
                config::shown(target),
                request = cited(request)
            );
            let known = route.targets.iter().map(String::as_str);
            return Err(Failure::invalid(message).with_next_step(config::suggestion(target, known)));
        }
        let keys = (route.keys()).filter(|key| target.is_none_or(|name| key.target == name));
        Ok(keys.map(|key| self.consumers[&key].clone()).collect())
    }
}
