//! Keeps an eye on one source, from a thread of its own, since a source may hang.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use tapline::Table;
use tapline_consumer::journal::Journal;
use tapline_consumer::source::{Health, Log, Source};
use tapline_consumer::{Error, ErrorKind, SourceUrl};

use crate::supervisor::lock;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);
/// While some table is disabled, the tables are listed this often, since they may come and go.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// A throttle outlasts a frozen controller by this much at most, and a dead one not at all.
const LEASE: Duration = Duration::from_secs(15);
/// Beyond so many sightings of unread commits, every other one is forgotten.
const MAX_SIGHTINGS: usize = 4096;

/// Its thread ends once this is dropped.
pub struct HostWatch {
    pub url: SourceUrl,
    shared: Arc<Shared>,
    wake: mpsc::Sender<()>,
}

#[derive(Default)]
struct Shared {
    view: Mutex<View>,
    size_limit: Mutex<Option<u64>>,
}

/// Each table, and whether it is captured.
type Listing = Arc<[(Arc<Table>, bool)]>;

/// How a source stood when it last answered.
#[derive(Clone, Default)]
pub struct View {
    /// `None` until the first answer.
    pub health: Option<Health>,
    pub has_opened: bool,
    /// Since when an answer is awaited.
    pub asked: Option<Instant>,
    pub journal: Option<Journal>,
    pub replays_log: bool,
    /// It is empty while all are captured.
    pub tables: Option<Listing>,
    pub retained_wal_bytes: Option<u64>,
    pub unread: Option<Unread>,
    /// The relay or the broker, while that keeps the source out of reach.
    pub cut_off_by: Option<tapline_consumer::Stage>,
}

impl View {
    /// An error, if an answer has been awaited for longer than `patience`.
    pub fn silence(&self, patience: Duration) -> Option<Health> {
        let waited = Some(self.asked?.elapsed()).filter(|waited| *waited > patience)?;
        let cause = format!("it has not answered for {} s", waited.as_secs());
        Some(Health::Error(cause))
    }
}

/// Commits in the source's own log that have not been journalled.
#[derive(Clone, Copy)]
pub struct Unread {
    pub bytes: u64,
    /// When the oldest was first seen.
    pub since: Instant,
    /// When the log's reader last got on.
    pub moved: Instant,
}

impl HostWatch {
    pub fn start(url: SourceUrl) -> Self {
        let (wake, woken) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let probe = Probe {
            url: url.clone(),
            shared: shared.clone(),
            source: None,
            listed: None,
            log: LogWatch::default(),
        };
        super::spawn("tapline-host", move || probe.run(&woken));
        Self { url, shared, wake }
    }

    pub fn view(&self) -> View {
        lock(&self.shared.view).clone()
    }

    /// Takes a listing that is newer than its own.
    pub fn note_tables(&self, tables: Vec<(Arc<Table>, bool)>) {
        lock(&self.shared.view).tables = Some(tables.into());
        let _ = self.wake.send(());
    }

    /// See [`Source::throttle`]. The lease is renewed until this says otherwise.
    pub fn throttle(&self, size_limit: Option<u64>) {
        if std::mem::replace(&mut *lock(&self.shared.size_limit), size_limit) != size_limit {
            let _ = self.wake.send(());
        }
    }

    pub fn is_throttled(&self) -> bool {
        lock(&self.shared.size_limit).is_some()
    }
}

struct Probe {
    url: SourceUrl,
    shared: Arc<Shared>,
    source: Option<Box<dyn Source>>,
    /// The disabled tables' numbers at the last listing, and its time.
    listed: Option<(BTreeSet<u32>, Instant)>,
    log: LogWatch,
}

impl Probe {
    fn run(mut self, woken: &mpsc::Receiver<()>) {
        let mut retry = FIRST_RETRY;
        loop {
            lock(&self.shared.view).asked = Some(Instant::now());
            let pause = match self.look() {
                Ok(()) => LOOK_INTERVAL,
                Err(error) => {
                    self.fail(&error);
                    retry = LOOK_INTERVAL.min(retry * 2);
                    retry
                }
            };
            lock(&self.shared.view).asked = None;
            if woken.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Disconnected) {
                break;
            }
        }
        if let Some(source) = &mut self.source {
            let _ = source.throttle(None, LEASE);
        }
    }

    fn look(&mut self) -> tapline_consumer::Result<()> {
        let source = match &mut self.source {
            Some(source) => source,
            none => {
                let source = none.insert(self.url.inspect()?);
                let mut view = lock(&self.shared.view);
                (view.journal, view.has_opened) = (Some(source.journal()), true);
                view.replays_log = source.replays_log();
                source
            }
        };
        let size_limit = *lock(&self.shared.size_limit);
        source.throttle(size_limit, LEASE)?;

        let disabled = source.journal().uncaptured()?;
        let is_listed = |(known, at): &(BTreeSet<u32>, Instant)| {
            *known == disabled && (known.is_empty() || at.elapsed() < LISTING_INTERVAL)
        };
        if !self.listed.as_ref().is_some_and(is_listed) {
            let tables = match disabled.is_empty() {
                true => Vec::new(),
                false => source.captured()?,
            };
            lock(&self.shared.view).tables = Some(tables.into());
            self.listed = Some((disabled, Instant::now()));
        }

        let host = source.host()?;
        let mut view = lock(&self.shared.view);
        (view.health, view.cut_off_by) = (Some(host.health), None);
        view.retained_wal_bytes = host.log.map(|log| log.retained_bytes);
        view.unread = host.log.and_then(|log| self.log.unread(log));
        Ok(())
    }

    /// The journal of a server that is down can still be measured.
    fn fail(&mut self, error: &Error) {
        let mut view = lock(&self.shared.view);
        view.cut_off_by = error.stage();
        if error.kind() == ErrorKind::Unavailable && error.stage().is_none() {
            view.health = Some(Health::Inactive(error.to_string()));
            return;
        }
        view.health = Some(Health::Error(match error.next_step() {
            Some(next_step) => format!("{error}; {next_step}"),
            None => error.to_string(),
        }));
        (view.journal, view.unread) = (None, None);
        drop(view);
        (self.source, self.listed, self.log) = (None, None, LogWatch::default());
    }
}

/// A log tells where its commits end but not when they were made, so that is noted here.
#[derive(Default)]
struct LogWatch {
    /// When unread commits were first seen to reach each of these places.
    sightings: VecDeque<(u64, Instant)>,
    read: Option<(u64, Instant)>,
}

impl LogWatch {
    fn unread(&mut self, log: Log) -> Option<Unread> {
        let now = Instant::now();
        let moved = self.read.filter(|(read, _)| *read == log.read);
        let (_, moved) = *self.read.insert(moved.unwrap_or((log.read, now)));
        if (self.sightings.back()).is_none_or(|(last, _)| *last < log.committed) {
            self.sightings.push_back((log.committed, now));
        }
        let (is_crowded, mut index) = (self.sightings.len() > MAX_SIGHTINGS, 0);
        self.sightings.retain(|(place, _)| {
            index += 1;
            *place > log.read && *place <= log.committed && !(is_crowded && index % 2 == 0)
        });
        let (_, since) = *self.sightings.front()?;
        Some(Unread {
            bytes: log.committed - log.read,
            since,
            moved,
        })
    }
}
