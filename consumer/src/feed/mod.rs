//! The reading thread: turns the journal into batches, and asks for loads where they are needed.
//!
//! It marks a boundary only where the target's current tables show a state that the source had.
//! A table that must be loaded stops being current in the commit that passes over its first change.

mod alter;
mod change;
mod load;
mod outbox;
mod tables;
mod unreadable;
mod wait;
mod without_scan;

use std::time::Instant;

use tapline::{Journal, Position, Reader};

use crate::changes::Certainty;
use crate::history::Start;
use crate::selection::Selection;
use crate::session::Session;
use crate::source::Source;
use crate::target::{Checkpoint, Claim, Holdings, Setup};
use crate::{Error, ErrorKind, Event, Progress, Reason, Result, Schema};
use alter::Survey;
pub(crate) use load::Loads;
pub(crate) use outbox::{Inbox, Outbox, channel};
pub(crate) use tables::collision;
use tables::{Followed, State, Tables};
use wait::{HoldUp, LOOK_INTERVAL};

/// Why the reading thread has ended.
#[derive(Debug)]
pub(crate) enum Ending {
    /// All that was asked for has been sent.
    Finished,
    /// The applying thread has ended, or the source has changed. A new session may go on.
    Closed,
    /// The journal cannot be followed further from here.
    Break(Reason),
    /// These must be committed by themselves, before the next transaction is read again.
    SetUpFirst(Vec<Setup>, Vec<Event>),
    /// All has been done that can be, and a table could not be loaded.
    Failed(Error),
}

pub(crate) struct Settings {
    pub selection: Selection,
    /// See [`Source::goal`].
    pub goal: Option<Position>,
    pub once: bool,
    /// Whether the target has been found fit for all the tables that the source had at the start.
    pub is_checked: bool,
    pub replace: bool,
    pub certainty: Certainty,
}

pub(crate) struct Feed<'a> {
    session: &'a Session,
    journal: Journal,
    offers_scan: bool,
    settings: Settings,
    progress: Progress,
    outbox: Outbox,
    tables: Tables,
    /// The position of the transaction being read, or else of the last frame passed.
    position: Position,
    token: u64,
    commit_time: u64,
    replays_log: bool,
    transaction: Transaction,
    /// The last boundary, unless something has been set up since.
    marked: Option<Checkpoint>,
    loads: Loads<'a>,
    /// Tables that the target holds, and that the source did not have at the start.
    vanished: Vec<usize>,
    survey: Option<Survey>,
    /// Set where a change cannot be taken in this session.
    ending: Option<Ending>,
    /// Set while a record is unreadable.
    correction_due_by: Option<Position>,
    caught_up: bool,
    hold_up: HoldUp,
    next_look: Instant,
    /// The reason last reported for which capture stands still.
    standstill: Option<String>,
}

#[derive(Default)]
struct Transaction {
    token: u64,
    commit_time: u64,
    changes_source: bool,
    changes_target: bool,
}

impl<'a> Feed<'a> {
    pub fn new(
        session: &'a Session,
        source: &dyn Source,
        start: &Start,
        holdings: Holdings,
        settings: Settings,
        loads: Loads<'a>,
        outbox: Outbox,
    ) -> Self {
        let position = start.reader.position();
        Self {
            session,
            journal: source.journal().clone(),
            offers_scan: source.offers_scan(),
            marked: holdings.checkpoint,
            tables: Tables::new(
                holdings.tables,
                settings.selection.clone(),
                session.abilities,
                session.progress.meter.clone(),
            ),
            settings,
            progress: session.progress.clone(),
            outbox,
            position,
            token: start.token,
            commit_time: start.commit_time,
            replays_log: source.replays_log(),
            transaction: Transaction::default(),
            loads,
            vanished: Vec::new(),
            survey: None,
            ending: None,
            correction_due_by: None,
            caught_up: false,
            hold_up: HoldUp::default(),
            next_look: Instant::now() + LOOK_INTERVAL,
            standstill: None,
        }
    }

    /// Runs until there is a reason to end. Whole transactions are sent even after an error.
    pub fn run(mut self, source: &mut dyn Source, mut start: Start) -> Result<Ending> {
        self.report_condition(source.condition());
        let ending = (self.survey(source, start.reload))
            .and_then(|()| self.follow(source, &mut start.reader));
        self.outbox.send_last();
        match ending {
            Err(error) if error.kind() == ErrorKind::Lost => Ok(Ending::Break(Reason::LostPlace)),
            ending => ending,
        }
    }

    /// Compares what the target holds with what is wanted of the source.
    fn survey(&mut self, source: &mut dyn Source, reload: Option<Reason>) -> Result<()> {
        for index in 0..self.tables.all.len() {
            let table = &self.tables.all[index];
            if table.state == State::Ignored {
                if table.is_current() {
                    let table = table.name.clone();
                    self.outbox.report_at_commit(Event::LeftBehind { table });
                }
                self.abandon(index);
            }
        }
        match self.offers_scan {
            true => self.survey_scans(source, reload),
            false => self.survey_without_scan(reload),
        }
    }

    fn follow(&mut self, source: &mut dyn Source, reader: &mut Reader) -> Result<Ending> {
        let mut between = true;
        loop {
            if between && let Some(ending) = self.between_transactions(source)? {
                return Ok(ending);
            }
            if std::mem::take(&mut between) && self.source_has_changed(source)? {
                return Ok(Ending::Closed);
            }
            match reader.next()? {
                Some(tapline::Event::Begin(transaction)) => {
                    self.position = transaction.position;
                    self.outbox.set_origin(transaction.position);
                    self.transaction = Transaction {
                        token: transaction.token,
                        commit_time: transaction.commit_time,
                        ..Transaction::default()
                    };
                }
                Some(tapline::Event::Change(change)) => {
                    self.change(&change)?;
                    if let Some(ending) = self.ending.take() {
                        return Ok(ending);
                    }
                    if self.outbox.send_if_full() && self.outbox.is_closed() {
                        return Ok(Ending::Closed);
                    }
                }
                Some(tapline::Event::End(position)) => {
                    self.end_transaction(position);
                    between = true;
                }
                Some(tapline::Event::Gap(gap)) => {
                    let cause = gap.cause.to_string();
                    self.progress.report(Event::Gap { cause });
                    if self.offers_scan {
                        return Ok(Ending::Break(Reason::Gap));
                    }
                    self.pass_gap(&gap)?;
                    between = true;
                }
                None => {
                    if reader.position() > self.position {
                        self.position = reader.position();
                    } else if !self.learns_goal(source)? {
                        self.wait(source, reader)?;
                        self.outbox.reading_since = Instant::now();
                    }
                    between = true;
                }
            }
        }
    }

    /// Attends to loads, and marks a boundary.
    #[inline]
    fn between_transactions(&mut self, source: &mut dyn Source) -> Result<Option<Ending>> {
        if let Some(due_by) = self.correction_due_by
            && self.awaits_correction(due_by)?
        {
            return Ok(self.outbox.is_closed().then_some(Ending::Closed));
        }
        if !self.loads.is_idle() {
            self.attend_to_loads(source)?;
        }
        if self.outbox.is_closed() {
            return Ok(Some(Ending::Closed));
        }
        let is_at_goal = self.settings.goal.is_some_and(|goal| self.position >= goal);
        if let Some(survey) = &self.survey
            && is_at_goal
            && self.position >= survey.end
        {
            self.follow_survey()?;
            return self.between_transactions(source);
        }
        let arrives =
            !self.caught_up && self.loads.is_idle() && self.survey.is_none() && is_at_goal;
        let mut ending = None;
        if arrives {
            // Where DDL commits, the last transaction must have been committed before it.
            self.mark_boundary();
            match self.offers_scan {
                true => self.drop_vanished_tables(source)?,
                false => self.create_quiet_tables(source)?,
            }
            self.caught_up = true;
            ending = self.verdict();
            if !matches!(ending, Some(Ending::Failed(_))) {
                self.outbox.report_at_commit(Event::CaughtUp);
            }
            self.marked = None;
        }
        self.mark_boundary();
        Ok(ending)
    }

    #[inline]
    fn mark_boundary(&mut self) {
        let checkpoint = self.checkpoint();
        if self.marked.replace(checkpoint) != Some(checkpoint) {
            self.outbox.boundary(checkpoint);
        }
    }

    /// How the consumer ends once it has caught up, if it does.
    fn verdict(&self) -> Option<Ending> {
        let has_nothing = || !self.tables.all.iter().any(Followed::is_current);
        match self.loads.first_failure() {
            Some(error) if self.settings.once || has_nothing() => Some(Ending::Failed(error)),
            _ => self.settings.once.then_some(Ending::Finished),
        }
    }

    #[inline]
    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            journal: self.journal.id(),
            position: self.position,
            token: self.token,
            commit_time: self.commit_time,
        }
    }

    fn end_transaction(&mut self, position: Position) {
        self.position = position;
        // A source that has lost nothing but fences has lost nothing.
        // But a place in a log is no proof of a commit until it comes with a time.
        let needs_time = self.replays_log && self.commit_time == 0;
        if (self.transaction.changes_source || needs_time) && self.transaction.token != 0 {
            (self.token, self.commit_time) = (self.transaction.token, self.transaction.commit_time);
        }
        self.outbox.tally.transactions += u64::from(self.transaction.changes_target);
        self.outbox.tally.last_commit_time = self.transaction.commit_time;
        self.transaction = Transaction::default();
        self.hold_up = HoldUp::default();
    }

    /// The target's rows of a table can no longer be trusted.
    fn reload(&mut self, index: usize, reason: Reason) -> Result<()> {
        if !self.offers_scan {
            return self.start_over(index, reason);
        }
        self.ask_for_load(index, reason);
        Ok(())
    }

    fn claim(&self, index: usize, schema: &Schema) -> Claim {
        Claim {
            schema: schema.clone(),
            source_table: self.tables.all[index].name.clone(),
            overwrite: self.settings.replace,
        }
    }

    fn set_up(&mut self, setup: Setup) {
        self.outbox.set_up(setup);
        self.marked = None;
    }

    /// Stops keeping a table up. The target keeps its rows.
    fn abandon(&mut self, index: usize) {
        for held in self.tables.release(index) {
            if held.current {
                self.set_up(Setup::Abandon(held.name));
            }
        }
    }
}
