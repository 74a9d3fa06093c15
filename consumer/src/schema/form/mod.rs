//! How a target's column stores values: exactly, or not at all.

mod calendar;
mod chosen;
mod kind;
mod number;

use std::fmt::Write;

use crate::Value;
pub use kind::Kind;

/// PostgreSQL's dates before and after all others.
pub(crate) const INFINITIES: [&[u8]; 2] = [b"-infinity", b"infinity"];

/// The type of a target's column, as far as it decides which values fit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Form {
    /// A SQLite column, which takes any value.
    Any,
    /// The very type that the column has at a PostgreSQL source.
    Postgres,
    /// The integers 0 and 1.
    Boolean,
    /// Whole numbers.
    Integer {
        /// The least.
        min: i64,
        /// The greatest.
        max: i64,
    },
    /// Binary floating-point numbers.
    Real {
        /// Whether they have 32 bits, and not 64.
        single: bool,
        /// Whether NaN, the infinities and -0 are among them.
        special: bool,
    },
    /// Decimal numbers of a precision and a scale, or else of any, with NaN and the infinities.
    Decimal(Option<(u16, u16)>),
    /// UTF-8.
    Text {
        /// How much.
        limit: Limit,
        /// Whether it may hold NUL.
        nul: bool,
        /// Whether blanks at its end are lost.
        padded: bool,
    },
    /// Bytes.
    Bytes {
        /// How many.
        limit: Limit,
    },
    /// A UUID.
    Uuid,
    /// Days.
    Date {
        /// The first year and the last.
        years: (i16, i16),
    },
    /// Times of day.
    Time {
        /// How many digits of a second are kept, up to 6.
        digits: u8,
    },
    /// Days with a time, in no zone.
    Timestamp {
        /// The first year and the last.
        years: (i16, i16),
        /// How many digits of a second are kept, up to 6.
        digits: u8,
    },
    /// Moments. A timestamp is taken to be in UTC.
    Instant {
        /// The first year and the last.
        years: (i16, i16),
        /// How many digits of a second are kept, up to 6.
        digits: u8,
    },
}

/// The most that a value may hold.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Limit {
    /// Only the server's own.
    None,
    /// So many bytes.
    Bytes(u32),
    /// So many characters.
    Characters(u32),
}

impl Form {
    /// The value as the target gives it back, or `None` if it does not fit. Storing the result
    /// again changes nothing. It may lie in `scratch`.
    #[inline(always)]
    pub fn store<'a>(&self, value: Value<'a>, scratch: &'a mut String) -> Option<Value<'a>> {
        match (*self, value) {
            (Self::Postgres, _) | (_, Value::Null | Value::Unchanged) => Some(value),
            (Self::Integer { min, max }, Value::Integer(number)) => {
                (min..=max).contains(&number).then_some(value)
            }
            (Self::Text { limit, nul, padded }, Value::Text(text)) => {
                takes_text(limit, nul, padded, text).then_some(value)
            }
            (
                Self::Real {
                    single: false,
                    special: true,
                },
                Value::Real(_),
            ) => Some(value),
            (Self::Any, _) => Some(stored_in_sqlite(value, scratch)),
            _ => self.convert(value, scratch),
        }
    }

    fn convert<'a>(self, value: Value<'a>, scratch: &'a mut String) -> Option<Value<'a>> {
        match self {
            Self::Any | Self::Postgres => Some(value),
            Self::Boolean => number::integer(value, 0, 1),
            Self::Integer { min, max } => number::integer(value, min, max),
            Self::Real { single, special } => number::real(value, single, special),
            Self::Decimal(size) => number::decimal(value, size, scratch),
            Self::Text { limit, nul, padded } => {
                let is_blob = matches!(value, Value::Blob(_));
                let text = spelling(value, scratch);
                (!is_blob && takes_text(limit, nul, padded, text)).then_some(Value::Text(text))
            }
            Self::Bytes { limit } => {
                let bytes = spelling(value, scratch);
                limit.allows(bytes).then_some(Value::Blob(bytes))
            }
            Self::Uuid => uuid(value, scratch),
            // Only PostgreSQL's years have no end.
            Self::Date { years } | Self::Timestamp { years, .. } | Self::Instant { years, .. }
                if years.1 == i16::MAX && INFINITIES.map(Value::Text).contains(&value) =>
            {
                Some(value)
            }
            Self::Date { years } => calendar::date(value, years),
            Self::Time { digits } => calendar::time(value, digits),
            Self::Timestamp { years, digits } => calendar::timestamp(value, years, digits),
            Self::Instant { years, digits } => calendar::instant(value, years, digits),
        }
    }

    /// Whether a server's own cast to a wider form leaves what storing the source's values in that
    /// form would. It does not where this form forgets how a value was spelt.
    pub(crate) fn casts_exactly_to(self, wider: Self) -> bool {
        use Form::{Boolean, Bytes, Date, Decimal, Integer, Text, Timestamp};
        match (self, wider) {
            (Boolean | Integer { .. }, Integer { .. } | Decimal(_)) => true,
            (
                Boolean | Integer { .. } | Decimal(None) | Text { .. },
                Text { .. } | Bytes { .. },
            ) => true,
            (Decimal(Some((precision, scale))), Decimal(Some(wider))) => {
                scale <= wider.1
                    && precision.saturating_sub(scale) <= wider.0.saturating_sub(wider.1)
            }
            (Bytes { .. }, Bytes { .. }) | (Date { .. }, Timestamp { .. }) => true,
            _ => false,
        }
    }
}

/// A value as SQLite stores it. Decimals, dates and times become exact text, in `text`.
pub fn stored_in_sqlite<'a>(value: Value<'a>, text: &'a mut String) -> Value<'a> {
    match value {
        Value::Decimal(_) | Value::Date(_) | Value::Time(_) | Value::Timestamp(..) => {
            text.clear();
            let _ = write!(text, "{value}");
            Value::Text(text.as_bytes())
        }
        value => value,
    }
}

impl Limit {
    #[inline(always)]
    fn allows(self, bytes: &[u8]) -> bool {
        match self {
            Self::None => true,
            Self::Bytes(most) => bytes.len() <= most as usize,
            Self::Characters(most) => {
                let begins_one = |&&byte: &&u8| byte & 0xC0 != 0x80;
                let most = most as usize;
                bytes.len() <= most || bytes.iter().filter(begins_one).count() <= most
            }
        }
    }
}

#[inline(always)]
fn takes_text(limit: Limit, nul: bool, padded: bool, text: &[u8]) -> bool {
    // One pass without a branch settles ASCII that has no NUL.
    let is_plain = text
        .iter()
        .fold(0, |seen, byte| seen | byte | byte.wrapping_sub(1))
        < 0x80;
    (is_plain || str::from_utf8(text).is_ok() && (nul || !text.contains(&0)))
        && limit.allows(text)
        && !(padded && text.ends_with(b" "))
}

/// The bytes of text or a blob, or else the value written out.
fn spelling<'a>(value: Value<'a>, scratch: &'a mut String) -> &'a [u8] {
    scratch.clear();
    let _ = match value {
        Value::Text(bytes) | Value::Blob(bytes) => return bytes,
        Value::Real(f64::INFINITY) => scratch.write_str("Infinity"),
        Value::Real(f64::NEG_INFINITY) => scratch.write_str("-Infinity"),
        // The fewest digits that name it, with no exponent.
        Value::Real(number) => write!(scratch, "{number}"),
        value => write!(scratch, "{value}"),
    };
    scratch.as_bytes()
}

/// Takes 16 bytes, or 32 hexadecimal digits with or without the usual hyphens.
fn uuid<'a>(value: Value<'_>, scratch: &'a mut String) -> Option<Value<'a>> {
    const HYPHENS: [usize; 4] = [8, 13, 18, 23];
    scratch.clear();
    match value {
        Value::Blob(bytes) => {
            write!(
                scratch,
                "{:032x}",
                u128::from_be_bytes(bytes.try_into().ok()?)
            )
            .ok()?;
        }
        Value::Text(text) => {
            let is_hyphen = |at| text.len() == 36 && HYPHENS.contains(&at) && text[at] == b'-';
            let digits = (0..text.len().min(37)).filter(|&at| !is_hyphen(at));
            scratch.extend(digits.map(|at| char::from(text[at].to_ascii_lowercase())));
        }
        _ => return None,
    }
    if scratch.len() != 32 || !scratch.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    HYPHENS.into_iter().for_each(|at| scratch.insert(at, '-'));
    Some(Value::Text(scratch.as_bytes()))
}
