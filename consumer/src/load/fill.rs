//! Copies a scan's rows into stages. One thread reads, and one or more write.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::Scope;

use super::job::{Attempt, Setback};
use super::{Load, Queue, lock, report};
use crate::changes::Entry;
use crate::error::stopped;
use crate::initial_state::TableScan;
use crate::session::Session;
use crate::source::{Chunk, Span};
use crate::target::{Claim, Connection, Destination, Set};
use crate::threads::join;
use crate::{Action, Changes, ErrorKind, Loading, Reason, Result};

/// Rows are handed to a writer in parts of about this size.
const PART_BYTES: usize = 2 << 20;

pub(super) struct Fill<'a> {
    pub session: &'a Session,
    pub queue: &'a Queue,
    pub connection: &'a Connection,
    pub load: &'a Load,
    pub claims: &'a [Claim],
}

/// The parts that wait for a writer. `None` once one has failed, which ends the others too.
type Parts = Mutex<Option<Arc<Mutex<mpsc::Receiver<Changes>>>>>;

impl<'a> Fill<'a> {
    /// Makes the `stages`, fills them, and gives the scan's span.
    pub fn run(
        &self,
        scan: &mut TableScan<'_>,
        stages: &mut Vec<Arc<Destination>>,
    ) -> Attempt<Span> {
        let filled = self.copy(scan, stages);
        let table = &self.claims[0].source_table;
        let progress = &self.session.progress;
        progress.count(|counters| counters.loading.retain(|load| load.table != *table));
        filled
    }

    fn copy(&self, scan: &mut TableScan<'_>, stages: &mut Vec<Arc<Destination>>) -> Attempt<Span> {
        let mut part = Changes::default();
        let whole = self.read(scan, &mut part)?;
        let is_shared = whole.is_none() && self.session.loaders > 1;
        for claim in self.claims {
            let stage = self.connection.lock().stage(claim, is_shared)?;
            stages.push(self.session.destination(&claim.schema, Some(stage)));
        }
        if let Some(span) = whole {
            write_part(self.connection, stages, &part)?;
            self.connection.lock().end_fill()?;
            return Ok(span);
        }
        let (sender, parts) = mpsc::sync_channel(1);
        let parts = Mutex::new(Some(Arc::new(Mutex::new(parts))));
        let (give_back, used) = mpsc::channel();
        let writer = Writer {
            session: self.session,
            stages,
            parts: &parts,
            give_back,
        };
        std::thread::scope(|scope| self.pump(scope, &writer, scan, part, sender, &used))
    }

    /// Feeds the writers until the scan ends, and takes on more as seats become free.
    fn pump<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        writer: &'s Writer<'s>,
        scan: &mut TableScan<'_>,
        mut part: Changes,
        sender: mpsc::SyncSender<Changes>,
        used: &mpsc::Receiver<Changes>,
    ) -> Attempt<Span> {
        let session = self.session;
        let first = session.spawn(scope, "tapline-fill", || {
            writer.run(Ok(self.connection.clone()))
        });
        let (mut writers, mut span) = (vec![first?], None);
        let read = loop {
            if sender.send(part).is_err() {
                break Err(stopped().into());
            }
            if let Some(span) = span {
                break Ok(span);
            }
            if let Some(seat) = self.queue.spare_seat() {
                writers.push(session.spawn(scope, "tapline-fill", move || {
                    let _seat = seat;
                    writer.run(session.connect())
                })?);
            }
            part = used.try_recv().unwrap_or_default();
            match self.read(scan, &mut part) {
                Ok(ended) => span = ended,
                Err(setback) => break Err(setback),
            }
        };
        drop(sender);
        let written: Vec<_> = writers.into_iter().map(join).collect();
        written.into_iter().collect::<Attempt<()>>().and(read)
    }

    /// Reads a part, and gives the span if that was the last.
    fn read(&self, scan: &mut TableScan<'_>, part: &mut Changes) -> Attempt<Option<Span>> {
        part.clear();
        while part.size_bytes() < PART_BYTES {
            if self.session.stop.is_requested() {
                return Err(stopped().into());
            }
            self.load.check_cancel()?;
            let before = scan.records();
            let chunk = scan.next_chunk(part)?;
            self.count(scan, before);
            report::note_rows(self.session, self.load, scan);
            tapline::crash_point("loading");
            match chunk {
                Chunk::More => {}
                Chunk::Redefined => return Err(Setback::Void(Reason::Redefined)),
                Chunk::Last(span) => return Ok(Some(span)),
            }
        }
        Ok(None)
    }

    fn count(&self, scan: &TableScan<'_>, before: u64) {
        let (table, rows) = (&self.claims[0].source_table, scan.records());
        self.session.progress.meter.scanned(rows - before);
        self.session.progress.count(|counters| {
            counters.rows_loaded += rows - before;
            match counters
                .loading
                .iter_mut()
                .find(|load| load.table == *table)
            {
                Some(load) => load.rows = rows,
                None => counters.loading.push(Loading {
                    table: table.clone(),
                    rows,
                    estimated_rows: scan.estimated_records(),
                }),
            }
        });
    }
}

struct Writer<'a> {
    session: &'a Session,
    stages: &'a [Arc<Destination>],
    parts: &'a Parts,
    give_back: mpsc::Sender<Changes>,
}

impl Writer<'_> {
    fn run(&self, connection: Result<Connection>) -> Attempt<()> {
        let written = connection.as_ref().map_err(Clone::clone);
        let Err(error) = written.and_then(|connection| self.write_all(connection)) else {
            return Ok(());
        };
        *lock(self.parts) = None;
        match connection {
            Ok(connection) if error.kind() == ErrorKind::Narrow => {
                self.session.widen(&connection, error)?;
                Err(Setback::Widened)
            }
            _ => Err(error.into()),
        }
    }

    fn write_all(&self, connection: &Connection) -> Result<()> {
        while let Some(part) = self.next_part() {
            write_part(connection, self.stages, &part)?;
            // A larger one holds a large value, and its memory is not kept.
            if part.size_bytes() <= 2 * PART_BYTES {
                let _ = self.give_back.send(part);
            }
        }
        connection.lock().end_fill()
    }

    fn next_part(&self) -> Option<Changes> {
        let parts = lock(self.parts).clone()?;
        lock(&parts).recv().ok()
    }
}

fn write_part(connection: &Connection, stages: &[Arc<Destination>], part: &Changes) -> Result<()> {
    let mut own: Vec<Entry> = Vec::new();
    for (index, table) in (0..).zip(stages) {
        let mut entries = &part.entries[..];
        if stages.len() > 1 {
            own.clear();
            own.extend(entries.iter().filter(|entry| entry.table == index));
            entries = &own;
        }
        if !entries.is_empty() {
            connection.lock().fill(&Set {
                table,
                action: Action::Upsert,
                changes: part,
                distinct: true,
                entries,
            })?;
        }
    }
    Ok(())
}
