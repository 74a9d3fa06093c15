//! Loads tables from a source that offers scans.

use super::Feed;
use super::tables::{Followed, State, collision};
use crate::decode::decoder;
use crate::initial_state::TableScan;
use crate::source::{Chunk, Source, Span};
use crate::target::Setup;
use crate::{Event, Loading, Reason, Result};

impl Followed {
    /// Why it must be loaded, given that the target does not hold it as it is defined.
    pub(super) fn reason_to_load(&self) -> Reason {
        if self.held.is_empty() && !self.is_abandoned {
            Reason::New
        } else if self.is_current() && self.held.iter().all(|held| held.current) {
            Reason::Redefined
        } else {
            Reason::Stale
        }
    }
}

impl Feed {
    /// Queues the tables that need a scan. With `reload`, that is all of them.
    pub(super) fn survey_scans(
        &mut self,
        source: &mut dyn Source,
        reload: Option<Reason>,
    ) -> Result<()> {
        let mut vanished: Vec<bool> = self.tables.all.iter().map(Followed::is_current).collect();
        for definition in source.tables()? {
            let index = self.tables.index(&definition.name);
            self.tables.set_number(index, definition.number);
            if let Some(vanished) = vanished.get_mut(index) {
                *vanished = false;
            }
            let table = &mut self.tables.all[index];
            if table.state == State::Ignored {
                continue;
            } else if table.held.is_empty() {
                table.state = State::Pending;
                self.new.push_back(index);
            } else if let Some(reason) = reload {
                self.reload(index, reason)?;
            } else if !table.holds(decoder(&definition)?.schemas()) {
                let reason = table.reason_to_load();
                self.reload(index, reason)?;
            }
        }
        for index in (0..vanished.len()).filter(|&index| vanished[index]) {
            match reload {
                Some(reason) => self.reload(index, reason)?,
                // The journal may still hold its last changes.
                None => self.vanished.push(index),
            }
        }
        Ok(())
    }

    /// Gives up the tables that the source no longer had at the start, once their changes are in.
    pub(super) fn drop_vanished_tables(&mut self, source: &mut dyn Source) -> Result<()> {
        for index in std::mem::take(&mut self.vanished) {
            let table = &self.tables.all[index];
            if table.state == State::Replicating && source.scan(&table.name)?.is_none() {
                self.drop_table(index);
            }
        }
        Ok(())
    }

    /// Replaces a table's rows with the source's. Its span must be passed before they are exact.
    pub(super) fn load(
        &mut self,
        source: &mut dyn Source,
        index: usize,
        mut reason: Reason,
    ) -> Result<()> {
        let name = self.tables.all[index].name.clone();
        // What is ready need not wait for the scan.
        self.outbox.send();
        self.outbox.set_origin(None);
        while !self.outbox.is_closed() {
            let start = self.journal.settled_position()?;
            let Some(mut scan) = TableScan::start(source, &name)? else {
                self.drop_table(index);
                // The changes up to its absence would each only make us look again.
                self.tables.all[index].state = State::Scanned(Span { start, end: start });
                break;
            };
            if let Some((rival, contested)) = self.tables.rival(index, scan.schemas()) {
                let error = collision(&self.tables.all[rival].name, &name, contested);
                drop(scan);
                // As after a rename that changed only the letter case.
                if source.scan(&self.tables.all[rival].name)?.is_some() {
                    return Err(error);
                }
                self.drop_table(rival);
                continue;
            }
            let table = name.clone();
            self.progress.report(Event::Loading { table, reason });
            let copied = self.copy(index, &mut scan);
            self.progress.count(|counters| counters.loading = None);
            if let Some(span) = copied? {
                self.tables.all[index].state = State::Scanned(span);
                self.hold_until = self.hold_until.max(span.end);
                let (table, rows) = (name, scan.records());
                self.outbox.report_at_commit(Event::Loaded { table, rows });
                break;
            }
            reason = Reason::Redefined;
        }
        Ok(())
    }

    /// Sends a scan's rows, and gives its span if it came to its end.
    fn copy(&mut self, index: usize, scan: &mut TableScan<'_>) -> Result<Option<Span>> {
        self.abandon(index);
        self.tables.set_number(index, scan.table().number);
        for schema in scan.schemas() {
            self.set_up(Setup::Replace(self.claim(index, schema)));
            self.tables.hold(index, schema);
        }
        scan.first_table = self.add_tables(scan.schemas());
        let (table, estimated_rows) = (&self.tables.all[index].name, scan.estimated_records());
        let mut loading = Loading {
            table: table.clone(),
            rows: 0,
            estimated_rows,
        };
        while !self.outbox.is_closed() {
            let chunk = scan.next_chunk(self.outbox.changes())?;
            let read = scan.records() - std::mem::replace(&mut loading.rows, scan.records());
            self.progress.count(|counters| {
                counters.rows_loaded += read;
                counters.loading = Some(loading.clone());
            });
            tapline::crash_point("loading");
            match chunk {
                Chunk::More => self.outbox.send_if_ample(),
                Chunk::Redefined => break,
                Chunk::Last(span) => {
                    self.outbox.barrier();
                    return Ok(Some(span));
                }
            }
        }
        Ok(None)
    }

    /// The source has no such table now. Any further change to it makes the consumer look again.
    fn drop_table(&mut self, index: usize) {
        let table = &mut self.tables.all[index];
        table.state = State::Replicating;
        if table.is_current() {
            let table = table.name.clone();
            self.outbox.report_at_commit(Event::Dropped { table });
        }
        self.abandon(index);
    }
}
