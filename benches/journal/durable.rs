//! Durable commits of 1.5 KB, from one thread and from many.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tapline::Durability::Durable;
use tapline_benches::{Bench, Contender, Figure, Target};

use crate::library::Host;
use crate::workload::{Workload, in_scratch, new_journal};
use crate::{floor, peers};

const ROUNDS: usize = 4;
const SECTOR_BYTES: f64 = 512.0;

pub fn rows(bench: &mut Bench) {
    // A gigabyte would take minutes. These runs still cross several segments.
    for (threads, transactions) in [(1, 6_000), (16, 32_000), (64, 64_000)] {
        let row = format!("durable/{threads}");
        let workload = Workload {
            transactions: bench.scaled(transactions),
            changes_each: 10,
            threads,
        };
        match threads {
            _ if !bench.wants(&row) => {}
            1 => one_thread(bench, &row, workload),
            _ => many_threads(bench, &row, workload),
        }
    }
}

fn one_thread(bench: &mut Bench, row: &str, workload: Workload) {
    let mut least_bytes = f64::NAN;
    let contenders = [
        Contender::new("tapline", || {
            let (time, bytes) = commit_all(workload);
            least_bytes = least_bytes.min(bytes);
            time
        }),
        Contender::new("fdatasync", || {
            in_scratch(|dir| floor::synced(dir, workload))
        }),
    ];
    let [ours, floor] = bench
        .race(row, 2 * ROUNDS, contenders)
        .map(|rounds| rounds.per_second(workload.transactions));
    bench.compare(
        &format!("{row}: commits"),
        &ours,
        &floor,
        Target::Faster(0.9),
    );
    let written = Figure::cost(
        "tapline",
        least_bytes / 1e3 / workload.transactions as f64,
        "KB",
    );
    bench.at_most(
        &format!("{row}: written to disk per commit"),
        &written,
        16.0,
    );
}

fn many_threads(bench: &mut Bench, row: &str, workload: Workload) {
    let contenders = [
        Contender::new("tapline", || commit_all(workload).0),
        Contender::new("okaywal", || {
            in_scratch(|dir| peers::okaywal(dir, workload))
        }),
        Contender::new("raft-engine", || {
            in_scratch(|dir| peers::raft_engine(dir, workload, Durable))
        }),
    ];
    let [ours, okaywal, raft_engine] = bench.race(row, ROUNDS, contenders);
    let [ours, peer] = [ours, okaywal.or_faster(raft_engine)]
        .map(|rounds| rounds.per_second(workload.transactions));
    bench.compare(
        &format!("{row}: commits"),
        &ours,
        &peer,
        Target::Faster(1.5),
    );
}

/// The time of the commits, and the bytes that reached the disk from open to close.
fn commit_all(workload: Workload) -> (Duration, f64) {
    in_scratch(|scratch| {
        let dir = new_journal(scratch);
        let before = bytes_written_to_disk(&dir);
        let time = Host::open(&dir, Durable).run(workload);
        let bytes = bytes_written_to_disk(&dir) - before;
        workload.read_back(&dir);
        (time, bytes)
    })
}

/// The device's own count, which includes zero-filling, the file system's journal and all other
/// programs. NaN where the folder is on no block device.
fn bytes_written_to_disk(dir: &Path) -> f64 {
    const SECTORS_WRITTEN_FIELD: usize = 6;
    let device = dir.metadata().unwrap().dev();
    let (major, minor) = (libc::major(device), libc::minor(device));
    let Ok(stat) = std::fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")) else {
        return f64::NAN;
    };
    let sectors = stat.split_whitespace().nth(SECTORS_WRITTEN_FIELD).unwrap();
    sectors.parse::<f64>().unwrap() * SECTOR_BYTES
}
