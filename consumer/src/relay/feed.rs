//! A feed: bytes that are published in order, a window ahead of their fastest reader.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::Relay;
use super::follow::Index;
use crate::nats::broker::RUNTIME;
use crate::nats::call::{Fault, to_json};
use crate::nats::message::pack;
use crate::nats::record::Record;
use crate::nats::{of_relay, random_id};
use crate::threads::lock;
use crate::{Error, Result};

/// How far a feed runs ahead, before compression. It covers a round trip of 100 ms at full speed.
const WINDOW_BYTES: u64 = 16 << 20;
/// What may wait for the broker's acknowledgement. More would only queue on a slow link.
const IN_FLIGHT_BYTES: usize = 4 << 20;
const IN_FLIGHT_MESSAGES: usize = 1024;

pub(super) struct Feed {
    pub id: u64,
    pub state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    /// How far each reader has come, by its ticket. The feed ends with the last.
    pub readers: HashMap<u64, u64>,
    pub published: u64,
    pub failure: Option<Error>,
    /// For a feed of the journal.
    pub index: Option<Index>,
    in_flight_bytes: usize,
    in_flight_messages: usize,
    is_waiting: bool,
}

impl State {
    pub fn check(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.readers.is_empty() => Err(of_relay("nobody reads the feed")),
            None => Ok(()),
        }
    }
}

impl Feed {
    pub fn new(ticket: u64, index: Option<Index>) -> Arc<Self> {
        Arc::new(Self {
            id: random_id(),
            state: Mutex::new(State {
                readers: [(ticket, 0)].into(),
                index,
                ..State::default()
            }),
            changed: Condvar::new(),
        })
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        if state.is_waiting {
            self.changed.notify_one();
        }
        result
    }
}

/// Where a feed's one thread writes.
pub(super) struct Outlet<'a> {
    relay: &'a Arc<Relay>,
    feed: &'a Arc<Feed>,
    block: Vec<u8>,
    block_bytes: usize,
}

impl<'a> Outlet<'a> {
    /// Runs `work`, whose failure the readers get after all that it wrote.
    pub fn run(
        relay: &'a Arc<Relay>,
        feed: &'a Arc<Feed>,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) {
        let mut outlet = Self {
            relay,
            feed,
            block: Vec::new(),
            block_bytes: relay.stream.block_bytes(),
        };
        let outcome = work(&mut outlet);
        let told = outcome.or_else(|it| outlet.write(&Record::Failure(&to_json(&Fault::from(it)))));
        if let Err(error) = told.and_then(|()| outlet.flush()) {
            feed.change(|state| state.failure = Some(error));
        }
        drop(feed.change(|state| state.index.take()));
    }

    #[inline]
    pub fn write(&mut self, record: &Record<'_>) -> Result<()> {
        record.write(|bytes| self.put(bytes))
    }

    #[inline]
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(part) = bytes.split_off(..self.block_bytes - self.block.len()) {
            self.block.extend_from_slice(part);
            self.flush()?;
        }
        self.block.extend_from_slice(bytes);
        Ok(())
    }

    /// Whether enough has gathered for a message.
    pub fn is_half_full(&self) -> bool {
        self.block.len() >= self.block_bytes / 2
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let window = WINDOW_BYTES.min(self.relay.stream.max_bytes() / 4);
        let mut state = lock(&self.feed.state);
        state.is_waiting = true;
        let waited = self.feed.changed.wait_while(state, |state| {
            let fastest = state.readers.values().max().unwrap_or(&0);
            let is_full = state.in_flight_bytes > IN_FLIGHT_BYTES
                || state.in_flight_messages > IN_FLIGHT_MESSAGES;
            state.check().is_ok() && (is_full || state.published > fastest.saturating_add(window))
        });
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.is_waiting = false;
        state.check()?;
        let (offset, is_of_journal) = (state.published, state.index.is_some());
        drop(state);
        if is_of_journal {
            self.relay.keep_witnesses();
        }

        let message = pack(offset, &self.block);
        let (bytes, relay) = (message.len(), Arc::clone(self.relay));
        let queued = relay
            .fuse
            .guard(relay.stream.publish(self.feed.id, message));
        let acknowledgement = RUNTIME.block_on(queued);
        self.feed.change(|state| {
            state.published += self.block.len() as u64;
            state.in_flight_bytes += bytes;
            state.in_flight_messages += 1;
        });
        self.block.clear();
        let feed = Arc::clone(self.feed);
        RUNTIME.spawn(async move {
            let stored = async { relay.stream.stored(acknowledgement?).await };
            let stored = relay.fuse.guard(stored).await;
            feed.change(|state| {
                state.in_flight_bytes -= bytes;
                state.in_flight_messages -= 1;
                state.failure = state.failure.take().or(stored.err());
            });
        });
        Ok(())
    }
}
