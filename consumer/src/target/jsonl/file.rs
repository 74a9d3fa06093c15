//! A file of events, in which each is exactly once.
//!
//! It is synced before its length is stored with the position. So it is never shorter than that,
//! and what a crash leaves beyond is cut off and written again.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use serde::{Deserialize, Serialize};

use super::Outlet;
use super::envelope::LINE_START;
use crate::target::sqlite::resolve;
use crate::{Error, ErrorKind, Result};

const STATE_SUFFIX: &str = ".state";
/// A file is known by its last so many bytes, so that it may be copied together with its state.
const CHECKED_BYTES: u64 = 4096;
/// The file's attribute with its last settled length, by which an older state is told from a crash.
const SETTLED: &str = "user.tapline.settled";

pub(super) struct EventFile {
    path: PathBuf,
    /// Its permission bits, should it be created.
    mode: u32,
    open: Option<Open>,
}

/// It holds the file's lock.
struct Open {
    file: File,
    identity: Identity,
    committed: u64,
    written: u64,
}

#[derive(Deserialize, Serialize)]
struct Bookmark {
    identity: Identity,
    length: u64,
    checksum: u32,
}

/// An inode, and when it was made, where the file system tells, since its number is given again.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
struct Identity(u64, u64);

impl Identity {
    fn of(file: &Metadata) -> Self {
        let age = (file.created().ok()).and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        Self(file.ino(), age.unwrap_or_default().as_nanos() as u64)
    }
}

impl Bookmark {
    /// Whether a file holds the committed events, and beyond them only what a crash leaves.
    fn fits(&self, file: &File) -> io::Result<bool> {
        let Some(beyond) = file.metadata()?.len().checked_sub(self.length) else {
            return Ok(false);
        };
        let mut next = vec![0; beyond.min(LINE_START.len() as u64) as usize];
        file.read_exact_at(&mut next, self.length)?;
        // A power cut may leave zeros.
        let is_ours = |(&found, &ours): (&u8, &u8)| found == ours || found == 0;
        Ok(checksum(file, self.length)? == self.checksum
            && next.iter().zip(LINE_START).all(is_ours))
    }

    /// Whether a file has events beyond it that the journal may no longer have.
    fn is_outdated(&self, file: &File) -> io::Result<bool> {
        let (mut settled, beyond) = ([0; 8], self.length + 1..=file.metadata()?.len());
        let is_known = fgetxattr(file, SETTLED, &mut settled) == Ok(settled.len());
        Ok(is_known && beyond.contains(&u64::from_le_bytes(settled)))
    }

    fn cut(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.len() > self.length {
            file.set_len(self.length)?;
        }
        file.sync_data()
    }
}

fn checksum(file: &File, length: u64) -> io::Result<u32> {
    let mut last = [0; CHECKED_BYTES as usize];
    let last = &mut last[..length.min(CHECKED_BYTES) as usize];
    file.read_exact_at(last, length - last.len() as u64)?;
    Ok(crc32fast::hash(last))
}

impl EventFile {
    pub fn new(path: &Path, source: Option<&Path>) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            let message = format!("cannot use {} as the target: {cause}", path.display());
            Error::new(ErrorKind::Target, message)
                .with_next_step("name a file in a folder that exists, or jsonl:- for a pipe")
        };
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(unusable(&"it is not a regular file"));
        }
        let source = source.and_then(|source| source.metadata().ok());
        Ok(Self {
            path: resolve(path).map_err(|error| unusable(&error))?,
            mode: 0o600 | source.map_or(0, |source| source.mode() & 0o644),
            open: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn folder(&self) -> &Path {
        self.path.parent().expect("it is resolved")
    }

    fn state_path(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(STATE_SUFFIX);
        path.into()
    }

    fn open(&mut self) -> &mut Open {
        self.open.as_mut().expect("`resume` is called first")
    }

    /// Takes a file back to its bookmark, or gives the reason not to.
    fn take_back(&self, file: &File, bookmark: Option<Bookmark>) -> io::Result<Result<()>> {
        let found = file.metadata()?;
        let Some(bookmark) = bookmark else {
            return Ok((found.len() == 0)
                .then_some(())
                .ok_or_else(|| self.not_ours()));
        };
        let is_same = Identity::of(&found) == bookmark.identity;
        if found.len() == 0 && !is_same {
            return self.finish_rotated(&bookmark).map(Ok);
        }
        if !is_same && bookmark.length == 0 || !bookmark.fits(file)? {
            return Ok(Err(self.tampered_with()));
        } else if bookmark.is_outdated(file)? {
            return Ok(Err(self.state_is_older()));
        }
        bookmark.cut(file).map(Ok)
    }

    /// Cuts off what a crash has left in the file that has got another name.
    fn finish_rotated(&self, bookmark: &Bookmark) -> io::Result<()> {
        for entry in self.folder().read_dir()? {
            let entry = entry?;
            if entry.ino() == bookmark.identity.0
                && Identity::of(&entry.metadata()?) == bookmark.identity
            {
                let file = File::options().read(true).write(true).open(entry.path())?;
                if bookmark.is_outdated(&file)? {
                    let (state, file) = (self.state_path(), entry.path());
                    let (state, file) = (state.display(), file.display());
                    log::warn!("{state} is older than {file}, whose last events may come again");
                    return Ok(());
                } else if bookmark.fits(&file)? {
                    return bookmark.cut(&file);
                }
            }
        }
        if bookmark.length > 0 {
            log::warn!(
                "the earlier events of {} are no longer beside it, and it goes on after them. To \
                 start over with the initial state, remove it and {}",
                self.path.display(),
                self.state_path().display()
            );
        }
        Ok(())
    }

    fn not_ours(&self) -> Error {
        let message = format!(
            "{} holds data that tapline did not put there",
            self.path.display()
        );
        Error::new(ErrorKind::Target, message).with_next_step("move it away, or name another file")
    }

    fn tampered_with(&self) -> Error {
        let message = format!(
            "{} has been shortened, changed or replaced, so it may lack events",
            self.path.display()
        );
        Error::new(ErrorKind::Target, message).with_next_step(format!(
            "put it back as it was. Or move it away: a new file then goes on after its last event, \
             or starts with the initial state if you remove {} too",
            self.state_path().display()
        ))
    }

    fn state_is_older(&self) -> Error {
        let (state, path) = (self.state_path(), self.path.display());
        let message = format!("{} is older than the events in {path}", state.display());
        Error::new(ErrorKind::Target, message).with_next_step(
            "put the newer state back. Or move the events away: a new file then goes on from the \
             older state, with repeats or a gap",
        )
    }

    /// The next `resume` finds out what has happened.
    fn look_again(&self) -> Error {
        let path = self.path.display();
        let message = format!("{path} was moved or changed, and is opened anew");
        Error::new(ErrorKind::Unavailable, message)
    }

    fn failure(&self, error: io::Error) -> Error {
        let next_step = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
            io::ErrorKind::PermissionDenied => "check the permissions of the file and its folder",
            _ => "remove the cause",
        };
        let message = format!("cannot write {}: {error}", self.path.display());
        Error::new(ErrorKind::Target, message).with_next_step(format!(
            "{next_step}, then run this again; no event is written twice"
        ))
    }
}

impl Open {
    /// `None` if somebody else has changed its length.
    fn commit(&mut self) -> io::Result<Option<Bookmark>> {
        self.file.sync_data()?;
        if self.file.metadata()?.len() != self.written {
            return Ok(None);
        }
        self.committed = self.written;
        Ok(Some(Bookmark {
            identity: self.identity,
            length: self.written,
            checksum: checksum(&self.file, self.written)?,
        }))
    }
}

impl Outlet for EventFile {
    fn name(&self) -> String {
        format!("jsonl:{}", self.path.display())
    }

    fn state_file(&self, _source: &str) -> Result<PathBuf> {
        let state = self.state_path();
        match self.path.metadata() {
            Ok(found) if found.len() > 0 && !state.exists() => Err(self.not_ours()),
            _ => Ok(state),
        }
    }

    fn resume(&mut self, bookmark: Option<&str>) -> Result<()> {
        self.open = None;
        let bookmark = bookmark.map(serde_json::from_str).transpose();
        let bookmark =
            bookmark.map_err(|_| crate::target::counters::unknown_format("_tapline_sink"))?;
        let failure = |error| self.failure(error);
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(self.mode);
        let file = options.open(&self.path).map_err(failure)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failure(error),
            TryLockError::WouldBlock => {
                let message = format!("another consumer is writing {}", self.path.display());
                Error::new(ErrorKind::SecondConsumer, message)
                    .with_next_step("stop that one first, or choose another target")
            }
        })?;
        self.take_back(&file, bookmark).map_err(failure)??;
        let folder = File::open(self.folder());
        (folder.and_then(|folder| folder.sync_all())).map_err(failure)?;
        let found = file.metadata().map_err(failure)?;
        self.open = Some(Open {
            file,
            identity: Identity::of(&found),
            committed: found.len(),
            written: found.len(),
        });
        Ok(())
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        let Open {
            identity,
            committed,
            written,
            ..
        } = *self.open();
        // Only between two commits, so that no transaction is split over two files.
        let is_as_left = |it: Metadata| (Identity::of(&it), it.len()) == (identity, committed);
        if written == committed && !self.path.metadata().is_ok_and(is_as_left) {
            return Err(self.look_again());
        }
        let open = self.open();
        open.written += lines.len() as u64;
        let appended = open.file.write_all(lines);
        appended.map_err(|error| self.failure(error))
    }

    fn commit(&mut self) -> Result<String> {
        match self.open().commit() {
            Ok(Some(bookmark)) => Ok(serde_json::to_string(&bookmark).expect("only numbers")),
            Ok(None) => Err(self.look_again()),
            Err(error) => Err(self.failure(error)),
        }
    }

    /// Where the file system has no attributes, nothing else depends on this one.
    fn settle(&mut self) {
        if let Some(open) = &self.open {
            let length = open.committed.to_le_bytes();
            let _ = fsetxattr(&open.file, SETTLED, &length, XattrFlags::empty());
        }
    }

    /// So a stop, or a full disk, leaves whole transactions. If this fails, `resume` does it.
    fn abandon(&mut self) {
        let open = self.open();
        let ours = open.committed + 1..=open.written;
        if (open.file.metadata()).is_ok_and(|found| ours.contains(&found.len()))
            && let Err(error) = open.file.set_len(open.committed)
        {
            log::warn!("{}", self.failure(error));
        }
    }
}
