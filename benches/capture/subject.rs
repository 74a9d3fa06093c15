//! A database, one way of capturing its changes, and the application that writes to it.

use std::path::PathBuf;
use std::time::Duration;

use tapline::{Event, Journal, Operation, Options, Subscription};
use tapline_benches::{built, scratch, timed};
use tempfile::TempDir;

use crate::sqlite::Parameter::{Integer, Real, Text};
use crate::sqlite::{Connection, Statement};

/// Ten columns, about 150 bytes.
const COLUMNS: [&str; 10] = [
    "id INTEGER PRIMARY KEY",
    "customer INTEGER",
    "quantity INTEGER",
    "created INTEGER",
    "price REAL",
    "weight REAL",
    "status TEXT",
    "name TEXT",
    "email TEXT",
    "address TEXT",
];
const STATUSES: [&str; 3] = ["awaiting stock", "being packed", "with the carrier"];
/// Updates go round this many rows, whose pages fit in SQLite's default cache.
const ROWS_TO_UPDATE: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Capture {
    Tapline,
    None,
    /// One for each transaction. Its changeset is made and thrown away, not stored.
    Session,
    /// Triggers copy the same images that tapline journals into a table, which is never drained.
    Shadow,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Insert,
    /// Of two columns, by key.
    Update,
}

pub struct Subject {
    capture: Capture,
    connection: Connection,
    /// For each table, its INSERT and its UPDATE.
    writes: Vec<[Statement; 2]>,
    begin: Statement,
    commit: Statement,
    /// Keeps the whole journal, so that it can be counted.
    journal: Option<(Journal, Subscription)>,
    rows_before: u64,
    written: u64,
    path: PathBuf,
    extension: PathBuf,
    _dir: TempDir,
}

impl Subject {
    pub fn new(capture: Capture, tables: usize, write: Write) -> Self {
        let (dir, extension) = (scratch(), built("libtapline_sqlite.so"));
        let path = dir.path().join("shop.db");
        let mut connection = Connection::open(&path);
        connection.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN");
        let writes = Vec::from_iter((0..tables).map(|table| {
            connection.execute(&format!("CREATE TABLE t{table}({})", COLUMNS.join(", ")));
            let update = format!("UPDATE t{table} SET quantity = ?2, status = ?3 WHERE id = ?1");
            [insert_sql(table), update].map(|sql| connection.prepare(&sql))
        }));
        let rows_before = if write == Write::Update {
            ROWS_TO_UPDATE
        } else {
            0
        };
        for row in 0..rows_before {
            insert(&connection, writes[row as usize % tables][0], row);
        }
        let mut journal = None;
        match capture {
            Capture::Tapline => {
                connection.load(&extension);
                connection.execute("SELECT tapline_enable()");
                let opened = Journal::open(dir.path().join("shop.db-tapline"), &Options::default());
                let opened = opened.unwrap();
                journal = Some((opened.clone(), opened.subscribe("count", false).unwrap()));
            }
            Capture::Shadow => add_shadow(&connection, tables),
            Capture::None | Capture::Session => {}
        }
        connection.execute("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)");
        Self {
            capture,
            writes,
            begin: connection.prepare("BEGIN"),
            commit: connection.prepare("COMMIT"),
            connection,
            journal,
            rows_before,
            written: 0,
            path,
            extension,
            _dir: dir,
        }
    }

    pub fn name(&self) -> &'static str {
        match self.capture {
            Capture::Tapline => "tapline",
            Capture::None => "no capture",
            Capture::Session => "session",
            Capture::Shadow => "shadow table",
        }
    }

    /// Writes `rows` rows, one prepared statement each, to the tables in turn.
    pub fn run(&mut self, rows: u64, per_transaction: u64) -> Duration {
        let (connection, first) = (&self.connection, self.written);
        let transaction = |first| {
            connection.run(self.begin, &[]);
            (first..first + per_transaction).for_each(|row| self.write(row));
            connection.run(self.commit, &[]);
        };
        let time = timed(|| {
            for first in (first..first + rows).step_by(per_transaction as usize) {
                match self.capture {
                    Capture::Session => assert_ne!(connection.in_session(|| transaction(first)), 0),
                    _ => transaction(first),
                }
            }
            // So that every page written is paid for, wherever the last checkpoint fell.
            connection.execute("PRAGMA wal_checkpoint(RESTART)");
        });
        self.written += rows;
        time
    }

    fn write(&self, count: u64) {
        let row = count.checked_rem(self.rows_before).unwrap_or(count);
        let [insert_row, update_row] = self.writes[row as usize % self.writes.len()];
        if self.rows_before == 0 {
            return insert(&self.connection, insert_row, row);
        }
        let status = Text(STATUSES[count as usize % STATUSES.len()]);
        let values = [Integer(row as i64), Integer(1_000 + count as i64), status];
        self.connection.run(update_row, &values);
    }

    /// Opens a connection, loads the extension if need be, inserts one row and closes, `count` times.
    pub fn connect(&mut self, count: u64) -> Duration {
        let rows = self.written..self.written + count;
        self.written += count;
        timed(|| {
            for row in rows {
                let mut connection = Connection::open(&self.path);
                if self.capture == Capture::Tapline {
                    connection.load(&self.extension);
                }
                connection.execute("PRAGMA synchronous = NORMAL");
                let statement = connection.prepare(&insert_sql(0));
                insert(&connection, statement, row);
            }
        })
    }

    /// Checks that every row written was captured.
    pub fn check(mut self) {
        if self.capture == Capture::Shadow {
            let count = self.connection.prepare("SELECT count(*) FROM shadow");
            assert_eq!(self.connection.run(count, &[]) as u64, self.written);
        }
        if let Some((journal, _)) = &self.journal {
            let (mut reader, mut changes) = (journal.read_from_start().unwrap(), 0);
            while let Some(event) = reader.next().unwrap() {
                changes += u64::from(
                    matches!(event, Event::Change(c) if c.operation != Operation::Reload),
                );
            }
            assert_eq!(changes, self.written);
        }
    }
}

fn insert_sql(table: usize) -> String {
    format!("INSERT INTO t{table} VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
}

fn insert(connection: &Connection, statement: Statement, row: u64) {
    let row = row as i64;
    let values = [
        Integer(row),
        Integer(row * 7_919 % 1_000_003),
        Integer(row % 100),
        Integer(1_700_000_000_000 + row),
        Real(row as f64 / 8.0 + 0.01),
        Real(1.25),
        Text(STATUSES[0]),
        Text("Margaret Featherstone"),
        Text("m.featherstone@example.org"),
        Text("Flat 12, 148 Upper Thames Street, London EC4V"),
    ];
    connection.run(statement, &values);
}

fn add_shadow(connection: &Connection, tables: usize) {
    let names = |prefix: &str| {
        let name = |column: &str| format!("{prefix}{}", column.split(' ').next().unwrap());
        COLUMNS.map(name).join(", ")
    };
    let (before, after) = (names("old_"), names("new_"));
    let (old, new) = (names("old."), names("new."));
    connection.execute(&format!("CREATE TABLE shadow(source, {before}, {after})"));
    for table in 0..tables {
        connection.execute(&format!(
            "CREATE TRIGGER insert_{table} AFTER INSERT ON t{table} BEGIN
                INSERT INTO shadow(source, {after}) VALUES({table}, {new}); END;
            CREATE TRIGGER update_{table} AFTER UPDATE ON t{table} BEGIN
                INSERT INTO shadow VALUES({table}, {old}, {new}); END;
            CREATE TRIGGER delete_{table} AFTER DELETE ON t{table} BEGIN
                INSERT INTO shadow(source, {before}) VALUES({table}, {old}); END"
        ));
    }
}
