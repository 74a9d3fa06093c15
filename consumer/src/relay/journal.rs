//! Answers the calls on a visit's journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{Journal, Position, Rewind, Subscription};

use super::Relay;
use super::visit::Visit;
use crate::Result;
use crate::backlog::Backlog;
use crate::nats::call::{Answer, BEAT_INTERVAL, JournalCall, Text};
use crate::nats::{of_relay, random_id};
use crate::threads::lock;

/// A consumer that has been silent for this long gives its place up to one of the same name.
const SILENCE: Duration = BEAT_INTERVAL.saturating_mul(4);
const SILENCE_INTERVAL: Duration = Duration::from_millis(20);
/// A backlog that nobody has asked about for this long is no longer counted.
const BACKLOG_LIFE: Duration = Duration::from_secs(10);

/// A remote consumer's subscription.
pub(super) struct Place {
    name: String,
    subscription: Subscription,
    acknowledged: Option<Position>,
    /// Once the consumer has begun to apply: how the journal had last gone back by then.
    witnessed_since: Option<Option<Rewind>>,
}

pub(super) struct Measured(Backlog, Instant);

impl Place {
    pub fn acknowledge(&mut self, position: Position) -> Result<()> {
        if self.acknowledged < Some(position) {
            self.subscription.acknowledge(position)?;
            self.acknowledged = Some(position);
        }
        Ok(())
    }
}

impl Visit {
    /// Stands in for a call before each commit: a target that follows this journal holds no more
    /// than the journal does.
    fn keep_witness(&self) -> Result<()> {
        let places = lock(&self.places);
        let mut applying = places
            .values()
            .filter(|it| it.witnessed_since.is_some())
            .peekable();
        if let Some(journal) = self.journal.get().filter(|_| applying.peek().is_some()) {
            let (token, rewind) = (journal.last_token()?, journal.last_rewind()?);
            let unbroken = applying.filter(|it| it.witnessed_since == Some(rewind));
            unbroken.for_each(|place| place.subscription.witness(token));
        }
        Ok(())
    }

    pub(super) fn answer(&self, relay: &Arc<Relay>, call: JournalCall) -> Answer {
        let Some(journal) = self.journal.get() else {
            return Answer::failure(of_relay("the relay has not opened the source"));
        };
        match call {
            JournalCall::End => Answer::of(journal.end().map(Text)),
            JournalCall::SettledPosition => Answer::of(journal.settled_position().map(Text)),
            JournalCall::FirstToken => Answer::of(journal.first_token()),
            JournalCall::LastToken => Answer::of(journal.last_token()),
            JournalCall::LastRewind => {
                let tokens = |it: Rewind| (it.source_token, it.journal_token);
                Answer::of(journal.last_rewind().map(|last| last.map(tokens)))
            }
            JournalCall::IsPruned => Answer::of(journal.is_pruned()),
            JournalCall::TakesOrders => Answer::of(journal.takes_orders()),
            JournalCall::InDoubt => {
                let tokens = |it: tapline::Doubt| (it.token, it.previous_token);
                Answer::of(
                    journal
                        .in_doubt()
                        .map(|all| Vec::from_iter(all.into_iter().map(tokens))),
                )
            }
            JournalCall::Uncaptured => Answer::of(journal.uncaptured()),
            JournalCall::Consumers => Answer::of(crate::Journal::from(journal).consumers()),
            JournalCall::IsStillCommitted(position, token) => {
                Answer::of(journal.is_still_committed(position.0, token))
            }
            JournalCall::PlaceOf(name) => {
                Answer::of(journal.place_of(&name).map(|it| it.map(Text)))
            }
            JournalCall::Forget(name) => {
                relay.await_verdict_on(&name);
                Answer::of(journal.forget(&name))
            }
            JournalCall::Subscribe { name, rebuildable } => {
                Answer::of(self.subscribe(relay, journal, name, rebuildable))
            }
            JournalCall::Witness { ticket, token } => {
                Answer::of(self.witness(journal, ticket, token))
            }
            JournalCall::Unsubscribe {
                ticket,
                acknowledged,
            } => {
                let place = lock(&self.places).remove(&ticket).zip(acknowledged);
                Answer::of(place.map_or(Ok(()), |(mut place, last)| place.acknowledge(last.0)))
            }
            JournalCall::Find(after) => Answer::of(find(journal, after.map(|it| it.0))),
            JournalCall::Attach { after, known } => Answer::of(
                relay
                    .attach(journal, after.0, known)
                    .map(|(feed, attached)| {
                        self.read(attached.ticket, feed);
                        attached
                    }),
            ),
            JournalCall::Measure {
                backlog,
                after,
                time,
            } => {
                let (mut backlogs, now) = (lock(&self.backlogs), Instant::now());
                backlogs.retain(|_, Measured(_, asked)| now - *asked < BACKLOG_LIFE);
                let new = || Measured(Backlog::new(journal), now);
                let Measured(backlog, asked) = backlogs.entry(backlog).or_insert_with(new);
                *asked = now;
                Answer::of(
                    backlog
                        .measure(after.0, now + time.min(BEAT_INTERVAL))
                        .map(|it| {
                            let tables = it
                                .tables
                                .iter()
                                .map(|(name, depth)| (name.to_string(), *depth));
                            (Vec::from_iter(tables), it.is_estimate, it.blocked_since)
                        }),
                )
            }
        }
    }

    fn witness(&self, journal: &Journal, ticket: u64, token: u64) -> Result<()> {
        let rewind = journal.last_rewind()?;
        if let Some(place) = lock(&self.places).get_mut(&ticket) {
            place.subscription.witness(token);
            place.witnessed_since = Some(rewind);
        }
        self.keep_witness()
    }

    /// Gives its ticket, and what it has witnessed.
    fn subscribe(
        &self,
        relay: &Relay,
        journal: &Journal,
        name: String,
        rebuildable: Option<bool>,
    ) -> Result<(u64, u64)> {
        let subscription = match rebuildable {
            None => journal.subscribe_briefly(&name)?,
            Some(rebuildable) => {
                relay.await_verdict_on(&name);
                journal.subscribe(&name, rebuildable)?
            }
        };
        let (ticket, witnessed) = (random_id(), subscription.witnessed());
        let place = Place {
            name,
            subscription,
            acknowledged: None,
            witnessed_since: None,
        };
        lock(&self.places).insert(ticket, place);
        Ok((ticket, witnessed))
    }
}

fn find(journal: &Journal, after: Option<Position>) -> Result<[Text<Position>; 2]> {
    let reader = after.map_or_else(|| journal.read_from_start(), |it| journal.read_after(it))?;
    Ok([reader.position(), journal.settled_position()?].map(Text))
}

impl Relay {
    /// Comes before each message, so that no target is ever ahead of its witness.
    pub(super) fn keep_witnesses(&self) {
        let visits = Vec::from_iter(lock(&self.visits).values().cloned());
        // One visit's failed journal is no reason to hold up the others. A witness that lags only
        // makes its consumer more careful.
        visits.iter().for_each(|visit| drop(visit.keep_witness()));
    }

    /// Waits until the holder of a place, if there is one, has shown that it lives or is given up.
    /// Were it alive after all, the target would still refuse one of the two.
    fn await_verdict_on(&self, name: &str) {
        let visits = Vec::from_iter(lock(&self.visits).values().cloned());
        let holds = |visit: &Visit| lock(&visit.places).values().any(|place| place.name == name);
        let asked = Instant::now();
        for holder in visits {
            while holds(&holder) {
                let heard = *lock(&holder.heard);
                if heard > asked + BEAT_INTERVAL {
                    break;
                } else if heard.elapsed() > SILENCE {
                    lock(&holder.places).clear();
                    Arc::clone(&holder).end();
                } else {
                    std::thread::sleep(SILENCE_INTERVAL);
                }
            }
        }
    }
}
