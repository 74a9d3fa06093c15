//! What a column's values become: themselves, or the nearest that other databases have.

use std::sync::Arc;

use super::form::Form;
use super::text::number::Numeric;
use super::text::{self, calendar};
use super::{PostgresType, TypeKind, oid};
use crate::{Changes, ColumnType, Decimal, Row, Value};

/// What [`Decimal`] can hold.
const MAX_PRECISION: i32 = 38;

/// How the values of one column are read.
pub(crate) enum Codec {
    /// Bytes that pass as they are.
    Blob,
    /// Text that passes as it is.
    Text,
    /// A send form that passes once its OIDs are those of any database.
    Erased(Arc<PostgresType>),
    Bool,
    Int2,
    Int4,
    Int8,
    Identifier,
    Float4,
    Float8,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    Timestamp {
        is_utc: bool,
    },
    Printed(Arc<PostgresType>),
}

impl Codec {
    /// For a PostgreSQL target.
    pub fn untouched(kind: &Arc<PostgresType>) -> Self {
        match (kind.is_binary(), kind.holds_local_oids()) {
            (false, _) => Self::Text,
            (true, false) => Self::Blob,
            (true, true) => Self::Erased(Arc::clone(kind)),
        }
    }

    /// For any other target.
    pub fn portable(column: &Arc<PostgresType>) -> Self {
        let kind = column.underlying();
        match kind.oid {
            _ if !kind.is_binary() => Self::Text,
            oid::BOOL => Self::Bool,
            oid::INT2 => Self::Int2,
            oid::INT4 => Self::Int4,
            oid::INT8 | oid::MONEY => Self::Int8,
            oid::FLOAT4 => Self::Float4,
            oid::FLOAT8 => Self::Float8,
            oid::NUMERIC => decimal(&kind.sql).unwrap_or_else(|| Self::Printed(Arc::clone(column))),
            oid::DATE => Self::Date,
            oid::TIME => Self::Time,
            oid::TIMESTAMP => Self::Timestamp { is_utc: false },
            oid::TIMESTAMPTZ => Self::Timestamp { is_utc: true },
            oid::BYTEA => Self::Blob,
            other if oid::is_identifier(other) => Self::Identifier,
            other if oid::is_text(other) => Self::Text,
            _ => match kind.kind {
                TypeKind::Enum(_) => Self::Text,
                TypeKind::Base { .. } if text::is_opaque(kind) => Self::Blob,
                _ => Self::Printed(Arc::clone(column)),
            },
        }
    }

    /// What a portable column holds.
    pub fn column_type(&self) -> ColumnType {
        match *self {
            Self::Blob | Self::Erased(_) => ColumnType::Blob,
            Self::Text | Self::Printed(_) => ColumnType::Text,
            Self::Bool | Self::Int2 | Self::Int4 | Self::Int8 | Self::Identifier => {
                ColumnType::Integer
            }
            Self::Float4 | Self::Float8 => ColumnType::Real,
            Self::Decimal { precision, scale } => ColumnType::Decimal { precision, scale },
            Self::Date => ColumnType::Date,
            Self::Time => ColumnType::Time,
            Self::Timestamp { is_utc: false } => ColumnType::Timestamp,
            Self::Timestamp { is_utc: true } => ColumnType::Instant,
        }
    }

    /// Sets a column from the journal's bytes. `None` means that they are not of its type.
    #[inline(always)]
    pub fn set(&self, bytes: &[u8], out: &mut Changes, row: Row, column: usize) -> Option<()> {
        let value = match self {
            Self::Blob => Value::Blob(bytes),
            Self::Text => Value::Text(bytes),
            _ => return self.convert(bytes, out, row, column),
        };
        out.set(row, column, value);
        Some(())
    }

    /// A value that its column's type has no room for becomes PostgreSQL's text for it.
    fn convert(&self, bytes: &[u8], out: &mut Changes, row: Row, column: usize) -> Option<()> {
        let form = &mut Form(bytes);
        let mut as_text = |print: &dyn Fn(&mut Vec<u8>)| {
            out.set_text_with(row, column, print);
            Some(())
        };
        let real = |number: f64| match number.is_nan() {
            true => Value::Text(b"NaN"),
            false => Value::Real(number),
        };
        let value = match self {
            Self::Blob | Self::Text => return self.set(bytes, out, row, column),
            Self::Erased(kind) => {
                let mut erased = bytes.to_vec();
                kind.erase_local_oids(&mut erased)?;
                return Self::Blob.set(&erased, out, row, column);
            }
            Self::Printed(kind) => {
                let mut printed = None;
                out.set_text_with(row, column, |out| printed = text::print(kind, bytes, out));
                return printed;
            }
            Self::Bool => Value::Integer(form.u8()?.into()),
            Self::Int2 => Value::Integer(form.i16()?.into()),
            Self::Int4 => Value::Integer(form.i32()?.into()),
            Self::Int8 => Value::Integer(form.i64()?),
            Self::Identifier => Value::Integer(form.u32()?.into()),
            Self::Float4 => real(form.f32()?.into()),
            Self::Float8 => real(form.f64()?),
            &Self::Decimal { scale, .. } => {
                let number = Numeric::read(form)?;
                match number.scaled(scale) {
                    Some(digits) => Value::Decimal(Decimal { digits, scale }),
                    None => return as_text(&|out| number.print(out)),
                }
            }
            Self::Date => {
                let days = form.i32()?;
                match calendar::ordinary_date(days.into()) {
                    Some(date) => Value::Date(date),
                    None => return as_text(&|out| calendar::date(days, out)),
                }
            }
            Self::Time => {
                let microseconds = form.u64()?;
                match calendar::ordinary_time(microseconds) {
                    Some(time) => Value::Time(time),
                    None => return as_text(&|out| calendar::clock(microseconds, out)),
                }
            }
            Self::Timestamp { .. } => {
                let microseconds = form.i64()?;
                let (days, time) = calendar::split(microseconds);
                match calendar::ordinary_date(days) {
                    Some(date) => Value::Timestamp(date, calendar::ordinary_time(time)?),
                    None => return as_text(&|out| calendar::timestamp(microseconds, "", out)),
                }
            }
        };
        out.set(row, column, value);
        form.end()
    }
}

/// For `numeric(p,s)`, in which the scale may be negative or exceed the precision.
fn decimal(sql: &str) -> Option<Codec> {
    let (precision, scale) = sql.strip_suffix(')')?.split_once('(')?.1.split_once(',')?;
    let (precision, scale): (i32, i32) = (precision.parse().ok()?, scale.parse().ok()?);
    let digits = (precision - scale).max(0) + scale.max(0);
    (digits <= MAX_PRECISION).then_some(Codec::Decimal {
        precision: digits as u8,
        scale: scale.max(0) as u8,
    })
}
