//! The `tapline.*` settings, and the worker's own session.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, GucContext, GucSource};

use crate::server;

static mut DIRECTORY: *mut c_char = null_mut();
static mut PAUSED: bool = false;

/// What values and names depend on, whatever the database's own defaults are.
const SESSION: &[(&CStr, &CStr)] = &[
    (c"search_path", c""),
    (c"DateStyle", c"ISO, MDY"),
    (c"IntervalStyle", c"postgres"),
    (c"TimeZone", c"UTC"),
    (c"extra_float_digits", c"3"),
    (c"bytea_output", c"hex"),
    (c"lc_monetary", c"C"),
    (c"quote_all_identifiers", c"off"),
    (c"lock_timeout", c"0"),
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    (c"transaction_timeout", c"0"),
];

/// It also reserves the prefix, so any other `tapline.*` setting is defined first.
pub fn define() {
    // SAFETY: all that the server keeps a pointer to is static.
    unsafe {
        pg_sys::DefineCustomStringVariable(
            c"tapline.directory".as_ptr(),
            c"The folder that holds tapline's journals.".as_ptr(),
            c"A relative path starts at the data directory.".as_ptr(),
            &raw mut DIRECTORY,
            c"tapline".as_ptr(),
            GucContext::PGC_POSTMASTER,
            0,
            None,
            None,
            None,
        );
        pg_sys::DefineCustomBoolVariable(
            c"tapline.paused".as_ptr(),
            c"Stops tapline's workers.".as_ptr(),
            c"Their slots keep the WAL meanwhile.".as_ptr(),
            &raw mut PAUSED,
            false,
            GucContext::PGC_SIGHUP,
            0,
            None,
            None,
            None,
        );
        pg_sys::MarkGUCPrefixReserved(c"tapline".as_ptr());
    }
}

#[inline]
pub fn is_paused() -> bool {
    // SAFETY: only this thread writes it.
    unsafe { PAUSED }
}

pub fn directory() -> PathBuf {
    // SAFETY: the server keeps C strings there.
    let [data, directory] = unsafe { [pg_sys::DataDir, DIRECTORY].map(|it| CStr::from_ptr(it)) };
    Path::new(OsStr::from_bytes(data.to_bytes())).join(OsStr::from_bytes(directory.to_bytes()))
}

/// How the names of this cluster's journals begin. Another cluster, such as the one that
/// pg_upgrade makes, never takes them for its own.
pub fn journal_prefix() -> String {
    // SAFETY: it only reads the control file's image.
    format!("{}-", unsafe { pg_sys::GetSystemIdentifier() })
}

pub fn journal_of(slot: &str) -> PathBuf {
    directory().join(journal_prefix() + slot)
}

pub fn fix_session() {
    let encoding = match server::is_sql_ascii() {
        true => c"SQL_ASCII",
        false => c"UTF8",
    };
    // SAFETY: the worker is connected, and in no transaction. Finding a conversion needs one.
    unsafe {
        pg_sys::StartTransactionCommand();
        for (name, value) in SESSION.iter().chain([&(c"client_encoding", encoding)]) {
            let (context, source) = (GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE);
            pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source);
        }
        pg_sys::CommitTransactionCommand();
    }
}
