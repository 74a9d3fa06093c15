//! What happens at the end of a transaction: fused statements, and constraints that are deferred.

use tapline_consumer::ErrorKind::{RowMissing, RowRejected};

use crate::image;
use crate::rig::{Kind::Postgres, Rig, Running};

/// Commits transactions one by one, until the server is seen to get one as a single statement.
fn fusing() -> (Rig, Running) {
    let rig = Rig::new(
        Postgres,
        r#"CREATE TABLE t(id integer PRIMARY KEY, v numeric); INSERT INTO t VALUES (1, 0), (2, 0);
           CREATE TABLE "u$1"(id integer PRIMARY KEY, "a""$2" text)"#,
    );
    let (mut running, mut client) = (rig.follow(), rig.target.client());
    let fused = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'WITH w0 AS (%'";
    for commits in 1.. {
        assert!(commits < 500, "no transaction was fused");
        commit_both(&rig, 1, "v + 1");
        running.wait_until("it is applied", |it| {
            it.progress.counters().updates == commits
        });
        if client.number(fused) == 1 {
            break;
        }
    }
    rig.assert_equal(&["t"]);
    assert_eq!(
        rig.target.lines(r#"TABLE "u$1" ORDER BY id"#),
        rig.source.lines(r#"SELECT * FROM "u$1""#)
    );
    (rig, running)
}

fn commit_both(rig: &Rig, id: u32, v: &str) {
    rig.source.commit(&format!(
        r#"UPDATE t SET v = {v} WHERE id = {id}; INSERT INTO "u$1" VALUES (NULL, 'x')"#
    ));
}

#[test]
fn a_fused_transaction_fails_whole_and_for_the_same_reasons() {
    let replace = "ALTER TABLE t RENAME TO old; CREATE TABLE t(LIKE old INCLUDING ALL);
        INSERT INTO t VALUES (2, 9)";
    let narrow = "ALTER TABLE t ALTER v TYPE numeric(5,1)";
    for (meddling, refusal) in [
        ("DELETE FROM t WHERE id = 2", Some((RowMissing, "id = 2"))),
        (narrow, Some((RowRejected, "numeric(5,1)"))),
        (replace, None),
    ] {
        let (rig, mut running) = fusing();
        rig.target.execute(meddling);
        let state = || ["TABLE t", r#"TABLE "u$1""#].map(|sql| rig.target.lines(sql));
        let before = state();
        commit_both(&rig, 2, "1.25");
        if let Some((kind, words)) = refusal {
            running.fails(&[kind], &[words]);
            assert_eq!(state(), before);
        } else {
            running.wait_for_event("failed");
            assert_eq!(state()[0], before[0]);
        }
    }
}

#[test]
fn a_deferrable_unique_constraint_allows_a_swap_and_no_duplicate() {
    let rig = Rig::with_host(Postgres);
    rig.source.define("s", &["id INTEGER", "p INTEGER"], 1);
    rig.source
        .utility("s", [(1, image![1, 1]), (2, image![2, 1])]);
    (rig.target).execute("CREATE TABLE s(id integer PRIMARY KEY, p integer UNIQUE DEFERRABLE)");
    rig.fails(&[RowRejected], &["\"s\"", "two rows collide"]);
    rig.source.put("s", 2, image![2, 2]);
    rig.once();
    let swap = rig.source.begin().put("s", 1, image![1, 2]);
    swap.put("s", 2, image![2, 1]).commit();
    rig.source.put("s", 3, image![3, 1]);
    rig.fails(&[RowRejected], &["\"s\"", "id = 3", "transaction at"]);
    assert_eq!(rig.target.lines("TABLE s ORDER BY id"), ["1|2", "2|1"]);
}

#[test]
fn deferrable_exclusions_and_nulls_that_are_not_distinct_are_checked_too() {
    let near = "EXCLUDE USING gist (int4range(p, p + 2) WITH &&) WHERE (p > 0)";
    let (null, three) = (image![3, tapline::Value::Null], image![3, 9]);
    for (constraint, collider) in [(near, three), ("UNIQUE NULLS NOT DISTINCT (p)", null)] {
        let rig = Rig::with_host(Postgres);
        let version = rig.target.client().number("SHOW server_version_num");
        if constraint != near && version < 150_000 {
            return println!("SKIPPED: NULLs are always distinct before PostgreSQL 15");
        }
        rig.source.define("s", &["id INTEGER", "p INTEGER"], 1);
        let others = [
            (4, image![4, -1]),
            (5, image![5, -2]),
            (6, image![6, tapline::Value::Null]),
        ];
        rig.source.utility(
            "s",
            [(1, image![1, 1]), (2, image![2, 10])]
                .into_iter()
                .chain(others),
        );
        rig.target.execute(&format!(
            "CREATE TABLE s(id integer PRIMARY KEY, p integer, {constraint} DEFERRABLE)"
        ));
        rig.once();
        let swap = rig.source.begin().put("s", 1, image![1, 10]);
        swap.put("s", 2, image![2, 1]).commit();
        rig.source.put("s", 3, collider);
        rig.fails(&[RowRejected], &["two rows collide", "id = 3"]);
        assert_eq!(
            rig.target
                .lines("SELECT p FROM s WHERE id <= 3 ORDER BY id"),
            ["10", "1"]
        );
    }
}
