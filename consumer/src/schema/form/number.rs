//! Numbers, from one type to another without loss.

use super::spelling;
use crate::{Decimal, Value};

/// Below this every whole number is a float, and is spelt the same as one.
const EXACT_IN_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// So many digits always fit a [`Decimal`].
const DECIMAL_DIGITS: usize = 38;
/// PostgreSQL's limits for a `numeric` without a size, before and after the point.
const UNSIZED_DIGITS: (usize, usize) = (131_072, 16_383);

pub(super) fn integer(value: Value<'_>, min: i64, max: i64) -> Option<Value<'static>> {
    let number = match value {
        Value::Integer(number) => number,
        Value::Real(real) if real.abs() < EXACT_IN_FLOAT => {
            Some(real as i64).filter(|&number| (number as f64).to_bits() == real.to_bits())?
        }
        Value::Decimal(Decimal { digits, scale: 0 }) => digits.try_into().ok()?,
        _ => return None,
    };
    (min..=max)
        .contains(&number)
        .then_some(Value::Integer(number))
}

pub(super) fn real(value: Value<'_>, single: bool, special: bool) -> Option<Value<'static>> {
    let real = match value {
        Value::Real(real) => real,
        Value::Integer(number) => {
            Some(number as f64).filter(|&real| real as i128 == number.into())?
        }
        _ => return None,
    };
    let is_special = !real.is_finite() || real == 0.0 && real.is_sign_negative();
    let fits = !single || f64::from(real as f32).to_bits() == real.to_bits();
    (fits && (special || !is_special)).then_some(Value::Real(real))
}

/// Gives a [`Value::Decimal`], or plain digits as text where there are too many for that.
///
/// A float counts as the shortest decimal that names it: 0.99, which is what was typed.
pub(super) fn decimal<'a>(
    value: Value<'a>,
    size: Option<(u16, u16)>,
    scratch: &'a mut String,
) -> Option<Value<'a>> {
    let plain = match value {
        Value::Integer(number) => Some(Decimal {
            digits: number.into(),
            scale: 0,
        }),
        Value::Decimal(decimal) => Some(decimal),
        Value::Real(_) | Value::Text(_) => None,
        _ => return None,
    };
    if let Some(plain) = plain {
        let (precision, scale) = size.unwrap_or((u16::MAX, plain.scale.into()));
        let limit = 10u128.pow(precision.min(DECIMAL_DIGITS as u16).into());
        let is_small = usize::from(scale) <= DECIMAL_DIGITS && plain.digits.unsigned_abs() < limit;
        if scale == u16::from(plain.scale) && is_small {
            return Some(Value::Decimal(plain));
        }
    }
    if let Value::Text(text) = value {
        scratch.clear();
        scratch.push_str(str::from_utf8(text).ok()?);
    } else {
        spelling(value, scratch);
    }
    match &**scratch {
        "NaN" | "Infinity" | "-Infinity" => {
            size.is_none().then_some(Value::Text(scratch.as_bytes()))
        }
        _ => rescale(scratch, size),
    }
}

/// Takes only digits as a server writes them, so that other text such as "007" keeps its spelling.
fn rescale(text: &mut String, size: Option<(u16, u16)>) -> Option<Value<'_>> {
    let negative = text.starts_with('-');
    let unsigned = &text[usize::from(negative)..];
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let is_plain = digits().all(|byte| byte.is_ascii_digit())
        && (whole == "0" || whole.starts_with(|first| first != '0'))
        && !unsigned.ends_with('.')
        && (!negative || digits().any(|digit| digit != b'0'));
    let whole_digits = whole.trim_start_matches('0').len();
    let (most_whole, scale) = match size {
        Some((precision, scale)) => (precision.checked_sub(scale)?.into(), scale.into()),
        None => (UNSIZED_DIGITS.0, fraction.len().min(UNSIZED_DIGITS.1)),
    };
    if !is_plain || whole_digits > most_whole || fraction.trim_end_matches('0').len() > scale {
        return None;
    }
    if whole_digits + scale <= DECIMAL_DIGITS {
        let kept = digits()
            .chain(std::iter::repeat(b'0'))
            .take(whole.len() + scale);
        let digits = kept.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        let digits = if negative { -digits } else { digits };
        return Some(Value::Decimal(Decimal {
            digits,
            scale: scale as u8,
        }));
    }
    let point = usize::from(negative) + whole.len();
    if text.len() == point {
        text.push('.');
    }
    text.extend(std::iter::repeat_n('0', scale));
    text.truncate(if scale == 0 { point } else { point + 1 + scale });
    Some(Value::Text(text.as_bytes()))
}
