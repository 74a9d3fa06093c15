//! Feeds of the journal. Readers that are near each other share one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tapline::{Event, Journal, Position, Reader, Table};

use super::feed::{Feed, Outlet};
use super::stream::MAX_AGE;
use super::{Relay, spawn};
use crate::Result;
use crate::nats::broker::RUNTIME;
use crate::nats::call::{Attached, Definition};
use crate::nats::random_id;
use crate::nats::record::Record;
use crate::threads::lock;

/// A reader that joins skips no more than this, and one message.
const ENTRY_BYTES: u64 = 16 << 10;
/// Most prepares are decided within microseconds, and are not worth a message.
const PREPARE_PATIENCE: Duration = Duration::from_millis(50);
/// How soon an idle feed notices that its readers have gone.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// Where a feed can be joined.
pub(super) struct Index {
    journal: Journal,
    entries: VecDeque<Entry>,
    definitions: Vec<Arc<Table>>,
    /// How far it has been published, and whether the journal ended there.
    position: Position,
    is_at_end: bool,
}

/// A message that begins between two transactions.
#[derive(Clone, Copy)]
struct Entry {
    after: Position,
    offset: u64,
    /// The message's sequence in the stream is no lower.
    sequence: u64,
    /// What tells whether the stream still has it.
    bytes_sent: u64,
    time: Instant,
}

impl Index {
    /// What has been published may have been lost.
    pub fn distrust(&mut self) {
        self.entries.clear();
    }

    fn entry(&mut self, relay: &Relay, journal: &Journal, after: Position) -> Option<Entry> {
        self.expire(relay);
        let is_near = self.is_at_end || self.position >= after;
        // A copy that was put in the journal's place has its identity, and another future.
        let is_same = self.journal.id() == journal.id() && self.journal.verify().is_ok();
        let later = self.entries.partition_point(|entry| entry.after <= after);
        let entry = self.entries.get(later.checked_sub(1)?);
        entry.copied().filter(|_| is_near && is_same)
    }

    fn expire(&mut self, relay: &Relay) {
        let (stream, now) = (&relay.stream, Instant::now());
        let oldest = (stream.bytes_sent.load(Relaxed)).saturating_sub(stream.max_bytes() / 2);
        let is_old = |entry: &Entry| entry.bytes_sent < oldest || now - entry.time > MAX_AGE / 2;
        self.entries.drain(..self.entries.partition_point(is_old));
    }
}

impl Relay {
    /// Joins the oldest feed that carries what follows `after`, or else starts one.
    pub(super) fn attach(
        self: &Arc<Self>,
        journal: &Journal,
        after: Position,
        known: (u64, usize),
    ) -> Result<(Arc<Feed>, Attached)> {
        let reader = journal.read_after(after)?;
        RUNTIME.block_on(self.stream.ensure())?;
        let ticket = random_id();
        let attached = |feed: &Feed, entry: Entry, definitions: &[Arc<Table>]| {
            let known = if known.0 == feed.id { known.1 } else { 0 };
            Attached {
                ticket,
                feed: feed.id,
                offset: entry.offset,
                sequence: entry.sequence,
                definitions: definitions
                    .iter()
                    .skip(known)
                    .cloned()
                    .map(Definition)
                    .collect(),
            }
        };
        let mut feeds = lock(&self.feeds);
        let joined = feeds.iter().find_map(|feed| {
            feed.change(|state| {
                state.check().ok()?;
                let index = state.index.as_mut()?;
                let entry = index.entry(self, journal, after)?;
                let attached = attached(feed, entry, &index.definitions);
                state.readers.insert(ticket, entry.offset);
                Some((Arc::clone(feed), attached))
            })
        });
        if let Some(joined) = joined {
            return Ok(joined);
        }
        // The stream's sequences start again if its store is replaced.
        let first = Entry {
            sequence: 0,
            ..self.entry(after, 0)
        };
        let index = Index {
            journal: journal.clone(),
            entries: [first].into(),
            definitions: Vec::new(),
            position: after,
            is_at_end: false,
        };
        let feed = Feed::new(ticket, Some(index));
        let (relay, its_feed) = (Arc::clone(self), Arc::clone(&feed));
        spawn("tapline-feed", move || {
            Outlet::run(&relay, &its_feed, |out| {
                follow(&relay, &its_feed, reader, out)
            });
            lock(&relay.feeds).retain(|feed| feed.id != its_feed.id);
        })?;
        feeds.push(Arc::clone(&feed));
        let attached = attached(&feed, first, &[]);
        Ok((feed, attached))
    }

    /// Whether an older feed has come to the same end, so that this one's readers can move there.
    pub(super) fn is_spare(&self, feed: &Feed) -> bool {
        let end = |feed: &Feed| {
            let state = lock(&feed.state);
            let index = state.index.as_ref().filter(|_| state.check().is_ok())?;
            (index.is_at_end && !index.entries.is_empty()).then(|| index.journal.id())
        };
        let feeds = lock(&self.feeds);
        let mut older = feeds.iter().take_while(|older| older.id != feed.id);
        end(feed).is_some_and(|journal| older.any(|older| end(older) == Some(journal)))
    }

    fn entry(&self, after: Position, offset: u64) -> Entry {
        Entry {
            after,
            offset,
            sequence: self.stream.sequence.load(Relaxed),
            bytes_sent: self.stream.bytes_sent.load(Relaxed),
            time: Instant::now(),
        }
    }
}

fn follow(relay: &Relay, feed: &Feed, mut reader: Reader, out: &mut Outlet<'_>) -> Result<()> {
    // The index keeps each definition, so that its address stays its own.
    let mut places: HashMap<*const Table, u32> = HashMap::default();
    let (mut told, mut blocked) = (None, None);
    let publish = |out: &mut Outlet<'_>, position, is_at_end| {
        out.flush()?;
        feed.change(|state| {
            let (offset, index) = (state.published, state.index.as_mut().expect("it follows"));
            (index.position, index.is_at_end) = (position, is_at_end);
            index.expire(relay);
            if index
                .entries
                .back()
                .is_none_or(|last| offset >= last.offset + ENTRY_BYTES)
            {
                index.entries.push_back(relay.entry(position, offset));
            }
            state.check()
        })
    };
    loop {
        match reader.next()? {
            Some(Event::Begin(transaction)) => out.write(&Record::Begin(transaction))?,
            Some(Event::Change(change)) => {
                let next = places.len() as u32;
                let definition = *places.entry(Arc::as_ptr(change.table)).or_insert(next);
                if definition == next {
                    let table = Arc::clone(change.table);
                    feed.change(|state| state.index.as_mut().map(|it| it.definitions.push(table)));
                    out.write(&Record::Definition(next, &change.table.to_bytes()?))?;
                }
                out.write(&Record::Change {
                    definition,
                    operation: change.operation,
                    isn: change.isn,
                    before: change.before,
                    after: change.after,
                })?;
            }
            Some(Event::End(position)) => {
                out.write(&Record::End(position))?;
                if out.is_half_full() {
                    publish(out, position, false)?;
                }
            }
            Some(Event::Gap(gap)) => out.write(&Record::Gap(gap))?,
            None => {
                let (position, is_at_prepare) = (reader.position(), reader.waits_at_prepare());
                blocked = blocked.filter(|(at, _)| is_at_prepare && *at == position);
                let waits = is_at_prepare && {
                    let (_, since) = blocked.get_or_insert((position, Instant::now()));
                    since.elapsed() >= PREPARE_PATIENCE
                };
                // Whoever joins at a prepare must hear of it too, so that is told again and again.
                if told.replace((position, waits)) != Some((position, waits)) || waits {
                    out.write(&Record::Idle(position, waits))?;
                }
                publish(out, position, true)?;
                reader.wait(match is_at_prepare && !waits {
                    true => PREPARE_PATIENCE,
                    false => IDLE_INTERVAL,
                });
            }
        }
    }
}
