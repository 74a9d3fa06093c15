//! A journal on the relay's machine.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::de::DeserializeOwned;
use tapline::{Doubt, JournalId, Position, Rewind, Table};
use tokio::sync::watch;

use super::MAX_SITE;
use super::link::Link;
use crate::backlog::Queued;
use crate::nats::call::{Call, JournalCall, Place, Text};
use crate::nats::{machine, random_id};
use crate::threads::lock;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct RemoteJournal(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub link: Link,
    id: JournalId,
    /// Comes before the names of this machine's places, since many sites may have one target URL.
    prefix: String,
    pub wakes: watch::Sender<()>,
    /// The feed that was joined last, and its definitions as far as they were sent then.
    pub definitions: Mutex<(u64, Vec<Arc<Table>>)>,
}

impl RemoteJournal {
    pub(crate) fn new(link: Link, id: JournalId) -> Result<Self> {
        let site = link.url.option("site").unwrap_or_else(machine);
        if site.len() > MAX_SITE || site.contains(' ') {
            let message = format!("a site's name has at most {MAX_SITE} bytes, and no blank");
            return Err(Error::new(ErrorKind::Invalid, message).with_next_step("give ?site=NAME"));
        }
        Ok(Self(Arc::new(Shared {
            link,
            id,
            prefix: format!("{site} "),
            wakes: watch::Sender::default(),
            definitions: Mutex::default(),
        })))
    }

    pub(crate) fn call<T: DeserializeOwned>(&self, call: JournalCall) -> Result<T> {
        self.0.link.call(Call::Journal(call))
    }

    fn qualified(&self, name: &str) -> String {
        format!("{}{name}", self.0.prefix)
    }

    pub fn id(&self) -> JournalId {
        self.0.id
    }

    /// The relay looks at each beat.
    pub fn is_in_place(&self) -> Result<bool> {
        self.0.link.fuse.check().map(|()| true)
    }

    pub fn wake_readers(&self) {
        self.0.wakes.send_replace(());
    }

    pub fn end(&self) -> Result<Position> {
        self.call(JournalCall::End).map(|Text(end)| end)
    }

    pub fn settled_position(&self) -> Result<Position> {
        self.call(JournalCall::SettledPosition).map(|Text(it)| it)
    }

    pub fn first_token(&self) -> Result<u64> {
        self.call(JournalCall::FirstToken)
    }

    pub fn last_token(&self) -> Result<u64> {
        self.call(JournalCall::LastToken)
    }

    pub fn last_rewind(&self) -> Result<Option<Rewind>> {
        let last: Option<_> = self.call(JournalCall::LastRewind)?;
        Ok(last.map(|(source_token, journal_token)| Rewind {
            source_token,
            journal_token,
        }))
    }

    pub fn is_pruned(&self) -> Result<bool> {
        self.call(JournalCall::IsPruned)
    }

    pub fn takes_orders(&self) -> Result<bool> {
        self.call(JournalCall::TakesOrders)
    }

    pub fn in_doubt(&self) -> Result<Vec<Doubt>> {
        let all: Vec<_> = self.call(JournalCall::InDoubt)?;
        let doubt = |(token, previous_token)| Doubt {
            token,
            previous_token,
        };
        Ok(all.into_iter().map(doubt).collect())
    }

    pub fn uncaptured(&self) -> Result<BTreeSet<u32>> {
        self.call(JournalCall::Uncaptured)
    }

    pub fn is_still_committed(&self, position: Position, token: u64) -> Result<Option<bool>> {
        self.call(JournalCall::IsStillCommitted(Text(position), token))
    }

    pub fn place_of(&self, name: &str) -> Result<Option<Position>> {
        let place: Option<Text<_>> = self.call(JournalCall::PlaceOf(self.qualified(name)))?;
        Ok(place.map(|it| it.0))
    }

    pub fn has_place(&self, name: &str) -> Result<bool> {
        let call = Call::Journal(JournalCall::PlaceOf(self.qualified(name)));
        let place: Option<Text<Position>> = self.0.link.call_unless_silent(call)?;
        Ok(place.is_some())
    }

    pub fn forget(&self, name: &str) -> Result<()> {
        self.call(JournalCall::Forget(self.qualified(name)))
    }

    /// Names them as this site knows them.
    pub fn consumers(&self) -> Result<Vec<Place>> {
        let mut places: Vec<Place> = self.call(JournalCall::Consumers)?;
        for Place { name, .. } in &mut places {
            *name = match name.strip_prefix(&self.0.prefix) {
                Some(own) => own.to_owned(),
                None => format!("{name}, elsewhere"),
            };
        }
        Ok(places)
    }

    /// Without `rebuildable`, the place is a brief one.
    pub fn subscribe(&self, name: &str, rebuildable: Option<bool>) -> Result<RemoteSubscription> {
        let name = self.qualified(name);
        let (ticket, witnessed) = self.call(JournalCall::Subscribe { name, rebuildable })?;
        Ok(RemoteSubscription {
            journal: self.clone(),
            ticket,
            witnessed,
            has_witnessed: false.into(),
        })
    }

    pub fn backlog(&self) -> RemoteBacklog {
        RemoteBacklog(self.clone(), random_id())
    }
}

/// Only its first commit waits for the relay.
pub(crate) struct RemoteSubscription {
    journal: RemoteJournal,
    ticket: u64,
    witnessed: u64,
    has_witnessed: AtomicBool,
}

impl RemoteSubscription {
    /// After the first, the relay witnesses by itself.
    pub fn witness(&self, token: u64) {
        if !self.has_witnessed.swap(true, Relaxed) {
            let ticket = self.ticket;
            // A failure ends the visit, which the reader finds.
            drop(
                self.journal
                    .call::<()>(JournalCall::Witness { ticket, token }),
            );
        }
    }

    pub fn witnessed(&self) -> u64 {
        self.witnessed
    }

    pub fn would_release(&self, position: Position) -> bool {
        let last = lock(&self.journal.0.link.acknowledged)
            .get(&self.ticket)
            .copied();
        last.is_none_or(|last| last.segment() < position.segment())
    }

    pub fn acknowledge(&mut self, position: Position) {
        let link = &self.journal.0.link;
        lock(&link.acknowledged).insert(self.ticket, position);
        link.news.notify_one();
    }
}

impl Drop for RemoteSubscription {
    fn drop(&mut self) {
        let (link, ticket) = (&self.journal.0.link, self.ticket);
        let acknowledged = lock(&link.acknowledged).remove(&ticket).map(Text);
        link.insist(Call::Journal(JournalCall::Unsubscribe {
            ticket,
            acknowledged,
        }));
    }
}

/// The relay does the counting.
pub(crate) struct RemoteBacklog(RemoteJournal, u64);

impl RemoteBacklog {
    pub fn measure(&mut self, position: Position, deadline: Instant) -> Result<Queued> {
        let call = Call::Journal(JournalCall::Measure {
            backlog: self.1,
            after: Text(position),
            time: deadline.saturating_duration_since(Instant::now()),
        });
        let (tables, is_estimate, blocked_since): (Vec<(String, _)>, _, _) =
            self.0.0.link.call_unless_silent(call)?;
        Ok(Queued {
            tables: tables
                .into_iter()
                .map(|(name, depth)| (name.into(), depth))
                .collect(),
            is_estimate,
            blocked_since,
        })
    }
}
