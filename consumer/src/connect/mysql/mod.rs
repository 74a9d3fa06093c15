//! A blocking connection to MariaDB or MySQL, made as their own clients would make it.

mod failure;
mod option_file;
mod settings;
mod tls;
mod url;

use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder};
use tokio::time::timeout;

use super::wait::Waiter;
use crate::{Error, ErrorKind, Result, Stop};
pub(crate) use failure::{code, explain};
use settings::SslMode;
pub use url::MysqlUrl;

/// A server that cannot answer a new connection within this time is taken to be frozen.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The protocol's own limit, so that any row can be read.
const MAX_PACKET_BYTES: usize = 1 << 30;

/// What the server or the library made of a request.
pub(crate) type Reply<T> = mysql_async::Result<T>;

/// A request that has the connection until it is answered.
type Launched = MaybeDone<BoxFuture<'static, (Conn, Reply<()>)>>;

/// One session, whose futures run on the thread that waits for them.
pub(crate) struct Connection {
    /// `None` while `launched` has it, and once it was given up.
    line: Option<Conn>,
    launched: Option<Launched>,
    watch: Watch,
}

/// Waits for a session, and asks after it over new connections.
pub(crate) struct Watch {
    waiter: Waiter,
    options: Opts,
    /// A lock that the session holds. Its number would not do: a restarted server gives it anew.
    label: String,
}

impl Connection {
    pub fn open(url: &MysqlUrl, stop: &Stop) -> Result<Self> {
        let waiter = Waiter::new(stop)?;
        let (options, mode) = options(url)?;
        let label = format!("tapline session {}", super::random_name());
        let options_for_all = options.clone();
        let connecting = async {
            let mut line = match Conn::new(options).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if mode == SslMode::Preferred =>
                {
                    Conn::new(options_for_all.ssl_opts(None)).await?
                }
                line => line?,
            };
            line.query_drop(format!("DO GET_LOCK('{label}', 0)"))
                .await?;
            Ok(line)
        };
        let in_time = async { timeout(CONNECT_TIMEOUT, connecting).await };
        let line = match waiter.wait(in_time, async || true)? {
            Ok(line) => line.map_err(explain),
            Err(_) => Err(unavailable("the server does not answer")),
        };
        let line = line.map_err(|error| error.at(format_args!("on connecting to {url}")))?;
        let options = line.opts().clone();
        Ok(Self {
            line: Some(line),
            launched: None,
            watch: Watch {
                waiter,
                options,
                label,
            },
        })
    }

    pub fn run<T>(&mut self, request: impl AsyncFnOnce(&mut Conn) -> Reply<T>) -> Result<T> {
        self.attempt(request)?.map_err(explain)
    }

    /// As [`Connection::run`], but the server's refusal is given as it came.
    pub fn attempt<T>(
        &mut self,
        request: impl AsyncFnOnce(&mut Conn) -> Reply<T>,
    ) -> Result<Reply<T>> {
        self.converse(|line, watch| watch.wait(request(line)))
    }

    /// For work that waits several times. If it fails, the session is ended.
    pub fn converse<T>(&mut self, work: impl FnOnce(&mut Conn, &Watch) -> Result<T>) -> Result<T> {
        let line = self.line.as_mut().ok_or_else(given_up)?;
        work(line, &self.watch).inspect_err(|_| self.abandon())
    }

    /// Sends a request, as far as the socket takes it, and leaves the server to work on it.
    /// [`Connection::collect`] must be the next call.
    pub fn launch<F>(&mut self, request: impl FnOnce(Conn) -> F) -> Result<()>
    where
        F: Future<Output = (Conn, Reply<()>)> + Send + 'static,
    {
        let line = self.line.take().ok_or_else(given_up)?;
        let launched = self.launched.insert(maybe_done(request(line).boxed()));
        self.watch.wait(async { _ = launched.now_or_never() })
    }

    /// Waits for the request that was launched.
    pub fn collect(&mut self) -> Result<Reply<&Conn>> {
        let launched = self.launched.as_mut().ok_or_else(given_up)?;
        let done = self.watch.wait(async {
            (&mut *launched).await;
            Pin::new(launched).take_output()
        });
        let (line, reply) = done.inspect_err(|_| self.abandon())?.ok_or_else(given_up)?;
        self.launched = None;
        let line = &*self.line.insert(line);
        Ok(reply.map(|()| line))
    }

    /// Ends the session, whose statement would otherwise keep its locks until it is done.
    pub fn abandon(&mut self) {
        if self.line.take().is_some() || self.launched.take().is_some() {
            self.watch.waiter.attempt(self.watch.kill());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Otherwise the server logs an aborted connection.
        if let Some(line) = self.line.take() {
            self.watch.waiter.attempt(line.disconnect());
        }
    }
}

impl Watch {
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let is_at_work = async || match timeout(CONNECT_TIMEOUT, self.probe()).await {
            Ok(Ok(is_at_work)) => is_at_work,
            // It lives, but takes no more connections.
            Ok(Err(failure)) => code(&failure) != 0,
            Err(_) => false,
        };
        self.waiter.wait(work, is_at_work)
    }

    /// Whether the session does anything but wait for its next request.
    async fn probe(&self) -> Reply<bool> {
        let mut line = Conn::new(self.options.clone()).await?;
        let at_work = format!(
            "SELECT 1 FROM information_schema.PROCESSLIST
             WHERE id = IS_USED_LOCK('{}') AND (command <> 'Sleep' OR state <> '')",
            self.label
        );
        let found: Option<u8> = line.query_first(at_work).await?;
        line.disconnect().await?;
        Ok(found.is_some())
    }

    async fn kill(&self) -> Reply<()> {
        let mut line = Conn::new(self.options.clone()).await?;
        let find = format!("SELECT IS_USED_LOCK('{}')", self.label);
        if let Some(Some(id)) = line.query_first::<Option<u64>, _>(find).await? {
            line.query_drop(format!("KILL {id}")).await?;
        }
        line.disconnect().await
    }
}

fn options(url: &MysqlUrl) -> Result<(OptsBuilder, SslMode)> {
    let settings = url.settings()?;
    let (socket, (host, port)) = (url.address.socket(), url.address.host_and_port());
    let mode = match socket {
        Some(_) => SslMode::Disabled,
        None => tls::mode(&settings, host),
    };
    let options = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .socket(socket)
        .prefer_socket(false)
        .ssl_opts(tls::options(&settings, mode)?)
        .user(settings.user.or_else(|| whoami::username().ok()))
        .pass(settings.password)
        .db_name(Some(&url.database))
        .enable_cleartext_plugin(settings.cleartext)
        .connect_attribute("program_name", "tapline")
        // An update that leaves a row as it was has still found it.
        .client_found_rows(true)
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        // The first is for pools, and giving it saves a query. Callers keep their own statements.
        .wait_timeout(Some(0))
        .stmt_cache_size(0);
    Ok((options, mode))
}

fn given_up() -> Error {
    unavailable("the connection was given up")
}

fn unavailable(message: &str) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
