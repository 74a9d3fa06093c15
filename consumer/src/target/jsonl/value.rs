//! Values as JSON, none of them rounded or cut. Writing to a `Vec` cannot fail.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::decode::postgres::oid;
use crate::schema::form::Form;
use crate::{Column, ColumnType, Date, Time, Value};

/// Debezium's word for a value that the source did not send.
const UNAVAILABLE: &[u8] = b"__debezium_unavailable_value";

/// What a column's type adds to its values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    Boolean,
    SinglePrecision,
    Instant,
    Bytes,
}

impl Style {
    pub fn of(column: &Column) -> Self {
        match (&column.kind, column.source_type) {
            (ColumnType::Integer, Some(oid::BOOL)) | (ColumnType::Chosen(Form::Boolean), _) => {
                Self::Boolean
            }
            (ColumnType::Real, Some(oid::FLOAT4)) => Self::SinglePrecision,
            (ColumnType::Instant | ColumnType::Chosen(Form::Instant { .. }), _) => Self::Instant,
            (ColumnType::Blob | ColumnType::Chosen(Form::Bytes { .. }), _) => Self::Bytes,
            _ => Self::Plain,
        }
    }
}

#[inline]
pub(super) fn put(value: Value<'_>, style: Style, out: &mut Vec<u8>) {
    match (value, style) {
        (Value::Null, _) => out.extend_from_slice(b"null"),
        (Value::Unchanged, Style::Bytes) => bytes(UNAVAILABLE, out),
        (Value::Unchanged, _) => text(UNAVAILABLE, out),
        (Value::Integer(0), Style::Boolean) => out.extend_from_slice(b"false"),
        (Value::Integer(1), Style::Boolean) => out.extend_from_slice(b"true"),
        (Value::Integer(number), _) => integer(number, out),
        (Value::Real(number), _) => real(number, style, out),
        (Value::Text(value), _) => text(value, out),
        (Value::Blob(value), _) => bytes(value, out),
        (Value::Decimal(number), _) => drop(write!(out, r#""{number}""#)),
        (Value::Date(date), _) => integer(date.unix_days(), out),
        (Value::Time(time), _) => integer(time.microseconds(), out),
        (Value::Timestamp(date, time), Style::Instant) => instant(date, time, out),
        (Value::Timestamp(date, time), _) => integer(date.unix_microseconds(time), out),
    }
}

#[inline]
pub(super) fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// No JSON string can hold text that is not UTF-8, so that becomes an object.
#[inline]
pub(super) fn text(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\');
    // With no early exit, this looks at many bytes at once.
    if !text.iter().fold(false, |found, &it| found | is_special(it)) {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else if let Ok(text) = str::from_utf8(text) {
        let _ = serde_json::to_writer(out, text);
    } else {
        out.extend_from_slice(br#"{"base64":"#);
        bytes(text, out);
        out.push(b'}');
    }
}

fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    (STANDARD.encode_slice(bytes, &mut out[start..])).expect("there is room");
}

fn real(number: f64, style: Style, out: &mut Vec<u8>) {
    let _ = match number {
        f64::INFINITY => serde_json::to_writer(out, "Infinity"),
        f64::NEG_INFINITY => serde_json::to_writer(out, "-Infinity"),
        _ if number.is_nan() => serde_json::to_writer(out, "NaN"),
        _ if style == Style::SinglePrecision && f64::from(number as f32) == number => {
            serde_json::to_writer(out, &(number as f32))
        }
        _ => serde_json::to_writer(out, &number),
    };
}

#[inline]
fn instant(date: Date, time: Time, out: &mut Vec<u8>) {
    if !(0..=9999).contains(&date.year) {
        return drop(write!(out, r#""{date}T{time}Z""#));
    }
    out.push(b'"');
    let mut spelt = *b"0000-00-00T00:00:00.000000Z\"";
    for (end, mut number) in [
        (4, date.year.unsigned_abs().into()),
        (7, date.month.into()),
        (10, date.day.into()),
        (13, time.hour.into()),
        (16, time.minute.into()),
        (19, time.second.into()),
        (26, time.microsecond),
    ] {
        let mut place = end;
        while number != 0 {
            place -= 1;
            spelt[place] = b'0' + (number % 10) as u8;
            number /= 10;
        }
    }
    out.extend_from_slice(&spelt);
}
