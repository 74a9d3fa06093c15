//! Safe forms of the server's general services, and what pgrx has no binding for.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};
use pgrx::{PgLogLevel, PgSqlErrorCode};

pub type Lsn = u64;

/// The functions themselves, without pgrx's guard: it must not run in a signal handler, and it
/// strips an error that passes through it of its context and fields.
pub mod unguarded {
    use pgrx::pg_sys::*;
    use std::ffi::{c_char, c_int};

    unsafe extern "C-unwind" {
        pub fn die(signal: c_int);
        pub fn SignalHandlerForConfigReload(signal: c_int);
        pub fn SetLatch(latch: *mut Latch);
        pub fn wal_segment_open(reader: *mut XLogReaderState, segment: u64, timeline: *mut u32);
        pub fn wal_segment_close(reader: *mut XLogReaderState);
        pub fn XLogReadRecord(
            reader: *mut XLogReaderState,
            error: *mut *mut c_char,
        ) -> *mut XLogRecord;
        pub fn LogicalDecodingProcessRecord(
            context: *mut LogicalDecodingContext,
            reader: *mut XLogReaderState,
        );
        pub fn readTimeLineHistory(timeline: u32) -> *mut List;
        pub fn tliInHistory(timeline: u32, history: *mut List) -> bool;
        pub fn tliSwitchPoint(timeline: u32, history: *mut List, next: *mut u32) -> u64;
        pub fn standard_ProcessUtility(
            statement: *mut PlannedStmt,
            text: *const c_char,
            read_only: bool,
            context: ProcessUtilityContext::Type,
            parameters: ParamListInfo,
            environment: *mut QueryEnvironment,
            destination: *mut DestReceiver,
            completion: *mut QueryCompletion,
        );
    }
}

/// State that the server's callbacks share. Unlike a thread-local it is never dropped, so the
/// process may exit while it is borrowed.
pub struct Local<T>(RefCell<T>);

// SAFETY: only the server's one thread runs this crate's code.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.borrow_mut())
    }
}

pub fn fail(code: PgSqlErrorCode, message: String, hint: &str) -> ! {
    let report = ErrorReport::new(code, message, crate::LIBRARY).set_hint(hint);
    report.report(PgLogLevel::ERROR);
    unreachable!("an error does not return")
}

/// `None` if the data is at fault: it has no equivalent in UTF-8, or is too large. Such errors
/// come from pure functions, which leave nothing behind that needs a rollback.
pub fn unless_data_is_unfit<T>(action: impl FnOnce() -> T) -> Option<T> {
    use PgSqlErrorCode::*;
    let is_unfit = |caught: &CaughtError| match caught {
        CaughtError::PostgresError(error) => matches!(
            error.sql_error_code(),
            ERRCODE_UNTRANSLATABLE_CHARACTER
                | ERRCODE_CHARACTER_NOT_IN_REPERTOIRE
                | ERRCODE_PROGRAM_LIMIT_EXCEEDED
        ),
        _ => false,
    };
    match catch_unwind(AssertUnwindSafe(action)) {
        Ok(result) => Some(result),
        Err(panic) if panic.downcast_ref().is_some_and(is_unfit) => None,
        Err(panic) => resume_unwind(panic),
    }
}

pub fn database() -> pg_sys::Oid {
    // SAFETY: a plain variable of this process.
    unsafe { pg_sys::MyDatabaseId }
}

/// When the postmaster started. That stays the same across a crash of one of its children.
pub fn started() -> i64 {
    // SAFETY: a plain variable of this process.
    unsafe { pg_sys::PgStartTime }
}

pub fn is_sql_ascii() -> bool {
    // SAFETY: it only reads a variable.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_SQL_ASCII as c_int }
}

/// Whether the database's text is sent as it is stored.
pub fn text_needs_no_conversion() -> bool {
    // SAFETY: they only read variables.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_get_client_encoding() }
}

/// Converts from the database's encoding.
///
/// # Safety
/// `text` is a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise, and the conversion gives a C string too.
    unsafe {
        let stored = CStr::from_ptr(text);
        let length = stored.count_bytes() as c_int;
        let convert = || pg_sys::pg_server_to_any(text, length, pg_sys::pg_enc::PG_UTF8 as c_int);
        let converted = match stored.to_bytes().is_ascii() {
            true => None,
            false => unless_data_is_unfit(convert),
        };
        let text = converted.map_or(stored, |converted| CStr::from_ptr(converted));
        text.to_string_lossy().into_owned()
    }
}

pub fn name(name: &pg_sys::NameData) -> String {
    // SAFETY: a name ends in a zero byte.
    unsafe { string(name.data.as_ptr()) }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("the server's text holds no zero byte")
}

/// Makes SIGTERM and SIGHUP wait for the next [`attend`], and lets signals in.
pub fn handle_signals() {
    #[cfg(not(feature = "pg18"))]
    use pg_sys::pqsignal;
    #[cfg(feature = "pg18")]
    use pg_sys::pqsignal_be as pqsignal;

    // SAFETY: these are the server's own handlers.
    unsafe {
        pqsignal(libc::SIGTERM, Some(unguarded::die));
        pqsignal(libc::SIGHUP, Some(unguarded::SignalHandlerForConfigReload));
        pg_sys::BackgroundWorkerUnblockSignals();
    }
}

/// A background worker's duties: shutdown, barriers, and new settings.
#[inline]
pub fn attend() {
    pgrx::check_for_interrupts!();
    let pending = &raw mut pg_sys::ConfigReloadPending;
    // SAFETY: a flag that only a signal handler shares.
    unsafe {
        if pending.read_volatile() != 0 {
            pending.write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Ends early at a signal, or when the latch is set. Exits if the postmaster has died.
pub fn sleep(time: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the process's own latch.
    unsafe {
        let (latch, millis) = (pg_sys::MyLatch, time.as_millis() as _);
        pg_sys::WaitLatch(latch, events as c_int, millis, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(latch);
    }
    pgrx::check_for_interrupts!();
}

/// Where the WAL on disk ends, and its timeline. Not on a standby.
#[inline]
pub fn flushed() -> (Lsn, u32) {
    let mut timeline = 0;
    // SAFETY: the pointer is valid.
    let end = unsafe { pg_sys::GetFlushRecPtr(&mut timeline) };
    (end, timeline)
}

/// Where this server's history left another timeline, if it was ever on it.
pub fn branching_point(timeline: u32) -> Option<Lsn> {
    let (_, current) = flushed();
    // SAFETY: the list is the server's, and the closure holds nothing to drop.
    unsafe {
        pg_guard_ffi_boundary(|| {
            let history = unguarded::readTimeLineHistory(current);
            unguarded::tliInHistory(timeline, history)
                .then(|| unguarded::tliSwitchPoint(timeline, history, std::ptr::null_mut()))
        })
    }
}

pub fn show_lsn(lsn: Lsn) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}
