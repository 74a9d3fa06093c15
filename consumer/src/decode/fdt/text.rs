//! Text in the formats A and W, written to a row as UTF-8.

use std::hint::select_unpredictable;

use tapline::fdt::{ByteOrder, Encoding};

use super::fault::Cause;
use super::number::{self, EACH_BYTE, WORD_BYTES};
use crate::{Changes, Row, Value};

/// The longest standard length of a field.
const MAX_BLANKS: usize = 16_381;
const BLANKS: u64 = b' ' as u64 * EACH_BYTE;

pub(super) enum Charset {
    Utf8,
    SingleByte(Box<[Character; 256]>),
}

/// A character's UTF-8.
#[derive(Clone, Copy)]
pub(super) struct Character {
    bytes: [u8; 4],
    /// 0 stands for no character.
    length: u8,
}

impl From<Option<char>> for Character {
    fn from(character: Option<char>) -> Self {
        let mut bytes = [0; 4];
        let length = character.map_or(0, |character| character.encode_utf8(&mut bytes).len() as u8);
        Self { bytes, length }
    }
}

impl Charset {
    pub fn new(encoding: Encoding) -> Self {
        if encoding == Encoding::UTF_8 {
            return Self::Utf8;
        }
        let name = encoding.name();
        let library = encoding_rs::Encoding::for_label(name.as_bytes());
        // The library follows web browsers, which read ASCII, ISO 8859-1 and ISO 8859-9 as
        // Windows code pages. A host means the standards themselves.
        let character = |byte: u8| match byte {
            ..0x80 => Some(byte.into()),
            _ if name == "us-ascii" => None,
            ..0xa0 if name.starts_with("iso-") => Some(byte.into()),
            _ => library?
                .decode_without_bom_handling_and_without_replacement(&[byte])?
                .chars()
                .next(),
        };
        Self::SingleByte(Box::new(std::array::from_fn(|byte| {
            character(byte as u8).into()
        })))
    }

    pub fn write(
        &self,
        bytes: &[u8],
        out: &mut Changes,
        row: Row,
        column: usize,
    ) -> Result<(), Cause> {
        match self {
            Self::SingleByte(characters) if !bytes.is_ascii() => write_characters(
                bytes.iter().map(|&byte| characters[usize::from(byte)]),
                out,
                row,
                column,
            ),
            Self::Utf8 if encoding_rs::Encoding::utf8_valid_up_to(bytes) < bytes.len() => {
                Err(Cause::Encoding)
            }
            _ => {
                out.set(row, column, Value::Text(bytes));
                Ok(())
            }
        }
    }
}

/// The length without trailing blanks, if the bytes are all ASCII.
///
/// No branch here depends on how long the value is: mispredicting that costs more than reading
/// every word of a short field.
#[inline(always)]
pub(super) fn ascii_length(bytes: &[u8]) -> Option<usize> {
    let (mut all_bits, mut end, mut last_marks) = (0, 0, u64::MAX);
    let mut note = |word: u64, word_end: usize, marks: u64| {
        all_bits |= word;
        (end, last_marks) = select_unpredictable(marks == 0, (end, last_marks), (word_end, marks));
    };
    if let Some(&last) = bytes.last_chunk() {
        // The last word may overlap the one before.
        for (index, &word) in bytes[..bytes.len() - 1].as_chunks().0.iter().enumerate() {
            let word = u64::from_le_bytes(word);
            note(word, (index + 1) * WORD_BYTES, word ^ BLANKS);
        }
        note(
            u64::from_le_bytes(last),
            bytes.len(),
            u64::from_le_bytes(last) ^ BLANKS,
        );
    } else if !bytes.is_empty() {
        let word = number::unsigned(bytes, ByteOrder::Little);
        note(word, bytes.len(), (word ^ BLANKS) << (64 - 8 * bytes.len()));
    }
    (all_bits & (0x80 * EACH_BYTE) == 0).then(|| end - last_marks.leading_zeros() as usize / 8)
}

pub(super) fn write_utf16(
    bytes: &[u8],
    order: ByteOrder,
    out: &mut Changes,
    row: Row,
    column: usize,
) -> Result<(), Cause> {
    let (units, []) = bytes.as_chunks::<2>() else {
        return Err(Cause::Encoding);
    };
    let units = units
        .iter()
        .map(|unit| number::unsigned(unit, order) as u16);
    write_characters(
        char::decode_utf16(units).map(|unit| unit.ok().into()),
        out,
        row,
        column,
    )
}

fn write_characters(
    characters: impl Iterator<Item = Character>,
    out: &mut Changes,
    row: Row,
    column: usize,
) -> Result<(), Cause> {
    let mut valid = true;
    out.set_text_with(row, column, |text| {
        for Character { bytes, length } in characters {
            // A copy of constant size needs neither a call nor a branch.
            let end = text.len() + usize::from(length);
            text.extend_from_slice(&bytes);
            text.truncate(end);
            valid &= length > 0;
        }
    });
    if valid { Ok(()) } else { Err(Cause::Encoding) }
}

/// Without trailing blanks, if `trim`.
#[inline(always)]
pub(super) fn trimmed(mut bytes: &[u8], trim: bool) -> &[u8] {
    if !trim {
        return bytes;
    }
    // Eight at a time, as most of a record is padding.
    while let Some((head, &tail)) = bytes.split_last_chunk() {
        let not_blank = u64::from_le_bytes(tail) ^ BLANKS;
        if not_blank != 0 {
            return &bytes[..bytes.len() - not_blank.leading_zeros() as usize / 8];
        }
        bytes = head;
    }
    while let [head @ .., b' '] = bytes {
        bytes = head;
    }
    bytes
}

pub(super) fn trimmed_utf16(mut bytes: &[u8], trim: bool, order: ByteOrder) -> &[u8] {
    let blank = if order == ByteOrder::Big {
        [0, b' ']
    } else {
        [b' ', 0]
    };
    while trim && let Some(head) = bytes.strip_suffix(&blank) {
        bytes = head;
    }
    bytes
}

pub(super) fn blanks(count: usize) -> &'static [u8] {
    static ALL: [u8; MAX_BLANKS] = [b' '; _];
    &ALL[..count]
}
