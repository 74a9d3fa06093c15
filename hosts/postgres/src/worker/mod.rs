//! The process that serves one slot: it reads the WAL, and drives the server's logical decoding.

mod wal;

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::time::Duration;

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};
use pgrx::{PgSqlErrorCode, pg_guard};

use crate::capture::Capture;
use crate::output::Output;
use crate::post::Post;
use crate::server::{self, Local, Lsn, unguarded};
use crate::settings;
use crate::slot::{self, Acquired};
use crate::station::{self, attend, must_leave, post};

/// Records that are decoded between two looks at the clock.
const RECORDS_PER_ROUND: u32 = 4096;

static CAPTURE: Local<Option<Capture>> = Local::new(None);
static mut NEXT_LOG_HOOK: pg_sys::emit_log_hook_type = None;

#[inline]
pub fn with_capture<R>(action: impl FnOnce(&mut Capture) -> R) -> R {
    CAPTURE.with(|capture| action(capture.as_mut().expect("the journal is open")))
}

#[unsafe(no_mangle)]
#[pg_guard]
pub extern "C-unwind" fn tapline_worker(_argument: pg_sys::Datum) {
    server::handle_signals();
    // SAFETY: the launcher has put a C string there.
    let name = unsafe { server::string((*pg_sys::MyBgworkerEntry).bgw_extra.as_ptr()) };
    let Some(slot) = slot::all().into_iter().find(|slot| slot.name == name) else {
        return;
    };
    let Some(post) = Post::take(slot.index, slot.database) else {
        return;
    };
    station::man(&name, post);
    // SAFETY: the callbacks are static. Exit callbacks run in reverse, so the post is left only
    // after the database and the slot.
    unsafe {
        pg_sys::on_shmem_exit(Some(leave_post), 0.into());
        NEXT_LOG_HOOK = (&raw mut pg_sys::emit_log_hook).replace(Some(report_error));
        attend();
        let flags = pg_sys::BGWORKER_BYPASS_ALLOWCONN;
        pg_sys::BackgroundWorkerInitializeConnectionByOid(slot.database, pg_sys::InvalidOid, flags);
        pg_sys::pgstat_report_appname(server::c_string(&name).as_ptr());
    }
    settings::fix_session();
    if log::set_logger(&JOURNAL_LOG).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let slot = Acquired::new(&name);
    let decoder = Decoder::new();
    let capture = Capture::new(Output::open(&name, slot, post));
    CAPTURE.with(|shared| *shared = Some(capture));
    loop {
        for _ in 0..RECORDS_PER_ROUND {
            let end = decoder.decode_record();
            with_capture(|capture| capture.output.advance(end));
            attend_between_records();
        }
        // Only a wait notices that the postmaster has died.
        server::sleep(Duration::ZERO);
        do_chores();
    }
}

struct Decoder(*mut pg_sys::LogicalDecodingContext);

impl Decoder {
    /// For the slot that this process has acquired.
    fn new() -> Self {
        let mut routine = pg_sys::XLogReaderRoutine {
            page_read: Some(wal::read_page),
            segment_open: Some(unguarded::wal_segment_open),
            segment_close: Some(unguarded::wal_segment_close),
        };
        // SAFETY: the routine is copied. The plugin writes no output, so it needs no writers.
        unsafe {
            pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
            let context =
                pg_sys::CreateDecodingContext(0, null_mut(), false, &mut routine, None, None, None);
            let start = (*pg_sys::MyReplicationSlot).data.restart_lsn;
            pg_sys::XLogBeginRead((*context).reader, start);
            // What connecting has cached is of today's catalog, and not of that time's.
            pg_sys::InvalidateSystemCaches();
            Self(context)
        }
    }

    /// Waits for the next record, and tells where it ends.
    #[inline]
    fn decode_record(&self) -> Lsn {
        let mut error = null_mut();
        // SAFETY: the context is the server's, and the closure holds nothing to drop.
        unsafe {
            let reader = (*self.0).reader;
            pg_guard_ffi_boundary(|| {
                if !unguarded::XLogReadRecord(reader, &mut error).is_null() {
                    unguarded::LogicalDecodingProcessRecord(self.0, reader);
                }
            });
            if !error.is_null() {
                server::fail(
                    PgSqlErrorCode::ERRCODE_DATA_CORRUPTED,
                    format!("tapline cannot read the WAL: {}", server::string(error)),
                    "If it is damaged, run `tapline capture remove` and start again.",
                );
            }
            (*reader).EndRecPtr
        }
    }
}

/// As [`attend`], where no transaction is being journalled, so that the slot can be brought up to date.
#[inline]
fn attend_between_records() {
    if must_leave() {
        with_capture(|capture| capture.output.confirm());
        attend();
    }
}

fn do_chores() {
    with_capture(|capture| capture.output.confirm_if_due());
    let messages = std::mem::take(&mut *JOURNAL_LOG.0.lock().expect("nothing panics with it"));
    for message in messages {
        pgrx::warning!("tapline: {message}");
    }
}

unsafe extern "C-unwind" fn leave_post(_: c_int, _: pg_sys::Datum) {
    post().leave();
}

/// Keeps the error that ends the worker, for `status`.
unsafe extern "C-unwind" fn report_error(error: *mut pg_sys::ErrorData) {
    // SAFETY: the server's report, whose texts are C strings or null.
    unsafe {
        let is_shutdown = (*error).sqlerrcode == PgSqlErrorCode::ERRCODE_ADMIN_SHUTDOWN as c_int;
        if let Some((slot, post)) = station::manned()
            && (*error).elevel >= pg_sys::PGERROR as c_int
            && !is_shutdown
        {
            let parts = [(*error).message, (*error).hint];
            let parts = parts.iter().filter(|part| !part.is_null());
            let parts = parts.map(|part| CStr::from_ptr(*part).to_string_lossy());
            post.set_error(slot, &parts.collect::<Vec<_>>().join(". "));
        }
        if let Some(next) = NEXT_LOG_HOOK {
            next(error);
        }
    }
}

/// The journal may log from a thread of its own, which must not call the server.
struct JournalLog(Mutex<Vec<String>>);

static JOURNAL_LOG: JournalLog = JournalLog(Mutex::new(Vec::new()));

impl log::Log for JournalLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let message = record.args().to_string();
        if let Ok(mut messages) = self.0.lock()
            && !messages.contains(&message)
        {
            messages.push(message);
        }
    }

    fn flush(&self) {}
}
