//! `tapline status --statistics`.

use indicatif::HumanCount;
use tapline_consumer::statistics::{PolicyWork, TableWork, Work};

use super::grid::{Cell, Grid, STRONG, figure, styled, text};
use super::{Listed, duration, moment, rate};
use crate::status::{ConsumerStatus, Figures, Period, Status};

type Named<N> = Vec<(&'static str, N)>;

/// Counts `T` with their rates `R`: a column for each, and a row for each period of each thing.
struct Sheet<T, R> {
    grid: Grid,
    totals: fn(&T) -> Named<u64>,
    rates: fn(&R) -> Named<f64>,
}

impl<T: Default, R> Sheet<T, R> {
    fn new(title: &str, totals: fn(&T) -> Named<u64>, rates: fn(&R) -> Named<f64>) -> Self {
        let names = totals(&T::default()).into_iter();
        let names = names.map(|(name, _)| name.replace("microseconds", "time"));
        let headings = [title.to_owned(), "period".to_owned()]
            .into_iter()
            .chain(names);
        Self {
            grid: Grid::new(headings),
            totals,
            rates,
        }
    }

    fn add(&mut self, name: Cell, figures: &Figures<T, R>) {
        let mut name = Some(name);
        for (label, period) in periods(figures) {
            let rates = (self.rates)(&period.per_second);
            let counts = (self.totals)(&period.total).into_iter().zip(rates);
            let counts = counts.map(|((name, total), (_, per_second))| match total {
                _ if name.ends_with("_microseconds") => figure(duration(total as f64 / 1e6)),
                0 => figure(0),
                _ => figure(format_args!(
                    "{} ({}/s)",
                    HumanCount(total),
                    rate(per_second)
                )),
            });
            let name = name.take().unwrap_or_else(|| text(""));
            self.grid.row([name, text(label)].into_iter().chain(counts));
        }
    }
}

fn periods<T, R>(figures: &Figures<T, R>) -> impl Iterator<Item = (String, &Period<T, R>)> {
    let last = figures.last_interval.iter();
    let last = last.map(|period| (format!("last {:.0} s", period.seconds), period));
    [("since start".to_owned(), &figures.since_start)]
        .into_iter()
        .chain(last)
}

pub fn write(status: &Status, listed: &[Listed<'_>], lines: &mut Vec<String>) {
    let mut work = Sheet::new("consumer", Work::named, Work::named);
    let mut policies = Sheet::new("policies", PolicyWork::named, PolicyWork::named);
    for consumer in &status.consumers {
        let figures = &consumer.figures;
        work.add(name(consumer), &figures.work);
        for (number, loader) in (1..).zip(&figures.loaders) {
            work.add(text(format_args!("  loader {number}")), loader);
        }
        if figures.policies.since_start.total != PolicyWork::default() {
            policies.add(name(consumer), &figures.policies);
        }
    }
    let mut tables = Sheet::new("table", TableWork::named, TableWork::named);
    for (request, table) in listed {
        let (request, source, target) = (&request.name, &table.source_table, &table.target);
        let name = styled(STRONG, format_args!("{request}: {source} -> {target}"));
        tables.add(name, &table.figures.work);
    }
    for grid in [work.grid, queues(status), policies.grid, tables.grid] {
        grid.write(lines);
    }
}

fn queues(status: &Status) -> Grid {
    let mut grid = Grid::new([
        "queue",
        "period",
        "read",
        "deleted",
        "remaining",
        "high-water",
        "reading",
        "deleting",
        "applying",
    ]);
    let time = |total: u64, each: f64| {
        let total = duration(total as f64 / 1e6);
        match each > 0.0 {
            true => figure(format_args!("{total} ({each:.1} µs each)")),
            false => figure(total),
        }
    };
    for consumer in &status.consumers {
        let queue = &consumer.figures.queue;
        let mut rows = vec![(
            name(consumer),
            format!("since {}", moment(&consumer.started)),
            &queue.work.since_start,
            queue.high_water_mark,
            queue.averages,
        )];
        rows.extend(periods(&queue.work).nth(1).map(|(label, period)| {
            let mark = queue.last_interval_high_water_mark.unwrap_or_default();
            let averages = queue.last_interval_averages.unwrap_or_default();
            (text(""), label, period, mark, averages)
        }));
        for (name, label, Period { total, .. }, mark, each) in rows {
            grid.row([
                name,
                text(label),
                figure(HumanCount(total.read)),
                figure(HumanCount(total.deleted)),
                figure(HumanCount(queue.remaining)),
                figure(HumanCount(mark)),
                time(total.reading_microseconds, each.reading_microseconds),
                time(total.deleting_microseconds, each.deleting_microseconds),
                time(total.applying_microseconds, each.applying_microseconds),
            ]);
        }
    }
    grid
}

fn name(consumer: &ConsumerStatus) -> Cell {
    let (source, target) = (&consumer.source, &consumer.target);
    styled(STRONG, format_args!("{source} -> {target}"))
}
