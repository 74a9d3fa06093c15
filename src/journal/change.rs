//! The bytes of a change, for writer and reader alike.

use std::ops::Range;

use bytes::Buf;

use crate::Operation;

const HEAD_BYTES: usize = 13;
const LENGTH_BYTES: usize = 4;
const HAS_BEFORE: u8 = 0x40;
const HAS_AFTER: u8 = 0x80;

/// An operation's stored code is its place here, from 1.
const OPERATIONS: [Operation; 6] = [
    Operation::Insert,
    Operation::Update,
    Operation::Delete,
    Operation::Truncate,
    Operation::Reload,
    Operation::Define,
];

/// A change whose images are `I`: their bytes when it is written, their ranges when it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<I> {
    pub operation: Operation,
    pub definition: u32,
    pub isn: u64,
    pub before: Option<I>,
    pub after: Option<I>,
}

impl Record<&[u8]> {
    #[inline(always)]
    pub fn stored_bytes(&self) -> usize {
        let stored = |image: Option<&[u8]>| image.map_or(0, |bytes| LENGTH_BYTES + bytes.len());
        HEAD_BYTES + stored(self.before) + stored(self.after)
    }

    /// Hands the stored bytes to `put`, part by part.
    #[inline(always)]
    pub fn encode<E>(&self, mut put: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut head = [0; HEAD_BYTES];
        head[0] = self.operation as u8
            | self.before.map_or(0, |_| HAS_BEFORE)
            | self.after.map_or(0, |_| HAS_AFTER);
        head[1..5].copy_from_slice(&self.definition.to_le_bytes());
        head[5..].copy_from_slice(&self.isn.to_le_bytes());
        put(&head)?;
        for image in [self.before, self.after] {
            let Some(image) = image else { continue };
            put(&(image.len() as u32).to_le_bytes())?;
            put(image)?;
        }
        Ok(())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Undecodable {
    /// At least this many bytes are needed.
    Short(usize),
    Malformed,
}

impl Record<Range<usize>> {
    /// Decodes the change at the start of `bytes`, and tells its length.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Result<(Self, usize), Undecodable> {
        let within = |range: Range<usize>| {
            bytes
                .get(range.clone())
                .ok_or(Undecodable::Short(range.end))
        };
        let mut head = within(0..HEAD_BYTES)?;
        let code = head.get_u8();
        let place = usize::from(code & !(HAS_BEFORE | HAS_AFTER)).wrapping_sub(1);
        let operation = *OPERATIONS.get(place).ok_or(Undecodable::Malformed)?;
        let mut end = HEAD_BYTES;
        let mut image = |flag: u8| {
            if code & flag == 0 {
                return Ok(None);
            }
            let start = end + LENGTH_BYTES;
            end = start + within(end..start)?.get_u32_le() as usize;
            within(start..end).map(|_| Some(start..end))
        };
        let record = Self {
            operation,
            definition: head.get_u32_le(),
            isn: head.get_u64_le(),
            before: image(HAS_BEFORE)?,
            after: image(HAS_AFTER)?,
        };
        Ok((record, end))
    }
}
