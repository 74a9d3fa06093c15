//! One test's database.

use std::process::Command;

use super::Server;
use crate::home::without_database_variables;
use crate::{Engine, PASSWORD, Proxy, Row, Session, SqlError, USER};

/// Each call with SQL has a new session, so it works across restarts. For a transaction that
/// spans calls, or for many calls, keep a [`Database::session`].
#[derive(Clone)]
pub struct Database {
    server: Server,
    name: String,
}

impl Database {
    pub(super) fn new(server: Server, name: &str) -> Database {
        let name = name.to_owned();
        Database { server, name }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Over loopback, as [`USER`] with [`PASSWORD`].
    pub fn url(&self) -> String {
        self.url_as(USER, PASSWORD)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        self.url_at(user, password, self.server.port())
    }

    /// Without TLS, which MySQL offers unasked, so that the proxy can read the requests.
    pub fn url_through(&self, proxy: &Proxy) -> String {
        self.url_at(USER, PASSWORD, proxy.port())
            + match self.server.engine() {
                Engine::Postgres => "?sslmode=disable",
                Engine::Mysql => "?ssl-mode=DISABLED",
            }
    }

    fn url_at(&self, user: &str, password: &str, port: u16) -> String {
        let scheme = match self.server.engine() {
            Engine::Postgres => "postgres",
            Engine::Mysql => "mysql",
        };
        format!(
            "{scheme}://{user}:{password}@127.0.0.1:{port}/{}",
            self.name
        )
    }

    /// One of the server's own clients (`psql`, `pgbench`, `mysql`...), aimed at this database.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.server.program(program));
        without_database_variables(&mut command);
        match self.server.engine() {
            Engine::Postgres => command
                .env("PGHOST", self.server.folder())
                .env("PGPORT", self.server.port().to_string())
                .env("PGUSER", "postgres")
                .env("PGDATABASE", &self.name),
            Engine::Mysql => command
                .args(["--no-defaults", "--user=root", "--socket"])
                .arg(self.server.socket())
                .arg(&self.name),
        };
        command
    }

    #[track_caller]
    pub fn session(&self) -> Session {
        self.try_session().unwrap()
    }

    pub fn try_session(&self) -> Result<Session, SqlError> {
        self.server.session_in(&self.name)
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<Row>, SqlError> {
        self.try_session()?.try_rows(sql)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Row> {
        self.session().rows(sql)
    }

    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.session().lines(sql)
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.session().value(sql)
    }
}
