//! A folder for one test, and the commands that run in it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Events, Process, Ran, compare, extension};

/// The source and the target of most tests.
pub const SHOP: &str = "shop.db";
pub const COPY: &str = "copy.db";

pub struct Scratch(TempDir);

impl Scratch {
    /// Beside the build, since the system's temporary folder may be too small.
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A captured `shop.db`, made by `sql`.
    pub fn captured(sql: &str) -> Self {
        let scratch = Self::new();
        scratch.plain_sql(SHOP, sql);
        scratch.write("SELECT tapline_enable()");
        scratch
    }

    /// A captured `shop.db` whose table `item` has rows 1 and 2.
    pub fn shop(journal_mode: &str) -> Self {
        Self::captured(&format!(
            "PRAGMA journal_mode = {journal_mode};
             CREATE TABLE item(id INTEGER PRIMARY KEY, name);
             INSERT INTO item VALUES (1, 'anvil'), (2, 'bellows')"
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command
    }

    /// Splits `arguments` as a shell would.
    pub fn tapline_command(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_tapline"));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    #[track_caller]
    pub fn tapline(&self, arguments: &str) -> Ran {
        Process::run(&mut self.tapline_command(arguments), "")
    }

    /// `replicate --once` from `shop.db` to `copy.db`, which must then be equal.
    #[track_caller]
    pub fn catch_up(&self, options: &str) -> Events {
        let ran = self.tapline(&format!(
            "replicate sqlite:{SHOP} sqlite:{COPY} --once --json {options}"
        ));
        let events = Events(ran.succeeded().json_lines());
        assert_eq!(self.difference(), Ok(()), "after {events:?}");
        events
    }

    /// What `journal check` says of a sound journal.
    #[track_caller]
    pub fn check(&self, source: &str) -> Value {
        self.tapline(&format!("journal check {source} --json"))
            .succeeded()
            .json()
    }

    /// The stock shell, without the extension.
    pub fn plain_shell(&self, database: &str) -> Command {
        let mut shell = self.command("sqlite3");
        shell.args([
            "-batch",
            "-init",
            "/dev/null",
            "-cmd",
            ".timeout 120000",
            database,
        ]);
        shell
    }

    pub fn shell(&self, database: &str) -> Command {
        let mut shell = self.plain_shell(database);
        shell.args(["-cmd", &format!(".load '{}'", extension().display())]);
        shell
    }

    /// Runs `sql` on `shop.db`, with the extension, and returns what it prints.
    #[track_caller]
    pub fn write(&self, sql: &str) -> String {
        self.try_write(sql).succeeded().stdout.trim().to_owned()
    }

    /// Stops at the first error.
    #[track_caller]
    pub fn try_write(&self, sql: &str) -> Ran {
        Process::run(self.shell(SHOP).arg("-bail"), sql)
    }

    #[track_caller]
    pub fn plain_sql(&self, database: &str, sql: &str) -> String {
        Process::run(self.plain_shell(database).arg("-bail"), sql)
            .succeeded()
            .stdout
            .trim()
            .to_owned()
    }

    /// The first difference between `shop.db` and `copy.db`, found without tapline's help.
    pub fn difference(&self) -> Result<(), String> {
        compare::databases(&self.path(SHOP), &self.path(COPY))
    }

    /// The journal's segments, oldest first.
    pub fn segments(&self, journal: &str) -> Vec<PathBuf> {
        let mut files = files_in(&self.path(journal));
        files.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "segment")
        });
        files
    }

    /// What the journal takes on disk, by the file system's account.
    pub fn bytes_in(&self, folder: &str) -> u64 {
        files_in(&self.path(folder))
            .iter()
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }

    /// The contents of the files at the top of the folder, but for SQLite's passing ones.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let read = |path: PathBuf| Some((path.clone(), fs::read(path).ok()?));
        let is_passing = |path: &Path, bytes: &[u8]| {
            let name = path.to_string_lossy();
            name.ends_with("-shm") || name.ends_with("-wal") && bytes.is_empty()
        };
        files_in(self.0.path())
            .into_iter()
            .filter_map(read)
            .filter(|(path, bytes)| !is_passing(path, bytes))
            .collect()
    }

    /// Copies a database or a journal that nobody has open, over whatever is at `to`.
    pub fn copy(&self, from: &str, to: &str) {
        let script = r#"rm -rf "$2" "$2-wal" "$2-shm" && cp -a "$1" "$2" && { [ ! -e "$1-wal" ] || cp "$1-wal" "$2-wal"; }"#;
        Process::run(
            self.command("sh").args(["-c", script, "copy", from, to]),
            "",
        )
        .succeeded();
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files
}
