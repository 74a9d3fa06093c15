//! What a server has of the machine: a folder, a port, a user, and a process that clears up.

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// The servers refuse to run as root.
const NOBODY: u32 = 65534;

/// Below those that the kernel hands out, so that a stopped server's port stays free.
const PORTS: std::ops::Range<u16> = 20_000..30_000;

pub(crate) struct Home {
    pub folder: PathBuf,
    pub port: u16,
    user: Option<u32>,
    /// Waits for its input to close, which the kernel does however this process ends.
    keeper: Child,
    _port_claim: UnixListener,
}

impl Home {
    /// `last_signal` ends the server at once, with its children.
    pub fn new(last_signal: &str) -> Home {
        let folder = tempfile::Builder::new().prefix("tapline-db-").tempdir();
        let folder = folder.unwrap().keep();
        let keeper = Command::new("sh")
            .args(["-c", include_str!("keeper.sh"), "keeper"])
            .arg(&folder)
            .arg(last_signal)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // What kills the test's group must spare it.
            .process_group(0)
            .spawn()
            .unwrap();
        let (port, port_claim) = Self::another_port();
        let home = Home {
            user: (folder.metadata().unwrap().uid() == 0).then_some(NOBODY),
            folder,
            port,
            keeper,
            _port_claim: port_claim,
        };
        home.give(&home.folder);
        home
    }

    /// For a server that may run as root, and needs that to enter a namespace.
    pub fn of_caller(last_signal: &str) -> Home {
        let mut home = Home::new(last_signal);
        home.user = None;
        home
    }

    /// A second port, which is kept while the listener lives.
    pub fn another_port() -> (u16, UnixListener) {
        PORTS.into_iter().find_map(claim).expect("a free port")
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.join(name).to_str().unwrap().to_owned()
    }

    /// Makes a file the server's.
    pub fn give(&self, path: &Path) {
        chown(path, self.user, self.user).unwrap();
    }

    /// A command that runs as the server's user, with none of the caller's database settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null());
        without_database_variables(&mut command);
        command.env("LC_ALL", "C").env("TMPDIR", &self.folder);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A command that tells the keeper its id before it runs.
    fn kept(&self) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", r#"echo $$ >pid && exec "$@""#, "server"]);
        command
    }

    /// Runs what makes the server's data.
    pub fn install(&self, program: PathBuf, arguments: &[&str]) {
        crate::run(self.kept().arg(program).args(arguments));
        self.forget_server();
    }

    /// Starts the server.
    pub fn spawn(&self, command_line: &[String], variables: &[(String, String)]) -> Child {
        let mut log = fs::File::options();
        let log = log.create(true).append(true).open(self.path("log"));
        let log = log.unwrap();
        self.kept()
            .args(command_line)
            .envs(variables.iter().cloned())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap()
    }

    /// The server is about to be reaped, after which its id may become another's.
    pub fn forget_server(&self) {
        let _ = fs::remove_file(self.path("pid"));
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.keeper.wait();
    }
}

pub(crate) fn without_database_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let prefixes = ["PG", "MYSQL", "MARIADB"];
        if prefixes
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
}

/// The abstract socket keeps other test processes off the port while its server is down.
fn claim(port: u16) -> Option<(u16, UnixListener)> {
    let name = SocketAddr::from_abstract_name(format!("tapline-testbed-{port}")).unwrap();
    let claim = UnixListener::bind_addr(&name).ok()?;
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    Some((port, claim))
}
