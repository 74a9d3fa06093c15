//! Takes tables into use: creates, empties and alters them, and spares those of other people.

use std::collections::HashSet;

use rusqlite::Connection;

use super::catalog::{self, Owner};
use super::create::{bare_table, column_definition, create_index, declared_columns};
use super::create::{index_name, secondary_indexes};
use super::existing::Existing;
use super::own_columns::{OwnColumns, refuse_taken};
use super::values::bind;
use crate::derived::refusal_to_empty;
use crate::schema::form::stored_in_sqlite;
use crate::schema::quoted;
use crate::target::refusal::{
    cannot_go_on_with, check_may_create, check_users_rows, not_ordinary, occupied,
};
use crate::target::{Alteration, Claim, Setup};
use crate::{Create, Error, ErrorKind, Result, Schema, Storage, Value, cited};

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
    Empty {
        created: bool,
    },
    /// It is the user's, and keeps its rows.
    Adopt,
}

pub(super) fn check(
    connection: Option<&Connection>,
    source_id: Option<i64>,
    claim: &Claim,
) -> Result<()> {
    check_schema(&claim.schema)?;
    match connection {
        Some(connection) => {
            let owner = catalog::owner(connection, &claim.schema.name)?;
            judge(connection, source_id, claim, owner.as_ref()).map(drop)
        }
        None => check_may_create(&claim.schema),
    }
}

pub(super) fn apply(connection: &Connection, source_id: i64, setup: &Setup) -> Result<()> {
    match setup {
        Setup::Replace(claim) => replace(connection, source_id, claim, |_| Ok(())),
        Setup::Alter(claim, _)
            if claim.schema.hints.changes_only
                && catalog::owner(connection, &claim.schema.name)?.is_none() =>
        {
            replace(connection, source_id, claim, |_| Ok(()))
        }
        Setup::Alter(claim, alterations) => alter(connection, source_id, claim, alterations),
        Setup::Relabel(held) => catalog::relabel(connection, held),
        Setup::Stand(stand) => catalog::stand(connection, source_id, stand),
        Setup::Empty(table) if connection.table_exists(None, table.as_str())? => {
            empty(connection, table)?;
            catalog::set_current(connection, table, true)
        }
        Setup::Empty(table) | Setup::Abandon(table) => {
            catalog::set_current(connection, table, false)
        }
    }
}

/// Empties or makes a table, has it filled, and makes it current. `fill` is told whether tapline
/// made it, now or earlier.
pub(super) fn replace(
    connection: &Connection,
    source_id: i64,
    claim: &Claim,
    fill: impl FnOnce(bool) -> Result<()>,
) -> Result<()> {
    let schema = &claim.schema;
    check_schema(schema)?;
    let owner = catalog::owner(connection, &schema.name)?;
    let verdict = judge(connection, Some(source_id), claim, owner.as_ref())?;
    if matches!(verdict, Verdict::Adopt) {
        return finish(connection, source_id, claim, false, false);
    }
    if claim.keeps_rows()
        && let Some(existing) = Existing::find(connection, &schema.name)?
        && existing.has_rows(connection)?
    {
        return Err(cannot_go_on_with(&schema.name));
    }
    let own_columns = OwnColumns::set_aside(connection, claim, owner)?;
    drop_key_index(connection, schema)?;
    match verdict {
        Verdict::Create => connection.execute_batch(&bare_table(schema))?,
        Verdict::Recreate => recreate(connection, schema, &own_columns)?,
        Verdict::Empty { .. } | Verdict::Adopt => empty(connection, &schema.name)?,
    }
    let created = !matches!(verdict, Verdict::Empty { created: false });
    fill(created)?;
    own_columns.put_back(connection)?;
    let is_new = !matches!(verdict, Verdict::Empty { .. });
    finish(connection, source_id, claim, created, is_new)
}

/// Builds a table's indexes, and makes it current.
pub(super) fn finish(
    connection: &Connection,
    source_id: i64,
    claim: &Claim,
    created: bool,
    is_new: bool,
) -> Result<()> {
    let schema = &claim.schema;
    drop_key_index(connection, schema)?;
    let secondary = secondary_indexes(schema).filter(|_| is_new);
    for index in create_index(schema).into_iter().chain(secondary) {
        connection.execute(&index, [])?;
    }
    if catalog::has_rival(connection, source_id, &schema.name)? {
        // A new schema version makes the old owner's consumer look again, and find its table gone.
        connection.execute_batch("CREATE VIEW _tapline_new AS SELECT 1; DROP VIEW _tapline_new")?;
    }
    catalog::record(connection, source_id, claim, created)
}

/// It may also have gone with a table that the user renamed.
fn drop_key_index(connection: &Connection, schema: &Schema) -> Result<()> {
    connection.execute(&format!("DROP INDEX IF EXISTS {}", index_name(schema)), [])?;
    Ok(())
}

fn alter(
    connection: &Connection,
    source_id: i64,
    claim: &Claim,
    alterations: &[Alteration],
) -> Result<()> {
    let (schema, table) = (&claim.schema, quoted(&claim.schema.name));
    check_schema(schema)?;
    let created = catalog::owner(connection, &schema.name)?.is_some_and(|owner| owner.created);
    let mut has_lost_key_index = false;
    for alteration in alterations {
        let existing = Existing::find(connection, &schema.name)?;
        let is_there = |name: &str| existing.as_ref().is_some_and(|t| t.has_column(name));
        let step = match alteration {
            Alteration::Add(index) => {
                let column = &schema.columns[*index];
                if existing.as_ref().is_some_and(|t| t.computes(&column.name)) {
                    continue;
                }
                if matches!(column.default, Value::Real(number) if number.is_nan()) {
                    let message = format!(
                        "the new column {} of {} is NaN in its old rows, which SQLite would store as NULL",
                        cited(&column.name),
                        cited(&schema.name)
                    );
                    return Err(Error::new(ErrorKind::RowRejected, message).with_next_step(
                        "leave that column out with `exclude`, or its table with --tables",
                    ));
                }
                // The user has added it, so its values are not known to be the default.
                if is_there(&column.name) {
                    refuse_taken(connection, claim, column)?;
                    let mut text = String::new();
                    let reset = format!("UPDATE {table} SET {} = ?1", quoted(&column.name));
                    let mut reset = connection.prepare(&reset)?;
                    bind(&mut reset, 1, stored_in_sqlite(column.default, &mut text))?;
                    reset.raw_execute()?;
                    continue;
                }
                format!("ADD COLUMN {}", column_definition(schema, column))
            }
            Alteration::Rename { from, to } => {
                format!("RENAME COLUMN {} TO {}", quoted(from), quoted(to))
            }
            Alteration::Drop(name) => {
                drop_indexes_on(connection, &schema.name, name)?;
                has_lost_key_index = true;
                format!("DROP COLUMN {}", quoted(name))
            }
        };
        let altered = connection.execute(&format!("ALTER TABLE {table} {step}"), []);
        altered.map_err(|error| obstructed(&schema.name, error))?;
    }
    match has_lost_key_index {
        true => finish(connection, source_id, claim, created, false),
        false => catalog::record(connection, source_id, claim, created),
    }
}

/// SQLite drops no column that an index has.
fn drop_indexes_on(connection: &Connection, table: &str, column: &str) -> Result<()> {
    let mut indexes = connection.prepare(
        "SELECT list.name FROM pragma_index_list(?1) AS list, pragma_index_xinfo(list.name) AS part
         WHERE list.origin = 'c' AND part.key AND part.name = ?2 COLLATE NOCASE",
    )?;
    let indexes = indexes.query_map([table, column], |row| row.get(0))?;
    for index in indexes.collect::<Result<Vec<String>, _>>()? {
        if !index.starts_with("_tapline") {
            log::warn!(
                "{} no longer fits {}, and is dropped with {}",
                cited(&index),
                cited(table),
                cited(column)
            );
        }
        connection.execute(&format!("DROP INDEX IF EXISTS {}", quoted(&index)), [])?;
    }
    Ok(())
}

/// SQLite's message names the view, index or trigger that is in the way.
fn obstructed(table: &str, error: rusqlite::Error) -> Error {
    if error.sqlite_error_code() != Some(rusqlite::ErrorCode::Unknown) {
        return error.into();
    }
    let message = format!(
        "cannot alter the target's table {} as the source did: {error}",
        cited(table)
    );
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("change or drop what is in the way, then run this again")
}

fn judge(
    connection: &Connection,
    source_id: Option<i64>,
    claim: &Claim,
    owner: Option<&Owner>,
) -> Result<Verdict> {
    let (schema, name) = (&claim.schema, &claim.schema.name);
    let Some(existing) = Existing::find(connection, name)? else {
        return check_may_create(schema).map(|()| Verdict::Create);
    };
    if existing.kind != "table" {
        return Err(not_ordinary(name));
    }

    if let Some(refusal) = refusal_to_empty(schema, owner.map(|it| &it.shape))
        && existing.has_rows(connection)?
    {
        return Err(refusal);
    }
    match owner {
        _ if claim.overwrite => {}
        Some(owner) if Some(owner.source_id) == source_id => {}
        Some(owner) => return Err(occupied(name, Some(&owner.url))),
        None => {
            let needs_rowids = schema.hints.sqlite == Some(Storage::HiddenRowid);
            check_users_rows(claim, needs_rowids, || existing.has_rows(connection))?;
        }
    }
    Ok(match (owner.filter(|o| o.created), existing.fit(schema)) {
        (Some(owner), Ok(_)) if owner.shape == schema.shape() && existing.name == *name => {
            Verdict::Empty { created: true }
        }
        (Some(_), _) => Verdict::Recreate,
        (None, _) if claim.overwrite && schema.hints.create == Create::Replace => Verdict::Recreate,
        (None, Ok(_)) if claim.adopts() => Verdict::Adopt,
        (None, Ok(_)) => Verdict::Empty { created: false },
        (None, Err(_)) if claim.overwrite && schema.hints.create != Create::Never => {
            Verdict::Recreate
        }
        (None, Err(misfit)) => return Err(misfit),
    })
}

/// Refuses what no SQLite table can be.
fn check_schema(schema: &Schema) -> Result<()> {
    let name = schema.name.to_ascii_lowercase();
    let mut seen = HashSet::new();
    let mut columns = schema.columns.iter().map(|column| &column.name);
    let fault = if !matches!(schema.hints.role, crate::Role::State { .. })
        && RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    {
        "its name is reserved".to_owned()
    } else if !(1..=MAX_COLUMNS).contains(&declared_columns(schema).count()) {
        let columns = schema.columns.len();
        format!("it has {columns} columns, and SQLite allows 1 to {MAX_COLUMNS}")
    } else if let Some(twin) = columns.find(|name| !seen.insert(name.to_ascii_lowercase())) {
        format!(
            "two of its columns are called {}, letter case aside",
            cited(twin)
        )
    } else {
        return Ok(());
    };
    let message = format!("{} cannot be a SQLite table: {fault}", cited(&schema.name));
    Err(Error::new(ErrorKind::Mismatch, message).with_next_step("leave it out with --tables"))
}

/// Keeps the user's columns, and their indexes and triggers as far as they fit the new columns.
fn recreate(connection: &Connection, schema: &Schema, own_columns: &OwnColumns) -> Result<()> {
    let mut attached = connection.prepare(
        "SELECT name, sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE
         AND type IN ('index', 'trigger') AND sql NOT NULL AND name NOT GLOB '_tapline*'",
    )?;
    let attached = attached.query_map([&schema.name], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let attached: Vec<(String, String)> = attached.collect::<Result<_, _>>()?;
    connection.execute(&format!("DROP TABLE {}", quoted(&schema.name)), [])?;
    connection.execute_batch(&bare_table(schema))?;
    own_columns.add(connection)?;
    for (name, sql) in attached {
        match connection.execute(&sql, []) {
            Ok(_) => {}
            // Such as a full disk, which has ended the whole transaction.
            Err(error) if connection.is_autocommit() => return Err(error.into()),
            Err(error) => log::warn!(
                "{} no longer fits {}: {error}",
                cited(&name),
                cited(&schema.name)
            ),
        }
    }
    Ok(())
}

fn empty(connection: &Connection, table: &str) -> Result<()> {
    connection.execute(&format!("DELETE FROM {}", quoted(table)), [])?;
    Ok(())
}
