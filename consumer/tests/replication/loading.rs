//! Initial states, reloads, and tables that come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tapline_consumer::{Error, ErrorKind, Event, Reason};

use crate::faults::two_rows;
use crate::rig::{Call, Rig, loads};
use crate::row;
use crate::tables::{Sql, integer_keyed, rowid_keyed};

fn add_table(rig: &Rig, name: &str) {
    rig.host.commit(|db| {
        db.create(integer_keyed(name, &["v"]));
        (0..10).for_each(|id| db.insert(name, row![id, name]));
    });
}

/// Fails all the target's writes from the nth on.
fn failing_write(mut left: usize) -> impl FnMut(Call) -> tapline_consumer::Result<()> {
    move |call| {
        let is_write = matches!(call, Call::Writing { .. });
        left = left.saturating_sub(is_write.into());
        match left {
            0 if is_write => Err(Error::new(ErrorKind::Target, "the disk failed")),
            _ => Ok(()),
        }
    }
}

#[test]
fn finished_tables_survive_an_interrupted_first_load() {
    let rig = Rig::with_scans();
    ["a", "b", "c"]
        .iter()
        .for_each(|name| add_table(&rig, name));
    rig.once_with(false, failing_write(2)).unwrap_err();
    let shown = "SELECT name FROM sqlite_schema WHERE name NOT GLOB '_tapline*'";
    assert_eq!(rig.query(shown), [row!["a"]]);
    rig.host.commit(|db| {
        db.delete("a", &row![1, "a"]);
        db.delete("b", &row![1, "b"]);
    });
    assert_eq!(loads(&rig.once()), [("b", Reason::New), ("c", Reason::New)]);
    rig.assert_equal();
}

#[test]
fn an_interrupted_reload_leaves_the_old_rows_and_starts_again() {
    let rig = Rig::with_scans();
    ["a", "b"].iter().for_each(|name| add_table(&rig, name));
    rig.once();
    {
        let mut db = rig.host.lock();
        db.delete("a", &row![1, "a"]);
        db.delete("b", &row![1, "b"]);
        db.commit_uncaptured();
    }
    rig.once_with(false, failing_write(1)).unwrap_err();
    let counts = "SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)";
    assert_eq!(rig.query(counts), [row![10, 10]]);
    assert_eq!(loads(&rig.once()).len(), 2);
    rig.assert_equal();
}

/// Makes the scan of a table go on until the flag is cleared.
fn prolong_scan(rig: &Rig, table: &'static str) -> Arc<AtomicBool> {
    let goes_on = Arc::new(AtomicBool::new(true));
    let (theirs, mut next) = (Arc::clone(&goes_on), 1 << 40);
    rig.host.lock().between_chunks = Some(Box::new(move |db| {
        if theirs.load(Ordering::Relaxed) {
            std::thread::sleep(std::time::Duration::from_millis(1));
            for _ in 0..4 {
                next += 1;
                db.insert(table, row![i64::swap_bytes(next), "x"]);
            }
            db.insert("t", row![next, "meanwhile"]);
            db.commit();
        }
    }));
    goes_on
}

#[test]
fn other_tables_keep_replicating_during_a_reload_and_readers_see_its_old_rows() {
    let rig = two_rows(Rig::with_scans());
    add_table(&rig, "slow");
    let running = rig.follow();
    let goes_on = prolong_scan(&rig, "slow");
    rig.host.commit(|db| db.reload("slow"));
    let count = |table: &str| rig.query(&format!("SELECT count(*) > 20 FROM {table}"));
    running.wait_for("the other table", || count("t") == [row![1]]);
    assert_eq!(rig.query("SELECT count(*) FROM slow"), [row![10]]);
    goes_on.store(false, Ordering::Relaxed);
    running.wait_for("the reload", || rig.is_equal());
    running.stop();
    let stages = "SELECT name FROM sqlite_schema WHERE name GLOB '_tapline_stage*'";
    assert_eq!(rig.query(stages), [] as [Vec<Sql>; 0]);
}

#[test]
fn a_table_that_cannot_be_loaded_stops_no_other() {
    let rig = Rig::with_scans();
    rig.execute("CREATE TABLE b (id INTEGER PRIMARY KEY CHECK (id <> 7), v)");
    ["a", "b", "c"]
        .iter()
        .for_each(|name| add_table(&rig, name));
    let message = rig.fails(ErrorKind::RowRejected).to_string();
    assert!(message.contains("\"b\" (id = 7)"), "{message}");
    let counts = "SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), count(*) FROM c";
    assert_eq!(rig.query(counts), [row![10, 0, 10]]);

    let running = rig.follow();
    rig.host.commit(|db| db.insert("c", row![10, "c"]));
    running.wait_for("the row", || rig.query(counts) == [row![10, 0, 11]]);
    let is_failure = |event: &Event| matches!(event, Event::Failed { table, .. } if table == "b");
    assert!(running.stop().iter().any(is_failure));
}

#[test]
fn a_new_table_that_the_target_cannot_take_does_not_end_a_follower() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    rig.execute(
        "CREATE TABLE taken (id INTEGER PRIMARY KEY, v); INSERT INTO taken VALUES (1, 'mine')",
    );
    add_table(&rig, "taken");
    let is_failure = |event: &Event| matches!(event, Event::Failed { .. });
    running.wait_for("the failure", || running.events().iter().any(is_failure));
    rig.host.commit(|db| db.insert("t", row![3, "c"]));
    running.wait_for("the row", || {
        rig.query("SELECT count(*) FROM t") == [row![3]]
    });
    running.stop();
    assert_eq!(rig.query("SELECT * FROM taken"), [row![1, "mine"]]);
}

#[test]
fn the_users_own_columns_outlast_reloads_and_key_changes_and_are_never_taken() {
    let rig = two_rows(Rig::with_scans());
    rig.execute("ALTER TABLE t ADD note TEXT DEFAULT 'none'; UPDATE t SET note = 'on ' || v");
    rig.host.commit(|db| {
        db.update("t", &row![1, "a"], row![5, "a"]);
        db.insert("t", row![3, "c"]);
    });
    rig.once();
    let notes = [row![2, "on b"], row![3, "none"], row![5, "on a"]];
    for columns in [&["v TEXT"][..], &["v TEXT", "added"]] {
        rig.host.commit(|db| {
            let width = columns.len() + 1;
            db.redefine(integer_keyed("t", columns), |row| {
                row.resize(width, Sql::Null)
            });
            db.reload("t");
        });
        assert_eq!(loads(&rig.once()).len(), 1);
        assert_eq!(rig.query("SELECT id, note FROM t ORDER BY id"), notes);
    }

    let with_note = integer_keyed("t", &["v TEXT", "added", "note TEXT"]);
    (rig.host).commit(|db| db.redefine(with_note, |row| row.push(Sql::Null)));
    assert!(
        rig.fails(ErrorKind::Occupied)
            .to_string()
            .contains("\"note\"")
    );
    assert_eq!(rig.query("SELECT id, note FROM t ORDER BY id"), notes);
    rig.replace();
    rig.assert_equal();
}

#[test]
fn a_large_table_takes_its_name_although_a_view_is_broken() {
    let rig = Rig::with_scans();
    rig.execute("CREATE VIEW broken AS SELECT * FROM absent");
    rig.host.commit(|db| db.create(rowid_keyed("k", &["a"])));
    *rig.host.lock().rows("k") = (1..=10_100).map(|id| row![2 * id, id]).collect();
    rig.host.lock().rows_per_chunk = 5_000;
    rig.once();
    rig.execute("VACUUM");
    assert_eq!(loads(&rig.once()), []);
    rig.assert_equal();
}

#[test]
fn a_stop_ends_a_scan_that_would_never_end() {
    let rig = two_rows(Rig::with_scans());
    add_table(&rig, "growing");
    let mut next = 1 << 40;
    rig.host.lock().between_chunks = Some(Box::new(move |db| {
        // Rows that sort after all that have been read, and are then deleted again.
        db.rows("growing").clear();
        for _ in 0..4 {
            next += 1;
            db.rows("growing").push(row![i64::swap_bytes(next), "x"]);
        }
    }));
    let running = rig.start(rig.options.clone(), |_| Ok(()));
    running.wait_for("the scan", || running.progress.counters().rows_loaded > 100);
    running.stop();
    assert!(!rig.connect().table_exists(None, "growing").unwrap());
}

#[test]
fn only_the_table_that_changed_is_reloaded_and_it_keeps_its_indexes_and_views() {
    let rig = two_rows(Rig::with_scans());
    add_table(&rig, "other");
    rig.once();
    rig.execute("CREATE INDEX by_v ON t (v); CREATE VIEW seen AS SELECT * FROM t");
    rig.host.commit(|db| db.insert("t", row![3, "old shape"]));
    rig.host.commit(|db| {
        let retyped = integer_keyed("t", &["v CLOB", "added"]);
        db.redefine(retyped, |row| row.push(Sql::Integer(7)));
    });
    assert_eq!(loads(&rig.once()), [("t", Reason::Redefined)]);
    rig.assert_equal();
    let indexed = "SELECT (SELECT sum(added) FROM seen) FROM t INDEXED BY by_v WHERE v = 'a'";
    assert_eq!(rig.query(indexed), [row![21]]);
}

#[test]
fn a_follower_loads_a_new_table_and_keeps_a_dropped_one() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    add_table(&rig, "fresh");
    rig.host.commit(|db| {
        db.reload("t");
        db.contents.tables.remove("t");
    });
    let dropped = Event::Dropped { table: "t".into() };
    running.wait_for("the drop", || running.events().contains(&dropped));
    assert_eq!(rig.query("SELECT count(*) FROM t"), [row![2]]);

    rig.host
        .commit(|db| db.create(integer_keyed("t", &["v TEXT"])));
    running.wait_for("the table made anew", || rig.is_equal());
    running.stop();
}

#[test]
fn a_table_that_is_written_under_another_name_is_reloaded() {
    let rig = two_rows(Rig::with_scans());
    rig.host.commit(|db| {
        let mut renamed = tapline::Table::clone(&db.contents.tables["t"].0);
        renamed.name = "briefly".into();
        db.create(renamed);
        db.insert("briefly", row![3, "c"]);
        db.contents.tables.remove("briefly");
        db.rows("t").push(row![3, "c"]);
    });
    assert_eq!(loads(&rig.once()), [("t", Reason::Redefined)]);
    rig.assert_equal();
}

#[test]
fn a_table_that_was_left_out_for_a_while_is_reloaded() {
    let mut rig = two_rows(Rig::with_scans());
    add_table(&rig, "other");
    rig.host.commit(|db| db.insert("t", row![3, "missed"]));
    rig.options.select(&["OTH*"]);
    assert!(
        rig.once()
            .contains(&Event::LeftBehind { table: "t".into() })
    );
    assert_eq!(rig.query("SELECT count(*) FROM t"), [row![2]]);
    rig.options.requests.clear();
    assert_eq!(loads(&rig.once()), [("t", Reason::Stale)]);
    rig.assert_equal();
}

#[test]
fn a_table_that_was_dropped_from_the_target_is_reloaded() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    rig.execute("DROP TABLE t");
    rig.host.commit(|db| db.insert("t", row![3, "c"]));
    running.wait_for("the reload", || rig.is_equal());
    assert_eq!(loads(&running.stop()), [("t", Reason::Stale)]);
}

#[test]
fn rowids_survive_a_vacuum_and_are_reloaded_after_a_dump() {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        db.create(rowid_keyed("k", &["a"]));
        db.insert("k", row![2, "y"]);
        db.insert("k", row![3, "z"]);
    });
    rig.once();
    rig.execute("VACUUM");
    assert_eq!(loads(&rig.once()), []);
    rig.assert_equal();

    // What restoring a dump does to every such table.
    for (table, column) in [("k", "a"), ("_tapline_rowids", "unused")] {
        rig.execute(&format!(
            "CREATE TEMP TABLE dump AS SELECT * FROM {table}; DELETE FROM {table};
             INSERT INTO {table} ({column}) SELECT * FROM dump"
        ));
    }
    rig.host.commit(|db| db.delete("k", &row![2, "y"]));
    assert_eq!(loads(&rig.once()), [("k", Reason::Stale)]);
    assert_eq!(rig.query("SELECT * FROM k"), [row!["z"]]);
    assert_eq!(loads(&rig.once()), []);
}

#[test]
fn once_ends_although_the_source_goes_on() {
    let rig = two_rows(Rig::with_scans());
    rig.host
        .commit(|db| db.insert("t", row![3, "before the start"]));
    let (host, mut id) = (rig.host.clone(), 3);
    let ended = rig.once_with(false, move |_| {
        id += 1;
        host.commit(|db| db.insert("t", row![id, "after the start"]));
        Ok(())
    });
    assert!(ended.unwrap().contains(&Event::CaughtUp));
    assert_eq!(
        rig.query("SELECT v FROM t WHERE id = 3"),
        [row!["before the start"]]
    );
}

#[test]
fn a_target_that_is_deleted_under_a_follower_is_loaded_again() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    std::fs::remove_file(&rig.target).unwrap();
    rig.host.commit(|db| db.insert("t", row![3, "c"]));
    running.wait_for("the load", || {
        running.progress.counters().tables_loaded == 1
    });
    running.stop();
    rig.assert_equal();
}

#[test]
fn a_table_that_has_lost_the_index_that_keeps_its_rowids_is_reloaded() {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        db.create(rowid_keyed("k", &["a"]));
        db.insert("k", row![2, "y"]);
    });
    rig.once();
    rig.execute("DROP INDEX _tapline_key_k; VACUUM");
    assert_eq!(loads(&rig.once()), [("k", Reason::Stale)]);
    assert_eq!(loads(&rig.once()), []);
    rig.assert_equal();
}

#[test]
fn a_table_that_gets_its_name_back_while_the_consumer_catches_up_misses_no_change() {
    fn rename(db: &mut crate::host::Database, from: &str, to: &str) {
        if let Some((table, rows)) = db.contents.tables.remove(from) {
            let mut table = tapline::Table::clone(&table);
            table.name = to.into();
            db.contents.tables.insert(to.into(), (table.into(), rows));
        }
    }
    let rig = two_rows(Rig::with_scans());
    rig.host.commit(|db| {
        rename(db, "t", "briefly");
        db.insert("briefly", row![3, "under another name"]);
    });
    // The consumer has looked at the tables by then, and has passed the change when this load ends.
    add_table(&rig, "other");
    rig.host.lock().between_chunks = Some(Box::new(|db| rename(db, "briefly", "t")));
    rig.once();
    rig.once();
    assert_eq!(rig.query("SELECT count(*) FROM t"), [row![3]]);
}
