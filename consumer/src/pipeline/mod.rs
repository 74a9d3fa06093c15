//! Runs one consumer: a series of sessions, each of which starts from what the target holds.

mod link;
mod preflight;
mod retry;
mod sequences;
mod start;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tapline::{JournalId, Position};

use crate::changes::Certainty;
use crate::map::mappers;
use crate::plan::Care;
use crate::session::Widenings;
use crate::source::OpenSource;
use crate::source::Source;
use crate::target::sink::{Sink, SinkTarget};
use crate::target::sqlite::SqliteTarget;
use crate::target::{Connection, Target};
use crate::{Error, ErrorKind, Event, Mapper, Progress, Reason, Request, Result, SourceUrl};
use crate::{Stage, Steering, Stop, TargetUrl};
pub use preflight::{Planned, check};

/// Each loader is two threads and two connections.
const MAX_LOADERS: usize = 64;

/// What to replicate, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// None stands for one request that synchronizes all tables.
    pub requests: Vec<Request>,
    /// The operator's hold on the consumer.
    pub steering: Steering,
    /// Ends when all that was committed at the start is applied.
    pub once: bool,
    /// Allows the target's rows to be overwritten, and reloads them if the source offers scans.
    pub replace: bool,
    /// How many connections may apply batches at once, and how many may load tables.
    pub parallel: Option<NonZeroUsize>,
}

impl Options {
    /// Makes one request the only one, which synchronizes the tables that match these patterns.
    pub fn select(&mut self, tables: &[impl AsRef<str>]) {
        self.requests = vec![Request {
            tables: tables.iter().map(|it| it.as_ref().to_owned()).collect(),
            ..Request::default()
        }];
    }
}

/// Makes requests ready for use, as a target serves them.
fn mappers_for(target: &dyn Target, requests: &[Request]) -> Result<Vec<Mapper>> {
    match requests {
        _ if !target.abilities().takes_events => mappers(requests),
        [] => mappers(&[Request::default().for_events()]),
        requests => mappers(&Vec::from_iter(requests.iter().map(Request::for_events))),
    }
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
    let source_path = source.path().cloned().unwrap_or_default();
    let make_target = |stop: &Stop| match target {
        TargetUrl::Sqlite(path) => {
            Ok(Box::new(SqliteTarget::new(path, stop)?.with_mode_of(&source_path)) as _)
        }
        TargetUrl::Jsonl(path) => crate::target::jsonl::file(path, Some(&source_path), stop),
        other => other.target(stop),
    };
    let open_source = opener(source.clone(), Some(target.clone()), options, progress);
    replicate_with(open_source, make_target, options, progress, stop).await
}

/// [`replicate`], to a target of the program's own.
pub async fn replicate_to(
    source: &SourceUrl,
    sink: impl Sink,
    options: &Options,
    progress: &Progress,
    stop: &Stop,
) -> Result<Outcome> {
    let make_target = |stop: &Stop| Ok(Box::new(SinkTarget::new(Box::new(sink), None, stop)) as _);
    let open_source = opener(source.clone(), None, options, progress);
    replicate_with(open_source, make_target, options, progress, stop).await
}

/// Opens a source, and the first time starts its capture.
fn opener(
    source: SourceUrl,
    target: Option<TargetUrl>,
    options: &Options,
    progress: &Progress,
) -> impl Fn(&Stop) -> Result<Box<dyn Source>> + use<> {
    let (replace, has_started) = (options.replace, AtomicBool::new(false));
    let progress = progress.clone();
    move |stop: &Stop| {
        // Only once, so that capture which somebody removes meanwhile stays removed.
        if has_started.load(Ordering::Relaxed) {
            return source.open_until(stop);
        }
        source.start(target.as_ref(), replace, stop, |slot| {
            has_started.store(true, Ordering::Relaxed);
            if let Some(slot) = slot {
                progress.report(Event::Capturing { slot });
            }
        })
    }
}

/// [`replicate`], for a source and a target of any kind. The source is opened for each session, and
/// for loads.
pub async fn replicate_with(
    open_source: impl Fn(&Stop) -> Result<Box<dyn Source>> + Send + Sync + 'static,
    make_target: impl FnOnce(&Stop) -> Result<Box<dyn Target>>,
    options: &Options,
    progress: &Progress,
    stop: &Stop,
) -> Result<Outcome> {
    let own_stop = Stop::default();
    let stop_on_drop = own_stop.on_drop();
    let target = make_target(&own_stop)?;
    let consumer = Consumer {
        open_source: Arc::new(open_source),
        loaders: loaders(options, &*target, progress)?,
        requests: mappers_for(&*target, &options.requests)?,
        target: Connection::new(target),
        options: options.clone(),
        progress: progress.clone(),
        stop: own_stop,
        memory: Memory {
            replace_pending: options.replace,
            ..Memory::default()
        },
    };
    let (tell, mut ended) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("tapline-apply".to_owned());
    let thread = thread.spawn(move || drop(tell.send(consumer.run_steered())));
    let thread = thread.map_err(crate::threads::no_thread)?;
    let ended = tokio::select! {
        ended = &mut ended => ended,
        () = stop.requested() => {
            drop(stop_on_drop);
            ended.await
        }
    };
    ended.unwrap_or_else(|_| std::panic::resume_unwind(thread.join().expect_err("it has panicked")))
}

fn loaders(options: &Options, target: &dyn Target, progress: &Progress) -> Result<usize> {
    let loaders = options.parallel.map_or(1, NonZeroUsize::get);
    if loaders > MAX_LOADERS {
        let message = format!("{loaders} loaders are more than the limit of {MAX_LOADERS}");
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("take about as many as the target has cores to spare"));
    }
    if loaders > 1 && target.abilities().one_writer {
        progress.report(Event::Serial);
        return Ok(1);
    }
    Ok(loaders)
}

struct Consumer {
    open_source: Arc<OpenSource>,
    target: Connection,
    loaders: usize,
    options: Options,
    /// As of the last session's start.
    requests: Vec<Mapper>,
    progress: Progress,
    stop: Stop,
    memory: Memory,
}

/// What one session leaves for the next.
#[derive(Default)]
struct Memory {
    /// Where the journal holds all that was committed at the start, once that is known.
    goal: Option<(JournalId, Position)>,
    first_journal: Option<JournalId>,
    offers_scan: bool,
    uncovered: Vec<(String, String)>,
    /// Whether all tables passed the checks at the last session's start.
    is_checked: bool,
    widenings: Arc<Widenings>,
    replace_pending: bool,
    reload: Option<Reason>,
    certainty: Certainty,
    /// Something has failed at or before this position, and its cause is being narrowed down.
    care: Option<(Care, Position)>,
    /// How many tables a commit may change, once the target has had no room for their locks.
    most_tables: Option<usize>,
    /// What the requests' policies make of that failure.
    verdict: Option<crate::collision::Verdict>,
    /// How far the last session had got when it ended, and whether its loaders were at work.
    reached: Option<Position>,
    was_parallel: bool,
    /// Whether the last session took the target further.
    has_advanced: bool,
    /// The end that the session was dealing with last, and whether it got to read the journal.
    stage: Stage,
    was_running: bool,
    /// Whether the last session failed after its start, and none has got any further since.
    has_stumbled: bool,
    /// The last journal that could not be read.
    failed_journal: Option<JournalId>,
    last_wait: Option<(String, Instant)>,
}
