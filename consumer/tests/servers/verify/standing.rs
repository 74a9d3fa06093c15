//! Targets that do not simply stand at a position, and things that happen during a comparison.

use std::time::Duration;

use tapline_testbed::{Fault, Trigger};

use super::*;
use crate::image;
use crate::rig::{Kind, numbers};

crate::on_every_target!(
    a_copy_without_a_position_is_compared_but_not_mended,
    a_table_that_is_altered_meanwhile_is_compared_again,
    typed_values_are_compared_as_the_target_stores_them,
    a_repair_spares_other_rows_and_the_users_own_columns,
    a_table_that_is_emptied_meanwhile_raises_no_alarm,
    child_rows_are_named_and_mended,
    a_repair_passes_unique_values_among_rows,
);
crate::on_both_servers!(
    a_value_that_the_column_cannot_hold_is_a_difference,
    twins_in_a_table_without_its_rowid_are_counted,
    values_that_only_the_target_can_hold_are_differences,
    a_target_that_is_cut_off_is_read_again_and_mended_once,
);

const ITEMS: &str = "CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO item VALUES (1, 'anvil'), (2, 'bellows')";

/// More than a chunk of a scan.
fn many_items() -> String {
    let numbers = numbers(2500);
    format!("{ITEMS}; INSERT INTO item SELECT i + 2, 'x' FROM {numbers}")
}

fn a_copy_without_a_position_is_compared_but_not_mended(kind: Kind) {
    let rig = Rig::new(kind, ITEMS);
    rig.target.execute(ITEMS);
    let report = check(&rig, &comparing());
    assert_proved(&report);
    assert_eq!(report.tables[0].position, None);
    rig.target
        .execute("UPDATE item SET name = 'mine' WHERE id = 2");
    let report = check(&rig, &repairing());
    assert_eq!(named(&report), lines(["item: different id = 2: name"]));
    assert!(!report.equal && report.tables[0].repaired == 0);
    assert_eq!(
        rig.target.lines("SELECT name FROM item WHERE id = 2"),
        ["mine"]
    );
    assert_eq!(rig.target.tables(), ["item"]);
}

fn a_value_that_the_column_cannot_hold_is_a_difference(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, price NUMERIC, name TEXT);
         INSERT INTO t VALUES (1, 1.25, 'a'), (2, 1.254, 'b'), (3, 1.25, 'long')",
    );
    rig.target.execute(
        "CREATE TABLE t(id integer PRIMARY KEY, price numeric(5, 2), name varchar(2));
         INSERT INTO t VALUES (1, 1.25, 'a'), (2, 1.25, 'b'), (3, 1.25, 'lo')",
    );
    let expected = lines(["t: different id = 2: price", "t: different id = 3: name"]);
    assert_eq!(named(&check(&rig, &comparing())), expected);
}

fn twins_in_a_table_without_its_rowid_are_counted(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(n INTEGER, v TEXT);
         INSERT INTO t VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'a'), (2, 'a')",
    );
    rig.target.execute("CREATE TABLE t(n bigint, v text)");
    rig.once();
    assert_proved(&check(&rig, &comparing()));
    rig.target
        .execute("DELETE FROM t WHERE n = 1; INSERT INTO t VALUES (1, NULL), (2, 'a'), (2, 'A')");
    rig.source
        .commit("UPDATE t SET v = 'b' WHERE rowid IN (1, 4)");
    let table = check(&rig, &repairing()).tables.remove(0);
    assert_eq!((table.missing, table.extra, table.repaired), (2, 2, 4));
    assert_eq!(table.verdict, Verdict::Behind);
    rig.catch_up();
    rig.assert_equal(&["t"]);
}

fn values_that_only_the_target_can_hold_are_differences(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, day DATE, at DATETIME, price NUMERIC);
         INSERT INTO t VALUES (1, '2024-02-29', '2024-03-10 02:30:00', 0.5)",
    );
    rig.once();
    rig.target.execute(kind.pick(
        "",
        "UPDATE t SET day = 'infinity', at = '40000-01-01', price = 'NaN'",
        "SET sql_mode = ''; UPDATE t SET day = '0000-00-00', at = '2024-00-00', price = 1e7",
    ));
    let report = check(&rig, &repairing());
    assert_eq!(
        named(&report),
        lines(["t: different id = 1: day, at, price"])
    );
    assert!(report.equal, "{report:#?}");
}

fn a_target_that_is_cut_off_is_read_again_and_mended_once(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        "CREATE TABLE t(n INTEGER); INSERT INTO t VALUES (1), (1), (2)",
    );
    rig.target.execute("CREATE TABLE t(n bigint)");
    let proxy = rig.proxy();
    rig.once();
    let lose_commit = || proxy.trap(Trigger::Text("COMMIT"), Fault::LoseReply);
    let faults: [&dyn Fn(); 2] = [&|| proxy.cut(), &lose_commit];
    for fault in faults {
        rig.target.execute("DELETE FROM t WHERE n = 1");
        let (url, mut scans) = (rig.target.database().url_through(&proxy), 0);
        let report = try_check(&rig.source.url(), &url, &repairing(), |_| {
            scans += 1;
            if scans == 2 {
                fault();
            }
        });
        assert!(report.unwrap().equal);
        rig.assert_equal(&["t"]);
    }
    assert!(proxy.has_sprung());
}

fn typed_values_are_compared_as_the_target_stores_them(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(day DATE, price NUMERIC(10,2), at DATETIME, ratio REAL, is_new BOOLEAN,
             data BLOB, other, PRIMARY KEY (day, price)) WITHOUT ROWID;
         INSERT INTO t VALUES ('2024-02-29', 0.1, '2024-03-10 02:30:00', 0.1, 1, x'00ff', 7),
             ('1999-12-31', 12, '2001-01-01 00:00:00', 1e300, 0, x'', 'seven'),
             ('2000-01-01', -0.05, NULL, NULL, NULL, NULL, NULL)",
    );
    rig.once();
    assert_proved(&check(&rig, &comparing()));
    let before = rig
        .target
        .lines("SELECT day, price, at, ratio, other FROM t ORDER BY 1");
    rig.target.execute(
        "UPDATE t SET day = '2024-03-01' WHERE day = '2024-02-29';
         UPDATE t SET at = '2001-01-01 00:00:01' WHERE day = '1999-12-31'",
    );
    let report = check(&rig, &repairing());
    let table = &report.tables[0];
    assert_eq!((table.missing, table.extra, table.different), (1, 1, 1));
    assert!(report.equal, "{report:#?}");
    let after = rig
        .target
        .lines("SELECT day, price, at, ratio, other FROM t ORDER BY 1");
    assert_eq!(after, before);
}

fn a_repair_spares_other_rows_and_the_users_own_columns(kind: Kind) {
    let rig = Rig::new(kind, ITEMS);
    rig.once();
    rig.target.execute(
        "ALTER TABLE item ADD COLUMN mine integer; UPDATE item SET mine = id;
         UPDATE item SET name = 'x' WHERE id = 2",
    );
    let report = check(&rig, &repairing());
    assert!(
        report.equal && report.tables[0].repaired == 1,
        "{report:#?}"
    );
    let rows = rig
        .target
        .lines("SELECT id, name, mine FROM item ORDER BY id");
    assert_eq!(rows, ["1|anvil|1", "2|bellows|2"]);
}

fn a_repair_passes_unique_values_among_rows(kind: Kind) {
    let rig = Rig::new(
        kind,
        "CREATE TABLE t(id INTEGER PRIMARY KEY, p INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
    );
    (rig.target).execute(
        "CREATE TABLE t(id integer PRIMARY KEY, p integer UNIQUE, mine integer DEFAULT 0)",
    );
    rig.once();
    (rig.target).execute("DELETE FROM t; INSERT INTO t VALUES (1, 2, 7), (2, 1, 8), (4, 3, 9)");
    let report = check(&rig, &repairing());
    assert!(report.equal, "{report:#?}");
    let rows = rig.target.lines("SELECT * FROM t ORDER BY id");
    assert_eq!(rows, ["1|1|7", "2|2|8", "3|3|0", "4|4|9"]);
}

fn a_table_that_is_altered_meanwhile_is_compared_again(kind: Kind) {
    let rig = Rig::new(kind, &many_items());
    let running = rig.follow();
    let mut change = Some("ALTER TABLE item ADD COLUMN size INTEGER DEFAULT 3");
    assert_proved(&check_with(&rig, &comparing(), |_| {
        change.take().inspect(|sql| rig.source.migrate(sql));
    }));
    assert_eq!(
        rig.target.lines("SELECT size FROM item WHERE id = 1"),
        ["3"]
    );

    running.stop();
    rig.source.migrate("ALTER TABLE item DROP COLUMN size");
    assert_eq!(verdicts(&check(&rig, &repairing())), [Verdict::Unproved]);
}

fn a_table_that_is_emptied_meanwhile_raises_no_alarm(kind: Kind) {
    let rig = Rig::with_host(kind);
    rig.source.filled("t", 50);
    let running = rig.follow();
    let empty = |id: i64| {
        let emptied = rig.source.begin().truncate("t");
        emptied.put("t", id as u64, image![id, "new"]).commit();
    };
    // It is emptied after the second pass has scanned it, and before that looks at the target.
    rig.target.execute("UPDATE t SET v = 'x'");
    let mut scans = 0;
    assert_proved(&check_with(&rig, &comparing(), |_| {
        scans += 1;
        if scans == 2 {
            empty(7);
        }
    }));

    running.stop();
    empty(8);
    assert_eq!(verdicts(&check(&rig, &comparing())), [Verdict::Unproved]);
}

fn child_rows_are_named_and_mended(kind: Kind) {
    let rig = Rig::with_host(kind);
    (rig.source).define_fdt("staff", "1,AA,2,A\n1,AB,3,A,MU", None);
    rig.source.put("staff", 1, b"Ad\x02ENGFRE".to_vec());
    rig.source.put("staff", 2, b"Bo\x01GER".to_vec());
    rig.once();
    rig.target.execute(
        r#"DELETE FROM "staff_AB" WHERE isn = 2; DELETE FROM staff WHERE isn = 2;
           UPDATE "staff_AB" SET occurrence = 3 WHERE occurrence = 2"#,
    );
    rig.source.put("staff", 1, b"Ad\x01ENG".to_vec());
    let report = check(&rig, &repairing());
    let expected = lines([
        "staff: missing isn = 2",
        "staff_AB: missing isn = 2, occurrence = 1",
        "staff_AB: missing isn = 1, occurrence = 2",
        "staff_AB: extra isn = 1, occurrence = 3",
    ]);
    assert_eq!(named(&report), expected);
    assert_eq!(verdicts(&report), [Verdict::Behind; 2]);
    rig.catch_up();
    assert_proved(&check(&rig, &comparing()));
    let languages = rig
        .target
        .lines(r#"SELECT "AB" FROM "staff_AB" ORDER BY isn"#);
    assert_eq!(languages, ["ENG", "GER"]);
}

#[test]
fn a_table_that_is_being_reloaded_is_unproved_until_that_is_done() {
    let rig = Rig::with_host(Kind::Postgres);
    rig.source.filled("other", 1);
    rig.source.filled("t", 10);
    let mut running = rig.follow();
    rig.source.stall("t");
    rig.source.rewrite("t", 10, "new");
    rig.source.put("other", 2, image![2, "later"]);
    rig.wait_until_equal(&mut running, &["other"]);
    let impatient = Options {
        wait: Duration::ZERO,
        ..repairing()
    };
    let report = check(&rig, &impatient);
    assert_eq!(verdicts(&report), [Verdict::Equal, Verdict::Unproved]);
    assert_eq!(rig.target.lines("SELECT DISTINCT v FROM t"), ["old"]);
    assert_proved(&check_with(&rig, &comparing(), |_| {
        rig.source.release_scans();
    }));
    running.stop();
}

#[test]
fn one_backlog_takes_each_table_back_to_the_targets_position() {
    let each = |sql: &str| {
        ["a", "b", "c", "d"]
            .map(|name| sql.replace('#', name))
            .join(";")
    };
    let create = "CREATE TABLE #(id INTEGER PRIMARY KEY, v); INSERT INTO # VALUES (1, '#'), (2, 2)";
    let rig = Rig::new(Kind::Sqlite, &each(create));
    rig.once();
    rig.source.commit(&each("DELETE FROM # WHERE id = 2"));
    for _ in 0..3 {
        (rig.source).commit(&each("UPDATE # SET v = randomblob(30000)"));
    }
    rig.source
        .migrate("ALTER TABLE d ADD COLUMN w; UPDATE d SET w = 1; ALTER TABLE d DROP COLUMN w");
    rig.target.execute("UPDATE c SET v = 'b' WHERE id = 1");
    let report = check(&rig, &comparing());
    use Verdict::*;
    assert_eq!(verdicts(&report), [Behind, Behind, Different, Unproved]);
    assert_eq!(named(&report), lines(["c: different id = 1: v"]));
    assert!(report.tables[..3].iter().all(|table| table.pending == 4));
}

#[test]
fn a_table_that_a_running_consumer_leaves_out_is_unproved() {
    let mut rig = Rig::new(Kind::Sqlite, &format!("{ITEMS}; CREATE TABLE other(x)"));
    rig.once();
    rig.options.select(&["other"]);
    let running = rig.follow();
    let impatient = Options {
        wait: Duration::ZERO,
        ..comparing()
    };
    let report = check(&rig, &impatient);
    assert_eq!(verdicts(&report), [Verdict::Unproved, Verdict::Equal]);
    running.stop();
}

#[test]
fn a_table_that_a_consumer_brings_up_to_date_meanwhile_is_compared_again() {
    let rig = Rig::new(Kind::Sqlite, ITEMS);
    rig.once();
    rig.source.commit("UPDATE item SET name = 'chisel'");
    let mut running = None;
    assert_proved(&check_with(&rig, &comparing(), |_| {
        running.get_or_insert_with(|| rig.follow());
    }));
    running.unwrap().stop();
}

#[test]
fn a_record_that_does_not_fit_leaves_only_its_table_unproved() {
    let rig = Rig::with_host(Kind::Sqlite);
    rig.source.filled("a", 2);
    rig.source.filled("b", 2);
    rig.once();
    rig.source.put("a", 3, image![3]);
    let report = check(&rig, &comparing());
    assert_eq!(verdicts(&report), [Verdict::Unproved, Verdict::Equal]);
}

#[test]
fn the_journal_is_not_pruned_of_what_a_comparison_needs() {
    let rig = Rig::new(Kind::Sqlite, &many_items());
    rig.once();
    let source = rig.source.url().inspect().unwrap();
    let go_on = || {
        let bulk = "UPDATE item SET name = hex(randomblob(100000)) WHERE id = 1";
        (0..20).for_each(|_| rig.source.commit(bulk));
        rig.catch_up();
        source.journal().is_pruned().unwrap()
    };
    let mut was_pruned = None;
    assert_proved(&check_with(&rig, &comparing(), |_| {
        was_pruned.get_or_insert_with(go_on);
    }));
    assert_eq!((was_pruned, go_on()), (Some(false), true));
}

#[test]
fn a_stop_ends_a_comparison_and_mends_nothing() {
    let rig = Rig::new(Kind::Sqlite, ITEMS);
    rig.once();
    rig.target.execute("DELETE FROM item");
    let (target, stop, mut scans) = (rig.target.url().parse().unwrap(), Stop::default(), 0);
    let ended = verify(
        &rig.source.url(),
        &target,
        &repairing(),
        &stop,
        &mut |_, _, _| {
            scans += 1;
            if scans == 2 {
                stop.request();
            }
        },
    );
    assert!(ended.is_err() && rig.target.lines("SELECT id FROM item").is_empty());
}

#[test]
fn the_last_byte_of_a_long_value_counts() {
    let rig = Rig::new(Kind::Sqlite, ITEMS);
    rig.source
        .commit("UPDATE item SET name = hex(zeroblob(50000)) || id");
    rig.once();
    assert_proved(&check(&rig, &comparing()));
    rig.target
        .execute("UPDATE item SET name = hex(zeroblob(50000)) || 1");
    let report = check(&rig, &repairing());
    assert_eq!(named(&report), lines(["item: different id = 2: name"]));
    rig.assert_equal(&["item"]);
}
