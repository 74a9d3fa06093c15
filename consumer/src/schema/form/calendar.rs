//! Dates and times, also from the text in which SQLite keeps them.

use crate::{Date, Time, Value};

const MIDNIGHT: Time = Time {
    hour: 0,
    minute: 0,
    second: 0,
    microsecond: 0,
};

pub(super) fn date(value: Value<'_>, years: (i16, i16)) -> Option<Value<'static>> {
    let date = match value {
        Value::Date(date) => date,
        Value::Text(text) => read_date(text)?,
        _ => return None,
    };
    (years.0..=years.1)
        .contains(&date.year)
        .then_some(Value::Date(date))
}

pub(super) fn time(value: Value<'_>, digits: u8) -> Option<Value<'static>> {
    let time = match value {
        Value::Time(time) => time,
        Value::Text(text) => read_time(text)?,
        _ => return None,
    };
    keeps(time, digits).then_some(Value::Time(time))
}

pub(super) fn timestamp(value: Value<'_>, years: (i16, i16), digits: u8) -> Option<Value<'static>> {
    let (date, time) = match value {
        Value::Timestamp(date, time) => (date, time),
        Value::Date(date) => (date, MIDNIGHT),
        Value::Text(text) => match text.split_at_checked(10)? {
            (date, []) => (read_date(date)?, MIDNIGHT),
            (date, [b' ' | b'T', time @ ..]) => (read_date(date)?, read_time(time)?),
            _ => return None,
        },
        _ => return None,
    };
    let fits = (years.0..=years.1).contains(&date.year) && keeps(time, digits);
    fits.then_some(Value::Timestamp(date, time))
}

/// Text may say that it is in UTC. Any other offset would be lost.
pub(super) fn instant(value: Value<'_>, years: (i16, i16), digits: u8) -> Option<Value<'static>> {
    let Value::Text(text) = value else {
        return timestamp(value, years, digits);
    };
    let mut zones = ["Z", "+00:00", "+00"].into_iter();
    let zoneless = zones.find_map(|zone| text.strip_suffix(zone.as_bytes()));
    timestamp(Value::Text(zoneless.unwrap_or(text)), years, digits)
}

fn keeps(time: Time, digits: u8) -> bool {
    digits >= 6
        || time
            .microsecond
            .is_multiple_of(10u32.pow(6 - u32::from(digits)))
}

/// `YYYY-MM-DD`.
fn read_date(text: &[u8]) -> Option<Date> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else {
        return None;
    };
    let (year, month, day) = (
        number(&text[..4])?,
        number(&text[5..7])?,
        number(&text[8..])?,
    );
    jiff::civil::Date::new(year as i16, month as i8, day as i8).ok()?;
    Some(Date {
        year: year as i16,
        month: month as u8,
        day: day as u8,
    })
}

/// `HH:MM`, `HH:MM:SS`, or that with a fraction of which no more than six digits count.
fn read_time(text: &[u8]) -> Option<Time> {
    let (second, fraction) = match text {
        [_, _, b':', _, _] => (0, &[][..]),
        [_, _, b':', _, _, b':', _, _] => (number(&text[6..])?, &[][..]),
        [_, _, b':', _, _, b':', _, _, b'.', _, ..] => (number(&text[6..8])?, &text[9..]),
        _ => return None,
    };
    let (hour, minute) = (number(&text[..2])?, number(&text[3..5])?);
    let (fraction, beyond) = fraction.split_at(fraction.len().min(6));
    let fits = hour < 24 && minute < 60 && second < 60 && beyond.iter().all(|&b| b == b'0');
    fits.then_some(Time {
        hour: hour as u8,
        minute: minute as u8,
        second: second as u8,
        microsecond: number(fraction)? * 10u32.pow(6 - fraction.len() as u32),
    })
}

fn number(digits: &[u8]) -> Option<u32> {
    let add = |sum: u32, &digit: &u8| Some(sum * 10 + char::from(digit).to_digit(10)?);
    digits.iter().try_fold(0, add)
}
