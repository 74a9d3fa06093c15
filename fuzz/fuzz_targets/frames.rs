//! See `forge`.

#![no_main]

#[path = "../../tests/journal/forge.rs"]
mod forge;

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    forge::recover_and_read(frames);
});
