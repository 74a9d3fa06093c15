//! `journal show`, `set` and `forget`. `space.rs` and `damage.rs` have `check` and `discard`.

use serde_json::{Value, json};

use crate::support::{Events, Replication, Scratch, assert_mentions};

fn shown(scratch: &Scratch, options: &str) -> Events {
    Events::of(
        &scratch
            .tapline(&format!("journal show sqlite:shop.db --json {options}"))
            .succeeded(),
    )
}

fn inserted_names(events: &Events) -> Vec<Value> {
    let inserts = events
        .named("change")
        .filter(|change| change["operation"] == "insert");
    inserts
        .map(|change| change["after"]["name"].clone())
        .collect()
}

#[test]
fn show_prints_committed_changes_only() {
    let scratch = Scratch::shop("WAL");
    scratch.write(
        "BEGIN; INSERT INTO item VALUES (3, 'chisel'); UPDATE item SET name = 2.0 WHERE id = 1; COMMIT;
         BEGIN; INSERT INTO item VALUES (4, 'undone'); ROLLBACK;
         INSERT INTO item VALUES (5, zeroblob(1000)); DELETE FROM item WHERE id = 2",
    );
    let text = scratch
        .tapline("journal show sqlite:shop.db")
        .succeeded()
        .stdout;
    let first = "  insert item: id = 3, name = 'chisel'\n  update item: id = 1, name = 'anvil' -> 2.0\ntransaction ";
    assert_mentions(
        &text,
        &[first, "00'... (1000 bytes)\n", "  delete item: id = 2"],
    );
    assert!(!text.contains("undone"), "{text}");
}

#[test]
fn show_keeps_every_type_in_json() {
    let scratch = Scratch::shop("WAL");
    scratch.write(
        "INSERT INTO item(name) VALUES (NULL), (9007199254740993), (2.0), (-9e999), ('7'), (x'00ff'), (CAST(x'ff' AS TEXT))",
    );
    let expected = json!([null, 9_007_199_254_740_993_i64, 2.0, {"real": "-inf"}, "7", {"blob": "00ff"}, {"text_bytes": "ff"}]);
    assert_eq!(Value::from(inserted_names(&shown(&scratch, ""))), expected);
}

#[test]
fn show_starts_after_a_position_and_moves_no_consumer() {
    let scratch = Scratch::shop("WAL");
    scratch.catch_up("");
    scratch.write("INSERT INTO item(name) VALUES ('first')");
    let position = shown(&scratch, "").named("end").last().unwrap()["position"]
        .as_str()
        .unwrap()
        .to_owned();
    scratch.write("INSERT INTO item(name) VALUES ('second')");
    assert_eq!(
        inserted_names(&shown(&scratch, &format!("--after {position}"))),
        ["second"]
    );
    assert_eq!(scratch.catch_up("").counter("inserts"), 2);
}

#[test]
fn names_and_values_cannot_drive_the_terminal() {
    let table = "\"a\u{1b}[2J\nequal: forged\"";
    let scratch = Scratch::captured(&format!(
        "CREATE TABLE {table}(\"\u{1b}]0;title\" TEXT PRIMARY KEY) WITHOUT ROWID"
    ));
    let mut output = scratch
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
        .succeeded()
        .stdout;
    scratch.write(&format!("INSERT INTO {table} VALUES (char(27) || '[2J')"));
    output += &scratch
        .tapline("journal show sqlite:shop.db")
        .succeeded()
        .stdout;
    output += &scratch
        .tapline("verify sqlite:shop.db sqlite:copy.db")
        .exited(1)
        .stdout;
    output += &scratch
        .tapline("verify sqlite:shop.db sqlite:copy.db --tables none")
        .exited(2)
        .stderr;
    assert!(
        output.contains("forged") && !output.contains('\u{1b}') && !output.contains("\nequal"),
        "{output}"
    );
}

#[test]
fn set_changes_only_what_it_is_given() {
    let scratch = Scratch::shop("WAL");
    let settings = || {
        let journal = &scratch.check("sqlite:shop.db")["journal"];
        json!([journal["size_limit"], journal["when_full"]])
    };
    assert_eq!(settings()[1], "auto");
    assert_mentions(
        &scratch
            .tapline("journal set sqlite:shop.db --size-limit 2GiB")
            .succeeded()
            .stdout,
        &["2.0 GiB"],
    );
    scratch
        .tapline("journal set sqlite:shop.db --when-full refuse")
        .succeeded();
    assert_eq!(settings(), json!([2_u64 << 30, "refuse"]));
    scratch
        .tapline("journal set sqlite:shop.db --size-limit '500 mb'")
        .succeeded();
    for too_small in ["0", "500", "1MiB"] {
        let ran = scratch.tapline(&format!(
            "journal set sqlite:shop.db --size-limit {too_small} --when-full auto"
        ));
        assert_mentions(&ran.exited(2).stderr, &["at least 8 MiB"]);
    }
    assert_eq!(settings(), json!([500_000_000, "refuse"]));
}

#[test]
fn forget_takes_a_target_that_is_gone_but_not_one_that_is_running() {
    let scratch = Scratch::shop("WAL");
    let replication = Replication::start(&scratch);
    assert_eq!(
        scratch.check("sqlite:shop.db")["journal"]["consumers"][0]["running"],
        true
    );
    let refusal = scratch.tapline("journal forget sqlite:shop.db sqlite:copy.db");
    assert_mentions(&refusal.exited(2).stderr, &["is running", "stop it first"]);
    replication.stop();

    std::fs::remove_file(scratch.path("copy.db")).unwrap();
    scratch
        .tapline("journal forget sqlite:shop.db sqlite:cpy.db")
        .refused(&["no consumer", "journal check"]);
    scratch
        .tapline("journal forget sqlite:shop.db sqlite:copy.db")
        .succeeded();
    assert_eq!(
        scratch.check("sqlite:shop.db")["journal"]["consumers"],
        json!([])
    );
}
