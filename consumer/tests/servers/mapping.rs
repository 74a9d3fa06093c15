//! Mappings, from SQLite and from a host's records, to every kind of target.

use tapline::Value;
use tapline_consumer::verify::{self, Report};
use tapline_consumer::{Create, ErrorKind, Mapper, Phase, Request, Stop, TableMapping};

use crate::rig::{Host, Kind, Rig, Running, Source, Target, numbers, seed, sized};
use crate::{image, on_every_target};

on_every_target!(
    mapped_tables_equal_their_queries_through_changes_repairs_and_migrations,
    tables_are_made_when_and_where_the_request_says,
);

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect()
}

fn mapping(table: &str, target: &str, filter: &str) -> TableMapping {
    let given = |text: &str| (!text.is_empty()).then(|| text.into());
    TableMapping {
        table: table.into(),
        target: given(target),
        filter: given(filter),
        ..TableMapping::default()
    }
}

fn request(mappings: Vec<TableMapping>) -> Vec<Request> {
    vec![Request {
        name: "shaped".into(),
        mappings,
        ..Request::default()
    }]
}

fn compare(rig: &Rig<impl Source>, requests: &[Request], repair: bool) -> Report {
    let options = verify::Options {
        requests: requests.to_vec(),
        repair,
        ..verify::Options::default()
    };
    let (source, target) = (rig.source.url(), rig.target.url().parse().unwrap());
    verify::verify(
        &source,
        &target,
        &options,
        &Stop::default(),
        &mut |_, _, _| {},
    )
    .unwrap()
}

/// Gives how many rows it had to repair.
#[track_caller]
fn prove(rig: &Rig<impl Source>) -> u64 {
    let report = compare(rig, &rig.options.requests, true);
    assert!(report.equal && !report.tables.is_empty(), "{report:#?}");
    report.tables.iter().map(|table| table.repaired).sum()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

fn mapped_tables_equal_their_queries_through_changes_repairs_and_migrations(kind: Kind) {
    const BIG: &str = "total >= 100 AND country IN ('de', 'FR')";
    let mut rig = Rig::new(
        kind,
        &format!(
            "CREATE TABLE sale (id INTEGER PRIMARY KEY, total NUMERIC, country TEXT COLLATE NOCASE,
                n INT, secret TEXT DEFAULT 'hush');
             CREATE INDEX by_secret ON sale (secret, n);
             INSERT INTO sale SELECT i, i * 7.5, 'DE', i, 'hush' || i FROM {};
             CREATE TABLE other (k TEXT PRIMARY KEY, v INT); INSERT INTO other VALUES ('a', 1)",
            numbers(30)
        ),
    );
    let big = TableMapping {
        exclude: vec!["SECRET".into(), "total".into()],
        rename: pairs(&[("id", "number")]),
        types: pairs(&[
            ("n", "smallint"),
            ("country", "varchar(5)"),
            ("cents", "bigint"),
        ]),
        computed: pairs(&[
            ("cents", "total * 100"),
            ("tag", "lower(country) || '-' || n"),
        ]),
        ..mapping("sale", "big", BIG)
    };
    let rest = TableMapping {
        exclude: vec!["secret".into()],
        ..mapping("sale", "rest", &format!("({BIG}) IS NOT TRUE"))
    };
    rig.options.requests = request(vec![big, rest, mapping("other", "", "v > 0")]);
    let assert_equal = |rig: &Rig| {
        let big = "SELECT id, country, n, CAST(total * 100 AS INT), lower(country) || '-' || n";
        for (ours, theirs) in [
            (
                "SELECT number, country, n, cents, tag FROM big",
                format!("{big} FROM sale WHERE {BIG}"),
            ),
            (
                "SELECT id, n FROM rest",
                format!("SELECT id, n FROM sale WHERE ({BIG}) IS NOT TRUE"),
            ),
        ] {
            assert_eq!(
                sorted(rig.target.lines(ours)),
                sorted(rig.source.lines(&theirs))
            );
        }
    };
    rig.once();
    assert_equal(&rig);
    assert_eq!(
        rig.target.columns("big"),
        ["number", "country", "n", "cents", "tag"]
    );
    assert!(
        rig.target
            .column_type("big", "n")
            .starts_with(kind.pick("integer", "smallint", "smallint"))
    );

    let mut random = fastrand::Rng::with_seed(seed());
    for _ in 0..sized(300, 30_000) {
        let [id, other] = [(); 2].map(|()| random.u8(..40));
        let total = ["NULL", "99.75", "100", "250.5"][random.usize(..4)];
        let country = ["NULL", "'DE'", "'fr'", "'US'"][random.usize(..4)];
        rig.source.execute(&match random.u8(..7) {
            0 => format!(
                "INSERT OR REPLACE INTO sale VALUES ({id}, {total}, {country}, {other}, 'hush')"
            ),
            1 => format!("UPDATE sale SET total = {total} WHERE id = {id}"),
            2 => format!("UPDATE sale SET country = {country} WHERE id = {id}"),
            3 => format!("UPDATE sale SET n = {other} WHERE id = {id}"),
            4 => format!("UPDATE sale SET secret = 'hush{other}' WHERE id = {id}"),
            5 => format!("UPDATE OR IGNORE sale SET id = {other}, total = {total} WHERE id = {id}"),
            _ => format!("DELETE FROM sale WHERE id = {id}"),
        });
    }
    (rig.source).migrate("ALTER TABLE sale ADD note TEXT DEFAULT 'new'");
    (rig.source).execute(
        "INSERT INTO sale VALUES (50, 500, 'DE', 1, 'hush', 'x'), (51, 1, 'DE', 1, 'hush', 'x')",
    );
    rig.catch_up();
    assert_equal(&rig);
    assert_eq!(prove(&rig), 0);

    // One row is missing, and one is there though the filter leaves it out.
    (rig.target).execute("UPDATE big SET number = 51 WHERE number = 50");
    let unconfigured = compare(&rig, &[], true);
    assert!(
        unconfigured
            .tables
            .iter()
            .all(|it| it.repaired == 0 && it.reason.is_some())
    );
    assert_eq!(prove(&rig), 2);
    assert_equal(&rig);

    rig.options.requests[0].mappings[2].filter = Some("v > 1".into());
    rig.options.requests[0].mappings[2].exclude = vec!["v".into()];
    assert_eq!(rig.once().tables("loading"), ["other"]);
    assert_eq!(rig.target.columns("other"), ["k"]);
    assert_eq!(rig.target.lines("SELECT k FROM other"), [""; 0]);

    (rig.source).execute("INSERT INTO sale VALUES (52, 500, 'DE', 40000, 'hush', 'x')");
    let error = rig
        .fails(&[ErrorKind::Record], &["id = 52", "\"n\""])
        .to_string();
    assert!(
        !error.contains("40000") && !error.contains("hush"),
        "{error}"
    );
    (rig.source).migrate("ALTER TABLE sale RENAME secret TO hidden");
    rig.fails(&[ErrorKind::Invalid], &["exclude", "SECRET"]);
    (rig.source).migrate("ALTER TABLE sale ADD secret TEXT");
    rig.fails(&[ErrorKind::Invalid], &["left out", "hidden"]);
    for table in rig.target.tables() {
        let all = rig.target.try_lines(&format!("SELECT * FROM \"{table}\""));
        let all = format!("{all:?} {:?}", rig.target.columns(&table));
        assert!(
            !all.contains("hush") && !all.contains("secret"),
            "{table}: {all}"
        );
    }
}

fn tables_are_made_when_and_where_the_request_says(kind: Kind) {
    let mut rig = Rig::new(
        kind,
        "CREATE TABLE a (id INTEGER PRIMARY KEY); INSERT INTO a VALUES (1);
         CREATE TABLE b (k TEXT PRIMARY KEY); CREATE TABLE c (k TEXT PRIMARY KEY)",
    );
    rig.options.requests = vec![Request {
        name: "made".into(),
        prefix: Some("x_".into()),
        create: Create::Never,
        defer_empty: true,
        ..Request::default()
    }];
    rig.fails(&[ErrorKind::Mismatch], &["x_a", "never"]);
    (rig.target).execute(
        "CREATE TABLE x_a (id bigint PRIMARY KEY, mine text); INSERT INTO x_a VALUES (7, 'mine')",
    );
    for create in [Create::Never, Create::IfMissing] {
        rig.options.requests[0].create = create;
        rig.fails(&[ErrorKind::Occupied], &["x_a"]);
    }
    assert_eq!(rig.target.lines("SELECT * FROM x_a"), ["7|mine"]);
    rig.options.requests[0].create = Create::Replace;
    let mut running = rig.follow();
    assert_eq!(rig.target.lines("SELECT * FROM x_a"), ["1"]);
    assert!(!rig.target.tables().contains(&"x_b".into()));
    assert_eq!(prove(&rig), 0);
    rig.source.execute("INSERT INTO b VALUES ('first')");
    running.wait_until("b is there", |_| {
        rig.target.try_lines("SELECT k FROM x_b") == Ok(vec!["first".into()])
    });
    let is_shown = |running: &Running| {
        let mut tables = running.progress.tables().into_iter();
        tables.any(|it| it.source_table == "c" && it.phase == Phase::Replicating)
    };
    running.wait_until("c is shown, though it has no table yet", is_shown);
    rig.source.execute("DROP TABLE c");
    running.wait_until("c is gone", |running| !is_shown(running));
    running.stop();
    rig.catch_up();

    rig.options.requests[0].schema = Some("copy".into());
    rig.once();
    let table = kind.pick("copy_x_a", "copy.x_a", "copy_x_a");
    assert_eq!(rig.target.lines(&format!("SELECT * FROM {table}")), ["1"]);
    assert_eq!(prove(&rig), 0);
}

#[test]
fn each_mapping_of_a_table_keeps_its_rowid_only_if_it_must() {
    let mut rig = Rig::new(
        Kind::Postgres,
        "CREATE TABLE t (k TEXT PRIMARY KEY, n INT); INSERT INTO t VALUES (NULL, 0), ('a', 1)",
    );
    rig.options.requests = request(vec![
        mapping("t", "few", "n > 0"),
        mapping("t", "every", ""),
    ]);
    rig.once();
    assert_eq!(rig.target.columns("few"), ["k", "n"]);
    assert_eq!(rig.target.columns("every"), ["rowid", "k", "n"]);
    rig.source.execute("UPDATE t SET n = 2 WHERE k = 'a'");
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT * FROM few"), ["a|2"]);
    assert_eq!(prove(&rig), 0);
}

#[test]
fn child_rows_come_and_go_with_their_record_and_keyless_rows_by_their_values() {
    let mut rig = Rig::between(Host::new(), Target::new(Kind::Sqlite));
    (rig.source).define_fdt("p", "1,AA,1,A\n1,AM,1,A,MU\n1,AS,1,A,MU", None);
    rig.source.define("log", &["level INTEGER", "note TEXT"], 0);
    let excluding = |name: &str, mapping| TableMapping {
        exclude: vec![name.into()],
        ..mapping
    };
    rig.options.requests = request(vec![
        excluding("AS", mapping("p", "kept", "AA <> 'n'")),
        mapping("p_AM", "", "AM <> 'x'"),
        excluding("level", mapping("log", "", "level > 0")),
    ]);
    rig.once();
    let mut random = fastrand::Rng::with_seed(seed());
    let mut records = std::collections::BTreeMap::new();
    for round in 0..6 {
        for _ in 0..40 {
            let (isn, count) = (random.u64(1..6), random.u8(..4));
            let mut record = vec![random.choice(*b"yzn").unwrap(), count];
            record.extend((0..count).map(|_| random.choice(*b"abx").unwrap()));
            record.extend(b"\x01s");
            if random.u8(..4) == 0 && records.remove(&isn).is_some() {
                rig.source
                    .begin()
                    .delete("p", isn)
                    .delete("log", isn)
                    .commit();
                continue;
            }
            records.insert(isn, record.clone());
            let log = image![random.i64(0..2), "same"];
            rig.source
                .begin()
                .put("p", isn, record)
                .put("log", isn, log)
                .commit();
        }
        rig.catch_up();
        let kept = records.iter().filter(|(_, record)| record[0] != b'n');
        let values = kept.flat_map(|(isn, record)| {
            let values = (1..).zip(&record[2..record.len() - 2]);
            let values = values.filter(|(_, value)| **value != b'x');
            values.map(move |(place, value)| format!("{isn}|{place}|{}", char::from(*value)))
        });
        let found = rig.target.lines("SELECT * FROM kept_AM ORDER BY 1, 2");
        assert_eq!(found, Vec::from_iter(values), "round {round}");
        assert_eq!(prove(&rig), 0);
    }
    assert!(!rig.target.tables().iter().any(|name| name.ends_with("_AS")));
}

#[test]
fn an_update_that_leaves_out_what_a_mapping_needs_reloads_the_table() {
    let mut rig = Rig::between(Host::new(), Target::new(Kind::Sqlite));
    (rig.source).define("d", &["id INTEGER", "n INTEGER", "big TEXT"], 1);
    rig.options.requests = request(vec![TableMapping {
        computed: pairs(&[("size", "length(big)")]),
        ..mapping("d", "", "n > 0")
    }]);
    rig.source.put("d", 1, image![1, 1, "one"]);
    rig.source.put("d", 2, image![2, 0, "three"]);
    rig.once();
    rig.source.put("d", 1, image![1, 2, Value::Unchanged]);
    rig.catch_up();
    rig.source.put("d", 2, image![2, 1, Value::Unchanged]);
    assert_eq!(rig.once().tables("loading"), ["d"]);
    assert_eq!(
        rig.target.lines("SELECT * FROM d"),
        ["1|2|one|3", "2|1|three|5"]
    );
}

#[test]
fn a_rename_at_the_source_does_not_let_a_column_out() {
    let columns = |names: [&str; 3]| {
        let column = |(id, name): (u32, &str)| tapline::Column {
            id,
            name: name.into(),
            declared_type: "TEXT".into(),
            key: (id == 1).then_some(0),
            attributes: Vec::new(),
        };
        tapline::Layout::Typed((1..).zip(names).map(column).collect())
    };
    let mut table = tapline::Table {
        number: 1,
        name: "t".into(),
        layout: columns(["id", "card", "note"]),
        attributes: Vec::new(),
    };
    let requests = request(vec![TableMapping {
        exclude: vec!["card".into()],
        ..mapping("t", "", "")
    }]);
    let mapper = Mapper::new(&requests[0]).unwrap();
    let refusal = |table: &_| {
        mapper
            .decoder(table, Default::default())
            .err()
            .map(|it| it.to_string())
    };
    assert_eq!(refusal(&table), None);
    table.layout = columns(["id", "old_card", "card"]);
    assert!(refusal(&table).unwrap().contains("old_card"));
    table.name = "u".into();
    assert!(refusal(&table).unwrap().contains("renamed that table"));
}

#[test]
fn a_row_that_leaves_its_filter_under_another_key_is_removed_though_the_target_may_lack_it() {
    let mut rig = Rig::between(Host::new(), Target::new(Kind::Sqlite));
    rig.source.define("t", &["id INTEGER", "n INTEGER"], 1);
    rig.options.requests = request(vec![mapping("t", "", "n > 0")]);
    rig.options.requests[0].kind = tapline_consumer::Kind::Changes;
    rig.once();
    rig.source.put("t", 1, image![1, 1]);
    rig.source.put("t", 2, image![2, 1]);
    (rig.source.begin().keys_only())
        .put("t", 1, image![9, 0])
        .commit();
    rig.catch_up();
    assert_eq!(rig.target.lines("SELECT id FROM t"), ["2"]);
}
