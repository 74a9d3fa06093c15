//! Throwaway database servers for tests and benchmarks.
//!
//! A [`Server`] lives in a scratch folder and listens on loopback and on a socket in that folder.
//! It goes, with the folder, when it is dropped or when this process ends in any way. Most tests
//! only want a [`Database`] of their own on the server that the test binary shares:
//!
//! ```no_run
//! let database = tapline_testbed::postgres().database();
//! database.execute("CREATE TABLE t(id int, v text); INSERT INTO t VALUES (1, NULL)");
//! assert_eq!(database.lines("SELECT * FROM t"), ["1|NULL"]);
//! ```
//!
//! `PG_CONFIG` names another PostgreSQL's `pg_config`, `MYSQLD` another MariaDB's or MySQL's
//! server program, and `NATS_SERVER` another broker. Whatever goes wrong is a panic, except in
//! functions named `try_`.

mod client;
mod engine;
mod home;
mod host;
mod mysql;
mod nats;
mod nats_operator;
mod postgres;
mod proxy;
mod server;
mod tls;

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use client::{Row, Session, SqlError};
pub use engine::Engine;
pub use host::postgres_host;
pub use nats::{Broker, Cluster};
pub use proxy::{Fault, Proxy, Trigger};
pub use server::{Builder, Database, Server};
pub use tls::Certificates;

/// The superuser in URLs.
pub const USER: &str = "tester";
pub const PASSWORD: &str = "testbed-secret";

/// Long enough for a busy machine. Only a test that fails waits so long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The PostgreSQL that this process shares. It has `wal_level = logical`.
pub fn postgres() -> &'static Server {
    static SHARED: LazyLock<Server> = LazyLock::new(|| {
        Server::builder(Engine::Postgres)
            .set("wal_level", "logical")
            .set("max_replication_slots", "64")
            .set("max_wal_senders", "32")
            .start()
    });
    &SHARED
}

/// The MariaDB, or MySQL, that this process shares.
pub fn mysql() -> &'static Server {
    static SHARED: LazyLock<Server> = LazyLock::new(|| Server::builder(Engine::Mysql).start());
    &SHARED
}

/// Waits until `done`, and panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; try: make test"));
    let printed = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} failed:\n{printed}{complaint}"
    );
    printed.trim().to_owned()
}
