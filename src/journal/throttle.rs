//! A lease on a journal's growth. It lapses when its holder dies, or stops renewing it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Core, Journal};
use crate::limits::MIN_SIZE_LIMIT;
use crate::sys::os;

/// A lease that seems to run for longer was taken before the clock was set back.
const LONGEST_LEASE: Duration = Duration::from_secs(60);
/// Stands for [`Throttle::Pause`] in the place of a size limit.
const PAUSE: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Throttle {
    /// A host that replays a log of its own stops reading it.
    Pause,
    /// This acts as the size limit for complete transactions, though not below the least limit.
    SizeLimit(u64),
}

impl Journal {
    /// Holds the journal back while this handle lives, for `lease` or a minute at most.
    pub fn throttle(&self, throttle: Throttle, lease: Duration) {
        let words = &self.core.control.live.lease;
        words.size_limit.set(match throttle {
            Throttle::Pause => PAUSE,
            Throttle::SizeLimit(bytes) => bytes.max(MIN_SIZE_LIMIT),
        });
        let micros = lease.min(LONGEST_LEASE).as_micros() as u64;
        words.until_micros.set(os::now_micros() + micros);
        words.holder.store(self.core.handle, SeqCst);
    }

    /// Ends this handle's lease, if it has one.
    pub fn unthrottle(&self) {
        self.core.end_lease(self.core.handle);
    }

    /// What is in force, by any handle's lease. While there is none, this is one load.
    #[inline]
    pub fn throttled(&self) -> Option<Throttle> {
        self.core.throttled()
    }
}

impl Core {
    #[inline]
    pub(super) fn throttled(&self) -> Option<Throttle> {
        match self.control.live.lease.holder.load(SeqCst) {
            0 => None,
            holder => self.lease_of(holder),
        }
    }

    #[cold]
    fn lease_of(&self, holder: u64) -> Option<Throttle> {
        let words = &self.control.live.lease;
        let left = words.until_micros.get().checked_sub(os::now_micros());
        let runs = left.is_some_and(|left| Duration::from_micros(left) <= LONGEST_LEASE);
        if !runs || !self.is_alive(holder) {
            self.end_lease(holder);
            return None;
        }
        Some(match words.size_limit.get() {
            PAUSE => Throttle::Pause,
            bytes => Throttle::SizeLimit(bytes),
        })
    }

    fn end_lease(&self, holder: u64) {
        let word = &self.control.live.lease.holder;
        if word.compare_exchange(holder, 0, SeqCst, SeqCst).is_ok() {
            self.control.live.rare.is_full.set(0);
        }
    }
}
