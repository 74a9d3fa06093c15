//! What a feed consists of. Each record is its length, a tag, and its fields.

use bytes::Buf;
use tapline::{Gap, GapCause, Operation, Position, Transaction};

use super::garbled;
use crate::Result;
use crate::span::{Chunk, Span};

pub(crate) const LENGTH_BYTES: usize = 4;
/// Stands for the length of an image that is absent.
const ABSENT: u32 = u32::MAX;

const OPERATIONS: [Operation; 6] = [
    Operation::Insert,
    Operation::Update,
    Operation::Delete,
    Operation::Truncate,
    Operation::Reload,
    Operation::Define,
];
const CAUSES: [GapCause; 4] = [
    GapCause::PowerLoss,
    GapCause::SourceAhead,
    GapCause::SourceRewound,
    GapCause::Discarded,
];

pub(crate) enum Record<'a> {
    Begin(Transaction<'a>),
    Change {
        /// Its place among the feed's definitions.
        definition: u32,
        operation: Operation,
        isn: u64,
        before: Option<&'a [u8]>,
        after: Option<&'a [u8]>,
    },
    End(Position),
    Gap(Gap),
    /// A definition in its stored form, before the first change that needs it.
    Definition(u32, &'a [u8]),
    /// The journal has nothing more for now, and whether that is for an undecided prepare.
    Idle(Position, bool),
    /// A scanned row's ISN and image.
    Row(u64, &'a [u8]),
    Scanned(Chunk),
    /// A [`Fault`](super::call::Fault) in JSON, with which the feed ends.
    Failure(&'a [u8]),
}

/// Gathers a record's fields of fixed size.
struct Head([u8; 48], usize);

impl Head {
    #[inline]
    fn new(tag: u8) -> Self {
        Self([0; 48], LENGTH_BYTES).and([tag])
    }

    #[inline]
    fn and<const N: usize>(mut self, bytes: [u8; N]) -> Self {
        self.0[self.1..self.1 + N].copy_from_slice(&bytes);
        self.1 += N;
        self
    }
}

fn code<T: PartialEq>(all: &[T], one: T) -> [u8; 1] {
    [all.iter()
        .position(|it| *it == one)
        .expect("all are listed") as u8]
}

impl<'a> Record<'a> {
    /// Whether these bytes are a change's, which is the only record that is too common to read twice.
    #[inline]
    pub fn is_change(bytes: &[u8]) -> bool {
        bytes.first() == Some(&b'c')
    }

    /// Gives the record in pieces, so that a large value is not copied whole.
    #[inline]
    pub fn write(&self, mut put: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let length =
            |image: Option<&[u8]>| image.map_or(ABSENT, |it| it.len() as u32).to_le_bytes();
        let (mut head, tails): (Head, [&[u8]; 2]) = match *self {
            Self::Begin(ref begin) => (
                (Head::new(b'b').and(begin.position.to_bytes()))
                    .and(begin.token.to_le_bytes())
                    .and(begin.commit_time.to_le_bytes())
                    .and((begin.origin.len() as u32).to_le_bytes()),
                [begin.origin.as_bytes(), begin.user.as_bytes()],
            ),
            Self::Change {
                definition,
                operation,
                isn,
                before,
                after,
            } => (
                (Head::new(b'c').and(definition.to_le_bytes()))
                    .and(code(&OPERATIONS, operation))
                    .and(isn.to_le_bytes())
                    .and(length(before))
                    .and([after.is_some().into()]),
                [before.unwrap_or_default(), after.unwrap_or_default()],
            ),
            Self::End(position) => (Head::new(b'e').and(position.to_bytes()), [&[], &[]]),
            Self::Gap(gap) => (
                (Head::new(b'g').and(gap.position.to_bytes()))
                    .and(code(&CAUSES, gap.cause))
                    .and(gap.source_token.to_le_bytes()),
                [&[], &[]],
            ),
            Self::Definition(place, bytes) => {
                (Head::new(b'd').and(place.to_le_bytes()), [bytes, &[]])
            }
            Self::Idle(position, waits) => {
                let head = Head::new(b'i').and(position.to_bytes());
                (head.and([waits.into()]), [&[], &[]])
            }
            Self::Row(isn, image) => (Head::new(b'r').and(isn.to_le_bytes()), [image, &[]]),
            Self::Scanned(Chunk::More) => (Head::new(b'm'), [&[], &[]]),
            Self::Scanned(Chunk::Redefined) => (Head::new(b'x'), [&[], &[]]),
            Self::Scanned(Chunk::Last(span)) => {
                let head = Head::new(b'l').and(span.start.to_bytes());
                (head.and(span.end.to_bytes()), [&[], &[]])
            }
            Self::Failure(json) => (Head::new(b'f'), [json, &[]]),
        };
        let bytes = head.1 - LENGTH_BYTES + tails[0].len() + tails[1].len();
        let bytes = u32::try_from(bytes).expect("the journal's limit on images is far lower");
        head.0[..LENGTH_BYTES].copy_from_slice(&bytes.to_le_bytes());
        put(&head.0[..head.1])?;
        tails.into_iter().try_for_each(put)
    }

    /// Takes the bytes after the length.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        Self::parse(bytes).ok_or_else(garbled)
    }

    #[inline]
    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let position = |rest: &mut &[u8]| {
            let (bytes, later) = rest.split_first_chunk()?;
            *rest = later;
            Some(Position::from_bytes(*bytes))
        };
        Some(match rest.try_get_u8().ok()? {
            b'c' => Self::Change {
                definition: rest.try_get_u32_le().ok()?,
                operation: *OPERATIONS.get(usize::from(rest.try_get_u8().ok()?))?,
                isn: rest.try_get_u64_le().ok()?,
                before: None,
                after: None,
            }
            .with_images(rest)?,
            b'b' => {
                let position = position(&mut rest)?;
                let (token, commit_time) =
                    (rest.try_get_u64_le().ok()?, rest.try_get_u64_le().ok()?);
                let origin_bytes = rest.try_get_u32_le().ok()? as usize;
                let (origin, user) = str::from_utf8(rest).ok()?.split_at_checked(origin_bytes)?;
                Self::Begin(Transaction {
                    position,
                    token,
                    commit_time,
                    origin,
                    user,
                })
            }
            b'e' => Self::End(position(&mut rest)?),
            b'g' => Self::Gap(Gap {
                position: position(&mut rest)?,
                cause: *CAUSES.get(usize::from(rest.try_get_u8().ok()?))?,
                source_token: rest.try_get_u64_le().ok()?,
            }),
            b'd' => Self::Definition(rest.try_get_u32_le().ok()?, rest),
            b'i' => Self::Idle(position(&mut rest)?, rest.try_get_u8().ok()? != 0),
            b'r' => Self::Row(rest.try_get_u64_le().ok()?, rest),
            b'm' => Self::Scanned(Chunk::More),
            b'x' => Self::Scanned(Chunk::Redefined),
            b'l' => Self::Scanned(Chunk::Last(Span {
                start: position(&mut rest)?,
                end: position(&mut rest)?,
            })),
            b'f' => Self::Failure(rest),
            _ => return None,
        })
    }

    #[inline]
    fn with_images(mut self, mut rest: &'a [u8]) -> Option<Self> {
        let (before_bytes, has_after) = (rest.try_get_u32_le().ok()?, rest.try_get_u8().ok()?);
        if let Self::Change { before, after, .. } = &mut self {
            if before_bytes != ABSENT {
                *before = Some(rest.split_off(..before_bytes as usize)?);
            }
            *after = (has_after != 0).then_some(rest);
        }
        Some(self)
    }
}
