//! A scan that the host makes to order, one chunk at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{Answer, Definition, Journal, Order, Position, Reply, Table};

use crate::source::{Chunk, RowSink, Scan, Span};
use crate::{Error, ErrorKind, Result, cited};

/// The longest that one call sleeps, so that a request to stop is seen.
const WAIT: Duration = Duration::from_millis(200);
/// A host that is back within this time goes on where it was. After it the rows read so far are
/// given up, so that the target is not kept locked.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);
/// A scan that gets no further for this long is reported.
const SILENCE: Duration = Duration::from_secs(3);
/// A host that gives an empty chunk is waiting for something itself.
const PAUSE_AFTER_NOTHING: Duration = Duration::from_millis(10);

pub(super) struct OrderedScan<'a> {
    journal: &'a Journal,
    source: &'a str,
    table: Arc<Table>,
    definition: Definition,
    order: Order,
    start: Position,
    host_seen: Instant,
    /// When the last record came, unless the wait since then has been reported.
    silent_since: Option<Instant>,
}

impl<'a> OrderedScan<'a> {
    pub fn start(journal: &'a Journal, source: &'a str, table: Arc<Table>) -> Result<Self> {
        let start = journal.settled_position()?;
        let definition = journal.store(&table)?;
        let scan = Self {
            order: order(journal, definition, 0)?,
            journal,
            source,
            table,
            definition,
            start,
            host_seen: Instant::now(),
            silent_since: Some(Instant::now()),
        };
        match scan.order.wait(WAIT)? {
            Reply::NoHost => Err(scan.no_host()),
            _ => Ok(scan),
        }
    }

    fn no_host(&self) -> Error {
        let (source, table) = (self.source, &self.table.name);
        let message = format!(
            "the host of {source} is not running, and only it can scan {}",
            cited(table)
        );
        Error::new(ErrorKind::Unavailable, message).with_next_step("start the host")
    }

    /// Notes what a reply shows of the host, and says why the scan stands still.
    fn observe(&mut self, reply: &Reply) {
        let is_running = !matches!(reply, Reply::NoHost);
        if is_running {
            self.host_seen = Instant::now();
        }
        if matches!(reply, Reply::Answered(Answer::Chunk { records, .. }) if !records.is_empty()) {
            self.silent_since = Some(Instant::now());
        } else if self
            .silent_since
            .take_if(|since| since.elapsed() > SILENCE)
            .is_some()
        {
            let (source, table) = (self.source, &self.table.name);
            match is_running {
                true => log::warn!(
                    "waiting: the host of {source} has given no record of {} for a while",
                    cited(table)
                ),
                false => log::warn!("waiting: {}", self.no_host()),
            }
        }
    }

    fn failure(&self, reason: &str) -> Error {
        let (source, table) = (self.source, &self.table.name);
        let message = format!(
            "the host of {source} could not scan {}: {reason}",
            cited(table)
        );
        Error::new(ErrorKind::Source, message).with_next_step(
            "mend that in the host and run this again, or leave the table out with --tables",
        )
    }
}

fn order(journal: &Journal, definition: Definition, first_isn: u64) -> Result<Order> {
    (journal.order_scan(definition, first_isn)).map_err(|error| match error.kind() {
        tapline::ErrorKind::Full => no_room(error.to_string()),
        _ => passing_if_replaced(error),
    })
}

fn no_room(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message).with_next_step("make room on the journal's disk")
}

/// A new session opens whatever journal is there by then.
fn passing_if_replaced(error: tapline::Error) -> Error {
    match error.kind() {
        tapline::ErrorKind::NotAJournal | tapline::ErrorKind::Lost => {
            Error::new(ErrorKind::Unavailable, error.to_string())
                .with_next_step("run the command again")
        }
        _ => error.into(),
    }
}

impl Scan for OrderedScan<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        let reply = self.order.wait(WAIT).map_err(passing_if_replaced)?;
        self.observe(&reply);
        let (records, next_isn) = match reply {
            Reply::Answered(Answer::Chunk { records, next_isn }) => (records, next_isn),
            Reply::Answered(Answer::Redefined) => return Ok(Chunk::Redefined),
            Reply::Answered(Answer::Failed(reason)) => return Err(self.failure(&reason)),
            Reply::Answered(Answer::NoRoom) => {
                let (source, table) = (self.source, &self.table.name);
                return Err(no_room(format!(
                    "the disk of {source} has no room for a chunk of {}",
                    cited(table)
                )));
            }
            Reply::NoHost if self.host_seen.elapsed() > RESTART_PATIENCE => {
                return Err(self.no_host());
            }
            Reply::NoHost | Reply::Pending => return Ok(Chunk::More),
        };
        let chunk = match next_isn {
            Some(isn) => {
                if records.is_empty() {
                    std::thread::sleep(PAUSE_AFTER_NOTHING);
                }
                // The host reads the next chunk while this one is applied.
                self.order = order(self.journal, self.definition, isn)?;
                Chunk::More
            }
            None => Chunk::Last(Span {
                start: self.start,
                end: self.journal.end()?,
            }),
        };
        records
            .iter()
            .try_for_each(|(isn, image)| row(isn, image))?;
        Ok(chunk)
    }
}
