//! Typed rows, in which each value carries its own type.

use tapline::{Table, Values};
use tapline_sqlite::Affinity;

use super::{Decoder, Wishes, default};
use crate::changes::Certainty;
use crate::{Action, Changes, Column, ColumnType, Error, ErrorKind, Hints, Result, Row, cited};
use crate::{Index, Schema, Storage, Value};

pub(super) struct Typed {
    schema: [Schema; 1],
    in_key: Vec<bool>,
    /// Columns that an update writes even if they seem unchanged.
    always_written: Vec<bool>,
    /// How many columns there are up to the last of the key.
    key_width: usize,
    /// Whether images begin with a rowid that the schema leaves out.
    skips_rowid: bool,
    /// See [`Wishes::whole`].
    whole: bool,
}

impl Typed {
    pub(super) fn new(table: &Table, mut columns: &[tapline::Column], wishes: Wishes) -> Self {
        let mut schema = Schema {
            hints: hints(table, columns),
            indexes: indexes(table, columns),
            ..Schema::new(
                &table.name,
                columns.iter().map(|c| column(table, c)).collect(),
                in_order(columns, |column| column.key),
            )
        };
        let without_rowid = schema.without_rowid().filter(|_| !wishes.rowid);
        let skips_rowid = without_rowid.is_some();
        if let Some(without_rowid) = without_rowid {
            (schema, columns) = (without_rowid, &columns[1..]);
        }
        Self {
            in_key: (0..columns.len())
                .map(|c| schema.key.contains(&c))
                .collect(),
            always_written: columns
                .iter()
                .zip(&schema.columns)
                .map(is_read_variously)
                .collect(),
            key_width: schema.key.iter().max().map_or(0, |last| last + 1),
            schema: [schema],
            skips_rowid,
            whole: wishes.whole,
        }
    }

    /// The values of the schema's columns.
    #[inline(always)]
    fn values<'a>(&self, image: &'a [u8]) -> Result<Values<'a>> {
        let mut values = Values::new(image);
        if self.skips_rowid {
            self.next(&mut values)?;
        }
        Ok(values)
    }

    #[inline]
    fn row(&self, image: &[u8], out: &mut Changes) -> Result<Row> {
        let columns = self.schema[0].columns.len();
        let row = out.row(columns);
        let mut values = self.values(image)?;
        for column in 0..columns {
            out.set(row, column, self.next(&mut values)?);
        }
        self.check_end(&values)?;
        Ok(row)
    }

    fn complete_row(&self, image: Option<&[u8]>, out: &mut Changes, lack: &str) -> Result<Row> {
        let row = self.row(image.ok_or_else(|| self.misfit(lack))?, out)?;
        if !out.is_complete(row) {
            return Err(self.misfit(lack));
        }
        Ok(row)
    }

    #[inline(always)]
    fn next<'a>(&self, values: &mut Values<'a>) -> Result<Value<'a>> {
        match values.next() {
            Some(Ok(value)) => Ok(value.into()),
            Some(Err(error)) => Err(self.misfit(&format!("is malformed ({error})"))),
            None => Err(self.misfit("has fewer values than the table has columns")),
        }
    }

    /// The key and the values that differ, which is all that an exact target needs.
    ///
    /// `None` means that the key differs.
    fn difference(&self, before: &[u8], after: &[u8], out: &mut Changes) -> Result<Option<Row>> {
        let row = out.row(self.in_key.len());
        let (mut before, mut after) = (self.values(before)?, self.values(after)?);
        for (column, &in_key) in self.in_key.iter().enumerate() {
            let (old, new) = (self.next(&mut before)?, self.next(&mut after)?);
            let value = match (old, new) {
                (_, Value::Unchanged) if in_key => old,
                (Value::Unchanged, _) => new,
                _ => match (is_same(old, new), in_key) {
                    (true, false) if !self.always_written[column] => Value::Unchanged,
                    (false, true) => return Ok(None),
                    _ => new,
                },
            };
            out.set(row, column, value);
        }
        self.check_end(&after)?;
        Ok(Some(row))
    }

    fn check_end(&self, values: &Values<'_>) -> Result<()> {
        match values.rest() {
            [] => Ok(()),
            _ => Err(self.misfit("has more values than the table has columns")),
        }
    }

    fn check_key(&self, row: Row, out: &Changes) -> Result<()> {
        let mut key = self.schema[0].key.iter();
        if key.any(|&column| matches!(out.get(row, column), Value::Unchanged)) {
            return Err(self.misfit("lacks its key"));
        }
        Ok(())
    }

    /// A row of a table without a key is found by all its values.
    fn keyless_row(&self, before: Option<&[u8]>, out: &mut Changes) -> Result<Row> {
        let lack = "lacks a whole before image, which a table without a key needs";
        self.complete_row(before, out, lack)
    }

    #[cold]
    fn misfit(&self, fault: &str) -> Error {
        let message = format!("a change to {} {fault}", cited(&self.schema[0].name));
        Error::new(ErrorKind::Record, message)
    }
}

impl Decoder for Typed {
    fn schemas(&self) -> &[Schema] {
        &self.schema
    }

    fn insert(&mut self, _isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        let row = self.complete_row(Some(after), out, "inserts a row with an unchanged value")?;
        out.emit(0, Action::Insert, row);
        Ok(())
    }

    fn update(
        &mut self,
        _isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        let key = &self.schema[0].key;
        if let Some(before) = before
            && self.whole
            && !key.is_empty()
            && out.certainty() == Certainty::Exact
        {
            let (old, row) = (self.row(before, out)?, self.row(after, out)?);
            out.fill(row, old);
            key.iter().for_each(|&c| out.fill_column(old, row, c));
            self.check_key(row, out)?;
            out.emit_move(0, old, row);
            return Ok(());
        }
        if let Some(before) = before
            && !key.is_empty()
            && out.certainty() == Certainty::Exact
            && let Some(row) = self.difference(before, after, out)?
        {
            self.check_key(row, out)?;
            out.emit(0, Action::Update, row);
            return Ok(());
        }
        // The row may have to be made anew, so it gets all the values that are known.
        let row = self.row(after, out)?;
        let old = match before {
            _ if key.is_empty() => self.keyless_row(before, out)?,
            Some(before) => self.row(before, out)?,
            None => row,
        };
        out.fill(row, old);
        key.iter().for_each(|&c| out.fill_column(old, row, c));
        self.check_key(row, out)?;
        let stays = |&column: &usize| is_same(out.get(old, column), out.get(row, column));
        match !key.is_empty() && key.iter().all(stays) {
            true => out.emit(0, Action::Update, row),
            false => out.emit_move(0, old, row),
        }
        Ok(())
    }

    fn delete(&mut self, _isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        if self.key_width == 0 {
            let row = self.keyless_row(before, out)?;
            out.emit(0, Action::Delete, row);
            return Ok(());
        }
        let row = out.row(match self.whole {
            true => self.in_key.len(),
            false => self.key_width,
        });
        let mut values = self.values(before.ok_or_else(|| self.misfit("lacks its key"))?)?;
        for (column, &in_key) in self.in_key[..self.key_width].iter().enumerate() {
            let value = self.next(&mut values)?;
            if in_key || self.whole {
                out.set(row, column, value);
            }
        }
        for column in self.key_width..row.columns() {
            // A host may end the image after the key.
            let value = match values.rest() {
                [] => Value::Unchanged,
                _ => self.next(&mut values)?,
            };
            out.set(row, column, value);
        }
        self.check_key(row, out)?;
        out.emit(0, Action::Delete, row);
        Ok(())
    }
}

/// Versions of SQLite read such a default differently in rows that are older than the column, so a
/// scan may have given another value than the host sees, and stores with the row's next update.
fn is_read_variously((declared, column): (&tapline::Column, &Column)) -> bool {
    // No column is added with the time as its default.
    let is_constant = |sql: &str| !sql.to_ascii_uppercase().starts_with("CURRENT_");
    column.default == Value::Unchanged && declared.attribute("default").is_some_and(is_constant)
}

/// Unlike `==`, this tells 0.0 from -0.0.
#[inline(always)]
fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::Real(a), Value::Real(b)) => a.to_bits() == b.to_bits(),
        _ => a == b,
    }
}

fn column(table: &Table, column: &tapline::Column) -> Column {
    let affinity = Affinity::of(
        &column.declared_type,
        table.attribute("strict") == Some("1"),
    );
    Column {
        name: column.name.clone(),
        kind: ColumnType::Declared(column.declared_type.clone()),
        id: Some(column.id),
        source_type: None,
        collation: column.attribute("collation").map(str::to_owned),
        default: match column.attribute("default") {
            _ if !is_sqlite(table) => Value::Unchanged,
            Some(sql) => default::value(sql, affinity),
            None => Value::Null,
        },
    }
}

fn is_sqlite(table: &Table) -> bool {
    table.attribute("engine") == Some("sqlite")
}

/// The attribute lists the ids of each index's columns: `2,3 1`.
fn indexes(table: &Table, columns: &[tapline::Column]) -> Vec<Index> {
    let place = |id: &str| {
        columns
            .iter()
            .position(|column| id.parse() == Ok(column.id))
    };
    let index = |ids: &str| {
        let columns = ids.split(' ').map(place).collect::<Option<_>>()?;
        Some(Index { columns })
    };
    let indexes = table.attribute("indexes").unwrap_or_default();
    indexes.split(',').filter_map(index).collect()
}

fn hints(table: &Table, columns: &[tapline::Column]) -> Hints {
    if !is_sqlite(table) {
        return Hints::default();
    }
    let storage = match columns.iter().find_map(|column| column.attribute("rowid")) {
        Some("hidden") => Storage::HiddenRowid,
        Some(_) => Storage::RowidAlias,
        None if table.attribute("without_rowid") == Some("1") => Storage::WithoutRowid,
        None => Storage::Indexed,
    };
    Hints {
        sqlite: Some(storage),
        number: Some(table.number),
        generation: table.attribute("generation").map(str::to_owned),
        strict: table.attribute("strict") == Some("1"),
        declared_key: in_order(columns, |c| c.attribute("primary_key")?.parse().ok()),
        ..Hints::default()
    }
}

/// The indexes of the columns that have a place, in the order of their places.
fn in_order(
    columns: &[tapline::Column],
    place: impl Fn(&tapline::Column) -> Option<u16>,
) -> Vec<usize> {
    let mut indexes: Vec<usize> = (0..columns.len()).collect();
    indexes.retain(|&index| place(&columns[index]).is_some());
    indexes.sort_by_key(|&index| place(&columns[index]));
    indexes
}
