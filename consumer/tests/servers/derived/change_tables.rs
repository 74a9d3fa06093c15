//! Every change is appended, and nothing takes one away.

use tapline::Value::Unchanged;
use tapline_consumer::ErrorKind::{Mismatch, Occupied};
use tapline_consumer::Strategy::{Cdc, Mirror, TransactionalCdc};
use tapline_consumer::{Create, Stop, TableMapping, verify};

use super::mapping;
use crate::rig::{Host, Kind, Rig, Source, Target};
use crate::{image, on, on_every_target};

on_every_target!(
    every_change_is_appended_with_its_transaction_and_gaps_are_rows,
    history_outlasts_migrations_reloads_and_other_mappings,
);
on!(transactional_tables_start_together_and_others_each_by_itself: sqlite Sqlite, mysql Mysql);
on!(no_row_outside_a_filter_gets_out_for_want_of_a_before_image: sqlite Sqlite);
on!(no_child_row_tells_of_a_record_outside_a_filter: sqlite Sqlite);
on!(a_time_without_capture_is_one_gap: sqlite Sqlite);
on!(a_backlog_that_the_mapping_no_longer_fits_is_one_gap: sqlite Sqlite);
on!(an_update_that_tells_a_mirror_too_little_costs_no_history: sqlite Sqlite);
on!(a_record_that_does_not_decode_is_a_gap: sqlite Sqlite);
on!(a_change_table_of_the_user_is_filled_and_none_is_made: sqlite Sqlite, postgres Postgres);
on!(a_file_without_scans_gives_its_occurrences_before_and_after: sqlite Sqlite);
on!(a_column_that_cannot_be_widened_in_place_keeps_its_values: postgres Postgres);

fn every_change_is_appended_with_its_transaction_and_gaps_are_rows(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source
        .define("t", &["id INTEGER", "v TEXT", "secret TEXT"], 1);
    rig.source.put("t", 1, image![1, "a", "s"]);
    let few = TableMapping {
        target: Some("few".into()),
        filter: Some("id > 1".into()),
        exclude: vec!["secret".into()],
        ..mapping("t", Cdc)
    };
    rig.request().mappings = vec![mapping("t", Mirror), mapping("t", Cdc), few];
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id, v", 1),
        ["reload|NULL|NULL", "load|1|a"]
    );

    let mut transaction = rig.source.begin();
    transaction.writer.set_user("ada").unwrap();
    let transaction =
        transaction
            .put("t", 2, image![2, "b", "s"])
            .put("t", 2, image![2, "c", Unchanged]);
    transaction
        .put("t", 1, image![3, "a", "s"])
        .delete("t", 2)
        .commit();
    rig.source
        .begin()
        .truncate("t")
        .put("t", 4, image![4, "d", "s"])
        .commit();
    rig.catch_up();
    let expected = [
        "insert|1|ada|2|b|s|NULL",
        r#"before|2|ada|2|b|NULL|["secret"]"#,
        r#"update|2|ada|2|c|NULL|["secret"]"#,
        "before|3|ada|1|a|s|NULL",
        "update|3|ada|3|a|s|NULL",
        "delete|4|ada|2|c|s|NULL",
        "truncate|1|NULL|NULL|NULL|NULL|NULL",
        "insert|2|NULL|4|d|s|NULL",
    ];
    assert_eq!(
        rig.history("t_cdc", "_sequence, _user, id, v, secret, _unknown", 3),
        expected
    );
    let filtered = [
        "insert|2",
        "before|2",
        "update|2",
        "insert|3",
        "delete|2",
        "truncate|NULL",
        "insert|4",
    ];
    assert_eq!(rig.history("few", "id", 2), filtered);
    assert!(!rig.target.columns("few").contains(&"secret".to_owned()));
    let stamps =
        "SELECT count(DISTINCT _position), count(*) FROM t_cdc WHERE _commit_time > '2020-01-01'";
    assert_eq!(rig.target.lines(stamps), ["2|8"]);
    rig.assert_equal(&["t"]);

    // A repair mends the mirror, and leaves history alone.
    rig.target.execute("DELETE FROM t");
    let (requests, target) = (
        rig.options.requests.clone(),
        rig.target.url().parse().unwrap(),
    );
    let options = verify::Options {
        repair: true,
        requests,
        ..Default::default()
    };
    verify::verify(
        &rig.source.url(),
        &target,
        &options,
        &Stop::default(),
        &mut |_, _, _| {},
    )
    .unwrap();
    rig.assert_equal(&["t"]);
    assert_eq!(rig.history("t_cdc", "id", 1).len(), 10);

    // The changes on both sides of a gap are kept, though the mirror skips them.
    rig.source.put("t", 5, image![5, "e", "s"]);
    rig.source.edit("t", |records| drop(records.remove(&4)));
    rig.source.journal().resume(7).unwrap();
    rig.source.journal().resume(9).unwrap();
    rig.source.put("t", 6, image![6, "f", "s"]);
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id", 11),
        [
            "insert|5",
            "gap|NULL",
            "insert|6",
            "reload|NULL",
            "load|5",
            "load|6"
        ]
    );
    assert_eq!(rig.rebuilt("t_cdc", "id, v"), ["5|e", "6|f"]);

    // Numbers go on after a reader has taken all rows away.
    let last = rig.target.client().number("SELECT max(_change) FROM t_cdc");
    rig.target.execute("DELETE FROM t_cdc");
    rig.source.utility("t", [(7, image![7, "g", "s"])]);
    rig.once();
    let numbered =
        [(1, "gap"), (2, "reload"), (3, "load")].map(|(n, it)| format!("{it}|{}", last + n));
    assert_eq!(rig.history("t_cdc", "_change", 1), numbered);
    for table in rig
        .target
        .tables()
        .iter()
        .filter(|name| name.starts_with("_tapline_state"))
    {
        assert_eq!(
            rig.target.lines(&format!("SELECT count(*) FROM {table}")),
            ["0"]
        );
    }
}

fn history_outlasts_migrations_reloads_and_other_mappings(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, a INT, b TEXT); INSERT INTO t VALUES (1, 10, 'x')",
    );
    rig.request().strategy = Cdc;
    rig.once();
    // All of this is in one backlog, and only the rebuild needs a new initial state.
    rig.source.commit("UPDATE t SET a = 11");
    rig.source
        .migrate("ALTER TABLE t RENAME COLUMN a TO n; ALTER TABLE t ADD COLUMN c INT DEFAULT 7");
    rig.source.commit("INSERT INTO t VALUES (2, 20, 'y', 8)");
    rig.catch_up();
    assert_eq!(
        rig.rebuilt("t_cdc", "id, n, b, c"),
        ["1|11|x|7", "2|20|y|8"]
    );
    rig.source.commit("DELETE FROM t WHERE id = 2");
    rig.source.migrate(
        "CREATE TABLE new(id INTEGER PRIMARY KEY, n TEXT); INSERT INTO new SELECT id, 'n' || n FROM t;
         DROP TABLE t; ALTER TABLE new RENAME TO t",
    );
    rig.source.commit("INSERT INTO t VALUES (3, 'z')");
    rig.once();
    assert_eq!(rig.rebuilt("t_cdc", "id, n"), ["1|n11", "3|z"]);
    let old = rig
        .target
        .columns("t_cdc")
        .into_iter()
        .find(|name| name.starts_with("n_"));
    let mut history = rig.history("t_cdc", &format!("id, {}, b, n", old.unwrap()), 2);
    history.retain(|row| !row.starts_with("gap") && !row.starts_with("reload"));
    let expected = [
        "load|1|10|x|NULL",
        "before|1|10|x|NULL",
        "update|1|11|x|NULL",
        "insert|2|20|y|NULL",
        "delete|2|20|y|NULL",
        "insert|3|NULL|NULL|z",
        "load|1|NULL|NULL|n11",
        "load|3|NULL|NULL|z",
    ];
    assert_eq!(history, expected);

    let next = rig.history("t_cdc", "id", 1).len() + 1;
    rig.source.commit("DELETE FROM t WHERE id = 1");
    rig.start_with(true, true).succeeds();
    rig.source
        .migrate("DROP TABLE t; CREATE TABLE other(id INTEGER PRIMARY KEY)");
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id", next),
        ["delete|1", "reload|NULL", "load|3", "drop|NULL"]
    );

    // Not even --replace puts a mirror in its place.
    rig.request().mappings = vec![TableMapping {
        target: Some("t_cdc".into()),
        ..mapping("other", Mirror)
    }];
    rig.start_with(true, true)
        .fails(&[Occupied], &["t_cdc", "no load replaces"]);
    assert_eq!(rig.history("t_cdc", "id", next).len(), 4);

    // One that its user drops starts again with the table as it is.
    rig.request().mappings.clear();
    rig.source.commit("INSERT INTO other VALUES (5)");
    rig.once();
    rig.target.execute("DROP TABLE other_cdc");
    rig.once();
    assert_eq!(rig.history("other_cdc", "id", 1), ["reload|NULL", "load|5"]);
}

fn transactional_tables_start_together_and_others_each_by_itself(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    ["a", "b", "z"]
        .iter()
        .for_each(|table| rig.source.filled(table, 2));
    rig.request().strategy = TransactionalCdc;
    rig.request().mappings = vec![mapping("b", Cdc)];
    rig.source.stall("z");
    let mut running = rig.start();
    running.wait_until("z stalls", |_| rig.source.stalled() == 1);
    let write = |id: i64| {
        let tables = ["a", "b", "z"].into_iter();
        let all = tables.fold(rig.source.begin(), |it, table| {
            it.put(table, id as u64, image![id, "new"])
        });
        all.commit();
    };
    write(3);
    let has = |table: &str, id: i64| {
        rig.target
            .try_lines(&format!("SELECT 1 FROM {table} WHERE id = {id}"))
    };
    running.wait_until("b has it", |_| {
        has("b_cdc", 3).is_ok_and(|rows| rows.len() == 1)
    });
    assert!(has("a_cdc", 3).is_err(), "it must wait for z");

    // What has been loaded meanwhile outlasts a restart.
    running.stop();
    write(4);
    rig.source.release_scans();
    assert_eq!(rig.once().tables("loaded"), ["z"]);
    write(5);
    rig.catch_up();
    let [a, z] = ["a_cdc", "z_cdc"].map(|table| rig.history(table, "id, _position", 1));
    assert_eq!(a, z);
    let expected = [
        "reload|NULL",
        "load|1",
        "load|2",
        "load|3",
        "load|4",
        "insert|5",
    ];
    assert_eq!(rig.history("a_cdc", "id", 1), expected);
    assert_eq!(
        rig.history("b_cdc", "id", 4),
        ["insert|3", "insert|4", "insert|5"]
    );
    let place = rig.source.journal().summary().unwrap().consumers;
    assert!(place.iter().all(|it| !it.rebuildable) && !place.is_empty());
}

fn a_file_without_scans_gives_its_occurrences_before_and_after(kind: Kind) {
    let mut rig = Rig::between(Host::with_scans(false), Target::new(kind));
    rig.request().strategy = Cdc;
    rig.source.define_fdt("f", "1,AA,2,A\n1,AM,1,U,MU", None);
    rig.source.put("f", 1, b"aa\x03123".into());
    rig.source.put("f", 1, b"ab\x0215".into());
    rig.source.begin().delete("f", 1).commit();
    rig.once();
    assert_eq!(
        rig.history("f_cdc", "AA", 1),
        ["insert|aa", "before|aa", "update|ab", "delete|ab"]
    );
    let occurrences = rig.history("f_AM_cdc", "occurrence, AM", 4);
    assert_eq!(
        occurrences,
        [
            "before|2|2",
            "update|2|5",
            "delete|3|3",
            "delete|2|5",
            "delete|1|1"
        ]
    );
}

fn a_column_that_cannot_be_widened_in_place_keeps_its_values(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, v REAL); INSERT INTO t VALUES (1, 0.5)",
    );
    rig.request().strategy = Cdc;
    rig.once();
    rig.source.commit("INSERT INTO t VALUES (2, 'text')");
    rig.once();
    assert_eq!(rig.rebuilt("t_cdc", "id, v"), ["1|0.5", "2|text"]);
    let old = rig
        .target
        .columns("t_cdc")
        .into_iter()
        .find(|name| name.starts_with("v_"));
    assert_eq!(
        rig.history("t_cdc", &old.unwrap(), 2)[..2],
        ["load|0.5", "insert|NULL"]
    );
}

fn no_row_outside_a_filter_gets_out_for_want_of_a_before_image(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    (rig.source).define("t", &["id INTEGER", "land TEXT", "v TEXT"], 1);
    rig.request().mappings = vec![TableMapping {
        filter: Some("land = 'DE'".into()),
        exclude: vec!["land".into()],
        ..mapping("t", Cdc)
    }];
    for (id, land) in [(1, "DE"), (2, "US"), (3, "US")] {
        rig.source.put("t", id as u64, image![id, land, "old"]);
    }
    rig.once();
    (rig.source.begin().keys_only())
        .put("t", 1, image![1, "US", "private"])
        .put("t", 2, image![2, "US", "private"])
        .put("t", 3, image![3, "DE", "open"])
        .commit();
    rig.source.begin().keys_only().delete("t", 1).commit();
    rig.once();
    let mut history = rig.history("t_cdc", "id, v", 3);
    assert_eq!(history.pop().unwrap(), "load|3|open");
    history.retain(|row| !row.ends_with("|NULL|NULL"));
    assert_eq!(history, ["update|3|open"]);
    let next = rig.history("t_cdc", "id", 1).len() + 1;

    // Nothing tells which of these two passes.
    (rig.source.begin().keys_only())
        .put("t", 2, image![2, Unchanged, "private"])
        .put("t", 3, image![3, Unchanged, "again"])
        .commit();
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id, v", next),
        ["gap|NULL|NULL", "reload|NULL|NULL", "load|3|again"]
    );
}

fn no_child_row_tells_of_a_record_outside_a_filter(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.define_fdt("f", "1,AA,1,A\n1,AM,1,U,MU", None);
    rig.request().mappings = vec![TableMapping {
        filter: Some("AA = 'y'".into()),
        ..mapping("f", Cdc)
    }];
    rig.source.put("f", 7, b"n\x011".into());
    rig.once();
    rig.source.begin().keys_only().delete("f", 7).commit();
    rig.once();
    for table in ["f_cdc", "f_AM_cdc"] {
        assert_eq!(rig.history(table, "isn", 2), ["gap|NULL", "reload|NULL"]);
    }
}

fn a_time_without_capture_is_one_gap(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.filled("t", 1);
    rig.request().strategy = Cdc;
    rig.once();
    for captured in [false, true] {
        rig.source.journal().capture(1, captured).unwrap();
    }
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id", 3),
        ["gap|NULL", "reload|NULL", "load|1"]
    );
}

fn a_record_that_does_not_decode_is_a_gap(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.request().strategy = Cdc;
    rig.source.define_fdt("f", "1,AA,2,U", None);
    rig.once();
    for (isn, record) in [(1, b"11"), (2, b"zz"), (3, b"33")] {
        rig.source.put("f", isn, record.into());
    }
    (rig.source).edit("f", |records| drop(records.insert(2, b"22".into())));
    rig.once();
    assert_eq!(
        rig.history("f_cdc", "AA", 2),
        [
            "insert|11",
            "gap|NULL",
            "insert|33",
            "reload|NULL",
            "load|11",
            "load|22",
            "load|33"
        ]
    );
}

fn a_change_table_of_the_user_is_filled_and_none_is_made(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.filled("t", 1);
    rig.request().strategy = Cdc;
    rig.request().create = Create::Never;
    rig.fails(&[Mismatch], &["t_cdc", "never"]);
    rig.target.execute(
        "CREATE TABLE t_cdc (_change bigint PRIMARY KEY, _position text, _transaction bigint,
            _sequence bigint, _operation text, _commit_time timestamptz, _user text, _unknown text,
            id bigint, v text, mine text DEFAULT 'mine')",
    );
    rig.once();
    rig.source.put("t", 2, image![2, "new"]);
    rig.catch_up();
    rig.start_with(true, true).succeeds();
    let expected = [
        "reload|NULL|mine",
        "load|1|mine",
        "insert|2|mine",
        "reload|NULL|mine",
    ];
    assert_eq!(rig.history("t_cdc", "id, mine", 1)[..4], expected);
}

fn a_backlog_that_the_mapping_no_longer_fits_is_one_gap(kind: Kind) {
    let mut rig = Rig::new(kind, "CREATE TABLE t(id INTEGER PRIMARY KEY, secret TEXT)");
    rig.request().mappings = vec![TableMapping {
        exclude: vec!["secret".into()],
        ..mapping("t", Cdc)
    }];
    rig.once();
    rig.source.commit("INSERT INTO t VALUES (1, 'hush')");
    rig.source.commit("INSERT INTO t VALUES (2, 'hush')");
    rig.source.migrate("ALTER TABLE t RENAME secret TO hidden");
    rig.source.commit("DELETE FROM t WHERE id = 1");
    rig.request().mappings[0].exclude = vec!["hidden".into()];
    rig.once();
    assert_eq!(
        rig.history("t_cdc", "id", 2),
        ["gap|NULL", "delete|1", "reload|NULL", "load|2"]
    );
    assert_eq!(rig.target.columns("t_cdc").last().unwrap(), "id");
}

fn an_update_that_tells_a_mirror_too_little_costs_no_history(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    (rig.source).define("t", &["id INTEGER", "n INTEGER", "big TEXT"], 1);
    let filtered = TableMapping {
        filter: Some("n > 0".into()),
        ..mapping("t", Mirror)
    };
    rig.request().mappings = vec![filtered, mapping("t", Cdc)];
    rig.source.put("t", 1, image![1, 0, "big"]);
    rig.once();
    rig.source.put("t", 1, image![1, 1, Unchanged]);
    rig.once();
    rig.assert_equal(&["t"]);
    assert_eq!(
        rig.history("t_cdc", "n", 3),
        ["before|0", "update|1", "reload|NULL", "load|1"]
    );
}
