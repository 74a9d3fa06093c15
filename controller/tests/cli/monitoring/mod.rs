//! Statistics, lag, hosts, the storage monitor and capture control, by the controller's commands.

mod capture;
mod postgres;
mod statistics;
mod storage;

use serde_json::Value;

use crate::support::{COPY, Scratch, eventually};

/// Tables `a` and `b`, each with the row 1.
const TWO_TABLES: &str = "
    PRAGMA journal_mode = wal;
    CREATE TABLE a(id INTEGER PRIMARY KEY, v); INSERT INTO a VALUES (1, 0);
    CREATE TABLE b(id INTEGER PRIMARY KEY, v); INSERT INTO b VALUES (1, 0)";

/// From `url` to `copy.db`, as the request `all`.
fn config(url: &str, more: &str) -> String {
    crate::support::ONE_REQUEST.replace("sqlite:shop.db", url) + more
}

/// The first consumer's.
fn figures(status: &Value) -> &Value {
    &status["consumers"][0]["figures"]
}

fn has_alert(status: &Value, severity: &str, words: &str) -> bool {
    let mut alerts = status["alerts"].as_array().unwrap().iter();
    alerts.any(|it| it["severity"] == severity && it["message"].as_str().unwrap().contains(words))
}

#[track_caller]
fn await_ids(scratch: &Scratch, table: &str, ids: &str) {
    let sql = format!("SELECT group_concat(id) FROM (SELECT id FROM {table} ORDER BY id)");
    eventually(|| match scratch.plain_sql(COPY, &sql) {
        found if found == ids => Ok(()),
        found => Err(format!("{table} has {found}, not {ids}")),
    });
}
