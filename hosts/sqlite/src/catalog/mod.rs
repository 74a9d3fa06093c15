//! Capture's objects in a database's schema, and what they say of each table.
//!
//! An armed table has three triggers and an index, named by the table's number. A migration that
//! rebuilds a table may put them back from their SQL, after writing rows that nobody captured. So
//! arming ends by creating a view, the seal, and only objects older than that count. VACUUM keeps
//! this order. The seal's text is the ledger.

mod succession;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use crate::ffi::Db;
use crate::ledger::Ledger;
use crate::row::suits_every_version;
use crate::schema::{Schema, quote};
use crate::shape::Shape;
use crate::{Error, Result};
pub(crate) use succession::Objects;
use succession::next_ledger;

/// SQLite names it in the error that a writer without the extension gets.
pub(crate) const TRIGGER_FUNCTION: &str = "tapline_extension_required";
pub(crate) const VIRTUAL_TABLE: &str = "_tapline_extension";
pub(crate) const SEAL: &str = "_tapline_seal";
/// What follows the ledger in its SQL.
pub(crate) const SEAL_END: &str = "' AS ledger";
/// The last words of the names of a table's objects.
pub(crate) const TRIGGERS: [&str; 3] = ["insert", "update", "delete"];
pub(crate) const INDEX: &str = "guard";

const OWN_PREFIX: &str = "_tapline";
/// Tools name the table that they copy into, or the one that it replaces, with one of these.
const TRANSIENT_WORDS: [&str; 6] = ["new", "old", "tmp", "temp", "temporary", "backup"];

pub(crate) fn is_applications(name: &[u8]) -> bool {
    !name.starts_with(b"sqlite_") && !name.starts_with(OWN_PREFIX.as_bytes())
}

/// Whether a table is named like one that a migration makes and then renames or drops.
pub fn seems_transient(table: &str) -> bool {
    let is_telling = |word: &str| TRANSIENT_WORDS.iter().any(|w| w.eq_ignore_ascii_case(word));
    table.contains('_') && table.split('_').any(is_telling)
}

pub(crate) fn object_name(number: u32, role: &str) -> String {
    format!("{OWN_PREFIX}_{number}_{role}")
}

fn object_number(name: &[u8]) -> Option<u32> {
    let name = str::from_utf8(name.strip_prefix(OWN_PREFIX.as_bytes())?).ok()?;
    let (number, role) = name.strip_prefix('_')?.split_once('_')?;
    (role == INDEX || TRIGGERS.contains(&role)).then_some(number.parse().ok()?)
}

/// Capture's objects on one table.
#[derive(Default)]
pub(crate) struct Arming {
    pub number: u32,
    /// The name of each, and its place in the schema.
    pub triggers: Vec<(String, i64)>,
    pub indexes: Vec<(String, i64)>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// By the table's name in lower case.
    pub armings: HashMap<Vec<u8>, Arming>,
    seal: Option<i64>,
    pub ledger: Arc<Ledger>,
    /// The schema has changed since the seal was made, and `ledger` is what the next will say.
    pub is_draft: bool,
    /// The numbers of the tables whose columns a draft has otherwise than the seal.
    pub altered: HashSet<u32>,
    strictness: OnceLock<HashMap<Vec<u8>, bool>>,
}

/// The tables of a database, by whether their changes reach the journal.
#[derive(Default)]
pub struct Coverage {
    pub captured: Vec<tapline::Table>,
    /// Each table's name, and why.
    pub uncovered: Vec<(String, String)>,
    /// The names of those among them that the next commit, or a consumer, will arm.
    pub waiting: Vec<String>,
}

/// A table of the application's, and its shape or why it can never be captured.
pub(crate) type Candidate = (String, std::result::Result<Shape, String>);

impl Catalog {
    /// With the ledger that is in the seal, however old.
    pub fn read(db: &Db, schema: &Schema) -> Result<Self> {
        let mut catalog = Self::default();
        let sql = format!(
            "SELECT name, type, tbl_name, rowid, CASE name WHEN '{SEAL}' THEN sql END \
             FROM {}.sqlite_schema WHERE type <> 'table'",
            schema.quoted
        );
        db.query(&sql, |row| {
            let (name, place) = (row.bytes(0)?, row.integer(3)?);
            if name == SEAL.as_bytes() {
                let sql = row.bytes(4)?;
                let text = sql.iter().position(|byte| *byte == b'\'');
                let text =
                    text.and_then(|quote| sql[quote + 1..].strip_suffix(SEAL_END.as_bytes()));
                if let Some(ledger) = text.and_then(|text| Ledger::parse(text, place)) {
                    (catalog.seal, catalog.ledger) = (Some(place), ledger.into());
                }
            } else if let Some(number) = object_number(name) {
                let table = row.bytes(2)?.to_ascii_lowercase();
                let arming = catalog.armings.entry(table).or_default();
                arming.number = arming.number.max(number);
                let objects = match row.bytes(1)? {
                    b"index" => &mut arming.indexes,
                    _ => &mut arming.triggers,
                };
                objects.push((String::from_utf8_lossy(name).into(), place));
            }
            Ok(())
        })?;
        // A seal that was dropped and put back vouches for nothing that is younger than it was.
        if !catalog.may_be_vacuumed() {
            catalog.seal = catalog.seal.min(Some(catalog.ledger.seal_place));
        }
        Ok(catalog)
    }

    /// VACUUM gives every object a new place, and puts all indexes before all triggers.
    fn may_be_vacuumed(&self) -> bool {
        let indexes = self.armings.values().flat_map(|arming| &arming.indexes);
        let last_index = indexes.map(|(_, place)| *place).max().unwrap_or(0);
        let mut triggers = self.armings.values().flat_map(|arming| &arming.triggers);
        triggers.all(|(_, place)| *place > last_index)
    }

    /// With the ledger of the schema as it is. `draft` is the last that this transaction has used.
    pub fn current(db: &Db, schema: &Schema, cookie: i64, draft: Option<&Ledger>) -> Result<Self> {
        let mut catalog = Self::read(db, schema)?;
        if catalog.ledger.cookie != cookie && !catalog.is_empty() {
            let last = draft.unwrap_or(&catalog.ledger);
            let next = next_ledger(db, schema, &catalog, last, cookie)?;
            let sealed = |number| Some(&catalog.ledger.tables.get(number)?.lineage);
            let tables = next.tables.iter();
            let altered = tables.filter(|(number, entry)| sealed(number) != Some(&entry.lineage));
            catalog.altered = altered.map(|(number, _)| *number).collect();
            catalog.ledger = next.into();
            catalog.is_draft = true;
        }
        Ok(catalog)
    }

    pub fn is_empty(&self) -> bool {
        self.armings.is_empty() && self.seal.is_none()
    }

    /// An index alone does not count. A migration that copies a table's indexes leaves that.
    pub fn arming(&self, table: &[u8]) -> Option<&Arming> {
        let arming = self.armings.get(&table.to_ascii_lowercase());
        arming.filter(|arming| !arming.triggers.is_empty())
    }

    /// The table's number, if every change since it was armed has been captured.
    pub fn covered_number(&self, table: &[u8]) -> Option<u32> {
        let (arming, seal) = (self.arming(table)?, self.seal?);
        let is_whole = arming.triggers.len() == TRIGGERS.len() && !arming.indexes.is_empty();
        let mut objects = arming.triggers.iter().chain(&arming.indexes);
        (is_whole && objects.all(|(_, place)| *place < seal)).then_some(arming.number)
    }

    /// Whether each table is STRICT, by its name. To tell that of one, SQLite goes through all.
    pub fn strictness(&self, db: &Db, schema: &Schema) -> Result<&HashMap<Vec<u8>, bool>> {
        if let Some(known) = self.strictness.get() {
            return Ok(known);
        }
        let sql = format!("PRAGMA {}.table_list", schema.quoted);
        let listed = db.query(&sql, |row| Ok((row.bytes(1)?.into(), row.integer(5)? == 1)))?;
        Ok(self.strictness.get_or_init(|| listed.into_iter().collect()))
    }

    pub fn shape(&self, db: &Db, schema: &Schema, table: &[u8]) -> Result<Shape> {
        let strict = self.strictness(db, schema)?.get(table) == Some(&true);
        Shape::read(db, schema, table, strict)
    }

    pub fn coverage(&self, db: &Db, schema: &Schema) -> Result<Coverage> {
        let mut coverage = Coverage::default();
        for (name, shape) in candidates(db, schema, self, true)? {
            match (shape, self.covered_number(name.as_bytes())) {
                (Ok(shape), Some(number)) => {
                    let definition = self.ledger.definition(number, &shape);
                    coverage.captured.push(definition);
                }
                (Ok(shape), None) => {
                    let reason = match suits_every_version(&shape) {
                        true => {
                            coverage.waiting.push(name.clone());
                            "it is new or was rebuilt, and has yet to be armed; SELECT \
                                 tapline_enable() does that at once"
                        }
                        false => {
                            "some SQLite before 3.49.1 cannot capture it; run SELECT \
                                  tapline_enable() with the one that writes to it"
                        }
                    };
                    coverage.uncovered.push((name, reason.into()));
                }
                (Err(reason), _) => coverage.uncovered.push((name, reason)),
            }
        }
        Ok(coverage)
    }
}

/// The application's tables, in the order of their names. The tables in which a virtual table
/// keeps its data are part of it, and are not listed.
pub(crate) fn candidates(
    db: &Db,
    schema: &Schema,
    catalog: &Catalog,
    covered_too: bool,
) -> Result<Vec<Candidate>> {
    let sql = format!("PRAGMA {}.table_list", schema.quoted);
    let listed = db.query(&sql, |row| {
        Ok((row.bytes(1)?.to_vec(), row.bytes(2)?.to_vec()))
    })?;
    let mut candidates = Vec::new();
    // Only its module knows a virtual table's own tables. Without it, any of its prefix may be.
    let mut unknown_prefixes: Vec<String> = Vec::new();
    for (bytes, kind) in BTreeMap::from_iter(listed) {
        let name = String::from_utf8_lossy(&bytes).into_owned();
        if !is_applications(&bytes) {
            continue;
        }
        let may_be_shadow = unknown_prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix));
        let shape = match &kind[..] {
            b"table" if !covered_too && catalog.covered_number(&bytes).is_some() => continue,
            b"table" if may_be_shadow && catalog.arming(&bytes).is_none() => Err(
                "by its name it may belong to a virtual table whose module is not loaded".into(),
            ),
            b"table" => match catalog.shape(db, schema, &bytes) {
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
