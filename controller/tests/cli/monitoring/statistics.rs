//! Counts, rates and lag.

use serde_json::{Value, json};

use super::{TWO_TABLES, config, figures, has_alert};
use crate::support::controller::table;
use crate::support::{Controller, Process, Recorder, Scratch, compiled_from, program};

const QUICK: &str = "[controller]\nstatistics_interval = '1s'\n[monitor]\nstall_after = '1s'";

#[test]
fn counts_are_exact_and_lag_is_true_while_idle_and_while_the_target_is_locked() {
    let scratch = Scratch::captured(TWO_TABLES);
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", QUICK));
    controller.wait_for("Replicating");
    let mut lock = Process::start(&mut scratch.plain_shell("copy.db"));
    lock.send("BEGIN IMMEDIATE; SELECT 'locked';\n");
    lock.wait_for_output("locked");
    scratch.write(
        "BEGIN; INSERT INTO a VALUES (2, 0), (3, 0); INSERT INTO b VALUES (2, 0); COMMIT;
        UPDATE a SET v = 1; DELETE FROM b WHERE id = 1;
        BEGIN; INSERT INTO a VALUES (9, 0); ROLLBACK",
    );
    let status = controller
        .wait_until(|it| figures(it)["stuck"] == "target" && figures(it)["lag"]["rows"] == 7);
    let lag = &figures(&status)["lag"];
    assert!(
        lag["seconds"].as_f64() >= Some(1.0) && lag["bytes"].as_u64() > Some(0),
        "{lag}"
    );
    assert_eq!(figures(&status)["queue"]["remaining"], 7);
    assert_eq!(
        figures(&status)["work"]["since_start"]["total"]["events"],
        0
    );
    assert_eq!(table(&status, "all", "a")["figures"]["queue_depth"], 5);
    assert_eq!(status["well"], false);
    assert!(
        has_alert(&status, "WARNING", "stuck at target"),
        "{status:#}"
    );

    lock.finish();
    let status = controller.wait_until(|it| {
        let (work, queue) = (&figures(it)["work"], &figures(it)["queue"]);
        work["last_interval"]["total"]["events"] == 0
            && queue["work"]["since_start"]["total"]["deleted"] == 7
            && queue["remaining"] == 0
            && it["well"] == true
    });
    let consumer = figures(&status);
    assert_eq!(
        consumer["lag"],
        json!({"seconds": 0.0, "rows": 0, "bytes": 0, "estimated": false})
    );
    assert_eq!(consumer["transactions_in_flight"], 0);
    assert_eq!(consumer["queue"]["high_water_mark"], 7);
    assert!(consumer["queue"]["averages"]["applying_microseconds"].as_f64() > Some(0.0));
    let work = &consumer["work"]["since_start"];
    let names = [
        "initial_states",
        "transactions",
        "events",
        "inserts",
        "updates",
        "deletes",
    ];
    assert_eq!(
        names.map(|name| &work["total"][name]),
        [2, 3, 7, 3, 3, 1].map(|n| json!(n)).each_ref()
    );
    assert_eq!(
        consumer["loaders"][0]["since_start"]["total"],
        work["total"]
    );
    let events = work["per_second"]["events"].as_f64().unwrap() * work["seconds"].as_f64().unwrap();
    assert_eq!(events.round(), 7.0);
    let counts = |name| {
        let total = &table(&status, "all", name)["figures"]["work"]["since_start"]["total"];
        ["transactions", "inserts", "updates", "deletes"].map(|it| total[it].as_u64().unwrap())
    };
    assert_eq!([counts("a"), counts("b")], [[2, 2, 3, 0], [2, 1, 0, 1]]);

    // A controller that has yet to reach its target goes by the journal's record of it.
    scratch.tapline("stop --targets").succeeded();
    controller.stop();
    scratch.write("INSERT INTO b VALUES (3, 0), (4, 0)");
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", QUICK));
    let status = controller.wait_until(|it| figures(it)["lag"]["seconds"].as_f64() > Some(1.5));
    assert_eq!(figures(&status)["lag"]["rows"], 2);
    assert!(figures(&status)["stuck"].is_null());
}

#[test]
fn transactions_stay_in_flight_to_a_silent_target_and_an_event_counts_once_for_two_requests() {
    let (scratch, server) = (Scratch::captured(TWO_TABLES), tapline_testbed::postgres());
    let (target, proxy) = (server.database(), server.proxy());
    let again = "\n[requests.again]\nsource = 'shop'\ntargets = ['copy']\nprefix = 'again_'";
    let url = format!("\"{}\"\nparallel = 2", target.url_through(&proxy));
    let config = config("sqlite:shop.db", &(QUICK.to_owned() + again));
    let mut controller = Controller::start(&scratch, &config.replace("\"sqlite:copy.db\"", &url));
    controller.wait_for("Replicating");
    proxy.pause();
    scratch.write("INSERT INTO a VALUES (2, 0), (3, 0)");
    controller.wait_until(|it| {
        figures(it)["stuck"] == "target" && figures(it)["transactions_in_flight"] == 1
    });
    proxy.resume();
    scratch.write(
        "WITH RECURSIVE n(i) AS (SELECT 4 UNION ALL SELECT i + 1 FROM n WHERE i < 101)
        INSERT INTO a SELECT i, 0 FROM n",
    );
    let inserts = |figures: &Value| figures["work"]["since_start"]["total"]["inserts"].clone();
    let status = controller.wait_until(|it| inserts(&table(it, "again", "a")["figures"]) == 100);
    assert_eq!(inserts(&table(&status, "all", "a")["figures"]), 100);
    assert_eq!(inserts(figures(&status)), 100);
    assert_eq!(
        figures(&status)["work"]["since_start"]["total"]["rows"],
        4 + 200
    );
    assert_eq!(figures(&status)["loaders"].as_array().unwrap().len(), 2);
}

#[test]
fn a_host_that_has_prepared_and_hangs_is_named_and_what_waits_behind_it_is_counted() {
    let scratch = Scratch::new();
    let mut host = Recorder::start(&scratch);
    let hidden = "[controller]\nstatistics_interval = 0\n[monitor]\nstall_after = '1s'";
    let mut controller = Controller::start(&scratch, &config("journal:journal", hidden));
    controller.wait_for("Replicating");
    host.run("insert 1 ada 1;prepare 5;writer 1;fill 2 3;et;writer 0");
    let status = controller.wait_until(|it| figures(it)["stuck"] == "commit");
    assert_eq!(figures(&status)["lag"]["rows"], 3);
    host.run("et");
    let status = controller.wait_until(|it| {
        figures(it)["work"]["since_start"]["total"]["inserts"] == 4 && it["well"] == true
    });
    assert!(figures(&status)["work"]["last_interval"].is_null());
}

#[test]
fn an_exit_that_hangs_is_stuck_at_read() {
    let scratch = Scratch::captured(TWO_TABLES);
    let library = compiled_from("hanger.so", &[program("juggler.c")], &["-shared", "-fPIC"]);
    let exit = format!("exit = {{ library = {library:?}, argument = 'obstacle' }}\n{QUICK}");
    let mut controller = Controller::start(&scratch, &config("sqlite:shop.db", &exit));
    controller.wait_for("Replicating");
    std::fs::write(scratch.path("obstacle"), "").unwrap();
    scratch.write("INSERT INTO a VALUES (2, 'hang')");
    let status = controller.wait_until(|it| figures(it)["stuck"] == "read");
    assert_eq!(figures(&status)["lag"]["rows"], 1);
    std::fs::remove_file(scratch.path("obstacle")).unwrap();
    controller.wait_until(|it| it["well"] == true && figures(it)["lag"]["rows"] == 0);
}

#[test]
fn changes_that_wait_for_a_load_are_lag_but_no_ground_for_a_throttle() {
    let scratch = Scratch::captured(&format!("{TWO_TABLES}; UPDATE b SET v = 'hang'"));
    let library = compiled_from("staller.so", &[program("juggler.c")], &["-shared", "-fPIC"]);
    let slow = format!(
        "tables = ['a']\n[requests.slow]\nsource = 'shop'\ntargets = ['copy']\ntables = ['b']
         exit = {{ library = {library:?}, argument = 'obstacle' }}
         [monitor]\nwarning_level = 2\nthrottle_level = 2\ninterval = '100ms'"
    );
    let target = tapline_testbed::postgres().database();
    let config = config("sqlite:shop.db", &slow).replace("sqlite:copy.db", &target.url());
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    std::fs::write(scratch.path("obstacle"), "").unwrap();
    scratch.tapline("reload slow --no-wait").succeeded();
    controller.wait_for_request("slow", "Processing Initial State");
    for id in 2..5 {
        scratch.write(&format!(
            "BEGIN; INSERT INTO b VALUES ({id}, 0); UPDATE a SET v = {id}; COMMIT"
        ));
        controller
            .wait_until(|it| figures(it)["lag"]["rows"] == id - 1 && it["monitor"]["measure"] == 0);
    }
    let status = controller.status();
    assert_eq!(table(&status, "slow", "b")["figures"]["queue_depth"], 3);
    assert!(figures(&status)["lag"]["seconds"].as_f64() > Some(0.0));
    assert!(
        !has_alert(&status, "SEVERE", "throttle_level"),
        "{status:#}"
    );
    std::fs::remove_file(scratch.path("obstacle")).unwrap();
    controller.wait_until(|it| it["state"] == "Replicating" && figures(it)["lag"]["rows"] == 0);
    assert_eq!(target.value("SELECT count(*) FROM b"), "4");
}

#[test]
fn a_load_whose_commit_hangs_is_stuck_at_load() {
    let (scratch, target) = (
        Scratch::captured(TWO_TABLES),
        tapline_testbed::postgres().database(),
    );
    let config = config("sqlite:shop.db", QUICK).replace("sqlite:copy.db", &target.url());
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for("Replicating");
    target.execute(
        "CREATE TABLE gate AS SELECT;
         CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (SELECT FROM public.gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON b INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION linger();
         ALTER TABLE b ENABLE ALWAYS TRIGGER linger",
    );
    scratch.tapline("reload all b --no-wait").succeeded();
    let lingering = "SELECT count(*) FROM pg_stat_activity
                     WHERE datname = current_database() AND wait_event = 'PgSleep'";
    tapline_testbed::wait_until("the load commits", || target.value(lingering) == "1");
    scratch.write("INSERT INTO a VALUES (2, 0)");
    controller.wait_until(|it| {
        figures(it)["stuck"] == "load" && has_alert(it, "WARNING", "stuck at load")
    });
    target.execute("DELETE FROM gate");
    controller.wait_until(|it| it["well"] == true && figures(it)["lag"]["rows"] == 0);
    assert_eq!(target.value("SELECT count(*) FROM a"), "2");
}
