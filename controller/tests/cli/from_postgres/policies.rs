//! Change tables, queues and collisions, with PostgreSQL's own types and before images.

use super::{Kind, Pair};
use crate::support::{Controller, eventually};

const TABLES: &str = "
    CREATE SCHEMA sales; CREATE TYPE mood AS ENUM ('calm', 'glad');
    CREATE TABLE sales.t (id uuid, n numeric, moods mood[], big text, PRIMARY KEY (id, n));
    ALTER TABLE sales.t ALTER big SET STORAGE EXTERNAL;
    INSERT INTO sales.t VALUES (md5('1')::uuid, 1.50, '{calm}', repeat('x', 9000));
    CREATE TABLE q (id integer PRIMARY KEY, job jsonb);
    INSERT INTO q VALUES (2, '[2]'), (1, '[1]')";

const REQUEST: &str = r#"
[requests.all]
source = "s"
targets = ["t"]
allow_queue_file = true
on_collision = "source-wins"
table.q = { queue = true }
table."sales.t" = [{ strategy = "mirror" }, { strategy = "cdc" }]
"#;

#[test]
fn values_pass_exactly_into_change_tables_queues_and_what_is_overridden() {
    let pair = Pair::new(Kind::Postgres, TABLES);
    let (source, target) = (pair.source.url(), pair.target_url());
    let config = format!("sources.s.url = {source:?}\ntargets.t.url = {target:?}\n{REQUEST}");
    let mut controller = Controller::start(&pair.scratch, &config);
    controller.wait_for_request("all", "Replicating");
    let shows = |sql: &str, expected: &[&str]| {
        eventually(|| match pair.target().session().try_lines(sql) {
            Ok(lines) if lines == expected => Ok(()),
            other => Err(format!("{other:?}\n{}", controller.log())),
        });
    };
    let history = "SELECT _operation, n, moods, length(big), _unknown FROM sales.t_cdc ORDER BY _change OFFSET 1";
    shows(history, &["load|1.50|{calm}|9000|NULL"]);
    (pair.target())
        .execute("INSERT INTO sales.t VALUES (md5('2')::uuid, 2, '{glad,calm}', 'theirs')");
    pair.write(&[
        "UPDATE sales.t SET moods = '{glad}'",
        "INSERT INTO sales.t SELECT md5(i::text)::uuid, i, NULL, 'ours' FROM generate_series(2, 3) i",
        "DELETE FROM sales.t WHERE n = 3",
        "DELETE FROM q WHERE id = 1; INSERT INTO q VALUES (1, '[3]')",
    ]);
    let expected = [
        "load|1.50|{calm}|9000|NULL",
        r#"update|1.50|{glad}|NULL|["big"]"#,
        "insert|2|NULL|4|NULL",
        "insert|3|NULL|4|NULL",
        r#"delete|3|NULL|NULL|["moods","big"]"#,
    ];
    shows(history, &expected);
    pair.scratch.tapline("reload all").succeeded();
    shows(
        "SELECT count(*) FROM sales.t_cdc WHERE _operation = 'load'",
        &["3"],
    );
    controller.wait_for_request("all", "Replicating");
    let queued = pair
        .target()
        .lines("SELECT _queue_key, job FROM q ORDER BY 1");
    assert_eq!(queued, ["2|[2]", "3|[3]"]);

    pair.scratch.tapline("aside apply --all").succeeded();
    let restored = pair
        .target()
        .lines("SELECT moods, big FROM sales.t WHERE n = 2");
    assert_eq!(restored, ["{glad,calm}|theirs"]);
    controller.stop();
}

#[test]
fn a_name_that_fits_two_tables_is_refused_until_it_is_quoted() {
    let pair = Pair::new(
        Kind::Postgres,
        r#"CREATE TABLE users (id int PRIMARY KEY, card text); INSERT INTO users VALUES (1, 'a');
           CREATE TABLE "Users" (LIKE users INCLUDING ALL); INSERT INTO "Users" VALUES (2, 'b')"#,
    );
    let words = ["may mean", "\"Users\"", "double quotes"];
    pair.try_once("--tables users").refused(&words);
    pair.try_once("--tables '\"Users\"'").succeeded();
    assert!(pair.target().session().try_lines("TABLE users").is_err());

    let (source, target) = (pair.source.url(), pair.target_url());
    let config = |table: &str| {
        format!(
            "sources.s.url = {source:?}\ntargets.t.url = {target:?}
             requests.all = {{ source = 's', targets = ['t'], table.{table}.exclude = ['card'] }}"
        )
    };
    std::fs::write(pair.scratch.path("tapline.toml"), config("users")).unwrap();
    pair.scratch.tapline("validate").refused(&words);
    let mut controller = Controller::start(&pair.scratch, &config("'\"users\"'"));
    controller.wait_for_request("all", "Replicating");
    let rows = |table| pair.target().session().lines(&format!("TABLE {table}"));
    assert_eq!([rows("users"), rows("\"Users\"")], [["1"], ["2|b"]]);
}
