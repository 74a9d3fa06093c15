//! The `[monitor]` section.

use std::fmt::{self, Display};
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::values::with_plain_blanks;
use super::{Interval, Problem};
use crate::measure;

const WARNING_LEVEL: Threshold = Threshold::Rows(40_000_000);
const THROTTLE_LEVEL: Threshold = Threshold::Rows(50_000_000);
const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_FOR_SQL: Duration = Duration::from_secs(30 * 60);
const STALL_AFTER: Duration = Duration::from_secs(10);
const SHORTEST_STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    warning_level: Option<Spanned<Threshold>>,
    throttle_level: Option<Spanned<Threshold>>,
    interval: Option<Interval>,
    sql: Option<Spanned<String>>,
    stall_after: Option<Spanned<Interval>>,
}

/// With `sql`, either is only a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Rows(u64),
    Bytes(u64),
}

impl Settings {
    pub fn check(&self) -> Result<(), Problem> {
        let (warning, throttle) = (self.warning_level(), self.throttle_level());
        let are_alike = std::mem::discriminant(&warning) == std::mem::discriminant(&throttle);
        if let Some(given) = &self.warning_level
            && (are_alike || self.sql.is_some())
            && warning.number() > throttle.number()
        {
            let message = format!("warning_level is above throttle_level, which is {throttle}");
            return Err(Problem::new(given.span(), message)
                .with_next_step("lower it, or raise throttle_level"));
        }
        if let Some(given) = self
            .stall_after
            .as_ref()
            .filter(|_| self.stall_after() < SHORTEST_STALL)
        {
            return Err(Problem::new(given.span(), "stall_after is at least 1s")
                .with_next_step("allow for the target's slowest commit"));
        }
        if let Some(sql) = &self.sql {
            measure::try_out(sql.get_ref()).map_err(|cause| {
                Problem::new(sql.span(), format!("the query is of no use: {cause}")).with_next_step(
                    "write one such as SELECT sum(rows) FROM backlog; its columns are source, \
                     \"table\", rows, bytes and age",
                )
            })?;
        }
        Ok(())
    }

    pub fn warning_level(&self) -> Threshold {
        (self.warning_level.as_ref()).map_or(WARNING_LEVEL, |given| *given.get_ref())
    }

    pub fn throttle_level(&self) -> Threshold {
        (self.throttle_level.as_ref()).map_or(THROTTLE_LEVEL, |given| *given.get_ref())
    }

    /// Zero turns the monitor off.
    pub fn interval(&self) -> Duration {
        match (self.interval, &self.sql) {
            (Some(Interval(given)), _) => given,
            (None, Some(_)) => INTERVAL_FOR_SQL,
            (None, None) => INTERVAL,
        }
    }

    /// Sources should not stay held back for long after the backlog has gone.
    pub fn short_interval(&self) -> Duration {
        self.interval().min(INTERVAL)
    }

    pub fn sql(&self) -> Option<&str> {
        self.sql.as_ref().map(|sql| sql.get_ref().as_str())
    }

    pub fn stall_after(&self) -> Duration {
        (self.stall_after.as_ref()).map_or(STALL_AFTER, |given| given.get_ref().0)
    }
}

impl Threshold {
    pub fn number(self) -> u64 {
        let (Self::Rows(number) | Self::Bytes(number)) = self;
        number
    }
}

impl Display for Threshold {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => rows.fmt(out),
            Self::Bytes(bytes) => ByteSize(*bytes).fmt(out),
        }
    }
}

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let level = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(rows) => rows.try_into().ok().map(Self::Rows),
            // "40M" might mean rows.
            toml::Value::String(text) if text.trim_end().ends_with(['B', 'b']) => {
                with_plain_blanks(&text)
                    .parse()
                    .ok()
                    .map(|ByteSize(bytes)| Self::Bytes(bytes))
            }
            _ => None,
        };
        let expected =
            r#"rows without quotes, such as 40_000_000, or a size, such as "10 GB"; more than 0"#;
        (level.filter(|level| level.number() > 0))
            .ok_or_else(|| Error::invalid_length(0, &expected))
    }
}
