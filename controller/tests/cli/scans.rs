//! `journal:DIR` takes its initial state from a C host that answers orders.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{
    COPY, Events, Process, Recorder, Replication, Scratch, eventually, linked, program, seed,
};

const SOURCE: &str = "journal:journal";
const ONCE: &str = "replicate journal:journal sqlite:copy.db --once --json";
const VERIFY: &str = "verify journal:journal sqlite:copy.db";
const ALL_ROWS: &str = "SELECT isn, AA FROM people ORDER BY 1;
    SELECT isn, occurrence, AM FROM people_AM ORDER BY 1, 2;
    SELECT isn, occurrence, AQ FROM people_AP ORDER BY 1, 2;
    SELECT id, version FROM notes ORDER BY 1";

/// A running `scanner.c`.
struct Host<'a> {
    scratch: &'a Scratch,
    process: Process,
    commands_sent: usize,
}

impl<'a> Host<'a> {
    fn start(scratch: &'a Scratch) -> Self {
        Self::start_with(scratch, |_| ())
    }

    fn start_with(scratch: &'a Scratch, prepare: impl FnOnce(&mut Command)) -> Self {
        static SCANNER: LazyLock<PathBuf> =
            LazyLock::new(|| linked("scanner", program("scanner.c")));
        let mut command = scratch.command(&*SCANNER);
        command.arg(seed().to_string());
        prepare(&mut command);
        let mut process = Process::start(&mut command);
        process.wait_for_output("done 0.");
        Self {
            scratch,
            process,
            commands_sent: 0,
        }
    }

    #[track_caller]
    fn run(&mut self, commands: &str) {
        self.process.send(&format!("{commands}\n"));
        self.commands_sent += commands.split(' ').count();
        (self.process).wait_for_output(&format!("done {}.", self.commands_sent));
    }

    /// Stops the user, and gives what [`ALL_ROWS`] must find, from the host's own store.
    fn rows(&mut self) -> String {
        self.run("quiet dump");
        let [mut people, mut values, mut group] = [(); 3].map(|()| String::new());
        for line in std::fs::read_to_string(self.scratch.path("dump"))
            .unwrap()
            .lines()
        {
            let (isn, version) = line.split_once(' ').unwrap();
            let version: u32 = version.parse().unwrap();
            writeln!(people, "{isn}|{version}").unwrap();
            for (rows, count) in [(&mut values, version % 4), (&mut group, version % 5)] {
                for place in 0..count {
                    writeln!(rows, "{isn}|{}|{}", place + 1, version + place).unwrap();
                }
            }
        }
        format!("{people}{values}{group}{}", people.trim_end())
    }

    /// Catches up once, which must leave the target exact.
    #[track_caller]
    fn catch_up(&mut self) -> Events {
        let rows = self.rows();
        let events = Events::of(&self.scratch.tapline(ONCE).succeeded());
        assert_eq!(holds(self.scratch, COPY, &rows), Ok(()), "{events:?}");
        events
    }
}

fn holds(scratch: &Scratch, target: &str, rows: &str) -> Result<(), String> {
    let found = scratch.plain_sql(target, ALL_ROWS);
    let pair = found.lines().zip(rows.lines()).find(|(a, b)| a != b);
    (found == rows)
        .then_some(())
        .ok_or(format!("{target} differs; found and expected: {pair:?}"))
}

fn orders(scratch: &Scratch) -> usize {
    scratch.path("journal/orders").read_dir().unwrap().count()
}

fn follow(scratch: &Scratch) -> Replication {
    Replication(Process::start(&mut Replication::command(scratch, SOURCE)))
}

#[test]
fn the_target_is_exact_although_users_change_and_back_out_during_the_scan() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("busy");
    let events = Events::of(&scratch.tapline(ONCE).succeeded());
    assert_eq!(events.loads(), ["people", "notes"]);
    assert!(
        events.counter("updates") > 0,
        "nothing was replayed: {events:?}"
    );
    assert_eq!(events.named("no_scan").count(), 0);
    host.catch_up().assert_no_load();
    scratch.tapline(VERIFY).succeeded();

    scratch.plain_sql(COPY, "UPDATE people_AM SET AM = -1 WHERE isn = (SELECT max(isn) FROM people_AM) AND occurrence = 1");
    let report = scratch.tapline(VERIFY).exited(1).stdout;
    assert!(
        report.contains("people_AM: 0 missing, 0 extra, 1 different"),
        "{report}"
    );
    assert_eq!(orders(&scratch), 0);
}

#[test]
fn two_consumers_load_at_once() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("busy stall");
    let mut consumers = [COPY, "second.db"].map(|target| {
        let arguments = format!("replicate {SOURCE} sqlite:{target} --json");
        let mut process = Process::start(&mut scratch.tapline_command(&arguments));
        process.wait_for_output("loading");
        (target, Replication(process))
    });
    host.run("mend");
    consumers
        .iter_mut()
        .for_each(|(_, it)| it.0.wait_for_output("caught_up"));
    let rows = host.rows();
    for (target, mut consumer) in consumers {
        consumer.wait_until(|| holds(&scratch, target, &rows));
        consumer.stop().assert_no_reload();
    }
}

#[test]
fn a_gap_and_a_utility_each_lead_to_a_reload() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    // The first token that a host states is no gap.
    host.run("gap");
    host.catch_up();
    host.run("utility reload work");
    assert_eq!(host.catch_up().reloads(), ["requested", "requested"]);
    host.run("utility gap work");
    assert_eq!(host.catch_up().reloads(), ["gap", "gap"]);
}

#[test]
fn a_host_that_dies_with_an_order_is_asked_again() {
    let scratch = Scratch::new();
    let mut host = Host::start_with(&scratch, |command| {
        command.env("TAPLINE_CRASH_AT", "answering:3");
    });
    let mut consumer = follow(&scratch);
    host.process.wait().killed();
    let mut host = Host::start(&scratch);
    host.run("busy");
    consumer.0.wait_for_output("caught_up");
    let rows = host.rows();
    consumer.wait_until(|| holds(&scratch, COPY, &rows));
}

#[test]
fn a_consumer_that_dies_in_a_scan_starts_again_and_leaves_nothing() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("busy");
    let mut doomed = scratch.tapline_command(ONCE);
    Process::run(doomed.env("TAPLINE_CRASH_AT", "loading:2"), "").killed();
    scratch.tapline(ONCE).succeeded();
    host.catch_up().assert_no_load();
    assert_eq!(orders(&scratch), 0);
}

#[test]
fn it_says_that_it_waits_for_a_host_that_is_not_running() {
    let scratch = Scratch::new();
    Host::start(&scratch).process.kill();
    let mut consumer = follow(&scratch);
    consumer.0.wait_for_output("is not running");
    consumer.stop();
    assert_eq!(orders(&scratch), 0);
    scratch
        .tapline(VERIFY)
        .refused(&["is not running", "start the host"]);

    let mut consumer = follow(&scratch);
    consumer.0.wait_for_output("is not running");
    let mut host = Host::start(&scratch);
    let rows = host.rows();
    consumer.0.wait_for_output("caught_up");
    assert_eq!(holds(&scratch, COPY, &rows), Ok(()));
}

#[test]
fn an_interrupt_ends_a_scan_that_the_host_holds_up() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("stall");
    let mut consumer = follow(&scratch);
    host.process.wait_for_output("stalled");
    host.process.signal("STOP");
    eventually(|| {
        let stderr = consumer.0.stderr();
        stderr
            .contains("has given no record")
            .then_some(())
            .ok_or(stderr)
    });
    consumer.0.signal("INT");
    consumer.0.wait().succeeded();
    assert_eq!(orders(&scratch), 0);
    host.process.signal("CONT");
    host.run("mend");
    host.catch_up();
}

#[test]
fn a_failing_scan_stops_the_consumer_and_the_target_keeps_its_rows() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.catch_up();
    let people = || scratch.plain_sql(COPY, ALL_ROWS.rsplit_once(';').unwrap().0);
    let before = people();
    host.run("utility reload");
    for (fault, reason) in [
        ("fail", "block 7 is unreadable"),
        ("careless", "ISN 1 is out of order"),
    ] {
        host.run(fault);
        scratch
            .tapline(ONCE)
            .refused(&["could not scan", "people", reason]);
        assert!(people() == before);
        host.run("mend");
    }
    host.catch_up();
}

#[test]
fn a_limit_on_file_size_shrinks_chunks_or_fails_the_scan_but_spares_the_host() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    let pid = host.process.status_field("Pid").unwrap();
    let limit = |bytes: u32| {
        let mut prlimit = Command::new("prlimit");
        Process::run(
            prlimit.args(["--pid", &pid, &format!("--fsize={bytes}:")]),
            "",
        )
        .succeeded();
    };
    // Less than one record, and more than the host prints.
    limit(200);
    scratch.tapline(ONCE).refused(&["could not scan"]);
    host.process.wait_for_output("TAPLINE_FULL");
    limit(100_000);
    host.catch_up();
}

#[test]
fn a_table_whose_capture_returns_is_reloaded_even_after_a_restart() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    let mut consumer = Replication::start_from(&scratch, SOURCE);
    host.run("off work");
    consumer.0.wait_for_output("its capture is disabled");
    host.process.kill();
    let mut host = Host::start(&scratch);
    host.run("work on work");
    let rows = host.rows();
    consumer.wait_until(|| holds(&scratch, COPY, &rows));
    assert!(!consumer.stop().reloads().is_empty());
}

#[test]
fn a_scan_waits_out_a_full_disk() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("full");
    let mut consumer = follow(&scratch);
    consumer.0.wait_for_output("has no room for a chunk");
    host.run("work mend");
    let rows = host.rows();
    consumer.0.wait_for_output("caught_up");
    consumer.wait_until(|| holds(&scratch, COPY, &rows));
}

#[test]
fn a_scan_starts_again_if_its_host_stays_away() {
    let scratch = Scratch::new();
    let mut host = Host::start(&scratch);
    host.run("stall");
    let mut consumer = follow(&scratch);
    host.process.wait_for_output("stalled");
    host.process.kill();
    // Until the rows read so far are given up, the wait is told on stderr only.
    consumer.0.wait_for_output("is not running");
    let mut host = Host::start(&scratch);
    host.run("work");
    let rows = host.rows();
    consumer.0.wait_for_output("caught_up");
    consumer.wait_until(|| holds(&scratch, COPY, &rows));
    let events = consumer.stop();
    let scans = events
        .loads()
        .into_iter()
        .filter(|&table| table == "people");
    assert!(scans.count() > 1, "{events:?}");
}

#[test]
fn targets_gain_the_older_records_when_the_host_begins_to_offer_scans() {
    for is_following in [false, true] {
        let scratch = Scratch::new();
        let mut host = Host::start_with(&scratch, |command| {
            command.env("NO_SCANS", "1");
        });
        host.run("work");
        let mut consumer = Replication::start_from(&scratch, SOURCE);
        assert!(holds(&scratch, COPY, &host.rows()).is_err());
        host.process.kill();
        if !is_following {
            consumer.0.kill();
        }
        let mut host = Host::start(&scratch);
        if !is_following {
            consumer = follow(&scratch);
        }
        let rows = host.rows();
        consumer.wait_until(|| holds(&scratch, COPY, &rows));
        consumer.stop();
        host.process.kill();
        Host::start(&scratch).catch_up().assert_no_load();
    }
}

/// A host that scans before images shows the change only once it has committed. So a reload must
/// follow that commit, wherever the return of capture falls within the prepare.
#[test]
fn a_change_that_is_passed_over_just_as_capture_returns_is_followed_by_a_reload() {
    for point in ["preparing", "capture-returning"] {
        let scratch = Scratch::new();
        let [mut user, mut operator] = [(); 2].map(|()| {
            let pause = format!("{point}:1");
            Recorder::start_as(Recorder::command(&scratch).env("TAPLINE_STOP_AT", pause))
        });
        user.run("capture 0; insert 1 ada 5");
        let (paused, first, other, second) = match point {
            "preparing" => (&mut user, "prepare 9", &mut operator, "capture 1"),
            _ => (&mut operator, "capture 1", &mut user, "prepare 9"),
        };
        paused.send(first);
        paused.process.wait_until_paused();
        other.run(second);
        paused.process.signal("CONT");
        user.run("et");
        operator.run("bt");

        let shown = scratch.tapline(&format!("journal show {SOURCE} --json"));
        let shown = shown.succeeded().json_lines();
        let mut from_the_commit = shown.iter().skip_while(|line| line["token"] != "9");
        assert!(
            from_the_commit.any(|line| line["operation"] == "reload"),
            "{point}: {shown:#?}"
        );
    }
}
