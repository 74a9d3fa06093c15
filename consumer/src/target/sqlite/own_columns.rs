//! The columns that a user has added to a replicated table. Their values outlast a reload.

use rusqlite::Connection;

use super::catalog::Owner;
use super::existing::Existing;
use super::values::bind;
use crate::schema::form::stored_in_sqlite;
use crate::schema::quoted;
use crate::target::Claim;
use crate::{Column, Error, ErrorKind, Result, Storage, cited};

const KEPT: &str = "temp._tapline_kept";

/// The user's columns of a table that is about to be emptied or made anew.
pub(super) struct OwnColumns {
    table: String,
    /// The quoted name of each, and what follows that in its definition.
    columns: Vec<(String, String)>,
    /// The quoted columns by which their values have been set aside, if there are any.
    key: Vec<String>,
}

impl OwnColumns {
    pub fn set_aside(connection: &Connection, claim: &Claim, owner: Option<Owner>) -> Result<Self> {
        let (schema, table) = (&claim.schema, quoted(&claim.schema.name));
        let mut own = Self {
            table: table.clone(),
            columns: Vec::new(),
            key: Vec::new(),
        };
        // Without an owner it is empty, or the operator has given its rows up.

        let Some(old) = owner.and_then(|owner| owner.shape.parts()) else {
            return Ok(own);
        };
        let was_fed = |name: &str| {
            old.columns
                .iter()
                .any(|c| c.name.eq_ignore_ascii_case(name))
        };
        let mut all = connection.prepare_cached(
            "SELECT name, type, dflt_value FROM pragma_table_xinfo(?1) WHERE NOT hidden",
        )?;
        let (mut rows, mut in_use) = (all.query([&schema.name])?, Vec::new());
        while let Some(row) = rows.next()? {
            let (name, kind, default): (String, String, Option<String>) = row.try_into()?;
            let mut columns = schema.columns.iter();
            match columns.find(|column| column.name.eq_ignore_ascii_case(&name)) {
                _ if was_fed(&name) => {}
                Some(_) if old.has_former(&name) => {}
                Some(column) => refuse_taken(connection, claim, column)?,
                None => {
                    let kind = if kind.is_empty() { kind } else { quoted(&kind) };
                    let default = default.as_deref().map(default_clause);
                    own.columns
                        .push((quoted(&name), kind + &default.unwrap_or_default()));
                    in_use.push(format!("{} NOT NULL", quoted(&name)));
                }
            }
        }
        let any = format!("SELECT 1 FROM {table} WHERE {}", in_use.join(" OR "));
        if in_use.is_empty() || !connection.prepare(&any)?.exists([])? {
            return Ok(own);
        }
        // A source's rowids need not outlast what calls for a reload.
        let key = match schema.hints.sqlite {
            Some(Storage::HiddenRowid) => &schema.hints.declared_key,
            _ => &schema.key,
        };
        let key = key.iter().map(|&column| &schema.columns[column].name);
        if key.len() == 0 || !key.clone().all(|name| was_fed(name)) {
            let fault = "has values in columns of your own, and no key ties them to the new rows";
            return refuse(claim, fault).map(|()| own);
        }
        own.key = key.map(|name| quoted(name)).collect();
        let (key, names) = (own.key.join(", "), own.names().join(", "));
        connection.execute_batch(&format!(
            "CREATE TABLE {KEPT} AS SELECT {key}, {names} FROM {table}"
        ))?;
        Ok(own)
    }

    /// Gives a table that was made anew the columns again.
    pub fn add(&self, connection: &Connection) -> Result<()> {
        for (name, definition) in &self.columns {
            let add = format!("ALTER TABLE {} ADD COLUMN {name} {definition}", self.table);
            connection.execute(&add, [])?;
        }
        Ok(())
    }

    /// Gives the new rows the values of the old ones with their key.
    pub fn put_back(self, connection: &Connection) -> Result<()> {
        if self.key.is_empty() {
            return Ok(());
        }
        let set = self
            .names()
            .into_iter()
            .map(|name| format!("{name} = kept.{name}"));
        let same = self
            .key
            .iter()
            .map(|name| format!("fed.{name} IS kept.{name}"));
        Ok(connection.execute_batch(&format!(
            "UPDATE OR FAIL {} AS fed SET {} FROM {KEPT} AS kept WHERE {}; DROP TABLE {KEPT}",
            self.table,
            set.collect::<Vec<_>>().join(", "),
            same.collect::<Vec<_>>().join(" AND "),
        ))?)
    }

    fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|(name, _)| name.as_str()).collect()
    }
}

/// The catalog leaves out the parentheses of an expression. A name stands for text only without.
fn default_clause(sql: &str) -> String {
    let is_word = sql.chars().all(|c| c.is_alphanumeric() || c == '_');
    match is_word || sql.starts_with(['"', '[', '`']) {
        true => format!(" DEFAULT {sql}"),
        false => format!(" DEFAULT ({sql})"),
    }
}

/// Refuses to fill a column of the user's that holds anything but NULL and the source's default.
pub(super) fn refuse_taken(connection: &Connection, claim: &Claim, column: &Column) -> Result<()> {
    let (table, name) = (quoted(&claim.schema.name), quoted(&column.name));
    let existing = Existing::find(connection, &claim.schema.name)?;
    if existing.is_some_and(|table| table.computes(&column.name)) {
        return Ok(());
    }
    let any = format!("SELECT 1 FROM {table} WHERE {name} NOT NULL AND {name} IS NOT ?1");
    let mut any = connection.prepare(&any)?;
    bind(
        &mut any,
        1,
        stored_in_sqlite(column.default, &mut String::new()),
    )?;
    if any.raw_query().next()?.is_none() {
        return Ok(());
    }
    let name = &column.name;
    refuse(
        claim,
        &format!(
            "has values of your own in {}, which is now a column of the source's",
            cited(name)
        ),
    )
}

fn refuse(claim: &Claim, fault: &str) -> Result<()> {
    if claim.overwrite {
        return Ok(());
    }
    let message = format!("the target's table {} {fault}", cited(&claim.schema.name));
    Err(Error::new(ErrorKind::Occupied, message)
        .with_next_step("move those values elsewhere, or pass --replace to give them up"))
}
