//! The tables that a source's records become, described for any target.

pub(crate) mod alter;
pub mod form;
pub(crate) mod oid;
pub(crate) mod postgres_type;
mod role;
pub(crate) mod shape;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Value;
use postgres_type::PostgresType;
pub use role::{Derivation, Role};

/// One target table.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// Its name, in the source's letter case.
    pub name: String,
    /// The PostgreSQL schema that it belongs in. Its name there is [`Schema::local_name`].
    pub namespace: Option<String>,
    /// Every row has one value for each of these.
    pub columns: Vec<Column>,
    /// The columns that identify a row. With none, a row is known by all its values.
    pub key: Vec<usize>,
    /// What a target needs to know to store the rows as the source does.
    pub hints: Hints,
    /// The source's secondary indexes. They are no part of the shape.
    pub indexes: Vec<Index>,
}

/// An index over plain columns. A target never makes it unique, so it constrains nothing.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Index {
    /// Its columns, in order.
    pub columns: Vec<usize>,
}

/// One column of a [`Schema`].
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// Its name, in the source's letter case.
    pub name: String,
    /// What it holds.
    pub kind: ColumnType,
    /// The source's stable id, which tells a column from a later one of the same name.
    pub id: Option<u32>,
    /// The source's name for how its text compares, unless that is byte by byte.
    pub collation: Option<String>,
    /// The source's number for its type, where `kind` stands for several that read the same stored
    /// value differently.
    pub source_type: Option<u32>,
    /// Its value in the rows that were written before it was added. [`Value::Unchanged`] if that
    /// is not known.
    pub default: Value<'static>,
}

/// What a column holds, beside NULL.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ColumnType {
    /// [`Value::Integer`].
    Integer,
    /// [`Value::Real`].
    Real,
    /// [`Value::Text`].
    Text,
    /// [`Value::Blob`].
    Blob,
    /// [`Value::Decimal`].
    Decimal {
        /// The most digits that a value has.
        precision: u8,
        /// How many of them follow the point.
        scale: u8,
    },
    /// [`Value::Date`].
    Date,
    /// [`Value::Time`].
    Time,
    /// [`Value::Timestamp`].
    Timestamp,
    /// [`Value::Timestamp`] in UTC: a moment, which a target may show in any time zone.
    Instant,
    /// The source's own type name. Each value has a type of its own, which may be any.
    Declared(String),
    /// A type that a mapping gives. All values are of it already.
    Chosen(form::Form),
    /// A PostgreSQL source's type, whose values pass to a PostgreSQL target as they are.
    Postgres(Arc<PostgresType>),
}

/// How the source keeps a table.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Hints {
    /// Which kind of SQLite table it is, if it is one.
    pub sqlite: Option<Storage>,
    /// The number of the SQLite table. It survives a rename, and is new after a rebuild.
    pub number: Option<u32>,
    /// Differs once the ids of its columns mean other columns, or its rows were rewritten.
    pub generation: Option<String>,
    /// Whether it is a STRICT SQLite table.
    pub strict: bool,
    /// The declared primary key, where that is not what identifies a row.
    pub declared_key: Vec<usize>,
    /// What the table is for on the target.
    pub role: Role,
    /// Differs whenever a mapping or an exit may make other rows of the same records.
    pub mapping: Option<u64>,
    /// The columns that a mapping leaves out.
    pub left_out: Option<LeftOut>,
    /// When the target makes the table.
    pub create: crate::Create,
    /// The table is not made while the source's is empty.
    pub defer_empty: bool,
    /// The table gets no initial state, so it may lack rows or have others.
    pub changes_only: bool,
    /// The columns that such a table has kept, though they are no longer fed.
    pub former: Vec<shape::ColumnPart>,
}

/// Columns that are left out, known by nothing that tells what they hold.
#[derive(Clone, Debug, Eq, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct LeftOut {
    /// The same for as long as the ids mean the same columns, and the mapping names the same ones.
    pub scope: u32,
    /// The source's ids.
    pub ids: Vec<u32>,
}

/// What identifies the rows of a SQLite table.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Storage {
    /// An INTEGER PRIMARY KEY.
    RowidAlias,
    /// The rowid, which is in the schema as its key but is no declared column.
    HiddenRowid,
    /// The primary key of a WITHOUT ROWID table.
    WithoutRowid,
    /// A primary key with an index of its own.
    Indexed,
}

impl Schema {
    /// A table with no hints.
    pub fn new(name: impl Into<String>, columns: Vec<Column>, key: Vec<usize>) -> Self {
        Self {
            name: name.into(),
            namespace: None,
            columns,
            key,
            hints: Hints::default(),
            indexes: Vec::new(),
        }
    }

    /// The table with only some of its columns, among which is its key, and with no index.
    pub(crate) fn with_columns(&self, kept: &[usize]) -> Self {
        let places = |columns: &[usize]| {
            let place = |column| kept.iter().position(|kept| kept == column);
            columns.iter().filter_map(place).collect()
        };
        let mut schema = self.clone();
        schema.columns = kept.iter().map(|&c| self.columns[c].clone()).collect();
        (schema.key, schema.hints.declared_key) =
            (places(&self.key), places(&self.hints.declared_key));
        schema.indexes.clear();
        schema
    }

    /// A SQLite table without its hidden rowid, and keyed by its declared key if it has one.
    ///
    /// `None` means that it has no hidden rowid.
    pub fn without_rowid(&self) -> Option<Self> {
        if self.hints.sqlite != Some(Storage::HiddenRowid) {
            return None;
        }
        // The rowid is the first column.
        let shifted = |columns: &[usize]| columns.iter().map(|column| column - 1).collect();
        let mut schema = self.clone();
        schema.columns.remove(0);
        schema.key = shifted(&std::mem::take(&mut schema.hints.declared_key));
        schema.hints.sqlite = Some(Storage::Indexed);
        for index in &mut schema.indexes {
            index.columns = shifted(&index.columns);
        }
        Some(schema)
    }

    /// As a request of this kind claims it.
    pub(crate) fn for_kind(&self, kind: crate::Kind) -> Self {
        let mut schema = self.clone();
        schema.hints.changes_only = kind == crate::Kind::Changes && !self.hints.role.is_derived();
        schema
    }

    /// Its name within its namespace. `name` has that as a prefix where it must, to be unique.
    pub fn local_name(&self) -> &str {
        let within = |namespace: &String| self.name.strip_prefix(namespace)?.strip_prefix('.');
        self.namespace
            .as_ref()
            .and_then(within)
            .unwrap_or(&self.name)
    }
}

impl Column {
    /// A column that compares byte by byte and has no id.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self {
            name: name.into(),
            kind,
            id: None,
            collation: None,
            source_type: None,
            default: Value::Null,
        }
    }
}

/// A value that can be a column's default. Each text or blob is kept once, until the process ends.
pub(crate) fn lasting(value: Value<'_>) -> Value<'static> {
    static KEPT: Mutex<BTreeSet<&[u8]>> = Mutex::new(BTreeSet::new());
    let keep = |bytes: &[u8]| {
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let lasting = kept
            .get(bytes)
            .copied()
            .unwrap_or_else(|| bytes.to_vec().leak());
        kept.insert(lasting);
        lasting
    };
    match value {
        Value::Text(text) => Value::Text(keep(text)),
        Value::Blob(bytes) => Value::Blob(keep(bytes)),
        Value::Null => Value::Null,
        Value::Unchanged => Value::Unchanged,
        Value::Integer(number) => Value::Integer(number),
        Value::Real(number) => Value::Real(number),
        Value::Decimal(number) => Value::Decimal(number),
        Value::Date(date) => Value::Date(date),
        Value::Time(time) => Value::Time(time),
        Value::Timestamp(date, time) => Value::Timestamp(date, time),
    }
}

/// A name as standard SQL quotes it.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
