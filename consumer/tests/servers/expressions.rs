//! The evaluator agrees with PostgreSQL on generated expressions, and refuses what it cannot take.

use fastrand::Rng;
use tapline::{Column, Layout, Table};
use tapline_consumer::{Changes, Error, Mapper, Request, TableMapping, Value};

use crate::rig::{seed, sized};

/// A name, the type on both sides, and the values.
const COLUMNS: [(&str, &str, [&str; 8]); 9] = [
    (
        "i",
        "bigint",
        ["0", "1", "-1", "7", "100", "-13", "9999", "2"],
    ),
    (
        "j",
        "bigint",
        ["3", "0", "12", "-7", "100", "1", "-2", "41"],
    ),
    (
        "n",
        "numeric",
        [
            "0.00",
            "1.5",
            "-2.50",
            "100",
            "0.001",
            "12345678901234567890123456789012345678.9",
            "99.995",
            "-0.3333",
        ],
    ),
    (
        "f",
        "double precision",
        ["0.5", "2.5", "-1.25", "100", "0.1", "3", "1024", "-7.75"],
    ),
    (
        "s",
        "text",
        ["", "DE", "abc", " a b ", "a%c", "€ab日", "aXbXc", "ABC"],
    ),
    ("t", "text", ["b", "X", "", "a_", "%b%", "de", "€", "abc"]),
    ("b", "boolean", ["1", "0", "1", "0", "1", "0", "0", "1"]),
    (
        "d",
        "date",
        [
            "2024-02-29",
            "1999-12-31",
            "2021-01-03",
            "2024-03-10",
            "1970-01-01",
            "0900-06-15",
            "2024-03-11",
            "2100-02-28",
        ],
    ),
    (
        "m",
        "timestamp",
        [
            "2024-03-10 02:30:00",
            "2024-02-29 23:59:59.5",
            "1969-12-31 12:00:01.000001",
            "2024-03-10 00:00:00",
            "2000-01-01 00:00:00",
            "2021-01-03 08:15:30",
            "2024-12-30 01:02:03",
            "1999-12-31 23:59:59.999999",
        ],
    ),
];
const ROWS: usize = 16;

/// For each type, what gives it, between semicolons. `$X` stands for an expression of the type X.
/// The first list is of leaves.
const GRAMMAR: [(char, &str, &str); 7] = [
    (
        'I',
        "i;j;i;j;0;1;-3;10;CAST(NULL AS bigint)",
        "($I::bigint + $I);($I::bigint - $I * 2);($I / nullif($I, 0));($I % nullif($I, 0));(- $I);abs($I);\
      length($T);octet_length($T);strpos($T, $T);position($T IN $T);coalesce($I, $I);\
      greatest($I, $I, $I);CASE WHEN $B THEN $I ELSE $I END;CASE $I WHEN $I THEN $I WHEN 1 THEN 5 END;\
      ($D - $D);CAST(least(greatest($N, -99), 99) AS bigint);CAST($B AS integer);\
      extract(year FROM $D)::bigint;extract(week FROM $M)::bigint;extract(dow FROM $D)::bigint;\
      extract(doy FROM $M)::bigint;extract(hour FROM $M)::bigint;extract(quarter FROM $D)::bigint",
    ),
    (
        'N',
        "n;n;1.5;0.10;-2.005;100.;1e3;0.000007;CAST(i AS numeric);CAST(NULL AS numeric)",
        "($N + $N);($N - $I);($N * $N);($I * $N + $N - 1);($N / nullif($N, 0));($I / nullif($N, 0));\
      ($N / 3);($N % nullif($N, 0));(- $N);abs($N);sign($N);round($N);round($N, 2);round($N, -1);\
      trunc($N);trunc($N, 1);ceil($N);floor($N);coalesce($N, $I);least($N, $I);\
      CASE WHEN $B THEN $I ELSE $N END;CAST($N AS numeric(400, 3));extract(epoch FROM $M);\
      extract(second FROM $M)",
    ),
    (
        'F',
        "f;f;CAST(0.1 AS double precision)",
        "($F + $F);($F * $I);($F - $N);($F / 4);round($F);floor($F);abs($F);coalesce($F, $I)",
    ),
    (
        'T',
        "s;t;s;t;'a'::text;'DE'::text;''::text;'b c'::text;CAST(NULL AS text)",
        "($T || $T);($T || $I || 'x');($T || $N);lower($T);upper($T);trim($T);trim(LEADING 'a' FROM $T);\
      rtrim($T, $T);substring($T FROM $S FOR 2);substr($T, $S);left($T, $S);right($T, $S);\
      replace($T, $T, $T);concat($T, $I, $D);split_part($T, $T, 2);split_part($T, 'X', -1);\
      lpad($T, 5, $T);rpad($T, $S);nullif($T, $T);coalesce($T, 'none');CAST($N AS text);\
      CAST($M AS text);CAST($B AS text);CAST($T AS varchar(2));CASE WHEN $B THEN 'y' ELSE $T END",
    ),
    (
        'B',
        "b;b;true;false;CAST(NULL AS boolean)",
        "($B AND $B);($B OR $B AND NOT $B);(NOT $B);($B IS NOT TRUE);($B IS FALSE);($B IS UNKNOWN);\
      ($B = $B);($I < $I);($I >= $N);($N = $N);($N <> $I);($F <= $N);($F > $F);($T = $T);($T < $T);\
      ($T IS NULL);($N IS NOT NULL);($I IS DISTINCT FROM $N);($T IS NOT DISTINCT FROM $T);\
      ($I BETWEEN $I AND $N);($N NOT BETWEEN 0 AND $I);($I IN (1, 7, 100));($N IN (1.50, 100, NULL));\
      ($T NOT IN ('DE', 'abc'));($I NOT IN ($I, $I, 0));($T LIKE $T);($T LIKE 'a%c');($T NOT LIKE '_a%');\
      ($T ILIKE '%B_');($T LIKE 'a!%%' ESCAPE '!');starts_with($T, $T);($D < $M);($D >= '2024-03-10');\
      ($M > '2024-03-10 02:29:59.9');($I + 1 > $I OR $T || 'a' = $T AND $N IS NULL)",
    ),
    (
        'D',
        "d;d;DATE '2024-03-01'",
        "($D + $S);($D - 400);CAST($M AS date);coalesce($D, '2000-01-01');greatest($D, $D)",
    ),
    (
        'M',
        "m;m;TIMESTAMP '2024-03-10 02:30:00'",
        "date_trunc('week', $M);date_trunc('quarter', $M);date_trunc('hour', $M);CAST($D AS timestamp);least($M, $D)",
    ),
];

fn generate(kind: char, depth: u32, random: &mut Rng) -> String {
    let Some((_, leaves, branches)) = GRAMMAR.iter().find(|rule| rule.0 == kind) else {
        return random.i8(-3..6).to_string();
    };
    let choices = if depth == 0 || random.u8(..6) == 0 {
        leaves
    } else {
        branches
    };
    let template = random.choice(Vec::from_iter(choices.split(';'))).unwrap();
    let mut parts = template.split('$');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        let inner = generate(
            char::from(part.as_bytes()[0]),
            depth.saturating_sub(1),
            random,
        );
        format!("{text}{inner}{}", &part[1..])
    })
}

fn table() -> Table {
    let column = |(id, (name, kind, _)): (u32, (&str, &str, _))| Column {
        id,
        name: name.into(),
        declared_type: kind.into(),
        key: None,
        attributes: Vec::new(),
    };
    Table {
        number: 1,
        name: "t".into(),
        layout: Layout::Typed((1..).zip(COLUMNS).map(column).collect()),
        attributes: Vec::new(),
    }
}

/// The expression's value in each row, as text.
fn evaluate(expression: &str, rows: &[Vec<Option<&str>>]) -> Result<Vec<String>, Error> {
    let mappings = vec![TableMapping {
        table: "t".into(),
        computed: vec![("result".into(), expression.into())],
        ..TableMapping::default()
    }];
    let mapper = Mapper::new(&Request {
        mappings,
        ..Request::default()
    })?;
    let (mut decoder, mut out) = (
        mapper.decoder(&table(), Default::default())?,
        Changes::default(),
    );
    for row in rows {
        let mut image = Vec::new();
        for (value, (_, kind, _)) in row.iter().zip(COLUMNS) {
            let value = value.map_or(tapline::Value::Null, |text| match kind {
                "bigint" | "boolean" => tapline::Value::Integer(text.parse().unwrap()),
                "double precision" => tapline::Value::Real(text.parse().unwrap()),
                _ => tapline::Value::Text(text.as_bytes()),
            });
            value.encode(&mut image);
        }
        decoder.insert(0, &image, &mut out)?;
    }
    let shown = |(_, _, row)| match out.get(row, COLUMNS.len()) {
        Value::Text(text) => String::from_utf8_lossy(text).into(),
        value => value.to_string(),
    };
    Ok(out.iter().map(shown).collect())
}

#[test]
fn generated_expressions_give_what_postgresql_gives() {
    let mut random = Rng::with_seed(seed());
    let mut row = || {
        COLUMNS
            .map(|(.., values)| values.get(random.usize(..10)).copied())
            .to_vec()
    };
    let rows = Vec::from_iter((0..ROWS).map(|_| row()));
    let database = tapline_testbed::postgres().database();
    let mut session = database.session();
    let columns = COLUMNS
        .map(|(name, kind, _)| format!("{name} {}", kind.replace("text", "text COLLATE \"C\"")));
    session.execute(&format!(
        "CREATE TABLE t (id serial, {})",
        columns.join(", ")
    ));
    for row in &rows {
        let values = row
            .iter()
            .map(|it| it.map_or("NULL".into(), |it| format!("'{it}'")));
        session.execute(&format!(
            "INSERT INTO t VALUES (DEFAULT, {})",
            Vec::from_iter(values).join(", ")
        ));
    }
    let (count, mut compared) = (sized(1500, 300_000), 0);
    for _ in 0..count {
        let kind = char::from(random.choice(*b"INNFTBBBDM").unwrap());
        let text = format!(
            "CAST({} AS text)",
            generate(kind, random.u32(1..5), &mut random)
        );
        // Literals would otherwise sort as the database does.
        let theirs = text
            .replace("'::text", "'::text COLLATE \"C\"")
            .replace("AS text)", "AS text) COLLATE \"C\"");
        // Its integers of 32 bits overflow sooner, and it evaluates some operands that we skip.
        let Ok(wanted) = session.try_lines(&format!("SELECT {theirs} FROM t ORDER BY id")) else {
            continue;
        };
        let found = evaluate(&text, &rows).map_err(|error| error.to_string());
        assert_eq!(found, Ok(wanted), "{text} in {rows:?}");
        compared += 1;
    }
    assert!(compared > count * 95 / 100, "only {compared} were compared");
}

#[test]
fn a_faulty_expression_is_refused_with_its_cause_and_a_long_one_is_taken() {
    let rows = [COLUMNS.map(|(.., values)| Some(values[1])).to_vec()];
    let nested =
        |open: &str, close: &str, depth| format!("{}i{}", open.repeat(depth), close.repeat(depth));
    let chain = |link: &str, length| format!("i{}", link.repeat(length));
    for (text, cause) in [
        ("i >".into(), "not valid SQL"),
        ("i; DROP TABLE t".into(), "expected its end"),
        ("nope = 1".into(), "no column \"nope\""),
        ("s = \"DE\"".into(), "single quotes"),
        ("i = s".into(), "an integer cannot be compared with text"),
        ("i AND b".into(), "AND takes a condition"),
        ("d > '2024-02-30'".into(), "cannot be taken as a date"),
        ("lower(i)".into(), "lower takes text"),
        ("left(s)".into(), "takes 2 arguments"),
        ("sum(i)".into(), "no function sum"),
        ("m > now()".into(), "same result"),
        ("i IN (SELECT 1)".into(), "`SELECT` is not supported"),
        ("i / j".into(), "divides by zero"),
        ("9223372036854775807 + i".into(), "out of range"),
        ("1e999999999".into(), "not supported"),
        (nested("(", ")", 65), "nested more than 64"),
        (nested("abs(", ")", 15_000), "nested more than 64"),
        (nested("CAST(", " AS", 60), "not valid SQL"),
        (chain("::int", 19_000), "nested more than 64"),
        (chain("=1", 49_000), "nested more than 64"),
        (chain("+1", 49_000) + " SIMILAR TO s", "not supported"),
        (chain("+1", 50_000), "longer than 100000 bytes"),
    ] {
        let error = evaluate(&text, &rows).unwrap_err().to_string();
        assert!(error.contains(cause), "{text:.50}: {error:.300}");
    }
    for (text, value) in [
        (nested("(", ")", 64), "1"),
        (nested("abs(", ")", 64), "1"),
        (chain("+1", 49_000), "49001"),
        (chain(" > 0 AND i", 9_000) + " IN (1)", "1"),
        ("m::timestamptz = '2024-03-01 01:59:59.5+02'".into(), "1"),
        (r"'\x6162'::bytea = 'ab'".into(), "1"),
    ] {
        assert_eq!(evaluate(&text, &rows).unwrap(), [value], "{text:.50}");
    }
}
