//! Partitioned tables, which are journalled under their roots.

use crate::ddl::reloads;
use crate::source::Source;

const P: &str = "CREATE TABLE p(id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10)";

#[test]
fn rows_take_the_roots_name_and_column_order() {
    let mut source = Source::new(&format!(
        "{P}; CREATE TABLE mid PARTITION OF p FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
         CREATE TABLE odd(gone int, v text, id int NOT NULL); ALTER TABLE odd DROP gone;
         ALTER TABLE mid ATTACH PARTITION odd FOR VALUES FROM (10) TO (20)"
    ));
    assert_eq!(
        source.run("INSERT INTO p VALUES (1, 'a'); UPDATE p SET id = 11; UPDATE odd SET v = 'b'"),
        "insert p 1|a; delete p 1|~; insert p 11|a; update p 11|b"
    );
    assert_eq!(
        source.run("ALTER TABLE p ADD n int DEFAULT 3"),
        "define p(1:*id 2:v 3:n=00000003)"
    );
    assert_eq!(source.run("TRUNCATE p"), "truncate p");
    source.run("ALTER TABLE p RENAME TO q");
    assert_eq!(
        source.run("INSERT INTO odd(id) VALUES (12)"),
        "insert q 12|NULL|3"
    );
    assert_eq!(source.describe("odd").to_string(), "{}");
    let leaves = source.describe("q")["leaves"].take();
    assert_eq!(
        [&leaves[0]["sql"], &leaves[1]["sql"]],
        ["public.p0", "public.odd"]
    );
}

#[test]
fn a_default_for_old_rows_is_found_while_any_partition_holds_it() {
    let mut source = Source::new(&format!(
        "{P}; CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20)"
    ));
    source.run("INSERT INTO p VALUES (1)");
    let mut add = |column: &str, then: &str| {
        let journalled = source.run(&format!("ALTER TABLE p ADD {column}"));
        source.db.execute(then);
        journalled.rsplit_once(" 3:").unwrap().1.to_owned()
    };
    assert_eq!(add("n int DEFAULT 3", "VACUUM FULL p0"), "n=00000003)");
    assert_eq!(add("m int", "VACUUM FULL p1"), "n=00000003 4:m)");
    source.transactions();
    let renamed = source.run("ALTER TABLE p RENAME m TO k");
    assert_eq!(renamed, "define p(1:*id 2:v 3:n 4:k)");
}

#[test]
fn only_partitions_that_bring_or_take_rows_reload() {
    let mut source = Source::new(&format!(
        "{P}; CREATE TABLE filled(LIKE p); INSERT INTO filled VALUES (35)"
    ));
    let attach = |table: &str, from: u32| {
        format!("ALTER TABLE p ATTACH PARTITION {table} FOR VALUES FROM ({from}) TO ({from} + 10)")
    };
    for (sql, expected) in [
        (
            "CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)",
            "",
        ),
        (
            &format!("CREATE TABLE p2(LIKE p); {}", attach("p2", 20)),
            "",
        ),
        (&attach("filled", 30), "filled (renamed); p (partitions)"),
        (
            &format!(
                "CREATE TABLE p4(LIKE p); INSERT INTO p4 VALUES (41); {}",
                attach("p4", 40)
            ),
            "p (partitions); p4 (renamed)",
        ),
        (
            &format!(
                "CREATE TABLE _tapline_x(LIKE p); INSERT INTO _tapline_x VALUES (51); ALTER TABLE _tapline_x RENAME TO p5; {}",
                attach("p5", 50)
            ),
            "p (partitions)",
        ),
        ("TRUNCATE p1", "p (partitions)"),
        (
            "ALTER TABLE p DETACH PARTITION p4",
            "p (partitions); p4 (renamed)",
        ),
        (
            "ALTER TABLE p DETACH PARTITION filled CONCURRENTLY",
            "filled (renamed); p (partitions); p (partitions)",
        ),
        ("DROP TABLE p2", "p (partitions)"),
        ("ALTER TABLE p1 SET UNLOGGED", "p (partitions)"),
        ("ALTER TABLE p1 SET LOGGED", "p (partitions)"),
        ("ALTER TABLE p1 RENAME TO teens; ANALYZE p", ""),
    ] {
        assert_eq!(reloads(&mut source, sql), expected, "{sql}");
    }
    assert_eq!(
        source.run("UPDATE p4 SET v = 'x'").split(' ').nth(1),
        Some("p4")
    );
    assert_eq!(reloads(&mut source, "DROP TABLE p"), "p (dropped)");
}

#[test]
fn a_leafs_identity_must_hold_the_roots_key() {
    let mut source = Source::new(
        "CREATE TABLE p(id int, v text) PARTITION BY LIST (v);
         CREATE TABLE a PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN ('a');
         INSERT INTO p VALUES (1, 'a')",
    );
    assert_eq!(source.describe("p")["leaves"][0]["identity"], false);
    assert_eq!(
        source.run("UPDATE p SET id = 2"),
        "reload p (identity: ALTER TABLE public.a REPLICA IDENTITY FULL)"
    );
    source.run("ALTER TABLE a REPLICA IDENTITY FULL");
    assert_eq!(source.run("UPDATE p SET id = 3"), "update p 2|a > 3|a");
}

#[test]
fn a_foreign_partition_is_not_covered_but_its_root_is() {
    let source = Source::new(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE TABLE p(id int) PARTITION BY LIST (id);
         CREATE TABLE here PARTITION OF p FOR VALUES IN (1);
         CREATE FOREIGN TABLE there PARTITION OF p FOR VALUES IN (2) SERVER nowhere",
    );
    assert_eq!(
        source.describe("there")["uncovered"],
        "it is a foreign table"
    );
    assert_eq!(source.describe("p")["leaves"].as_array().unwrap().len(), 1);
}

#[test]
fn a_child_by_inheritance_is_a_table_of_its_own() {
    let mut source = Source::new("CREATE TABLE a(id int); CREATE TABLE b(v text) INHERITS (a)");
    assert_eq!(source.run("INSERT INTO b VALUES (1, 'x')"), "insert b 1|x");
    assert_eq!(
        reloads(&mut source, "ALTER TABLE b NO INHERIT a; TRUNCATE a"),
        ""
    );
}
