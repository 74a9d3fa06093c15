//! A server's life: installed, started, stopped, killed, frozen.

mod database;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::home::Home;
use crate::{Certificates, Engine, Proxy, Session, SqlError};
use crate::{mysql, postgres, tls, wait_until};
pub use database::Database;

pub struct Builder {
    engine: Engine,
    settings: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    stock: bool,
    tls: bool,
}

impl Builder {
    /// A setting on the server's command line.
    pub fn set(mut self, name: &str, value: &str) -> Builder {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// A variable in the server's environment.
    pub fn env(mut self, name: &str, value: &str) -> Builder {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The maker's own defaults, for benchmarks. Otherwise it is small and does not sync.
    pub fn stock(mut self) -> Builder {
        self.stock = true;
        self
    }

    /// Offers TLS; see [`Server::certificates`].
    pub fn tls(mut self) -> Builder {
        self.tls = true;
        self
    }

    pub fn start(self) -> Server {
        let server = self.install();
        server.start();
        server
    }

    /// A server that has not yet been started.
    pub fn install(self) -> Server {
        let (home, for_tests, tls_settings);
        match self.engine {
            Engine::Postgres => {
                home = Home::new("QUIT");
                postgres::install(&home);
                (for_tests, tls_settings) = (postgres::FOR_TESTS, postgres::tls_settings(&home));
            }
            Engine::Mysql => {
                home = Home::new("KILL");
                mysql::install(&home);
                (for_tests, tls_settings) = (mysql::FOR_TESTS, mysql::tls_settings(&home));
            }
        }
        let server = Server(Arc::new(Inner {
            engine: self.engine,
            certificates: self.tls.then(|| tls::make(&home)),
            variables: self.variables,
            databases: AtomicUsize::new(0),
            state: Mutex::default(),
            home,
        }));
        if !self.stock {
            for_tests
                .iter()
                .for_each(|(name, value)| server.set(name, value));
        }
        if self.tls {
            tls_settings
                .iter()
                .for_each(|(name, value)| server.set(name, value));
        }
        self.settings
            .iter()
            .for_each(|(name, value)| server.set(name, value));
        server
    }
}

/// A handle on a server, which ends with its last handle or database.
#[derive(Clone)]
pub struct Server(Arc<Inner>);

struct Inner {
    engine: Engine,
    home: Home,
    certificates: Option<Certificates>,
    variables: Vec<(String, String)>,
    databases: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    settings: Vec<(String, String)>,
    process: Option<Child>,
    has_accounts: bool,
}

impl Server {
    pub fn builder(engine: Engine) -> Builder {
        Builder {
            engine,
            settings: Vec::new(),
            variables: Vec::new(),
            stock: false,
            tls: false,
        }
    }

    pub fn engine(&self) -> Engine {
        self.0.engine
    }

    pub fn is_mariadb(&self) -> bool {
        self.engine() == Engine::Mysql && mysql::is_mariadb()
    }

    pub fn port(&self) -> u16 {
        self.0.home.port
    }

    /// The scratch folder, which the server may write. Its data is in `data` there.
    pub fn folder(&self) -> &Path {
        &self.0.home.folder
    }

    pub fn socket(&self) -> PathBuf {
        match self.engine() {
            Engine::Postgres => self.folder().join(format!(".s.PGSQL.{}", self.port())),
            Engine::Mysql => self.folder().join("socket"),
        }
    }

    /// Where one of the server's companions, such as `pgbench`, is installed.
    pub fn program(&self, name: &str) -> PathBuf {
        match self.engine() {
            Engine::Postgres => postgres::program(name),
            Engine::Mysql => mysql::program(name),
        }
    }

    pub fn certificates(&self) -> &Certificates {
        self.0.certificates.as_ref().expect("a server with TLS")
    }

    /// Copies a file to where the server, which may be another user, can read it.
    pub fn share(&self, file: &Path) -> PathBuf {
        let copy = self.folder().join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        self.0.home.give(&copy);
        copy
    }

    /// All that the server has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.home.path("log")).unwrap()).into_owned()
    }

    /// A setting from the next start on.
    pub fn set(&self, name: &str, value: &str) {
        let settings = &mut self.state().settings;
        settings.retain(|(earlier, _)| earlier != name);
        settings.push((name.into(), value.into()));
    }

    /// A new, empty database.
    pub fn database(&self) -> Database {
        let number = self.0.databases.fetch_add(1, Ordering::Relaxed);
        self.database_with(&format!("test{number}"), "")
    }

    /// `CREATE DATABASE name options`.
    pub fn database_with(&self, name: &str, options: &str) -> Database {
        self.session()
            .execute(&format!("CREATE DATABASE {name} {options}"));
        Database::new(self.clone(), name)
    }

    /// The administrator's session in the server's own database.
    #[track_caller]
    pub fn session(&self) -> Session {
        self.try_session().unwrap()
    }

    pub fn try_session(&self) -> Result<Session, SqlError> {
        let database = match self.engine() {
            Engine::Postgres => "postgres",
            Engine::Mysql => "mysql",
        };
        self.session_in(database)
    }

    fn session_in(&self, database: &str) -> Result<Session, SqlError> {
        Session::open(self.engine(), &self.socket(), database)
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::new(self.port())
    }

    /// Starts it, and waits until it answers.
    pub fn start(&self) {
        let mut state = self.state();
        assert!(state.process.is_none(), "the server is running");
        let home = &self.0.home;
        let (mut command_line, accounts) = match self.engine() {
            Engine::Postgres => (postgres::command_line(home), postgres::accounts()),
            Engine::Mysql => (mysql::command_line(home), mysql::accounts()),
        };
        let settings = state.settings.iter();
        command_line.extend(settings.map(|(name, value)| format!("--{name}={value}")));
        let process = state
            .process
            .insert(home.spawn(&command_line, &self.0.variables));
        wait_until("the server answers", || {
            if process.try_wait().unwrap().is_some() {
                home.forget_server();
                panic!("the server did not start:\n{}", self.log());
            }
            self.try_session().is_ok()
        });
        if !std::mem::replace(&mut state.has_accounts, true) {
            self.session().execute(&accounts);
        }
    }

    /// Shuts it down in good order, without waiting for its clients.
    pub fn stop(&self) {
        let how = match self.engine() {
            Engine::Postgres => "INT",
            Engine::Mysql => "TERM",
        };
        let server = [self.pid()];
        signal(how, &server);
        self.reap(&server);
    }

    /// PostgreSQL's immediate shutdown, after which it recovers as from a crash.
    pub fn stop_immediately(&self) {
        let processes = self.processes();
        signal("QUIT", &[self.pid()]);
        self.reap(&processes);
    }

    /// Kills all its processes at one moment.
    pub fn kill(&self) {
        let processes = self.freeze_all();
        signal("KILL", &processes);
        self.reap(&processes);
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Stops all its processes where they are. The kernel still accepts connections for it.
    pub fn freeze(&self) {
        self.freeze_all();
    }

    pub fn thaw(&self) {
        signal("CONT", &self.processes());
    }

    /// The first process.
    pub fn pid(&self) -> u32 {
        self.state()
            .process
            .as_ref()
            .expect("a running server")
            .id()
    }

    /// Its children, and then the first process.
    pub fn processes(&self) -> Vec<u32> {
        let pid = self.pid();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let children = children.split_whitespace().map(|id| id.parse().unwrap());
        children.chain([pid]).collect()
    }

    /// The first process goes first, so that it starts no other meanwhile.
    fn freeze_all(&self) -> Vec<u32> {
        let pid = self.pid();
        signal("STOP", &[pid]);
        wait_until("the server is frozen", || status(pid).contains("(stopped)"));
        let processes = self.processes();
        signal("STOP", &processes);
        processes
    }

    fn reap(&self, processes: &[u32]) {
        // One that has ended has no memory, even if nobody has reaped it.
        let ended = |&pid| !status(pid).contains("VmSize");
        wait_until("the server has ended", || processes.iter().all(ended));
        self.0.home.forget_server();
        self.state().process.take().unwrap().wait().unwrap();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn status(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

pub(crate) fn signal(name: &str, processes: &[u32]) {
    Command::new("sh")
        .args(["-c", r#"kill -s "$@""#, "kill", name])
        .args(processes.iter().map(u32::to_string))
        .stderr(Stdio::null())
        .status()
        .unwrap();
}
