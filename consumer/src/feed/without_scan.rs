//! Follows tables that are never loaded, where nothing that is lost can be had again: those of a
//! source that offers no scan, and those of a request for changes only.

use std::sync::Arc;

use tapline::{Gap, GapCause, Position, Table};

use super::Feed;
use super::tables::State;
use crate::source::Source;
use crate::target::{Checkpoint, HeldTable, Setup};
use crate::{Error, ErrorKind, Event, Kind, Reason, Result, cited};

pub(super) const START_OVER: &str = "this source offers no scan to reload from. Keep a copy of the target if \
    you need one, then run this with --replace, which empties the tables concerned and goes on, \
    and have the host send their records again";

impl Feed<'_> {
    /// At a session's start. With `reload`, the journal does not continue from `stored`.
    pub(super) fn survey_without_scan(
        &mut self,
        reload: Option<Reason>,
        stored: Option<Checkpoint>,
    ) -> Result<()> {
        let stored = stored.filter(|stored| stored.journal == self.journal.id());
        for index in self.tables.those(|_| true) {
            if self.tables.served(index).loads {
                continue;
            }
            let table = &mut self.tables.all[index];
            if stored.is_none() {
                table.held.iter_mut().for_each(|held| held.lost_at = None);
            }
            let is_stale = table.held.iter().any(|held| !held.current);
            if let Some(reason) = reload {
                let from = stored.map(|stored| table.position().unwrap_or(stored.position));
                self.break_off(index, reason, from)?;
            } else if is_stale && self.tables.kind(index) != Kind::Changes {
                self.start_over(index, Reason::Stale)?;
            }
        }
        Ok(())
    }

    /// Follows a table that is waiting to be, from its request's beginning or else from `now`.
    pub(super) fn begin(
        &mut self,
        index: usize,
        definition: Option<&Arc<Table>>,
        now: Position,
    ) -> Result<()> {
        let State::Unloaded(reason) = self.tables.all[index].state else {
            return Ok(());
        };
        if self.tables.is_halted(index) {
            return Ok(());
        }
        let (table, beginning) = (&self.tables.all[index], self.tables.served(index).beginning);
        // One that the target holds may have had changes from after the beginning.
        let left_at = table.left_at().filter(|at| *at <= now);
        // As when its user has dropped it. It has had nothing that the stream has yet to read.
        let is_broken_off = |held: &HeldTable| !held.current && held.shape.has_changes_only();
        let lost_at = match table.held.iter().filter_map(|held| held.lost_at).max() {
            Some(at) if self.journal.holds(at)? => Some(at),
            _ => None,
        };
        let from = match beginning {
            _ if table.held.iter().any(is_broken_off) => {
                lost_at.max(beginning).unwrap_or(self.position)
            }
            Some(beginning) if table.held.is_empty() => beginning,
            Some(beginning) => left_at.map_or(now, |at| at.max(beginning)),
            None => now,
        };
        if self.tables.kind(index) != Kind::Changes {
            self.empty(index);
        } else if left_at != Some(from) {
            self.go_on_without(index, reason)?;
        }
        self.tables.all[index].state = State::CatchingUp(from);
        self.must_reconcile = true;
        // A table on the target remembers where it began. But a backlog may have older definitions.
        (definition.filter(|_| from == now)).map_or(Ok(()), |definition| {
            self.adopt(index, definition, false).map(drop)
        })
    }

    pub(super) fn pass_gap(&mut self, gap: &Gap) -> Result<()> {
        self.position = gap.position;
        let rewound = gap.cause == GapCause::SourceRewound && gap.source_token < self.token;
        let lane = self.tables.those(|table| table.state == self.lane);
        let may_pass =
            |&it: &usize| self.may_start_over(it) || self.tables.kind(it) == Kind::Changes;
        if rewound && !lane.iter().all(may_pass) {
            return Err(crate::history::rewound().with_next_step(START_OVER));
        }
        (self.token, self.commit_time) = (gap.source_token, 0);
        self.reload_lane(Reason::Gap)
    }

    /// Says that a request for changes has missed some of a table's. Its rows stay.
    pub(super) fn go_on_without(&mut self, index: usize, reason: Reason) -> Result<()> {
        let table = &self.tables.all[index];
        let is_yet_to_be_made = self.tables.served(index).beginning.is_some()
            && table.source.is_some()
            && matches!(table.state, State::CatchingUp(_));
        if !table.held.is_empty() || is_yet_to_be_made {
            let table = table.name.clone();
            let event = Event::Missed { table, reason };
            self.note(index, &event);
            self.outbox.report_once_at_commit(event);
            self.mark_derived(index, crate::derived::Mark::Gap);
        }
        Ok(())
    }

    /// A host asks for the load of a new table that may have rows from before its capture.
    pub(super) fn go_on_without_first_rows(&mut self, index: usize) {
        let table = self.tables.all[index].name.clone();
        let reason = Reason::New;
        let event = Event::Missed { table, reason };
        self.note(index, &event);
        self.outbox.report_at_commit(event);
    }

    /// Empties a table whose rows cannot be brought up to date, if the operator allows that.
    pub(super) fn start_over(&mut self, index: usize, reason: Reason) -> Result<()> {
        let table = &self.tables.all[index];
        if table.held.is_empty() {
            return Ok(());
        }
        if !self.offers_scan && self.journal.takes_orders()? {
            let message = "the source has begun to offer scans";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if !self.may_start_over(index) {
            let (name, position) = (&table.name, self.position);
            let message = format!(
                "cannot keep {} up to date at {position}: {reason}",
                cited(name)
            );
            return Err(Error::new(ErrorKind::Gap, message).with_next_step(START_OVER));
        }
        self.empty(index);
        Ok(())
    }

    fn empty(&mut self, index: usize) {
        if self.tables.is_twin(index) {
            return self.start_derived_over(index);
        }
        let (table, held) = (
            self.tables.all[index].name.clone(),
            self.tables.release(index),
        );
        if !held.is_empty() {
            self.outbox.report_at_commit(Event::Emptied { table });
        }
        for held in held {
            self.set_up(Setup::Empty(held.name.clone()));
            // Empty, it would pass for current. It is set up again before its next change.
            if self.tables.all[index].state != State::Replicating {
                self.set_up(Setup::Abandon(held.name));
            }
        }
    }

    /// `--replace` answers what had happened when it was given, not what happens later.
    pub(super) fn may_start_over(&self, index: usize) -> bool {
        let position = Some(self.position);
        self.settings.replace && position <= self.settings.goal
            || position <= self.tables.all[index].may_start_over_until
    }

    /// Creates the tables that are defined but have had no change in what was read.
    pub(super) fn create_quiet_tables(&mut self, source: &mut dyn Source) -> Result<()> {
        if self.tables.requests.iter().all(|served| served.loads) {
            return Ok(());
        }
        for definition in source.tables()? {
            let source = self.tables.source(&definition);
            for index in self.tables.sources[source].followed.clone() {
                let table = &self.tables.all[index];
                let is_quiet = table.state == State::Replicating && table.held.is_empty();
                if is_quiet && !self.tables.served(index).loads {
                    self.adopt(index, &definition, false)?;
                }
            }
        }
        Ok(())
    }
}
