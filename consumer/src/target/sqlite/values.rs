//! Values as SQLite stores them: exactly, or not at all.

use rusqlite::Statement;
use rusqlite::types::ValueRef;

use crate::Value;

/// Binds a value that is in the form that SQLite stores.
#[inline(always)]
pub(super) fn bind(
    statement: &mut Statement<'_>,
    parameter: usize,
    value: Value<'_>,
) -> rusqlite::Result<()> {
    let value = match value {
        Value::Null | Value::Unchanged => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(number),
        Value::Real(number) => ValueRef::Real(number),
        Value::Text(text) => ValueRef::Text(text),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
        _ => unreachable!("`stored` leaves no other type"),
    };
    statement.raw_bind_parameter(parameter, value)
}

pub(super) fn from_sql(value: ValueRef<'_>) -> Value<'_> {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(text),
        ValueRef::Blob(bytes) => Value::Blob(bytes),
    }
}

/// What a column turns values into. INTEGER and NUMERIC store alike.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Affinity {
    None,
    Text,
    Numeric,
    Real,
}

impl Affinity {
    /// SQLite's rules for a declared type, in their order.
    pub fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        if has(&["INT"]) {
            Self::Numeric
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Self::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }
}

/// What a column could silently do to a value.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Guard {
    Affinity(Affinity),
    /// It numbers a NULL by itself, and converts what looks like an integer.
    Rowid,
}

impl Guard {
    /// Says how the column would alter a [`stored`] value, if it would.
    #[inline(always)]
    pub fn objection(self, value: Value<'_>) -> Option<&'static str> {
        match (self, value) {
            (_, Value::Real(number)) if number.is_nan() => Some("would store NaN as NULL"),
            (Self::Affinity(Affinity::None), _) | (Self::Rowid, Value::Integer(_)) => None,
            (Self::Rowid, _) => Some("is an integer key, and the value is no integer"),
            (Self::Affinity(affinity), _) => conversion(affinity, value),
        }
    }
}

fn conversion(affinity: Affinity, value: Value<'_>) -> Option<&'static str> {
    match (affinity, value) {
        (Affinity::Text, Value::Integer(_) | Value::Real(_)) => Some("would make a number text"),
        (Affinity::Real, Value::Integer(_)) => Some("would make an integer a real"),
        (Affinity::Numeric, Value::Real(real)) if real as i64 as f64 == real => {
            Some("would make a real an integer")
        }
        (Affinity::Numeric | Affinity::Real, Value::Text(text)) if is_numeric(text) => {
            Some("would make text a number")
        }
        _ => None,
    }
}

fn is_numeric(text: &[u8]) -> bool {
    // Rust also reads "inf" and "NaN" as numbers, which SQLite does not.
    text.iter().any(u8::is_ascii_digit)
        && str::from_utf8(text).is_ok_and(|text| text.trim().parse::<f64>().is_ok())
}
