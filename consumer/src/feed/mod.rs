//! The reading thread: turns the journal into batches, and asks for loads where they are needed.
//!
//! It marks a boundary only where the target's current tables show a state that the source had.
//! A table that must be loaded stops being current in the commit that passes over its first change.

mod alter;
mod backlog;
mod beginning;
mod change;
mod deploy;
mod derived;
mod load;
mod orders;
mod outbox;
mod reconcile;
mod show;
mod survey;
mod tables;
mod unreadable;
mod wait;
mod without_scan;

use std::sync::Arc;
use std::time::Instant;

use tapline::Position;

use crate::changes::Certainty;
use crate::collision::Feeder;
use crate::history::Start;
use crate::journal::{Journal, Reader};
use crate::session::Session;
use crate::source::Source;
use crate::steering::Wishes;
use crate::target::{Checkpoint, Claim, Destination, HeldTable, Setup};
use crate::{Create, Error, ErrorKind, Event, Kind, Mapper, Progress, Reason, Result, Schema};
use backlog::Backlog;
pub(crate) use deploy::are_rebuildable;
pub(crate) use load::Loads;
use orders::Orders;
pub(crate) use outbox::{Inbox, Outbox, channel};
use survey::Surveyed;
pub(crate) use tables::collision;
use tables::{Followed, State, Tables};
use wait::{HoldUp, LOOK_INTERVAL, Rest};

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
    /// See [`Source::goal`].
    pub goal: Option<Position>,
    pub once: bool,
    /// Whether the target has been found fit for all the tables that the source had at the start.
    pub is_checked: bool,
    pub replace: bool,
    pub certainty: Certainty,
    /// How the journal was told that it may treat the consumer's place.
    pub is_rebuildable: bool,
    /// Something has failed at or before this position, and its cause is being narrowed down.
    pub careful_until: Option<Position>,
    /// Whether an update must give all of its row, since the target may lack that.
    pub wants_whole_rows: bool,
}

/// What a session starts from.
pub(crate) struct Outset {
    pub start: Start,
    pub held: Vec<HeldTable>,
    pub requests: Vec<Mapper>,
    /// With the ticket up to which they go.
    pub wishes: (Wishes, u64),
    /// See [`Source::uncovered`].
    pub uncovered: Vec<(String, String)>,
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
    /// The state of the tables that take the changes being read: the stream's, or a backlog's.
    lane: State,
    backlog: Backlog,
    derived: derived::Derived,
    /// How many changes and transactions have been read.
    records_read: u64,
    rest: Rest,
    token: u64,
    commit_time: u64,
    replays_log: bool,
    transaction: Transaction,
    /// The last boundary, unless something has been set up since.
    marked: Option<Checkpoint>,
    loads: Loads<'a>,
    orders: Orders,
    /// What is due at the end of the transaction in hand.
    must_reconcile: bool,
    must_survey: bool,
    /// States have changed that are yet to be committed and shown.
    is_unsettled: bool,
    /// Tables that the target holds, and that the source did not have at the last survey.
    vanished: Vec<usize>,
    surveyed: Vec<Surveyed>,
    /// Tables whose columns are written under their old names until the transaction ends.
    awaiting_renames: Vec<usize>,
    /// The journal holds up to here what had been committed at the last survey.
    survey_goal: Option<Position>,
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
        stored: Option<Checkpoint>,
        settings: Settings,
        loads: Loads<'a>,
        outbox: Outbox,
    ) -> Self {
        let position = start.reader.position();
        Self {
            session,
            journal: source.journal(),
            offers_scan: source.offers_scan(),
            marked: stored,
            tables: Tables::new(
                session.abilities,
                session.progress.meter.clone(),
                settings.wants_whole_rows,
            ),
            settings,
            progress: session.progress.clone(),
            outbox,
            position,
            lane: State::Replicating,
            backlog: Backlog::default(),
            derived: derived::Derived::new(position),
            records_read: 0,
            rest: Rest::default(),
            token: start.token,
            commit_time: start.commit_time,
            replays_log: source.replays_log(),
            transaction: Transaction::default(),
            loads,
            orders: Orders::default(),
            must_reconcile: false,
            must_survey: false,
            is_unsettled: false,
            vanished: Vec::new(),
            surveyed: Vec::new(),
            awaiting_renames: Vec::new(),
            survey_goal: None,
            ending: None,
            correction_due_by: None,
            caught_up: false,
            hold_up: HoldUp::default(),
            next_look: Instant::now() + LOOK_INTERVAL,
            standstill: None,
        }
    }

    /// Runs until there is a reason to end. Whole transactions are sent even after an error.
    pub fn run(mut self, source: &mut dyn Source, outset: Outset) -> Result<Ending> {
        let ending = self.set_out(source, outset).and_then(|mut reader| {
            // Only now, so that whoever sees the link up also sees how the tables stand.
            self.progress.board.reach(crate::Stage::Source);
            self.report_condition(source.condition());
            self.follow(source, &mut reader)
        });
        self.outbox.send_last();
        match ending {
            Err(error) if error.kind() == ErrorKind::Lost => Ok(Ending::Break(Reason::LostPlace)),
            ending => ending,
        }
    }

    /// Compares what the target holds with what is wanted of the source.
    ///
    /// The reader may stand elsewhere than the target does, so all of this is one commit.
    fn set_out(&mut self, source: &mut dyn Source, outset: Outset) -> Result<Reader> {
        let (definitions, stored, reload) = (source.tables()?, self.marked, outset.start.reload);
        self.install(&outset.requests, outset.held, &definitions)?;
        for (name, reason) in outset.uncovered {
            let source = self.tables.source_named(&name);
            self.tables.sources[source].uncaptured = Some(reason);
        }
        self.comply(outset.wishes.0, outset.wishes.1)?;
        self.survey_without_scan(reload, stored)?;
        self.reconcile();
        self.survey(&definitions, reload)?;
        self.check_places()?;
        self.loads.take_as_checked(self.settings.is_checked);
        self.show_all();
        Ok(outset.start.reader)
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
                Some(tapline::Event::Begin(transaction)) => self.begin_transaction(&transaction)?,
                Some(tapline::Event::Change(change)) => {
                    self.take_change(&change)?;
                    if let Some(ending) = self.ending.take() {
                        return Ok(ending);
                    }
                }
                Some(tapline::Event::End(position)) => {
                    self.end_transaction(position)?;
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

    /// Attends to orders, loads and backlogs, and marks a boundary.
    #[inline]
    fn between_transactions(&mut self, source: &mut dyn Source) -> Result<Option<Ending>> {
        if let Some(due_by) = self.correction_due_by
            && self.awaits_correction(due_by)?
        {
            return Ok(self.outbox.is_closed().then_some(Ending::Closed));
        }
        if self.session.steering.ticket() != self.orders.ticket && !self.take_orders(source)? {
            self.mark_boundary();
            return Ok(Some(Ending::Closed));
        }
        self.tend(source)?;
        if self.has_backlog() && !self.outbox.is_closed() {
            self.catch_up()?;
            if self.ending.is_some() {
                return Ok(self.ending.take());
            }
            self.tend(source)?;
        }
        if self.outbox.is_closed() {
            return Ok(Some(Ending::Closed));
        }
        if !self.surveyed.is_empty() && self.has_passed_survey() {
            self.follow_survey()?;
            return self.between_transactions(source);
        }
        if !self.derived.loaded.is_empty() {
            self.hand_over(source)?;
        }
        let ending = match !self.caught_up && self.has_arrived() {
            true => self.arrive(source)?,
            false => None,
        };
        if !self.orders.are_done() {
            self.answer_orders()?;
        }
        self.mark_boundary();
        Ok(ending)
    }

    fn has_arrived(&self) -> bool {
        self.settings.goal.is_some_and(|goal| self.position >= goal)
            && self.loads.is_idle()
            && self.backlog.start.is_none()
            && (self.surveyed.is_empty() && self.vanished.is_empty() || self.has_passed_survey())
    }

    #[cold]
    fn arrive(&mut self, source: &mut dyn Source) -> Result<Option<Ending>> {
        // Where DDL commits, the last transaction must have been committed before it.
        self.mark_boundary();
        self.drop_vanished_tables(source)?;
        self.create_quiet_tables(source)?;
        self.pass_beginnings()?;
        self.caught_up = true;
        let ending = self.verdict();
        if !matches!(ending, Some(Ending::Failed(_))) {
            self.outbox.report_at_commit(Event::CaughtUp);
        }
        self.marked = None;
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

    #[inline]
    fn begin_transaction(&mut self, transaction: &tapline::Transaction<'_>) -> Result<()> {
        self.position = transaction.position;
        self.outbox.set_origin(transaction.position);
        if self.derived.is_wanted {
            self.derived.stamp.begin(transaction);
        }
        self.tables.exits().for_each(|exit| exit.begin(transaction));
        self.transaction = Transaction {
            token: transaction.token,
            commit_time: transaction.commit_time,
            ..Transaction::default()
        };
        Ok(())
    }

    #[inline]
    fn end_transaction(&mut self, position: Position) -> Result<()> {
        self.tables.exits().try_for_each(|exit| exit.end())?;
        self.position = position;
        self.records_read += 1;
        // A source that has lost nothing but fences has lost nothing.
        // But a place in a log is no proof of a commit until it comes with a time.
        let needs_time = self.replays_log && self.commit_time == 0;
        if (self.transaction.changes_source || needs_time)
            && self.transaction.token != 0
            && self.lane == State::Replicating
        {
            (self.token, self.commit_time) = (self.transaction.token, self.transaction.commit_time);
        }
        self.outbox.tally.transactions += u64::from(self.transaction.changes_target);
        self.outbox.tally.last_commit_time = self.transaction.commit_time;
        self.transaction = Transaction::default();
        if self.lane == State::Replicating && std::mem::take(&mut self.hold_up).is_reported {
            self.progress.board.reach(crate::Stage::Source);
        }
        Ok(())
    }

    /// The target's rows of a table can no longer be trusted.
    fn reload(&mut self, index: usize, reason: Reason) -> Result<()> {
        if self.tables.kind(index) == Kind::Changes {
            return self.go_on_without(index, reason);
        } else if !self.offers_scan {
            return self.start_over(index, reason);
        }
        self.ask_for_load(index, reason);
        Ok(())
    }

    /// The same for all the tables that take the changes being read.
    fn reload_lane(&mut self, reason: Reason) -> Result<()> {
        let lane = self.tables.those(|table| table.state == self.lane);
        (lane.into_iter()).try_for_each(|index| self.reload(index, reason))
    }

    fn may_overwrite(&self, index: usize) -> bool {
        self.settings.replace || self.tables.mapper(index).request().create == Create::Replace
    }

    fn claim(&self, index: usize, schema: &Schema) -> Claim {
        Claim {
            schema: schema.for_kind(self.tables.kind(index)),
            request: self.tables.mapper(index).request().name.clone(),
            source_table: self.tables.all[index].name.clone(),
            overwrite: self.may_overwrite(index),
        }
    }

    /// Names a target table that the stream writes to.
    fn destination_for(&self, index: usize, schema: &Schema) -> Arc<Destination> {
        let destination = self.session.destination(schema, None);
        let feeder = Feeder {
            mapper: self.tables.mapper(index).clone(),
            source_table: self.tables.all[index].name.clone(),
        };
        self.session.feeders.insert(&destination, feeder);
        destination
    }

    fn set_up(&mut self, setup: Setup) {
        self.outbox.set_up(setup);
        (self.marked, self.backlog.tables) = (None, None);
    }

    /// Stops keeping a table up. The target keeps its rows.
    fn abandon(&mut self, index: usize) {
        for mut held in self.tables.release(index) {
            if held.current {
                self.set_up(Setup::Abandon(held.name.clone()));
            }
            (held.current, held.standing) = (false, None);
            self.tables.leave(held);
        }
    }
}
