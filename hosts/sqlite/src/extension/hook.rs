//! The pre-update hook, which gives each change to the connection's capture.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use super::registry;
use crate::ffi::{Change, Db, Handle, api};
use crate::{Error, Result};

/// Takes the connection's one pre-update hook.
pub(super) fn install_hook(db: &Db) -> Result<()> {
    // The argument stays null: a session takes that of the hook before it for another session.
    // SAFETY: The connection is open, and this library is never unloaded.
    let displaced = unsafe { (api().preupdate.hook)(db.handle(), Some(hook), null_mut()) };
    if displaced.is_null() {
        return Ok(());
    }
    Err(Error::refused(
        "this connection had a session or a pre-update hook, which has now stopped; SQLite has \
         one such hook for each connection, so use them on another one",
    ))
}

unsafe extern "C" fn hook(
    _: *mut c_void,
    handle: Handle,
    operation: c_int,
    schema: *const c_char,
    table: *const c_char,
    old_rowid: i64,
    new_rowid: i64,
) {
    // SAFETY: SQLite calls on the thread that is using this connection.
    let Some(capture) = (unsafe { registry::find(handle) }) else {
        return;
    };
    // SAFETY: The hook is running, and SQLite passes two C strings that outlive it.
    let change = unsafe {
        let (schema, table) = (CStr::from_ptr(schema), CStr::from_ptr(table));
        Change::new(
            capture.db(),
            operation,
            schema,
            table,
            [old_rowid, new_rowid],
        )
    };
    capture.change(&change);
}
