//! The storage monitor, on hosts that cannot be paused.

use super::{TWO_TABLES, config, has_alert};
use crate::support::controller::{consumer, table};
use crate::support::{Controller, Recorder, Scratch, assert_mentions, eventually};

#[test]
fn a_query_replaces_the_measure_and_can_do_nothing_else() {
    let scratch = Scratch::captured(TWO_TABLES);
    let with = |settings: &str| config("sqlite:shop.db", &format!("[monitor]\n{settings}"));
    for (settings, cause) in [
        ("warning_level = '40M'", "such as \"10 GB\""),
        ("warning_level = 60_000_000", "above throttle_level"),
        ("sql = 'SELECT rows FROM backlog'", "more than one row"),
        ("sql = 'SELECT avg(rows) FROM backlog'", "not an integer"),
        ("sql = 'SELECT sum(\"row\") FROM backlog'", "no such column"),
        ("sql = 'DELETE FROM backlog RETURNING rows'", "only read"),
        ("sql = \"SELECT 1; ATTACH 'new.db' AS new\"", "only read"),
        ("sql = \"VACUUM INTO 'new.db'\"", "SELECT"),
        (
            "sql = 'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n'",
            "longer than a second",
        ),
    ] {
        scratch.configure(&with(settings));
        assert_mentions(
            &scratch.tapline("validate").exited(2).stderr,
            &[cause, "tapline.toml"],
        );
    }
    assert!(!scratch.path("new.db").exists());

    let query = r#"sql = """SELECT sum(rows) FROM backlog WHERE source = 'shop' AND "table" = 'b'
        AND bytes > 0 AND age < 3600;"""
        warning_level = 1
        throttle_level = 3"#;
    let mut controller = Controller::start(&scratch, &with(&format!("{query}\ninterval = '1ms'")));
    controller.wait_for("Replicating");
    scratch.tapline("stop all").succeeded();
    scratch
        .write("INSERT INTO a VALUES (2, 0), (3, 0), (4, 0); INSERT INTO b VALUES (2, 0), (3, 0)");
    let status = controller.wait_until(|it| it["monitor"]["level"] == "warning");
    assert_eq!(status["monitor"]["measure"], 2);
    assert!(
        has_alert(&status, "SEVERE", "gives 2, above the warning_level of 1"),
        "{status:#}"
    );
    controller
        .deploy(&with(&format!("{query}\ninterval = 0")), "")
        .succeeded();
    controller.wait_until(|it| it["monitor"]["level"] == "off");
}

#[test]
fn at_the_throttle_level_a_host_without_scans_is_refused_and_loses_nothing() {
    let scratch = Scratch::new();
    let mut host = Recorder::start(&scratch);
    let levels = "[monitor]\nwarning_level = 10\nthrottle_level = '1 MB'\ninterval = '1ms'";
    let mut controller = Controller::start(&scratch, &config("journal:journal", levels));
    controller.wait_for("Replicating");
    scratch.tapline("stop --targets").succeeded();
    let fills = |batches: std::ops::Range<u32>| {
        let fill = |batch| format!("fill {} 3000;et;bt", batch * 3000 + 1);
        Vec::from_iter(batches.map(fill)).join(";")
    };
    host.run(&fills(0..10));
    let status =
        controller.wait_until(|it| has_alert(it, "SEVERE", "size limit of the journal of shop"));
    assert_eq!(status["hosts"][0]["figures"]["throttled"], true);
    assert!(
        has_alert(&status, "SEVERE", "above the warning_level of 10"),
        "{status:#}"
    );

    // The host waits for room, and gets it once the backlog is applied.
    host.send(&fills(10..30));
    let status = controller.wait_until(|it| it["hosts"][0]["state"] == "error");
    assert_mentions(&status["hosts"][0]["messages"].to_string(), &["full"]);
    scratch.tapline("start --targets").succeeded();
    host.attempt("bt");
    // On a slow machine a wait may time out. The first line says that the host is ready.
    let answers = host.process.stdout();
    let commits = answers
        .lines()
        .skip(2)
        .step_by(3)
        .filter(|it| it.starts_with("ok"));
    let rows = (commits.count() * 3000).to_string();
    let count = || scratch.plain_sql("copy.db", "SELECT count(*) FROM accounts");
    let status = controller.wait_until(|it| it["well"] == true && count() == rows);
    assert!(has_alert(&status, "INFO", "resumed"), "{status:#}");
}

#[test]
fn at_the_throttle_level_a_consumer_that_can_reload_loses_its_place() {
    let scratch = Scratch::captured(TWO_TABLES);
    let levels = "[monitor]\nthrottle_level = 5\ninterval = '1ms'";
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", levels));
    controller.wait_for("Replicating");
    scratch.tapline("stop --targets").succeeded();
    let change = "UPDATE a SET v = randomblob(400000);";
    scratch.write(&format!("PRAGMA synchronous = off; {}", change.repeat(16)));
    controller.wait_until(|it| it["hosts"][0]["figures"]["throttled"] == true);
    eventually(|| {
        scratch.write(change);
        let journal = scratch.check("sqlite:shop.db").to_string();
        journal
            .contains("\"lost_place\":true")
            .then_some(())
            .ok_or(journal)
    });
    controller.wait_until(|it| it["monitor"]["level"] == "normal");
    scratch.tapline("start --targets").succeeded();
    controller.wait_until(|it| it["well"] == true && scratch.difference().is_ok());
}

#[test]
fn a_journal_out_of_reach_keeps_its_lag_and_does_not_hold_up_the_monitor() {
    let scratch = Scratch::captured(TWO_TABLES);
    let mut host = Recorder::start(&scratch);
    let more = "[sources.far]\nurl = 'journal:journal'\n[targets.other]\nurl = 'sqlite:other.db'
        [requests.far]\nsource = 'far'\ntargets = ['other']
        [monitor]\nwarning_level = 3\ninterval = '1ms'";
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", more));
    host.run("fill 1 1;et;bt");
    controller.wait_until(|it| table(it, "far", "accounts")["state"] == "Replicating");
    controller.wait_for("Replicating");
    scratch.tapline("stop --targets").succeeded();
    host.run("fill 2 2;et");
    let lag =
        |status: &serde_json::Value| consumer(status, "far", "other")["figures"]["lag"].clone();
    let before = lag(&controller.wait_until(|it| lag(it)["rows"] == 2));

    std::fs::rename(scratch.path("journal"), scratch.path("moved")).unwrap();
    controller.wait_until(|it| lag(it)["estimated"] == true);
    scratch.write("INSERT INTO a VALUES (2, 0), (3, 0), (4, 0), (5, 0)");
    let status = controller.wait_until(|it| it["monitor"]["level"] == "warning");
    assert_eq!(lag(&status)["rows"], 2);
    assert!(lag(&status)["seconds"].as_f64() > before["seconds"].as_f64());
    assert_eq!(
        table(&status, "far", "accounts")["figures"]["queue_depth"],
        2
    );
}
