//! Change events in files and pipes, and the library's examples.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tapline_consumer::{ChangeEvent, Error, ErrorKind, Follower, Operation, SourceUrl};
use tapline_testbed::Broker;

use crate::from_postgres::{Kind, Pair};
use crate::relaying::relay;
use crate::support::{Controller, Process, SHOP, Scratch, eventually, library};

const FILE: &str = "events.jsonl";
const ONCE: &str = "replicate sqlite:shop.db jsonl:events.jsonl --once";

fn events(scratch: &Scratch, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(scratch.path(file)).unwrap_or_default();
    let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    lines.map(|it| serde_json::from_str(it).unwrap()).collect()
}

/// Such as `c item 3`, or `tapline.gap item`.
fn outline(events: &[Value]) -> Vec<String> {
    let line = |event: &Value| {
        let what = event["message"]["prefix"].as_str().or(event["op"].as_str());
        let table = event["source"]["table"].as_str().unwrap();
        let id = (event["after"].get("id")).or(event["before"].get("id"));
        let id = id.map_or(String::new(), |id| format!(" {id}"));
        format!("{} {table}{id}", what.unwrap())
    };
    events.iter().map(line).collect()
}

fn insert(scratch: &Scratch, ids: std::ops::RangeInclusive<u32>) -> Vec<String> {
    let (first, last) = (ids.start(), ids.end());
    scratch.write(&format!(
        "INSERT INTO item SELECT value, 'nail' FROM generate_series({first}, {last})"
    ));
    ids.map(|id| format!("c item {id}")).collect()
}

#[test]
fn the_state_file_keeps_no_room_for_an_initial_state_that_has_passed() {
    let scratch = Scratch::shop("wal");
    scratch.write(
        "INSERT INTO item SELECT value, hex(randomblob(500)) FROM generate_series(10, 4000)",
    );
    scratch.tapline(ONCE).succeeded();
    let bytes = |file| scratch.path(file).metadata().unwrap().len();
    assert!(bytes(FILE) > 4_000_000 && bytes("events.jsonl.state") < 200_000);
}

#[test]
fn events_have_debeziums_envelope_and_a_loaded_row_has_the_values_of_an_inserted_one() {
    let row = |id: u32| {
        format!(
            r#"INSERT INTO sales.sample VALUES ({id}, true, 0.1, '-Infinity', -0.50,
               123456789012345678901234567890123456789012.5, '1969-12-31', '01:00:00.5',
               '2024-02-29 00:00:00.000001', '2026-01-02 03:04:05.06+01', 'infinity', '\x00ff',
               E'a"\\\né', NULL)"#
        )
    };
    let tables = r#"CREATE SCHEMA sales;
        CREATE TABLE sales.sample(id int PRIMARY KEY, yes bool, single real, double float8,
            price numeric(8, 2), huge numeric, day date, clock time, local timestamp,
            moment timestamptz, never date, bytes bytea, "a""b" text, nothing text);
        CREATE TABLE memo(id int PRIMARY KEY, n int, body text);
        ALTER TABLE memo ALTER body SET STORAGE EXTERNAL"#;
    let pair = Pair::new(Kind::Sqlite, &format!("{tables}; {}", row(1)));
    let run = || (pair.on_source("replicate", "jsonl:events.jsonl --once")).succeeded();
    run();
    pair.write(&[
        &format!(
            "INSERT INTO memo VALUES (1, 0, repeat('x', 9000)); {}; UPDATE memo SET n = 1",
            row(2)
        ),
        "UPDATE memo SET id = 7; DELETE FROM memo; TRUNCATE memo",
    ]);
    run();
    let all = events(&pair.scratch, FILE);
    assert_eq!(
        outline(&all).join(", "),
        "r sample 1, c memo 1, c sample 2, u memo 1, u memo 7, d memo 7, t memo"
    );
    for (id, event) in [(1, &all[0]), (2, &all[2])] {
        let expected = json!({
            "id": id, "yes": true, "single": 0.1, "double": "-Infinity", "price": "-0.50",
            "huge": "123456789012345678901234567890123456789012.5", "day": -1,
            "clock": 3_600_500_000_u64, "local": 1_709_164_800_000_001_u64,
            "moment": "2026-01-02T02:04:05.060000Z", "never": "infinity", "bytes": "AP8=",
            "a\"b": "a\"\\\né", "nothing": null,
        });
        assert_eq!(event["after"], expected);
        assert_eq!(event["source"]["schema"], "sales");
        assert_eq!(event["source"]["snapshot"], (id == 1).to_string());
        assert!(event["source"]["position"].is_string() && event["ts_ms"].is_u64());
    }
    assert_eq!(all[3]["before"], Value::Null);
    assert_eq!(all[3]["after"]["body"], "__debezium_unavailable_value");
    assert_eq!(all[4]["before"], json!({"id": 1}));
    let id = &all[1]["transaction"]["id"];
    assert_eq!(
        all[3]["transaction"],
        json!({"id": id, "total_order": 3, "data_collection_order": 2})
    );
    assert_ne!(&all[4]["transaction"]["id"], id);
}

#[test]
fn a_file_has_each_event_once_after_kills_a_power_cut_a_full_disk_and_rotation() {
    let scratch = Scratch::shop("WAL");
    let crash = |point: &str| {
        let mut command = scratch.tapline_command(ONCE);
        Process::run(command.env("TAPLINE_CRASH_AT", point), "").killed();
    };
    let catch_up = |expected: &[String]| {
        scratch.tapline(ONCE).succeeded();
        assert_eq!(outline(&events(&scratch, FILE)), expected);
    };
    let mut expected = vec!["r item 1".to_owned(), "r item 2".to_owned()];
    crash("sink-committed:2");
    assert_eq!(events(&scratch, FILE).len(), 2);
    catch_up(&expected);

    // A power cut keeps the file's length, and loses some of its pages.
    let committed = fs::read(scratch.path(FILE)).unwrap();
    expected.extend(insert(&scratch, 3..=20));
    crash("sink-committed:2");
    let mut torn = fs::read(scratch.path(FILE)).unwrap();
    torn[committed.len()..][..1000].fill(0);
    fs::write(scratch.path(FILE), &torn[..torn.len() - 7]).unwrap();
    catch_up(&expected);

    let more = insert(&scratch, 21..=3000);
    let mut limited = scratch.command("sh");
    limited.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f 1000; \"$0\" {ONCE}"),
    ]);
    Process::run(limited.arg(env!("CARGO_BIN_EXE_tapline")), "").refused(&["cannot write", FILE]);
    assert_eq!(outline(&events(&scratch, FILE)), expected);

    crash("sink-committed:2");
    fs::rename(scratch.path(FILE), scratch.path("old")).unwrap();
    catch_up(&more);
    assert_eq!(outline(&events(&scratch, "old")), expected);
}

#[test]
fn a_file_that_is_not_as_tapline_left_it_is_refused_and_left_alone() {
    let scratch = Scratch::shop("WAL");
    let refused = |content: &[u8], words: &str| {
        fs::write(scratch.path(FILE), content).unwrap();
        (scratch.tapline(&format!("{ONCE} --replace"))).refused(&[words]);
        assert_eq!(fs::read(scratch.path(FILE)).unwrap(), content);
    };
    refused(b"mine\n", "did not put there");
    fs::remove_file(scratch.path(FILE)).unwrap();
    fs::set_permissions(scratch.path(SHOP), fs::Permissions::from_mode(0o600)).unwrap();
    scratch.tapline(ONCE).succeeded();
    let mode = scratch.path(FILE).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let whole = fs::read(scratch.path(FILE)).unwrap();
    refused(b"", "shortened");
    refused(&whole.to_ascii_uppercase(), "changed");
    refused(&[&whole[..], b"mine\n"].concat(), "changed");

    fs::write(scratch.path(FILE), &whole).unwrap();
    let state = scratch.path("events.jsonl.state");
    let older = fs::read(&state).unwrap();
    insert(&scratch, 3..=3);
    scratch.tapline(ONCE).succeeded();
    let (whole, newer) = (
        fs::read(scratch.path(FILE)).unwrap(),
        fs::read(&state).unwrap(),
    );
    fs::write(&state, older).unwrap();
    refused(&whole, "is older than the events");
    fs::write(&state, newer).unwrap();

    let other = Scratch::shop("WAL");
    other.write("ALTER TABLE item RENAME TO other");
    let path = scratch.path(FILE);
    let command = format!("replicate sqlite:shop.db 'jsonl:{}' --once", path.display());
    other.tapline(&command).refused(&["another source"]);
    (scratch.tapline("verify sqlite:shop.db jsonl:events.jsonl")).refused(&["stream of events"]);
    assert_eq!(fs::read(scratch.path(FILE)).unwrap(), whole);
}

#[test]
fn a_controller_maps_events_follows_a_rotation_and_shows_a_gap() {
    let scratch = Scratch::shop("WAL");
    let config = r#"
        sources.shop.url = "sqlite:shop.db"
        targets.log.url = "jsonl:events.jsonl"
        [requests.all]
        source = "shop"
        targets = ["log"]
        table.item = { where = "id > 1", exclude = ["name"] }"#;
    let await_events = |expected: &str| {
        eventually(|| {
            let mut found = outline(&events(&scratch, FILE));
            // One gap may be told both where the place was lost and where the journal records it.
            found.dedup_by(|next, last| next == last && last.starts_with("tapline.gap"));
            (found.join(", ") == expected)
                .then_some(())
                .ok_or(found.join(", "))
        });
    };
    let mut controller = Controller::start(&scratch, config);
    await_events("r item 2");
    controller.wait_for("Replicating");
    assert_eq!(events(&scratch, FILE)[0]["after"], json!({"id": 2}));
    scratch.tapline(ONCE).refused(&["another consumer"]);

    fs::rename(scratch.path(FILE), scratch.path("old")).unwrap();
    scratch.write("UPDATE item SET id = 5 WHERE id = 1; UPDATE item SET id = 0 WHERE id = 2");
    await_events("c item 5, d item 2");
    controller.stop();

    scratch
        .tapline("journal discard sqlite:shop.db --yes")
        .succeeded();
    let controller = Controller::start(&scratch, config);
    await_events("c item 5, d item 2, tapline.gap item, tapline.reload item, r item 5");
    controller.stop();
}

#[test]
fn a_request_for_changes_begins_at_its_deploy_though_its_targets_are_reached_later() {
    let scratch = Scratch::shop("WAL");
    let config = |requests: &[&str]| {
        let ends = "sources.shop.url = 'sqlite:shop.db'
            targets.log.url = 'jsonl:events.jsonl'
            targets.copy.url = 'sqlite:copy.db'
            targets.other.url = 'sqlite:other.db'
            requests.other = { source = 'shop', targets = ['other'] }\n";
        let request = |name| {
            format!(
                "requests.{name} = {{ source = 'shop', targets = ['{name}'], kind = 'changes' }}\n"
            )
        };
        ends.to_owned() + &String::from_iter(requests.iter().map(request))
    };
    let beginnings = || {
        let source = SourceUrl::Sqlite(scratch.path(SHOP)).inspect().unwrap();
        let places = source.journal().consumers().unwrap();
        (places.iter().filter(|it| it.name.starts_with("start of"))).count()
    };
    let controller = Controller::start(&scratch, &config(&[]));
    scratch.tapline("stop --targets").succeeded();
    controller.deploy(&config(&["copy"]), "").succeeded();
    assert_eq!(beginnings(), 1);
    controller
        .deploy(&config(&[]), "--drain-timeout 0")
        .succeeded();
    assert_eq!(beginnings(), 0);

    insert(&scratch, 3..=3);
    controller.deploy(&config(&["log", "copy"]), "").succeeded();
    let mut expected = insert(&scratch, 4..=4);
    controller.stop();
    scratch.write("ALTER TABLE item ADD price; INSERT INTO item VALUES (5, 'pin', 7)");
    expected.push("c item 5".to_owned());
    let mut controller = Controller::start(&scratch, &config(&["log", "copy"]));
    scratch.tapline("start --all").succeeded();
    controller.wait_until(|_| beginnings() == 0);
    controller.stop();
    assert_eq!(outline(&events(&scratch, FILE)), expected);
    let rows = scratch.plain_sql("copy.db", "SELECT id, price FROM item");
    assert_eq!(rows.trim(), "4|\n5|7");
}

#[test]
fn standard_output_has_only_events_and_a_closed_pipe_ends_the_program_quietly() {
    let scratch = Scratch::shop("WAL");
    let command = |options: &str| {
        let mut command =
            scratch.tapline_command(&format!("replicate sqlite:shop.db jsonl:- {options}"));
        command.env("XDG_STATE_HOME", scratch.path("state"));
        command
    };
    let run = |options| Process::run(&mut command(options), "").succeeded();
    assert_eq!(
        outline(&run("--once --json").json_lines()),
        ["r item 1", "r item 2"]
    );

    // This is more than a pipe holds.
    let expected = insert(&scratch, 3..=4000);
    let mut piped = command("");
    let mut child = (piped.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let first: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
    drop(lines);
    let ended = child.wait_with_output().unwrap();
    assert!(
        ended.status.success() && ended.stderr.is_empty(),
        "{ended:?}"
    );

    let again = run("--once").json_lines();
    assert_eq!(outline(&again), expected);
    assert_eq!(again[0]["source"], first["source"]);
    assert_eq!(run("--once").stdout, "");
}

#[test]
fn a_follower_repeats_a_failed_transaction_resumes_and_follows_new_definitions() {
    let scratch = Scratch::shop("WAL");
    let mut follower = Follower::open(&SourceUrl::Sqlite(scratch.path(SHOP)), "index").unwrap();
    let rest = |follower: &mut Follower| {
        let (mut seen, mut last) = (Vec::new(), None);
        let mut note = |event: &ChangeEvent<'_>| {
            seen.extend(
                event
                    .after
                    .map(|row| format!("{} {row:?}", event.table.name)),
            );
            Ok(())
        };
        while let Some(end) = follower
            .next_transaction(Duration::ZERO, &mut note)
            .unwrap()
        {
            last = Some(end);
        }
        (seen, last.unwrap())
    };
    let (_, start) = rest(&mut follower);
    scratch.write(
        "INSERT INTO item VALUES (3, 'a'), (4, 'b'); ALTER TABLE item ADD price;
        INSERT INTO item VALUES (5, 'c', 7)",
    );
    let refuse = |_: &ChangeEvent<'_>| Err(Error::new(ErrorKind::Target, "on purpose"));
    while let Ok(empty) = follower.next_transaction(Duration::ZERO, refuse) {
        assert!(empty.is_some());
    }
    let (seen, _) = rest(&mut follower);
    let expected = [
        "item {id: 3, name: 'a'}",
        "item {id: 4, name: 'b'}",
        "item {id: 5, name: 'c', price: 7}",
    ];
    assert_eq!(seen, expected);
    follower.resume_after(start).unwrap();
    assert_eq!(rest(&mut follower).0, expected);

    scratch.write("CREATE TABLE new(id INTEGER PRIMARY KEY); INSERT INTO new VALUES (1)");
    let mut is_told = false;
    eventually(|| {
        let note = |event: &ChangeEvent<'_>| {
            is_told |= event.operation == Operation::Gap && event.table.name == "new";
            Ok(())
        };
        follower.next_transaction(Duration::ZERO, note).unwrap();
        is_told.then_some(()).ok_or_else(String::new)
    });
    scratch.write("INSERT INTO new VALUES (2)");
    assert_eq!(rest(&mut follower).0, ["new {id: 2}"]);
}

/// `cargo test` builds the examples, unless it is told to run one test binary only.
fn example(scratch: &Scratch, name: &str) -> Command {
    let program = library("../examples").join(name);
    assert!(program.exists(), "run cargo build --workspace --examples");
    scratch.command(program)
}

#[test]
fn the_examples_follow_a_journal_and_feed_a_target_of_their_own() {
    let scratch = Scratch::shop("WAL");
    let run = |name: &str, arguments: [&str; 2]| {
        (Process::run(example(&scratch, name).args(arguments), "").succeeded()).stdout
    };
    let counts = || run("own_target", ["sqlite:shop.db", "counts.state"]);
    let follow = || run("follow", ["sqlite:shop.db", "0"]);
    assert!(counts().ends_with("{\"item\":2}\n"));
    scratch.write("INSERT INTO item VALUES (3, 1.5), (4, x'00'); DELETE FROM item WHERE id = 1");
    // The rows from before capture are missing from the journal.
    assert_eq!(
        follow(),
        "Gap item\nInsert item {id: 3, name: 1.5}\nInsert item {id: 4, name: x'00'}\n\
         Delete item {id: 1, name: 'anvil'}\n"
    );
    assert_eq!(follow(), "");
    assert!(counts().ends_with("{\"item\":3}\n"));

    let broker = Broker::start("");
    let url = format!("nats://{}/shop", broker.server());
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let mut remote = Process::start(example(&scratch, "follow").arg(url));
    scratch.write("UPDATE item SET name = 'tongs' WHERE id = 2");
    remote.wait_for_output("Update item {id: 2, name: 'tongs'}");
}
