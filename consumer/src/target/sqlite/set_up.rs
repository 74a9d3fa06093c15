//! Takes tables into use: creates, empties and extends them, and spares those of other people.

use std::collections::HashSet;

use rusqlite::Connection;

use super::catalog;
use super::create::{column_definition, create_index, create_table, declared_columns, index_name};
use super::existing::Existing;
use crate::schema::quoted;
use crate::target::{Claim, Setup};
use crate::{Error, ErrorKind, Result, Schema};

/// SQLite's limit, as most programs that will read the target are built.
const MAX_COLUMNS: usize = 2000;
/// A table would hide the function of its name through which the target's tables are looked at.
const RESERVED_PREFIXES: [&str; 6] = [
    "_tapline",
    "sqlite_",
    "pragma_table_list",
    "pragma_table_xinfo",
    "pragma_index_list",
    "pragma_index_xinfo",
];

/// What replacing a table takes.
enum Verdict {
    Create,
    Recreate,
    Empty { created: bool },
}

pub(super) fn check(
    connection: Option<&Connection>,
    source_id: Option<i64>,
    claim: &Claim,
) -> Result<()> {
    check_schema(&claim.schema)?;
    connection.map_or(Ok(()), |c| judge(c, source_id, claim).map(drop))
}

pub(super) fn apply(connection: &Connection, source_id: i64, setup: &Setup) -> Result<()> {
    match setup {
        Setup::Replace(claim) => replace(connection, source_id, claim),
        Setup::Extend(claim) => extend(connection, source_id, claim),
        Setup::Empty(table) if connection.table_exists(None, table.as_str())? => {
            empty(connection, table)?;
            catalog::set_current(connection, table, true)
        }
        Setup::Empty(table) | Setup::Abandon(table) => {
            catalog::set_current(connection, table, false)
        }
    }
}

fn replace(connection: &Connection, source_id: i64, claim: &Claim) -> Result<()> {
    let schema = &claim.schema;
    check_schema(schema)?;
    let verdict = judge(connection, Some(source_id), claim)?;
    // It may have gone with a table that the user renamed.
    connection.execute(&format!("DROP INDEX IF EXISTS {}", index_name(schema)), [])?;
    let created = match verdict {
        Verdict::Create => create(connection, schema).map(|()| true)?,
        Verdict::Recreate => recreate(connection, schema).map(|()| true)?,
        Verdict::Empty { created } => {
            empty(connection, &schema.name)?;
            if let Some(index) = create_index(schema) {
                connection.execute(&index, [])?;
            }
            created
        }
    };
    if catalog::owner(connection, &schema.name)?.is_some_and(|old| old.source_id != source_id) {
        // A new schema version makes the old owner's consumer look again, and find its table gone.
        connection.execute_batch("CREATE VIEW _tapline_new AS SELECT 1; DROP VIEW _tapline_new")?;
    }
    catalog::record(connection, source_id, claim, created)
}

fn extend(connection: &Connection, source_id: i64, claim: &Claim) -> Result<()> {
    let schema = &claim.schema;
    check_schema(schema)?;
    let existing = Existing::find(connection, &schema.name)?;
    let is_there = |name: &str| existing.as_ref().is_some_and(|t| t.has_column(name));
    for (_, column) in declared_columns(schema).filter(|(_, column)| !is_there(&column.name)) {
        let (table, column) = (quoted(&schema.name), column_definition(schema, column));
        connection.execute(&format!("ALTER TABLE {table} ADD COLUMN {column}"), [])?;
    }
    let created = catalog::owner(connection, &schema.name)?.is_some_and(|owner| owner.created);
    catalog::record(connection, source_id, claim, created)
}

fn judge(connection: &Connection, source_id: Option<i64>, claim: &Claim) -> Result<Verdict> {
    let (schema, name) = (&claim.schema, &claim.schema.name);
    let Some(existing) = Existing::find(connection, name)? else {
        return Ok(Verdict::Create);
    };
    if existing.kind != "table" {
        let message = format!("the target's {name:?} is not an ordinary table");
        return Err(Error::new(ErrorKind::Mismatch, message)
            .with_next_step("drop or rename it, or leave that table out with --tables"));
    }
    let owner = catalog::owner(connection, name)?;
    let occupied = match &owner {
        _ if claim.overwrite => None,
        Some(owner) if Some(owner.source_id) == source_id => None,
        Some(owner) => Some(format!("is filled from {}", owner.url)),
        None if existing.has_rows(connection)? => {
            Some("holds rows that tapline did not put there".to_owned())
        }
        None => None,
    };
    if let Some(occupied) = occupied {
        let message = format!("the target's table {name:?} {occupied}");
        return Err(Error::new(ErrorKind::Occupied, message).with_next_step(
            "pass --replace to overwrite its rows, or leave it out with --tables",
        ));
    }
    Ok(match (owner.filter(|o| o.created), existing.fit(schema)) {
        (Some(owner), Ok(_)) if owner.shape == schema.shape() && existing.name == *name => {
            Verdict::Empty { created: true }
        }
        (Some(_), _) => Verdict::Recreate,
        (None, Ok(_)) => Verdict::Empty { created: false },
        (None, Err(_)) if claim.overwrite => Verdict::Recreate,
        (None, Err(misfit)) => return Err(misfit),
    })
}

/// Refuses what no SQLite table can be.
fn check_schema(schema: &Schema) -> Result<()> {
    let name = schema.name.to_ascii_lowercase();
    let mut seen = HashSet::new();
    let mut columns = schema.columns.iter().map(|column| &column.name);
    let fault = if RESERVED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
    {
        "its name is reserved".to_owned()
    } else if !(1..=MAX_COLUMNS).contains(&declared_columns(schema).count()) {
        let columns = schema.columns.len();
        format!("it has {columns} columns, and SQLite allows 1 to {MAX_COLUMNS}")
    } else if let Some(twin) = columns.find(|name| !seen.insert(name.to_ascii_lowercase())) {
        format!("two of its columns are called {twin:?}, letter case aside")
    } else {
        return Ok(());
    };
    let message = format!("{:?} cannot be a SQLite table: {fault}", schema.name);
    Err(Error::new(ErrorKind::Mismatch, message).with_next_step("leave it out with --tables"))
}

fn create(connection: &Connection, schema: &Schema) -> Result<()> {
    for statement in create_table(schema) {
        connection.execute(&statement, [])?;
    }
    Ok(())
}

/// Keeps the user's indexes and triggers, as far as they fit the new columns.
fn recreate(connection: &Connection, schema: &Schema) -> Result<()> {
    let mut attached = connection.prepare(
        "SELECT name, sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE
         AND type IN ('index', 'trigger') AND sql NOT NULL AND name NOT GLOB '_tapline*'",
    )?;
    let attached = attached.query_map([&schema.name], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let attached: Vec<(String, String)> = attached.collect::<Result<_, _>>()?;
    connection.execute(&format!("DROP TABLE {}", quoted(&schema.name)), [])?;
    create(connection, schema)?;
    for (name, sql) in attached {
        match connection.execute(&sql, []) {
            Ok(_) => {}
            // Such as a full disk, which has ended the whole transaction.
            Err(error) if connection.is_autocommit() => return Err(error.into()),
            Err(error) => log::warn!("{name:?} no longer fits {:?}: {error}", schema.name),
        }
    }
    Ok(())
}

fn empty(connection: &Connection, table: &str) -> Result<()> {
    connection.execute(&format!("DELETE FROM {}", quoted(table)), [])?;
    Ok(())
}
