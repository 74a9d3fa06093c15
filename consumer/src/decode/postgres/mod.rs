//! Rows of a PostgreSQL source, whose values are each type's binary send form.
//!
//! A PostgreSQL target gets the forms as they are. For any other, this module reads them, so no
//! setting of either server has a say in a value.

mod codec;
mod definition;
mod form;
mod text;

use tapline::{Table, Values};

use super::{Decoder, Wishes};
use crate::changes::Certainty;
pub(crate) use crate::schema::oid;
pub(crate) use crate::schema::postgres_type::literal;
pub use crate::schema::postgres_type::{PostgresType, TypeKind};
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Schema, Value, cited};
pub(crate) use codec::Codec;
pub(crate) use definition::{is_text_form, namespace_on_target};
pub(crate) use form::Form;
pub(crate) use text::number::float8 as print_float;

/// The ISN that marks a scanned row. Its image is the tuple of a binary `COPY`, which has the same
/// values as the journal's would.
pub(crate) const COPIED: u64 = u64::MAX;

/// Whether PostgreSQL's host made this definition.
pub fn is_its_table(table: &Table) -> bool {
    table.attribute("engine") == Some("postgres")
}

/// Decodes the changes to one table.
pub struct Rows {
    schema: [Schema; 1],
    codecs: Vec<Codec>,
    /// Whether all values pass as they are, so that an image is copied once and not piecemeal.
    keeps_images: bool,
    /// See [`Wishes::whole`].
    whole: bool,
}

impl Rows {
    /// For a table of which [`is_its_table`] holds.
    pub fn new(table: &Table, wishes: Wishes) -> Result<Self> {
        let Some((schema, codecs)) = definition::read(table, wishes) else {
            let message = format!("the definition of {} is not understood", cited(&table.name));
            return Err(Error::new(ErrorKind::Record, message)
                .with_next_step("use tapline and tapline_postgres.so of the same version"));
        };
        Ok(Self {
            schema: [schema],
            keeps_images: codecs.iter().all(|codec| matches!(codec, Codec::Blob)),
            codecs,
            whole: wishes.whole,
        })
    }

    /// Reads an image into a row, and emits nothing.
    #[inline]
    pub fn row(&self, image: &[u8], out: &mut Changes) -> Result<Row> {
        let row = out.row(self.codecs.len());
        let (mut values, end) = (Values::new(image), self.keep(image, out));
        for (column, codec) in self.codecs.iter().enumerate() {
            let fits = match values.next() {
                Some(Ok(tapline::Value::Null)) => Some(()),
                Some(Ok(tapline::Value::Unchanged)) => {
                    out.set(row, column, Value::Unchanged);
                    Some(())
                }
                Some(Ok(tapline::Value::Blob(form) | tapline::Value::Text(form))) => {
                    let end = end.map(|end| end - values.rest().len());
                    set(codec, form, end, out, row, column)
                }
                _ => None,
            };
            fits.ok_or_else(|| self.misfit_of(column))?;
        }
        match values.rest() {
            [] => Ok(row),
            _ => Err(self.misfit("has more values than the table has columns")),
        }
    }

    #[inline]
    fn copied_row(&self, tuple: &[u8], out: &mut Changes) -> Result<Row> {
        let row = out.row(self.codecs.len());
        let (mut values, end) = (Form(tuple), self.keep(tuple, out));
        if values.u16().map(usize::from) != Some(self.codecs.len()) {
            return Err(self.misfit("has another number of values than the table has columns"));
        }
        for (column, codec) in self.codecs.iter().enumerate() {
            let fits = values.value().and_then(|value| match value {
                Some(form) => set(
                    codec,
                    form,
                    end.map(|end| end - values.0.len()),
                    out,
                    row,
                    column,
                ),
                None => Some(()),
            });
            fits.ok_or_else(|| self.misfit_of(column))?;
        }
        Ok(row)
    }

    /// Gives where the image ends in the arena, if it is kept there.
    #[inline]
    fn keep(&self, image: &[u8], out: &mut Changes) -> Option<usize> {
        self.keeps_images.then(|| out.keep(image) + image.len())
    }

    /// The row that a before image names: by its key, or else by all its values.
    fn named_row(&self, before: Option<&[u8]>, out: &mut Changes) -> Result<Row> {
        let row = self.row(before.ok_or_else(|| self.misfit("names no row"))?, out)?;
        self.check_name(row, out).map(|()| row)
    }

    #[inline]
    fn check_name(&self, row: Row, out: &Changes) -> Result<()> {
        let is_known = |&column: &usize| !matches!(out.get(row, column), Value::Unchanged);
        match &self.schema[0].key[..] {
            [] if out.is_complete(row) => Ok(()),
            key @ [_, ..] if key.iter().all(is_known) => Ok(()),
            _ => Err(self.misfit("names no row")),
        }
    }

    #[cold]
    fn misfit_of(&self, column: usize) -> Error {
        let name = &self.schema[0].columns[column].name;
        self.misfit(&format!(
            "has a value in {} that is not of its type",
            cited(name)
        ))
    }

    #[cold]
    fn misfit(&self, fault: &str) -> Error {
        let message = format!("a change to {} {fault}", cited(&self.schema[0].name));
        Error::new(ErrorKind::Record, message)
    }
}

impl Decoder for Rows {
    fn schemas(&self) -> &[Schema] {
        &self.schema
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        let row = match isn {
            COPIED => self.copied_row(after, out)?,
            _ => self.row(after, out)?,
        };
        if !out.is_complete(row) {
            return Err(self.misfit("inserts a row with an unchanged value"));
        }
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
        let (key, row) = (&self.schema[0].key, self.row(after, out)?);
        // PostgreSQL logs nothing of the old row when the key stays.
        if before.is_none() && !key.is_empty() {
            self.check_name(row, out)?;
            out.emit(0, Action::Update, row);
            return Ok(());
        }
        let old = self.named_row(before, out)?;
        out.fill(row, old);
        let stays = |&column: &usize| match (out.get(old, column), out.get(row, column)) {
            (Value::Real(old), Value::Real(new)) => old.to_bits() == new.to_bits(),
            (old, new) => old == new,
        };
        let shows_old = self.whole && out.certainty() == Certainty::Exact;
        match !key.is_empty() && !shows_old && key.iter().all(stays) {
            true => out.emit(0, Action::Update, row),
            false => out.emit_move(0, old, row),
        }
        Ok(())
    }

    fn delete(&mut self, _isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        let row = self.named_row(before, out)?;
        out.emit(0, Action::Delete, row);
        Ok(())
    }
}

/// `kept_end` is where the form ends in the arena, if it is there.
#[inline(always)]
fn set(
    codec: &Codec,
    form: &[u8],
    kept_end: Option<usize>,
    out: &mut Changes,
    row: Row,
    column: usize,
) -> Option<()> {
    match kept_end {
        Some(end) => out.set_kept_blob(row, column, end - form.len(), form.len() as u32),
        None => codec.set(form, out, row, column)?,
    }
    Some(())
}

/// Gives a send form as people would read it, for messages.
pub(crate) fn readable<'a>(
    kind: &std::sync::Arc<PostgresType>,
    form: &'a [u8],
    scratch: &'a mut Changes,
) -> Value<'a> {
    let row = scratch.row(1);
    match Codec::portable(kind).set(form, scratch, row, 0) {
        Some(()) => scratch.get(row, 0),
        None => Value::Blob(form),
    }
}
