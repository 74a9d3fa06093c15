//! A small database in memory that writes a real journal, and offers scans in chunks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use tapline::{Durability, Journal, Position, Table, Writer};
use tapline_consumer::Result;
use tapline_consumer::source::{Chunk, RowSink, Scan, Source, Span};

use crate::tables::{Sql, columns, image, whole_image};

const ROWS_PER_CHUNK: usize = 3;

pub type Row = Vec<Sql>;
type Hook = Box<dyn FnMut(&mut Database) + Send>;

#[derive(Clone)]
pub struct Host(Arc<Mutex<Database>>);

/// All that a backup holds.
#[derive(Clone, Default)]
pub struct Contents {
    pub tables: BTreeMap<String, (Arc<Table>, Vec<Row>)>,
    pub token: u64,
}

pub struct Database {
    pub contents: Contents,
    pub journal: Journal,
    pub writer: Writer,
    /// What each commit left, with the journal's end before it.
    pub history: Vec<(Position, Contents)>,
    /// Whether updates give only the old key and the values that differ.
    pub sparse: bool,
    pub rows_per_chunk: usize,
    pub between_chunks: Option<Hook>,
    scannable: bool,
    clock: u64,
    began_at: Position,
}

pub fn open_journal(dir: &Path, scannable: bool) -> Journal {
    let options = tapline::Options {
        durability: Durability::NoSync,
        create: true,
        scannable,
        ..Default::default()
    };
    Journal::open(dir, &options).unwrap()
}

impl Host {
    pub fn new(dir: &Path, scannable: bool) -> Self {
        let journal = open_journal(dir, scannable);
        Self(Arc::new(Mutex::new(Database {
            contents: Contents::default(),
            writer: journal.writer().unwrap(),
            began_at: journal.end().unwrap(),
            journal,
            history: Vec::new(),
            sparse: false,
            rows_per_chunk: ROWS_PER_CHUNK,
            between_chunks: None,
            scannable,
            clock: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Database> {
        self.0.lock().unwrap()
    }

    /// Runs one transaction.
    pub fn commit(&self, work: impl FnOnce(&mut Database)) {
        let mut database = self.lock();
        work(&mut database);
        database.commit();
    }

    pub fn source(&self) -> Box<dyn Source> {
        let journal = self.lock().journal.clone();
        let host = self.clone();
        Box::new(HostSource { host, journal })
    }
}

impl Database {
    pub fn create(&mut self, table: Table) {
        self.redefine(table, |_| unreachable!());
    }

    /// Alters a table, and each of its rows with no change in the journal.
    pub fn redefine(&mut self, table: Table, alter: impl FnMut(&mut Row)) {
        let definition = self.journal.store(&table).unwrap();
        self.writer.define(definition).unwrap();
        let old = self.contents.tables.remove(&table.name);
        let mut rows = old.map(|(_, rows)| rows).unwrap_or_default();
        rows.iter_mut().for_each(alter);
        (self.contents.tables).insert(table.name.clone(), (Arc::new(table), rows));
    }

    pub fn definition(&self, table: &str) -> tapline::Definition {
        self.journal.store(&self.contents.tables[table].0).unwrap()
    }

    /// The rows, to be read or changed behind capture's back.
    pub fn rows(&mut self, table: &str) -> &mut Vec<Row> {
        &mut self.contents.tables.get_mut(table).unwrap().1
    }

    pub fn insert(&mut self, table: &str, row: Row) {
        let definition = self.definition(table);
        self.writer
            .insert(definition, 0, &whole_image(&row))
            .unwrap();
        self.rows(table).push(row);
    }

    pub fn update(&mut self, table: &str, old: &Row, new: Row) {
        let (definition, in_key) = (self.definition(table), self.identity(table));
        let (before, after) = match self.sparse {
            true => (
                image(
                    old.iter()
                        .zip(in_key)
                        .map(|(value, key)| key.then_some(value)),
                ),
                image(
                    new.iter()
                        .zip(old)
                        .map(|(new, old)| (new != old).then_some(new)),
                ),
            ),
            false => (whole_image(old), whole_image(&new)),
        };
        (self.writer.update(definition, 0, Some(&before), &after)).unwrap();
        *self.rows(table).iter_mut().find(|row| *row == old).unwrap() = new;
    }

    pub fn delete(&mut self, table: &str, old: &Row) {
        let definition = self.definition(table);
        (self.writer.delete(definition, 0, Some(&whole_image(old)))).unwrap();
        let rows = self.rows(table);
        rows.remove(rows.iter().position(|row| row == old).unwrap());
    }

    pub fn truncate(&mut self, table: &str) {
        self.writer.truncate(self.definition(table)).unwrap();
        self.rows(table).clear();
    }

    pub fn reload(&mut self, table: &str) {
        self.writer.reload(self.definition(table)).unwrap();
    }

    pub fn prepare(&mut self) -> u64 {
        self.clock += 10;
        self.began_at = self.journal.end().unwrap();
        self.writer
            .prepare(self.clock, self.contents.token)
            .unwrap();
        self.clock
    }

    /// The database's own commit, between prepare and ET.
    pub fn commit_prepared(&mut self, token: u64) {
        self.contents.token = token;
        self.history.push((self.began_at, self.contents.clone()));
    }

    pub fn commit(&mut self) {
        let token = self.prepare();
        self.commit_prepared(token);
        self.writer.et(token).unwrap();
    }

    /// Commits as a writer without capture would.
    pub fn commit_uncaptured(&mut self) {
        self.writer.bt().unwrap();
        self.clock += 10;
        self.contents.token = self.clock;
    }

    /// Deletes the journal's folder, and makes another, or takes what `restore` puts there.
    pub fn replace_journal(&mut self, restore: impl FnOnce(&Path)) {
        let dir = self.journal.dir().to_owned();
        std::fs::remove_dir_all(&dir).unwrap();
        restore(&dir);
        self.journal = open_journal(&dir, self.scannable);
        self.writer = self.journal.writer().unwrap();
        self.history.clear();
    }

    /// For each column, whether it identifies a row.
    fn identity(&self, table: &str) -> Vec<bool> {
        let columns = columns(&self.contents.tables[table].0);
        let keyless = columns.iter().all(|column| column.key.is_none());
        (columns.iter().map(|column| keyless || column.key.is_some())).collect()
    }

    /// What identifies a row, in an order of its own. `NOCASE` is applied.
    pub fn key(&self, table: &str, row: &Row) -> Vec<u8> {
        let columns = columns(&self.contents.tables[table].0).iter().zip(row);
        let key = columns.filter(|(column, _)| column.key.is_some());
        let key = key.map(
            |(column, value)| match (column.attribute("collation"), value) {
                (Some("NOCASE"), Sql::Text(text)) => Sql::Text(text.to_lowercase()),
                _ => value.clone(),
            },
        );
        whole_image(&key.collect::<Vec<_>>())
    }
}

struct HostSource {
    host: Host,
    journal: Journal,
}

impl Source for HostSource {
    fn name(&self) -> &str {
        "memory:host"
    }

    fn files(&self) -> Vec<PathBuf> {
        let folder = self.journal.dir();
        vec![folder.with_file_name("source.db"), folder.into()]
    }

    fn journal(&self) -> tapline_consumer::Journal {
        (&self.journal).into()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let database = self.host.lock();
        let tables = database.contents.tables.values();
        Ok(tables.map(|(table, _)| Arc::clone(table)).collect())
    }

    fn fence(&mut self) -> Result<()> {
        let mut database = self.host.lock();
        let agrees = self.journal.last_token()? == database.contents.token;
        if !agrees || !self.journal.in_doubt()?.is_empty() {
            database.commit();
        }
        Ok(())
    }

    fn offers_scan(&self) -> bool {
        true
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        let database = self.host.lock();
        let start = self.journal.settled_position()?;
        Ok(database.contents.tables.get(table).map(|(table, _)| {
            Box::new(HostScan {
                host: &self.host,
                table: Arc::clone(table),
                after: None,
                start,
            }) as _
        }))
    }
}

struct HostScan<'a> {
    host: &'a Host,
    table: Arc<Table>,
    after: Option<Vec<u8>>,
    start: Position,
}

impl Scan for HostScan<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn next_chunk(&mut self, sink: &mut RowSink<'_>) -> Result<Chunk> {
        // A scan that gets nowhere must leave the lock to others.
        if self.host.lock().rows_per_chunk == 0 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let mut database = self.host.lock();
        if let Some(mut hook) = database.between_chunks.take() {
            hook(&mut database);
            database.between_chunks = Some(hook);
        }
        let name = &self.table.name;
        let Some((_, rows)) = (database.contents.tables.get(name)).filter(|t| t.0 == self.table)
        else {
            return Ok(Chunk::Redefined);
        };
        let keyed = rows.iter().map(|row| (Some(database.key(name, row)), row));
        let rest: BTreeMap<_, _> = keyed.filter(|(key, _)| *key > self.after).collect();
        for (key, row) in rest.iter().take(database.rows_per_chunk) {
            sink(0, &whole_image(row))?;
            self.after = key.clone();
        }
        if rest.len() > database.rows_per_chunk {
            return Ok(Chunk::More);
        }
        let (start, end) = (self.start, database.journal.end()?);
        Ok(Chunk::Last(Span { start, end }))
    }
}
