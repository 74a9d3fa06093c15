//! Numbers that stand for dates and times.

use jiff::{SignedDuration, civil};
use tapline::fdt::Mask;

use crate::{Date, Time, Value};

const NATURAL_EPOCH: civil::Date = civil::date(0, 1, 2);
const UNIX_EPOCH: civil::Date = civil::date(1970, 1, 1);
const MICROSECONDS_PER_SECOND: i64 = 1_000_000;
const SECONDS_PER_DAY: i64 = 86_400;

/// `None`: the number is no date or time of the years 0 to 9999.
pub(super) fn value(mask: Mask, number: i128) -> Option<Value<'static>> {
    let short = i64::try_from(number).ok();
    match mask {
        Mask::Time => Some(Value::Time(time_of_digits(short?, 0)?)),
        Mask::UnixTime => elapsed(UNIX_EPOCH, short?.checked_mul(MICROSECONDS_PER_SECOND)?),
        Mask::XTimestamp => elapsed(UNIX_EPOCH, short?),
        // For the other masks, zero is how Adabas and Natural say "unknown".
        _ if number == 0 => Some(Value::Null),
        Mask::Date => Some(Value::Date(date_of_digits(short?)?)),
        Mask::DateTime => timestamp_of_digits(short?, 0),
        Mask::Timestamp => {
            let per_second = i128::from(MICROSECONDS_PER_SECOND);
            timestamp_of_digits(
                (number / per_second).try_into().ok()?,
                (number % per_second).try_into().ok()?,
            )
        }
        Mask::NatDate => {
            let since = SignedDuration::from_secs(short?.checked_mul(SECONDS_PER_DAY)?);
            Some(Value::Date(date(NATURAL_EPOCH.checked_add(since).ok()?)?))
        }
        Mask::NatTime => elapsed(
            NATURAL_EPOCH,
            short?.checked_mul(MICROSECONDS_PER_SECOND / 10)?,
        ),
    }
}

fn elapsed(epoch: civil::Date, microseconds: i64) -> Option<Value<'static>> {
    let moment = civil::DateTime::from(epoch)
        .checked_add(SignedDuration::from_micros(microseconds))
        .ok()?;
    let time = Time {
        hour: moment.hour() as u8,
        minute: moment.minute() as u8,
        second: moment.second() as u8,
        microsecond: moment.subsec_nanosecond() as u32 / 1000,
    };
    Some(Value::Timestamp(date(moment.date())?, time))
}

fn timestamp_of_digits(digits: i64, microsecond: u32) -> Option<Value<'static>> {
    Some(Value::Timestamp(
        date_of_digits(digits / 1_000_000)?,
        time_of_digits(digits % 1_000_000, microsecond)?,
    ))
}

/// YYYYMMDD, from the year 1.
fn date_of_digits(digits: i64) -> Option<Date> {
    let year = i16::try_from(digits / 10_000)
        .ok()
        .filter(|&year| year >= 1)?;
    date(civil::Date::new(year, (digits / 100 % 100) as i8, (digits % 100) as i8).ok()?)
}

/// HHMMSS
fn time_of_digits(digits: i64, microsecond: u32) -> Option<Time> {
    let digits = u32::try_from(digits).ok()?;
    let (hour, minute, second) = (digits / 10_000, digits / 100 % 100, digits % 100);
    (hour < 24 && minute < 60 && second < 60).then_some(Time {
        hour: hour as u8,
        minute: minute as u8,
        second: second as u8,
        microsecond,
    })
}

fn date(date: civil::Date) -> Option<Date> {
    (date.year() >= 0).then(|| Date {
        year: date.year(),
        month: date.month() as u8,
        day: date.day() as u8,
    })
}
