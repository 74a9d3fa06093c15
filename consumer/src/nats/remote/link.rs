//! A visit, as the consumer has it. Once a call has been lost every call fails, so that nothing is
//! decided by an error that was taken for an answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use async_nats::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tapline::Position;
use tokio::sync::{Notify, OnceCell};
use tokio::time::timeout;

use crate::error::stopped;
use crate::nats::broker::{Fuse, RUNTIME, connect};
use crate::nats::call::{Answer, BEAT_INTERVAL, Beat, Call, FeedState, Greeting, PROTOCOL, Text};
use crate::nats::exchange::ask;
use crate::nats::{NatsUrl, of_broker, of_relay};
use crate::threads::lock;
use crate::{Error, Result, Stop};

/// For what the relay answers at once.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// For what waits on the source, should only that one call be lost.
const SOURCE_PATIENCE: Duration = Duration::from_secs(300);
/// A relay that has answered no beat for so long is not waited for by those who can do without it.
const SILENCE: Duration = Duration::from_millis(1500);
/// For a last word, which is said even after a stop.
const GRACE: Duration = Duration::from_secs(1);

/// The visit ends with the last clone.
#[derive(Clone)]
pub(crate) struct Link(Arc<Owner>);

struct Owner(Arc<Line>);

pub(crate) struct Line {
    pub url: NatsUrl,
    pub stop: Stop,
    pub fuse: Fuse,
    client: Client,
    /// Feeds have a connection of their own, so that answers do not queue behind them.
    feed_client: OnceCell<Client>,
    subject: String,
    /// What the next beat tells, and what the last one heard, by ticket.
    pub acknowledged: Mutex<HashMap<u64, Position>>,
    pub readers: Mutex<HashMap<u64, (u64, FeedState)>>,
    last_beat: Mutex<Instant>,
    /// Asks for a beat now.
    pub news: Notify,
}

impl std::ops::Deref for Link {
    type Target = Arc<Line>;

    fn deref(&self) -> &Arc<Line> {
        &self.0.0
    }
}

impl Link {
    pub fn open(url: &NatsUrl, stop: &Stop) -> Result<Self> {
        let (url, its_stop, fuse) = (url.clone(), stop.clone(), Fuse::default());
        let line = run(stop, async move {
            let client = connect(&url, &fuse).await?;
            let greeting = url.subject(format_args!("calls.hello.{PROTOCOL}"));
            let greeted = ask_relay(&client, &url, greeting, &Greeting::Visit, PATIENCE);
            let subject = fuse.guard(greeted).await?.outcome()?;
            Ok(Arc::new(Line {
                url,
                stop: its_stop,
                fuse,
                client,
                feed_client: OnceCell::new(),
                subject,
                acknowledged: Mutex::default(),
                readers: Mutex::default(),
                last_beat: Instant::now().into(),
                news: Notify::new(),
            }))
        })?;
        let beating = Arc::clone(&line);
        RUNTIME.spawn(async move {
            let ended = beating.fuse.guard(beating.keep_beating()).await;
            ended.map_err(|cause| beating.fuse.blow(cause))
        });
        Ok(Self(Arc::new(Owner(line))))
    }

    pub fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let answer = self.run(|line| async move { line.ask(&call).await });
        answer.map_err(|cause| self.fuse.blow(cause))?.outcome()
    }

    /// For a call that changes nothing. Giving it up does not end the visit.
    pub fn call_unless_silent<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let answer = self.run(|line| async move {
            tokio::select! {
                biased;
                () = line.silence() => Err(does_not_answer(&line.url)),
                answer = line.ask(&call) => answer,
            }
        });
        answer?.outcome()
    }

    /// Runs `work` on the runtime, and waits for it.
    pub fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Line>) -> F,
    ) -> Result<T> {
        let (fuse, work) = (self.fuse.clone(), work(Arc::clone(self)));
        run(&self.stop, async move { fuse.guard(work).await })
    }
}

fn run<T: Send + 'static>(
    stop: &Stop,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut task = RUNTIME.spawn(work);
    let done = stop.wait_for(&mut task).ok_or_else(stopped);
    task.abort();
    done?.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

async fn ask_relay(
    client: &Client,
    url: &NatsUrl,
    subject: String,
    question: &impl Serialize,
    patience: Duration,
) -> Result<Answer> {
    match timeout(patience, ask(client, subject, question)).await {
        Ok(answer) => answer?.ok_or_else(|| {
            of_relay(format!("no relay is connected to {url}"))
                .with_next_step("run tapline relay beside the source")
        }),
        // Nobody listens to this subject, and a broker that works says so.
        Err(_) => Err(
            match timeout(GRACE, ask(client, url.subject("calls"), &())).await {
                Ok(Ok(_)) => does_not_answer(url),
                _ => of_broker(format!("the broker of {url} does not answer")),
            },
        ),
    }
}

fn does_not_answer(url: &NatsUrl) -> Error {
    of_relay(format!("the relay of {url} does not answer"))
}

impl Line {
    pub async fn ask(&self, call: &Call) -> Result<Answer> {
        let patience = match call {
            Call::Source(_) | Call::Journal(_) => SOURCE_PATIENCE,
            _ => PATIENCE,
        };
        let asked = ask_relay(
            &self.client,
            &self.url,
            self.subject.clone(),
            call,
            patience,
        );
        self.fuse.guard(asked).await
    }

    /// Does not wait for the answer.
    pub fn tell(self: &Arc<Self>, call: Call) {
        let line = Arc::clone(self);
        RUNTIME.spawn(async move { drop(line.ask(&call).await) });
    }

    /// Waits a moment for the answer, on any thread, and even if the visit has failed.
    pub fn insist(self: &Arc<Self>, call: Call) {
        let (line, (done, waited)) = (Arc::clone(self), mpsc::channel::<()>());
        RUNTIME.spawn(async move {
            drop(timeout(GRACE, ask(&line.client, line.subject.clone(), &call)).await);
            drop(done);
        });
        let _ = waited.recv();
    }

    pub async fn feed_client(&self) -> Result<Client> {
        let connected = self
            .feed_client
            .get_or_try_init(|| connect(&self.url, &self.fuse));
        connected.await.cloned()
    }

    async fn silence(&self) {
        let left = || SILENCE.checked_sub(lock(&self.last_beat).elapsed());
        while let Some(left) = left() {
            tokio::time::sleep(left).await;
        }
    }

    fn beat(&self) -> Beat {
        let (acknowledged, readers) = (lock(&self.acknowledged), lock(&self.readers));
        Beat {
            acknowledged: acknowledged
                .iter()
                .map(|(ticket, at)| (*ticket, Text(*at)))
                .collect(),
            read: readers
                .iter()
                .map(|(ticket, (read, _))| (*ticket, *read))
                .collect(),
        }
    }

    async fn keep_beating(&self) -> Result<()> {
        loop {
            let _ = timeout(BEAT_INTERVAL, self.news.notified()).await;
            let states = self.ask(&Call::Beat(self.beat())).await?.outcome();
            let states: Vec<(u64, FeedState)> = states.map_err(passing)?;
            *lock(&self.last_beat) = Instant::now();
            let mut readers = lock(&self.readers);
            for (ticket, state) in states {
                readers
                    .entry(ticket)
                    .and_modify(|(_, known)| *known = state);
            }
        }
    }
}

/// A beat's failure is no answer to the call that happens to meet it. A new visit finds out more.
fn passing(error: Error) -> Error {
    of_relay(error.to_string())
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.fuse.blow(stopped());
        self.0.insist(Call::Leave);
    }
}
