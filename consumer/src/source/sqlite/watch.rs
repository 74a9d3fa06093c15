//! Tells from the files alone whether a source is being written, so that an idle one is left alone.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::beside;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// Written since the last look.
    Busy,
    /// Not written since the last look, but before it.
    Settled,
    Idle,
    /// Deleted, or another file has its name.
    Replaced,
}

/// A file's length and a time.
type Mark = (u64, i64, i64);

pub(super) struct Watch {
    database: PathBuf,
    wal: PathBuf,
    inode: Option<(u64, u64)>,
    marks: [Option<Mark>; 2],
    was_busy: bool,
}

impl Watch {
    pub fn new(path: &Path) -> Self {
        Self {
            database: path.into(),
            wal: beside(path, "-wal"),
            inode: path.metadata().ok().as_ref().map(inode),
            marks: [None; 2],
            was_busy: true,
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.database.metadata().ok().as_ref().map(inode) != self.inode
    }

    pub fn look(&mut self) -> Activity {
        let database = self.database.metadata().ok();
        if database.as_ref().map(inode) != self.inode {
            return Activity::Replaced;
        }
        // Every reader makes an empty WAL file, this process included.
        let wal = self.wal.metadata().ok().filter(|wal| wal.len() > 0);
        let marks = [database.as_ref().map(changed), wal.as_ref().map(modified)];
        let is_busy = std::mem::replace(&mut self.marks, marks) != marks;
        match (std::mem::replace(&mut self.was_busy, is_busy), is_busy) {
            (_, true) => Activity::Busy,
            (true, false) => Activity::Settled,
            (false, false) => Activity::Idle,
        }
    }

    /// The last look could not be acted on, so the next must not say `Idle`.
    pub fn look_again(&mut self) {
        self.was_busy = true;
    }
}

fn inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Unlike the time of modification, `cp -p` cannot set this one back.
fn changed(file: &Metadata) -> Mark {
    (file.len(), file.ctime(), file.ctime_nsec())
}

/// SQLite sets the WAL file's owner whenever root opens it, which counts as a change.
fn modified(file: &Metadata) -> Mark {
    (file.len(), file.mtime(), file.mtime_nsec())
}
