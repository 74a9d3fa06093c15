//! What the tests share.

pub mod browser;
mod compare;
pub mod controller;
mod http;
mod nucleus;
mod process;
mod programs;
mod random;
mod replication;
mod scratch;
mod target;

use std::time::{Duration, Instant};

pub use compare::open;
pub use controller::{Controller, ONE_REQUEST};
pub use http::curl;
pub use nucleus::Nucleus;
pub use process::{Process, Ran};
pub use programs::{
    Recorder, compiled, compiled_from, extension, library, linked, program, python,
};
pub use random::{Random, seed};
pub use replication::{Events, Replication};
pub use scratch::{COPY, SHOP, Scratch};
pub use target::{Client, Kind, Target};

/// Whether `make torture` asks for the full size.
pub fn is_full_size() -> bool {
    std::env::var_os("TAPLINE_TORTURE").is_some()
}

/// Only a hang takes this long, even on a loaded machine.
fn patience() -> Duration {
    Duration::from_secs(if is_full_size() { 900 } else { 120 })
}

/// Tries until the answer is `Ok`. The last `Err` explains a failure.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) if started.elapsed() > patience() => panic!("gave up waiting: {why}"),
            Err(_) => std::thread::sleep(
                (started.elapsed() / 10)
                    .clamp(Duration::from_micros(500), Duration::from_millis(50)),
            ),
        }
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
