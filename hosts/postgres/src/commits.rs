//! What the worker observes of the server's commits: how fast they come, and which are visible.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pgrx::pg_sys;

use crate::post::Alarm;
use crate::station;

/// A commit that stays invisible for this long is reported.
const STANDBY_PATIENCE: Duration = Duration::from_secs(1);

/// Above this many commits a second the worker naps instead of being woken. That spares each commit
/// a signal, and lets targets take several at once.
const BUSY_RATE: f64 = 1500.0;
const RATE_WINDOW: Duration = Duration::from_millis(50);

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

    pub fn is_busy(&mut self) -> bool {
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
    pub fn forget(&mut self) {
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
        let (post, since) = (station::post(), Instant::now());
        loop {
            post.set_alarm(Alarm::Any);
            if self.look(xid) {
                post.awaits_standby.store(false, SeqCst);
                return post.set_alarm(Alarm::None);
            }
            (post.awaits_standby).store(since.elapsed() >= STANDBY_PATIENCE, SeqCst);
            station::pause(STANDBY_PATIENCE);
        }
    }
}
