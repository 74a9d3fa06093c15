//! A source table's records as the rows that the target should hold, in one encoding for both.

use tapline::Table;

use crate::decode::{Decoder, Wishes};
use crate::encoding::{ABRIDGED, Hashes, MISFIT, encode};
use crate::map::Route;
use crate::schema::form::Form;
use crate::{Action, Changes, Result, Row, Schema, Value};

/// Where only a row's hash is wanted, a longer value is hashed where it lies, and not copied.
const LONG_VALUE_BYTES: usize = 64 << 10;

/// The target's tables for one table of the source, the parent first.
pub(super) struct Mapping {
    pub route: Route,
    pub wishes: Wishes,
    pub tables: Vec<Mapped>,
}

impl Mapping {
    pub fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.tables.iter().map(|table| &table.schema)
    }
}

/// One of the target's tables.
#[derive(PartialEq)]
pub(super) struct Mapped {
    pub schema: Schema,
    forms: Vec<Form>,
    /// The columns as they are encoded: those that identify a row, then the others.
    pub order: Vec<usize>,
    /// How many identify the source's record. In a child table that is its parent's key.
    record_columns: usize,
    /// How many identify the row. Without a key that is all.
    key_columns: usize,
}

impl Mapped {
    pub fn new(schema: &Schema, forms: Vec<Form>, parent: Option<&Schema>) -> Self {
        let mut order = schema.key.clone();
        order.extend((0..schema.columns.len()).filter(|column| !schema.key.contains(column)));
        let key_columns = match schema.key.len() {
            0 => order.len(),
            columns => columns,
        };
        Self {
            schema: schema.clone(),
            forms,
            order,
            record_columns: parent.map_or(key_columns, |parent| parent.key.len()),
            key_columns,
        }
    }
}

/// A row as bytes.
#[derive(Default)]
pub(super) struct Encoded {
    bytes: Vec<u8>,
    record_end: usize,
    key_end: usize,
    /// Whether the target's columns can hold all its values.
    pub fits: bool,
    scratch: String,
    /// Set where a long value outside the key stands as its hash.
    abridger: Option<Hashes>,
}

impl Encoded {
    /// One that is good only for its key and for hashing.
    pub fn abridged(hashes: &Hashes) -> Self {
        Self {
            abridger: Some(hashes.clone()),
            ..Self::default()
        }
    }

    /// Takes a row of the target.
    #[inline]
    pub fn set_held(&mut self, table: &Mapped, row: &[Value<'_>]) {
        self.set(table, &table.order, |this, column| {
            put(
                row[column],
                this.abridger.as_ref(),
                table,
                column,
                &mut this.bytes,
            );
        });
    }

    /// Takes a row of the source, with its values as the target would give them back.
    #[inline]
    pub fn set_stored(&mut self, table: &Mapped, changes: &Changes, row: Row) {
        self.store(table, &table.order, changes, row);
    }

    /// As [`Self::set_stored`], for a row that may have only its key.
    pub fn set_stored_key(&mut self, table: &Mapped, changes: &Changes, row: Row) {
        self.store(table, &table.order[..table.key_columns], changes, row);
    }

    #[inline]
    fn store(&mut self, table: &Mapped, columns: &[usize], changes: &Changes, row: Row) {
        self.set(table, columns, |this, column| {
            let value = changes.get(row, column);
            match table.forms[column].store(value, &mut this.scratch) {
                Some(stored) => put(
                    stored,
                    this.abridger.as_ref(),
                    table,
                    column,
                    &mut this.bytes,
                ),
                None => {
                    this.fits = false;
                    this.bytes.push(MISFIT);
                    encode(value, &mut this.bytes);
                }
            }
        });
    }

    #[inline]
    fn set(&mut self, table: &Mapped, columns: &[usize], mut append: impl FnMut(&mut Self, usize)) {
        self.bytes.clear();
        self.fits = true;
        for (place, &column) in (1..).zip(columns) {
            append(self, column);
            if place == table.record_columns {
                self.record_end = self.bytes.len();
            }
            if place == table.key_columns {
                self.key_end = self.bytes.len();
            }
        }
    }

    /// What all rows of one record begin with.
    #[inline]
    pub fn record(&self) -> &[u8] {
        &self.bytes[..self.record_end]
    }

    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_end]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its bytes and its table's number, which makes rows of two tables differ.
    #[inline]
    pub fn with_table(&mut self, table: usize) -> &[u8] {
        self.bytes.extend_from_slice(&(table as u32).to_ne_bytes());
        &self.bytes
    }
}

#[inline(always)]
fn put(
    value: Value<'_>,
    abridger: Option<&Hashes>,
    table: &Mapped,
    column: usize,
    out: &mut Vec<u8>,
) {
    match (value, abridger) {
        (Value::Text(bytes) | Value::Blob(bytes), Some(hashes))
            if bytes.len() > LONG_VALUE_BYTES
                && !table.order[..table.key_columns].contains(&column) =>
        {
            out.extend([ABRIDGED, matches!(value, Value::Text(_)).into()]);
            out.extend(hashes.strong(bytes).to_ne_bytes());
        }
        _ => encode(value, out),
    }
}

/// Decodes records, one at a time.
pub(super) struct Rows<'a> {
    mapping: &'a Mapping,
    decoder: Box<dyn Decoder>,
    locator: Box<dyn Decoder>,
    /// See [`Route::is_selective`].
    pub is_selective: bool,
    changes: Changes,
    encoded: Encoded,
}

/// A row of the source.
pub(super) struct SourceRow<'a> {
    pub table: usize,
    pub stored: &'a mut Encoded,
    changes: &'a Changes,
    row: Row,
}

impl SourceRow<'_> {
    /// The values as the source gives them, in the order of [`Mapped::order`]. That is how they
    /// are written, and named.
    pub fn given(&self, table: &Mapped) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &column in &table.order {
            let value = (column < self.row.columns()).then(|| self.changes.get(self.row, column));
            encode(value.unwrap_or(Value::Null), &mut bytes);
        }
        bytes
    }
}

impl<'a> Rows<'a> {
    pub fn new(mapping: &'a Mapping, table: &Table, encoded: Encoded) -> Result<Self> {
        Ok(Self {
            mapping,
            decoder: mapping.route.decoder(table, mapping.wishes)?,
            locator: mapping.route.locator(table, mapping.wishes)?,
            is_selective: mapping.route.is_selective(),
            changes: Changes::default(),
            encoded,
        })
    }

    /// Passes on each row of a record, the parent first.
    #[inline]
    pub fn each(
        &mut self,
        isn: u64,
        image: &[u8],
        mut visit: impl FnMut(SourceRow<'_>),
    ) -> Result<()> {
        self.changes.clear();
        self.decoder.insert(isn, image, &mut self.changes)?;
        for (table, _, row) in self.changes.iter() {
            (self.encoded).set_stored(&self.mapping.tables[table], &self.changes, row);
            visit(SourceRow {
                table,
                stored: &mut self.encoded,
                changes: &self.changes,
                row,
            });
        }
        Ok(())
    }

    /// Passes on the key of a record's own row, from an image that need have no more. An exit may
    /// make none of it, or several.
    pub fn keys(
        &mut self,
        isn: u64,
        image: &[u8],
        mut visit: impl FnMut(SourceRow<'_>),
    ) -> Result<()> {
        self.changes.clear();
        self.locator.delete(isn, Some(image), &mut self.changes)?;
        let is_own = |&(table, action, _): &(usize, Action, Row)| {
            table == 0 && !matches!(action, Action::DeleteAbove(_))
        };
        for (table, _, row) in self.changes.iter().filter(is_own) {
            (self.encoded).set_stored_key(&self.mapping.tables[table], &self.changes, row);
            visit(SourceRow {
                table,
                stored: &mut self.encoded,
                changes: &self.changes,
                row,
            });
        }
        Ok(())
    }

    /// Passes on all under which the target may have rows of a record that is known in full.
    pub fn places(
        &mut self,
        isn: u64,
        image: &[u8],
        mut visit: impl FnMut(SourceRow<'_>),
    ) -> Result<()> {
        self.keys(isn, image, &mut visit)?;
        match self.is_selective {
            true => self.each(isn, image, visit),
            false => Ok(()),
        }
    }
}
