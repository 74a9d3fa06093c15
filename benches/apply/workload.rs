//! A backlog of changes, both in a journal and as changesets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, params_from_iter};
use tapline::{Column, Definition, Durability, Journal, Layout, Table, Value, Writer};
use tapline_consumer::{Options, Outcome, Progress, SourceUrl, Stop, TargetUrl};

use crate::changeset;

/// So many changes make one of the peer's smaller changesets.
const CHANGES_PER_CHANGESET: usize = 1000;
/// The types of the columns after the key, in turn. Ten columns make about 150 bytes.
const TYPES: [&str; 9] = [
    "INTEGER", "TEXT", "INTEGER", "TEXT", "REAL", "TEXT", "INTEGER", "TEXT", "REAL",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Insert,
    /// Of two columns.
    Update,
    Delete,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub change: Change,
    pub changes: usize,
    /// How many rows the changes go round, over all tables.
    pub rows: usize,
    pub scattered: bool,
    pub per_transaction: usize,
    pub columns: usize,
    pub tables: usize,
}

/// A target, and what is yet to be applied to it.
pub struct Backlog {
    scratch: tempfile::TempDir,
    /// The same changes in small changesets, and in a single one.
    pub small_changesets: Vec<Vec<u8>>,
    pub one_changeset: Vec<Vec<u8>>,
    expected: u64,
}

/// Makes each change in a database, and journals it as the SQLite host would.
struct Source {
    workload: Workload,
    database: Connection,
    writer: Writer,
    definitions: Vec<Definition>,
}

impl Workload {
    pub fn create_table(&self, table: usize) -> String {
        let columns = (1..self.columns).map(|c| format!(", c{c} {}", TYPES[(c - 1) % TYPES.len()]));
        let columns: String = columns.collect();
        format!("CREATE TABLE t{table} (c0 INTEGER PRIMARY KEY{columns})")
    }

    pub fn insert(&self, table: usize) -> String {
        let parameters = vec!["?"; self.columns].join(", ");
        format!("INSERT INTO t{table} VALUES ({parameters})")
    }

    /// A row after so many updates.
    pub fn row(&self, key: usize, version: usize) -> Vec<Sql> {
        let value = |column: usize| {
            let version = if matches!(column, 1 | 2) { version } else { 0 };
            let number = (key * 7919 + column * 104_729 + version * 1_299_709) % 1_000_000_007;
            match TYPES[(column - 1) % TYPES.len()] {
                "INTEGER" => Sql::Integer(number as i64),
                "REAL" => Sql::Real(number as f64 / 100.0 + 0.001),
                _ => Sql::Text(format!("some text value {number:012}")),
            }
        };
        let values = (1..self.columns).map(value);
        [Sql::Integer(key as i64)]
            .into_iter()
            .chain(values)
            .collect()
    }

    fn definition(&self, table: usize) -> Table {
        let attribute = |name: &str, value: &str| vec![(name.to_owned(), value.to_owned())];
        let mut columns: Vec<Column> = (0..self.columns)
            .map(|column| Column {
                id: column as u32 + 1,
                name: format!("c{column}"),
                declared_type: TYPES[column.saturating_sub(1) % TYPES.len()].to_owned(),
                key: (column == 0).then_some(0),
                attributes: Vec::new(),
            })
            .collect();
        columns[0].attributes = attribute("rowid", "alias");
        Table {
            number: table as u32 + 1,
            name: format!("t{table}"),
            layout: Layout::Typed(columns),
            attributes: attribute("engine", "sqlite"),
        }
    }

    pub fn backlog(self) -> Backlog {
        let scratch = tapline_benches::scratch();
        let work = scratch.path().join("work");
        std::fs::create_dir(&work).unwrap();
        let mut source = Source::new(self, &work.join("journal"));
        if self.change != Change::Insert {
            (0..self.rows).for_each(|key| source.change(Change::Insert, key, 0));
        }
        source.writer.et(0).unwrap();
        replicate(
            SourceUrl::Journal(work.join("journal")),
            &work.join("target.db"),
        );

        let mut small_changesets = Vec::new();
        // SAFETY: The database outlives this second handle, and both stay on this thread.
        let watched = unsafe { Connection::from_handle(source.database.handle()) }.unwrap();
        let one_changeset = vec![changeset::record(&watched, || {
            for first in (0..self.changes).step_by(CHANGES_PER_CHANGESET) {
                let numbers = first..self.changes.min(first + CHANGES_PER_CHANGESET);
                let work = || numbers.for_each(|number| source.step(number));
                small_changesets.push(changeset::record(&watched, work));
            }
        })];
        let expected = digest(&watched);
        drop((watched, source));
        std::fs::rename(work, scratch.path().join("start")).unwrap();
        Backlog {
            scratch,
            small_changesets,
            one_changeset,
            expected,
        }
    }
}

impl Source {
    fn new(workload: Workload, dir: &Path) -> Self {
        let options = tapline::Options {
            durability: Durability::NoSync,
            create: true,
            ..Default::default()
        };
        let journal = Journal::open(dir, &options).unwrap();
        let mut source = Self {
            workload,
            database: Connection::open_in_memory().unwrap(),
            writer: journal.writer().unwrap(),
            definitions: Vec::new(),
        };
        (source.database).set_prepared_statement_cache_capacity(2 * workload.tables);
        for table in 0..workload.tables {
            let definition = journal.store(&workload.definition(table)).unwrap();
            source.writer.define(definition).unwrap();
            source.definitions.push(definition);
            (source.database.execute_batch(&workload.create_table(table))).unwrap();
        }
        source.database.execute_batch("BEGIN").unwrap();
        source
    }

    fn step(&mut self, number: usize) {
        let workload = self.workload;
        // A prime stride visits every row once in a round.
        let stride = if workload.scattered { 611_953 } else { 1 };
        let (key, version) = (number * stride % workload.rows, number / workload.rows);
        self.change(workload.change, key, version);
        if (number + 1).is_multiple_of(workload.per_transaction) || number + 1 == workload.changes {
            self.writer.et(0).unwrap();
        }
    }

    fn change(&mut self, change: Change, key: usize, version: usize) {
        let table = key % self.workload.tables;
        let (definition, row) = (self.definitions[table], self.workload.row(key, version));
        let run = |sql: String, values: &[Sql]| {
            let mut statement = self.database.prepare_cached(&sql).unwrap();
            assert_eq!(statement.execute(params_from_iter(values)), Ok(1));
        };
        let old = image(&row);
        let journalled = match change {
            Change::Insert => {
                run(self.workload.insert(table), &row);
                self.writer.insert(definition, 0, &old)
            }
            Change::Update => {
                let new = self.workload.row(key, version + 1);
                run(
                    format!("UPDATE t{table} SET c1 = ?2, c2 = ?3 WHERE c0 = ?1"),
                    &new[..3],
                );
                self.writer.update(definition, 0, Some(&old), &image(&new))
            }
            Change::Delete => {
                run(format!("DELETE FROM t{table} WHERE c0 = ?1"), &row[..1]);
                self.writer.delete(definition, 0, Some(&old))
            }
        };
        journalled.unwrap();
    }
}

impl Backlog {
    /// Puts the journal and the target back as they were, and gives their paths.
    pub fn reset(&self) -> (PathBuf, PathBuf) {
        let work = self.scratch.path().join("work");
        let _ = std::fs::remove_dir_all(&work);
        // Page by page, as SQLite writes. After larger writes the kernel caches a file in large
        // pieces, which makes each later write of a page several times slower.
        let copy = "mkdir work && cp -a start/journal work &&
            dd if=start/target.db of=work/target.db bs=4096 status=none";
        let mut shell = Command::new("sh");
        let copied = shell.args(["-c", copy]).current_dir(&self.scratch).status();
        assert!(copied.unwrap().success());
        // A copied journal is recovered when it is first opened, which is no part of applying it.
        Journal::open(work.join("journal"), &Default::default()).unwrap();
        // So that no contender's sync has to write the copy.
        let synced = Command::new("sync").arg("-f").arg(&work).status();
        assert!(synced.unwrap().success());
        (work.join("journal"), work.join("target.db"))
    }

    pub fn check(&self, target: &Path) {
        assert_eq!(digest(&Connection::open(target).unwrap()), self.expected);
    }
}

/// The whole of `tapline replicate --once`, which ends with the target on disk.
pub fn replicate(source: SourceUrl, target: &Path) {
    let options = Options {
        once: true,
        ..Options::default()
    };
    let (target, progress, stop) = (
        TargetUrl::Sqlite(target.into()),
        Progress::default(),
        Stop::default(),
    );
    let run = tapline_consumer::replicate(&source, &target, &options, &progress, &stop);
    let outcome = tokio::runtime::Runtime::new().unwrap().block_on(run);
    assert_eq!(outcome.unwrap(), Outcome::Finished);
}

/// A hash of every value, with its type, in the tables `t0`, `t1` and so on.
pub fn digest(database: &Connection) -> u64 {
    let mut hasher = DefaultHasher::new();
    let tables = (0..).map_while(|n| {
        database
            .prepare(&format!("SELECT * FROM t{n} ORDER BY c0"))
            .ok()
    });
    for mut statement in tables {
        let columns = statement.column_count();
        columns.hash(&mut hasher);
        let (mut rows, mut bytes) = (statement.raw_query(), Vec::new());
        while let Some(row) = rows.next().unwrap() {
            bytes.clear();
            (0..columns).for_each(|column| encode(row.get_ref_unwrap(column), &mut bytes));
            bytes.hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn image(row: &[Sql]) -> Vec<u8> {
    let mut image = Vec::new();
    row.iter()
        .for_each(|value| encode(value.into(), &mut image));
    image
}

fn encode(value: ValueRef<'_>, image: &mut Vec<u8>) {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(text),
        ValueRef::Blob(bytes) => Value::Blob(bytes),
    }
    .encode(image);
}
