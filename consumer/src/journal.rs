//! A source's journal as a consumer uses it, whether it is on this machine or behind a relay.
//!
//! The methods are those of [`tapline::Journal`], which documents them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tapline::{Doubt, Event, JournalId, Position, Rewind};

use crate::backlog::{Backlog, Queued};
pub use crate::nats::call::Place;
use crate::nats::remote::{RemoteBacklog, RemoteJournal, RemoteReader, RemoteSubscription};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
enum Either<L, R> {
    Local(L),
    Remote(R),
}
use Either::{Local, Remote};

/// A handle on a journal. Its methods block.
#[derive(Clone)]
pub struct Journal(Either<tapline::Journal, RemoteJournal>);

/// Delivers committed transactions, whole and in order.
pub struct Reader(Either<tapline::Reader, RemoteReader>);

/// The sole use of a consumer's place.
pub struct Subscription(Either<tapline::Subscription, RemoteSubscription>);

/// Measures what a journal holds after a position.
pub struct Gauge(Either<Backlog, RemoteBacklog>);

impl From<&tapline::Journal> for Journal {
    fn from(journal: &tapline::Journal) -> Self {
        Self(Local(journal.clone()))
    }
}

impl From<RemoteJournal> for Journal {
    fn from(journal: RemoteJournal) -> Self {
        Self(Remote(journal))
    }
}

/// Methods that both kinds have.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("See [`tapline::Journal::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            match &self.0 {
                Local(journal) => Ok(journal.$name($($argument),*)?),
                Remote(journal) => journal.$name($($argument),*),
            }
        }
    )*};
}

impl Journal {
    forward! {
        fn end() -> Position;
        fn settled_position() -> Position;
        fn first_token() -> u64;
        fn last_token() -> u64;
        fn last_rewind() -> Option<Rewind>;
        fn is_pruned() -> bool;
        fn takes_orders() -> bool;
        fn in_doubt() -> Vec<Doubt>;
        fn uncaptured() -> BTreeSet<u32>;
        fn is_still_committed(position: Position, token: u64) -> Option<bool>;
        fn place_of(name: &str) -> Option<Position>;
        fn forget(name: &str) -> ();
    }

    /// The journal itself, for what can only be done on its machine.
    pub fn local(self) -> Result<tapline::Journal> {
        match self.0 {
            Local(journal) => Ok(journal),
            Remote(_) => Err(
                Error::new(ErrorKind::Invalid, "this cannot be done through a relay")
                    .with_next_step("run it on the relay's machine, with the relay's source"),
            ),
        }
    }

    /// Its identity.
    pub fn id(&self) -> JournalId {
        match &self.0 {
            Local(journal) => journal.id(),
            Remote(journal) => journal.id(),
        }
    }

    /// Whether it has been neither deleted nor replaced.
    pub fn is_in_place(&self) -> Result<bool> {
        match &self.0 {
            Local(journal) => Ok(journal.verify().is_ok()),
            Remote(journal) => journal.is_in_place(),
        }
    }

    /// Ends the present or next [`Reader::wait`] of this handle's readers.
    pub fn wake_readers(&self) {
        match &self.0 {
            Local(journal) => journal.wake_readers(),
            Remote(journal) => journal.wake_readers(),
        }
    }

    /// Whether it keeps anything for the consumer of this name. As [`Gauge::measure`], it is for
    /// figures, and does not wait for a relay that has fallen silent.
    pub fn has_place(&self, name: &str) -> Result<bool> {
        match &self.0 {
            Local(journal) => Ok(journal.has_place(name)),
            Remote(journal) => journal.has_place(name),
        }
    }

    /// Who has a place in it.
    pub fn consumers(&self) -> Result<Vec<Place>> {
        let place = |it: tapline::ConsumerSummary| Place {
            name: it.name,
            running: it.running,
        };
        match &self.0 {
            Local(journal) => Ok(journal
                .summary()?
                .consumers
                .into_iter()
                .map(place)
                .collect()),
            Remote(journal) => journal.consumers(),
        }
    }

    /// Fails with [`ErrorKind::Lost`] if the position is pruned, or not of this journal's history.
    pub fn read_after(&self, position: Position) -> Result<Reader> {
        Ok(Reader(match &self.0 {
            Local(journal) => Local(journal.read_after(position)?),
            Remote(journal) => Remote(RemoteReader::new(journal, Some(position))?),
        }))
    }

    /// Whether it can be read from there. A relay that does not answer is no proof that it cannot.
    pub(crate) fn holds(&self, position: Position) -> Result<bool> {
        match self.read_after(position) {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            reader => Ok(reader.is_ok()),
        }
    }

    /// From the oldest transaction that is kept.
    pub fn read_from_start(&self) -> Result<Reader> {
        Ok(Reader(match &self.0 {
            Local(journal) => Local(journal.read_from_start()?),
            Remote(journal) => Remote(RemoteReader::new(journal, None)?),
        }))
    }

    /// See [`tapline::Journal::subscribe`].
    pub fn subscribe(&self, name: &str, rebuildable: bool) -> Result<Subscription> {
        Ok(Subscription(match &self.0 {
            Local(journal) => Local(journal.subscribe(name, rebuildable)?),
            Remote(journal) => Remote(journal.subscribe(name, Some(rebuildable))?),
        }))
    }

    /// See [`tapline::Journal::subscribe_briefly`].
    pub fn subscribe_briefly(&self, name: &str) -> Result<Subscription> {
        Ok(Subscription(match &self.0 {
            Local(journal) => Local(journal.subscribe_briefly(name)?),
            Remote(journal) => Remote(journal.subscribe(name, None)?),
        }))
    }

    /// It holds no space, and holds nobody up.
    pub fn gauge(&self) -> Gauge {
        Gauge(match &self.0 {
            Local(journal) => Local(Backlog::new(journal)),
            Remote(journal) => Remote(journal.backlog()),
        })
    }
}

impl Reader {
    /// `None` if there is nothing more for now, which is never so within a transaction, nor short of
    /// what was settled when the reader was made.
    #[expect(
        clippy::should_implement_trait,
        reason = "an event borrows from the reader"
    )]
    #[inline]
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        match &mut self.0 {
            Local(reader) => Ok(reader.next()?),
            Remote(reader) => reader.next(),
        }
    }

    /// Reads no further than `limit`, before which nothing may be undecided. `None` means that all up
    /// to there has been read, however slow a relay is. The reader is then of no further use.
    #[inline]
    pub fn next_until(&mut self, limit: Position) -> Result<Option<Event<'_>>> {
        if let Remote(reader) = &mut self.0 {
            reader.count_on(limit);
        }
        Ok(self.next()?.filter(|event| match event {
            Event::Begin(transaction) => transaction.position <= limit,
            Event::Gap(gap) => gap.position <= limit,
            Event::Change(_) | Event::End(_) => true,
        }))
    }

    /// The last frame that has been passed.
    pub fn position(&self) -> Position {
        match &self.0 {
            Local(reader) => reader.position(),
            Remote(reader) => reader.position(),
        }
    }

    /// Whether the last `None` was at an undecided prepare.
    pub fn waits_at_prepare(&self) -> bool {
        match &self.0 {
            Local(reader) => reader.waits_at_prepare(),
            Remote(reader) => reader.waits_at_prepare(),
        }
    }

    /// Sleeps until there may be more to read, for a second at most.
    pub fn wait(&mut self, timeout: Duration) {
        match &mut self.0 {
            Local(reader) => reader.wait(timeout),
            Remote(reader) => reader.wait(timeout),
        }
    }
}

impl Subscription {
    /// See [`tapline::Subscription::witness`].
    pub fn witness(&self, token: u64) {
        match &self.0 {
            Local(subscription) => subscription.witness(token),
            Remote(subscription) => subscription.witness(token),
        }
    }

    /// See [`tapline::Subscription::witnessed`].
    pub fn witnessed(&self) -> u64 {
        match &self.0 {
            Local(subscription) => subscription.witnessed(),
            Remote(subscription) => subscription.witnessed(),
        }
    }

    /// Whether acknowledging `position` would give up space.
    pub fn would_release(&self, position: Position) -> bool {
        match &self.0 {
            Local(subscription) => subscription.would_release(position),
            Remote(subscription) => subscription.would_release(position),
        }
    }

    /// Says that the target holds everything up to `position` durably.
    pub fn acknowledge(&mut self, position: Position) -> Result<()> {
        match &mut self.0 {
            Local(subscription) => subscription.acknowledge(position)?,
            Remote(subscription) => subscription.acknowledge(position),
        }
        Ok(())
    }
}

impl Gauge {
    /// Fails with [`ErrorKind::Lost`] if the journal no longer holds the position.
    pub fn measure(&mut self, position: Position, deadline: Instant) -> Result<Queued> {
        match &mut self.0 {
            Local(backlog) => backlog.measure(position, deadline),
            Remote(backlog) => backlog.measure(position, deadline),
        }
    }
}
