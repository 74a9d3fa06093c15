//! Arithmetic. Decimals are exact, and have the scales that PostgreSQL gives them.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::datum::{Datum, Fault, Outcome};
use crate::Decimal;

/// So many digits fit a [`Decimal`].
const SMALL_DIGITS: u32 = 38;
/// PostgreSQL's limits, before and after the point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;
/// A quotient has at least so many digits that count, and at most so many after the point.
const QUOTIENT_DIGITS: i64 = 16;
const MAX_QUOTIENT_SCALE: i64 = 1000;
/// No two decimals of fewer digits than this has are the same float.
const DISTINCT_AS_FLOATS: f64 = 1e15;

const POWERS: [i128; SMALL_DIGITS as usize + 1] = {
    let (mut powers, mut exponent) = ([1; SMALL_DIGITS as usize + 1], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

pub const OUT_OF_RANGE: Fault = Fault::Invalid("a number is out of range");
pub const NO_NUMBER: Fault = Fault::Invalid("a value is not a number");
const BY_ZERO: Fault = Fault::Invalid("it divides by zero");

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Concatenate,
}

/// Applies any operator but [`Operator::Concatenate`] to two numbers.
#[inline]
pub fn apply(operator: Operator, a: &Datum<'_>, b: &Datum<'_>) -> Outcome<Datum<'static>> {
    match (a, b) {
        (&Datum::Integer(a), &Datum::Integer(b)) => integers(operator, a, b).map(Datum::Integer),
        (Datum::Real(_), _) | (_, Datum::Real(_)) => {
            reals(operator, real(a)?, real(b)?).map(Datum::Real)
        }
        _ => match (small(a).zip(small(b))).and_then(|(a, b)| small_decimals(operator, a, b)) {
            Some(result) => Ok(Datum::Decimal(result)),
            None => big_decimals(operator, &big(a)?, &big(b)?),
        },
    }
}

#[inline]
fn integers(operator: Operator, a: i64, b: i64) -> Outcome<i64> {
    let result = match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        _ if b == 0 => return Err(BY_ZERO),
        Operator::Divide => a.checked_div(b),
        _ => Some(a.wrapping_rem(b)),
    };
    result.ok_or(OUT_OF_RANGE)
}

fn reals(operator: Operator, a: f64, b: f64) -> Outcome<f64> {
    let result = match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        _ if b == 0.0 && !a.is_nan() => return Err(BY_ZERO),
        Operator::Divide => a / b,
        _ => a % b,
    };
    let overflows = result.is_infinite() && a.is_finite() && b.is_finite();
    (!overflows).then_some(result).ok_or(OUT_OF_RANGE)
}

/// `None` leaves it to [`big_decimals`].
#[inline]
fn small_decimals(operator: Operator, a: Decimal, b: Decimal) -> Option<Decimal> {
    let (digits, scale) = match operator {
        Operator::Multiply => (product(a.digits, b.digits)?, a.scale.checked_add(b.scale)?),
        Operator::Divide => {
            let [lead_a, lead_b] = [a, b].map(|it| {
                let mut buffer = itoa::Buffer::new();
                leading_group(buffer.format(it.digits.unsigned_abs()), it.scale.into())
            });
            let scale = quotient_scale(lead_a, lead_b, a.scale.max(b.scale).into());
            let scale = u8::try_from(scale).ok()?;
            let dividend = digits_at(a, scale.checked_add(b.scale)?)?;
            let quotient = dividend.checked_div(b.digits)?;
            let rounds_up = 2 * (dividend % b.digits).unsigned_abs() >= b.digits.unsigned_abs();
            let away = dividend.signum() * b.digits.signum();
            (quotient.checked_add(away * i128::from(rounds_up))?, scale)
        }
        _ => {
            let scale = a.scale.max(b.scale);
            let (a, b) = (digits_at(a, scale)?, digits_at(b, scale)?);
            let digits = match operator {
                Operator::Add => a.checked_add(b),
                Operator::Subtract => a.checked_sub(b),
                _ => a.checked_rem(b),
            };
            (digits?, scale)
        }
    };
    fitting(digits, scale)
}

#[inline]
fn fitting(digits: i128, scale: u8) -> Option<Decimal> {
    let most = POWERS[SMALL_DIGITS as usize].unsigned_abs();
    (digits.unsigned_abs() < most && u32::from(scale) <= SMALL_DIGITS)
        .then_some(Decimal { digits, scale })
}

/// Most factors are short, and their product needs no check.
#[inline]
fn product(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

#[inline]
fn digits_at(number: Decimal, scale: u8) -> Option<i128> {
    let power = POWERS.get(usize::from(scale.checked_sub(number.scale)?))?;
    product(number.digits, *power)
}

#[cold]
fn big_decimals(operator: Operator, a: &BigDecimal, b: &BigDecimal) -> Outcome<Datum<'static>> {
    let ((digits_a, scale_a), (digits_b, scale_b)) =
        (a.as_bigint_and_scale(), b.as_bigint_and_scale());
    let at = |number: &BigDecimal, scale| number.with_scale(scale).into_bigint_and_exponent().0;
    let scale = scale_a.max(scale_b);
    let (digits, scale) = match operator {
        Operator::Add => (at(a, scale) + at(b, scale), scale),
        Operator::Subtract => (at(a, scale) - at(b, scale), scale),
        Operator::Multiply => (&*digits_a * &*digits_b, scale_a + scale_b),
        _ if b.is_zero() => return Err(BY_ZERO),
        Operator::Divide => {
            let lead =
                |digits: &BigInt, scale| leading_group(&digits.magnitude().to_string(), scale);
            let scale = quotient_scale(lead(&digits_a, scale_a), lead(&digits_b, scale_b), scale);
            // One digit more decides the rounding.
            let longer = BigDecimal::new(at(a, scale + 1 + scale_b) / &*digits_b, scale + 1);
            return decimal(longer.with_scale_round(scale, RoundingMode::HalfUp));
        }
        _ => (at(a, scale) % at(b, scale), scale),
    };
    decimal(BigDecimal::new(digits, scale))
}

/// The power of 10,000 that a number's first group of four digits counts, and that group.
fn leading_group(digits: &str, scale: i64) -> (i64, u32) {
    if digits == "0" {
        return (0, 0);
    }
    let exponent = digits.len() as i64 - 1 - scale;
    let padded = digits.bytes().chain(std::iter::repeat(b'0'));
    let group = padded.take(exponent.rem_euclid(4) as usize + 1);
    let group = group.fold(0, |sum, digit| 10 * sum + u32::from(digit - b'0'));
    (exponent.div_euclid(4), group)
}

/// As PostgreSQL chooses it, from an estimate of the quotient's size.
fn quotient_scale(dividend: (i64, u32), divisor: (i64, u32), least: i64) -> i64 {
    let power = dividend.0 - divisor.0 - i64::from(dividend.1 <= divisor.1);
    (QUOTIENT_DIGITS - 4 * power)
        .max(least)
        .min(MAX_QUOTIENT_SCALE)
}

#[inline]
fn small(datum: &Datum<'_>) -> Option<Decimal> {
    let digits = match *datum {
        Datum::Decimal(number) => return Some(number),
        Datum::Integer(number) => number.into(),
        Datum::Boolean(truth) => truth.into(),
        _ => return None,
    };
    Some(Decimal { digits, scale: 0 })
}

pub fn big(datum: &Datum<'_>) -> Outcome<BigDecimal> {
    match (datum, small(datum)) {
        (Datum::Big(number), _) => Ok(BigDecimal::clone(number)),
        (_, Some(Decimal { digits, scale })) => Ok(BigDecimal::new(digits.into(), scale.into())),
        _ => Err(NO_NUMBER),
    }
}

/// The same number in the smaller form, if that holds it.
fn decimal(number: BigDecimal) -> Outcome<Datum<'static>> {
    let scale = number.fractional_digit_count();
    if scale > MAX_SCALE || (number.digits() as i64).saturating_sub(scale) > MAX_WHOLE_DIGITS {
        return Err(OUT_OF_RANGE);
    }
    let number = number.with_scale(scale.max(0));
    let (digits, scale) = number.as_bigint_and_scale();
    let small = digits.to_i128().zip(u8::try_from(scale).ok());
    Ok(
        match small.and_then(|(digits, scale)| fitting(digits, scale)) {
            Some(number) => Datum::Decimal(number),
            None => Datum::Big(Box::new(number)),
        },
    )
}

/// The nearest float.
pub fn real(datum: &Datum<'_>) -> Outcome<f64> {
    match (datum, small(datum)) {
        (&Datum::Real(number), _) => Ok(number),
        (&Datum::Integer(number), _) => Ok(number as f64),
        // Both are exact as floats, so their quotient is rounded once.
        (_, Some(Decimal { digits, scale })) if digits.unsigned_abs() < 1 << 53 && scale <= 22 => {
            Ok(digits as i64 as f64 / POWERS[usize::from(scale)] as f64)
        }
        _ => {
            let number = big(datum)?.to_plain_string().parse::<f64>();
            number.ok().filter(|it| it.is_finite()).ok_or(OUT_OF_RANGE)
        }
    }
}

/// A number as a decimal. A float counts as the shortest decimal that names it.
#[inline]
pub fn exact(datum: Datum<'_>) -> Outcome<Datum<'static>> {
    let real = match datum {
        Datum::Real(real) if real.is_finite() => real,
        Datum::Real(_) | Datum::Big(_) => return Ok(datum.into_owned()),
        _ => return small(&datum).map(Datum::Decimal).ok_or(NO_NUMBER),
    };
    for (scale, power) in (0..).zip([1.0, 10.0, 100.0, 1e3, 1e4]) {
        let digits = (real * power + 0.5f64.copysign(real)) as i64;
        if (digits as f64).abs() < DISTINCT_AS_FLOATS && digits as f64 / power == real {
            let digits = digits.into();
            return Ok(Datum::Decimal(Decimal { digits, scale }));
        }
    }
    read(real.to_string().as_bytes())
}

/// A decimal as SQL writes it, or NaN or an infinity.
pub fn read(text: &[u8]) -> Outcome<Datum<'static>> {
    let text = str::from_utf8(text.trim_ascii()).map_err(|_| NO_NUMBER)?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (count, mut digits) = (
        whole.len() + fraction.len(),
        whole.bytes().chain(fraction.bytes()),
    );
    if count == 0 || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return text.parse().map(Datum::Real).map_err(|_| NO_NUMBER);
    }
    let exponent: i32 = exponent.parse().map_err(|_| NO_NUMBER)?;
    if exponent == 0 && count <= SMALL_DIGITS as usize {
        let sum = (&mut digits).fold(0, |sum, digit| 10 * sum + i128::from(digit - b'0'));
        return Ok(Datum::Decimal(Decimal {
            digits: if text.starts_with('-') { -sum } else { sum },
            scale: fraction.len() as u8,
        }));
    }
    if count as i64 > MAX_WHOLE_DIGITS + MAX_SCALE {
        return Err(OUT_OF_RANGE);
    }
    decimal(text.parse().map_err(|_| NO_NUMBER)?)
}

/// NaN equals itself, and comes after all other numbers.
#[inline]
pub fn compare(a: &Datum<'_>, b: &Datum<'_>) -> Outcome<Ordering> {
    if let (Some(a), Some(b)) = (small(a), small(b))
        && let scale = a.scale.max(b.scale)
        && let (Some(a), Some(b)) = (digits_at(a, scale), digits_at(b, scale))
    {
        return Ok(a.cmp(&b));
    }
    if !matches!(a, Datum::Real(_)) && !matches!(b, Datum::Real(_)) {
        return Ok(big(a)?.cmp(&big(b)?));
    }
    let (a, b) = (real(a)?, real(b)?);
    Ok(a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())))
}

pub fn negate(datum: &Datum<'_>) -> Outcome<Datum<'static>> {
    match datum {
        Datum::Real(number) => Ok(Datum::Real(-number)),
        _ => apply(Operator::Subtract, &Datum::Integer(0), datum),
    }
}

pub fn absolute(datum: &Datum<'_>) -> Outcome<Datum<'static>> {
    match datum {
        Datum::Real(number) => Ok(Datum::Real(number.abs())),
        _ if compare(datum, &Datum::Integer(0))?.is_lt() => negate(datum),
        _ => Ok(datum.clone().into_owned()),
    }
}

pub fn sign(datum: &Datum<'_>) -> Outcome<Datum<'static>> {
    match *datum {
        Datum::Integer(number) => Ok(Datum::Integer(number.signum())),
        Datum::Real(0.0) => Ok(Datum::Real(0.0)),
        Datum::Real(number) => Ok(Datum::Real(number.signum())),
        _ => decimal(big(datum)?.signum().with_scale(0)),
    }
}

/// Without `places`, a float stays one, and its halves go to the even side.
pub fn round(
    datum: &Datum<'_>,
    places: Option<i64>,
    mode: RoundingMode,
) -> Outcome<Datum<'static>> {
    let exact = match (datum, places) {
        (&Datum::Integer(number), None) => return Ok(Datum::Integer(number)),
        (&Datum::Real(number), _) if places.is_none() || !number.is_finite() => {
            return Ok(Datum::Real(match mode {
                RoundingMode::Ceiling => number.ceil(),
                RoundingMode::Floor => number.floor(),
                RoundingMode::Down => number.trunc(),
                _ => number.round_ties_even(),
            }));
        }
        _ => exact(datum.borrowed())?,
    };
    let places = places.unwrap_or(0).clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE);
    match small(&exact).and_then(|number| round_small(number, places, mode)) {
        Some(rounded) => Ok(Datum::Decimal(rounded)),
        None => decimal(big(&exact)?.with_scale_round(places, mode)),
    }
}

fn round_small(number: Decimal, places: i64, mode: RoundingMode) -> Option<Decimal> {
    let scale = u8::try_from(places).ok()?;
    let Some(dropped) = number.scale.checked_sub(scale) else {
        return fitting(digits_at(number, scale)?, scale);
    };
    let unit = *POWERS.get(usize::from(dropped))?;
    let rest = number.digits % unit;
    let goes_away = match mode {
        RoundingMode::Ceiling => rest > 0,
        RoundingMode::Floor => rest < 0,
        RoundingMode::Down => false,
        _ => 2 * rest.unsigned_abs() >= unit.unsigned_abs(),
    };
    let digits = number.digits / unit + rest.signum() * i128::from(goes_away);
    fitting(digits, scale)
}

/// The nearest integer.
pub fn integer(datum: &Datum<'_>) -> Outcome<i64> {
    let whole = match round(datum, None, RoundingMode::HalfUp)? {
        Datum::Integer(number) => Some(number),
        Datum::Real(number) => number.to_i64(),
        Datum::Decimal(number) => number.digits.try_into().ok(),
        _ => None,
    };
    whole.ok_or(OUT_OF_RANGE)
}
