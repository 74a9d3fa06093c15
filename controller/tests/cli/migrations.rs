//! Migrations by a real framework, and a consumer that dies between DDL and its checkpoint.

use std::process::Command;

use tapline_testbed::Engine;

use crate::support::{Events, Kind, Process, Replication, SHOP, Scratch, Target, python};
use crate::support::{extension, program};

const KINDS: [Kind; 3] = [None, Some(Engine::Postgres), Some(Engine::Mysql)];

fn once(scratch: &Scratch, target: &Target) -> Command {
    let mut command = target.replication(scratch, &format!("sqlite:{SHOP}"), 2);
    command.arg("--once");
    command
}

#[track_caller]
fn catch_up(scratch: &Scratch, target: &Target) -> Events {
    let events = Events::of(&Process::run(&mut once(scratch, target), "").succeeded());
    assert_eq!(target.difference(scratch), Ok(()), "after {events:?}");
    events
}

#[test]
fn django_migrates_while_one_consumer_runs_and_others_are_stopped() {
    let scratch = Scratch::new();
    let migrate = |stage: u8| {
        let mut python = scratch.command(python());
        python.arg(program("bookshop.py")).arg(extension());
        Process::run(python.arg(stage.to_string()), "y\n").succeeded();
    };
    migrate(1);
    scratch.write("SELECT tapline_enable()");
    let mut running = Replication::start(&scratch);
    let servers = [KINDS[1], KINDS[2]].map(|kind| Target::new(kind, &scratch));
    let all = |check: &dyn Fn(Events)| {
        (servers.iter()).for_each(|target| check(catch_up(&scratch, target)));
    };
    all(&drop);

    migrate(2);
    all(&|events| {
        events.assert_no_load();
        assert_eq!(events.named("altered").count(), 1, "{events:?}");
    });
    // Django rebuilds a table to add a field, or to change one.
    migrate(3);
    all(&|events| assert_eq!(events.loads(), ["books_book"]));
    migrate(4);
    running.wait_until(|| scratch.difference());
    all(&drop);
    migrate(5);
    all(&|events| {
        assert_eq!(events.named("dropped").count(), 2, "{events:?}");
        assert!(!events.loads().contains(&"books_author"), "{events:?}");
    });
    running.wait_until(|| scratch.difference());
    assert!(!running.stop().loads().contains(&"new__books_book"));

    for target in servers.iter().chain([&Target::new(None, &scratch)]) {
        let tables = target.tables();
        assert!(tables.iter().all(|name| !name.contains("__")), "{tables:?}");
        assert_eq!(target.contents("books_shelf").1.len(), 1);
    }
    assert_eq!(scratch.write("PRAGMA integrity_check"), "ok");
}

#[test]
fn a_consumer_that_dies_around_any_commit_alters_each_table_once() {
    for kind in KINDS {
        let scratch = Scratch::captured(
            "CREATE TABLE t(id INTEGER PRIMARY KEY, a TEXT, b TEXT, w0 INTEGER);
             CREATE TABLE log(n INTEGER)",
        );
        let target = Target::new(kind, &scratch);
        catch_up(&scratch, &target);
        let (mut deaths, mut column) = (0, 0);
        for point in ["target-committing", "target-committed"] {
            for pass in 1.. {
                // To swap or drop a second time would spoil the rows.
                let insert = format!("INSERT INTO t VALUES (NULL, 'a{pass}', 'b{pass}', 9)");
                column += 1;
                scratch.write(&format!(
                    "{insert};
                     ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a;
                     ALTER TABLE t RENAME x TO b;
                     {insert};
                     BEGIN; INSERT INTO log VALUES (1);
                     ALTER TABLE t DROP w{}; ALTER TABLE t ADD w{column} INTEGER DEFAULT {column};
                     {insert}; COMMIT;
                     ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a;
                     ALTER TABLE t RENAME x TO b",
                    column - 1
                ));
                let mut doomed = once(&scratch, &target);
                doomed.env("TAPLINE_CRASH_AT", format!("{point}:{pass}"));
                let ran = Process::run(&mut doomed, "");
                Events::of(&ran).assert_no_load();
                catch_up(&scratch, &target).assert_no_load();
                if !ran.was_killed() {
                    break;
                }
                deaths += 1;
            }
        }
        assert!(deaths >= 8, "only {deaths} deaths");
    }
}

#[test]
fn an_index_of_the_users_does_not_go_with_a_column_unannounced() {
    for kind in KINDS {
        let scratch = Scratch::captured(
            "CREATE TABLE t(id INTEGER PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 1, 1), (2, 1, 2)",
        );
        let target = Target::new(kind, &scratch);
        catch_up(&scratch, &target);
        target.client().rows("CREATE UNIQUE INDEX mine ON t(a, b)");
        scratch.write("ALTER TABLE t DROP b; INSERT INTO t VALUES (3, 1)");
        let ran = Process::run(&mut once(&scratch, &target), "").succeeded();
        assert!(ran.stderr.contains("mine"), "{ran:?}");
        assert_eq!(target.difference(&scratch), Ok(()));
    }
}

#[test]
fn a_column_is_told_from_its_successor_though_no_writer_may_renew_the_seal() {
    const WRITER: &str = "
import sqlite3 as s, sys
db = s.connect(sys.argv[1], isolation_level=None)
db.enable_load_extension(True)
db.load_extension(sys.argv[2])
db.set_authorizer(lambda action, *_: s.SQLITE_DENY * (action in (s.SQLITE_CREATE_VIEW, s.SQLITE_DROP_VIEW)))
db.executescript(sys.argv[3])";
    let scratch = Scratch::captured(
        "CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a')",
    );
    let target = Target::new(None, &scratch);
    catch_up(&scratch, &target);
    for sql in [
        "ALTER TABLE t ADD x INT DEFAULT 0; UPDATE t SET x = 5",
        "ALTER TABLE t DROP x; ALTER TABLE t ADD x INT DEFAULT 0",
    ] {
        let mut python = scratch.command(python());
        python.args(["-c", WRITER, SHOP]).arg(extension()).arg(sql);
        Process::run(&mut python, "").succeeded();
        catch_up(&scratch, &target);
    }
}
