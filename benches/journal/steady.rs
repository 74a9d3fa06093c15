//! The steady state under `TAPLINE_NOSYNC`: what the host's thread does besides copying.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use tapline::{Durability::NoSync, Journal, Options};
use tapline_benches::{Bench, Contender, Figure, Target};

use crate::counters;
use crate::library::Host;
use crate::workload::{Tally, Workload, in_warm_scratch, new_journal};

const ROUNDS: usize = 3;
/// The first transactions of a writer size its buffers.
const WARM_UP_TRANSACTIONS: u64 = 100;
/// "None per ET" leaves room for what a segment change needs, and no more.
const CALLS_PER_MILLION_ETS: f64 = 100.0;
const LATENCY_LIMIT_MICROS: f64 = 10.0;
const TWO_THREADS_OVER_ONE: f64 = 0.8;

/// Whether a consumer follows the journal meanwhile. The targets are set for a journal without one.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    None,
    Live,
}

type Measure = fn(&mut Bench, &str, Workload, Reading);

pub fn rows(bench: &mut Bench) {
    let measures: [(&str, Measure, &[u64]); 3] = [
        ("calls", calls, &[1]),
        ("latency", latency, &[1, 10, 100]),
        ("threads", threads, &[1, 10]),
    ];
    for (prefix, reading) in [("steady", Reading::None), ("live", Reading::Live)] {
        for (name, measure, sizes) in measures {
            for &changes_each in sizes {
                let row = format!("{prefix}/{name}/{changes_each}");
                if bench.wants(&row) {
                    measure(
                        bench,
                        &row,
                        Workload::gigabyte(bench, changes_each),
                        reading,
                    );
                }
            }
        }
    }
}

fn calls(bench: &mut Bench, row: &str, workload: Workload, reading: Reading) {
    let counted = with_host(workload, reading, |host| {
        counters::count(|start_counting| {
            let mut writer = host.writer();
            for transaction in 0..workload.transactions {
                if transaction == WARM_UP_TRANSACTIONS {
                    start_counting();
                }
                writer.commit(workload, transaction);
            }
        })
    });
    let ets = workload.transactions - WARM_UP_TRANSACTIONS;
    println!("{row}: in {ets} ETs, {counted:?}");
    let system_calls = counted.system_calls_by_number.values().sum();
    for (what, count) in [
        ("allocations", counted.allocations),
        ("system calls", system_calls),
    ] {
        let figure = Figure::cost("tapline", count as f64 * 1e6 / ets as f64, "");
        let what = format!("{row}: {what} per 1M ETs");
        reading.report(bench, &what, &figure, CALLS_PER_MILLION_ETS);
    }
}

/// Times every ET of a run, from the journal's first. The clock's own cost is included.
fn latency(bench: &mut Bench, row: &str, workload: Workload, reading: Reading) {
    let mut times = vec![Duration::MAX; workload.transactions as usize];
    let round = |_| {
        with_host(workload, reading, |host| {
            let mut writer = host.writer();
            for (transaction, time) in (0..).zip(&mut times) {
                writer.insert(workload, transaction);
                let start = Instant::now();
                writer.et();
                *time = start.elapsed();
            }
        });
        times.sort_unstable();
        let [p50, p999, p9999, max] = [0.5, 0.999, 0.9999, 1.0]
            .map(|share| times[((times.len() - 1) as f64 * share) as usize]);
        println!("{row}: p50 {p50:.1?}, p99.9 {p999:.1?}, p99.99 {p9999:.1?}, max {max:.1?}");
        p999
    };
    let best = (0..ROUNDS).map(round).min().unwrap();
    let figure = Figure::cost("tapline", best.as_secs_f64() * 1e6, "us");
    reading.report(
        bench,
        &format!("{row}: p99.9 of ET"),
        &figure,
        LATENCY_LIMIT_MICROS,
    );
}

fn threads(bench: &mut Bench, row: &str, workload: Workload, reading: Reading) {
    let contender = |name, threads| {
        let workload = Workload {
            threads,
            ..workload
        };
        Contender::new(name, move || {
            with_host(workload, reading, |host| host.run(workload))
        })
    };
    let contenders = [contender("two threads", 2), contender("one thread", 1)];
    let [two, one] = bench
        .interleave(row, ROUNDS, contenders)
        .map(|rounds| rounds.ns_per(workload.changes()));
    let target = match reading {
        Reading::None => Target::Faster(TWO_THREADS_OVER_ONE),
        Reading::Live => Target::None,
    };
    bench.compare(&format!("{row}: a change, two threads"), &two, &one, target);
}

impl Reading {
    fn report(self, bench: &mut Bench, what: &str, figure: &Figure, limit: f64) {
        match self {
            Self::None => bench.at_most(what, figure, limit),
            Self::Live => bench.note(what, figure),
        }
    }
}

/// Has `write` put the workload into a new journal, and checks that it all arrived.
fn with_host<T>(workload: Workload, reading: Reading, write: impl FnOnce(&Host) -> T) -> T {
    in_warm_scratch(workload, |scratch| {
        let dir = new_journal(scratch);
        let host = Host::open(&dir, NoSync);
        let result = thread::scope(|scope| {
            if reading == Reading::Live {
                scope.spawn(follower(&dir, workload));
            }
            write(&host)
        });
        if reading == Reading::None {
            workload.read_back(&dir);
        }
        host.discard(&dir);
        result
    })
}

/// Does what a consumer does to a journal: reads, sleeps when it has caught up, and prunes.
fn follower(dir: &Path, workload: Workload) -> impl FnOnce() + Send + use<> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let journal = Journal::open(dir, &Options::default()).unwrap();
    let mut subscription = journal.subscribe("bench", false).unwrap();
    let mut reader = journal.read_from_start().unwrap();
    move || {
        let start = Instant::now();
        let mut tally = Tally::default();
        loop {
            while tally.take(&mut reader) {}
            if tally.records >= workload.changes() || start.elapsed() > PATIENCE {
                return tally.check(workload);
            }
            if subscription.would_release(reader.position()) {
                subscription.acknowledge(reader.position()).unwrap();
            }
            reader.wait(Duration::from_secs(1));
        }
    }
}
