//! Requests that are sent one behind the other, and whose answers are read later.

use std::collections::{HashMap, VecDeque};
use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, SinkExt};
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{CopyInSink, SimpleQueryMessage, Statement};

use super::fault::{Fault, Faults, Subject};
use crate::connect::postgres::Connection;
use crate::{Error, Result};

/// Requests are gathered up to this size, so that a small transaction is one write to the socket.
const GATHERED_BYTES: usize = 32 << 10;
/// So much may be on its way: enough that the server always has work while more is encoded.
const UNANSWERED_BYTES: usize = 512 << 10;
/// What a request counts for, beside its parameters.
const REQUEST_BYTES: usize = 512;

pub(super) struct Pipe {
    pub connection: Connection,
    pub faults: Faults,
    unanswered: VecDeque<Request>,
    unanswered_bytes: usize,
    gathered_bytes: usize,
    copy: Option<OpenCopy>,
    /// Those of tapline's own statements that have parameters.
    prepared: HashMap<String, Statement>,
}

struct Request {
    answer: BoxFuture<'static, Result<(), Fault>>,
    bytes: usize,
    subject: Subject,
    /// Its answer is checked here, so the server would commit a transaction that must not be.
    is_checked_here: bool,
}

struct OpenCopy {
    sink: Pin<Box<CopyInSink<Bytes>>>,
    /// The id of its destination.
    table: usize,
    subject: Subject,
    rows: u64,
    bytes: usize,
}

/// A value of whatever type the statement wants.
#[derive(Debug)]
pub(super) enum Parameter {
    Null,
    Binary(Vec<u8>),
    Text(String),
}

impl Pipe {
    pub fn new(connection: Connection, faults: Faults) -> Self {
        Self {
            connection,
            faults,
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            gathered_bytes: 0,
            copy: None,
            prepared: HashMap::new(),
        }
    }

    /// Sends statements that have no parameters.
    pub fn send_sql(&mut self, sql: String, subject: Subject) -> Result<()> {
        let client = Arc::clone(self.connection.client());
        let answer = async move { Ok(client.batch_execute(&sql).await?) };
        self.end_copy()?;
        self.push(answer.boxed(), 0, subject, false)
    }

    pub fn send(
        &mut self,
        statement: &Statement,
        parameters: Vec<Parameter>,
        subject: Subject,
    ) -> Result<()> {
        let bytes = parameters
            .iter()
            .map(|parameter| parameter.bytes().len())
            .sum();
        let (client, statement) = (Arc::clone(self.connection.client()), statement.clone());
        let answer = async move { Ok(client.execute_raw(&statement, parameters).await.map(drop)?) };
        self.end_copy()?;
        self.push(answer.boxed(), bytes, subject, false)
    }

    fn push(
        &mut self,
        mut answer: BoxFuture<'static, Result<(), Fault>>,
        bytes: usize,
        subject: Subject,
        is_checked_here: bool,
    ) -> Result<()> {
        // Requests go out in the order in which they are first polled.
        if let Some(outcome) = (&mut answer).now_or_never() {
            self.flush()?;
            return outcome.map_err(|fault| self.error(fault, &subject));
        }
        let bytes = bytes + REQUEST_BYTES;
        self.unanswered.push_back(Request {
            answer,
            bytes,
            subject,
            is_checked_here,
        });
        self.unanswered_bytes += bytes;
        self.gathered_bytes += bytes;
        if self.gathered_bytes >= GATHERED_BYTES {
            self.await_answers(UNANSWERED_BYTES)?;
            self.connection.wait(tokio::task::yield_now())?;
        }
        Ok(())
    }

    /// Reads answers until no more than so many bytes lack theirs.
    fn await_answers(&mut self, left_bytes: usize) -> Result<()> {
        self.gathered_bytes = 0;
        let (unanswered, bytes) = (&mut self.unanswered, &mut self.unanswered_bytes);
        if *bytes <= left_bytes {
            return Ok(());
        }
        let outcome = self.connection.wait(async {
            while *bytes > left_bytes
                && let Some(request) = unanswered.pop_front()
            {
                *bytes -= request.bytes;
                request
                    .answer
                    .await
                    .map_err(|fault| (fault, request.subject))?;
            }
            Ok(())
        })?;
        outcome.map_err(|(fault, subject)| {
            // The rest have failed because this one did.
            self.forget();
            self.error(fault, &subject)
        })
    }

    pub fn flush(&mut self) -> Result<()> {
        self.end_copy()?;
        self.await_answers(0)
    }

    /// Returns once any fault so far is known, or has aborted the transaction on the server.
    pub fn finish_checks(&mut self) -> Result<()> {
        self.end_copy()?;
        match self
            .unanswered
            .iter()
            .any(|request| request.is_checked_here)
        {
            true => self.await_answers(0),
            false => Ok(()),
        }
    }

    /// Drops the answers that are due, and aborts a COPY.
    pub fn forget(&mut self) {
        self.copy = None;
        self.unanswered.clear();
        self.unanswered_bytes = 0;
    }

    /// How many bytes the COPY into a destination has taken, if that one is open.
    pub fn copied_bytes(&self, table: usize) -> Option<usize> {
        self.copy
            .as_ref()
            .filter(|copy| copy.table == table)
            .map(|copy| copy.bytes)
    }

    /// Starts a COPY, which lasts until something else is sent.
    pub fn begin_copy(
        &mut self,
        statement: &Statement,
        table: usize,
        subject: Subject,
    ) -> Result<()> {
        self.flush()?;
        let sink = self
            .connection
            .wait(self.connection.client().copy_in(statement))?;
        let sink = Box::pin(sink.map_err(|error| {
            // The client ends a COPY that never began, and then mistakes the answer to that.
            self.connection.abandon();
            self.error(error.into(), &subject)
        })?);
        self.copy = Some(OpenCopy {
            sink,
            table,
            subject,
            rows: 0,
            bytes: 0,
        });
        Ok(())
    }

    pub fn copy(&mut self, data: Vec<u8>, rows: u64) -> Result<()> {
        let copy = self.copy.as_mut().expect("`begin_copy` comes first");
        copy.rows += rows;
        copy.bytes += data.len();
        self.connection.run(async {
            copy.sink.send(data.into()).await?;
            tokio::task::yield_now().await;
            Ok(())
        })
    }

    pub fn end_copy(&mut self) -> Result<()> {
        let Some(OpenCopy {
            mut sink,
            subject,
            rows,
            ..
        }) = self.copy.take()
        else {
            return Ok(());
        };
        let answer = async move {
            match sink.as_mut().finish().await? {
                found if found == rows => Ok(()),
                found => Err(Fault::Count {
                    expected: rows,
                    found,
                }),
            }
        };
        self.push(answer.boxed(), 0, subject, true)
    }

    /// Waits for a request of its own, after all others.
    fn run<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
        subject: &Subject,
    ) -> Result<T> {
        self.flush()?;
        let outcome = self.connection.wait(request)?;
        outcome.map_err(|error| self.error(error.into(), subject))
    }

    pub fn prepare(&mut self, sql: &str, subject: &Subject) -> Result<Statement> {
        let client = Arc::clone(self.connection.client());
        self.run(client.prepare(sql), subject)
    }

    pub fn prepare_once(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.prepare(sql, &Subject::Other)?;
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// With parameters, every column must be of a type of text. NULL comes as the empty text.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        if !parameters.is_empty() {
            let statement = self.prepare_once(sql)?;
            return self.query_prepared(&statement, &texts(parameters));
        }
        let client = Arc::clone(self.connection.client());
        let answers = self.run(client.simple_query(sql), &Subject::Other)?;
        let row = |answer| match answer {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|c| row.get(c).unwrap_or_default().to_owned())
                    .collect(),
            ),
            _ => None,
        };
        Ok(answers.into_iter().filter_map(row).collect())
    }

    pub fn query_prepared(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Vec<Vec<String>>> {
        let rows = self.query_rows(statement, parameters)?;
        let texts =
            |row: &tokio_postgres::Row| (0..row.len()).map(|c| row.get::<_, Text>(c).0).collect();
        Ok(rows.iter().map(texts).collect())
    }

    /// Gives the rows as the server sends them.
    pub fn query_rows(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Vec<tokio_postgres::Row>> {
        let client = Arc::clone(self.connection.client());
        let parameters = Vec::from_iter(parameters.iter().map(|p| p as &(dyn ToSql + Sync)));
        self.run(client.query(statement, &parameters), &Subject::Other)
    }

    pub fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let client = Arc::clone(self.connection.client());
        if parameters.is_empty() {
            return match self.run(client.simple_query(sql), &Subject::Other)?.last() {
                Some(&SimpleQueryMessage::CommandComplete(rows)) => Ok(rows),
                _ => Ok(0),
            };
        }
        let statement = self.prepare_once(sql)?;
        self.run(
            client.execute_raw(&statement, texts(parameters)),
            &Subject::Other,
        )
    }

    fn error(&mut self, fault: Fault, subject: &Subject) -> Error {
        self.faults.judge(&self.connection, fault, subject)
    }
}

pub(super) fn texts(values: &[&str]) -> Vec<Parameter> {
    values
        .iter()
        .map(|&value| Parameter::Text(value.to_owned()))
        .collect()
}

impl Parameter {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Null => &[],
            Self::Binary(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

impl ToSql for Parameter {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        out.extend_from_slice(self.bytes());
        Ok(if matches!(self, Self::Null) {
            IsNull::Yes
        } else {
            IsNull::No
        })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Text(_)) {
            Format::Text
        } else {
            Format::Binary
        }
    }

    to_sql_checked!();
}

struct Text(String);

impl FromSql<'_> for Text {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(String::new()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
