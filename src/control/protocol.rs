//! The append protocol: who may write at the tail, what readers may see, and when they sleep.
//!
//! It uses nothing but its parent's `atomic` module, so that loom can check this very file.

use super::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicU32, AtomicU64, sequentially_consistent};

const FREE: u64 = 0;
/// Left in the lock by a holder that could not finish. The next one repairs, as after a death.
pub const ORPHANED: u64 = u64::MAX;
const SOMEONE_SLEEPS: u32 = 1;

#[derive(Default)]
#[repr(C)]
pub struct Protocol {
    /// The handle that holds the append lock.
    owner: AtomicU64,
    /// Where the next frame goes. Everything before it is whole.
    tail: AtomicU64,
    /// What readers sleep on: a count of wake-ups, above one bit that asks for the next.
    pub bell: AtomicU32,
}

/// Proof that the append lock is held.
pub struct Held(());

pub struct Nap {
    /// Sleep only while the bell has this value.
    pub bell: u32,
    /// False if a writer is at work that may have missed the request.
    pub will_be_woken: bool,
}

impl Protocol {
    /// The error is the present owner.
    #[inline]
    pub fn try_lock(&self, handle: u64) -> Result<Held, u64> {
        self.take_from(FREE, handle)
    }

    pub fn owner(&self) -> Option<u64> {
        Some(self.owner.load(SeqCst)).filter(|owner| *owner != FREE)
    }

    /// Only for an owner that is proven dead, or [`ORPHANED`].
    #[inline]
    pub fn take_from(&self, owner: u64, handle: u64) -> Result<Held, u64> {
        self.owner
            .compare_exchange(owner, handle, SeqCst, Relaxed)?;
        sequentially_consistent();
        Ok(Held(()))
    }

    #[inline]
    pub fn tail(&self) -> u64 {
        self.tail.load(Acquire)
    }

    #[inline]
    pub fn publish(&self, _held: &Held, tail: u64) {
        // Pairs with `tail`: whoever sees the new tail sees the frame.
        self.tail.store(tail, Release);
    }

    /// Returns whether a reader has asked to be woken.
    ///
    /// Taking the lock was the only full barrier. So a request that is not seen here was made
    /// after that, and its reader finds either the lock held or everything published.
    #[inline]
    pub fn unlock(&self, _held: &mut Held) -> bool {
        let asked = self.is_anyone_asleep();
        self.owner.store(FREE, Release);
        asked
    }

    pub fn orphan(&self, _held: &mut Held) {
        self.owner.store(ORPHANED, Release);
    }

    /// For recovery, when no other handle is open.
    pub fn reset(&self) {
        self.owner.store(FREE, Release);
    }

    #[inline]
    pub fn is_anyone_asleep(&self) -> bool {
        self.bell.load(SeqCst) & SOMEONE_SLEEPS != 0
    }

    /// Takes back the request, so that a sleep costs writers one wake-up. That is the caller's job.
    pub fn ring(&self) {
        let next = |bell: u32| Some((bell | SOMEONE_SLEEPS).wrapping_add(1));
        let _ = self.bell.fetch_update(SeqCst, Relaxed, next);
    }

    /// Look for more frames once again after this, and only then sleep.
    pub fn ask_to_be_woken(&self) -> Nap {
        let bell = self.bell.fetch_or(SOMEONE_SLEEPS, SeqCst) | SOMEONE_SLEEPS;
        sequentially_consistent();
        Nap {
            bell,
            will_be_woken: self.owner().is_none(),
        }
    }
}
