//! Values arrive exactly or are refused, by a load and by the stream alike.

use tapline::Value::{self, Real};
use tapline_consumer::ErrorKind::{Mismatch, Narrow, RowRejected};
use tapline_testbed::Server;

use crate::rig::{Host, Kind, Rig, Shop, Target};
use crate::{image, on_both_servers, on_every_target};

on_every_target!(
    numbers_do_not_pass_through_floating_point,
    decimals_keep_all_29_digits,
    infinity_is_kept,
    not_a_number_is_kept_or_refused,
    long_values_are_not_cut,
    text_keys_that_differ_in_case_or_blanks_stay_apart,
    null_does_not_become_the_default,
    names_and_values_that_look_like_sql_stay_text,
    the_users_own_column_never_changes_a_value,
);
on_both_servers!(
    declared_types_become_real_types,
    a_value_that_does_not_fit_widens_its_column,
    text_that_a_server_cannot_hold_keeps_its_bytes,
    keys_that_a_column_type_would_merge_are_never_merged,
    a_key_that_comes_during_the_load_never_takes_the_row_of_its_twin,
    the_servers_own_settings_change_no_value,
);

/// Row 1 comes by the load, row 2 by an insert and row 3 by an update. Gives how all three read.
fn three_ways(kind: Kind, declared: &str, literal: &str, read: &str) -> String {
    let rig = Rig::new(
        kind,
        &format!(
            "CREATE TABLE t(id INTEGER PRIMARY KEY, v {declared});
             INSERT INTO t VALUES (1, {literal}), (3, NULL)"
        ),
    );
    rig.once();
    (rig.source).commit(&format!(
        "INSERT INTO t VALUES (2, {literal}); UPDATE t SET v = {literal} WHERE id = 3"
    ));
    rig.catch_up();
    let mut lines = rig.target.lines(&format!("SELECT {read} FROM t"));
    assert_eq!(lines.len(), 3);
    lines.dedup();
    assert_eq!(lines.len(), 1, "{declared} {literal}: {lines:?}");
    lines.remove(0)
}

fn numbers_do_not_pass_through_floating_point(kind: Kind) {
    for declared in ["INT", "NUMERIC(10,2)", "DECIMAL", ""] {
        for integer in ["9007199254740993", "-9223372036854775807"] {
            let found = three_ways(kind, declared, integer, "v");
            let found = found.split_once('.').map_or(&*found, |(whole, fraction)| {
                assert_eq!(fraction.trim_matches('0'), "");
                whole
            });
            assert_eq!(found, integer, "{declared}");
        }
    }
    for declared in ["REAL", "NUMERIC(10,2)"] {
        for real in [0.1 + 0.2, 1e-30, 5e-324, f64::MAX] {
            let found = three_ways(kind, declared, &format!("{real:?}"), "v");
            let source = Shop::new("").lines(&format!("SELECT {real:?}")).concat();
            assert_eq!(found.parse::<f64>(), source.parse(), "{declared}: {found}");
        }
    }
}

fn decimals_keep_all_29_digits(kind: Kind) {
    let rig = Rig::with_host(kind);
    rig.source.define_fdt(
        "f",
        "1,AA,29,U\n1,AB,29,U",
        Some("1 AA A N 29\n1 AB B N 22.7"),
    );
    let digits = "12345678901234567890123456789";
    rig.source.put("f", 1, digits.repeat(2).into());
    rig.once();
    rig.source.put("f", 2, digits.repeat(2).into());
    rig.catch_up();
    let row = format!("{digits}|1234567890123456789012.3456789");
    assert_eq!(rig.target.lines("SELECT a, b FROM f"), [&*row, &row]);
}

fn infinity_is_kept(kind: Kind) {
    for declared in ["REAL", "NUMERIC"] {
        let found = three_ways(kind, declared, "-9e999", "v");
        assert_eq!(found.parse(), Ok(f64::NEG_INFINITY), "{declared}: {found}");
    }
}

fn not_a_number_is_kept_or_refused(kind: Kind) {
    let rig = Rig::with_host(kind);
    rig.source.define("t", &["id INTEGER", "v REAL"], 1);
    rig.once();
    rig.source.put("t", 1, image![1, Real(f64::NAN)]);
    if kind == Kind::Sqlite {
        rig.fails(&[RowRejected], &["id = 1"]);
    } else {
        rig.once();
        assert_eq!(rig.target.lines("SELECT v FROM t"), ["NaN"]);
    }
}

fn long_values_are_not_cut(kind: Kind) {
    for (declared, characters) in [
        ("VARCHAR(10)", 8_001),
        ("VARCHAR", 70_000),
        ("TEXT", 6_000_000),
    ] {
        let literal = format!(
            "replace(hex(zeroblob({})), '00', 'aé') || '🎵'",
            characters / 2
        );
        let found = three_ways(kind, declared, &literal, "v");
        assert!(
            found == "aé".repeat(characters / 2) + "🎵",
            "{declared}: {} bytes",
            found.len()
        );
    }
    // Longer than MariaDB takes in one packet by default.
    let rig = Rig::new(kind, "CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT)");
    rig.once();
    rig.source
        .commit("INSERT INTO t VALUES (1, hex(zeroblob(10000000)))");
    match rig.start_with(true, false).end().0 {
        Ok(_) => assert_eq!(rig.target.lines("SELECT length(v) FROM t"), ["20000000"]),
        Err(error) => assert!(
            kind == Kind::Mysql && format!("{error:?}").contains("max_allowed_packet"),
            "{error:?}"
        ),
    }
}

fn text_keys_that_differ_in_case_or_blanks_stay_apart(kind: Kind) {
    for storage in ["", "WITHOUT ROWID"] {
        let rig = Rig::new(
            kind,
            &format!(
                "CREATE TABLE t(k TEXT PRIMARY KEY, v INT) {storage};
                 INSERT INTO t VALUES ('a', 1), ('A', 2), ('a ', 3), ('', 4), ('ä', 5), ('🎵', 6)"
            ),
        );
        rig.once();
        rig.source.commit(
            "INSERT INTO t VALUES ('a  ', 7), (' ', 8), ('🎶', 9); UPDATE t SET v = 0 WHERE k = 'A';
             DELETE FROM t WHERE k = 'a '",
        );
        rig.catch_up();
        rig.assert_equal(&["t"]);
        // Two keys that agree in more bytes than an index of either server holds.
        rig.source
            .commit("INSERT INTO t VALUES (hex(randomblob(3000)), 10)");
        rig.source
            .commit("INSERT INTO t SELECT k || 'x', 11 FROM t WHERE v = 10");
        rig.source.commit("UPDATE t SET v = 12 WHERE v = 11");
        match rig.start_with(true, false).end().0 {
            Ok(_) => rig.assert_equal(&["t"]),
            Err(error) => assert!(
                kind != Kind::Sqlite && error.kind() == RowRejected && error.next_step().is_some(),
                "{error:?}"
            ),
        }
    }
}

fn null_does_not_become_the_default(kind: Kind) {
    let table = "CREATE TABLE n(id integer PRIMARY KEY, x integer DEFAULT 5)";
    for is_users in [false, true] {
        let rig = Rig::new(
            kind,
            &format!("{table}; INSERT INTO n VALUES (1, NULL), (3, 3)"),
        );
        if is_users {
            rig.target.execute(table);
        }
        rig.once();
        (rig.source).commit("INSERT INTO n VALUES (2, NULL); UPDATE n SET x = NULL WHERE id = 3");
        rig.catch_up();
        assert_eq!(rig.target.lines("SELECT x FROM n"), ["NULL"; 3]);
    }
}

fn names_and_values_that_look_like_sql_stay_text(kind: Kind) {
    let table = r#""Or""der`; --'%s\""#;
    let columns = r#""select", "a?b$1", "x`""y""#;
    let rig = Rig::new(
        kind,
        &format!(
            r#"CREATE TABLE {table}("select" INTEGER PRIMARY KEY, "a?b$1" TEXT, "x`""y" TEXT)"#
        ),
    );
    let insert = |id| {
        let values = r"'''); DROP TABLE t; -- \', '\N' || char(9, 10, 13, 26) || '\.'";
        rig.source.commit(&format!(
            "INSERT INTO {table} VALUES ({id}, {values}), (-{id}, 'NULL', '')"
        ));
    };
    insert(1);
    rig.once();
    insert(2);
    rig.source.commit(&format!(
        r#"UPDATE {table} SET "a?b$1" = "x`""y" WHERE "select" = 1"#
    ));
    rig.catch_up();
    let select = format!("SELECT {columns} FROM {table} ORDER BY 1");
    assert_eq!(rig.target.lines(&select), rig.source.lines(&select));
}

fn the_users_own_column_never_changes_a_value(kind: Kind) {
    let in_sqlite = [("TEXT", "numeric", "'007'")];
    let on_servers = [
        ("INT", "integer", "1 << 40"),
        ("INT", "bigint", "'abc'"),
        ("INT", "bigint", "1.5"),
        ("TEXT", "varchar(3)", "'abcd'"),
        ("TEXT", "varchar(3)", "'abc  '"),
        ("NUMERIC", "numeric(10,2)", "1.005"),
        ("REAL", kind.pick("", "real", "float"), "0.1"),
        (
            "DATETIME",
            kind.pick("", "timestamp(0)", "datetime"),
            "'2024-03-10 02:30:00.5'",
        ),
        ("DATETIME", "date", "'2024-03-10 02:30:00'"),
    ];
    for (declared, users, literal) in kind.pick(&in_sqlite[..], &on_servers, &on_servers) {
        for is_loaded in [true, false] {
            println!("{literal} into {users}");
            let rig = Rig::new(
                kind,
                &format!("CREATE TABLE t(id INTEGER PRIMARY KEY, v {declared})"),
            );
            rig.target.execute(&format!(
                "CREATE TABLE t(id integer PRIMARY KEY, v {users})"
            ));
            let before = rig.target.column_type("t", "v");
            if !is_loaded {
                rig.once();
            }
            rig.source
                .commit(&format!("INSERT INTO t VALUES (4, NULL), (5, {literal})"));
            rig.fails(&[RowRejected, Mismatch, Narrow], &["\"t\"", "id = 5"]);
            assert_eq!(rig.target.lines("SELECT count(*) FROM t"), ["0"]);
            assert_eq!(rig.target.column_type("t", "v"), before);
        }
    }
}

fn declared_types_become_real_types(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, n INT, total NUMERIC(10,2), made DATETIME, name NVARCHAR(3));
         CREATE INDEX by_name ON t(name, n);
         INSERT INTO t VALUES (1, 1, 0.99, '2009-01-01 00:00:00', 'longer')",
    );
    rig.once();
    let types = ["n", "total", "made"].map(|column| rig.target.column_type("t", column));
    let on_postgres = ["bigint", "numeric", "timestamp without time zone"];
    assert_eq!(
        types,
        kind.pick([""; 3], on_postgres, ["bigint", "decimal", "datetime"])
    );
    let found = "SELECT name FROM t WHERE total + 0.01 = 1 AND extract(YEAR FROM made) = 2009";
    assert_eq!(rig.target.lines(found), ["longer"]);
    let indexes = kind.pick(
        "",
        "SELECT count(*) FROM pg_indexes WHERE tablename = 't'",
        "SELECT count(DISTINCT index_name) FROM information_schema.statistics
         WHERE table_schema = database() AND table_name = 't'",
    );
    assert_eq!(rig.target.lines(indexes), ["2"]);
}

fn a_value_that_does_not_fit_widens_its_column(kind: Kind) {
    for (declared, fitting, misfit) in [
        ("INT", "9007199254740993", "'abc'"),
        ("INT", "9007199254740993", "1.5"),
        ("REAL", "0.25", "'n/a'"),
        ("NUMERIC(10,2)", "12.25", "'free'"),
        ("DATETIME", "'2009-01-01 00:00:00'", "1230768000"),
        ("DATETIME", "'2009-01-01 00:00:00'", "'2023-02-30 00:00:00'"),
        ("DATE", "'2009-01-01'", "'0044-03-15 BC'"),
        ("BOOLEAN", "1", "2"),
    ] {
        for is_loaded in [true, false] {
            println!("{misfit} into {declared}, in the load: {is_loaded}");
            let table = format!("CREATE TABLE t(id INTEGER PRIMARY KEY, v {declared})");
            let rig = Rig::new(
                kind,
                &format!("{table}; INSERT INTO t VALUES (1, {fitting})"),
            );
            let before = (!is_loaded).then(|| (rig.once(), rig.target.column_type("t", "v")).1);
            rig.source
                .commit(&format!("INSERT INTO t VALUES (2, {fitting}), (3, NULL)"));
            rig.source
                .commit(&format!("INSERT INTO t VALUES (4, {misfit})"));
            let events = rig.once();
            if before.is_some_and(|before| before != rig.target.column_type("t", "v")) {
                assert!(events.count("widened") > 0, "it did not say so: {events:?}");
            }
            rig.source
                .commit(&format!("INSERT INTO t VALUES (5, {fitting})"));
            rig.catch_up();
            let [wanted, found] = [
                rig.source.lines("SELECT v FROM t ORDER BY id"),
                rig.target.lines("SELECT v FROM t ORDER BY id"),
            ];
            // A decimal column may pad its fractions.
            let pads = rig.target.column_type("t", "v") == "decimal";
            let unpadded = |line: &String| match pads && line.contains('.') {
                true => line.trim_end_matches('0').trim_end_matches('.').to_owned(),
                false => line.clone(),
            };
            assert_eq!(found.iter().map(unpadded).collect::<Vec<_>>(), wanted);
        }
    }
}

fn text_that_a_server_cannot_hold_keeps_its_bytes(kind: Kind) {
    for (literal, hex) in [
        ("'a' || char(0) || 'b'", "610062"),
        ("CAST(x'ff' AS TEXT)", "ff"),
        ("x'00ff'", "00ff"),
    ] {
        let read = kind.pick("", "encode(v, 'hex')", "lower(hex(v))");
        assert_eq!(three_ways(kind, "TEXT", literal, read), hex);
        let rig = Rig::new(
            kind,
            r"CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'é\x41')",
        );
        rig.once();
        rig.source
            .commit(&format!("INSERT INTO t VALUES (2, {literal})"));
        rig.once();
        let found = rig
            .target
            .lines(&format!("SELECT {read} FROM t ORDER BY id"));
        assert_eq!(found, ["c3a95c783431", hex]);
    }
}

fn keys_that_a_column_type_would_merge_are_never_merged(kind: Kind) {
    for (table, one, other) in [
        (
            "t(k DATETIME PRIMARY KEY, v INT)",
            "'2024-03-10'",
            "'2024-03-10 00:00:00'",
        ),
        ("t(k PRIMARY KEY, v INT) WITHOUT ROWID", "7", "'7'"),
    ] {
        for is_loaded in [true, false] {
            let rig = Rig::new(
                kind,
                &format!("CREATE TABLE {table}; INSERT INTO t VALUES ({one}, 1)"),
            );
            if !is_loaded {
                rig.once();
            }
            rig.source
                .commit(&format!("INSERT INTO t VALUES ({other}, 2)"));
            rig.source.commit("UPDATE t SET v = v * 10");
            match rig.start_with(true, false).end().0 {
                Ok(_) => assert_eq!(rig.target.lines("SELECT v FROM t ORDER BY v"), ["10", "20"]),
                Err(error) => assert!(
                    error.to_string().contains("\"t\"") && error.next_step().is_some(),
                    "{table}: {error:?}"
                ),
            }
        }
    }
}

/// The scan has passed the place of the second key, so only the replay brings it.
fn a_key_that_comes_during_the_load_never_takes_the_row_of_its_twin(kind: Kind) {
    for (declared, one, other) in [
        ("k ANY", Value::Integer(7), Value::Text(b"7")),
        (
            "k DATETIME",
            Value::Text(b"2024-03-10"),
            Value::Text(b"2024-03-10 00:00:00"),
        ),
    ] {
        for twin_stays in [true, false] {
            let rig = Rig::with_host(kind);
            rig.source.define("t", &[declared, "v INTEGER"], 1);
            let filler = |isn: u64| (isn, image![&*format!("2000-01-0{isn}"), 0]);
            let rows = [(2, image![one, 1])].into_iter().chain((3..7).map(filler));
            rig.source.utility("t", rows);
            rig.source.stall("t");
            let mut running = rig.start_with(true, false);
            running.wait_until("the scan stands still", |_| rig.source.stalled() == 1);
            rig.source.put("t", 1, image![other, 2]);
            rig.source.put("t", 3, image!["2000-01-03", 3]);
            if !twin_stays {
                rig.source.begin().delete("t", 1).commit();
            }
            rig.source.release_scans();
            if twin_stays {
                let error = running.fails(&[RowRejected], &["\"t\""]);
                assert!(error.next_step().unwrap().contains("two are equal"));
                continue;
            }
            running.succeeds();
            let rows = rig.target.lines("SELECT v FROM t WHERE v > 0 ORDER BY v");
            assert_eq!(rows, ["1", "3"]);
            assert_eq!(rig.target.columns("t").len(), 2);
        }
    }
}

/// That time of day did not exist in New York.
fn the_servers_own_settings_change_no_value(kind: Kind) {
    let on_postgres = [
        ("TimeZone", "America/New_York"),
        ("DateStyle", "SQL,DMY"),
        ("bytea_output", "escape"),
        ("extra_float_digits", "0"),
        ("standard_conforming_strings", "off"),
        ("default_transaction_isolation", "serializable"),
    ];
    let on_mysql = [
        ("default_time_zone", "-05:00"),
        (
            "sql_mode",
            "NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,PIPES_AS_CONCAT",
        ),
        ("character_set_server", "latin1"),
        ("default_storage_engine", "MyISAM"),
        ("transaction_isolation", "SERIALIZABLE"),
    ];
    let server = Server::builder(kind.engine())
        .env("TZ", "America/New_York")
        .install();
    for (name, value) in kind.pick(&[][..], &on_postgres, &on_mysql) {
        server.set(name, value);
    }
    server.start();
    let rig = Rig::between(Host::new(), Target::on(&server));
    let fdt = "1,AA,20,U,DT=E(TIMESTAMP)\n1,AB,14,U,DT=E(DATETIME),TZ\n1,AC,8,U,DT=E(DATE)\n\
               1,AD,6,A\n1,AE,2,A,NV\n1,AF,8,G";
    rig.source.define_fdt("f", fdt, None);
    let text = "20240310023000123456 20240310023000 20240203 \\'🎵".replace(' ', "");
    let record = [text.as_bytes(), b"\\\xff", &f64::MAX.to_ne_bytes()].concat();
    rig.source.put("f", 1, record.clone());
    rig.once();
    rig.source.put("f", 2, record);
    rig.catch_up();
    let [settings, hex] = kind.pick(
        ["", ""],
        [
            "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 1",
            r#"encode("AE", 'hex')"#,
        ],
        ["SET time_zone = '+00:00'", "lower(hex(AE))"],
    );
    let select = format!(
        r#"{settings}; SELECT "AA", "AC", "AD", {hex} FROM f
           WHERE "AB" = '2024-03-10 02:30:00' AND "AF" = 1.7976931348623157e308"#
    );
    assert_eq!(
        rig.target.lines(&select),
        ["2024-03-10 02:30:00.123456|2024-02-03|\\'🎵|5cff"; 2]
    );
    match kind {
        Kind::Mysql => {
            let engines = "SELECT DISTINCT engine FROM information_schema.tables WHERE table_schema = database()";
            assert_eq!(rig.target.lines(engines), ["InnoDB"]);
        }
        _ => assert_eq!(
            rig.target.column_type("f", "AB"),
            "timestamp with time zone"
        ),
    }
}
