//! What is asked of the server, and of the host that it has loaded.

use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tapline::{Journal, Options};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connect::postgres::{Connection, PostgresUrl};
use crate::schema::quoted;
use crate::source::Condition;
use crate::{Error, ErrorKind, Result, Stop};

pub(super) const PLUGIN: &str = "tapline_postgres";
/// What the setting `tapline.request` holds until it is asked something.
const GREETING: &str = r#"{"protocol":1}"#;
/// How often a worker that is starting is asked whether it has.
const START_INTERVAL: Duration = Duration::from_millis(2);
/// A wait for the worker is reported once it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// A session in the source's database.
pub(super) struct Server {
    pub connection: Connection,
    pub url: PostgresUrl,
    pub stop: Stop,
    /// The database's slot, which may not exist.
    pub slot: String,
    /// The session's user, as SQL.
    pub role: String,
    is_host_loaded: bool,
}

/// How capture stands.
#[derive(Debug, Deserialize)]
pub(super) struct Status {
    pub journal: PathBuf,
    pub state: State,
    error: Option<String>,
    /// Every commit that ends at or before this LSN is in the journal. It is 0 until the worker has
    /// compared the journal with the server's history.
    pub decoded: u64,
    /// Where the last commit that a running worker has heard of ends.
    pub committed: u64,
    pub retained_bytes: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    Absent,
    Starting,
    Capturing,
    Full,
    Synchronous,
    Paused,
    Lost,
    Failed,
    Standby,
}

impl Server {
    pub fn connect(url: &PostgresUrl, stop: &Stop) -> Result<Self> {
        let connection = Connection::open(url, stop, ErrorKind::Source)?;
        // A fence must not wait for a standby, and a scan may wait for its lock.
        let opening = "
            SELECT 'tapline_' || oid, current_user::text, current_setting('tapline.request', true),
                set_config('synchronous_commit', 'local', false),
                set_config('lock_timeout', '0', false),
                set_config('default_transaction_isolation', 'read committed', false),
                set_config('default_transaction_read_only', 'off', false)
            FROM pg_database WHERE datname = current_database()";
        let row = connection.run(connection.client().query_typed_one(opening, &[]))?;
        let greeting: Option<&str> = row.get(2);
        if let Some(other) = greeting.filter(|it| !it.is_empty() && *it != GREETING) {
            let message = format!(
                "{url} has loaded another version of {PLUGIN}, which has {other} and not {GREETING}"
            );
            return Err(Error::new(ErrorKind::Source, message).with_next_step(format!(
                "install the {PLUGIN}.so that was built with this tapline, and restart the server"
            )));
        }
        Ok(Self {
            slot: row.get(0),
            role: quoted(row.get(1)),
            is_host_loaded: greeting == Some(GREETING),
            connection,
            url: url.clone(),
            stop: stop.clone(),
        })
    }

    pub fn is_host_loaded(&self) -> bool {
        self.is_host_loaded
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.connection
            .run(self.connection.client().batch_execute(sql))
    }

    /// All parameters are text.
    pub fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>> {
        let typed: Vec<_> = (parameters.iter())
            .map(|parameter| (parameter as _, Type::TEXT))
            .collect();
        self.connection
            .run(self.connection.client().query_typed(sql, &typed))
    }

    /// For a query that always gives one row.
    pub fn row(&self, sql: &str, parameters: &[&str]) -> Result<Row> {
        let row = self.query(sql, parameters)?.pop();
        row.ok_or_else(|| self.unintelligible("no row"))
    }

    /// The host answers a request with the value that it gives the setting.
    pub fn ask<T: DeserializeOwned>(&self, request: &str) -> Result<T> {
        let sql = "SELECT set_config('tapline.request', $1, true)";
        self.answer(self.row(sql, &[request])?.get(0))
    }

    pub fn answer<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|error| self.unintelligible(error))
    }

    pub fn unintelligible(&self, cause: impl std::fmt::Display) -> Error {
        let message = format!("an answer of {} is not understood: {cause}", self.url);
        Error::new(ErrorKind::Source, message)
            .with_next_step(format!("use tapline and {PLUGIN}.so of the same version"))
    }

    pub fn status(&self) -> Result<Status> {
        self.ask(&format!("status {}", self.slot))
    }

    /// Waits until the worker has checked the journal, which then shows any gap or rewind.
    pub fn await_worker(&self) -> Result<Status> {
        loop {
            let status = self.status()?;
            self.check_progress(&status)?;
            if status.decoded != 0 {
                return Ok(status);
            }
            std::thread::sleep(START_INTERVAL);
        }
    }

    /// Fails unless waiting for the worker is of any use.
    fn check_progress(&self, status: &Status) -> Result<()> {
        match self.obstacle(status) {
            Some(obstacle) if !matches!(status.state, State::Full | State::Synchronous) => {
                Err(obstacle)
            }
            _ => self.check_stop(),
        }
    }

    pub fn check_stop(&self) -> Result<()> {
        let stopped = || Error::new(ErrorKind::Unavailable, "stopped while waiting for capture");
        match self.stop.is_requested() {
            true => Err(stopped()),
            false => Ok(()),
        }
    }

    pub fn condition(&self, status: &Status) -> Condition {
        Condition {
            retained_wal_bytes: Some(status.retained_bytes),
            hold_up: self.obstacle(status).map(|obstacle| obstacle.to_string()),
        }
    }

    /// Why capture stands still, if it does. Whatever may pass has its remedy in its message.
    fn obstacle(&self, status: &Status) -> Option<Error> {
        let (url, slot) = (&self.url, &self.slot);
        let passing = |cause: &str| Error::new(ErrorKind::Unavailable, cause);
        Some(match status.state {
            State::Starting | State::Capturing => return None,
            State::Full => passing(
                "the journal is full, so the server keeps its WAL; tapline journal check shows who \
                 holds the space",
            ),
            State::Synchronous => passing(
                "a commit waits for a synchronous standby, so capture waits and the server keeps \
                 its WAL; bring the standby back, or change synchronous_standby_names",
            ),
            State::Paused => passing(
                "capture is paused, so the server keeps its WAL; to go on: ALTER SYSTEM SET \
                 tapline.paused = off; SELECT pg_reload_conf()",
            ),
            State::Failed => passing(&format!(
                "the server's capture has failed: {}",
                status.error.as_deref().unwrap_or("its log says why")
            )),
            State::Lost => passing(&format!(
                "the server has given up the slot {slot}, as max_slot_wal_keep_size and \
                 idle_replication_slot_timeout allow; tapline replicate makes a new slot and reloads"
            )),
            State::Standby => {
                let message = format!("{url} is a standby, and capture runs only on a primary");
                Error::new(ErrorKind::Source, message).with_next_step("name the primary")
            }
            State::Absent if status.journal.exists() => {
                let message = format!(
                    "the slot {slot} of {url} is gone, so the journal lacks whatever was committed \
                     since; the slot was dropped, or the server was restored from a backup and \
                     the target may be the last good copy"
                );
                Error::new(ErrorKind::Gap, message).with_next_step(
                    "save what you need from the target, then run tapline replicate with \
                     --replace, which makes a new slot and reloads",
                )
            }
            State::Absent => Error::new(ErrorKind::Source, format!("{url} is not captured"))
                .with_next_step("tapline replicate starts capture"),
        })
    }

    /// Commits an empty transaction, and gives an LSN within it. The journal holds all that was
    /// committed before, once capture has passed that LSN.
    pub fn fence(&self) -> Result<u64> {
        let sql = "SELECT (pg_logical_emit_message(true, 'tapline', '') - '0/0')::bigint";
        Ok(self.row(sql, &[])?.get::<_, i64>(0).cast_unsigned())
    }

    /// Whether the journal holds all that was committed before a fence. It fails if the worker
    /// will not get there.
    pub fn has_passed(&self, fence: u64) -> Result<bool> {
        let status = self.status()?;
        if status.decoded <= fence {
            self.check_progress(&status)?;
        }
        Ok(status.decoded > fence)
    }

    /// Waits until the journal holds all that has been committed.
    pub fn await_backlog(&self) -> Result<()> {
        let (fence, start) = (self.fence()?, Instant::now());
        let mut is_reported = false;
        while !self.has_passed(fence)? {
            if start.elapsed() > PATIENCE && !std::mem::replace(&mut is_reported, true) {
                let cause = self.condition(&self.status()?).hold_up;
                let cause = cause.as_deref().unwrap_or("it has a backlog");
                log::warn!("waiting for the server's capture: {cause}");
            }
            std::thread::sleep((start.elapsed() / 8).min(LONGEST_NAP));
        }
        Ok(())
    }

    /// Fails if it is out of this process's reach, where it is or would be.
    pub fn has_journal(&self, status: &Status) -> Result<bool> {
        // The worker makes `tapline.directory` with the first journal.
        let above = status.journal.ancestors().nth(2).unwrap_or(&status.journal);
        match status.journal.read_dir() {
            Ok(_) => Ok(true),
            Err(cause) if cause.kind() == NotFound && above.exists() => Ok(false),
            Err(cause) => Err(self.unreachable(status, &cause)),
        }
    }

    pub fn open_journal(&self, status: &Status) -> Result<Journal> {
        match status.journal.read_dir() {
            Ok(_) => Ok(Journal::open(&status.journal, &Options::default())?),
            Err(cause) => Err(self.unreachable(status, &cause)),
        }
    }

    fn unreachable(&self, status: &Status, cause: &std::io::Error) -> Error {
        let (dir, url) = (status.journal.display(), &self.url);
        let message = format!("cannot reach {dir}, the journal of {url}: {cause}");
        Error::new(ErrorKind::Journal, message).with_next_step(match cause.kind() {
            NotFound => {
                "run tapline on the server's machine, where that path must lead to the same \
                 folder as it does for the server"
            }
            _ => {
                "run tapline as the server's user. Or add this user to the server's group, run \
                 install -d -o postgres -g postgres -m 770 /var/lib/tapline-postgres, put \
                 tapline.directory = '/var/lib/tapline-postgres' in postgresql.conf, and restart \
                 the server"
            }
        })
    }
}
