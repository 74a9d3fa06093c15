//! The ABI of user exits. The consumer calls them; a host has no part in it.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

/// What tapline_exit_abi returns. An exit that returns another number is refused.
pub const TAPLINE_EXIT_ABI: u32 = 1;

/// Results. The change goes on, with whatever `set` has done to it.
pub const TAPLINE_EXIT_KEEP: c_int = 0;
/// The change goes no further. Copies that `emit` has made do.
pub const TAPLINE_EXIT_DROP: c_int = 1;
/// The consumer stops before this transaction. So it does at any result that is not listed here.
pub const TAPLINE_EXIT_STOP: c_int = 2;

/// Operations. Rows of an initial state, and of `verify`, come as inserts. An insert has only an
/// AFTER side.
pub const TAPLINE_EXIT_INSERT: u32 = 1;
/// It has both sides. Where the row is not known to be on the target, it may act as an insert.
pub const TAPLINE_EXIT_UPDATE: u32 = 2;
/// It has only a BEFORE side. In a child table it may stand for all occurrences above its own.
pub const TAPLINE_EXIT_DELETE: u32 = 3;

/// Sides. The row before the change. Its key, or all of it in a table without one, finds the
/// target's row.
pub const TAPLINE_EXIT_BEFORE: u32 = 0;
/// The row after the change.
pub const TAPLINE_EXIT_AFTER: u32 = 1;

/// Types of values.
pub const TAPLINE_EXIT_NULL: u32 = 0;
/// The source does not tell the value. On the AFTER side, the target keeps what it has.
pub const TAPLINE_EXIT_UNKNOWN: u32 = 1;
/// In `integer`. A boolean is 0 or 1.
pub const TAPLINE_EXIT_INTEGER: u32 = 2;
/// In `real`.
pub const TAPLINE_EXIT_REAL: u32 = 3;
/// UTF-8 in `bytes`, with no zero byte after it. Decimals, dates and times are text too, as in
/// 12.50 and 2024-03-10 02:30:00.
pub const TAPLINE_EXIT_TEXT: u32 = 4;
/// In `bytes`.
pub const TAPLINE_EXIT_BLOB: u32 = 5;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tapline_exit_value {
    pub kind: u32,
    pub integer: i64,
    pub real: f64,
    pub bytes: *const c_char,
    pub length: usize,
}

#[repr(C)]
pub struct tapline_exit_column {
    pub name: *const c_char,
    /// 1 if it is in the key, else 0.
    pub in_key: u32,
}

/// A target table. Its columns may be others at the next change.
#[repr(C)]
pub struct tapline_exit_table {
    pub name: *const c_char,
    pub source_table: *const c_char,
    pub columns: *const tapline_exit_column,
    pub column_count: usize,
}

/// One change to one row. `get`, `set` and `emit` return 0, or -1 after a mistake such as a column
/// that does not exist. The consumer then stops, and names the mistake.
#[repr(C)]
pub struct tapline_exit_change {
    pub table: *const tapline_exit_table,
    pub operation: u32,
    /// Reads a value. Its bytes are valid until tapline_exit_on_change returns.
    pub get: unsafe extern "C" fn(
        change: *mut tapline_exit_change,
        side: u32,
        column: usize,
        value: *mut tapline_exit_value,
    ) -> c_int,
    /// Alters a value. The column must be able to hold it exactly.
    pub set: unsafe extern "C" fn(
        change: *mut tapline_exit_change,
        side: u32,
        column: usize,
        value: *const tapline_exit_value,
    ) -> c_int,
    /// Passes on a copy of the change as it is now. To multiply a row: emit, set another key, keep.
    pub emit: unsafe extern "C" fn(change: *mut tapline_exit_change) -> c_int,
}

#[repr(C)]
pub struct tapline_exit_transaction {
    /// Its position in the journal, as `tapline journal show` prints it. The same position is the
    /// same transaction, seen again.
    pub position: *const c_char,
    /// In microseconds since 1970.
    pub commit_time: u64,
    /// Empty if the host gave none.
    pub user: *const c_char,
}

unsafe extern "C" {
    /// Required. Returns TAPLINE_EXIT_ABI.
    pub fn tapline_exit_abi() -> u32;

    /// Optional. Takes the request's `argument`, and may set `*state`, which the other functions
    /// are given. Returns TAPLINE_EXIT_KEEP or TAPLINE_EXIT_STOP.
    ///
    /// `*message` is where this and the other functions may point to the reason for a stop. It is
    /// read at once and is logged, so keep row values out of it.
    pub fn tapline_exit_open(
        argument: *const c_char,
        state: *mut *mut c_void,
        message: *mut *const c_char,
    ) -> c_int;

    /// Optional. Comes before the first change of a transaction. Rows of an initial state, and of
    /// `verify`, belong to no transaction.
    pub fn tapline_exit_on_begin(
        state: *mut c_void,
        transaction: *const tapline_exit_transaction,
        message: *mut *const c_char,
    ) -> c_int;

    /// Required. Returns TAPLINE_EXIT_KEEP, TAPLINE_EXIT_DROP or TAPLINE_EXIT_STOP. It is not told
    /// when a table is emptied.
    pub fn tapline_exit_on_change(
        state: *mut c_void,
        change: *mut tapline_exit_change,
        message: *mut *const c_char,
    ) -> c_int;

    /// Optional. Comes after the last change of a transaction, and before the target commits it.
    /// If the consumer gives a transaction up, tapline_exit_close comes in its place.
    pub fn tapline_exit_on_end(state: *mut c_void, message: *mut *const c_char) -> c_int;

    /// Optional. The last call with this state.
    pub fn tapline_exit_close(state: *mut c_void);
}
