//! `tapline_enable()` and `tapline_disable()`.

use std::collections::HashSet;

use tapline::Table;

use crate::capture::Capture;
use crate::catalog::{
    self, Arming, Catalog, INDEX, SEAL, Schema, TRIGGER_FUNCTION, TRIGGERS, VIRTUAL_TABLE,
    object_name, quote,
};
use crate::error::guard;
use crate::ffi::Db;
use crate::row::Encoder;
use crate::shape::Shape;
use crate::{Error, Result, state};

/// Arms every table that is not covered, and returns a report. It changes all or nothing.
pub(crate) fn enable(capture: &Capture, schema: &Schema) -> Result<String> {
    let db = capture.db();
    let path = state::path(db, schema)?;
    atomically(db, || {
        state::claim(db, schema, &path)?;
        let (shapes, left_out) = capturable(db, schema)?;
        capture.fence(schema, &arm_uncovered(db, schema, &shapes)?)?;

        let (count, dir) = (shapes.len(), state::journal_dir(&path));
        let tables = if count == 1 { "table" } else { "tables" };
        let mut report = format!("capturing {count} {tables} into {}", dir.display());
        for (name, reason) in left_out {
            report += &format!("\nnot captured: {name:?}: {reason}");
        }
        Ok(report)
    })
}

/// Takes out the triggers, the state and the journal. Returns whether there was any of them.
pub(crate) fn disable(capture: &Capture, schema: &Schema) -> Result<bool> {
    let db = capture.db();
    if db.in_transaction() {
        return Err(Error::refused(
            "tapline_disable() deletes the journal, which no rollback can undo; run it outside \
             a transaction",
        ));
    }
    let was_enabled = atomically(db, || {
        let catalog = Catalog::read(db, schema)?;
        catalog
            .armings
            .values()
            .try_for_each(|arming| disarm(db, schema, arming))?;
        db.execute(&format!("DROP VIEW IF EXISTS {}.{SEAL}", schema.quoted))?;
        Ok(state::drop_table(db, schema)? || !catalog.is_empty())
    })?;
    capture.close_journals();

    let Some(path) = db
        .path(&schema.name)
        .filter(|path| state::has_journal(path).unwrap_or(false))
    else {
        return Ok(was_enabled);
    };
    let dir = state::journal_dir(&path);
    std::fs::remove_dir_all(&dir)
        .map(|()| true)
        .map_err(|error| {
            let dir = dir.display();
            Error::refused(format!(
                "capture is off, but {dir} could not be deleted: {error}"
            ))
        })
}

/// Runs `work` under the write lock, inside the application's transaction if there is one.
pub(crate) fn atomically<T>(db: &Db, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (begin, commit, undo): (_, _, &[_]) = if db.in_transaction() {
        let undo = &["ROLLBACK TO _tapline", "RELEASE _tapline"];
        ("SAVEPOINT _tapline", "RELEASE _tapline", undo)
    } else {
        ("BEGIN IMMEDIATE", "COMMIT", &["ROLLBACK"])
    };
    db.execute(begin)?;
    let result = guard(work).and_then(|value| db.execute(commit).map(|()| value));
    if result.is_err() && db.in_transaction() {
        undo.iter().try_for_each(|sql| db.execute(sql))?;
    }
    result
}

/// The name of each table that is left out, and why.
type LeftOut = Vec<(String, String)>;

fn capturable(db: &Db, schema: &Schema) -> Result<(Vec<Shape>, LeftOut)> {
    let (mut shapes, mut left_out) = (Vec::new(), Vec::new());
    for (name, shape) in catalog::candidates(db, schema, &Catalog::read(db, schema)?)? {
        match shape.map(|shape| (Encoder::new(&shape), shape)) {
            Ok((Ok(_), shape)) => shapes.push(shape),
            Ok((Err(Error::Uncapturable { reason, .. }), _)) | Err(reason) => {
                left_out.push((name, reason));
            }
            Ok((Err(error), _)) => return Err(error),
        }
    }
    Ok((shapes, left_out))
}

/// Leaves exactly `shapes` armed, and returns the definitions of those that were not.
fn arm_uncovered(db: &Db, schema: &Schema, shapes: &[Shape]) -> Result<Vec<Table>> {
    let catalog = Catalog::read(db, schema)?;
    let is_covered = |shape: &&Shape| catalog.covered_number(&shape.name).is_some();
    let (covered, uncovered): (Vec<_>, Vec<_>) = shapes.iter().partition(is_covered);
    let covered: HashSet<_> = covered
        .iter()
        .map(|s| s.name.as_bytes().to_ascii_lowercase())
        .collect();
    for (table, arming) in &catalog.armings {
        if !covered.contains(table) {
            disarm(db, schema, arming)?;
        }
    }

    let in_use = catalog.armings.values().map(|arming| arming.number).max();
    let mut armed = Vec::new();
    for shape in uncovered {
        let number = state::next_number(db, schema, in_use.unwrap_or(0))?;
        arm(db, schema, &shape.name, number)?;
        armed.push(shape.definition(number));
    }
    if !armed.is_empty() {
        db.execute(&format!("DROP VIEW IF EXISTS {}.{SEAL}", schema.quoted))?;
        db.execute(&format!(
            "CREATE VIEW {}.{SEAL} AS SELECT 1 AS sealed",
            schema.quoted
        ))?;
    }
    Ok(armed)
}

fn arm(db: &Db, schema: &Schema, table: &str, number: u32) -> Result<()> {
    let (schema, table) = (&schema.quoted, quote(table));
    // Always empty. An index on an expression makes SQLite refuse incremental blob writes, which
    // fire no trigger, and any index keeps VACUUM from renumbering rows.
    let index = object_name(number, INDEX);
    db.execute(&format!(
        "CREATE INDEX {schema}.{index} ON {table}((0)) WHERE 0"
    ))?;
    TRIGGERS.iter().try_for_each(|event| {
        let trigger = object_name(number, event);
        db.execute(&format!(
            "CREATE TRIGGER {schema}.{trigger} AFTER {event} ON {table} \
             WHEN {TRIGGER_FUNCTION}() BEGIN DELETE FROM {VIRTUAL_TABLE}; END"
        ))
    })
}

fn disarm(db: &Db, schema: &Schema, arming: &Arming) -> Result<()> {
    arming.objects.iter().try_for_each(|(kind, name, _)| {
        let kind = if kind == "index" { "INDEX" } else { "TRIGGER" };
        db.execute(&format!("DROP {kind} {}.{}", schema.quoted, quote(name)))
    })
}
