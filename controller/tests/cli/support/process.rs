//! Child processes, which never outlive their test.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use serde_json::Value;

use super::{assert_mentions, eventually};

const SIGKILL: i32 = 9;

/// Its output goes to files, so it never blocks on a test that is not reading.
pub struct Process {
    description: String,
    child: Child,
    stdout: File,
    stderr: File,
}

/// A process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub description: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let description = format!("{command:?}");
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self {
            description,
            child,
            stdout,
            stderr,
        }
    }

    /// Runs it to its end. It may end without reading all of `input`.
    pub fn run(command: &mut Command, input: &str) -> Ran {
        let mut process = Self::start(command);
        let _ = process.take_input().write_all(input.as_bytes());
        process.wait()
    }

    pub fn send(&mut self, input: &str) {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
    }

    pub fn take_input(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.is_running(), "it ended by itself: {:#?}", self.wait());
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        eventually(|| {
            let was_running = self.is_running();
            let stdout = self.stdout();
            if stdout.contains(text) {
                return Ok(());
            }
            assert!(
                was_running,
                "it ended without printing {text:?}: {:#?}",
                self.wait()
            );
            Err(format!(
                "{} has not printed {text:?}:\n{stdout}",
                self.description
            ))
        });
    }

    /// A line of `/proc/PID/status`, or `None` once the process is gone.
    pub fn status_field(&self, name: &str) -> Option<String> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        status.lines().find_map(|line| {
            Some(
                line.strip_prefix(name)?
                    .strip_prefix(':')?
                    .trim()
                    .to_owned(),
            )
        })
    }

    #[track_caller]
    pub fn wait_until_paused(&mut self) {
        eventually(|| {
            self.assert_running();
            self.status_field("State")
                .filter(|state| state.starts_with('T'))
                .ok_or("it has not paused".into())
        });
    }

    pub fn signal(&mut self, name: &str) {
        self.assert_running();
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Fails if it had ended by itself.
    #[track_caller]
    pub fn kill(&mut self) -> Ran {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.wait().killed()
    }

    /// Closes its input, and waits for its end.
    #[track_caller]
    pub fn finish(&mut self) -> Ran {
        self.child.stdin = None;
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        let status = eventually(|| {
            let still_running = || {
                format!(
                    "{} is still running:\n{}{}",
                    self.description,
                    contents(&self.stdout),
                    contents(&self.stderr)
                )
            };
            self.child.try_wait().unwrap().ok_or_else(still_running)
        });
        Ran {
            description: self.description.clone(),
            status,
            stdout: self.stdout(),
            stderr: contents(&self.stderr),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Ran {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        let Self {
            description,
            status,
            stdout,
            stderr,
        } = &self;
        assert_eq!(
            status.code(),
            Some(code),
            "{description}: {status}\n{stdout}{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    /// Exit status 2, with a cause and a next step that between them hold all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        let ran = self.exited(2);
        assert_mentions(&ran.stderr, &["error: ", "  try: "]);
        assert_mentions(&ran.stderr, words);
        ran
    }

    pub fn was_killed(&self) -> bool {
        self.status.signal() == Some(SIGKILL)
    }

    #[track_caller]
    pub fn killed(self) -> Self {
        assert!(self.was_killed(), "it ended by itself: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self:#?}"));
        self.stdout.lines().map(parse).collect()
    }
}
