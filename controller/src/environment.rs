//! Settings that a library takes only from the environment.
#![allow(unsafe_code)]

/// Must be called before there is a second thread.
pub fn set_up() {
    // MySQL's driver uses its spare buffers in turn, so each of its 128 would in time grow to the
    // largest request, up to 4 MiB.
    // SAFETY: No other thread can be reading the environment.
    unsafe { std::env::set_var("MYSQL_ASYNC_BUFFER_POOL_CAP", "4") };
}
