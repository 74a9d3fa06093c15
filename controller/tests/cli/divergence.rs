//! Ways in which a target could come to differ with no gap and no error.

use std::fs;

use crate::support::{COPY, Replication, SHOP, Scratch};

#[test]
fn a_restored_dump_has_other_rowids_and_is_reloaded() {
    let scratch = Scratch::captured(
        "CREATE TABLE note(text); INSERT INTO note VALUES (1), (2), (3);
         DELETE FROM note WHERE text = 1",
    );
    scratch.catch_up("");
    let dump = scratch.plain_sql(SHOP, ".dump");
    fs::remove_file(scratch.path(SHOP)).unwrap();
    scratch.plain_sql(SHOP, &dump);

    let delete = "DELETE FROM note WHERE text = 3";
    let refusal = scratch.try_write(delete).stderr;
    assert!(refusal.contains("tapline_enable()"), "{refusal}");
    scratch.write(&format!("SELECT tapline_enable(); {delete}"));
    assert_eq!(scratch.catch_up("").loads(), ["note"]);
    scratch.write("VACUUM; INSERT INTO note VALUES (4)");
    scratch.catch_up("").assert_no_load();
}

#[test]
fn a_table_may_be_called_excluded() {
    let scratch = Scratch::captured(
        "CREATE TABLE excluded(id INTEGER PRIMARY KEY, reason);
         INSERT INTO excluded SELECT value, 1 FROM generate_series(1, 200)",
    );
    scratch.catch_up("");
    scratch.write("UPDATE excluded SET reason = 2");
    scratch.catch_up("").assert_no_load();
}

#[test]
fn an_update_stores_a_default_as_the_writer_reads_it() {
    let scratch = Scratch::shop("WAL");
    scratch.write("ALTER TABLE item ADD price DEFAULT 0.0");
    scratch.catch_up("");
    scratch.write("UPDATE item SET name = upper(name)");
    scratch.catch_up("").assert_no_load();
}

#[test]
fn a_target_that_is_deleted_while_it_follows_is_loaded_again() {
    let scratch = Scratch::shop("WAL");
    let mut replication = Replication::start(&scratch);
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(scratch.path(&format!("{COPY}{suffix}"))).unwrap();
    }
    scratch.write("INSERT INTO item(name) VALUES ('chisel')");
    replication.wait_until(|| scratch.difference());
    assert_eq!(replication.stop().loads(), ["item", "item"]);
}
