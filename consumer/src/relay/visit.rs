//! One consumer's opening of the source, with all that it holds. It lapses when its beats stop.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use tapline::Journal;

use super::feed::Feed;
use super::journal::{Measured, Place};
use super::{Relay, Reply, source, spawn};
use crate::nats::broker::RUNTIME;
use crate::nats::call::{Answer, Beat, Call, FeedState, SourceCall};
use crate::nats::of_relay;
use crate::threads::lock;
use crate::{Result, Stop};

const LAPSE: Duration = Duration::from_secs(15);

pub(super) struct Visit {
    pub stop: Stop,
    /// Once the source is open.
    pub journal: OnceLock<Journal>,
    pub heard: Mutex<Instant>,
    /// By ticket.
    pub places: Mutex<HashMap<u64, Place>>,
    pub backlogs: Mutex<HashMap<u64, Measured>>,
    feeds: Mutex<HashMap<u64, Arc<Feed>>>,
    source: Mutex<Option<mpsc::Sender<(SourceCall, Reply)>>>,
}

impl Visit {
    pub fn begin(relay: &Arc<Relay>) -> Result<Arc<Self>> {
        let (source, calls) = mpsc::channel();
        let visit = Arc::new(Self {
            stop: Stop::default(),
            journal: OnceLock::new(),
            heard: Mutex::new(Instant::now()),
            places: Mutex::default(),
            backlogs: Mutex::default(),
            feeds: Mutex::default(),
            source: Mutex::new(Some(source)),
        });
        let (relay, its_visit) = (Arc::clone(relay), Arc::clone(&visit));
        spawn("tapline-source", move || {
            source::serve(&relay, &its_visit, &calls)
        })?;
        Ok(visit)
    }

    pub fn has_lapsed(&self) -> bool {
        self.stop.is_requested() || lock(&self.heard).elapsed() > LAPSE
    }

    /// It does not block.
    pub fn end(self: Arc<Self>) {
        self.stop.request();
        lock(&self.source).take();
        for (ticket, feed) in lock(&self.feeds).drain() {
            feed.change(|state| state.readers.remove(&ticket));
        }
        RUNTIME.spawn_blocking(move || lock(&self.places).clear());
    }

    /// Keeps a feed going for this visit.
    pub fn read(&self, ticket: u64, feed: Arc<Feed>) {
        lock(&self.feeds).insert(ticket, feed);
        if self.stop.is_requested() {
            self.detach(ticket, false);
        }
    }

    fn detach(&self, ticket: u64, has_missed: bool) {
        let Some(feed) = lock(&self.feeds).remove(&ticket) else {
            return;
        };
        feed.change(|state| {
            state.readers.remove(&ticket);
            if let Some(index) = state.index.as_mut().filter(|_| has_missed) {
                index.distrust();
            }
        });
    }

    /// It does not block.
    pub fn take(self: Arc<Self>, relay: &Arc<Relay>, call: Call, reply: Reply) {
        *lock(&self.heard) = Instant::now();
        let over = || of_relay("the relay had lost touch with this consumer");
        if self.stop.is_requested() {
            return reply(Answer::failure(over()));
        }
        let relay = Arc::clone(relay);
        let work: Box<dyn FnOnce() -> Answer + Send> = match call {
            Call::Source(call) => {
                let sent = lock(&self.source).as_ref().map(|it| it.send((call, reply)));
                if let Some(Err(mpsc::SendError((_, reply)))) = sent {
                    reply(Answer::failure(over()));
                }
                return;
            }
            Call::Detach { ticket, has_missed } => {
                relay.stream.is_doubted.fetch_or(has_missed, Relaxed);
                self.detach(ticket, has_missed);
                return reply(Answer::of(Result::<()>::Ok(())));
            }
            Call::Beat(beat) => Box::new(move || Answer::of(self.beat(&relay, beat))),
            Call::Leave => {
                self.end();
                return reply(Answer::of(Result::<()>::Ok(())));
            }
            Call::Journal(call) => Box::new(move || self.answer(&relay, call)),
        };
        RUNTIME.spawn_blocking(move || reply(work()));
    }

    fn beat(&self, relay: &Relay, beat: Beat) -> Result<Vec<(u64, FeedState)>> {
        let states = beat.read.into_iter().filter_map(|(ticket, read)| {
            let feed = lock(&self.feeds).get(&ticket).cloned()?;
            let is_spare = relay.is_spare(&feed);
            feed.change(|state| {
                *state.readers.get_mut(&ticket)? = read;
                let state = FeedState {
                    published: state.published,
                    is_spare,
                    failure: state.failure.clone().map(Into::into),
                };
                Some((ticket, state))
            })
        });
        let states = states.collect();
        let mut places = lock(&self.places);
        for (ticket, position) in beat.acknowledged {
            if let Some(place) = places.get_mut(&ticket) {
                place.acknowledge(position.0)?;
            }
        }
        self.journal.get().map_or(Ok(()), Journal::verify)?;
        Ok(states)
    }
}
