//! Bad input gets a clear error, and nothing is changed.

use std::path::PathBuf;

use tapline_consumer::{ErrorKind, Options, SourceUrl, TargetUrl, replicate};

use crate::faults::two_rows;
use crate::rig::Rig;
use crate::row;
use crate::tables::{integer_keyed, typed};

fn two_tables() -> Rig {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        db.create(integer_keyed("a", &["v TEXT"]));
        db.create(integer_keyed("t", &["v TEXT"]));
        db.insert("t", row![1, "source's"]);
    });
    rig
}

#[track_caller]
fn assert_refused_untouched(rig: &Rig, kind: ErrorKind, named: &str) {
    let before = std::fs::read(&rig.target).ok();
    let message = rig.fails(kind).to_string();
    assert!(message.contains(named), "{message}");
    assert_eq!(std::fs::read(&rig.target).ok(), before);
    assert!(
        rig.host
            .lock()
            .journal
            .summary()
            .unwrap()
            .consumers
            .is_empty()
    );
}

#[test]
fn somebodys_rows_are_overwritten_only_on_request() {
    for columns in ["id INTEGER PRIMARY KEY, v TEXT", "id, unrelated"] {
        let rig = two_tables();
        rig.execute(&format!(
            "CREATE TABLE T ({columns}); INSERT INTO t VALUES (7, 'mine');
             CREATE TABLE other (a); INSERT INTO other VALUES ('mine')"
        ));
        assert_refused_untouched(&rig, ErrorKind::Occupied, "\"t\"");
        rig.replace();
        rig.assert_equal();
        assert_eq!(rig.query("SELECT * FROM other"), [row!["mine"]]);
    }
}

#[test]
fn another_sources_table_is_not_taken_over_unasked() {
    let first = two_rows(Rig::with_scans());
    let mut second = Rig::without_scans();
    second.target = first.target.clone();
    second.host.commit(|db| {
        db.create(integer_keyed("own", &["v"]));
        db.insert("own", row![1, "beside"]);
    });
    second.once();
    second
        .host
        .commit(|db| db.create(integer_keyed("t", &["v TEXT"])));
    assert!(
        second
            .fails(ErrorKind::Occupied)
            .to_string()
            .contains("memory:host")
    );
    first.host.commit(|db| db.insert("t", row![3, "c"]));
    first.once();
    first.assert_equal();
    assert_eq!(first.query("SELECT v FROM own"), [row!["beside"]]);
}

#[test]
fn an_empty_table_of_the_users_is_used_if_it_fits() {
    let rig = two_tables();
    rig.execute("CREATE TABLE t (extra DEFAULT 5, V TEXT, id INTEGER PRIMARY KEY)");
    rig.once();
    assert_eq!(rig.query("SELECT * FROM t"), [row![5, "source's", 1]]);

    for (table, fault) in [
        ("TABLE t (id INTEGER PRIMARY KEY)", "no column \"v\""),
        ("TABLE t (id INTEGER, v TEXT)", "no primary key"),
        ("VIEW t AS SELECT 1", "not an ordinary table"),
    ] {
        let rig = two_tables();
        rig.execute(&format!("CREATE {table}"));
        assert_refused_untouched(&rig, ErrorKind::Mismatch, fault);
    }
}

#[test]
fn a_key_that_would_merge_the_sources_rows_is_refused() {
    let rig = Rig::with_scans();
    rig.host
        .commit(|db| db.create(typed("t", &["k TEXT"], &["k"])));
    rig.execute("CREATE TABLE t (k TEXT COLLATE NOCASE PRIMARY KEY)");
    assert_refused_untouched(&rig, ErrorKind::Mismatch, "compares as the source's does");
}

#[test]
fn the_source_is_no_target_by_any_path() {
    let mut rig = two_tables();
    let path = |name: &str| rig.dir.path().join(name);
    std::os::unix::fs::symlink("source.db", path("dangling")).unwrap();
    rig.target = path("dangling");
    assert_refused_untouched(&rig, ErrorKind::SameDatabase, "source.db");

    std::fs::write(path("source.db"), "").unwrap();
    std::fs::hard_link(path("source.db"), path("hard")).unwrap();
    for name in [
        "source.db",
        "journal/../source.db",
        "hard",
        "journal/new.db",
    ] {
        rig.target = path(name);
        assert_refused_untouched(&rig, ErrorKind::SameDatabase, "is the source");
    }
}

#[test]
fn a_target_that_is_no_database_is_left_alone() {
    let mut rig = two_tables();
    std::fs::write(&rig.target, "somebody's notes\n".repeat(100)).unwrap();
    assert_refused_untouched(&rig, ErrorKind::Target, "not a database");
    for (name, fault) in [
        ("missing/copy.db", "No such file"),
        ("journal", "directory"),
    ] {
        rig.target = rig.dir.path().join(name);
        assert_refused_untouched(&rig, ErrorKind::Target, fault);
    }
}

#[test]
fn a_pattern_that_matches_no_table_is_refused() {
    let mut rig = two_tables();
    rig.options.select(&["?", "invoice*"]);
    assert_refused_untouched(&rig, ErrorKind::Invalid, "invoice*");
}

#[test]
fn names_that_the_target_cannot_have_are_refused() {
    for (table, fault) in [
        (typed("T", &["a"], &[]), "would both fill"),
        (typed("_tapline_sources", &["a"], &[]), "reserved"),
        (typed("twins", &["a", "A"], &[]), "letter case"),
    ] {
        let rig = two_tables();
        rig.host.commit(|db| db.create(table));
        assert_refused_untouched(&rig, ErrorKind::Mismatch, fault);
    }
}

#[test]
fn urls_are_read_as_people_write_them() {
    let sqlite = |path: &str| Some(TargetUrl::Sqlite(PathBuf::from(path)));
    assert_eq!("sqlite:a:b.db".parse().ok(), sqlite("a:b.db"));
    assert_eq!("SQLite:///data/a.db".parse().ok(), sqlite("/data/a.db"));
    for url in [
        "a.db",
        "sqlite:",
        "journal:dir",
        "sqlite::memory:",
        "oracle://me:secret@db",
    ] {
        let error = url.parse::<TargetUrl>().unwrap_err();
        assert!(error.next_step().is_some() && !error.to_string().contains("secret"));
    }
    let empty = tempfile::tempdir().unwrap();
    for dir in [empty.path().to_owned(), empty.path().join("missing")] {
        let error = SourceUrl::Journal(dir).open().err().unwrap();
        assert!(error.next_step().is_some(), "{error}");
        assert_eq!(empty.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test]
async fn a_source_may_move_but_its_copy_is_another_source() {
    let rig = two_rows(Rig::without_scans());
    let (original, copy) = (rig.dir.path().join("journal"), rig.dir.path().join("copy"));
    let mut cp = std::process::Command::new("cp");
    assert!(
        cp.arg("-a")
            .args([&original, &copy])
            .status()
            .unwrap()
            .success()
    );
    let (source, target) = (
        SourceUrl::Journal(copy),
        TargetUrl::Sqlite(rig.target.clone()),
    );
    let (options, progress, stop) = (
        Options {
            once: true,
            ..Options::default()
        },
        Default::default(),
        Default::default(),
    );
    let run = || replicate(&source, &target, &options, &progress, &stop);
    assert_eq!(run().await.unwrap_err().kind(), ErrorKind::Occupied);
    std::fs::remove_dir_all(original).unwrap();
    assert_ne!(
        run().await.err().map(|error| error.kind()),
        Some(ErrorKind::Occupied)
    );
    rig.assert_equal();
}

#[test]
fn a_new_target_is_private_unless_its_source_is_not() {
    use std::os::unix::fs::MetadataExt;
    let rig = two_rows(Rig::with_scans());
    assert_eq!(rig.target.metadata().unwrap().mode() & 0o777, 0o600);
}
