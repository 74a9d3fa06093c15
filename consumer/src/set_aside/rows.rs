//! A change as JSON that people can read, and that gives every value back exactly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Action, Changes, Date, Decimal, Error, ErrorKind, Result, Row, Schema, Time, Value, cited,
};

/// A column that is left out is unchanged, or unknown.
type StoredRow = BTreeMap<String, Option<Stored>>;

#[derive(Deserialize, Serialize)]
pub(super) struct StoredChange {
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<StoredRow>,
    pub row: StoredRow,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stored {
    /// As text, since JSON has no infinity and its readers round.
    Real(String),
    /// The bits of a NaN.
    NotANumber(u64),
    /// Text that is not UTF-8, in hexadecimal.
    RawText(String),
    Blob(String),
    Decimal {
        digits: String,
        scale: u8,
    },
    Date(i16, u8, u8),
    Time(u8, u8, u8, u32),
    Timestamp(i16, u8, u8, u8, u8, u8, u32),
    #[serde(untagged)]
    Integer(i64),
    #[serde(untagged)]
    Text(String),
}

impl StoredChange {
    /// A row may end after its key.
    pub fn new(
        schema: &Schema,
        action: Action,
        before: Option<&[Value<'_>]>,
        row: &[Value<'_>],
    ) -> Self {
        let stored = |values: &[Value<'_>]| {
            let named = schema.columns.iter().zip(values);
            let known = named.filter(|(_, value)| **value != Value::Unchanged);
            known
                .map(|(column, value)| (column.name.clone(), Stored::new(*value)))
                .collect()
        };
        Self {
            action,
            before: before.map(stored),
            row: stored(row),
        }
    }

    /// Gives the old row and the new, under the table's present columns.
    pub fn rows(&self, schema: &Schema, out: &mut Changes) -> Result<(Row, Row)> {
        let mut read = |stored: &StoredRow| {
            let row = out.row(schema.columns.len());
            let mut found = 0;
            for (index, column) in schema.columns.iter().enumerate() {
                match stored.get(&column.name) {
                    None => out.set(row, index, Value::Unchanged),
                    Some(None) => {}
                    Some(Some(value)) => value.set(out, row, index).ok_or_else(unreadable)?,
                }
                found += usize::from(stored.contains_key(&column.name));
            }
            match found == stored.len() {
                true => Ok(row),
                false => Err(outdated(schema)),
            }
        };
        let row = read(&self.row)?;
        let old = self.before.as_ref().map_or(Ok(row), &mut read)?;
        let is_new = matches!(self.action, Action::Insert | Action::Upsert);
        for (index, column) in schema.columns.iter().enumerate().filter(|_| is_new) {
            match (out.get(row, index), column.default) {
                (Value::Unchanged, Value::Unchanged) => return Err(outdated(schema)),
                (Value::Unchanged, default) => out.set(row, index, default),
                _ => {}
            }
        }
        Ok((old, row))
    }
}

impl Stored {
    fn new(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null | Value::Unchanged => return None,
            Value::Integer(number) => Self::Integer(number),
            Value::Real(number) if number.is_nan() => Self::NotANumber(number.to_bits()),
            Value::Real(number) => Self::Real(format!("{number:?}")),
            Value::Text(text) => match str::from_utf8(text) {
                Ok(text) => Self::Text(text.to_owned()),
                Err(_) => Self::RawText(hex::encode(text)),
            },
            Value::Blob(bytes) => Self::Blob(hex::encode(bytes)),
            Value::Decimal(Decimal { digits, scale }) => {
                let digits = digits.to_string();
                Self::Decimal { digits, scale }
            }
            Value::Date(d) => Self::Date(d.year, d.month, d.day),
            Value::Time(t) => Self::Time(t.hour, t.minute, t.second, t.microsecond),
            Value::Timestamp(d, t) => Self::Timestamp(
                d.year,
                d.month,
                d.day,
                t.hour,
                t.minute,
                t.second,
                t.microsecond,
            ),
        })
    }

    fn set(&self, out: &mut Changes, row: Row, column: usize) -> Option<()> {
        let date = |year, month, day| Date { year, month, day };
        let time = |hour, minute, second, microsecond| Time {
            hour,
            minute,
            second,
            microsecond,
        };
        let bytes;
        let value = match *self {
            Self::Integer(number) => Value::Integer(number),
            Self::Real(ref text) => Value::Real(text.parse().ok()?),
            Self::NotANumber(bits) => Value::Real(f64::from_bits(bits)),
            Self::Text(ref text) => Value::Text(text.as_bytes()),
            Self::RawText(ref digits) => {
                bytes = hex::decode(digits).ok()?;
                Value::Text(&bytes)
            }
            Self::Blob(ref digits) => {
                bytes = hex::decode(digits).ok()?;
                Value::Blob(&bytes)
            }
            Self::Decimal { ref digits, scale } => {
                let digits = digits.parse().ok()?;
                Value::Decimal(Decimal { digits, scale })
            }
            Self::Date(y, m, d) => Value::Date(date(y, m, d)),
            Self::Time(h, m, s, f) => Value::Time(time(h, m, s, f)),
            Self::Timestamp(y, m, d, h, n, s, f) => {
                Value::Timestamp(date(y, m, d), time(h, n, s, f))
            }
        };
        out.set(row, column, value);
        Some(())
    }
}

pub(super) fn unreadable() -> Error {
    Error::new(
        ErrorKind::Target,
        "its rows in the target's table _tapline_aside cannot be read",
    )
    .with_next_step("discard it, and mend the table with tapline verify --repair")
}

pub(super) fn outdated(schema: &Schema) -> Error {
    let message = format!("{} has other columns than it had then", cited(&schema.name));
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("discard it, and mend the table with tapline verify --repair")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, ColumnType};

    #[test]
    fn every_kind_of_value_comes_back_exactly() {
        let date = Date {
            year: -44,
            month: 3,
            day: 15,
        };
        let time = Time {
            hour: 23,
            minute: 59,
            second: 1,
            microsecond: 7,
        };
        let values = [
            Value::Null,
            Value::Unchanged,
            Value::Integer(i64::MIN),
            Value::Real(-0.0),
            Value::Real(f64::from_bits(0xfff8_0000_0000_0001)),
            Value::Real(f64::NEG_INFINITY),
            Value::Real(5e-324),
            Value::Text(b"blob"),
            Value::Text("a\0'\"?\u{1f600}".as_bytes()),
            Value::Text(b"\xff"),
            Value::Blob(b"\0\xff"),
            Value::Decimal(Decimal {
                digits: i128::MIN,
                scale: 40,
            }),
            Value::Date(date),
            Value::Time(time),
            Value::Timestamp(date, time),
        ];
        let columns = (0..values.len()).map(|c| Column::new(c.to_string(), ColumnType::Text));
        let schema = Schema::new("t", columns.collect(), vec![0]);
        let json =
            serde_json::to_string(&StoredChange::new(&schema, Action::Update, None, &values));
        let change: StoredChange = serde_json::from_str(&json.unwrap()).unwrap();
        let mut out = Changes::default();
        let (_, row) = change.rows(&schema, &mut out).unwrap();
        for (column, value) in values.into_iter().enumerate() {
            match (value, out.get(row, column)) {
                (Value::Real(a), Value::Real(b)) => assert_eq!(a.to_bits(), b.to_bits()),
                (a, b) => assert_eq!(a, b),
            }
        }
    }
}
