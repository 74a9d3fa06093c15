//! The life of an Adabas-style host, played by the reference nucleus.

use std::fs;

use crate::support::{
    COPY, Events, Nucleus, Process, Ran, Replication, Scratch, Target, assert_mentions,
};

const SALARIES: &str = "SELECT group_concat(salary - 50000, ' ') FROM (SELECT * FROM employees_income WHERE occurrence = 1 ORDER BY isn)";

#[track_caller]
fn catch_up(scratch: &Scratch) -> Events {
    let command = format!("replicate {} sqlite:{COPY} --once --json", Nucleus::SOURCE);
    Events::of(&scratch.tapline(&command).succeeded())
}

fn verify(scratch: &Scratch) -> Ran {
    scratch.tapline(&format!("verify {} sqlite:{COPY}", Nucleus::SOURCE))
}

#[track_caller]
fn assert_equal(scratch: &Scratch, nucleus: Nucleus) {
    verify(scratch).succeeded();
    nucleus.stop();
    assert_eq!(
        Nucleus::difference(scratch, &Target::new(None, scratch)),
        Ok(())
    );
}

/// Three employees, who are on the target.
fn replicated() -> (Scratch, Nucleus) {
    let scratch = Scratch::new();
    let nucleus = Nucleus::start(&scratch, "hire 3; et");
    catch_up(&scratch);
    (scratch, nucleus)
}

#[test]
fn the_initial_state_is_exact_although_users_work() {
    let scratch = Scratch::new();
    Nucleus::start_as(
        Nucleus::uncaptured(&scratch).args(["-n", "db"]),
        "hire 8000; et",
    )
    .stop();
    let mut nucleus = Nucleus::start(&scratch, "work 4 300");
    nucleus.process.wait_for_output("working");
    let replication = Replication::start_from(&scratch, Nucleus::SOURCE);
    nucleus.run("rest");
    replication.stop().assert_no_reload();
    catch_up(&scratch).assert_no_load();
    assert_equal(&scratch, nucleus);
}

#[test]
fn verify_names_a_child_row_that_differs() {
    let (scratch, _nucleus) = replicated();
    scratch.plain_sql(
        COPY,
        "UPDATE employees_income SET salary = 1 WHERE isn = 2 AND occurrence = 1",
    );
    assert_mentions(
        &verify(&scratch).exited(1).stdout,
        &["employees_income", "isn = 2, occurrence = 1"],
    );
}

#[test]
fn a_scan_does_not_see_a_change_that_is_then_backed_out() {
    let scratch = Scratch::new();
    let mut nucleus = Nucleus::start(&scratch, "hire 3; et; raise 1 7; dismiss 2; hire 1");
    assert!(catch_up(&scratch).loads().contains(&"employees"));
    nucleus.run("bt; raise 3 5; et");
    catch_up(&scratch).assert_no_load();
    assert_eq!(scratch.plain_sql(COPY, SALARIES), "0 0 5");
    assert_equal(&scratch, nucleus);
}

#[test]
fn a_subtransaction_is_backed_out_alone_and_an_isn_is_reused() {
    let (scratch, mut nucleus) = replicated();
    nucleus.run(
        "raise 1 1; savepoint; raise 1 10; dismiss 2; hire 2; back-out; raise 2 2; raise 3 3; et",
    );
    catch_up(&scratch).assert_no_load();
    assert_eq!(scratch.plain_sql(COPY, SALARIES), "1 2 3");
    nucleus.run("dismiss 2; et; hire 1; et");
    catch_up(&scratch).assert_no_load();
    assert_eq!(scratch.plain_sql(COPY, SALARIES), "1 0 3");
    assert_equal(&scratch, nucleus);
}

#[test]
fn a_refresh_empties_the_child_tables_too_with_no_reload() {
    let (scratch, mut nucleus) = replicated();
    nucleus.run("transfer 2 3 5; et; refresh 11; hire 1; et");
    catch_up(&scratch).assert_no_load();
    assert_eq!(scratch.plain_sql(COPY, SALARIES), "0");
    assert_equal(&scratch, nucleus);
}

#[test]
fn a_utility_reloads_only_its_file() {
    let (scratch, mut nucleus) = replicated();
    nucleus.run("reorganise; raise 2 2; et");
    assert_eq!(catch_up(&scratch).loads(), ["employees"]);
    assert_eq!(
        scratch.plain_sql(COPY, "SELECT DISTINCT dept FROM employees"),
        "REORG"
    );
    assert_equal(&scratch, nucleus);
}

#[test]
fn the_journal_has_the_user_and_nothing_of_a_file_that_is_not_captured() {
    let scratch = Scratch::new();
    Nucleus::start(&scratch, "user ALICE; hire 1; note; et; note; et").stop();
    let shown = scratch
        .tapline(&format!("journal show {} --json", Nucleus::SOURCE))
        .succeeded();
    assert_mentions(&shown.stdout, &[r#""user":"ALICE""#]);
    let shown = Events::of(&shown);
    let changes = shown
        .named("change")
        .filter(|change| change["operation"] != "define");
    assert_eq!(
        changes.map(|change| &change["table"]).collect::<Vec<_>>(),
        ["employees"]
    );
}

#[test]
fn a_restart_backs_out_what_was_open_and_settles_what_was_in_doubt() {
    // The nucleus commits after the first of these points, and before the second.
    for (point, verdict, expected) in [
        ("prepared", "in doubt is backed out", "0 0 3"),
        ("ending", "in doubt had committed", "1 0 3"),
    ] {
        let (scratch, mut nucleus) = replicated();
        nucleus.run("raise 2 2");
        nucleus.process.kill();
        let mut doomed = Nucleus::captured(&scratch);
        doomed
            .args(["db", "raise 1 1", "et"])
            .env("TAPLINE_CRASH_AT", format!("{point}:1"));
        Process::run(&mut doomed, "").killed();
        assert_eq!(
            scratch.check(Nucleus::SOURCE)["journal"]["open_transactions"][0]["in_doubt"],
            true
        );

        let nucleus = Nucleus::start(&scratch, "raise 3 3; et");
        assert_mentions(&nucleus.process.stderr(), &[verdict]);
        catch_up(&scratch).assert_no_load();
        assert_eq!(scratch.plain_sql(COPY, SALARIES), expected, "{point}");
        assert_equal(&scratch, nucleus);
    }
}

#[test]
fn a_torn_entry_ends_the_commit_log() {
    let scratch = Scratch::new();
    let start =
        |commands| Nucleus::start_as(Nucleus::uncaptured(&scratch).arg("db"), commands).stop();
    start("hire 1; et; raise 1 7; et");
    let log = fs::read(scratch.path("db/log")).unwrap();
    fs::write(scratch.path("db/log"), &log[..log.len() - 1]).unwrap();
    assert_mentions(
        &start("print").stdout,
        &["employees_income|1|1|0|salary|50000\n"],
    );
}

#[test]
fn a_run_without_the_library_is_noticed_and_made_good() {
    let (scratch, nucleus) = replicated();
    nucleus.stop();
    let mut without = Nucleus::uncaptured(&scratch);
    let ran = Nucleus::start_as(without.args(["-l", "./missing.so", "db"]), "raise 1 1; et").stop();
    assert_mentions(&ran.stderr, &["running without capture"]);
    let nucleus = Nucleus::start(&scratch, "raise 2 2; et");
    assert!(catch_up(&scratch).loads().contains(&"employees"));
    assert_eq!(scratch.plain_sql(COPY, SALARIES), "1 2 0");
    assert_equal(&scratch, nucleus);
}

#[test]
fn an_initial_state_waits_for_a_nucleus_that_has_died() {
    let scratch = Scratch::new();
    Nucleus::start(&scratch, "hire 3; et").process.kill();
    let mut replication = Replication(Process::start(&mut Replication::command(
        &scratch,
        Nucleus::SOURCE,
    )));
    replication.0.wait_for_output("waiting");
    let nucleus = Nucleus::start(&scratch, "bt");
    replication.0.wait_for_output("caught_up");
    replication.stop();
    assert_equal(&scratch, nucleus);
}
