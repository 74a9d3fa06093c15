//! Compares two SQLite databases by plain queries. It shares no code with `tapline verify`.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};

pub fn open(path: &Path) -> rusqlite::Result<Connection> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database.busy_timeout(Duration::from_secs(120))?;
    Ok(database)
}

/// Every table of `source` must be in `target`, with the same columns, rows, values and types.
pub fn databases(source: &Path, target: &Path) -> Result<(), String> {
    let compare = || {
        let (source, target) = (open(source)?, open(target)?);
        let tables = "SELECT name FROM sqlite_schema WHERE type = 'table'
                      AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_tapline*'";
        let tables = texts(&source, tables, [])?;
        assert!(!tables.is_empty(), "there is nothing to compare");
        for table in tables {
            if let Some(difference) = first_difference(&source, &target, &table)? {
                return Ok(Err(format!("{table}: {difference}")));
            }
        }
        Ok(Ok(()))
    };
    compare().unwrap_or_else(|error: rusqlite::Error| Err(error.to_string()))
}

fn first_difference(
    source: &Connection,
    target: &Connection,
    table: &str,
) -> rusqlite::Result<Option<String>> {
    let columns = "SELECT name FROM pragma_table_xinfo(?) ORDER BY pk = 0, pk, cid";
    let columns = texts(source, columns, [table])?;
    let order = columns
        .iter()
        .map(|column| format!("{0} COLLATE BINARY, typeof({0})", quoted(column)));
    let query = format!(
        "SELECT * FROM {} ORDER BY {}",
        quoted(table),
        order.collect::<Vec<_>>().join(", ")
    );
    let (mut left, mut right) = (source.prepare(&query)?, target.prepare(&query)?);
    let names = [&left, &right].map(|side| side.column_names().collect::<Vec<_>>());
    if names[0] != names[1] {
        return Ok(Some(format!("the columns differ: {names:?}")));
    }
    let (mut left, mut right) = (left.raw_query(), right.raw_query());
    loop {
        let rows =
            [left.next()?, right.next()?].map(|row| row.map(|row| cells(row, columns.len())));
        match rows {
            [None, None] => return Ok(None),
            [left, right] if left == right => {}
            rows => {
                let [left, right] = rows
                    .map(|row| row.map(|cells| cells.iter().map(Cell::brief).collect::<Vec<_>>()));
                return Ok(Some(format!(
                    "the source has {left:?} where the target has {right:?}"
                )));
            }
        }
    }
}

#[derive(Debug, PartialEq)]
enum Cell<'a> {
    Null,
    Integer(i64),
    RealBits(u64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl Cell<'_> {
    fn brief(&self) -> String {
        let start = |bytes: &[u8]| {
            format!(
                "{} ({} bytes)",
                bytes[..bytes.len().min(40)].escape_ascii(),
                bytes.len()
            )
        };
        match self {
            Self::Text(bytes) => format!("Text {}", start(bytes)),
            Self::Blob(bytes) => format!("Blob {}", start(bytes)),
            other => format!("{other:?}"),
        }
    }
}

fn cells<'a>(row: &'a Row, columns: usize) -> Vec<Cell<'a>> {
    let cell = |column| match row.get_ref_unwrap(column) {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Real(number) => Cell::RealBits(number.to_bits()),
        ValueRef::Text(text) => Cell::Text(text),
        ValueRef::Blob(bytes) => Cell::Blob(bytes),
    };
    (0..columns).map(cell).collect()
}

fn texts(
    database: &Connection,
    query: &str,
    parameters: impl rusqlite::Params,
) -> rusqlite::Result<Vec<String>> {
    database
        .prepare(query)?
        .query_map(parameters, |row| row.get(0))?
        .collect()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
