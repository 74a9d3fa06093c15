//! A transaction and a value of any size, from host to target.

use std::process::Command;
use std::time::Instant;

use crate::support::{
    COPY, Process, Recorder, Replication, SHOP, Scratch, eventually, is_full_size,
};

const HOST_HEAP_BYTES: u64 = 64_000_000;
const CONSUMER_HEAP_BYTES: u64 = 256_000_000;

/// Even the short run's is more than either heap could hold.
fn transaction_bytes() -> u64 {
    if is_full_size() {
        5_000_000_000
    } else {
        300_000_000
    }
}

/// The kernel then refuses it more heap, stacks and other private memory than `bytes`, so no peak
/// can slip between two samples.
fn limited(command: &Command, bytes: u64) -> Command {
    let mut limited = Command::new("prlimit");
    limited
        .arg(format!("--data={bytes}"))
        .arg(command.get_program())
        .args(command.get_args());
    limited.current_dir(command.get_current_dir().unwrap());
    limited
}

/// The most anonymous memory that each process was seen to have resident, in megabytes.
#[derive(Debug, Default)]
struct Peaks {
    host_mb: u64,
    consumer_mb: u64,
}

impl Peaks {
    #[track_caller]
    fn watch_until(
        &mut self,
        host: &mut Process,
        consumer: &mut Replication,
        mut done: impl FnMut(&Process) -> bool,
    ) {
        eventually(|| {
            for (peak, process) in [
                (&mut self.host_mb, &mut *host),
                (&mut self.consumer_mb, &mut consumer.0),
            ] {
                process.assert_running();
                let kibibytes = process
                    .status_field("RssAnon")
                    .and_then(|field| field.strip_suffix(" kB")?.parse::<u64>().ok());
                *peak = (*peak).max((kibibytes.unwrap_or(0) * 1024).div_ceil(1_000_000));
            }
            done(host)
                .then_some(())
                .ok_or(format!("not done: {}", host.stdout()))
        });
    }
}

fn limited_consumer(scratch: &Scratch, source: &str) -> Replication {
    scratch
        .tapline(&format!(
            "journal set {source} --size-limit 20GB --when-full refuse"
        ))
        .succeeded();
    let mut consumer = Process::start(&mut limited(
        &Replication::command(scratch, source),
        CONSUMER_HEAP_BYTES,
    ));
    consumer.wait_for_output("caught_up");
    Replication(consumer)
}

#[test]
fn one_giant_sqlite_transaction_with_savepoints_passes_in_flat_memory() {
    let started = Instant::now();
    let scratch = Scratch::captured(
        "CREATE TABLE bulk(id INTEGER PRIMARY KEY, filler BLOB); CREATE TABLE marker(name)",
    );
    let mut consumer = limited_consumer(&scratch, "sqlite:shop.db");
    let mut host = Process::start(&mut limited(
        scratch.shell(SHOP).arg("-bail"),
        HOST_HEAP_BYTES,
    ));
    let mut peaks = Peaks::default();
    let tenth = transaction_bytes() / 10 / 1000;
    let insert = |tenths| {
        format!(
            "INSERT INTO bulk(filler) SELECT randomblob(1000) FROM generate_series(1, {});",
            tenth * tenths
        )
    };

    host.send(&format!("BEGIN; {} SELECT 'written';\n", insert(2)));
    peaks.watch_until(&mut host, &mut consumer, |host| {
        host.stdout().contains("written")
    });
    assert!(
        scratch.bytes_in("shop.db-tapline") > transaction_bytes() / 6,
        "the transaction is not on disk"
    );
    host.send("ROLLBACK; SELECT 'backed out';\n");
    peaks.watch_until(&mut host, &mut consumer, |host| {
        host.stdout().contains("backed out")
    });
    assert!(
        scratch.bytes_in("shop.db-tapline") < 16_000_000,
        "backing out kept the space"
    );

    let (kept, undone) = (insert(5), insert(1));
    host.send(&format!(
        "BEGIN; {kept}
         SAVEPOINT a; {undone} SAVEPOINT b; DELETE FROM bulk WHERE id < 1000; RELEASE b; ROLLBACK TO a;
         SAVEPOINT c; {kept} UPDATE bulk SET filler = id WHERE id < 1000; RELEASE c;
         INSERT INTO marker VALUES ('last'); COMMIT; SELECT 'committed';\n"
    ));
    let target = crate::support::open(&scratch.path(COPY)).unwrap();
    peaks.watch_until(&mut host, &mut consumer, |_| {
        let state = "SELECT EXISTS (SELECT * FROM bulk), EXISTS (SELECT * FROM marker)";
        let (has_first_row, has_last_row): (bool, bool) =
            target.query_row(state, [], |row| row.try_into()).unwrap();
        assert_eq!(
            has_first_row, has_last_row,
            "the target shows half a transaction"
        );
        has_last_row
    });
    host.finish().succeeded();
    let events = consumer.stop();
    events.assert_no_reload();
    assert_eq!(events.counter("inserts"), tenth * 10 + 1);
    assert_eq!(scratch.difference(), Ok(()));
    println!(
        "SQLite, one transaction of {} bytes, in {:.0?}: {peaks:?}",
        transaction_bytes(),
        started.elapsed()
    );

    // Naming an extra row makes it list every key.
    scratch.plain_sql(COPY, "INSERT INTO bulk VALUES (0, NULL)");
    let verify = scratch.tapline_command("verify sqlite:shop.db sqlite:copy.db");
    let report = Process::run(&mut limited(&verify, HOST_HEAP_BYTES), "")
        .exited(1)
        .stdout;
    assert!(
        report.contains("bulk: 0 missing, 1 extra, 0 different\n  extra      id = 0\n"),
        "{report}"
    );
}

/// SQLite has one writer at a time, so this takes a C host.
#[test]
fn small_transactions_pass_a_giant_one_that_is_still_open() {
    const STEPS: u64 = 20;
    let started = Instant::now();
    let scratch = Scratch::new();
    let mut host = Recorder::start_as(&mut limited(&Recorder::command(&scratch), HOST_HEAP_BYTES));
    host.run("insert 1 small 0; et");
    let mut consumer = limited_consumer(&scratch, Recorder::SOURCE);
    let target = crate::support::open(&scratch.path(COPY)).unwrap();
    let newest = || {
        target
            .query_row("SELECT max(isn) FROM accounts", [], |row| {
                row.get::<_, i64>(0)
            })
            .unwrap() as u64
    };
    let mut peaks = Peaks::default();
    let records = transaction_bytes() / 256 / STEPS;
    for step in 0..STEPS {
        host.run(&format!(
            "writer 0; fill {} {records}; writer 1; insert {} small 0; et",
            100 + step * records,
            step + 2
        ));
        peaks.watch_until(&mut host.process, &mut consumer, |_| newest() == step + 2);
    }
    host.run("writer 0; et");
    peaks.watch_until(&mut host.process, &mut consumer, |_| newest() > STEPS + 1);
    let arrived = scratch.plain_sql(
        COPY,
        "SELECT count(*) FROM accounts WHERE AA = 'filler' AND AB = isn",
    );
    assert_eq!(arrived, (STEPS * records).to_string());
    consumer.stop().assert_no_reload();
    println!(
        "C host, one transaction of {} bytes, in {:.0?}: {peaks:?}",
        transaction_bytes(),
        started.elapsed()
    );
}

#[test]
fn one_giant_value_passes_as_a_change_and_in_a_load() {
    let (started, bytes) = (
        Instant::now(),
        if is_full_size() {
            500_000_000
        } else {
            20_000_000
        },
    );
    let scratch = Scratch::shop("WAL");
    scratch
        .tapline("journal set sqlite:shop.db --size-limit 20GB")
        .succeeded();
    scratch.catch_up("");
    scratch.write(&format!("INSERT INTO item VALUES (3, randomblob({bytes}))"));
    scratch.catch_up("").assert_no_load();
    scratch.write("UPDATE item SET id = 4 WHERE id = 3");
    scratch.catch_up("").assert_no_load();
    assert_eq!(scratch.catch_up("--replace").loads(), ["item"]);
    assert_eq!(
        scratch.plain_sql(COPY, "SELECT length(name) FROM item WHERE id = 4"),
        bytes.to_string()
    );
    println!(
        "SQLite, one value of {bytes} bytes, in {:.0?}",
        started.elapsed()
    );
}
