//! System calls that the standard library lacks.

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;

/// Makes a call again for as long as signals interrupt it.
pub(super) fn retry(mut call: impl FnMut() -> i32) -> io::Result<()> {
    while call() == -1 {
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause);
        }
    }
    Ok(())
}

/// Gives the first `length` bytes their disk blocks, so that a store cannot raise SIGBUS.
pub fn allocate(file: &File, length: u64) -> io::Result<()> {
    check_file_size(length)?;
    // On tmpfs a signal undoes the whole call, so frequent signals would starve it.
    with_signals_blocked(|| {
        // SAFETY: The descriptor is open.
        retry(|| unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, length as _) })
    })
}

/// Only for speed: the sync that follows reports whatever fails.
pub fn start_writeback(file: &File) {
    // SAFETY: The descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// The process's limit on the size of a file.
pub fn max_file_size() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: The pointer is valid for the call.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// The kernel answers a write past that limit with SIGXFSZ, which would kill the host.
pub fn check_file_size(length: u64) -> io::Result<()> {
    if length > max_file_size() {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    Ok(())
}

pub struct Disk {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub fn disk(file: &File) -> io::Result<Disk> {
    // SAFETY: The struct is plain integers.
    let mut facts: libc::statvfs = unsafe { zeroed() };
    // SAFETY: The descriptor is open and the pointer is valid for the call.
    retry(|| unsafe { libc::fstatvfs(file.as_raw_fd(), &mut facts) })?;
    Ok(Disk {
        total_bytes: facts.f_blocks.saturating_mul(facts.f_frsize),
        free_bytes: facts.f_bavail.saturating_mul(facts.f_frsize),
    })
}

pub fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    // SAFETY: The buffer has the stated length. So few bytes are never returned in part.
    retry(|| unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) as i32 })?;
    Ok(u128::from_le_bytes(bytes))
}

/// Unix time in microseconds.
pub fn now_micros() -> u64 {
    micros(libc::CLOCK_REALTIME)
}

/// The same as of the kernel's last tick, a few milliseconds ago at most, and far cheaper.
#[inline]
pub fn recent_micros() -> u64 {
    micros(libc::CLOCK_REALTIME_COARSE)
}

#[inline]
fn micros(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: The pointer is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000 + u64::from(time.tv_nsec as u32 / 1000)
}

/// A thread that is started in `step` keeps the blocked mask.
pub fn with_signals_blocked<T>(step: impl FnOnce() -> T) -> T {
    // SAFETY: A signal set is plain integers, and every pointer is valid for its call.
    let previous = unsafe {
        let (mut all, mut previous) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let result = step();
    // SAFETY: The pointer is valid for the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    result
}

pub fn raise(signal: i32) {
    // SAFETY: The call takes no pointers.
    unsafe { libc::raise(signal) };
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, previous: *mut i32) -> i32;
}

const PTHREAD_CANCEL_DISABLE: i32 = 1;

/// Defers `pthread_cancel` while it lives: unwinding through Rust would abort the host. It costs
/// nanoseconds, so the hot path takes it only where it turns off towards a system call.
pub struct Uncancellable(i32);

impl Uncancellable {
    pub fn new() -> Self {
        let mut previous = 0;
        // SAFETY: The pointer is valid for the call.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: The pointer is valid for the call.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}
