//! One table's way from its scan to the commit that makes it current.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tapline::Position;
use tokio::sync::oneshot;

use super::fill::Fill;
use super::replay::Replay;
use super::report::{note_end, note_pin, note_start};
use super::{Load, Message, Outcome, Pause, Queue};
use crate::changes::Certainty;
use crate::error::stopped;
use crate::initial_state::TableScan;
use crate::session::Session;
use crate::source::Source;
use crate::target::{Claim, Connection, Destination, HeldTable, Setup, Stand, Standing};
use crate::{Error, ErrorKind, Event, Kind, Reason, Result, cited};

/// A load that has lost a connection starts again so often, before the whole session does. Only a
/// new session ends what a lost connection may have left running on the target.
const TRIES: u32 = 3;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(200);
const PAUSE_FOR_A_LOCK: Duration = Duration::from_secs(1);
/// The stream is paused once the table has caught up in less time than this, or has tried so often.
const SHORT_REPLAY: Duration = Duration::from_millis(20);
const CATCH_UPS: usize = 10;

/// Loads one table after another.
pub(super) struct Worker<'a> {
    session: &'a Session,
    queue: &'a Queue,
    messages: mpsc::Sender<Message>,
    /// Both are kept while requests are waiting.
    source: Option<Box<dyn Source>>,
    connection: Option<Connection>,
    /// The stages of the attempt in hand.
    stages: Vec<Arc<Destination>>,
    /// Dropped only after the reading thread has been told how the load ended.
    pause: Option<Pause>,
    /// Whether the table may have become current, though the commit failed.
    is_in_doubt: bool,
    /// Whether this load has given a connection up, whose session may still hold locks.
    has_reconnected: bool,
}

/// Why an attempt came to nothing.
pub(super) enum Setback {
    /// What was read is void, so the table is read again.
    Void(Reason),
    /// A column was widened, so the table is read again.
    Widened,
    Cancelled,
    Error(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub(super) type Attempt<T> = std::result::Result<T, Setback>;

impl Load {
    pub(super) fn check_cancel(&self) -> Attempt<()> {
        match self.cancel.is_requested() {
            true => Err(Setback::Cancelled),
            false => Ok(()),
        }
    }
}

impl<'a> Worker<'a> {
    pub fn new(session: &'a Session, queue: &'a Queue, messages: mpsc::Sender<Message>) -> Self {
        Self {
            session,
            queue,
            messages,
            source: None,
            connection: None,
            stages: Vec::new(),
            pause: None,
            is_in_doubt: false,
            has_reconnected: false,
        }
    }

    pub fn run(mut self) {
        while let Some((request, _seat)) = self.queue.take() {
            let outcome = match self.load(&request) {
                Ok(outcome) => outcome,
                Err(error) => return self.send(Message::Broken(error)),
            };
            note_end(self.session, &request, &outcome);
            let (on_report, reported) = oneshot::channel();
            self.send(Message::Ended(request.index, outcome, on_report));
            if self.pause.take().is_some() {
                // The seat's next load must not be reported before the end of this one.
                let _ = reported.blocking_recv();
            }
            if self.queue.is_empty() {
                (self.source, self.connection) = (None, None);
            }
        }
    }

    fn load(&mut self, request: &Load) -> Result<Outcome> {
        let (mut reason, mut tries) = (Some(request.reason), 1);
        let mut unnamed_changes = 0;
        self.has_reconnected = false;
        loop {
            let setback = match self.attempt(request, &mut reason) {
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Error(error)) if self.is_in_doubt => return Err(error),
                // The lock may be our own, which only a new session ends.
                Err(Setback::Error(error)) if error.is_of_a_lock() && self.has_reconnected => {
                    return Err(error);
                }
                Err(setback) => setback,
            };
            self.pause = None;
            let setback = match (setback, &self.connection) {
                (Setback::Error(error), Some(connection)) if error.kind() == ErrorKind::Narrow => {
                    let widened = self.session.widen(connection, error);
                    widened.map_or_else(Setback::Error, |_| Setback::Widened)
                }
                (setback, _) => setback,
            };
            self.drop_stages();
            let error = match setback {
                Setback::Error(error)
                    if error.kind() == ErrorKind::Incomplete && unnamed_changes < TRIES =>
                {
                    (unnamed_changes, reason) = (unnamed_changes + 1, Some(Reason::Incomplete));
                    continue;
                }
                Setback::Void(Reason::NoIdentity) if unnamed_changes == TRIES => {
                    outrun(&request.table)
                }
                Setback::Void(why) => {
                    unnamed_changes += u32::from(why == Reason::NoIdentity);
                    reason = Some(why);
                    continue;
                }
                Setback::Widened => continue,
                Setback::Cancelled => {
                    // The scan and the stages were left halfway.
                    (self.source, self.connection) = (None, None);
                    return Ok(Outcome::Cancelled);
                }
                Setback::Error(error) => error,
            };
            (self.source, self.connection) = (None, None);
            let may_retry = tries < TRIES && !self.session.abilities.one_writer;
            match error.kind() {
                ErrorKind::Unavailable if may_retry && !self.session.stop.is_requested() => {
                    let reason = error.to_string();
                    self.session.progress.report(Event::Waiting { reason });
                    self.session.stop.sleep(PAUSE_BETWEEN_TRIES * tries);
                    tries += 1;
                    self.has_reconnected = true;
                }
                ErrorKind::Unavailable
                | ErrorKind::Lost
                | ErrorKind::Damaged
                | ErrorKind::Journal
                | ErrorKind::SecondConsumer => return Err(error),
                _ => return Ok(Outcome::Failed(error)),
            }
        }
    }

    /// With a `reason`, the load is reported as a new one.
    fn attempt(&mut self, request: &Load, reason: &mut Option<Reason>) -> Attempt<Outcome> {
        let (session, name) = (self.session, &request.table);
        if session.stop.is_requested() {
            return Err(stopped().into());
        }
        request.check_cancel()?;
        let connection = match &self.connection {
            Some(connection) => connection.clone(),
            None => self.connection.insert(session.connect()?).clone(),
        };
        let start = session.pins.pin(request.index, &session.journal)?;
        note_pin(session, request, start);
        let source = match &mut self.source {
            Some(source) => source,
            none => none.insert((session.open_source)(&session.stop)?),
        };
        if source.journal().id() != session.journal.id() {
            return Err(Error::new(ErrorKind::Lost, "the journal was replaced").into());
        }
        let Some(mut scan) = TableScan::mapped(
            &mut **source,
            name,
            &request.mapper,
            session.abilities.into(),
        )?
        else {
            let pause = self.meet(start)?;
            Replay::check_absent(session, name, start, pause.checkpoint.position)?;
            self.pause = Some(pause);
            return Ok(Outcome::Gone);
        };
        if let Some(reason) = reason.take() {
            note_start(session, request, reason);
        }
        let claims = scan.schemas().iter().map(|schema| Claim {
            schema: schema.clone(),
            request: request.mapper.request().name.clone(),
            source_table: name.clone(),
            overwrite: request.overwrite,
        });
        let claims: Vec<Claim> = claims.collect();
        if !request.is_checked {
            connection.lock().check(&claims, scan.schemas())?;
        }
        let is_missing = |schema| matches!(connection.lock().forms(schema), Ok(None));
        let may_defer = (scan.schemas().iter()).all(|it| it.hints.defer_empty && is_missing(it));
        let fill = Fill {
            session,
            queue: self.queue,
            connection: &connection,
            load: request,
            claims: &claims,
        };
        let span = fill.run(&mut scan, &mut self.stages)?;
        let (definition, records) = (Arc::clone(scan.table()), scan.records());
        drop(scan);

        // Its first row makes the stream ask for it again.
        if may_defer && records == 0 {
            self.drop_stages();
            let pause = self.meet(span.end)?;
            Replay::check_absent(session, name, span.start, pause.checkpoint.position)?;
            self.pause = Some(pause);
            let (number, held) = (definition.number, Vec::new());
            return Ok(Outcome::Loaded {
                number,
                records,
                held,
            });
        }

        // From here on the span holds nothing undecided, and the stream's last writes to the table
        // are committed.
        drop(self.meet(span.end)?);
        let mut replay = Replay::new(session, &request.mapper, &definition, span.start);
        replay.aim(&[], |index, _| Arc::clone(&self.stages[index]))?;
        let mut transaction = connection.begin()?;
        replay.run(&mut transaction, span.end, Certainty::MayHave)?;
        transaction.commit_stage()?;

        let mut is_reported = false;
        let held = loop {
            request.check_cancel()?;
            let mut replay = Replay::new(session, &request.mapper, &definition, span.end);
            match self.publish(request, &connection, &claims, &mut replay) {
                // A long reader of the table must not cost the stage.
                Err(Setback::Error(error))
                    if error.is_of_a_lock() && !self.is_in_doubt && !self.has_reconnected =>
                {
                    self.pause = None;
                    if !std::mem::replace(&mut is_reported, true) {
                        let reason = format!("{} is loaded, but in use: {error}", cited(name));
                        session.progress.report(Event::Waiting { reason });
                    }
                    session.stop.sleep(PAUSE_FOR_A_LOCK);
                }
                published => break published?,
            }
            if session.stop.is_requested() {
                return Err(stopped().into());
            }
        };
        Ok(Outcome::Loaded {
            number: definition.number,
            records,
            held,
        })
    }

    /// Takes exact stages to the stream's position, and commits them there.
    fn publish(
        &mut self,
        request: &Load,
        connection: &Connection,
        claims: &[Claim],
        replay: &mut Replay<'_>,
    ) -> Attempt<Vec<HeldTable>> {
        let session = self.session;
        // The stream could not get to a meeting while this has its connection.
        if session.abilities.one_writer {
            self.pause = Some(self.meet(replay.position())?);
        }
        let _publishing = session.pins.publishing();
        let mut transaction = connection.begin()?;
        let mut held = Vec::new();
        for (claim, stage) in claims.iter().zip(&self.stages) {
            let stage = stage.stage.as_deref().unwrap_or_default();
            held.push(HeldTable {
                name: claim.schema.name.clone(),
                request: claim.request.clone(),
                source_table: claim.source_table.clone(),
                shape: transaction.publish(claim, stage)?,
                current: true,
                standing: None,
                lost_at: None,
            });
        }
        if request.mapper.request().kind == Kind::Copy {
            transaction.set_up(&Setup::Stand(Stand {
                tables: held.iter().map(|held| held.name.clone()).collect(),
                from: None,
                to: Some(Standing::Copied),
            }))?;
        }
        replay.aim(&held, |_, schema| session.destination(schema, None))?;
        let checkpoint = match &self.pause {
            Some(pause) => pause.checkpoint,
            None => {
                for _ in 0..CATCH_UPS {
                    let (began, end) = (Instant::now(), session.journal.settled_position()?);
                    replay.run(&mut transaction, end, Certainty::Exact)?;
                    if began.elapsed() < SHORT_REPLAY {
                        break;
                    }
                }
                let pause = self.meet(replay.position())?;
                self.pause.insert(pause).checkpoint
            }
        };
        replay.run(&mut transaction, checkpoint.position, Certainty::Exact)?;
        self.is_in_doubt = true;
        transaction.commit(Some(checkpoint), checkpoint)?;
        self.is_in_doubt = false;
        self.stages.clear();
        Ok(held)
    }

    fn meet(&self, position: Position) -> Result<Pause> {
        let (answer, pause) = oneshot::channel();
        self.send(Message::Meet(position, answer));
        pause.blocking_recv().map_err(|_| stopped())
    }

    fn send(&self, message: Message) {
        // It fails only once the session is over.
        let _ = self.messages.send(message);
        self.session.journal.wake_readers();
    }

    /// What this leaves, the next session drops.
    fn drop_stages(&mut self) {
        let Some(connection) = &self.connection else {
            return;
        };
        let mut target = connection.lock();
        target.rollback();
        for stage in self
            .stages
            .drain(..)
            .filter_map(|stage| stage.stage.clone())
        {
            if let Err(error) = target.drop_stage(&stage) {
                log::debug!("cannot drop {stage} yet: {error}");
            }
        }
    }
}

/// Reading the table over and over would only burden the source.
fn outrun(table: &str) -> Error {
    let message = format!(
        "{} changes during each of its loads, and the source does not log which rows do",
        cited(table)
    );
    Error::new(ErrorKind::Source, message).with_next_step(
        "give it a primary key or REPLICA IDENTITY FULL, or leave it out with --tables",
    )
}
