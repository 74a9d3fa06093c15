//! What waits for one receiver.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::Alert;

/// Room for every change of state of a few thousand tables that load at once.
const CAPACITY: usize = 10_000;

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    changed: Notify,
}

#[derive(Default)]
struct Waiting {
    /// One lane for each severity, the least first. The numbers keep the order across them.
    lanes: [VecDeque<(u64, Arc<Alert>)>; 3],
    pushed: u64,
    dropped: u64,
    has_told_of_drops: bool,
    is_closed: bool,
}

pub enum Next {
    Alert(Arc<Alert>),
    Dropped(u64),
}

impl Queue {
    /// A full queue drops the oldest of its least severe alerts. It then returns how many it has
    /// dropped since the last [`Next::Dropped`], and otherwise 0.
    pub fn push(&self, alert: Arc<Alert>) -> u64 {
        let mut waiting = self.waiting.lock().unwrap();
        waiting.pushed += 1;
        let number = waiting.pushed;
        waiting.lanes[alert.severity as usize].push_back((number, alert));
        self.changed.notify_one();
        if waiting.len() <= CAPACITY {
            return 0;
        }
        waiting.lanes.iter_mut().find_map(VecDeque::pop_front);
        waiting.dropped += 1;
        waiting.dropped
    }

    pub fn len(&self) -> usize {
        self.waiting.lock().unwrap().len()
    }

    pub fn close(&self) {
        self.waiting.lock().unwrap().is_closed = true;
        self.changed.notify_one();
    }

    /// `None` once it is closed and empty.
    pub async fn next(&self) -> Option<Next> {
        loop {
            {
                let mut waiting = self.waiting.lock().unwrap();
                let next = waiting.pop();
                if next.is_some() || waiting.is_closed {
                    return next;
                }
            }
            self.changed.notified().await;
        }
    }
}

impl Waiting {
    fn len(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }

    fn pop(&mut self) -> Option<Next> {
        // Never twice running, or a lasting flood would leave the receiver nothing but counts.
        self.has_told_of_drops = self.dropped > 0 && !self.has_told_of_drops;
        if self.has_told_of_drops {
            return Some(Next::Dropped(std::mem::take(&mut self.dropped)));
        }
        let lanes = self.lanes.iter_mut().filter(|lane| !lane.is_empty());
        let (_, alert) = lanes.min_by_key(|lane| lane[0].0)?.pop_front()?;
        Some(Next::Alert(alert))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alert::{Kind, Severity};

    #[tokio::test]
    async fn a_flood_drops_the_oldest_of_the_least_severe_and_says_how_many() {
        let queue = Queue::default();
        let push = |severity, number: usize| {
            let alert = Alert::new(severity, Kind::State, number.to_string());
            queue.push(Arc::new(alert))
        };
        push(Severity::Severe, 0);
        for number in 1..CAPACITY {
            assert_eq!(push(Severity::Info, number), 0);
        }
        assert_eq!(push(Severity::Warning, CAPACITY), 1);
        assert_eq!(push(Severity::Info, CAPACITY + 1), 2);
        queue.close();

        assert!(matches!(queue.next().await, Some(Next::Dropped(2))));
        let mut numbers = Vec::new();
        while let Some(Next::Alert(alert)) = queue.next().await {
            numbers.push(alert.message.parse::<usize>().unwrap());
        }
        assert!(numbers.into_iter().eq((0..1).chain(3..=CAPACITY + 1)));
    }
}
