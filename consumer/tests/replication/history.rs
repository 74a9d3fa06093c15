//! Gaps, lost places, new journals and restored sources.

use std::os::unix::fs::FileExt;
use std::path::Path;

use tapline_consumer::{ErrorKind, Event, Reason};

use crate::faults::two_rows;
use crate::host::Contents;
use crate::rig::{Rig, loads};
use crate::row;
use crate::tables::whole_image;

fn write(rig: &Rig, ids: std::ops::Range<i64>, value: &str) {
    for id in ids {
        rig.host.commit(|db| db.insert("t", row![id, value]));
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let copied = std::process::Command::new("cp")
        .arg("-a")
        .args([from, to])
        .status();
    assert!(copied.unwrap().success());
}

/// A target at row 99, and a backup of the source and its journal from row 49.
fn backed_up() -> (Rig, Contents) {
    let rig = two_rows(Rig::with_scans());
    write(&rig, 3..50, "old");
    let backup = rig.host.lock().contents.clone();
    copy_folder(
        &rig.dir.path().join("journal"),
        &rig.dir.path().join("backup"),
    );
    write(&rig, 50..100, "old");
    rig.once();
    (rig, backup)
}

#[track_caller]
fn assert_spared_until_replaced(rig: &Rig) {
    let rows = rig.query("SELECT * FROM t");
    for _ in 0..2 {
        rig.fails(ErrorKind::SourceRewound);
        assert_eq!(rig.query("SELECT * FROM t"), rows);
    }
    assert_eq!(loads(&rig.replace()), [("t", Reason::Replace)]);
    write(rig, 1000..1002, "later");
    assert_eq!(loads(&rig.once()), []);
    rig.assert_equal();
}

#[test]
fn a_restored_source_does_not_overwrite_the_last_good_copy() {
    for last in [50, 60, 150] {
        let (rig, backup) = backed_up();
        rig.host.lock().contents = backup;
        write(&rig, 50..last, "new");
        assert_spared_until_replaced(&rig);
    }
}

#[test]
fn nor_does_one_whose_journal_was_deleted() {
    let (rig, backup) = backed_up();
    rig.host.lock().contents = backup;
    rig.host.lock().replace_journal(|_| ());
    write(&rig, 50..60, "new");
    assert_spared_until_replaced(&rig);
}

#[test]
fn nor_one_that_was_restored_with_its_journal_and_reuses_positions() {
    for last in [50, 100, 150] {
        let (rig, backup) = backed_up();
        rig.host.lock().contents = backup;
        (rig.host.lock()).replace_journal(|dir| copy_folder(&rig.dir.path().join("backup"), dir));
        write(&rig, 50..last, "new");
        assert_spared_until_replaced(&rig);
    }
}

#[test]
fn nor_another_database_in_its_place() {
    let rig = two_rows(Rig::with_scans());
    rig.host.lock().replace_journal(|_| ());
    rig.host.lock().contents.token = 0;
    rig.host.commit(|db| db.truncate("t"));
    assert_spared_until_replaced(&rig);
}

#[test]
fn replace_does_not_cover_a_restore_that_comes_later() {
    let (mut rig, backup) = backed_up();
    rig.options.replace = true;
    let running = rig.follow();
    write(&rig, 100..101, "old");
    running.wait_for("the row", || rig.is_equal());
    rig.host.lock().contents = backup;
    write(&rig, 50..51, "new");
    assert_eq!(running.end().unwrap_err().kind(), ErrorKind::SourceRewound);
    assert_eq!(rig.query("SELECT count(*) FROM t"), [row![100]]);
}

#[test]
fn a_journal_restored_alone_is_a_gap() {
    let (rig, _) = backed_up();
    (rig.host.lock()).replace_journal(|dir| copy_folder(&rig.dir.path().join("backup"), dir));
    write(&rig, 100..110, "new");
    assert_eq!(loads(&rig.once()), [("t", Reason::LostPlace)]);
    rig.assert_equal();
}

#[test]
fn commits_without_capture_are_noticed_and_reloaded() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    {
        let mut db = rig.host.lock();
        db.delete("t", &row![1, "a"]);
        db.commit_uncaptured();
    }
    write(&rig, 3..5, "captured");
    running.wait_for("the reload", || rig.is_equal());
    let events = running.stop();
    assert!(
        events
            .iter()
            .any(|event| matches!(event, Event::Gap { .. }))
    );
    assert_eq!(loads(&events), [("t", Reason::Gap)]);
}

#[test]
fn a_journal_that_is_deleted_under_a_follower_is_noticed() {
    let rig = two_rows(Rig::with_scans());
    let running = rig.follow();
    rig.host.lock().replace_journal(|_| ());
    write(&rig, 3..5, "new journal");
    running.wait_for("the reload", || rig.is_equal());
    assert_eq!(loads(&running.stop()), [("t", Reason::NewJournal)]);
}

#[test]
fn a_consumer_that_lost_its_place_at_the_size_limit_reloads() {
    let rig = two_rows(Rig::with_scans());
    let journal = rig.host.lock().journal.clone();
    journal.configure(Some(64 << 20), None).unwrap();
    let large = row![3, "x".repeat(100_000)];
    while !journal.summary().unwrap().consumers[0].lost_place {
        rig.host.commit(|db| {
            db.insert("t", large.clone());
            db.delete("t", &large);
        });
    }
    write(&rig, 3..5, "after");
    assert_eq!(loads(&rig.once()), [("t", Reason::LostPlace)]);
    rig.assert_equal();
}

#[test]
fn damage_stops_the_consumer_after_the_last_sound_transaction() {
    let rig = two_rows(Rig::with_scans());
    for (id, value) in [(3, "sound"), (4, "to be damaged"), (5, "beyond")] {
        write(&rig, id..id + 1, value);
    }
    let journal = rig.host.lock().journal.clone();
    journal.sync().unwrap();
    let damaged = whole_image(&row![4, "to be damaged"]);
    for entry in journal.dir().read_dir().unwrap() {
        let path = entry.unwrap().path();
        let bytes = std::fs::read(&path).unwrap_or_default();
        if let Some(offset) = bytes.windows(damaged.len()).position(|w| w == damaged) {
            let file = std::fs::File::options().write(true).open(path).unwrap();
            file.write_all_at(b"!", offset as u64 + 5).unwrap();
        }
    }
    let message = rig.fails(ErrorKind::Damaged).to_string();
    assert!(
        message.contains("segment") && message.contains("byte"),
        "{message}"
    );
    assert_eq!(rig.query("SELECT max(id) FROM t"), [row![3]]);

    journal.discard().unwrap();
    assert_eq!(loads(&rig.once()).len(), 1);
    rig.assert_equal();
}

#[test]
fn what_the_source_has_lost_and_the_target_never_got_is_not_applied() {
    let rig = two_rows(Rig::with_scans());
    let backup = rig.host.lock().contents.clone();
    for lost in [3, 4] {
        write(&rig, lost..lost + 1, "lost");
        rig.host.lock().contents = backup.clone();
    }
    assert_eq!(loads(&rig.once()), [("t", Reason::Gap)]);
    assert_eq!(loads(&rig.once()), []);
    rig.assert_equal();
}
