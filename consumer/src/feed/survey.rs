//! Compares what the target holds with the tables that the source has now.

use std::sync::Arc;

use tapline::{Position, Table};

use super::Feed;
use super::tables::{Followed, Halt, State};
use crate::source::Source;
use crate::target::HeldTable;
use crate::{Kind, Reason, Result};

/// Definitions that the source was found to have. No change may ever tell of them.
pub(super) struct Surveyed {
    pub index: usize,
    pub definition: Arc<Table>,
    /// Changes up to here may have older definitions, and later ones have none.
    pub end: Position,
}

impl Feed<'_> {
    /// Looks at the tables that need it. With `reload`, all are loaded that can be.
    pub(super) fn survey(
        &mut self,
        definitions: &[Arc<Table>],
        reload: Option<Reason>,
    ) -> Result<()> {
        (self.must_survey, self.caught_up) = (false, false);
        let (end, settled) = (self.journal.end()?, self.journal.settled_position()?);
        let mut is_found = vec![false; self.tables.all.len()];
        for definition in definitions {
            let source = self.tables.source(definition);
            self.tables.set_number(source, definition.number);
            self.tables.sources[source].uncaptured = None;
            is_found.resize(self.tables.all.len(), false);
            for index in self.tables.sources[source].followed.clone() {
                is_found[index] = true;
                match self.tables.served(index).loads {
                    true => self.survey_table(index, definition, reload, end)?,
                    false => {
                        self.tables.all[index].needs_survey = false;
                        self.begin(index, Some(definition), settled)?;
                    }
                }
            }
        }
        for index in self.tables.those(|_| true) {
            let table = &self.tables.all[index];
            if is_found[index] {
                continue;
            } else if !self.tables.served(index).loads {
                self.begin(index, None, settled)?;
                self.tables.set_vanished(index);
            } else if !table.is_current() || table.state == State::Copied {
                continue;
            } else if let Some(reason) = reload {
                self.break_off(index, reason, None)?;
            } else {
                // The journal may still hold its last changes.
                if table.state == State::Replicating && !self.vanished.contains(&index) {
                    self.vanished.push(index);
                }
                self.tables.set_vanished(index);
            }
        }
        let needs_goal =
            self.replays_log && !(self.surveyed.is_empty() && self.vanished.is_empty());
        self.survey_goal = (!needs_goal).then_some(end);
        Ok(())
    }

    fn survey_table(
        &mut self,
        index: usize,
        definition: &Arc<Table>,
        reload: Option<Reason>,
        end: Position,
    ) -> Result<()> {
        let table = &mut self.tables.all[index];
        if let Some(reason) = reload {
            return self.break_off(index, reason, None);
        } else if table.state != State::Replicating || !std::mem::take(&mut table.needs_survey) {
            return Ok(());
        }
        let reason = table.reason_to_load();
        if !table.is_current() || self.tables.kind(index) == Kind::Copy {
            self.ask_for_load(index, Reason::Stale);
            return Ok(());
        }
        let decoder = self.tables.decoder(index, definition)?;
        match self.in_place(index, decoder.schemas()) {
            None => self.ask_for_load(index, reason),
            // Its journal tells of every new definition, but not of a new mapping.
            Some(setups) if self.replays_log && setups.is_empty() => {}
            Some(_) => {
                let definition = Arc::clone(definition);
                self.surveyed.push(Surveyed {
                    index,
                    definition,
                    end,
                });
            }
        }
        Ok(())
    }

    /// The journal does not go on from where a table stands, which is `from` in this journal.
    pub(super) fn break_off(
        &mut self,
        index: usize,
        reason: Reason,
        from: Option<Position>,
    ) -> Result<()> {
        let table = &self.tables.all[index];
        let rests = table.state == State::Copied || table.halt == Some(Halt::Discarded);
        if self.tables.served(index).loads {
            if reason == Reason::Replace {
                self.tables.all[index].halt = None;
            } else if rests {
                return Ok(());
            }
            self.ask_for_load(index, reason);
            return Ok(());
        } else if matches!(table.state, State::Unloaded(_)) {
            return Ok(());
        }
        let start = self.journal.read_from_start()?.position();
        let position = match from {
            _ if self.tables.kind(index) != Kind::Changes => {
                self.start_over(index, reason)?;
                start
            }
            Some(from) if self.journal.holds(from)? => from,
            _ => {
                self.go_on_without(index, reason)?;
                // Nothing that the table may hold already is applied again.
                match from.is_none_or(|from| from < start) {
                    true => start,
                    false => self.journal.settled_position()?,
                }
            }
        };
        let table = &mut self.tables.all[index];
        if table.state != State::Replicating || position != self.position {
            table.state = State::Behind(position);
        }
        self.must_reconcile = true;
        Ok(())
    }

    /// Whether the stream has passed all that had been committed at the last survey.
    #[inline]
    pub(super) fn has_passed_survey(&self) -> bool {
        self.survey_goal.is_some_and(|goal| self.position >= goal)
    }

    /// Between two transactions, once the changes before the survey are in: makes the tables what
    /// they were then, unless a later change has shown what they are.
    pub(super) fn follow_survey(&mut self) -> Result<()> {
        // Where DDL commits, the last transaction must have been committed before it.
        self.mark_boundary();
        for surveyed in std::mem::take(&mut self.surveyed) {
            let (index, table) = (surveyed.index, &self.tables.all[surveyed.index]);
            let is_newer = table.changed_in > Some(surveyed.end);
            if table.state == State::Replicating && table.is_current() && !is_newer {
                let decoder = self.tables.decoder(index, &surveyed.definition)?;
                self.follow_definition(index, decoder.schemas())?;
            }
        }
        Ok(())
    }

    /// Gives up the tables that the source no longer had, once their changes are in.
    pub(super) fn drop_vanished_tables(&mut self, source: &mut dyn Source) -> Result<()> {
        for index in std::mem::take(&mut self.vanished) {
            let table = &self.tables.all[index];
            if table.state == State::Replicating && source.scan(&table.name)?.is_none() {
                self.drop_table(index);
            }
        }
        Ok(())
    }
}

impl Followed {
    /// Why it must be loaded, given that the target does not hold it as it is defined.
    pub(super) fn reason_to_load(&self) -> Reason {
        let is_exact = |held: &HeldTable| held.current && !held.shape.has_changes_only();
        match self.is_current() && self.held.iter().all(is_exact) {
            true => Reason::Redefined,
            false => Reason::Stale,
        }
    }
}
