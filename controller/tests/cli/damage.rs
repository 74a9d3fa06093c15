//! Damage is never taken for the end of the journal, and there is a way past it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::support::{COPY, Recorder, Scratch, assert_mentions};

const JOURNAL: &str = "shop.db-tapline";

/// A target that has yet to apply 200 synced transactions, in several segments.
fn with_a_backlog() -> Scratch {
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 16MiB")
        .succeeded();
    scratch.catch_up("");
    let insert =
        |row| format!("INSERT INTO item VALUES ({row}, 'row {row}.' || hex(zeroblob(10000)));\n");
    scratch.write(&format!(
        "PRAGMA synchronous = FULL;\n{}",
        (100..300).map(insert).collect::<String>()
    ));
    scratch
}

/// Flips a bit where `text` is, and returns the segment's number and the byte.
fn flip_a_bit(scratch: &Scratch, journal: &str, text: &str) -> (u64, u64) {
    let find = |segment: &Path| {
        fs::read(segment)
            .unwrap()
            .windows(text.len())
            .position(|bytes| bytes == text.as_bytes())
    };
    let segments = scratch.segments(journal);
    let (segment, byte) = segments
        .iter()
        .find_map(|segment| Some((segment, find(segment)? as u64)))
        .unwrap();
    let file = fs::File::options().write(true).open(segment).unwrap();
    file.write_all_at(&[text.as_bytes()[0] ^ 1], byte).unwrap();
    (number_of(segment), byte)
}

fn number_of(segment: &Path) -> u64 {
    segment
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap()
}

/// Follows the commands that tapline prints, and returns how it describes the damage.
#[track_caller]
fn follow_the_way_forward(scratch: &Scratch, first_row_lost: u64) -> String {
    scratch
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
        .refused(&["damaged", "try: tapline journal check sqlite:"]);
    assert_eq!(
        scratch.plain_sql(
            COPY,
            &format!("SELECT count(*) FROM item WHERE id >= {first_row_lost}")
        ),
        "0"
    );
    scratch
        .tapline("journal show sqlite:shop.db")
        .refused(&["damaged"]);
    let report = scratch
        .tapline("journal check sqlite:shop.db")
        .exited(1)
        .stdout;
    assert_mentions(
        &report,
        &["DAMAGED", "try: tapline journal discard sqlite:shop.db"],
    );
    scratch
        .tapline("verify sqlite:shop.db sqlite:copy.db")
        .exited(1);

    scratch.tapline("journal discard sqlite:shop.db").refused(&[
        "nothing was done",
        "reload",
        "--yes",
    ]);
    let report = scratch
        .tapline("journal check sqlite:shop.db --json")
        .exited(1)
        .json();
    assert_eq!(report["sound"], false);

    scratch
        .tapline("journal discard sqlite:shop.db --yes")
        .succeeded();
    scratch.check("sqlite:shop.db");
    assert_eq!(scratch.catch_up("").reloads().len(), 1);
    scratch.write("INSERT INTO item(name) VALUES ('afterwards')");
    scratch.catch_up("").assert_no_load();
    report["damage"].as_str().unwrap().to_owned()
}

#[test]
fn a_flipped_bit_is_named_by_segment_and_byte() {
    // In an old segment, and in the very last frame, where it could pass for a torn write.
    for row in [120, 299] {
        let scratch = with_a_backlog();
        let (segment, byte) = flip_a_bit(&scratch, JOURNAL, &format!("row {row}."));
        let damage = follow_the_way_forward(&scratch, row);
        assert_mentions(&damage, &[&format!("segment {segment} ")]);
        let named: u64 = damage
            .split_once("at byte ")
            .unwrap()
            .1
            .split(':')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            (byte - 200..=byte).contains(&named),
            "byte {byte}: {damage}"
        );
    }
}

#[test]
fn a_missing_or_shortened_segment_is_damage_too() {
    let remove = |segment: &Path| fs::remove_file(segment).unwrap();
    let shorten = |segment: &Path| {
        fs::File::options()
            .write(true)
            .open(segment)
            .unwrap()
            .set_len(100_000)
            .unwrap()
    };
    for harm in [remove, shorten] {
        let scratch = with_a_backlog();
        let second = scratch.segments(JOURNAL).remove(1);
        harm(&second);
        assert_mentions(
            &follow_the_way_forward(&scratch, 250),
            &[&format!("segment {} ", number_of(&second))],
        );
    }
}

#[test]
fn damage_that_is_found_after_a_restart_of_the_machine_has_the_same_way_forward() {
    let scratch = with_a_backlog();
    flip_a_bit(&scratch, JOURNAL, "row 298.");
    fs::rename(scratch.path(JOURNAL), scratch.path("before")).unwrap();
    scratch.copy("before", JOURNAL);
    follow_the_way_forward(&scratch, 298);
}

#[test]
fn a_journal_that_cannot_even_be_opened_is_moved_away() {
    let scratch = with_a_backlog();
    fs::write(scratch.path("shop.db-tapline/tapline.control"), "").unwrap();
    let report = scratch
        .tapline("journal check sqlite:shop.db")
        .exited(1)
        .stdout;
    assert_mentions(&report, &["DAMAGED", "move"]);
    scratch
        .tapline("replicate sqlite:shop.db sqlite:copy.db --once")
        .refused(&["move"]);
    fs::rename(scratch.path(JOURNAL), scratch.path("ruined")).unwrap();
    assert_eq!(scratch.catch_up("").reloads(), ["new_journal"]);
}

#[test]
fn a_source_that_cannot_be_read_again_says_what_discarding_costs() {
    let scratch = Scratch::new();
    let mut host = Recorder::start(&scratch);
    host.run("insert 1 Ada 1; et");
    let replicate = |options| {
        scratch.tapline(&format!(
            "replicate journal:journal sqlite:copy.db --once {options}"
        ))
    };
    replicate("").succeeded();
    host.run("insert 2 Damaged 2; et");
    flip_a_bit(&scratch, "journal", "Damaged");
    replicate("").refused(&["damaged"]);
    scratch
        .tapline("journal discard journal:journal")
        .refused(&["lost for good"]);
    scratch
        .tapline("journal discard journal:journal --yes")
        .succeeded();

    host.run("insert 3 Cleo 3; et");
    replicate("").refused(&["--replace"]);
    assert_eq!(scratch.plain_sql(COPY, "SELECT AA FROM accounts"), "Ada");
    replicate("--replace").succeeded();
    assert_eq!(scratch.plain_sql(COPY, "SELECT AA FROM accounts"), "Cleo");
}
