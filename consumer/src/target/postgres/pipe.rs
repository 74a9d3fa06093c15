//! Requests that are sent one behind the other, and whose answers are read later.

mod query;

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, SinkExt};
use tokio_postgres::error::Severity;
use tokio_postgres::{CopyInSink, Statement};

use super::fault::{Fault, Faults, Subject};
use super::fusion::Fusion;
use super::prepared::{Call, Prepared};
use crate::connect::postgres::Connection;
use crate::target::refusal::tables_changed;
use crate::target::server::dialect::Place;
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
    /// The statement that begins the transaction, while nothing of that has been sent.
    opening: Option<Opening>,
    /// These wait for more, for their statement to be prepared, or for the commit.
    held: VecDeque<Call>,
    held_bytes: usize,
    transaction_bytes: usize,
    fusion: Fusion,
    /// These wait until their table has all its rows.
    postponed: HashMap<Place, Vec<Call>>,
    postponed_bytes: usize,
    /// Whether a statement outside a transaction may write. That is so only between fused commits.
    autocommits: bool,
    unanswered: VecDeque<Request>,
    unanswered_bytes: usize,
    gathered_bytes: usize,
    copy: Option<OpenCopy>,
    /// Those of tapline's own statements that have parameters.
    prepared: HashMap<String, Statement>,
}

struct Opening {
    sql: String,
    /// Whether one statement that commits by itself may stand for the transaction.
    may_fuse: bool,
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

impl Pipe {
    pub fn new(connection: Connection, faults: Faults) -> Self {
        Self {
            connection,
            faults,
            opening: None,
            held: VecDeque::new(),
            held_bytes: 0,
            transaction_bytes: 0,
            fusion: Fusion::default(),
            postponed: HashMap::new(),
            postponed_bytes: 0,
            autocommits: false,
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            gathered_bytes: 0,
            copy: None,
            prepared: HashMap::new(),
        }
    }

    /// Begins a transaction with the next request.
    pub fn begin(&mut self, sql: String, may_fuse: bool) {
        self.opening = Some(Opening { sql, may_fuse });
        (self.transaction_bytes, self.postponed_bytes) = (0, 0);
    }

    /// Whether one more round trip would add little to the transaction.
    pub fn is_large(&self) -> bool {
        self.transaction_bytes >= GATHERED_BYTES
    }

    /// Commits, unless anything that was sent has failed.
    pub fn commit(&mut self) -> Result<()> {
        if self.commit_fused()? {
            return Ok(());
        }
        self.finish_checks()?;
        self.send_sql("COMMIT".to_owned(), Subject::Other)?;
        self.flush()
    }

    /// `false`: nothing has been done. After a refusal, the separate statements tell what is at fault.
    fn commit_fused(&mut self) -> Result<bool> {
        let is_whole = self.opening.as_ref().is_some_and(|it| it.may_fuse);
        let calls = is_whole.then_some(&*self.held.make_contiguous());
        let Some(statement) = self.fusion.statement(&self.connection, calls)? else {
            return Ok(false);
        };
        let client = self.connection.client();
        if !std::mem::replace(&mut self.autocommits, true) {
            let writable = client.batch_execute("SET default_transaction_read_only = off");
            self.connection.run(writable)?;
        }
        let parameters = Vec::from_iter(self.held.iter().flat_map(|call| &call.parameters));
        let outcome = (self.connection).wait(client.execute_raw(&statement, parameters))?;
        let severity = |error: &tokio_postgres::Error| error.as_db_error()?.parsed_severity();
        match outcome {
            Ok(_) => self.forget(),
            Err(error) if severity(&error) == Some(Severity::Error) => {
                self.fusion = Fusion::default();
                return Ok(false);
            }
            Err(error) => return Err(self.error(error.into(), &Subject::Other)),
        }
        Ok(true)
    }

    /// Sends statements that have no parameters.
    pub fn send_sql(&mut self, sql: String, subject: Subject) -> Result<()> {
        self.release()?;
        self.push_sql(sql, subject)
    }

    fn push_sql(&mut self, sql: String, subject: Subject) -> Result<()> {
        let client = Arc::clone(self.connection.client());
        let answer = async move { Ok(client.batch_execute(&sql).await?) };
        self.push(answer.boxed(), 0, subject, false)
    }

    /// Has a statement prepared without waiting for that, so that many cost one round trip.
    pub fn prepare_ahead(
        &mut self,
        prepared: Prepared,
        subject: &Subject,
    ) -> Result<Arc<Prepared>> {
        self.release_prepared()?;
        let (client, prepared) = (Arc::clone(self.connection.client()), Arc::new(prepared));
        let its_prepared = Arc::clone(&prepared);
        let answer = async move { its_prepared.prepare(&client).await };
        self.push(answer.boxed(), 0, subject.clone(), false)?;
        Ok(prepared)
    }

    pub fn send(&mut self, call: Call) -> Result<()> {
        self.end_copy()?;
        let bytes = call.bytes() + REQUEST_BYTES;
        self.held.push_back(call);
        self.held_bytes += bytes;
        self.transaction_bytes += bytes;
        match self.held_bytes >= GATHERED_BYTES {
            true => self.release(),
            false => Ok(()),
        }
    }

    pub fn postpone(&mut self, table: &Place, call: Call) {
        self.postponed_bytes += call.bytes() + 2 * size_of::<Call>();
        self.postponed.entry(table.clone()).or_default().push(call);
    }

    pub fn postponed_bytes(&self) -> usize {
        self.postponed_bytes
    }

    pub fn has_postponed_last(&self, table: &Place, sql: &str) -> bool {
        let last = self.postponed.get(table).and_then(|calls| calls.last());
        last.is_some_and(|call| call.prepared.sql == sql)
    }

    pub fn send_postponed(&mut self, is_due: impl Fn(&Place) -> bool) -> Result<()> {
        let due = Vec::from_iter(self.postponed.extract_if(|table, _| is_due(table)));
        let mut calls = due.into_iter().flat_map(|(_, calls)| calls);
        calls.try_for_each(|call| self.send(call))
    }

    /// Sends all that is held.
    fn release(&mut self) -> Result<()> {
        self.release_prepared()?;
        if !self.held.is_empty() {
            self.await_answers(0)?;
            self.release_prepared()?;
        }
        self.held_bytes = 0;
        // What is left was being prepared when something failed.
        self.held
            .is_empty()
            .then_some(())
            .ok_or_else(tables_changed)
    }

    /// Sends what is held, up to a statement that is still being prepared.
    fn release_prepared(&mut self) -> Result<()> {
        self.end_copy()?;
        if self.opening.is_some() && self.autocommits {
            // Should the BEGIN fail, what is sent behind it must not commit by itself.
            let read_only = "SET default_transaction_read_only = on";
            (self.connection).run(self.connection.client().batch_execute(read_only))?;
            self.autocommits = false;
        }
        if let Some(opening) = self.opening.take() {
            self.push_sql(opening.sql, Subject::Other)?;
        }
        while self.held.front().is_some_and(|it| it.prepared.is_ready())
            && let Some(call) = self.held.pop_front()
        {
            let (bytes, subject) = (call.bytes(), call.subject.clone());
            let is_checked_here = call.expected_rows.is_some();
            let answer = call.execute(Arc::clone(self.connection.client()));
            self.push(answer.boxed(), bytes, subject, is_checked_here)?;
        }
        Ok(())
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
            self.await_answers(0)?;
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
        self.release()?;
        self.await_answers(0)
    }

    /// Returns once any fault so far is known, or has aborted the transaction on the server.
    fn finish_checks(&mut self) -> Result<()> {
        self.release()?;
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
        (self.copy, self.opening) = (None, None);
        self.held.clear();
        self.postponed.clear();
        self.held_bytes = 0;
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

    fn error(&mut self, fault: Fault, subject: &Subject) -> Error {
        self.faults.judge(&self.connection, fault, subject)
    }
}
