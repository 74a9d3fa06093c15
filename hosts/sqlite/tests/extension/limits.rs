//! Where SQLite allows more than a journal does, and where two versions of tapline meet.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::harness::{Scratch, Sqlite, assert_contains, shell};

#[test]
fn a_table_with_too_long_a_name_in_it_holds_up_no_other() {
    let scratch = Scratch::new(Sqlite::System, true);
    let (mut client, mut replica) = scratch.captured("CREATE TABLE t(a)");
    client.run(&format!(
        "CREATE TABLE report AS SELECT '{}'",
        "x".repeat(1_100)
    ));
    client.run("INSERT INTO t VALUES(1)");
    replica.check(&mut client);
    let report = shell(&scratch.path, "SELECT tapline_enable();").stdout;
    assert_contains(
        &String::from_utf8(report).unwrap(),
        "longer than 1024 bytes",
    );
}

/// A consumer arms tables too, beside an extension that may be older. So all this is a part of the
/// journal's format.
#[test]
fn what_arming_writes_is_that_of_format_1() {
    let scratch = Scratch::new(Sqlite::System, false);
    let (client, _) =
        scratch.captured("CREATE TABLE t(a INT DEFAULT 1, b TEXT COLLATE NOCASE UNIQUE) STRICT");
    let objects = "SELECT sql FROM sqlite_schema WHERE name GLOB '_tapline*' ORDER BY rowid;";
    let mut found = String::from_utf8(shell(&scratch.path, objects).stdout).unwrap();
    for definition in scratch.journal_dir().join("tables").read_dir().unwrap() {
        found += &format!("{}\n", definition.unwrap().file_name().display());
    }
    assert_eq!(found, include_str!("format-1.txt"));

    drop(client);
    let control = scratch.journal_dir().join("tapline.control");
    let file = fs::File::options().write(true).open(&control).unwrap();
    file.write_all_at(&2u32.to_le_bytes(), 8).unwrap();
    let before = [&control, &scratch.path].map(|path| fs::read(path).unwrap());
    for statement in ["INSERT INTO t VALUES(1, 'b');", "SELECT tapline_enable();"] {
        let errors = String::from_utf8(shell(&scratch.path, statement).stderr).unwrap();
        assert_contains(&errors, "journal format 2");
    }
    assert!([&control, &scratch.path].map(|path| fs::read(path).unwrap()) == before);
}
