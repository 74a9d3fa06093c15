//! The journal's folder: what its files are called, and who may use them.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind::AlreadyExists, ErrorKind::NotFound};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{During, fail};
use crate::position::Offset;
use crate::sys::os;

pub const CONTROL: &str = "tapline.control";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Segment(u32),
    /// The pieces of the transaction whose frame is there.
    Pieces(Offset),
    /// A file that a handle is still writing, and junk once that handle is gone.
    Draft {
        handle: u64,
        nonce: u64,
    },
}

impl Entry {
    pub fn name(self) -> String {
        match self {
            Self::Segment(number) => format!("{number:010}.segment"),
            Self::Pieces(frame) => format!("{:010}-{}.pieces", frame.segment(), frame.byte()),
            Self::Draft { handle, nonce } => format!("{handle}-{nonce}.draft"),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.split_once('.')?;
        Some(match (extension, stem.split_once('-')) {
            ("segment", None) => Self::Segment(stem.parse().ok()?),
            ("pieces", Some((segment, byte))) => Self::Pieces(Offset::new(
                segment.parse().ok()?,
                byte.parse::<u32>().ok()? as usize,
            )),
            ("draft", Some((handle, nonce))) => Self::Draft {
                handle: handle.parse().ok()?,
                nonce: nonce.parse().ok()?,
            },
            _ => return None,
        })
    }

    /// The segment with which the file is released.
    pub fn segment(self) -> Option<u32> {
        match self {
            Self::Segment(number) => Some(number),
            Self::Pieces(frame) => Some(frame.segment()),
            Self::Draft { .. } => None,
        }
    }
}

/// The owner, group and mode that every file gets, whatever the umask.
#[derive(Clone, Copy)]
pub struct Access {
    owners: Option<(u32, u32)>,
    mode: u32,
}

impl Access {
    pub const PRIVATE: Self = Self {
        owners: None,
        mode: 0o600,
    };

    pub fn like(model: &Metadata) -> Self {
        Self {
            owners: Some((model.uid(), model.gid())),
            mode: model.mode() & 0o060 | 0o600,
        }
    }

    fn grant(self, file: &File, is_folder: bool) -> io::Result<()> {
        // Only root may give a file away, and only a member may give it to a group. The group's
        // rights must not pass to some other group.
        let in_group = self.owners.is_some_and(|(user, group)| {
            fchown(file, Some(user), Some(group)).is_ok() || fchown(file, None, Some(group)).is_ok()
        });
        let mode = if in_group {
            self.mode
        } else {
            self.mode & 0o600
        };
        let search = if is_folder { (mode & 0o440) >> 2 } else { 0 };
        file.set_permissions(Permissions::from_mode(mode | search))
    }

    /// Leaves a folder that exists as it is.
    pub fn create_folder(self, path: &Path) -> Result<()> {
        match fs::DirBuilder::new().mode(0o700).create(path) {
            Err(cause) if cause.kind() == AlreadyExists => return Ok(()),
            created => created.during("create", path)?,
        }
        let folder = File::open(path).during("open", path)?;
        self.grant(&folder, true)
            .during("set the permissions of", path)?;
        sync_folder(&path.join(".."))
    }

    pub fn create_draft(self, folder: &Path, handle: u64) -> Result<Draft> {
        let path = draft_path(folder, handle)?;
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let file = options
            .open(&path)
            .and_then(off_standard_streams)
            .during("create", &path)?;
        let draft = Draft { file, path };
        self.grant(&draft.file, false)
            .during("set the permissions of", &draft.path)?;
        Ok(draft)
    }
}

/// A name that nobody else uses.
pub fn draft_path(folder: &Path, handle: u64) -> Result<PathBuf> {
    let nonce = os::random().during("name a file in", folder)? as u64;
    Ok(folder.join(Entry::Draft { handle, nonce }.name()))
}

/// A new file, whose draft name is removed when this is dropped.
pub struct Draft {
    pub file: File,
    pub path: PathBuf,
}

impl Draft {
    /// Gives the file its real name, unless somebody else was first.
    pub fn publish(&self, path: &Path) -> Result<bool> {
        match fs::hard_link(&self.path, path) {
            Err(cause) if cause.kind() == AlreadyExists => Ok(false),
            linked => linked.map(|()| true).during("create", path),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What is left behind is swept up later.
        let _ = fs::remove_file(&self.path);
    }
}

/// Keeps clear of a standard stream that the host has closed, and may yet write to or replace.
fn off_standard_streams(file: File) -> io::Result<File> {
    if file.as_raw_fd() <= libc::STDERR_FILENO {
        file.try_clone()
    } else {
        Ok(file)
    }
}

/// For a file that is written or kept open.
pub fn open_file(path: &Path, write: bool) -> io::Result<File> {
    File::options()
        .read(true)
        .write(write)
        .open(path)
        .and_then(off_standard_streams)
}

pub fn sync_folder(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .during("sync", path)
}

/// Makes a file that is not there an answer rather than an error.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub struct Folder {
    /// Absolute, since the host may change its working directory.
    pub path: PathBuf,
    pub access: Access,
    control_inode: (u64, u64),
}

impl Folder {
    pub fn new(path: PathBuf, control: &Metadata) -> Self {
        Self {
            path,
            access: Access::like(control),
            control_inode: (control.dev(), control.ino()),
        }
    }

    pub fn path_of(&self, entry: Entry) -> PathBuf {
        self.path.join(entry.name())
    }

    /// Fails if the folder is gone, or has become another journal's.
    pub fn verify(&self) -> Result<()> {
        let control = self.path.join(CONTROL);
        let found = if_found(fs::metadata(&control)).during("find", &control)?;
        if found.is_none_or(|found| (found.dev(), found.ino()) != self.control_inode) {
            let path = self.path.display();
            fail!(
                NotAJournal,
                "the journal {path} was deleted, moved or replaced: open it again"
            );
        }
        Ok(())
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.verify()?;
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.path).during("list", &self.path)? {
            let name = file.during("list", &self.path)?.file_name();
            entries.extend(name.to_str().and_then(Entry::parse));
        }
        Ok(entries)
    }

    /// Zero if somebody has just removed it.
    pub fn bytes_of(&self, entry: Entry) -> Result<u64> {
        let path = self.path_of(entry);
        let found = if_found(fs::metadata(&path)).during("measure", &path)?;
        Ok(found.map_or(0, |metadata| metadata.len()))
    }

    /// Writes a file over itself, so that the next sync writes all of it.
    pub fn rewrite(&self, entry: Entry) -> Result<()> {
        let path = self.path_of(entry);
        let rewrite = || {
            let mut reader = File::open(&path)?;
            os::check_file_size(reader.metadata()?.len())?;
            let mut writer = open_file(&path, true)?;
            // As plain streams, or the kernel would be asked to copy a range onto itself.
            io::copy(
                &mut reader as &mut dyn io::Read,
                &mut writer as &mut dyn io::Write,
            )
        };
        rewrite().map(drop).during("write to", &path)
    }

    /// Returns the bytes that were freed.
    pub fn remove(&self, entry: Entry) -> Result<u64> {
        let (bytes, path) = (self.bytes_of(entry)?, self.path_of(entry));
        let removed = if_found(fs::remove_file(&path)).during("remove", &path)?;
        Ok(removed.map_or(0, |()| bytes))
    }
}
