//! A writer that dies or pauses in the middle of its commit, with no other writer to settle it.

use std::time::Duration;

use serde_json::Value;

use crate::support::{
    COPY, Process, Replication, SHOP, Scratch, assert_mentions, extension, python,
};

const MODES: [&str; 2] = ["WAL", "DELETE"];
/// Either side of SQLite's own commit, and whether the transaction survives a death there.
const POINTS: [(&str, bool); 2] = [("sqlite-prepared", false), ("sqlite-committed", true)];
const INSERT: &str = "INSERT INTO item VALUES (3, 'chisel');\n";

fn each_case(test: impl Fn(&str, &str, bool) + Sync) {
    std::thread::scope(|scope| {
        for (mode, (point, survives)) in MODES
            .into_iter()
            .flat_map(|mode| POINTS.map(|point| (mode, point)))
        {
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{mode} at {point}"));
            thread
                .spawn_scoped(scope, move || test(mode, point, survives))
                .unwrap();
        }
    });
}

fn open_transactions(scratch: &Scratch) -> Vec<Value> {
    scratch.check("sqlite:shop.db")["journal"]["open_transactions"]
        .as_array()
        .unwrap()
        .clone()
}

fn die_at(scratch: &Scratch, point: &str, pass: usize, sql: &str) {
    Process::run(
        scratch
            .shell(SHOP)
            .env("TAPLINE_CRASH_AT", format!("{point}:{pass}")),
        sql,
    )
    .killed();
}

fn wait_until_settled(scratch: &Scratch, mut replication: Replication) {
    replication.wait_until(|| match open_transactions(scratch) {
        open if open.is_empty() => scratch.difference(),
        open => Err(format!("{open:?}")),
    });
    replication.stop().assert_no_reload();
}

fn has_chisel(scratch: &Scratch) -> bool {
    scratch.plain_sql(COPY, "SELECT count(*) FROM item WHERE id = 3") == "1"
}

#[test]
fn a_running_consumer_settles_it() {
    each_case(|mode, point, survives| {
        let scratch = Scratch::shop(mode);
        let replication = Replication::start(&scratch);
        die_at(&scratch, point, 1, INSERT);
        wait_until_settled(&scratch, replication);
        assert_eq!(has_chisel(&scratch), survives);
    });
}

#[test]
fn a_consumer_that_dies_in_its_own_fence_settles_both_later() {
    each_case(|mode, point, survives| {
        let scratch = Scratch::shop(mode);
        scratch.catch_up("");
        die_at(&scratch, point, 1, INSERT);
        assert_mentions(
            &scratch
                .tapline("journal check sqlite:shop.db")
                .succeeded()
                .stdout,
            &["in doubt"],
        );
        assert_mentions(
            &scratch
                .tapline("journal show sqlite:shop.db")
                .succeeded()
                .stderr,
            &["not decided"],
        );
        for (fence_point, _) in POINTS {
            let mut consumer = Replication::command(&scratch, "sqlite:shop.db");
            Process::run(
                consumer.env("TAPLINE_CRASH_AT", format!("{fence_point}:1")),
                "",
            )
            .killed();
        }
        scratch.catch_up("").assert_no_load();
        assert_eq!(has_chisel(&scratch), survives);
    });
}

#[test]
fn it_is_settled_when_the_journal_is_full() {
    const LARGE: &str = "INSERT INTO item(name) VALUES (zeroblob(20000));\n";
    const SMALL: &str = "INSERT INTO item(name) VALUES (NULL);\n";
    let script = |large, small| {
        format!(
            "PRAGMA synchronous = OFF;\n{}{}",
            LARGE.repeat(large),
            SMALL.repeat(small)
        )
    };
    let rows = |scratch: &Scratch, database| {
        scratch
            .plain_sql(database, "SELECT count(*) - 2 FROM item")
            .parse::<usize>()
            .unwrap()
    };
    let with_little_room = |mode: &str| {
        let scratch = Scratch::shop(mode);
        scratch.catch_up("");
        // This consumer never returns, so the journal stays full whatever the other applies.
        scratch
            .tapline("replicate sqlite:shop.db sqlite:absent.db --once")
            .succeeded();
        scratch
            .tapline("journal set sqlite:shop.db --size-limit 8MiB --when-full refuse")
            .succeeded();
        scratch
    };
    each_case(|mode, point, survives| {
        // Rehearsals find how many large transactions fit, and then the last small one that does.
        let rehearse = |script: &str| {
            let rehearsal = with_little_room(mode);
            assert_mentions(&rehearsal.try_write(script).stderr, &["size limit"]);
            rows(&rehearsal, SHOP)
        };
        let large = rehearse(&script(1000, 0)) - 1;
        let script = script(large, 50_000);
        let fitting = rehearse(&script);
        assert!(fitting > large, "no small transaction fitted");

        let scratch = with_little_room(mode);
        die_at(&scratch, point, fitting, &script);
        assert_eq!(open_transactions(&scratch)[0]["in_doubt"], true);
        wait_until_settled(&scratch, Replication::start(&scratch));
        assert_eq!(rows(&scratch, COPY), fitting - usize::from(!survives));
        assert_mentions(&scratch.try_write(SMALL).stderr, &["size limit"]);
    });
}

#[test]
fn a_paused_writer_is_not_taken_for_a_dead_one() {
    each_case(|mode, point, is_committed| {
        let scratch = Scratch::shop(mode);
        let mut replication = Replication::start(&scratch);
        let mut writer = Process::start(
            scratch
                .shell(SHOP)
                .env("TAPLINE_STOP_AT", format!("{point}:1")),
        );
        writer.send(INSERT);
        writer.wait_until_paused();
        // Longer than any wait of tapline's, none of which may decide.
        std::thread::sleep(Duration::from_secs(6));
        replication.0.assert_running();
        let open = open_transactions(&scratch);
        assert!(
            open.iter().all(|open| open["in_doubt"] == false),
            "{open:?}"
        );
        // Once SQLite has committed it, the consumer may rightly learn that from SQLite.
        assert!(is_committed || open.len() == 1 && !has_chisel(&scratch));

        writer.signal("CONT");
        writer.finish().succeeded();
        wait_until_settled(&scratch, replication);
        assert!(has_chisel(&scratch));
    });
}

/// The child inherits all that the writer has open, and lives until its input ends.
const FORKING_WRITER: &str = "
import os, sqlite3, sys
shop = sqlite3.connect('shop.db', timeout=120, isolation_level=None)
shop.enable_load_extension(True)
shop.load_extension(sys.argv[1])
shop.execute('DELETE FROM item WHERE id = 1')
if os.fork() == 0:
    sys.stdin.read()
    print('the child lived on', flush=True)
    os._exit(0)
shop.execute(sys.argv[2])
";

#[test]
fn a_forked_child_does_not_keep_a_dead_writer_alive() {
    each_case(|mode, point, survives| {
        let scratch = Scratch::shop(mode);
        let replication = Replication::start(&scratch);
        let mut python = scratch.command(python());
        python
            .args(["-c", FORKING_WRITER])
            .arg(extension())
            .arg(INSERT);
        let mut writer = Process::start(python.env("TAPLINE_CRASH_AT", format!("{point}:2")));
        let lifeline = writer.take_input();
        writer.wait().killed();

        wait_until_settled(&scratch, replication);
        assert_eq!(has_chisel(&scratch), survives);
        assert_eq!(writer.stdout(), "");
        drop(lifeline);
        crate::support::eventually(|| {
            writer
                .stdout()
                .contains("lived on")
                .then_some(())
                .ok_or("no child".into())
        });
    });
}
