//! Putting frames on disk, and what follows from a failure to.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::folder::{CONTROL, Entry, if_found, open_file};
use super::{Core, Journal};
use crate::error::{During, fail};
use crate::position::Offset;
use crate::sys::{lock, os};
use crate::{ErrorKind, Result};

/// By this age the kernel has written a segment out by itself.
const OLD_MICROS: u64 = 60_000_000;

impl Journal {
    /// Puts every commit and outcome so far on disk.
    pub fn sync(&self) -> Result<()> {
        self.core.check_process()?;
        self.core.sync_everything()
    }
}

impl Core {
    /// Also covers outcomes, which are written into frames that may have been synced before.
    pub fn sync_everything(&self) -> Result<()> {
        self.flush(self.control.tail(), true)
    }

    /// Keeps short what recovery must check in a journal that nobody syncs.
    pub(super) fn sync_old_segments(&self) -> Result<()> {
        let control = &self.control;
        let mut next = control
            .lasting
            .synced
            .get()
            .segment()
            .max(control.first_segment())
            + 1;
        while next < control.tail().segment()
            && self.opening_of(next + 1)?.0.time + OLD_MICROS < os::now_micros()
        {
            self.flush(self.opening_of(next)?.0.next, false)?;
            next += 1;
        }
        Ok(())
    }

    pub(super) fn flush(&self, end: Offset, thorough: bool) -> Result<()> {
        // The kernel reports a failure once per descriptor, so threads must not share a call.
        let mut last_file = lock(&self.last_synced_file);
        self.check_failure()?;
        let (lasting, rare) = (&self.control.lasting, &self.control.live.rare);
        let from = lasting.synced.get();
        let spans_segments = thorough || from.segment() < end.segment();
        if spans_segments {
            for number in self.oldest_unsynced_segment(from)?..end.segment() {
                self.sync_entry(Entry::Segment(number))?;
            }
        }
        if rare.last_unsynced_pieces.get() >= from {
            for entry in self.folder.entries()? {
                if matches!(entry, Entry::Pieces(frame) if (from..end).contains(&frame)) {
                    self.sync_entry(entry)?;
                }
            }
        }
        if spans_segments || rare.last_pieces.get() >= from {
            self.sync_names(&self.folder.path)?;
        }
        let number = end.segment();
        let path = || self.folder.path_of(Entry::Segment(number));
        if last_file.as_ref().is_none_or(|(last, _)| *last != number) {
            let opened = if_found(open_file(&path(), false)).during("open", &path())?;
            self.folder.verify()?;
            *last_file = opened.map(|file| (number, file));
        }
        match last_file.as_ref().map(|(_, file)| file.sync_data()) {
            Some(Ok(())) => {}
            Some(failed) => self.latch(failed, &path())?,
            None if number < self.control.first_segment() => {}
            None => return Err(self.missing(number)),
        }
        self.check_failure()?;
        lasting.synced.0.fetch_max(end.0, SeqCst);
        if self.control.live.protocol.is_anyone_asleep() {
            self.ring();
        }
        Ok(())
    }

    /// Recovery starts at the oldest transaction that was undecided when the last synced segment
    /// was opened. So the outcomes since then must be on disk before that segment changes.
    pub(super) fn oldest_unsynced_segment(&self, synced: Offset) -> Result<u32> {
        let oldest = match self.opening_of(synced.segment()) {
            Ok((_, opening)) => opening.undecided_from,
            Err(error) if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Damaged) => {
                synced.segment()
            }
            Err(error) => return Err(error),
        };
        Ok(oldest.max(self.control.first_segment()))
    }

    /// A file that has been released needs no sync.
    fn sync_entry(&self, entry: Entry) -> Result<()> {
        let path = self.folder.path_of(entry);
        let file = if_found(File::open(&path)).during("open", &path)?;
        file.map_or(Ok(()), |file| self.sync_file(&file, &path))
    }

    pub(super) fn sync_names(&self, folder: &Path) -> Result<()> {
        self.latch(
            File::open(folder).during("open", folder)?.sync_all(),
            folder,
        )
    }

    pub(super) fn sync_control(&self) -> Result<()> {
        self.sync_file(&self.control_file, &self.folder.path.join(CONTROL))
    }

    pub(super) fn sync_file(&self, file: &File, path: &Path) -> Result<()> {
        self.latch(file.sync_data(), path)
    }

    /// After a failure the kernel may have dropped the pages, and a second sync would succeed
    /// without them. So the first failure stops every writer.
    fn latch(&self, synced: io::Result<()>, path: &Path) -> Result<()> {
        let Err(cause) = synced else { return Ok(()) };
        log::error!("cannot sync {}: {cause}", path.display());
        self.control
            .lasting
            .failed
            .set(cause.raw_os_error().unwrap_or(libc::EIO) as u64);
        // The flag should outlast the reboot that often follows. If it cannot, that is no news.
        let _ = self.control_file.sync_data();
        self.ring();
        self.check_failure()
    }

    #[inline]
    pub fn check_failure(&self) -> Result<()> {
        match self.control.lasting.failed.get() {
            0 => Ok(()),
            errno => fail!(
                Failed,
                "a sync of the journal {} failed: {}; check the disk, close the journal in every process and open it again",
                self.folder.path.display(),
                io::Error::from_raw_os_error(errno as i32)
            ),
        }
    }
}
