//! `tapline_enable()` and `tapline_disable()`: arming and disarming, each in a transaction.

use tapline::cited;

use crate::arming::{self, Choice, Scope, arm, choose};
use crate::capture::Capture;
use crate::error::guard;
use crate::ffi::Db;
use crate::schema::Schema;
use crate::{Error, Result, state};

/// Arms every table that is not covered, and returns a report. It changes all or nothing.
pub(crate) fn enable(capture: &Capture, schema: &Schema) -> Result<String> {
    let db = capture.db();
    let path = state::path(db, schema)?;
    atomically(db, || {
        state::claim(db, schema, &path)?;
        let choice = arm_and_fence(capture, schema, Scope::Operator)?;

        let (count, dir) = (choice.shapes.len(), state::journal_dir(&path));
        let tables = if count == 1 { "table" } else { "tables" };
        let mut report = format!("capturing {count} {tables} into {}", dir.display());
        for (name, reason) in choice.left_out {
            report += &format!("\nnot captured: {}: {reason}", cited(&name));
        }
        Ok(report)
    })
}

pub(crate) fn arm_and_fence(capture: &Capture, schema: &Schema, scope: Scope) -> Result<Choice> {
    let (db, catalog) = (capture.db(), capture.catalog(schema)?);
    let choice = choose(db, schema, &catalog, scope)?;
    capture.fence(schema, &arm(db, schema, &catalog, &choice, scope)?)?;
    Ok(choice)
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
        let was_armed = arming::disarm(db, schema)?;
        Ok(state::drop_table(db, schema)? || was_armed)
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
