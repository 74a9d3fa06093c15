//! Changes of schema are followed in order, and in place wherever that is sure to be right.

use tapline_consumer::ErrorKind;

use crate::on_every_target;
use crate::rig::{Events, Kind, Rig};

on_every_target!(
    queued_rows_keep_the_schema_of_their_time,
    alterations_with_no_write_between_them_are_followed_in_place,
    a_running_consumer_follows_with_or_without_a_write,
    old_rows_get_the_default_or_are_reloaded,
    a_column_that_was_dropped_and_added_again_loses_its_values,
    a_new_column_is_not_taken_for_a_dropped_one_with_a_similar_default,
    a_name_that_comes_back_is_followed_both_ways,
    a_transaction_may_write_before_and_after_it_alters,
    every_kind_of_key_survives_alterations,
    a_rebuilt_table_keeps_its_identity_and_misses_nothing,
    a_new_table_is_loaded_and_a_dropped_one_is_kept,
    a_migration_in_steps_leaves_no_litter,
    a_view_of_a_dropped_column_is_never_dropped_with_it,
    fields_are_added_to_a_live_file_in_place,
);

const SHOP: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, n INTEGER, v TEXT);
    CREATE INDEX tn ON t(n);
    CREATE TABLE other(id INTEGER PRIMARY KEY);
    INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b')";

fn loaded(kind: Kind) -> Rig {
    let rig = Rig::new(kind, SHOP);
    rig.once();
    rig
}

/// The target has the same columns, as well as the same rows.
#[track_caller]
pub fn assert_same(rig: &Rig, table: &str) {
    rig.assert_equal(&[table]);
    let of_sqlite = format!("SELECT name FROM pragma_table_info('{table}')");
    let mut wanted = rig.source.lines(&of_sqlite);
    let mut found = rig.target.columns(table);
    found.retain(|name| name != "rowid");
    wanted.sort();
    found.sort();
    assert_eq!(found, wanted);
}

fn changes(events: &Events) -> Vec<&str> {
    let altered = events.named("altered");
    altered
        .map(|event| event["change"].as_str().unwrap())
        .collect()
}

fn queued_rows_keep_the_schema_of_their_time(kind: Kind) {
    let rig = loaded(kind);
    rig.source.execute(
        "INSERT INTO t VALUES (3, 30, 'c');
         ALTER TABLE t RENAME v TO w;
         INSERT INTO t VALUES (4, 40, 'd');
         ALTER TABLE t DROP w;
         INSERT INTO t VALUES (5, 50);
         ALTER TABLE t ADD w TEXT DEFAULT 'it''s \\ new';
         INSERT INTO t VALUES (6, 60, NULL);
         UPDATE t SET n = n + 1 WHERE id < 3",
    );
    let expected = [r#"renamed "v" to "w""#, r#"dropped "w""#, r#"added "w""#];
    assert_eq!(changes(&rig.catch_up()), expected);
    assert_same(&rig, "t");
}

fn alterations_with_no_write_between_them_are_followed_in_place(kind: Kind) {
    let rig = loaded(kind);
    for script in [
        "ALTER TABLE t RENAME n TO m; ALTER TABLE t ADD c INTEGER DEFAULT 7; ALTER TABLE t DROP v",
        "ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME m TO M",
        "UPDATE t SET c = k; ALTER TABLE t RENAME M TO x; ALTER TABLE t RENAME c TO M;
         ALTER TABLE t RENAME x TO c",
        "DROP INDEX tn; INSERT INTO other VALUES (1); ALTER TABLE t DROP c",
    ] {
        rig.source.execute(script);
        rig.catch_up();
        assert_same(&rig, "t");
    }
    rig.source.execute("UPDATE t SET k = k + 5");
    rig.catch_up();
    assert_same(&rig, "t");
}

fn a_running_consumer_follows_with_or_without_a_write(kind: Kind) {
    let rig = loaded(kind);
    let mut running = rig.follow();
    for script in [
        "ALTER TABLE t ADD c INTEGER DEFAULT 7; INSERT INTO t(id) VALUES (3)",
        "ALTER TABLE t RENAME v TO w",
    ] {
        rig.source.execute(script);
        rig.wait_until_equal(&mut running, &["t"]);
    }
    running.stop().assert_no_load();
    assert_same(&rig, "t");
}

fn old_rows_get_the_default_or_are_reloaded(kind: Kind) {
    let rig = loaded(kind);
    rig.source.execute(
        "ALTER TABLE t ADD a BOOLEAN NOT NULL DEFAULT TRUE;
         ALTER TABLE t ADD b REAL DEFAULT 0.25;
         ALTER TABLE t ADD c TEXT DEFAULT -5;
         ALTER TABLE t ADD d BLOB DEFAULT x'00ff';
         ALTER TABLE t ADD e DATETIME DEFAULT '2020-02-03 04:05:06';
         ALTER TABLE t ADD f DECIMAL(10,2) DEFAULT '1.50';
         ALTER TABLE t ADD g",
    );
    rig.catch_up();
    let bytes = kind.pick("x'00ff'", r"'\x00ff'", "x'00ff'");
    let old_rows = format!(
        "SELECT count(*) FROM t WHERE a = TRUE AND b = 0.25 AND c = '-5' AND d = {bytes}
         AND e = '2020-02-03 04:05:06' AND f = 1.5 AND g IS NULL"
    );
    assert_eq!(rig.target.lines(&old_rows), ["2"]);

    // SQLite takes a default that does not fit the type.
    rig.source
        .execute("ALTER TABLE t ADD h INTEGER DEFAULT 'none'");
    rig.once();
    assert_eq!(rig.target.lines("SELECT h FROM t"), ["none"; 2]);

    rig.source
        .execute("ALTER TABLE t ADD i TEXT DEFAULT (CAST(3 AS TEXT))");
    assert_eq!(rig.once().tables("loading"), ["t"]);
    assert_eq!(rig.target.lines("SELECT i FROM t"), ["3"; 2]);
}

fn a_column_that_was_dropped_and_added_again_loses_its_values(kind: Kind) {
    for write in ["", "INSERT INTO t VALUES (3, 30, 'c')"] {
        let rig = loaded(kind);
        let again = "ALTER TABLE t DROP v; ALTER TABLE t ADD v TEXT";
        rig.source.execute(&format!("{again}; {write}"));
        assert_eq!(rig.once().tables("loading"), ["t"]);
        assert_same(&rig, "t");
        rig.source.execute("UPDATE t SET v = 'later'");
        rig.catch_up();
        assert_same(&rig, "t");
    }
}

fn a_new_column_is_not_taken_for_a_dropped_one_with_a_similar_default(kind: Kind) {
    let rig = loaded(kind);
    rig.source.execute(
        "ALTER TABLE t ADD first TEXT; ALTER TABLE t ADD old INTEGER DEFAULT 100;
         INSERT INTO other VALUES (1)",
    );
    rig.once();
    rig.source.execute(
        "ALTER TABLE t DROP old; INSERT INTO other VALUES (2);
         ALTER TABLE t ADD new INTEGER DEFAULT 200; INSERT INTO other VALUES (3)",
    );
    rig.once().assert_no_load();
    assert_same(&rig, "t");
}

fn a_name_that_comes_back_is_followed_both_ways(kind: Kind) {
    let rig = loaded(kind);
    let there_and_back = "ALTER TABLE t RENAME v TO w; UPDATE t SET w = w || 'w';
        ALTER TABLE t RENAME w TO v";
    for after in ["", "UPDATE t SET v = v || 'v'"] {
        rig.source.execute(&format!(
            "UPDATE t SET n = n + 1; {there_and_back}; {after}"
        ));
        rig.catch_up();
        assert_same(&rig, "t");
    }
}

fn a_transaction_may_write_before_and_after_it_alters(kind: Kind) {
    let rig = loaded(kind);
    rig.source.commit(
        "INSERT INTO other VALUES (1); ALTER TABLE t ADD c INTEGER DEFAULT 7; UPDATE t SET c = id",
    );
    assert_eq!(changes(&rig.catch_up()), [r#"added "c""#]);
    rig.assert_equal(&["t", "other"]);

    rig.source
        .commit("UPDATE t SET v = 'old'; ALTER TABLE t DROP c; INSERT INTO t VALUES (3, 3, 'new')");
    // There DDL commits, and would show half of the transaction.
    let reloads = usize::from(kind == Kind::Mysql);
    assert_eq!(rig.once().count("loading"), reloads);
    assert_same(&rig, "t");
}

fn every_kind_of_key_survives_alterations(kind: Kind) {
    let tables = ["named", "clustered", "keyless"];
    let rig = Rig::new(
        kind,
        "CREATE TABLE named(a INTEGER, k TEXT PRIMARY KEY, b TEXT);
         CREATE TABLE clustered(a INTEGER, k TEXT PRIMARY KEY, b TEXT) WITHOUT ROWID;
         CREATE TABLE keyless(a INTEGER, k TEXT, b TEXT)",
    );
    for script in [
        "INSERT INTO @ VALUES (1, 'x', 'b'), (2, 'y', 'b'), (3, 'z', 'b')",
        "ALTER TABLE @ DROP a; ALTER TABLE @ RENAME k TO name; DELETE FROM @ WHERE name = 'x'",
        "ALTER TABLE @ ADD c INTEGER DEFAULT 1; UPDATE @ SET name = 'w' WHERE name = 'y'",
    ] {
        for table in tables {
            rig.source.execute(&script.replace('@', table));
        }
        assert!(
            rig.once()
                .named("loading")
                .all(|event| event["reason"] == "new")
        );
        tables.iter().for_each(|table| assert_same(&rig, table));
    }
}

const REBUILD: [&str; 4] = [
    "CREATE TABLE new__t(id INTEGER PRIMARY KEY, v TEXT, n TEXT NOT NULL, c INTEGER)",
    "INSERT INTO new__t SELECT id, v, 'n' || n, id FROM t",
    "DROP TABLE t",
    "ALTER TABLE new__t RENAME TO t",
];

fn a_rebuilt_table_keeps_its_identity_and_misses_nothing(kind: Kind) {
    for who_arms in ["INSERT INTO other VALUES (1)", ""] {
        let rig = loaded(kind);
        (rig.target)
            .execute("CREATE VIEW mine AS SELECT id, v FROM t; CREATE INDEX my_index ON t(id, n)");
        rig.source.execute("INSERT INTO t VALUES (3, 30, 'queued')");
        rig.source.commit(&REBUILD.join(";"));
        rig.source
            .execute("INSERT INTO t VALUES (4, 'unarmed', 'n', 4); DELETE FROM t WHERE id = 1");
        rig.source.execute(&format!(
            "{who_arms}; UPDATE t SET v = 'later' WHERE id = 2"
        ));
        let events = rig.once();
        assert_eq!(events.tables("loaded").last(), Some(&"t"));
        assert_eq!(events.count("dropped") + events.count("uncovered"), 0);
        assert_same(&rig, "t");
        let mine = rig.target.lines("SELECT v FROM mine ORDER BY id");
        assert_eq!(mine, ["later", "queued", "unarmed"]);
        let on = kind.pick("", "", "ON t");
        rig.target.execute(&format!("DROP INDEX my_index {on}"));

        rig.source.execute("DELETE FROM t WHERE id = 2");
        rig.catch_up();
        assert_same(&rig, "t");
    }
}

fn a_new_table_is_loaded_and_a_dropped_one_is_kept(kind: Kind) {
    let rig = loaded(kind);
    let mut running = rig.follow();
    rig.source
        .commit("CREATE TABLE x(id INT PRIMARY KEY); INSERT INTO x VALUES (1)");
    rig.source
        .execute("INSERT INTO t VALUES (3, 30, 'last'); DROP TABLE t");
    rig.source.execute("CREATE TABLE y AS SELECT 5 AS five");
    rig.wait_until_equal(&mut running, &["x", "y"]);
    running.wait_for_event("dropped");
    let events = running.stop();
    assert_eq!(events.tables("dropped"), ["t"]);
    assert_eq!(events.tables("loading"), ["x", "y"]);
    assert_eq!(rig.target.lines("SELECT count(*) FROM t"), ["3"]);
}

fn a_migration_in_steps_leaves_no_litter(kind: Kind) {
    let rig = loaded(kind);
    let mut running = rig.follow();
    for step in REBUILD {
        // Other writers go on meanwhile, and the consumer looks at the schema every second.
        rig.source
            .execute(&format!("{step}; INSERT INTO other DEFAULT VALUES"));
        rig.wait_until_equal(&mut running, &["other"]);
        std::thread::sleep(std::time::Duration::from_millis(1100));
    }
    rig.wait_until_equal(&mut running, &["t"]);
    let events = running.stop();
    assert_eq!(events.tables("loading"), ["t"]);
    assert_eq!(events.count("dropped"), 0, "{events:?}");
    assert!(!rig.target.tables().contains(&"new__t".to_owned()));
}

fn a_view_of_a_dropped_column_is_never_dropped_with_it(kind: Kind) {
    let rig = loaded(kind);
    rig.target
        .execute("CREATE VIEW my_report AS SELECT v FROM t");
    rig.source
        .execute("ALTER TABLE t DROP v; INSERT INTO t VALUES (3, 30)");
    rig.fails(&[ErrorKind::Mismatch], &["my_report"]);
    assert_eq!(rig.target.lines("SELECT count(v) FROM my_report"), ["2"]);
    rig.target.execute("DROP VIEW my_report");
    rig.catch_up();
    assert_same(&rig, "t");
}

fn fields_are_added_to_a_live_file_in_place(kind: Kind) {
    let rig = Rig::with_host(kind);
    rig.source.define_fdt("f", "1,AA,3,A", None);
    rig.source.put("f", 1, b"ann".into());
    rig.once();
    rig.source.put("f", 2, b"bob".into());
    rig.source
        .redefine_fdt("f", "1,AA,3,A % 1,AB,2,U % 1,AC,1,A");
    rig.source.put("f", 3, b"cyd42x".into());
    assert_eq!(changes(&rig.catch_up()), [r#"added "AB", added "AC""#]);
    let rows = rig.target.lines("SELECT * FROM f ORDER BY isn");
    assert_eq!(rows, ["1|ann|0|", "2|bob|0|", "3|cyd|42|x"]);
}
