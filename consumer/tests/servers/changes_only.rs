//! Requests for changes, whose rows no load could bring back, through migrations and deploys.

use tapline_consumer::Kind::{self as RequestKind, Changes, Copy, Synchronize};
use tapline_consumer::{ErrorKind, Request, Strategy, TableMapping};
use tapline_testbed::PATIENCE;

use crate::on_every_target;
use crate::rig::{Events, Kind, Rig};

on_every_target!(
    rows_stay_through_a_rebuild_and_through_columns_that_go_and_come,
    rows_stay_when_another_source_table_or_kind_takes_over,
    an_altered_request_keeps_its_queue,
    a_column_that_stays_behind_keeps_its_values,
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
    let (table, exclude) = ("t".to_owned(), vec!["w".to_owned()]);
    run(
        &mut rig,
        mapped(TableMapping {
            table,
            exclude,
            ..TableMapping::default()
        }),
    );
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
    rebuild(&rig, "(id INTEGER PRIMARY KEY, w BLOB)");
    insert(&rig, "t", 5);
    rig.once();
    rig.options.steering.set_stopped(&[]).unwrap();
    rig.fails(&[ErrorKind::Mismatch], &["\"t\"", "another type"]);
    assert_eq!(ids(&rig, "t"), "1 2 3 4");
    rig.target.execute("ALTER TABLE t RENAME TO kept");
    rig.once();
    insert(&rig, "t", 6);
    rig.once();
    assert_eq!([ids(&rig, "kept"), ids(&rig, "t")], ["1 2 3 4", "5 6"]);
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
    let (table, exclude) = ("t".to_owned(), vec!["w".to_owned()]);
    run(
        &mut rig,
        mapped(TableMapping {
            table,
            exclude,
            ..TableMapping::default()
        }),
    );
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

    rig.source.migrate("ALTER TABLE t RENAME TO x");
    let (table, target) = ("x".to_owned(), Some("t".to_owned()));
    let mut onto_t = mapped(TableMapping {
        table,
        target,
        ..TableMapping::default()
    });
    onto_t.tables = vec!["x".into()];
    insert(&rig, "x", 3);
    run(&mut rig, onto_t.clone());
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
