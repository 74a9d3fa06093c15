//! Mappings, user exits and partitions, as a configuration gives them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::from_postgres::{Kind, Pair};
use crate::support::controller::consumer;
use crate::support::{COPY, Controller, ONE_REQUEST, Process, Scratch};
use crate::support::{assert_mentions, compiled_from, eventually, linked, program};

const SHARED: [&str; 2] = ["-shared", "-fPIC"];

static MASK: LazyLock<PathBuf> = LazyLock::new(|| {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/mask.c");
    compiled_from("mask.so", &[example], &SHARED)
});

fn exit(library: &Path, argument: &str) -> String {
    format!("exit = {{ library = {library:?}, argument = {argument:?} }}\n")
}

#[track_caller]
fn await_rows(scratch: &Scratch, sql: &str, wanted: &str) {
    eventually(|| {
        let found = Process::run(&mut scratch.plain_shell(COPY), &format!("{sql};")).stdout;
        let found = found.trim().replace('\n', " ");
        (found == wanted).then_some(()).ok_or(found)
    });
}

#[test]
fn validate_shows_the_line_of_a_faulty_mapping_or_exit() {
    let scratch = Scratch::captured("CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT, b TEXT)");
    let newer = compiled_from(
        "newer.so",
        &[program("juggler.c")],
        &[SHARED[0], SHARED[1], "-DABI=2"],
    );
    let table = |setting: &str| format!("[requests.all.table.t]\n{setting}");
    for (lines, cause) in [
        (table("where = \"a >\""), "not valid SQL"),
        (table("where = \"a + 1 > 2\""), "no arithmetic for text"),
        (table("where = \"a\""), "takes a condition"),
        (table("exclude = [\"c\"]"), "no column \"c\""),
        (table("exclude = [\"id\"]"), "in the key"),
        (table("rename = { a = \"B\" }"), "two columns"),
        (table("types = { a = \"jsonb\" }"), "not supported"),
        (
            table("types = { id = \"date\" }"),
            "cannot be stored as a date",
        ),
        (table("computed = { c = \"nope\" }"), "no column \"nope\""),
        (table("computed = { c = \"1 / 0\" }"), "in every row"),
        (table("target = \"sales.\""), "is empty"),
        (
            r#"table.t = { strategy = "cdc", rename = { a = "_user" } }"#.into(),
            "of its own",
        ),
        ("[requests.all.table.typo]".into(), "no such table"),
        (exit(Path::new("missing.so"), ""), "No such file"),
        (exit(&newer, ""), "ABI version 2"),
        (exit(&MASK, "card"), "must be TABLE.COLUMN"),
    ] {
        let text = format!("{ONE_REQUEST}{lines}");
        scratch.configure(&text);
        let place = format!("tapline.toml:{}:", text.trim_end().lines().count());
        scratch.tapline("validate").refused(&[cause, &place]);
    }
}

#[test]
fn an_exit_drops_multiplies_and_stops_and_hears_of_transactions() {
    let scratch = Scratch::captured(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, word TEXT, n INT);
         INSERT INTO t VALUES (1, 'keep', 0), (2, 'drop', 0), (3, 'twice', 0)",
    );
    let juggler = compiled_from("juggler.so", &[program("juggler.c")], &SHARED);
    let mut controller = Controller::start(
        &scratch,
        &(ONE_REQUEST.to_owned() + &exit(&juggler, "obstacle")),
    );
    let rows = "SELECT id, n FROM t";
    await_rows(&scratch, rows, "-3|0 1|0 3|0");
    scratch.write("BEGIN; UPDATE t SET n = 1; INSERT INTO t VALUES (4, 'twice', 0); COMMIT; DELETE FROM t WHERE id IN (2, 3)");
    await_rows(&scratch, rows, "-4|0 1|1 4|0");
    assert_mentions(
        &std::fs::read_to_string(scratch.path("calls")).unwrap(),
        &["(uuui)(dd)"],
    );
    // Three scanned rows, six changes and four boundaries.
    controller.wait_until(|status| {
        consumer(status, "shop", "copy")
            .to_string()
            .contains("\"exit_calls\":13")
    });

    scratch.plain_sql(COPY, "PRAGMA busy_timeout = 60000; DELETE FROM t WHERE id = -4; INSERT INTO t VALUES (9, 'drop', 0)");
    assert_mentions(
        &scratch.tapline("verify").exited(1).stdout,
        &["1 missing, 1 extra", "id = -4"],
    );
    scratch.tapline("verify --repair").succeeded();

    std::fs::write(scratch.path("obstacle"), "").unwrap();
    scratch.write("INSERT INTO t VALUES (5, 'keep', 0), (6, 'stop', 0)");
    controller.wait_until(|status| {
        status
            .to_string()
            .contains("(id = 6): there is an obstacle")
    });
    await_rows(&scratch, rows, "-4|0 1|1 4|0");
    controller.stop();
    std::fs::remove_file(scratch.path("obstacle")).unwrap();
    let controller = Controller::run(&scratch, &mut scratch.tapline_command("run"));
    await_rows(&scratch, rows, "-4|0 1|1 4|0 5|0 6|0");
    controller.stop();
}

#[test]
fn an_exit_sees_a_change_once_for_its_mirror_and_once_for_its_change_table() {
    let scratch = Scratch::captured("CREATE TABLE t (id INTEGER PRIMARY KEY, word TEXT)");
    let juggler = compiled_from("juggler.so", &[program("juggler.c")], &SHARED);
    let both = "table.t = [{ strategy = \"mirror\" }, { strategy = \"cdc\" }]";
    let config = format!("{ONE_REQUEST}{}{both}", exit(&juggler, "obstacle"));
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for_request("all", "Replicating");
    await_rows(&scratch, "SELECT _operation FROM t_cdc", "reload");
    scratch.write("INSERT INTO t VALUES (1, 'keep')");
    await_rows(&scratch, "SELECT id FROM t NATURAL JOIN t_cdc", "1");
    controller.stop();
    let calls = std::fs::read_to_string(scratch.path("calls")).unwrap();
    assert_eq!(calls, "(ii)");
}

#[test]
fn a_change_table_gets_only_what_its_mapping_and_the_exit_let_through() {
    let scratch = Scratch::captured(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, card TEXT, pin TEXT);
         INSERT INTO t VALUES (1, 1, '4111-1111', 'pin')",
    );
    let mapping =
        "[requests.all.table.t]\nstrategy = \"cdc\"\nwhere = \"n > 0\"\nexclude = [\"pin\"]";
    let config = format!("{ONE_REQUEST}{}{mapping}", exit(&MASK, "t.card"));
    let mut controller = Controller::start(&scratch, &config);
    controller.wait_for_request("all", "Replicating");
    scratch.write("UPDATE t SET card = '4111-2222'; UPDATE t SET n = 0; UPDATE t SET n = 2");
    await_rows(
        &scratch,
        "SELECT n, card FROM t_cdc WHERE id = 1 ORDER BY _change",
        "1|*****1111 1|*****1111 1|*****2222 1|*****2222 2|*****2222",
    );
    controller.stop();
    let all = scratch.plain_sql(COPY, ".dump");
    assert!(!all.contains("'pin'") && !all.contains("4111-"), "{all}");
}

#[test]
fn the_partitions_of_a_c_host_are_one_table_under_their_primary() {
    let scratch = Scratch::new();
    let host = linked("partitions", program("partitions.c"));
    let mut host = Process::start(&mut scratch.command(host));
    host.wait_for_output("ready");
    let config = ONE_REQUEST.replace("sqlite:shop.db", "journal:journal");
    scratch.configure(&format!("{config}tables = [\"pay2\"]"));
    scratch
        .tapline("validate")
        .refused(&["partition of \"pay\"", "all_partitions"]);

    let alone = "[requests.alone]\nsource = \"shop\"\ntargets = [\"copy\"]\nprefix = \"x_\"
        all_partitions = false\ntables = [\"pay\", \"pay2\"]";
    let mut controller =
        Controller::start(&scratch, &format!("{config}tables = [\"pay\"]\n{alone}"));
    let rows = "SELECT * FROM pay NATURAL JOIN pay_AM ORDER BY 1; SELECT AA FROM x_pay; SELECT AA FROM x_pay2";
    await_rows(&scratch, rows, "10|1|p|1|m 11|1|s|1|m p s");
    controller.process.wait_for_output("remote partition");
    for (command, wanted) in [
        ("c", "10|1|q|1|m q"),
        ("a", "10|1|q|1|m 13|1|t|1|m q"),
        ("t", "13|1|t|1|m"),
    ] {
        host.send(command);
        host.wait_for_output(&format!("done {command}"));
        await_rows(&scratch, rows, wanted);
        assert_mentions(
            &scratch.tapline("verify").succeeded().stdout,
            &["far: not captured"],
        );
    }
    assert!(
        !controller
            .status()
            .to_string()
            .contains("\"source_table\":\"pay2\"")
    );
    controller.stop();
}

#[test]
fn a_postgresql_source_is_filtered_without_before_images_or_refused() {
    let big = "repeat('x', 99999)";
    let pair = Pair::new(
        Kind::Postgres,
        &format!(
            "CREATE TABLE sale (id int PRIMARY KEY, total numeric(8,2), country char(3), at timestamptz, card varchar(20))
                PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF sale FOR VALUES FROM (0) TO (10);
             CREATE TABLE high PARTITION OF sale DEFAULT;
             INSERT INTO sale SELECT i, i * 50, 'DE', '2024-01-01 00:30+01', '4111-222' || i FROM generate_series(1, 5) i;
             CREATE TABLE doc (id int PRIMARY KEY, n int, big text);
             ALTER TABLE doc ALTER big SET STORAGE EXTERNAL;
             INSERT INTO doc VALUES (1, 0, {big})"
        ),
    );
    let scratch = &pair.scratch;
    // The source is captured from its first replication on.
    pair.try_once("--tables doc").succeeded();
    let config = ONE_REQUEST.replace("sqlite:shop.db", &pair.source.url());
    let config = config.replace("sqlite:copy.db", &pair.target_url());
    let mappings = r#"
        [requests.all.table.sale]
        where = "total >= 100 AND country IN ('DE', 'FR')"
        computed = { gross = "round(total * 1.19, 2)", year = "extract(year FROM at)" }
        [requests.all.table.doc]
        where = "n > 0""#;
    for (lines, cause) in [
        ("tables = [\"low\"]", "partition of \"sale\""),
        ("all_partitions = false", "no rows but"),
        (mappings, "REPLICA IDENTITY FULL"),
        (
            r#"table.sale = { strategy = "cdc", where = "total > 1" }"#,
            "no old rows",
        ),
        (
            r#"table.doc = { strategy = "cdc", where = "big > ''", exclude = ["big"] }"#,
            "no old rows",
        ),
    ] {
        scratch.configure(&format!("{config}{lines}"));
        scratch.tapline("validate").refused(&[cause]);
    }
    scratch.configure(&format!(
        r#"{config}table.doc = {{ strategy = "cdc", where = "id > 1" }}"#
    ));
    scratch.tapline("validate").succeeded();
    pair.write(&["ALTER TABLE doc REPLICA IDENTITY FULL"]);
    let mut controller = Controller::start(
        scratch,
        &format!("{config}{}{mappings}", exit(&MASK, "sale.card")),
    );
    controller.wait_for_request("all", "Replicating");
    pair.write(&[
        "UPDATE sale SET total = 100.01 WHERE id = 1",
        "UPDATE sale SET country = NULL WHERE id IN (2, 3)",
        "DELETE FROM sale WHERE id = 3",
        "UPDATE sale SET id = 6 WHERE id = 4",
        "UPDATE sale SET id = 15, total = 'NaN' WHERE id = 5",
        "UPDATE doc SET n = 1",
    ]);
    let rows = "SELECT id, gross, year, card FROM sale ORDER BY 1; SELECT n, length(big) FROM doc";
    let await_rows = |last: &str| {
        let wanted = [
            "1|119.01|2023|*****2221",
            "6|238.00|2023|*****2224",
            "15|NaN|2023|*****2225",
            last,
        ];
        eventually(|| match pair.target().session().try_lines(rows) {
            Ok(found) if found == wanted => Ok(()),
            found => Err(format!("{found:?}\n{}", controller.log())),
        });
    };
    await_rows("1|99999");
    assert!(!controller.log().contains("large value"));
    pair.write(&[
        "UPDATE doc SET n = 0",
        "ALTER TABLE doc REPLICA IDENTITY DEFAULT",
        "UPDATE doc SET n = 2",
    ]);
    await_rows("2|99999");
    scratch.tapline("verify").succeeded();
    assert_mentions(&controller.log(), &["large value", "REPLICA IDENTITY FULL"]);
    controller.stop();
}

#[test]
fn padding_and_infinite_dates_give_what_postgresql_gives() {
    const COMPUTED: [&str; 13] = [
        "c LIKE 'ab'",
        "c LIKE 'ab__'",
        "c = 'ab'",
        "concat(c, '!') || c || octet_length(c) || length(c)",
        "word LIKE 'a%'",
        "d::timestamp",
        "at::date",
        "at::text",
        "d + 1",
        "date_trunc('year', at::timestamp)",
        "least(d, at)",
        "d = 'infinity'",
        "d > DATE '-infinity'",
    ];
    let pair = Pair::new(
        Kind::Postgres,
        "CREATE EXTENSION citext;
         CREATE TABLE t (id int PRIMARY KEY, c char(4), word citext, d date, at timestamptz);
         INSERT INTO t VALUES (1, 'ab', 'Ab', 'infinity', '-infinity'), (2, NULL, 'b', '-infinity', 'infinity'),
             (3, 'abcd', NULL, '2024-02-29', '2024-03-01 12:00Z')",
    );
    let config = ONE_REQUEST.replace("sqlite:shop.db", &pair.source.url());
    let config = config.replace("sqlite:copy.db", &pair.target_url());
    let computed = (0..)
        .zip(COMPUTED)
        .map(|(n, it)| format!("computed.x{n} = {it:?}\n"));
    let computed = String::from_iter(computed);
    let mapping =
        "[requests.all.table.t]\nexclude = [\"c\", \"word\", \"at\"]\ntypes.d = \"timestamp\"";
    let mut controller =
        Controller::start(&pair.scratch, &format!("{config}{mapping}\n{computed}"));
    controller.wait_for_request("all", "Replicating");
    let select = |list: &str| format!("SET timezone = UTC; SELECT id, {list} FROM t ORDER BY id");
    let names = Vec::from_iter((0..COMPUTED.len()).map(|n| format!("x{n}")));
    assert_eq!(
        pair.target()
            .lines(&select(&format!("d, pg_typeof(d), {}", names.join(", ")))),
        (pair.source).lines(&select(&format!(
            "d::timestamp, 'timestamp'::regtype, {}",
            COMPUTED.join(", ")
        )))
    );
    pair.scratch.tapline("verify").succeeded();
    controller.stop();
}

#[test]
fn a_queue_is_loaded_in_numeric_order_and_a_foreign_partition_raises_an_alert() {
    let pair = Pair::new(
        Kind::Sqlite,
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE TABLE p (id int) PARTITION BY LIST (id);
         CREATE FOREIGN TABLE far PARTITION OF p FOR VALUES IN (2) SERVER nowhere;
         CREATE TABLE q (k numeric PRIMARY KEY, n int);
         INSERT INTO q SELECT * FROM unnest('{-Infinity, -1.00000000000000000002, -1.00000000000000000001,
             -1, 0.00, 0.05, 9, 10.0, 9e400, 1e401, Infinity, NaN}'::numeric[]) WITH ORDINALITY",
    );
    let config = ONE_REQUEST.replace("sqlite:shop.db", &pair.source.url());
    let request = "tables = [\"p\", \"q\"]\nallow_queue_file = true\ntable.q.queue = true";
    let mut controller = Controller::start(&pair.scratch, &format!("{config}{request}"));
    let queued = "SELECT n FROM q ORDER BY _queue_key";
    await_rows(&pair.scratch, queued, "1 2 3 4 5 6 7 8 9 10 11 12");
    controller.wait_until(|status| {
        let mut alerts = status["alerts"].as_array().unwrap().iter();
        alerts.any(|it| {
            it["severity"] == "WARNING" && it.to_string().contains(r#"far\" is not captured"#)
        })
    });
    controller.stop();
}

#[test]
fn a_comparison_that_would_silently_miss_its_rows_is_refused() {
    let (scratch, source) = (Scratch::new(), tapline_testbed::postgres_host().database());
    source.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t(id int PRIMARY KEY, m mood, f real, span interval)",
    );
    let validate = |filter: &str| {
        let config =
            crate::support::controller::ONE_REQUEST.replace("sqlite:shop.db", &source.url());
        scratch.configure(&format!(
            "{config}[requests.all.table.t]\nwhere = \"{filter}\""
        ));
        scratch.tapline("validate")
    };
    validate("m IN ('sad', 'glad') AND f <> 0.5 AND f > 0.1 AND span::text = '1 day'").succeeded();
    for (filter, cause) in [
        ("m = 'gald'", "no label 'gald'"),
        ("f IN (0.5, 0.1)", "never exactly 0.1"),
        ("span = '24 hours'", "spelt differently"),
    ] {
        let ran = validate(filter).exited(2);
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
}
