//! Values on their way to the server and back.

use mysql_async::Value as Parameter;

use crate::schema::form::Form;
use crate::target::server::dialect::ExistingColumn;
use crate::{Date, Decimal, Time, Value};

/// What a column would silently alter, though its form takes it.
pub(super) struct Guard {
    /// NULL would become the next number, or the time.
    needs_value: bool,
    restriction: Option<Restriction>,
}

enum Restriction {
    /// BINARY pads what is shorter.
    Length(usize),
    /// ENUM takes another letter case, or a number, for one of these: `,'a','b',`.
    Labels(String),
}

impl Guard {
    pub fn of(column: &ExistingColumn) -> Self {
        let within = |name| Some(column.type_name.strip_prefix(name)?.rsplit_once(')')?.0);
        let length = within("binary(").and_then(|length| length.parse().ok());
        let labels = within("enum(").map(|labels| Restriction::Labels(format!(",{labels},")));
        Self {
            needs_value: !column.nullable,
            restriction: length.map(Restriction::Length).or(labels),
        }
    }

    #[inline(always)]
    pub fn objection(&self, value: Value<'_>) -> Option<&'static str> {
        match (value, &self.restriction) {
            (Value::Null, _) => self.needs_value.then_some("takes no NULL"),
            (Value::Blob(bytes), Some(Restriction::Length(length))) => {
                (bytes.len() != *length).then_some("would pad the value")
            }
            (Value::Text(text), Some(Restriction::Labels(labels))) => {
                let label = format!(",{},", text_literal(&String::from_utf8_lossy(text)));
                (!labels.contains(&label)).then_some("has no such label")
            }
            _ => None,
        }
    }
}

/// A value that a form has stored, as the protocol carries it.
#[inline(always)]
pub(super) fn parameter(value: Value<'_>) -> Parameter {
    let moment = |Date { year, month, day }, t: Time| {
        Parameter::Date(
            year as u16,
            month,
            day,
            t.hour,
            t.minute,
            t.second,
            t.microsecond,
        )
    };
    match value {
        Value::Null | Value::Unchanged => Parameter::NULL,
        Value::Integer(number) => Parameter::Int(number),
        Value::Real(number) => Parameter::Double(number),
        Value::Text(bytes) | Value::Blob(bytes) => Parameter::Bytes(bytes.to_vec()),
        Value::Decimal(number) => Parameter::Bytes(number.to_string().into_bytes()),
        Value::Date(date) => moment(date, time(0, 0, 0, 0)),
        Value::Time(t) => Parameter::Time(false, 0, t.hour, t.minute, t.second, t.microsecond),
        Value::Timestamp(date, time) => moment(date, time),
    }
}

/// What the server sent from a column, as its form stores it.
///
/// What a user put there and no form stores, such as a time of 30 hours, equals no source's value.
#[inline]
pub(super) fn received<'a>(sent: &'a Parameter, form: &Form, scratch: &'a mut String) -> Value<'a> {
    match *sent {
        Parameter::NULL => Value::Null,
        Parameter::Int(number) => Value::Integer(number),
        Parameter::UInt(number) => i64::try_from(number).map_or_else(
            |_| {
                Value::Decimal(Decimal {
                    digits: number.into(),
                    scale: 0,
                })
            },
            Value::Integer,
        ),
        Parameter::Float(number) => Value::Real(number.into()),
        Parameter::Double(number) => Value::Real(number),
        Parameter::Bytes(ref bytes) => match form {
            Form::Bytes { .. } => Value::Blob(bytes),
            Form::Decimal(_) => {
                (form.store(Value::Text(bytes), scratch)).unwrap_or(Value::Text(bytes))
            }
            _ => Value::Text(bytes),
        },
        Parameter::Date(year, month, day, hour, minute, second, microsecond) => {
            let date = Date {
                year: year as i16,
                month,
                day,
            };
            match form {
                Form::Date { .. } => Value::Date(date),
                _ => Value::Timestamp(date, time(hour, minute, second, microsecond)),
            }
        }
        Parameter::Time(false, 0, hour, minute, second, microsecond) => {
            Value::Time(time(hour, minute, second, microsecond))
        }
        Parameter::Time(..) => {
            *scratch = text_of(sent);
            Value::Text(scratch.as_bytes())
        }
    }
}

/// A value of a catalog or of a key. NULL is the empty text.
pub(super) fn text_of(value: &Parameter) -> String {
    match value {
        Parameter::NULL => String::new(),
        Parameter::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        other => other.as_sql(false).trim_matches('\'').to_owned(),
    }
}

/// A stored value as a default, since DDL takes no parameters. MySQL takes a long one only as an
/// expression.
pub(super) fn literal(value: Value<'_>) -> String {
    match value {
        // MariaDB would write `_utf8mb4 x'..'` out as text, without escapes, and parse that again.
        Value::Text(text) => format!("(CONVERT({} USING utf8mb4))", Value::Blob(text)),
        Value::Blob(_) => format!("({value})"),
        Value::Real(number) => format!("{number:e}"),
        Value::Date(_) | Value::Time(_) | Value::Timestamp(..) => format!("'{value}'"),
        Value::Null | Value::Unchanged => "NULL".to_owned(),
        Value::Integer(_) | Value::Decimal(_) => value.to_string(),
    }
}

/// Text in quotes, where the grammar takes nothing else. The session's `sql_mode` is tapline's.
pub(super) fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn time(hour: u8, minute: u8, second: u8, microsecond: u32) -> Time {
    Time {
        hour,
        minute,
        second,
        microsecond,
    }
}
