//! Restarts, pauses, lost slots, restored clusters and promoted standbys.

use std::process::Command;

use tapline::{Journal, Layout, Table};
use tapline_testbed::{Server, wait_until};

use super::{Kind, Pair, own_server};
use crate::support::{COPY, Process, assert_mentions};

const T: &str = "CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const INSERT: &str = "INSERT INTO t SELECT max(id) + 1 FROM t";

fn set(server: &Server, setting: &str) {
    let mut session = server.session();
    session.execute(&format!("ALTER SYSTEM SET {setting}"));
    session.execute("SELECT pg_reload_conf()");
}

/// Runs a script in the server's folder. What it makes there becomes the server's.
fn shell(server: &Server, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{script}; chown -R --reference=. .")]);
    Process::run(shell.current_dir(server.folder()), "").succeeded();
}

fn base_backup(pair: &Pair) {
    let mut backup = pair.source.client("pg_basebackup");
    backup.args(["--checkpoint=fast", "--no-sync", "--pgdata"]);
    Process::run(backup.arg(pair.source.server().folder().join("backup")), "").succeeded();
}

fn pause(pair: &Pair) {
    set(pair.source.server(), "tapline.paused = on");
    let workers = "SELECT count(*) FROM pg_replication_slots WHERE active";
    wait_until("the worker has gone", || pair.source.value(workers) == "0");
}

/// The target keeps its rows until the operator gives them up.
fn assert_needs_replace(pair: &Pair, cause: &str) {
    let rows = || pair.target_lines("SELECT * FROM t");
    let kept = rows();
    for _ in 0..2 {
        pair.try_once("").refused(&[cause, "--replace"]);
    }
    assert_eq!(rows(), kept);
    pair.catch_up("--replace");
    pair.write(&[INSERT]);
    pair.catch_up("").assert_no_load();
}

#[test]
fn a_restart_and_a_pause_are_waited_out_and_reported() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    let mut replication = pair.follow();
    server.stop();
    replication.0.wait_for_output("waiting");
    server.start();
    pair.write(&[INSERT, "CREATE TABLE late AS TABLE t"]);
    pair.await_equal(&mut replication);

    pause(&pair);
    pair.write(&[INSERT]);
    replication.0.wait_for_output("tapline.paused = off");
    let checked = pair.on_source("journal check", "--json").json();
    assert!(checked["journal"]["retained_wal_bytes"].as_u64().unwrap() > 0);
    assert_mentions(checked["journal"]["hold_up"].as_str().unwrap(), &["paused"]);
    set(&server, "tapline.paused = off");
    pair.await_equal(&mut replication);
    replication.stop().assert_no_reload();
}

#[test]
fn a_dropped_slot_is_not_made_anew_unasked() {
    let pair = Pair::new(Kind::Sqlite, T);
    let mut replication = pair.follow();
    assert!(pair.drop_slot());
    pair.write(&[INSERT]);
    replication.0.wait().refused(&["is gone", "--replace"]);
    assert_needs_replace(&pair, "is gone");
}

#[test]
fn a_slot_that_was_recreated_by_hand_leaves_a_gap() {
    let pair = Pair::new(Kind::Sqlite, T);
    pair.catch_up("");
    let slot = pair.slot().unwrap();
    assert!(pair.drop_slot());
    let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'tapline_postgres')");
    pair.write(&[INSERT, &create]);
    assert_eq!(pair.catch_up("").reloads(), ["gap"]);
}

#[test]
fn a_slot_that_the_server_gave_up_is_replaced() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.write(&[INSERT]);
    pair.catch_up("");
    pause(&pair);
    set(&server, "max_slot_wal_keep_size = 0");
    wait_until("the slot is lost", || {
        pair.write(&[INSERT, "SELECT pg_switch_wal()", "CHECKPOINT"]);
        pair.source
            .value("SELECT wal_status FROM pg_replication_slots")
            == "lost"
    });
    set(&server, "max_slot_wal_keep_size = -1");
    set(&server, "tapline.paused = off");
    assert_eq!(pair.catch_up("").reloads(), ["gap"]);
}

#[test]
fn a_restored_cluster_does_not_overwrite_the_last_good_copy() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.catch_up("");
    // The journal comes back with the files, or it is kept elsewhere and does not.
    for keeps_journal in [false, true] {
        server.stop();
        shell(&server, "cp -a data backup");
        server.start();
        pair.write(&[INSERT, INSERT]);
        pair.catch_up("");
        server.stop();
        if keeps_journal {
            shell(&server, "rm -r backup/tapline; mv data/tapline backup");
        }
        shell(&server, "rm -r data; mv backup data");
        server.start();
        // The WAL goes on beyond the target's last commit.
        pair.write(&["INSERT INTO t SELECT min(id) - generate_series(1, 2000) FROM t"]);
        assert_needs_replace(&pair, "last good copy");
    }
}

#[test]
fn a_restore_is_not_taken_for_the_gap_that_follows_it() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.catch_up("");
    pause(&pair);
    server.stop();
    shell(&server, "cp -a data backup");
    server.start();
    set(&server, "tapline.paused = off");
    pair.write(&[INSERT]);
    pair.catch_up("");
    server.stop();
    // The journal and the slot come back together, so the server cannot tell.
    shell(&server, "rm -r data; mv backup data");
    server.start();
    pair.write(&[
        "INSERT INTO t SELECT -generate_series(1, 2000)",
        "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots",
    ]);
    set(&server, "tapline.paused = off");
    assert_needs_replace(&pair, "last good copy");
}

/// The WAL is synced at each commit, and the journal and the slot only now and then.
#[test]
fn commits_that_the_journal_loses_in_a_power_cut_are_found_again() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, "CREATE TABLE log(n int)");
    set(&server, "wal_keep_size = '1GB'");
    pair.catch_up("");
    server.stop();
    shell(
        &server,
        "mkdir synced; cp -a data/tapline data/pg_replslot synced",
    );
    server.start();
    // With this in the journal, and not in its copy, no later commit gets the same position twice.
    let folder = pair.on_source("journal check", "--json").json()["journal"]["folder"].take();
    let journal = Journal::open(folder.as_str().unwrap(), &Default::default()).unwrap();
    let (layout, attributes) = (
        Layout::Fdt {
            fdt: "1,AA,5,A".into(),
            ddm: None,
        },
        Vec::new(),
    );
    let name = "padding".to_owned();
    journal
        .define(&Table {
            number: 1,
            name,
            layout,
            attributes,
        })
        .unwrap();
    drop(journal);
    pair.write(&["INSERT INTO log VALUES (1)", "INSERT INTO log VALUES (2)"]);
    pair.catch_up("");
    pair.write(&["INSERT INTO log VALUES (3)"]);
    server.kill();
    shell(
        &server,
        "rm -r data/tapline data/pg_replslot; mv synced/* data",
    );
    server.start();
    let events = pair.catch_up("");
    events.assert_no_load();
    assert_eq!(events.counter("inserts"), 1);
}

#[test]
fn another_commit_at_the_same_place_in_the_wal_is_not_taken_for_the_targets() {
    let pair = Pair::new(Kind::Sqlite, T);
    pair.catch_up("");
    pair.write(&[INSERT]);
    pair.catch_up("");
    // As the target stands after a restore of server and journal, should the tokens coincide.
    pair.scratch.plain_sql(
        COPY,
        "UPDATE _tapline_sources SET commit_time = commit_time - 1,
            position = substr(position, 1, length(position) - 8) || '00000000'",
    );
    assert_needs_replace(&pair, "last good copy");
}

#[test]
fn a_standby_is_refused_and_once_promoted_needs_a_reload() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.catch_up("");
    base_backup(&pair);
    pair.write(&[INSERT]);
    pair.catch_up("");
    server.stop();
    shell(
        &server,
        "rm -r data; mv backup data; touch data/standby.signal",
    );
    server.start();
    pair.try_once("").refused(&["standby", "primary"]);
    pair.write(&[
        "SELECT pg_promote()",
        "INSERT INTO t SELECT -generate_series(1, 2000)",
    ]);
    assert_needs_replace(&pair, "last good copy");
}

#[test]
fn an_upgraded_cluster_needs_a_reload() {
    let server = own_server();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.write(&[INSERT]);
    pair.catch_up("");
    // From 17 on, pg_upgrade would want the module in the new cluster, to carry the slot over.
    assert!(pair.drop_slot());
    server.stop();
    let programs = server.program("");
    let programs = programs.display();
    let mut upgrade = Command::new("sh");
    upgrade.current_dir(server.folder()).env("PGUSER", "postgres").arg("-ec").arg(format!(
        "{programs}/initdb -D new -U postgres -E UTF8 --locale=C.UTF-8 --no-sync
        {programs}/pg_upgrade -b {programs} -B {programs} -d data -D new --link --no-sync -p {0} -P {0}
        cp data/pg_hba.conf new; rm -r data; mv new data",
        server.port()
    ));
    let owner = server.folder().metadata().unwrap();
    use std::os::unix::{fs::MetadataExt, process::CommandExt};
    Process::run(upgrade.uid(owner.uid()).gid(owner.gid()), "").succeeded();
    server.start();
    pair.write(&[INSERT]);
    assert_needs_replace(&pair, "afresh");
}
