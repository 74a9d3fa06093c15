//! Encodes rows, and repairs what the pre-update hook gets wrong in some versions of SQLite.

use std::cell::OnceCell;
use std::path::Path;

use tapline::{Value, cited};

use crate::ffi::{Cell, Change, Encoding, Operation, OwnedDb, Side, version};
use crate::shape::{Affinity, Identity, Shape};
use crate::{Error, Result};

/// The oldest version known to tell a column's declared place from its stored place.
const PLACES_FIXED: i32 = 3_049_001;
/// From here on the hook supplies the default of a field that a row lacks.
const DEFAULTS_SUPPLIED: i32 = 3_047_000;

/// Appends a value to an image. Scans and changes both come through here.
#[inline(always)]
pub(crate) fn encode(
    cell: Cell,
    encoding: Encoding,
    affinity: Affinity,
    image: &mut Vec<u8>,
) -> Result<()> {
    match cell.value_in(encoding)? {
        // SQLite stores a whole REAL as an integer, and the hook may pass it on as one.
        Value::Integer(whole) if affinity == Affinity::Real => {
            Value::Real(whole as f64).encode(image)
        }
        value => value.try_encode(image)?,
    }
    Ok(())
}

/// One stored column.
struct Field {
    declared_place: u16,
    affinity: Affinity,
    is_rowid: bool,
    default_sql: Option<String>,
    /// Encoded, once a row has needed it.
    default: OnceCell<Vec<u8>>,
}

/// Makes the images of one table's changes.
pub(crate) struct Encoder {
    identity: Identity,
    encoding: Encoding,
    width: usize,
    fields: Vec<Field>,
}

impl Encoder {
    /// Refuses a table whose values this SQLite's hook would spoil beyond repair.
    pub fn new(shape: &Shape) -> Result<Self> {
        if let Some(column) = spoiled_column(shape, version()) {
            return Err(Error::Uncapturable {
                table: shape.name.clone(),
                reason: format!(
                    "SQLite before 3.49.1 reports wrong values for its column {}, since \
                     a VIRTUAL column or a WITHOUT ROWID key changes the order in which columns \
                     are stored",
                    cited(column)
                ),
            });
        }
        let fields = shape.stored().map(|(place, column)| Field {
            declared_place: place as u16,
            affinity: column.affinity,
            is_rowid: shape.identity == Identity::Alias(place),
            default_sql: column.default.clone(),
            default: OnceCell::new(),
        });
        Ok(Self {
            identity: shape.identity,
            encoding: shape.encoding,
            width: shape.columns.len(),
            fields: fields.collect(),
        })
    }

    #[inline]
    pub fn image(&self, change: &Change, side: Side, image: &mut Vec<u8>) -> Result<()> {
        image.clear();
        // Neither happens while the table's triggers and index are intact.
        let is_blob_write = change.operation == Operation::Delete && change.is_blob_write();
        if is_blob_write || change.width() != self.width {
            return Err(misfit(change));
        }
        if let Identity::HiddenRowid(_) = self.identity {
            Value::Integer(change.rowid(side)).encode(image);
        }
        let by_stored_place = self.counts_stored_places(change, side)?;
        for (stored_place, field) in (0..).zip(&self.fields) {
            if field.is_rowid {
                Value::Integer(change.rowid(side)).encode(image);
                continue;
            }
            let place = if by_stored_place {
                stored_place
            } else {
                field.declared_place
            };
            let cell = change.cell(side, place)?.ok_or_else(|| misfit(change))?;
            if cell.is_absent() {
                image.extend_from_slice(field.default()?);
            } else {
                encode(cell, self.encoding, field.affinity, image)?;
            }
        }
        Ok(())
    }

    /// Older hooks leave VIRTUAL columns out when they count. Such a hook does not know the last
    /// stored column by its declared place.
    #[inline]
    fn counts_stored_places(&self, change: &Change, side: Side) -> Result<bool> {
        let last = self.fields.last().map_or(0, |field| field.declared_place);
        let is_new_in_update = change.operation == Operation::Update && side == Side::After;
        // Every version goes by declared place when it reads from a WITHOUT ROWID record.
        let may_differ = usize::from(last) >= self.fields.len()
            && (self.identity != Identity::Key || is_new_in_update);
        Ok(may_differ && change.cell(side, last)?.is_none())
    }
}

impl Field {
    /// The value of this column in a row that was stored before the column was added.
    #[cold]
    fn default(&self) -> Result<&[u8]> {
        if let Some(image) = self.default.get() {
            return Ok(image);
        }
        let image = default_image(self.default_sql.as_deref(), self.affinity)?;
        Ok(self.default.get_or_init(|| image))
    }
}

/// Adds such a column to a scratch table, so that SQLite's own rules give the value.
pub(crate) fn default_image(sql: Option<&str>, affinity: Affinity) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    let Some(sql) = sql else {
        Value::Null.encode(&mut image);
        return Ok(image);
    };
    let scratch = OwnedDb::open(Path::new(":memory:"))?;
    scratch.execute("CREATE TABLE t AS SELECT 0 AS old")?;
    let add = format!("ALTER TABLE t ADD new {} DEFAULT", affinity.sql());
    // SQLite reports a default without its brackets. An expression needs them; a bare word,
    // which counts as text, must not have them.
    let added = scratch.execute(&format!("{add} ({sql}\n)"));
    added.or_else(|_| scratch.execute(&format!("{add} {sql}")))?;
    scratch.first(c"SELECT new FROM t", |row| {
        encode(row.cell(0), Encoding::Utf8, affinity, &mut image)
    })?;
    Ok(image)
}

/// Whether every version of SQLite can capture the table.
pub(crate) fn suits_every_version(shape: &Shape) -> bool {
    spoiled_column(shape, PLACES_FIXED - 1).is_none()
}

/// An older hook treats the value stored at some place as if it belonged to the column declared
/// there: it overwrites it with the rowid, turns an integer into a REAL, or, if the row is older
/// than the column, supplies the other one's default.
fn spoiled_column(shape: &Shape, version: i32) -> Option<&str> {
    if version >= PLACES_FIXED {
        return None;
    }
    let mut stored: Vec<usize> = shape.stored().map(|(place, _)| place).collect();
    if shape.identity == Identity::Key {
        let key = shape.key.iter().map(|part| part.column);
        stored.retain(|place| key.clone().all(|in_key| in_key != *place));
        stored.splice(..0, key);
    }
    let is_spoiled = |&(mistaken, actual): &(usize, usize)| {
        let may_hold_integers = matches!(
            shape.columns[actual].affinity,
            Affinity::Numeric | Affinity::Blob
        );
        let follows_virtual = || {
            shape.columns[..actual]
                .iter()
                .any(|column| !column.is_stored)
        };
        shape.identity != Identity::Alias(actual)
            && (version >= DEFAULTS_SUPPLIED && follows_virtual()
                || shape.identity == Identity::Alias(mistaken)
                || shape.columns[mistaken].affinity == Affinity::Real && may_hold_integers)
    };
    let (_, actual) = stored.into_iter().enumerate().find(is_spoiled)?;
    Some(&shape.columns[actual].name)
}

#[cold]
fn misfit(change: &Change) -> Error {
    Error::refused(format!(
        "a change to table {} does not fit its definition; run SELECT tapline_enable() again",
        cited(&change.table.to_string_lossy())
    ))
}
