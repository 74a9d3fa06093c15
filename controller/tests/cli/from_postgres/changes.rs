//! Every kind of change, under each replica identity.

use super::{Kind, Pair, own_server};
use crate::support::{Process, assert_mentions};

#[test]
fn unchanged_toast_values_survive_updates_and_key_changes() {
    let tables = "
        CREATE TABLE d(id int PRIMARY KEY, n int, big text);
        ALTER TABLE d ALTER big SET STORAGE EXTERNAL;
        CREATE TABLE whole (LIKE d INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE keyless (LIKE d INCLUDING STORAGE); ALTER TABLE keyless REPLICA IDENTITY FULL";
    for kind in Kind::ALL {
        let pair = Pair::new(kind, tables);
        let run = |statements: &[&str]| {
            for table in ["d", "whole", "keyless"] {
                statements
                    .iter()
                    .for_each(|sql| pair.write(&[&sql.replace('%', table)]));
            }
            pair.catch_up("")
        };
        run(&["INSERT INTO % VALUES (1, 0, repeat('x', 99999)), (5, 0, repeat('z', 99999))"]);
        run(&["UPDATE % SET n = 1"]).assert_no_load();
        run(&[
            "UPDATE % SET id = 2 WHERE id = 1",
            "INSERT INTO % VALUES (1, 0, repeat('y', 99999))",
            "UPDATE % SET n = 2",
            "UPDATE % SET id = 3 WHERE id = 2; UPDATE % SET id = 2 WHERE id = 1",
            "DELETE FROM % WHERE id = 5",
        ])
        .assert_no_load();
    }
}

#[test]
fn each_replica_identity_names_its_row() {
    let tables = "
        CREATE TABLE indexed(id int PRIMARY KEY, code text NOT NULL, at date NOT NULL);
        CREATE UNIQUE INDEX by_code ON indexed(at, code);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_code;
        CREATE TABLE twice(a int, b json, c float8, d numeric);
        ALTER TABLE twice REPLICA IDENTITY FULL;
        CREATE TABLE swapped(id int PRIMARY KEY DEFERRABLE, v text);
        ALTER TABLE swapped REPLICA IDENTITY FULL;
        CREATE TABLE spelt(id numeric PRIMARY KEY);
        INSERT INTO indexed VALUES (1, 'a', '2024-01-01'), (2, 'A', '2024-01-01');
        INSERT INTO twice VALUES (1, NULL, 0.1, 1.0), (1, NULL, 0.1, 1.0), (1, '[]', 0.1, 1.0),
            (2, NULL, NULL, 1.0), (2, NULL, NULL, 1.00);
        INSERT INTO swapped VALUES (1, 'one'), (2, 'two');
        INSERT INTO spelt VALUES (1.0)";
    for kind in Kind::ALL {
        let pair = Pair::new(kind, tables);
        pair.catch_up("");
        pair.write(&[
            "UPDATE indexed SET id = id + 10",
            "UPDATE indexed SET code = 'b' WHERE code = 'a'",
            "DELETE FROM indexed WHERE code = 'A'",
            "DELETE FROM twice WHERE ctid IN ('(0,1)', '(0,5)')",
            "UPDATE twice SET b = '{}' WHERE b IS NOT NULL",
            "UPDATE swapped SET id = 3 - id",
            "UPDATE spelt SET id = 1.000",
        ]);
        pair.catch_up("").assert_no_load();
        pair.verify();
    }
}

#[test]
fn a_change_that_names_no_row_reloads_and_says_what_avoids_that() {
    let pair = Pair::new(Kind::Sqlite, r#"CREATE TABLE "Log"(a int)"#);
    pair.catch_up("");
    pair.write(&[r#"INSERT INTO "Log" VALUES (1), (1), (2)"#]);
    pair.catch_up("").assert_no_load();
    pair.write(&[r#"DELETE FROM "Log" WHERE a = 2"#]);
    let events = pair.catch_up("");
    assert_eq!(events.loads(), ["Log"]);
    let advice = events.named("advice").next().unwrap()["statement"]
        .as_str()
        .unwrap();
    assert_mentions(advice, &["ALTER TABLE", "REPLICA IDENTITY"]);
    pair.write(&[advice, r#"UPDATE "Log" SET a = 3"#]);
    pair.catch_up("").assert_no_load();
}

#[test]
fn a_table_that_such_changes_outrun_is_given_up() {
    let tables = "CREATE TABLE busy(a int); CREATE TABLE calm(a int); INSERT INTO busy VALUES (0)";
    let pair = Pair::new(Kind::Sqlite, tables);
    let mut writer = pair.source.client("pgbench");
    std::fs::write(pair.scratch.path("update"), "UPDATE busy SET a = a + 1").unwrap();
    writer
        .args(["-n", "-T600", "-R1000", "-f"])
        .arg(pair.scratch.path("update"));
    let mut writer = Process::start(&mut writer);
    let mut replication = pair.start();
    replication
        .0
        .wait_for_output("changes during each of its loads");
    pair.write(&["INSERT INTO calm VALUES (1)"]);
    replication.0.wait_for_output("caught_up");
    replication.stop();
    writer.kill();
    pair.catch_up("");
}

#[test]
fn only_what_commits_arrives_and_in_commit_order() {
    // A prepared transaction would hold up every slot that is being made on a shared server.
    let pair = Pair::on(
        &own_server(),
        Kind::Postgres,
        "CREATE TABLE t(id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int,
            b int GENERATED ALWAYS AS (a * 2) STORED);
        CREATE TABLE child(id int REFERENCES t); CREATE TABLE log(a int);
        INSERT INTO t(a) VALUES (1); INSERT INTO child VALUES (1)",
    );
    pair.catch_up("");
    let mut slow = pair.source.session();
    slow.execute("BEGIN; INSERT INTO log SELECT generate_series(1, 3)");
    pair.write(&[
        "INSERT INTO log VALUES (4)",
        "BEGIN; INSERT INTO t(a) VALUES (2); TRUNCATE t CASCADE; INSERT INTO t(a) VALUES (3); COMMIT",
        "BEGIN; UPDATE t SET a = 4; SAVEPOINT s; INSERT INTO log VALUES (5); ROLLBACK TO s;
            INSERT INTO log VALUES (6); RELEASE s; COMMIT",
        "BEGIN; INSERT INTO log VALUES (7); ROLLBACK",
        "BEGIN; INSERT INTO log VALUES (8); PREPARE TRANSACTION 'kept'",
        "BEGIN; INSERT INTO log VALUES (9); PREPARE TRANSACTION 'undone'",
    ]);
    pair.catch_up("").assert_no_load();
    slow.execute("COMMIT");
    pair.write(&["COMMIT PREPARED 'kept'", "ROLLBACK PREPARED 'undone'"]);
    pair.catch_up("").assert_no_load();
    assert_eq!(
        pair.target_lines("SELECT a FROM log ORDER BY 1"),
        ["1", "2", "3", "4", "6", "8"]
    );
}

#[test]
fn a_transaction_too_large_for_the_journal_reloads() {
    let pair = Pair::new(Kind::Sqlite, "CREATE TABLE t(id int PRIMARY KEY, v text)");
    pair.catch_up("");
    pair.on_source("journal set", "--size-limit 8MiB")
        .succeeded();
    pair.write(&["INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 12000) g"]);
    assert_eq!(pair.catch_up("").loads(), ["t"]);
    pair.write(&["DELETE FROM t WHERE id > 5"]);
    pair.catch_up("").assert_no_load();
}

#[test]
fn the_journal_commands_take_the_url() {
    let pair = Pair::new(
        Kind::Sqlite,
        "CREATE TABLE t(id int PRIMARY KEY, at date, tags text[])",
    );
    pair.on_source("journal check", "")
        .refused(&["is not captured", "tapline replicate"]);
    pair.catch_up("");
    pair.write(&[
        "INSERT INTO t VALUES (7, '2024-02-03', '{a,b}')",
        "UPDATE t SET id = 8",
        "DELETE FROM t",
    ]);
    pair.catch_up("");
    let shown = pair.on_source("journal show", "").succeeded().stdout;
    let insert = "insert t: id = 7, at = 2024-02-03, tags = '{a,b}'";
    assert_mentions(
        &shown,
        &[insert, "update t: id = 7 -> 8", "delete t: id = 8\n"],
    );
    let checked = pair.on_source("journal check", "").succeeded().stdout;
    assert_mentions(&checked, &["the server keeps", "sound: "]);
    assert!(!checked.contains(tapline_testbed::PASSWORD), "{checked}");
    pair.on_source("journal discard", "--yes").succeeded();
    assert_eq!(pair.catch_up("").loads(), ["t"]);
    pair.on_source("journal forget", &pair.target_url())
        .succeeded();
}

#[test]
fn a_second_session_flushes_large_batches_and_may_be_lost() {
    let insert = "INSERT INTO t SELECT generate_series(1, 10000)";
    let pair = Pair::new(Kind::Postgres, &format!("CREATE TABLE t(n int); {insert}"));
    let mut replication = pair.follow();
    let end_it = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND query = 'SELECT pg_current_xact_id()'";
    tapline_testbed::wait_until("it is there", || pair.target().lines(end_it) == ["t"]);
    pair.write(&[insert]);
    pair.await_equal(&mut replication);
    replication.stop().assert_no_reload();
}
