//! Waits until the queues hold nothing more of some tables, that was committed before the wait.
//!
//! It goes by the journal, so it also waits for a request that is stopped, and does not wait for a
//! target that is down while nothing is queued for it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{Position, Table};
use tapline_consumer::source::Source;
use tapline_consumer::{ErrorKind, Phase, Stop};

use crate::config::{Key, Route};
use crate::controller::Controller;
use crate::failure::{Failure, Kind, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub fn wait(
    controller: &Controller,
    source: &mut dyn Source,
    routes: &[&Route],
    tables: &[Arc<Table>],
    timeout: Duration,
    stop: &Stop,
) -> Result<()> {
    let (began, mut goal) = (Instant::now(), None);
    let tables: HashSet<&str> = tables.iter().map(|table| &*table.name).collect();
    let mut queues = Vec::from_iter(
        routes
            .iter()
            .flat_map(|route| route.keys().map(|key| (&*route.request.name, key))),
    );
    while !stop.is_requested() {
        if goal.is_none() {
            goal = match source.goal() {
                Err(error) if error.kind() == ErrorKind::Unavailable => None,
                goal => goal?.map(|goal| (goal, Instant::now())),
            };
        }
        if let Some(goal) = goal {
            queues.retain(|(request, key)| !is_drained(controller, request, key, &tables, goal));
        }
        let Some((request, key)) = queues.first() else {
            return Ok(());
        };
        if began.elapsed() >= timeout {
            let (minutes, target) = (timeout.as_secs() / 60, &key.target);
            let message = format!(
                "nothing was disabled, since the queue of {request} to {target} has not drained \
                 in {minutes} minutes"
            );
            return Err(Failure::unavailable(message).with_next_step(
                "tapline status shows why; --drain-timeout 0 skips the wait, and loses nothing \
                     that is queued",
            ));
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    Err(Failure::new(Kind::Interrupted, "nothing was disabled"))
}

/// `goal` is where the journal held all that matters, and when that was known.
fn is_drained(
    controller: &Controller,
    request: &str,
    key: &Key,
    tables: &HashSet<&str>,
    (goal, known): (Position, Instant),
) -> bool {
    let Some(consumer) = controller.consumers().into_iter().find(|it| it.key == *key) else {
        return true;
    };
    let mut reports = consumer.tables();
    reports.retain(|it| it.request == request && tables.contains(&*it.source_table));
    let is_running = consumer.progress.pulse().is_connected;
    if is_running && (reports.iter()).any(|it| matches!(it.phase, Phase::Pending | Phase::Loading))
    {
        return false;
    }
    let main = consumer
        .progress
        .pulse()
        .position
        .map(|(_, position)| position);
    let positions = reports
        .iter()
        .filter_map(|report| report.position.map(Some));
    if !reports.is_empty()
        && positions
            .chain([main])
            .all(|position| position >= Some(goal))
    {
        return true;
    }
    controller.gauges().reading(key).is_some_and(|reading| {
        let mut waiting = reading.requests.get(request).into_iter().flatten();
        reading.taken > Some(known)
            && !reading.lag.estimated
            && !waiting.any(|(table, _)| tables.contains(&**table))
    })
}
