//! One segment: a preallocated file of frames, and its mapping.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::Advice;

use super::Core;
use super::folder::{Entry, if_found, open_file};
use super::frame::{Content, Frame, Opening, Outcome, Salt};
use crate::error::During;
use crate::position::Offset;
use crate::sys::mapping::Mapping;
use crate::sys::os;
use crate::{Error, ErrorKind, Result, crash_point};

pub const MIN_SEGMENT_BYTES: u64 = 1 << 20;
pub const MAX_SEGMENT_BYTES: u64 = 64 << 20;
const WIPE_BYTES: usize = 64 << 10;
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct Segment {
    pub number: u32,
    pub file: File,
    pub path: PathBuf,
    mapping: Mapping,
    prefaulted: Once,
}

impl Segment {
    pub fn open_to_read(core: &Core, number: u32) -> Result<Self> {
        Self::open(core, number, false)
    }

    pub fn open_to_write(core: &Core, number: u32) -> Result<Self> {
        Self::open(core, number, true)
    }

    fn open(core: &Core, number: u32, write: bool) -> Result<Self> {
        let path = core.folder.path_of(Entry::Segment(number));
        let opened = if_found(open_file(&path, write));
        // Checked afterwards, so that the file cannot be another journal's.
        core.folder.verify()?;
        let Some(file) = opened.during("open", &path)? else {
            return Err(core.missing(number));
        };
        let length = file.metadata().during("measure", &path)?.len();
        if length < MIN_SEGMENT_BYTES {
            return Err(core.cut_short(number, length as usize));
        }
        let mapping = if write {
            os::check_file_size(length).and_then(|()| Mapping::writable(&file, length as usize))
        } else {
            Mapping::read_only(&file, length as usize)
        };
        let mapping = mapping.during("map", &path)?;
        Ok(Self {
            number,
            file,
            path,
            mapping,
            prefaulted: Once::new(),
        })
    }

    /// Any number of handles may do this at once, and even late: it changes no byte.
    pub fn create(core: &Core, number: u32, bytes: u64) -> Result<Self> {
        let path = core.folder.path_of(Entry::Segment(number));
        core.draft()?.publish(&path)?;
        let file = open_file(&path, true);
        let file = file.during("open", &path)?;
        os::allocate(&file, bytes).during("allocate", &path)?;
        crash_point("segment-created");
        let mapping = Mapping::writable(&file, bytes as usize).during("map", &path)?;
        Ok(Self {
            number,
            file,
            path,
            mapping,
            prefaulted: Once::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.mapping.len()
    }

    /// Takes the page faults now, so that appends take none.
    pub fn prefault(&self) {
        self.prefaulted.call_once(|| {
            self.mapping.advise(Advice::HugePage, 0, self.len());
            populate(&self.mapping);
        });
    }

    /// Keeps what has been read before `byte` out of this process's resident memory.
    pub fn release_before(&self, byte: usize) {
        self.mapping.release(byte - byte % HUGE_PAGE_BYTES);
    }

    /// Makes every block dirty, without changing a byte. Once they have been synced, syncing them
    /// again needs no metadata. The pages stay unmapped, so that a sync need not protect them.
    pub fn touch(&self) -> Result<()> {
        populate(&Mapping::writable(&self.file, self.len()).during("map", &self.path)?);
        Ok(())
    }

    /// What is about to be synced goes through `pwrite`, since a store dirties a whole folio.
    #[inline(always)]
    pub fn write(&self, start: usize, bytes: &[u8], for_sync: bool) -> Result<()> {
        if for_sync && may_write_through(start + bytes.len()) {
            let _uncancellable = os::Uncancellable::new();
            return self
                .file
                .write_all_at(bytes, start as u64)
                .during("write to", &self.path);
        }
        self.mapping.write(start, bytes);
        Ok(())
    }

    /// Zeroes whatever is not zero from `start` on.
    pub fn wipe_from(&self, start: usize) -> Result<()> {
        for start in (start..self.len()).step_by(WIPE_BYTES) {
            let chunk = self.bytes(start..self.len().min(start + WIPE_BYTES));
            let zeros = &[0; WIPE_BYTES][..chunk.len()];
            if chunk != zeros {
                self.write(start, zeros, true)?;
            }
        }
        Ok(())
    }

    pub fn write_outcome(&self, at: Offset, outcome: Outcome, for_sync: bool) -> Result<()> {
        match self.mapping.word(at.byte()) {
            Some(word) if !for_sync => word.store(outcome.word(at), Release),
            _ => self.write(at.byte(), &outcome.word(at).to_le_bytes(), true)?,
        }
        Ok(())
    }

    #[inline]
    pub fn outcome_word(&self, at: Offset) -> Option<u64> {
        Some(self.mapping.word(at.byte())?.load(Acquire))
    }

    #[inline]
    pub fn outcome(&self, at: Offset) -> Option<Outcome> {
        Outcome::from_word(self.outcome_word(at)?, at)
    }

    /// Empty if the range is not in the segment.
    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        self.mapping
            .bytes(range.start, range.len())
            .unwrap_or_default()
    }

    #[inline(always)]
    pub fn frame(&self, salt: Salt, epoch: u64, offset: Offset) -> Option<Frame> {
        Frame::parse(
            |start, length| self.mapping.bytes(start, length),
            salt,
            epoch,
            offset,
        )
    }

    pub fn opening(&self, core: &Core) -> Result<(Frame, Opening)> {
        let start = Offset::new(self.number, 0);
        match self.frame(core.salt, 0, start) {
            Some(
                frame @ Frame {
                    content: Content::Opening(opening),
                    ..
                },
            ) if opening.segment_bytes <= self.len() as u64 => Ok((frame, opening)),
            Some(_) => Err(core.cut_short(self.number, self.len())),
            None => Err(core.bad_frame(start)),
        }
    }
}

fn populate(mapping: &Mapping) {
    // In steps, because the call keeps the host's other threads from mapping memory.
    for start in (0..mapping.len()).step_by(HUGE_PAGE_BYTES) {
        mapping.advise(
            Advice::PopulateWrite,
            start,
            HUGE_PAGE_BYTES.min(mapping.len() - start),
        );
    }
}

/// The limit on file size may be lowered at any time, and applies even within a file.
fn may_write_through(end: usize) -> bool {
    os::check_file_size(end as u64).is_ok()
}

impl Core {
    pub fn opening_of(&self, number: u32) -> Result<(Frame, Opening)> {
        Segment::open_to_read(self, number)?.opening(self)
    }

    #[cold]
    pub fn bad_frame(&self, at: Offset) -> Error {
        self.unreadable(at, "the frame there fails its checksum")
    }

    pub fn missing(&self, segment: u32) -> Error {
        self.unreadable(Offset::new(segment, 0), "the file is missing")
    }

    pub fn cut_short(&self, segment: u32, length: usize) -> Error {
        self.unreadable(Offset::new(segment, length), "the file ends there")
    }

    /// Damage, unless the segment has been released meanwhile.
    #[cold]
    pub fn unreadable(&self, at: Offset, reason: &str) -> Error {
        let (segment, byte, journal) = (at.segment(), at.byte(), self.folder.path.display());
        if segment < self.control.first_segment() {
            let message = format!("segment {segment} of {journal} is no longer kept");
            return Error::new(ErrorKind::Lost, message);
        }
        let message = format!("segment {segment} of {journal} is damaged at byte {byte}: {reason}");
        Error::new(ErrorKind::Damaged, message)
    }
}
