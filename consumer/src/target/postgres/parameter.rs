//! Values that go to the server and come back as bytes, whatever their type.

use std::error::Error as StdError;

use bytes::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

/// A value of whatever type the statement wants.
#[derive(Debug)]
pub(super) enum Parameter {
    Null,
    Binary(Vec<u8>),
    Text(String),
}

pub(super) fn texts(values: &[&str]) -> Vec<Parameter> {
    values
        .iter()
        .map(|&value| Parameter::Text(value.to_owned()))
        .collect()
}

impl Parameter {
    /// The last parameter of a [counted](super::fault::counted) statement.
    pub fn count(rows: usize) -> Self {
        Self::Binary((rows as i64).to_be_bytes().to_vec())
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Null => &[],
            Self::Binary(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

impl ToSql for Parameter {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        out.extend_from_slice(self.bytes());
        Ok(if matches!(self, Self::Null) {
            IsNull::Yes
        } else {
            IsNull::No
        })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Text(_)) {
            Format::Text
        } else {
            Format::Binary
        }
    }

    to_sql_checked!();
}

pub(super) struct Text(pub String);

impl FromSql<'_> for Text {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(String::new()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
