//! Requests for changes, whose rows no load could bring back, through migrations and deploys.

use tapline_consumer::Kind::{self as RequestKind, Changes, Copy, Synchronize};
use tapline_consumer::{Create, ErrorKind, Request, Strategy, TableMapping};
use tapline_testbed::PATIENCE;

use crate::rig::{Events, Kind, Rig};
use crate::{image, on_every_target};

on_every_target!(
    rows_stay_through_a_rebuild_and_through_columns_that_go_and_come,
    rows_stay_when_another_source_table_or_kind_takes_over,
    an_altered_request_keeps_its_queue,
    a_column_that_stays_behind_keeps_its_values,
    a_transaction_that_writes_and_then_retypes_a_column_can_be_got_past,
    a_renamed_request_keeps_its_queue_when_it_is_altered,
    a_mapping_that_returns_leaves_its_sibling_alone,
    a_transaction_may_write_before_and_after_it_renames_columns,
    a_synchronize_loads_a_table_that_has_missed_rows_and_gained_a_column,
    a_synchronize_takes_back_a_column_that_was_left_behind,
    columns_of_another_host_table_are_known_by_name,
);

const COLUMNS: &str = "(id INTEGER PRIMARY KEY, v TEXT, w TEXT)";

fn request(kind: RequestKind) -> Request {
    Request {
        name: "r".into(),
        kind,
        ..Request::default()
    }
}

fn mapped(mapping: TableMapping) -> Request {
    Request {
        mappings: vec![mapping],
        ..request(Changes)
    }
}

fn without_w() -> Request {
    mapped(TableMapping {
        table: "t".into(),
        exclude: vec!["w".into()],
        ..TableMapping::default()
    })
}

/// The target has the row 1 of `t`.
fn rig(kind: Kind, request: Request) -> Rig {
    let mut rig = Rig::new(kind, &format!("CREATE TABLE t {COLUMNS}"));
    run(&mut rig, request);
    insert(&rig, "t", 1);
    rig.once();
    rig
}

fn insert(rig: &Rig, table: &str, id: u32) {
    (rig.source).commit(&format!("INSERT INTO {table} (id) VALUES ({id})"));
}

fn ids(rig: &Rig, table: &str) -> String {
    let ids = rig
        .target
        .lines(&format!("SELECT id FROM {table} ORDER BY id"));
    ids.join(" ")
}

fn run(rig: &mut Rig, request: Request) -> Events {
    rig.options.requests = vec![request];
    rig.once()
}

fn rebuild(rig: &Rig, columns: &str) {
    rig.source.migrate(&format!(
        "CREATE TABLE new_t {columns}; INSERT INTO new_t (id) SELECT id FROM t;
         DROP TABLE t; ALTER TABLE new_t RENAME TO t; SELECT tapline_enable()"
    ));
}

fn rows_stay_through_a_rebuild_and_through_columns_that_go_and_come(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    rebuild(&rig, COLUMNS);
    rig.source.commit("INSERT INTO t VALUES (2, 'v', 'w')");
    assert_eq!(rig.once().count("missed"), 1);

    insert(&rig, "t", 3);
    run(&mut rig, without_w());
    rig.source.migrate("ALTER TABLE t DROP v");
    rig.source.commit("INSERT INTO t VALUES (4, 'back')");
    rig.source.migrate("ALTER TABLE t ADD z TEXT");
    rig.source.commit("UPDATE t SET z = 'new' WHERE id = 4");
    run(&mut rig, request(Changes));
    let rows = rig
        .target
        .lines("SELECT id, v, w, z FROM t WHERE id IN (2, 4) ORDER BY id");
    assert_eq!(rows, ["2|v|w|NULL", "4|NULL|back|new"]);

    rig.options.steering.set_stopped(&["r".into()]).unwrap();
    rig.once();
    insert(&rig, "t", 0);
    rebuild(&rig, "(id INTEGER PRIMARY KEY, w BLOB)");
    insert(&rig, "t", 5);
    rig.once();
    rig.options.steering.set_stopped(&[]).unwrap();
    rig.fails(&[ErrorKind::Mismatch], &["\"t\"", "another type"]);
    assert_eq!(ids(&rig, "t"), "0 1 2 3 4");
    rig.target.execute("ALTER TABLE t RENAME TO kept");
    rig.once();
    insert(&rig, "t", 6);
    rig.once();
    assert_eq!([ids(&rig, "kept"), ids(&rig, "t")], ["0 1 2 3 4", "5 6"]);
}

fn a_column_that_stays_behind_keeps_its_values(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    rig.source.commit("UPDATE t SET v = 'old', w = 'kept'");
    rig.source.migrate("ALTER TABLE t ADD better TEXT");
    rig.source.commit("UPDATE t SET better = 'new'");
    rig.source.migrate("ALTER TABLE t DROP v");
    insert(&rig, "t", 2);
    rig.source.migrate("ALTER TABLE t RENAME better TO v");
    insert(&rig, "t", 3);
    rig.once();
    let aside = rig.target.columns("t").remove(1);
    let first = |rig: &Rig| {
        rig.target
            .lines(&format!("SELECT {aside}, v, w FROM t WHERE id = 1"))
    };
    assert_eq!(first(&rig), ["old|new|kept"]);

    // One transaction writes under two definitions.
    rig.source.migrate(
        "INSERT INTO t (id) VALUES (4);
         CREATE TABLE new_t (id INTEGER PRIMARY KEY, v TEXT, w TEXT, z TEXT);
         DROP TABLE t; ALTER TABLE new_t RENAME TO t; SELECT tapline_enable();
         INSERT INTO t (id) VALUES (5)",
    );
    run(&mut rig, without_w());
    insert(&rig, "t", 6);
    run(&mut rig, request(Changes));
    assert_eq!(ids(&rig, "t"), "1 2 3 4 5 6");
    assert_eq!(first(&rig), ["old|new|kept"]);
}

fn rows_stay_when_another_source_table_or_kind_takes_over(kind: Kind) {
    let mut rig = rig(kind, request(Synchronize));
    // Its rows are given up for a load that never comes.
    let (steering, running) = (rig.options.steering.clone(), rig.follow());
    steering.set_stopped(&["r".into()]).unwrap();
    steering.reload("r", &[]).unwrap();
    steering.set_requests(&[request(Changes)]).unwrap();
    steering.set_stopped(&[]).unwrap();
    insert(&rig, "t", 2);
    assert!(steering.drain(PATIENCE));
    running.stop();
    rig.options.steering = Default::default();
    assert_eq!(ids(&rig, "t"), "1 2");

    rig.source.commit("UPDATE t SET v = 'kept'");
    rig.once();
    rig.source.migrate("ALTER TABLE t RENAME TO x");
    rig.source.migrate("ALTER TABLE x RENAME v TO old");
    let (table, target) = ("x".to_owned(), Some("t".to_owned()));
    let mut onto_t = mapped(TableMapping {
        table,
        target,
        ..TableMapping::default()
    });
    onto_t.tables = vec!["x".into()];
    insert(&rig, "x", 3);
    run(&mut rig, onto_t.clone());
    assert_eq!(rig.target.lines("SELECT old FROM t WHERE id = 1"), ["kept"]);
    assert_eq!(ids(&rig, "t"), "1 2 3");

    rig.source
        .migrate("CREATE TABLE y (id TEXT PRIMARY KEY) WITHOUT ROWID; SELECT tapline_enable()");
    (onto_t.tables[0], onto_t.mappings[0].table) = ("y".into(), "y".into());
    rig.options.requests = vec![onto_t];
    rig.fails(&[ErrorKind::Mismatch], &["\"t\"", "another key"]);
    assert_eq!(ids(&rig, "t"), "1 2 3");
}

fn an_altered_request_keeps_its_queue(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    let (steering, prefix) = (rig.options.steering.clone(), Some("p_".to_owned()));
    let prefixed = Request {
        prefix,
        ..request(Changes)
    };
    steering.set_stopped(&["r".into()]).unwrap();
    insert(&rig, "t", 2);
    run(&mut rig, prefixed.clone());
    insert(&rig, "t", 3);
    steering.set_stopped(&[]).unwrap();
    run(&mut rig, prefixed);
    assert_eq!([ids(&rig, "t"), ids(&rig, "p_t")], ["1", "2 3"]);

    insert(&rig, "t", 4);
    run(&mut rig, request(Changes));
    assert_eq!([ids(&rig, "t"), ids(&rig, "p_t")], ["1 4", "2 3"]);
}

fn a_transaction_that_writes_and_then_retypes_a_column_can_be_got_past(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    let retype = |rig: &Rig, id: u32, to: &str, then: &str| {
        rig.source.migrate(&format!(
            "INSERT INTO t (id) VALUES ({id}); DROP TABLE t;
             CREATE TABLE t (id INTEGER PRIMARY KEY, w {to}); SELECT tapline_enable(); {then}"
        ));
    };
    retype(&rig, 2, "BLOB", "SELECT 1");
    insert(&rig, "t", 3);
    rig.fails(&[ErrorKind::Mismatch], &["another type"]);
    rig.target.execute("ALTER TABLE t RENAME TO kept");
    rig.once();
    assert_eq!([ids(&rig, "kept"), ids(&rig, "t")], ["1 2", "3"]);

    retype(&rig, 4, "TEXT", "INSERT INTO t (id) VALUES (5)");
    let error = rig.fails(&[ErrorKind::Mismatch], &["another type"]);
    assert!(error.next_step().unwrap().contains("`exclude`"));
    run(&mut rig, without_w());
    assert_eq!(ids(&rig, "t"), "3 4 5");

    rig.source.migrate(
        "INSERT INTO t (id) VALUES (6); DROP TABLE t; CREATE TABLE t (id TEXT PRIMARY KEY, w);
         SELECT tapline_enable(); INSERT INTO t (id) VALUES (7)",
    );
    rig.fails(&[ErrorKind::Mismatch], &["another key"]);
    rig.target.execute("DROP TABLE t");
    let steering = rig.options.steering.clone();
    steering.set_stopped(&["r".into()]).unwrap();
    let running = rig.follow();
    steering.discard("r").unwrap();
    steering.reload("r", &[]).unwrap();
    steering.set_stopped(&[]).unwrap();
    insert(&rig, "t", 8);
    assert!(steering.drain(PATIENCE));
    running.stop();
    assert_eq!(ids(&rig, "t"), "8");
}

fn a_renamed_request_keeps_its_queue_when_it_is_altered(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    let mut renamed = Request {
        name: "renamed".into(),
        ..request(Changes)
    };
    run(&mut rig, renamed.clone());
    let steering = rig.options.steering.clone();
    steering.set_stopped(&["renamed".into()]).unwrap();
    rig.once();
    insert(&rig, "t", 2);
    rig.once();
    renamed.prefix = Some("p_".into());
    steering.set_stopped(&[]).unwrap();
    run(&mut rig, renamed);
    assert_eq!([ids(&rig, "t"), ids(&rig, "p_t")], ["1", "2"]);
}

fn a_mapping_that_returns_leaves_its_sibling_alone(kind: Kind) {
    let onto = |targets: &[&str]| Request {
        create: Create::Replace,
        mappings: Vec::from_iter(targets.iter().map(|&target| TableMapping {
            table: "t".into(),
            target: Some(target.into()),
            ..TableMapping::default()
        })),
        ..request(Changes)
    };
    let mut rig = rig(kind, onto(&["a", "b"]));
    run(&mut rig, onto(&["a"]));
    insert(&rig, "t", 2);
    rig.once();
    insert(&rig, "t", 3);
    assert_eq!(run(&mut rig, onto(&["a", "b"])).count("missed"), 1);
    insert(&rig, "t", 4);
    assert_eq!(rig.once().count("missed"), 0);
    assert_eq!([ids(&rig, "a"), ids(&rig, "b")], ["1 2 3 4", "1 3 4"]);
}

fn a_transaction_may_write_before_and_after_it_renames_columns(kind: Kind) {
    let [mirror, history] = [Strategy::Mirror, Strategy::Cdc].map(|strategy| {
        let request = Request {
            strategy,
            ..request(Changes)
        };
        let rig = rig(kind, request);
        rig.source.migrate(
            "INSERT INTO t VALUES (2, 'v2', 'w2');
             ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD v TEXT; SELECT tapline_enable();
             INSERT INTO t VALUES (3, 'v3', 'w3', 'new3')",
        );
        rig.once();
        if strategy == Strategy::Mirror {
            let rows = rig.target.lines("SELECT old, v FROM t WHERE id = 3");
            assert_eq!(rows, ["v3|new3"]);
        }
        (rig.source).commit("INSERT INTO t VALUES (4, 'v4', 'w4', 'new4')");
        rig.once();
        rig
    });
    for (rig, table) in [(mirror, "t"), (history, "t_cdc")] {
        let select = format!("SELECT old, w, v FROM {table} WHERE id > 1 ORDER BY id");
        let rows = rig.target.lines(&select);
        assert_eq!(rows, ["v2|w2|NULL", "v3|w3|new3", "v4|w4|new4"]);
    }
}

fn a_synchronize_loads_a_table_that_has_missed_rows_and_gained_a_column(kind: Kind) {
    let mut rig = rig(kind, request(Synchronize));
    rig.source
        .migrate("CREATE TABLE u (id INTEGER PRIMARY KEY)");
    let only_u = |kind| Request {
        tables: vec!["u".into()],
        ..request(kind)
    };
    run(&mut rig, only_u(Synchronize));
    insert(&rig, "t", 2);
    rig.source.migrate("ALTER TABLE t ADD z TEXT");
    insert(&rig, "u", 1);
    rig.once();
    // The request's beginning is then older than the journal's end.
    let steering = rig.options.steering.clone();
    steering.set_stopped(&["r".into()]).unwrap();
    run(&mut rig, request(Changes));
    insert(&rig, "u", 2);
    steering.set_stopped(&[]).unwrap();
    rig.once();
    run(&mut rig, request(Synchronize));
    assert_eq!(ids(&rig, "t"), "1 2");
}

fn a_synchronize_takes_back_a_column_that_was_left_behind(kind: Kind) {
    let mut rig = rig(kind, request(Changes));
    rig.source.commit("UPDATE t SET w = 'old'");
    rig.once();
    rig.source.commit("UPDATE t SET w = 'new'");
    run(&mut rig, without_w());
    run(&mut rig, request(Synchronize));
    rig.assert_equal(&["t"]);
}

fn columns_of_another_host_table_are_known_by_name(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    rig.source.define("a", &["id INTEGER", "name TEXT"], 1);
    rig.source.define("b", &["id INTEGER", "city TEXT"], 1);
    for (id, table) in [(1_i64, "a"), (2, "b")] {
        let mut request = mapped(TableMapping {
            table: table.into(),
            target: Some("t".into()),
            ..TableMapping::default()
        });
        request.tables = vec![table.into()];
        rig.options.requests = vec![request];
        rig.once();
        rig.source.put(table, id as u64, image![id, table]);
        rig.once();
    }
    let rows = rig.target.lines("SELECT name, city FROM t ORDER BY id");
    assert_eq!(rows, ["a|NULL", "NULL|b"]);
}

#[test]
fn a_stopped_request_misses_nothing_of_a_table_that_was_dropped_on_the_target() {
    let rig = rig(Kind::Sqlite, request(Changes));
    rig.target.execute("DROP TABLE t");
    rig.options.steering.set_stopped(&["r".into()]).unwrap();
    insert(&rig, "t", 2);
    rig.once();
    rig.options.steering.set_stopped(&[]).unwrap();
    rig.once();
    assert_eq!(ids(&rig, "t"), "2");
}

#[test]
fn each_table_that_was_dropped_on_the_target_begins_again_where_it_stood() {
    let mut rig = rig(Kind::Sqlite, request(Changes));
    rig.source.migrate(&format!("CREATE TABLE u {COLUMNS}"));
    let running = rig.follow();
    (rig.options.steering.take_offline("r", "u", "it is moved")).unwrap();
    insert(&rig, "u", 2);
    insert(&rig, "t", 3);
    assert!(rig.options.steering.drain(PATIENCE));
    running.stop();
    rig.options.steering = Default::default();
    rig.target.execute("DROP TABLE t; DROP TABLE u");
    insert(&rig, "t", 4);
    rig.once();
    assert_eq!([ids(&rig, "t"), ids(&rig, "u")], ["4", "2"]);
}

#[test]
fn a_new_request_does_not_begin_where_a_dropped_table_stood() {
    let mut rig = rig(Kind::Sqlite, request(Changes));
    rig.options.steering.set_stopped(&["r".into()]).unwrap();
    rig.once();
    insert(&rig, "t", 2);
    rig.source
        .migrate("CREATE TABLE u (id INTEGER PRIMARY KEY)");
    rig.target.execute("DROP TABLE t");
    rig.options.steering = Default::default();
    let only_u = Request {
        name: "other".into(),
        tables: vec!["u".into()],
        ..request(Synchronize)
    };
    run(&mut rig, only_u);
    run(&mut rig, request(Changes));
    insert(&rig, "t", 3);
    rig.once();
    assert_eq!(ids(&rig, "t"), "3");
}

#[test]
fn a_request_with_change_tables_tells_of_a_rebuild_once() {
    let request = Request {
        strategy: Strategy::Cdc,
        ..request(Changes)
    };
    let rig = rig(Kind::Sqlite, request);
    rebuild(&rig, COLUMNS);
    assert_eq!(rig.once().count("missed"), 1);
}

#[test]
fn changes_under_another_name_and_the_first_rows_of_a_new_table_are_told_to_be_missing() {
    let (tables, strategy) = (vec!["t*".to_owned()], Strategy::Cdc);
    for kind in [Changes, Synchronize] {
        let request = Request {
            tables: tables.clone(),
            strategy,
            ..request(kind)
        };
        let rig = rig(Kind::Sqlite, request);
        rig.source.migrate("ALTER TABLE t RENAME TO x");
        insert(&rig, "x", 2);
        insert(&rig, "x", 3);
        rig.source.migrate("ALTER TABLE x RENAME TO t");
        assert_eq!(rig.once().count("missed"), usize::from(kind == Changes));
        let gaps = rig
            .target
            .lines("SELECT 1 FROM t_cdc WHERE _operation = 'gap'");
        assert_eq!(gaps.len(), 1);
    }
    let rig = rig(Kind::Sqlite, request(Changes));
    (rig.source).migrate("CREATE TABLE n (id); INSERT INTO n VALUES (1); SELECT tapline_enable()");
    assert_eq!(rig.once().count("missed"), 1);
}

#[test]
fn a_synchronize_loads_what_has_not_been_kept_exact_though_nothing_was_applied() {
    let mut mirror = rig(Kind::Sqlite, request(Synchronize));
    run(&mut mirror, request(Changes));
    assert_eq!(run(&mut mirror, request(Synchronize)).count("loaded"), 1);

    let steering = mirror.options.steering.clone();
    steering.set_stopped(&["r".into()]).unwrap();
    mirror.once();
    insert(&mirror, "t", 2);
    mirror.once();
    run(&mut mirror, request(Copy));
    steering.set_stopped(&[]).unwrap();
    run(&mut mirror, request(Synchronize));
    assert_eq!(ids(&mirror, "t"), "1 2");

    let cdc = |kind| Request {
        strategy: Strategy::Cdc,
        ..request(kind)
    };
    let mut history = rig(Kind::Sqlite, cdc(Changes));
    assert_eq!(run(&mut history, cdc(Synchronize)).count("loaded"), 1);
}

#[test]
fn an_offline_table_hands_its_backlog_to_its_new_target() {
    let mut rig = rig(Kind::Sqlite, request(Changes));
    (rig.source).migrate(&format!(
        "CREATE TABLE u {COLUMNS}; SELECT tapline_enable()"
    ));
    let running = rig.follow();
    (rig.options.steering.take_offline("r", "t", "it is moved")).unwrap();
    insert(&rig, "t", 2);
    insert(&rig, "u", 3);
    assert!(rig.options.steering.drain(PATIENCE));
    running.stop();
    rig.options.steering = Default::default();
    let (table, target) = ("t".to_owned(), Some("moved".to_owned()));
    run(
        &mut rig,
        mapped(TableMapping {
            table,
            target,
            ..TableMapping::default()
        }),
    );
    assert_eq!(["t", "moved", "u"].map(|it| ids(&rig, it)), ["1", "2", "3"]);
}
