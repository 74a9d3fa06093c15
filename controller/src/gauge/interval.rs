//! Turns a consumer's totals into figures since the start, and for the last interval.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline_consumer::statistics::{Counts, QueueWork, Statistics, Work};

use crate::status::{Averages, ConsumerFigures, Figures, Period, QueueFigures};

/// Remembers a consumer's totals at the ends of intervals.
#[derive(Clone)]
pub struct History {
    /// The start of the interval under way.
    opening: (Instant, Arc<Statistics>),
    last: Option<Interval>,
    high_water_mark: u64,
    /// In the interval under way.
    recent_high_water_mark: u64,
}

#[derive(Clone)]
struct Interval {
    length: Duration,
    opening: Arc<Statistics>,
    closing: Arc<Statistics>,
    high_water_mark: u64,
}

impl History {
    pub fn new(totals: Statistics) -> Self {
        Self {
            opening: (Instant::now(), Arc::new(totals)),
            last: None,
            high_water_mark: 0,
            recent_high_water_mark: 0,
        }
    }

    /// Notes how many rows wait, and ends the interval if it has lasted for `length`.
    pub fn advance(&mut self, rows: u64, length: Duration, totals: impl FnOnce() -> Statistics) {
        self.high_water_mark = self.high_water_mark.max(rows);
        self.recent_high_water_mark = self.recent_high_water_mark.max(rows);
        if length.is_zero() {
            self.last = None;
        } else if self.opening.0.elapsed() >= length {
            let (now, closing) = (Instant::now(), Arc::new(totals()));
            let (began, opening) = std::mem::replace(&mut self.opening, (now, closing.clone()));
            self.last = Some(Interval {
                length: now - began,
                opening,
                closing,
                high_water_mark: std::mem::take(&mut self.recent_high_water_mark),
            });
        }
    }

    /// The figures of the counts that `pick` finds. Where it finds none, nothing has been counted.
    pub fn figures<T: Counts>(
        &self,
        totals: &Statistics,
        pick: impl Fn(&Statistics) -> Option<T>,
    ) -> Figures<T, T::Rates> {
        let pick = |totals| pick(totals).unwrap_or_default();
        Figures {
            since_start: Period::new(pick(totals), totals.age),
            last_interval: (self.last.as_ref()).map(|last| {
                Period::new(pick(&last.closing).since(pick(&last.opening)), last.length)
            }),
        }
    }

    /// All but the lag and the stuck stage.
    pub fn consumer(&self, totals: &Statistics, remaining: u64) -> ConsumerFigures {
        let work = self.figures(totals, |it| Some(it.work));
        let queue = self.figures(totals, |it| Some(it.queue));
        let last = (queue.last_interval.as_ref()).zip(work.last_interval.as_ref());
        let loader = |number: usize| self.figures(totals, |it| it.loaders.get(number).copied());
        ConsumerFigures {
            transactions_in_flight: totals.transactions_in_flight,
            loaders: (0..totals.loaders.len()).map(loader).collect(),
            policies: self.figures(totals, |it| Some(it.policies)),
            queue: QueueFigures {
                remaining,
                high_water_mark: self.high_water_mark,
                last_interval_high_water_mark: self.last.as_ref().map(|it| it.high_water_mark),
                averages: averages(totals.queue, totals.work),
                last_interval_averages: last.map(|(queue, work)| averages(queue.total, work.total)),
                work: queue,
            },
            work,
            ..ConsumerFigures::default()
        }
    }
}

fn averages(queue: QueueWork, work: Work) -> Averages {
    let each = |time: u64, count: u64| (time * 1000).checked_div(count).unwrap_or(0) as f64 / 1e3;
    Averages {
        reading_microseconds: each(queue.reading_microseconds, queue.read),
        deleting_microseconds: each(queue.deleting_microseconds, queue.deleted),
        applying_microseconds: each(queue.applying_microseconds, work.events),
    }
}
