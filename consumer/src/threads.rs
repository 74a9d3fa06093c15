//! Threads and their locks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ScopedJoinHandle;

use crate::{Error, ErrorKind};

pub(crate) fn no_thread(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Target, format!("cannot start a thread: {error}"))
}

/// A thread's result. Its panic goes on here.
pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A panic ends the consumer, so a poisoned lock need not.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
