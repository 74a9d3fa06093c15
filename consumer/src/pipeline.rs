//! Runs one consumer: a series of sessions, each of which starts from what the target holds.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use tapline::{Journal, JournalId, Position, Subscription};

use crate::apply::Applier;
use crate::changes::Certainty;
use crate::decode::decoder;
use crate::feed::{self, Ending, Feed, Settings};
use crate::selection::Selection;
use crate::source::Source;
use crate::subscription;
use crate::target::sqlite::SqliteTarget;
use crate::target::{Claim, Holdings, Target};
use crate::{Error, ErrorKind, Event, Progress, Reason, Result, SourceUrl, Stop, TargetUrl};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often the reading thread is woken until it has seen that it should end.
const WAKE_INTERVAL: Duration = Duration::from_millis(1);

/// What to replicate, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names and patterns, as [`Selection`] takes them. None means all tables.
    pub tables: Vec<String>,
    /// Ends when all that was committed at the start is applied.
    pub once: bool,
    /// Allows the target's rows to be overwritten, and reloads them if the source offers scans.
    pub replace: bool,
    /// How many loaders may write to the target at once.
    pub parallel: Option<NonZeroUsize>,
}

/// How a consumer ended, short of an error.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    /// [`Options::once`] is fulfilled.
    Finished,
    /// It was asked to stop.
    Stopped,
}

/// Brings the target up to date and, unless [`Options::once`] is set, keeps it so.
///
/// Dropping the future stops the consumer, without waiting for it.
pub async fn replicate(
    source: &SourceUrl,
    target: &TargetUrl,
    options: &Options,
    progress: &Progress,
    stop: &Stop,
) -> Result<Outcome> {
    let (SourceUrl::Sqlite(source_path) | SourceUrl::Journal(source_path)) = source;
    let source = source.clone();
    let open_source = move || source.open();
    match target {
        TargetUrl::Sqlite(path) => {
            if options.parallel.is_some_and(|loaders| loaders.get() > 1) {
                progress.report(Event::Serial);
            }
            let target = SqliteTarget::new(path)?.with_mode_of(source_path);
            replicate_with(open_source, target, options, progress, stop).await
        }
    }
}

/// [`replicate`], for a source and a target of any kind. The source is opened for each session.
pub async fn replicate_with(
    open_source: impl FnMut() -> Result<Box<dyn Source>> + Send + 'static,
    target: impl Target + Send + 'static,
    options: &Options,
    progress: &Progress,
    stop: &Stop,
) -> Result<Outcome> {
    let own_stop = StopOnDrop(Stop::default());
    let consumer = Consumer {
        target,
        selection: Selection::new(&options.tables),
        options: options.clone(),
        progress: progress.clone(),
        stop: own_stop.0.clone(),
        memory: Memory {
            replace_pending: options.replace,
            ..Memory::default()
        },
    };
    let runtime = tokio::runtime::Handle::current();
    let mut task = tokio::task::spawn_blocking(move || runtime.block_on(consumer.run(open_source)));
    let ended = tokio::select! {
        ended = &mut task => ended,
        () = stop.requested() => {
            drop(own_stop);
            task.await
        }
    };
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
}

struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

struct Consumer<T> {
    target: T,
    options: Options,
    selection: Selection,
    progress: Progress,
    stop: Stop,
    memory: Memory,
}

/// What one session leaves for the next.
#[derive(Default)]
struct Memory {
    /// The journal's end when it was first seen.
    goal: Option<(JournalId, Position)>,
    first_journal: Option<JournalId>,
    offers_scan: bool,
    uncovered: Vec<(String, String)>,
    replace_pending: bool,
    reload: Option<Reason>,
    certainty: Certainty,
    /// A row has failed at or before this position, and is being looked for.
    one_by_one: Option<Position>,
    /// How far the last session had read when it ended.
    reached: Option<Position>,
    has_committed: bool,
}

impl<T: Target> Consumer<T> {
    async fn run(
        mut self,
        mut open_source: impl FnMut() -> Result<Box<dyn Source>>,
    ) -> Result<Outcome> {
        let mut pause = FIRST_PAUSE;
        while !self.stop.is_requested() {
            let ended = match open_source() {
                Ok(source) => self.session(source).await,
                Err(error) => Err(error),
            };
            if std::mem::take(&mut self.memory.has_committed) {
                pause = FIRST_PAUSE;
            }
            match ended {
                Ok(Ending::Finished) => return Ok(Outcome::Finished),
                Ok(Ending::Closed) => {}
                Ok(Ending::Break(reason)) => self.memory.reload = Some(reason),
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost) => {
                    if pause == FIRST_PAUSE {
                        let reason = error.to_string();
                        self.progress.report(Event::Waiting { reason });
                    }
                    let _ = tokio::time::timeout(pause, self.stop.requested()).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Err(error) => self.prepare_retry(error)?,
            }
        }
        Ok(Outcome::Stopped)
    }

    /// Decides whether a failure is final.
    fn prepare_retry(&mut self, error: Error) -> Result<()> {
        let memory = &mut self.memory;
        match error.kind() {
            ErrorKind::RowMissing
                if !memory.offers_scan && memory.certainty == Certainty::Exact =>
            {
                memory.certainty = Certainty::MayLack;
                self.progress.report(Event::OlderRows);
            }
            ErrorKind::RowMissing | ErrorKind::RowRejected if memory.one_by_one.is_none() => {
                memory.one_by_one = memory.reached;
            }
            _ => return Err(error),
        }
        Ok(())
    }

    async fn session(&mut self, mut source: Box<dyn Source>) -> Result<Ending> {
        let journal = source.journal().clone();
        self.memory.offers_scan = source.offers_scan();
        // Nothing is changed, on either side, until these checks have passed.
        crate::target::refuse_part_of(&*source, &self.target)?;
        let holdings = self.target.open(source.name(), journal.id()).await?;
        self.check_tables(&mut *source, &holdings).await?;
        let place = subscription::name(self.target.name());
        let subscription = subscription::take(&*source, &place)?;

        let name = source.name().to_owned();
        let ended = self.subscribed(source, subscription).await;
        let has_nothing = holdings.checkpoint.is_none() && !self.memory.has_committed;
        let is_final = |error: &Error| error.kind() != ErrorKind::Unavailable;
        // Without scans, the journal is the only way that such a target can ever be filled.
        if has_nothing
            && self.memory.offers_scan
            && ended.as_ref().is_err_and(is_final)
            && let Err(error) = journal.forget(&place)
        {
            log::warn!("{place} got nothing, but still holds the journal's space: {error}");
        }
        ended.map_err(|error| match error.kind() {
            ErrorKind::Damaged => error.with_next_step(format!(
                "tapline journal check {name} shows the damage and the way past it"
            )),
            ErrorKind::Record if error.next_step().is_none() => error.with_next_step(format!(
                "mend the host. To get past this record, leave its table out with --tables, or \
                 run tapline journal discard {name} and then this with --replace"
            )),
            _ => error,
        })
    }

    /// Refuses tables that cannot be replicated, before any is.
    async fn check_tables(&mut self, source: &mut dyn Source, holdings: &Holdings) -> Result<()> {
        let tables = source.tables()?;
        // A host without scans may define its tables at any time.
        if self.memory.goal.is_none() && (source.offers_scan() || !tables.is_empty()) {
            self.selection.check(&tables)?;
        }
        let held = holdings.tables.iter().filter(|held| held.current);
        let held: HashMap<_, _> = held.map(|held| (&held.name, &held.shape)).collect();
        let mut claimed = HashMap::new();
        for table in tables.iter().filter(|t| self.selection.includes(&t.name)) {
            for schema in decoder(table)?.schemas() {
                let rival = claimed.insert(schema.name.to_ascii_lowercase(), &table.name);
                if let Some(rival) = rival.filter(|rival| **rival != table.name) {
                    return Err(feed::collision(rival, &table.name, &schema.name));
                }
                let is_held = |shape| !source.offers_scan() || shape == &schema.shape();
                if !held.get(&schema.name).copied().is_some_and(is_held) {
                    let claim = Claim {
                        schema: schema.clone(),
                        source_table: table.name.clone(),
                        overwrite: self.options.replace,
                    };
                    self.target.check(&claim).await?;
                }
            }
        }
        Ok(())
    }

    async fn subscribed(
        &mut self,
        mut source: Box<dyn Source>,
        mut subscription: Subscription,
    ) -> Result<Ending> {
        let journal = source.journal().clone();
        // Again, since the last consumer may have committed until the subscription was ours.
        let holdings = self.target.open(source.name(), journal.id()).await?;
        let checkpoint = holdings.checkpoint;
        source.fence()?;
        let settings = self.settings(&mut *source, checkpoint.is_none())?;
        let replace = self.memory.replace_pending && source.offers_scan();
        let reload = (self.memory.reload.take()).filter(|_| checkpoint.is_some());
        let reload = replace.then_some(Reason::Replace).or(reload);
        let start = crate::history::start(&*source, checkpoint, subscription.witnessed(), reload)?;
        if source.offers_scan() && (checkpoint.is_none() || start.reload.is_some() && !replace) {
            // This target will never read what lies before, and the reload may need the room.
            subscription.acknowledge(start.reader.position())?;
        }

        let first_position = start.reader.position();
        let one_by_one = self.memory.one_by_one;
        let (outbox, mut inbox) = feed::channel(one_by_one.is_some());
        let progress = self.progress.clone();
        let feed = Feed::new(&*source, &start, holdings, settings, progress, outbox);
        let reading = tokio::task::spawn_blocking(move || feed.run(&mut *source, start));
        let mut applier = Applier::new(&mut self.target, subscription, &self.progress, checkpoint);
        applier.one_by_one = one_by_one;
        let applied = tokio::select! {
            applied = applier.run(&mut inbox, &self.stop) => applied,
            () = self.stop.requested() => Ok(()),
        };
        drop(inbox);
        applier.target.rollback().await;
        let read = join(reading, &journal).await;
        self.memory.reached = applier.reached.or(Some(first_position));
        self.memory.one_by_one = applier.one_by_one;
        if applier.has_committed {
            self.memory.has_committed = true;
            self.memory.replace_pending = false;
            if let Err(error) = applier.acknowledge().await {
                log::warn!("the journal is not pruned until the next start: {error}");
            }
        }
        applied?;
        // Unless the applying thread saw the last batch, what the reading one found is yet to come.
        match applier.has_drained {
            true => read,
            false => Ok(Ending::Closed),
        }
    }

    /// Also reports, once, what the source cannot give.
    fn settings(&mut self, source: &mut dyn Source, is_new_target: bool) -> Result<Settings> {
        let journal = source.journal().clone();
        if self.memory.first_journal.is_none() && !source.offers_scan() {
            let pruned = is_new_target && journal.is_pruned()?;
            self.progress.report(Event::NoScan { pruned });
        }
        let known = std::mem::replace(&mut self.memory.uncovered, source.uncovered()?);
        for (table, reason) in self.memory.uncovered.iter().filter(|u| !known.contains(u)) {
            if self.selection.includes(table) {
                let (table, reason) = (table.clone(), reason.clone());
                self.progress.report(Event::Uncovered { table, reason });
            }
        }
        let goal = match self.memory.goal {
            Some((id, goal)) if id == journal.id() && goal <= journal.end()? => goal,
            _ => journal.end()?,
        };
        self.memory.goal = Some((journal.id(), goal));
        let first_journal = *self.memory.first_journal.get_or_insert(journal.id());
        Ok(Settings {
            selection: self.selection.clone(),
            goal,
            once: self.options.once,
            replace: self.options.replace && first_journal == journal.id(),
            certainty: self.memory.certainty,
        })
    }
}

/// Waits for the reading thread, which has lost its receiver and may be asleep.
async fn join(
    mut reading: tokio::task::JoinHandle<Result<Ending>>,
    journal: &Journal,
) -> Result<Ending> {
    loop {
        journal.wake_readers();
        if let Ok(ended) = tokio::time::timeout(WAKE_INTERVAL, &mut reading).await {
            return ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        }
    }
}
