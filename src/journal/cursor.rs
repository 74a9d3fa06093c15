//! Walks frames in order, from segment to segment.

use super::Core;
use super::frame::{Content, Frame};
use super::segment::{HUGE_PAGE_BYTES, Segment};
use crate::error::fail;
use crate::position::Offset;
use crate::{Position, Result};

pub struct Cursor {
    pub segment: Segment,
    /// The last frame that was passed.
    pub position: Position,
    pub next: Offset,
    /// From this byte on, the memory of what has been passed is worth releasing.
    release_at: usize,
}

impl Cursor {
    fn new(segment: Segment, position: Position, next: Offset) -> Self {
        let release_at = next.byte().next_multiple_of(HUGE_PAGE_BYTES);
        Self {
            segment,
            position,
            next,
            release_at,
        }
    }

    /// Stands after the segment's opening, which is returned too.
    pub fn open(core: &Core, number: u32) -> Result<(Self, Frame)> {
        let segment = Segment::open_to_read(core, number)?;
        let (opening, _) = segment.opening(core)?;
        Ok((Self::new(segment, opening.position, opening.next), opening))
    }

    pub fn after(core: &Core, position: Position) -> Result<Self> {
        let offset = position.offset;
        if offset.segment() >= core.control.first_segment() && offset < core.control.tail() {
            let segment = Segment::open_to_read(core, offset.segment())?;
            if segment.bytes(offset.byte()..offset.byte() + 4) == position.checksum.to_le_bytes() {
                let frame = segment.frame(core.salt, position.epoch, offset);
                let next = frame.ok_or_else(|| core.bad_frame(offset))?.next;
                return Ok(Self::new(segment, position, next));
            }
        }
        let journal = core.folder.path.display();
        fail!(
            Lost,
            "position {position} is no longer kept in {journal}, or never was"
        );
    }

    /// The next frame. At the end of a segment that is the next one's opening, and is passed at
    /// once. After an error the cursor has not moved.
    #[inline(always)]
    pub fn peek(&mut self, core: &Core) -> Result<Frame> {
        if self.next.byte() >= self.release_at {
            self.release_passed();
        }
        match self
            .segment
            .frame(core.salt, self.position.epoch, self.next)
        {
            Some(Frame {
                content: Content::End,
                ..
            }) => self.cross(core),
            Some(frame) => Ok(frame),
            None => Err(core.bad_frame(self.next)),
        }
    }

    #[cold]
    fn release_passed(&mut self) {
        self.segment.release_before(self.next.byte());
        self.release_at = (self.next.byte() + 1).next_multiple_of(HUGE_PAGE_BYTES);
    }

    #[cold]
    fn cross(&mut self, core: &Core) -> Result<Frame> {
        let (cursor, opening) = Self::open(core, self.segment.number + 1)?;
        *self = cursor;
        Ok(opening)
    }

    #[inline]
    pub fn pass(&mut self, frame: &Frame) {
        self.position = frame.position;
        self.next = frame.next;
    }
}
