//! Starts and ends capture of a database, and names whatever is in the way.

use super::server::{PLUGIN, Server, State};
use crate::connect::postgres::{Connection, PostgresUrl};
use crate::decode::postgres::literal;
use crate::{Error, ErrorKind, Result, Stop};

/// What capture depends on. Only some users may read the lists of libraries.
const REQUIREMENTS: &str = "
    SELECT current_setting('wal_level') = 'logical' AS is_logical,
        (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user) AS may_replicate,
        current_setting('max_replication_slots')::int AS slots,
        (SELECT count(*)::int FROM pg_replication_slots) AS slots_used,
        (SELECT setting FROM pg_settings WHERE name = 'shared_preload_libraries') AS preloaded,
        (SELECT setting FROM pg_settings WHERE name = 'output_plugin_libraries') AS plugins,
        EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1) AS has_slot";

/// Makes sure that the database is captured, and is not the target. Returns the session, with the
/// name of the slot if that is new.
///
/// A slot that has gone from under its journal is made anew only with `replace`.
pub(super) fn start_capture(
    url: &PostgresUrl,
    target: Option<&PostgresUrl>,
    replace: bool,
    stop: &Stop,
) -> Result<(Server, Option<String>)> {
    let server = connect_apart(url, target, stop)?;
    server.check_requirements()?;
    let status = server.status()?;
    let is_wanted = status.state == State::Absent && (!server.has_journal(&status)? || replace);
    let is_new = is_wanted && server.renew_slot(State::Absent)?;
    match server.await_worker() {
        // Whoever starts capture should hear at once that it does not work.
        Err(error) if server.status().is_ok_and(|it| it.state == State::Failed) => {
            // It would keep WAL for nobody.
            if is_new && !server.has_journal(&status)? {
                server.drop_slot()?;
            }
            return Err(Error::new(ErrorKind::Source, error.to_string())
                .with_next_step("remove the cause, then run this again"));
        }
        Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
        _ if is_new => server.warn_of_unlimited_wal()?,
        _ => {}
    }
    let slot = is_new.then(|| server.slot.clone());
    Ok((server, slot))
}

/// Drops the database's slot and deletes its journal. Returns whether there was either.
///
/// The slot goes even where the journal is out of reach, since it is what keeps WAL.
pub fn remove_capture(url: &PostgresUrl) -> Result<bool> {
    let server = Server::connect(url, &Stop::default())?;
    let dropped = server.drop_slot()?;
    if !server.is_host_loaded() {
        if dropped {
            log::warn!(
                "the server has not loaded {PLUGIN}, so it cannot tell where the journal is: \
                 delete the folder that ends in -{} from tapline.directory",
                server.slot
            );
        }
        return Ok(dropped);
    }
    let status = server.status()?;
    let is_left = |cause: String| {
        let message = format!("the slot is gone, but the journal is left: {cause}");
        Error::new(ErrorKind::Journal, message)
            .with_next_step("run this again as the server's user, on its machine")
    };
    if !server
        .has_journal(&status)
        .map_err(|error| is_left(error.to_string()))?
    {
        return Ok(dropped);
    }
    let deleted = std::fs::remove_dir_all(&status.journal);
    deleted.map_err(|cause| is_left(format!("{}: {cause}", status.journal.display())))?;
    Ok(true)
}

/// Refuses a target that is the source, by any address or user.
pub(crate) fn refuse_same(source: &PostgresUrl, target: &PostgresUrl, stop: &Stop) -> Result<()> {
    connect_apart(source, Some(target), stop).map(drop)
}

fn connect_apart(
    source: &PostgresUrl,
    target: Option<&PostgresUrl>,
    stop: &Stop,
) -> Result<Server> {
    let server = Server::connect(source, stop)?;
    if let Some(target) = target {
        refuse_as_target(source, target, stop, |key| {
            is_taken(&server.connection, key)
        })?;
    }
    Ok(server)
}

/// A copy of a cluster has the same identifiers as its original, but not the same locks.
pub(crate) fn refuse_as_target(
    source: &dyn std::fmt::Display,
    target: &PostgresUrl,
    stop: &Stop,
    is_locked_at_source: impl FnOnce(i64) -> Result<bool>,
) -> Result<()> {
    let key = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()).cast_signed();
    let holder = Connection::open(target, stop, ErrorKind::Target)?;
    is_taken(&holder, key)?;
    if is_locked_at_source(key)? {
        let message = format!("the target {target} is the source {source}");
        return Err(Error::new(ErrorKind::SameDatabase, message)
            .with_next_step("name another database as the target"));
    }
    Ok(())
}

/// Whether another session holds an advisory lock in a source.
pub(crate) fn is_locked(url: &PostgresUrl, key: i64, stop: &Stop) -> Result<bool> {
    is_taken(&Connection::open(url, stop, ErrorKind::Source)?, key)
}

/// If not, this connection takes it.
fn is_taken(connection: &Connection, key: i64) -> Result<bool> {
    let sql = format!("SELECT WHERE pg_try_advisory_lock({key})");
    Ok(connection.run(connection.client().execute_typed(&sql, &[]))? == 0)
}

/// Fails unless the server could be captured. It changes nothing.
pub(crate) fn check_server(url: &PostgresUrl, stop: &Stop) -> Result<()> {
    Server::connect(url, stop)?.check_requirements()
}

impl Server {
    /// Names all that is missing at once, since each restart of a server is dear.
    pub(super) fn check_requirements(&self) -> Result<()> {
        let found = self.row(REQUIREMENTS, &[&self.slot])?;
        let (mut faults, mut lines) = (Vec::new(), Vec::new());
        if !found.get::<_, bool>("is_logical") {
            faults.push("wal_level is not logical".to_owned());
            lines.push("wal_level = logical".to_owned());
        }
        if !self.is_host_loaded() {
            faults.push(format!("shared_preload_libraries lacks {PLUGIN}"));
            lines.push(extended("shared_preload_libraries", found.get("preloaded")));
        }
        let plugins: Option<&str> = found.get("plugins");
        if plugins.is_some_and(|plugins| !names_plugin(plugins)) {
            faults.push(format!("output_plugin_libraries lacks {PLUGIN}"));
            lines.push(extended("output_plugin_libraries", plugins));
        }
        let (slots, used): (i32, i32) = (found.get("slots"), found.get("slots_used"));
        if used >= slots && !found.get::<_, bool>("has_slot") {
            faults.push("no replication slot is free".to_owned());
            lines.push(format!("max_replication_slots = {}", slots + 10));
        }
        let mut steps = Vec::new();
        if !lines.is_empty() {
            let lines = lines.join("; ");
            steps.push(format!(
                "restart the server with these lines in postgresql.conf: {lines}"
            ));
        }
        if !found.get::<_, bool>("may_replicate") {
            faults.push(format!("the role {} lacks REPLICATION", self.role));
            steps.push(format!(
                "as a superuser: ALTER ROLE {} REPLICATION",
                self.role
            ));
        }
        if faults.is_empty() {
            return Ok(());
        }
        let message = format!("cannot capture {}: {}", self.url, faults.join("; "));
        Err(Error::new(ErrorKind::Source, message).with_next_step(steps.join(". And ")))
    }

    /// Makes a new slot, unless somebody else has done so since it was found in this state.
    /// Returns whether it did.
    pub(super) fn renew_slot(&self, found: State) -> Result<bool> {
        let lock = |verb| {
            self.query(
                &format!("SELECT pg_advisory_{verb}(hashtext($1))"),
                &[&self.slot],
            )
        };
        lock("lock")?;
        let is_due = self.status()?.state == found;
        if is_due {
            self.drop_slot()?;
            self.create_slot()?;
        }
        lock("unlock").map(|_| is_due)
    }

    fn create_slot(&self) -> Result<()> {
        let older = "
            SELECT 'the transaction of process ' || pid FROM pg_stat_activity
            WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '5 seconds'
            UNION ALL SELECT 'the prepared transaction ' || quote_literal(gid) FROM pg_prepared_xacts";
        if let Some(row) = self.query(older, &[])?.first() {
            let what: &str = row.get(0);
            log::warn!("PostgreSQL makes the slot only once {what} has ended");
        }
        let slot = literal(&self.slot);
        let sql = format!("SELECT pg_create_logical_replication_slot({slot}, '{PLUGIN}')");
        self.execute(&sql).map_err(|error| {
            // A user who may not read this setting learns of it only here.
            match error.to_string().contains("output plugin") {
                true => error.with_next_step(format!(
                    "in postgresql.conf: {}; then SELECT pg_reload_conf()",
                    extended("output_plugin_libraries", None)
                )),
                false => error,
            }
        })
    }

    /// Returns whether there was a slot.
    fn drop_slot(&self) -> Result<bool> {
        self.execute("BEGIN")?;
        if self.is_host_loaded() {
            self.ask::<serde::de::IgnoredAny>(&format!("release {}", self.slot))?;
        }
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = $1 AND plugin = $2";
        let dropped = self.query(sql, &[&self.slot, PLUGIN])?;
        self.execute("COMMIT").map(|()| !dropped.is_empty())
    }

    fn warn_of_unlimited_wal(&self) -> Result<()> {
        let sql = "SELECT current_setting('max_slot_wal_keep_size') = '-1'";
        if self.row(sql, &[])?.get(0) {
            log::warn!(
                "max_slot_wal_keep_size is unlimited, so WAL can fill the server's disk while \
                 capture stands still; try: ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; \
                 SELECT pg_reload_conf()"
            );
        }
        Ok(())
    }
}

fn names_plugin(libraries: &str) -> bool {
    let mut names = libraries.split(',');
    names.any(|name| name.trim().trim_matches('"') == PLUGIN)
}

/// The line that adds the plugin to a list of libraries, and keeps those that it has.
fn extended(setting: &str, libraries: Option<&str>) -> String {
    match libraries {
        Some("") => format!("{setting} = '{PLUGIN}'"),
        Some(others) => format!("{setting} = '{}, {PLUGIN}'", others.replace('\'', "''")),
        None => format!("{setting} = '{PLUGIN}' (after any that it lists now)"),
    }
}
