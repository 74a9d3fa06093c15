//! A host with a log of its own.

use std::process::Command;

use super::{await_ids, config, figures, has_alert};
use crate::from_postgres::{Kind, Pair, own_server};
use crate::support::controller::{request, table};
use crate::support::{Controller, Process};

#[test]
fn the_worker_is_paused_by_a_lease_and_disabling_keeps_what_it_has_yet_to_read() {
    let server = own_server();
    let tables = "CREATE TABLE a(id int PRIMARY KEY); CREATE TABLE b(id int PRIMARY KEY)";
    let pair = Pair::on(&server, Kind::Sqlite, tables);
    let levels = "[monitor]\nthrottle_level = 2\ninterval = '1ms'\nstall_after = '1s'";
    let (scratch, config) = (&pair.scratch, config(&pair.source.url(), levels));
    let mut controller = Controller::start(scratch, &config);
    controller.wait_until(|it| it["state"] == "Replicating" && it["well"] == true);
    let journalled = || {
        let shown = pair.on_source("journal show", "--json").succeeded().stdout;
        shown.matches("\"insert\"").count()
    };
    let is_paused = |status: &serde_json::Value| {
        // A host is also inactive until it has been asked.
        let host = &status["hosts"][0];
        host["state"] == "inactive" && host.to_string().contains("paused")
    };

    scratch.tapline("stop --targets").succeeded();
    pair.write(&["INSERT INTO a VALUES (1), (2), (3)"]);
    let status = controller.wait_until(is_paused);
    assert!(
        has_alert(&status, "SEVERE", "the log reader of shop is paused"),
        "{status:#}"
    );
    let bytes = figures(&status)["lag"]["bytes"].as_u64();
    pair.write(&["INSERT INTO b VALUES (1)"]);
    controller.wait_until(|it| figures(it)["lag"]["bytes"].as_u64() > bytes);
    assert_eq!(journalled(), 3);
    controller.process.kill();
    crate::support::eventually(|| (journalled() == 4).then_some(()).ok_or("paused".into()));

    let mut controller = Controller::start(scratch, &config);
    controller.wait_until(is_paused);
    pair.write(&["INSERT INTO b VALUES (2)"]);
    scratch
        .tapline("capture disable all b --drain-timeout 0")
        .succeeded();
    pair.write(&["INSERT INTO b VALUES (3)", "INSERT INTO a VALUES (4)"]);
    assert_eq!(journalled(), 4);
    scratch.tapline("start --targets").succeeded();
    await_ids(scratch, "a", "1,2,3,4");
    await_ids(scratch, "b", "1,2");
    controller.wait_until(|it| {
        request(it, "all")["capture"] == "partially enabled"
            && table(it, "all", "b")["state"] == "Replication offline"
            && it["hosts"][0]["state"] == "active"
    });
    scratch.tapline("capture enable all").succeeded();
    pair.write(&["INSERT INTO b VALUES (4)"]);
    await_ids(scratch, "b", "1,2,3,4");
    controller.wait_until(|it| it["well"] == true);

    let worker = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'tapline worker'";
    let worker = pair.source.value(worker);
    let signal = |name| {
        let kill = format!("kill -{name} {worker}");
        Process::run(Command::new("sh").args(["-c", &kill]), "").succeeded();
    };
    signal("STOP");
    pair.write(&["INSERT INTO a VALUES (5)"]);
    let status = controller.wait_until(|it| figures(it)["stuck"] == "capture");
    signal("CONT");
    assert!(figures(&status)["lag"]["seconds"].as_f64() >= Some(1.0));
    controller.wait_until(|it| it["well"] == true && figures(it)["lag"]["bytes"] == 0);
    assert_eq!(pair.difference(), Ok(()));

    scratch.tapline("stop --targets").succeeded();
    pair.write(&["INSERT INTO a VALUES (6)"]);
    controller.wait_until(|it| figures(it)["lag"]["rows"] == 1);
    server.stop();
    let _starting = Process::start(&mut scratch.tapline_command("start --targets"));
    controller.wait_until(|it| {
        it["hosts"][0]["state"] == "inactive"
            && figures(it)["stuck"] == "source"
            && it["well"] == false
    });
}
