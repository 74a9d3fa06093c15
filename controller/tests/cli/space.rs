//! The journal is bounded, and production comes first, short of loss.

use crate::support::{COPY, Recorder, Replication, SHOP, Scratch, assert_mentions};

const JOURNAL: &str = "shop.db-tapline";
const LIMIT_BYTES: u64 = 8 << 20;

/// Transactions that journal `megabytes` in all, and leave the database small.
fn traffic(megabytes: usize) -> String {
    let transaction = "REPLACE INTO item VALUES (abs(random() % 50), randomblob(50000));\n";
    format!(
        "PRAGMA synchronous = NORMAL;\n{}",
        transaction.repeat(megabytes * 20)
    )
}

fn with_a_forgotten_consumer(settings: &str) -> Scratch {
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline(&format!("journal set sqlite:shop.db {settings}"))
        .succeeded();
    scratch.catch_up("");
    scratch
}

#[test]
fn a_forgotten_replicate_once_never_stops_production() {
    let scratch = with_a_forgotten_consumer("--size-limit 8MiB");
    for _ in 0..5 {
        scratch.write(&traffic(5));
        assert!(
            scratch.bytes_in(JOURNAL) <= LIMIT_BYTES,
            "{} bytes",
            scratch.bytes_in(JOURNAL)
        );
    }
    assert_eq!(
        scratch.check("sqlite:shop.db")["journal"]["consumers"][0]["lost_place"],
        true
    );
    assert_mentions(
        &scratch.tapline("journal check sqlite:shop.db").stdout,
        &["copy.db: not running, lost its place"],
    );
    assert_eq!(scratch.catch_up("").reloads(), ["lost_place"]);
}

#[test]
fn nor_does_a_frozen_consumer() {
    let scratch = with_a_forgotten_consumer("--size-limit 8MiB");
    let mut replication = Replication::start(&scratch);
    replication.0.signal("STOP");
    scratch.write(&traffic(20));
    replication.0.signal("CONT");
    replication.wait_until(|| scratch.difference());
    assert_eq!(replication.stop().reloads(), ["lost_place"]);
}

#[test]
fn nor_does_a_journal_that_nobody_has_ever_read() {
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 8MiB")
        .succeeded();
    scratch.write(&traffic(20));
    assert!(scratch.bytes_in(JOURNAL) <= LIMIT_BYTES);
    scratch.catch_up("").assert_no_reload();
}

#[test]
fn under_refuse_the_source_commits_nothing_that_cannot_be_captured() {
    let scratch = with_a_forgotten_consumer("--size-limit 8MiB --when-full refuse");
    assert_mentions(
        &scratch.try_write(&traffic(20)).exited(1).stderr,
        &["tapline", "size limit"],
    );
    scratch.catch_up("").assert_no_load();
    scratch.write(&traffic(3));
    scratch.catch_up("").assert_no_load();
}

#[test]
fn check_shows_who_holds_the_space_and_forget_frees_it() {
    let scratch = with_a_forgotten_consumer("--size-limit 32MiB");
    scratch
        .tapline("replicate sqlite:shop.db 'sqlite:old copy.db' --once")
        .succeeded();
    scratch.write(&traffic(8));
    scratch.catch_up("");
    let before = scratch.bytes_in(JOURNAL);

    let consumers = &scratch.check("sqlite:shop.db")["journal"]["consumers"];
    assert!(
        consumers[0]["name"]
            .as_str()
            .unwrap()
            .ends_with("/old copy.db"),
        "{consumers}"
    );
    assert!(
        consumers[0]["held_bytes"].as_u64().unwrap() >= 8_000_000,
        "{consumers}"
    );
    assert!(
        consumers[1]["held_bytes"].as_u64().unwrap() + 4_000_000
            < consumers[0]["held_bytes"].as_u64().unwrap(),
        "{consumers}"
    );
    // The command that it suggests works as printed.
    let report = scratch.tapline("journal check sqlite:shop.db").stdout;
    let suggestion = report
        .lines()
        .find_map(|line| line.split_once("gone for good: tapline "))
        .unwrap()
        .1;
    let freed = scratch
        .tapline(&format!("{suggestion} --json"))
        .succeeded()
        .json()["freed_bytes"]
        .as_u64()
        .unwrap();
    assert!(
        freed > 4_000_000 && scratch.bytes_in(JOURNAL) < before - 4_000_000,
        "freed {freed} of {before}"
    );

    scratch.catch_up("").assert_no_load();
    let returned = scratch
        .tapline("replicate sqlite:shop.db 'sqlite:old copy.db' --once")
        .succeeded();
    assert_mentions(&returned.stderr, &["reloading"]);
    scratch
        .tapline("verify sqlite:shop.db 'sqlite:old copy.db'")
        .succeeded();
}

#[test]
fn a_transaction_larger_than_the_journal_is_refused_whole() {
    let scratch = with_a_forgotten_consumer("--size-limit 8MiB");
    let rows = "INSERT INTO item(name) SELECT randomblob(10000) FROM generate_series(1, 2000)";
    assert_mentions(
        &scratch.try_write(rows).exited(1).stderr,
        &["tapline", "size limit"],
    );
    assert_eq!(scratch.plain_sql(SHOP, "SELECT count(*) FROM item"), "2");
    scratch.write("INSERT INTO item VALUES (3, 'chisel')");
    scratch.catch_up("");
}

/// Commits 100 records at a time until one is refused, and returns how many were committed.
fn fill_until_refused(host: &mut Recorder, most: usize) -> usize {
    for committed in (0..most).step_by(100) {
        let answers = host.attempt(&format!("fill {} 100; et", committed + 1));
        if answers != ["ok", "ok"] {
            assert!(answers.contains(&"full".into()), "{answers:?}");
            host.run("bt");
            return committed;
        }
    }
    most
}

fn c_host_with_a_forgotten_consumer(settings: &str) -> (Scratch, Recorder) {
    let scratch = Scratch::new();
    let host = Recorder::start(&scratch);
    scratch
        .tapline(&format!("journal set journal:journal {settings}"))
        .succeeded();
    scratch
        .tapline("replicate journal:journal sqlite:copy.db --once")
        .succeeded();
    (scratch, host)
}

#[test]
fn a_host_whose_target_cannot_be_rebuilt_is_refused_and_loses_nothing() {
    let (scratch, mut host) = c_host_with_a_forgotten_consumer("--size-limit 8MiB");
    let committed = fill_until_refused(&mut host, 50_000);
    assert!((10_000..50_000).contains(&committed), "{committed}");
    scratch
        .tapline("replicate journal:journal sqlite:copy.db --once")
        .succeeded();
    host.run(&format!("fill {} 100; et", committed + 1));
    scratch
        .tapline("replicate journal:journal sqlite:copy.db --once")
        .succeeded();
    let all = committed + 100;
    assert_eq!(
        scratch.plain_sql(
            COPY,
            "SELECT count(*), max(isn) FROM accounts WHERE AB = isn"
        ),
        format!("{all}|{all}")
    );
}

#[test]
fn under_reload_that_host_goes_on_and_its_consumer_stops_at_the_loss() {
    let (scratch, mut host) =
        c_host_with_a_forgotten_consumer("--size-limit 8MiB --when-full reload");
    assert_eq!(fill_until_refused(&mut host, 50_000), 50_000);
    scratch
        .tapline("replicate journal:journal sqlite:copy.db --once")
        .refused(&["--replace"]);
}

#[test]
fn losing_its_place_does_not_cost_a_target_what_a_restored_source_has_lost() {
    let scratch = with_a_forgotten_consumer("--size-limit 8MiB");
    let backup = [SHOP, JOURNAL].map(|name| (name, format!("{name}.backup")));
    backup
        .iter()
        .for_each(|(name, saved)| scratch.copy(name, saved));
    scratch.write("INSERT INTO item VALUES (777, 'only in the target')");
    scratch.catch_up("");
    backup
        .iter()
        .for_each(|(name, saved)| scratch.copy(saved, name));
    scratch.write(&traffic(20));

    let refused = scratch.tapline("replicate sqlite:shop.db sqlite:copy.db --once");
    assert_mentions(&refused.stderr, &["last good copy", "--replace"]);
    let kept = scratch.plain_sql(COPY, "SELECT count(*) FROM item WHERE rowid = 777");
    assert_eq!(kept.trim(), "1");
    scratch.catch_up("--replace");
}

#[test]
fn a_value_that_finds_no_memory_fails_its_statement_and_not_the_host() {
    let scratch = Scratch::shop("WAL");
    let shell = scratch.shell(SHOP);
    let mut limited = scratch.command("prlimit");
    limited
        .arg("--data=150000000")
        .arg(shell.get_program())
        .args(shell.get_args());
    let ran = limited
        .arg("INSERT INTO item VALUES (777, randomblob(60000000))")
        .output()
        .unwrap();
    assert!(ran.status.code().is_some_and(|code| code != 0), "{ran:?}");
    assert_mentions(&String::from_utf8_lossy(&ran.stderr), &["memory"]);
    scratch.catch_up("");
}
