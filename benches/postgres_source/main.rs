//! From PostgreSQL to PostgreSQL, beside its own logical replication.
//!
//! `PG_CONFIG` chooses the build of both servers, and of the module.

#[expect(
    dead_code,
    reason = "the rest is for a backlog that is used many times"
)]
#[path = "../postgres/cluster.rs"]
mod cluster;
mod initial_copy;
mod live;
mod pair;
mod relayed;
#[expect(dead_code, reason = "the rest is for sources that are not PostgreSQL")]
#[path = "../servers/mod.rs"]
mod servers;
mod workload;

use std::cell::{Cell, RefCell};

use cluster::Clusters;
use pair::{Follower, Pair};
use tapline_benches::{Bench, Contender, Figure, Target};
use workload::Workload;

const ROUNDS: usize = 2;

fn main() {
    let mut bench = Bench::from_args();
    let clusters = Clusters::start(tapline_testbed::Builder::start_host);
    let for_updates = if clusters.version >= 18 { 2.2 } else { 2.5 };
    for (row, workload, changes, factor) in [
        ("tpcb", Workload::Tpcb, 200_000, Some(2.5)),
        ("insert", Workload::Insert, 600_000, Some(2.5)),
        ("update", Workload::Update, 150_000, Some(for_updates)),
        ("other/mixed-types", Workload::MixedTypes, 100_000, None),
        (
            "other/one-transaction",
            Workload::OneTransaction,
            400_000,
            None,
        ),
    ] {
        let row = format!("postgres_source/{row}");
        if bench.wants(&row) {
            let changes = bench.scaled(changes);
            let pair = Pair::new(&clusters, |database| workload.prepare(database));
            catch_up(&mut bench, &row, &pair, changes, factor, |round| {
                workload.write(&pair.source, changes, round);
            });
        }
    }
    live::race_pgbench(&mut bench, &clusters);
    live::race_latency(&mut bench, &clusters);
    initial_copy::race(&mut bench, &clusters);
    relayed::race(&mut bench, &clusters);
    bench.finish();
}

/// Each round has a new backlog, which both followers take from the same WAL.
fn catch_up(
    bench: &mut Bench,
    row: &str,
    pair: &Pair,
    changes: u64,
    factor: Option<f64>,
    write: impl Fn(u64),
) {
    let written = Cell::new(0);
    let cpu = [RefCell::new(Vec::new()), RefCell::new(Vec::new())];
    let contender = |follower: Follower| {
        let (written, write, cpu) = (&written, &write, &cpu[follower as usize]);
        Contender::new(follower.name(), move || {
            if cpu.borrow().len() as u64 == written.get() {
                pair.write_backlog(|| write(written.get()));
                written.set(written.get() + 1);
            }
            let (time, seconds) = pair.with_source_cpu(|| pair.catch_up(follower));
            pair.check(follower);
            cpu.borrow_mut().push(seconds);
            time
        })
    };
    let rounds = factor.map_or(1, |_| ROUNDS);
    let [ours, peer] = bench.interleave(row, rounds, Follower::BOTH.map(contender));
    let target = factor.map_or(Target::None, Target::Faster);
    bench.compare(
        row,
        &ours.per_second(changes),
        &peer.per_second(changes),
        target,
    );

    let least = |follower: Follower| {
        let seconds = cpu[follower as usize]
            .take()
            .into_iter()
            .fold(f64::NAN, f64::min);
        Figure::cost(follower.name(), seconds * 1e9 / changes as f64, "ns")
    };
    let [ours, peer] = Follower::BOTH.map(least);
    let target = factor.map_or(Target::None, |_| Target::CostsAtMost(0.33));
    bench.compare(&format!("{row}, source's CPU"), &ours, &peer, target);
}
