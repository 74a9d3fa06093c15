//! The built `tapline`, as users call it: each source to each target and each command, on inputs
//! of two sizes, to show that time and memory grow no faster than the work.

mod operating;
mod routes;
mod shape;
mod source;

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tapline_benches::programs::tapline;
use tapline_benches::{Bench, Figure, Target, Usage};

/// What the larger of two runs may cost for each unit of its work, against the smaller.
const GROWTH: f64 = 1.5;

fn main() {
    let mut bench = Bench::from_args();
    routes::run(&mut bench);
    operating::run(&mut bench);
    bench.finish();
}

/// One step of a run.
struct Cost {
    step: String,
    time: Duration,
    /// The peak of its private memory, if that was sampled.
    bytes: Option<f64>,
}

impl Cost {
    /// Runs `tapline`, which must succeed, from its start to its end.
    fn of(step: &str, folder: &Path, arguments: &[&str]) -> Self {
        let log = folder.join("printed");
        let file = std::fs::File::create(&log).expect("create a log");
        let mut command = tapline(folder);
        command
            .args(arguments)
            .stderr(file.try_clone().unwrap())
            .stdout(file);
        let began = Instant::now();
        let mut child = command.spawn().expect("start tapline");
        let (process, (running, ended)) = (child.id(), mpsc::channel::<()>());
        let sampler = std::thread::spawn(move || {
            let mut peak = None;
            while ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
                let bytes = Usage::of(process).map(|usage| usage.private_bytes);
                peak = bytes.into_iter().chain(peak).reduce(f64::max);
            }
            peak
        });
        let (status, time) = (child.wait().expect("wait for tapline"), began.elapsed());
        drop(running);
        let printed = || std::fs::read_to_string(&log).unwrap_or_default();
        assert!(status.success(), "tapline {arguments:?}:\n{}", printed());
        let (step, bytes) = (step.to_owned(), sampler.join().unwrap());
        Self { step, time, bytes }
    }

    fn milliseconds(&self, name: &'static str, times: f64) -> Figure {
        Figure::cost(name, self.time.as_secs_f64() * 1e3 * times, "ms")
    }
}

/// Holds each step of a run against the same step on a tenth of the input, if there was one.
fn report(bench: &mut Bench, row: &str, costs: &[Cost], of_a_tenth: &[Cost]) {
    for cost in costs {
        let memory = cost.bytes.map(|bytes| format!(" in {:.0} MB", bytes / 1e6));
        let what = format!("{row}, {}{}", cost.step, memory.unwrap_or_default());
        let ours = cost.milliseconds("tapline", 1.0);
        match of_a_tenth.iter().find(|smaller| smaller.step == cost.step) {
            Some(smaller) => {
                let tenfold = smaller.milliseconds("10 tenths", 10.0);
                bench.compare(&what, &ours, &tenfold, Target::CostsAtMost(GROWTH));
            }
            None => bench.note(&what, &ours),
        }
    }
}
