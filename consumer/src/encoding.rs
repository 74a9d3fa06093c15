//! Values as bytes that are equal only for identical values, and the hashes of those bytes.

use std::hash::{BuildHasher, RandomState};

use bytes::{Buf, BufMut};
use siphasher::sip128::SipHasher13;

use crate::{Date, Decimal, Time, Value};

const NULL: u8 = 0;
const UNCHANGED: u8 = 1;
const INTEGER: u8 = 2;
const REAL: u8 = 3;
const SHORT_TEXT: u8 = 4;
const TEXT: u8 = 5;
const BLOB: u8 = 6;
const DECIMAL: u8 = 7;
const DATE: u8 = 8;
const TIME: u8 = 9;
const TIMESTAMP: u8 = 10;
/// Comes before a value that the target's column cannot hold, which therefore equals none there.
pub(crate) const MISFIT: u8 = 11;
/// Comes before a hash that stands for a value. Such bytes are never decoded.
pub(crate) const ABRIDGED: u8 = 12;

/// Appends a value. Integers sort as their bytes do, so that keys are listed in their order.
#[inline(always)]
pub(crate) fn encode(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Unchanged => out.push(UNCHANGED),
        Value::Integer(number) => put_word(INTEGER, (number ^ i64::MIN).cast_unsigned(), out),
        Value::Real(number) => put_word(REAL, number.to_bits(), out),
        Value::Text(text) => {
            match u8::try_from(text.len()) {
                Ok(length) => out.extend_from_slice(&[SHORT_TEXT, length]),
                Err(_) => put_word(TEXT, text.len() as u64, out),
            }
            out.extend_from_slice(text);
        }
        Value::Blob(bytes) => {
            put_word(BLOB, bytes.len() as u64, out);
            out.extend_from_slice(bytes);
        }
        Value::Decimal(Decimal { digits, scale }) => {
            out.extend_from_slice(&[DECIMAL, scale]);
            out.put_i128(digits);
        }
        Value::Date(date) => put_word(DATE, date_word(date), out),
        Value::Time(time) => put_word(TIME, time_word(time), out),
        Value::Timestamp(date, time) => {
            put_word(TIMESTAMP, date_word(date), out);
            out.put_u64(time_word(time));
        }
    }
}

/// The values that [`encode`] wrote, each with its bytes.
pub(crate) fn decode(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    std::iter::from_fn(move || {
        let all = rest;
        let value = take_value(&mut rest)?;
        Some((&all[..all.len() - rest.len()], value))
    })
}

fn take_value<'a>(rest: &mut &'a [u8]) -> Option<Value<'a>> {
    let take = |length: u64, rest: &mut &'a [u8]| rest.split_off(..length as usize);
    Some(match *rest.split_off_first()? {
        NULL => Value::Null,
        UNCHANGED => Value::Unchanged,
        INTEGER => Value::Integer(rest.get_i64() ^ i64::MIN),
        REAL => Value::Real(rest.get_f64()),
        SHORT_TEXT => Value::Text(take(rest.get_u8().into(), rest)?),
        TEXT => Value::Text(take(rest.get_u64(), rest)?),
        BLOB => Value::Blob(take(rest.get_u64(), rest)?),
        DECIMAL => Value::Decimal(Decimal {
            scale: rest.get_u8(),
            digits: rest.get_i128(),
        }),
        DATE => Value::Date(date_of(rest.get_u64())),
        TIME => Value::Time(time_of(rest.get_u64())),
        TIMESTAMP => Value::Timestamp(date_of(rest.get_u64()), time_of(rest.get_u64())),
        _ => take_value(rest)?,
    })
}

#[inline(always)]
fn put_word(tag: u8, word: u64, out: &mut Vec<u8>) {
    let mut bytes = [tag; 9];
    bytes[1..].copy_from_slice(&word.to_be_bytes());
    out.extend_from_slice(&bytes);
}

fn date_word(Date { year, month, day }: Date) -> u64 {
    let [high, low] = year.to_be_bytes();
    u64::from_be_bytes([0, 0, 0, 0, high, low, month, day])
}

fn date_of(word: u64) -> Date {
    let [.., high, low, month, day] = word.to_be_bytes();
    let year = i16::from_be_bytes([high, low]);
    Date { year, month, day }
}

fn time_word(time: Time) -> u64 {
    let clock = u64::from_be_bytes([0, time.hour, time.minute, time.second, 0, 0, 0, 0]);
    clock | u64::from(time.microsecond)
}

fn time_of(word: u64) -> Time {
    let [_, hour, minute, second, ..] = word.to_be_bytes();
    Time {
        hour,
        minute,
        second,
        microsecond: word as u32,
    }
}

/// Hash functions that are chosen at random, so that no data can be made to collide.
#[derive(Clone)]
pub(crate) struct Hashes {
    strong: SipHasher13,
    fast: foldhash::quality::RandomState,
}

impl Hashes {
    pub fn new() -> Self {
        // The standard library keys this with the system's randomness.
        let random = RandomState::new();
        Self {
            strong: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            fast: Default::default(),
        }
    }

    /// Stands for the bytes. Sums of such hashes stand for rows in any order.
    #[inline]
    pub fn strong(&self, bytes: &[u8]) -> u128 {
        self.strong.hash(bytes).as_u128()
    }

    /// Only spreads keys over buckets.
    #[inline]
    pub fn spread(&self, bytes: &[u8]) -> u32 {
        self.fast.hash_one(bytes) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_look_alike_have_other_bytes_and_come_back() {
        let date = date_of(0xfffe_0c1f);
        let time = time_of(0x17_3b3b_000f_423f);
        let decimal = |digits, scale| Value::Decimal(Decimal { digits, scale });
        let values = [
            Value::Null,
            Value::Integer(0),
            Value::Integer(i64::MIN),
            Value::Real(0.0),
            Value::Real(-0.0),
            Value::Text(b""),
            Value::Blob(b""),
            Value::Text(&[b'a'; 255]),
            Value::Text(&[b'a'; 256]),
            decimal(-10, 1),
            decimal(-100, 2),
            Value::Date(date),
            Value::Time(time),
            Value::Timestamp(date, time),
        ];
        assert_eq!(values[13].to_string(), "-0002-12-31 23:59:59.999999");
        let mut bytes = Vec::new();
        values.iter().for_each(|&value| encode(value, &mut bytes));
        let (mut cells, decoded): (Vec<_>, Vec<_>) = decode(&bytes).unzip();
        assert_eq!(format!("{decoded:?}"), format!("{values:?}"));
        cells.sort();
        cells.dedup();
        assert_eq!(cells.len(), values.len());
    }
}
