//! The three sources, and their work. Their own data stays of one size.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use tapline_benches::Running;
use tapline_benches::programs::{nucleus, output_of, sqlite3};
use tapline_testbed::{Database, Engine, Server, Session};

use crate::gauges::Gauges;

/// How many transfers were ever made, and their sum. Nothing can hide one that was lost or applied
/// twice, since each stays in the ledger.
pub const LEDGER: &str = "SELECT count(*), sum(amount) FROM ledger";

const TABLES: &str = "
    CREATE TABLE account(id INTEGER PRIMARY KEY, balance INTEGER, memo TEXT);
    CREATE TABLE ledger(amount INTEGER);
    CREATE TABLE shifting(id INTEGER PRIMARY KEY, n INTEGER);
    CREATE TABLE tripwire(id INTEGER PRIMARY KEY, trips INTEGER);
    INSERT INTO account SELECT value, 0, '' FROM generate_series(0, 99) AS value;
    INSERT INTO shifting SELECT value, 0 FROM generate_series(0, 99) AS value;
    INSERT INTO tripwire VALUES (1, 0);";
const TRANSFERS_PER_TURN: usize = 4;
/// Large enough that every journal goes through many segments.
const MEMO_BYTES: usize = 8000;

pub struct Hosts {
    folder: PathBuf,
    /// The second is the one that is killed.
    sqlite_writers: [Running; 2],
    nucleus: Option<Running>,
    postgres: Database,
    session: Session,
    /// How many steps the schemas of SQLite and PostgreSQL have taken.
    steps: [usize; 2],
    turns: u64,
    pub schema_changes: u32,
}

impl Hosts {
    pub fn start(folder: &Path) -> Self {
        let sql = format!("PRAGMA journal_mode = WAL; {TABLES} SELECT tapline_enable();");
        output_of(&mut sqlite3(folder, "shop.db"), &sql);
        output_of(nucleus(folder).args(["hire 150", "et"]), "");
        let postgres = Server::builder(Engine::Postgres).start_host().database();
        postgres.execute(TABLES);
        Self {
            folder: folder.to_owned(),
            sqlite_writers: [(); 2].map(|()| sqlite_writer(folder)),
            nucleus: Some(working_nucleus(folder)),
            session: postgres.session(),
            postgres,
            steps: [0; 2],
            turns: 0,
            schema_changes: 0,
        }
    }

    /// Of SQLite, the nucleus and PostgreSQL.
    pub fn urls(&self) -> [String; 3] {
        let folder = self.folder.display();
        [
            format!("sqlite:{folder}/shop.db"),
            format!("journal:{folder}/db/journal"),
            self.postgres.url(),
        ]
    }

    pub fn work(&mut self, random: &mut Rng) {
        for _ in 0..TRANSFERS_PER_TURN {
            self.session.execute(&transfer("BEGIN", random));
        }
        for writer in 0..TRANSFERS_PER_TURN {
            self.sqlite_writers[writer % 2].send(&transfer("BEGIN IMMEDIATE", random));
        }
        self.turns += 1;
        if self.turns.is_multiple_of(100) {
            // The nucleus keeps its records in memory.
            self.nucleus().send("refresh 12\nrefresh 99");
        }
    }

    pub fn change_a_schema(&mut self, random: &mut Rng) {
        self.schema_changes += 1;
        let host = random.usize(..3);
        let Some(step) = self.steps.get_mut(host) else {
            // Its FDTs are fixed, but a utility rewrites a file behind capture.
            return self.nucleus().send("reorganise");
        };
        let sql = [
            "ALTER TABLE shifting ADD COLUMN added TEXT DEFAULT 'new'",
            "CREATE TABLE passing(id INTEGER PRIMARY KEY, v TEXT)",
            "ALTER TABLE shifting RENAME COLUMN added TO renamed",
            "INSERT INTO passing SELECT id, renamed FROM shifting; ALTER TABLE passing ADD COLUMN w INTEGER",
            "ALTER TABLE shifting DROP COLUMN renamed",
            "DROP TABLE passing",
        ][*step % 6];
        *step += 1;
        match host {
            0 => self.sqlite_writers[0].send(&format!("BEGIN IMMEDIATE; {sql}; COMMIT;")),
            _ => self.session.execute(sql),
        }
    }

    pub fn kill_a_sqlite_writer(&mut self) {
        self.sqlite_writers[1].assert_running();
        self.sqlite_writers[1] = sqlite_writer(&self.folder);
    }

    pub fn kill_the_nucleus(&mut self) {
        self.nucleus().assert_running();
        self.nucleus = None;
        self.nucleus = Some(working_nucleus(&self.folder));
    }

    pub fn kill_postgres(&mut self) {
        crate::kill_and_restart(self.postgres.server());
        self.session = self.postgres.session();
    }

    pub fn measure(&mut self, gauges: &mut Gauges, are_all_spared: bool) {
        gauges.add_process("SQLite's writer", self.sqlite_writers[0].id());
        gauges.add_folder("SQLite's journal", &self.folder.join("shop.db-tapline"));
        gauges.add_folder("the nucleus's journal", &self.folder.join("db/journal"));
        let journals = self.postgres.server().folder().join("data/tapline");
        gauges.add_folder("PostgreSQL's journal", &journals);
        let kept = "SELECT (pg_current_wal_lsn() - restart_lsn) / 1e6 FROM pg_replication_slots";
        gauges.add(
            "WAL that the slot keeps, MB",
            self.session.value(kept).parse().unwrap(),
        );
        if are_all_spared {
            gauges.add_process("the nucleus", self.nucleus().id());
            let worker = "SELECT active_pid FROM pg_replication_slots WHERE active";
            if let Some(worker) = self.session.lines(worker).pop() {
                gauges.add_process("PostgreSQL's worker", worker.parse().unwrap());
            }
        }
    }

    /// Ends all work, and gives the [`LEDGER`] of SQLite and of PostgreSQL.
    pub fn rest(&mut self) -> [String; 2] {
        self.kill_a_sqlite_writer();
        self.sqlite_writers[0].send(".print resting");
        self.sqlite_writers[0].wait_for_output("resting");
        self.nucleus().send("rest");
        self.nucleus().wait_for_output("ok: rest");
        let of_sqlite = output_of(&mut sqlite3(&self.folder, "shop.db"), LEDGER);
        [of_sqlite.trim().to_owned(), self.session.value(LEDGER)]
    }

    fn nucleus(&mut self) -> &mut Running {
        self.nucleus.as_mut().expect("it runs")
    }
}

fn sqlite_writer(folder: &Path) -> Running {
    Running::logged(&mut sqlite3(folder, "shop.db"), &folder.join("writers.log"))
}

fn working_nucleus(folder: &Path) -> Running {
    Running::logged(
        nucleus(folder).arg("work 2 20000"),
        &folder.join("nucleus.log"),
    )
}

/// The accounts always hold what the ledger has brought in.
fn transfer(begin: &str, random: &mut Rng) -> String {
    let (id, amount) = (random.u32(..100), random.u32(1..1000));
    let memo = String::from_iter((0..random.usize(..MEMO_BYTES)).map(|_| random.alphanumeric()));
    let end = if random.u32(..16) == 0 {
        "DELETE FROM account; ROLLBACK"
    } else {
        "COMMIT"
    };
    format!(
        "{begin}; UPDATE account SET balance = balance + {amount}, memo = '{memo}' WHERE id = {id};
         UPDATE shifting SET n = n + 1 WHERE id = {id}; INSERT INTO ledger VALUES ({amount}); {end};"
    )
}
