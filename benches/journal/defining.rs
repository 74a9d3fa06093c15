//! A host's first start, which defines its tables, and every later one, which defines them again.

use std::fs::{self, File};
use std::path::Path;

use tapline::Durability::Durable;
use tapline_benches::{Bench, Contender, Figure, Target, timed};

use crate::library::Host;
use crate::workload::{RECORD, TABLE, in_scratch};

const ROUNDS: usize = 3;
const COLUMNS: usize = 5;

pub fn rows(bench: &mut Bench) {
    for tables in [1, 2_000] {
        let start = |dir: &Path| {
            let host = Host::open(dir, Durable);
            (TABLE..TABLE + tables).for_each(|table| host.define(table));
        };
        let start_typed = |dir: &Path| {
            Host::open(dir, Durable).define_typed(TABLE + 1..TABLE + 1 + tables, COLUMNS);
        };
        let once = |start: &dyn Fn(&Path)| in_scratch(|dir| timed(|| start(dir)));
        let again = |first: &dyn Fn(&Path), later: &dyn Fn(&Path)| {
            in_scratch(|dir| {
                first(dir);
                timed(|| later(dir))
            })
        };
        let (write, read) = (
            |dir: &Path| write_files(dir, tables),
            |dir: &Path| read_files(dir, tables),
        );
        race(
            bench,
            &format!("tables/{tables}/define"),
            [
                Contender::new("FDT", || once(&start)),
                Contender::new("typed", || once(&start_typed)),
                Contender::new("a synced file each", || once(&write)),
            ],
        );
        race(
            bench,
            &format!("tables/{tables}/open"),
            [
                Contender::new("FDT", || again(&start, &start)),
                Contender::new("typed", || again(&start_typed, &start_typed)),
                Contender::new("reading a file each", || again(&write, &read)),
            ],
        );
    }
}

fn race(bench: &mut Bench, row: &str, contenders: [Contender; 3]) {
    if !bench.wants(row) {
        return;
    }
    let rounds = bench.interleave(row, ROUNDS, contenders);
    let [fdt, typed, floor] = rounds.map(|it| Figure::cost(it.name, it.best_seconds() * 1e3, "ms"));
    for ours in [fdt, typed] {
        bench.compare(
            &format!("{row}: {}", ours.name),
            &ours,
            &floor,
            Target::None,
        );
    }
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
