//! What a request does when the target's rows are not as expected, or it refuses a transaction.

use tapline_consumer::ErrorKind::{Invalid, RowMissing, RowRejected};
use tapline_consumer::set_aside::{Entry, Shelf};
use tapline_consumer::{OnCollision, OnError, Phase, Request, Stop, Strategy, TableMapping};

use crate::rig::{Kind, Rig, Source, numbers};
use crate::{image, on, on_every_target};

on_every_target!(
    the_source_or_the_target_wins_and_what_loses_can_be_applied,
    a_refused_transaction_is_set_aside_whole_and_applied_later,
);
on!(only_the_table_at_fault_goes_offline: sqlite Sqlite, postgres Postgres);
on!(a_transaction_of_several_batches_is_set_aside_whole: sqlite Sqlite);
on!(an_old_truncation_does_not_take_later_rows: sqlite Sqlite);
on!(a_check_that_waits_for_the_commit_sets_its_transaction_aside: postgres Postgres);

const TABLES: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, n INT, v TEXT);
    CREATE TABLE u(id INTEGER PRIMARY KEY, n INT, v TEXT);";
const CHECKED: &str =
    "CREATE TABLE t(id integer PRIMARY KEY, n integer, v text, CONSTRAINT small CHECK (n < 100))";

fn shelf(rig: &Rig<impl Source>) -> Shelf {
    let (source, target) = (rig.source.url(), rig.target.url().parse().unwrap());
    Shelf::open(&source, &target, &rig.options.requests, &Stop::default()).unwrap()
}

fn ids(entries: &[Entry]) -> Vec<i64> {
    entries.iter().map(|entry| entry.id).collect()
}

fn lift_check(kind: Kind, rig: &Rig<impl Source>) {
    rig.target.execute(match kind {
        Kind::Sqlite => "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, '< 100', '< 1e9') WHERE name = 't'; PRAGMA writable_schema = RESET; CREATE TABLE bump(x)",
        _ => "ALTER TABLE t DROP CONSTRAINT small",
    });
}

fn the_source_or_the_target_wins_and_what_loses_can_be_applied(kind: Kind) {
    let rows = |table| {
        format!(
            "INSERT INTO {table} SELECT i, i, 'source' FROM {};",
            numbers(4)
        )
    };
    let mut rig = Rig::new(kind, &[TABLES, &rows("t"), &rows("u")].concat());
    let request = |table: &str| Request {
        name: table.into(),
        tables: vec![table.into()],
        ..Request::default()
    };
    rig.options.requests = vec![request("t"), request("u")];
    rig.options.requests[1].on_collision = OnCollision::TargetWins;
    rig = rig.parallel(2);
    rig.once();
    let many = Vec::from_iter(
        (100..1200)
            .step_by(2)
            .map(|id| format!("({id}, 0, 'theirs')")),
    )
    .join(", ");
    for table in ["u", "t"] {
        rig.target.execute(&format!(
            "DELETE FROM {table} WHERE id IN (1, 2); INSERT INTO {table} VALUES (5, 0, 'theirs'), (9, 0, 'theirs'), {many}"
        ));
        rig.source
            .commit(&format!("UPDATE {table} SET n = 10 WHERE id IN (1, 3)"));
        rig.source.commit(&format!(
            "DELETE FROM {table} WHERE id = 2; INSERT INTO {table} VALUES (5, 5, 'source')"
        ));
        rig.source
            .commit(&format!("UPDATE {table} SET id = 9 WHERE id = 4"));
        rig.source.commit(&format!(
            "INSERT INTO {table} SELECT 99 + i, i, 'source' FROM {}",
            numbers(1100)
        ));
    }
    // One request's policy is not another's.
    rig.fails(&[RowMissing], &["cannot update \"t\" (id = 1)"]);
    let few = "SELECT id, n, v FROM u WHERE id < 102 ORDER BY id";
    let kept = rig.target.lines(few);
    assert!(
        [
            "3|10|source",
            "5|0|theirs",
            "9|0|theirs",
            "100|0|theirs",
            "101|2|source"
        ]
        .iter()
        .all(|row| kept.contains(&row.to_string()))
    );
    assert!(kept[0].starts_with("3|"), "{kept:?}");

    rig.options.requests[0].on_collision = OnCollision::SourceWins;
    let running = rig.start_with(true, false);
    let progress = running.progress.clone();
    let events = running.succeeds();
    rig.assert_equal(&["t"]);
    let told: u64 = events
        .named("overridden")
        .map(|event| event["rows"].as_u64().unwrap())
        .sum();
    assert_eq!(
        (told, progress.statistics().policies.collisions),
        (554, 554)
    );

    let mut shelf = shelf(&rig);
    let (of_t, of_u): (Vec<_>, Vec<_>) = shelf
        .entries(0, 2000)
        .unwrap()
        .into_iter()
        .partition(|it| it.request == "t");
    assert_eq!((of_t.len(), of_u.len()), (554, 554));
    assert!(!format!("{of_t:?}{of_u:?}").contains("theirs"));
    shelf.apply(&ids(&of_t), false).unwrap();
    assert_eq!(
        rig.target
            .lines("SELECT count(*), min(id) FROM t WHERE v = 'theirs'"),
        ["552|5"]
    );
    rig.target.execute("DELETE FROM u WHERE id = 9");
    shelf.apply(&ids(&of_u), false).unwrap();
    rig.assert_equal(&["u"]);
    assert!(shelf.entries(0, 1).unwrap().is_empty());
}

fn a_refused_transaction_is_set_aside_whole_and_applied_later(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        &format!("{TABLES} INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')"),
    );
    rig.target.execute(CHECKED);
    let mapping = |strategy| TableMapping {
        table: "t".into(),
        strategy: Some(strategy),
        ..Default::default()
    };
    rig.request().mappings = vec![mapping(Strategy::Mirror), mapping(Strategy::Cdc)];
    rig.request().on_error = OnError::SetAside;
    let other = Request {
        name: "other".into(),
        prefix: Some("other_".into()),
        tables: vec!["u".into()],
        ..Request::default()
    };
    rig.options.requests.push(other);
    rig.once();
    (10..40).for_each(|id| {
        rig.source
            .commit(&format!("INSERT INTO t VALUES ({id}, 1, 'fine')"))
    });
    rig.source.commit(
        "INSERT INTO u VALUES (1, NULL, 'é?''' || hex(zeroblob(150000))); UPDATE t SET n = 500, v = 'secret' WHERE id = 1;
         DELETE FROM t WHERE id = 10",
    );
    rig.source.commit("INSERT INTO t VALUES (3, 3, 'fine')");
    // Where DDL commits, it must not commit the transaction before it without its position.
    rig.source
        .migrate("ALTER TABLE u ADD COLUMN added INT DEFAULT 7");
    rig.source.commit("UPDATE t SET n = 600 WHERE id = 2");
    let mut events = rig.catch_up();
    rig.source.commit(
        "UPDATE t SET v = 'later', n = 7 WHERE id = 2; INSERT INTO t VALUES (4, 4, 'fine')",
    );
    rig.source.commit("INSERT INTO t VALUES (5, 700, 'x')");
    rig.source.commit("INSERT INTO t VALUES (6, 6, 'fine')");
    events.0.extend(rig.catch_up().0);
    let mut shelf = shelf(&rig);
    let entries = shelf.entries(0, 10).unwrap();
    let summary = Vec::from_iter(
        entries
            .iter()
            .map(|it| format!("{} {} {}", it.table, it.key, it.changes)),
    );
    assert_eq!(summary, ["u id = 1 3", "t id = 2 1", "t id = 5 1"]);
    assert_eq!(events.count("set_aside"), 3);
    assert!(!format!("{events:?}{entries:?}").contains("secret"));
    assert_eq!(
        rig.target
            .lines("SELECT id, n FROM t WHERE id <= 10 ORDER BY id"),
        ["1|1", "2|7", "3|3", "4|4", "6|6", "10|1"]
    );
    // Neither history nor another request loses its part.
    let counts = "SELECT (SELECT count(*) FROM u), (SELECT count(*) FROM other_u), (SELECT count(*) FROM t_cdc WHERE n >= 100)";
    assert_eq!(rig.target.lines(counts), ["0|1|4"]);

    let fault = |outcome: tapline_consumer::Result<()>| outcome.unwrap_err();
    assert_eq!(
        fault(shelf.apply(&[entries[0].id], false)).kind(),
        RowRejected
    );
    assert_eq!(rig.target.lines(counts), ["0|1|4"]);
    lift_check(kind, &rig);
    shelf.apply(&[entries[0].id, entries[2].id], false).unwrap();
    assert_eq!(fault(shelf.discard(&[entries[0].id])).kind(), Invalid);
    // It would undo the later update.
    assert!(
        fault(shelf.apply(&[entries[1].id], false))
            .to_string()
            .contains("(id = 2) has changed since")
    );
    rig.assert_equal(&["t", "u"]);
    shelf.apply(&[entries[1].id], true).unwrap();
    assert_eq!(
        rig.target.lines("SELECT n, v FROM t WHERE id = 2"),
        ["600|b"]
    );
}

fn only_the_table_at_fault_goes_offline(kind: Kind) {
    let mut rig = Rig::new(kind, TABLES);
    rig.target.execute(CHECKED);
    rig.request().on_error = OnError::TableOffline;
    let mut running = rig.follow();
    for n in [1, 500, 2] {
        rig.source.commit(&format!(
            "INSERT INTO u VALUES ({n}, {n}, ''); INSERT INTO t VALUES ({n}, {n}, '')"
        ));
    }
    rig.wait_until_equal(&mut running, &["u"]);
    assert_eq!(rig.target.lines("SELECT id FROM t"), ["1"]);
    let phases = |running: &crate::rig::Running| {
        Vec::from_iter(running.progress.tables().iter().map(|it| it.phase))
    };
    running.wait_until("t is offline", |it| {
        phases(it) == [Phase::Offline, Phase::Replicating]
    });
    lift_check(kind, &rig);
    rig.options.steering.resume("r", "t").unwrap();
    rig.wait_until_equal(&mut running, &["t"]);
    assert_eq!(running.stop().tables("loaded"), ["t", "u"]);
}

fn a_transaction_of_several_batches_is_set_aside_whole(kind: Kind) {
    let mut rig = Rig::new(kind, TABLES);
    rig.target.execute(CHECKED);
    rig.request().on_error = OnError::SetAside;
    rig.once();
    rig.source.commit(&format!(
        "INSERT INTO t SELECT i, i, hex(zeroblob(45000)) FROM {}",
        numbers(110)
    ));
    rig.source.commit("INSERT INTO u VALUES (1, 1, '')");
    assert_eq!(rig.catch_up().count("set_aside"), 1);
    rig.assert_equal(&["u"]);
    assert_eq!(rig.target.lines("SELECT count(*) FROM t"), ["0"]);
    lift_check(kind, &rig);
    shelf(&rig).apply(&[1], false).unwrap();
    rig.assert_equal(&["t"]);
}

fn a_check_that_waits_for_the_commit_sets_its_transaction_aside(kind: Kind) {
    let mut rig = Rig::new(kind, TABLES);
    rig.target
        .execute("CREATE TABLE t(id integer PRIMARY KEY, n integer UNIQUE, v text)");
    rig.request().on_error = OnError::SetAside;
    rig.once();
    for (id, n) in [(1, 1), (2, 1), (3, 3)] {
        rig.source
            .commit(&format!("INSERT INTO t VALUES ({id}, {n}, '')"));
    }
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT id FROM t ORDER BY id"), ["1", "3"]);
    assert_eq!(shelf(&rig).entries(0, 9).unwrap()[0].key, "id = 2");
}

fn an_old_truncation_does_not_take_later_rows(kind: Kind) {
    let mut rig = Rig::with_host(kind);
    (rig.source).define("t", &["id INTEGER", "n INTEGER", "v TEXT"], 1);
    rig.target.execute(CHECKED);
    rig.request().on_error = OnError::SetAside;
    rig.once();
    let emptied = rig.source.begin().truncate("t");
    emptied.put("t", 1, image![1, 500, ""]).commit();
    rig.source.put("t", 2, image![2, 2, ""]);
    rig.catch_up();
    lift_check(kind, &rig);
    let refusal = shelf(&rig).apply(&[1], false).unwrap_err();
    assert!(refusal.to_string().contains("empties"), "{refusal}");
    assert_eq!(rig.target.lines("SELECT id FROM t"), ["2"]);
    shelf(&rig).apply(&[1], true).unwrap();
    assert_eq!(rig.target.lines("SELECT id FROM t"), ["1"]);
}
