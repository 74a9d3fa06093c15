//! `tapline run`, and the commands that operate it.

mod configuration;
mod deploying;
mod operating;
mod remote;

use serde_json::Value;

use crate::support::{Process, Scratch, eventually};

/// Two sources and two targets: `shop` feeds both, and both sources feed `east`.
const NETWORK: &str = r#"
[sources.shop]
url = "sqlite:shop.db"
[sources.depot]
url = "sqlite:depot.db"

[targets.east]
url = "sqlite:east.db"
[targets.west]
url = "sqlite:west.db"

[requests.items]
source = "shop"
targets = ["east", "west"]
tables = ["item"]

[requests.sales]
source = "shop"
targets = ["east"]
tables = ["sale"]

[requests.stock]
source = "depot"
targets = ["east"]
"#;

/// The sources of [`NETWORK`], with the row 1 in each table.
fn network() -> Scratch {
    let table = |name| {
        format!(
            "CREATE TABLE {name}(id INTEGER PRIMARY KEY, name TEXT); INSERT INTO {name} VALUES (1, 'first');"
        )
    };
    let wal = "PRAGMA journal_mode = WAL;";
    let scratch = Scratch::captured(&format!("{wal}{}{}", table("item"), table("sale")));
    write(
        &scratch,
        "depot.db",
        &format!("{wal}{} SELECT tapline_enable();", table("bin")),
    );
    scratch
}

#[track_caller]
fn write(scratch: &Scratch, database: &str, sql: &str) {
    Process::run(scratch.shell(database).arg("-bail"), sql).succeeded();
}

/// Adds a row to every table of both sources.
fn add_rows(scratch: &Scratch, id: u32) {
    let insert = |table| format!("INSERT INTO {table} VALUES ({id}, 'later');");
    scratch.write(&format!(
        "BEGIN; {}{} COMMIT",
        insert("item"),
        insert("sale")
    ));
    write(scratch, "depot.db", &insert("bin"));
}

/// The keys of `database.table`, or why there are none.
fn ids(scratch: &Scratch, place: &str) -> String {
    let (database, table) = place.split_once('.').unwrap();
    let sql = format!("SELECT group_concat(id) FROM (SELECT id FROM {table} ORDER BY id)");
    let read =
        crate::support::open(&scratch.path(&format!("{database}.db"))).map_err(|it| it.to_string());
    let read = read.and_then(|it| {
        it.query_row(&sql, [], |row| row.get(0))
            .map_err(|it| it.to_string())
    });
    read.unwrap_or_else(|why| why)
}

#[track_caller]
fn wait_for_ids(scratch: &Scratch, places: &[&str], expected: &str) {
    for place in places {
        eventually(|| match ids(scratch, place) {
            found if found == expected => Ok(()),
            found => Err(format!("{place} has {found}, not {expected}")),
        });
    }
}

/// The consumers for which a source's journal holds space, by their files' names.
fn holders(scratch: &Scratch, source: &str) -> Vec<String> {
    let check = scratch.check(&format!("sqlite:{source}.db"));
    let names = check["journal"]["consumers"].as_array().unwrap().iter();
    let file = |it: &Value| Some(it["name"].as_str()?.rsplit_once('/')?.1.to_owned());
    let mut names = Vec::from_iter(names.filter_map(file));
    names.sort();
    names
}
