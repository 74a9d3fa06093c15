//! The libraries under test, and the programs that use them.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Process, Scratch};

/// Debian's. Other builds of Python often cannot load extensions.
pub fn python() -> OsString {
    std::env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into())
}

/// Cargo builds a dependency's cdylib beside the test binary.
pub fn library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

pub fn extension() -> PathBuf {
    library("libtapline_sqlite.so")
}

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/programs")
        .join(name)
}

/// Compiles `tests/programs/NAME.c`.
pub fn compiled(name: &str, flags: &[&str]) -> PathBuf {
    compiled_from(name, &[program(&format!("{name}.c"))], flags)
}

/// Compiles a program that is linked with the library. Call it once for each program.
pub fn linked(name: &str, source: PathBuf) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let draft = folder.join(format!("{name}.{}.link", std::process::id()));
    std::os::unix::fs::symlink(library("libtapline.so"), &draft).unwrap();
    fs::rename(draft, folder.join("libtapline.so.0")).unwrap();
    // Such a path comes before Cargo's, which could lead to another build of the library.
    let flags = ["-pthread", "-Wl,--disable-new-dtags,-rpath,$ORIGIN"];
    compiled_from(name, &[source, library("libtapline.so")], &flags)
}

pub fn compiled_from(name: &str, inputs: &[PathBuf], flags: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Another test may be compiling it too, or using the last one.
    let drafts = tempfile::tempdir_in(folder).unwrap();
    let draft = drafts.path().join(name);
    let mut cc = Command::new("cc");
    cc.args([
        "-std=gnu99",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../include"),
    ]);
    Process::run(cc.args(inputs).args(flags).arg("-o").arg(&draft), "").succeeded();
    fs::rename(draft, folder.join(name)).unwrap();
    folder.join(name)
}

/// A running `recorder.c`, whose journal is the folder `journal`.
pub struct Recorder {
    pub process: Process,
    commands_sent: usize,
}

impl Recorder {
    pub const SOURCE: &str = "journal:journal";

    pub fn command(scratch: &Scratch) -> Command {
        static RECORDER: LazyLock<PathBuf> = LazyLock::new(|| compiled("recorder", &["-ldl"]));
        let mut command = scratch.command(&*RECORDER);
        command.arg(library("libtapline.so")).arg("journal");
        command
    }

    pub fn start(scratch: &Scratch) -> Self {
        Self::start_as(&mut Self::command(scratch))
    }

    pub fn start_as(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        process.wait_for_output("ready");
        Self {
            process,
            commands_sent: 0,
        }
    }

    /// Sends commands, separated by semicolons, and returns how many they are.
    pub fn send(&mut self, commands: &str) -> usize {
        let count = commands.split(';').count();
        self.process
            .send(&format!("{}\n", commands.replace(';', "\n")));
        self.commands_sent += count;
        count
    }

    /// Also waits for the answer to each.
    #[track_caller]
    pub fn attempt(&mut self, commands: &str) -> Vec<String> {
        let count = self.send(commands);
        self.process
            .wait_for_output(&format!("#{}\n", self.commands_sent));
        let stdout = self.process.stdout();
        let answers = stdout.lines().skip(1 + self.commands_sent - count);
        answers
            .map(|line| line.rsplit_once(" #").unwrap().0.to_owned())
            .collect()
    }

    #[track_caller]
    pub fn run(&mut self, commands: &str) {
        let answers = self.attempt(commands);
        assert!(
            answers.iter().all(|answer| answer == "ok"),
            "{commands}: {answers:?}"
        );
    }
}
