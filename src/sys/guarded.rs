//! A handle's private state, guarded by the journal's append lock so that an append takes one
//! lock and not two.

use std::cell::UnsafeCell;

use crate::control::protocol::Held;

/// Must always be used with the lock of one and the same journal.
#[derive(Default)]
pub struct Guarded<T>(UnsafeCell<T>);

// SAFETY: Access needs `Held`, of which a journal has one at a time, as with a mutex.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    #[inline]
    pub fn get<'a>(&'a self, _held: &'a mut Held) -> &'a mut T {
        // SAFETY: The only `Held` is borrowed for as long as the result lives.
        unsafe { &mut *self.0.get() }
    }
}
