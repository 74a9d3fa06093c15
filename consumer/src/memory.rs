//! Gives memory back to the system.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// glibc keeps what has been freed in the middle of a heap, such as the batches of a past backlog.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// For a process that never rests, whose heaps would otherwise each keep their peak. All of its
/// consumers share the interval.
pub(crate) fn trim_now_and_then() {
    static LAST: LazyLock<Mutex<Instant>> = LazyLock::new(|| Mutex::new(Instant::now()));
    if let Ok(mut last) = LAST.try_lock()
        && last.elapsed() >= TRIM_INTERVAL
    {
        *last = Instant::now();
        trim();
    }
}
