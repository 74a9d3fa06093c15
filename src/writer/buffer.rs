//! Where a transaction's changes gather: memory, and from a piece's worth on, a file.

use std::convert::Infallible;

use crate::Result;
use crate::journal::Core;
use crate::journal::change::Record;
use crate::journal::frame::{Content, Extras, HEADER_BYTES, Sealed};
use crate::journal::pieces::{PIECE_BYTES, PieceWriter};

/// The most that a writer keeps for itself. A larger transaction borrows a full-size buffer.
const OWN_BYTES: usize = 32 << 10;
const FULL_BYTES: usize = HEADER_BYTES + PIECE_BYTES;
/// For what a frame has after its changes.
const TRAILER_BYTES: usize = 4 << 10;

pub struct Buffer {
    /// Room for the frame's header, then the changes that are in no piece.
    pub frame: Vec<u8>,
    pub pieces: Option<Box<PieceWriter>>,
    /// The writer's own buffer, while `frame` is a borrowed one.
    set_aside: Option<Vec<u8>>,
    /// How long `frame` may grow without more ado.
    limit: usize,
}

impl Buffer {
    pub fn new() -> Self {
        Self {
            frame: vec![0; HEADER_BYTES],
            pieces: None,
            set_aside: None,
            limit: OWN_BYTES,
        }
    }

    /// Bytes of changes.
    #[inline]
    pub fn len(&self) -> u64 {
        self.piece_count() * PIECE_BYTES as u64 + (self.frame.len() - HEADER_BYTES) as u64
    }

    #[inline]
    fn piece_count(&self) -> u64 {
        self.pieces
            .as_ref()
            .map_or(0, |pieces| pieces.written.count)
    }

    /// Adds a change if memory at hand will do.
    #[inline(always)]
    pub fn try_push(&mut self, record: &Record<&[u8]>) -> bool {
        let fits = self.frame.len() + record.stored_bytes() <= self.limit;
        if fits {
            let Ok(()) = record.encode(|part| {
                self.frame.extend_from_slice(part);
                Ok::<(), Infallible>(())
            });
        }
        fits
    }

    /// After an error a part of the change may have been added.
    pub fn push(&mut self, core: &Core, record: &Record<&[u8]>) -> Result<()> {
        self.borrow_full_size(core)?;
        record.encode(|mut part| {
            while let Some(filling) = part.split_off(..FULL_BYTES - self.frame.len()) {
                self.frame.extend_from_slice(filling);
                let pieces = match &mut self.pieces {
                    Some(pieces) => pieces,
                    none => none.insert(Box::new(PieceWriter::create(core)?)),
                };
                pieces.push(core, &mut self.frame, HEADER_BYTES)?;
            }
            self.frame.extend_from_slice(part);
            Ok(())
        })
    }

    fn borrow_full_size(&mut self, core: &Core) -> Result<()> {
        if self.set_aside.is_none() {
            let mut large = core.spare_buffers.take();
            large
                .try_reserve_exact(FULL_BYTES + TRAILER_BYTES)
                .map_err(crate::Error::out_of_memory)?;
            large.extend_from_slice(&self.frame);
            self.set_aside = Some(std::mem::replace(&mut self.frame, large));
            self.limit = FULL_BYTES;
        }
        Ok(())
    }

    /// Makes the transaction's frame, and gives the pieces that go with it.
    #[inline(always)]
    pub fn seal(
        &mut self,
        content: Content,
        durable: bool,
        [origin, user]: [&str; 2],
        time: u64,
    ) -> (Sealed<'_>, Option<&mut PieceWriter>) {
        let pieces = self
            .pieces
            .as_deref_mut()
            .filter(|pieces| pieces.written.count > 0);
        let extras = Extras {
            durable,
            origin,
            user,
            pieces: pieces.as_ref().map(|pieces| pieces.written),
        };
        (Sealed::new(&mut self.frame, content, extras, time), pieces)
    }

    /// Keeps `len` bytes of changes. After an error what is left is unusable.
    pub fn truncate(&mut self, core: &Core, len: u64) -> Result<()> {
        let count = (len / PIECE_BYTES as u64).min(self.piece_count());
        if let Some(pieces) = self
            .pieces
            .as_mut()
            .filter(|pieces| count < pieces.written.count)
        {
            self.frame.truncate(HEADER_BYTES);
            pieces.cut(core, count, &mut self.frame)?;
        }
        self.frame
            .truncate(HEADER_BYTES + (len - count * PIECE_BYTES as u64) as usize);
        Ok(())
    }

    #[inline]
    pub fn clear(&mut self, core: &Core) {
        if self.set_aside.is_some() {
            self.give_back(core);
        }
        self.frame.truncate(HEADER_BYTES);
    }

    #[cold]
    fn give_back(&mut self, core: &Core) {
        if let Some(pieces) = self.pieces.take() {
            pieces.finish(core);
        }
        if let Some(own) = self.set_aside.take() {
            let large = std::mem::replace(&mut self.frame, own);
            self.limit = OWN_BYTES;
            core.spare_buffers.give_back(large);
        }
    }
}
