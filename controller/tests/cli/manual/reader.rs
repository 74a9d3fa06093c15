//! Somebody who has installed tapline, and types what a page shows in an empty folder.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use tapline_testbed::Server;

use super::in_project;
use crate::support::{Process, Scratch, eventually, library};

/// What the pages call the folder.
const FOLDER: &str = "/srv/shop";
/// In a page, it stands for what differs from run to run.
const ANYTHING: char = '…';

pub struct Reader {
    /// The command that ends in `&`.
    job: Option<Process>,
    pub server: Option<Server>,
    scratch: Scratch,
    prefix: Scratch,
}

impl Reader {
    pub fn new() -> Self {
        let prefix = Scratch::new();
        symlink(env!("CARGO_BIN_EXE_tapline"), prefix.path("tapline")).unwrap();
        for name in ["libtapline.so", "libtapline.so.0", "libtapline_sqlite.so"] {
            symlink(library(name.trim_end_matches(".0")), prefix.path(name)).unwrap();
        }
        let package = format!(
            "Name: tapline\nDescription: as built\nVersion: 0\nCflags: -I{}\nLibs: -L{} -ltapline\n",
            in_project("include").display(),
            prefix.path("").display()
        );
        fs::write(prefix.path("tapline.pc"), package).unwrap();
        Self {
            job: None,
            server: None,
            scratch: Scratch::new(),
            prefix,
        }
    }

    pub fn save(&self, file: &str, text: &str) {
        fs::write(self.scratch.path(file), text).unwrap();
    }

    /// A command must end with status 0. A job must print the lines that are shown, among others.
    pub fn enter(&mut self, line: &str, shown: &str) {
        if let Some(line) = line.strip_suffix(" &") {
            let mut job = Process::start(&mut self.shell(&format!("exec {line}")));
            eventually(|| {
                job.assert_running();
                let printed = self.as_on_page(&job.stdout());
                let is_printed = |shown| printed.lines().any(|line| fits(shown, line));
                let missing = shown.lines().find(|shown| !is_printed(*shown));
                missing.map_or(Ok(()), |it| Err(format!("no {it:?} in:\n{printed}")))
            });
            assert!(self.job.replace(job).is_none(), "a job is still running");
        } else if line == "kill %1" {
            let mut job = self.job.take().expect("there is a job");
            job.signal("TERM");
            job.wait().succeeded();
        } else if line.starts_with("tapline status") {
            // Its figures are taken twice a second.
            eventually(|| self.attempt(line, shown));
        } else {
            (self.attempt(line, shown)).unwrap_or_else(|why| panic!("{why}"));
        }
    }

    fn attempt(&self, line: &str, shown: &str) -> Result<(), String> {
        let ran = Process::run(&mut self.shell(line), "");
        let printed = self.as_on_page(&ran.stdout);
        let [wanted, mut found] = [shown, &printed].map(|it| Vec::from_iter(it.trim_end().lines()));
        // A busy machine may keep it waiting.
        found.retain(|line| !line.starts_with("warning: waiting"));
        let is_same =
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(a, b)| fits(a, b));
        match is_same && ran.status.success() {
            true => Ok(()),
            false => Err(format!(
                "$ {line}\nended with {}, and printed:\n{printed}\nnot:\n{shown}",
                ran.status
            )),
        }
    }

    fn as_on_page(&self, printed: &str) -> String {
        let folder = self.scratch.path("").canonicalize().unwrap();
        printed.replace(folder.to_str().unwrap(), FOLDER)
    }

    /// libpq's variables lead to the page's own server, or to none.
    fn shell(&self, line: &str) -> Command {
        let (mut shell, prefix) = (self.scratch.command("sh"), self.prefix.path(""));
        shell.args(["-c", &format!("exec 2>&1; {line}")]);
        for (name, _) in env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"PG")) {
            shell.env_remove(name);
        }
        shell.envs(["HOME", "PGHOST"].map(|name| (name, &prefix)));
        let mut folders = vec![prefix];
        if let Some(server) = &self.server {
            folders.push(server.program("psql").with_file_name(""));
            shell
                .env("PGHOST", server.folder())
                .env("PGUSER", "postgres");
            shell.env("PGPORT", server.port().to_string());
        }
        for name in ["PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH"] {
            let others = env::var_os(name).unwrap_or_default();
            let all = folders.iter().cloned().chain(env::split_paths(&others));
            shell.env(name, env::join_paths(all).unwrap());
        }
        shell
    }
}

/// Columns may be of any width.
fn fits(shown: &str, printed: &str) -> bool {
    let [shown, printed] =
        [shown, printed].map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let mut parts = shown.split(ANYTHING);
    let rest = printed.strip_prefix(parts.next().unwrap_or_default());
    let Some(last) = parts.next_back() else {
        return rest == Some("");
    };
    let rest = parts.fold(rest, |rest, part| Some(rest?.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}
