//! The source, the journal and the target disagree about what has happened.

use std::fs;

use crate::support::{
    COPY, Events, Process, Replication, SHOP, Scratch, assert_mentions, compiled,
};

const JOURNAL: &str = "shop.db-tapline";
const MODES: [&str; 2] = ["WAL", "DELETE"];

/// The target may be the last good copy, so it stays as it is until the operator decides.
#[track_caller]
fn assert_stops_until_replaced(scratch: &Scratch) {
    let dump = || scratch.plain_sql(COPY, "SELECT * FROM item");
    let before = dump();
    for _ in 0..2 {
        let ran = scratch
            .tapline("replicate sqlite:shop.db sqlite:copy.db --once --json")
            .refused(&["--replace"]);
        assert_eq!(
            ran.json_lines().last().unwrap()["error"]["kind"],
            "source_rewound"
        );
        assert_eq!(dump(), before);
    }
    assert_eq!(scratch.catch_up("--replace").loads(), ["item"]);
}

#[track_caller]
fn assert_follows_again(scratch: &Scratch) {
    scratch.write("INSERT INTO item(name) VALUES ('afterwards')");
    scratch.catch_up("").assert_no_load();
}

#[test]
fn after_a_power_cut_without_sync_each_may_have_kept_more_than_the_others() {
    every_mix_of_three_moments("WAL", "NORMAL");
}

#[test]
fn so_may_they_when_each_is_restored_from_a_backup_of_its_own() {
    every_mix_of_three_moments("DELETE", "FULL");
}

/// A journal that is a copy has another inode, which it takes for a restart of the machine.
fn every_mix_of_three_moments(journal_mode: &str, synchronous: &str) {
    let scratch = Scratch::shop(journal_mode);
    let write = |sql: &str| scratch.write(&format!("PRAGMA synchronous = {synchronous}; {sql}"));
    for moment in 0..3 {
        write(&format!(
            "INSERT INTO item(name) VALUES ('moment {moment}'); UPDATE item SET name = {moment} WHERE id = 1"
        ));
        scratch.catch_up("").assert_no_reload();
        for part in [SHOP, JOURNAL, COPY] {
            scratch.copy(part, &format!("{moment}-{part}"));
        }
    }
    let run = |case: usize| {
        let (source, journal, target) = (case % 3, case / 3 % 3, case / 9 % 3);
        // Set aside rather than deleted, so that the copy cannot get the same inode.
        fs::rename(scratch.path(JOURNAL), scratch.path(&format!("used-{case}"))).unwrap();
        for (moment, part) in [(source, SHOP), (journal, JOURNAL), (target, COPY)] {
            scratch.copy(&format!("{moment}-{part}"), part);
        }
        let application_is_first = case >= 27;
        if application_is_first {
            // More commits than were lost, so that counting them would hide the loss.
            write(&"INSERT INTO item(name) VALUES ('new history');".repeat(10));
        }
        let check = || {
            if target > source {
                assert_stops_until_replaced(&scratch);
            } else if journal == source {
                scratch.catch_up("").assert_no_load();
            } else {
                scratch.catch_up("");
            }
            assert_follows_again(&scratch);
        };
        let name = format!(
            "source {source}, journal {journal}, target {target}, application first: {application_is_first}"
        );
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name(name.clone());
            thread
                .spawn_scoped(scope, check)
                .unwrap()
                .join()
                .err()
                .map(|_| name)
        })
    };
    let failed: Vec<_> = (0..54).filter_map(run).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn a_source_that_is_restored_under_a_running_consumer_stops_it() {
    for mode in MODES {
        let scratch = Scratch::shop(mode);
        let mut replication = Replication::start(&scratch);
        scratch.plain_sql(SHOP, ".backup backup.db");
        scratch.write("INSERT INTO item VALUES (3, 'only the copy will have this')");
        replication.wait_until(|| scratch.difference());

        scratch.plain_sql(SHOP, ".restore backup.db");
        scratch.write("INSERT INTO item VALUES (3, 'another history')");
        replication.0.wait().refused(&["--replace"]);
        assert_eq!(
            scratch.plain_sql(COPY, "SELECT name FROM item WHERE id = 3"),
            "only the copy will have this"
        );
        assert_stops_until_replaced(&scratch);
        assert_follows_again(&scratch);
    }
}

#[test]
fn a_source_that_is_restored_without_its_journal_stops_it_too() {
    let scratch = Scratch::shop("WAL");
    scratch.copy(SHOP, "backup.db");
    scratch.write("INSERT INTO item VALUES (3, 'only the copy will have this')");
    scratch.catch_up("");
    scratch.copy("backup.db", SHOP);
    fs::remove_dir_all(scratch.path(JOURNAL)).unwrap();
    scratch.write("INSERT INTO item VALUES (3, 'another history')");
    assert_stops_until_replaced(&scratch);
}

#[test]
fn writes_behind_capture_lead_to_a_reload() {
    let drop_triggers = |scratch: &Scratch| {
        let statements =
            "SELECT format('DROP TRIGGER \"%w\";', name) FROM sqlite_schema WHERE type = 'trigger'";
        scratch.plain_sql(SHOP, &scratch.plain_sql(SHOP, statements));
        scratch.plain_sql(SHOP, "DELETE FROM item WHERE id = 1");
        scratch.write("SELECT tapline_enable()");
    };
    let turn_triggers_off = |scratch: &Scratch| {
        scratch.write(".dbconfig enable_trigger off\nDELETE FROM item WHERE id = 1");
    };
    let use_another_journal = |scratch: &Scratch| {
        fs::rename(scratch.path(JOURNAL), scratch.path("aside")).unwrap();
        scratch.write("DELETE FROM item WHERE id = 1");
        fs::remove_dir_all(scratch.path(JOURNAL)).unwrap();
        fs::rename(scratch.path("aside"), scratch.path(JOURNAL)).unwrap();
    };
    let ways: [&dyn Fn(&Scratch); 3] = [&drop_triggers, &turn_triggers_off, &use_another_journal];
    for (way, write_behind_capture) in ways.iter().enumerate() {
        println!("way {way}");
        let scratch = Scratch::shop("WAL");
        scratch.catch_up("");
        write_behind_capture(&scratch);
        assert_eq!(scratch.catch_up("").reloads().len(), 1);
        assert_follows_again(&scratch);
    }
}

/// No trace of the old history is left, so nothing tells this from a backup that was restored.
#[test]
fn capture_that_was_removed_and_enabled_again_needs_replace() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    scratch.write("SELECT tapline_disable()");
    scratch.plain_sql(SHOP, "DELETE FROM item WHERE id = 1");
    scratch.write("SELECT tapline_enable()");
    assert_stops_until_replaced(&scratch);
    assert_follows_again(&scratch);
}

#[test]
fn a_deleted_journal_leads_to_a_reload() {
    for application_is_first in [false, true] {
        let scratch = Scratch::shop("WAL");
        scratch.catch_up("");
        scratch.write("DELETE FROM item WHERE id = 1");
        fs::remove_dir_all(scratch.path(JOURNAL)).unwrap();
        if application_is_first {
            scratch.write("INSERT INTO item VALUES (3, 'chisel')");
        }
        let ran = scratch
            .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
            .succeeded();
        assert_mentions(&ran.stderr, &["warning: reloading", "journal was deleted"]);
        assert_eq!(scratch.difference(), Ok(()));
        assert_follows_again(&scratch);
    }
}

#[test]
fn a_journal_that_is_deleted_under_a_running_host_and_consumer_leads_to_a_reload() {
    let scratch = Scratch::shop("WAL");
    let mut replication = Replication::start(&scratch);
    let mut host = Process::start(scratch.shell(SHOP).arg("-bail"));
    host.send("INSERT INTO item VALUES (3, 'before') RETURNING name; SELECT 'first';\n");
    host.wait_for_output("first");
    // In one step, since the consumer may make a new one at any time.
    fs::rename(scratch.path(JOURNAL), scratch.path("deleted")).unwrap();
    fs::remove_dir_all(scratch.path("deleted")).unwrap();
    host.send("INSERT INTO item VALUES (4, 'meanwhile'); SELECT 'second';\n");
    host.wait_for_output("second");
    replication.wait_until(|| scratch.difference());
    scratch.write("INSERT INTO item VALUES (5, 'another writer')");
    host.send("INSERT INTO item VALUES (6, 'after');\n");
    host.finish().succeeded();
    replication.wait_until(|| scratch.difference());
    assert!(!replication.stop().reloads().is_empty());
}

#[test]
fn a_journal_that_is_deleted_with_commits_yet_to_be_read_leads_to_a_reload() {
    // The larger commit goes on in a segment that the consumer has not opened.
    for rows in [1, 300] {
        let scratch = Scratch::shop("WAL");
        let mut replication = Replication::start(&scratch);
        replication.0.signal("STOP");
        replication.0.wait_until_paused();
        scratch.write(&format!(
            "INSERT INTO item(name) SELECT randomblob(20000) FROM generate_series(1, {rows})"
        ));
        fs::remove_dir_all(scratch.path(JOURNAL)).unwrap();
        replication.0.signal("CONT");
        replication.wait_until(|| scratch.difference());
        scratch.write("INSERT INTO item(name) VALUES ('after')");
        replication.wait_until(|| scratch.difference());
        replication.stop();
    }
}

/// The target commits without syncing, so the journal must be pruned only of what it has synced.
#[test]
fn a_target_that_loses_its_unsynced_commits_needs_no_reload() {
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 16MiB --when-full refuse")
        .succeeded();
    let mut consumer = Replication::command(&scratch, "sqlite:shop.db");
    consumer.env("LD_PRELOAD", compiled("keep_synced", &["-shared", "-fPIC"]));
    let mut replication = Replication(Process::start(&mut consumer));
    replication.0.wait_for_output("caught_up");
    let first_segment = scratch.segments(JOURNAL).remove(0);
    while first_segment.exists() {
        scratch.write(&"INSERT INTO item(name) VALUES (randomblob(20000));".repeat(10));
        replication.wait_until(|| scratch.difference());
    }
    scratch.write("INSERT INTO item(name) VALUES ('the last commit')");
    replication.wait_until(|| scratch.difference());
    Events::of(&replication.0.kill()).assert_no_reload();

    fs::remove_file(scratch.path("copy.db-shm")).unwrap();
    for file in [COPY, "copy.db-wal"] {
        fs::rename(scratch.path(&format!("{file}.synced")), scratch.path(file)).unwrap();
    }
    assert_ne!(scratch.difference(), Ok(()), "the target lost nothing");
    scratch.catch_up("").assert_no_load();
}

#[test]
fn a_target_that_is_older_than_all_the_journal_holds_is_reloaded() {
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 16MiB")
        .succeeded();
    scratch.catch_up("");
    scratch.copy(COPY, "backup.db");
    scratch.write(&"INSERT INTO item(name) VALUES (randomblob(20000));".repeat(300));
    scratch.catch_up("").assert_no_load();
    scratch.copy("backup.db", COPY);
    assert_eq!(scratch.catch_up("").reloads(), ["lost_place"]);
}

#[test]
fn a_commit_that_only_the_target_kept_is_noticed_though_its_frame_survived() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    scratch.copy("shop.db", "before.db");
    let insert = "INSERT INTO item VALUES (777, 'only in the target')";
    scratch.write(insert);
    // The copy is the journal as a power cut could leave it: the frame, and not its outcome.
    scratch.copy("shop.db-tapline", "cut");
    let segment = scratch.segments("cut").remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    let outcome = bytes.iter().rposition(|byte| *byte != 0).unwrap() / 8 * 8;
    bytes[outcome..].fill(0);
    std::fs::write(segment, bytes).unwrap();
    // A consumer whose fence is its last transaction would hide the case, so none may follow.
    let position = scratch.tapline("journal show sqlite:shop.db --json").stdout;
    let last: serde_json::Value = serde_json::from_str(
        position
            .lines()
            .rfind(|line| line.contains("token"))
            .unwrap(),
    )
    .unwrap();
    let (position, token) = (
        last["position"].as_str().unwrap(),
        last["token"].to_string().replace('"', ""),
    );
    let applied =
        format!("{insert}; UPDATE _tapline_sources SET position = '{position}', token = {token}");
    scratch.plain_sql("copy.db", &applied);
    scratch.copy("before.db", "shop.db");
    scratch.copy("cut", "shop.db-tapline");

    let refused = scratch.tapline("replicate sqlite:shop.db sqlite:copy.db --once");
    crate::support::assert_mentions(&refused.stderr, &["last good copy", "--replace"]);
}
