//! `replicate` and `verify`, from each source to each target.

use std::path::Path;
use std::sync::LazyLock;

use tapline_benches::programs::{output_of, tapline};
use tapline_benches::{Bench, scratch};
use tapline_testbed::{Engine, Server};

use crate::shape::Shape;
use crate::source::Source;
use crate::{Cost, report};

const TARGETS: [&str; 4] = ["sqlite", "postgres", "mysql", "jsonl"];

pub fn run(bench: &mut Bench) {
    let tenfold = |shape: &dyn Fn(u64) -> Shape| vec![shape(1), shape(10)];
    let with = |tables, columns, rows| Shape {
        tables,
        columns,
        rows,
    };
    let (rows, records, wide_rows) = (
        bench.scaled(100_000),
        bench.scaled(10_000),
        bench.scaled(4000),
    );
    let tables = bench.scaled(200);
    let mut rounds = Vec::new();
    for source in ["sqlite", "postgres", "nats", "journal"] {
        // An employee of the nucleus makes about ten rows.
        let rows = if source == "journal" { records } else { rows };
        rounds.push(("start", source, vec![Shape::SMALLEST]));
        rounds.push(("rows", source, tenfold(&|times| with(1, 5, rows * times))));
    }
    for source in ["sqlite", "postgres"] {
        rounds.push((
            "tables",
            source,
            tenfold(&|times| with(tables * times, 5, 10)),
        ));
        rounds.push((
            "columns",
            source,
            tenfold(&|times| with(1, 100 * times, wide_rows)),
        ));
    }
    for (what_grows, source, shapes) in rounds {
        let row = |target: &str| format!("commands/{what_grows}/{source}/{target}");
        let targets = Vec::from_iter(TARGETS.into_iter().filter(|it| bench.wants(&row(it))));
        if targets.is_empty() {
            continue;
        }
        let mut runs = Vec::from_iter(shapes.iter().map(|it| replicate(source, &targets, *it)));
        let (full, tenth) = (runs.pop().unwrap(), runs.pop().unwrap_or_default());
        for (at, target) in targets.into_iter().enumerate() {
            report(
                bench,
                &row(target),
                &full[at],
                tenth.get(at).map_or(&[], |it| it),
            );
        }
    }
}

/// The steps of each target, which all take the same backlog.
fn replicate(kind: &str, targets: &[&str], shape: Shape) -> Vec<Vec<Cost>> {
    let folder = scratch();
    let folder = folder.path();
    let mut source = Source::new(kind, folder, shape);
    let (from, targets) = (
        source.url(),
        Vec::from_iter(targets.iter().map(|it| new_target(it))),
    );
    let once = |step: &str, to: &str| Cost::of(step, folder, &["replicate", &from, to, "--once"]);
    let mut costs = Vec::from_iter(targets.iter().map(|to| vec![once("load", to)]));
    source.write_backlog(folder, shape);
    for (to, costs) in targets.iter().zip(&mut costs) {
        costs.push(once("backlog", to));
        costs.push(once("restart", to));
        match to.strip_prefix("jsonl:") {
            Some(file) => count_events(&folder.join(file), shape, kind == "journal"),
            None => costs.push(Cost::of("verify", folder, &["verify", &from, to])),
        }
    }
    if kind == "postgres" {
        // Its worker would go on reading the WAL of the next source.
        output_of(tapline(folder).args(["capture", "remove", &from]), "");
    }
    costs
}

fn new_target(kind: &str) -> String {
    static POSTGRES: LazyLock<Server> =
        LazyLock::new(|| Server::builder(Engine::Postgres).stock().start());
    static MYSQL: LazyLock<Server> =
        LazyLock::new(|| Server::builder(Engine::Mysql).stock().start());
    match kind {
        "postgres" => POSTGRES.database().url(),
        "mysql" => MYSQL.database().url(),
        _ => format!("{kind}:target.{kind}"),
    }
}

fn count_events(file: &Path, shape: Shape, has_child_rows: bool) {
    let bytes = std::fs::read(file).expect("read the events");
    let events = bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
    let expected = 2 * shape.all_rows();
    assert!(
        events == expected || has_child_rows && events > expected,
        "{events} events"
    );
}
