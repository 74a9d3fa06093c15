fn main() {
    // Or the extension would export the producer's `tapline_*` functions as well.
    println!("cargo::rustc-link-arg=-Wl,--exclude-libs,ALL");
    // SQLite unloads an extension with its connection, but the journal's threads may still run.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
