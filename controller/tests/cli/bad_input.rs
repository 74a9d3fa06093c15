//! Each gets a clear error, and nothing is changed or lost.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use crate::support::{COPY, Recorder, Replication, SHOP, Scratch, assert_mentions};

const COMMANDS_ON_A_SOURCE: [&str; 7] = [
    "replicate SOURCE sqlite:copy.db --once",
    "verify SOURCE sqlite:copy.db",
    "journal show SOURCE",
    "journal check SOURCE",
    "journal set SOURCE --size-limit 1GiB",
    "journal forget SOURCE sqlite:copy.db",
    "journal discard SOURCE --yes",
];

#[track_caller]
fn assert_refused(scratch: &Scratch, arguments: &str, words: &[&str]) {
    let before = scratch.files();
    let ran = scratch.tapline(arguments).refused(words);
    assert_eq!(ran.stdout, "", "{arguments}");
    let after = scratch.files();
    assert!(
        before == after,
        "{arguments} changed a file among {:?}",
        after.keys()
    );
}

#[track_caller]
fn assert_source_refused(scratch: &Scratch, source: &str, words: &[&str]) {
    for command in COMMANDS_ON_A_SOURCE {
        assert_refused(scratch, &command.replace("SOURCE", source), words);
    }
}

#[test]
fn a_missing_source() {
    let scratch = Scratch::new();
    assert_source_refused(&scratch, "sqlite:shopp.db", &["shopp.db"]);
    assert_source_refused(&scratch, "journal:nowhere", &["nowhere"]);
    assert_refused(&scratch, "capture remove sqlite:shopp.db", &["shopp.db"]);
    assert_eq!(fs::read_dir(scratch.path(".")).unwrap().count(), 0);
}

#[test]
fn a_missing_journal_is_not_made_anew_by_a_command_that_only_looks() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    fs::remove_dir_all(scratch.path("shop.db-tapline")).unwrap();
    for command in COMMANDS_ON_A_SOURCE
        .iter()
        .filter(|command| !command.starts_with("replicate"))
    {
        assert_refused(
            &scratch,
            &command.replace("SOURCE", "sqlite:shop.db"),
            &["missing"],
        );
    }
    assert!(!scratch.path("shop.db-tapline").exists());
}

#[test]
fn a_source_that_is_not_captured() {
    let scratch = Scratch::new();
    scratch.plain_sql(SHOP, "CREATE TABLE item(name)");
    assert_source_refused(&scratch, "sqlite:shop.db", &["tapline_enable()", "every"]);
    assert!(!scratch.path("shop.db-tapline").exists());
}

#[test]
fn a_file_that_is_no_database() {
    let scratch = Scratch::shop("WAL");
    fs::write(
        scratch.path("notes.txt"),
        "Not a database, but somebody's only copy.\n".repeat(50),
    )
    .unwrap();
    assert_source_refused(
        &scratch,
        "sqlite:notes.txt",
        &["notes.txt", "not a database"],
    );
    assert_refused(&scratch, "capture remove sqlite:notes.txt", &["notes.txt"]);
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite:notes.txt --replace",
        &["target", "not a database"],
    );
    assert_refused(
        &scratch,
        "verify sqlite:shop.db sqlite:notes.txt",
        &["target", "not a database"],
    );
}

#[test]
fn a_folder_that_is_no_journal() {
    let scratch = Scratch::new();
    fs::write(scratch.path("notes.txt"), "mine").unwrap();
    assert_source_refused(&scratch, "journal:.", &["journal"]);
    assert_source_refused(&scratch, "journal:notes.txt", &["notes.txt"]);
}

#[test]
fn a_journal_of_a_newer_format() {
    let scratch = Scratch::new();
    Recorder::start(&scratch).run("insert 1 Ada 1; et");
    let control = scratch.path("journal/tapline.control");
    fs::File::options()
        .write(true)
        .open(&control)
        .unwrap()
        .write_all_at(&2_u32.to_le_bytes(), 8)
        .unwrap();
    let before = fs::read(&control).unwrap();
    for command in COMMANDS_ON_A_SOURCE {
        let ran = scratch
            .tapline(&command.replace("SOURCE", Recorder::SOURCE))
            .exited(2);
        assert_mentions(&ran.stderr, &["format 2", "upgrade"]);
    }
    assert!(fs::read(&control).unwrap() == before);
}

#[test]
fn a_url_in_the_wrong_place_whose_password_stays_out_of_the_error() {
    for before in [
        "",
        "replicate sqlite:a sqlite:b",
        "replicate sqlite:a --parallel",
    ] {
        let arguments = format!("{before} nosuch://me:hunter2@/db");
        let ran = Scratch::new().tapline(arguments.trim()).exited(2);
        assert!(
            ran.stderr.contains("'nosuch://...'") && !ran.stderr.contains("hunter2"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_url_of_no_known_kind_whose_password_stays_out_of_the_error() {
    let scratch = Scratch::shop("WAL");
    assert_source_refused(&scratch, "shop.db", &["sqlite:PATH"]);
    assert_source_refused(&scratch, "sqlite:", &["no path"]);
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite::memory:",
        &["in-memory"],
    );
    for arguments in [
        "replicate sqlite:shop.db URL",
        "verify URL sqlite:shop.db",
        "journal forget sqlite:shop.db URL",
        "replicate sqlite:shop.db mysql://localhost/db;Password=hunter2?socket=absent --once",
        "verify postgres:///db&password=hunter2?host=/proc/self/cwd sqlite:copy.db",
    ] {
        let ran = scratch
            .tapline(&format!(
                "{} --json",
                arguments.replace("URL", "nosuch://me:hunter2@/db")
            ))
            .exited(2);
        assert!(
            !format!("{}{}", ran.stdout, ran.stderr).contains("hunter2"),
            "{ran:?}"
        );
        assert_eq!(ran.json()["error"]["kind"], "invalid");
    }
}

#[test]
fn a_target_that_is_the_source_by_any_name() {
    let scratch = Scratch::shop("WAL");
    symlink(SHOP, scratch.path("symbolic.db")).unwrap();
    fs::hard_link(scratch.path(SHOP), scratch.path("hard.db")).unwrap();
    for target in [
        "shop.db",
        "./shop.db",
        "symbolic.db",
        "hard.db",
        "shop.db-wal",
        "shop.db-tapline/tapline.control",
    ] {
        assert_refused(
            &scratch,
            &format!("replicate sqlite:shop.db sqlite:{target} --replace"),
            &["source"],
        );
        assert_refused(
            &scratch,
            &format!("verify sqlite:shop.db sqlite:{target}"),
            &["source"],
        );
    }
    scratch.catch_up("");
}

#[test]
fn a_target_table_with_somebodys_rows() {
    let scratch = Scratch::captured(
        "CREATE TABLE a(x); CREATE TABLE item(id INTEGER PRIMARY KEY, name); INSERT INTO item VALUES (1, 'anvil')",
    );
    scratch.plain_sql(COPY, "CREATE TABLE item(id INTEGER PRIMARY KEY, name); INSERT INTO item VALUES (9, 'mine'); CREATE TABLE other(x); INSERT INTO other VALUES ('mine too')");
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite:copy.db",
        &["item", "--replace"],
    );
    // Or it would hold the journal's space for ever.
    assert_eq!(
        scratch.check("sqlite:shop.db")["journal"]["consumers"],
        serde_json::json!([])
    );
    scratch.catch_up("--replace");
    assert_eq!(scratch.plain_sql(COPY, "SELECT x FROM other"), "mine too");
}

#[test]
fn a_target_that_is_missing_or_cannot_be_made() {
    let scratch = Scratch::shop("WAL");
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite:no/such/copy.db",
        &["no/such"],
    );
    assert_refused(
        &scratch,
        "verify sqlite:shop.db sqlite:copy.db",
        &["copy.db"],
    );
}

#[test]
fn a_table_name_that_matches_nothing() {
    let scratch = Scratch::shop("WAL");
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite:copy.db --tables itme",
        &["itme", "item"],
    );
    assert_refused(
        &scratch,
        "replicate sqlite:shop.db sqlite:copy.db --tables ''",
        &["item"],
    );
    scratch.catch_up("");
    assert_refused(
        &scratch,
        "verify sqlite:shop.db sqlite:copy.db --tables item,itme",
        &["itme"],
    );
}

#[test]
fn a_second_consumer_of_one_target() {
    let scratch = Scratch::shop("WAL");
    let mut first = Replication::start(&scratch);
    scratch
        .tapline("replicate sqlite:shop.db sqlite:./copy.db")
        .refused(&["copy.db"]);
    scratch.write("DELETE FROM item WHERE id = 1");
    first.wait_until(|| scratch.difference());
    first.stop().assert_no_reload();
}

#[test]
fn an_option_with_a_bad_value() {
    let scratch = Scratch::shop("WAL");
    for (arguments, option) in [
        (
            "replicate sqlite:shop.db sqlite:copy.db --parallel 0",
            "--parallel",
        ),
        ("demo --seconds 0", "--seconds"),
        ("journal set sqlite:shop.db", "--size-limit"),
        (
            "journal set sqlite:shop.db --size-limit lots",
            "--size-limit",
        ),
        ("journal set sqlite:shop.db --when-full drop", "--when-full"),
        ("journal show sqlite:shop.db --after yesterday", "--after"),
    ] {
        assert_mentions(&scratch.tapline(arguments).exited(2).stderr, &[option]);
    }
}

#[test]
fn a_table_that_took_the_place_of_a_replicated_one_keeps_its_rows() {
    for removal in ["ALTER TABLE item RENAME TO old", "DROP TABLE item"] {
        let scratch = Scratch::shop("WAL");
        scratch.catch_up("");
        let create = scratch.plain_sql(COPY, "SELECT sql FROM sqlite_schema WHERE name = 'item'");
        scratch.plain_sql(
            COPY,
            &format!("{removal}; {create}; INSERT INTO item VALUES (900, 'mine')"),
        );
        scratch.write("INSERT INTO item VALUES (901, 'new')");
        let refused = scratch.tapline("replicate sqlite:shop.db sqlite:copy.db --once");
        assert_mentions(&refused.stderr, &["did not put there", "--replace"]);
        assert_eq!(
            scratch.plain_sql(COPY, "SELECT * FROM item").trim(),
            "900|mine"
        );
        scratch.catch_up("--replace");
    }
}
