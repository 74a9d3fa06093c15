//! Child processes, and what the kernel says that a process uses.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// `/proc` counts processor time in these on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;
const PATIENCE: Duration = Duration::from_secs(600);

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    /// All that it prints is added to the file `log`.
    pub fn logged(command: &mut Command, log: &Path) -> Self {
        let open = || File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::piped()).stdout(open()).stderr(open());
        let child = command.spawn().expect("start a program");
        let log = log.to_owned();
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("read a log")
    }

    pub fn send(&mut self, input: &str) {
        self.assert_running();
        let pipe = self.child.stdin.as_mut().expect("it has a pipe");
        writeln!(pipe, "{input}").expect("it reads its input");
    }

    pub fn take_input(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("it has a pipe")
    }

    pub fn assert_running(&mut self) {
        let ending = self.child.try_wait().expect("ask after a child");
        assert!(ending.is_none(), "{ending:?} after:\n{}", self.log());
    }

    /// Fails at once if the process ends.
    pub fn wait_until(&mut self, what: &str, mut done: impl FnMut() -> bool) {
        let began = Instant::now();
        while !done() {
            self.assert_running();
            assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_secs(1)));
        }
    }

    pub fn wait_for_output(&mut self, text: &str) {
        let log = self.log.clone();
        let has_it = || fs::read_to_string(&log).is_ok_and(|log| log.contains(text));
        self.wait_until(&format!("it prints {text:?}"), has_it);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Usage {
    /// Of all its threads, in the program and in the kernel.
    pub processor_seconds: f64,
    /// With the pages of the program and of the journals that it has mapped.
    pub resident_bytes: f64,
    /// Without them.
    pub private_bytes: f64,
    pub threads: f64,
    pub open_files: f64,
}

impl Usage {
    /// `None` once the process has ended.
    pub fn of(process: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{process}"));
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()?.parse::<f64>().ok()
        };
        let stat = fs::read_to_string(folder.join("stat")).ok()?;
        let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        Some(Self {
            processor_seconds: ticks.flat_map(str::parse::<f64>).sum::<f64>() / TICKS_PER_SECOND,
            resident_bytes: field("VmRSS:")? * 1024.0,
            private_bytes: field("RssAnon:")? * 1024.0,
            threads: field("Threads:")?,
            open_files: folder.join("fd").read_dir().ok()?.count() as f64,
        })
    }
}
