//! `TAPLINE_NOSYNC` on one thread, and reading what it wrote.

use tapline::Durability::NoSync;
use tapline_benches::{Bench, Contender, Rounds, Target};

use crate::library::Host;
use crate::workload::{Workload, in_warm_scratch, new_journal};
use crate::{floor, peers};

const ROUNDS: usize = 3;
/// Changes per transaction; times as fast as the faster peer; times the floor's cost.
const ROWS: [(u64, f64, f64); 3] = [(1, 8.0, 1.5), (10, 4.0, 1.0), (100, 2.0, 1.0)];

pub fn rows(bench: &mut Bench) {
    for (changes_each, over_peers, of_floor) in ROWS {
        let row = format!("nosync/{changes_each}");
        if !bench.wants(&row) {
            continue;
        }
        let workload = Workload::gigabyte(bench, changes_each);
        let mut reading = Rounds {
            name: "reading",
            times: Vec::new(),
        };
        let write_and_read = || {
            in_warm_scratch(workload, |scratch| {
                let dir = new_journal(scratch);
                let host = Host::open(&dir, NoSync);
                let time = host.run(workload);
                reading.times.push(workload.read_back(&dir));
                host.discard(&dir);
                time
            })
        };
        let contenders = [
            Contender::new("writing", write_and_read),
            Contender::new("floor", || {
                in_warm_scratch(workload, |dir| floor::mapped(dir, workload))
            }),
            Contender::new("commitlog", || {
                in_warm_scratch(workload, |dir| peers::commitlog(dir, workload))
            }),
            Contender::new("raft-engine", || {
                in_warm_scratch(workload, |dir| peers::raft_engine(dir, workload, NoSync))
            }),
        ];
        let [ours, floor, commitlog, raft_engine] = bench.race(&row, ROUNDS, contenders);
        reading.times.truncate(ours.times.len());

        let [ours, floor, peer, reading] = [ours, floor, commitlog.or_faster(raft_engine), reading]
            .map(|rounds| rounds.ns_per(workload.changes()));
        let what = format!("{row}: a change");
        bench.compare(&what, &ours, &peer, Target::Faster(over_peers));
        bench.compare(&what, &ours, &floor, Target::CostsAtMost(of_floor));
        let what = format!("{row}: reading a change");
        bench.compare(&what, &reading, &ours, Target::Faster(1.0));
    }
}
