//! Shared memory: a post for each slot, at which its worker reports and can be reached.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use pgrx::pg_sys::{self, Oid};

use crate::server::{self, Local, Lsn, unguarded};
use crate::slot::{self, Slot};

const ERROR_BYTES: usize = 1000;

/// Which commits wake a worker.
#[derive(Clone, Copy)]
pub enum Alarm {
    None = 0,
    /// Those that have flushed the WAL.
    Synchronous = 1,
    Any = 2,
}

/// All zeros at first.
#[repr(C, align(64))]
pub struct Post {
    /// Zero while there is no worker.
    database: AtomicU32,
    alarm: AtomicU8,
    /// The end of the database's last commit, which may not be flushed yet.
    pub committed: AtomicU64,
    latch: Bell,
    /// The last error is of the slot whose name has this hash.
    failed_slot: AtomicU64,
    error: [AtomicU8; ERROR_BYTES],
    /// How many transactions want the worker gone.
    holds: AtomicU32,
    pub is_full: AtomicBool,
    /// The worker is at a commit that no snapshot shows yet.
    pub awaits_standby: AtomicBool,
    /// Zero until the worker has checked the journal against the server's history.
    pub decoded: AtomicU64,
}

#[repr(C, align(64))]
struct Header {
    launcher: Bell,
    /// No worker has been at a later post, so a commit need not look there.
    posts_used: AtomicUsize,
}

/// Another process's latch. It lies in shared memory, so ringing for one that is gone is harmless.
struct Bell(AtomicPtr<pg_sys::Latch>);

impl Bell {
    fn answer(&self) {
        // SAFETY: a plain variable of this process.
        self.0.store(unsafe { pg_sys::MyLatch }, SeqCst);
    }

    fn ring(&self) {
        let latch = self.0.load(SeqCst);
        if !latch.is_null() {
            // SAFETY: see above. It raises no error.
            unsafe { unguarded::SetLatch(latch) }
        }
    }
}

static HEADER: AtomicPtr<Header> = AtomicPtr::new(null_mut());
/// The posts that this process's transaction holds.
static HELD: Local<Vec<&Post>> = Local::new(Vec::new());

pub fn shared_bytes() -> usize {
    size_of::<Header>() + slot::capacity() * size_of::<Post>()
}

/// In the postmaster, at start and after a crash.
pub fn allocate() {
    let mut found = false;
    // SAFETY: the memory has this size, and is aligned to a cache line.
    unsafe {
        let memory = pg_sys::ShmemInitStruct(c"tapline".as_ptr(), shared_bytes(), &mut found);
        if !found {
            memory.cast::<u8>().write_bytes(0, shared_bytes());
        }
        HEADER.store(memory.cast(), Relaxed);
    }
}

fn header() -> &'static Header {
    // SAFETY: it is allocated before any process starts, and holds only atomics.
    unsafe { &*HEADER.load(Relaxed) }
}

pub fn all() -> &'static [Post] {
    // SAFETY: as above; the posts follow the header.
    unsafe { std::slice::from_raw_parts(HEADER.load(Relaxed).add(1).cast(), slot::capacity()) }
}

pub fn become_launcher() {
    header().launcher.answer();
}

pub fn wake_launcher() {
    header().launcher.ring();
}

/// Called by every commit that has written WAL.
#[inline]
pub fn announce_commit(end: Lsn, is_flushed: bool) {
    let database = server::database().to_u32();
    let needed = match is_flushed {
        true => Alarm::Synchronous,
        false => Alarm::Any,
    };
    for post in all().iter().take(header().posts_used.load(Relaxed)) {
        if post.database.load(Relaxed) == database {
            post.committed.fetch_max(end, SeqCst);
            if post.alarm.load(SeqCst) >= needed as u8 {
                post.set_alarm(Alarm::None);
                post.latch.ring();
            }
        }
    }
}

/// Ends the slot's worker, and keeps it away until [`end_holds`].
pub fn hold(slot: &Slot) {
    let post = &all()[slot.index];
    HELD.with(|held| held.push(post));
    post.holds.fetch_add(1, SeqCst);
    while post.is_manned() {
        post.latch.ring();
        server::sleep(Duration::from_millis(2));
    }
    post.clear_error();
}

#[inline]
pub fn end_holds() {
    while let Some(post) = HELD.with(Vec::pop) {
        post.holds.fetch_sub(1, SeqCst);
        wake_launcher();
    }
}

fn hash(slot: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(slot)
}

impl Post {
    /// `None` if another worker is there.
    pub fn take(index: usize, database: Oid) -> Option<&'static Self> {
        let post = &all()[index];
        let taken = post
            .database
            .compare_exchange(0, database.to_u32(), SeqCst, SeqCst);
        taken.ok()?;
        header().posts_used.fetch_max(index + 1, SeqCst);
        post.latch.answer();
        // Nobody has announced the commits that were made without a worker.
        post.committed.fetch_max(server::flushed().0, SeqCst);
        Some(post)
    }

    pub fn leave(&self) {
        self.decoded.store(0, SeqCst);
        self.is_full.store(false, SeqCst);
        self.awaits_standby.store(false, SeqCst);
        self.database.store(0, SeqCst);
        wake_launcher();
    }

    pub fn is_manned(&self) -> bool {
        self.database.load(SeqCst) != 0
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.holds.load(SeqCst) != 0
    }

    pub fn set_alarm(&self, alarm: Alarm) {
        self.alarm.store(alarm as u8, SeqCst);
    }

    pub fn set_error(&self, slot: &str, error: &str) {
        let text = error.bytes().chain(std::iter::repeat(0));
        for (stored, byte) in self.error.iter().zip(text) {
            stored.store(byte, Relaxed);
        }
        self.failed_slot.store(hash(slot), SeqCst);
    }

    pub fn clear_error(&self) {
        self.failed_slot.store(0, SeqCst);
    }

    pub fn error(&self, slot: &str) -> Option<String> {
        (self.failed_slot.load(SeqCst) == hash(slot)).then(|| {
            let bytes = self.error.iter().map(|byte| byte.load(Relaxed));
            let bytes: Vec<u8> = bytes.take_while(|byte| *byte != 0).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
}
