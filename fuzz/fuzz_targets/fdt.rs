//! Any text is an FDT and a DDM, or is refused. A zero byte parts the two.

#![no_main]

use tapline::fdt::{Ddm, Fdt};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (fdt, ddm) = text.split_once('\0').unwrap_or((text, text));
    let _ = Ddm::parse(ddm);
    if Fdt::parse_with_ddm(fdt, Some(ddm)).is_ok() {
        Fdt::parse(fdt).expect("an FDT that is right with a DDM is right without");
    }
});
