//! `capture enable` and `capture disable`.

use super::{TWO_TABLES, await_ids, config};
use crate::support::controller::{request, table};
use crate::support::{Controller, Nucleus, ONE_REQUEST, Process, Scratch, Target, assert_mentions};

#[test]
fn a_running_sqlite_writer_obeys_and_start_enables_only_if_none_is_enabled() {
    let scratch = Scratch::captured(TWO_TABLES);
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    controller.wait_until(|it| it["well"] == true && request(it, "all")["capture"] == "enabled");
    let mut writer = Process::start(&mut scratch.shell("shop.db"));
    let mut write = |id: u32| {
        writer.send(&format!(
            "BEGIN; INSERT INTO a VALUES ({id}, 0); INSERT INTO b VALUES ({id}, 0); COMMIT;
            SELECT 'wrote {id}';\n"
        ));
        writer.wait_for_output(&format!("wrote {id}"));
    };
    write(2);
    (scratch.tapline("capture disable all nothing")).refused(&["nothing", "a, b"]);
    let ran = scratch
        .tapline("capture disable all a --drain-timeout 4")
        .exited(2);
    assert_mentions(&ran.stderr, &["0, or 5 to 999"]);
    scratch.tapline("capture disable all a").succeeded();
    assert_eq!(scratch.plain_sql("copy.db", "SELECT max(id) FROM a"), "2");
    assert_eq!(
        request(&controller.status(), "all")["capture"],
        "partially enabled"
    );
    write(3);
    await_ids(&scratch, "b", "1,2,3");
    await_ids(&scratch, "a", "1,2");
    let status =
        controller.wait_until(|it| table(it, "all", "a")["state"] == "Replication offline");
    assert_eq!(table(&status, "all", "a")["figures"]["captured"], false);

    controller.stop();
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    scratch.tapline("stop all").succeeded();
    scratch.tapline("start all").succeeded();
    controller.wait_until(|it| request(it, "all")["capture"] == "partially enabled");
    scratch.tapline("capture disable all").succeeded();
    assert_eq!(request(&controller.status(), "all")["capture"], "disabled");
    write(4);
    let started = scratch.tapline("start all").succeeded();
    assert_mentions(&started.stdout, &["enabled capture"]);
    write(5);
    await_ids(&scratch, "a", "1,2,3,4,5");
    await_ids(&scratch, "b", "1,2,3,4,5");
    controller.wait_until(|it| it["well"] == true && request(it, "all")["capture"] == "enabled");
}

#[test]
fn disabling_waits_for_the_queue_or_loses_none_of_it_and_tells_who_else_is_concerned() {
    let scratch = Scratch::captured(TWO_TABLES);
    let other = "[targets.other]\nurl = 'sqlite:other.db'
        [requests.some]\nsource = 'shop'\ntargets = ['other']\ntables = ['b']";
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", other));
    controller.wait_for("Replicating");
    scratch
        .tapline("capture disable all")
        .refused(&["the request some", "--force"]);
    scratch.tapline("stop all").succeeded();
    scratch.write("INSERT INTO a VALUES (2, 0); INSERT INTO b VALUES (2, 0)");

    let mut waiting = Process::start(&mut scratch.tapline_command("capture disable all a"));
    let status = controller.wait_until(|it| table(it, "all", "a")["figures"]["queue_depth"] == 1);
    assert_eq!(request(&status, "all")["capture"], "enabled");
    waiting.assert_running();

    let forced = scratch
        .tapline("capture disable all b --force --drain-timeout 0")
        .succeeded();
    assert_mentions(&(forced.stdout + &forced.stderr), &["the request some"]);
    scratch.write("INSERT INTO b VALUES (3, 0)");
    controller.wait_until(|it| {
        request(it, "some")["capture"] == "disabled"
            && table(it, "some", "b")["state"] == "Replication offline"
    });
    scratch.tapline("start all").succeeded();
    waiting.wait().succeeded();
    await_ids(&scratch, "a", "1,2");
    await_ids(&scratch, "b", "1,2");

    scratch.tapline("capture enable all").succeeded();
    await_ids(&scratch, "b", "1,2,3");
    controller.wait_until(|it| it["well"] == true);

    // A wait that is given up disables nothing, also when the queue drains later.
    scratch.tapline("stop all").succeeded();
    scratch.write("INSERT INTO a VALUES (3, 0)");
    let mut waiting = Process::start(&mut scratch.tapline_command("capture disable all a"));
    controller
        .wait_until(|it| table(it, "all", "a")["figures"]["lag_seconds"].as_f64() > Some(0.4));
    waiting.kill();
    scratch.tapline("start all").succeeded();
    controller.wait_until(|it| table(it, "all", "a")["figures"]["queue_depth"] == 0);
    scratch.write("INSERT INTO a VALUES (4, 0)");
    await_ids(&scratch, "a", "1,2,3,4");
    scratch
        .tapline("replicate sqlite:shop.db sqlite:third.db --once")
        .succeeded();
    scratch
        .tapline("capture disable all a")
        .refused(&["the consumer", "third.db"]);
}

#[test]
fn a_c_host_obeys_and_is_active_while_it_runs() {
    let scratch = Scratch::new();
    let mut nucleus = Nucleus::start(&scratch, "hire 3; et");
    let mut controller = Controller::start(&scratch, &config(Nucleus::SOURCE, ""));
    controller.wait_until(|it| it["well"] == true && it["hosts"][0]["state"] == "active");
    scratch.tapline("capture disable all employees").succeeded();
    nucleus.run("hire 2; et");
    let employees = || scratch.plain_sql("copy.db", "SELECT count(*) FROM employees");
    controller.wait_until(|it| table(it, "all", "employees")["state"] == "Replication offline");
    assert_eq!(employees(), "3");

    scratch.tapline("capture enable all employees").succeeded();
    controller.wait_until(|it| it["well"] == true && employees() == "5");
    nucleus.stop();
    assert_eq!(
        Nucleus::difference(&scratch, &Target::new(None, &scratch)),
        Ok(())
    );
    controller.wait_until(|it| it["hosts"][0]["state"] == "inactive");
    std::fs::remove_dir_all(scratch.path("db/journal")).unwrap();
    controller.wait_until(|it| it["hosts"][0]["state"] == "error");
}
