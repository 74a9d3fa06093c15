//! Moving the tail to a new segment.

use std::sync::Arc;

use super::Core;
use super::append::{Need, Purpose};
use super::frame::{Content, Extras, HEADER_BYTES, Opening, Sealed};
use super::lock::Appender;
use super::segment::Segment;
use crate::position::Offset;
use crate::sys::os;
use crate::{Position, Result, crash_point};

/// Segments are sized to last about this long.
const SEGMENT_LIFE_MICROS: u64 = 125_000;
/// Pieces are released with their frame's segment, which is therefore ended early past this.
const HEAVY_BYTES: u64 = 16 << 20;

impl Appender<'_> {
    pub(super) fn roll(&mut self, next: Arc<Segment>) -> Result<()> {
        let (core, tail) = (self.core, self.core.control.tail());
        core.folder.verify()?;
        if next.bytes(0..HEADER_BYTES) != [0; HEADER_BYTES] {
            // Copying a backup over the folder leaves later segments of the history that it undoes.
            next.wipe_from(0)?;
            core.sync_file(&next.file, &next.path)?;
        }
        let opening = self.write_opening(&next)?;
        crash_point("segment-opened");
        let ended = Arc::clone(self.segment()?);
        // The end mark makes the opening count.
        self.unfinished = true;
        self.write_mark(&ended, tail, Content::End)?;
        crash_point("segment-ended");
        let (rare, now) = (&core.control.live.rare, os::now_micros());
        let lasted = now.saturating_sub(rare.segment_opened_micros.get()).max(1);
        let at_this_rate = tail.byte() as u64 * SEGMENT_LIFE_MICROS / lasted;
        rare.next_segment_bytes
            .set(at_this_rate.min(2 * next.len() as u64));
        self.enter(next, opening)
    }

    /// Leaves the present segment without an end, for when there is none or it is damaged.
    pub(super) fn start_afresh(&mut self, segment: Arc<Segment>) -> Result<()> {
        let opening = self.write_opening(&segment)?;
        self.enter(segment, opening)
    }

    fn write_opening(&mut self, segment: &Segment) -> Result<Written> {
        let live = &self.core.control.live;
        let opening = Opening {
            epoch: live.epoch.get(),
            segment_bytes: segment.len() as u64,
            last_token: live.last_token.get(),
            last_token_at: live.last_token_at.get(),
            undecided_from: self.oldest_undecided_segment().unwrap_or(segment.number),
        };
        self.write_mark(
            segment,
            Offset::new(segment.number, 0),
            Content::Opening(opening),
        )
    }

    fn write_mark(&self, segment: &Segment, at: Offset, content: Content) -> Result<Written> {
        let mut buffer = vec![0; HEADER_BYTES];
        let mut mark = Sealed::new(&mut buffer, content, Extras::default(), os::now_micros());
        let position = mark.place(self.core.salt, self.core.control.live.epoch.get(), at);
        segment.write(
            at.byte(),
            mark.bytes(),
            self.core.expects_sync(self.core.control.tail()),
        )?;
        Ok(Written {
            position,
            next: at.plus(mark.bytes().len()),
            content,
        })
    }

    fn enter(&mut self, segment: Arc<Segment>, opening: Written) -> Result<()> {
        let rare = &self.core.control.live.rare;
        rare.segment_opened_micros.set(os::now_micros());
        rare.attached_bytes.set(0);
        self.note(opening.position, opening.next, opening.content)?;
        self.publish(opening.next);
        self.has_news = true;
        self.core.take_readied(segment.number);
        let bytes = segment.len();
        self.install(segment, bytes);
        Ok(())
    }
}

struct Written {
    position: Position,
    next: Offset,
    content: Content,
}

impl Core {
    /// Lets consumers release large transactions without waiting for the segment to fill.
    pub fn roll_if_heavy(&self) -> Result<()> {
        let attached = &self.control.live.rare.attached_bytes;
        let is_heavy =
            attached.get() > 0 && attached.get() >= HEAVY_BYTES.min(self.size_limit()? / 8);
        if is_heavy || self.segment_with_last_token().is_some() {
            self.make_way(self.lock()?, Need::mark(Purpose::Settling), true)?;
        }
        Ok(())
    }
}
