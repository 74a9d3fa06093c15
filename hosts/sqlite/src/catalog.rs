//! Capture's objects in a database's schema, and what they say of each table.
//!
//! An armed table has three triggers and an index, named by the table's number. A migration that
//! rebuilds a table may put them back from their SQL, after writing rows that nobody captured. So
//! `tapline_enable()` ends by creating a view, the seal, and only objects older than that count.
//! VACUUM keeps this order.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;

use crate::ffi::{Db, c_string};
use crate::shape::Shape;
use crate::{Error, Result};

/// SQLite names it in the error that a writer without the extension gets.
pub(crate) const TRIGGER_FUNCTION: &str = "tapline_extension_required";
pub(crate) const VIRTUAL_TABLE: &str = "_tapline_extension";
pub(crate) const SEAL: &str = "_tapline_seal";
/// The last words of the names of a table's objects.
pub(crate) const TRIGGERS: [&str; 3] = ["insert", "update", "delete"];
pub(crate) const INDEX: &str = "guard";

const OWN_PREFIX: &str = "_tapline";

pub(crate) fn object_name(number: u32, role: &str) -> String {
    format!("{OWN_PREFIX}_{number}_{role}")
}

fn object_number(name: &[u8]) -> Option<u32> {
    let name = str::from_utf8(name.strip_prefix(OWN_PREFIX.as_bytes())?).ok()?;
    let (number, role) = name.strip_prefix('_')?.split_once('_')?;
    (role == INDEX || TRIGGERS.contains(&role)).then_some(number.parse().ok()?)
}

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// One of a connection's databases: `main`, or one that is attached.
#[derive(Clone)]
pub(crate) struct Schema {
    pub name: CString,
    pub quoted: String,
}

impl Schema {
    pub fn new(name: &[u8]) -> Result<Self> {
        let text = str::from_utf8(name)
            .map_err(|_| Error::refused("a database is attached under a name that is not UTF-8"))?;
        let (name, quoted) = (c_string(name)?, quote(text));
        Ok(Self { name, quoted })
    }

    pub fn all(db: &Db) -> Result<Vec<Self>> {
        db.query("PRAGMA database_list", |row| Self::new(row.bytes(1)?))
    }

    /// As the connection spells it, which is how the hook will.
    pub fn find(db: &Db, name: &[u8]) -> Result<Self> {
        let mut schemas = Self::all(db)?.into_iter();
        let schema = schemas.find(|schema| schema.name.as_bytes().eq_ignore_ascii_case(name));
        let name = String::from_utf8_lossy(name);
        schema.ok_or_else(|| Error::refused(format!("no database is attached as {name:?}")))
    }

    pub fn pragma(&self, name: &str) -> Result<CString> {
        // Every commit compiles one of these, and naming the database costs a sixth of that.
        let sql = match self.name.as_bytes() {
            b"main" => format!("PRAGMA {name}"),
            _ => format!("PRAGMA {}.{name}", self.quoted),
        };
        c_string(sql.as_bytes())
    }

    /// The number that every change of schema advances.
    pub fn cookie(&self, db: &Db) -> Result<i64> {
        db.first(&self.pragma("schema_version")?, |row| row.integer(0))
    }
}

/// Capture's objects on one table.
#[derive(Default)]
pub(crate) struct Arming {
    pub number: u32,
    /// Each object's type, name and place in the schema.
    pub objects: Vec<(String, String, i64)>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// By the table's name in lower case.
    pub armings: HashMap<Vec<u8>, Arming>,
    seal: Option<i64>,
}

/// The tables of a database, by whether their changes reach the journal.
#[derive(Default)]
pub struct Coverage {
    pub captured: Vec<tapline::Table>,
    /// Each table's name, and why.
    pub uncovered: Vec<(String, String)>,
}

/// A table of the application's, and its shape or why it can never be captured.
pub(crate) type Candidate = (String, std::result::Result<Shape, String>);

impl Catalog {
    pub fn read(db: &Db, schema: &Schema) -> Result<Self> {
        let mut catalog = Self::default();
        let sql = format!(
            "SELECT name, type, tbl_name, rowid FROM {}.sqlite_schema WHERE type <> 'table'",
            schema.quoted
        );
        db.query(&sql, |row| {
            let text = |column| Ok::<_, Error>(String::from_utf8_lossy(row.bytes(column)?).into());
            let name = row.bytes(0)?;
            if name == SEAL.as_bytes() {
                catalog.seal = Some(row.integer(3)?);
            } else if let Some(number) = object_number(name) {
                let table = row.bytes(2)?.to_ascii_lowercase();
                let arming = catalog.armings.entry(table).or_default();
                arming.number = arming.number.max(number);
                arming.objects.push((text(1)?, text(0)?, row.integer(3)?));
            }
            Ok(())
        })?;
        Ok(catalog)
    }

    pub fn is_empty(&self) -> bool {
        self.armings.is_empty() && self.seal.is_none()
    }

    pub fn arming(&self, table: &[u8]) -> Option<&Arming> {
        self.armings.get(&table.to_ascii_lowercase())
    }

    /// The table's number, if every change since it was armed has been captured.
    pub fn covered_number(&self, table: &str) -> Option<u32> {
        let (arming, seal) = (self.arming(table.as_bytes())?, self.seal?);
        let sealed = arming.objects.iter().filter(|(.., place)| *place < seal);
        (sealed.count() == TRIGGERS.len() + 1).then_some(arming.number)
    }

    pub fn coverage(&self, db: &Db, schema: &Schema) -> Result<Coverage> {
        let mut coverage = Coverage::default();
        for (name, shape) in candidates(db, schema, self)? {
            match (shape, self.covered_number(&name)) {
                (Ok(shape), Some(number)) => coverage.captured.push(shape.definition(number)),
                (Ok(_), None) => coverage.uncovered.push((
                    name,
                    "it is new or was rebuilt, or its triggers were changed; run SELECT \
                     tapline_enable() again"
                        .into(),
                )),
                (Err(reason), _) => coverage.uncovered.push((name, reason)),
            }
        }
        Ok(coverage)
    }
}

/// The application's tables, in the order of their names. The tables in which a virtual table
/// keeps its data are part of it, and are not listed.
pub(crate) fn candidates(db: &Db, schema: &Schema, catalog: &Catalog) -> Result<Vec<Candidate>> {
    let sql = format!("PRAGMA {}.table_list", schema.quoted);
    let listed = db.query(&sql, |row| {
        Ok((row.bytes(1)?.to_vec(), row.bytes(2)?.to_vec()))
    })?;
    let mut candidates = Vec::new();
    // Only its module knows a virtual table's own tables. Without it, any of its prefix may be.
    let mut unknown_prefixes: Vec<String> = Vec::new();
    for (bytes, kind) in BTreeMap::from_iter(listed) {
        let name = String::from_utf8_lossy(&bytes).into_owned();
        if name.starts_with("sqlite_") || name.starts_with(OWN_PREFIX) {
            continue;
        }
        let may_be_shadow = unknown_prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix));
        let shape = match &kind[..] {
            b"table" if may_be_shadow && catalog.arming(&bytes).is_none() => Err(
                "by its name it may belong to a virtual table whose module is not loaded".into(),
            ),
            b"table" => match Shape::read(db, schema, &bytes) {
                Err(Error::Uncapturable { reason, .. }) => Err(reason),
                shape => Ok(shape?),
            },
            b"virtual" => {
                let columns = format!("PRAGMA {}.table_xinfo({})", schema.quoted, quote(&name));
                if db.execute(&columns).is_err() {
                    unknown_prefixes.push(format!("{name}_"));
                }
                Err("it is a virtual table".into())
            }
            _ => continue,
        };
        candidates.push((name, shape));
    }
    Ok(candidates)
}
