//! The versions of SQLite under test, and the programs that are built for them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sqlite {
    /// The distribution's library.
    System,
    /// The one that the command bundles, built as a library with its assertions on.
    Newest,
    /// The same, keeping its pre-update hook to itself.
    WithoutHook,
}

const LIBRARY: &str = "libsqlite3.so.0";

/// The folder of the amalgamation in libsqlite3-sys, and the crate's version.
static AMALGAMATION: LazyLock<(PathBuf, String)> = LazyLock::new(|| {
    let metadata = run(Command::new(env!("CARGO"))
        .args([
            "metadata",
            "--format-version=1",
            "--filter-platform=host-tuple",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR")));
    let metadata: serde_json::Value = serde_json::from_slice(&metadata).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|p| p["name"] == "libsqlite3-sys").unwrap();
    let manifest = Path::new(package["manifest_path"].as_str().unwrap());
    let version = package["version"].as_str().unwrap();
    (manifest.with_file_name("sqlite3"), version.into())
});

/// Kept between runs, since it takes some seconds.
static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, version) = &*AMALGAMATION;
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("libsqlite3-sys-{version}"));
    std::fs::create_dir_all(&dir).unwrap();
    let lock = File::create(dir.join("lock")).unwrap();
    lock.lock().unwrap();
    if dir.join("built").exists() {
        return dir;
    }
    let options = [
        "DEBUG",
        "ENABLE_PREUPDATE_HOOK",
        "ENABLE_SESSION",
        "ENABLE_FTS5",
    ];
    run(Command::new("cc")
        .current_dir(&dir)
        .args(options.map(|option| format!("-DSQLITE_{option}")))
        .args(["-c", "-fPIC"])
        .arg(source.join("sqlite3.c")));
    for (sqlite, hidden) in [
        (Sqlite::Newest, "none"),
        (Sqlite::WithoutHook, "sqlite3_preupdate_*"),
    ] {
        let dir = dir.join(format!("{sqlite:?}"));
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::write(dir.join("symbols"), format!("{{ local: {hidden}; }};")).unwrap();
        run(Command::new("cc")
            .current_dir(&dir)
            .args([
                "-shared",
                "../sqlite3.o",
                "-Wl,--version-script=symbols",
                "-lm",
            ])
            .args([&format!("-Wl,-soname,{LIBRARY}"), "-o", LIBRARY]));
    }
    File::create(dir.join("built")).unwrap();
    dir
});

impl Sqlite {
    /// Runs a program that links SQLite dynamically, on this version.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if self != Self::System {
            let mut path = LIBRARIES.join(format!("{self:?}")).into_os_string();
            path.push(":");
            path.push(std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
            command.env("LD_LIBRARY_PATH", path);
        }
        command
    }
}

pub fn extension() -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    tests.with_file_name("libtapline_sqlite.so")
}

/// `application.c`, compiled.
pub fn application() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sqlite-application");
        let built = program.with_extension(std::process::id().to_string());
        run(Command::new("cc")
            .args(["-Wall", "-Wextra", "-Werror", "-rdynamic", "-o"])
            .arg(&built)
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/extension/harness/application.c"
            ))
            .arg("-lsqlite3"));
        std::fs::rename(built, &program).unwrap();
        program
    });
    &PROGRAM
}

fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    output.stdout
}
