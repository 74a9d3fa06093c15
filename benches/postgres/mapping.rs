//! What a mapping and a user exit cost, beside the plain mirror of the same backlog.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;

use tapline::{Durability, Event, Journal};
use tapline_benches::{Bench, Contender, Figure, Target, timed};
use tapline_consumer::{
    Changes, Mapper, Options, Progress, Request, SourceUrl, Stop, TableMapping, UserExit,
};

use crate::cluster::{Clusters, fresh, url};
use crate::servers::host::Host;
use crate::servers::workload::{Kind, Workload};
use crate::servers::{copy_journal, run};

const ROUNDS: usize = 3;
const EXIT_ROUNDS: usize = 9;
const LEAST_SHARE: f64 = 0.9;
const MOST_EXIT_NS: f64 = 50.0;
/// A batch is emptied after so many changes.
const BATCH: usize = 2000;

pub fn race(bench: &mut Bench, clusters: &Clusters) {
    for (name, kind, rows, changes) in [
        ("insert", Kind::Insert, 0, 500_000),
        ("update", Kind::Update, 100_000, 150_000),
    ] {
        let (rows, changes) = (bench.scaled(rows), bench.scaled(changes));
        let workload = Workload {
            kind,
            rows,
            changes,
        };
        let row = format!("postgres/mapping/{name}");
        if bench.wants(&row) {
            mapped(bench, &row, clusters, &workload);
        }
        let row = format!("postgres/exit/{name}");
        if bench.wants(&row) {
            exit(bench, &row, &workload);
        }
    }
}

/// Both conditions are evaluated and every row passes, so the target has no less to do.
fn mapping() -> Request {
    let mapping = TableMapping {
        table: "t".into(),
        filter: Some("n >= 0 AND name NOT IN ('DE', 'FR')".into()),
        rename: vec![("name".into(), "label".into())],
        computed: vec![("odd".into(), "n * 2 + 1".into())],
        ..TableMapping::default()
    };
    Request {
        mappings: vec![mapping],
        ..Request::default()
    }
}

fn append_backlog(journal: &Path, workload: &Workload) {
    let mut host = Host::new(journal, &workload.tables(), Durability::NoSync);
    workload.backlog(|changes| host.commit(changes));
}

/// Times all of `replicate --once`, from connecting until the target is on disk.
fn mapped(bench: &mut Bench, row: &str, clusters: &Clusters, workload: &Workload) {
    let scratch = tapline_benches::scratch();
    let (folder, journal) = (scratch.path(), scratch.path().join("journal"));
    let options = |request| Options {
        once: true,
        requests: vec![request],
        parallel: std::num::NonZeroUsize::new(1),
        ..Options::default()
    };
    // Each has a database with the first rows, and a journal that leads on from there.
    for (name, request) in [("mapped", mapping()), ("mirror", Request::default())] {
        drop(Host::started(&journal, workload));
        let (source, start) = (
            SourceUrl::Journal(journal.clone()),
            fresh(&clusters.target, "template0"),
        );
        run(&source, &url(&start), &options(request), &Stop::default());
        start.execute("VACUUM (FREEZE, ANALYZE)");
        let mut server = clusters.target.session();
        server.execute(&format!("DROP DATABASE IF EXISTS {name}"));
        server.execute(&format!("ALTER DATABASE work RENAME TO {name}"));
        append_backlog(&journal, workload);
        std::fs::rename(&journal, folder.join(name)).unwrap();
    }
    let expected = std::cell::OnceCell::new();
    let apply = |name: &str, request: Request, columns: &str| {
        let source = copy_journal(&folder.join(name), journal.clone());
        let (target, options) = (fresh(&clusters.target, name), options(request));
        let time = timed(|| run(&source, &url(&target), &options, &Stop::default()));
        let hash = format!("hash_record_extended((id, n, {columns}), 0)");
        let digest = target.value(&format!("SELECT count(*), sum({hash}) FROM t"));
        assert_eq!(*expected.get_or_init(|| digest.clone()), digest);
        time
    };
    let [mapped, mirror] = bench.interleave(
        row,
        ROUNDS,
        [
            Contender::new("mapped", || apply("mapped", mapping(), "label, odd")),
            Contender::new("mirror", || {
                apply("mirror", Request::default(), "name, n * 2 + 1")
            }),
        ],
    );
    let [mapped, mirror] = [mapped, mirror].map(|it| it.per_second(workload.changes));
    bench.compare(row, &mapped, &mirror, Target::Faster(LEAST_SHARE));
}

/// Times reading and decoding alone, where the target's time cannot hide the exit's.
fn exit(bench: &mut Bench, row: &str, workload: &Workload) {
    let scratch = tapline_benches::scratch();
    let (folder, library) = (scratch.path(), scratch.path().join("nothing.so"));
    let mut cc = Command::new("cc");
    cc.current_dir(env!("CARGO_MANIFEST_DIR"));
    cc.args([
        "-shared",
        "-fPIC",
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I../include",
    ]);
    let built = cc.args(["postgres/nothing.c", "-o"]).arg(&library).status();
    assert!(built.unwrap().success());
    let journal = folder.join("journal");
    drop(Host::started(&journal, workload));
    let all = Journal::open(&journal, &Default::default()).unwrap();
    let start = all.end().unwrap();
    append_backlog(&journal, workload);

    let decode = |library: Option<&Path>| {
        let exit = library.map(|library| UserExit {
            library: library.into(),
            ..UserExit::default()
        });
        let (request, progress) = (
            Request {
                exit,
                ..Request::default()
            },
            Progress::default(),
        );
        let mapper = Mapper::new(&request).unwrap();
        mapper.count_exit_in(&progress);
        let mut decoder = mapper
            .decoder(&all.tables().unwrap()[0], Default::default())
            .unwrap();
        let mut reader = all.read_after(start).unwrap();
        let (mut out, mut count) = (Changes::default(), 0);
        let time = timed(|| {
            while let Some(event) = reader.next().unwrap() {
                let Event::Change(change) = event else {
                    continue;
                };
                match (change.before, change.after) {
                    (None, Some(after)) => decoder.insert(0, after, &mut out).unwrap(),
                    (before, Some(after)) => decoder.update(0, before, after, &mut out).unwrap(),
                    _ => continue,
                }
                count += 1;
                if count % BATCH == 0 {
                    black_box(&mut out).clear();
                }
            }
        });
        let calls = library.map_or(0, |_| workload.changes);
        assert_eq!(count as u64, workload.changes);
        assert_eq!(progress.statistics().policies.exit_calls, calls);
        time
    };
    let [with, without] = bench.interleave(
        row,
        EXIT_ROUNDS,
        [
            Contender::new("with an exit", || decode(Some(&library))),
            Contender::new("without", || decode(None)),
        ],
    );
    let more = (with.best_seconds() - without.best_seconds()) * 1e9 / workload.changes as f64;
    bench.at_most(
        row,
        &Figure::cost("an exit that does nothing", more, "ns"),
        MOST_EXIT_NS,
    );
}
