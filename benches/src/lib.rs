//! What all benchmarks share: interleaved rounds, and one table of figures, ratios and targets.
//!
//! ```no_run
//! use tapline_benches::{Bench, Contender, Target, timed};
//!
//! let mut bench = Bench::from_args();
//! if bench.wants("sum/1000") {
//!     let items = bench.scaled(1000);
//!     let [ours, peer] = bench.race("sum/1000", 5, [
//!         Contender::new("tapline", || timed(|| (0..items).sum::<u64>())),
//!         Contender::new("fold", || timed(|| (0..items).fold(0, |a, b| a + b))),
//!     ]);
//!     bench.compare("sum/1000", &ours.ns_per(items), &peer.ns_per(items), Target::Faster(2.0));
//! }
//! bench.finish();
//! ```

mod process;
pub mod programs;
mod race;
mod table;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use process::{Running, Usage};
pub use race::{Contender, Rounds};
pub use table::{Figure, Target};

/// By how much `--quick` shrinks a run.
const QUICK_DIVISOR: u64 = 4;

/// One benchmark program: its command line, and the lines of its table so far.
#[derive(Default)]
pub struct Bench {
    rows: Vec<String>,
    quick: bool,
    alone: bool,
    lines: Vec<String>,
}

impl Bench {
    /// Reads `[--quick] [--alone] [ROW...]`, which `scripts/bench` explains.
    pub fn from_args() -> Self {
        let mut bench = Self::default();
        for argument in std::env::args().skip(1) {
            match argument.as_str() {
                "--bench" => {} // `cargo bench` always passes it.
                "--quick" => bench.quick = true,
                "--alone" => bench.alone = true,
                option if option.starts_with('-') => panic!("unknown option {option}"),
                _ => bench.rows.push(argument),
            }
        }
        bench
    }

    /// Whether the command line asks for this row: `a` selects `a/1` and `a/10`, `a/1` only itself.
    pub fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|r| Path::new(row).starts_with(r))
    }

    /// The size of a run: `full`, or a part of it under `--quick`.
    pub fn scaled(&self, full: u64) -> u64 {
        if self.quick {
            full.div_ceil(QUICK_DIVISOR)
        } else {
            full
        }
    }
}

/// How long `work` takes. Its result is dropped after the clock has stopped.
pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = black_box(work());
    start.elapsed()
}

/// A file that `make` has left in `target/release`, such as `libtapline.so`.
pub fn built(file: &str) -> PathBuf {
    let path = package_dir().join("../target/release").join(file);
    assert!(path.exists(), "{} is missing: run make", path.display());
    path
}

/// A new folder that is removed when dropped. It is not in `/tmp`, which may be no disk at all.
pub fn scratch() -> tempfile::TempDir {
    let parent = target_dir().join("scratch");
    std::fs::create_dir_all(&parent).expect("create the scratch folder");
    tempfile::tempdir_in(parent).expect("create a scratch folder")
}

fn package_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn target_dir() -> PathBuf {
    package_dir().join("target")
}
