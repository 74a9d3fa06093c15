//! Exact values, as they pass from any source to any target.

use std::fmt::{self, Display};

/// One value of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// SQL's NULL.
    Null,
    /// An update left this column as it was.
    Unchanged,
    /// A whole number.
    Integer(i64),
    /// A binary floating-point number.
    Real(f64),
    /// Text. It is UTF-8 unless the source itself holds text that is not.
    Text(&'a [u8]),
    /// Bytes.
    Blob(&'a [u8]),
    /// An exact decimal number.
    Decimal(Decimal),
    /// A day.
    Date(Date),
    /// A time of day, in no zone.
    Time(Time),
    /// A day and a time of day, in no zone.
    Timestamp(Date, Time),
}

/// The number `digits / 10^scale`.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Decimal {
    /// All digits, with the sign.
    pub digits: i128,
    /// How many of them follow the point.
    pub scale: u8,
}

/// A day of the proleptic Gregorian calendar.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Date {
    /// Year 0 is 1 BC.
    pub year: i16,
    /// From 1.
    pub month: u8,
    /// From 1.
    pub day: u8,
}

/// A time of day.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Time {
    /// 0 to 23.
    pub hour: u8,
    /// 0 to 59.
    pub minute: u8,
    /// 0 to 59.
    pub second: u8,
    /// 0 to 999,999.
    pub microsecond: u32,
}

impl Date {
    /// How many days it is after the first of 1970.
    #[inline]
    pub fn unix_days(self) -> i64 {
        // Years that begin in March have their leap day last.
        let year = i64::from(self.year) - i64::from(self.month < 3);
        let month = (i64::from(self.month) + 9) % 12;
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        365 * year + leap_days + (153 * month + 2) / 5 + i64::from(self.day) - 719_469
    }

    /// How long a time of this day is after the start of 1970.
    #[inline]
    pub fn unix_microseconds(self, time: Time) -> i64 {
        self.unix_days() * 86_400_000_000 + time.microseconds()
    }
}

impl Time {
    /// How long it is after midnight.
    #[inline]
    pub fn microseconds(self) -> i64 {
        let minutes = i64::from(self.hour) * 60 + i64::from(self.minute);
        (minutes * 60 + i64::from(self.second)) * 1_000_000 + i64::from(self.microsecond)
    }
}

impl<'a> From<tapline::Value<'a>> for Value<'a> {
    #[inline]
    fn from(value: tapline::Value<'a>) -> Self {
        match value {
            tapline::Value::Null => Self::Null,
            tapline::Value::Unchanged => Self::Unchanged,
            tapline::Value::Integer(number) => Self::Integer(number),
            tapline::Value::Real(number) => Self::Real(number),
            tapline::Value::Text(text) => Self::Text(text),
            tapline::Value::Blob(bytes) => Self::Blob(bytes),
        }
    }
}

/// Writes a value for people to read, much as SQL would.
impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Unchanged => f.write_str("unchanged"),
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "'{}'", String::from_utf8_lossy(text).escape_debug()),
            Self::Blob(bytes) => {
                f.write_str("x'")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_str("'")
            }
            Self::Decimal(decimal) => decimal.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Timestamp(date, time) => write!(f, "{date} {time}"),
        }
    }
}

impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scale == 0 {
            return self.digits.fmt(f);
        }
        let sign = if self.digits < 0 { "-" } else { "" };
        let digits = self.digits.unsigned_abs();
        let (whole, fraction) = match 10u128.checked_pow(self.scale.into()) {
            Some(one) => (digits / one, digits % one),
            None => (0, digits),
        };
        let scale = usize::from(self.scale);
        write!(f, "{sign}{whole}.{fraction:0scale$}")
    }
}

impl Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.year < 0 { "-" } else { "" };
        let year = self.year.unsigned_abs();
        write!(f, "{sign}{year:04}-{:02}-{:02}", self.month, self.day)
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}:{:02}", self.hour, self.minute, self.second)?;
        match self.microsecond {
            0 => Ok(()),
            fraction => write!(f, ".{fraction:06}"),
        }
    }
}

pub(crate) fn date_and_time(moment: jiff::civil::DateTime) -> (Date, Time) {
    let date = Date {
        year: moment.year(),
        month: moment.month() as u8,
        day: moment.day() as u8,
    };
    let time = Time {
        hour: moment.hour() as u8,
        minute: moment.minute() as u8,
        second: moment.second() as u8,
        microsecond: moment.subsec_nanosecond() as u32 / 1000,
    };
    (date, time)
}
