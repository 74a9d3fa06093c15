//! Arms tables and seals the schema: on `tapline_enable()`, and unasked after a change of schema.

use std::collections::HashSet;

use tapline::Table;

use crate::catalog::{
    self, Catalog, INDEX, Objects, SEAL, SEAL_END, TRIGGER_FUNCTION, TRIGGERS, VIRTUAL_TABLE,
    object_name, seems_transient,
};
use crate::ffi::{Db, c_string};
use crate::ledger::{Entry, Ledger, Lineage};
use crate::row::{Encoder, suits_every_version};
use crate::schema::{Schema, quote};
use crate::shape::Shape;
use crate::{Error, Result, code};

/// Who is arming, which decides what is armed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// `tapline_enable()` leaves exactly the tables armed that this SQLite can capture.
    Operator,
    /// A table is left out if arming it could get any writer refused. One that seems transient
    /// is too, if another connection may be in the middle of a migration.
    Unasked { transient_too: bool },
}

pub(crate) const WARY: Scope = Scope::Unasked {
    transient_too: false,
};

#[derive(Default)]
pub(crate) struct Choice {
    /// The tables to arm. For the operator, also those that stay armed.
    pub shapes: Vec<Shape>,
    /// The name of each table that cannot be captured, and why.
    pub left_out: Vec<(String, String)>,
}

/// Stores a draft ledger, and arms what is new, in the first phase of the application's commit.
/// Returns the tables that consumers must load.
pub(crate) fn arm_at_commit(db: &Db, schema: &Schema, catalog: &Catalog) -> Result<Vec<Table>> {
    let choice = choose(db, schema, catalog, WARY)?;
    match arm(db, schema, catalog, &choice, WARY) {
        // The next writer starts from the old ledger again, and cannot trust the rows by then.
        Err(error) if matches!(error.code(), code::AUTH | code::LOCKED) => {
            let mut tables = catalog.coverage(db, schema)?.captured;
            tables.retain(|table| catalog.altered.contains(&table.number));
            // A reader of a shared cache soon ends, so no altered table goes without a seal for it.
            match error.code() == code::LOCKED && !tables.is_empty() {
                true => Err(error),
                false => Ok(tables),
            }
        }
        armed => armed,
    }
}

pub(crate) fn choose(db: &Db, schema: &Schema, catalog: &Catalog, scope: Scope) -> Result<Choice> {
    let mut choice = Choice::default();
    for (name, shape) in catalog::candidates(db, schema, catalog, scope == Scope::Operator)? {
        match shape.map(|shape| (Encoder::new(&shape), shape)) {
            Ok((Ok(_), _)) if scope == WARY && seems_transient(&name) => {}
            Ok((Ok(_), shape)) if scope != Scope::Operator && !suits_every_version(&shape) => {}
            Ok((Ok(_), shape)) => choice.shapes.push(shape),
            Ok((Err(Error::Uncapturable { reason, .. }), _)) | Err(reason) => {
                choice.left_out.push((name, reason));
            }
            Ok((Err(error), _)) => return Err(error),
        }
    }
    Ok(choice)
}

/// Arms the chosen tables that are not covered, and returns their definitions.
pub(crate) fn arm(
    db: &Db,
    schema: &Schema,
    catalog: &Catalog,
    choice: &Choice,
    scope: Scope,
) -> Result<Vec<Table>> {
    let key = |shape: &Shape| shape.name.as_bytes().to_ascii_lowercase();
    let chosen: HashSet<_> = choice.shapes.iter().map(key).collect();
    let mut ledger = Ledger::clone(&catalog.ledger);
    for (table, arming) in &catalog.armings {
        ledger.last_number = ledger.last_number.max(arming.number);
        let is_unwanted = scope == Scope::Operator && !chosen.contains(table);
        if is_unwanted || catalog.covered_number(table).is_none() {
            // The next seal would vouch for them.
            drop_all(db, schema, "TRIGGER", &arming.triggers)?;
        }
        if is_unwanted {
            drop_all(db, schema, "INDEX", &arming.indexes)?;
            ledger.tables.remove(&arming.number);
        }
    }

    let (objects, mut armed) = (Objects::read(db, schema)?, Vec::new());
    let is_uncovered = |shape: &&Shape| catalog.covered_number(shape.name.as_bytes()).is_none();
    for shape in choice.shapes.iter().filter(is_uncovered) {
        ledger.last_number += 1;
        let (number, arming) = (ledger.last_number, catalog.armings.get(&key(shape)));
        // One that is there is kept, since SQLite drops no index during a commit.
        if arming.is_none_or(|arming| arming.indexes.is_empty()) {
            create_index(db, schema, &shape.name, number)?;
        }
        create_triggers(db, schema, &shape.name, number)?;
        let entry = Entry {
            outline: objects.outline(&shape.name),
            lineage: Lineage::begin(0, shape.marks()),
        };
        ledger.tables.insert(number, entry);
        armed.push(ledger.definition(number, shape));
    }
    if catalog.is_draft || ledger.cookie != schema.cookie(db)? {
        seal(db, schema, ledger)?;
    }
    Ok(armed)
}

/// Drops all of capture's objects. Returns whether there were any.
pub(crate) fn disarm(db: &Db, schema: &Schema) -> Result<bool> {
    let catalog = Catalog::read(db, schema)?;
    for arming in catalog.armings.values() {
        drop_all(db, schema, "TRIGGER", &arming.triggers)?;
        drop_all(db, schema, "INDEX", &arming.indexes)?;
    }
    db.execute(&format!("DROP VIEW IF EXISTS {}.{SEAL}", schema.quoted))?;
    Ok(!catalog.is_empty())
}

fn seal(db: &Db, schema: &Schema, mut ledger: Ledger) -> Result<()> {
    let view = format!("{}.{SEAL}", schema.quoted);
    db.execute(&format!("DROP VIEW IF EXISTS {view}"))?;
    ledger.cookie = schema.cookie(db)? + 1;
    let last = format!("SELECT max(rowid) FROM {}.sqlite_schema", schema.quoted);
    ledger.seal_place = db.first(&c_string(last.as_bytes())?, |row| row.integer(0))? + 1;
    db.execute(&format!("CREATE VIEW {view} AS SELECT '{ledger}{SEAL_END}"))?;
    if schema.cookie(db)? != ledger.cookie {
        let message = "the application's authorizer suppresses CREATE VIEW".into();
        let code = code::AUTH;
        return Err(Error::Sqlite { code, message });
    }
    Ok(())
}

/// Always empty. An index on an expression makes SQLite refuse incremental blob writes, which fire
/// no trigger, and any index keeps VACUUM from renumbering rows.
fn create_index(db: &Db, schema: &Schema, table: &str, number: u32) -> Result<()> {
    let (schema, table, index) = (&schema.quoted, quote(table), object_name(number, INDEX));
    db.execute(&format!(
        "CREATE INDEX {schema}.{index} ON {table}((0)) WHERE 0"
    ))
}

fn create_triggers(db: &Db, schema: &Schema, table: &str, number: u32) -> Result<()> {
    let (schema, table) = (&schema.quoted, quote(table));
    TRIGGERS.iter().try_for_each(|event| {
        let trigger = object_name(number, event);
        db.execute(&format!(
            "CREATE TRIGGER {schema}.{trigger} AFTER {event} ON {table} \
             WHEN {TRIGGER_FUNCTION}() BEGIN DELETE FROM {VIRTUAL_TABLE}; END"
        ))
    })
}

fn drop_all(db: &Db, schema: &Schema, kind: &str, objects: &[(String, i64)]) -> Result<()> {
    let drop = |name| db.execute(&format!("DROP {kind} {}.{}", schema.quoted, quote(name)));
    objects.iter().try_for_each(|(name, _)| drop(name))
}
