//! Puts encoded rows in the order of their keys, in flat memory.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::Sign;

use crate::decode::postgres::{oid, readable};
use crate::encoding::{decode, encode};
use crate::schema::form::Kind;
use crate::spool::Sorter;
use crate::{Changes, ColumnType, Result, Schema, Value};

/// A sorter orders by so many bytes. It is stable, so a longer key takes a pass for each such part.
const PASS_BYTES: usize = size_of::<u128>();
/// Keys that agree in so many bytes come in any order.
const MOST_BYTES: usize = 256;

pub(super) struct ByKey<'a> {
    schema: &'a Schema,
    rows: Sorter,
    /// The most bytes by which any row is ordered.
    longest: usize,
}

impl<'a> ByKey<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            rows: Sorter::default(),
            longest: 0,
        }
    }

    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        self.longest = self.longest.max(order_of(self.schema, row).len());
        self.rows.push(0, &[row])
    }

    pub fn drain(mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for start in (0..self.longest.min(MOST_BYTES)).step_by(PASS_BYTES).rev() {
            std::mem::take(&mut self.rows).drain(|_, row| {
                let mut order = order_of(self.schema, row);
                order.resize(start + PASS_BYTES, 0);
                let part = order.last_chunk().expect("resized above");
                self.rows.push(u128::from_be_bytes(*part), &[row])
            })?;
        }
        self.rows.drain(|_, row| visit(row))
    }
}

/// Bytes that order as a row's key does.
fn order_of(schema: &Schema, row: &[u8]) -> Vec<u8> {
    let (values, mut bytes) = (Vec::from_iter(decode(row)), Vec::new());
    for &column in &schema.key {
        let (mut scratch, kind) = (Changes::default(), &schema.columns[column].kind);
        let (value, is_decimal) = match (kind, values[column].1) {
            (ColumnType::Postgres(kind), Value::Blob(form)) => (
                readable(kind, form, &mut scratch),
                kind.underlying().oid == oid::NUMERIC,
            ),
            (_, value) => (
                value,
                matches!(Kind::of(kind), Some(Kind::Decimal(_)))
                    || schema.columns[column].source_type == Some(oid::NUMERIC),
            ),
        };
        // Decimals come with any scale, and as text.
        let digits = match value {
            Value::Text(text) if is_decimal => Some(String::from_utf8_lossy(text).into_owned()),
            _ => is_decimal.then(|| value.to_string()),
        };
        match (digits, value) {
            (Some(digits), _) => bytes.extend(order_of_decimal(&digits)),
            (_, Value::Text(text) | Value::Blob(text)) => bytes.extend(text.iter().chain([&0])),
            (_, Value::Real(number)) => bytes.extend(order_of_float(number)),
            _ => encode(value, &mut bytes),
        }
    }
    bytes
}

/// Its sign, its magnitude and its digits. NaN, like any other text, comes after all numbers.
fn order_of_decimal(text: &str) -> Vec<u8> {
    let Ok(number) = text.parse::<BigDecimal>() else {
        let class = if text == "-Infinity" { 0 } else { 4 };
        return [&[class], text.as_bytes(), &[0]].concat();
    };
    let (digits, scale) = number.normalized().into_bigint_and_scale();
    let (class, flip) = match digits.sign() {
        Sign::Minus => (1, u8::MAX),
        Sign::NoSign => (2, 0),
        Sign::Plus => (3, 0),
    };
    let digits = digits.magnitude().to_string();
    let magnitude = order_of_float(digits.len() as f64 - scale as f64);
    let bytes = magnitude.into_iter().chain(digits.bytes()).chain([0]);
    Vec::from_iter([class].into_iter().chain(bytes.map(|byte| byte ^ flip)))
}

fn order_of_float(number: f64) -> [u8; 8] {
    let flipped = if number.is_sign_negative() {
        u64::MAX
    } else {
        1 << 63
    };
    (number.to_bits() ^ flipped).to_be_bytes()
}
