//! Values in PostgreSQL's binary forms.

use std::fmt::Write;

use bytes::{Buf, BufMut};

use crate::schema::form::{Form, INFINITIES};
use crate::{Date, Time, Value};

/// Opens the stream of a binary COPY: a signature, no flags and no extension.
pub(super) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The length that stands for NULL.
const NULL: i32 = -1;
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;
/// From 1 March of the year 0 to PostgreSQL's epoch, 1 January 2000.
const EPOCH_DAYS: i64 = 730_425;
/// From the start of 1970 to the same.
const EPOCH_UNIX_DAYS: i64 = 10_957;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// What a `numeric` has for a sign, if it is not positive.
const NEGATIVE: u16 = 0x4000;
const SPECIAL_NUMERICS: [(u16, &str); 3] =
    [(0xC000, "NaN"), (0xD000, "Infinity"), (0xF000, "-Infinity")];

/// Appends the length of a value that [`Form::store`] gave, and then the value.
#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, form: Form, value: Value<'_>) {
    match (value, form) {
        (Value::Null | Value::Unchanged, _) => out.put_i32(NULL),
        (Value::Text(text), Form::Decimal(_)) => put_numeric(out, text, None),
        (Value::Text(text), Form::Uuid) => {
            let digits = text
                .iter()
                .filter_map(|&byte| char::from(byte).to_digit(16));
            put_bytes(
                out,
                &digits
                    .fold(0u128, |sum, digit| sum << 4 | u128::from(digit))
                    .to_be_bytes(),
            );
        }
        (Value::Text(infinity), Form::Date { .. }) => {
            let days = if infinity[0] == b'-' {
                i32::MIN
            } else {
                i32::MAX
            };
            put_bytes(out, &days.to_be_bytes());
        }
        (Value::Text(infinity), Form::Timestamp { .. } | Form::Instant { .. }) => {
            let count = if infinity[0] == b'-' {
                i64::MIN
            } else {
                i64::MAX
            };
            put_bytes(out, &count.to_be_bytes());
        }
        (Value::Text(bytes) | Value::Blob(bytes), _) => put_bytes(out, bytes),
        (Value::Integer(number), Form::Boolean) => put_bytes(out, &[number as u8]),
        (Value::Integer(number), Form::Integer { max, .. }) if max == i64::from(i16::MAX) => {
            put_bytes(out, &(number as i16).to_be_bytes());
        }
        (Value::Integer(number), Form::Integer { max, .. }) if max == i64::from(i32::MAX) => {
            put_bytes(out, &(number as i32).to_be_bytes());
        }
        (Value::Integer(number), _) => put_bytes(out, &number.to_be_bytes()),
        (Value::Real(real), Form::Real { single: true, .. }) => {
            put_bytes(out, &(real as f32).to_be_bytes())
        }
        (Value::Real(real), _) => put_bytes(out, &real.to_be_bytes()),
        (Value::Decimal(decimal), _) => {
            let mut digits = itoa::Buffer::new();
            put_numeric(
                out,
                digits.format(decimal.digits).as_bytes(),
                Some(decimal.scale.into()),
            );
        }
        (Value::Date(date), _) => put_bytes(out, &(days(date) as i32).to_be_bytes()),
        (Value::Time(time), _) => put_bytes(out, &time.microseconds().to_be_bytes()),
        (Value::Timestamp(date, time), _) => {
            put_bytes(
                out,
                &(days(date) * MICROSECONDS_A_DAY + time.microseconds()).to_be_bytes(),
            );
        }
    }
}

/// The same without its length.
pub(crate) fn send_form(form: Form, value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, form, value);
    out.split_off(size_of::<i32>())
}

#[inline(always)]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// `text` is digits after an optional minus. Without a `scale`, its point tells that.
fn put_numeric(out: &mut Vec<u8>, text: &[u8], scale: Option<usize>) {
    let special = SPECIAL_NUMERICS
        .iter()
        .find(|(_, name)| name.as_bytes() == text);
    let (sign, text) = match (special, text) {
        (Some(&(sign, _)), _) => (sign, &[][..]),
        (None, [b'-', rest @ ..]) => (NEGATIVE, rest),
        (None, _) => (0, text),
    };
    let after_point = || text.iter().rev().position(|&byte| byte == b'.');
    let scale = scale.or_else(after_point).unwrap_or(0);
    let digits = || text.iter().filter(|byte| byte.is_ascii_digit());
    // Groups of four digits are counted from the point.
    let padding = scale.next_multiple_of(4) - scale;
    let count = digits().count() + padding;
    let groups = count.div_ceil(4);
    out.put_i32(8 + 2 * groups as i32);
    out.put_u16(groups as u16);
    out.put_i16((groups as isize - 1 - scale.div_ceil(4) as isize) as i16);
    out.put_u16(sign);
    out.put_u16(scale as u16);
    let mut group = 0;
    for (left, digit) in (0..count)
        .rev()
        .zip(digits().chain(std::iter::repeat(&b'0')))
    {
        group = group * 10 + u16::from(digit - b'0');
        if left % 4 == 0 {
            out.put_u16(std::mem::take(&mut group));
        }
    }
}

/// Splits a value off what follows its length. The inner `None` is NULL.
#[inline(always)]
pub(super) fn next<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(rest.try_get_i32().ok()?) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A value as [`Form::store`] gives it. `None`: no source's value is stored so, as in the year 40000.
#[inline(always)]
pub(super) fn get<'a>(
    form: Form,
    mut bytes: &'a [u8],
    scratch: &'a mut [String; 2],
) -> Option<Value<'a>> {
    let [digits, scratch] = scratch;
    Some(match form {
        Form::Any | Form::Postgres | Form::Bytes { .. } => Value::Blob(bytes),
        Form::Text { padded: false, .. } => Value::Text(bytes),
        Form::Text { padded: true, .. } => {
            let blanks = bytes.iter().rev().take_while(|&&byte| byte == b' ').count();
            Value::Text(&bytes[..bytes.len() - blanks])
        }
        Form::Boolean | Form::Integer { .. } => {
            Value::Integer(bytes.try_get_int(bytes.len().min(8)).ok()?)
        }
        Form::Real { single: true, .. } => Value::Real(bytes.try_get_f32().ok()?.into()),
        Form::Real { single: false, .. } => Value::Real(bytes.try_get_f64().ok()?),
        Form::Decimal(_) => {
            spell_numeric(bytes, digits)?;
            form.store(Value::Text(digits.as_bytes()), scratch)?
        }
        Form::Uuid => form.store(Value::Blob(bytes), scratch)?,
        Form::Date { .. } | Form::Timestamp { .. } | Form::Instant { .. }
            if infinity(bytes).is_some() =>
        {
            Value::Text(INFINITIES[infinity(bytes)?])
        }
        Form::Date { .. } => Value::Date(date(bytes.try_get_i32().ok()?.into())?),
        Form::Time { .. } => Value::Time(time(bytes.try_get_i64().ok()?)?),
        Form::Timestamp { .. } | Form::Instant { .. } => {
            let count = bytes.try_get_i64().ok()?;
            let day = date(count.div_euclid(MICROSECONDS_A_DAY))?;
            Value::Timestamp(day, time(count.rem_euclid(MICROSECONDS_A_DAY))?)
        }
    })
}

/// Which of the [`INFINITIES`] a date or a timestamp is: the least number, or the greatest.
#[inline]
fn infinity(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [0x80, rest @ ..] if rest.iter().all(|&byte| byte == 0) => Some(0),
        [0x7f, rest @ ..] if rest.iter().all(|&byte| byte == 0xff) => Some(1),
        _ => None,
    }
}

fn spell_numeric(mut bytes: &[u8], out: &mut String) -> Option<()> {
    out.clear();
    let mut word = || bytes.try_get_u16().ok();
    let (_, weight, sign, scale) = (
        word()?,
        isize::from(word()? as i16),
        word()?,
        usize::from(word()?),
    );
    if let Some((_, name)) = SPECIAL_NUMERICS.iter().find(|special| special.0 == sign) {
        return out.write_str(name).ok();
    }
    let group = |power: isize| {
        let at = usize::try_from(weight - power).ok();
        at.and_then(|at| bytes.get(2 * at..)?.first_chunk())
            .map_or(0, |pair| u16::from_be_bytes(*pair))
    };
    let push = |out: &mut String, power| {
        let group = group(power);
        out.extend([1000, 100, 10, 1].map(|unit| char::from(b'0' + (group / unit % 10) as u8)));
    };
    out.push_str(if sign == NEGATIVE { "-" } else { "" });
    out.push_str(itoa::Buffer::new().format(group(weight.max(0))));
    (0..weight).rev().for_each(|power| push(out, power));
    if scale > 0 {
        out.push('.');
        let end = out.len() + scale;
        (1..=scale.div_ceil(4) as isize).for_each(|place| push(out, -place));
        out.truncate(end);
    }
    Some(())
}

fn days(date: Date) -> i64 {
    date.unix_days() - EPOCH_UNIX_DAYS
}

/// Years are taken to begin in March, so that a leap day comes last.
fn date(days_since_epoch: i64) -> Option<Date> {
    let days = days_since_epoch + EPOCH_DAYS;
    let (cycle, day) = (
        days.div_euclid(DAYS_IN_400_YEARS),
        days.rem_euclid(DAYS_IN_400_YEARS),
    );
    let year = (day - day / 1460 + day / 36_524 - day / (DAYS_IN_400_YEARS - 1)) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    Some(Date {
        year: (400 * cycle + year + month / 10).try_into().ok()?,
        month: ((month + 2) % 12 + 1) as u8,
        day: (day - (153 * month + 2) / 5 + 1) as u8,
    })
}

fn time(microseconds: i64) -> Option<Time> {
    let seconds = microseconds / 1_000_000;
    (0..MICROSECONDS_A_DAY)
        .contains(&microseconds)
        .then_some(Time {
            hour: (seconds / 3600) as u8,
            minute: (seconds / 60 % 60) as u8,
            second: (seconds % 60) as u8,
            microsecond: (microseconds % 1_000_000) as u32,
        })
}
