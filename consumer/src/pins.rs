//! Keeps the journal from being pruned of what loads and backlogs will read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tapline::Position;

use crate::threads::lock;
use crate::{Journal, Result};

/// The places from which loads and backlogs will read the journal.
#[derive(Default)]
pub(crate) struct Pins {
    places: Mutex<HashMap<usize, Position>>,
    /// Each load that is publishing holds a clone.
    publishers: Arc<()>,
}

impl Pins {
    /// The key of the oldest backlog. Loads have their tables' numbers.
    const BACKLOG: usize = usize::MAX;

    /// Keeps the journal from the place before which a scan that starts now shows everything.
    pub fn pin(&self, index: usize, journal: &Journal) -> Result<Position> {
        let mut pins = lock(&self.places);
        let position = journal.settled_position()?;
        pins.insert(index, position);
        Ok(position)
    }

    pub fn publishing(&self) -> Arc<()> {
        Arc::clone(&self.publishers)
    }

    /// Whether there are loads under way, and none has got to its table yet.
    pub fn are_all_gathering(&self) -> bool {
        let has_loads = lock(&self.places).keys().any(|key| *key != Self::BACKLOG);
        has_loads && Arc::strong_count(&self.publishers) == 1
    }

    pub fn remove(&self, load: usize) {
        lock(&self.places).remove(&load);
    }

    pub fn set_backlog(&self, position: Option<Position>) {
        let mut pins = lock(&self.places);
        pins.remove(&Self::BACKLOG);
        pins.extend(position.map(|position| (Self::BACKLOG, position)));
    }

    pub fn lower_backlog(&self, position: Position) {
        let mut pins = lock(&self.places);
        let pin = pins.entry(Self::BACKLOG).or_insert(position);
        *pin = position.min(*pin);
    }

    /// How far the journal may be pruned, if the stream is done with all up to `position`.
    pub fn limit(&self, position: Position) -> Position {
        lock(&self.places)
            .values()
            .copied()
            .fold(position, Ord::min)
    }
}
