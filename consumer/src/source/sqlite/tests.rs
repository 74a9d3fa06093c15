use std::collections::BTreeSet;
use std::fs;

use rusqlite::Connection;
use rusqlite::fallible_iterator::FallibleIterator;
use tapline::{Event, GapCause, Operation, Reader};
use tempfile::TempDir;

use super::*;
use crate::source::Chunk;

const T: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, v);";
const NUMBERS: &str = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4500)";

/// A captured database, and a writer that waits for no lock.
fn captured(schema: &str) -> (TempDir, PathBuf, Connection) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("shop.db");
    let writer = open_captured(&path).unwrap();
    writer.busy_timeout(Duration::ZERO).unwrap();
    run(
        &writer,
        &format!("PRAGMA synchronous = OFF; {schema}; SELECT tapline_enable()"),
    );
    (dir, path, writer)
}

#[track_caller]
fn run(connection: &Connection, sql: &str) {
    let mut statements = rusqlite::Batch::new(connection, sql);
    while let Some(mut statement) = statements.next().unwrap() {
        statement.raw_query().next().unwrap();
    }
}

/// Every image, with `between` called after each chunk but the last.
fn scan(source: &mut dyn Source, table: &str, mut between: impl FnMut()) -> (Vec<Vec<u8>>, Chunk) {
    let (mut scan, mut images) = (source.scan(table).unwrap().unwrap(), Vec::new());
    loop {
        let mut keep = |_, image: &[u8]| {
            images.push(image.to_vec());
            Ok(())
        };
        match scan.next_chunk(&mut keep).unwrap() {
            Chunk::More => between(),
            end => return (images, end),
        }
    }
}

/// The images of inserts, and the gaps.
fn drain(reader: &mut Reader) -> (Vec<Vec<u8>>, Vec<GapCause>) {
    let (mut images, mut gaps) = (Vec::new(), Vec::new());
    while let Some(event) = reader.next().unwrap() {
        match event {
            Event::Change(change) if change.operation == Operation::Insert => {
                images.push(change.after.unwrap().to_vec());
            }
            Event::Gap(gap) => gaps.push(gap.cause),
            _ => {}
        }
    }
    (images, gaps)
}

fn names(tables: Vec<Arc<Table>>) -> Vec<String> {
    tables.iter().map(|table| table.name.clone()).collect()
}

#[test]
fn a_scan_gives_each_row_once_as_its_insert_did() {
    let tables = [
        "(a, b REAL, c INTEGER PRIMARY KEY)",
        "(a, v AS (b), b REAL, c, rowid)",
        "(a TEXT, b REAL, c, PRIMARY KEY(c, a))",
        "(v AS (b), a TEXT, b REAL, c, PRIMARY KEY(a COLLATE NOCASE DESC, b, c DESC)) WITHOUT ROWID",
        "(a COLLATE RTRIM, b, c, PRIMARY KEY(a COLLATE BINARY, c)) WITHOUT ROWID",
    ];
    for encoding in ["UTF-8", "UTF-16le"] {
        for table in tables {
            let schema = format!("PRAGMA encoding = '{encoding}'; CREATE TABLE t{table}");
            let (_dir, path, writer) = captured(&schema);
            let key = "substr('aBé_ZĀ', i % 6 + 1, 1) || substr('  ', i % 4)";
            run(
                &writer,
                &format!("{NUMBERS} INSERT INTO t(a, b, c) SELECT {key}, i % 7, 900 - i FROM n"),
            );
            let mut source = open(&path).unwrap();
            let (inserted, _) =
                drain(&mut source.journal().local().unwrap().read_from_start().unwrap());
            let mut chunks = 1;
            let (scanned, _) = scan(&mut *source, "t", || chunks += 1);
            assert_eq!((scanned.len(), chunks), (4500, 3), "{table}");
            assert!(
                BTreeSet::from_iter(scanned) == BTreeSet::from_iter(inserted),
                "{table}"
            );
        }
    }
}

#[test]
fn a_paused_scan_holds_up_no_writer_and_no_checkpoint() {
    for mode in ["WAL", "DELETE"] {
        let fill =
            format!("PRAGMA journal_mode = {mode}; {T} {NUMBERS} INSERT INTO t SELECT i, i FROM n");
        let (_dir, path, writer) = captured(&fill);
        let mut source = open(&path).unwrap();
        let before = source.journal().local().unwrap().end().unwrap();
        let (_, end) = scan(&mut *source, "t", || {
            run(
                &writer,
                "UPDATE t SET v = v + 1 WHERE id = 1; PRAGMA wal_checkpoint(TRUNCATE)",
            );
            assert_eq!(
                beside(&path, "-wal").metadata().map_or(0, |wal| wal.len()),
                0
            );
        });
        let after = source.journal().local().unwrap().end().unwrap();
        assert!(matches!(end, Chunk::Last(span) if (span.start, span.end) == (before, after)));
        assert!(before < after);
    }
}

#[test]
fn a_scan_ends_when_its_table_changes_and_only_then() {
    let fill = format!("{T} {NUMBERS} INSERT INTO t SELECT i, i FROM n");
    for (change, is_redefined) in [
        ("CREATE TABLE IF NOT EXISTS other(v); VACUUM", false),
        ("ALTER TABLE t RENAME v TO w", true),
        ("DROP TABLE t", true),
        (
            &format!("DROP TABLE t; {fill}; SELECT tapline_enable()"),
            true,
        ),
    ] {
        let (_dir, path, writer) = captured(&fill);
        let (_, end) = scan(&mut *open(&path).unwrap(), "t", || run(&writer, change));
        assert_eq!(end == Chunk::Redefined, is_redefined, "{change}");
    }
}

#[test]
fn changes_of_schema_are_noticed_without_any_row() {
    for mode in ["WAL", "DELETE"] {
        let (_dir, path, writer) = captured(&format!("PRAGMA journal_mode = {mode}; {T}"));
        let noticing = |change: &str, looks: usize| {
            let mut source = open(&path).unwrap();
            assert!((0..4).all(|_| !source.poll().unwrap()));
            run(&writer, change);
            assert_eq!((1..99).find(|_| source.poll().unwrap()), Some(looks));
            let mut source = open(&path).unwrap();
            let is_waiting = !source.uncovered().unwrap().is_empty();
            assert_eq!(is_waiting, change.contains("new_"));
            source.fence().unwrap();
            assert_eq!(source.uncovered().unwrap(), [], "{change}");
            source.tables().unwrap()
        };
        let first = noticing("CREATE TABLE u AS SELECT 1 AS v", 2);
        assert_eq!(names(first.clone()), ["t", "u"]);
        let altered = noticing("ALTER TABLE t ADD c DEFAULT 7", 2);
        assert_ne!(altered[0].layout, first[0].layout);
        let rebuilt = noticing("DROP TABLE t; CREATE TABLE t(v)", 2);
        assert!(rebuilt[0].number > first[1].number);
        let patient = noticing("CREATE TABLE new_orders(v)", 31);
        assert_eq!(names(patient), ["new_orders", "t", "u"]);
    }
}

#[test]
fn a_table_is_armed_once_the_lock_is_free_and_never_by_a_look() {
    let (_dir, path, writer) = captured(&format!("PRAGMA journal_mode = WAL; {T}"));
    run(&writer, "CREATE TABLE u(v)");
    assert_eq!(inspect(&path).unwrap().uncovered().unwrap()[0].0, "u");
    run(&writer, "BEGIN IMMEDIATE");
    let mut source = open(&path).unwrap();
    assert_eq!(source.uncovered().unwrap()[0].0, "u");
    run(&writer, "ROLLBACK");
    assert!((0..2).any(|_| source.poll().unwrap()));
    assert_eq!(names(source.tables().unwrap()), ["t", "u"]);
}

#[test]
fn a_table_that_the_applications_sqlite_may_spoil_is_not_armed_unasked() {
    let (_dir, path, writer) = captured(T);
    run(
        &writer,
        "CREATE TABLE w(r REAL, k INT PRIMARY KEY) WITHOUT ROWID",
    );
    let uncovered = open(&path).unwrap().uncovered().unwrap();
    assert!(uncovered[0].1.contains("run SELECT tapline_enable() with"));
}

#[test]
fn a_fence_settles_doubt_also_on_a_full_journal() {
    let (_dir, path, writer) = captured(T);
    let mut source = open(&path).unwrap();
    let journal = source.journal().local().unwrap();
    journal
        .configure(Some(16 << 20), Some(tapline::WhenFull::Refuse))
        .unwrap();
    let _holder = journal.subscribe("slow", false).unwrap();
    let committed = journal.last_token().unwrap();
    source.fence().unwrap();
    assert_eq!(
        journal.last_token().unwrap(),
        committed,
        "no reason to write"
    );

    // A commit that fails after its prepare is left in doubt. This one meets a reader's lock.
    let blocker = Connection::open(&path).unwrap();
    run(&blocker, "BEGIN; SELECT * FROM t");
    writer
        .execute("INSERT INTO t VALUES(1, 'busy')", [])
        .unwrap_err();
    drop(blocker);
    let table = journal.store(&source.tables().unwrap()[0]).unwrap();
    let mut filler = journal.writer().unwrap();
    let mut image = Vec::new();
    tapline::Value::Blob(&[0; 4000]).encode(&mut image);
    let refusal = loop {
        if let Err(error) = filler
            .delete(table, 0, Some(&image))
            .and_then(|()| filler.et(0))
        {
            break error;
        }
    };
    assert_eq!(
        (refusal.kind(), journal.in_doubt().unwrap().len()),
        (tapline::ErrorKind::Full, 1)
    );

    source.fence().unwrap();
    assert!(journal.in_doubt().unwrap().is_empty());
    let mut reader = journal.read_from_start().unwrap();
    assert_eq!(drain(&mut reader), (vec![], vec![]));
    assert!(!reader.waits_at_prepare());
}

#[test]
fn a_backup_copied_over_an_idle_source_is_intact_and_noticed() {
    let (dir, path, writer) = captured(&format!("PRAGMA journal_mode = WAL; {T}"));
    drop(writer);
    let backup = dir.path().join("backup.db");
    fs::copy(&path, &backup).unwrap();
    let mut source = open(&path).unwrap();
    let mut reader = source.journal().local().unwrap().read_from_start().unwrap();
    run(
        &open_captured(&path).unwrap(),
        "INSERT INTO t VALUES(1, 'lost')",
    );
    assert!((0..5).all(|_| !source.poll().unwrap()));
    assert!(!beside(&path, "-wal").exists());

    fs::copy(&backup, &path).unwrap();
    assert!((0..2).all(|_| !source.poll().unwrap()));
    assert_eq!(drain(&mut reader).1, [GapCause::SourceRewound]);
    fs::rename(&backup, &path).unwrap();
    assert!(source.poll().unwrap());
}

#[test]
fn a_deleted_journal_is_started_again() {
    let (_dir, path, writer) = captured(T);
    let old = open(&path).unwrap().journal().local().unwrap().id();
    let dir = tapline_sqlite::journal_dir(&path);
    fs::remove_dir_all(&dir).unwrap();
    assert_eq!(inspect(&path).err().unwrap().kind(), ErrorKind::Journal);
    assert!(!dir.exists());
    let source = open(&path).unwrap();
    assert_ne!(source.journal().local().unwrap().id(), old);
    run(&writer, "INSERT INTO t VALUES(1, 'a')");
    assert_eq!(
        drain(&mut source.journal().local().unwrap().read_from_start().unwrap())
            .0
            .len(),
        1
    );
}

#[test]
fn a_ruined_journal_is_damage_and_can_be_removed() {
    let (_dir, path, _) = captured(T);
    let dir = tapline_sqlite::journal_dir(&path);
    fs::write(dir.join("tapline.control"), "").unwrap();
    for opened in [open(&path), inspect(&path)] {
        let error = opened.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.next_step().unwrap().contains("shop.db-tapline away"));
    }
    assert!(remove_capture(&path).unwrap() && !dir.exists());
}

#[test]
fn a_locked_source_is_unavailable_for_now() {
    let (_dir, path, writer) = captured(T);
    run(&writer, "BEGIN EXCLUSIVE");
    assert_eq!(open(&path).err().unwrap().kind(), ErrorKind::Unavailable);
}

#[test]
fn what_is_no_captured_database_is_refused_and_left_alone() {
    let (dir, original, _) = captured(T);
    let at = |name: &str| dir.path().join(name);
    run(
        &Connection::open(at("it's plain.db")).unwrap(),
        &format!("PRAGMA journal_mode = WAL; {T}"),
    );
    fs::copy(&original, at("copy.db")).unwrap();
    fs::write(
        at("notes.txt"),
        "not a database, though long enough for a header".repeat(9),
    )
    .unwrap();
    let files = || {
        let paths = fs::read_dir(dir.path())
            .unwrap()
            .map(|entry| entry.unwrap().path());
        BTreeSet::from_iter(paths.map(|path| (fs::read(&path).ok(), path)))
    };
    let before = files();
    for (name, cause, next_step) in [
        (
            "it's plain.db",
            "capture is not enabled",
            r#"it's plain.db" '.load"#,
        ),
        (
            "it's plain.db",
            "capture is not enabled",
            "must load that extension",
        ),
        ("copy.db", "is a copy of", "SELECT tapline_enable()"),
        ("notes.txt", "not a database", "check the path"),
        ("missing.db", "No such file", "check the path"),
        ("shop.db-tapline", "not a file", "name the database file"),
    ] {
        let error = open(&at(name)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Source);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(
            error.next_step().unwrap_or("").contains(next_step),
            "{error:?}"
        );
    }
    assert!(!remove_capture(&at("it's plain.db")).unwrap());
    remove_capture(&at("missing.db")).unwrap_err();
    assert!(files() == before);
}

#[test]
fn removing_capture_from_a_copy_leaves_the_original_captured() {
    let (dir, original, _) = captured(T);
    let copy = dir.path().join("copy.db");
    fs::copy(&original, &copy).unwrap();
    for path in [copy, original.clone()] {
        assert_eq!(names(open(&original).unwrap().tables().unwrap()), ["t"]);
        assert!(remove_capture(&path).unwrap());
        run(
            &Connection::open(&path).unwrap(),
            "INSERT INTO t VALUES(1, 'a')",
        );
        assert!(!tapline_sqlite::journal_dir(&path).exists());
        assert!(!remove_capture(&path).unwrap());
    }
}
