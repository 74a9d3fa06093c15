//! Reads a table by binary COPY, in one snapshot.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::StreamExt;
use tapline::{Journal, Table, Value};
use tokio_postgres::CopyOutStream;

use super::catalog::{Captured, Found};
use super::overtaken::Overtaken;
use super::server::Server;
use super::snapshot::Snapshot;
use crate::connect::postgres::Failure;
use crate::decode::postgres::{COPIED, Form, is_text_form};
use crate::schema::quoted;
use crate::source::{Chunk, RowSink, Scan, Span};
use crate::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 256 << 10;
/// After so many snapshots that are no point in the journal, a table with a key takes the last,
/// and has the changes of its span replayed.
const TRIES_FOR_A_POINT: u32 = 3;
/// A binary COPY begins with this, with flags and with the length of an extension, all zero.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const END_OF_COPY: &[u8] = &[0xff; 2];

/// The states that tell of a table, a schema or a column that is gone.
const GONE: [&str; 3] = ["42P01", "3F000", "42703"];
const NO_RIGHT: &str = "42501";

pub(super) struct TableScan<'a> {
    /// Goes back to `idle` once its transaction has ended. Otherwise closing it ends that.
    session: Option<Server>,
    idle: &'a mut Option<Server>,
    table: Arc<Table>,
    span: Span,
    overtaken: Overtaken,
    estimated_rows: Option<u64>,
    /// One for each partition that is yet to be read.
    statements: Vec<String>,
    copy: Option<Pin<Box<CopyOutStream>>>,
}

/// A transaction that has locked a table and taken its snapshot.
struct Begun {
    captured: Captured,
    snapshot: Snapshot,
    estimated_rows: Option<u64>,
}

impl<'a> TableScan<'a> {
    /// `server` commits the fences, since the session that reads is in its transaction by then.
    pub fn start(
        server: &Server,
        idle: &'a mut Option<Server>,
        journal: &Journal,
        name: &str,
    ) -> Result<Option<Self>> {
        let mut tries = 0;
        while let Some(found) = server.find(name)? {
            let is_it = |captured: &Captured| captured.table.name == name;
            if !server.describe(found.oid)?.is_some_and(|it| is_it(&it)) {
                break;
            }
            let session = match idle.take() {
                Some(session) => session,
                None => Server::connect(&server.url, &server.stop)?,
            };
            let reader = journal.read_after(journal.end()?)?;
            let mut overtaken = Overtaken::default();
            if let Some(begun) = begin(&session, &found)?.filter(|it| is_it(&it.captured))
                && let (table, snapshot) = (&begun.captured.table, &begun.snapshot)
                && let Some(span) =
                    snapshot.locate(table, server, journal, reader, &mut overtaken)?
            {
                tries += 1;
                if !has_key(table) && overtaken.is_complete() {
                    let point = Span {
                        start: span.end,
                        ..span
                    };
                    return Self::new(session, idle, begun, point, overtaken).map(Some);
                } else if has_key(table) && (span.start == span.end || tries >= TRIES_FOR_A_POINT) {
                    return Self::new(session, idle, begun, span, Overtaken::default()).map(Some);
                }
            }
            session.execute("ROLLBACK")?;
            *idle = Some(session);
            server.check_stop()?;
            server.await_backlog()?;
        }
        Ok(None)
    }

    fn new(
        session: Server,
        idle: &'a mut Option<Server>,
        begun: Begun,
        span: Span,
        overtaken: Overtaken,
    ) -> Result<Self> {
        let Captured { table, leaves } = begun.captured;
        if table.attribute("encoding") == Some("SQL_ASCII") {
            session.execute("SET LOCAL client_encoding = SQL_ASCII")?;
        }
        let columns = table.columns();
        let is_plain = |column: &tapline::Column| {
            !is_text_form(column) && column.attribute("generated").is_none()
        };
        let is_direct =
            leaves.len() == 1 && leaves[0].oid == table.number && columns.iter().all(is_plain);
        let list = columns.iter().map(selected).collect::<Vec<_>>().join(", ");
        let statements = leaves.iter().rev().map(|leaf| match is_direct {
            true => format!("COPY {} ({list}) TO STDOUT (FORMAT binary)", leaf.sql),
            false => format!(
                "COPY (SELECT {list} FROM ONLY {}) TO STDOUT (FORMAT binary)",
                leaf.sql
            ),
        });
        Ok(Self {
            session: Some(session),
            idle,
            span,
            overtaken,
            estimated_rows: begun.estimated_rows,
            statements: statements.collect(),
            copy: None,
            table,
        })
    }

    /// Returns whether there may be more. The inner error is the server's.
    async fn read(
        &mut self,
        session: &Server,
        row: &mut RowSink<'_>,
    ) -> Result<Result<bool, tokio_postgres::Error>> {
        let mut bytes = 0;
        while bytes < CHUNK_BYTES {
            let Some(copy) = &mut self.copy else {
                let Some(statement) = self.statements.pop() else {
                    self.overtaken
                        .additions()
                        .try_for_each(|tuple| row(COPIED, tuple))?;
                    return Ok(Ok(false));
                };
                match session.connection.client().copy_out(&statement).await {
                    Ok(copy) => self.copy = Some(Box::pin(copy)),
                    Err(error) => return Ok(Err(error)),
                }
                continue;
            };
            match copy.next().await {
                // The server sends one row in each message.
                Some(Ok(message)) => {
                    bytes += message.len();
                    let tuple = message.strip_prefix(COPY_HEADER).unwrap_or(&message);
                    if tuple != END_OF_COPY && !self.overtaken.removes(tuple) {
                        row(COPIED, tuple)?;
                    }
                }
                Some(Err(error)) => return Ok(Err(error)),
                None => self.copy = None,
            }
        }
        Ok(Ok(true))
    }
}

impl Scan for TableScan<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.estimated_rows
    }

    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        let is_text: Vec<bool> = self.table.columns().iter().map(is_text_form).collect();
        let mut image = Vec::new();
        self.next_chunk_to_decode(&mut |_, tuple| {
            let malformed = || Error::new(ErrorKind::Source, "PostgreSQL sent a malformed row");
            encode(tuple, &is_text, &mut image).ok_or_else(malformed)?;
            row(0, &image)
        })
    }

    fn next_chunk_to_decode(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        let session = self.session.take().expect("the scan has not ended");
        let read = session.connection.wait(self.read(&session, row))??;
        match unless_gone(&session, read)? {
            Some(true) => {
                self.session = Some(session);
                Ok(Chunk::More)
            }
            Some(false) => {
                session.execute("COMMIT")?;
                *self.idle = Some(session);
                Ok(Chunk::Last(self.span))
            }
            None => Ok(Chunk::Redefined),
        }
    }
}

/// The lock comes first, since TRUNCATE and rewrites do not respect snapshots. `None`: the table
/// has been dropped or renamed since it was found.
fn begin(session: &Server, found: &Found) -> Result<Option<Begun>> {
    let (client, table) = (session.connection.client(), &found.sql);
    // Tables that merely inherit from it are tables of their own.
    let only = if found.is_partitioned { "" } else { "ONLY" };
    let lock = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
        SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0;
        LOCK TABLE {only} {table} IN ACCESS SHARE MODE"
    );
    if unless_gone(
        session,
        session.connection.wait(client.batch_execute(&lock))?,
    )?
    .is_none()
    {
        return Ok(None);
    }
    let sql = "SELECT pg_current_snapshot()::text, reltuples::bigint FROM pg_class
        WHERE oid = $1::oid AND oid = to_regclass($2)";
    let Some(row) = session.query(sql, &[&found.oid.to_string(), table])?.pop() else {
        return Ok(None);
    };
    let snapshot =
        Snapshot::parse(row.get(0)).ok_or_else(|| session.unintelligible("a snapshot"))?;
    Ok(session.describe(found.oid)?.map(|captured| Begun {
        captured,
        snapshot,
        estimated_rows: row.get::<_, i64>(1).try_into().ok(),
    }))
}

fn unless_gone<T>(
    session: &Server,
    outcome: Result<T, tokio_postgres::Error>,
) -> Result<Option<T>> {
    match outcome.map_err(Failure::from) {
        Ok(done) => Ok(Some(done)),
        Err(failure) if GONE.contains(&failure.state()) => Ok(None),
        Err(failure) if failure.state() == NO_RIGHT => Err(forbidden(session, failure)),
        Err(failure) => Err(session.connection.error(failure)),
    }
}

fn forbidden(session: &Server, failure: Failure) -> Error {
    let role = &session.role;
    // The session has `row_security` off, which makes a policy an error instead of a filter.
    let next_step = match failure.reply().and_then(|reply| reply.routine()) {
        Some("check_enable_rls") => format!("as a superuser: ALTER ROLE {role} BYPASSRLS"),
        _ => format!(
            "as a superuser: GRANT pg_read_all_data TO {role}; or leave the table out with --tables"
        ),
    };
    session.connection.error(failure).with_next_step(next_step)
}

fn has_key(table: &Table) -> bool {
    table.columns().iter().any(|column| column.key.is_some())
}

/// `format` calls the type's output function, as the host does. A cast to text may not.
fn selected(column: &tapline::Column) -> String {
    let name = quoted(&column.name);
    match is_text_form(column) {
        true => format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"),
        false => name,
    }
}

/// Makes a tuple of COPY the image that the host would journal.
#[inline]
fn encode(tuple: &[u8], is_text: &[bool], image: &mut Vec<u8>) -> Option<()> {
    let mut tuple = Form(tuple);
    tuple.u16()?;
    image.clear();
    for &is_text in is_text {
        match tuple.value()? {
            None => Value::Null.encode(image),
            Some(text) if is_text => Value::Text(text).encode(image),
            Some(form) => Value::Blob(form).encode(image),
        }
    }
    tuple.end()
}
