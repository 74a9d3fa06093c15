//! Locks that the kernel keeps on single bytes of a file, and drops when their process dies.
//! They have no timeout and use no process id, so a paused process is never taken for dead.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::fork::without_fork;
use super::mapping::Mapping;

/// The lock belongs to an open file description, which only this mapping keeps open. A mapping,
/// unlike a descriptor, can be withheld from a forked child, so no child outlives its parent in
/// the parent's name.
pub struct Hold {
    _mapping: Mapping,
}

impl Hold {
    /// `None` if somebody else holds that byte.
    pub fn take(path: &Path, byte: u64) -> io::Result<Option<Self>> {
        without_fork(|| {
            let file = File::options().read(true).write(true).open(path)?;
            match request(&file, libc::F_OFD_SETLK, byte, 1) {
                Ok(_) => Mapping::read_only(&file, 1).map(|_mapping| Some(Self { _mapping })),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
                Err(cause) => Err(cause),
            }
        })
    }
}

pub fn is_held(file: &File, byte: u64) -> io::Result<bool> {
    request(file, libc::F_OFD_GETLK, byte, 1)
}

pub fn is_any_held_from(file: &File, byte: u64) -> io::Result<bool> {
    request(file, libc::F_OFD_GETLK, byte, 0)
}

fn request(file: &File, command: i32, start: u64, length: i64) -> io::Result<bool> {
    let mut range = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length,
        l_pid: 0,
    };
    // SAFETY: The descriptor is open, and both commands take a pointer to `flock`.
    super::os::retry(|| unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) })?;
    Ok(range.l_type != libc::F_UNLCK as i16)
}
