//! Transactions of any size, in flat memory. A binary of its own, since it measures the process.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tapline::{Column, Durability, Journal, Layout, Table, Value};
use tapline_consumer::{Options, Progress, SourceUrl, Stop, TargetUrl, replicate};

const ROW_BYTES: usize = 1000;

/// All memory that no file backs: Rust's heap, SQLite's, and the stacks.
fn anonymous_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|l| l.strip_prefix("RssAnon:"));
    let kib = line.unwrap().trim().trim_end_matches(" kB");
    kib.parse::<usize>().unwrap() << 10
}

/// Commits one transaction of `rows` rows, each with `value`.
fn commit(dir: &Path, name: &str, rows: usize, value: &[u8]) {
    let options = tapline::Options {
        durability: Durability::NoSync,
        create: true,
        ..Default::default()
    };
    let journal = Journal::open(dir, &options).unwrap();
    let column = |id, name: &str, key| Column {
        id,
        name: name.to_owned(),
        declared_type: "INTEGER".to_owned(),
        key,
        attributes: Vec::new(),
    };
    let table = journal.store(&Table {
        number: 1,
        name: name.to_owned(),
        layout: Layout::Typed(vec![column(1, "id", Some(0)), column(2, "v", None)]),
        attributes: Vec::new(),
    });
    let (table, mut writer, mut image) = (table.unwrap(), journal.writer().unwrap(), Vec::new());
    for id in 0..rows {
        image.clear();
        Value::Integer(id as i64).encode(&mut image);
        Value::Blob(value).encode(&mut image);
        writer.insert(table, 0, &image).unwrap();
    }
    writer.et(0).unwrap();
}

/// Applies the journal, and gives the most memory seen and each row count that a reader saw.
async fn apply(dir: &Path, target: &Path, table: &str) -> (usize, Vec<i64>) {
    let (from, to) = (
        SourceUrl::Journal(dir.into()),
        TargetUrl::Sqlite(target.into()),
    );
    let options = Options {
        once: true,
        ..Options::default()
    };
    let (progress, stop) = (Progress::default(), Stop::default());
    let mut run = std::pin::pin!(replicate(&from, &to, &options, &progress, &stop));
    let (mut peak, mut counts) = (0, Vec::new());
    loop {
        let ended = tokio::time::timeout(Duration::from_millis(20), &mut run).await;
        peak = peak.max(anonymous_bytes());
        let count = format!("SELECT max(id) + 1 FROM {table}");
        let seen = Connection::open(target).and_then(|c| c.query_one(&count, [], |row| row.get(0)));
        counts.extend(seen.ok().filter(|seen| counts.last() != Some(seen)));
        if let Ok(outcome) = ended {
            outcome.unwrap();
            return (peak, counts);
        }
    }
}

#[tokio::test]
async fn torture_a_giant_transaction_and_a_giant_value_pass() {
    let (transaction_bytes, value_bytes) = match std::env::var_os("TAPLINE_TORTURE") {
        Some(_) => (5_000_000_000, 500_000_000),
        None => (300_000_000, 30_000_000),
    };
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (journal, target) = (dir.path().join("journal"), dir.path().join("target.db"));

    let rows = transaction_bytes / ROW_BYTES;
    commit(&journal, "many", rows, &[7; ROW_BYTES]);
    let (peak, counts) = apply(&journal, &target, "many").await;
    println!(
        "{transaction_bytes} bytes passed in {} MB",
        peak / 1_000_000
    );
    assert!(peak < 128_000_000, "{peak} bytes");
    assert_eq!(counts, [rows as i64], "a reader saw a part of it");

    let value: Vec<u8> = (0..value_bytes).map(|n: usize| (n % 251) as u8).collect();
    commit(&journal, "large", 1, &value);
    apply(&journal, &target, "large").await;
    let target = Connection::open(&target).unwrap();
    let equal = target.query_one("SELECT v = ?1 FROM large", [value], |row| row.get(0));
    assert_eq!(equal, Ok(true));
    let count = target.query_one("SELECT count(*) FROM many", [], |row| row.get(0));
    assert_eq!(count, Ok(rows as i64));
}
