//! Starts a session's threads, and winds them up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tapline::JournalId;

use super::Consumer;
use crate::apply::{Applier, Loaders};
use crate::error::stopped;
use crate::feed::{self, Ending, Feed, Loads, Outset, Settings};
use crate::journal::Subscription;
use crate::load::Queue;
use crate::plan::Care;
use crate::selection::Selection;
use crate::session::Session;
use crate::source::Source;
use crate::subscription;
use crate::target::{Holdings, Standing};
use crate::{Error, ErrorKind, Event, Kind, Reason, Result, Stage, Stop};

/// How often the reading thread is woken until it has seen that it should end.
const WAKE_INTERVAL: Duration = Duration::from_millis(1);
/// How often a host that replays its log is asked how far it has got.
const REPLAY_INTERVAL: Duration = Duration::from_millis(10);

impl Consumer {
    pub(super) fn session(&mut self, mut source: Box<dyn Source>) -> Result<Ending> {
        let journal = source.journal();
        self.memory.offers_scan = source.offers_scan();
        self.requests = self.requests();
        // Nothing is changed, on either side, until these checks have passed.
        let mut target = self.target.lock();
        crate::target::refuse_part_of(&*source, &**target)?;
        self.memory.stage = Stage::Target;
        let holdings = target.open(source.name(), journal.id())?;
        self.memory.is_checked = match self.check_tables(&mut *source, &mut **target, &holdings) {
            // Once the consumer runs, a table that does not fit fails by itself, at its load.
            Err(error)
                if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Occupied)
                    && self.memory.first_journal.is_some()
                    && source.offers_scan() =>
            {
                false
            }
            checked => checked.map(|()| true)?,
        };
        self.memory.stage = Stage::Source;
        let place = subscription::name(target.name());
        let is_new_place = !journal.consumers()?.iter().any(|c| c.name == place);
        let subscription = subscription::take(&*source, &place, self.is_rebuildable(&*source))?;
        drop(target);

        let name = source.name().to_owned();
        let ended = self.subscribed(source, subscription);
        self.progress.meter.end_session();
        let has_nothing = holdings.tables.is_empty() && self.progress.counters().tables_loaded == 0;
        let is_final = match &ended {
            Ok(ending) => matches!(ending, Ending::Failed(_)),
            Err(error) => error.kind() != ErrorKind::Unavailable,
        };
        let is_second = matches!(&ended, Err(error) if error.kind() == ErrorKind::SecondConsumer);
        // Without scans, the journal is the only way that a target with nothing can ever be filled.
        let is_useless = has_nothing && self.memory.offers_scan && is_final || self.only_copies();
        if (is_useless || is_second && is_new_place)
            && let Err(error) = journal.forget(&place)
        {
            log::warn!("{place} needs nothing, but still holds the journal's space: {error}");
        }
        let name = crate::shell_word(name);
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

    fn subscribed(
        &mut self,
        mut source: Box<dyn Source>,
        mut subscription: Subscription,
    ) -> Result<Ending> {
        self.memory.stage = Stage::Target;
        let mut holdings = self.target.lock().take_over()?;
        self.memory.stage = Stage::Source;
        let stored = holdings.checkpoint;
        // A target that follows no table has nothing to go on from, and nothing to lose.
        let follows = (holdings.tables.iter()).any(|held| held.standing != Some(Standing::Copied));
        let checkpoint = stored.filter(|_| follows && !self.only_copies() || !source.offers_scan());
        source.fence()?;
        // After a power cut, a host that replays its log may be yet to get as far as the target.
        let token = checkpoint.map_or(0, |checkpoint| checkpoint.token);
        while source.journal().last_token()? < token && source.goal()?.is_none() {
            if self.stop.is_requested() {
                return Err(stopped());
            }
            self.stop.sleep(REPLAY_INTERVAL);
        }
        let settings = self.settings(&mut *source, checkpoint.is_none())?;
        let replace = self.memory.replace_pending && source.offers_scan();
        let reload = (self.memory.reload.take()).filter(|_| checkpoint.is_some());
        let reload = replace.then_some(Reason::Replace).or(reload);
        self.options.steering.set_journal(Some(&source.journal()));
        let wishes = self.options.steering.wishes();
        if let Some(wished) = &wishes.0.requests
            && !(wished.iter().map(|it| it.request()))
                .eq(self.requests.iter().map(|it| it.request()))
        {
            self.memory.reload = reload.filter(|_| !replace);
            return Ok(Ending::Closed);
        }
        let start_for =
            |why| crate::history::start(&*source, checkpoint, subscription.witnessed(), why);
        let start = match start_for(reload) {
            Err(error)
                if error.kind() == ErrorKind::SourceRewound
                    && wishes.0.reload_all(&self.requests) =>
            {
                start_for(Some(Reason::Replace))?
            }
            start => start?,
        };
        let is_reloaded =
            start.reload.is_some_and(|it| it != Reason::Replace) && settings.is_rebuildable;
        if source.offers_scan() && (checkpoint.is_none() || is_reloaded) {
            // This target will never read what lies before, and the reload may need the room.
            subscription.acknowledge(start.reader.position())?;
        }

        let (session, queue) = (
            &self.new_session(&*source, &mut holdings),
            &Queue::new(self.loaders),
        );
        let (first_position, care) = (start.reader.position(), self.memory.care);
        let tables_loaded = self.progress.counters().tables_loaded;
        let mut applier = Applier::new(session, subscription, stored, care);
        applier.prepare_to_resolve(holdings.has_triggers, self.memory.verdict.take())?;
        let (mut outbox, mut inbox) = feed::channel(
            session,
            care.unzip().0.unwrap_or_default(),
            holdings.has_triggers,
        );
        outbox.most_tables = self.memory.most_tables.unwrap_or(usize::MAX);
        self.progress.meter.begin_session(stored, self.loaders);
        if !self.memory.has_stumbled {
            self.progress.board.reach(Stage::Target);
        }
        let (applied, read) = std::thread::scope(|scope| {
            let ends_threads = session.stop.on_drop();
            let loads = Loads::serve(queue, scope, session)?;
            let mut loaders = Loaders::spawn(scope, session)?;
            let feed = Feed::new(session, &*source, &start, stored, settings, loads, outbox);
            let outset = Outset {
                start,
                held: holdings.tables,
                requests: self.requests.clone(),
                wishes,
                uncovered: self.memory.uncovered.clone(),
            };
            let source = &mut *source;
            let reading = session.spawn(scope, "tapline-read", move || feed.run(source, outset))?;
            let applied = applier.run(&mut inbox, &mut loaders, &self.stop);
            self.memory.verdict = applier.end_resolving();
            drop((inbox, ends_threads));
            while !reading.is_finished() {
                session.journal.wake_readers();
                std::thread::sleep(WAKE_INTERVAL);
            }
            Ok::<_, Error>((applied, crate::threads::join(reading)))
        })?;
        self.requests = self.requests();
        self.memory.was_running = true;
        if applied.is_err() || read.as_ref().is_err_and(Error::is_of_a_lock) {
            self.memory.stage = Stage::Target;
        }
        self.memory.has_stumbled &= !applier.has_got_on;
        self.memory.reached = applier.reached.or(Some(first_position));
        (self.memory.care, self.memory.was_parallel) = (applier.care, applier.was_parallel);
        self.memory.has_advanced =
            applier.has_got_on || self.progress.counters().tables_loaded > tables_loaded;
        if applier.has_committed {
            self.memory.replace_pending = false;
            match applier.acknowledge() {
                // The target may have lost what it has not synced.
                Err(error) if applied.is_ok() && matches!(read, Ok(Ending::Finished)) => {
                    return Err(error);
                }
                Err(error) => log::debug!("the journal is not pruned yet: {error}"),
                Ok(()) => {}
            }
        }
        match (applied, read) {
            (Err(error), _) if error.kind() == ErrorKind::Narrow && !applier.was_parallel => {
                session.widen(&self.target, error).map(|_| Ending::Closed)
            }
            (Err(error), _) => Err(error),
            // The applying thread has not seen the last batch, so what was found is yet to come.
            _ if !applier.has_drained => Ok(Ending::Closed),
            (_, Ok(Ending::SetUpFirst(setups, events))) => {
                applier.set_up(&setups)?;
                (events.into_iter()).for_each(|event| self.progress.report(event));
                Ok(Ending::Closed)
            }
            (_, Ok(Ending::Finished)) => {
                let sequences = super::sequences::needed(
                    &mut *source,
                    &self.requests,
                    session.abilities.into(),
                )?;
                if !sequences.is_empty() {
                    self.target.lock().advance_sequences(&sequences)?;
                }
                Ok(Ending::Finished)
            }
            (_, read) => read,
        }
    }

    fn new_session(&self, source: &dyn Source, holdings: &mut Holdings) -> Session {
        let (target, stop) = (self.target.lock(), Stop::default());
        Session {
            open_source: Arc::clone(&self.open_source),
            source_name: source.name().to_owned(),
            journal: source.journal(),
            main: self.target.clone(),
            spare: Mutex::new(target.another(&stop)),
            abilities: target.abilities(),
            constrained: std::mem::take(&mut holdings.constrained),
            widths: std::mem::take(&mut holdings.widths),
            loaders: self.loaders,
            steering: self.options.steering.clone(),
            progress: self.progress.clone(),
            stop,
            consumer_stop: self.stop.clone(),
            pins: Default::default(),
            feeders: Default::default(),
            widenings: Arc::clone(&self.memory.widenings),
            destinations: Default::default(),
        }
    }

    /// The source tables that any request takes.
    fn selection(&self) -> Selection {
        let patterns = || self.requests.iter().map(|it| &it.request().tables);
        match patterns().any(Vec::is_empty) {
            true => Selection::new(&[]),
            false => Selection::new(&Vec::from_iter(patterns().flatten().cloned())),
        }
    }

    /// Whether the journal may take the consumer's place away at its size limit.
    fn is_rebuildable(&self, source: &dyn Source) -> bool {
        source.offers_scan() && feed::are_rebuildable(&self.requests)
    }

    /// Copies need the journal only while they are loaded.
    fn only_copies(&self) -> bool {
        (self.requests.iter()).all(|it| it.request().kind == Kind::Copy)
    }

    /// `--replace` does not cover a journal that has taken the place of the first.
    fn may_replace(&self, journal: JournalId) -> bool {
        self.options.replace && self.memory.first_journal == Some(journal)
    }

    /// Also reports, once, what the source cannot give.
    fn settings(&mut self, source: &mut dyn Source, is_new_target: bool) -> Result<Settings> {
        let journal = source.journal();
        if self.memory.first_journal.is_none() && !source.offers_scan() {
            let pruned = is_new_target && journal.is_pruned()?;
            self.progress.report(Event::NoScan { pruned });
        }
        let known = std::mem::replace(&mut self.memory.uncovered, source.uncovered()?);
        for (table, reason) in self.memory.uncovered.iter().filter(|u| !known.contains(u)) {
            let selection = self.selection();
            if selection.includes(table) || selection.includes_primary_of(table, source)? {
                let (table, reason) = (table.clone(), reason.clone());
                self.progress.report(Event::Uncovered { table, reason });
            }
        }
        let goal = match self.memory.goal {
            Some((id, goal)) if id == journal.id() && goal <= journal.end()? => Some(goal),
            _ => source.goal()?,
        };
        self.memory.goal = goal.map(|goal| (journal.id(), goal));
        self.memory.first_journal.get_or_insert(journal.id());
        Ok(Settings {
            goal,
            once: self.options.once,
            is_checked: self.memory.is_checked,
            replace: self.may_replace(journal.id()),
            certainty: self.memory.certainty,
            is_rebuildable: self.is_rebuildable(source),
            wants_whole_rows: matches!(self.memory.care, Some((Care::Resolving, _))),
            careful_until: self.memory.care.map(|(_, until)| until),
        })
    }
}
