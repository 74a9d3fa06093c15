//! Every type arrives exact, by a load and by a change alike, whatever either side's settings.

use super::compare::quoted;
use super::samples::{BUILT_IN, EXTENSIONS, OTHERS, Samples, USER_TYPES, USERS_OWN};
use super::{Kind, Pair};
use crate::support::seed;

const SOURCE_SETTINGS: [&str; 7] = [
    "bytea_output = escape",
    "DateStyle = 'SQL, DMY'",
    "extra_float_digits = -5",
    "TimeZone = 'America/New_York'",
    "IntervalStyle = sql_standard",
    "standard_conforming_strings = off",
    "quote_all_identifiers = on",
];
const TARGET_SETTINGS: [&str; 5] = [
    "DateStyle = 'German, MDY'",
    "TimeZone = 'Asia/Kolkata'",
    "IntervalStyle = iso_8601",
    "xmloption = document",
    "array_nulls = off",
];

fn literal(kind: &str, text: &str) -> String {
    format!("$text${text}$text$::{kind}")
}

/// A table with a column for each type, and a row for each of its first `count` samples.
fn table(name: &str, samples: Samples, count: usize) -> String {
    let columns = samples
        .iter()
        .map(|(kind, _)| format!("{} {kind}", quoted(kind)));
    let row = |n: usize| {
        let value = |(kind, texts): &(&str, &[&str])| {
            texts
                .get(n)
                .map_or("NULL".into(), |text| literal(kind, text))
        };
        let values: Vec<_> = samples.iter().map(value).collect();
        format!("({n}, {})", values.join(", "))
    };
    format!(
        "CREATE TABLE {name}(id int PRIMARY KEY, {}); INSERT INTO {name} VALUES {};",
        columns.collect::<Vec<_>>().join(", "),
        (0..count).map(row).collect::<Vec<_>>().join(", ")
    )
}

/// A table of one row, which holds an array of each type's samples.
fn arrays(name: &str, samples: Samples) -> String {
    let column = |(kind, texts): &(&str, &[&str])| {
        let elements: Vec<_> = texts.iter().map(|text| literal(kind, text)).collect();
        format!(
            "ARRAY[{}, NULL]::{kind}[] AS {}",
            elements.join(", "),
            quoted(kind)
        )
    };
    // An array of these would have two dimensions instead.
    let samples = samples
        .iter()
        .filter(|(kind, _)| !matches!(*kind, "int2vector" | "oidvector"));
    let columns = samples.map(column).collect::<Vec<_>>().join(", ");
    format!(
        "CREATE TABLE {name} AS SELECT 0 AS id, {columns}; ALTER TABLE {name} ADD PRIMARY KEY (id);"
    )
}

fn twins_are_exact(kind: Kind) {
    let tables = [
        table("every", BUILT_IN, 11),
        table("ordinary", BUILT_IN, 1),
        table("own", USERS_OWN, 6),
        table("others", OTHERS, 4),
        arrays("every_array", BUILT_IN),
        arrays("own_array", USERS_OWN),
    ];
    let pair = Pair::new(
        kind,
        &format!("{EXTENSIONS}; {USER_TYPES}; {}", tables.concat()),
    );
    for setting in SOURCE_SETTINGS {
        let name = pair.source.name();
        pair.write(&[&format!("ALTER DATABASE {name} SET {setting}")]);
    }
    if kind == Kind::Postgres {
        let (target, name) = (pair.target(), pair.target().name());
        let settings = TARGET_SETTINGS.map(|it| format!("ALTER DATABASE {name} SET {it};"));
        target.execute(&format!("{}{EXTENSIONS}", settings.concat()));
    }
    pair.catch_up("");
    for (table, model) in [("every", "every"), ("ordinary", "every")]
        .into_iter()
        .chain(["own", "others", "every_array", "own_array"].map(|table| (table, table)))
    {
        pair.write(&[&format!(
            "CREATE TEMP TABLE twin AS TABLE {model}; UPDATE twin SET id = id + 100 + length('{table}');
            INSERT INTO {table} TABLE twin; UPDATE {table} SET id = -id WHERE id = 1"
        )]);
    }
    let events = pair.catch_up("");
    // MariaDB's columns for ordinary values must be widened for the others.
    let reloads = if kind == Kind::Mariadb {
        &["ordinary"][..]
    } else {
        &[]
    };
    assert_eq!(events.loads(), reloads);
    pair.verify();
}

#[test]
fn twins_are_exact_on_postgresql() {
    twins_are_exact(Kind::Postgres);
}

#[test]
fn twins_are_exact_on_mariadb() {
    twins_are_exact(Kind::Mariadb);
}

#[test]
fn twins_are_exact_on_sqlite() {
    twins_are_exact(Kind::Sqlite);
}

#[test]
fn the_samples_leave_out_no_built_in_type() {
    let database = tapline_testbed::postgres().database();
    let sampled = BUILT_IN.iter().map(|(kind, _)| literal("regtype", kind));
    let left_out = database.lines(&format!(
        "SELECT typname FROM pg_type WHERE typtype IN ('b', 'r', 'm') AND typarray <> 0
            AND oid <> ALL (ARRAY[{}])",
        sampled.collect::<Vec<_>>().join(", ")
    ));
    // It is what an index holds, and has no input function.
    assert_eq!(left_out, ["gtsvector"]);
}

#[test]
fn random_values_are_printed_as_the_server_prints_them() {
    let seed = seed() % 1_000_000;
    let sql = format!(
        r#"SELECT setseed({seed} / 1e6);
        CREATE FUNCTION pick(low numeric, high numeric) RETURNS bigint
            RETURN floor(low + random()::numeric * (high - low + 1));
        CREATE FUNCTION some_of(most numeric) RETURNS bigint RETURN pick(-1, 1) * pick(0, most);
        CREATE FUNCTION word() RETURNS text RETURN (
            SELECT coalesce(string_agg(substr(E'aN\\"''{{}}()[],; \n', pick(1, 15)::int, 1), ''), '')
            FROM generate_series(1, pick(0, 4)));
        CREATE TYPE pair AS (a text, b text[]);
        CREATE TABLE random AS SELECT id,
            (some_of(1e15) || 'e' || some_of(40))::numeric AS any_number,
            (some_of(1e15) || 'e' || pick(-25, 10))::numeric(38,9) AS decimal,
            ARRAY[random() * 10.0 ^ pick(-30, 1)] AS floats,
            date '2000-01-01' + pick(-2451545, 4000000)::int AS day,
            timestamp '2000-01-01' + pick(-2e17, 3e17) * interval '1 microsecond' AS moment,
            make_interval(0, some_of(30)::int, 0, some_of(2)::int, some_of(30)::int, 0,
                some_of(1e5) / 1e3) AS span,
            (SELECT string_agg(to_hex(abs(some_of(1)) * pick(1, 65535)), ':')
                FROM generate_series(id, id + 7))::inet AS address,
            ARRAY[(word(), ARRAY[word(), word()])::pair] AS nested,
            setweight(to_tsvector('simple', md5(random()::text) || ' a b a'), 'B')
                || array_to_tsvector(ARRAY['x' || word()]) AS search
        FROM generate_series(1, 1500) id"#
    );
    Pair::new(Kind::Sqlite, &sql).catch_up("");
}

#[test]
fn text_arrives_as_utf_8_from_any_encoding() {
    for (name, encoding, bytes) in [
        ("latin", "LATIN1", "e9"),
        ("unchecked", "SQL_ASCII", "c3a9"),
    ] {
        let options = format!("ENCODING {encoding} LOCALE 'C' TEMPLATE template0");
        let source = tapline_testbed::postgres_host().database_with(name, &options);
        let pair = Pair::from(source, Kind::Sqlite);
        let insert = format!(
            "INSERT INTO t SELECT e, ARRAY[e] FROM convert_from('\\x{bytes}', '{encoding}') e"
        );
        pair.write(&["CREATE TABLE t(a text, b text[])", &insert]);
        pair.catch_up("");
        pair.write(&[&insert]);
        pair.catch_up("").assert_no_load();
        assert_eq!(pair.target_lines("SELECT * FROM t"), ["é|{é}"; 2]);
    }
}

#[test]
fn a_missing_extension_is_named() {
    let pair = Pair::new(
        Kind::Postgres,
        "CREATE EXTENSION citext; CREATE TABLE t(name citext)",
    );
    pair.try_once("").refused(&["citext", "CREATE EXTENSION"]);
    pair.target().execute("CREATE EXTENSION citext");
    pair.catch_up("");
}

#[test]
fn objects_are_named_as_the_target_knows_them() {
    let pair = Pair::new(
        Kind::Postgres,
        "CREATE TABLE audit(what regclass, kinds regtype[]);
        CREATE TABLE later(id int DEFAULT 1 + 1);
        CREATE VIEW missing AS TABLE later;
        CREATE TABLE trees AS SELECT adbin FROM pg_attrdef;
        INSERT INTO audit VALUES ('later', '{later, int4}')",
    );
    pair.catch_up("");
    pair.write(&[
        "INSERT INTO trees TABLE trees",
        "INSERT INTO audit VALUES ('missing')",
    ]);
    pair.try_once("")
        .refused(&["missing", "create it on the target"]);
    pair.target().execute("CREATE VIEW missing AS TABLE later");
    pair.catch_up("").assert_no_load();
    pair.verify();
}

#[test]
fn a_range_that_is_ordered_otherwise_is_refused() {
    let range = "CREATE TYPE words AS RANGE (subtype = text";
    let source = format!("{range}, subtype_opclass = text_pattern_ops); CREATE TABLE t(w words)");
    let pair = Pair::new(Kind::Postgres, &source);
    pair.target().execute(&format!("{range})"));
    pair.try_once("")
        .refused(&["subtype_opclass = pg_catalog.text_pattern_ops"]);
}

#[test]
fn large_values_arrive_whole() {
    let insert = "INSERT INTO t SELECT n, repeat(n || 'abcdef', 200000), n, repeat('z', n * 700000)
        FROM generate_series(1, 2) n";
    let pair = Pair::new(
        Kind::Postgres,
        "CREATE TABLE t(a int, b text, c int, d text)",
    );
    for _ in 0..2 {
        pair.write(&[insert]);
        pair.catch_up("");
    }
}
