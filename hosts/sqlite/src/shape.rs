//! What a table's rows look like: its columns, what identifies a row, and its definition.

use tapline::limits::MAX_NAME;
use tapline::{Layout, Table, cited};

use crate::alignment::{Mark, checksum};
use crate::ffi::{Db, Encoding, Row};
use crate::schema::{Schema, quote};
use crate::{Error, Result};

/// `hidden` in `PRAGMA table_xinfo`, for a generated column that is not stored.
const HIDDEN_VIRTUAL: i64 = 2;
/// `cid` in `PRAGMA index_xinfo`, for the rowid.
const CID_ROWID: i64 = -1;
const BUILT_IN_COLLATIONS: [&str; 3] = ["BINARY", "NOCASE", "RTRIM"];

/// What a column converts its values to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affinity {
    Numeric,
    Real,
    Text,
    Blob,
}

impl Affinity {
    /// The rules of "Datatypes In SQLite", 3.1. INTEGER stores values just as NUMERIC does.
    pub fn of(declared_type: &str, strict: bool) -> Self {
        let name = declared_type.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if has(&["INT"]) {
            Self::Numeric
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || name.is_empty() || (strict && name == "ANY") {
            Self::Blob
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }

    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::Numeric => "NUMERIC",
            Self::Real => "REAL",
            Self::Text => "TEXT",
            Self::Blob => "BLOB",
        }
    }
}

pub(crate) struct Column {
    pub name: String,
    declared_type: String,
    pub affinity: Affinity,
    /// The SQL of its default.
    pub default: Option<String>,
    /// False for a VIRTUAL generated column, which is left out of the images.
    pub is_stored: bool,
    pub is_in_key: bool,
    collation: String,
}

/// One column of the declared primary key.
pub(crate) struct KeyPart {
    pub column: usize,
    pub collation: String,
    pub is_descending: bool,
}

/// What tells a row from all others. An ordinary primary key will not do: it may be NULL, in any
/// number of rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Identity {
    /// The INTEGER PRIMARY KEY, which is this column.
    Alias(usize),
    /// The rowid, which comes before the columns under this name.
    HiddenRowid(&'static str),
    /// The key of a WITHOUT ROWID table.
    Key,
}

pub(crate) struct Shape {
    pub name: String,
    /// As declared.
    pub columns: Vec<Column>,
    /// Empty if there is none, or if it is the rowid.
    pub key: Vec<KeyPart>,
    /// The name of the key's index.
    pub key_index: Option<String>,
    /// The declared places of the columns of each secondary index that has nothing else.
    indexes: Vec<Vec<usize>>,
    pub identity: Identity,
    pub encoding: Encoding,
    strict: bool,
}

impl Shape {
    pub fn read(db: &Db, schema: &Schema, table: &[u8], strict: bool) -> Result<Self> {
        let name = String::from_utf8_lossy(table).into_owned();
        let refuse = |reason: &str| Error::Uncapturable {
            table: name.clone(),
            reason: reason.into(),
        };
        let text = |bytes: &[u8]| {
            String::from_utf8(bytes.into()).map_err(|_| refuse("its definition is not UTF-8"))
        };
        let pragma = |pragma, of: &str| format!("PRAGMA {}.{pragma}({})", schema.quoted, quote(of));
        text(table)?;

        let columns = db.query(&pragma("table_xinfo", &name), |row| {
            let (column, declared_type) = (text(row.bytes(1)?)?, text(row.bytes(2)?)?);
            Ok(Column {
                collation: db.collation(&schema.name, &name, &column)?,
                name: column,
                affinity: Affinity::of(&declared_type, strict),
                declared_type,
                default: Some(text(row.bytes(4)?)?).filter(|sql| !sql.is_empty()),
                is_in_key: row.integer(5)? != 0,
                is_stored: row.integer(6)? != HIDDEN_VIRTUAL,
            })
        })?;
        // SQLite has no limit, and CREATE TABLE AS names a column by its whole expression.
        if name.len() > MAX_NAME || columns.iter().any(|column| column.name.len() > MAX_NAME) {
            return Err(refuse(&format!(
                "its name, or a column's, is longer than {MAX_NAME} bytes"
            )));
        }
        let (mut key_index, mut indexes) = (None, Vec::new());
        db.query(&pragma("index_list", &name), |row| {
            let (index, is_partial) =
                (String::from_utf8_lossy(row.bytes(1)?), row.integer(4)? != 0);
            if row.bytes(3)? == b"pk" {
                key_index = Some(index.into_owned());
            } else if !is_partial {
                // An expression has a place below zero.
                let place = |row: Row| Ok(usize::try_from(row.integer(1)?).ok());
                let places = db.query(&pragma("index_info", &index), place)?;
                let places: Option<Vec<_>> = places.into_iter().collect();
                indexes.extend(places.filter(|places| !places.is_empty()));
            }
            Ok(())
        })?;
        indexes.sort();
        indexes.dedup();

        let (mut key, mut has_rowid) = (Vec::new(), true);
        if let Some(index) = &key_index {
            has_rowid = false;
            db.query(&pragma("index_xinfo", index), |row| {
                has_rowid |= row.integer(1)? == CID_ROWID;
                if row.integer(5)? != 0 {
                    key.push(KeyPart {
                        column: row.integer(1)? as usize,
                        is_descending: row.integer(3)? != 0,
                        collation: text(row.bytes(4)?)?.to_ascii_uppercase(),
                    });
                }
                Ok(())
            })?;
        }

        let alias = columns.iter().position(|column| column.is_in_key);
        let identity = match alias {
            _ if !has_rowid => {
                let stored = columns.iter().filter(|column| column.is_stored);
                let collations: Vec<_> = stored.map(|it| it.collation.clone()).collect();
                check_key(&key, &collations).map_err(|reason| refuse(&reason))?
            }
            Some(column) if key.is_empty() => Identity::Alias(column),
            _ => hidden_rowid(&columns)
                .ok_or_else(|| refuse("its columns hide the rowid under all three names"))?,
        };
        Ok(Self {
            name,
            columns,
            key,
            key_index,
            indexes,
            identity,
            encoding: db.encoding()?,
            strict,
        })
    }

    /// The columns of an image, each with its declared place.
    pub fn stored(&self) -> impl Iterator<Item = (usize, &Column)> {
        let columns = self.columns.iter().enumerate();
        columns.filter(|(_, column)| column.is_stored)
    }

    pub fn marks(&self) -> Vec<Mark> {
        let mark = |(_, column): (usize, &Column)| {
            let default = column.default.as_deref().unwrap_or_default();
            let in_key = if column.is_in_key { "key" } else { "" };
            Mark {
                name: checksum(column.name.as_bytes()),
                kind: checksum(
                    [&column.declared_type, default, in_key]
                        .join("\0")
                        .as_bytes(),
                ),
            }
        };
        self.stored().map(mark).collect()
    }

    /// `ids` are those of the stored columns.
    pub fn definition(&self, number: u32, generation: i64, ids: &[u32]) -> Table {
        let mut columns = Vec::new();
        if let Identity::HiddenRowid(name) = self.identity {
            columns.push(tapline::Column {
                id: 0,
                name: name.into(),
                declared_type: "INTEGER".into(),
                key: Some(0),
                attributes: attributes([("rowid", Some("hidden"))]),
            });
        }
        let stored = || self.stored().map(|(place, _)| place).zip(ids);
        columns.extend(stored().map(|(place, id)| self.column_definition(place, *id)));
        // An index on a VIRTUAL column is left out with it.
        let id = |place: &usize| Some(stored().find(|(at, _)| at == place)?.1.to_string());
        let index = |places: &Vec<_>| places.iter().map(id).collect::<Option<Vec<_>>>();
        let indexes = self.indexes.iter().filter_map(index);
        let indexes = Vec::from_iter(indexes.map(|ids| ids.join(" "))).join(",");
        Table {
            number,
            name: self.name.clone(),
            layout: Layout::Typed(columns),
            attributes: attributes([
                ("engine", Some("sqlite")),
                (
                    "without_rowid",
                    (self.identity == Identity::Key).then_some("1"),
                ),
                ("strict", self.strict.then_some("1")),
                (
                    "generation",
                    (generation != 0).then_some(&generation.to_string()),
                ),
                ("indexes", (!indexes.is_empty()).then_some(&indexes)),
            ]),
        }
    }

    fn column_definition(&self, place: usize, id: u32) -> tapline::Column {
        let column = &self.columns[place];
        let is_alias = self.identity == Identity::Alias(place);
        let in_key = self.key.iter().position(|part| part.column == place);
        let collation = in_key.map(|part| &*self.key[part].collation);
        let (key, declared_key) = match self.identity {
            Identity::Alias(_) => (is_alias.then_some(0), None),
            Identity::HiddenRowid(_) => (None, in_key.map(|part| part.to_string())),
            Identity::Key => (in_key.map(|part| part as u16), None),
        };
        tapline::Column {
            id,
            name: column.name.clone(),
            declared_type: column.declared_type.clone(),
            key,
            attributes: attributes([
                ("rowid", is_alias.then_some("alias")),
                ("primary_key", declared_key.as_deref()),
                ("collation", collation.filter(|name| *name != "BINARY")),
                // The other is its key's. Filters go by this one.
                (
                    "own_collation",
                    Some(&*column.collation).filter(|name| *name != "BINARY"),
                ),
                ("default", column.default.as_deref()),
            ]),
        }
    }
}

/// The consumer has to be able to read a WITHOUT ROWID table in the order of its key. SQLite will
/// not read one at all unless it has the collation of every column.
fn check_key(key: &[KeyPart], collations: &[String]) -> std::result::Result<Identity, String> {
    let is_foreign = |name: &&String| !BUILT_IN_COLLATIONS.contains(&name.as_str());
    let of_key = key.iter().map(|part| &part.collation);
    if let Some(name) = of_key.chain(collations).find(is_foreign) {
        return Err(format!(
            "it is WITHOUT ROWID, and only the application has its collation {}",
            cited(name)
        ));
    }
    for (place, part) in key.iter().enumerate() {
        if key[..place].iter().any(|other| other.column == part.column) {
            return Err("it is WITHOUT ROWID, and its key has one column twice".into());
        }
    }
    Ok(Identity::Key)
}

fn hidden_rowid(columns: &[Column]) -> Option<Identity> {
    let is_free = |name: &&str| !columns.iter().any(|c| c.name.eq_ignore_ascii_case(name));
    let name = ["rowid", "_rowid_", "oid"].into_iter().find(is_free);
    name.map(Identity::HiddenRowid)
}

fn attributes<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Vec<(String, String)> {
    let own = |(name, value): (&str, Option<&str>)| Some((name.to_owned(), value?.to_owned()));
    pairs.into_iter().filter_map(own).collect()
}
