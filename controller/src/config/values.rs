//! Values that may be written in more than one way.

use std::fmt;
use std::io::Read;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::problem::shown;

const MAX_SECRET_BYTES: u64 = 64 << 10;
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
                let text = read_small(&path);
                (
                    text.map_err(|error| format!("cannot read {holder}: {error}"))?,
                    holder,
                )
            }
        };
        match value.trim_end_matches(['\r', '\n']) {
            "" => Err(format!("{holder} is empty")),
            value if value.contains('\n') => Err(format!("{holder} has more than one line")),
            value => Ok(value.to_owned()),
        }
    }
}

fn read_small(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    if file.take(MAX_SECRET_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SECRET_BYTES {
        return Err(std::io::ErrorKind::FileTooLarge.into());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(std::io::Error::other("it is not UTF-8")),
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
            toml::Value::String(text) => humantime::parse_duration(&text).ok(),
            _ => None,
        };
        let expected = r#"a time of at most a year, with its unit, such as "30s" or "5min", or 0"#;
        (duration.filter(|duration| *duration <= LONGEST_INTERVAL))
            .map(Self)
            .ok_or_else(|| Error::invalid_length(0, &expected))
    }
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
