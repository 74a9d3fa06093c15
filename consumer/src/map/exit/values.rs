//! Between the values of rows and the four types that an exit knows.

use crate::decode::postgres::{PostgresType, TypeKind, oid, readable};
use crate::map::expression::{Datum, Type, store_exactly};
use crate::schema::form::Form;
use crate::schema::form::Kind;
use crate::target::postgres::binary::send_form;
use crate::{Changes, ColumnType, Row, Value};

/// A value as any target but PostgreSQL would get it.
pub(super) fn shown<'a>(
    kind: &ColumnType,
    value: Value<'a>,
    scratch: &'a mut Changes,
) -> Value<'a> {
    match (kind, value) {
        (ColumnType::Postgres(kind), Value::Blob(form)) => readable(kind, form, scratch),
        _ => value,
    }
}

/// The same with its bytes in `lent`, and as text if it is a decimal, a date or a time.
pub(super) fn lend<'a>(value: Value<'_>, lent: &'a mut Vec<Box<[u8]>>) -> Value<'a> {
    lent.push(match value {
        Value::Null => return Value::Null,
        Value::Unchanged => return Value::Unchanged,
        Value::Integer(number) => return Value::Integer(number),
        Value::Real(number) => return Value::Real(number),
        Value::Text(bytes) | Value::Blob(bytes) => bytes.into(),
        _ => value.to_string().into_bytes().into(),
    });
    let bytes = &lent[lent.len() - 1];
    match value {
        Value::Blob(_) => Value::Blob(bytes),
        _ => Value::Text(bytes),
    }
}

/// Sets a column to an exit's value. `None`: its type cannot hold that.
pub(super) fn store(
    kind: &ColumnType,
    value: Value<'_>,
    out: &mut Changes,
    row: Row,
    column: usize,
) -> Option<()> {
    let (mut buffer, mut scratch) = (Vec::new(), String::new());
    let form = match (kind, value) {
        (_, Value::Null | Value::Unchanged) | (ColumnType::Declared(_), _) => None,
        (ColumnType::Postgres(kind), _) if kind.is_binary() => {
            out.set(row, column, Value::Blob(&sent(kind.underlying(), value)?));
            return Some(());
        }
        (ColumnType::Chosen(form), _) => Some(*form),
        _ => Some(match Kind::of(kind) {
            Some(Kind::Decimal(size)) => Form::Decimal(size),
            kind => kind.map_or(Type::Text, Type::of_kind).form(),
        }),
    };
    let value = match form {
        Some(form) => store_exactly(Datum::of(value).ok()?, form, (&mut buffer, &mut scratch))?,
        None => value,
    };
    out.set(row, column, value);
    Some(())
}

/// PostgreSQL's send form of a value.
fn sent(kind: &PostgresType, value: Value<'_>) -> Option<Vec<u8>> {
    const JSONB_VERSION: &[u8] = &[1];
    match (kind.oid, &kind.kind, value) {
        (oid::JSONB, _, Value::Text(text)) => return Some([JSONB_VERSION, text].concat()),
        (_, TypeKind::Enum(_), Value::Text(text)) => return Some(text.to_vec()),
        _ => {}
    }
    // With its size, so that the server never rounds it.
    let sized = crate::map::expression::known_type(&kind.sql);
    let is_text = oid::is_text(kind.oid) || kind.name == "citext";
    let form = sized.or(is_text.then(|| Type::Text.form()))?;
    let buffers = (&mut Vec::new(), &mut String::new());
    Some(send_form(
        form,
        store_exactly(Datum::of(value).ok()?, form, buffers)?,
    ))
}
