//! The post that this process mans as a worker, and its duties there while it works or waits.

use std::sync::OnceLock;
use std::time::Duration;

use pgrx::pg_sys;

use crate::post::Post;
use crate::{server, settings};

static STATION: OnceLock<(String, &Post)> = OnceLock::new();

pub fn man(slot: &str, post: &'static Post) {
    STATION.get_or_init(|| (slot.into(), post));
}

/// The slot's name and its post, if this process is a worker.
pub fn manned() -> Option<&'static (String, &'static Post)> {
    STATION.get()
}

#[inline]
pub fn post() -> &'static Post {
    STATION.get().expect("this is a worker").1
}

#[inline]
pub fn must_leave() -> bool {
    server::attend();
    settings::is_paused() || post().is_held()
}

/// Serves the server's interrupts, and exits if the worker is not wanted. What is unfinished then
/// is decoded again by the next.
#[inline]
pub fn attend() {
    if must_leave() {
        // SAFETY: nothing needs to be dropped. The journal copes with a writer's death.
        unsafe { pg_sys::proc_exit(0) }
    }
}

pub fn pause(time: Duration) {
    server::sleep(time);
    attend();
}
