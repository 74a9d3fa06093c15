//! From a backlog in the journal to a SQLite target, beside `sqlite3changeset_apply`.
//!
//! Both sides use one build of SQLite with the same settings, start from the same file, and are
//! timed from opening the target until it is closed and on disk. Every result is checked. The peer
//! has its changesets in memory and one transaction for all. It runs on changesets of 1,000 changes
//! and on a single one, and the faster way counts.

mod changeset;
mod initial_state;
mod workload;

use std::path::Path;

use tapline_benches::{Bench, Contender, Target, timed};
use tapline_consumer::SourceUrl;
use workload::{Change, Workload, replicate};

const ROUNDS: usize = 3;
const CHANGES: u64 = 200_000;

fn main() {
    let mut bench = Bench::from_args();
    let changes = bench.scaled(CHANGES) as usize;
    let insert = Workload {
        change: Change::Insert,
        changes,
        rows: changes,
        scattered: false,
        per_transaction: 1000,
        columns: 10,
        tables: 1,
    };
    let update = Workload {
        change: Change::Update,
        ..insert
    };
    let delete = Workload {
        change: Change::Delete,
        ..insert
    };
    let scattered = |workload| Workload {
        scattered: true,
        ..workload
    };
    let lone = Workload {
        per_transaction: 1,
        ..insert
    };
    let wide = Workload {
        changes: changes / 10,
        rows: changes / 10,
        columns: 100,
        ..insert
    };
    let spread = Workload {
        tables: 500,
        per_transaction: 10,
        ..insert
    };
    let hot = Workload {
        change: Change::Update,
        rows: 1,
        ..lone
    };
    for (row, workload, factor) in [
        ("apply/insert", insert, 2.0),
        ("apply/update", update, 1.5),
        ("apply/delete", delete, 2.0),
        ("apply/scattered/insert", scattered(insert), 2.0),
        ("apply/scattered/update", scattered(update), 1.5),
        ("apply/scattered/delete", scattered(delete), 2.0),
        ("apply/one-row-transactions", lone, 2.0),
        ("apply/100-columns", wide, 1.0),
        ("apply/500-tables", spread, 1.0),
    ] {
        if bench.wants(row) {
            against_changesets(&mut bench, row, workload, Target::Faster(factor));
        }
    }
    // A changeset holds only the last of these changes, so there is nothing to compare with.
    if bench.wants("apply/hot-row") {
        let backlog = hot.backlog();
        let [ours] = bench.interleave("apply/hot-row", ROUNDS, [tapline(&backlog)]);
        bench.note("apply/hot-row", &ours.per_second(changes as u64));
    }
    for (row, workload) in [
        ("apply/initial-state/1-table", insert),
        ("apply/initial-state/500-tables", spread),
    ] {
        if bench.wants(row) {
            initial_state::race(&mut bench, row, workload);
        }
    }
    bench.finish();
}

fn against_changesets(bench: &mut Bench, row: &str, workload: Workload, target: Target) {
    let backlog = workload.backlog();
    let peer = |name, changesets| {
        contender(name, &backlog, move |_, target| {
            changeset::apply(target, changesets)
        })
    };
    let contenders = [
        tapline(&backlog),
        peer("changesets of 1,000", &backlog.small_changesets),
        peer("one changeset", &backlog.one_changeset),
    ];
    let [ours, small, one] = bench.interleave(row, ROUNDS, contenders);
    let changes = workload.changes as u64;
    let peer = small.or_faster(one).per_second(changes);
    bench.compare(row, &ours.per_second(changes), &peer, target);
}

fn tapline(backlog: &workload::Backlog) -> Contender<'_> {
    contender("tapline", backlog, |journal, target| {
        replicate(SourceUrl::Journal(journal.into()), target);
    })
}

fn contender<'a>(
    name: &'static str,
    backlog: &'a workload::Backlog,
    apply: impl Fn(&Path, &Path) + 'a,
) -> Contender<'a> {
    Contender::new(name, move || {
        let (journal, target) = backlog.reset();
        let time = timed(|| apply(&journal, &target));
        backlog.check(&target);
        time
    })
}
