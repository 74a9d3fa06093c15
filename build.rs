//! Generates the C headers into `OUT_DIR`, where a test compares them with those in `include/`.

use std::path::PathBuf;

use cbindgen::Style;

/// In the order of the manual.
const SOURCES: [&str; 8] = [
    "status", "journal", "fdt", "writer", "typed", "doubt", "orders", "log",
];

fn main() {
    println!("cargo::rerun-if-changed=src/ffi");
    // The number changes only when a line of capi-tests/abi.txt has to.
    println!("cargo::rustc-link-arg=-Wl,-soname,libtapline.so.0");
    // A thread of the library may be running when the host calls `dlclose`.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");

    generate("tapline", "manual", &SOURCES, Style::Type);
    // One of its structs names itself, and so needs a tag.
    generate("tapline_exit", "exit_manual", &["exit"], Style::Both);
}

fn generate(name: &str, manual: &str, sources: &[&str], style: Style) {
    let manual = std::fs::read_to_string(format!("src/ffi/{manual}.h")).expect("read the manual");
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        style,
        documentation_style: cbindgen::DocumentationStyle::C,
        header: Some(manual),
        include_guard: Some(format!("{}_H", name.to_uppercase())),
        no_includes: true,
        sys_includes: vec!["stddef.h".into(), "stdint.h".into()],
        cpp_compat: true,
        usize_is_size_t: true,
        line_length: 100,
        ..Default::default()
    };
    let builder = cbindgen::Builder::new().with_config(config);
    let builder = sources.iter().fold(builder, |builder, name| {
        builder.with_src(format!("src/ffi/{name}.rs"))
    });
    let out_dir = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    builder
        .generate()
        .expect("parse the exports")
        .write_to_file(out_dir.join(format!("{name}.h")));
}
