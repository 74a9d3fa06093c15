//! Reads a table in the order of its identity, in chunks, with no lock held between them.

use tapline::Table;

use super::Database;
use crate::ffi::{Db, Encoding, SavedCell, c_string};
use crate::schema::quote;
use crate::shape::{Affinity, Identity, Shape};
use crate::{Error, Result, row};

/// A chunk ends at whichever comes first. Either takes about a millisecond.
const CHUNK_ROWS: usize = 2_000;
const CHUNK_BYTES: usize = 1 << 20;
const SMALLEST_ROW_BYTES: u64 = 6;

#[derive(Debug, PartialEq)]
pub enum Step {
    More,
    Last,
    /// The table has changed its definition or lost its capture, and no rows were read.
    Redefined,
}

pub struct Scan<'a> {
    database: &'a Database,
    table: Table,
    cookie: i64,
    estimated_rows: Option<u64>,
    query: Query,
    /// The identity of the last row read. Only SQLite ever compares it.
    cursor: Vec<SavedCell>,
    images: Vec<u8>,
    image_ends: Vec<usize>,
}

impl<'a> Scan<'a> {
    pub(super) fn start(database: &'a Database, name: &str) -> Result<Option<Self>> {
        database.read(|db| {
            let cookie = database.cookie()?;
            let Some((shape, table)) = covered(db, database, name)? else {
                return Ok(None);
            };
            let query = Query::new(&shape);
            Ok(Some(Self {
                database,
                table,
                cookie,
                estimated_rows: estimate_rows(db, &shape, &query)?,
                query,
                cursor: Vec::new(),
                images: Vec::new(),
                image_ends: Vec::new(),
            }))
        })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn estimated_rows(&self) -> Option<u64> {
        self.estimated_rows
    }

    /// Reads the next chunk, which [`Scan::rows`] then gives. After an error it may be called again.
    pub fn read_chunk(&mut self) -> Result<Step> {
        self.images.clear();
        self.image_ends.clear();
        let database = self.database;
        database.read(|db| {
            let cookie = database.cookie()?;
            if cookie != self.cookie {
                let now = covered(db, database, &self.table.name)?;
                if now.is_none_or(|(_, table)| table != self.table) {
                    return Ok(Step::Redefined);
                }
                self.cookie = cookie;
            }
            // The rows after (a, b) are those with the same a and a later b, then a later a.
            // Unlike one comparison of row values, this seeks in an index of mixed directions.
            let depths = self.cursor.len().min(1)..=self.cursor.len();
            for depth in depths.rev() {
                if self.read_after(db, depth)? == Step::More {
                    return Ok(Step::More);
                }
            }
            Ok(Step::Last)
        })
    }

    /// Reads the rows that follow the cursor in its column `depth`, counted from 1, and equal it
    /// in those before. Depth 0 is the whole table.
    fn read_after(&mut self, db: &Db, depth: usize) -> Result<Step> {
        let mut statement = db.prepare(&c_string(self.query.sql(depth).as_bytes())?)?;
        statement.bind(&self.cursor[..depth])?;
        while let Some(row) = statement.step()? {
            let is_last =
                self.image_ends.len() + 1 >= CHUNK_ROWS || self.images.len() >= CHUNK_BYTES;
            if is_last {
                // Before encoding, which converts UTF-16 text in place.
                let key = self
                    .query
                    .key
                    .iter()
                    .map(|part| row.cell(part.place).save());
                self.cursor = key.collect::<Result<_>>()?;
            }
            for (place, affinity) in self.query.affinities.iter().enumerate() {
                row::encode(
                    row.cell(place),
                    self.query.encoding,
                    *affinity,
                    &mut self.images,
                )?;
            }
            self.image_ends.push(self.images.len());
            if is_last {
                return Ok(Step::More);
            }
        }
        Ok(Step::Last)
    }

    /// The images of the last chunk, encoded as those of changes are.
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.image_ends.iter().copied());
        starts
            .zip(&self.image_ends)
            .map(|(start, end)| &self.images[start..*end])
    }
}

fn covered(db: &Db, database: &Database, name: &str) -> Result<Option<(Shape, Table)>> {
    let catalog = database.catalog()?;
    // SQLite finds a table in any letter case, but a target may not.
    let is_spelt_so = catalog
        .strictness(db, &database.schema)?
        .contains_key(name.as_bytes());
    let number = catalog.covered_number(name.as_bytes());
    let Some(number) = number.filter(|_| is_spelt_so) else {
        return Ok(None);
    };
    match catalog.shape(db, &database.schema, name.as_bytes()) {
        Err(Error::Uncapturable { .. }) => Ok(None),
        shape => shape.map(|shape| {
            let table = catalog.ledger.definition(number, &shape);
            Some((shape, table))
        }),
    }
}

/// The span of the rowids, unless the file is too small for that many rows. To count them would
/// hold a lock for as long as reading them all.
fn estimate_rows(db: &Db, shape: &Shape, query: &Query) -> Result<Option<u64>> {
    if shape.identity == Identity::Key {
        return Ok(None);
    }
    let number = |sql: String| db.first(&c_string(sql.as_bytes())?, |row| row.integer(0));
    let (rowid, table) = (&query.key[0].expression, quote(&shape.name));
    let lowest = number(format!("SELECT min({rowid}) FROM {table}"))?;
    let highest = number(format!("SELECT max({rowid}) FROM {table}"))?;
    let bytes = number("PRAGMA page_count".into())? * number("PRAGMA page_size".into())?;
    let span = highest.abs_diff(lowest).saturating_add(1);
    Ok((span <= bytes as u64 / SMALLEST_ROW_BYTES).then_some(span))
}

struct OrderPart {
    /// Among the selected columns.
    place: usize,
    expression: String,
    is_descending: bool,
}

struct Query {
    select: String,
    encoding: Encoding,
    affinities: Vec<Affinity>,
    key: Vec<OrderPart>,
}

impl Query {
    fn new(shape: &Shape) -> Self {
        let stored = shape
            .stored()
            .map(|(_, column)| (quote(&column.name), column.affinity));
        let (mut names, mut affinities): (Vec<_>, Vec<_>) = stored.unzip();
        if let Identity::HiddenRowid(name) = shape.identity {
            names.insert(0, name.into());
            affinities.insert(0, Affinity::Numeric);
        }
        let place_of = |column| {
            shape
                .stored()
                .take_while(|(place, _)| *place < column)
                .count()
        };
        let rowid = match shape.identity {
            Identity::Alias(column) => Some(place_of(column)),
            Identity::HiddenRowid(_) => Some(0),
            Identity::Key => None,
        };
        let key = match rowid {
            Some(place) => vec![OrderPart {
                place,
                expression: names[place].clone(),
                is_descending: false,
            }],
            None => Vec::from_iter(shape.key.iter().map(|part| OrderPart {
                place: place_of(part.column),
                expression: format!(
                    "{} COLLATE {}",
                    names[place_of(part.column)],
                    part.collation
                ),
                is_descending: part.is_descending,
            })),
        };
        let table = quote(&shape.name);
        Self {
            select: format!("SELECT {} FROM {table}", names.join(", ")),
            encoding: shape.encoding,
            affinities,
            key,
        }
    }

    fn sql(&self, depth: usize) -> String {
        let mut sql = format!("{} WHERE 1", self.select);
        for (number, part) in (1..=depth).zip(&self.key) {
            let later = if part.is_descending { "<" } else { ">" };
            let comparison = if number < depth { "=" } else { later };
            sql += &format!(" AND {} {comparison} ?{number}", part.expression);
        }
        let order = self.key[depth.saturating_sub(1)..].iter().map(|part| {
            let direction = if part.is_descending { "DESC" } else { "ASC" };
            format!("{} {direction}", part.expression)
        });
        format!("{sql} ORDER BY {}", Vec::from_iter(order).join(", "))
    }
}
