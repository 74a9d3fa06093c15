//! The cost that capture adds to SQLite, through the built extension, in WAL mode with
//! `synchronous=NORMAL` and default checkpoints.
//!
//! Each contender has a database of its own, and they take turns in short rounds. A contender's
//! added cost is the median, over the rounds, of its time less that of no capture in the same round.

mod python;
mod sqlite;
mod subject;

use std::time::Duration;

use subject::{Capture, Subject, Write};
use tapline_benches::{Bench, Contender, Figure, Rounds, Target};

const ROUNDS: usize = 21;

fn main() {
    let mut bench = Bench::from_args();
    println!("SQLite {}", sqlite::version());
    let (half, three_quarters) = (Target::CostsAtMost(0.5), Target::CostsAtMost(0.75));
    for (name, write) in [("insert", Write::Insert), ("update", Write::Update)] {
        let mut row = |per_transaction, rows, targets| {
            let row = format!("capture/{name}/{per_transaction}");
            per_row(&mut bench, &row, 1, write, [per_transaction, rows], targets);
        };
        row(1, 2_000, [half, Target::None]);
        row(10, 10_000, [half, three_quarters]);
        row(1_000, 20_000, [Target::None, three_quarters]);
    }
    let row = "capture/500-tables/insert/10";
    per_row(
        &mut bench,
        row,
        500,
        Write::Insert,
        [10, 2_000],
        [Target::None; 2],
    );
    per_connection(&mut bench, "capture/connection", 1, 40);
    per_connection(&mut bench, "capture/500-tables/connection", 500, 4);
    python::rows(&mut bench);
    bench.finish();
}

fn per_row(
    bench: &mut Bench,
    row: &str,
    tables: usize,
    write: Write,
    [per_transaction, rows]: [u64; 2],
    [against_session, against_shadow]: [Target; 2],
) {
    if !bench.wants(row) {
        return;
    }
    let captures = [
        Capture::Tapline,
        Capture::None,
        Capture::Session,
        Capture::Shadow,
    ];
    let subjects = captures.map(|capture| Subject::new(capture, tables, write));
    let [ours, none, session, shadow] = race(bench, row, subjects, |subject| {
        subject.run(rows, per_transaction)
    });
    let added = |rounds: &Rounds| {
        let pairs = rounds.times.iter().zip(&none.times);
        let extra = median(pairs.map(|(with, without)| with.as_secs_f64() - without.as_secs_f64()));
        Figure::cost(rounds.name, extra * 1e9 / rows as f64, "ns")
    };
    bench.note(
        &format!("{row}, a row without capture"),
        &each(&none, rows, 1e9, "ns"),
    );
    let what = format!("{row}, added");
    bench.compare(&what, &added(&ours), &added(&session), against_session);
    bench.compare(&what, &added(&ours), &added(&shadow), against_shadow);
}

/// Another connection stays open, as a pool's or the consumer's does, or each close would checkpoint.
fn per_connection(bench: &mut Bench, row: &str, tables: usize, count: u64) {
    if !bench.wants(row) {
        return;
    }
    let captures = [Capture::Tapline, Capture::None, Capture::Shadow];
    let subjects = captures.map(|capture| Subject::new(capture, tables, Write::Insert));
    let rounds = race(bench, row, subjects, |subject| subject.connect(count));
    let [ours, none, shadow] = rounds.map(|rounds| each(&rounds, count, 1e6, "µs"));
    bench.compare(row, &ours, &none, Target::None);
    bench.compare(row, &ours, &shadow, Target::None);
}

fn race<const N: usize>(
    bench: &Bench,
    row: &str,
    mut subjects: [Subject; N],
    run: impl Fn(&mut Subject) -> Duration,
) -> [Rounds; N] {
    let run = &run;
    let contenders = subjects.each_mut().map(|subject| {
        run(subject); // Statements are compiled again at their first use.
        Contender::new(subject.name(), move || run(subject))
    });
    let rounds = bench.race(row, ROUNDS, contenders);
    subjects.into_iter().for_each(Subject::check);
    rounds
}

/// The median round, for each of its `items`.
fn each(rounds: &Rounds, items: u64, per_second: f64, unit: &'static str) -> Figure {
    let seconds = median(rounds.times.iter().map(Duration::as_secs_f64));
    Figure::cost(rounds.name, seconds * per_second / items as f64, unit)
}

/// NaN if there are none.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
