//! Typed rows: one value per column, each with a type of its own.

use bytes::{Buf, BufMut};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// The column keeps the value that it had; the host does not have it at hand.
    Unchanged,
    Integer(i64),
    Real(f64),
    /// Usually UTF-8, but a source's bytes are kept whatever they are.
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

const NULL: u8 = 0;
const UNCHANGED: u8 = 1;
const INTEGER_8: u8 = 2;
const INTEGER_32: u8 = 3;
const INTEGER_64: u8 = 4;
const REAL: u8 = 5;
const TEXT: u8 = 6;
const BLOB: u8 = 7;
/// From here on, a tag is a text whose length is the tag less this.
const SHORT_TEXT: u8 = 128;
/// A tag and a number.
const LONGEST_HEAD: usize = 9;

impl Value<'_> {
    /// As [`encode`](Self::encode), for hosts: a long value that finds no memory is an error.
    #[inline]
    pub fn try_encode(self, row: &mut Vec<u8>) -> Result<()> {
        let bytes = if let Self::Text(bytes) | Self::Blob(bytes) = self {
            bytes.len()
        } else {
            0
        };
        if row.capacity() - row.len() < bytes + LONGEST_HEAD {
            // Doubling the room for a huge value would ask for far more than is needed.
            let spare = row.len().clamp(LONGEST_HEAD, 1 << 20);
            row.try_reserve_exact(bytes + spare)
                .map_err(Error::out_of_memory)?;
        }
        self.encode(row);
        Ok(())
    }

    /// Appends the value to a row. Equal values give equal bytes.
    #[inline(always)]
    pub fn encode(self, row: &mut Vec<u8>) {
        match self {
            Self::Null => row.push(NULL),
            Self::Unchanged => row.push(UNCHANGED),
            Self::Integer(integer) => {
                if let Ok(small) = i8::try_from(integer) {
                    row.extend_from_slice(&[INTEGER_8, small as u8]);
                } else if let Ok(medium) = i32::try_from(integer) {
                    row.push(INTEGER_32);
                    row.extend_from_slice(&medium.to_le_bytes());
                } else {
                    row.push(INTEGER_64);
                    row.extend_from_slice(&integer.to_le_bytes());
                }
            }
            Self::Real(real) => {
                row.push(REAL);
                row.extend_from_slice(&real.to_le_bytes());
            }
            Self::Text(text) if text.len() < usize::from(SHORT_TEXT) => {
                row.push(SHORT_TEXT + text.len() as u8);
                row.extend_from_slice(text);
            }
            Self::Text(text) => put_long(row, TEXT, text),
            Self::Blob(blob) => put_long(row, BLOB, blob),
        }
    }
}

fn put_long(row: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    row.push(tag);
    // A length that does not fit makes the row longer than any writer accepts.
    row.put_u32_le(bytes.len() as u32);
    row.extend_from_slice(bytes);
}

/// The values of an encoded row.
#[derive(Clone, Debug)]
pub struct Values<'a>(&'a [u8]);

impl<'a> Values<'a> {
    pub fn new(row: &'a [u8]) -> Self {
        Self(row)
    }

    /// The encoded values that have not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn decode(&mut self, tag: u8) -> Option<Value<'a>> {
        let rest = &mut self.0;
        Some(match tag {
            NULL => Value::Null,
            UNCHANGED => Value::Unchanged,
            INTEGER_8 => Value::Integer(rest.try_get_i8().ok()?.into()),
            INTEGER_32 => Value::Integer(rest.try_get_i32_le().ok()?.into()),
            INTEGER_64 => Value::Integer(rest.try_get_i64_le().ok()?),
            REAL => Value::Real(rest.try_get_f64_le().ok()?),
            TEXT => Value::Text(take_sized(rest)?),
            BLOB => Value::Blob(take_sized(rest)?),
            SHORT_TEXT.. => Value::Text(rest.split_off(..usize::from(tag - SHORT_TEXT))?),
            _ => return None,
        })
    }
}

#[inline]
fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32_le().ok()?;
    rest.split_off(..length as usize)
}

impl<'a> Iterator for Values<'a> {
    type Item = Result<Value<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let tag = *self.0.split_off_first()?;
        Some(self.decode(tag).ok_or_else(|| {
            self.0 = &[];
            Error::new(ErrorKind::Damaged, "a typed row is malformed")
        }))
    }
}
