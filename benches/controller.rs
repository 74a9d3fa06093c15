//! The built `tapline run`: what it costs while idle, and how soon `status` answers under load.
//!
//! Sources and targets are SQLite files, and the stock `sqlite3` writes, with the built extension.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tapline_benches::{Bench, Figure, built, scratch, timed};

const REQUESTS: usize = 20;
const TABLES: usize = 1000;
/// `/proc` counts processor time in these on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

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
    let controller = Running::controller(folder.path(), &config);
    sleep(Duration::from_secs(2));
    let (began, ticks) = (Instant::now(), controller.ticks());
    sleep(Duration::from_secs(bench.scaled(30)));
    let share = (controller.ticks() - ticks) / TICKS_PER_SECOND / began.elapsed().as_secs_f64();
    let processor = Figure::cost("tapline", share * 100.0, "%");
    bench.at_most(&format!("{row}, of a core"), &processor, 1.0);
    let resident = Figure::cost("tapline", controller.resident_bytes() / 1e6, "MB");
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
    let _controller = Running::controller(folder, &(pair + &request(0, 0, "*")));
    let mut writer = Running(shell(folder, "source0.db").spawn().expect("start sqlite3"));
    let mut input = writer.0.stdin.take().expect("it has a pipe");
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
    run_sql(shell(folder, &format!("source{pair}.db")), &sql);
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

fn shell(folder: &Path, database: &str) -> Command {
    let load = format!(".load '{}'", built("libtapline_sqlite.so").display());
    let mut shell = Command::new("sqlite3");
    shell.args([
        "-bail",
        "-init",
        "/dev/null",
        "-cmd",
        ".timeout 60000",
        "-cmd",
        &load,
    ]);
    shell.args(["-cmd", "PRAGMA synchronous = NORMAL", database]);
    shell.current_dir(folder).stdin(Stdio::piped());
    shell
}

fn run_sql(mut shell: Command, sql: &str) -> String {
    let mut child = shell.stdout(Stdio::piped()).spawn().expect("start sqlite3");
    let input = child.stdin.as_mut().expect("it has a pipe");
    input.write_all(sql.as_bytes()).expect("send the SQL");
    let output = child.wait_with_output().expect("wait for sqlite3");
    assert!(output.status.success(), "sqlite3 has failed");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn applied_rows(folder: &Path) -> f64 {
    let counts = String::from_iter((0..TABLES).map(|t| format!("SELECT max(id) FROM t{t};\n")));
    let counts = run_sql(shell(folder, "target0.db"), &format!("BEGIN; {counts}"));
    let number = |line: &str| line.parse::<f64>().expect("a count");
    counts.lines().map(number).sum()
}

fn tapline(folder: &Path) -> Command {
    let mut command = Command::new(built("tapline"));
    command.current_dir(folder);
    command
}

/// What `tapline status` prints, if all is well.
fn ask(folder: &Path, options: &[&str]) -> Option<String> {
    let output = tapline(folder).arg("status").args(options).output();
    let output = output.expect("run tapline status");
    (output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A process that ends with the benchmark.
struct Running(Child);

impl Running {
    /// Returns once every table is loaded.
    fn controller(folder: &Path, config: &str) -> Self {
        fs::write(folder.join("tapline.toml"), config).expect("write the configuration");
        let log = File::create(folder.join("log")).expect("create the log");
        let child = tapline(folder).arg("run").stdout(log).spawn();
        let (mut controller, began) = (Self(child.expect("start tapline run")), Instant::now());
        // The state of the whole comes first.
        let is_loaded = |status: String| {
            let state = status.split_once(r#""state":"#);
            state.is_some_and(|(_, rest)| rest.starts_with(r#""Replicating""#))
        };
        while !ask(folder, &["--json"]).is_some_and(is_loaded) {
            let is_running = matches!(controller.0.try_wait(), Ok(None));
            assert!(
                is_running && began.elapsed().as_secs() < 120,
                "it has not loaded the tables"
            );
            sleep(Duration::from_millis(200));
        }
        controller
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0.id())).expect("read /proc")
    }

    /// Of all its threads, in the program and in the kernel.
    fn ticks(&self) -> f64 {
        let number = |field: &str| field.parse::<f64>().expect("a number");
        self.read("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(number)
            .sum()
    }

    /// With the pages of the program and of the journals that it has mapped.
    fn resident_bytes(&self) -> f64 {
        let status = self.read("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
        kibibytes.expect("VmRSS is a number") * 1024.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
