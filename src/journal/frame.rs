//! The bytes of a frame, for writer and reader alike. `docs/journal.md` draws them.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::position::Offset;
use crate::{GapCause, JournalId, Position};

pub const HEADER_BYTES: usize = 24;
/// No frame without changes is longer, labels aside.
pub const MARK_BYTES: usize = 64;
const OUTCOME_BYTES: usize = 8;
/// Leaves room to count on.
const MAX_EPOCH: u64 = u64::MAX / 2;

const COMMIT: u32 = 1;
const PREPARED: u32 = 2;
const OPENING: u32 = 3;
const END: u32 = 4;
const EPOCH: u32 = 5;
const STATEMENT: u32 = 6;

const LENGTH_MASK: u32 = (1 << 24) - 1;
const DURABLE: u32 = 1 << 28;
const HAS_LABELS: u32 = 1 << 29;
const HAS_PIECES: u32 = 1 << 30;

/// A gap's stored code is its place here, from 1.
const GAP_CAUSES: [GapCause; 4] = [
    GapCause::PowerLoss,
    GapCause::SourceAhead,
    GapCause::SourceRewound,
    GapCause::Discarded,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Commit {
        token: u64,
    },
    /// Followed by a word for the outcome, which the checksum leaves out.
    Prepared {
        token: u64,
        previous_token: u64,
    },
    /// The first frame of a segment.
    Opening(Opening),
    /// The last frame of a segment.
    End,
    /// Where a recovery took up writing again.
    Epoch {
        epoch: u64,
    },
    /// The source's last token is now this one. Unless it is the first such news, there is a gap.
    Statement {
        token: u64,
        gap: Option<GapCause>,
    },
}

/// What recovery needs in order to start here and not at the beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub epoch: u64,
    pub segment_bytes: u64,
    pub last_token: u64,
    pub last_token_at: Offset,
    /// The oldest segment with a transaction that is undecided now, or else this one.
    pub undecided_from: u32,
}

/// The pieces that hold a large transaction's changes before those in its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pieces {
    pub count: u64,
    /// Of the last piece. Each is seeded with the one before, so this vouches for all.
    pub checksum: u32,
}

/// What a transaction's frame carries besides its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras<'a> {
    pub durable: bool,
    pub origin: &'a str,
    pub user: &'a str,
    pub pieces: Option<Pieces>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    Aborted,
}

impl Outcome {
    /// The two differ in every bit, and mean nothing at another offset.
    pub fn word(self, at: Offset) -> u64 {
        let committed = at.0 ^ 0xc0c0_a5a5_5a5a_c3c5;
        match self {
            Self::Committed => committed,
            Self::Aborted => !committed,
        }
    }

    pub fn from_word(word: u64, at: Offset) -> Option<Self> {
        let outcomes = [Self::Committed, Self::Aborted];
        outcomes
            .into_iter()
            .find(|outcome| outcome.word(at) == word)
    }
}

/// Ties checksums to one journal.
#[derive(Clone, Copy, Debug)]
pub struct Salt(pub u64);

impl Salt {
    pub fn new(id: JournalId) -> Self {
        Self(id.0 as u64 ^ (id.0 >> 64) as u64)
    }

    /// Mixed in after the CRC, so that the CRC is done before the frame's place is known.
    #[inline]
    fn at(self, epoch: u64, offset: Offset) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let seed = self.0 ^ epoch.wrapping_mul(ODD) ^ offset.0;
        (seed.wrapping_mul(ODD) >> 32) as u32
    }
}

/// A whole frame that lacks only its place.
pub struct Sealed<'a> {
    bytes: &'a mut [u8],
    crc: u32,
    pub content: Content,
    pub durable: bool,
}

impl<'a> Sealed<'a> {
    /// `buffer` holds room for the header, then the changes. The rest is appended to it.
    #[inline(always)]
    pub fn new(buffer: &'a mut Vec<u8>, content: Content, extras: Extras, time: u64) -> Self {
        let mut flags = if extras.durable { DURABLE } else { 0 };
        if !(extras.origin.is_empty() && extras.user.is_empty()) {
            flags |= HAS_LABELS;
            for label in [extras.origin, extras.user] {
                buffer.extend_from_slice(label.as_bytes());
                buffer.extend_from_slice(&(label.len() as u16).to_le_bytes());
            }
        }
        if let Some(pieces) = extras.pieces {
            flags |= HAS_PIECES;
            buffer.put_u64_le(pieces.count);
            buffer.put_u32_le(pieces.checksum);
        }
        let (kind, subject) = put_content(buffer, content);
        let length = buffer.len();
        buffer.extend_from_slice(&[0; 16]);
        buffer.truncate(stored_bytes(length, kind));
        let shape = length as u32 | kind << 24 | flags;
        buffer[4..8].copy_from_slice(&shape.to_le_bytes());
        buffer[8..16].copy_from_slice(&subject.to_le_bytes());
        buffer[16..24].copy_from_slice(&time.to_le_bytes());
        Self {
            crc: crc32fast::hash(&buffer[4..length]),
            bytes: buffer,
            content,
            durable: extras.durable,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    #[inline]
    pub fn place(&mut self, salt: Salt, epoch: u64, offset: Offset) -> Position {
        let checksum = self.crc ^ salt.at(epoch, offset);
        self.bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        Position {
            epoch,
            offset,
            checksum,
        }
    }
}

/// Returns the kind, and the token or epoch that goes in the header.
#[inline(always)]
fn put_content(buffer: &mut Vec<u8>, content: Content) -> (u32, u64) {
    match content {
        Content::Commit { token } => (COMMIT, token),
        Content::Prepared {
            token,
            previous_token,
        } => {
            buffer.extend_from_slice(&previous_token.to_le_bytes());
            (PREPARED, token)
        }
        Content::Opening(opening) => {
            buffer.put_u64_le(opening.segment_bytes);
            buffer.put_u64_le(opening.last_token);
            buffer.put_u64_le(opening.last_token_at.0);
            buffer.put_u32_le(opening.undecided_from);
            (OPENING, opening.epoch)
        }
        Content::End => (END, 0),
        Content::Epoch { epoch } => (EPOCH, epoch),
        Content::Statement { token, gap } => {
            let place = GAP_CAUSES.iter().position(|cause| Some(*cause) == gap);
            buffer.put_u8(place.map_or(0, |place| place as u8 + 1));
            (STATEMENT, token)
        }
    }
}

#[inline]
fn stored_bytes(length: usize, kind: u32) -> usize {
    length.next_multiple_of(8) + if kind == PREPARED { OUTCOME_BYTES } else { 0 }
}

/// Where the outcome is, given the end of a prepared frame.
pub fn outcome_offset(next: Offset) -> Offset {
    Offset(next.0 - OUTCOME_BYTES as u64)
}

/// A frame that has passed its checksum. The ranges are bytes of its segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub position: Position,
    pub next: Offset,
    pub content: Content,
    pub durable: bool,
    pub time: u64,
    pub pieces: Option<Pieces>,
    pub changes: Range<usize>,
    pub origin: Range<usize>,
    pub user: Range<usize>,
}

impl Frame {
    /// `read` gives a length of the segment's bytes from a start. `epoch` is that of the frame
    /// before; an opening or an epoch mark names its own, which is never lower.
    #[inline(always)]
    pub fn parse<'a>(
        read: impl Fn(usize, usize) -> Option<&'a [u8]>,
        salt: Salt,
        mut epoch: u64,
        offset: Offset,
    ) -> Option<Self> {
        let start = offset.byte();
        let mut header = read(start, HEADER_BYTES)?;
        let (checksum, shape) = (header.get_u32_le(), header.get_u32_le());
        let (subject, time) = (header.get_u64_le(), header.get_u64_le());
        let (length, kind) = ((shape & LENGTH_MASK) as usize, shape >> 24 & 0xf);
        if kind == OPENING || kind == EPOCH {
            epoch = epoch.max(subject);
        }
        let bytes = read(start, length)?;
        let mut body = bytes.get(HEADER_BYTES..)?;
        if crc32fast::hash(&bytes[4..]) ^ salt.at(epoch, offset) != checksum {
            return None;
        }
        let content = take_content(&mut body, kind, subject)?;
        if (kind == OPENING) != (start == 0) || epoch > MAX_EPOCH {
            return None;
        }
        let mut pieces = None;
        if shape & HAS_PIECES != 0 {
            let mut fields = take_last(&mut body, 12)?;
            let (count, checksum) = (fields.get_u64_le(), fields.get_u32_le());
            pieces = Some(Pieces { count, checksum });
        }
        let body_start = start + HEADER_BYTES;
        let (mut user, mut origin) = (0..0, 0..0);
        if shape & HAS_LABELS != 0 {
            for label in [&mut user, &mut origin] {
                let length = take_last(&mut body, 2)?.get_u16_le().into();
                take_last(&mut body, length)?;
                *label = body_start + body.len()..body_start + body.len() + length;
            }
        }
        Some(Self {
            position: Position {
                epoch,
                offset,
                checksum,
            },
            next: offset.plus(stored_bytes(length, kind)),
            content,
            durable: shape & DURABLE != 0,
            time,
            pieces,
            changes: body_start..body_start + body.len(),
            origin,
            user,
        })
    }
}

#[inline(always)]
fn take_content(body: &mut &[u8], kind: u32, subject: u64) -> Option<Content> {
    Some(match kind {
        COMMIT => Content::Commit { token: subject },
        PREPARED if subject != 0 => Content::Prepared {
            token: subject,
            previous_token: take_last(body, 8)?.get_u64_le(),
        },
        OPENING => {
            let mut fields = take_last(body, 28)?;
            Content::Opening(Opening {
                epoch: subject,
                segment_bytes: fields.get_u64_le(),
                last_token: fields.get_u64_le(),
                last_token_at: Offset(fields.get_u64_le()),
                undecided_from: fields.get_u32_le(),
            })
        }
        END => Content::End,
        EPOCH => Content::Epoch { epoch: subject },
        STATEMENT => Content::Statement {
            token: subject,
            gap: match take_last(body, 1)?[0] {
                0 => None,
                code => Some(*GAP_CAUSES.get(usize::from(code) - 1)?),
            },
        },
        _ => return None,
    })
}

#[inline]
fn take_last<'a>(body: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    body.split_off(body.len().checked_sub(length)?..)
}
