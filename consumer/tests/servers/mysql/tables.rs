//! The limits and the surprises of InnoDB's tables.

use tapline_consumer::ErrorKind::{Mismatch, RowRejected, Target as Refused};
use tapline_consumer::Options;
use tapline_testbed::{Engine, Server, mysql};

use crate::image;
use crate::rig::{Kind, Rig, Running, Shop, Source, Target, numbers};

fn rig(sql: &str) -> Rig {
    Rig::new(Kind::Mysql, sql)
}

fn rig_on(server: &Server, sql: &str) -> Rig {
    Rig::between(Shop::new(sql), Target::on(server))
}

#[test]
fn a_text_key_grows_to_the_limit_of_an_index_and_no_further() {
    let rig = rig("CREATE TABLE t (k TEXT PRIMARY KEY, v) WITHOUT ROWID;
         INSERT INTO t VALUES (replace(hex(zeroblob(384)), '0', '🎵'), 'a');
         CREATE TABLE u (a TEXT, b TEXT, c TEXT, PRIMARY KEY (a, b, c));
         INSERT INTO u VALUES (hex(zeroblob(128)), 'b', 'c')");
    rig.once();
    assert_eq!(rig.target.column_type("t", "k"), "varchar");
    rig.assert_equal(&["t", "u"]);
    rig.source
        .commit("DELETE FROM t; INSERT INTO t VALUES (hex(zeroblob(1536)), 'b')");
    rig.catch_up();
    assert_eq!(rig.target.column_type("t", "k"), "varbinary");
    rig.assert_equal(&["t"]);
    rig.source
        .commit("INSERT INTO t VALUES (hex(zeroblob(1536)) || 'x', 'c')");
    rig.fails(&[RowRejected], &["\"k\"", "3073 bytes"]);
}

#[test]
fn numbers_and_dates_beyond_the_servers_types_become_text() {
    let rig = rig(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC, r REAL, d DATE, at DATETIME);
         CREATE INDEX by_n ON t (n, d);
         INSERT INTO t VALUES (1, 1e-30, 5e-324, '0001-01-01', '9999-12-31 23:59:59.999999')",
    );
    rig.once();
    let types = || ["n", "r", "d", "at"].map(|column| rig.target.column_type("t", column));
    assert_eq!(types(), ["decimal", "double", "date", "datetime"]);
    let tiny = format!("0.{}1", "0".repeat(29));
    let all = "SELECT n, r = 5e-324, d, at FROM t";
    assert_eq!(
        rig.target.lines(all),
        [format!("{tiny}|1|0001-01-01|9999-12-31 23:59:59.999999")]
    );

    rig.source.commit(
        "INSERT INTO t VALUES (2, 1e-31, 9e999, '0000-02-29', '2024-01-01 00:00:00.0000001')",
    );
    rig.once();
    assert_eq!(types(), ["longtext"; 4]);
    assert_eq!(
        rig.target.lines("SELECT n, r, d, at FROM t WHERE id = 2"),
        [format!(
            "0.{}1|Infinity|0000-02-29|2024-01-01 00:00:00.0000001",
            "0".repeat(30)
        )]
    );
}

#[test]
fn an_indexed_column_keeps_its_index_when_it_becomes_text() {
    let rig = rig(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, s TEXT, b BLOB);
         CREATE INDEX several ON t (s, n, b); INSERT INTO t VALUES (1, 1, 'a', NULL)",
    );
    rig.once();
    rig.source
        .commit("INSERT INTO t VALUES (2, 'two', hex(zeroblob(9000)), NULL)");
    rig.catch_up();
    rig.assert_equal(&["t"]);
    let indexed = "SELECT column_name FROM information_schema.statistics
        WHERE table_schema = database() AND table_name = 't' AND non_unique ORDER BY seq_in_index";
    assert_eq!(rig.target.lines(indexed), ["s", "n", "b"]);
}

#[test]
fn a_column_that_would_change_a_value_refuses_it() {
    for (column, good, bad, words) in [
        ("ENUM('a', 'it''s')", "'it''s'", "'A'", "label"),
        ("ENUM('a', 'b')", "'a'", "'2'", "label"),
        ("BINARY(2)", "x'4142'", "x'41'", "pad"),
        ("CHAR(4)", "'a b'", "'ab '", "char(4)"),
        ("VARCHAR(2)", "'éé'", "'ab '", "varchar(2)"),
        ("TINYINT UNSIGNED", "255", "-1", "tinyint"),
        (
            "VARCHAR(9) CHARACTER SET latin1",
            "'é€'",
            "'🎵secret'",
            "column",
        ),
        ("INT NOT NULL AUTO_INCREMENT UNIQUE", "0", "NULL", "NULL"),
        (
            "TIMESTAMP NULL",
            "'2001-02-03 04:05:06'",
            "'1970-01-01 00:00:00'",
            "column",
        ),
    ] {
        let rig = rig(&format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, {good})"
        ));
        rig.target
            .execute(&format!("CREATE TABLE t (id INT PRIMARY KEY, v {column})"));
        let mut running = rig.follow();
        rig.source.commit(&format!(
            "INSERT INTO t VALUES (2, {good}); DELETE FROM t WHERE id = 1"
        ));
        rig.wait_until_equal(&mut running, &["t"]);
        rig.source.commit(&format!("UPDATE t SET v = {bad}"));
        let error = running.fails(&[RowRejected], &[words, "id = 2"]);
        assert!(!error.to_string().contains("secret"), "{error}");
    }
}

#[test]
fn tables_that_cannot_be_exact_are_refused() {
    for (definition, words) in [
        (
            "(id INT PRIMARY KEY, v INT) ENGINE = MyISAM",
            "transactions",
        ),
        ("(id INT PRIMARY KEY, v FLOAT(5, 2))", "exactly"),
        ("(id INT PRIMARY KEY, v SET('a'))", "exactly"),
    ] {
        let rig = rig("CREATE TABLE t (id INTEGER PRIMARY KEY, v INT)");
        rig.target.execute(&format!("CREATE TABLE t {definition}"));
        rig.fails(&[Mismatch], &["\"t\"", words]);
        assert_eq!(rig.target.tables(), ["t"]);
    }
}

#[test]
fn a_key_that_ignores_case_never_leads_to_another_row() {
    let rig = rig(
        "CREATE TABLE t (k TEXT PRIMARY KEY, v INT) WITHOUT ROWID; INSERT INTO t VALUES ('a', 1)",
    );
    rig.target
        .execute("CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, v INT) COLLATE utf8mb4_general_ci");
    rig.once();
    rig.source.commit("UPDATE t SET k = 'A'");
    rig.catch_up();
    rig.assert_equal(&["t"]);
    rig.source.commit("INSERT INTO t VALUES ('a', 2)");
    rig.fails(&[RowRejected], &["Duplicate entry 'a'"]);
    assert_eq!(rig.target.lines("SELECT * FROM t"), ["A|1"]);
}

#[test]
fn a_set_of_updates_does_not_make_up_for_a_missing_row() {
    let rig = rig(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v INT); INSERT INTO t SELECT i, 0 FROM {}",
        numbers(100)
    ));
    rig.once();
    // One row is gone, and one has its new value already: the counts of changed rows would agree.
    rig.target
        .execute("DELETE FROM t WHERE id = 40; UPDATE t SET v = 1 WHERE id = 50");
    rig.source.commit("UPDATE t SET v = 1");
    rig.fails(&[tapline_consumer::ErrorKind::RowMissing], &["id = 40"]);
    assert_eq!(rig.target.lines("SELECT count(*), sum(v) FROM t"), ["99|1"]);
}

#[test]
fn a_unique_value_that_stays_held_twice_names_its_row() {
    let rig = rig(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'secret')",
    );
    rig.target.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), own INT AUTO_INCREMENT UNIQUE,
            UNIQUE KEY NOT_PRIMARY (v))",
    );
    rig.once();
    rig.source
        .commit("INSERT INTO t VALUES (3, 'a'); UPDATE t SET v = 'b' WHERE id = 1");
    rig.source.commit("UPDATE t SET v = 'secret' WHERE id = 3");
    let error = rig.fails(&[RowRejected], &["\"t\"", "id = 3"]);
    assert!(!error.to_string().contains("secret"), "{error}");
    let rows = rig.target.lines("SELECT id, v, own > 0 FROM t ORDER BY id");
    assert_eq!(rows, ["1|b|1", "2|secret|1", "3|a|1"]);
}

#[test]
fn a_key_of_32_columns_is_refused_unless_the_rowid_can_stand_in() {
    let key = Vec::from_iter((0..32).map(|at| format!("k{at}"))).join(", ");
    let (columns, values) = (key.replace(',', " INT,"), ["1"; 32].join(", "));
    let create = |table| format!("CREATE TABLE {table} ({columns} INT, v, PRIMARY KEY ({key}))");
    let rig = rig(&format!(
        "{}; INSERT INTO t VALUES ({values}, 0)",
        create("t")
    ));
    rig.once();
    rig.source.commit("UPDATE t SET v = 5");
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT rowid, v FROM t"), ["1|5"]);
    rig.source.migrate(&(create("u") + " WITHOUT ROWID"));
    rig.fails(&[Mismatch], &["\"u\"", "at most 31"]);
}

#[test]
fn a_view_that_a_change_would_break_is_named() {
    let rig = rig(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 2, 3)",
    );
    rig.once();
    rig.target
        .execute("CREATE VIEW report AS SELECT x.id, x.a FROM t x");
    rig.source
        .migrate("ALTER TABLE t DROP COLUMN b; ALTER TABLE t ADD c TEXT DEFAULT 'it''s \\'");
    rig.catch_up();
    rig.assert_equal(&["t"]);
    rig.source.migrate("ALTER TABLE t RENAME a TO z");
    rig.fails(&[Mismatch], &["report", "\"a\""]);
    assert_eq!(rig.target.lines("SELECT * FROM report"), ["1|2"]);
    rig.target.execute("DROP VIEW report");
    rig.catch_up();
    rig.assert_equal(&["t"]);
}

#[test]
fn a_missing_right_is_named_before_anything_is_written() {
    let rig = rig("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a')");
    let database = rig.target.database();
    let (name, url) = (database.name(), database.url_as(database.name(), "x"));
    let start = || {
        let options = Options {
            once: true,
            ..Options::default()
        };
        Running::start(rig.source.url(), &url, options)
    };
    let rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP";
    database.execute(&format!("CREATE USER {name} IDENTIFIED BY 'x'"));
    for right in rights.split(", ") {
        database.execute(&format!(
            "GRANT {rights} ON {name}.* TO {name}; REVOKE {right} ON {name}.* FROM {name}"
        ));
        start().fails(&[Refused], &[right]);
        assert_eq!(rig.target.tables(), [""; 0]);
    }
    database.execute(&format!("GRANT {rights} ON {name}.* TO {name}"));
    start().succeeds();
    rig.assert_equal(&["t"]);
}

#[test]
fn a_table_may_have_hundreds_of_text_columns() {
    if !mysql().is_mariadb() {
        return println!("SKIPPED: MySQL refuses a table whose widest row would not fit");
    }
    let columns: String = (0..600)
        .map(|n| format!(", c{n} TEXT DEFAULT 'a'"))
        .collect();
    let rig = rig(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY{columns}); INSERT INTO t (id) VALUES (1)"
    ));
    rig.once();
    rig.assert_equal(&["t"]);
    let long: Vec<_> = (0..600)
        .map(|n| format!("c{n} = hex(zeroblob(15))"))
        .collect();
    rig.source
        .commit(&format!("UPDATE t SET {}", long.join(", ")));
    let error = rig.fails(&[RowRejected], &["Row size", "id = 1"]);
    assert!(
        error.next_step().unwrap().contains("`exclude`"),
        "{error:?}"
    );
}

#[test]
fn a_server_with_large_packets_and_names_in_lower_case() {
    let builder = Server::builder(Engine::Mysql).set("max_allowed_packet", "64M");
    if !mysql().is_mariadb() {
        return println!("SKIPPED: MySQL fixes the case of names when it is installed");
    }
    let server = builder.set("lower_case_table_names", "1").start();
    let rig = rig_on(
        &server,
        "CREATE TABLE Big (id INTEGER PRIMARY KEY, u INT, v TEXT); INSERT INTO Big VALUES (1, 1, ''), (2, 2, '')",
    );
    rig.target
        .execute("CREATE TABLE big (id INT PRIMARY KEY, u INT UNIQUE, v LONGTEXT)");
    rig.once();
    rig.source.commit(
        "UPDATE Big SET u = 3 - u; INSERT INTO Big VALUES (3, 3, hex(randomblob(10000000)))",
    );
    rig.catch_up();
    rig.assert_equal(&["Big"]);
}

#[test]
fn the_consumer_ends_only_once_the_log_is_on_disk() {
    let server = Server::builder(Engine::Mysql).set("innodb_flush_log_at_trx_commit", "0");
    let server = server.set("innodb_flush_log_at_timeout", "2").start();
    let rig = rig_on(&server, "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)");
    rig.once();
    rig.source.commit("INSERT INTO t VALUES (1, 'a')");
    rig.catch_up();
    // With this setting a commit stays in the server's memory, so to kill it is to cut the power.
    server.kill();
    server.start();
    rig.assert_equal(&["t"]);
}

#[test]
fn a_table_without_a_key_is_indexed_once_its_rows_are_looked_for() {
    let rig = Rig::with_host(Kind::Mysql);
    rig.source.define("k", &["n INTEGER", "s TEXT"], 0);
    let put = |isn: u64, text: &str| rig.source.put("k", isn, image![isn as i64 / 2, text]);
    let indexed = "SELECT column_name FROM information_schema.statistics
        WHERE table_schema = database() AND table_name = 'k' ORDER BY seq_in_index";
    (0..300).for_each(|isn| put(isn, "a"));
    rig.once();
    put(300, "b");
    rig.catch_up();
    assert_eq!(rig.target.lines(indexed), [""; 0]);

    // The insert before it must be neither lost nor doubled by the DDL.
    let both = rig.source.begin().put("k", 301, image![0, "c"]);
    both.put("k", 7, image![3, "d"]).commit();
    rig.catch_up();
    rig.assert_equal(&["k"]);
    assert_eq!(rig.target.lines(indexed), ["n", "s"]);
}

#[test]
fn a_table_that_is_altered_under_the_consumer_rounds_nothing() {
    // One row goes with its commit, and a hundred before it.
    for rows in [1, 100] {
        let rig = rig("CREATE TABLE t (id INTEGER PRIMARY KEY, at DATETIME)");
        rig.target
            .execute("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, at DATETIME(3))");
        let mut running = rig.follow();
        for id in [-1, 1000] {
            rig.source.commit(&format!(
                "INSERT INTO t VALUES ({id}, '2001-02-03 04:05:06.000')"
            ));
            rig.wait_until_equal(&mut running, &["t"]);
        }
        assert_eq!(running.events().count("waiting"), 0);
        rig.target.execute("ALTER TABLE t MODIFY at DATETIME");
        let numbers = numbers(rows);
        rig.source.commit(&format!(
            "INSERT INTO t SELECT i, '2001-02-03 04:05:06.789' FROM {numbers}"
        ));
        running.fails(&[RowRejected], &["\"at\"", "exactly"]);
        assert_eq!(rig.target.lines("SELECT count(*) FROM t"), ["2"]);
    }
}

#[test]
fn a_table_that_takes_the_name_under_the_consumer_is_left_alone() {
    let rig = rig("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)");
    let mut running = rig.follow();
    rig.source.commit("INSERT INTO t VALUES (1, 'a')");
    rig.wait_until_equal(&mut running, &["t"]);
    rig.target.execute(
        "RENAME TABLE t TO old; CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
         INSERT INTO t VALUES (1, 'mine')",
    );
    rig.source.commit("UPDATE t SET v = 'b'");
    running.wait_until("it has noticed", |it| {
        it.has_ended() || it.events().count("failed") > 0
    });
    assert_eq!(rig.target.lines("SELECT * FROM t"), ["1|mine"]);
}

#[test]
fn readers_keep_the_old_rows_while_a_reload_changes_a_type() {
    let rig = rig(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, d DATETIME); INSERT INTO t VALUES (1, '2001-02-03')",
    );
    rig.once();
    let mut reader = rig.target.client();
    reader.execute("BEGIN; SELECT * FROM t");
    let watcher = rig
        .target
        .watch(|client| match client.try_lines("SELECT * FROM t") {
            Ok(rows) => assert!(!rows.is_empty()),
            // The server has rebuilt the table since the snapshot began.
            Err(error) => assert!(error.contains("definition has changed"), "{error}"),
        });
    rig.source.commit("INSERT INTO t VALUES (2, 'n/a')");
    let mut running = rig.start();
    running.wait_for_event("waiting");
    reader.execute("COMMIT");
    rig.wait_until_equal(&mut running, &["t"]);
    watcher.finish();
}

#[test]
fn old_rows_that_cannot_be_converted_give_way_to_the_new_ones_at_once() {
    let rig =
        rig("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'one')");
    rig.once();
    (rig.target).execute("CREATE INDEX mine ON t (id, v(5)); CREATE VIEW seen AS SELECT v FROM t");
    let watcher = rig
        .target
        .watch(|client| match client.try_lines("SELECT * FROM seen") {
            Ok(rows) => assert!(rows == ["one"] || rows == ["1"], "{rows:?}"),
            // That is how the server tells of a table that is younger than the snapshot.
            Err(error) => assert!(error.contains("definition has changed"), "{error}"),
        });
    rig.source.migrate(
        "CREATE TABLE n (id INTEGER PRIMARY KEY, v INT); INSERT INTO n VALUES (1, 1);
         DROP TABLE t; ALTER TABLE n RENAME TO t",
    );
    rig.once();
    watcher.finish();
    assert_eq!(rig.target.column_type("t", "v"), "bigint");
    assert_eq!(
        rig.target.lines("SELECT v FROM t FORCE INDEX (mine)"),
        ["1"]
    );
    assert!(!rig.target.tables().concat().contains("stage"));
    rig.source.commit("UPDATE t SET v = 2");
    rig.catch_up();
    rig.assert_equal(&["t"]);
}

#[test]
fn a_key_gives_way_to_the_rowid_and_comes_back() {
    let rig =
        rig("CREATE TABLE t (k TEXT PRIMARY KEY, v INT); INSERT INTO t VALUES ('a', 1), ('b', 2)");
    rig.once();
    rig.source
        .commit("INSERT INTO t VALUES (NULL, 3), (NULL, 4)");
    rig.once();
    rig.assert_equal(&["t"]);
    rig.source.commit("DELETE FROM t WHERE k IS NULL");
    rig.start_with(true, true).succeeds();
    rig.assert_equal(&["t"]);
    assert_eq!(
        rig.target.lines("SELECT * FROM t ORDER BY k"),
        ["a|1", "b|2"]
    );
}

#[test]
fn names_and_values_that_look_like_sql_stay_what_they_are_in_a_small_transaction() {
    let rig = rig(r#"CREATE TABLE t (id TEXT PRIMARY KEY, "a`?" TEXT, "?;" TEXT)"#);
    rig.once();
    for sql in [
        r"INSERT INTO t VALUES ('\', '''); DROP TABLE t; --', '?`'), ('''', char(0, 26, 10), '\''')",
        r#"UPDATE t SET "a`?" = "?;" || id, id = id || '\'"#,
        r"DELETE FROM t WHERE id = '\\'",
    ] {
        rig.source.commit(sql);
        rig.catch_up();
        rig.assert_equal(&["t"]);
    }
}

#[test]
fn a_key_that_mysql_generates_is_left_alone() {
    if mysql().is_mariadb() {
        return println!("SKIPPED: only MySQL generates invisible keys");
    }
    let server = Server::builder(Engine::Mysql).set("sql_generate_invisible_primary_key", "1");
    let server = server.start();
    let rig = Rig::between(Rig::with_host(Kind::Mysql).source, Target::on(&server));
    rig.source.define("k", &["n INTEGER", "s TEXT"], 0);
    rig.source.put("k", 1, image![1, "a"]);
    rig.once();
    rig.source.put("k", 1, image![1, "b"]);
    rig.catch_up();
    rig.assert_equal(&["k"]);
}
