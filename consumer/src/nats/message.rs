//! One message: a compressed block of a feed or an answer, and where in that it belongs.

use bytes::{Buf, BufMut, Bytes};

use super::garbled;
use crate::Result;

/// Larger blocks compress no better, and keep a slow link silent for longer.
const MAX_BLOCK: usize = 256 << 10;
/// The checksum, the offset, and the block's length.
const HEAD_BYTES: usize = 16;

/// The most bytes that are sure to fit a message, on a server with this limit.
pub(crate) fn block_bytes(max_payload: usize) -> usize {
    // LZ4 sets aside a tenth more than its input.
    (max_payload.saturating_sub(HEAD_BYTES + 32) / 8 * 7).clamp(1, MAX_BLOCK)
}

pub(crate) fn pack(offset: u64, block: &[u8]) -> Bytes {
    let compressed = lz4_flex::block::compress(block);
    let mut message = Vec::with_capacity(HEAD_BYTES + compressed.len());
    message.put_u32_le(0);
    message.put_u64_le(offset);
    message.put_u32_le(block.len() as u32);
    message.put_slice(&compressed);
    let checksum = crc32fast::hash(&message[4..]);
    message[..4].copy_from_slice(&checksum.to_le_bytes());
    message.into()
}

pub(crate) struct Packed<'a> {
    pub offset: u64,
    pub length: usize,
    compressed: &'a [u8],
}

impl<'a> Packed<'a> {
    pub fn new(mut message: &'a [u8]) -> Result<Self> {
        if message.len() < HEAD_BYTES || message.get_u32_le() != crc32fast::hash(message) {
            return Err(garbled());
        }
        let packed = Self {
            offset: message.get_u64_le(),
            length: message.get_u32_le() as usize,
            compressed: message,
        };
        (packed.length <= MAX_BLOCK)
            .then_some(packed)
            .ok_or_else(garbled)
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + self.length, 0);
        match lz4_flex::block::decompress_into(self.compressed, &mut bytes[start..]) {
            Ok(length) if length == self.length => Ok(()),
            _ => Err(garbled()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_fits_the_limit_and_any_damage_is_noticed() {
        let mut random = fastrand::Rng::with_seed(1);
        for limit in [512, 4096, 1 << 20] {
            let block: Vec<u8> = (0..block_bytes(limit)).map(|_| random.u8(..)).collect();
            let message = pack(7, &block);
            assert!(message.len() <= limit);
            let (packed, mut back) = (Packed::new(&message).unwrap(), Vec::new());
            packed.append_to(&mut back).unwrap();
            assert!(packed.offset == 7 && back == block);

            let mut damaged = message.to_vec();
            damaged[random.usize(..message.len())] ^= 1;
            assert!(Packed::new(&damaged).is_err() && Packed::new(&message[..9]).is_err());
        }
    }
}
