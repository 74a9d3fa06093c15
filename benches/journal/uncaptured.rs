//! What a host pays for a change to a table that is not captured.

use tapline::Durability::NoSync;
use tapline_benches::{Bench, Contender, timed};

use crate::library::Host;
use crate::workload::{TABLE, in_scratch, new_journal};

const ROUNDS: usize = 5;
const CHANGES: u64 = 20_000_000;
/// More than a writer remembers definitions for.
const TABLES: u32 = 1024;

pub fn rows(bench: &mut Bench) {
    if !bench.wants("uncaptured") {
        return;
    }
    let changes = bench.scaled(CHANGES);
    let [ours] = in_scratch(|scratch| {
        let host = Host::open(&new_journal(scratch), NoSync);
        (TABLE..TABLE + TABLES).for_each(|table| host.leave_uncaptured(table));
        let mut writer = host.writer();
        let round = || {
            timed(|| {
                (0..changes).for_each(|isn| writer.insert_into(TABLE + isn as u32 % TABLES, isn));
                writer.et();
            })
        };
        bench.race("uncaptured", ROUNDS, [Contender::new("tapline", round)])
    });
    let what = "uncaptured: a change, 1,024 tables in turn";
    bench.at_most(what, &ours.ns_per(changes), 5.0);
}
