//! `verify` finds every kind of difference, and names the keys.

use serde_json::{Value, json};

use crate::support::{COPY, Scratch, assert_mentions};

const VERIFY: &str = "verify sqlite:shop.db sqlite:copy.db";

fn replicated(sql: &str) -> Scratch {
    let scratch = Scratch::captured(sql);
    scratch.catch_up("");
    scratch.tapline(VERIFY).succeeded();
    scratch
}

fn first_table(scratch: &Scratch, options: &str) -> Value {
    scratch
        .tapline(&format!("{VERIFY} --json {options}"))
        .exited(1)
        .json()["tables"][0]
        .take()
}

#[test]
fn it_names_missing_extra_and_different_rows_and_no_value() {
    let scratch = replicated(
        "CREATE TABLE item(id INTEGER PRIMARY KEY, name, price); INSERT INTO item VALUES (1, 'secret', 1), (2, 'secret', 2), (3, 'secret', 3)",
    );
    assert_eq!(scratch.tapline(VERIFY).stdout, "equal: 3 rows in 1 table\n");
    scratch.plain_sql(
        COPY,
        "UPDATE item SET id = 9 WHERE id = 1; UPDATE item SET name = 'secret too' WHERE id = 3",
    );
    let before = scratch.files();
    let report = scratch.tapline(VERIFY).exited(1).stdout;
    let expected = "\
item: 1 missing, 1 extra, 1 different
  missing    id = 1
  different  id = 3: name
  extra      id = 9
NOT equal: differences in 1 of 1 table
  to load the target again: tapline replicate sqlite:shop.db sqlite:copy.db --once --replace
";
    assert_eq!(report, expected);
    assert!(scratch.files() == before, "it changed a database");
    scratch.catch_up("--replace");
    assert_eq!(
        scratch
            .tapline(&format!("{VERIFY} --json"))
            .succeeded()
            .json()["equal"],
        true
    );
}

#[test]
fn values_that_sql_takes_for_equal_differ_in_type() {
    let pairs = [
        ("2", "2.0"),
        ("'7'", "7"),
        ("'a'", "x'61'"),
        ("''", "NULL"),
        ("0.0", "-0.0"),
        ("'a'", "'a '"),
        ("0.1 + 0.2", "0.3"),
    ];
    for (value, lookalike) in pairs {
        let scratch = replicated(&format!(
            "CREATE TABLE t(id INTEGER PRIMARY KEY, v COLLATE RTRIM); INSERT INTO t VALUES (1, {value})"
        ));
        scratch.plain_sql(COPY, &format!("UPDATE t SET v = {lookalike}"));
        let expected = json!([{"difference": "different", "key": "id = 1", "columns": ["v"]}]);
        assert_eq!(
            first_table(&scratch, "")["keys"],
            expected,
            "{value} and {lookalike}"
        );
        assert_ne!(
            scratch.difference(),
            Ok(()),
            "the tests' own comparison misses {value} and {lookalike}"
        );
    }
}

#[test]
fn a_key_in_another_case_is_one_different_row() {
    let scratch = replicated(
        "CREATE TABLE t(k TEXT COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID; INSERT INTO t VALUES ('a'), ('B')",
    );
    scratch.plain_sql(
        COPY,
        "UPDATE t SET k = 'A' WHERE k = 'a'; INSERT INTO t VALUES ('z')",
    );
    let expected = json!([{"difference": "different", "key": "k = 'a'", "columns": ["k"]}, {"difference": "extra", "key": "k = 'z'"}]);
    assert_eq!(first_table(&scratch, "")["keys"], expected);
}

#[test]
fn twin_rows_of_a_table_without_a_key_are_counted() {
    let scratch = replicated("CREATE TABLE t(v); INSERT INTO t VALUES (NULL), (NULL), (NULL)");
    scratch.plain_sql(COPY, "DELETE FROM t WHERE rowid = 2");
    assert_eq!(
        first_table(&scratch, "")["keys"],
        json!([{"difference": "missing", "key": "rowid = 2"}])
    );
}

#[test]
fn all_differences_are_counted_and_a_few_are_named() {
    let scratch = replicated(
        "CREATE TABLE t(id INTEGER PRIMARY KEY); INSERT INTO t SELECT value FROM generate_series(1, 10000)",
    );
    scratch.plain_sql(COPY, "UPDATE t SET id = -id WHERE id % 100 = 0");
    assert_mentions(
        &scratch.tapline(VERIFY).exited(1).stdout,
        &["100 missing, 100 extra, 0 different", "and 180 more"],
    );
    assert_eq!(
        first_table(&scratch, "--max-keys 150")["keys"]
            .as_array()
            .unwrap()
            .len(),
        150
    );
}

#[test]
fn a_table_or_column_that_the_target_lacks_is_a_difference() {
    let scratch = replicated("CREATE TABLE a(x, lost); CREATE TABLE b(x); CREATE TABLE c(x)");
    scratch.plain_sql(COPY, "ALTER TABLE a DROP COLUMN lost; DROP TABLE b");
    assert_mentions(
        &scratch.tapline(VERIFY).exited(1).stdout,
        &["lost", "b: the target has no such table", "2 of 3 tables"],
    );
}

#[test]
fn it_says_when_the_target_is_merely_behind_and_what_it_did_not_compare() {
    let scratch = replicated("CREATE TABLE t(x)");
    scratch.write("INSERT INTO t VALUES (1); CREATE TABLE late(x)");
    let report = scratch.tapline(VERIFY).exited(1).stdout;
    assert_mentions(&report, &["yet to apply", "--once\n", "late: not captured"]);
}
