//! Opening and closing a journal.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::argument::{self, borrow, null, output};
use super::guard::{guard, send_panics_to_the_log};
use crate::error::fail;
use crate::{Durability, Journal, Options, Result};

/// A commit does not wait for the disk. See the caveats.
pub const TAPLINE_NOSYNC: u32 = 1;
/// This host answers orders; see SCANS. The journal remembers it for good.
pub const TAPLINE_SCANS: u32 = 2;

/// An open journal.
pub struct tapline_journal(pub(super) Journal);

#[repr(C)]
pub struct tapline_options {
    pub size: usize,
    /// Any of TAPLINE_NOSYNC and TAPLINE_SCANS.
    pub flags: u32,
    /// The longest that a call waits for another writer, or for space. Default: 5000.
    pub busy_timeout_ms: u32,
    /// A file whose owner, group and their permissions a new journal takes. It is never opened.
    /// Default: only the creating user has access.
    pub permissions_from: *const c_char,
}

pub(super) fn durability(flags: u32) -> Result<Durability> {
    match flags {
        0 => Ok(Durability::Durable),
        TAPLINE_NOSYNC => Ok(Durability::NoSync),
        _ => fail!(Invalid, "the flags {flags:#x} are unknown"),
    }
}

unsafe fn path<'a>(pointer: *const c_char) -> Option<&'a Path> {
    // SAFETY: The pointer is valid, and the text ends in a zero byte.
    (!pointer.is_null())
        .then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()).as_ref())
}

/// Opens the journal in the folder `dir`, and creates it if that folder is empty or missing. Its
/// parent must exist. `options` may be NULL. On failure `*out` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_open(
    dir: *const c_char,
    options: *const tapline_options,
    out: *mut *mut tapline_journal,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    guard(|| unsafe {
        send_panics_to_the_log();
        let out = output(out, "out", std::ptr::null_mut())?;
        let given = argument::options(options)?;
        let options = Options {
            durability: durability(given.flags & !TAPLINE_SCANS)?,
            create: true,
            busy_timeout: (given.busy_timeout_ms != 0)
                .then(|| Duration::from_millis(given.busy_timeout_ms.into())),
            permissions_from: path(given.permissions_from).map(Path::to_owned),
            scannable: false,
            takes_orders: given.flags & TAPLINE_SCANS != 0,
        };
        let dir = path(dir).ok_or_else(|| null("dir"))?;
        if dir.as_os_str().is_empty() {
            fail!(Invalid, "dir is empty");
        }
        *out = Box::into_raw(Box::new(tapline_journal(Journal::open(dir, &options)?)));
        Ok(())
    })
}

/// Closes the journal and frees it, whatever the status, except for TAPLINE_STATE: close its
/// writers first. It syncs unsynced commits that had no token, so that a reboot leaves no gap.
///
/// A host may also exit without closing anything. If it made such commits, the next reboot counts
/// as a gap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_close(journal: *mut tapline_journal) -> c_int {
    // SAFETY: The pointer is NULL or from `tapline_open`, and is not used again.
    guard(|| unsafe {
        let core = &borrow(journal, "journal")?.0.core;
        core.check_process()?;
        let writers = core.writers.load(Relaxed);
        if writers > 0 {
            fail!(
                State,
                "the journal still has {writers} open writer(s): close them first"
            );
        }
        Box::from_raw(journal).0.core.vouch_for_all()
    })
}

/// Puts every commit so far on disk, and the outcome of every prepared one that has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_sync(journal: *mut tapline_journal) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    guard(|| unsafe { borrow(journal, "journal") }?.0.sync())
}
