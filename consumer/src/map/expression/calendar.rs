//! Dates and times. A moment is its timestamp in UTC.

use std::cmp::Ordering;

use jiff::{SignedDuration, civil};

use super::datum::{Datum, Fault, Outcome, Type};
use super::number::Operator;
use crate::schema::form::INFINITIES;
use crate::value::date_and_time;
use crate::{Date, Decimal, Time, Value};

pub const NO_DATE: Fault = Fault::Invalid("a value is not a date or a time of the years 1 to 9999");
const MIDNIGHT: Time = Time {
    hour: 0,
    minute: 0,
    second: 0,
    microsecond: 0,
};
const UNIX_EPOCH: civil::DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);

/// What `extract` and `date_trunc` take.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Field {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    Epoch,
}

impl Field {
    pub const NAMES: [(&str, Self); 12] = [
        ("year", Self::Year),
        ("quarter", Self::Quarter),
        ("month", Self::Month),
        ("week", Self::Week),
        ("day", Self::Day),
        ("hour", Self::Hour),
        ("minute", Self::Minute),
        ("second", Self::Second),
        ("dow", Self::DayOfWeek),
        ("isodow", Self::IsoDayOfWeek),
        ("doy", Self::DayOfYear),
        ("epoch", Self::Epoch),
    ];

    pub fn is_of_the_clock(self) -> bool {
        matches!(self, Self::Hour | Self::Minute | Self::Second)
    }
}

/// A date, a time or a timestamp, whichever the text spells. An offset takes it to UTC.
pub fn read(text: &[u8]) -> Option<Datum<'static>> {
    let plain = |kind: Type, text| {
        let mut scratch = String::new();
        let value = kind.form().store(Value::Text(text), &mut scratch)?;
        Datum::of(value).ok().map(Datum::into_owned)
    };
    let text = text.trim_ascii();
    if let Some(infinity) = infinity(&Datum::Text(text.into())) {
        return Some(infinity);
    }
    let mut kinds = [Type::Date, Type::Instant, Type::Time].into_iter();
    kinds.find_map(|kind| plain(kind, text)).or_else(|| {
        let (local, offset) = text.split_at(text.iter().rposition(|b| b"+-".contains(b))?);
        let minutes = match offset[1..] {
            [h, hh] => minutes([h, hh, b'0', b'0']),
            [h, hh, m, mm] | [h, hh, b':', m, mm] => minutes([h, hh, m, mm]),
            _ => None,
        }?;
        let east = SignedDuration::from_mins(if offset[0] == b'+' { minutes } else { -minutes });
        let local = civil(&plain(Type::Timestamp, local.trim_ascii_end())?).ok()?;
        timestamp(local.checked_sub(east).ok()?).ok()
    })
}

/// The same, if it is one of PostgreSQL's two infinite dates. They are kept as their text.
pub fn infinity(datum: &Datum<'_>) -> Option<Datum<'static>> {
    let Datum::Text(text) = datum else {
        return None;
    };
    let found = INFINITIES.iter().find(|it| text.eq_ignore_ascii_case(it));
    found.map(|&it| Datum::Text(it.into()))
}

fn minutes(digits: [u8; 4]) -> Option<i64> {
    let [h, hh, m, mm] = digits.map(|digit| char::from(digit).to_digit(10));
    Some((600 * h? + 60 * hh? + 10 * m? + mm?).into())
}

pub fn parts(datum: &Datum<'_>) -> Outcome<(Date, Time)> {
    match *datum {
        Datum::Date(date) => Ok((date, MIDNIGHT)),
        Datum::Timestamp(date, time) => Ok((date, time)),
        _ => Err(NO_DATE),
    }
}

fn civil(datum: &Datum<'_>) -> Outcome<civil::DateTime> {
    let (date, time) = parts(datum)?;
    let date = civil::Date::new(date.year, date.month as i8, date.day as i8);
    Ok(date.map_err(|_| NO_DATE)?.at(
        time.hour as i8,
        time.minute as i8,
        time.second as i8,
        1000 * time.microsecond as i32,
    ))
}

fn timestamp(moment: civil::DateTime) -> Outcome<Datum<'static>> {
    let (date, time) = date_and_time(moment);
    (date.year >= 1)
        .then_some(Datum::Timestamp(date, time))
        .ok_or(NO_DATE)
}

pub fn compare(a: &Datum<'_>, b: &Datum<'_>) -> Outcome<Ordering> {
    match (a, b) {
        (Datum::Time(a), Datum::Time(b)) => Ok(a.cmp(b)),
        (Datum::Text(text), _) => match read(text).filter(|it| infinity(it).is_none()) {
            Some(a) => compare(&a, b),
            None => beyond_the_calendar(text),
        },
        (_, Datum::Text(_)) => compare(b, a).map(Ordering::reverse),
        _ => Ok(parts(a)?.cmp(&parts(b)?)),
    }
}

/// Where a value lies that PostgreSQL has, and that comes as its text.
fn beyond_the_calendar(text: &[u8]) -> Outcome<Ordering> {
    let year_digits = text.iter().position(|byte| !byte.is_ascii_digit());
    match text {
        b"-infinity" | [.., b' ', b'B', b'C'] => Ok(Ordering::Less),
        b"infinity" | b"24:00:00" => Ok(Ordering::Greater),
        _ if year_digits.is_some_and(|digits| digits > 4 && text[digits] == b'-') => {
            Ok(Ordering::Greater)
        }
        _ => Err(NO_DATE),
    }
}

/// Days are added to a date or taken from it, or two dates give the days between them.
pub fn apply(operator: Operator, a: &Datum<'_>, b: &Datum<'_>) -> Outcome<Datum<'static>> {
    let (date, days) = match (operator, a, b) {
        (Operator::Add, date, &Datum::Integer(days))
        | (Operator::Add, &Datum::Integer(days), date) => (date, days),
        (Operator::Subtract, date, &Datum::Integer(days)) => (date, days.saturating_neg()),
        (Operator::Subtract, ..) => {
            let between = civil(a)?.date().duration_since(civil(b)?.date());
            return Ok(Datum::Integer(between.as_hours() / 24));
        }
        _ => return Err(NO_DATE),
    };
    if let Some(infinity) = infinity(date) {
        return Ok(infinity);
    }
    let days = i32::try_from(days).map_err(|_| NO_DATE)?;
    let sum = civil(date)?.checked_add(SignedDuration::from_hours(24 * i64::from(days)));
    Ok(Datum::Date(
        parts(&timestamp(sum.map_err(|_| NO_DATE)?)?)?.0,
    ))
}

/// Seconds and the epoch are decimals, and the other fields integers.
pub fn extract(field: Field, datum: &Datum<'_>) -> Outcome<Datum<'static>> {
    let time = || match *datum {
        Datum::Time(time) => Ok(time),
        _ => parts(datum).map(|(_, time)| time),
    };
    let seconds = |digits| Ok(Datum::Decimal(Decimal { digits, scale: 6 }));
    Ok(Datum::Integer(match field {
        Field::Year => parts(datum)?.0.year.into(),
        Field::Quarter => parts(datum)?.0.month.div_ceil(3).into(),
        Field::Month => parts(datum)?.0.month.into(),
        Field::Week => civil(datum)?.date().iso_week_date().week().into(),
        Field::Day => parts(datum)?.0.day.into(),
        Field::Hour => time()?.hour.into(),
        Field::Minute => time()?.minute.into(),
        Field::Second => {
            let time = time()?;
            return seconds(1_000_000 * i128::from(time.second) + i128::from(time.microsecond));
        }
        Field::DayOfWeek => civil(datum)?.weekday().to_sunday_zero_offset().into(),
        Field::IsoDayOfWeek => civil(datum)?.weekday().to_monday_one_offset().into(),
        Field::DayOfYear => civil(datum)?.day_of_year().into(),
        Field::Epoch => return seconds(civil(datum)?.duration_since(UNIX_EPOCH).as_micros()),
    }))
}

/// The start of the year, or whatever `field` is, that a moment lies in.
pub fn truncate(field: Field, datum: &Datum<'_>) -> Outcome<Datum<'static>> {
    if let Some(infinity) = infinity(datum) {
        return Ok(infinity);
    }
    let (mut date, time) = parts(datum)?;
    match field {
        Field::Year => (date.month, date.day) = (1, 1),
        Field::Quarter => (date.month, date.day) = (date.month - (date.month - 1) % 3, 1),
        Field::Month => date.day = 1,
        Field::Week => {
            let days = Datum::Integer(civil(datum)?.weekday().to_monday_zero_offset().into());
            date = parts(&apply(Operator::Subtract, datum, &days)?)?.0;
        }
        _ => {}
    }
    let kept = |part: u8, from: Field| if field >= from { part } else { 0 };
    let time = Time {
        hour: kept(time.hour, Field::Hour),
        minute: kept(time.minute, Field::Minute),
        second: kept(time.second, Field::Second),
        microsecond: 0,
    };
    Ok(Datum::Timestamp(date, time))
}
