//! Consumers and controllers that follow one stream, each at its own pace.

use tapline_consumer::SourceUrl;
use tapline_testbed::Broker;

use super::{noise, relay};
use crate::support::controller::{Controller, ONE_REQUEST, consumer};
use crate::support::{Process, Replication, Scratch, eventually};

const TABLES: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE memo(id INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO item VALUES (1, 'first');";

#[test]
fn a_site_that_falls_out_of_the_stream_is_sent_the_rest_from_the_journal() {
    let (broker, scratch) = (
        Broker::start("max_payload: 64KB"),
        Scratch::captured(TABLES),
    );
    let url = format!("nats://{}/shop", broker.server());
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url} --max-bytes 4MiB"));
    let mut near = Replication::start_from(&scratch, &format!("{url}?site=near"));
    // The same target URL at another site is another consumer.
    let elsewhere = Scratch::new();
    let mut far = Replication::start_from(&elsewhere, &format!("{url}?site=far"));
    let second = format!("replicate {url}?site=near sqlite:copy.db");
    scratch.tapline(&second).refused(&["another consumer"]);

    far.0.kill();
    scratch.write(&(noise("memo", 1, 3_000_000) + &noise("memo", 3000, 8000)));
    scratch.write("ALTER TABLE item ADD price DEFAULT 7; UPDATE item SET name = 'changed'");
    near.wait_until(|| scratch.difference());
    assert!(broker.stored_bytes() < 12 << 20, "the stream is bounded");

    let mut far = Replication::start_from(&elsewhere, &format!("{url}?site=far"));
    scratch.write("DELETE FROM memo WHERE id % 2 = 0");
    let sums = "SELECT count(*), hex(sha3_query('SELECT * FROM memo, item')) FROM memo";
    far.wait_until(|| match elsewhere.plain_sql("copy.db", sums) {
        found if found == scratch.plain_sql("shop.db", sums) => Ok(()),
        found => Err(found),
    });
    far.stop().assert_no_load();
    scratch
        .tapline(&format!("verify {url}?site=near sqlite:copy.db"))
        .succeeded();
    near.stop().assert_no_reload();

    scratch.plain_sql("copy.db", "UPDATE item SET name = 'tampered'");
    scratch
        .tapline(&format!("verify {url}?site=near sqlite:copy.db"))
        .exited(1);
    scratch.tapline(&format!("verify {url}?site=near sqlite:copy.db --repair"));
    assert_eq!(scratch.difference(), Ok(()));
}

#[test]
fn a_journal_that_is_deleted_with_a_commit_yet_to_be_relayed_leads_to_a_reload() {
    let (broker, scratch) = (Broker::start(""), Scratch::captured(TABLES));
    let url = format!("nats://{}/shop", broker.server());
    let mut relayed = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let mut replication = Replication::start_from(&scratch, &url);
    relayed.signal("STOP");
    relayed.wait_until_paused();
    scratch.write(&noise("memo", 1, 10));
    std::fs::remove_dir_all(scratch.path("shop.db-tapline")).unwrap();
    relayed.signal("CONT");
    replication.wait_until(|| scratch.difference());
    assert!(!replication.stop().reloads().is_empty());
}

#[test]
fn a_controller_operates_its_source_through_the_relay_and_names_what_is_stuck() {
    let (mut broker, scratch) = (Broker::start(""), Scratch::captured(TABLES));
    let url = format!("nats://{}/shop", broker.server());
    let mut relayed = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let mut controller = Controller::start(&scratch, &ONE_REQUEST.replace("sqlite:shop.db", &url));
    controller.wait_for("Replicating");

    scratch.tapline("stop --targets").succeeded();
    scratch.write(&noise("memo", 25, 10));
    controller
        .wait_until(|status| consumer(status, "shop", "copy")["figures"]["lag"]["rows"] == 25);
    scratch.tapline("start --all").succeeded();
    eventually(|| scratch.difference());

    scratch.tapline("capture disable all item").succeeded();
    scratch.write("INSERT INTO item VALUES (2, 'unseen')");
    scratch.tapline("capture enable all item").succeeded();
    eventually(|| scratch.difference());
    scratch.plain_sql("copy.db", "DELETE FROM memo");
    scratch.tapline("reload all memo").succeeded();
    eventually(|| scratch.difference());

    let is_stuck_at = |stage: &'static str| {
        move |status: &serde_json::Value| {
            consumer(status, "shop", "copy")["figures"]["stuck"] == stage && status["well"] == false
        }
    };
    relayed.kill();
    controller.wait_until(is_stuck_at("relay"));
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url}"));
    broker.kill();
    controller.wait_until(is_stuck_at("broker"));
    scratch.write("DELETE FROM item");
    broker.restart();
    controller.wait_until(|status| status["well"] == true && scratch.difference().is_ok());
}

#[test]
fn postgres_is_followed_with_its_sequences_and_is_not_its_own_target() {
    let (broker, scratch) = (Broker::start(""), Scratch::new());
    let source = tapline_testbed::postgres_host().database();
    let target = tapline_testbed::postgres().database();
    source.execute(
        "CREATE TABLE t(id serial PRIMARY KEY, v numeric[]);
        INSERT INTO t(v) SELECT ARRAY[g / 7.0] FROM generate_series(1, 5000) g",
    );
    let url = format!("nats://{}/shop", broker.server());
    let _relay = relay(&scratch, &format!("{} {url}", source.url()));
    scratch.configure(&ONE_REQUEST.replace("sqlite:shop.db", &url));
    scratch.tapline("validate").succeeded();
    let to =
        |target: String, rest: &str| scratch.tapline_command(&format!("{rest} {url} {target}"));
    Process::run(&mut to(source.url(), "replicate --replace"), "").refused(&["is the source"]);
    Process::run(&mut to(target.url(), "replicate --once"), "").succeeded();
    source.execute("UPDATE t SET v = v || 1.5 WHERE id % 3 = 0; INSERT INTO t DEFAULT VALUES");
    Process::run(&mut to(target.url(), "replicate --once"), "").succeeded();

    for query in [
        "SELECT * FROM t ORDER BY id",
        "SELECT last_value FROM t_id_seq",
    ] {
        assert_eq!(target.lines(query), source.lines(query));
    }
    Process::run(&mut to(target.url(), "verify"), "").succeeded();
    scratch
        .tapline(&format!("capture remove {} --force", source.url()))
        .succeeded();
}

#[test]
fn a_backlog_is_read_to_its_limit_though_nothing_of_it_has_arrived() {
    let (broker, scratch) = (Broker::start(""), Scratch::captured(TABLES));
    let url = format!("nats://{}/shop", broker.server());
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let journal = url.parse::<SourceUrl>().unwrap().open().unwrap().journal();
    let settled = || journal.settled_position().unwrap();
    let mut reader = journal.read_after(settled()).unwrap();
    scratch.write(&noise("memo", 3, 8));
    let limit = settled();
    scratch.write(&noise("memo", 1, 8));
    let mut inserts = 0;
    while let Some(event) = reader.next_until(limit).unwrap() {
        inserts += u32::from(matches!(event, tapline::Event::Change(it) if it.after.is_some()));
    }
    assert_eq!(inserts, 3);
}

#[test]
fn a_request_that_catches_up_under_load_misses_nothing() {
    let (broker, scratch) = (Broker::start("max_payload: 2KB"), Scratch::captured(TABLES));
    let url = format!("nats://{}/shop", broker.server());
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let memos = "tables = ['item']\n[requests.memos]\nsource = 'shop'\ntargets = ['copy']\ntables = ['memo']";
    let mut controller = Controller::start(
        &scratch,
        &(ONE_REQUEST.replace("sqlite:shop.db", &url) + memos),
    );
    controller.wait_for("Replicating");
    scratch.tapline("stop memos").succeeded();
    scratch.write(&noise("memo", 200, 8).repeat(150));
    std::thread::scope(|scope| {
        scope.spawn(|| scratch.write(&noise("memo", 20, 8).repeat(600)));
        scratch.tapline("start memos").succeeded();
    });
    controller.wait_until(|_| scratch.difference().is_ok());
    assert!(!controller.log().contains("reloading"));
}

#[test]
fn a_site_that_has_lost_its_place_while_the_relay_was_dead_reloads() {
    let (broker, scratch) = (Broker::start(""), Scratch::captured(TABLES));
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 8MiB")
        .succeeded();
    let url = format!("nats://{}/shop", broker.server());
    let mut relayed = relay(&scratch, &format!("sqlite:shop.db {url}"));
    let mut site = Replication::start_from(&scratch, &url);
    for _ in 0..2 {
        scratch.write(&noise("memo", 1, 10));
        site.wait_until(|| scratch.difference());
    }
    relayed.kill();
    scratch.write(&(noise("memo", 1, 500_000) + "DELETE FROM memo;").repeat(30));
    let _relay = relay(&scratch, &format!("sqlite:shop.db {url}"));
    site.wait_until(|| scratch.difference());
    assert!(site.stop().reloads().contains(&"lost_place"));
}
