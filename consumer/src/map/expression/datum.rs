//! The values and the types of expressions.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Display};

use bigdecimal::BigDecimal;

use super::{calendar, number};
use crate::schema::form::{Form, Kind, Limit};
use crate::{ColumnType, Date, Decimal, Time, Value};

#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal(Decimal),
    /// A decimal of more than 38 digits.
    Big(Box<BigDecimal>),
    /// A float, or a decimal that is NaN or infinite.
    Real(f64),
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    Date(Date),
    Time(Time),
    Timestamp(Date, Time),
}

/// Why an expression has no value for a row.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    /// It reads a value that the source has not sent.
    Unknown,
    Invalid(&'static str),
}

pub type Outcome<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Type {
    /// NULL or a quoted literal, which take the type that their place calls for.
    Open,
    Boolean,
    Integer,
    Decimal,
    Real,
    Text,
    Bytes,
    Time,
    Date,
    Timestamp,
    Instant,
    /// That of a column with no declared type, whose values are checked as they come.
    Any,
}

impl Type {
    pub fn of(form: Form) -> Self {
        match form {
            Form::Any | Form::Postgres => Self::Any,
            _ => Self::of_kind(form.kind()),
        }
    }

    pub fn of_kind(kind: Kind) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean,
            Kind::Integer => Self::Integer,
            Kind::Real => Self::Real,
            Kind::Decimal(_) => Self::Decimal,
            Kind::Text => Self::Text,
            Kind::Bytes => Self::Bytes,
            Kind::Date => Self::Date,
            Kind::Time => Self::Time,
            Kind::Timestamp => Self::Timestamp,
            Kind::Instant => Self::Instant,
        }
    }

    /// The form that holds all its values.
    pub fn form(self) -> Form {
        let (years, digits, limit) = ((1, 9999), 6, Limit::None);
        match self {
            Self::Any => Form::Any,
            Self::Boolean => Form::Boolean,
            Self::Integer => Form::Integer {
                min: i64::MIN,
                max: i64::MAX,
            },
            Self::Decimal => Form::Decimal(None),
            Self::Real => Form::Real {
                single: false,
                special: true,
            },
            Self::Text | Self::Open => Form::Text {
                limit,
                nul: true,
                padded: false,
            },
            Self::Bytes => Form::Bytes { limit },
            Self::Date => Form::Date { years },
            Self::Time => Form::Time { digits },
            Self::Timestamp => Form::Timestamp { years, digits },
            Self::Instant => Form::Instant { years, digits },
        }
    }

    /// That of a column computed by an expression of this type.
    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Any => ColumnType::Declared(String::new()),
            _ => ColumnType::Chosen(self.form()),
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Real)
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Instant)
    }

    /// The type that values of both are taken as, if there is one.
    pub fn common(self, other: Self) -> Option<Self> {
        let (narrow, wide) = (self.min(other), self.max(other));
        let mix = narrow == wide
            || narrow == Self::Open
            || wide == Self::Any
            || narrow.is_number() && wide.is_number()
            || narrow.has_date() && wide.has_date();
        mix.then_some(wide)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open | Self::Text => "text",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Decimal => "a decimal",
            Self::Real => "a float",
            Self::Bytes => "bytes",
            Self::Time => "a time",
            Self::Date => "a date",
            Self::Timestamp | Self::Instant => "a timestamp",
            Self::Any => "a value of any type",
        })
    }
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Outcome<Self> {
        Ok(match value {
            Value::Unchanged => return Err(Fault::Unknown),
            Value::Null => Self::Null,
            Value::Integer(number) => Self::Integer(number),
            Value::Real(number) => Self::Real(number),
            Value::Text(text) => Self::Text(text.into()),
            Value::Blob(bytes) => Self::Bytes(bytes.into()),
            Value::Decimal(number) => Self::Decimal(number),
            Value::Date(date) => Self::Date(date),
            Value::Time(time) => Self::Time(time),
            Value::Timestamp(date, time) => Self::Timestamp(date, time),
        })
    }

    /// The same as a value whose bytes lie in `buffer`.
    #[inline]
    pub fn to_value<'b>(&self, buffer: &'b mut Vec<u8>) -> Value<'b> {
        let mut kept = |bytes: &[u8]| {
            buffer.clear();
            buffer.extend_from_slice(bytes);
        };
        match *self {
            Self::Null => Value::Null,
            Self::Boolean(truth) => Value::Integer(truth.into()),
            Self::Integer(number) => Value::Integer(number),
            Self::Decimal(number) => Value::Decimal(number),
            Self::Real(number) => Value::Real(number),
            Self::Date(date) => Value::Date(date),
            Self::Time(time) => Value::Time(time),
            Self::Timestamp(date, time) => Value::Timestamp(date, time),
            Self::Big(ref number) => {
                kept(number.to_plain_string().as_bytes());
                Value::Text(buffer)
            }
            Self::Text(ref text) => {
                kept(text);
                Value::Text(buffer)
            }
            Self::Bytes(ref bytes) => {
                kept(bytes);
                Value::Blob(buffer)
            }
        }
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Boolean(truth) => Datum::Boolean(truth),
            Self::Integer(number) => Datum::Integer(number),
            Self::Decimal(number) => Datum::Decimal(number),
            Self::Big(number) => Datum::Big(number),
            Self::Real(number) => Datum::Real(number),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::Date(date) => Datum::Date(date),
            Self::Time(time) => Datum::Time(time),
            Self::Timestamp(date, time) => Datum::Timestamp(date, time),
        }
    }

    /// A copy that shares its text.
    #[inline]
    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Text(text) => Datum::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Datum::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The order of two values, of which neither is NULL.
    ///
    /// Where a column holds what its type does not promise, numbers come before text and text
    /// before bytes, as in SQLite.
    #[inline]
    pub fn compare(&self, other: &Datum<'_>) -> Outcome<Ordering> {
        match (self, other) {
            (Self::Integer(a), Datum::Integer(b)) => Ok(a.cmp(b)),
            (Self::Text(a), Datum::Text(b)) | (Self::Bytes(a), Datum::Bytes(b)) => Ok(a.cmp(b)),
            _ => match (self.class(), other.class()) {
                (Class::Number, Class::Number) => number::compare(self, other),
                (Class::Calendar, _) | (_, Class::Calendar) => calendar::compare(self, other),
                (a, b) => Ok(a.cmp(&b)),
            },
        }
    }

    fn class(&self) -> Class {
        match self {
            Self::Text(_) => Class::Text,
            Self::Bytes(_) => Class::Bytes,
            Self::Date(_) | Self::Time(_) | Self::Timestamp(..) => Class::Calendar,
            _ => Class::Number,
        }
    }
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Class {
    Number,
    Text,
    Bytes,
    Calendar,
}
