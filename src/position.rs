//! Names for a journal and for a place in it.

use std::fmt;
use std::str::FromStr;

use bytes::{Buf, BufMut};

use crate::{Error, ErrorKind, cited};

/// Random, and fixed when the journal is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JournalId(pub u128);

impl fmt::Display for JournalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for JournalId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        u128::from_str_radix(text, 16).map(Self).map_err(|_| {
            Error::new(
                ErrorKind::Invalid,
                format!("{} is no journal id", cited(text)),
            )
        })
    }
}

/// A frame, written `epoch:segment:byte:checksum`. The checksum lets a journal tell at once
/// whether the position belongs to its own history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub(crate) epoch: u64,
    pub(crate) offset: Offset,
    pub(crate) checksum: u32,
}

impl Position {
    /// Space is released by whole segments.
    pub fn segment(self) -> u32 {
        self.offset.segment()
    }

    /// For passing many to another process. What is stored takes the text form.
    #[inline]
    pub fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        let mut rest = &mut bytes[..];
        rest.put_u64_le(self.epoch);
        rest.put_u64_le(self.offset.0);
        rest.put_u32_le(self.checksum);
        bytes
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; 20]) -> Self {
        let mut rest = &bytes[..];
        Self {
            epoch: rest.get_u64_le(),
            offset: Offset(rest.get_u64_le()),
            checksum: rest.get_u32_le(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (segment, byte) = (self.offset.segment(), self.offset.byte());
        write!(f, "{}:{segment}:{byte}:{:08x}", self.epoch, self.checksum)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let mut parts = text.splitn(4, ':');
            let epoch = parts.next()?.parse().ok()?;
            let segment = parts.next()?.parse().ok()?;
            let byte: u32 = parts.next()?.parse().ok()?;
            Some(Self {
                epoch,
                offset: Offset::new(segment, byte as usize),
                checksum: u32::from_str_radix(parts.next()?, 16).ok()?,
            })
        };
        parse().ok_or_else(|| {
            Error::new(
                ErrorKind::Invalid,
                format!("{} is no position", cited(text)),
            )
        })
    }
}

/// A segment's number in the high half and a byte of it in the low half. Segments count from 1,
/// so zero is before everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Offset(pub u64);

impl Offset {
    pub fn new(segment: u32, byte: usize) -> Self {
        Self(u64::from(segment) << 32 | byte as u64)
    }

    pub fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn byte(self) -> usize {
        self.0 as u32 as usize
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}
