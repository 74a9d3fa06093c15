//! The built `tapline run`: what it costs while idle, and how soon `status` answers under load.
//!
//! Sources and targets are SQLite files, and the stock `sqlite3` writes, with the built extension.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tapline_benches::programs::{is_replicating, output_of, sqlite3, status as ask, tapline};
use tapline_benches::{Bench, Figure, Running, Usage, scratch, timed};

const REQUESTS: usize = 20;
const TABLES: usize = 1000;

fn main() {
    let mut bench = Bench::from_args();
    idle(&mut bench, "controller/idle/1-consumer", 1);
    idle(&mut bench, "controller/idle/20-consumers", REQUESTS);
    status(&mut bench, "controller/status");
    bench.finish();
}

/// Twenty requests of five tables each, shared out among pairs of a source and a target.
fn idle(bench: &mut Bench, row: &str, pairs: usize) {
    if !bench.wants(row) {
        return;
    }
    let (folder, mut config) = (scratch(), String::new());
    for pair in 0..pairs {
        let requests = (pair..REQUESTS).step_by(pairs);
        let tables = (requests.clone()).flat_map(|r| (0..5).map(move |t| format!("r{r}_{t}")));
        config += &make_pair(folder.path(), pair, tables);
        config.extend(requests.map(|r| request(r, pair, &format!("r{r}_*"))));
    }
    let controller = start_controller(folder.path(), &config);
    sleep(Duration::from_secs(2));
    let usage = || Usage::of(controller.id()).expect("it runs");
    let (began, before) = (Instant::now(), usage());
    sleep(Duration::from_secs(bench.scaled(30)));
    let share =
        (usage().processor_seconds - before.processor_seconds) / began.elapsed().as_secs_f64();
    let processor = Figure::cost("tapline", share * 100.0, "%");
    bench.at_most(&format!("{row}, of a core"), &processor, 1.0);
    let resident = Figure::cost("tapline", usage().resident_bytes / 1e6, "MB");
    bench.at_most(&format!("{row}, resident"), &resident, 50.0);
    assert!(ask(folder.path(), &[]).is_some(), "it is no longer well");
}

/// From the command's start to its end, while a writer changes all tables as fast as it can.
fn status(bench: &mut Bench, row: &str) {
    if !bench.wants(row) {
        return;
    }
    let folder = scratch();
    let folder = folder.path();
    let pair = make_pair(folder, 0, (0..TABLES).map(|t| format!("t{t}")));
    let _controller = start_controller(folder, &(pair + &request(0, 0, "*")));
    let mut writer = Running::logged(&mut sqlite3(folder, "source0.db"), &folder.join("writer"));
    let mut input = writer.take_input();
    let rows = "SELECT 'a row of the load' FROM generate_series(1, 100)";
    let round = String::from_iter((0..TABLES).map(|t| format!("INSERT INTO t{t}(name) {rows};\n")));
    std::thread::spawn(move || while input.write_all(round.as_bytes()).is_ok() {});
    sleep(Duration::from_secs(2));

    let (began, applied) = (Instant::now(), applied_rows(folder));
    for (name, options) in [("table", &[][..]), ("JSON", &["--json"])] {
        let once = |_| timed(|| ask(folder, options).expect("all is well"));
        let mut times = Vec::from_iter((0..bench.scaled(100)).map(once));
        times.sort();
        for (which, percent) in [("median", 50), ("95th percentile", 95)] {
            let time = times[times.len() * percent / 100].as_secs_f64() * 1e3;
            let what = format!("{row}, {name}, {which}");
            bench.at_most(&what, &Figure::cost("tapline", time, "ms"), 100.0);
        }
    }
    let rate = (applied_rows(folder) - applied) / began.elapsed().as_secs_f64();
    assert!(rate > 0.0, "there was no load");
    let rate = Figure::rate("tapline", rate, "rows/s");
    bench.note(&format!("{row}, applied meanwhile"), &rate);
}

/// Makes a captured source, and returns its section and its target's.
fn make_pair(folder: &Path, pair: usize, tables: impl Iterator<Item = String>) -> String {
    let create = |name| {
        format!(
            "CREATE TABLE {name}(id INTEGER PRIMARY KEY, name TEXT);
             INSERT INTO {name}(name) SELECT 'a first row' FROM generate_series(1, 100);"
        )
    };
    let tables = String::from_iter(tables.map(create));
    let sql =
        format!("PRAGMA journal_mode = WAL; BEGIN; {tables} COMMIT; SELECT tapline_enable();");
    output_of(&mut sqlite3(folder, &format!("source{pair}.db")), &sql);
    format!(
        "[sources.s{pair}]\nurl = 'sqlite:source{pair}.db'\n\
         [targets.t{pair}]\nurl = 'sqlite:target{pair}.db'\n"
    )
}

fn request(number: usize, pair: usize, tables: &str) -> String {
    format!(
        "[requests.r{number}]\nsource = 's{pair}'\ntargets = ['t{pair}']\ntables = ['{tables}']\n"
    )
}

fn applied_rows(folder: &Path) -> f64 {
    let counts = String::from_iter((0..TABLES).map(|t| format!("SELECT max(id) FROM t{t};\n")));
    let counts = output_of(
        &mut sqlite3(folder, "target0.db"),
        &format!("BEGIN; {counts}"),
    );
    let number = |line: &str| line.parse::<f64>().expect("a count");
    counts.lines().map(number).sum()
}

/// Returns once every table is loaded.
fn start_controller(folder: &Path, config: &str) -> Running {
    fs::write(folder.join("tapline.toml"), config).expect("write the configuration");
    let mut controller = Running::logged(tapline(folder).arg("run"), &folder.join("log"));
    controller.wait_until("the tables are loaded", || is_replicating(folder));
    controller
}
