//! The file of pieces in which a large transaction's changes go to disk before its frame.
//!
//! Each transaction has a file of its own, so it holds nobody else up, and backing it out gives
//! the space back at once. A piece is a fixed length of the stream of changes and a checksum.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Core;
use super::folder::{Draft, Entry, if_found};
use super::frame::Pieces;
use crate::Result;
use crate::error::{During, fail};
use crate::position::Offset;
use crate::sys::os;

const STORED_BYTES: u64 = 512 << 10;
/// Bytes of changes in a piece, and the most that a frame holds.
pub const PIECE_BYTES: usize = STORED_BYTES as usize - 4;

impl Pieces {
    fn none(core: &Core) -> Self {
        Self {
            count: 0,
            checksum: core.salt.0 as u32,
        }
    }

    fn and(self, changes: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(changes);
        Self {
            count: self.count + 1,
            checksum: hasher.finalize(),
        }
    }

    pub fn stored_bytes(self) -> u64 {
        self.count * STORED_BYTES
    }

    /// Appends the changes of the piece after these to `into`. `None` if it is not whole.
    fn read_next(self, file: &File, into: &mut Vec<u8>) -> std::io::Result<Option<Self>> {
        let start = into.len();
        into.resize(start + STORED_BYTES as usize, 0);
        match file.read_exact_at(&mut into[start..], self.stored_bytes()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        let (changes, checksum) = into[start..].split_at(PIECE_BYTES);
        let next = self.and(changes);
        let whole = checksum == next.checksum.to_le_bytes();
        into.truncate(start + PIECE_BYTES);
        Ok(whole.then_some(next))
    }
}

pub struct PieceWriter {
    draft: Draft,
    pub written: Pieces,
    /// The frame after which the file is named. While there is one, the file is the journal's.
    attached: Option<PathBuf>,
}

impl PieceWriter {
    pub fn create(core: &Core) -> Result<Self> {
        Ok(Self {
            draft: core.draft()?,
            written: Pieces::none(core),
            attached: None,
        })
    }

    /// Writes the piece that fills `buffer` from `start` on, and removes it from there.
    pub fn push(&mut self, core: &Core, buffer: &mut Vec<u8>, start: usize) -> Result<()> {
        core.wait_for_space(|| {
            core.roll_if_heavy()
                .and_then(|()| core.claim_space(STORED_BYTES))
        })?;
        let next = self.written.and(&buffer[start..]);
        buffer.extend(next.checksum.to_le_bytes());
        let written = os::check_file_size(next.stored_bytes()).and_then(|()| {
            self.draft
                .file
                .write_all_at(&buffer[start..], self.written.stored_bytes())
        });
        buffer.truncate(if written.is_ok() {
            start
        } else {
            start + PIECE_BYTES
        });
        written.during("write to", &self.draft.path)?;
        self.written = next;
        Ok(())
    }

    /// Keeps `count` pieces, and appends the changes of the one after them to `into`.
    pub fn cut(&mut self, core: &Core, count: u64, into: &mut Vec<u8>) -> Result<()> {
        let Draft { file, path } = &self.draft;
        let mut kept = Pieces {
            count,
            ..Pieces::none(core)
        };
        if count > 0 {
            let mut checksum = [0; 4];
            file.read_exact_at(&mut checksum, kept.stored_bytes() - 4)
                .during("read", path)?;
            kept.checksum = u32::from_le_bytes(checksum);
        }
        if kept.read_next(file, into).during("read", path)?.is_none() {
            fail!(Damaged, "{} is damaged in piece {count}", path.display());
        }
        file.set_len(kept.stored_bytes()).during("shorten", path)?;
        core.return_space(self.written.stored_bytes() - kept.stored_bytes());
        self.written = kept;
        Ok(())
    }

    pub fn sync(&self, core: &Core) -> Result<()> {
        core.sync_file(&self.draft.file, &self.draft.path)
    }

    pub fn attach(&mut self, core: &Core, frame: Offset) -> Result<()> {
        let path = core.folder.path_of(Entry::Pieces(frame));
        fs::rename(&self.draft.path, &path).during("create", &path)?;
        self.attached = Some(path);
        Ok(())
    }

    /// Takes the file back from a frame that has been aborted.
    pub fn detach(&mut self, core: &Core) -> Result<()> {
        let Some(path) = &self.attached else {
            return Ok(());
        };
        // Recovery ends the journal at an undecided frame that lacks its pieces.
        core.sync_everything()?;
        fs::rename(path, &self.draft.path).during("take back", path)?;
        self.attached = None;
        Ok(())
    }

    /// Deletes the file, unless a frame has it.
    pub fn finish(self, core: &Core) {
        if self.attached.is_none() {
            core.return_space(self.written.stored_bytes());
        }
    }
}

pub struct PieceReader {
    file: File,
    frame: Offset,
    read: Pieces,
    expected: Pieces,
}

impl PieceReader {
    pub fn open(core: &Core, frame: Offset, expected: Pieces) -> Result<Self> {
        let path = core.folder.path_of(Entry::Pieces(frame));
        let Some(file) = if_found(File::open(&path)).during("open", &path)? else {
            return Err(
                core.unreadable(frame, "the file with that transaction's pieces is missing")
            );
        };
        Ok(Self {
            file,
            frame,
            read: Pieces::none(core),
            expected,
        })
    }

    pub fn bytes_left(&self) -> usize {
        ((self.expected.count - self.read.count) as usize).saturating_mul(PIECE_BYTES)
    }

    /// Appends the next piece's changes to `into`. False once there are no more.
    pub fn read(&mut self, core: &Core, into: &mut Vec<u8>) -> Result<bool> {
        if self.read.count == self.expected.count {
            return Ok(false);
        }
        let path = core.folder.path_of(Entry::Pieces(self.frame));
        match self
            .read
            .read_next(&self.file, into)
            .during("read", &path)?
        {
            Some(next) if next.count < self.expected.count || next == self.expected => {
                self.read = next;
                Ok(true)
            }
            _ => {
                let (name, byte) = (path.display(), self.read.stored_bytes());
                let reason = format!("the piece at byte {byte} of {name} fails its checksum");
                Err(core.unreadable(self.frame, &reason))
            }
        }
    }
}
