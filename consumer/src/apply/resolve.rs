//! The applying thread's side of [`Care::Resolving`].

use super::{Applier, Care};
use crate::collision::{Committer, Feeder, Resolver, Verdict};
use crate::plan::{Batch, Tally};
use crate::statistics::PolicyWork;
use crate::target::counters;
use crate::target::{Checkpoint, Destination, Setup, Stand, Transaction};
use crate::{Event, Result, set_aside};

impl Applier<'_> {
    /// Makes the tables that policies store into. `verdict` is what the last session left.
    pub fn prepare_to_resolve(
        &mut self,
        has_triggers: bool,
        verdict: Option<Verdict>,
    ) -> Result<()> {
        if matches!(self.care, Some((Care::Resolving, _))) {
            let mut transaction = self.session.main.begin()?;
            counters::create(transaction.sql()?)?;
            set_aside::create(transaction.sql()?)?;
            transaction.commit_stage()?;
            self.resolver = Some(Resolver::new(has_triggers, verdict));
        }
        Ok(())
    }

    /// Frees the connection, and gives what the next session must do about this one's error.
    pub fn end_resolving(&mut self) -> Option<Verdict> {
        self.resolver.take()?.end()
    }

    pub(super) fn resolve(&mut self, mut resolver: Resolver, batch: &mut Batch) -> Result<()> {
        let at_target = self.session.progress.meter.applying(batch);
        let applied = resolver.apply(batch, self);
        self.resolver = Some(resolver);
        applied?;
        at_target.done();
        if let Some(waiter) = batch.waiter.take() {
            let _ = waiter.send(());
        }
        Ok(())
    }
}

impl Committer for Applier<'_> {
    fn begin(&self) -> Result<Transaction> {
        self.session.main.begin()
    }

    fn commit(
        &mut self,
        mut transaction: Transaction,
        to: Checkpoint,
        backlog: Option<Stand>,
    ) -> Result<()> {
        self.subscription.witness(to.token);
        backlog.map_or(Ok(()), |stand| transaction.set_up(&Setup::Stand(stand)))?;
        transaction.commit(self.checkpoint, to)
    }

    fn committed(&mut self, to: Checkpoint, tally: Tally, is_troubled: bool) -> Result<()> {
        if let Some((_, until)) = self.care.as_mut().filter(|_| is_troubled) {
            *until = to.position.max(*until);
        }
        let mut work = PolicyWork::default();
        for event in &tally.events {
            match event {
                Event::Overridden { rows, .. } => work.collisions += rows,
                Event::SetAside { .. } => work.set_aside += 1,
                _ => {}
            }
        }
        self.session.progress.meter.add(work);
        self.note_commit(to, tally, true)
    }

    fn feeder(&self, table: &Destination) -> Option<Feeder> {
        self.session.feeders.get(table)
    }

    fn blame(&self, feeder: &Feeder) {
        let meter = &self.session.progress.meter;
        meter.failed_in(&feeder.mapper.request().name, &feeder.source_table);
    }
}
