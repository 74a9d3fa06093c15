//! A host's first start, which defines its tables, and every later one, which defines them again.

use std::fs::{self, File};
use std::path::Path;

use tapline::Durability::Durable;
use tapline_benches::{Bench, Figure, Target, timed};

use crate::library::Host;
use crate::workload::{RECORD, TABLE, in_scratch};

const LATER_STARTS: usize = 5;
const COLUMNS: usize = 5;

pub fn rows(bench: &mut Bench) {
    for tables in [1, 2_000] {
        let row = format!("tables/{tables}/start");
        if !bench.wants(&row) {
            continue;
        }
        let fdts = |dir: &Path| {
            let host = Host::open(dir, Durable);
            (TABLE + 1..TABLE + tables).for_each(|table| host.define(table));
        };
        let typed = |dir: &Path| {
            Host::open(dir, Durable).define_typed(TABLE + 1..TABLE + 1 + tables, COLUMNS);
        };
        let floors = starts(
            |dir| write_files(dir, tables),
            |dir| read_files(dir, tables),
        );
        for (kind, ours) in [("FDT", starts(fdts, fdts)), ("typed", starts(typed, typed))] {
            let steps = [
                ("first", "a synced file each"),
                ("later", "reading a file each"),
            ];
            for (((step, name), ours), floor) in steps.into_iter().zip(ours).zip(floors) {
                let [ours, floor] = [ours, floor].map(|ms| Figure::cost(name, ms, "ms"));
                bench.compare(
                    &format!("{row}: {step}, {kind}"),
                    &ours,
                    &floor,
                    Target::None,
                );
            }
        }
    }
}

/// The milliseconds of the first start in an empty folder, and of the best of some later ones.
fn starts(first: impl Fn(&Path), later: impl Fn(&Path)) -> [f64; 2] {
    in_scratch(|dir| {
        let first = timed(|| first(dir));
        let later = (0..LATER_STARTS).map(|_| timed(|| later(dir))).min();
        [first, later.unwrap()].map(|time| time.as_secs_f64() * 1e3)
    })
}

fn write_files(dir: &Path, count: u32) {
    for number in 0..count {
        let path = dir.join(number.to_string());
        fs::write(&path, RECORD).unwrap();
        for synced in [&path, dir] {
            File::open(synced).unwrap().sync_all().unwrap();
        }
    }
}

fn read_files(dir: &Path, count: u32) {
    for number in 0..count {
        assert_eq!(fs::read(dir.join(number.to_string())).unwrap(), RECORD);
    }
}
