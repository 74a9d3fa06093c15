//! Measures what a journal holds after a position, with no help from whoever consumes it.
//!
//! Counts are kept for slices of the journal, so each transaction is read once however long it
//! waits, and nothing is read that the position has passed already. Each measurement reads only
//! until its deadline. What it has not reached is reckoned from its bytes.

mod count;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tapline::{Journal, Position};

use crate::Result;
use count::{Counter, Halt, Names, Slice};

/// A prepared transaction that has been undecided for this long is looked behind.
const DOUBT_AGE: Duration = Duration::from_secs(1);

/// The changes to a table that wait.
#[derive(Clone, Copy, Debug, Eq, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Depth {
    /// Inserts, updates and deletes.
    pub rows: u64,
    /// What they take in the journal.
    pub bytes: u64,
    /// When the first was committed.
    pub oldest: u64,
}

/// The committed transactions after a position. Times are Unix microseconds.
#[derive(Clone, Debug, Default)]
pub struct Queued {
    /// By the source's name for the table.
    pub tables: Vec<(Arc<str>, Depth)>,
    /// Whether the deadline came before the journal's end.
    pub is_estimate: bool,
    /// The time of an undecided prepare that comes right after the position, and holds up the rest.
    pub blocked_since: Option<u64>,
}

/// Follows one position in one journal.
pub struct Backlog {
    journal: Journal,
    names: Names,
    /// What `slices`, and the slice that `front` is at, come after.
    position: Option<Position>,
    slices: VecDeque<Slice>,
    front: Option<Counter>,
    /// Counts what is left of the first slice.
    back: Option<Counter>,
    /// What comes before the first prepare that `front` has passed over, and that prepare's time.
    undecided: Option<(Position, u64)>,
    /// The sum of `slices`, by table.
    sums: Vec<Option<Depth>>,
}

impl Depth {
    fn since(oldest: u64) -> Self {
        Self {
            rows: 0,
            bytes: 0,
            oldest,
        }
    }
}

/// How long ago a time in Unix microseconds was.
pub fn age(micros: u64) -> Duration {
    let then = UNIX_EPOCH + Duration::from_micros(micros);
    SystemTime::now().duration_since(then).unwrap_or_default()
}

fn add(sums: &mut Vec<Option<Depth>>, tables: impl IntoIterator<Item = (usize, Depth)>) {
    for (number, more) in tables {
        if number >= sums.len() {
            sums.resize(number + 1, None);
        }
        let sum = sums[number].get_or_insert(Depth::since(more.oldest));
        sum.rows += more.rows;
        sum.bytes += more.bytes;
    }
}

impl Backlog {
    /// It takes no lock and holds no space, so it neither waits for anybody nor holds anybody up.
    pub fn new(journal: &Journal) -> Self {
        Self {
            journal: journal.clone(),
            names: Names::default(),
            position: None,
            slices: VecDeque::new(),
            front: None,
            back: None,
            undecided: None,
            sums: Vec::new(),
        }
    }

    /// Fails with [`Lost`](crate::ErrorKind::Lost) if the journal no longer holds the position.
    pub fn measure(&mut self, position: Position, deadline: Instant) -> Result<Queued> {
        let measured = (self.follow(position)).and_then(|()| self.count_on(position, deadline));
        if measured.is_err() {
            // The readers' mappings would keep the space of segments that have been released.
            *self = Self::new(&self.journal);
        }
        measured
    }

    /// Drops what `position` has passed.
    fn follow(&mut self, position: Position) -> Result<()> {
        self.journal.check_kept(position)?;
        let before = self.position.replace(position);
        if before == Some(position) && !self.is_decided() {
            return Ok(());
        }
        while self.slices.front().is_some_and(|it| it.last <= position) {
            self.slices.pop_front();
        }
        let first = self.front.as_ref().and_then(|front| front.span);
        let is_ahead = !self.slices.is_empty() || first.is_some_and(|(first, _)| first > position);
        if !is_ahead || before.is_none_or(|before| before > position) || self.is_decided() {
            self.slices.clear();
            (self.undecided, self.back) = (None, None);
            Counter::restart(&mut self.front, &self.journal, position)?;
        } else if let Some(slice) = self.slices.front_mut().filter(|it| it.first <= position) {
            let back = Counter::restart(&mut self.back, &self.journal, position)?;
            while back.count(&mut self.names, Some(slice.last), None)? == Halt::Nothing
                && back.reader.waits_at_prepare()
            {
                back.reader.pass_undecided()?;
            }
            slice.tables = back.take().map(|rest| rest.tables).unwrap_or_default();
        }
        self.sums.clear();
        for slice in &self.slices {
            add(&mut self.sums, slice.tables.iter().copied());
        }
        Ok(())
    }

    /// Whether the prepare that was passed over has been decided since, so that it may count.
    fn is_decided(&self) -> bool {
        let still_waits = |(before, since): (Position, u64)| -> tapline::Result<bool> {
            let mut reader = self.journal.read_after(before)?;
            Ok(reader.next()?.is_none() && reader.undecided_since()? == Some(since))
        };
        (self.undecided).is_some_and(|undecided| !still_waits(undecided).unwrap_or(false))
    }

    fn count_on(&mut self, position: Position, deadline: Instant) -> Result<Queued> {
        let front = self.front.as_mut().expect("it has followed the position");
        let bytes_left = loop {
            match front.count(&mut self.names, None, Some(deadline))? {
                Halt::Deadline => break front.bytes_left()?,
                Halt::Full => {
                    if let Some(slice) = front.take() {
                        add(&mut self.sums, slice.tables.iter().copied());
                        self.slices.push_back(slice);
                    }
                }
                Halt::Nothing => match front.reader.undecided_since()? {
                    Some(since) if age(since) >= DOUBT_AGE => {
                        self.undecided
                            .get_or_insert((front.reader.position(), since));
                        front.reader.pass_undecided()?;
                    }
                    _ => break 0,
                },
            }
        };
        let mut sums = self.sums.clone();
        add(&mut sums, front.tables());
        let counted: u64 = sums.iter().flatten().map(|depth| depth.bytes).sum();
        let factor = 1.0 + bytes_left as f64 / counted.max(1) as f64;
        let scaled = |depth: Depth| Depth {
            rows: (depth.rows as f64 * factor) as u64,
            bytes: (depth.bytes as f64 * factor) as u64,
            ..depth
        };
        let tables = self.names.all.iter().zip(sums);
        let blocking = self.undecided.filter(|(before, _)| *before <= position);
        Ok(Queued {
            tables: (tables.filter_map(|(name, sum)| Some((name.clone(), scaled(sum?))))).collect(),
            is_estimate: bytes_left > 0,
            blocked_since: blocking.map(|(_, since)| since),
        })
    }
}

#[cfg(test)]
mod tests;
