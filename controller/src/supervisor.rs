//! Runs a configuration: one consumer for each request.

use std::sync::Arc;
use std::time::Duration;

use tapline_consumer::{Counters, Event, Outcome, Progress, Result, Stop, replicate};
use tokio::task::JoinSet;

use crate::config::{Config, Request};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

/// Hears what the consumers do. A `request` is a place in [`Config::requests`].
pub trait Observer: Send + Sync {
    fn event(&self, request: usize, event: &Event);
    fn sample(&self, request: usize, counters: &Counters);
}

pub struct Ending {
    pub outcome: Result<Outcome>,
    pub counters: Counters,
}

/// Returns when every consumer has ended, with their endings in the order of the requests.
/// One that fails does not hold up another.
pub async fn run(config: Config, observer: Arc<dyn Observer>, stop: &Stop) -> Vec<Ending> {
    let mut consumers = JoinSet::new();
    for (place, request) in config.requests.into_iter().enumerate() {
        let (observer, stop) = (observer.clone(), stop.clone());
        consumers.spawn(async move { (place, consume(place, &request, observer, &stop).await) });
    }
    let mut endings = consumers.join_all().await;
    endings.sort_by_key(|(place, _)| *place);
    endings.into_iter().map(|(_, ending)| ending).collect()
}

async fn consume(
    place: usize,
    request: &Request,
    observer: Arc<dyn Observer>,
    stop: &Stop,
) -> Ending {
    let listener = observer.clone();
    let progress = Progress::new(move |event: &Event| listener.event(place, event));
    let consumer = replicate(
        &request.source,
        &request.target,
        &request.options,
        &progress,
        stop,
    );
    tokio::pin!(consumer);
    loop {
        tokio::select! {
            outcome = &mut consumer => return Ending { outcome, counters: progress.counters() },
            () = tokio::time::sleep(SAMPLE_INTERVAL) => observer.sample(place, &progress.counters()),
        }
    }
}
