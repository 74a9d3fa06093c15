//! A host, a target, and ways to run a consumer between them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tapline::JournalId;
use tapline_consumer::target::sqlite::SqliteTarget;
use tapline_consumer::target::{Abilities, Checkpoint, Claim, Form, Holdings, RowVisitor};
use tapline_consumer::target::{Set, Setup, Target, Widened};
use tapline_consumer::{Error, ErrorKind, Event, Options, Outcome, Progress, Reason, Result};
use tapline_consumer::{Schema, Shape, SourceUrl, Stop, replicate_with};

use crate::host::{Contents, Host, Row};
use crate::tables::{columns, sorted};

/// Only a consumer that is stuck takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub dir: tempfile::TempDir,
    pub host: Host,
    pub target: PathBuf,
    pub options: Options,
    scannable: bool,
}

/// What a target is asked to do, told just before or after it is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Writing { rows: usize },
    Committed(Checkpoint),
    MadeDurable,
}

/// A consumer on a thread of its own.
pub struct Running {
    pub stop: Stop,
    pub progress: Progress,
    events: Arc<Mutex<Vec<Event>>>,
    thread: JoinHandle<Result<Outcome>>,
}

impl Rig {
    pub fn with_scans() -> Self {
        Self::new(true)
    }

    /// The source is `journal:DIR`.
    pub fn without_scans() -> Self {
        Self::new(false)
    }

    fn new(scannable: bool) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            host: Host::new(&dir.path().join("journal"), scannable),
            target: dir.path().join("target.db"),
            options: Options::default(),
            dir,
            scannable,
        }
    }

    pub fn start(
        &self,
        options: Options,
        spy: impl FnMut(Call) -> Result<()> + Send + 'static,
    ) -> Running {
        let events = Arc::new(Mutex::new(Vec::new()));
        let heard = Arc::clone(&events);
        let progress = Progress::new(move |event| heard.lock().unwrap().push(event.clone()));
        let (stop, host, scannable) = (Stop::default(), self.host.clone(), self.scannable);
        let url = SourceUrl::Journal(self.dir.path().join("journal"));
        let open_source = move |_: &Stop| match scannable {
            true => Ok(host.source()),
            false => url.open(),
        };
        let (path, their_progress, their_stop) =
            (self.target.clone(), progress.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            let target = |stop: &Stop| {
                let target = Box::new(SqliteTarget::new(&path, stop)?);
                Ok(Box::new(Watched(target, Arc::new(Mutex::new(spy)))) as _)
            };
            let run = replicate_with(open_source, target, &options, &their_progress, &their_stop);
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().build().unwrap().block_on(run)
        });
        Running {
            stop,
            progress,
            events,
            thread,
        }
    }

    pub fn follow(&self) -> Running {
        let running = self.start(self.options.clone(), |_| Ok(()));
        running.wait_for("the consumer to catch up", || {
            running.events().contains(&Event::CaughtUp)
        });
        running
    }

    pub fn once_with(
        &self,
        replace: bool,
        spy: impl FnMut(Call) -> Result<()> + Send + 'static,
    ) -> Result<Vec<Event>> {
        let options = Options {
            once: true,
            replace,
            ..self.options.clone()
        };
        self.start(options, spy).end()
    }

    #[track_caller]
    pub fn once(&self) -> Vec<Event> {
        self.once_with(false, |_| Ok(())).unwrap()
    }

    #[track_caller]
    pub fn replace(&self) -> Vec<Event> {
        self.once_with(true, |_| Ok(())).unwrap()
    }

    /// Runs a consumer that must fail so, naming a next step.
    #[track_caller]
    pub fn fails(&self, kind: ErrorKind) -> Error {
        let error = self.once_with(false, |_| Ok(())).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.next_step().is_some(), "{error}");
        error
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.target).unwrap()
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Row> {
        query(&self.connect(), sql).unwrap()
    }

    pub fn is_equal(&self) -> bool {
        let contents = self.host.lock().contents.clone();
        let differs = |table: &String| difference(&self.connect(), &contents, table).is_some();
        !contents.tables.keys().any(differs)
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        let (contents, connection) = (self.host.lock().contents.clone(), self.connect());
        for table in contents.tables.keys() {
            if let Some(difference) = difference(&connection, &contents, table) {
                panic!("{difference}");
            }
        }
    }
}

impl Running {
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, mut is_so: impl FnMut() -> bool) {
        let began = Instant::now();
        loop {
            let has_ended = self.thread.is_finished();
            if is_so() {
                return;
            }
            assert!(!has_ended, "the consumer ended while waiting for {what}");
            assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits for the consumer to end by itself.
    #[track_caller]
    pub fn end(self) -> Result<Vec<Event>> {
        self.wait_for("its end", || self.thread.is_finished());
        let events = self.events();
        let outcome = self.thread.join().unwrap()?;
        assert_eq!(outcome == Outcome::Stopped, self.stop.is_requested());
        Ok(events)
    }

    #[track_caller]
    pub fn stop(self) -> Vec<Event> {
        self.stop.request();
        self.end().unwrap()
    }
}

pub fn query(connection: &Connection, sql: &str) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare(sql)?;
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| (0..columns).map(|c| row.get(c)).collect())?;
    rows.collect()
}

/// How a table of the target differs from the host's, in any value or its type.
pub fn difference(target: &Connection, contents: &Contents, table: &str) -> Option<String> {
    let (definition, rows) = &contents.tables[table];
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    let names: Vec<String> = columns(definition)
        .iter()
        .map(|c| quoted(&c.name))
        .collect();
    let sql = format!("SELECT {} FROM {}", names.join(", "), quoted(table));
    let (wanted, found) = (sorted(rows), query(target, &sql).map(|rows| sorted(&rows)));
    (found.as_ref() != Ok(&wanted)).then(|| format!("{table}: wanted {wanted:#?}, not {found:#?}"))
}

/// The tables that were loaded, each with its reason.
pub fn loads(events: &[Event]) -> Vec<(&str, Reason)> {
    let loads = events.iter().filter_map(|event| match event {
        Event::Loading { table, reason } => Some((table.as_str(), *reason)),
        _ => None,
    });
    loads.collect()
}

type Spy = Arc<Mutex<dyn FnMut(Call) -> Result<()> + Send>>;

struct Watched(Box<dyn Target>, Spy);

impl Watched {
    fn tell(&self, call: Call) -> Result<()> {
        self.1.lock().unwrap()(call)
    }
}

/// Passes calls on to the real target.
macro_rules! unwatched {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $($argument: $kind),*) -> $result {
            self.0.$name($($argument),*)
        })*
    };
}

impl Target for Watched {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn file(&self) -> Option<&Path> {
        self.0.file()
    }

    fn abilities(&self) -> Abilities {
        self.0.abilities()
    }

    fn another(&self, stop: &Stop) -> Box<dyn Target> {
        Box::new(Self(self.0.another(stop), Arc::clone(&self.1)))
    }

    fn write(&mut self, set: &Set<'_>) -> Result<()> {
        let rows = set.rows().len();
        self.tell(Call::Writing { rows })?;
        self.0.write(set)
    }

    fn fill(&mut self, set: &Set<'_>) -> Result<()> {
        let rows = set.rows().len();
        self.tell(Call::Writing { rows })?;
        self.0.fill(set)
    }

    fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        self.0.commit(from, to)?;
        self.tell(Call::Committed(to))
    }

    fn make_durable(&mut self) -> Result<()> {
        self.tell(Call::MadeDurable)?;
        self.0.make_durable()
    }

    unwatched! {
        open(source: &str, journal: JournalId) -> Result<Holdings>;
        check(claims: &[Claim], all: &[Schema]) -> Result<()>;
        take_over() -> Result<Holdings>;
        begin() -> Result<()>;
        set_up(setup: &Setup) -> Result<()>;
        flush() -> Result<()>;
        rollback() -> ();
        widen() -> Result<Vec<Widened>>;
        stage(claim: &Claim, shared: bool) -> Result<String>;
        end_fill() -> Result<()>;
        commit_stage() -> Result<()>;
        publish(claim: &Claim, stage: &str) -> Result<Shape>;
        drop_stage(stage: &str) -> Result<()>;
        snapshot() -> Result<Holdings>;
        hold() -> Result<Holdings>;
        forms(schema: &Schema) -> Result<Option<Vec<Form>>>;
        read(schema: &Schema, visit: &mut RowVisitor<'_>) -> Result<()>;
        find(set: &Set<'_>, visit: &mut tapline_consumer::target::FoundVisitor<'_>) -> Result<()>;
        sql() -> Result<&mut dyn tapline_consumer::target::sql::Sql>;
    }
}
