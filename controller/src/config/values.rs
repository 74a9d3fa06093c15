//! Values that may be written in more than one way.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::problem::shown;
use crate::text_file;

const MAX_SECRET_BYTES: usize = 64 << 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 3600);

/// `"text"`, `{ env = "NAME" }` or `{ file = "PATH" }`.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Text(String),
    Env(String),
    File(PathBuf),
}

impl Secret {
    /// An error says why not, and holds no part of the secret.
    pub fn read(&self, folder: &Path) -> Result<String, String> {
        let (value, holder) = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Env(name) => {
                let holder = format!("the environment variable {}", shown(name));
                (
                    std::env::var(name).map_err(|_| format!("{holder} is not set"))?,
                    holder,
                )
            }
            Self::File(path) => {
                let path = folder.join(path);
                let holder = format!("the file {}", path.display());
                match text_file::read(&path, MAX_SECRET_BYTES) {
                    Ok(file) if file.malformed_at.is_none() => (file.text, holder),
                    Ok(_) => return Err(format!("{holder} is not UTF-8")),
                    Err(error) => return Err(format!("cannot read {holder}: {error}")),
                }
            }
        };
        // Blanks within the line stay, since a password may begin or end with one.
        let mut lines = value.split(['\r', '\n']).filter(|it| !it.trim().is_empty());
        match (lines.next(), lines.next()) {
            (Some(line), None) => Ok(line.to_owned()),
            (None, _) => Err(format!("{holder} is empty")),
            _ => Err(format!("{holder} has more than one line")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(secret)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Reference {
            env: Option<String>,
            file: Option<PathBuf>,
        }

        struct Forms;
        impl<'de> Visitor<'de> for Forms {
            type Value = Secret;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(r#"text in quotes, { env = "NAME" } or { file = "PATH" }"#)
            }

            fn visit_str<E>(self, text: &str) -> Result<Secret, E> {
                Ok(Secret::Text(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
                let reference = Reference::deserialize(MapAccessDeserializer::new(map))?;
                match (reference.env, reference.file) {
                    (Some(name), None) => Ok(Secret::Env(name)),
                    (None, Some(path)) => Ok(Secret::File(path)),
                    _ => Err(Error::invalid_length(0, &self)),
                }
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

/// A time with its unit, such as `"30s"`, or 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(pub Duration);

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let duration = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(0) => Some(Duration::ZERO),
            toml::Value::String(text) => humantime::parse_duration(&with_plain_blanks(&text)).ok(),
            _ => None,
        };
        let expected = r#"a time of at most a year, with its unit, such as "30s" or "5min", or 0"#;
        (duration.filter(|duration| *duration <= LONGEST_INTERVAL))
            .map(Self)
            .ok_or_else(|| Error::invalid_length(0, &expected))
    }
}

/// Text that was copied from a page has a no-break space between a number and its unit.
pub(super) fn with_plain_blanks(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// `[section]`, or `[[section]]` several times. An untagged enum would lose the places of errors.
pub(super) struct Several<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Forms<T> {
            type Value = Vec<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a section of its own, such as [requests.orders.table.invoice]")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(Forms(PhantomData)).map(Self)
    }
}
