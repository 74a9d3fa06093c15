//! A blocking connection to PostgreSQL, made as libpq would make it.

mod dial;
mod failure;
mod files;
mod socket;
mod url;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::wait::Waiter;
use crate::{Error, ErrorKind, Result, Stop};
use dial::{Line, Route};
pub(crate) use failure::Failure;
use socket::Socket;
pub use url::PostgresUrl;

/// A server that cannot answer a new connection within this time is taken to be frozen.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Nothing that a user has set may alter a value, cut a load short, or stand in for a built-in.
/// The keepalives make the server drop the locks of a consumer whose machine is gone.
const SETTINGS: &str = "
    SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_schema();
    SET search_path = ''; SET standard_conforming_strings = on; SET row_security = off;
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';
    SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET array_nulls = on;
    SET xmloption = content; SET quote_all_identifiers = off; SET client_min_messages = error;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET jit = off;
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SELECT set_config(name, '0', false) FROM pg_settings
        WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

/// One session, whose futures run on the thread that waits for them.
pub(crate) struct Connection {
    line: Line,
    route: Route,
    waiter: Waiter,
    /// That of a failure which will not pass by itself.
    kind: ErrorKind,
    pid: i32,
    /// The first schema of the user's search path that exists.
    own_schema: Option<String>,
    /// A wait was given up, so nobody knows what state the session is in.
    abandoned: Cell<bool>,
}

impl Connection {
    /// `kind` is `Source` or `Target`: the kind of the errors that are final.
    pub fn open(url: &PostgresUrl, stop: &Stop, kind: ErrorKind) -> Result<Self> {
        use tokio_postgres::SimpleQueryMessage::Row;
        let waiter = Waiter::new(stop)?;
        let (route, line) = waiter.wait(dial::connect(url, kind), async || true)??;
        let mut connection = Self {
            line,
            route,
            waiter,
            kind,
            pid: 0,
            own_schema: None,
            abandoned: Cell::new(false),
        };
        let answers = connection.run(connection.client().simple_query(SETTINGS))?;
        if let Some(Row(row)) = answers.iter().find(|answer| matches!(answer, Row(_))) {
            connection.pid = row.get(0).and_then(|pid| pid.parse().ok()).unwrap_or(0);
            connection.own_schema = row.get(1).map(str::to_owned);
        }
        Ok(connection)
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.line.client
    }

    pub fn own_schema(&self) -> Option<&str> {
        self.own_schema.as_deref()
    }

    /// Blocks on a request of [`Connection::client`].
    pub fn run<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.wait(work)?.map_err(|error| self.error(error))
    }

    /// Blocks on anything that uses the connection. If this fails, so does every later wait.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        if self.abandoned.get() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "the connection was given up",
            ));
        }
        let traffic = || self.line.traffic.load(Ordering::Relaxed);
        let mut seen = traffic();
        let is_at_work =
            async || std::mem::replace(&mut seen, traffic()) != seen || self.probe().await;
        self.waiter
            .wait(work, is_at_work)
            .inspect_err(|_| self.abandon())
    }

    /// Says what a failure means, without the values that the server may have quoted.
    pub fn error(&self, failure: impl Into<Failure>) -> Error {
        let failure = failure.into();
        let message = format!("PostgreSQL: {}", failure::cause(&failure));
        match failure::is_passing(&failure) {
            true if failure.lacks_room_for_locks() => Error::new(ErrorKind::Unavailable, message)
                .at("since max_locks_per_transaction leaves no room for more locks")
                .of_many_tables(),
            true => Error::new(ErrorKind::Unavailable, message)
                .of_a_lock(matches!(failure.state(), "55P03" | "40P01")),
            false => Error::new(self.kind, message).with_next_step(failure.remedy()),
        }
    }

    /// Cancels the running statement, which would otherwise keep its locks until it ends.
    pub fn abandon(&self) {
        if self.abandoned.replace(true) {
            return;
        }
        self.waiter.attempt(async {
            let socket = Socket::open(&self.route.host).await.ok()?;
            let token = self.client().cancel_token();
            token
                .cancel_query_raw(socket, self.route.connector())
                .await
                .ok()
        });
    }

    /// Asks, over a new connection, whether this one's process is doing anything but wait for us.
    async fn probe(&self) -> bool {
        let at_work = "SELECT FROM pg_catalog.pg_stat_activity WHERE pid = $1
            AND wait_event_type IS DISTINCT FROM 'Client'";
        let ask = async {
            let client = self.route.dial().await?.client;
            Ok::<_, Failure>(
                client
                    .execute_typed(at_work, &[(&self.pid, Type::INT4)])
                    .await?,
            )
        };
        match tokio::time::timeout(PROBE_TIMEOUT, ask).await {
            Ok(Ok(found)) => found > 0,
            // It lives, but takes no more connections.
            Ok(Err(failure)) => failure.reply().is_some(),
            Err(_) => false,
        }
    }
}
