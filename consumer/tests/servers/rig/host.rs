//! A host in this process, for what SQLite cannot do: truncate, keyless rows, absent values,
//! FDT records, and a scan that stands still.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tapline::{
    Column, Definition, Durability, Journal, Layout, Scan, Table, Value, Values, Writer,
};
use tapline_consumer::SourceUrl;
use tempfile::TempDir;

use super::Source;

/// Integers and text as a row of [`Value`]s.
#[macro_export]
macro_rules! image {
    ($($value:expr),*) => {{
        let mut image = Vec::new();
        $($crate::rig::Cell::value(&$value).encode(&mut image);)*
        image
    }};
}

pub trait Cell {
    fn value(&self) -> Value<'_>;
}

impl Cell for i64 {
    fn value(&self) -> Value<'_> {
        Value::Integer(*self)
    }
}

impl Cell for &str {
    fn value(&self) -> Value<'_> {
        Value::Text(self.as_bytes())
    }
}

impl Cell for Value<'_> {
    fn value(&self) -> Value<'_> {
        *self
    }
}

pub struct Host {
    journal: Journal,
    store: Arc<Mutex<Store>>,
    folder: TempDir,
}

#[derive(Default)]
struct Store {
    files: BTreeMap<String, File>,
    /// Scans of these get no further than halfway.
    stalling: BTreeSet<String>,
    stalled: BTreeSet<String>,
}

#[derive(Clone)]
struct File {
    table: Table,
    definition: Definition,
    /// By ISN, which for typed rows only the host knows.
    records: BTreeMap<u64, Vec<u8>>,
}

pub struct Transaction<'a> {
    pub writer: Writer,
    host: &'a Host,
    files: BTreeMap<String, File>,
    tells_keys_only: bool,
}

impl Host {
    pub fn new() -> Self {
        Self::with_scans(true)
    }

    pub fn with_scans(takes_orders: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = tapline::Options {
            create: true,
            takes_orders,
            durability: Durability::NoSync,
            ..Default::default()
        };
        let journal = Journal::open(folder.path().join("journal"), &options).unwrap();
        let store = Arc::default();
        let (its_journal, its_store) = (journal.clone(), Arc::downgrade(&store));
        std::thread::spawn(move || take_orders(&its_journal, &its_store));
        Self {
            journal,
            store,
            folder,
        }
    }

    /// Each column is `name TYPE`, and the first `key_columns` are the key.
    pub fn define(&self, name: &str, columns: &[&str], key_columns: u16) {
        let column = |(place, column): (u16, &&str)| {
            let (name, declared_type) = column.split_once(' ').unwrap();
            Column {
                id: u32::from(place) + 1,
                name: name.into(),
                declared_type: declared_type.into(),
                key: (place < key_columns).then_some(place),
                attributes: Vec::new(),
            }
        };
        self.add(
            name,
            Layout::Typed((0..).zip(columns).map(column).collect()),
        );
    }

    pub fn define_fdt(&self, name: &str, fdt: &str, ddm: Option<&str>) {
        let (fdt, ddm) = (fdt.into(), ddm.map(Into::into));
        self.add(name, Layout::Fdt { fdt, ddm });
    }

    /// Gives a file another FDT, and leaves its records as they are.
    pub fn redefine_fdt(&self, name: &str, fdt: &str) {
        let mut transaction = self.begin();
        let file = transaction.file(name);
        let (fdt, ddm) = (fdt.into(), None);
        file.table.layout = Layout::Fdt { fdt, ddm };
        file.definition = self.journal.store(&file.table).unwrap();
        let definition = file.definition;
        transaction.writer.define(definition).unwrap();
        transaction.commit();
    }

    pub fn declare_queue(&self, name: &str) {
        let mut store = self.store();
        let file = store.files.get_mut(name).unwrap();
        file.table.attributes.push(("queue".into(), "1".into()));
        self.journal.define(&file.table).unwrap();
        file.definition = self.journal.store(&file.table).unwrap();
    }

    /// A table `(id, v)` with so many rows.
    pub fn filled(&self, name: &str, rows: i64) {
        self.define(name, &["id INTEGER", "v TEXT"], 1);
        self.rewrite(name, rows, "old");
    }

    pub fn rewrite(&self, name: &str, rows: i64, v: &str) {
        self.utility(name, (1..=rows).map(|id| (id as u64, image![id, v])));
    }

    /// Replaces a table's records behind capture, and says so.
    pub fn utility(&self, name: &str, records: impl IntoIterator<Item = (u64, Vec<u8>)>) {
        let mut transaction = self.begin();
        let file = transaction.file(name);
        file.records = records.into_iter().collect();
        let definition = file.definition;
        transaction.writer.reload(definition).unwrap();
        transaction.commit();
    }

    /// Changes a table's records, and tells nobody.
    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut BTreeMap<u64, Vec<u8>>)) {
        edit(&mut self.store().files.get_mut(name).unwrap().records);
    }

    fn add(&self, name: &str, layout: Layout) {
        let files = &mut self.store().files;
        let old = files.remove(name);
        let table = Table {
            number: old
                .as_ref()
                .map_or(files.len() as u32 + 1, |old| old.table.number),
            name: name.into(),
            layout,
            attributes: Vec::new(),
        };
        self.journal.define(&table).unwrap();
        let file = File {
            definition: self.journal.store(&table).unwrap(),
            records: old.map(|old| old.records).unwrap_or_default(),
            table,
        };
        files.insert(name.into(), file);
    }

    pub fn begin(&self) -> Transaction<'_> {
        Transaction {
            writer: self.journal.writer().unwrap(),
            host: self,
            files: BTreeMap::new(),
            tells_keys_only: false,
        }
    }

    pub fn put(&self, table: &str, isn: u64, image: Vec<u8>) {
        self.begin().put(table, isn, image).commit();
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn stall(&self, table: &str) {
        self.store().stalling.insert(table.into());
    }

    /// The tables whose scan has come halfway, and stands still.
    pub fn stalled(&self) -> usize {
        self.store().stalled.len()
    }

    pub fn release_scans(&self) {
        let mut store = self.store();
        store.stalling.clear();
        store.stalled.clear();
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }
}

impl File {
    fn columns(&self) -> &[Column] {
        match &self.table.layout {
            Layout::Typed(columns) => columns,
            Layout::Fdt { .. } => &[],
        }
    }
}

impl Transaction<'_> {
    fn file(&mut self, table: &str) -> &mut File {
        let committed = || self.host.store().files[table].clone();
        self.files.entry(table.into()).or_insert_with(committed)
    }

    /// From here on a before image has only the key, and an update that keeps that has none.
    pub fn keys_only(mut self) -> Self {
        self.tells_keys_only = true;
        self
    }

    /// What the journal is told of a record as it was.
    fn told(&mut self, table: &str, image: &[u8]) -> Vec<u8> {
        if !self.tells_keys_only {
            return image.to_vec();
        }
        let mut told = Vec::new();
        for (column, value) in self.file(table).columns().iter().zip(values(image)) {
            column
                .key
                .map_or(Value::Unchanged, |_| value)
                .encode(&mut told);
        }
        told
    }

    /// Inserts or updates. [`Value::Unchanged`] stays out of the journal's before image too.
    pub fn put(mut self, table: &str, isn: u64, image: Vec<u8>) -> Self {
        let file = self.file(table);
        let (definition, is_typed) = (file.definition, !file.columns().is_empty());
        let Some(stored) = file.records.get_mut(&isn) else {
            file.records.insert(isn, image.clone());
            self.writer.insert(definition, isn, &image).unwrap();
            return self;
        };
        let mut before = std::mem::replace(stored, image.clone());
        if is_typed {
            let old = std::mem::take(&mut before);
            stored.clear();
            for (old, new) in values(&old).zip(values(&image)) {
                let (told, kept) = if new == Value::Unchanged {
                    (new, old)
                } else {
                    (old, new)
                };
                told.encode(&mut before);
                kept.encode(stored);
            }
        }
        let before = self.told(table, &before);
        let is_told = !self.tells_keys_only || before != self.told(table, &image);
        self.writer
            .update(definition, isn, is_told.then_some(&before[..]), &image)
            .unwrap();
        self
    }

    pub fn delete(mut self, table: &str, isn: u64) -> Self {
        let file = self.file(table);
        let (definition, before) = (file.definition, file.records.remove(&isn).unwrap());
        let before = self.told(table, &before);
        self.writer.delete(definition, isn, Some(&before)).unwrap();
        self
    }

    pub fn truncate(mut self, table: &str) -> Self {
        let file = self.file(table);
        file.records.clear();
        let definition = file.definition;
        self.writer.truncate(definition).unwrap();
        self
    }

    pub fn commit(mut self) {
        let mut store = self.host.store();
        store.files.extend(self.files);
        self.writer.et(0).unwrap();
    }
}

impl Source for Host {
    fn url(&self) -> SourceUrl {
        SourceUrl::Journal(self.folder.path().join("journal"))
    }

    fn contents(&self, table: &str) -> (String, Vec<String>) {
        let show = |value| match value {
            Value::Null => "NULL".into(),
            Value::Integer(integer) => integer.to_string(),
            Value::Text(text) => String::from_utf8_lossy(text).into(),
            other => panic!("{other:?} has no common text"),
        };
        let file = &self.store().files[table];
        let names = file.columns().iter().map(|column| column.name.as_str());
        let line = |image| values(image).map(show).collect::<Vec<String>>().join("|");
        let lines = file.records.values().map(Vec::as_slice).map(line).collect();
        (names.collect::<Vec<_>>().join(", "), lines)
    }
}

fn values(image: &[u8]) -> impl Iterator<Item = Value<'_>> {
    Values::new(image).map(Result::unwrap)
}

/// Ends with the host.
fn take_orders(journal: &Journal, store: &Weak<Mutex<Store>>) {
    while let Ok(order) = journal.take_order(Duration::from_millis(100))
        && let Some(store) = store.upgrade()
    {
        if let Some(scan) = order {
            answer(scan, &mut store.lock().unwrap());
        }
    }
}

fn answer(mut scan: Scan, store: &mut Store) {
    let is_wanted = |(_, file): &(_, &File)| file.table.number == scan.table();
    let (name, file) = store.files.iter().find(is_wanted).unwrap();
    let halfway = file.records.keys().nth(file.records.len() / 2);
    let stall_at = halfway.filter(|_| store.stalling.contains(name));
    let mut is_last = true;
    for (isn, image) in file.records.range(scan.first_isn()..) {
        if stall_at.is_some_and(|halfway| isn >= halfway) {
            store.stalled.insert(name.clone());
        } else if scan.record(*isn, image).unwrap() {
            continue;
        }
        is_last = false;
        break;
    }
    scan.end(is_last).unwrap();
}
