//! Contenders take turns, so that a slow spell of the machine does not fall on one of them alone.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};

use crate::{Bench, Figure, target_dir};

/// The fewest samples that criterion accepts.
const CRITERION_SAMPLES: usize = 10;
const QUICK_ROUNDS: usize = 3;

/// One way of doing the job.
pub struct Contender<'a> {
    name: &'static str,
    run: Box<dyn FnMut() -> Duration + 'a>,
}

impl<'a> Contender<'a> {
    /// `run` sets up, does one whole run, checks it, cleans up, and returns the time that counts.
    pub fn new(name: &'static str, run: impl FnMut() -> Duration + 'a) -> Self {
        let run = Box::new(run);
        Self { name, run }
    }
}

/// One contender's times, round by round. A peer has none under `--alone`.
pub struct Rounds {
    pub name: &'static str,
    pub times: Vec<Duration>,
}

impl Rounds {
    /// The best round, in nanoseconds for each of the `items` that a run handles.
    pub fn ns_per(&self, items: u64) -> Figure {
        Figure::cost(self.name, self.best_seconds() * 1e9 / items as f64, "ns")
    }

    /// The best round, in items each second.
    pub fn per_second(&self, items: u64) -> Figure {
        Figure::rate(self.name, items as f64 / self.best_seconds(), "/s")
    }

    /// NaN if the contender did not run.
    pub fn best_seconds(&self) -> f64 {
        let best = self.times.iter().min();
        best.map_or(f64::NAN, Duration::as_secs_f64)
    }

    /// Whichever of the two had the better best round.
    pub fn or_faster(self, other: Self) -> Self {
        if other.best_seconds() < self.best_seconds() {
            other
        } else {
            self
        }
    }
}

impl Bench {
    /// Runs all contenders in turn, `rounds` times. The first is tapline.
    ///
    /// criterion drives the first one, and reports its spread and its change since the last run.
    /// It takes more samples than there may be rounds; those stay out of the result, so that
    /// every contender has as many chances at a best round.
    pub fn race<const N: usize>(
        &self,
        row: &str,
        rounds: usize,
        contenders: [Contender; N],
    ) -> [Rounds; N] {
        self.take_turns(row, rounds, contenders, !self.quick)
    }

    /// As [`race`](Self::race), without criterion's further samples.
    pub fn interleave<const N: usize>(
        &self,
        row: &str,
        rounds: usize,
        contenders: [Contender; N],
    ) -> [Rounds; N] {
        self.take_turns(row, rounds, contenders, false)
    }

    fn take_turns<const N: usize>(
        &self,
        row: &str,
        rounds: usize,
        mut contenders: [Contender; N],
        with_criterion: bool,
    ) -> [Rounds; N] {
        let rounds = if self.quick { QUICK_ROUNDS } else { rounds };
        let runners = if self.alone { 1 } else { N };
        let mut results = contenders.each_ref().map(|contender| Rounds {
            name: contender.name,
            times: Vec::new(),
        });
        let mut played = 0;
        let mut play = || {
            played += 1;
            if played > rounds {
                return (played, (contenders[0].run)());
            }
            // Each round starts one contender later, so that none always inherits another's debris.
            for turn in 0..runners {
                let next = (played + turn) % runners;
                results[next].times.push((contenders[next].run)());
            }
            (played, results[0].times[played - 1])
        };
        let mut sampled = 0;
        if with_criterion {
            sample(row, || {
                let (played, time) = play();
                sampled = played;
                time
            });
        }
        for _ in sampled..rounds {
            play();
        }
        for result in &results[..runners] {
            println!("{row} {}: {:.1?}", result.name, result.times);
        }
        results
    }
}

/// Has criterion take its samples, each of one run.
fn sample(row: &str, mut run: impl FnMut() -> Duration) {
    let at_once = Duration::from_nanos(1);
    let mut criterion = Criterion::default()
        .output_directory(&target_dir().join("criterion"))
        .sample_size(CRITERION_SAMPLES)
        .nresamples(2_000)
        .warm_up_time(at_once)
        .measurement_time(at_once);
    let mut group = criterion.benchmark_group(row);
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function("tapline", |bencher| {
        bencher.iter_custom(|runs| (0..runs).map(|_| run()).sum());
    });
    group.finish();
}
