//! `postgres://`: a database that is captured by the host in its server.

mod catalog;
mod host;
mod overtaken;
mod peculiar;
mod scan;
mod sequences;
mod server;
mod setup;
mod snapshot;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{Journal, Position, Table};

use super::control::{self, Switches};
use super::{Condition, Host, Scan, Source};
use crate::connect::postgres::PostgresUrl;
use crate::sequence::Numbering;
use crate::{ErrorKind, Result, Stop};
use catalog::Coverage;
use scan::TableScan;
use server::{Server, State, Status};
pub use setup::remove_capture;
pub(crate) use setup::{check_server, is_locked, refuse_as_target, refuse_same};

/// While a fence is awaited, the host is asked this often whether it has passed over it.
const ASK_INTERVAL: Duration = Duration::from_millis(200);
/// How often the catalog is searched for new tables that are not covered.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);

struct PostgresSource {
    name: String,
    journal: Journal,
    switches: Switches,
    /// As the server spells it.
    journal_dir: PathBuf,
    server: Server,
    /// Whether `server` has been cut off. The journal can still be read.
    is_cut_off: bool,
    /// The session that scans, while none is under way.
    idle_session: Option<Server>,
    has_scanned: bool,
    /// What `tables` found last, for `uncovered`.
    uncovered: Option<Vec<(String, String)>>,
    silent_relations: Vec<u32>,
    searched: Instant,
    /// The fence that `goal` waits for, and when the host was last asked about it.
    goal: Option<(u64, Instant)>,
    condition: Condition,
}

/// Opens a database whose capture has been started. A slot that the server has given up is made
/// anew, at which the journal records a gap.
pub(crate) fn open(url: &PostgresUrl, stop: &Stop) -> Result<Box<dyn Source>> {
    open_in(connect(url, stop)?)
}

/// As [`open`], having started capture if need be. See [`SourceUrl::start`](crate::SourceUrl::start).
pub(crate) fn start(
    url: &PostgresUrl,
    target: Option<&PostgresUrl>,
    replace: bool,
    stop: &Stop,
    started: impl FnOnce(Option<String>),
) -> Result<Box<dyn Source>> {
    let (server, slot) = setup::start_capture(url, target, replace, stop)?;
    started(slot);
    open_in(server)
}

fn open_in(server: Server) -> Result<Box<dyn Source>> {
    if server.status()?.state == State::Lost {
        server.renew_slot(State::Lost)?;
    }
    let status = server.await_worker()?;
    let source = PostgresSource::new(server, status)?;
    // A target must have a token to show, or nothing could tell that the source has gone back.
    if source.journal.last_token()? == 0 {
        source.server.await_backlog()?;
    }
    Ok(Box::new(source))
}

/// As [`open`], for commands that only look: it changes nothing, and needs no running worker.
pub(crate) fn inspect(url: &PostgresUrl, stop: &Stop) -> Result<Box<dyn Source>> {
    let server = connect(url, stop)?;
    let mut status = server.status()?;
    if status.state == State::Starting || !server.has_journal(&status)? {
        status = server.await_worker()?;
    }
    Ok(Box::new(PostgresSource::new(server, status)?))
}

/// The tables that would be captured, if capture has never been started. It changes nothing.
pub(crate) fn preview(url: &PostgresUrl, stop: &Stop) -> Result<Option<Vec<Arc<Table>>>> {
    let server = Server::connect(url, stop)?;
    server.check_requirements()?;
    let status = server.status()?;
    if status.state != State::Absent || server.has_journal(&status)? {
        return Ok(None);
    }
    Ok(Some(server.coverage()?.captured))
}

fn connect(url: &PostgresUrl, stop: &Stop) -> Result<Server> {
    let server = Server::connect(url, stop)?;
    if !server.is_host_loaded() {
        server.check_requirements()?;
    }
    Ok(server)
}

impl PostgresSource {
    fn new(server: Server, status: Status) -> Result<Self> {
        let journal = server.open_journal(&status)?;
        Ok(Self {
            name: server.url.to_string(),
            switches: Switches::read(&journal)?,
            journal,
            condition: server.condition(&status),
            journal_dir: status.journal,
            silent_relations: Vec::new(),
            server,
            is_cut_off: false,
            idle_session: None,
            has_scanned: false,
            uncovered: None,
            searched: Instant::now(),
            goal: None,
        })
    }

    /// Connects anew if the server has been restarted since the last call.
    fn with<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.is_cut_off {
            self.idle_session = None;
            self.server = connect(&self.server.url, &self.server.stop)?;
        }
        let done = work(self);
        self.is_cut_off = matches!(&done, Err(error) if error.kind() == ErrorKind::Unavailable);
        done
    }

    fn coverage(&mut self) -> Result<Coverage> {
        self.with(|source| {
            source.silent_relations = source.server.silent_relations()?;
            let mut coverage = source.server.coverage()?;
            let Coverage {
                captured,
                uncovered,
            } = &mut coverage;
            control::leave_out_disabled(&source.journal, captured, uncovered)?;
            Ok(coverage)
        })
    }

    fn has_changed(&mut self) -> Result<bool> {
        let status = self.server.status()?;
        self.condition = self.server.condition(&status);
        let is_over = matches!(status.state, State::Absent | State::Lost | State::Standby);
        if is_over
            || status.journal != self.journal_dir
            || self.switches.have_changed(&self.journal)?
        {
            return Ok(true);
        }
        if self.searched.elapsed() < SEARCH_INTERVAL {
            return Ok(false);
        }
        self.searched = Instant::now();
        let is_new = |oid| self.silent_relations.binary_search(oid).is_err();
        Ok(self.server.silent_relations()?.iter().any(is_new))
    }
}

impl Source for PostgresSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn files(&self) -> Vec<PathBuf> {
        vec![self.journal.dir().into()]
    }

    fn journal(&self) -> crate::Journal {
        (&self.journal).into()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let coverage = self.coverage()?;
        self.uncovered = Some(coverage.uncovered);
        Ok(coverage.captured)
    }

    fn uncovered(&mut self) -> Result<Vec<(String, String)>> {
        match self.uncovered.take() {
            Some(uncovered) => Ok(uncovered),
            None => Ok(self.coverage()?.uncovered),
        }
    }

    fn partitions(&mut self) -> Result<Vec<(String, String)>> {
        self.with(|source| source.server.partitions())
    }

    fn withheld(&mut self) -> Result<Vec<(String, Vec<String>)>> {
        self.with(|source| source.server.withheld())
    }

    /// The worker compares the journal with the server's history by itself, when it starts.
    fn fence(&mut self) -> Result<()> {
        self.with(|source| source.server.await_worker().map(drop))
    }

    fn goal(&mut self) -> Result<Option<Position>> {
        let (fence, mut asked) = match self.goal {
            Some(goal) => goal,
            None => (self.with(|source| source.server.fence())?, Instant::now()),
        };
        let mut has_passed = self.journal.last_token()? > fence;
        if !has_passed && asked.elapsed() >= ASK_INTERVAL {
            has_passed = self.with(|source| source.server.has_passed(fence))?;
            asked = Instant::now();
        }
        self.goal = (!has_passed).then_some((fence, asked));
        Ok(has_passed.then(|| self.journal.end()).transpose()?)
    }

    fn poll(&mut self) -> Result<bool> {
        match self.with(Self::has_changed) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                self.condition.hold_up = Some(format!("the source {} is not answering", self.name));
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn replays_log(&self) -> bool {
        true
    }

    fn sequences(&mut self) -> Result<Vec<Numbering>> {
        self.with(|source| source.server.sequences())
    }

    fn sequence_states(&mut self, numbers: &[u32]) -> Result<HashMap<u32, (i64, bool)>> {
        self.with(|source| source.server.sequence_states(numbers))
    }

    fn condition(&self) -> Condition {
        self.condition.clone()
    }

    fn captured(&mut self) -> Result<Vec<(Arc<Table>, bool)>> {
        let coverage = self.with(|source| source.server.coverage())?;
        control::with_switch(&self.journal, coverage.captured)
    }

    /// The worker may have yet to read commits that have been made.
    fn set_capture(&mut self, tables: &[Arc<Table>], on: bool) -> Result<()> {
        let last_token = self.with(|source| source.server.end_of_wal())?;
        Ok(control::switch(&self.journal, tables, on, last_token)?)
    }

    fn host(&mut self) -> Result<Host> {
        self.journal.verify()?;
        self.with(|source| source.server.host(&source.journal, &source.journal_dir))
    }

    fn offers_scan(&self) -> bool {
        true
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        // No lock or snapshot is held while the worker gets through a backlog.
        self.with(
            |source| match std::mem::replace(&mut source.has_scanned, true) {
                true => Ok(()),
                false => source.server.await_backlog(),
            },
        )?;
        let scan = TableScan::start(&self.server, &mut self.idle_session, &self.journal, table)?;
        control::if_enabled(&self.journal, scan)
    }
}
