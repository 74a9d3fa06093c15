//! A load shows each transaction either in its rows or in the changes that follow, never in both.

use tapline_testbed::{Engine, Server, wait_until};

use super::{Kind, Pair};

const LOG: &str = "
    CREATE TABLE log(n int, big text); CREATE TABLE other(n int);
    ALTER TABLE log REPLICA IDENTITY FULL, ALTER big SET STORAGE EXTERNAL;
    INSERT INTO log VALUES (3, NULL), (3, NULL), (4, repeat('x', 9999))";

/// Without a key, only a snapshot at an exact place in the journal can load a table.
#[test]
fn a_commit_that_is_in_the_wal_but_not_visible_arrives_once() {
    let server = Server::builder(Engine::Postgres)
        .set("synchronous_standby_names", "absent")
        .set("synchronous_commit", "local")
        .start_host();
    for (is_overtaken, has_key) in [(false, false), (true, false), (true, true), (false, true)] {
        let pair = Pair::on(&server, Kind::Sqlite, LOG);
        if has_key {
            pair.write(&["ALTER TABLE log ADD id serial PRIMARY KEY"]);
        }
        pair.try_once("--tables other").succeeded();
        let find = |condition: &str| {
            let sql = format!("SELECT pid FROM pg_stat_activity WHERE {condition}");
            wait_until(condition, || !pair.source.lines(&sql).is_empty());
            sql
        };
        let cancel = |found: &str| {
            let sql = format!("SELECT pg_cancel_backend(pid) FROM ({found}) found");
            pair.source.execute(&sql);
        };
        let [mut stuck, mut quick, mut gate] = [(); 3].map(|()| pair.source.session());
        stuck.execute(
            "SET synchronous_commit = on; BEGIN; INSERT INTO log VALUES (1), (1);
            DELETE FROM log WHERE ctid = '(0,1)'; UPDATE log SET n = 5 WHERE n = 4",
        );
        quick.execute("BEGIN; INSERT INTO log VALUES (2)");
        let mut replication = std::thread::scope(|scope| {
            // The load queues behind this, just before it takes its snapshot.
            scope.spawn(move || gate.try_rows("BEGIN; LOCK log").unwrap_err());
            let gate = find("wait_event = 'relation' AND query LIKE 'BEGIN; LOCK%'");
            let replication = pair.start();
            find("wait_event = 'relation' AND application_name = 'tapline'");
            scope.spawn(|| stuck.execute("COMMIT"));
            let commit = find("wait_event = 'SyncRep'");
            if is_overtaken {
                quick.execute("COMMIT");
            }
            cancel(&gate);
            find(
                "application_name = 'tapline' AND (query = 'ROLLBACK'
                    OR backend_xmin IS NOT NULL AND state LIKE 'idle%')",
            );
            if !is_overtaken && has_key {
                // The load lets go of its table while capture is stuck.
                find("application_name = 'tapline' AND query = 'ROLLBACK'");
            }
            if !is_overtaken && has_key {
                wait_until("the cause is shown", || {
                    let checked = pair.on_source("journal check", "--json").json();
                    let cause = checked["journal"]["hold_up"].as_str();
                    cause.is_some_and(|cause| cause.contains("synchronous_standby_names"))
                });
            }
            cancel(&commit);
            replication
        });
        replication.0.wait_for_output("caught_up");
        pair.await_equal(&mut replication);
        assert_eq!(replication.stop().loads(), ["log"]);
    }
}

#[test]
fn a_load_waits_for_a_rewrite_and_reads_its_outcome() {
    let pair = Pair::new(
        Kind::Sqlite,
        "CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE other(n int)",
    );
    pair.try_once("--tables other").succeeded();
    let mut session = pair.source.session();
    session.execute("BEGIN; ALTER TABLE t ALTER n TYPE text USING n || '!'");
    let mut replication = pair.start();
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 't'::regclass";
    wait_until("the load waits", || pair.source.value(waiting) == "1");
    session.execute("INSERT INTO t VALUES ('2?'); COMMIT");
    replication.0.wait_for_output("caught_up");
    pair.await_equal(&mut replication);
    assert_eq!(replication.stop().loads(), ["t"]);
}
