//! The status, for Prometheus.

use std::fmt::{self, Display};

use prometheus_client::collector::Collector;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::console::printable;
use crate::status::{Capture, Level, Status, word};

type Labels = Vec<(&'static str, String)>;

pub fn render(status: Status) -> String {
    let mut registry = Registry::with_prefix("tapline");
    registry.register_collector(Box::new(Snapshot(status)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes all");
    text
}

#[derive(Debug)]
struct Snapshot(Status);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        controller(&mut encoder, &self.0)?;
        hosts(&mut encoder, &self.0)?;
        consumers(&mut encoder, &self.0)?;
        requests(&mut encoder, &self.0)?;
        tables(&mut encoder, &self.0)
    }
}

#[rustfmt::skip]
fn controller(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let mut all = Group::new(encoder, "", [(Vec::new(), status)]);
    all.gauge("well", "Whether nothing needs the operator.", |it| flag(it.well))?;
    all.word("state", "The state of the whole.", |it| Some(it.state))?;
    all.gauge("start_time_seconds", "When the controller started.", |it| unix_time(&it.started))?;
    all.gauge("targets_stopped", "Whether every target is held.", |it| flag(it.targets_stopped))?;
    all.counter("alerts_undelivered", "Alerts that a receiver missed.", |it| count(it.alerts_undelivered))?;
    all.gauge("monitor_measure", "What the storage monitor last measured.", |it| count(it.monitor.measure?))?;
    all.gauge("monitor_warning", "Whether that is above the warning level.", |it| flag(it.monitor.level >= Level::Warning))?;
    all.gauge("monitor_throttling", "Whether it is above the throttle level.", |it| flag(it.monitor.level == Level::Throttled))
}

#[rustfmt::skip]
fn hosts(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let hosts = status.hosts.iter().map(|it| (vec![label("source", &it.name)], it));
    let mut all = Group::new(encoder, "host_", hosts);
    all.word("state", "The host's state.", |it| Some(word(&it.state)))?;
    all.gauge("backlog_rows", "Rows in its journal that some target lacks.", |it| count(it.figures.backlog.rows))?;
    all.gauge("backlog_bytes", "Bytes in its journal that some target lacks.", |it| count(it.figures.backlog.bytes))?;
    all.gauge("retained_wal_bytes", "WAL that PostgreSQL keeps for capture.", |it| count(it.figures.retained_wal_bytes?))?;
    all.gauge("throttled", "Whether the storage monitor holds it back.", |it| flag(it.figures.throttled))
}

#[rustfmt::skip]
fn consumers(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let consumers = || status.consumers.iter().map(|it| (vec![label("source", &it.source), label("target", &it.target)], it));
    let mut all = Group::new(encoder, "consumer_", consumers());
    all.word("state", "The consumer's state.", |it| Some(it.state))?;
    all.gauge("start_time_seconds", "When it started.", |it| unix_time(&it.started))?;
    all.counter("restarts", "Starts after a failure.", |it| count(it.restarts))?;
    all.gauge("stuck", "Whether a stage has let changes wait too long.", |it| flag(it.figures.stuck.is_some()))?;
    all.gauge("lag_seconds", "Age of the oldest commit that the target lacks.", |it| Some(it.figures.lag.seconds))?;
    all.gauge("lag_rows", "Rows that the target lacks.", |it| count(it.figures.lag.rows))?;
    all.gauge("lag_bytes", "Bytes of the journal that the target lacks.", |it| count(it.figures.lag.bytes))?;
    all.gauge("transactions_in_flight", "Read and not yet committed.", |it| count(it.figures.transactions_in_flight))?;
    all.counters(|it| it.figures.work.since_start.total.named())?;
    all.counters(|it| it.figures.policies.since_start.total.named())?;

    let mut all = Group::new(encoder, "queue_", consumers().map(|(labels, it)| (labels, &it.figures.queue)));
    all.gauge("remaining_rows", "Rows that wait.", |it| count(it.remaining))?;
    all.gauge("high_water_mark_rows", "The most rows seen waiting.", |it| count(it.high_water_mark))?;
    all.counters(|it| it.work.since_start.total.named())?;

    let loaders = consumers().flat_map(|(labels, it)| {
        (1..).zip(&it.figures.loaders).map(move |(number, it)| (with(&labels, "loader", number), it))
    });
    Group::new(encoder, "loader_", loaders).counters(|it| it.since_start.total.named())
}

#[rustfmt::skip]
fn requests(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let requests = status.requests.iter().map(|it| (vec![label("request", &it.name)], it));
    let mut all = Group::new(encoder, "request_", requests);
    all.word("state", "The worst state of its tables.", |it| Some(it.state))?;
    all.gauge("stopped", "Whether the operator has stopped it.", |it| flag(it.stopped))?;
    all.word("capture", "Whether its tables are captured.", |it| (it.capture != Capture::Unknown).then(|| it.capture.name()))
}

#[rustfmt::skip]
fn tables(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let tables = status.requests.iter().flat_map(|request| {
        request.tables.iter().map(|it| {
            (vec![label("request", &request.name), label("target", &it.target), label("table", &it.source_table)], it)
        })
    });
    let mut all = Group::new(encoder, "table_", tables);
    all.word("state", "The table's state.", |it| Some(it.state))?;
    all.gauge("queued_rows", "Its rows that wait.", |it| count(it.figures.queue_depth))?;
    all.gauge("lag_seconds", "Age of the oldest of them.", |it| Some(it.figures.lag_seconds))?;
    all.gauge("initial_state_rows", "Rows of its last initial state so far.", |it| count(it.initial_state.as_ref()?.rows))?;
    all.gauge("initial_state_seconds", "Time of its last initial state so far.", |it| Some(it.initial_state.as_ref()?.seconds))?;
    all.counters(|it| it.figures.work.since_start.total.named())
}

/// Things of one kind, each with the labels that name it.
struct Group<'a, 'e, 's, T> {
    encoder: &'a mut DescriptorEncoder<'e>,
    prefix: &'static str,
    members: Vec<(Labels, &'s T)>,
}

impl<'a, 'e, 's, T> Group<'a, 'e, 's, T> {
    fn new(
        encoder: &'a mut DescriptorEncoder<'e>,
        prefix: &'static str,
        members: impl IntoIterator<Item = (Labels, &'s T)>,
    ) -> Self {
        Self {
            encoder,
            prefix,
            members: members.into_iter().collect(),
        }
    }

    fn gauge(&mut self, name: &str, help: &str, of: impl Fn(&T) -> Option<f64>) -> fmt::Result {
        self.family(MetricType::Gauge, name, help, |it| Some((None, of(it)?)))
    }

    fn counter(&mut self, name: &str, help: &str, of: impl Fn(&T) -> Option<f64>) -> fmt::Result {
        self.family(MetricType::Counter, name, help, |it| Some((None, of(it)?)))
    }

    /// Always 1. A label of the same name carries the word.
    fn word<W: Display>(
        &mut self,
        name: &'static str,
        help: &str,
        of: impl Fn(&T) -> Option<W>,
    ) -> fmt::Result {
        let sample = |it: &T| Some((Some(label(name, of(it)?)), 1.0));
        self.family(MetricType::Gauge, name, help, sample)
    }

    /// One counter for each of a set of statistics, with times in seconds.
    fn counters(&mut self, of: impl Fn(&T) -> Vec<(&'static str, u64)>) -> fmt::Result {
        let names = self.members.first().map(|(_, it)| of(it));
        for (place, (name, _)) in names.into_iter().flatten().enumerate() {
            let scale = if name.ends_with("_microseconds") {
                1e6
            } else {
                1.0
            };
            let name = name.replace("_microseconds", "_seconds");
            let help = format!("Statistic since the start: {}.", name.replace('_', " "));
            self.counter(&name, &help, |it| Some(of(it)[place].1 as f64 / scale))?;
        }
        Ok(())
    }

    fn family(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        sample: impl Fn(&T) -> Option<(Option<(&'static str, String)>, f64)>,
    ) -> fmt::Result {
        let name = format!("{}{name}", self.prefix);
        let mut family = self.encoder.encode_descriptor(&name, help, None, kind)?;
        for (labels, member) in &self.members {
            let Some((extra, value)) = sample(member) else {
                continue;
            };
            let labels: Vec<_> = labels.iter().chain(&extra).map(|(k, v)| (*k, v)).collect();
            let mut series = family.encode_family(&labels)?;
            match kind {
                MetricType::Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None),
                _ => series.encode_gauge(&value),
            }?;
        }
        Ok(())
    }
}

/// Backslashes are doubled, so that no name can pass for another's escapes.
fn label(name: &'static str, value: impl Display) -> (&'static str, String) {
    (name, printable(value.to_string().replace('\\', r"\\")))
}

fn with(labels: &Labels, name: &'static str, number: usize) -> Labels {
    [labels.as_slice(), &[label(name, number)]].concat()
}

fn flag(is_set: bool) -> Option<f64> {
    Some(f64::from(is_set))
}

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

fn unix_time(time: &str) -> Option<f64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second() as f64)
}
