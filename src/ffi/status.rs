//! Statuses, and the text that goes with them.

use std::ffi::{CStr, c_char, c_int};

use crate::ErrorKind;

pub const TAPLINE_OK: c_int = 0;
/// An argument is wrong.
pub const TAPLINE_INVALID: c_int = -1;
/// The call is out of order.
pub const TAPLINE_STATE: c_int = -2;
/// No table of that number is defined.
pub const TAPLINE_UNKNOWN_TABLE: c_int = -3;
/// A definition is malformed. For an FDT the message gives the line.
pub const TAPLINE_DEFINITION: c_int = -4;
/// The folder holds something else, or the journal has been deleted while it was open.
pub const TAPLINE_NOT_A_JOURNAL: c_int = -5;
/// The journal has a newer format than this library reads.
pub const TAPLINE_VERSION: c_int = -6;
/// The journal is at its size limit, or its disk is full, and waiting did not help. Calls succeed
/// again once there is room.
pub const TAPLINE_FULL: c_int = -7;
/// Another writer held the journal for longer than the timeout.
pub const TAPLINE_BUSY: c_int = -8;
/// A system call failed.
pub const TAPLINE_IO: c_int = -9;
/// A file of the journal is damaged. `tapline journal check` shows the way forward.
pub const TAPLINE_DAMAGED: c_int = -10;
/// A limit is exceeded: 1 GiB in a record or row; 32,767 columns; 1,024 bytes in a name; 4,096
/// prepared transactions; 1,048,576 definitions, writers or savepoints. Or a large row or
/// transaction found no memory.
pub const TAPLINE_LIMIT: c_int = -11;
/// A sync has failed. Close the journal in every process, and open it again.
pub const TAPLINE_FAILED: c_int = -12;
/// A transaction's outcome is open, and the message says how to settle it.
pub const TAPLINE_IN_DOUBT: c_int = -13;
/// The handle was inherited through fork.
pub const TAPLINE_FORKED: c_int = -14;
/// A fault in tapline. The call may or may not have taken effect, and a writer that gives this can
/// only be closed.
pub const TAPLINE_PANIC: c_int = -15;

const STATUSES: [(ErrorKind, c_int, &CStr); 15] = [
    (ErrorKind::Invalid, TAPLINE_INVALID, c"TAPLINE_INVALID"),
    (ErrorKind::State, TAPLINE_STATE, c"TAPLINE_STATE"),
    (
        ErrorKind::UnknownTable,
        TAPLINE_UNKNOWN_TABLE,
        c"TAPLINE_UNKNOWN_TABLE",
    ),
    (
        ErrorKind::Definition,
        TAPLINE_DEFINITION,
        c"TAPLINE_DEFINITION",
    ),
    (
        ErrorKind::NotAJournal,
        TAPLINE_NOT_A_JOURNAL,
        c"TAPLINE_NOT_A_JOURNAL",
    ),
    (ErrorKind::Version, TAPLINE_VERSION, c"TAPLINE_VERSION"),
    (ErrorKind::Full, TAPLINE_FULL, c"TAPLINE_FULL"),
    (ErrorKind::Busy, TAPLINE_BUSY, c"TAPLINE_BUSY"),
    (ErrorKind::Io, TAPLINE_IO, c"TAPLINE_IO"),
    (ErrorKind::Damaged, TAPLINE_DAMAGED, c"TAPLINE_DAMAGED"),
    (ErrorKind::Limit, TAPLINE_LIMIT, c"TAPLINE_LIMIT"),
    (ErrorKind::Failed, TAPLINE_FAILED, c"TAPLINE_FAILED"),
    (ErrorKind::InDoubt, TAPLINE_IN_DOUBT, c"TAPLINE_IN_DOUBT"),
    (ErrorKind::Forked, TAPLINE_FORKED, c"TAPLINE_FORKED"),
    (ErrorKind::Panic, TAPLINE_PANIC, c"TAPLINE_PANIC"),
];

/// Only readers lose a position, and the C ABI has none.
pub(super) fn status_of(kind: ErrorKind) -> c_int {
    STATUSES
        .iter()
        .find(|known| known.0 == kind)
        .map_or(TAPLINE_IO, |known| known.1)
}

/// The name of a status, such as "TAPLINE_FULL". The text is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tapline_status_name(status: c_int) -> *const c_char {
    let other = if status == TAPLINE_OK {
        c"TAPLINE_OK"
    } else {
        c"not a tapline status"
    };
    STATUSES
        .iter()
        .find(|known| known.1 == status)
        .map_or(other, |known| known.2)
        .as_ptr()
}

/// The cause of this thread's last failed call, or "". The text is tapline's, and stays valid until
/// this thread's next failed call. It holds no record contents.
#[unsafe(no_mangle)]
pub extern "C" fn tapline_last_error() -> *const c_char {
    super::guard::last_error()
}

/// The library's version, such as "1.2.3". The text is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tapline_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
