//! `start`, `stop`, `reload`, `queue delete`, and the supervisor.

use serde_json::Value;

use super::{NETWORK, add_rows, holders, ids, network, wait_for_ids};
use crate::support::controller::{consumer, request, table};
use crate::support::{Controller, ONE_REQUEST, Scratch, assert_mentions};

const OFFLINE: &str = "Not replicating - offline";
const ALL: &[&str] = &["east.item", "west.item", "east.sale", "east.bin"];

#[test]
fn stops_and_the_deployed_configuration_survive_a_kill_and_nothing_is_reloaded() {
    let scratch = network();
    let mut controller = Controller::start(&scratch, NETWORK);
    let status = controller.wait_for("Replicating");
    assert_eq!(status["consumers"].as_array().unwrap().len(), 3);
    assert_eq!(table(&status, "stock", "bin")["initial_state"]["rows"], 1);
    scratch.tapline("run").refused(&["another controller"]);
    scratch
        .tapline("stop sales slaes")
        .refused(&["mean \"sales\""]);
    assert_eq!(request(&controller.status(), "sales")["stopped"], false);

    let stopped = scratch
        .tapline("stop sales stock --json")
        .succeeded()
        .json();
    assert_eq!(stopped["requests"][0]["state"], "Replication offline");
    add_rows(&scratch, 2);
    wait_for_ids(&scratch, &ALL[..2], "1,2");
    scratch.tapline("stop --targets").succeeded();
    add_rows(&scratch, 3);

    controller.process.kill();
    scratch
        .tapline("start --all")
        .refused(&["Unable to contact controller"]);
    let mut controller = Controller::start(&scratch, "the file is broken now");
    assert_mentions(&controller.log(), &["going on with what was deployed"]);
    let status = controller.status();
    assert_eq!(consumer(&status, "shop", "west")["state"], OFFLINE);
    assert_eq!(table(&status, "items", "item")["state"], OFFLINE);
    assert_eq!(
        table(&status, "sales", "sale")["state"],
        "Replication offline"
    );
    scratch
        .tapline("reload items")
        .refused(&["start --targets"]);
    assert_eq!(ids(&scratch, "west.item"), "1,2");

    scratch.tapline("start --targets").succeeded();
    wait_for_ids(&scratch, &ALL[..2], "1,2,3");
    assert_eq!(
        [ids(&scratch, "east.sale"), ids(&scratch, "east.bin")],
        ["1", "1"]
    );
    scratch.tapline("start --all").succeeded();
    wait_for_ids(&scratch, ALL, "1,2,3");
    let status = controller.wait_for("Replicating");
    assert_eq!(
        table(&status, "sales", "sale")["initial_state"],
        Value::Null
    );
    let log = controller.stop().stdout;
    assert!(!log.contains("Initial State"), "{log}");
}

#[test]
fn a_consumer_that_fails_is_restarted_and_alerted_and_holds_up_no_other() {
    let scratch = network();
    let mut controller = Controller::start(&scratch, NETWORK);
    controller.wait_for("Replicating");
    scratch.plain_sql("west.db", "DELETE FROM item");
    scratch.write("UPDATE item SET name = 'second'");
    add_rows(&scratch, 2);
    wait_for_ids(&scratch, &["east.item", "east.sale", "east.bin"], "1,2");
    let status =
        controller.wait_until(|it| consumer(it, "shop", "west")["restarts"].as_u64() > Some(1));
    assert_eq!(consumer(&status, "shop", "west")["state"], OFFLINE);
    assert_eq!(consumer(&status, "shop", "east")["state"], "Replicating");
    let rows = &request(&status, "items")["tables"];
    let cure = "tapline reload items item --target west";
    let has_cure = |row: &Value| row["messages"].to_string().contains(cure);
    assert!(!has_cure(&rows[0]) && has_cure(&rows[1]), "{rows:#}");
    scratch
        .tapline("start items")
        .refused(&["shop -> west", "item"]);

    scratch
        .tapline("reload items itme")
        .refused(&["mean \"item\""]);
    let reloaded = scratch
        .tapline("reload items item --target west")
        .succeeded();
    assert_mentions(&reloaded.stdout, &["reloading item of items in west"]);
    assert_eq!(ids(&scratch, "west.item"), "1,2");
    let states = |status: &Value| {
        let alerts = status["alerts"].as_array().unwrap().iter().rev();
        let own = alerts.filter(|it| it["target"] == "west" && it["table"].is_null());
        Vec::from_iter(own.filter_map(|it| Some(it["state"].as_str()?.to_owned())))
    };
    let status = controller
        .wait_until(|it| it["well"] == true && states(it).ends_with(&["Replicating".into()]));
    let mut states = states(&status);
    states.retain(|state| state != "Initial State Pending");
    let load = "Processing Initial State";
    assert_eq!(states, [load, "Replicating", OFFLINE, load, "Replicating"]);
}

#[test]
fn a_deleted_queue_needs_a_reload_also_if_its_target_was_away() {
    let scratch = network();
    let mut controller = Controller::start(&scratch, NETWORK);
    controller.wait_for("Replicating");
    scratch.tapline("stop sales").succeeded();
    add_rows(&scratch, 2);
    let asked = scratch
        .tapline("queue delete sales")
        .refused(&["nothing was deleted", "--yes"]);
    assert_mentions(&asked.stdout, &["drops 1 change", "east"]);
    scratch.tapline("queue delete sales --yes").succeeded();
    scratch
        .tapline("start sales")
        .refused(&["tapline reload sales"]);

    wait_for_ids(&scratch, &["east.bin"], "1,2");
    scratch.tapline("stop --targets").succeeded();
    scratch.tapline("queue delete stock --yes").succeeded();
    assert_eq!(holders(&scratch, "depot"), [""; 0]);
    controller.process.kill();
    add_rows(&scratch, 3);
    let mut controller = Controller::start(&scratch, NETWORK);
    let started = scratch.tapline("start --targets").succeeded();
    assert_mentions(
        &started.stderr,
        &["tapline reload sales", "tapline reload stock"],
    );
    wait_for_ids(&scratch, &["east.item"], "1,2,3");
    assert_eq!(
        [ids(&scratch, "east.sale"), ids(&scratch, "east.bin")],
        ["1", "1,2"]
    );
    for name in ["sales", "stock"] {
        assert_eq!(
            request(&controller.status(), name)["state"],
            "Replication offline"
        );
        scratch.tapline(&format!("reload {name}")).succeeded();
    }
    assert_eq!(
        [ids(&scratch, "east.sale"), ids(&scratch, "east.bin")],
        ["1,2,3"; 2]
    );
    controller.wait_for("Replicating");
}

#[test]
fn a_target_that_is_ahead_of_a_restored_source_is_kept_until_a_reload() {
    let scratch = Scratch::shop("WAL");
    scratch.copy("shop.db", "backup.db");
    scratch.write("INSERT INTO item VALUES (3, 'lost')");
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    controller.wait_for("Replicating");
    controller.stop();
    scratch.copy("backup.db", "shop.db");
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    let cure = "tapline reload --source shop --target copy";
    controller.wait_until(|it| {
        consumer(it, "shop", "copy")["messages"]
            .to_string()
            .contains(cure)
    });
    assert_eq!(ids(&scratch, "copy.item"), "1,2,3");
    scratch.tapline(&cure["tapline ".len()..]).succeeded();
    assert_eq!(scratch.difference(), Ok(()));
}

#[test]
fn changes_go_on_from_the_rows_that_the_user_has_put_there() {
    let tables = "CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT);
        INSERT INTO item VALUES (1, 'a'), (2, 'b');
        CREATE TABLE word(text TEXT PRIMARY KEY); INSERT INTO word VALUES ('a');";
    let scratch = Scratch::captured(tables);
    scratch.plain_sql("copy.db", tables);
    let config = format!("{ONE_REQUEST}kind = \"changes\"\n");
    scratch.configure(&config);
    scratch.tapline("validate").refused(&["\"word\"", "rowids"]);

    let mut controller = Controller::start(&scratch, &format!("{config}tables = [\"item\"]"));
    controller.wait_for("Replicating");
    scratch.write("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (3, 'c')");
    wait_for_ids(&scratch, &["copy.item"], "2,3");
    controller.stop();
    scratch.plain_sql("copy.db", "UPDATE _tapline_sources SET format = 'next'");
    scratch.tapline("validate").refused(&["format next"]);
}

#[test]
fn a_reload_of_a_table_by_its_name_takes_no_other() {
    let scratch = Scratch::captured(
        "CREATE TABLE \"a?\"(id INTEGER PRIMARY KEY); CREATE TABLE ab(id INTEGER PRIMARY KEY);",
    );
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    let before = controller.wait_for("Replicating");
    scratch.tapline("reload all a?").succeeded();
    let after = controller.wait_for("Replicating");
    let is_reloaded = |name| {
        table(&before, "all", name)["initial_state"] != table(&after, "all", name)["initial_state"]
    };
    assert!(is_reloaded("a?") && !is_reloaded("ab"));
}
