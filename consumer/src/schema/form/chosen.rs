//! The types that mappings give columns, and what each server makes of them.

use std::fmt::{self, Display};

use super::{Form, Kind, Limit};

impl Form {
    /// The kind of column that holds its values on any server.
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Boolean => Kind::Boolean,
            Self::Integer { .. } => Kind::Integer,
            Self::Real { .. } => Kind::Real,
            Self::Decimal(size) => Kind::Decimal(size),
            Self::Any | Self::Postgres | Self::Text { .. } | Self::Uuid => Kind::Text,
            Self::Bytes { .. } => Kind::Bytes,
            Self::Date { .. } => Kind::Date,
            Self::Time { .. } => Kind::Time,
            Self::Timestamp { .. } => Kind::Timestamp,
            Self::Instant { .. } => Kind::Instant,
        }
    }

    /// A server's usual form for the kind, made as narrow as `chosen`.
    pub(crate) fn narrowed_to(mut self, chosen: Self) -> Self {
        /// With more, a row of a few such columns would be too long for MariaDB.
        const MOST_CHARACTERS: u32 = 1000;
        match (&mut self, chosen) {
            (Self::Integer { .. }, Self::Integer { .. }) => return chosen,
            // Only PostgreSQL has no NUL in its text, and every version of it has this type.
            (Self::Text { nul: false, .. }, Self::Uuid) => return chosen,
            (Self::Text { limit, .. }, Self::Uuid) => *limit = Limit::Characters(36),
            (
                Self::Text { limit, nul, .. },
                Self::Text {
                    limit: Limit::Characters(wanted),
                    ..
                },
            ) => {
                let most = match *limit {
                    Limit::Characters(in_key) => in_key,
                    _ if *nul => MOST_CHARACTERS,
                    _ => u32::MAX,
                };
                if wanted <= most {
                    *limit = Limit::Characters(wanted);
                }
            }
            (
                Self::Real {
                    single,
                    special: true,
                },
                Self::Real { single: wanted, .. },
            ) => *single = wanted,
            (
                Self::Time { digits }
                | Self::Timestamp { digits, .. }
                | Self::Instant { digits, .. },
                Self::Time { digits: wanted }
                | Self::Timestamp { digits: wanted, .. }
                | Self::Instant { digits: wanted, .. },
            ) => *digits = wanted,
            _ => {}
        }
        self
    }
}

/// Its name in PostgreSQL's SQL, which is how mappings name it.
impl Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, digits) = match *self {
            Self::Boolean => ("boolean", 6),
            Self::Integer { max, .. } if max <= i16::MAX.into() => ("smallint", 6),
            Self::Integer { max, .. } if max <= i32::MAX.into() => ("integer", 6),
            Self::Integer { .. } => ("bigint", 6),
            Self::Real { single: true, .. } => ("real", 6),
            Self::Real { .. } => ("double precision", 6),
            Self::Decimal(None) => ("numeric", 6),
            Self::Decimal(Some((precision, scale))) => {
                return write!(f, "numeric({precision},{scale})");
            }
            Self::Text {
                limit: Limit::Characters(most),
                ..
            } => return write!(f, "character varying({most})"),
            Self::Text { .. } => ("text", 6),
            Self::Any | Self::Postgres | Self::Bytes { .. } => ("bytea", 6),
            Self::Uuid => ("uuid", 6),
            Self::Date { .. } => ("date", 6),
            Self::Time { digits } => ("time", digits),
            Self::Timestamp { digits, .. } => ("timestamp", digits),
            Self::Instant { digits, .. } => ("timestamptz", digits),
        };
        match digits {
            6.. => f.write_str(name),
            _ => write!(f, "{name}({digits})"),
        }
    }
}
