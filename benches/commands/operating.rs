//! Every other command, on a source of one table and on one of thousands.

use std::fs;
use std::time::Instant;

use tapline_benches::programs::{is_replicating, tapline};
use tapline_benches::{Bench, Running, Usage, scratch};

use crate::shape::Shape;
use crate::source::{SQLITE, Source};
use crate::{Cost, report};

const CONFIG: &str = "
[sources.shop]
url = 'sqlite:source.db'
[targets.copy]
url = 'sqlite:copy.db'
[requests.all]
source = 'shop'
targets = ['copy']
";

pub fn run(bench: &mut Bench) {
    let row = "commands/operating/one";
    if bench.wants(row) {
        report(bench, row, &operate(1), &[]);
    }
    let (row, tables) = ("commands/operating/tables", bench.scaled(200));
    if bench.wants(row) {
        report(bench, row, &operate(10 * tables), &operate(tables));
    }
}

fn operate(tables: u64) -> Vec<Cost> {
    let (folder, shape) = (
        scratch(),
        Shape {
            tables,
            ..Shape::SMALLEST
        },
    );
    let folder = folder.path();
    let mut source = Source::new("sqlite", folder, shape);
    let configure =
        |text: &str| fs::write(folder.join("tapline.toml"), text).expect("write the configuration");
    let command = |line: &str| {
        let step = line.replace(&format!(" {SQLITE}"), "");
        Cost::of(&step, folder, &Vec::from_iter(line.split(' ')))
    };
    let run = |step: &str| {
        let began = Instant::now();
        let mut controller = Running::logged(tapline(folder).arg("run"), &folder.join("log"));
        controller.wait_until("it replicates", || is_replicating(folder));
        let (step, time) = (step.to_owned(), began.elapsed());
        let bytes = Usage::of(controller.id()).map(|usage| usage.private_bytes);
        (controller, Cost { step, time, bytes })
    };
    configure(CONFIG);
    let mut costs = Vec::from(["--version", "validate"].map(command));
    costs.push(run("run, first").1);
    let (controller, restart) = run("run, again");
    costs.push(restart);
    costs.extend(["status", "status --json", "reload all t0", "stop all"].map(command));
    source.write_backlog(folder, shape);
    costs.extend(
        [
            &format!("journal show {SQLITE}"),
            &format!("journal check {SQLITE}"),
            &format!("journal set {SQLITE} --when-full reload"),
            "start all",
            "reload all",
            "verify",
            "aside list",
        ]
        .map(command),
    );
    configure(&format!(
        "{CONFIG}[requests.all.table.t0]\nwhere = 'id > 5'\n"
    ));
    costs.extend(["deploy --wait", "capture disable all", "capture enable all"].map(command));
    costs.extend(["stop --all", "queue delete all --yes"].map(command));
    drop(controller);
    costs.extend(
        [
            &*format!("journal forget {SQLITE} sqlite:copy.db"),
            &format!("journal discard {SQLITE} --yes"),
            &format!("capture remove {SQLITE}"),
        ]
        .map(command),
    );
    costs
}
