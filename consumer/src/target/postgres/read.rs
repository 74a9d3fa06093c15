//! Reads a whole table, by binary COPY.

use std::pin::pin;

use futures_util::TryStreamExt;

use super::Postgres;
use super::binary::{COPY_HEADER, get, next};
use super::write::travels_as_text;
use crate::decode::postgres::PostgresType;
use crate::schema::form::Form;
use crate::schema::quoted;
use crate::target::RowVisitor;
use crate::target::refusal::tables_changed;
use crate::target::server::dialect::{Server, Table};
use crate::{Column, ColumnType, Error, ErrorKind, Result, Value};

/// Stands where a row's count of values would.
const END: [u8; 2] = (-1i16).to_be_bytes();

pub(super) struct ColumnReader<'a> {
    form: Form,
    as_text: bool,
    /// Its type, if its values hold OIDs that differ from the source's.
    localised: Option<&'a PostgresType>,
    erased: Vec<u8>,
    scratch: [String; 2],
}

impl Postgres {
    pub(super) fn read_table(&mut self, table: &Table, visit: &mut RowVisitor<'_>) -> Result<()> {
        let columns = table.destination.schema.columns.iter().zip(&table.forms);
        let mut readers: Vec<_> = columns
            .map(|(column, &form)| ColumnReader::new(column, form))
            .collect();
        let names = table.columns.iter().zip(&readers);
        let names = names.map(|(column, reader)| {
            quoted(&column.name) + if reader.as_text { "::text" } else { "" }
        });
        let (names, path) = (
            names.collect::<Vec<_>>().join(", "),
            self.own_rows(&table.place)?,
        );
        let sql = format!("COPY (SELECT {names} FROM {path}) TO STDOUT (FORMAT binary)");
        self.pipe.flush()?;
        let connection = &self.pipe.connection;
        let read = connection.wait(async {
            let stream = connection.client().copy_out(&sql).await;
            let mut stream = pin!(stream.map_err(|error| connection.error(error))?);
            let mut spare: Vec<Value<'static>> = Vec::new();
            let mut header_bytes = COPY_HEADER.len();
            // The server sends each row as one message.
            while let Some(message) = stream.try_next().await.map_err(|e| connection.error(e))? {
                let row = message.get(std::mem::take(&mut header_bytes)..);
                let (count, mut rest) = row
                    .and_then(<[u8]>::split_first_chunk)
                    .ok_or_else(malformed)?;
                if *count == END {
                    continue;
                }
                let mut values = spare;
                for reader in &mut readers {
                    values.push(
                        next(&mut rest)
                            .ok_or_else(malformed)?
                            .map_or(Value::Null, |bytes| reader.value(bytes)),
                    );
                }
                visit(&values)?;
                // This keeps the allocation, and ends the borrows.
                values.clear();
                spare = values.into_iter().map(|_| Value::Null).collect();
            }
            Ok(())
        });
        // Otherwise the rest of the table would still have to be read.
        read?.inspect_err(|_: &Error| connection.abandon())?;
        // A table that was made or rewritten after the snapshot has shown none of its rows.
        let is_as_old = "SELECT relname FROM pg_class WHERE oid = to_regclass($1)
            AND relfilenode = coalesce(pg_relation_filenode(oid), 0)";
        let found = self.pipe.query(is_as_old, &[&self.path(&table.place)])?;
        found.first().map(drop).ok_or_else(tables_changed)
    }
}

impl<'a> ColumnReader<'a> {
    pub fn new(column: &'a Column, form: Form) -> Self {
        Self {
            form,
            as_text: travels_as_text(&column.kind),
            localised: match &column.kind {
                ColumnType::Postgres(kind) if kind.holds_local_oids() => Some(kind),
                _ => None,
            },
            erased: Vec::new(),
            scratch: Default::default(),
        }
    }

    /// What no source could have put there comes as its bytes, and so differs from the source's.
    #[inline(always)]
    pub fn value<'v>(&'v mut self, bytes: &'v [u8]) -> Value<'v> {
        if self.as_text {
            return Value::Text(bytes);
        }
        let Some(kind) = self.localised else {
            return get(self.form, bytes, &mut self.scratch).unwrap_or(Value::Blob(bytes));
        };
        bytes.clone_into(&mut self.erased);
        kind.erase_local_oids(&mut self.erased);
        Value::Blob(&self.erased)
    }
}

fn malformed() -> Error {
    Error::new(
        ErrorKind::Target,
        "PostgreSQL sent a row that is not in the form of binary COPY",
    )
}
