//! The append lock, which orders everything that changes a journal, in all processes.

use std::time::{Duration, Instant};

use super::Core;
use crate::Result;
use crate::control::protocol::{Held, ORPHANED};
use crate::error::fail;
use crate::sys::futex;
use crate::sys::os::Uncancellable;

/// An append takes tens of nanoseconds. Staying away for many of them lets the holder keep the
/// cache lines and do several in a row, which is faster for all than taking turns.
const SPINS: [u32; 6] = [32, 64, 64, 64, 64, 64];
const YIELDS: u32 = 16;
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// The holder of the append lock.
pub struct Appender<'a> {
    pub(super) core: &'a Core,
    pub(super) held: Held,
    /// Readers can get further than before.
    pub(super) has_news: bool,
    /// Set during a change of several steps. If it stays set, the next holder finishes the change.
    pub(super) unfinished: bool,
}

impl Drop for Appender<'_> {
    #[inline]
    fn drop(&mut self) {
        let protocol = &self.core.control.live.protocol;
        if self.unfinished {
            protocol.orphan(&mut self.held);
        } else if protocol.unlock(&mut self.held) && self.has_news {
            self.core.ring();
        }
    }
}

impl Core {
    #[inline(always)]
    pub fn lock(&self) -> Result<Appender<'_>> {
        self.check_process()?;
        let held = match self.control.live.protocol.try_lock(self.handle) {
            Ok(held) => held,
            Err(_) => self.wait_for_lock()?,
        };
        Ok(self.appender(held))
    }

    #[inline(always)]
    fn appender(&self, held: Held) -> Appender<'_> {
        Appender {
            core: self,
            held,
            has_news: false,
            unfinished: false,
        }
    }

    #[cold]
    fn wait_for_lock(&self) -> Result<Held> {
        let _uncancellable = Uncancellable::new();
        let protocol = &self.control.live.protocol;
        for spins in SPINS.into_iter().chain((0..YIELDS).map(|_| 0)) {
            (0..spins).for_each(|_| std::hint::spin_loop());
            if spins == 0 {
                std::thread::yield_now();
            }
            match protocol.try_lock(self.handle) {
                Ok(held) => return Ok(held),
                Err(ORPHANED) => break,
                Err(_) => {}
            }
        }
        let start = Instant::now();
        loop {
            self.repair_if_owner_is_dead()?;
            if let Ok(held) = protocol.try_lock(self.handle) {
                return Ok(held);
            }
            let waited = start.elapsed();
            if waited > self.timeout {
                let journal = self.folder.path.display();
                fail!(
                    Busy,
                    "a writer has held {journal} for {waited:.1?}: is its process stopped?"
                );
            }
            std::thread::sleep((waited / 4).min(LONGEST_NAP) + Duration::from_micros(10));
        }
    }

    pub fn repair_if_owner_is_dead(&self) -> Result<()> {
        let protocol = &self.control.live.protocol;
        let dead = protocol.owner().filter(|owner| !self.is_alive(*owner));
        match dead.map(|owner| protocol.take_from(owner, self.handle)) {
            Some(Ok(held)) => self.appender(held).repair(),
            _ => Ok(()),
        }
    }

    #[cold]
    pub fn ring(&self) {
        let protocol = &self.control.live.protocol;
        protocol.ring();
        futex::wake_all(&protocol.bell);
    }
}
