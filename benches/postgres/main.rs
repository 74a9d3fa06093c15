//! PostgreSQL as a target, beside its own logical replication and its own bulk load.
//!
//! `PG_CONFIG` chooses the server. The peer's source is a second one, of the same build.

mod backlog;
mod cluster;
mod initial_state;
mod latency;
mod mapping;
mod policies;
#[path = "../servers/mod.rs"]
mod servers;

use backlog::Backlog;
use cluster::Clusters;
use servers::workload::{Kind, Workload};
use tapline_benches::{Bench, Contender, Figure, Target};

const ROUNDS: usize = 2;
const MOST_MEMORY_MB: f64 = 128.0;

fn main() {
    servers::serve_as_child();
    let mut bench = Bench::from_args();
    let clusters = Clusters::start(tapline_testbed::Builder::start);
    let factor = if clusters.version >= 18 { 2.5 } else { 3.0 };
    let (stated, none) = (Target::Faster(factor), Target::None);
    for (row, kind, rows, changes, target) in [
        ("tpcb", Kind::Tpcb, 500_000, 200_000, stated),
        ("insert", Kind::Insert, 0, 500_000, stated),
        ("update", Kind::Update, 500_000, 150_000, stated),
        ("other/delete", Kind::Delete, 150_000, 100_000, none),
        ("other/100-columns", Kind::Wide, 0, 20_000, none),
        ("other/3-indexes", Kind::Indexed, 50_000, 50_000, none),
        ("other/500-tables", Kind::ManyTables, 50_000, 50_000, none),
        ("other/keyless", Kind::Keyless, 1_000, 30_000, none),
        ("other/hot-row", Kind::HotRow, 1, 20_000, none),
    ] {
        let row = format!("postgres/{row}");
        if bench.wants(&row) {
            let workload = Workload {
                kind,
                rows: bench.scaled(rows),
                changes: bench.scaled(changes),
            };
            catch_up(&mut bench, &row, &Backlog::new(&clusters, workload), target);
        }
    }
    mapping::race(&mut bench, &clusters);
    if bench.wants("postgres/latency") {
        latency::race(&mut bench, &clusters);
    }
    if bench.wants("postgres/initial-state") {
        initial_state::race(&mut bench, &clusters);
    }
    if bench.wants("postgres/change-table") {
        policies::change_table(&mut bench, &clusters);
    }
    if bench.wants("postgres/collisions") {
        policies::collisions(&mut bench, &clusters);
    }
    if bench.wants("postgres/memory") {
        memory(&mut bench, &clusters);
    }
    bench.finish();
}

fn catch_up(bench: &mut Bench, row: &str, backlog: &Backlog<'_>, target: Target) {
    let ours = |name, parallel| Contender::new(name, move || backlog.by_tapline(parallel));
    let peer = Contender::new("subscription", || backlog.by_subscription());
    let changes = backlog.workload.changes;
    if matches!(target, Target::None) {
        let [one, peer] = bench.interleave(row, ROUNDS, [ours("tapline", 1), peer]);
        return bench.compare(
            row,
            &one.per_second(changes),
            &peer.per_second(changes),
            target,
        );
    }
    let [one, two, peer] = bench.interleave(
        row,
        ROUNDS,
        [ours("tapline", 1), ours("parallel = 2", 2), peer],
    );
    let peer = peer.per_second(changes);
    bench.compare(row, &one.per_second(changes), &peer, target);
    let target = if backlog.workload.kind == Kind::Insert {
        Target::Faster(3.5)
    } else {
        Target::None
    };
    bench.compare(
        &format!("{row}, parallel = 2"),
        &two.per_second(changes),
        &peer,
        target,
    );
}

fn memory(bench: &mut Bench, clusters: &Clusters) {
    let changes = bench.scaled(200_000);
    for times in [1, 10] {
        let workload = Workload {
            kind: Kind::Insert,
            rows: 0,
            changes: times * changes,
        };
        let scratch = tapline_benches::scratch();
        let journal = scratch.path().join("journal");
        let mut host = servers::host::Host::started(&journal, &workload);
        workload.backlog(|changes| host.commit(changes));
        drop(host);
        let target = cluster::fresh(&clusters.target, "template0");
        let source = tapline_consumer::SourceUrl::Journal(journal);
        let peak = servers::peak_memory(&source, &cluster::url(&target));
        assert_eq!(
            target.value("SELECT count(*) FROM t"),
            workload.changes.to_string()
        );
        let what = format!("postgres/memory, {} changes", workload.changes);
        bench.at_most(&what, &Figure::cost("tapline", peak, "MB"), MOST_MEMORY_MB);
    }
}
