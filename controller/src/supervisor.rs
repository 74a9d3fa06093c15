//! One consumer for a source and a target, started again whenever it fails.
//!
//! Each runs on threads of its own, so one that fails or stalls holds up no other.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tapline_consumer::{
    ErrorKind, Event, Link, Options, Outcome, Progress, Request, SourceUrl, Steering, Stop,
    TableReport, TargetUrl, replicate,
};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::config::{Job, Key};
use crate::console::shell_word;
use crate::failure::{Failure, Kind, Result};
use crate::signals::blocking;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// One that has stayed connected this long is past its last failure.
const PROOF_TIME: Duration = Duration::from_secs(2);
/// How long a command waits to see a consumer connect.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// A wait that is shorter, as for a lock, is no outage.
pub const BRIEF_WAIT: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
const PROD_INTERVAL: Duration = Duration::from_millis(100);

pub struct Consumer {
    pub key: Key,
    pub source: SourceUrl,
    pub target: TargetUrl,
    /// These two last through restarts.
    pub progress: Progress,
    pub steering: Steering,
    pub started: SystemTime,
    options: Mutex<Options>,
    obstacle: Option<String>,
    condition: Arc<Mutex<Condition>>,
    /// Its tables by the last deploy, until it reports them itself.
    expected: Mutex<Vec<TableReport>>,
    supervision: Mutex<Option<(Stop, JoinHandle<()>)>>,
    retry: Notify,
}

#[derive(Clone, Default)]
pub struct Condition {
    /// Why it last ended, until it has shown that it is past that.
    pub failure: Option<Failure>,
    pub failures: u64,
    pub restarts: u64,
    /// The requests that are stopped.
    pub stopped: Vec<String>,
    /// Whether the targets are stopped.
    pub is_held: bool,
}

impl Consumer {
    /// `options` gives what the job does not. `listener` must not block.
    pub fn new(
        key: Key,
        job: Job,
        options: Options,
        listener: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let condition = Arc::<Mutex<Condition>>::default();
        let its_condition = condition.clone();
        let progress = Progress::new(move |event| {
            if *event == Event::CaughtUp {
                lock(&its_condition).failure = None;
            }
            listener(event);
        });
        Arc::new(Self {
            key,
            source: job.source,
            target: job.target.url,
            progress,
            steering: options.steering.clone(),
            started: SystemTime::now(),
            options: Mutex::new(Options {
                requests: job.requests,
                parallel: job.target.parallel,
                ..options
            }),
            obstacle: job.obstacle,
            condition,
            expected: Mutex::default(),
            supervision: Mutex::default(),
            retry: Notify::new(),
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        lock(&self.options).requests.clone()
    }

    pub fn request_names(&self) -> Vec<String> {
        let requests = &lock(&self.options).requests;
        requests.iter().map(|it| it.name.clone()).collect()
    }

    pub fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    /// Also those that it has not got round to, as while its target is down.
    pub fn tables(&self) -> Vec<TableReport> {
        let (mut tables, names) = (self.progress.tables(), self.request_names());
        tables.retain(|table| names.contains(&table.request));
        let mut expected = lock(&self.expected);
        let reported = |name: &String| tables.binary_search_by(|it| it.request.cmp(name)).is_ok();
        expected.retain(|table| !reported(&table.request));
        tables.extend(expected.iter().cloned());
        tables
    }

    pub fn expect(&self, tables: Vec<TableReport>) {
        *lock(&self.expected) = tables;
    }

    /// Runs it until it ends. A panic is one more failure.
    pub async fn run(self: &Arc<Self>, stop: &Stop) -> Result<Outcome> {
        if let Some(obstacle) = &self.obstacle {
            return Err(Failure::invalid(obstacle));
        }
        let (this, stop, options) = (self.clone(), stop.clone(), lock(&self.options).clone());
        let run = tokio::spawn(async move {
            replicate(&this.source, &this.target, &options, &this.progress, &stop).await
        });
        match run.await {
            Ok(outcome) => Ok(outcome?),
            // The panic's own message, which may quote a value, is on standard error only.
            Err(_) => Err(Failure::new(Kind::Internal, "the consumer has panicked")
                .with_next_step(
                    "report it, with what it printed; nothing is lost or applied twice",
                )),
        }
    }

    /// Keeps it running until [`Self::halt`].
    pub fn supervise(self: &Arc<Self>) {
        lock(&self.condition).is_held = false;
        lock(&self.supervision).get_or_insert_with(|| {
            let stop = Stop::default();
            (stop.clone(), tokio::spawn(self.clone().keep_running(stop)))
        });
    }

    pub async fn hold(&self) {
        self.halt().await;
        lock(&self.condition).is_held = true;
    }

    /// Ends it. The future is ready when it has let go of its target.
    pub fn halt(&self) -> impl Future<Output = ()> + use<> {
        let supervision = lock(&self.supervision).take();
        let task = supervision.map(|(stop, task)| {
            stop.request();
            task
        });
        async {
            if let Some(task) = task {
                let _ = task.await;
            }
        }
    }

    /// Gives it an order. If it is waiting to be started again, that wait ends.
    pub async fn steer<T: Send + 'static>(
        &self,
        order: impl FnOnce(&Steering) -> tapline_consumer::Result<T> + Send + 'static,
    ) -> Result<T> {
        let steering = self.steering.clone();
        let mut done = pin!(blocking(move || order(&steering)));
        loop {
            tokio::select! {
                done = &mut done => return done.map_err(|error| Failure::from(error).of(&self.key)),
                () = sleep(PROD_INTERVAL) => self.retry.notify_waiters(),
            }
        }
    }

    pub async fn set_requests(&self, requests: Vec<Request>) -> Result<()> {
        if lock(&self.options).requests == requests {
            return Ok(());
        }
        lock(&self.options).requests = requests.clone();
        self.steer(move |it| it.set_requests(&requests)).await
    }

    pub async fn set_stopped(&self, stopped: Vec<String>) -> Result<()> {
        if std::mem::replace(&mut lock(&self.condition).stopped, stopped.clone()) == stopped {
            return Ok(());
        }
        self.steer(move |it| it.set_stopped(&stopped)).await
    }

    /// Waits until it works, or has shown that it does not. One that has failed gets another try.
    pub async fn outcome(&self) -> Result<()> {
        let (began, failures) = (Instant::now(), self.condition().failures);
        loop {
            let (condition, link) = (self.condition(), self.progress.link());
            let waited = began.elapsed();
            let failure = match (condition.failure, link) {
                (Some(failure), _) if condition.failures > failures => failure,
                (None, Link::Up) => return Ok(()),
                (_, Link::Waiting { reason, .. }) if waited > BRIEF_WAIT * 3 => {
                    Failure::unavailable(reason).with_next_step("mend that; it goes on by itself")
                }
                _ if waited > START_PATIENCE => Failure::unavailable("it has not connected yet")
                    .with_next_step("tapline status --watch"),
                _ => {
                    self.retry.notify_waiters();
                    sleep(LOOK_INTERVAL).await;
                    continue;
                }
            };
            return Err(failure.of(&self.key));
        }
    }

    async fn keep_running(self: Arc<Self>, stop: Stop) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let mut run = pin!(self.run(&stop));
            let ended = tokio::select! {
                ended = &mut run => ended,
                () = self.recovery() => run.await,
            };
            let Err(failure) = ended else {
                return;
            };
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            self.note(failure);
            tokio::select! {
                () = sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
                () = self.retry.notified() => {}
                () = stop.requested() => return,
            }
            lock(&self.condition).restarts += 1;
        }
    }

    fn note(&self, mut failure: Failure) {
        let is_it = |it: &TableReport| {
            failure
                .table
                .iter()
                .any(|name| it.target_tables.contains(name))
        };
        if failure.kind == Kind::Consumer(ErrorKind::RowMissing)
            && let Some(table) = self.tables().into_iter().find(is_it)
        {
            let [request, table, target] =
                [&table.request, &table.source_table, &self.key.target].map(shell_word);
            failure = failure.with_next_step(format!(
                "tapline verify --request {request} --repair, or tapline reload {request} {table} \
                 --target {target}"
            ));
        }
        let mut condition = lock(&self.condition);
        condition.failure = Some(failure.for_controller(&self.key));
        condition.failures += 1;
    }

    /// The failure stands meanwhile, so that one which comes at every start is one alert.
    async fn recovery(&self) {
        while lock(&self.condition).failure.is_some() {
            sleep(PROD_INTERVAL).await;
            if self.progress.link() == Link::Up {
                sleep(PROOF_TIME).await;
                lock(&self.condition).failure = None;
            }
        }
    }
}

/// Does something to all at once, so that a slow one holds up no other.
pub async fn each<T, F>(
    consumers: impl IntoIterator<Item = Arc<Consumer>>,
    work: impl Fn(Arc<Consumer>) -> F,
) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    let tasks = Vec::from_iter(consumers.into_iter().map(|it| tokio::spawn(work(it))));
    let mut results = Vec::new();
    for task in tasks {
        let ended = task.await;
        results.push(ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
    }
    results
}

/// What is behind these locks is whole at every step, so a panic elsewhere does it no harm.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tapline_consumer::source::sqlite::open_captured;

    use super::*;
    use crate::config::Target;

    #[tokio::test]
    async fn a_consumer_that_panics_is_started_again() {
        let folder = tempfile::tempdir().unwrap();
        let [shop, copy] = ["shop.db", "copy.db"].map(|name| folder.path().join(name));
        let sql = "CREATE TABLE item(id INTEGER PRIMARY KEY); INSERT INTO item VALUES (7)";
        let source = open_captured(&shop).unwrap();
        source.execute_batch(sql).unwrap();
        let enable = "SELECT tapline_enable()";
        source.query_row(enable, [], |_| Ok(())).unwrap();
        let job = Job {
            source: SourceUrl::Sqlite(shop),
            target: Target {
                url: TargetUrl::Sqlite(copy.clone()),
                parallel: None,
            },
            requests: vec![Request::default()],
            obstacle: None,
        };
        let (has_panicked, caught_up) = (AtomicBool::new(false), Stop::default());
        let its_end = caught_up.clone();
        // The listener runs on the consumer's own threads.
        let consumer = Consumer::new(Key::default(), job, Options::default(), move |event| {
            assert!(has_panicked.swap(true, Ordering::Relaxed), "on purpose");
            if *event == Event::CaughtUp {
                its_end.request();
            }
        });
        consumer.supervise();
        let patience = Duration::from_secs(120);
        let waited = tokio::time::timeout(patience, caught_up.requested()).await;
        consumer.halt().await;

        let condition = consumer.condition();
        assert!(
            waited.is_ok() && condition.failure.is_none(),
            "{:?}",
            condition.failure
        );
        assert_eq!(condition.restarts, 1);
        let copy = rusqlite::Connection::open(copy).unwrap();
        assert_eq!(
            copy.query_row("SELECT id FROM item", [], |row| row.get(0)),
            Ok(7)
        );
    }
}
