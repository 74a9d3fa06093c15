//! Counts one thread's allocations and system calls, whichever library makes them.
//!
//! This program defines `malloc` and its kin, so the loaded library calls those. The kernel
//! reports each system call through a seccomp listener, which needs no privilege.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, thread};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

macro_rules! counted {
    ($name:ident = $real:ident($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_void {
            unsafe extern "C" {
                fn $real($($argument: $type),*) -> *mut c_void;
            }
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            // SAFETY: This is glibc's own function, with the caller's arguments.
            unsafe { $real($($argument),*) }
        }
    };
}

counted!(malloc = __libc_malloc(size: usize));
counted!(calloc = __libc_calloc(count: usize, size: usize));
counted!(realloc = __libc_realloc(old: *mut c_void, size: usize));
counted!(memalign = __libc_memalign(alignment: usize, size: usize));

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: The caller gives a valid place for the result.
    unsafe {
        *out = memalign(alignment, size);
        if (*out).is_null() { libc::ENOMEM } else { 0 }
    }
}

#[derive(Debug)]
pub struct Counted {
    pub allocations: u64,
    pub system_calls_by_number: BTreeMap<c_int, u64>,
}

/// Runs `work` on a thread of its own, and counts from when it calls its argument until it returns.
/// It must allocate before that call, which shows that the counter works.
pub fn count(work: impl FnOnce(&dyn Fn()) + Send) -> Counted {
    let listener = AtomicI32::new(-1);
    let worker = AtomicI32::new(0);
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            // SAFETY: It has no arguments and cannot fail.
            worker.store(unsafe { libc::gettid() }, Ordering::Relaxed);
            ALLOCATIONS.set(0);
            work(&|| {
                assert!(ALLOCATIONS.replace(0) > 0, "malloc is not being counted");
                // No system call may come between these two: nobody would answer it.
                listener.store(report_system_calls(), Ordering::Release);
            });
            let allocations = ALLOCATIONS.get();
            // SAFETY: It has no arguments and cannot fail.
            unsafe { libc::syscall(END_MARK) };
            allocations
        });
        while listener.load(Ordering::Acquire) < 0 {
            assert!(!thread.is_finished(), "counting never started");
            thread::yield_now();
        }
        // SAFETY: The kernel has just made this descriptor, and nothing else owns it.
        let listener = unsafe { OwnedFd::from_raw_fd(listener.load(Ordering::Acquire)) };
        let system_calls_by_number = tally(listener, worker.load(Ordering::Relaxed));
        Counted {
            allocations: thread.join().unwrap(),
            system_calls_by_number,
        }
    })
}

/// A call that the library never makes. Counting ends only on seeing it, so it cannot be blind.
const END_MARK: libc::c_long = libc::SYS_getppid;

/// From now on, each system call of this thread waits for the listener that is returned.
fn report_system_calls() -> c_int {
    let mut notify_always = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_USER_NOTIF,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &mut notify_always,
    };
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    // SAFETY: The program is valid for the call. Both settings concern this thread alone.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(libc::SYS_seccomp, mode, flags, &program)
    };
    assert!(listener >= 0, "seccomp: {}", io::Error::last_os_error());
    listener as c_int
}

/// Counts the worker's calls up to its end mark. Another thread lets all later ones pass: those of
/// the worker's exit, and of any thread that it started and that so has the filter too.
fn tally(listener: OwnedFd, worker: c_int) -> BTreeMap<c_int, u64> {
    let mut calls = BTreeMap::new();
    loop {
        let call = pass_one(&listener).expect("the worker ended before its end mark");
        if call.pid != worker as u32 {
            continue;
        }
        if libc::c_long::from(call.data.nr) == END_MARK {
            thread::spawn(move || while pass_one(&listener).is_some() {});
            return calls;
        }
        *calls.entry(call.data.nr).or_default() += 1;
    }
}

/// Lets the next system call go ahead, and returns it. `None` once no thread has the filter.
fn pass_one(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    let fd = listener.as_raw_fd();
    let mut ready = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: Each call gets the structure that its request names, and all zeroes are valid in it.
    unsafe {
        libc::poll(&mut ready, 1, -1);
        if ready.revents & libc::POLLIN == 0 {
            return None;
        }
        let mut call: libc::seccomp_notif = mem::zeroed();
        libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
        let answer = libc::seccomp_notif_resp {
            id: call.id,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            ..mem::zeroed()
        };
        libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
        Some(call)
    }
}
