//! Every value arrives as it is, with its type, or is refused.

use tapline_consumer::{Date, Decimal, ErrorKind, Time, Value};

use crate::rig::Rig;
use crate::row;
use crate::tables::{Sql, integer_keyed, rowid_keyed, typed, with_attribute};
use crate::tables::{with_column_attribute, without_rowid};

fn awkward_values() -> Vec<Sql> {
    let numbers = row![
        i64::MIN,
        i64::MAX,
        9_007_199_254_740_993,
        2.0,
        1e-320,
        f64::INFINITY
    ];
    let others = row![
        "",
        "007",
        "1e3",
        "a\0b",
        Vec::new(),
        vec![0, 255],
        Sql::Null
    ];
    [numbers, others].concat()
}

#[test]
fn a_declared_type_converts_nothing_that_the_source_has_not() {
    let types = [
        "i INTEGER",
        "t TEXT",
        "r REAL",
        "n NUMERIC(10,2)",
        "d DATETIME",
    ];
    for rig in [Rig::with_scans(), Rig::without_scans()] {
        rig.host.commit(|db| {
            db.create(typed(
                "loose",
                &[&["id INTEGER"], &types[..]].concat(),
                &["id"],
            ));
            db.create(with_attribute(
                integer_keyed("strict", &["v ANY"]),
                "strict",
                "1",
            ));
            for (id, value) in (0..).zip(awkward_values()) {
                db.insert("loose", [row![id], vec![value.clone(); 5]].concat());
                db.insert("strict", row![id, value]);
            }
        });
        rig.once();
        rig.assert_equal();
    }
}

#[test]
fn text_that_is_not_utf8_keeps_its_bytes() {
    let rig = Rig::without_scans();
    rig.host.commit(|db| {
        db.create(typed("t", &["v"], &[]));
        let mut image = Vec::new();
        tapline::Value::Text(b"\xff\x00\xfe").encode(&mut image);
        db.writer.insert(db.definition("t"), 0, &image).unwrap();
    });
    rig.once();
    assert_eq!(
        rig.query("SELECT typeof(v), hex(v) FROM t"),
        [row!["text", "FF00FE"]]
    );
}

#[test]
fn a_value_that_the_target_would_alter_is_refused() {
    for (declared, row, fault) in [
        ("", row![1, f64::NAN], "NaN"),
        ("", row![Sql::Null, 1], "no integer"),
        ("", row!["1", 1], "no integer"),
        ("TEXT", row![1, 5], "a number text"),
        ("REAL", row![1, 9_007_199_254_740_993], "an integer a real"),
        ("INT", row![1, 2.0], "a real an integer"),
        (
            "NUMERIC",
            row![1, " 0.10000000000000000001"],
            "text a number",
        ),
    ] {
        let rig = Rig::without_scans();
        rig.execute(&format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v {declared})"
        ));
        rig.host.commit(|db| {
            db.create(typed("t", &["id INTEGER", "v"], &["id"]));
            db.insert("t", row![0, "2024-03-10"]);
        });
        rig.host.commit(|db| db.insert("t", row));
        let message = rig.fails(ErrorKind::RowRejected).to_string();
        assert!(message.contains(fault), "{message}");
        assert_eq!(rig.query("SELECT * FROM t"), [row![0, "2024-03-10"]]);
    }
}

#[test]
fn names_types_and_collations_stay_text() {
    let rig = Rig::with_scans();
    let name = "a \"b\"; DROP TABLE x; --";
    let columns = [
        "se\"lect UNIQUE",
        "é INT); DROP TABLE x; --",
        "c VARCHAR(5)",
    ];
    rig.host.commit(|db| {
        db.create(with_column_attribute(
            rowid_keyed(name, &columns),
            3,
            "collation",
            "my own",
        ));
        db.insert(name, row![1, 1, 1, "a"]);
        db.insert(name, row![2, 1, 1, "a"]);
    });
    rig.once();
    rig.host
        .commit(|db| db.update(name, &row![1, 1, 1, "a"], row![5, 2, 2, "b"]));
    rig.once();
    rig.assert_equal();
    let types = rig.query(&format!("SELECT type FROM pragma_table_info('{name}')"));
    assert_eq!(
        types,
        [
            row!["UNIQUE"],
            row!["INT); DROP TABLE x; --"],
            row!["VARCHAR(5)"]
        ]
    );
}

#[test]
fn a_key_compares_as_it_does_at_the_source() {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        let table = without_rowid("t", &["k TEXT", "v"], &["k"]);
        db.create(with_column_attribute(table, 0, "collation", "nocase"));
        db.insert("t", row!["bob", 1]);
    });
    rig.once();
    rig.host
        .commit(|db| db.update("t", &row!["bob", 1], row!["Bob", 1]));
    rig.once();
    assert_eq!(rig.query("SELECT k FROM t WHERE k = 'BOB'"), [row!["Bob"]]);
}

#[test]
fn the_widest_table_takes_every_kind_of_change() {
    for key in [&["c0"][..], &[]] {
        let rig = Rig::without_scans();
        let names: Vec<String> = (0..2000).map(|n| format!("c{n}")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut row: Vec<Sql> = (0..2000).map(Sql::Integer).collect();
        rig.host.commit(|db| {
            db.create(typed("wide", &names, key));
            db.insert("wide", row.clone());
        });
        rig.once();
        rig.host.commit(|db| {
            db.sparse = true;
            let old = row.clone();
            row[1999] = Sql::Null;
            db.update("wide", &old, row.clone());
        });
        rig.once();
        rig.assert_equal();
    }
}

#[test]
fn decimals_and_dates_are_written_out_exactly() {
    let decimal = |digits, scale| Value::Decimal(Decimal { digits, scale }).to_string();
    assert_eq!(decimal(-5, 2), "-0.05");
    assert_eq!(decimal(1200, 2), "12.00");
    assert_eq!(decimal(10_i128.pow(29) - 1, 0), "9".repeat(29));
    assert_eq!(decimal(1, 40), format!("0.{}1", "0".repeat(39)));
    let date = Date {
        year: 44,
        month: 3,
        day: 15,
    };
    let time = Time {
        hour: 2,
        minute: 30,
        second: 0,
        microsecond: 120,
    };
    assert_eq!(
        Value::Timestamp(date, time).to_string(),
        "0044-03-15 02:30:00.000120"
    );
}

#[test]
fn a_table_called_excluded_takes_its_updates() {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        db.create(integer_keyed("excluded", &["a"]));
        (1..200).for_each(|id| db.insert("excluded", row![id, 1]));
    });
    rig.once();
    (rig.host)
        .commit(|db| (1..200).for_each(|id| db.update("excluded", &row![id, 1], row![id, 2])));
    rig.once();
    rig.assert_equal();
}

#[test]
fn a_default_that_a_scan_read_otherwise_is_mended_by_the_next_update() {
    let rig = Rig::with_scans();
    rig.host.commit(|db| {
        db.create(with_column_attribute(
            integer_keyed("t", &["a", "x"]),
            2,
            "default",
            "0.0",
        ));
        db.insert("t", row![1, 1, 0.0]);
    });
    rig.once();
    rig.host.commit(|db| {
        db.rows("t")[0] = row![1, 1, 0];
        db.update("t", &row![1, 1, 0], row![1, 5, 0]);
    });
    rig.once();
    rig.assert_equal();
}
