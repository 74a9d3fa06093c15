//! One consumer for a source and a target, started again whenever it fails.
//!
//! Each runs on threads of its own, so one that fails or stalls holds up no other.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tapline_consumer::{
    ErrorKind, Event, Options, Outcome, Progress, Request, SourceUrl, Stop, TargetUrl, replicate,
};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::config::{Job, Key};
use crate::failure::{Failure, Kind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Consumer {
    pub key: Key,
    pub source: SourceUrl,
    pub target: TargetUrl,
    /// It lasts through restarts.
    pub progress: Progress,
    pub started: SystemTime,
    options: Mutex<Options>,
    condition: Arc<Mutex<Condition>>,
    supervision: Mutex<Option<(Stop, JoinHandle<()>)>>,
    retry: Notify,
}

#[derive(Clone, Default)]
pub struct Condition {
    /// Why it last ended, until it has shown that it is past that.
    pub failure: Option<Failure>,
    pub failures: u64,
    pub restarts: u64,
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
            started: SystemTime::now(),
            options: Mutex::new(Options {
                requests: job.requests.clone(),
                parallel: job.target.parallel,
                ..options
            }),
            condition,
            supervision: Mutex::default(),
            retry: Notify::new(),
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        Vec::new()
    }

    pub fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    /// Runs it until it ends. A panic is one more failure.
    pub async fn run(self: &Arc<Self>, stop: &Stop) -> Result<Outcome> {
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

    /// Keeps it running until [`Self::halt`]. If it waits to be started again, the wait ends.
    pub fn supervise(self: &Arc<Self>) {
        let mut supervision = lock(&self.supervision);
        if supervision.is_some() {
            return self.retry.notify_waiters();
        }
        let stop = Stop::default();
        *supervision = Some((stop.clone(), tokio::spawn(self.clone().keep_running(stop))));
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

    async fn keep_running(self: Arc<Self>, stop: Stop) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(failure) = self.run(&stop).await else {
                return;
            };
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            let _ = ErrorKind::Io;
            lock(&self.condition).failure = Some(failure);
            tokio::select! {
                () = tokio::time::sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
                () = self.retry.notified() => pause = FIRST_PAUSE,
                () = stop.requested() => return,
            }
            lock(&self.condition).restarts += 1;
        }
    }
}

/// What is behind these locks is whole at every step, so a panic elsewhere does it no harm.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
