//! `demo`, `replicate`, `capture remove`, and what all commands share.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use crate::support::{
    COPY, Events, Process, Replication, SHOP, Scratch, assert_mentions, eventually,
};

#[test]
fn every_help_ends_with_examples_that_parse() {
    let scratch = Scratch::new();
    let mut commands = vec![String::new()];
    let mut examples = 0;
    while let Some(command) = commands.pop() {
        let help = scratch
            .tapline(&format!("{command} --help"))
            .succeeded()
            .stdout;
        let listed = help
            .split("\n\n")
            .find_map(|section| section.strip_prefix("Commands:\n"))
            .unwrap_or_default();
        let names = listed
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        commands.extend(
            names
                .filter(|&name| name != "help")
                .map(|name| format!("{command} {name}")),
        );

        let last_section = help.trim_end().rsplit("\n\n").next().unwrap();
        assert!(last_section.starts_with("Examples:\n"), "{help}");
        for example in last_section
            .lines()
            .filter_map(|line| line.strip_prefix("  tapline "))
        {
            let arguments = example.split(" | ").next().unwrap();
            scratch.tapline(&format!("{arguments} --help")).succeeded();
            examples += 1;
        }
    }
    assert!(examples > 20, "{examples}");
}

#[test]
fn the_demo_needs_only_the_binary_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tmp")).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_tapline"), scratch.path("tapline")).unwrap();
    let demo = |arguments: &[&str]| {
        let mut demo = scratch.command(scratch.path("tapline"));
        Process::start(
            demo.env_clear()
                .env("TMPDIR", scratch.path("tmp"))
                .arg("demo")
                .args(arguments),
        )
    };
    let events = Events::of(&demo(&["--seconds", "1", "--json"]).wait().succeeded());
    let traded = events.named("traded").next().unwrap();
    let (committed, applied) = (
        traded["committed"].as_u64().unwrap(),
        traded["changes_applied"].as_u64().unwrap(),
    );
    assert!(committed > 0 && applied >= 3 * committed, "{traded}");
    assert_eq!(
        events.named("verified").next().unwrap()["report"]["equal"],
        true
    );

    let mut interrupted = demo(&["--seconds", "600"]);
    interrupted.wait_for_output("takes orders");
    interrupted.signal("INT");
    interrupted.wait().refused(&["stopped"]);
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}

#[test]
fn once_ends_when_all_is_applied_and_says_what_it_did() {
    let scratch = Scratch::shop("WAL");
    let replicate = || {
        scratch
            .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
            .succeeded()
    };
    let first = replicate();
    assert_mentions(
        &first.stdout,
        &[
            "loaded \"item\": 2 rows\n",
            "done: loaded 2 rows, applied 0 transactions",
        ],
    );
    assert_eq!(first.stderr, "");
    scratch.write("UPDATE item SET name = upper(name)");
    assert_mentions(
        &replicate().stdout,
        &["done: loaded 0 rows, applied 1 transaction with 2 changes\n"],
    );
    assert_eq!(scratch.difference(), Ok(()));
}

#[test]
fn once_ends_although_the_source_never_rests() {
    let scratch = Scratch::shop("WAL");
    let mut writer = Process::start(scratch.shell(SHOP).arg("-bail"));
    let mut input = writer.take_input();
    let feeder = std::thread::spawn(move || {
        while input
            .write_all(b"INSERT INTO item(name) VALUES (1); SELECT 'wrote';\n")
            .is_ok()
        {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    });
    writer.wait_for_output("wrote");
    for _ in 0..2 {
        let rows = |database| {
            scratch
                .plain_sql(database, "SELECT count(*) FROM item")
                .parse::<u64>()
                .unwrap()
        };
        let at_the_start = rows(SHOP);
        scratch
            .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
            .succeeded();
        assert!(rows(COPY) >= at_the_start);
    }
    writer.kill();
    feeder.join().unwrap();
}

#[test]
fn tables_selects_by_name_and_by_pattern() {
    let scratch = Scratch::captured(
        "CREATE TABLE customer(a); CREATE TABLE invoice(a); CREATE TABLE invoice_line(a); CREATE TABLE secret(a)",
    );
    scratch
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once --tables 'customer,invoice*'")
        .succeeded();
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '_tapline*' ORDER BY 1";
    assert_eq!(
        scratch.plain_sql(COPY, tables),
        "customer\ninvoice\ninvoice_line"
    );
    scratch
        .tapline("verify sqlite:shop.db sqlite:copy.db --tables customer --tables 'inv*'")
        .succeeded();
    assert_eq!(scratch.catch_up("").loads(), ["secret"]);
}

#[test]
fn parallel_says_that_sqlite_has_one_writer() {
    let ran = Scratch::shop("WAL")
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once --parallel 4")
        .succeeded();
    assert_mentions(&ran.stdout, &["one writer"]);
}

#[test]
fn a_signal_stops_replication_cleanly() {
    for signal in ["INT", "TERM"] {
        let scratch = Scratch::shop("WAL");
        let mut replication = Replication::start(&scratch);
        replication.0.signal(signal);
        let ran = replication.0.wait().succeeded();
        assert_eq!(
            (
                Events::of(&ran).named("stopped").count(),
                ran.stderr.as_str()
            ),
            (1, "")
        );
        scratch.write("DELETE FROM item WHERE id = 1");
        scratch.catch_up("").assert_no_load();
    }
}

#[test]
fn once_does_not_claim_success_when_it_is_stopped_halfway() {
    let scratch = Scratch::captured(
        "CREATE TABLE item(name); INSERT INTO item SELECT value FROM generate_series(1, 200000)",
    );
    let mut replicate = scratch.tapline_command("replicate sqlite:shop.db sqlite:copy.db --once");
    let mut replicate = Process::start(replicate.env("TAPLINE_STOP_AT", "loading:1"));
    replicate.wait_until_paused();
    replicate.signal("INT");
    replicate.signal("CONT");
    replicate.wait().refused(&["stopped before the end"]);
    scratch.catch_up("");
}

#[test]
fn a_closed_pipe_changes_no_exit_status_and_a_full_disk_is_an_error() {
    let scratch = Scratch::shop("WAL");
    scratch.write("INSERT INTO item(name) SELECT value FROM generate_series(1, 5000)");
    scratch.plain_sql(
        "other.db",
        "CREATE TABLE item(id INTEGER PRIMARY KEY, name)",
    );
    for (arguments, status) in [
        ("replicate sqlite:shop.db sqlite:copy.db --once", 0),
        ("journal show sqlite:shop.db", 0),
        ("journal show sqlite:shop.db --json", 0),
        ("journal check sqlite:shop.db", 0),
        ("verify sqlite:shop.db sqlite:other.db", 1),
        ("verify sqlite:shop.db sqlite:other.db --json", 1),
    ] {
        let run = |stdout: Stdio| {
            let output = scratch
                .tapline_command(arguments)
                .stdout(stdout)
                .output()
                .unwrap();
            (
                output.status.code(),
                String::from_utf8(output.stderr).unwrap(),
            )
        };
        let (_, closed_pipe) = std::io::pipe().unwrap();
        assert_eq!(
            run(closed_pipe.into()),
            (Some(status), String::new()),
            "{arguments}"
        );
        let (status, stderr) = run(fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap()
            .into());
        assert_eq!(status, Some(2), "{arguments}");
        assert_mentions(&stderr, &["cannot write to standard output"]);
    }
}

#[test]
fn a_signal_stops_a_command_whose_output_nobody_reads() {
    let scratch = Scratch::shop("WAL");
    scratch.write("INSERT INTO item(name) VALUES (zeroblob(1000000))");
    let mut show = scratch.tapline_command("journal show sqlite:shop.db --json");
    let mut show = show
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut output = show.stdout.take().unwrap();
    output.read_exact(&mut [0; 1000]).unwrap();
    Process::run(
        scratch
            .command("sh")
            .args(["-c", &format!("kill -INT {}", show.id())]),
        "",
    )
    .succeeded();
    let status = eventually(|| show.try_wait().unwrap().ok_or("it is still running".into()));
    assert_eq!(status.code(), Some(2));
}

#[test]
fn the_libraries_warnings_are_shown() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    scratch.plain_sql(COPY, "CREATE INDEX mine ON item(name)");
    scratch.write("ALTER TABLE item DROP COLUMN name");
    let ran = scratch
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
        .succeeded();
    assert_mentions(&ran.stderr, &["warning: \"mine\" no longer fits"]);
}

#[test]
fn capture_remove_takes_out_every_trace() {
    let scratch = Scratch::new();
    scratch.plain_sql(
        SHOP,
        "CREATE TABLE item(id INTEGER PRIMARY KEY, name); INSERT INTO item VALUES (1, 'anvil')",
    );
    let before = scratch.plain_sql(SHOP, ".dump");
    scratch.write("SELECT tapline_enable()");
    let refusal = Process::run(&mut scratch.plain_shell(SHOP), "DELETE FROM item").exited(1);
    assert_mentions(&refusal.stderr, &["tapline"]);

    assert_eq!(
        scratch
            .tapline("capture remove sqlite:shop.db --json")
            .succeeded()
            .json()["removed"],
        true
    );
    assert_eq!(scratch.plain_sql(SHOP, ".dump"), before);
    assert!(!scratch.path("shop.db-tapline").exists());
    scratch.plain_sql(SHOP, "DELETE FROM item");
    assert_mentions(
        &scratch
            .tapline("capture remove sqlite:shop.db")
            .succeeded()
            .stdout,
        &["nothing to remove"],
    );
}

#[test]
fn capture_remove_makes_copies_writable_and_spares_the_original() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    scratch.write("INSERT INTO item VALUES (3, 'chisel')");
    scratch.plain_sql(SHOP, ".backup backup.db");
    scratch.plain_sql("dump.db", &scratch.plain_sql(SHOP, ".dump"));
    scratch.plain_sql("clone.db", &scratch.plain_sql(SHOP, ".schema"));
    for copy in ["backup.db", "dump.db", "clone.db"] {
        scratch
            .tapline(&format!("replicate sqlite:{copy} sqlite:never.db --once"))
            .exited(2);
        scratch
            .tapline(&format!("capture remove sqlite:{copy}"))
            .succeeded();
        scratch.plain_sql(copy, "INSERT INTO item VALUES (4, 'only in the copy')");
        assert!(
            !scratch.plain_sql(copy, ".dump").contains("tapline"),
            "{copy}"
        );
    }
    scratch.catch_up("").assert_no_load();
}
