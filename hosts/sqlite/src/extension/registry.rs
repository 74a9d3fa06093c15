//! Finds a connection's capture, since the pre-update hook can carry no argument.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::capture::Capture;
use crate::ffi::{Db, Handle};

/// The address of each connection's `Registered`, by that of the connection.
static CAPTURES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
/// Counts removals, so that no thread trusts an entry whose addresses have been used again.
static REMOVALS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Connection, removals and capture of the last look-up. It spares each row the lock.
    static LAST: Cell<(usize, u64, usize)> = const { Cell::new((0, 0, 0)) };
}

fn captures() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    CAPTURES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A capture that SQLite owns: each function and the module hold one reference.
pub(crate) struct Registered(Capture);

impl Registered {
    pub fn new(db: Db) -> Rc<Self> {
        let connection = db.handle().addr();
        let registered = Rc::new(Self(Capture::new(db)));
        captures().insert(connection, Rc::as_ptr(&registered).expose_provenance());
        registered
    }

    /// A reference for SQLite to hold, and to pass to [`release`].
    pub fn share(self: &Rc<Self>) -> *mut c_void {
        Rc::into_raw(Rc::clone(self)).cast_mut().cast()
    }
}

impl Deref for Registered {
    type Target = Capture;

    fn deref(&self) -> &Capture {
        &self.0
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        captures().remove(&self.db().handle().addr());
        // Relaxed will do: whoever gets a connection at the same address has synchronised with
        // this thread through the allocator.
        REMOVALS.fetch_add(1, Ordering::Relaxed);
    }
}

/// # Safety
/// `shared` came from [`Registered::share`], and is not used again.
pub unsafe extern "C" fn release(shared: *mut c_void) {
    // SAFETY: As required above.
    let registered = unsafe { Rc::from_raw(shared.cast::<Registered>()) };
    // The connection is closing, so there is nobody to tell of a panic.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(registered)));
}

/// # Safety
/// This thread is using the connection, which stays open for 'a.
#[inline]
pub unsafe fn find<'a>(connection: Handle) -> Option<&'a Capture> {
    let (connection, removals) = (connection.addr(), REMOVALS.load(Ordering::Relaxed));
    let address = match LAST.get() {
        (last, then, address) if (last, then) == (connection, removals) => address,
        _ => {
            let address = *captures().get(&connection)?;
            LAST.set((connection, removals, address));
            address
        }
    };
    // SAFETY: An entry is removed before its capture is freed, and by a call on that connection.
    Some(unsafe { &*(address as *const Registered) })
}
