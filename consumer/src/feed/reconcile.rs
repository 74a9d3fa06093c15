//! Moves each table to the state that its request and the operator call for.

use std::collections::HashMap;

use tapline::Position;

use super::Feed;
use super::tables::{Halt, State};
use crate::source::Source;
use crate::target::{Setup, Stand, Standing};
use crate::{Reason, Result};

impl Feed<'_> {
    /// Between two transactions. The next boundary commits the new standings.
    pub(super) fn reconcile(&mut self) {
        self.must_reconcile = false;
        self.tables.halt_twins();
        let mut changed: HashMap<Option<Standing>, Vec<String>> = HashMap::new();
        for index in self.tables.those(|_| true) {
            self.reconcile_load(index);
            let (served, table) = (self.tables.served(index), &self.tables.all[index]);
            let waits = self.tables.is_halted(index);
            let has_position = table.is_current() || !served.loads;
            let state = match table.state {
                State::Replicating | State::Behind(_) | State::CatchingUp(_)
                    if table.halt == Some(Halt::Discarded) =>
                {
                    State::Unloaded(Reason::Stale)
                }
                State::Replicating if waits && has_position => State::Behind(self.position),
                State::CatchingUp(position) if waits => State::Behind(position),
                State::Behind(position) if !waits => State::CatchingUp(position),
                state => state,
            };
            let table = &mut self.tables.all[index];
            let has_moved = std::mem::replace(&mut table.state, state) != state;
            let standing = table.standing();
            if table.is_current() && table.stored != standing {
                table.stored.clone_from(&standing);
                let intact = table.held.iter().filter(|held| held.current);
                let names = changed.entry(standing).or_default();
                names.extend(intact.map(|held| held.name.clone()));
            } else if !has_moved {
                continue;
            }
            self.is_unsettled = true;
        }
        for (standing, names) in changed {
            self.stand(names, standing);
        }
        self.note_backlog();
    }

    fn reconcile_load(&mut self, index: usize) {
        match (self.tables.all[index].state, self.tables.is_halted(index)) {
            (State::Loading(_), true) => self.cancel_load(index),
            (State::Unloaded(reason), false) if self.tables.served(index).loads => {
                self.ask_for_load(index, reason);
            }
            (State::Unloaded(_), false) => self.must_survey = true,
            _ => {}
        }
    }

    /// Does all that is due between two transactions, for the tables' states and their loads.
    #[inline]
    pub(super) fn tend(&mut self, source: &mut dyn Source) -> Result<()> {
        loop {
            if self.must_settle() {
                self.settle(source)?;
            }
            if !self.loads.is_idle() {
                self.attend_to_loads(source)?;
            }
            if !self.must_settle() || self.outbox.is_closed() {
                return Ok(());
            }
        }
    }

    #[inline]
    pub(super) fn must_settle(&self) -> bool {
        self.must_reconcile | self.must_survey | self.is_unsettled
    }

    /// Changes the tables' states, and shows the outcome once it is committed.
    #[cold]
    fn settle(&mut self, source: &mut dyn Source) -> Result<()> {
        self.finish_renaming()?;
        loop {
            if self.must_reconcile {
                self.reconcile();
            }
            // Where DDL commits, all before it must have been committed.
            if (self.is_unsettled || self.must_survey) && !self.commit_now() {
                return Ok(());
            }
            if !self.must_survey {
                break;
            }
            self.survey(&source.tables()?, None)?;
            self.is_unsettled = true;
        }
        if std::mem::take(&mut self.is_unsettled) {
            self.pin_backlog();
            self.show_all();
        }
        Ok(())
    }

    /// Has the target commit the stream's position, and tells whether it has.
    pub(super) fn commit_now(&mut self) -> bool {
        let checkpoint = self.checkpoint();
        self.marked = Some(checkpoint);
        self.outbox.commit_now(checkpoint)
    }

    pub(super) fn stand(&mut self, tables: Vec<String>, to: Option<Standing>) {
        if !tables.is_empty() {
            let (tables, from) = (tables.into(), None);
            self.set_up(Setup::Stand(Stand { tables, from, to }));
        }
    }

    fn oldest_position(&self) -> Option<Position> {
        self.tables.all.iter().filter_map(|it| it.position()).min()
    }

    /// Lets the journal drop what no table needs. The target must have committed their positions.
    fn pin_backlog(&mut self) {
        self.session.pins.set_backlog(self.oldest_position());
    }

    /// Keeps the journal for the tables that have fallen behind.
    pub(super) fn pin_backlog_at_most(&mut self) {
        if let Some(position) = self.oldest_position() {
            self.session.pins.lower_backlog(position);
        }
    }
}
