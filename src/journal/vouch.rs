//! Knowing, after a power cut, that unsynced commits may have been lost.
//!
//! A host that states its last token vouches for its commits: a loss shows as a mismatch. For any
//! other unsynced commit a flag goes to disk first, and recovery turns that flag into a gap.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Core;
use crate::Result;

pub const CLEAR: u64 = 0;
const RAISED: u64 = 1;
const ON_DISK: u64 = 2;

impl Core {
    #[inline]
    pub(super) fn admits_unvouched(&self) -> bool {
        self.control.lasting.unvouched.get() == ON_DISK
    }

    pub(super) fn admit_unvouched(&self) -> Result<()> {
        let flag = &self.control.lasting.unvouched.0;
        flag.fetch_max(RAISED, SeqCst);
        self.sync_control()?;
        let _ = flag.compare_exchange(RAISED, ON_DISK, SeqCst, SeqCst);
        Ok(())
    }

    /// Syncs and clears the flag, so that an orderly shutdown and a reboot leave no gap.
    pub fn vouch_for_all(&self) -> Result<()> {
        let lasting = &self.control.lasting;
        if self.has_had_writers.swap(false, Relaxed) && lasting.unvouched.get() != CLEAR {
            self.sync_everything()?;
            let _lock = self.lock()?;
            if lasting.synced.get() == self.control.tail() {
                lasting.unvouched.set(CLEAR);
            }
        }
        Ok(())
    }
}
