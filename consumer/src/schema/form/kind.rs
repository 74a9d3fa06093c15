//! The kind of column that a server is given for a source's, and what it is widened to.

use crate::ColumnType;

/// A kind of column, of which each server has its own forms.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    /// True and false.
    Boolean,
    /// Integers of 64 bits.
    Integer,
    /// Floats of 64 bits.
    Real,
    /// Decimal numbers of a precision and a scale, or of any.
    Decimal(Option<(u16, u16)>),
    /// UTF-8.
    Text,
    /// Bytes.
    Bytes,
    /// Days.
    Date,
    /// Times of day.
    Time,
    /// Days with a time, in no zone.
    Timestamp,
    /// Moments.
    Instant,
}

/// What a declared type's name contains, tried in this order. SQLite's own rules come first, since
/// they decide what the values are.
const DECLARED: [(&[&str], Kind); 9] = [
    (&["INT"], Kind::Integer),
    (&["CHAR", "CLOB", "TEXT"], Kind::Text),
    (&["BLOB", "BINARY", "BYTE"], Kind::Bytes),
    (&["REAL", "FLOA", "DOUB"], Kind::Real),
    (&["BOOL"], Kind::Boolean),
    (&["DATETIME", "TIMESTAMP"], Kind::Timestamp),
    (&["DATE"], Kind::Date),
    (&["TIME"], Kind::Time),
    // No size is kept, since the source does not enforce it.
    (&["NUM", "DEC", "MONEY"], Kind::Decimal(None)),
];

impl Kind {
    /// The narrowest kind for a column. `None`: it keeps its PostgreSQL type.
    pub(crate) fn of(column: &ColumnType) -> Option<Self> {
        Some(match *column {
            ColumnType::Integer => Self::Integer,
            ColumnType::Real => Self::Real,
            ColumnType::Text => Self::Text,
            ColumnType::Blob => Self::Bytes,
            ColumnType::Decimal { precision, scale } => {
                Self::Decimal(Some((precision.max(scale).max(1).into(), scale.into())))
            }
            ColumnType::Date => Self::Date,
            ColumnType::Time => Self::Time,
            ColumnType::Timestamp => Self::Timestamp,
            ColumnType::Instant => Self::Instant,
            ColumnType::Chosen(form) => form.kind(),
            ColumnType::Declared(ref name) => Self::declared(&name.to_ascii_uppercase()),
            ColumnType::Postgres(_) => return None,
        })
    }

    fn declared(name: &str) -> Self {
        let rule = DECLARED
            .iter()
            .find(|(parts, _)| parts.iter().any(|part| name.contains(part)));
        match rule.map_or(Self::Text, |&(_, kind)| kind) {
            Self::Timestamp if name.ends_with("TZ") || name.contains("WITH TIME") => Self::Instant,
            kind => kind,
        }
    }

    /// The next kind to try for a value that does not fit. Bytes take everything.
    pub(crate) fn wider(&self) -> Option<Self> {
        Some(match self {
            Self::Boolean => Self::Integer,
            Self::Integer | Self::Real | Self::Decimal(Some(_)) => Self::Decimal(None),
            Self::Date => Self::Timestamp,
            Self::Decimal(None) | Self::Time | Self::Timestamp | Self::Instant => Self::Text,
            Self::Text => Self::Bytes,
            Self::Bytes => return None,
        })
    }
}
