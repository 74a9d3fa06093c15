//! A table as it is in the target, and whether a schema's rows fit into it.

use std::collections::HashMap;

use rusqlite::Connection;

use super::create::{declared_columns, declared_type};
use super::values::{Affinity, Guard};
use crate::schema::quoted;
use crate::target::refusal::unfit;
use crate::{ColumnType, Error, Result, Schema, Storage, cited};

const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

pub(super) struct Existing {
    /// Its name, in its own letter case.
    pub name: String,
    /// `table`, `view`, `virtual` or `shadow`.
    pub kind: String,
    without_rowid: bool,
    /// By name, in lower case.
    columns: HashMap<String, ExistingColumn>,
    /// The column that is the rowid, in lower case.
    rowid_alias: Option<String>,
    /// Each unique index over plain columns, as their collations by their names in lower case.
    unique: Vec<HashMap<String, String>>,
}

struct ExistingColumn {
    affinity: Affinity,
    generated: bool,
}

/// How a schema's rows are written into a table.
pub(super) struct Fit {
    /// For each column, what must be checked of its values.
    pub guards: Vec<Guard>,
    /// For each key column, how the table's index compares it. Empty where the key is the rowid.
    pub collations: Vec<String>,
    /// A name under which the table's rowid can be reached, for a schema without a key.
    pub rowid: Option<&'static str>,
}

impl Existing {
    pub fn find(connection: &Connection, name: &str) -> Result<Option<Self>> {
        let mut list = connection.prepare_cached(
            "SELECT name, type, wr, strict FROM pragma_table_list(?1) WHERE schema = 'main'",
        )?;
        let mut rows = list.query([name])?;
        let Some(row) = rows.next()? else {
            return Ok(None);
        };
        let mut table = Self {
            name: row.get(0)?,
            kind: row.get(1)?,
            without_rowid: row.get(2)?,
            columns: HashMap::new(),
            rowid_alias: None,
            unique: Vec::new(),
        };
        if table.kind == "table" {
            table.read_columns(connection, row.get(3)?)?;
            table.read_indexes(connection)?;
        }
        Ok(Some(table))
    }

    fn read_columns(&mut self, connection: &Connection, strict: bool) -> Result<()> {
        let mut columns = connection
            .prepare_cached("SELECT lower(name), type, hidden, pk FROM pragma_table_xinfo(?1)")?;
        let mut rows = columns.query([&self.name])?;
        while let Some(row) = rows.next()? {
            let (name, declared): (String, String) = (row.get(0)?, row.get(1)?);
            // Taken back if the key turns out to have an index.
            if row.get(3)? {
                self.rowid_alias = Some(name.clone());
            }
            let column = ExistingColumn {
                affinity: match strict && declared == "ANY" {
                    true => Affinity::None,
                    false => Affinity::of(&declared),
                },
                generated: row.get(2)?,
            };
            self.columns.insert(name, column);
        }
        Ok(())
    }

    fn read_indexes(&mut self, connection: &Connection) -> Result<()> {
        let mut indexes = connection.prepare_cached(
            "SELECT name, origin = 'pk' FROM pragma_index_list(?1) WHERE \"unique\" AND NOT partial",
        )?;
        let mut columns = connection
            .prepare_cached("SELECT lower(name), coll FROM pragma_index_xinfo(?1) WHERE key")?;
        let mut rows = indexes.query([&self.name])?;
        while let Some(row) = rows.next()? {
            if row.get(1)? {
                self.rowid_alias = None;
            }
            // An expression has no name.
            let named = columns.query_map([row.get::<_, String>(0)?], |column| {
                Ok(column
                    .get::<_, Option<String>>(0)?
                    .zip(Some(column.get(1)?)))
            })?;
            let named: Option<_> = named.collect::<Result<_, _>>()?;
            self.unique.extend(named);
        }
        Ok(())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.contains_key(&name.to_ascii_lowercase())
    }

    pub fn computes(&self, column: &str) -> bool {
        let found = self.columns.get(&column.to_ascii_lowercase());
        found.is_some_and(|found| found.generated)
    }

    /// The schema's columns that the table does not compute itself, unless that is all of them.
    pub fn written_columns(&self, schema: &Schema) -> Option<Vec<usize>> {
        let is_written = |&index: &usize| !self.computes(&schema.columns[index].name);
        let written: Vec<usize> = (0..schema.columns.len()).filter(is_written).collect();
        (written.len() < schema.columns.len()).then_some(written)
    }

    pub fn has_rows(&self, connection: &Connection) -> Result<bool> {
        let any = format!("SELECT 1 FROM {}", quoted(&self.name));
        Ok(connection.prepare(&any)?.exists([])?)
    }

    pub fn fit(&self, schema: &Schema) -> Result<Fit> {
        let mut guards = vec![Guard::Rowid; schema.columns.len()];
        for (index, column) in declared_columns(schema) {
            let name = column.name.to_ascii_lowercase();
            let found = match self.columns.get(&name) {
                Some(found) if !found.generated || !schema.key.contains(&index) => found,
                Some(_) => {
                    return Err(self.misfit(format!("computes {} itself", cited(&column.name))));
                }
                None => return Err(self.misfit(format!("has no column {}", cited(&column.name)))),
            };
            let is_known =
                schema.hints.sqlite.is_some() || !matches!(column.kind, ColumnType::Declared(_));
            if self.rowid_alias != Some(name) {
                let harmless = found.affinity == Affinity::of(declared_type(schema, column));
                guards[index] = match is_known && harmless {
                    true => Guard::Affinity(Affinity::None),
                    false => Guard::Affinity(found.affinity),
                };
            }
        }
        let mut fit = Fit {
            guards,
            collations: Vec::new(),
            rowid: None,
        };
        let first = schema.key.first().map(|&key| &schema.columns[key].name);
        match (first, schema.hints.sqlite) {
            (None, _) => {
                fit.rowid = ROWID_NAMES.into_iter().find(|name| !self.has_column(name));
                if self.without_rowid || fit.rowid.is_none() {
                    return Err(self.misfit("has no rowid, which rows without a key need".into()));
                }
            }
            (Some(rowid), Some(Storage::HiddenRowid)) => {
                if self.without_rowid || self.rowid_alias.is_some() || self.has_column(rowid) {
                    return Err(self.misfit("cannot keep the source's rowids".into()));
                }
            }
            _ if matches!(schema.key[..], [key] if fit.guards[key] == Guard::Rowid) => {}
            _ => fit.collations = self.key_collations(schema)?,
        }
        Ok(fit)
    }

    /// Finds a unique index on the key that tells apart all keys that the source does.
    fn key_collations(&self, schema: &Schema) -> Result<Vec<String>> {
        let collations = |index: &HashMap<String, String>| {
            let collations = schema.key.iter().map(|&key| {
                let column = &schema.columns[key];
                let found = index.get(&column.name.to_ascii_lowercase())?;
                let is_found = |name: &str| name.eq_ignore_ascii_case(found);
                (is_found("BINARY") || column.collation.as_deref().is_some_and(is_found))
                    .then(|| found.clone())
            });
            collations.collect::<Option<Vec<_>>>()
        };
        let indexes = self.unique.iter();
        let mut same_size = indexes.filter(|index| index.len() == schema.key.len());
        same_size.find_map(collations).ok_or_else(|| {
            let key = super::create::names(schema, &schema.key);
            self.misfit(format!(
                "has no primary key or unique index on ({key}) that compares as the source's does"
            ))
        })
    }

    fn misfit(&self, fault: String) -> Error {
        unfit(&self.name, fault)
    }
}
