//! Each kind of source, filled to a shape.

use std::path::Path;
use std::sync::LazyLock;

use tapline_benches::Running;
use tapline_benches::programs::{nucleus, output_of, sqlite3, tapline};
use tapline_testbed::{Broker, Database, Engine, Server};

use crate::shape::Shape;

pub const SQLITE: &str = "sqlite:source.db";

pub enum Source {
    Sqlite,
    Postgres(Database),
    Nucleus(Running),
    /// SQLite behind a relay.
    Nats {
        broker: Broker,
        _relay: Running,
    },
}

impl Source {
    pub fn new(kind: &str, folder: &Path, shape: Shape) -> Self {
        static HOST: LazyLock<Server> =
            LazyLock::new(|| Server::builder(Engine::Postgres).stock().start_host());
        match kind {
            "sqlite" => {
                let tables = shape.creation("INTEGER").concat();
                let sql = format!("PRAGMA journal_mode = WAL; {tables} SELECT tapline_enable();");
                output_of(&mut sqlite3(folder, "source.db"), &sql);
                Self::Sqlite
            }
            "postgres" => {
                let database = HOST.database();
                execute(&database, &shape.creation("BIGINT"));
                Self::Postgres(database)
            }
            "journal" => {
                let mut nucleus = Running::logged(&mut nucleus(folder), &folder.join("nucleus"));
                nucleus.send(&format!("hire {}\net", shape.rows));
                nucleus.wait_for_output("ok: et");
                Self::Nucleus(nucleus)
            }
            "nats" => {
                Self::new("sqlite", folder, shape);
                let (broker, mut relay) = (Broker::start(""), tapline(folder));
                relay.args(["relay", SQLITE, &stream_of(&broker)]);
                let mut _relay = Running::logged(&mut relay, &folder.join("relay"));
                _relay.wait_for_output("relaying");
                Self::Nats { broker, _relay }
            }
            _ => unreachable!("no source is called {kind}"),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite => SQLITE.into(),
            Self::Postgres(database) => database.url(),
            Self::Nucleus(_) => "journal:db/journal".into(),
            Self::Nats { broker, .. } => stream_of(broker),
        }
    }

    pub fn write_backlog(&mut self, folder: &Path, shape: Shape) {
        match self {
            Self::Sqlite | Self::Nats { .. } => {
                output_of(&mut sqlite3(folder, "source.db"), &shape.backlog().concat());
            }
            Self::Postgres(database) => execute(database, &shape.backlog()),
            Self::Nucleus(nucleus) => {
                for isn in 1..=shape.rows / 2 {
                    let end = if isn % 50 == 0 { "\net" } else { "" };
                    nucleus.send(&format!("hire 1\nraise {} 1{end}", 2 * isn));
                }
                nucleus.send("et\nbt");
                nucleus.wait_for_output("ok: bt");
            }
        }
    }
}

fn stream_of(broker: &Broker) -> String {
    format!("nats://{}/shop", broker.server())
}

fn execute(database: &Database, transactions: &[String]) {
    let mut session = database.session();
    session.execute("SET synchronous_commit = off");
    for some in transactions.chunks(50) {
        session.execute(&some.concat());
    }
    session.execute("CHECKPOINT");
}
