//! Changes of schema: each row is journalled under the definition of its time.

use crate::harness::{Datum, Replica, Scratch, Seen, Sqlite, assert_contains, everywhere};

const T: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, v)";

fn headings(replica: &mut Replica) -> Vec<String> {
    replica.read().iter().map(Seen::heading).collect()
}

#[test]
fn alter_table_works_and_is_noticed_at_once() {
    for (begin, commit) in [("", ""), ("BEGIN", "COMMIT")] {
        everywhere(|scratch| {
            let (mut client, mut replica) = scratch.captured(T);
            // Python keeps this statement prepared.
            let insert = "INSERT INTO t DEFAULT VALUES";
            client.script(&format!(
                "{begin}\n{insert}
                ALTER TABLE t RENAME v TO w\n{insert}
                ALTER TABLE t ADD x DEFAULT 7\n{insert}
                ALTER TABLE t DROP w\n{insert}
                ALTER TABLE t RENAME TO u
                INSERT INTO u DEFAULT VALUES\n{commit}"
            ));
            let expected = [
                "t(id, v)",
                "t(id, w)",
                "t(id, w, x)",
                "t(id, x)",
                "u(id, x)",
            ];
            assert_eq!(headings(&mut replica), expected);
            client.assert_intact();
        });
    }
}

#[test]
fn another_connections_alter_table_is_noticed() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.run("INSERT INTO t DEFAULT VALUES");
        scratch
            .client_without_extension()
            .run("ALTER TABLE t ADD x DEFAULT 7");
        client.run("INSERT INTO t DEFAULT VALUES");
        let seen = replica.read();
        assert_eq!(seen[1].heading(), "t(id, v, x)");
        let row = vec![Datum::Integer(2), Datum::Null, Datum::Integer(7)];
        assert!(matches!(&seen[1], Seen::Change { after, .. } if *after == Some(row)));
    });
}

#[test]
fn a_schema_that_was_rolled_back_is_forgotten_though_its_cookie_returns() {
    for undo in ["ROLLBACK TO s", "ROLLBACK\nSAVEPOINT s"] {
        everywhere(|scratch| {
            let (mut client, mut replica) = scratch.captured(T);
            client.script(&format!(
                "SAVEPOINT s
                ALTER TABLE t RENAME v TO undone
                INSERT INTO t DEFAULT VALUES
                {undo}
                ALTER TABLE t RENAME v TO kept
                INSERT INTO t DEFAULT VALUES
                RELEASE s"
            ));
            assert_eq!(headings(&mut replica), ["t(id, kept)"]);
        });
    }
}

#[test]
fn a_new_table_is_loaded_once_it_is_armed() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.script(
            "BEGIN
            INSERT INTO t VALUES(1, 'a')
            CREATE TABLE c AS SELECT * FROM t
            INSERT INTO c VALUES(2, 'b')
            SELECT tapline_enable()
            INSERT INTO c VALUES(3, 'c')
            COMMIT
            SELECT tapline_enable()",
        );
        let expected = ["t(id, v)", "Reload(\"c\")", "c(rowid, id, v)"];
        assert_eq!(headings(&mut replica), expected);
    });
}

#[test]
fn a_rebuilt_table_is_not_taken_for_the_old_one() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.script(
            "INSERT INTO t DEFAULT VALUES
            BEGIN
            INSERT INTO t DEFAULT VALUES
            CREATE TABLE new_t(v, id INTEGER PRIMARY KEY)
            INSERT INTO new_t SELECT v, id FROM t
            DROP TABLE t
            ALTER TABLE new_t RENAME TO t
            INSERT INTO t DEFAULT VALUES
            COMMIT
            SELECT tapline_enable()
            INSERT INTO t DEFAULT VALUES",
        );
        let expected = ["t(id, v)", "t(id, v)", "Reload(\"t\")", "t(v, id)"];
        assert_eq!(headings(&mut replica), expected);
    });
}

#[test]
fn the_next_commit_arms_what_is_new_and_the_application_cannot_tell() {
    for (begin, commit) in [("", ""), ("BEGIN", "COMMIT"), ("SAVEPOINT s", "RELEASE s")] {
        everywhere(|scratch| {
            let (mut client, mut replica) = scratch.captured(&format!("{T}\nCREATE TABLE r(v)"));
            // Some tools copy a table's indexes, and capture's with them.
            let index =
                client.text("SELECT sql FROM sqlite_schema WHERE name = '_tapline_1_guard'");
            let counts = "SELECT changes() || ' ' || last_insert_rowid() || ' ' || total_changes()";
            client.script(&format!(
                "CREATE TABLE u(v)\nCREATE TABLE new_t(v)\nDROP TABLE r\nCREATE TABLE r(w)\n{index}"
            ));
            let before = client.text(counts);
            let total: u32 = before.rsplit(' ').next().unwrap().parse().unwrap();
            client.script(&format!(
                "{begin}\nINSERT INTO t VALUES(8, 1), (9, 1)\n{commit}"
            ));
            assert_eq!(client.text(counts), format!("2 9 {}", total + 2));
            client.script(
                "INSERT INTO u VALUES(1)\nINSERT INTO r VALUES(1)\nINSERT INTO new_t VALUES(1)",
            );
            let armed = [
                "Reload(\"r\")",
                "Reload(\"u\")",
                "u(rowid, v)",
                "r(rowid, w)",
            ];
            assert_eq!(headings(&mut replica)[2..], armed);
            client.assert_intact();
        });
    }
}

#[test]
fn arming_at_a_commit_that_meets_a_lock_can_still_be_undone() {
    for sqlite in [Sqlite::System, Sqlite::Newest] {
        let scratch = Scratch::new(sqlite, false);
        let (mut client, mut replica) = scratch.captured(T);
        let mut reader = scratch.client();
        client.script("PRAGMA busy_timeout = 0\nCREATE TABLE u(v)");
        reader.script("BEGIN\nSELECT * FROM t");
        client.script("BEGIN\nINSERT INTO t VALUES(1, 1)\nSAVEPOINT s\nINSERT INTO t VALUES(2, 1)");
        assert_contains(&client.attempt("COMMIT").unwrap_err(), "locked");
        reader.run("COMMIT");
        client.script("INSERT INTO u VALUES(1)\nROLLBACK TO s\nCOMMIT\nINSERT INTO u VALUES(2)");
        let expected = ["t(id, v)", "Reload(\"u\")", "u(rowid, v)"];
        assert_eq!(headings(&mut replica), expected);
        client.assert_intact();
    }
}

#[test]
fn an_authorizer_that_forbids_the_seal_costs_a_reload_and_no_commit() {
    for verdict in ["DENY", "IGNORE"] {
        everywhere(|scratch| {
            let (mut client, mut replica) = scratch.captured(T);
            let forbid = format!(
                "import sqlite3 as s\n\
                 views = s.SQLITE_CREATE_VIEW, s.SQLITE_DROP_VIEW\n\
                 db.set_authorizer(lambda a, *_, v=views, no=s.SQLITE_{verdict}: no * (a in v))"
            );
            client.python(&forbid).unwrap();
            client.script("VACUUM\nINSERT INTO t DEFAULT VALUES");
            client.script("ALTER TABLE t ADD x\nINSERT INTO t DEFAULT VALUES");
            let expected = ["t(id, v)", "t(id, v, x)", "Reload(\"t\")"];
            assert_eq!(headings(&mut replica), expected);
        });
    }
}

#[test]
fn triggers_that_were_dropped_and_put_back_lead_to_a_reload() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let sql = client.text("SELECT sql FROM sqlite_schema WHERE name = '_tapline_1_delete'");
        scratch.client_without_extension().script(&format!(
            "DROP TRIGGER _tapline_1_delete\nDELETE FROM t\n{sql}\nVACUUM"
        ));
        client.run("SELECT tapline_enable()");
        assert_eq!(headings(&mut replica), ["Reload(\"t\")"]);
    });
}

#[test]
fn a_rebuild_that_puts_back_even_the_seal_leads_to_a_reload() {
    for before in ["", "VACUUM"] {
        everywhere(|scratch| {
            let (mut client, mut replica) = scratch.captured(&format!("{T}\nCREATE TABLE u(v)"));
            client.run(before);
            let saved = client.text(
                "SELECT group_concat(sql, char(10)) FROM sqlite_schema \
                 WHERE tbl_name IN ('u', '_tapline_seal') AND type <> 'table'",
            );
            client.script(&format!(
                "DROP VIEW _tapline_seal
                CREATE TABLE x AS SELECT 'unseen' AS v
                DROP TABLE u
                ALTER TABLE x RENAME TO u
                {saved}
                INSERT INTO t DEFAULT VALUES"
            ));
            assert_eq!(headings(&mut replica), ["t(id, v)", "Reload(\"u\")"]);
        });
    }
}

#[test]
fn vacuum_leaves_every_table_covered() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.script("CREATE TABLE u(v)\nSELECT tapline_enable()");
        replica.read();
        client.script("CREATE INDEX i ON t(v)\nCREATE INDEX j ON u(v)");
        scratch.client_without_extension().run("VACUUM");
        client.run("SELECT tapline_enable()");
        assert_eq!(replica.read(), []);
    });
}

#[test]
fn a_shape_that_this_sqlite_spoils_is_refused_when_it_is_written() {
    let scratch = Scratch::new(Sqlite::Newest, true);
    let (mut newest, mut replica) =
        scratch.captured("CREATE TABLE w(r REAL, k INT PRIMARY KEY) WITHOUT ROWID");
    newest.run("INSERT INTO w VALUES(1, 9007199254740993)");
    let mut system = crate::harness::Client::start(Sqlite::System, &scratch.path, true, &[]);
    if let Err(error) = system.attempt("DELETE FROM w") {
        assert_contains(&error, "table \"w\" cannot be captured");
    }
    replica.check(&mut newest);
}

#[test]
fn enabling_can_be_rolled_back() {
    everywhere(|scratch| {
        let mut client = scratch.client();
        client.script(&format!("{T}\nBEGIN\nSELECT tapline_enable()\nROLLBACK"));
        scratch
            .client_without_extension()
            .run("INSERT INTO t VALUES(1, 'a')");
        let (mut client, mut replica) = scratch.captured("");
        client.run("DELETE FROM t");
        replica.check(&mut client);
    });
}

#[test]
fn a_missing_module_or_collation_hides_no_table() {
    let scratch = Scratch::new(Sqlite::System, true);
    let script = "CREATE VIRTUAL TABLE docs USING zipfile('absent.zip');
        CREATE TABLE docs_armed(v);
        CREATE TABLE sorted(k PRIMARY KEY, v COLLATE uint) WITHOUT ROWID;
        SELECT tapline_enable();
        CREATE TABLE docs_new(v);";
    let report = crate::harness::shell(&scratch.path, script).stdout;
    assert_contains(
        &String::from_utf8(report).unwrap(),
        "not captured: \"sorted\"",
    );
    // Python has neither.
    let report = scratch.client().text("SELECT tapline_enable()");
    assert_contains(&report, "capturing 1 table");
    assert_contains(&report, "not captured: \"docs_new\"");
}

#[test]
fn the_rows_of_a_dropped_table_are_not_journalled_as_deleted() {
    everywhere(|scratch| {
        let schema = format!(
            "{T}\nCREATE TABLE c(id INTEGER PRIMARY KEY REFERENCES t ON DELETE CASCADE)
            INSERT INTO t VALUES(1, 1), (2, 2)\nINSERT INTO c VALUES(2)"
        );
        let (mut client, mut replica) = scratch.captured(&schema);
        client.script("PRAGMA foreign_keys = ON\nDELETE FROM t WHERE id = 1");
        assert_eq!(headings(&mut replica), ["t(id, v)"]);
        let drop = " /* for good */ -- really\n drop table t";
        // Python keeps both statements, so the second is the one that was prepared last.
        client.script("BEGIN\nSAVEPOINT s");
        client.run(drop);
        client.script("ROLLBACK\nBEGIN\nDELETE FROM c WHERE 0\nSELECT 'later'");
        client.run(drop);
        client.run("COMMIT");
        assert_eq!(headings(&mut replica), ["Reload(\"t\")", "c(id)"]);
    });
}

#[test]
fn a_reader_of_a_shared_cache_puts_the_seal_off_and_not_the_commit() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(&format!("{T}\nCREATE TABLE o(v)"));
        let share = "shared = lambda: connect(f'file:{PATH}?cache=shared', EXTENSION)\n\
            db.close()\ndb, other = shared(), shared()";
        client.python(share).unwrap();
        client.script("CREATE INDEX by_v ON t(v)\nCREATE TABLE u(v)");
        let read = "other.execute('BEGIN')\nother.execute('SELECT * FROM o').fetchall()";
        client.python(read).unwrap();
        client.run("INSERT INTO t DEFAULT VALUES");
        assert_eq!(headings(&mut replica), ["t(id, v)"]);
        client.python("other.execute('COMMIT')").unwrap();
        client.run("INSERT INTO t DEFAULT VALUES");
        assert_eq!(headings(&mut replica), ["t(id, v)", "Reload(\"u\")"]);
    });
}
