//! Short-lived hosts: opening a large journal, and the disk that a lightly used one takes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tapline::Durability::{self, Durable, NoSync};
use tapline::{Journal, Options};
use tapline_benches::{Bench, Figure, timed};

use crate::library::Host;
use crate::workload::{Workload, in_scratch, new_journal};

const MODES: [(&str, Durability); 2] = [("nosync", NoSync), ("durable", Durable)];
const OPENINGS: usize = 101;
const ONE_COMMIT: Workload = Workload {
    transactions: 1,
    changes_each: 1,
    threads: 1,
};

pub fn rows(bench: &mut Bench) {
    if bench.wants("open") {
        in_scratch(|scratch| open_large(bench, &new_journal(scratch)));
    }
    if bench.wants("light") {
        for (mode, durability) in MODES {
            let peak = in_scratch(|scratch| use_lightly(&scratch.join("journal"), durability));
            let figure = Figure::cost("tapline", peak as f64 / 1e6, "MB");
            bench.at_most(
                &format!("light: disk for 1,000 commits, {mode}"),
                &figure,
                16.0,
            );
        }
    }
}

/// Times open, define, one commit and close, with nobody else holding the journal open.
fn open_large(bench: &mut Bench, dir: &Path) {
    let mut filling = Workload::gigabyte(bench, 100);
    filling.transactions *= 9;
    Host::open(dir, NoSync).run(filling);
    Journal::open(dir, &Options::default())
        .unwrap()
        .sync()
        .unwrap();
    let gigabytes = disk_bytes(dir) / 1_000_000_000;
    assert!(gigabytes >= bench.scaled(10) - 1, "the journal was pruned");

    for (mode, durability) in MODES {
        let once = |_| timed(|| Host::open(dir, durability).writer().commit(ONE_COMMIT, 0));
        let mut times: Vec<_> = (0..OPENINGS).map(once).collect();
        let first = times[0];
        times.sort_unstable();
        let (median, worst) = (times[OPENINGS / 2], times[OPENINGS - 1]);
        println!("open, {mode}: first {first:.1?}, median {median:.1?}, worst {worst:.1?}");
        let figure = Figure::cost("tapline", median.as_secs_f64() * 1e3, "ms");
        bench.at_most(
            &format!("open: {gigabytes} GB, commit, close, {mode}"),
            &figure,
            5.0,
        );
    }
}

/// The most disk taken while 100 hosts, one after another, commit 10 transactions each.
fn use_lightly(dir: &Path, durability: Durability) -> u64 {
    let session = Workload {
        transactions: 10,
        changes_each: 10,
        threads: 1,
    };
    let visit = |_| {
        let host = Host::open(dir, durability);
        host.run(session);
        disk_bytes(dir)
    };
    (0..100).map(visit).max().unwrap()
}

/// As `du`. A file that goes away meanwhile counts for nothing.
fn disk_bytes(path: &Path) -> u64 {
    let own = path
        .metadata()
        .map_or(0, |metadata| metadata.blocks() * 512);
    let entries = path.read_dir().into_iter().flatten().flatten();
    own + entries.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}
