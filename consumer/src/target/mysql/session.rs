//! Statements and transactions, and the one place where rows are counted.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value as Parameter};

use super::batch::Expectation;
use super::values::text_of;
use crate::connect::mysql::{Connection, MysqlUrl, Reply, explain};
use crate::target::server::dialect::Mode;
use crate::{Error, ErrorKind, Result, Stop};

/// Nothing that a user has set may alter a value, leave out a row or cut a load short.
///
/// Foreign keys are the source's to check, and it sends what its cascades did. Without InnoDB's
/// strict mode a table may have more columns than its widest possible row would allow. A key
/// that MySQL generates for a table without one is none of tapline's concern, and stays out of sight.
const SETTINGS: &str = "SET NAMES utf8mb4 COLLATE utf8mb4_bin, @tapline = 1,
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
    time_zone = '+00:00', lc_messages = 'en_US', autocommit = 1, completion_type = 0,
    foreign_key_checks = 0, unique_checks = 1, sql_auto_is_null = 0, sql_safe_updates = 0,
    sql_big_selects = 1, sql_select_limit = 18446744073709551615,
    lock_wait_timeout = 1, innodb_lock_wait_timeout = 2,
    wait_timeout = 2147483, net_write_timeout = 600
    /*M! , max_statement_time = 0, idle_transaction_timeout = 0, innodb_strict_mode = 0 */
    /*!80000 , max_execution_time = 0 */
    /*!80030 , show_gipk_in_create_table_and_information_schema = 0 */";

/// A prepared statement costs the server as much memory as this many of its parameters.
const WEIGHT_OF_A_STATEMENT: usize = 32;
/// That allows 2,000 statements, of the 16,382 that all clients of a server share by default.
const MAX_PREPARED_WEIGHT: usize = 64_000;
const POLL: Duration = Duration::from_millis(20);
/// Polling outlasts a stop by this much, so that the last commits can reach the disk.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub connection: Connection,
    pub prepared: Prepared,
    pub is_mariadb: bool,
    pub max_packet_bytes: usize,
    /// That of the open transaction.
    pub mode: Option<Mode>,
    /// What the request that the server is working on must find.
    pub pending: Option<Expectation>,
    /// It stays off between transactions, which then need no statement to begin.
    autocommit: bool,
    stop: Stop,
}

/// The statements that the server holds for a session.
#[derive(Default)]
pub(super) struct Prepared {
    statements: HashMap<String, mysql_async::Statement>,
    weight: usize,
}

impl Prepared {
    pub async fn get(&mut self, line: &mut Conn, sql: &str) -> Reply<mysql_async::Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.weight > MAX_PREPARED_WEIGHT {
            for (_, statement) in std::mem::take(self).statements {
                line.close(statement).await?;
            }
        }
        let statement = line.prep(sql).await?;
        self.weight += WEIGHT_OF_A_STATEMENT + usize::from(statement.num_params());
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Gives the number of rows matched.
    pub async fn execute(
        &mut self,
        line: &mut Conn,
        sql: &str,
        values: Vec<Parameter>,
    ) -> Reply<u64> {
        if values.is_empty() {
            line.query_drop(sql).await?;
        } else {
            let statement = self.get(line, sql).await?;
            line.exec_drop(statement, values).await?;
        }
        Ok(line.affected_rows())
    }
}

impl Session {
    pub fn open(url: &MysqlUrl, stop: &Stop) -> Result<Self> {
        let mut session = Self {
            connection: Connection::open(url, stop)?,
            prepared: Prepared::default(),
            is_mariadb: false,
            max_packet_bytes: 0,
            mode: None,
            pending: None,
            autocommit: true,
            stop: stop.clone(),
        };
        session.run(SETTINGS)?;
        // Repeatable reads would lock the gaps between rows, which other loaders fill.
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        let [version, packet] = session.row("SELECT VERSION(), @@max_allowed_packet")?;
        session.is_mariadb = version.contains("MariaDB");
        session.max_packet_bytes = number(&packet)? as usize;
        let release: Vec<_> = version
            .split(['.', '-'])
            .map_while(|n| n.parse().ok())
            .collect();
        let oldest: &[u32] = if session.is_mariadb {
            &[10, 6]
        } else {
            &[8, 0, 30]
        };
        if *release < *oldest {
            let message = format!("the server's version, {version}, is too old for tapline");
            return Err(Error::new(ErrorKind::Target, message)
                .with_next_step("use MariaDB 10.6 or MySQL 8.0.30, or a later one"));
        }
        Ok(session)
    }

    /// The collation of utf8mb4 that tells all texts apart, also by blanks at their end.
    pub fn exact_collation(&self) -> &'static str {
        match self.is_mariadb {
            true => "utf8mb4_nopad_bin",
            false => "utf8mb4_0900_bin",
        }
    }

    /// Runs a request within the open transaction, or else as a transaction of its own.
    pub fn attempt<T>(
        &mut self,
        request: impl AsyncFnOnce(&mut Conn, &mut Prepared) -> Reply<T>,
    ) -> Result<Reply<T>> {
        self.settle()?;
        if self.autocommit != self.mode.is_none() {
            let set = format!("SET autocommit = {}", u8::from(self.mode.is_none()));
            self.connection
                .run(async |line| line.query_drop(set).await)?;
            self.autocommit = self.mode.is_none();
        }
        let prepared = &mut self.prepared;
        self.connection
            .attempt(async |line| request(line, prepared).await)
    }

    /// Waits for the request that is pending, and checks it.
    pub fn settle(&mut self) -> Result<()> {
        let Some(expectation) = self.pending.take() else {
            return Ok(());
        };
        let line = self.connection.collect()?.map_err(explain)?;
        expectation.check(expectation.found(line))
    }

    pub fn try_execute(&mut self, sql: &str, values: Vec<Parameter>) -> Result<Reply<u64>> {
        self.attempt(async |line, prepared| prepared.execute(line, sql, values).await)
    }

    pub fn execute(&mut self, sql: &str, values: Vec<Parameter>) -> Result<u64> {
        self.try_execute(sql, values)?.map_err(explain)
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.execute(sql, Vec::new()).map(drop)
    }

    pub fn query(&mut self, sql: &str, values: Vec<Parameter>) -> Result<Vec<Vec<String>>> {
        let rows: Reply<Vec<Row>> = self.attempt(async |line, prepared| {
            if values.is_empty() {
                return line.query(sql).await;
            }
            let statement = prepared.get(line, sql).await?;
            line.exec(statement, values).await
        })?;
        let texts = |row: Row| row.unwrap().iter().map(text_of).collect();
        Ok(rows.map_err(explain)?.into_iter().map(texts).collect())
    }

    /// The rows of a query that has so many columns.
    pub fn rows<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<Vec<[String; N]>> {
        let rows = self.query(sql, parameters(values))?.into_iter();
        rows.map(|row| row.try_into().map_err(|_| unexpected()))
            .collect()
    }

    pub fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.rows(sql, &[])?.pop().ok_or_else(unexpected)
    }

    pub fn begin(&mut self, mode: Mode) -> Result<()> {
        self.mode = Some(mode);
        if mode == Mode::Snapshot {
            self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
            self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        }
        Ok(())
    }

    pub fn rollback(&mut self) {
        let _ = self.settle();
        if self.mode.is_some() && self.run("ROLLBACK").is_err() {
            self.connection.abandon();
        }
        self.mode = None;
    }

    /// Returns once all commits so far are on disk.
    ///
    /// Only the server as a whole can be told to sync at each commit, and no statement makes it
    /// sync now. But it does so every second by itself.
    pub fn await_sync(&mut self) -> Result<()> {
        // With a binary log that is not synced, recovery undoes the commits that are not in it.
        let [syncs] = self.row(
            "SELECT @@innodb_flush_log_at_trx_commit IN (1, 3)
                AND (NOT @@log_bin OR @@sync_binlog = 1)",
        )?;
        if syncs == "1" {
            return Ok(());
        }
        let (written, synced) = match self.is_mariadb {
            true => ("Innodb_lsn_current", "Innodb_lsn_flushed"),
            false => (
                "Innodb_redo_log_current_lsn",
                "Innodb_redo_log_flushed_to_disk_lsn",
            ),
        };
        let goal = self.status(written)?;
        self.poll(|session| Ok(session.status(synced)? >= goal))
    }

    fn status(&mut self, name: &str) -> Result<u64> {
        let [_, value] = self.row(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?;
        number(&value)
    }

    pub fn poll(&mut self, mut is_done: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done(self)? {
            if self.stop.is_requested() && start.elapsed() > GRACE {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "stopped while waiting for the server",
                ));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

pub(super) fn parameters(texts: &[&str]) -> Vec<Parameter> {
    texts.iter().map(Parameter::from).collect()
}

fn number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| unexpected())
}

fn unexpected() -> Error {
    Error::new(
        ErrorKind::Target,
        "the server answers as neither MariaDB nor MySQL does",
    )
}
