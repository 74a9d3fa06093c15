//! Tables that are behind, on servers.

use tapline_consumer::{Kind as RequestKind, Request, Stop};
use tapline_testbed::{Fault, PATIENCE, Trigger};

use crate::rig::{Kind, Rig, Source, seed};
use crate::{image, on_both_servers};

on_both_servers!(
    a_table_keeps_its_own_position_through_migrations_and_cuts,
    a_load_outlasts_a_lock_and_a_widening_in_another_table,
    changes_go_on_from_the_rows_that_the_user_has_put_there
);

fn changes_go_on_from_the_rows_that_the_user_has_put_there(kind: Kind) {
    let filled = "CREATE TABLE item(id INTEGER PRIMARY KEY, n INT); INSERT INTO item VALUES (1, 1), (2, 2);
        CREATE TABLE word(w VARCHAR(9) PRIMARY KEY, n INT); INSERT INTO word VALUES ('a', 1), ('b', 2)";
    let mut rig = Rig::new(
        kind,
        &format!("{filled}; CREATE TABLE made(w TEXT PRIMARY KEY)"),
    );
    rig.target.client().execute(filled);
    rig.options.requests = vec![Request {
        kind: RequestKind::Changes,
        ..Request::default()
    }];
    let running = rig.follow();
    rig.source.migrate(
        "DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (3, 3);
         UPDATE word SET n = 7 WHERE w = 'a'; INSERT INTO made VALUES ('new')",
    );
    assert!(rig.options.steering.drain(PATIENCE));
    running.stop();
    rig.assert_equal(&["item", "word", "made"]);
}

fn a_table_keeps_its_own_position_through_migrations_and_cuts(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        "CREATE TABLE live(id INTEGER PRIMARY KEY); CREATE TABLE log(n INT);
         CREATE TABLE copied(id INTEGER PRIMARY KEY); CREATE TABLE recent(id INTEGER PRIMARY KEY);
         INSERT INTO log VALUES (0); INSERT INTO copied VALUES (0); INSERT INTO recent VALUES (0)",
    )
    .parallel(2);
    let request = |table: &str, kind| Request {
        name: table.to_owned(),
        kind,
        tables: vec![format!("{table}*")],
        ..Request::default()
    };
    rig.options.requests = vec![
        request("live", RequestKind::Synchronize),
        request("log", RequestKind::Synchronize),
        request("copied", RequestKind::Copy),
        request("recent", RequestKind::Changes),
    ];
    let (source, target) = (rig.source.url(), rig.target.url().parse().unwrap());
    let held = |rig: &Rig| {
        let planned = tapline_consumer::check(&source, &target, &rig.options, &Stop::default());
        Vec::from_iter(planned.unwrap().iter().map(|it| it.is_held))
    };
    assert_eq!(held(&rig), [false; 4]);
    assert!(rig.target.tables().is_empty());

    let (proxy, steering) = (rig.proxy_as_plain_user(), rig.options.steering.clone());
    let running = rig.follow();
    steering
        .set_stopped(&["log".into(), "recent".into()])
        .unwrap();
    assert_eq!(held(&rig), [true; 4]);
    for sql in [
        "INSERT INTO live VALUES (1); INSERT INTO copied VALUES (1); INSERT INTO recent VALUES (1)",
        "INSERT INTO recent VALUES (2); ALTER TABLE log ADD m INT DEFAULT 7",
        "CREATE TABLE recent_too(id INTEGER PRIMARY KEY)",
        "INSERT INTO recent VALUES (3); INSERT INTO recent_too VALUES (3)",
        "INSERT INTO log (n) VALUES ('wide')",
    ] {
        (rig.source).migrate(&format!("{sql}; INSERT INTO log (n) VALUES (1)"));
    }
    assert!(steering.drain(PATIENCE));
    running.stop();
    rig.assert_equal(&["live"]);
    assert_eq!(rig.target.lines("SELECT n FROM log"), ["0"]);
    let states = "SELECT substr(state, 1, 6) FROM _tapline_tables ORDER BY name";
    assert_eq!(
        rig.target.lines(states),
        ["copied", "curren", "behind", "behind"]
    );

    steering.set_stopped(&[]).unwrap();
    let requests = fastrand::Rng::with_seed(seed()).usize(20..80);
    proxy.trap(Trigger::After(requests), Fault::LoseReply);
    rig.catch_up();
    rig.assert_equal(&["live", "log", "recent_too"]);
    assert_eq!(rig.target.lines("SELECT id FROM copied"), ["0"]);
    assert_eq!(
        rig.target.lines("SELECT id FROM recent ORDER BY id"),
        ["1", "2", "3"]
    );
    assert_eq!(
        rig.target.lines(states),
        ["copied", "curren", "curren", "curren", "curren"]
    );
}

fn a_load_outlasts_a_lock_and_a_widening_in_another_table(kind: Kind) {
    let rig = Rig::with_host(kind);
    rig.source.filled("t", 2);
    let mut running = rig.follow();
    rig.source.stall("slow");
    rig.source.filled("slow", 10);
    running.wait_until("the scan stands still", |_| rig.source.stalled() == 1);
    let mut user = rig.target.client();
    user.execute("BEGIN; UPDATE t SET v = 'locked' WHERE id = 1");
    rig.source.put("t", 1, image![1, "new"]);
    running.wait_for_event("waiting");
    user.execute("ROLLBACK");
    rig.source.put("t", 3, image!["three", "new"]);
    running.wait_for_event("widened");
    rig.source.release_scans();
    rig.wait_until_equal(&mut running, &["t", "slow"]);
    assert_eq!(running.stop().tables("loading"), ["slow", "t"]);
}
