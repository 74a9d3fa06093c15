//! Change tables under kills, and `tapline aside`, as an operator meets them.

use crate::support::{Controller, ONE_REQUEST, Process, Scratch, assert_mentions, eventually};

#[test]
fn a_change_table_has_each_change_once_however_the_controller_is_killed() {
    let scratch =
        Scratch::captured("CREATE TABLE t(id INTEGER PRIMARY KEY); INSERT INTO t VALUES (0)");
    let config = format!("{ONE_REQUEST}strategy = \"cdc\"\n");
    scratch.configure(&config);
    let points = [
        "handing-over:1",
        "target-committed:2",
        "target-committing:1",
        "target-committed:1",
    ];
    for (id, point) in (1..).zip(points) {
        Process::run(
            scratch
                .tapline_command("run")
                .env("TAPLINE_CRASH_AT", point),
            "",
        )
        .killed();
        scratch.write(&format!("INSERT INTO t VALUES ({id})"));
    }
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for_request("all", "Replicating");
    let summary = "SELECT group_concat(id), sum(_operation = 'reload'), max(_change) FROM t_cdc";
    eventually(|| {
        let found = Process::run(&mut scratch.plain_shell("copy.db"), summary).stdout;
        (found.trim() == "0,1,2,3,4|1|6").then_some(()).ok_or(found)
    });
    controller.stop();
}

#[test]
fn what_is_set_aside_is_alerted_counted_listed_and_applied() {
    let scratch = Scratch::captured("CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT)");
    scratch.plain_sql(
        "copy.db",
        "CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT); CREATE UNIQUE INDEX one ON t(v)",
    );
    let mut controller = Controller::start(
        &scratch,
        &format!("{ONE_REQUEST}on_error = \"set-aside\"\n"),
    );
    controller.wait_for_request("all", "Replicating");
    assert_eq!(
        scratch.tapline("aside list").succeeded().stdout,
        "0 entries kept\n"
    );
    (1..=4).for_each(|id| drop(scratch.write(&format!("INSERT INTO t VALUES ({id}, 'secret')"))));
    let status = controller.wait_until(|status| status.to_string().contains("\"set_aside\":3"));
    assert_mentions(&status["alerts"].to_string(), &["tapline aside apply 1"]);

    let listed = scratch.tapline("aside list --json").succeeded();
    let keys = Vec::from_iter(
        listed
            .json_lines()
            .iter()
            .map(|it| format!("{} {}", it["id"], it["key"])),
    );
    assert_eq!(keys, ["1 \"id = 2\"", "2 \"id = 3\"", "3 \"id = 4\""]);
    assert!(!format!("{}{status}{}", listed.stdout, controller.log()).contains("secret"));
    scratch
        .tapline("aside apply 9")
        .refused(&["no entry 9", "aside list"]);
    scratch
        .tapline("aside list --target nowhere")
        .refused(&["nowhere"]);
    scratch
        .tapline("aside apply --all")
        .refused(&["entry 1 stays", "id = 2"]);
    scratch.plain_sql("copy.db", "DROP INDEX one");
    assert_mentions(
        &scratch.tapline("aside discard 2").succeeded().stdout,
        &["discarded 2", "1 entry"],
    );
    assert_mentions(
        &scratch.tapline("aside apply --all").succeeded().stdout,
        &["2 entries applied"],
    );
    assert_eq!(
        scratch
            .plain_sql("copy.db", "SELECT group_concat(id) FROM t")
            .trim(),
        "1,2,4"
    );
    controller.stop();
}
