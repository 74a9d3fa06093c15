//! Compiles the SQLite that libsqlite3-sys ships, with the pre-update hook.
//!
//! That crate's own switch for the hook needs libclang, and the variable for its flags cannot be
//! set by a manifest. This build is linked whole and comes first, so the linker takes nothing from
//! that crate's build, which the workspace's profiles therefore leave unoptimised.

use std::path::PathBuf;

/// Those of libsqlite3-sys, which rusqlite's bindings and defaults assume, and then tapline's.
const OPTIONS: &[&str] = &[
    "HAVE_ISNAN",
    "HAVE_LOCALTIME_R",
    "HAVE_USLEEP=1",
    "SQLITE_DEFAULT_FOREIGN_KEYS=1",
    "SQLITE_ENABLE_COLUMN_METADATA",
    "SQLITE_THREADSAFE=1",
    "SQLITE_USE_URI",
    "SQLITE_ENABLE_PREUPDATE_HOOK",
    // A source may come from a SQLite with any limit, and a scan adds the rowid.
    "SQLITE_MAX_COLUMN=32767",
    // The statistics put one lock, for the whole process, around every allocation.
    "SQLITE_DEFAULT_MEMSTATUS=0",
    "HAVE_FDATASYNC=1",
    // These know which tables of a source are theirs.
    "SQLITE_ENABLE_FTS4",
    "SQLITE_ENABLE_FTS5",
    "SQLITE_ENABLE_RTREE",
];

fn main() {
    let include = std::env::var_os("DEP_SQLITE3_INCLUDE").expect("libsqlite3-sys is bundled");
    let mut build = cc::Build::new();
    build.file(PathBuf::from(include).join("sqlite3.c"));
    for option in OPTIONS {
        build.flag(format!("-D{option}"));
    }
    // For the benchmark, whose peer it is.
    if cfg!(feature = "session") {
        build.define("SQLITE_ENABLE_SESSION", None);
    }
    build.warnings(false).debug(false);
    build.link_lib_modifier("+whole-archive");
    build.compile("sqlite3_preupdate");
    println!("cargo::rerun-if-changed=build.rs");
}
