//! SQL in and text out, by the simplest part of each server's protocol. The product's client
//! libraries are not used, so that a fault in them cannot hide itself.

mod mysql;
mod postgres;

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::{Engine, PATIENCE};

/// Values as the server prints them. Select bytes that are not UTF-8 as hex.
pub type Row = Vec<Option<String>>;

#[derive(Debug)]
pub struct SqlError {
    /// The SQLSTATE; empty if the connection failed.
    pub state: String,
    pub message: String,
}

impl From<io::Error> for SqlError {
    fn from(error: io::Error) -> SqlError {
        SqlError {
            state: String::new(),
            message: error.to_string(),
        }
    }
}

type Stream = BufReader<UnixStream>;

/// The administrator's connection, over the server's socket. On MariaDB and MySQL it speaks
/// `utf8mb4` and takes names in double quotes, so that much SQL serves all servers.
pub struct Session {
    engine: Engine,
    stream: Stream,
}

impl Session {
    pub(crate) fn open(engine: Engine, socket: &Path, database: &str) -> Result<Session, SqlError> {
        let socket = UnixStream::connect(socket)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut stream = BufReader::new(socket);
        match engine {
            Engine::Postgres => postgres::greet(&mut stream, database)?,
            Engine::Mysql => mysql::greet(&mut stream, database)?,
        }
        Ok(Session { engine, stream })
    }

    /// Runs one or more statements, and gives the rows of all. PostgreSQL makes them one
    /// transaction unless they say otherwise.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, SqlError> {
        match self.engine {
            Engine::Postgres => postgres::query(&mut self.stream, sql),
            Engine::Mysql => mysql::query(&mut self.stream, sql),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        succeeded(self.try_rows(sql), sql)
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// Each row as in `1|text|NULL`.
    pub fn try_lines(&mut self, sql: &str) -> Result<Vec<String>, SqlError> {
        let line = |row: Row| {
            let values = row.iter().map(|value| value.as_deref().unwrap_or("NULL"));
            values.collect::<Vec<_>>().join("|")
        };
        Ok(self.try_rows(sql)?.into_iter().map(line).collect())
    }

    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        succeeded(self.try_lines(sql), sql)
    }

    /// The one line that a query gives.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut lines = self.lines(sql);
        assert_eq!(lines.len(), 1, "rows of: {sql}");
        lines.remove(0)
    }
}

#[track_caller]
fn succeeded<T>(result: Result<T, SqlError>, sql: &str) -> T {
    match result {
        Ok(rows) => rows,
        Err(SqlError { state, message }) => panic!("{message} ({state}) in: {sql:.1000}"),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes.split_off(..count).expect("a whole message")
}
