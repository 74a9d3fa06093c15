//! What users do to tables on the target, and how rows are found in them.

use std::process::Stdio;

use tapline::Value::Null;
use tapline_consumer::ErrorKind::{Mismatch, Occupied, RowRejected, Target as Final};
use tapline_consumer::Options;
use tapline_testbed::{Engine, Server, postgres, wait_until};

use super::T;
use crate::image;
use crate::rig::{Kind::Postgres, Rig, Running, Shop, Source, Target, numbers};

fn loaded() -> Rig {
    let rig = Rig::new(Postgres, &format!("{T}; INSERT INTO t VALUES (1, 'a')"));
    rig.once();
    rig
}

#[test]
fn a_backlog_of_more_tables_than_the_server_can_lock_goes_in_several_commits() {
    let server = Server::builder(Engine::Postgres)
        .set("max_locks_per_transaction", "10")
        .set("max_connections", "8")
        .set("max_worker_processes", "0")
        .set("max_wal_senders", "0")
        .start();
    let tables = || (0..100).map(|number| format!("t{number}"));
    let create = |table| format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY, v INT);");
    let source = Shop::new(&String::from_iter(tables().map(create)));
    let rig = Rig::between(source, Target::on(&server));
    rig.once();
    for table in tables() {
        (rig.target).execute(&format!("CREATE INDEX ON {table} (v);").repeat(20));
        rig.source
            .commit(&format!("INSERT INTO {table} VALUES (1, 2)"));
    }
    let all = String::from_iter(tables().map(|it| format!("SELECT v FROM {it} UNION ALL ")));
    let refusal = rig.target.try_lines(&(all + "SELECT 0")).unwrap_err();
    assert!(refusal.contains("out of shared memory"), "{refusal}");
    rig.catch_up();
    rig.assert_equal(&["t0", "t50", "t99"]);
}

#[test]
fn a_limit_that_is_set_on_the_server_is_not_waited_for() {
    let rows = format!("INSERT INTO t SELECT i, 'a' FROM {}", numbers(60_000));
    let rig = Rig::new(Postgres, &format!("{T}; {rows}"));
    let set = format!("ALTER DATABASE \"{}\" SET", rig.target.database().name());
    (rig.target).execute(&format!(
        "{set} temp_file_limit = 0; {set} maintenance_work_mem = 1024"
    ));
    rig.fails(&[Final], &["temp_file_limit"]);
}

#[test]
fn a_table_that_takes_the_name_is_not_written_to() {
    let rig = loaded();
    let mut running = rig.follow();
    rig.source.commit("INSERT INTO t VALUES (2, 'b')");
    rig.wait_until_equal(&mut running, &["t"]);
    rig.target.execute(&format!(
        "ALTER TABLE t RENAME TO old; {T}; INSERT INTO t VALUES (9, 'mine')"
    ));
    rig.source.commit("INSERT INTO t VALUES (3, 'c')");
    running.fails(&[Occupied], &["\"t\""]);
    assert_eq!(rig.target.lines("TABLE t"), ["9|mine"]);
}

#[test]
fn a_column_that_is_narrowed_meanwhile_rounds_nothing() {
    let rig = Rig::new(
        Postgres,
        "CREATE TABLE t(id integer PRIMARY KEY, v numeric)",
    );
    let mut running = rig.follow();
    rig.source.commit("INSERT INTO t VALUES (1, 1)");
    rig.wait_until_equal(&mut running, &["t"]);
    rig.target
        .execute("ALTER TABLE t ALTER v TYPE numeric(5,1)");
    rig.source.commit("INSERT INTO t VALUES (2, 1.25)");
    running.fails(&[RowRejected], &["id = 2", "numeric(5,1)"]);
}

#[test]
fn a_source_that_has_lost_its_table_to_another_stops() {
    let rig = loaded();
    let mut running = rig.follow();
    rig.source.commit("INSERT INTO t VALUES (2, 'b')");
    rig.wait_until_equal(&mut running, &["t"]);
    let rival = Shop::new(&format!("{T}; INSERT INTO t VALUES (7, 'rival')"));
    let options = Options {
        once: true,
        replace: true,
        ..Options::default()
    };
    Running::start(rival.url(), &rig.target.url(), options).succeeds();
    rig.source.commit("INSERT INTO t VALUES (3, 'c')");
    running.fails(&[Occupied], &["is filled from"]);
    assert_eq!(rig.target.lines("TABLE t"), ["7|rival"]);
}

#[test]
fn a_restored_dump_goes_on_from_its_position() {
    let (rig, restored) = (loaded(), postgres().database());
    let mut dump = rig
        .target
        .database()
        .client("pg_dump")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let restore = restored
        .client("psql")
        .stdin(dump.stdout.take().unwrap())
        .output();
    assert!(restore.unwrap().status.success() && dump.wait().unwrap().success());
    rig.source.commit("INSERT INTO t VALUES (2, 'b')");
    let options = Options {
        once: true,
        ..Options::default()
    };
    Running::start(rig.source.url(), &restored.url(), options)
        .succeeds()
        .assert_no_load();
    assert_eq!(restored.lines("TABLE t ORDER BY id"), ["1|a", "2|b"]);
}

#[test]
fn tables_of_another_format_are_left_alone() {
    let rig = loaded();
    rig.target
        .execute("UPDATE _tapline_sources SET format = '99'");
    rig.fails(&[Final], &["format 99"]);
}

#[test]
fn a_view_that_is_in_the_way_is_named_and_kept() {
    for change in ["ALTER TABLE t DROP COLUMN v", "UPDATE t SET v = x'ff'"] {
        let rig = loaded();
        rig.target.execute("CREATE VIEW report AS SELECT v FROM t");
        rig.source.migrate(change);
        rig.fails(&[Mismatch], &["report"]);
        assert_eq!(rig.target.lines("TABLE report"), ["a"]);
        rig.target.execute("DROP VIEW report");
        rig.catch_up();
    }
}

#[test]
fn ddl_gives_way_to_a_long_reader_and_tries_again() {
    let rig = loaded();
    let (mut running, mut reader) = (rig.follow(), rig.target.client());
    reader.execute("BEGIN; TABLE t");
    rig.source
        .migrate(r"ALTER TABLE t ADD COLUMN w text DEFAULT 'it''s \ old'");
    running.wait_for_event("waiting");
    assert_eq!(rig.target.lines("TABLE t"), ["1|a"]);
    reader.execute("COMMIT");
    rig.wait_until_equal(&mut running, &["t"]);
    running.stop().assert_no_load();
}

#[test]
fn a_reload_that_adds_a_column_keeps_no_reader_waiting() {
    let rig = loaded();
    let mut running = rig.follow();
    // The reload will wait for this session, in the transaction that copies the new rows.
    let mut holder = rig.target.client();
    rig.target.execute(
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE TRIGGER wait AFTER INSERT ON t EXECUTE FUNCTION wait();
         ALTER TABLE t ENABLE ALWAYS TRIGGER wait",
    );
    holder.execute("SELECT pg_advisory_lock(1)");
    rig.source.migrate(
        "CREATE TABLE n(id integer PRIMARY KEY, v text, w int); INSERT INTO n VALUES (2, 'b', 3);
         DROP TABLE t; ALTER TABLE n RENAME TO t",
    );
    let waiting = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'advisory'";
    running.wait_until("the rows are being copied", |_| {
        rig.target.lines(waiting) == ["1"]
    });
    let old = rig
        .target
        .lines("SET lock_timeout = '10s'; SELECT id, v FROM t");
    assert_eq!(old, ["1|a"]);
    drop(holder);
    rig.wait_until_equal(&mut running, &["t"]);
}

#[test]
fn a_reload_keeps_a_widened_type_but_follows_the_sources_new_one() {
    let rig = Rig::new(
        Postgres,
        "CREATE TABLE t(id integer PRIMARY KEY, a int, b text); INSERT INTO t VALUES (1, 'x', '2')",
    );
    rig.once();
    rig.source.migrate(
        "CREATE TABLE n(id integer PRIMARY KEY, a int, b int); INSERT INTO n VALUES (1, 1, 2);
         DROP TABLE t; ALTER TABLE n RENAME TO t",
    );
    rig.once();
    rig.assert_equal(&["t"]);
    assert_eq!(
        ["a", "b"].map(|c| rig.target.column_type("t", c)),
        ["text", "bigint"]
    );
}

#[test]
fn a_value_too_long_for_a_secondary_index_costs_the_index_and_not_the_row() {
    let long = "INSERT INTO t VALUES (2, hex(randomblob(9000)))";
    for (is_loaded, replace) in [(true, false), (false, false), (false, true)] {
        let rig = Rig::new(Postgres, &format!("{T}; CREATE INDEX by_v ON t(v)"));
        let indexes = || {
            rig.target
                .lines("SELECT count(*) FROM pg_indexes WHERE tablename = 't'")
        };
        if !is_loaded {
            rig.once();
            assert_eq!(indexes(), ["2"]);
        }
        rig.source.commit(long);
        rig.start_with(true, replace).succeeds();
        rig.assert_equal(&["t"]);
        assert_eq!(indexes(), ["1"]);
    }
}

#[test]
fn null_in_a_declared_key_brings_the_rowid_back() {
    let rig = Rig::new(
        Postgres,
        "CREATE TABLE t(k text PRIMARY KEY, v int); INSERT INTO t VALUES ('a', 1)",
    );
    rig.once();
    assert_eq!(rig.target.lines("TABLE t"), ["a|1"]);
    rig.source
        .commit("INSERT INTO t VALUES (NULL, 2), (NULL, 3)");
    rig.once();
    rig.source.commit("DELETE FROM t WHERE v = 2");
    rig.catch_up();
    rig.assert_equal(&["t"]);
}

#[test]
fn null_in_a_hosts_key_is_a_value_like_any_other() {
    for is_loaded in [true, false] {
        let rig = Rig::with_host(Postgres);
        rig.source
            .define("t", &["a INTEGER", "b TEXT", "v TEXT"], 2);
        rig.source.put("t", 1, image![1, "x", "one"]);
        if !is_loaded {
            rig.once();
        }
        rig.source
            .begin()
            .put("t", 2, image![1, Null, "two"])
            .put("t", 3, image![Null, Null, "three"])
            .commit();
        rig.once();
        let transaction = rig.source.begin().put("t", 1, image![1, "x", "1"]);
        transaction
            .put("t", 2, image![1, Null, "2"])
            .delete("t", 3)
            .commit();
        rig.catch_up();
        rig.assert_equal(&["t"]);
    }
}

#[test]
fn values_are_swapped_under_a_constraint_that_cannot_be_deferred() {
    let rig = Rig::with_host(Postgres);
    rig.source.define("s", &["id INTEGER", "p INTEGER"], 1);
    rig.source
        .begin()
        .put("s", 1, image![1, 1])
        .put("s", 2, image![2, 2])
        .commit();
    rig.target.execute(
        "CREATE TABLE s(id integer PRIMARY KEY, p integer UNIQUE, note text DEFAULT 'new')",
    );
    rig.once();
    rig.target.execute("UPDATE s SET note = 'mine'");
    let transaction = rig
        .source
        .begin()
        .put("s", 3, image![3, 1])
        .put("s", 1, image![1, 2]);
    transaction.put("s", 2, image![2, 3]).commit();
    rig.catch_up();
    let rows = ["1|2|mine", "2|3|mine", "3|1|new"];
    assert_eq!(rig.target.lines("TABLE s ORDER BY id"), rows);
    rig.source.put("s", 2, image![2, 1]);
    rig.fails(&[RowRejected], &["\"s\"", "id = 2", "transaction at"]);
    assert_eq!(rig.target.lines("TABLE s ORDER BY id"), rows);
}

#[test]
fn parked_rows_survive_a_schema_change_in_their_transaction() {
    for altered in ["t", "other"] {
        let rig = Rig::new(
            Postgres,
            &format!(
                "{T}; CREATE TABLE other(id integer PRIMARY KEY); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"
            ),
        );
        rig.target
            .execute("CREATE TABLE t(id integer PRIMARY KEY, v text UNIQUE)");
        rig.once();
        rig.source.migrate(&format!(
            "UPDATE t SET v = iif(id = 1, 'b', 'a') WHERE id < 3; ALTER TABLE {altered} ADD c;
             INSERT INTO other(id) VALUES (1); INSERT INTO t(id, v) VALUES (4, 'd');
             UPDATE t SET v = 'z' WHERE id = 3"
        ));
        rig.catch_up();
        rig.assert_equal(&["t", "other"]);
    }
}

#[test]
fn a_table_that_inherits_is_left_alone() {
    let rig = Rig::new(
        Postgres,
        &format!("{T}; INSERT INTO t VALUES (1, 'a'), (2, 'b')"),
    );
    rig.target.execute(&format!(
        "{T}; CREATE TABLE kid() INHERITS (t); INSERT INTO kid VALUES (1, 'x'), (2, 'y')"
    ));
    rig.once();
    rig.source
        .commit("UPDATE t SET v = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2");
    rig.catch_up();
    assert_eq!(
        rig.target.lines("TABLE t ORDER BY v"),
        ["1|c", "1|x", "2|y"]
    );
}

#[test]
fn a_partitioned_table_is_fed_with_and_without_a_key() {
    for key in [1, 0] {
        let rig = Rig::with_host(Postgres);
        rig.source.define("t", &["id INTEGER", "v TEXT"], key);
        rig.source
            .begin()
            .put("t", 1, image![1, "a"])
            .put("t", 2, image![20, "b"])
            .commit();
        rig.target.execute(&format!(
            "CREATE TABLE t(id integer {}, v text) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
             CREATE TABLE high PARTITION OF t DEFAULT",
            ["", "PRIMARY KEY"][usize::from(key)]
        ));
        rig.once();
        rig.source.put("t", 1, image![30, "moved"]);
        rig.catch_up();
        rig.assert_equal(&["t"]);
    }
}

/// The statements are planned while the table has two rows, and are used again once it has many.
#[test]
fn rows_are_found_by_an_index_whatever_the_statistics_say() {
    const ROWS: i64 = 3000;
    for key in [1, 0] {
        let rig = Rig::with_host(Postgres);
        rig.source.define("t", &["id INTEGER", "v TEXT"], key);
        let put = |ids: std::ops::RangeInclusive<i64>, v: &str| {
            ids.fold(rig.source.begin(), |all, id| {
                all.put("t", id as u64, image![id, v])
            })
            .commit();
        };
        put(1..=2, "a");
        let mut running = rig.follow();
        rig.target.execute("VACUUM ANALYZE t");
        put(1..=2, "b");
        running.wait_until("two are updated", |it| it.progress.counters().updates == 2);
        put(3..=ROWS, "c");
        running.wait_until("all are there", |it| {
            it.progress.counters().inserts == ROWS as u64 - 2
        });
        put(101..=200, "d");
        running.wait_until("more are updated", |it| {
            it.progress.counters().updates == 102
        });
        running.stop();
        let counts = "SELECT n_tup_upd, seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 't')
            FROM pg_stat_user_tables WHERE relname = 't'";
        let counts = || {
            rig.target
                .database()
                .rows(counts)
                .remove(0)
                .into_iter()
                .map(|n| n.unwrap().parse().unwrap())
                .collect::<Vec<i64>>()
        };
        wait_until("the server has counted", || counts()[0] == 102);
        assert!(counts()[1] < 500, "{} rows were read", counts()[1]);
        rig.assert_equal(&["t"]);
    }
}

#[test]
fn updates_of_any_mix_of_columns_leave_the_others_alone() {
    let columns = ["a", "b", "c", "d", "e", "f", "g"];
    let create = format!(
        "CREATE TABLE t(id integer PRIMARY KEY, {} int)",
        columns.join(" int, ")
    );
    let rig = Rig::new(
        Postgres,
        &format!(
            "{create}; INSERT INTO t SELECT i, i, i, i, i, i, i, i FROM {}",
            numbers(128)
        ),
    );
    let update = |mix: usize| {
        let set = |(bit, name)| {
            format!("{name} = iif({mix} >> {bit} & 1, nullif({name} + 1, 9), {name})")
        };
        let set: Vec<_> = columns.iter().enumerate().map(set).collect();
        format!("UPDATE t SET {} WHERE id = {mix} + 1;", set.join(", "))
    };
    let mut running = rig.follow();
    rig.source.commit(&(0..128).map(update).collect::<String>());
    for mix in 0..50 {
        rig.source.commit(&update(mix));
        rig.wait_until_equal(&mut running, &["t"]);
    }
}

#[test]
fn a_row_of_over_a_thousand_columns_is_updated_in_sets_until_it_outgrows_its_page() {
    let columns: String = (0..1100).map(|n| format!(", c{n} INTEGER")).collect();
    let rig = Rig::new(
        Postgres,
        &format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT{columns}); CREATE INDEX i ON t (s); INSERT INTO t (id) VALUES (1), (2)"
        ),
    );
    let set = |id: u32, columns: std::ops::Range<u32>| {
        let all = Vec::from_iter(columns.map(|n| format!("c{n} = 1"))).join(", ");
        rig.source
            .commit(&format!("UPDATE t SET {all} WHERE id = {id}"));
    };
    rig.once();
    set(1, 0..550);
    set(2, 550..1100);
    rig.catch_up();
    rig.assert_equal(&["t"]);
    // After a refusal, each would have been committed by itself.
    assert_eq!(
        rig.target.lines("SELECT count(DISTINCT xmin::text) FROM t"),
        ["1"]
    );

    set(1, 550..1100);
    let error = rig.fails(&[RowRejected], &["row is too big", "id = 1"]);
    assert!(
        error.next_step().unwrap().contains("`exclude`"),
        "{error:?}"
    );
    assert_eq!(
        rig.target
            .lines("SELECT count(*) FROM pg_indexes WHERE tablename = 't'"),
        ["2"]
    );
}
