//! Columns that the user has on a server, beside the source's.

use tapline_consumer::ErrorKind::Occupied;

use crate::on_both_servers;
use crate::rig::{Kind, Rig};

on_both_servers!(
    a_reload_keeps_the_users_values,
    a_new_column_does_not_overwrite_the_users,
    the_users_values_are_not_matched_by_rowid,
    a_column_that_is_added_and_renamed_is_widened,
);

const REBUILD: &str = "DROP TABLE t; ALTER TABLE n RENAME TO t";

fn annotated(kind: Kind, is_users: bool) -> Rig {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(id integer PRIMARY KEY, v real); INSERT INTO t VALUES (1, 1.5), (2, 2.5)",
    );
    if is_users {
        rig.target
            .execute("CREATE TABLE t(id integer PRIMARY KEY, v varchar(9))");
    }
    rig.once();
    rig.target.execute(
        "ALTER TABLE t ADD note varchar(9) DEFAULT 'none'; UPDATE t SET note = CONCAT('mine ', id)",
    );
    rig
}

fn a_reload_keeps_the_users_values(kind: Kind) {
    for is_users in [true, false] {
        let rig = annotated(kind, is_users);
        rig.source.migrate(&format!(
            "CREATE TABLE n(id integer PRIMARY KEY, v real, w int);
             INSERT INTO n VALUES (2, 'n/a', 7), (3, 3.5, 8); {REBUILD}"
        ));
        rig.once();
        let rows = rig.target.lines("SELECT id, v, w, note FROM t ORDER BY id");
        assert_eq!(rows, ["2|n/a|7|mine 2", "3|3.5|8|none"]);
        assert!(!rig.target.tables().concat().contains("_tapline_stage"));
    }
}

fn a_new_column_does_not_overwrite_the_users(kind: Kind) {
    let rebuild = format!("CREATE TABLE n(id integer PRIMARY KEY, v real, note text); {REBUILD}");
    for change in ["ALTER TABLE t ADD note text", &rebuild] {
        let rig = annotated(kind, false);
        rig.source.migrate(change);
        rig.fails(&[Occupied], &["\"note\""]);
        assert_eq!(
            rig.target.lines("SELECT note FROM t ORDER BY id"),
            ["mine 1", "mine 2"]
        );
    }
}

fn the_users_values_are_not_matched_by_rowid(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(v text); INSERT INTO t(rowid, v) VALUES (2, 'a'), (3, 'b')",
    );
    rig.once();
    rig.target
        .execute("ALTER TABLE t ADD note text; UPDATE t SET note = v");
    rig.source.migrate(&format!(
        "CREATE TABLE n(v text); INSERT INTO n SELECT v FROM t; {REBUILD}"
    ));
    rig.fails(&[Occupied], &["\"note\""]);
    let rows = || rig.target.lines("SELECT v, note FROM t ORDER BY v");
    assert_eq!(rows(), ["a|a", "b|b"]);
    rig.start_with(true, true).succeeds();
    assert_eq!(rows(), ["a|NULL", "b|NULL"]);
}

fn a_column_that_is_added_and_renamed_is_widened(kind: Kind) {
    let rig = Rig::new(kind, "CREATE TABLE t(id integer PRIMARY KEY)");
    rig.once();
    rig.source.migrate(
        "ALTER TABLE t ADD a int; INSERT INTO t VALUES (2, 2);
         ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (3, 'text')",
    );
    rig.once();
    rig.assert_equal(&["t"]);
}

#[test]
fn a_reload_into_sqlite_keeps_defaults_that_are_spelt_as_names() {
    let rig = Rig::new(
        Kind::Sqlite,
        "CREATE TABLE t(id integer PRIMARY KEY, v real)",
    );
    rig.once();
    rig.target.execute(r#"ALTER TABLE t ADD a DEFAULT unseen; ALTER TABLE t ADD b DEFAULT "not yet"; ALTER TABLE t ADD c DEFAULT (1 + 2)"#);
    rig.source.migrate(&format!(
        "CREATE TABLE n(id integer PRIMARY KEY, v text); INSERT INTO n VALUES (1, 'a'); {REBUILD}"
    ));
    rig.once();
    assert_eq!(
        rig.target.lines("SELECT a, b, c FROM t"),
        ["unseen|not yet|3"]
    );
}
