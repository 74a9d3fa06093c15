//! The count of user exits' work.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// What the exits of a consumer have done.
#[derive(Debug, Default)]
pub(crate) struct ExitWork {
    /// The calls of the instances that are gone, and a count for each of the others. With only one
    /// writer, that needs no atomic addition.
    calls: Mutex<(u64, Vec<Arc<AtomicU64>>)>,
    pub nanoseconds: AtomicU64,
}

impl ExitWork {
    pub fn calls(&self) -> u64 {
        let (past, counts) = &*self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        past + counts.iter().map(|it| it.load(Relaxed)).sum::<u64>()
    }

    pub fn new_count(&self) -> Arc<AtomicU64> {
        let (past, counts) = &mut *self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        let ended = counts.extract_if(.., |it| Arc::get_mut(it).is_some());
        *past += ended.map(|it| it.load(Relaxed)).sum::<u64>();
        let count = Arc::default();
        counts.push(Arc::clone(&count));
        count
    }
}
