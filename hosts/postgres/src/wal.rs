//! Reading the WAL as it is flushed, and waiting for commits.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pgrx::{pg_guard, pg_sys};

use crate::post::Alarm;
use crate::server::{self, Local, Lsn};
use crate::worker;

const PAGE_BYTES: u64 = pg_sys::XLOG_BLCKSZ as u64;
/// A backlog is read in steps of this, which stay in the processor's cache.
const AHEAD_BYTES: u64 = 128 << 10;
/// Nothing announces other databases' WAL, which the slot must pass too.
const IDLE: Duration = Duration::from_secs(1);
/// Nor does anything announce the flush that follows an asynchronous commit.
const UNTIL_FLUSH: Duration = Duration::from_millis(2);
/// A commit that stays invisible for this long is reported.
const STANDBY_PATIENCE: Duration = Duration::from_secs(1);

/// Above this many commits a second the worker naps instead of being woken. That spares each commit
/// a signal, and lets targets take several at once.
const BUSY_RATE: f64 = 1500.0;
const NAP: Duration = Duration::from_millis(3);
const RATE_WINDOW: Duration = Duration::from_millis(50);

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
    let post = worker::post();
    let mut has_napped = false;
    loop {
        let flushed = server::flushed();
        if flushed.0 >= end {
            return flushed;
        }
        worker::do_chores();
        let is_busy = worker::with_capture(|capture| {
            capture.horizon.forget();
            capture.pace.is_busy()
        });
        if is_busy && !std::mem::replace(&mut has_napped, true) {
            worker::pause(NAP);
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
        worker::attend_between_records();
    }
}

/// How fast commits come.
pub struct Pace {
    since: Instant,
    commits: u64,
    is_busy: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            since: Instant::now(),
            commits: 0,
            is_busy: false,
        }
    }

    #[inline]
    pub fn count_commit(&mut self) {
        self.commits += 1;
    }

    fn is_busy(&mut self) -> bool {
        let elapsed = self.since.elapsed();
        if elapsed >= RATE_WINDOW {
            let is_busy = self.commits as f64 > BUSY_RATE * elapsed.as_secs_f64();
            *self = Self {
                is_busy,
                ..Self::new()
            };
        }
        self.is_busy
    }
}

/// Which commits the server's readers can see. One may be in the WAL long before that, while it
/// waits for a synchronous standby.
#[derive(Default)]
pub struct Horizon {
    snapshot: Box<pg_sys::SnapshotData>,
    is_recent: bool,
}

impl Horizon {
    /// Transaction ids wrap around, so an old snapshot is no evidence.
    fn forget(&mut self) {
        self.is_recent = false;
    }

    #[inline]
    fn shows(&self, xid: pg_sys::TransactionId) -> bool {
        let snapshot = &self.snapshot;
        // SAFETY: a snapshot that has been taken lists so many running transactions.
        let running =
            || unsafe { std::slice::from_raw_parts(snapshot.xip, snapshot.xcnt as usize) };
        let precedes = |later: pg_sys::TransactionId| {
            (xid.into_inner().wrapping_sub(later.into_inner()) as i32) < 0
        };
        self.is_recent
            && (precedes(snapshot.xmin) || precedes(snapshot.xmax) && !running().contains(&xid))
    }

    fn look(&mut self, xid: pg_sys::TransactionId) -> bool {
        // SAFETY: the server allocates the lists once. The xmin that this sets for the process
        // goes with the transaction in which decoding runs.
        unsafe { pg_sys::GetSnapshotData(&mut *self.snapshot) };
        self.is_recent = true;
        self.shows(xid)
    }

    /// Waits until every new snapshot shows the top-level transaction.
    #[inline]
    pub fn await_visible(&mut self, xid: pg_sys::TransactionId) {
        if self.shows(xid) || self.look(xid) {
            return;
        }
        let (post, since) = (worker::post(), Instant::now());
        loop {
            post.set_alarm(Alarm::Any);
            if self.look(xid) {
                post.awaits_standby.store(false, SeqCst);
                return post.set_alarm(Alarm::None);
            }
            (post.awaits_standby).store(since.elapsed() >= STANDBY_PATIENCE, SeqCst);
            worker::pause(STANDBY_PATIENCE);
        }
    }
}
