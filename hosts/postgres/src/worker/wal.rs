//! Reading the WAL as it is flushed, and waiting for commits.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgrx::{pg_guard, pg_sys};

use crate::post::Alarm;
use crate::server::{self, Local, Lsn};
use crate::station;

const PAGE_BYTES: u64 = pg_sys::XLOG_BLCKSZ as u64;
/// A backlog is read in steps of this, which stay in the processor's cache.
const AHEAD_BYTES: u64 = 128 << 10;
/// Nothing announces other databases' WAL, which the slot must pass too.
const IDLE: Duration = Duration::from_secs(1);
/// Nor does anything announce the flush that follows an asynchronous commit.
const UNTIL_FLUSH: Duration = Duration::from_millis(2);
/// How long the worker naps while commits come fast.
const NAP: Duration = Duration::from_millis(3);

/// Flushed WAL from a page's start on.
struct Ahead {
    start: Lsn,
    bytes: Vec<u8>,
}

static AHEAD: Local<Ahead> = Local::new(Ahead {
    start: 0,
    bytes: Vec::new(),
});

/// Gives the reader at least `needed` bytes of a page.
#[pg_guard]
pub unsafe extern "C-unwind" fn read_page(
    reader: *mut pg_sys::XLogReaderState,
    page: Lsn,
    needed: c_int,
    record: Lsn,
    into: *mut c_char,
) -> c_int {
    let end = page + needed as u64;
    // SAFETY: the reader is the server's, and `into` has room for a page.
    AHEAD.with(|ahead| unsafe {
        if page < ahead.start || end > ahead.start + ahead.bytes.len() as u64 {
            let (flushed, timeline) = await_flush(end);
            pg_sys::XLogReadDetermineTimeline(reader, page, needed as u32, timeline);
            if (*reader).currTLI != timeline {
                return pg_sys::read_local_xlog_page(reader, page, needed, record, into);
            }
            let count = (flushed - page).min(AHEAD_BYTES) as usize;
            ahead.start = page;
            ahead.bytes.resize(count, 0);
            let (bytes, mut error) = (ahead.bytes.as_mut_ptr().cast(), Default::default());
            if !pg_sys::WALRead(reader, bytes, page, count, timeline, &mut error) {
                pg_sys::WALReadRaiseError(&mut error);
            }
        }
        let rest = &ahead.bytes[(page - ahead.start) as usize..];
        let count = rest.len().min(PAGE_BYTES as usize);
        into.copy_from_nonoverlapping(rest.as_ptr().cast(), count);
        count as c_int
    })
}

fn await_flush(end: Lsn) -> (Lsn, u32) {
    let post = station::post();
    let mut has_napped = false;
    loop {
        let flushed = server::flushed();
        if flushed.0 >= end {
            return flushed;
        }
        super::do_chores();
        let is_busy = super::with_capture(|capture| {
            capture.horizon.forget();
            capture.pace.is_busy()
        });
        if is_busy && !std::mem::replace(&mut has_napped, true) {
            station::pause(NAP);
            continue;
        }
        // A commit either sees the alarm, or is seen below.
        post.set_alarm(Alarm::Any);
        let (committed, (flushed, _)) = (post.committed.load(SeqCst), server::flushed());
        if flushed < end && committed > flushed {
            post.set_alarm(Alarm::Synchronous);
            server::sleep(UNTIL_FLUSH);
        } else if flushed < end {
            server::sleep(IDLE);
        }
        post.set_alarm(Alarm::None);
        super::attend_between_records();
    }
}
