//! Keeps two keys apart during a load that are one in their column's type, as 7 and '7' are in text.
//!
//! The changes that are replayed over a scan take a row as they find it, and so would overwrite or
//! delete its twin. A stage in which that can happen has a hash of each key as the source spells it.
//! A change finds its row by key and hash, and a twin is refused by the index on the key.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::dialect::{Definition, Layout, Server, Table};

use crate::schema::form::{Form, Kind};
use crate::target::{Destination, Set};
use crate::{Action, Column, ColumnType, Result, Schema, Storage, Value};

pub(super) const COLUMN: &str = "_tapline_spelling";

/// Whether values that SQLite tells apart may be one in this form.
pub(super) fn may_merge(kind: &ColumnType, form: Form) -> bool {
    match (form, kind) {
        (Form::Boolean | Form::Integer { .. } | Form::Date { .. }, _) => false,
        // With any other type, the source has made the two one itself.
        (Form::Text { .. }, ColumnType::Declared(name)) => {
            name.is_empty() || name.eq_ignore_ascii_case("ANY")
        }
        _ => true,
    }
}

/// `created`: the layout's types are tapline's choice, and so compare exactly.
pub(super) fn is_needed(schema: &Schema, layout: &Layout, created: bool) -> bool {
    let is_at_risk = |&column: &usize| {
        let (kind, form) = (&schema.columns[column].kind, layout.columns[column].form);
        let is_text = matches!(form, Form::Text { .. });
        match kind {
            // Only SQLite converts a value to its column's type.
            ColumnType::Declared(_) => {
                may_merge(kind, form) || is_text && !(created && schema.hints.sqlite.is_some())
            }
            ColumnType::Postgres(_) => false,
            _ => is_text && !created,
        }
    };
    let storage = schema.hints.sqlite;
    !matches!(storage, Some(Storage::RowidAlias | Storage::HiddenRowid))
        && schema.key.iter().any(is_at_risk)
}

pub(super) fn is_in(table: &Table) -> bool {
    table.destination.stage.is_some() && table.columns.last().is_some_and(|it| it.name == COLUMN)
}

pub(super) fn definition<S: Server>(server: &S) -> Definition {
    let form = S::forms(Kind::Integer, 0)[0];
    Definition {
        name: COLUMN.to_owned(),
        type_name: server.type_name(form),
        form,
    }
}

/// The destination with the hash as its last column, and as a part of its key.
pub(super) fn extended(destination: &Destination) -> Arc<Destination> {
    let mut schema = destination.schema.clone();
    schema.key.push(schema.columns.len());
    schema
        .columns
        .push(Column::new(COLUMN, ColumnType::Integer));
    let stage = destination.stage.clone();
    Arc::new(Destination {
        schema,
        stage,
        ..*destination
    })
}

/// Passes a set on as one for the [`extended`] destination.
pub(super) fn with_hashes(
    set: &Set<'_>,
    table: &Arc<Destination>,
    send: impl FnOnce(&Set<'_>) -> Result<()>,
) -> Result<()> {
    let schema = &set.table.schema;
    let (changes, entries) = set.rewritten(|row, changes| {
        let wider = changes.row(schema.columns.len() + 1);
        (0..row.columns()).for_each(|c| changes.set(wider, c, set.changes.get(row, c)));
        let hash = hash(schema.key.iter().map(|&c| set.changes.get(row, c)));
        changes.set(wider, schema.columns.len(), Value::Integer(hash));
        wider
    });
    send(&Set {
        table,
        changes: &changes,
        entries: &entries,
        ..*set
    })
}

/// An upsert would meet the twin in the key's index, so it is a delete and an insert.
pub(super) fn without_upserts(
    set: &Set<'_>,
    mut write: impl FnMut(&Set<'_>) -> Result<()>,
) -> Result<()> {
    if set.action != Action::Upsert {
        return write(set);
    }
    let at_once = if set.distinct { usize::MAX } else { 1 };
    for entries in set.entries.chunks(at_once) {
        for action in [Action::DeleteIfPresent, Action::Insert] {
            write(&Set {
                action,
                entries,
                ..*set
            })?;
        }
    }
    Ok(())
}

fn hash<'a>(key: impl Iterator<Item = Value<'a>>) -> i64 {
    let mut hasher = FixedState::default().build_hasher();
    for value in key {
        std::mem::discriminant(&value).hash(&mut hasher);
        match value {
            Value::Integer(number) => number.hash(&mut hasher),
            Value::Real(number) => number.to_bits().hash(&mut hasher),
            Value::Text(bytes) | Value::Blob(bytes) => bytes.hash(&mut hasher),
            // These have one spelling.
            _ => {}
        }
    }
    hasher.finish().cast_signed()
}
