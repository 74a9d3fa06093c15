//! A table's columns as expressions see them: by the source's types, whichever the target is.

use std::cell::RefCell;

use super::datum::{Datum, Outcome, Type};
use super::{calendar, number, text};
use crate::decode::postgres::{Codec, TypeKind, oid};
use crate::schema::form::Kind;
use crate::{Changes, ColumnType, Row, Schema, Storage, Value, cited};

/// How many names an error lists.
const LISTED_NAMES: usize = 30;

/// The columns of one table.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    /// As its rows are decoded.
    pub decoded: &'a Schema,
    /// The same, with a PostgreSQL source's own types and a SQLite source's collations.
    pub native: &'a Schema,
}

/// How the source compares a column's text.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Collation {
    Bytes,
    IgnoresAsciiCase,
    IgnoresCase,
    IgnoresEndBlanks,
    /// It is the text of an enum, an array or the like, which does not sort as the value does.
    Unordered,
    /// By a collation of the application's.
    Unknown,
}

/// Reads one column.
pub struct Input {
    pub column: usize,
    pub kind: Type,
    pub collation: Collation,
    /// A literal that it is compared with may be spelt in any of a UUID's ways.
    pub is_uuid: bool,
    /// An enum's.
    pub labels: Option<Vec<String>>,
    /// It is a `real`, which is read as a double.
    pub is_single: bool,
    /// Blanks at the end are no part of its values, as in `char(n)`.
    pub is_padded: bool,
    /// For values that are in PostgreSQL's send form, and not plain text or bytes.
    codec: Option<(Codec, RefCell<Changes>)>,
}

impl Columns<'_> {
    /// A name that is not quoted may differ in letter case. A hidden rowid has no name.
    pub fn find(self, name: &str, is_quoted: bool) -> Result<usize, String> {
        let hidden = usize::from(self.decoded.hints.sqlite == Some(Storage::HiddenRowid));
        let names = || (0..).zip(&self.decoded.columns).skip(hidden);
        if let Some((place, _)) = names().find(|(_, column)| column.name == name) {
            return Ok(place);
        }
        let mut alike = names().filter(|(_, it)| it.name.to_lowercase() == name.to_lowercase());
        if let (Some((place, _)), None, false) = (alike.next(), alike.next(), is_quoted) {
            return Ok(place);
        }
        let mut known = Vec::from_iter(names().map(|(_, column)| column.name.as_str()));
        if known.len() > LISTED_NAMES {
            known.truncate(LISTED_NAMES);
            known.push("...");
        }
        let (table, known) = (&self.decoded.name, known.join(", "));
        Err(format!(
            "{} has no column {}, but only {known}",
            cited(table),
            cited(name)
        ))
    }

    pub fn input(self, column: usize) -> Input {
        let native = &self.native.columns[column];
        let mut input = Input {
            column,
            kind: type_of(&native.kind),
            collation: match native
                .collation
                .as_deref()
                .map(str::to_ascii_uppercase)
                .as_deref()
            {
                None | Some("BINARY") => Collation::Bytes,
                Some("NOCASE") => Collation::IgnoresAsciiCase,
                Some("RTRIM") => Collation::IgnoresEndBlanks,
                Some(_) => Collation::Unknown,
            },
            is_uuid: false,
            labels: None,
            is_single: false,
            is_padded: false,
            codec: None,
        };
        let ColumnType::Postgres(kind) = &native.kind else {
            return input;
        };
        let (codec, base) = (Codec::portable(kind), kind.underlying());
        input.kind = match base.oid {
            oid::BOOL => Type::Boolean,
            oid::NUMERIC => Type::Decimal,
            _ => type_of(&codec.column_type()),
        };
        input.is_uuid = base.oid == oid::UUID;
        input.is_single = base.oid == oid::FLOAT4;
        if let TypeKind::Enum(labels) = &base.kind {
            input.labels = Some(labels.clone());
        }
        input.is_padded = base.oid == oid::BPCHAR;
        input.collation = match (base.oid, &base.kind) {
            _ if input.kind != Type::Text => Collation::Bytes,
            (oid::BPCHAR, _) => Collation::IgnoresEndBlanks,
            (oid::UUID, _) => Collation::IgnoresAsciiCase,
            (_, TypeKind::Base { .. }) if base.name == "citext" => Collation::IgnoresCase,
            (oid, _) if oid::is_text(oid) => Collation::Bytes,
            _ => Collation::Unordered,
        };
        let is_sent = matches!(self.decoded.columns[column].kind, ColumnType::Postgres(_));
        if is_sent && !matches!(codec, Codec::Blob) {
            input.codec = Some((codec, RefCell::default()));
        }
        input
    }
}

fn type_of(column: &ColumnType) -> Type {
    match (column, Kind::of(column)) {
        (ColumnType::Declared(name), Some(Kind::Text))
            if name.is_empty() || name.eq_ignore_ascii_case("ANY") =>
        {
            Type::Any
        }
        (_, kind) => kind.map_or(Type::Any, Type::of_kind),
    }
}

impl Input {
    /// A value that is not of the column's type stays what it is.
    #[inline]
    pub fn read<'a>(&self, changes: &'a Changes, row: Row) -> Outcome<Datum<'a>> {
        match (changes.get(row, self.column), self.kind) {
            (Value::Integer(number), Type::Integer) => Ok(Datum::Integer(number)),
            (Value::Text(text), Type::Text) if !self.is_padded => Ok(Datum::Text(text.into())),
            (value @ (Value::Text(_) | Value::Blob(_)), _) if self.is_padded => {
                let text = text::string(self.convert(value)?)?;
                Ok(text::part(text, |it| it.trim_end_matches(' ')))
            }
            (value, _) => self.convert(value),
        }
    }

    pub fn read_padded<'a>(&self, changes: &'a Changes, row: Row) -> Outcome<Datum<'a>> {
        self.convert(changes.get(row, self.column))
    }

    fn convert<'a>(&self, value: Value<'a>) -> Outcome<Datum<'a>> {
        match (value, &self.codec) {
            (Value::Blob(text), Some((Codec::Text, _))) => self.typed(Value::Text(text)),
            (Value::Blob(form), Some((codec, scratch))) => {
                let scratch = &mut *scratch.borrow_mut();
                scratch.clear();
                let row = scratch.row(1);
                let misfit = super::Fault::Invalid("a value is not of its column's type");
                codec.set(form, scratch, row, 0).ok_or(misfit)?;
                self.typed(scratch.get(row, 0)).map(Datum::into_owned)
            }
            _ => self.typed(value),
        }
    }

    #[inline]
    fn typed<'a>(&self, value: Value<'a>) -> Outcome<Datum<'a>> {
        match (value, self.kind) {
            (Value::Integer(number), Type::Boolean) if number >> 1 == 0 => {
                Ok(Datum::Boolean(number == 1))
            }
            (Value::Integer(_) | Value::Real(_), Type::Decimal) => number::exact(Datum::of(value)?),
            (Value::Text(text), Type::Decimal | Type::Real) => {
                number::read(text).or(Datum::of(value))
            }
            (Value::Text(text), kind) if kind.has_date() || kind == Type::Time => {
                calendar::read(text).map_or(Datum::of(value), Ok)
            }
            _ => Datum::of(value),
        }
    }
}
