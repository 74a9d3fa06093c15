//! NATS servers with JetStream, alone or as a cluster.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command};

use crate::home::Home;
use crate::server::signal;
use crate::{Certificates, nats_operator, run, tls, wait_until};

const LOOPBACK: &str = "127.0.0.1";

pub struct Broker {
    process: Option<Child>,
    home: Home,
    address: String,
    /// What its command line begins with.
    launcher: Vec<String>,
}

impl Broker {
    /// One server on loopback. `settings` are added to its configuration file.
    pub fn start(settings: &str) -> Broker {
        let mut broker = Broker::install(Home::new("KILL"), LOOPBACK, &[], settings);
        broker.restart();
        broker
    }

    /// One that requires TLS, and a client's certificate.
    pub fn with_tls(settings: &str) -> (Broker, Certificates) {
        let home = Home::new("KILL");
        let certificates = tls::make(&home);
        let settings = tls_settings(&home) + settings;
        let mut broker = Broker::install(home, LOOPBACK, &[], &settings);
        broker.restart();
        (broker, certificates)
    }

    /// One whose users log in with JWTs. Also gives the text of a `.creds` file, for a user with these
    /// limits on the account's storage and on a message.
    pub fn with_operator(storage_bytes: u64, message_bytes: u64) -> (Broker, String) {
        let (settings, credentials) = nats_operator::make(storage_bytes, message_bytes);
        (Broker::start(&settings), credentials)
    }

    fn install(home: Home, address: &str, launcher: &[String], settings: &str) -> Broker {
        let (port, store) = (home.port, home.path("store"));
        let config = format!(
            "listen: \"{address}:{port}\"\njetstream {{ store_dir: {store:?} }}\n{settings}"
        );
        fs::write(home.path("nats.conf"), config).unwrap();
        Broker {
            process: None,
            home,
            address: address.to_owned(),
            launcher: launcher.to_vec(),
        }
    }

    pub fn port(&self) -> u16 {
        self.home.port
    }

    /// `HOST:PORT`.
    pub fn server(&self) -> String {
        format!("{}:{}", self.address, self.port())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("log")).unwrap_or_default()
    }

    /// Starts it, having killed it if it runs.
    pub fn restart(&mut self) {
        self.kill();
        let starts = |broker: &Broker| broker.log().matches("Server is ready").count();
        let program = std::env::var("NATS_SERVER").unwrap_or("/usr/sbin/nats-server".into());
        let command = [&program, "--config", "nats.conf"].map(String::from);
        let before = starts(self);
        self.process = Some(
            self.home
                .spawn(&[&self.launcher[..], &command].concat(), &[]),
        );
        wait_until("the broker is ready", || {
            let ended = self.process.as_mut().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "the broker has ended:\n{}", self.log());
            starts(self) > before
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            self.home.forget_server();
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// `STOP` freezes it, and `CONT` lets it go on.
    pub fn signal(&self, name: &str) {
        signal(name, &[self.process.as_ref().expect("it runs").id()]);
    }

    /// Copies its store, with the server frozen.
    pub fn back_up(&self) {
        self.signal("STOP");
        self.shell("rm -rf backup && cp -a store backup");
        self.signal("CONT");
    }

    /// Kills it, and puts that copy back.
    pub fn restore(&mut self) {
        self.kill();
        self.shell("rm -rf store && cp -a backup store");
    }

    pub fn stored_bytes(&self) -> u64 {
        self.shell("du -sb store | cut -f1").parse().unwrap()
    }

    fn shell(&self, script: &str) -> String {
        run(Command::new("sh")
            .args(["-c", script])
            .current_dir(&self.home.folder))
    }
}

fn tls_settings(home: &Home) -> String {
    let [certificate, key, authority] =
        ["server.crt", "server.key", "authority.crt"].map(|name| home.path(name));
    let files = format!("cert_file: {certificate:?}, key_file: {key:?}, ca_file: {authority:?}");
    format!("tls {{ {files}, verify: true, timeout: 60 }}\n")
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Three servers.
pub struct Cluster {
    pub brokers: [Broker; 3],
    _route_claims: [(u16, UnixListener); 3],
    _certificates: Option<Home>,
}

impl Cluster {
    /// They take clients at `address`, and are run through `launcher`, which may enter a namespace.
    pub fn start(address: &str, launcher: &[String]) -> Cluster {
        Self::configured(address, launcher, "")
    }

    /// On loopback, logging all that their clients say. With TLS they are as [`Broker::with_tls`].
    pub fn traced(with_tls: bool) -> (Cluster, Option<Certificates>) {
        let home = with_tls.then(|| Home::of_caller("KILL"));
        let certificates = home.as_ref().map(tls::make);
        let settings = home.as_ref().map(tls_settings).unwrap_or_default() + "trace: true";
        let mut cluster = Self::configured(LOOPBACK, &[], &settings);
        cluster._certificates = home;
        (cluster, certificates)
    }

    fn configured(address: &str, launcher: &[String], more: &str) -> Cluster {
        let claims = [(); 3].map(|()| Home::another_port());
        let routes = claims
            .each_ref()
            .map(|(port, _)| format!("nats://{LOOPBACK}:{port}"));
        let mut brokers = claims.each_ref().map(|(port, _)| {
            let cluster = format!("name: three, listen: \"{LOOPBACK}:{port}\", routes: {routes:?}");
            let settings = format!("server_name: n{port}\ncluster {{ {cluster} }}\n{more}");
            Broker::install(Home::of_caller("KILL"), address, launcher, &settings)
        });
        brokers.iter_mut().for_each(Broker::restart);
        Cluster {
            brokers,
            _route_claims: claims,
            _certificates: None,
        }
    }

    /// The server that has said last that it leads the stream.
    pub fn leader(&mut self, stream: &str) -> &mut Broker {
        let claim = format!("new stream leader for '$G > {stream}'");
        let said_at = |broker: &Broker| {
            let log = broker.log();
            let (_process, time_and_text) = log
                .lines()
                .rfind(|it| it.contains(&claim))?
                .split_once(' ')?;
            Some(time_and_text.to_owned())
        };
        let leader = self.brokers.iter_mut().max_by_key(|broker| said_at(broker));
        leader
            .filter(|it| said_at(it).is_some())
            .expect("the stream has had a leader")
    }
}
