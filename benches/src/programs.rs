//! What `make` has built, as a user runs it.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use crate::built;

pub fn tapline(folder: &Path) -> Command {
    let mut command = Command::new(built("tapline"));
    command.current_dir(folder);
    command
}

/// The stock shell, with the extension.
pub fn sqlite3(folder: &Path, database: &str) -> Command {
    let load = format!(".load '{}'", built("libtapline_sqlite.so").display());
    let mut shell = Command::new("sqlite3");
    shell.args(["-bail", "-init", "/dev/null"]);
    for command in [".timeout 600000", &load, "PRAGMA synchronous = NORMAL"] {
        shell.args(["-cmd", command]);
    }
    shell.arg(database).current_dir(folder);
    shell
}

/// The reference nucleus, unsynced, whose journal is `db/journal`.
pub fn nucleus(folder: &Path) -> Command {
    let mut nucleus = Command::new(built("nucleus"));
    nucleus.arg("-l").arg(built("libtapline.so"));
    nucleus.args(["-n", "db"]).current_dir(folder);
    nucleus
}

/// Runs a command that must succeed.
pub fn output_of(command: &mut Command, input: &str) -> String {
    let mut file = tempfile::tempfile().expect("create a file");
    file.write_all(input.as_bytes()).expect("write the input");
    file.rewind().expect("rewind the input");
    let output = command.stdin(file).output().expect("run a program");
    let [printed, complaint] =
        [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success(),
        "{command:?}:\n{printed}{complaint}"
    );
    printed.into_owned()
}

/// What `tapline status` prints, if all is well.
pub fn status(folder: &Path, options: &[&str]) -> Option<String> {
    let output = tapline(folder).arg("status").args(options).output();
    let output = output.expect("run tapline status");
    (output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whether a controller is well, and has loaded every table.
pub fn is_replicating(folder: &Path) -> bool {
    status(folder, &[]).is_some_and(|it| {
        it.lines()
            .next()
            .is_some_and(|it| it.ends_with("Replicating"))
    })
}
