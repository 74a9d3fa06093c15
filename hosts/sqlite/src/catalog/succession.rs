//! From the last ledger to that of the schema as it is now.
//!
//! Every statement that changes the schema advances the cookie by one. Those that left a trace are
//! counted, and the rest are *spare*: they may have done anything to any table, such as drop its
//! last column and add it again. Where that leaves more than one explanation of a table's columns,
//! its rows are asked. No row was written since the schema changed, so a column that holds anything
//! but its default was not added. A table that is still in doubt begins a new generation.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Catalog, is_applications};
use crate::alignment::{Alignments, Mark, checksum};
use crate::ffi::{Db, c_string};
use crate::ledger::{Entry, Ledger, Lineage, Outline};
use crate::row::{default_image, encode};
use crate::schema::{Schema, quote};
use crate::shape::{Column, Identity, Shape};
use crate::{Error, Result, code};

/// So many rows are looked at from each end of a table, for a value that is not the default.
const SAMPLED_ROWS: usize = 5_000;
/// Dropping a column and adding it again.
const STATEMENTS_THAT_CANCEL: i64 = 2;

/// All of `sqlite_schema` that SQLite did not make by itself.
#[derive(Default)]
pub(crate) struct Objects {
    /// By name in lower case.
    tables: HashMap<Vec<u8>, ListedTable>,
    places: Vec<i64>,
}

#[derive(Default)]
struct ListedTable {
    name: Vec<u8>,
    sql: u32,
    /// The places of the application's indexes and triggers on it.
    attached: Vec<i64>,
}

impl ListedTable {
    fn outline(&self) -> Outline {
        Outline {
            name: checksum(&self.name),
            sql: self.sql,
            attached: self.attached.len() as u32,
        }
    }

    /// How many statements it took at least, beside those on its columns and those that created.
    fn statements_since(&self, old: Outline, horizon: i64) -> i64 {
        let kept = self.attached.iter().filter(|place| **place <= horizon);
        let dropped = old.attached.saturating_sub(kept.count() as u32);
        i64::from(dropped) + i64::from(old.name != checksum(&self.name))
    }
}

impl Objects {
    pub fn read(db: &Db, schema: &Schema) -> Result<Self> {
        let mut objects = Self::default();
        let sql = format!(
            "SELECT type, name, tbl_name, sql, rowid FROM {}.sqlite_schema \
             WHERE substr(name, 1, 7) <> 'sqlite_'",
            schema.quoted
        );
        db.query(&sql, |row| {
            let (name, place) = (row.bytes(1)?, row.integer(4)?);
            objects.places.push(place);
            let table = objects.tables.entry(row.bytes(2)?.to_ascii_lowercase());
            let table = table.or_default();
            if row.bytes(0)? == b"table" {
                (table.name, table.sql) = (name.into(), checksum(row.bytes(3)?));
            } else if is_applications(name) {
                table.attached.push(place);
            }
            Ok(())
        })?;
        Ok(objects)
    }

    pub fn outline(&self, table: &str) -> Outline {
        let table = self.tables.get(&table.as_bytes().to_ascii_lowercase());
        table.map(ListedTable::outline).unwrap_or_default()
    }
}

/// A covered table, and what the last ledger has of it.
struct Heir<'a> {
    number: u32,
    listed: &'a ListedTable,
    old: Option<&'a Entry>,
    /// Read only if its SQL is another.
    shape: Option<Shape>,
    /// How many statements its columns took at least.
    statements: i64,
}

/// The connection has written no row since the schema changed, and nobody else has.
pub(crate) fn next_ledger(
    db: &Db,
    schema: &Schema,
    catalog: &Catalog,
    last: &Ledger,
    cookie: i64,
) -> Result<Ledger> {
    let objects = Objects::read(db, schema)?;
    let created = objects.places.iter().filter(|place| **place > last.horizon);
    // Each table of the last ledger counts as dropped until it is met.
    let mut traced = (created.count() + last.tables.len()) as i64;
    let mut heirs = Vec::new();
    for (name, listed) in &objects.tables {
        let Some(number) = catalog.covered_number(name) else {
            continue;
        };
        let old = last.tables.get(&number);
        let mut heir = Heir {
            number,
            listed,
            old,
            shape: None,
            statements: 0,
        };
        if old.is_none_or(|old| old.outline.sql != listed.sql) {
            heir.shape = match catalog.shape(db, schema, &listed.name) {
                Err(Error::Uncapturable { .. }) => continue,
                shape => Some(shape?),
            };
        }
        if let Some(old) = old {
            if let Some(shape) = &heir.shape {
                (heir.statements, _) =
                    Alignments::new(&old.lineage.marks, &shape.marks(), 0).shortest();
            }
            traced += heir.statements + listed.statements_since(old.outline, last.horizon) - 1;
        }
        heirs.push(heir);
    }
    // Fewer statements than traces: the cookie was set, as a backup does, and tells nothing.
    let spare = Some(cookie - last.cookie - traced).filter(|spare| *spare >= 0);

    let mut tables = BTreeMap::new();
    for heir in heirs {
        let (number, outline) = (heir.number, heir.listed.outline());
        let lineage = heir.lineage(
            db,
            schema,
            catalog,
            spare.unwrap_or(i32::MAX.into()),
            cookie,
        )?;
        tables.insert(number, Entry { outline, lineage });
    }
    Ok(Ledger {
        cookie,
        last_number: last.last_number,
        seal_place: last.seal_place,
        horizon: objects.places.into_iter().max().unwrap_or(0),
        tables,
    })
}

impl Heir<'_> {
    fn lineage(
        self,
        db: &Db,
        schema: &Schema,
        catalog: &Catalog,
        spare: i64,
        cookie: i64,
    ) -> Result<Lineage> {
        let old = self.old.map(|old| &old.lineage);
        let shape = match (self.shape, old) {
            (Some(shape), _) => shape,
            (None, Some(old)) if spare < STATEMENTS_THAT_CANCEL => return Ok(old.clone()),
            (None, _) => catalog.shape(db, schema, &self.listed.name)?,
        };
        let (marks, rows) = (shape.marks(), Rows::new(db, schema, &shape));
        if let Some(old) = old
            && let Some(places) = survivors(&old.marks, &marks, self.statements + spare, &rows)?
        {
            return Ok(old.follow(&places, marks));
        }
        Ok(Lineage::begin(cookie as u32, marks))
    }
}

/// The old places of the columns that have survived so many statements, if that can be told.
fn survivors(old: &[Mark], new: &[Mark], most: i64, rows: &Rows) -> Result<Option<Vec<usize>>> {
    let alignments = Alignments::new(old, new, most);
    let ways = |survivors| {
        alignments
            .statements(survivors)
            .filter(|n| *n <= most)
            .count()
    };
    // With no rows, one explanation is as good as another.
    let shortest = alignments.places(alignments.shortest().1);
    if rows.is_empty()? {
        return Ok(Some(shortest));
    }
    // A type or a default that was edited under `writable_schema` looks the same, and keeps values.
    let adds_no_dropped_name = |places: &Vec<usize>| {
        let dropped = (0..old.len()).filter(|place| places.binary_search(place).is_err());
        let dropped: HashSet<u32> = dropped.map(|place| old[place].name).collect();
        new[places.len()..]
            .iter()
            .all(|added| !dropped.contains(&added.name))
    };
    if (0..=new.len()).map(ways).sum::<usize>() == 1 {
        return Ok(Some(shortest).filter(adds_no_dropped_name));
    }
    let mut only = None;
    for survivors in (0..=new.len()).rev() {
        match (ways(survivors), only) {
            (0, _) => {}
            (1, None) => only = Some(survivors),
            _ => return Ok(None),
        }
        if survivors == 0 || rows.prove_old(survivors - 1)? {
            break;
        }
    }
    Ok(only
        .map(|survivors| alignments.places(survivors))
        .filter(adds_no_dropped_name))
}

/// Reads a table from inside the hook, when its secondary indexes may already have the change.
struct Rows<'a> {
    db: &'a Db,
    shape: &'a Shape,
    from: String,
}

impl<'a> Rows<'a> {
    fn new(db: &'a Db, schema: &Schema, shape: &'a Shape) -> Self {
        let by = match (&shape.key_index, shape.identity) {
            (Some(index), Identity::Key) => format!("INDEXED BY {}", quote(index)),
            _ => "NOT INDEXED".to_owned(),
        };
        let from = format!("FROM {}.{} {by}", schema.quoted, quote(&shape.name));
        Self { db, shape, from }
    }

    fn is_empty(&self) -> Result<bool> {
        let any = format!("SELECT 1 {} LIMIT 1", self.from);
        Ok(self.db.query(&any, |_| Ok(()))?.is_empty())
    }

    /// Whether a stored column cannot have been added since the last write.
    fn prove_old(&self, place: usize) -> Result<bool> {
        let (_, column) = self.shape.stored().nth(place).expect("it has a mark");
        let default = match default_image(column.default.as_deref(), column.affinity) {
            _ if column.is_in_key => return Ok(true),
            // SQLite adds no column with such a default to a table that has rows.
            Err(error) if error.code() == code::ERROR => return Ok(true),
            default => default?,
        };
        let newest_first = match self.shape.identity {
            Identity::Alias(key) => Some(quote(&self.shape.columns[key].name)),
            Identity::HiddenRowid(name) => Some(name.to_owned()),
            Identity::Key => None,
        };
        let newest_first = newest_first.map(|rowid| format!("ORDER BY {rowid} DESC"));
        for order in newest_first.into_iter().chain([String::new()]) {
            if self.has_other_than(&default, column, &order)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_other_than(&self, default: &[u8], column: &Column, order: &str) -> Result<bool> {
        let (name, from) = (quote(&column.name), &self.from);
        let sql = format!("SELECT {name} {from} {order} LIMIT {SAMPLED_ROWS}");
        let (mut rows, mut image) = (self.db.prepare(&c_string(sql.as_bytes())?)?, Vec::new());
        while let Some(row) = rows.step()? {
            image.clear();
            encode(
                row.cell(0),
                self.shape.encoding,
                column.affinity,
                &mut image,
            )?;
            if image != default {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
