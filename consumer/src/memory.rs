//! Gives memory back to the system.

/// glibc keeps what has been freed in the middle of a heap, such as the batches of a past backlog.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
