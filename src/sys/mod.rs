//! Raw memory and system calls. Outside `ffi`, all `unsafe` is here.

#![allow(unsafe_code)]

pub mod fork;
pub mod futex;
pub mod guarded;
pub mod hold;
pub mod mapping;
pub mod os;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks whatever a panic left behind: each of these mutexes guards a cache or a queue that is
/// valid at every step.
///
/// They are the standard library's because those keep no process-wide table of sleeping threads,
/// which a forked child would inherit without the threads.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
