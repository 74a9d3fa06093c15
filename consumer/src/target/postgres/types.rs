//! Gives the target the types that a PostgreSQL source's columns have.
//!
//! A send form says nothing of its type, so one that only shares its name must not be trusted.

use super::Postgres;
use crate::connect::random_name;
use crate::decode::postgres::{PostgresType, TypeKind, literal};
use crate::schema::quoted;
use crate::target::Widened;
use crate::{ColumnType, Error, ErrorKind, Result, Schema, cited};

/// The comment on a type that tapline has made, and may therefore replace.
const MADE: &str = "made by tapline";

/// The kind of a type, what it is made of as JSON, its comment, and its multirange.
const DESCRIBE: &str = "
    SELECT typtype::text, array_to_json(CASE typtype
            WHEN 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid)
            WHEN 'd' THEN ARRAY[format_type(typbasetype, typtypmod)]
            WHEN 'r' THEN array_remove(ARRAY[format_type(rngsubtype, NULL),
                (SELECT 'collation = ' || rngcollation::regcollation FROM pg_type
                    WHERE oid = rngsubtype AND typcollation <> rngcollation),
                (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname)
                    FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault)], NULL)
            ELSE ARRAY(SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
        END)::text,
        obj_description(t.oid, 'pg_type'), rngmultitypid::regtype::text
    FROM pg_type t LEFT JOIN pg_range ON rngtypid = t.oid WHERE t.oid = to_regtype($1)";

/// An enum that lacks labels. A transaction cannot use those that it adds.
pub(super) struct Lack {
    table: String,
    column: String,
    kind: PostgresType,
}

/// A type as the target has it.
struct Found {
    code: String,
    parts: Vec<String>,
    is_made: bool,
    multirange: String,
}

impl Found {
    /// Whether it reads the send forms of a source's type as the source does.
    fn fits(&self, kind: &PostgresType) -> bool {
        let (code, parts) = match &kind.kind {
            TypeKind::Enum(_) => return self.code == "e",
            TypeKind::Domain(of) => ("d", vec![&of.sql]),
            TypeKind::Range { of, order, .. } => {
                ("r", [&of.sql].into_iter().chain(order).collect())
            }
            TypeKind::Composite(fields) => ("c", fields.iter().map(|(_, of)| &of.sql).collect()),
            _ => ("b", Vec::new()),
        };
        self.code == code && self.parts.iter().eq(parts)
    }
}

/// Each column's name, with each of the types that it needs.
fn needs(schema: &Schema) -> impl Iterator<Item = (&String, &PostgresType)> {
    schema.columns.iter().flat_map(|column| {
        let needed = match &column.kind {
            ColumnType::Postgres(kind) => kind.prerequisites(),
            _ => Vec::new(),
        };
        needed.into_iter().map(|kind| (&column.name, kind))
    })
}

impl Postgres {
    /// Makes the types that are missing or have changed. `false`: there were none.
    pub(super) fn provide_types(&mut self, schema: &Schema) -> Result<bool> {
        let mut made = false;
        for (_, kind) in needs(schema) {
            if !self.find_type(kind)?.is_some_and(|found| found.fits(kind)) {
                self.await_other_makers()?;
                self.make_type(kind, &schema.name)?;
                made = true;
            }
        }
        self.check_labels(schema).map(|()| made)
    }

    /// Fails with [`ErrorKind::Narrow`] if [`Self::add_labels`] has work to do.
    pub(super) fn check_labels(&mut self, schema: &Schema) -> Result<()> {
        self.lacks.clear();
        for (column, kind) in needs(schema) {
            if let TypeKind::Enum(labels) = &kind.kind
                && let Some(found) = self.find_type(kind)?
                && labels.iter().any(|label| !found.parts.contains(label))
                && self.lacks.iter().all(|lack| lack.kind.oid != kind.oid)
            {
                self.lacks.push(Lack {
                    table: schema.name.clone(),
                    column: column.clone(),
                    kind: kind.clone(),
                });
            }
        }
        match self.lacks.first() {
            Some(Lack { kind, .. }) => {
                let message = format!("the target's type {} lacks a label", kind.sql);
                Err(Error::new(ErrorKind::Narrow, message))
            }
            None => Ok(()),
        }
    }

    pub(super) fn add_labels(&mut self) -> Result<Vec<Widened>> {
        let mut widened = Vec::new();
        for Lack {
            table,
            column,
            kind,
        } in std::mem::take(&mut self.lacks)
        {
            let TypeKind::Enum(labels) = &kind.kind else {
                continue;
            };
            // From the last on, so that each can be put before its successor.
            let (name, mut place) = (kind.qualified_name(), String::new());
            for label in labels.iter().rev().map(|label| literal(label)) {
                self.run(&format!(
                    "ALTER TYPE {name} ADD VALUE IF NOT EXISTS {label} {place}"
                ))?;
                place = format!("BEFORE {label}");
            }
            widened.push(Widened {
                table,
                column,
                to: format!("{} with the source's new labels", kind.sql),
                from: kind.sql,
                needs_reload: false,
            });
        }
        Ok(widened)
    }

    /// A type that has changed is not altered, since other tables may still hold its old values.
    /// It gives up its name, and each of them gets the new type when it is reloaded.
    fn make_type(&mut self, kind: &PostgresType, table: &str) -> Result<()> {
        let name = kind.qualified_name();
        let Some(create) = kind.create_statement() else {
            let message = format!(
                "the target lacks the type {name}, which {} uses",
                cited(table)
            );
            return Err(Error::new(ErrorKind::Mismatch, message).with_next_step(
                "run CREATE EXTENSION there for its extension, in the same schema as at the source",
            ));
        };
        match self.find_type(kind)? {
            Some(found) if found.fits(kind) => return Ok(()),
            Some(found) if found.is_made => {
                for old in [&found.multirange, &name]
                    .into_iter()
                    .filter(|it| !it.is_empty())
                {
                    let former = quoted(&format!("_tapline_former_{}", random_name()));
                    self.run(&format!("ALTER TYPE {old} RENAME TO {former}"))?;
                }
            }
            Some(_) => {
                let message = format!(
                    "the target's type {name} is not the one that {} uses",
                    cited(table)
                );
                return Err(Error::new(ErrorKind::Mismatch, message)
                    .with_next_step(format!("alter it there to match: {create}")));
            }
            None => drop(self.provide_namespace(&kind.namespace)?),
        }
        self.run(&format!("{create}; COMMENT ON TYPE {name} IS '{MADE}'"))
    }

    fn find_type(&mut self, kind: &PostgresType) -> Result<Option<Found>> {
        let row = self.pipe.query(DESCRIBE, &[&kind.qualified_name()])?.pop();
        Ok(row.map(|row| Found {
            code: row[0].clone(),
            parts: serde_json::from_str(&row[1]).unwrap_or_default(),
            is_made: row[2] == MADE,
            multirange: row[3].clone(),
        }))
    }
}
