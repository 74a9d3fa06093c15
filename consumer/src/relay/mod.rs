//! The relay: serves a source to consumers on other machines.

mod feed;
mod follow;
mod journal;
mod source;
mod stream;
mod visit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Client, Message, Subscriber};
use futures_util::StreamExt;
use tokio::task::spawn_blocking;

use crate::nats::broker::{Fuse, RUNTIME, connect};
use crate::nats::call::{Answer, BEAT_INTERVAL, Greeting, PROTOCOL, from_json};
use crate::nats::exchange::{answer, ask};
use crate::nats::{NatsUrl, closed, machine, of_relay, random_id};
use crate::threads::lock;
use crate::{Error, ErrorKind, Event, Progress, Result, SourceUrl, Stop};
use feed::Feed;
use stream::Stream;
use visit::Visit;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A relay that has not answered by then is taken to be dead, though the broker still lists it.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Each is a thread and a connection to the source. A consumer makes a few, and one for each loader.
const MAX_VISITS: usize = 1024;

/// How the stream is kept. A setting that is not given stays as the stream has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RelayOptions {
    /// How many servers of a cluster store it. A new stream has one.
    pub replicas: Option<usize>,
    /// Beyond this size its oldest messages are dropped. A new stream has 1 GiB.
    pub max_bytes: Option<u64>,
}

/// Serves `source` through the stream of `url` until `stop`, and waits out every outage.
///
/// `progress` hears [`Event::Relaying`] and [`Event::Waiting`].
pub async fn relay(
    source: &SourceUrl,
    url: &NatsUrl,
    options: RelayOptions,
    progress: &Progress,
    stop: &Stop,
) -> Result<()> {
    if matches!(source, SourceUrl::Nats(_)) {
        let message = "a relay cannot take a stream as its source";
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("run it beside the database; NATS leaf nodes carry a stream further"));
    }
    let (source, url, progress, stop) =
        (source.clone(), url.clone(), progress.clone(), stop.clone());
    let work = async move {
        let (mut pause, mut last_reason, mut has_served) = (FIRST_PAUSE, None, false);
        while !stop.is_requested() {
            let attempt = async {
                let mut relay = Relay::connect(&source, &url, options, &stop).await?;
                relay.stream.has_served = has_served.into();
                let calls = relay.fuse.guard(relay.listen()).await?;
                (pause, last_reason, has_served) = (FIRST_PAUSE, None, true);
                let (source, stream) = (relay.source_name.clone(), url.to_string());
                progress.report(Event::Relaying { source, stream });
                Arc::new(relay).serve(calls).await
            };
            let error = tokio::select! {
                biased;
                () = stop.requested() => break,
                Err::<(), Error>(error) = attempt => error,
            };
            if error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            let reason = error.to_string();
            if last_reason.replace(reason.clone()).as_ref() != Some(&reason) {
                progress.report(Event::Waiting { reason });
            }
            let _ = tokio::time::timeout(pause, stop.requested()).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    };
    (RUNTIME.spawn(work).await)
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Lasts as long as its connections to the broker.
struct Relay {
    source: SourceUrl,
    source_name: String,
    url: NatsUrl,
    /// Of two relays that have started together, the one with the lower number stays.
    id: u64,
    /// For calls, which must not queue behind the feeds.
    client: Client,
    stream: Stream,
    fuse: Fuse,
    visits: Mutex<HashMap<u64, Arc<Visit>>>,
    /// Those of the journal, the oldest first.
    feeds: Mutex<Vec<Arc<Feed>>>,
}

/// Ends all visits, however the relay ends.
struct Closing(Arc<Relay>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.end_visits(|_| true);
    }
}

/// Sends a call's answer.
type Reply = Box<dyn FnOnce(Answer) + Send>;

impl Relay {
    async fn connect(
        source: &SourceUrl,
        url: &NatsUrl,
        options: RelayOptions,
        stop: &Stop,
    ) -> Result<Self> {
        let (its_source, stop) = (source.clone(), stop.clone());
        let named = spawn_blocking(move || source::name(&its_source, &stop));
        let source_name = named.await.expect("it does not panic")?;
        let fuse = Fuse::default();
        Ok(Self {
            source: source.clone(),
            url: url.clone(),
            id: random_id(),
            client: connect(url, &fuse).await?,
            stream: Stream::new(url, connect(url, &fuse).await?, options, &source_name),
            source_name,
            fuse,
            visits: Mutex::default(),
            feeds: Mutex::default(),
        })
    }

    async fn listen(&self) -> Result<Subscriber> {
        let greeting = self.url.subject(format_args!("calls.hello.{PROTOCOL}"));
        let probe = ask(&self.client, greeting, &Greeting::Probe);
        if let Ok(Ok(Some(rival))) = tokio::time::timeout(PROBE_PATIENCE, probe).await {
            return Err(self.rival(&format!(", with {}", rival.outcome::<String>()?)));
        }
        self.stream.ensure().await?;
        let calls = self.client.subscribe(self.url.subject("calls.>")).await;
        let calls = calls.map_err(|_| closed())?;
        self.client.flush().await.map_err(|_| closed())?;
        Ok(calls)
    }

    async fn serve(self: Arc<Self>, mut calls: Subscriber) -> Result<()> {
        let _closing = Closing(Arc::clone(&self));
        let mut sweeps = tokio::time::interval(BEAT_INTERVAL);
        let serving = async {
            loop {
                tokio::select! {
                    call = calls.next() => self.take(call.ok_or_else(closed)?),
                    _ = sweeps.tick() => {
                        self.end_visits(Visit::has_lapsed);
                        let sign = self.url.subject(format_args!("calls.relay.{}", self.id));
                        self.client.publish(sign, "".into()).await.map_err(|_| closed())?;
                    }
                }
            }
        };
        self.fuse.guard(serving).await
    }

    fn rival(&self, whose: &str) -> Error {
        let message = format!("another relay already serves {}{whose}", self.url);
        Error::new(ErrorKind::SecondConsumer, message)
            .with_next_step("stop that one first, or choose another stream")
    }

    fn take(self: &Arc<Self>, call: Message) {
        let mut parts = call.subject.rsplit('.');
        let (number, kind) = (parts.next().and_then(|it| it.parse().ok()), parts.next());
        if kind == Some("relay") && number.is_some_and(|other| other < self.id) {
            self.fuse.blow(self.rival(""));
        }
        let (Some(inbox), relay) = (call.reply, Arc::clone(self)) else {
            return;
        };
        let reply: Reply = Box::new(move |outcome| {
            RUNTIME.spawn(async move { answer(&relay.client, inbox, outcome).await });
        });
        if kind == Some("hello") {
            return reply(self.greet(number, &call.payload));
        }
        let visit = number.and_then(|number| lock(&self.visits).get(&number).cloned());
        match (visit, from_json(&call.payload)) {
            (Some(visit), Ok(call)) => visit.take(self, call, reply),
            (None, _) => reply(Answer::failure(of_relay(format!(
                "the relay of {} has started again, or had lost touch with this consumer",
                self.url
            )))),
            (_, Err(error)) => reply(Answer::failure(error)),
        }
    }

    fn greet(self: &Arc<Self>, protocol: Option<u64>, greeting: &[u8]) -> Answer {
        if protocol != Some(PROTOCOL.into()) {
            let (url, version) = (&self.url, env!("CARGO_PKG_VERSION"));
            let message = format!("the relay of {url} is tapline {version}, with another protocol");
            let error = Error::new(ErrorKind::Source, message);
            return Answer::failure(error.with_next_step("run the same version on both machines"));
        }
        Answer::of(from_json(greeting).and_then(|greeting| match greeting {
            Greeting::Probe => Ok(format!("{} on {}", self.source_name, machine())),
            Greeting::Visit if lock(&self.visits).len() >= MAX_VISITS => Err(of_relay(format!(
                "the relay has the source open {MAX_VISITS} times, which is its limit"
            ))),
            Greeting::Visit => {
                let number = random_id();
                lock(&self.visits).insert(number, Visit::begin(self)?);
                Ok(self.url.subject(format_args!("calls.visit.{number}")))
            }
        }))
    }

    fn end_visits(&self, is_over: impl Fn(&Visit) -> bool) {
        let over: Vec<_> = lock(&self.visits)
            .extract_if(|_, visit| is_over(visit))
            .collect();
        over.into_iter().for_each(|(_, visit)| visit.end());
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread
        .spawn(work)
        .map(drop)
        .map_err(crate::threads::no_thread)
}
