//! Numbers in the formats B, F, G, P and U.

use std::ops::Neg;

use tapline::fdt::ByteOrder;

use super::fault::Cause;

/// A binary number of more bytes may not fit an `i128`.
const MAX_UNSIGNED_BYTES: usize = 15;
pub(super) const WORD_BYTES: usize = 8;
/// A byte times this is a word with that byte in every place.
pub(super) const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

#[derive(Clone, Copy)]
pub(super) enum Notation {
    Unsigned(ByteOrder),
    Signed(ByteOrder),
    Packed,
    Unpacked,
}

impl Notation {
    /// The most decimal digits that so many bytes can hold.
    pub fn digits(self, length: usize) -> u8 {
        let digits_of_bits = |bits: usize| ((1u128 << bits) - 1).ilog10() as usize + 1;
        (match self {
            Self::Unsigned(_) => digits_of_bits(8 * length.min(MAX_UNSIGNED_BYTES)),
            Self::Signed(_) => digits_of_bits(8 * length - 1),
            Self::Packed => 2 * length - 1,
            Self::Unpacked => length,
        }) as u8
    }

    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> Result<i128, Cause> {
        match self {
            _ if bytes.is_empty() => Ok(0),
            _ if bytes.len() > WORD_BYTES => self.read_long(bytes),
            Self::Unsigned(order) => Ok(unsigned(bytes, order).into()),
            Self::Signed(order) => Ok(signed(bytes, order).into()),
            Self::Packed => short_packed(bytes).map(i128::from).ok_or(Cause::Packed),
            Self::Unpacked => short_unpacked(bytes).map(i128::from).ok_or(Cause::Unpacked),
        }
    }

    #[inline(never)]
    fn read_long(self, bytes: &[u8]) -> Result<i128, Cause> {
        let (head, tail) = bytes.split_at(bytes.len() - WORD_BYTES);
        match self {
            Self::Unsigned(ByteOrder::Big) => long_unsigned(bytes.iter()),
            Self::Unsigned(ByteOrder::Little) => long_unsigned(bytes.iter().rev()),
            Self::Signed(_) => Err(Cause::Overflow),
            Self::Packed => long_packed(head, tail).ok_or(Cause::Packed),
            Self::Unpacked => long_unpacked(head, tail).ok_or(Cause::Unpacked),
        }
    }
}

/// Of 1 to 8 bytes, as are the other short numbers.
#[inline(always)]
pub(super) fn short_packed(bytes: &[u8]) -> Option<i64> {
    packed_tail(bytes).map(|(digits, negative)| with_sign(digits as i64, negative))
}

#[inline(always)]
pub(super) fn short_unpacked(bytes: &[u8]) -> Option<i64> {
    unpacked_tail(bytes).map(|(digits, negative)| with_sign(digits as i64, negative))
}

#[inline(always)]
fn with_sign<N: Neg<Output = N>>(magnitude: N, negative: bool) -> N {
    if negative { -magnitude } else { magnitude }
}

#[inline]
fn signed(bytes: &[u8], order: ByteOrder) -> i64 {
    let unused_bits = 64 - 8 * bytes.len();
    (unsigned(bytes, order) << unused_bits) as i64 >> unused_bits
}

/// Of at most 8 bytes. Overlapping loads take the place of a loop.
#[inline(always)]
pub(super) fn unsigned(bytes: &[u8], order: ByteOrder) -> u64 {
    let length = bytes.len();
    let little_endian = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&low), Some(&high)) => {
            u64::from(u32::from_le_bytes(low))
                | u64::from(u32::from_le_bytes(high)) << (8 * (length - 4))
        }
        _ if length == 0 => return 0,
        _ => [0, length / 2, length - 1]
            .iter()
            .fold(0, |word, &at| word | u64::from(bytes[at]) << (8 * at)),
    };
    match order {
        ByteOrder::Little => little_endian,
        ByteOrder::Big => little_endian.swap_bytes() >> (64 - 8 * length),
    }
}

fn long_unsigned<'a>(mut high_first: impl Iterator<Item = &'a u8>) -> Result<i128, Cause> {
    high_first.try_fold(0, |high: i128, &byte| {
        match high >> (8 * (MAX_UNSIGNED_BYTES - 1)) {
            0 => Ok(high << 8 | i128::from(byte)),
            _ => Err(Cause::Overflow),
        }
    })
}

/// The last 1 to 8 bytes of a packed decimal: their digits, and whether the sign is minus.
#[inline(always)]
fn packed_tail(bytes: &[u8]) -> Option<(u64, bool)> {
    let word = unsigned(bytes, ByteOrder::Big);
    Some((packed_digits(word >> 4)?, is_minus(word as u8 & 0xf)?))
}

fn long_packed(head: &[u8], tail: &[u8]) -> Option<i128> {
    let (low, negative) = packed_tail(tail)?;
    let high = packed_digits(unsigned(head, ByteOrder::Big))?;
    Some(with_sign(
        i128::from(high) * 10i128.pow(15) + i128::from(low),
        negative,
    ))
}

/// IBM's signs: B and D are minus; A, C, E and F are plus.
#[inline(always)]
fn is_minus(sign: u8) -> Option<bool> {
    (sign >= 0xa).then_some((sign == 0xb) | (sign == 0xd))
}

/// Sixteen digits, one in each half of a byte.
#[inline(always)]
fn packed_digits(word: u64) -> Option<u64> {
    // A digit is above 9 if it has the bit for 8, and that for 4 or 2.
    let valid = word & (word << 1 | word << 2) & (0x88 * EACH_BYTE) == 0;
    valid.then(|| join_bytes(join(word, 4, 0x0f * EACH_BYTE, 10), 100))
}

/// The last 1 to 8 bytes of an unpacked decimal. Each has a digit in its low half, and 3 (ASCII) or
/// F (EBCDIC) in its high half; but the last has the sign there, which also tells the two apart.
#[inline(always)]
fn unpacked_tail(bytes: &[u8]) -> Option<(u64, bool)> {
    let last = *bytes.last()?;
    let negative = if last >> 4 | 4 == 7 {
        last >> 4 == 7
    } else {
        is_minus(last >> 4)?
    };
    let word = unsigned(bytes, ByteOrder::Big) & !0xf0 | u64::from(zone(last));
    Some((unpacked_digits(word, bytes.len(), zone(last))?, negative))
}

fn long_unpacked(head: &[u8], tail: &[u8]) -> Option<i128> {
    let ((low, negative), zone) = (unpacked_tail(tail)?, zone(*tail.last()?));
    let append =
        |high: i128, digits: u64| high * 10i128.pow(WORD_BYTES as u32) + i128::from(digits);
    let high = head.rchunks(WORD_BYTES).rev().try_fold(0, |high, bytes| {
        Some(append(
            high,
            unpacked_digits(unsigned(bytes, ByteOrder::Big), bytes.len(), zone)?,
        ))
    })?;
    Some(with_sign(append(high, low), negative))
}

#[inline(always)]
fn zone(last_byte: u8) -> u8 {
    if last_byte < 0x80 { 0x30 } else { 0xf0 }
}

#[inline(always)]
fn unpacked_digits(word: u64, length: usize, zone: u8) -> Option<u64> {
    let digits = word ^ (u64::from(zone) * EACH_BYTE) >> (64 - 8 * length);
    let valid = (digits | digits.wrapping_add(6 * EACH_BYTE)) & (0xf0 * EACH_BYTE) == 0;
    valid.then(|| join_bytes(digits, 10))
}

/// The number whose digits in `base` are the word's bytes.
#[inline(always)]
fn join_bytes(word: u64, base: u64) -> u64 {
    let word = join(word, 8, 0x00ff_00ff_00ff_00ff, base);
    let word = join(word, 16, 0x0000_ffff_0000_ffff, base.pow(2));
    join(word, 32, 0x0000_0000_ffff_ffff, base.pow(4))
}

/// Joins all neighbouring digits of so many bits at once. The higher of each pair counts
/// `1 << bits` and should count `base`, so the excess is taken off.
#[inline(always)]
fn join(word: u64, bits: u32, lower_digits: u64, base: u64) -> u64 {
    word - (word >> bits & lower_digits) * ((1 << bits) - base)
}

pub(super) fn ieee_float(bytes: &[u8], order: ByteOrder) -> f64 {
    match (unsigned(bytes, order), bytes.len()) {
        (bits, 4) => f32::from_bits(bits as u32).into(),
        (bits, _) => f64::from_bits(bits),
    }
}

/// A sign bit, a power of 16 in excess-64, and a fraction of 24 or 56 bits.
pub(super) fn ibm_float(bytes: &[u8], order: ByteOrder) -> Result<f64, Cause> {
    let bits = unsigned(bytes, order) << (64 - 8 * bytes.len());
    let fraction = bits & ((1 << 56) - 1);
    if fraction as f64 as u64 != fraction {
        return Err(Cause::Inexact);
    }
    let power_of_two = 4 * ((bits >> 56 & 0x7f) as i64 - 64) - 56;
    // Built from its bits, as `powi` does not promise an exact result.
    let magnitude = fraction as f64 * f64::from_bits(((power_of_two + 1023) as u64) << 52);
    Ok(if bits >> 63 == 1 {
        -magnitude
    } else {
        magnitude
    })
}
