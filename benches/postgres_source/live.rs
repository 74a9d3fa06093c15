//! While a follower keeps up: the source's own rate, and the time from commit to visible.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tapline_benches::{Bench, Contender, Figure, Target, timed};

use crate::cluster::Clusters;
use crate::pair::{Follower, Pair};
use crate::servers::latency::{WARM_UP, measure};
use crate::servers::percentile;
use crate::workload::{Workload, insert_one, tpcb};

const ROUNDS: usize = 2;

/// Commits wait for the disk. The target's work is done on the same cores.
pub fn race_pgbench(bench: &mut Bench, clusters: &Clusters) {
    let row = "postgres_source/pgbench";
    if !bench.wants(row) {
        return;
    }
    let pair = &Pair::new(clusters, |database| Workload::Tpcb.prepare(database));
    let transactions = bench.scaled(12_000);
    let contender = |follower: Follower| {
        Contender::new(follower.name(), move || {
            pair.while_following(follower, || timed(|| tpcb(&pair.source, transactions, 1)))
        })
    };
    let rounds = bench.interleave(row, ROUNDS + 1, Follower::BOTH.map(contender));
    let [ours, peer] = rounds.map(|rounds| rounds.per_second(transactions));
    bench.compare(row, &ours, &peer, Target::Faster(1.0));
}

pub fn race_latency(bench: &mut Bench, clusters: &Clusters) {
    let row = "postgres_source/latency";
    if !bench.wants(row) {
        return;
    }
    let pair = &Pair::new(clusters, |database| Workload::Insert.prepare(database));
    let count = WARM_UP + bench.scaled(3000);
    let all = [RefCell::new(Vec::new()), RefCell::new(Vec::new())];
    let contender = |follower: Follower| {
        let all = &all[follower as usize];
        Contender::new(follower.name(), move || {
            let mut times = latencies(pair, follower, count);
            all.borrow_mut().extend(&times);
            Duration::from_secs_f64(percentile(&mut times, 50) / 1e3)
        })
    };
    bench.interleave(row, ROUNDS, Follower::BOTH.map(contender));
    for percent in [50, 99] {
        let [ours, peer] = Follower::BOTH.map(|follower| {
            let time = percentile(&mut all[follower as usize].borrow_mut(), percent);
            Figure::cost(follower.name(), time, "ms")
        });
        bench.compare(
            &format!("{row}, p{percent}"),
            &ours,
            &peer,
            Target::CostsAtMost(1.0),
        );
    }
}

pub fn latencies(pair: &Pair, follower: Follower, count: u64) -> Vec<Duration> {
    pair.source.execute("TRUNCATE t");
    let mut session = pair.source.session();
    pair.while_following(follower, || {
        measure(pair.target(follower), count, |id| {
            session.execute(&format!("BEGIN; {}", insert_one(id)));
            let start = Instant::now();
            session.execute("COMMIT");
            start
        })
    })
}
