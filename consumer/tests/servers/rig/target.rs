//! A target of any kind, seen through SQL that the test writes.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use tapline_testbed::{Database, Engine, PATIENCE, Server, Session};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
    Mysql,
}

pub enum Target {
    Sqlite(TempDir),
    Server(Database),
}

pub enum Client {
    Sqlite(Connection),
    Server(Engine, Session),
}

/// A reader that looks at the target again and again, each time in one snapshot.
pub struct Watcher {
    keep_going: Sender<()>,
    thread: JoinHandle<()>,
}

impl Kind {
    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::Mysql => mysql,
        }
    }

    pub fn engine(self) -> Engine {
        let engine = self.pick(None, Some(Engine::Postgres), Some(Engine::Mysql));
        engine.expect("a server")
    }
}

impl Target {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Sqlite => {
                let target = Self::Sqlite(tempfile::tempdir().unwrap());
                target.execute("PRAGMA journal_mode = WAL");
                target
            }
            Kind::Postgres => Self::on(tapline_testbed::postgres()),
            Kind::Mysql => Self::on(tapline_testbed::mysql()),
        }
    }

    pub fn on(server: &Server) -> Self {
        Self::Server(server.database())
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(folder) => format!("sqlite:{}/copy.db", folder.path().display()),
            Self::Server(database) => database.url(),
        }
    }

    pub fn database(&self) -> &Database {
        match self {
            Self::Sqlite(_) => panic!("SQLite is no server"),
            Self::Server(database) => database,
        }
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        match self {
            Self::Sqlite(folder) => {
                let connection = Connection::open(folder.path().join("copy.db")).unwrap();
                connection.busy_timeout(PATIENCE).unwrap();
                Client::Sqlite(connection)
            }
            Self::Server(database) => {
                Client::Server(database.server().engine(), database.session())
            }
        }
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.client().execute(sql);
    }

    pub fn try_lines(&self, sql: &str) -> Result<Vec<String>, String> {
        self.client().try_lines(sql)
    }

    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.client().lines(sql)
    }

    /// The names of all tables, tapline's own included, sorted.
    pub fn tables(&self) -> Vec<String> {
        let mut tables = self.lines(&match self {
            Self::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table'".into(),
            Self::Server(database) => format!(
                "SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', '{}')
                 OR table_schema LIKE '%tapline%'",
                database.name()
            ),
        });
        tables.sort();
        tables
    }

    pub fn columns(&self, table: &str) -> Vec<String> {
        self.lines(&match self {
            Self::Sqlite(_) => format!("SELECT name FROM pragma_table_info('{table}')"),
            Self::Server(database) => format!(
                "SELECT column_name FROM information_schema.columns
                 WHERE table_schema IN ('public', '{}') AND table_name = '{table}'
                 ORDER BY ordinal_position",
                database.name()
            ),
        })
    }

    /// The type of a column, in lower case.
    pub fn column_type(&self, table: &str, column: &str) -> String {
        let sql = match self {
            Self::Sqlite(_) => format!("SELECT type FROM pragma_table_info('{table}') WHERE name = '{column}'"),
            Self::Server(database) => format!(
                "SELECT data_type FROM information_schema.columns
                 WHERE table_schema IN ('public', '{}') AND table_name = '{table}' AND column_name = '{column}'",
                database.name()
            ),
        };
        self.lines(&sql).concat().to_lowercase()
    }

    /// Calls `check`, which panics at what it dislikes, until [`Watcher::finish`] and once more.
    pub fn watch(&self, mut check: impl FnMut(&mut Client) + Send + 'static) -> Watcher {
        let (mut client, (keep_going, told_to_end)) = (self.client(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            let mut goes_on = true;
            while goes_on {
                let pause = Duration::from_millis(2);
                goes_on = told_to_end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
                client.begin_snapshot();
                check(&mut client);
                client.execute("COMMIT");
            }
        });
        Watcher { keep_going, thread }
    }
}

impl Watcher {
    #[track_caller]
    pub fn finish(self) {
        drop(self.keep_going);
        assert!(self.thread.join().is_ok(), "a reader saw what it must not");
    }
}

impl Client {
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Server(_, session) => session.execute(sql),
        }
    }

    pub fn begin_snapshot(&mut self) {
        self.execute(match self {
            Self::Sqlite(_) => "BEGIN",
            Self::Server(Engine::Postgres, _) => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Self::Server(Engine::Mysql, _) => "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        });
    }

    /// Each row as in `1|text|NULL`.
    pub fn try_lines(&mut self, sql: &str) -> Result<Vec<String>, String> {
        match self {
            Self::Sqlite(connection) => sqlite_lines(connection, sql).map_err(|e| e.to_string()),
            Self::Server(_, session) => session.try_lines(sql).map_err(|error| error.message),
        }
    }

    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        match self.try_lines(sql) {
            Ok(lines) => lines,
            Err(error) => panic!("{error} in: {sql}"),
        }
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        self.lines(sql).concat().parse().unwrap()
    }
}

pub fn sqlite_lines(connection: &Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    let show = |value: ValueRef<'_>| match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(integer) => integer.to_string(),
        ValueRef::Real(real) => format!("{real:?}"),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    };
    let mut statement = connection.prepare(sql)?;
    let columns = statement.column_count();
    let line = |row: &rusqlite::Row<'_>| {
        let values = (0..columns).map(|at| show(row.get_ref_unwrap(at)));
        Ok(values.collect::<Vec<String>>().join("|"))
    };
    statement.query([])?.map(line).collect()
}
