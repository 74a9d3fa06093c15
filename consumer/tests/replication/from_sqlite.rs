//! A real SQLite source, in this process.

use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::Connection;
use tapline_consumer::source::sqlite::open_captured;
use tapline_consumer::{Event, Options, Progress, SourceUrl, Stop, TargetUrl, replicate};

use crate::model::Random;
use crate::rig::query;
use crate::row;
use crate::tables::sorted;

/// Each holds accounts whose balances add up to zero, and each has another kind of key.
const TABLES: [(&str, &str); 4] = [
    ("by_integer", "(k INTEGER PRIMARY KEY, balance, note)"),
    ("by_text", "(k TEXT PRIMARY KEY, balance, note)"),
    (
        "clustered",
        "(k TEXT COLLATE NOCASE PRIMARY KEY, balance, note) WITHOUT ROWID",
    ),
    ("keyless", "(k UNIQUE, balance, note)"),
];
const ACCOUNTS: usize = 6000;

fn churn(source: &Connection, random: &mut Random) {
    let table = TABLES[random.below(TABLES.len())].0;
    let [a, b] = [(); 2].map(|()| random.below(ACCOUNTS));
    let exists = |key| format!("EXISTS (SELECT 1 FROM {table} WHERE k = {key})");
    let sql = match random.below(3) {
        0 => format!(
            "UPDATE {table} SET balance = balance + 5 WHERE k = {a} AND {};
             UPDATE {table} SET balance = balance - 5 WHERE k = {b} AND {}",
            exists(b),
            exists(a)
        ),
        // Across the scan's cursor, in either direction.
        1 => format!("UPDATE OR IGNORE {table} SET k = {b} WHERE k = {a}"),
        _ => format!(
            "DELETE FROM {table} WHERE k = {a} AND balance = 0;
             INSERT OR IGNORE INTO {table} VALUES ({b}, 0, randomblob(3))"
        ),
    };
    let transaction = format!("BEGIN IMMEDIATE; {sql}; COMMIT");
    source.execute_batch(&transaction).unwrap();
}

#[test]
fn tables_that_are_loaded_while_they_are_written_balance_and_end_equal() {
    let dir = tempfile::tempdir().unwrap();
    let (from, to) = (dir.path().join("source.db"), dir.path().join("target.db"));
    let source = open_captured(&from).unwrap();
    (source.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")).unwrap();
    for (table, definition) in TABLES {
        let fill = format!(
            "CREATE TABLE {table} {definition};
             WITH RECURSIVE n(k) AS (SELECT 0 UNION ALL SELECT k + 1 FROM n WHERE k + 1 < {ACCOUNTS})
             INSERT INTO {table} SELECT k, 0, k / 2.0 FROM n WHERE k % 5"
        );
        source.execute_batch(&fill).unwrap();
    }
    source
        .execute_batch("INSERT INTO by_text VALUES (NULL, 1, 'a'), (NULL, -1, 'b')")
        .unwrap();
    query(&source, "SELECT tapline_enable()").unwrap();

    let (source_url, target_url) = (SourceUrl::Sqlite(from), TargetUrl::Sqlite(to.clone()));
    let target_path = to.clone();
    let progress = Progress::new(move |event| {
        if let Event::Loaded { table, .. } = event {
            let sum = format!("SELECT sum(balance) FROM {table}");
            let target = Connection::open(&target_path).unwrap();
            assert_eq!(query(&target, &sum).unwrap(), [row![0]], "{table}");
        }
    });
    let once = |replace| {
        let (stop, mut runtime) = (
            Stop::default(),
            tokio::runtime::Builder::new_current_thread(),
        );
        let options = Options {
            once: true,
            replace,
            ..Options::default()
        };
        let run = replicate(&source_url, &target_url, &options, &progress, &stop);
        runtime
            .enable_time()
            .build()
            .unwrap()
            .block_on(run)
            .unwrap();
    };

    let is_done = AtomicBool::new(false);
    let source = std::thread::scope(|scope| {
        let is_done = &is_done;
        let writer = scope.spawn(move || {
            let mut random = Random(1);
            while !is_done.load(Ordering::Relaxed) {
                churn(&source, &mut random);
            }
            source
        });
        let loads = scope.spawn(|| [false, true, true, false].map(once)).join();
        is_done.store(true, Ordering::Relaxed);
        loads.unwrap();
        writer.join().unwrap()
    });
    once(false);
    assert_eq!(progress.counters().tables_loaded, 12);
    let target = Connection::open(&to).unwrap();
    for (table, _) in TABLES {
        let all = format!("SELECT * FROM {table}");
        let [ours, theirs] = [&source, &target].map(|side| sorted(&query(side, &all).unwrap()));
        assert!(ours == theirs, "{table} differs");
    }
}
