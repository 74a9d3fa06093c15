//! Tells a process from its forked children, and keeps `fork` out of short critical steps.

use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static FORK_BARRED: AtomicBool = AtomicBool::new(false);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Birth(u32);

impl Birth {
    pub fn here() -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: The handlers touch only atomics, and the C library drops them at `dlclose`.
        WATCH.call_once(|| unsafe {
            libc::pthread_atfork(Some(bar), Some(unbar), Some(in_child));
        });
        Self(GENERATION.load(Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }
}

/// Runs `step`, which must not panic, while no other thread can fork.
pub fn without_fork<T>(step: impl FnOnce() -> T) -> T {
    // A signal handler that forked in the middle would wait for its own thread.
    super::os::with_signals_blocked(|| {
        bar();
        let result = step();
        unbar();
        result
    })
}

extern "C" fn bar() {
    while FORK_BARRED.swap(true, Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn unbar() {
    FORK_BARRED.store(false, Release);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    unbar();
}
