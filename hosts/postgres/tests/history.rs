//! Exactly once across crashes, and what is noticed when the server's history is not the journal's.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tapline::{Event, Journal, Options};
use tapline_testbed::{Server, wait_until};

use crate::source::{Random, Source, T, create_slot, own_server, set_paused, show_row};

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

fn copy(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    run(Command::new("cp").arg("-a").args([from, to]));
}

fn signal(name: &str, pid: &str) {
    run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, pid]));
}

fn await_answer(server: &Server) {
    wait_until("the server answers", || server.try_session().is_ok());
}

/// With the journals outside the data directory, so that a restore leaves them alone.
fn source() -> Source {
    let server = own_server()
        .set("tapline.directory", "../journals")
        .start_host();
    Source::of(server.database(), T)
}

fn insert(source: &mut Source, id: u32) -> String {
    source.run(&format!("INSERT INTO t VALUES ({id}, 'a')"))
}

/// Stops the server, does something to its data directory and a backup's, and starts it.
fn while_stopped(source: &Source, action: impl FnOnce(&Path, &Path)) {
    source.server().stop();
    action(&source.data(), &source.server().folder().join("backup"));
    source.server().start();
}

/// Until it has compared the journals with the server that it has found.
fn await_launcher(source: &Source) {
    let bookmark = source.journal.dir().join("postgres.bookmark");
    let written = || std::fs::metadata(&bookmark).unwrap().modified().unwrap();
    let started = source.data().join("postmaster.opts").metadata().unwrap();
    wait_until("the launcher has looked", || {
        written() >= started.modified().unwrap()
    });
}

#[test]
fn a_transaction_that_is_open_across_a_restart_of_the_worker_arrives_once() {
    let mut source = Source::new(T);
    let mut early = source.db.session();
    early.execute("BEGIN; INSERT INTO t VALUES (1, 'a')");
    assert_eq!(
        source.run("COPY t FROM PROGRAM 'printf \"2\\tb\\n3\\tc\\n\"'"),
        "insert t 2|b; insert t 3|c"
    );
    let worker = source.worker();
    source
        .db
        .execute(&format!("SELECT pg_terminate_backend({worker}, 100000)"));
    early.execute("COMMIT");
    assert_eq!(source.transactions(), ["insert t 1|a"]);
}

#[test]
fn torture_kills_lose_and_double_nothing() {
    let rounds = std::env::var_os("TAPLINE_TORTURE").map_or(6, |_| 200);
    let mut random = Random::new();
    let server = own_server().start_host();
    let mut source = Source::of(server.database(), "CREATE TABLE t(id bigserial, pad text)");
    let (db, done) = (source.db.clone(), AtomicBool::new(false));
    let write = |mode: &str, rows: u32| {
        let sql = format!(
            "SET synchronous_commit = {mode};
             INSERT INTO t(pad) SELECT repeat('x', 200) FROM generate_series(1, {rows})"
        );
        while !done.load(Relaxed) {
            if let Ok(mut session) = db.try_session() {
                while !done.load(Relaxed) && session.try_rows(&sql).is_ok() {
                    std::thread::sleep(Duration::from_micros(u64::from(rows) * 50));
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| write("on", 3));
        scope.spawn(|| write("off", 10));
        scope.spawn(|| write("on", 3000));
        let kills = scope.spawn(|| {
            for round in 0..rounds {
                let token = source.journal.last_token().unwrap();
                wait_until("capture goes on", || {
                    source.journal.last_token().unwrap() > token
                });
                std::thread::sleep(Duration::from_millis(random.below(200)));
                match round % 3 {
                    0 => server.kill(),
                    1 => server.stop_immediately(),
                    _ => {
                        let crashes = || server.log().matches("reinitializing").count();
                        let before = crashes();
                        signal("KILL", &source.worker());
                        wait_until("the server starts again", || crashes() > before);
                        await_answer(&server);
                        continue;
                    }
                }
                server.start();
            }
        });
        let outcome = kills.join();
        done.store(true, Relaxed);
        outcome.unwrap();
    });
    let mut journalled = BTreeSet::new();
    source.read(|event| match event {
        Event::Change(change) if change.after.is_some() => {
            let row = show_row(change.table, change.after.unwrap());
            assert!(journalled.insert(row.clone()), "{row} is doubled");
        }
        Event::Gap(gap) => panic!("{gap:?}"),
        _ => {}
    });
    let stored = source.db.lines("SELECT id, '200 bytes' FROM t");
    assert!(journalled == stored.into_iter().collect(), "they differ");
}

#[test]
fn frames_that_were_not_synced_come_again() {
    let mut source = source();
    insert(&mut source, 1);
    // The folder as a power cut would leave it, had nothing been synced since.
    let (journal, synced) = (
        source.journal.dir().to_owned(),
        source.server().folder().join("synced"),
    );
    set_paused(source.server(), true);
    source.await_state("paused");
    set_paused(source.server(), false);
    source.await_state("capturing");
    signal("STOP", &source.worker());
    copy(&journal, &synced);
    signal("CONT", &source.worker());
    let confirmed = source.of_slot("confirmed_flush_lsn");
    insert(&mut source, 2);
    let was_confirmed = source.of_slot("confirmed_flush_lsn") != confirmed;
    source.server().kill();
    copy(&synced, &journal);
    source.server().start();
    source.await_state("capturing");
    source.journal = Journal::open(&journal, &Options::default()).unwrap();
    source.reader = source.journal.read_from_start().unwrap();
    // On a slow machine the worker has synced meanwhile, and then the copy is a stale backup.
    let transactions = source.transactions();
    let is_gap = transactions == ["insert t 1|a", "gap SourceRewound"];
    assert!(
        transactions == ["insert t 1|a", "insert t 2|a"] || was_confirmed && is_gap,
        "{transactions:?}"
    );
}

#[test]
fn a_slot_that_was_made_anew_or_advanced_is_a_gap() {
    let mut source = source();
    insert(&mut source, 1);
    source.drop_slot();
    source.await_state("absent");
    source.db.execute("INSERT INTO t VALUES (2)");
    create_slot(&source.db, &source.slot);
    assert_eq!(insert(&mut source, 3), "gap SourceAhead / insert t 3|a");

    set_paused(source.server(), true);
    source.await_state("paused");
    // The slot shows that this was no restore, once a checkpoint has saved it.
    source.server().restart();
    await_launcher(&source);
    source.db.execute("INSERT INTO t VALUES (4)");
    let slot = &source.slot;
    (source.db).execute(&format!(
        "SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"
    ));
    set_paused(source.server(), false);
    assert_eq!(insert(&mut source, 5), "gap SourceAhead / insert t 5|a");
}

#[test]
fn a_slot_whose_wal_is_gone_is_lost() {
    let server = own_server()
        .set("max_slot_wal_keep_size", "1MB")
        .start_host();
    let mut source = Source::of(server.database(), T);
    set_paused(&server, true);
    source.await_state("paused");
    for id in 0..3 {
        source.db.execute(&format!(
            "INSERT INTO t VALUES ({id}); SELECT pg_switch_wal()"
        ));
        source.db.execute("CHECKPOINT");
    }
    set_paused(&server, false);
    source.await_state("lost");
    source.drop_slot();
    create_slot(&source.db, &source.slot);
    assert_eq!(insert(&mut source, 5), "gap SourceAhead / insert t 5|a");
}

#[test]
fn a_restored_cluster_is_a_rewind() {
    let mut source = source();
    insert(&mut source, 1);
    while_stopped(&source, copy);
    insert(&mut source, 2);
    while_stopped(&source, |data, backup| copy(backup, data));
    // The restored slot's own backlog may follow the gap.
    let journalled = insert(&mut source, 3).replace(" / insert t 1|a", "");
    assert_eq!(journalled, "gap SourceRewound / insert t 3|a");
    source.server().restart();
    assert_eq!(insert(&mut source, 4), "insert t 4|a");
}

/// Takes the WAL well past the journal's last commit.
const CATCH_UP: &str = "INSERT INTO t SELECT generate_series(100, 5000)";

#[test]
fn a_restore_is_noticed_though_the_module_was_not_loaded() {
    let mut source = source();
    while_stopped(&source, copy);
    insert(&mut source, 1);
    source.server().set("shared_preload_libraries", "");
    while_stopped(&source, |data, backup| copy(backup, data));
    source.db.execute(CATCH_UP);
    source
        .server()
        .set("shared_preload_libraries", "tapline_postgres");
    source.server().restart();
    assert_eq!(source.transactions()[0], "gap SourceRewound");
}

#[test]
fn a_restore_is_noticed_though_the_backup_lacks_the_slot() {
    let mut source = source();
    while_stopped(&source, copy);
    insert(&mut source, 1);
    source.server().set("shared_preload_libraries", "");
    while_stopped(&source, |data, backup| {
        copy(backup, data);
        std::fs::remove_dir_all(data.join("pg_replslot").join(&source.slot)).unwrap();
    });
    // Neither the WAL's end nor its timeline tells of this one.
    source.db.execute(CATCH_UP);
    source
        .server()
        .set("shared_preload_libraries", "tapline_postgres");
    source.server().restart();
    create_slot(&source.db, &source.slot);
    assert_eq!(source.transactions(), ["gap SourceRewound"]);
}

fn promote(source: &Source) {
    source.await_state("standby");
    source.db.execute("SELECT pg_promote()");
}

fn make_standby(data: &Path) {
    run(Command::new("cp")
        .arg("-a")
        .args([data.join("PG_VERSION"), data.join("standby.signal")]));
}

#[test]
fn a_promoted_standby_continues_only_if_it_has_the_last_commit() {
    let mut source = source();
    insert(&mut source, 1);
    while_stopped(&source, |data, _| make_standby(data));
    promote(&source);
    assert_eq!(insert(&mut source, 2), "insert t 2|a");

    while_stopped(&source, copy);
    insert(&mut source, 3);
    source.server().set("shared_preload_libraries", "");
    while_stopped(&source, |data, backup| {
        copy(backup, data);
        make_standby(data);
    });
    // Only the timeline's history tells of this one.
    source.db.execute("SELECT pg_promote()");
    source.db.execute(&format!(
        "SELECT pg_drop_replication_slot('{}')",
        source.slot
    ));
    source.db.execute(CATCH_UP);
    source
        .server()
        .set("shared_preload_libraries", "tapline_postgres");
    source.server().restart();
    create_slot(&source.db, &source.slot);
    assert_eq!(source.transactions(), ["gap SourceRewound"]);
}

#[test]
fn another_cluster_starts_another_journal() {
    // As after pg_upgrade, which makes a cluster with another identifier.
    let mut first = source();
    insert(&mut first, 1);
    first.server().stop();
    let directory = first.journal.dir().parent().unwrap().to_str().unwrap();
    let server = own_server()
        .set("tapline.directory", directory)
        .start_host();
    let mut second = Source::of(server.database(), T);
    assert_eq!(second.slot, first.slot);
    assert_ne!(second.journal.id(), first.journal.id());
    assert_eq!(insert(&mut second, 2), "insert t 2|a");
    assert_eq!(second.journal.first_token().unwrap(), 0);
}

/// Has the worker end between a transaction's reloads and its rows, and gives the server's log.
fn interrupt_after_reloads(how: &str) -> String {
    let server = own_server().env(how, "reloads-journalled:1").start_host();
    let mut source = Source::of(server.database(), T);
    let sql = "CREATE TABLE n AS SELECT 1 AS a; DROP TABLE t";
    // The server may go down before it answers.
    let _ = source.db.try_rows(sql);
    let has_ended = || {
        let log = server.log();
        log.contains("reinitializing") || log.contains("told to panic")
    };
    wait_until("the worker has ended", has_ended);
    await_answer(&server);
    wait_until("it is back", || source.status()["state"] == "capturing");
    assert_eq!(
        source.transactions(),
        ["reload t (dropped)", "insert n 1; define n(1:a)"]
    );
    server.log()
}

#[test]
fn a_death_between_reloads_and_their_transaction_loses_nothing() {
    interrupt_after_reloads("TAPLINE_CRASH_AT");
}

#[test]
fn a_panic_ends_only_the_worker() {
    assert!(!interrupt_after_reloads("TAPLINE_PANIC_AT").contains("reinitializing"));
}
