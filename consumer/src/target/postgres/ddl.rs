//! Makes and alters tables. Nothing here cascades.

use std::collections::BTreeSet;

use super::Postgres;
use super::binary::put;
use super::fault::Subject;
use super::parameter::Parameter;
use crate::connect::random_name;
use crate::decode::postgres::literal;
use crate::schema::form::Form;
use crate::schema::quoted;
use crate::target::Widened;
use crate::target::server::copy::list;
use crate::target::server::dialect::{Change, Definition, Layout, Place, Server};
use crate::{ErrorKind, Result, Schema, Value, cited};

/// The names of the indexes that tapline makes begin so.
pub(super) const KEY: &str = "_tapline_key_";
pub(super) const INDEX: &str = "_tapline_index_";

/// The definitions of the user's indexes that have a column, also within an expression.
const USERS_INDEXES: &str = "
    SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        JOIN pg_attribute ON attrelid = indrelid AND attname = $2
    WHERE indrelid = to_regclass($1) AND NOT starts_with(relname, '_tapline')
        AND (attnum = ANY (indkey) OR EXISTS (SELECT FROM pg_depend
            WHERE (classid, objid) = (c.tableoid, c.oid) AND (refobjid, refobjsubid) = (indrelid, attnum)))";

impl Postgres {
    pub(super) fn run(&mut self, sql: &str) -> Result<()> {
        self.pipe.execute(sql, &[]).map(drop)
    }

    /// Makes a table's schema, and its columns' types.
    pub(super) fn provide(&mut self, schema: &Schema) -> Result<bool> {
        let made = match &schema.namespace {
            Some(namespace) => self.provide_namespace(namespace)?,
            None => false,
        };
        Ok(self.provide_types(schema)? || made)
    }

    /// Returns whether it was missing.
    pub(super) fn provide_namespace(&mut self, name: &str) -> Result<bool> {
        let (name, find) = (quoted(name), "SELECT to_regnamespace($1)::text");
        if !self.pipe.query(find, &[&name])?[0][0].is_empty() {
            return Ok(false);
        }
        self.await_other_makers()?;
        self.run(&format!("CREATE SCHEMA IF NOT EXISTS {name}"))
            .map(|()| true)
    }

    /// Another connection may be making the same schema or type.
    pub(super) fn await_other_makers(&mut self) -> Result<()> {
        // Locking a table makes this session look at the catalog anew, as an advisory lock does not.
        self.run(&format!(
            "SELECT pg_advisory_xact_lock({}, 0); SELECT FROM pg_enum LIMIT 0",
            self.lock_class("types")
        ))
    }

    pub(super) fn create_table(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        let column = |(index, column): (usize, &Definition)| {
            // This saves the scan for NULL that a primary key would begin with.
            let required = layout.key.contains(&index) && !layout.nullable_key;
            let null = if required { " NOT NULL" } else { "" };
            format!("{} {}{null}", quoted(&column.name), column.type_name)
        };
        let columns: Vec<_> = layout.columns.iter().enumerate().map(column).collect();
        // Never UNLOGGED: a crash soon after such a table's making is undone can fail the recovery.
        self.run(&format!(
            "CREATE TABLE {} ({})",
            self.path(place),
            columns.join(", ")
        ))?;
        self.new_tables.push(place.clone());
        Ok(())
    }

    pub(super) fn build_indexes(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        let path = self.path(place);
        let names = |columns: &[usize]| {
            columns
                .iter()
                .map(|&c| layout.columns[c].name.clone())
                .collect::<Vec<_>>()
        };
        let (key, primary) = (names(&layout.key), !layout.nullable_key);
        let mut built = Vec::new();
        self.pipe.faults.reloaded = None;
        let mut has_spare = false;
        let mut has_key = key.is_empty();
        for index in self.indexes(place)? {
            let is_the_key = index.columns == key
                && (layout.only_grows || index.unique && index.primary == primary);
            has_key |= is_the_key;
            has_spare |= index.name.starts_with(INDEX);
            if is_the_key || !index.name.starts_with(KEY) {
                built.push(index.columns);
            } else if index.primary {
                let loosen = |name: &String| format!(", ALTER {} DROP NOT NULL", quoted(name));
                let loosen: String = index.columns.iter().map(loosen).collect();
                self.run(&format!(
                    "ALTER TABLE {path} DROP CONSTRAINT {}{loosen}",
                    quoted(&index.name)
                ))?;
            } else {
                self.drop_index(place, &index.name)?;
            }
        }
        if !has_key {
            let (name, columns) = (format!("{KEY}{}", random_name()), list::<Self>(&key));
            let built = self.run(&match primary {
                // A B-tree would take the server two fifths of its time.
                _ if layout.only_grows => format!(
                    "CREATE INDEX {name} ON {path} USING brin ({columns}) WITH (autosummarize)"
                ),
                true => format!("ALTER TABLE {path} ADD CONSTRAINT {name} PRIMARY KEY ({columns})"),
                false => format!("CREATE UNIQUE INDEX {name} ON {path} ({columns})"),
            });
            built.map_err(|error| error.at(format!("for the key ({columns})")))?;
        }
        built.push(key);
        for columns in layout.indexes.iter().map(|columns| names(columns)) {
            if !built.contains(&columns) {
                self.build_secondary(&path, &list::<Self>(&columns))?;
                built.push(columns);
            }
        }
        self.pipe.faults.reloaded = has_spare.then(|| place.clone());
        Ok(())
    }

    /// The rows matter more than an index, which a long value or its type may rule out.
    fn build_secondary(&mut self, path: &str, columns: &str) -> Result<()> {
        let create = format!(
            "CREATE INDEX {INDEX}{} ON {path} ({columns})",
            random_name()
        );
        match self.run(&format!(
            "SAVEPOINT _tapline_index; {create}; RELEASE _tapline_index"
        )) {
            Err(error) if error.kind() != ErrorKind::Unavailable => {
                log::warn!("the source's index on ({columns}) is left out: {error}");
                self.run("ROLLBACK TO _tapline_index; RELEASE _tapline_index")
            }
            done => done,
        }
    }

    pub(super) fn drop_index(&mut self, table: &Place, name: &str) -> Result<()> {
        let index = Place {
            name: name.to_owned(),
            ..table.clone()
        };
        self.run(&format!("DROP INDEX {}", self.path(&index)))
    }

    /// Drops those of tapline's secondary indexes for which a value may have been too long.
    pub(super) fn drop_overflowed_indexes(&mut self) -> Result<Vec<Widened>> {
        let Some(place) = self.pipe.faults.overflowed.take() else {
            return Ok(Vec::new());
        };
        let unbounded =
            "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass($1) AND attlen < 0";
        let unbounded = self.pipe.query(unbounded, &[&self.path(&place)])?.concat();
        let mut dropped = Vec::new();
        for index in self.indexes(&place)? {
            if index.name.starts_with(INDEX)
                && index.columns.iter().any(|name| unbounded.contains(name))
            {
                self.drop_index(&place, &index.name)?;
                dropped.push(Widened {
                    table: place.full_name(),
                    column: index.columns.join(", "),
                    from: "an indexed column".to_owned(),
                    to: "one without that index, for which a value is too long".to_owned(),
                    needs_reload: false,
                });
            }
        }
        Ok(dropped)
    }

    pub(super) fn alter_table(&mut self, place: &Place, change: &Change<'_>) -> Result<()> {
        let path = self.path(place);
        let mut lost = Vec::new();
        for column in &change.drop {
            lost.extend(self.pipe.query(USERS_INDEXES, &[&path, column])?.concat());
        }
        let mut steps: Vec<_> = change
            .drop
            .iter()
            .map(|name| format!("DROP {}", quoted(name)))
            .collect();
        let renames = || change.rename.iter().zip(0..);
        steps.extend(
            renames().map(|((old, _), n)| format!("RENAME {} TO _tapline_moving_{n}", quoted(old))),
        );
        steps.extend(
            renames().map(|((_, new), n)| format!("RENAME _tapline_moving_{n} TO {}", quoted(new))),
        );
        for (
            from,
            Definition {
                name,
                type_name,
                form,
            },
        ) in &change.retype
        {
            let name = quoted(name);
            let old = match from {
                None => "NULL".to_owned(),
                Some(Form::Boolean) => format!("{name}::integer"),
                Some(_) => name.clone(),
            };
            let new = match form {
                Form::Bytes { .. } => format!("convert_to({old}::text, 'UTF8')"),
                _ => format!("{old}::{type_name}"),
            };
            if *form == Form::Postgres {
                // A sequence that `advance` gave it may not suit the new type.
                steps.push(format!("ALTER {name} DROP DEFAULT"));
            }
            steps.push(format!("ALTER {name} TYPE {type_name} USING {new}"));
        }
        for (column, value) in &change.add {
            let (name, value) = (quoted(&column.name), self.constant(column, *value)?);
            // The rows that are there keep a default that is dropped, and are not rewritten.
            steps.push(format!("ADD {name} {} DEFAULT {value}", column.type_name));
            steps.push(format!("ALTER {name} DROP DEFAULT"));
        }
        for step in steps {
            let altered = self.run(&format!("ALTER TABLE {path} {step}"));
            altered
                .map_err(|error| error.at(format!("in altering {}", cited(&place.full_name()))))?;
        }
        for index in BTreeSet::from_iter(lost) {
            log::warn!("an index of yours goes with a column that the source has dropped: {index}");
        }
        for (column, value) in &change.assign {
            let rows = self.own_rows(place)?;
            let (name, value) = (quoted(&column.name), self.constant(column, *value)?);
            let differs = format!(
                "{name}::text IS DISTINCT FROM ({value}::{})::text",
                column.type_name
            );
            self.run(&format!(
                "UPDATE {rows} SET {name} = {value} WHERE {differs}"
            ))?;
        }
        Ok(())
    }

    /// DDL takes no parameters, so the server is asked to quote the value.
    fn constant(&mut self, column: &Definition, value: Value<'_>) -> Result<String> {
        match (value, column.form) {
            (Value::Null | Value::Unchanged, _) => Ok("NULL".to_owned()),
            (Value::Text(text), Form::Postgres) => Ok(literal(&String::from_utf8_lossy(text))),
            _ => {
                let mut bytes = Vec::new();
                put(&mut bytes, column.form, value);
                let quote = format!("SELECT format('%L', $1::{})", column.type_name);
                let quote = self.pipe.prepare(&quote, &Subject::Other)?;
                let value = Parameter::Binary(bytes.split_off(size_of::<i32>()));
                Ok(self
                    .pipe
                    .query_prepared(&quote, &[value])?
                    .concat()
                    .concat())
            }
        }
    }
}
