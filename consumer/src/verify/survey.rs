//! The first pass: sums of the rows' hashes, by buckets of keys, with both sides read at once.
//!
//! Equal sums prove a bucket equal. No row is kept, and none is looked up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::mapping::{Encoded, Mapping, Rows};
use super::records::{Reading, Record};
use super::view::Obstacle;
use super::window::Window;
use super::{Attempt, Halt, ROWS_BETWEEN_LOOKS, Run, check_stop};
use crate::encoding::Hashes;
use crate::map::Route;
use crate::target::Target;
use crate::{Result, Stop};

/// With more, the sums would not stay in the processor's cache.
const MOST_BUCKETS: usize = 1 << 17;
/// A table with fewer rows gets about a bucket for each, so that many small tables cost little.
const FEW_ROWS: usize = 1 << 13;

/// The buckets that were not proved equal.
pub(super) struct Suspects {
    buckets: Vec<bool>,
    hashes: Hashes,
}

impl Suspects {
    #[inline]
    pub fn has(&self, row: &Encoded) -> bool {
        self.buckets[bucket(self.hashes.spread(row.record()), &self.buckets)]
    }
}

pub(super) struct Survey {
    pub table: std::sync::Arc<tapline::Table>,
    pub mapping: Mapping,
    /// How many rows each of the target's tables has.
    pub rows: Vec<u64>,
    pub position: Option<tapline::Position>,
    pub pending: u64,
    pub suspects: Option<Suspects>,
}

pub(super) fn survey(
    run: &mut Run<'_>,
    name: &str,
    route: &Route,
) -> Attempt<Result<Survey, Obstacle>> {
    let mut scan = run.source.scan(name)?.ok_or_else(Halt::dropped)?;
    let table = std::sync::Arc::clone(scan.table());
    run.view.refresh(scan.estimated_rows())?;
    let mapping = match run.view.map(&table, route)? {
        Ok(mapping) => mapping,
        Err(obstacle) => return Ok(Err(obstacle)),
    };
    let position = run.view.position_of(mapping.schemas());

    let hashes = &run.hashes;
    let mut rows = Rows::new(&mapping, &table, Encoded::abridged(hashes))?;
    let (target, is_abandoned) = (&mut *run.view.target, AtomicBool::new(false));
    let (scanned, held) = std::thread::scope(|scope| {
        let held = scope.spawn(|| sum(target, &mapping, hashes, &run.stop, &is_abandoned));
        let reading = Reading::new(&table, hashes, &run.stop, run.on_progress);
        let scanned = reading.read(&mut *scan, |isn, image| {
            digest(&mut rows, hashes, isn, image).map(Some)
        });
        is_abandoned.store(scanned.is_err(), Relaxed);
        (scanned, held.join())
    });
    drop(scan);
    let held = held.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let (scanned, (mut sums, counts)) = (scanned?, held.map_err(Halt::of_target)?);

    let window = Window::read(run, &table, scanned.span, position, None)?;
    let (pending, hashes, mut suspects) = (window.pending, &run.hashes, vec![false; sums.len()]);
    scanned.resolve(run, window, |record, count| {
        let mut subtract = |spread: u32, sum: u128| {
            let bucket = bucket(spread, &suspects);
            sums[bucket] = sums[bucket].wrapping_sub(sum.wrapping_mul(count.into()));
        };
        match record {
            Record::Digest { spread, sum } => subtract(spread, sum),
            Record::Image { isn, image } => rows.each(isn, image, |row| {
                let spread = hashes.spread(row.stored.record());
                subtract(spread, hashes.strong(row.stored.with_table(row.table)));
            })?,
            Record::Unknown { isn, key, .. } => rows.keys(isn, key, |key| {
                let bucket = bucket(hashes.spread(key.stored.record()), &suspects);
                suspects[bucket] = true;
            })?,
        }
        Ok(())
    })?;
    for (is_suspect, sum) in suspects.iter_mut().zip(sums) {
        *is_suspect |= sum != 0;
    }
    drop(rows);
    Ok(Ok(Survey {
        table,
        mapping,
        rows: counts,
        position,
        pending,
        suspects: suspects.contains(&true).then(|| Suspects {
            buckets: suspects,
            hashes: hashes.clone(),
        }),
    }))
}

/// The hash of a record's key and the sum of its rows' hashes, unless they lie under several keys.
#[inline]
fn digest<'a>(
    rows: &mut Rows<'_>,
    hashes: &Hashes,
    isn: u64,
    image: &'a [u8],
) -> Result<Record<'a>> {
    let (mut spread, mut sum, mut is_scattered) = (None, 0u128, false);
    let may_scatter = rows.is_selective;
    rows.each(isn, image, |row| {
        if spread.is_none() || may_scatter {
            let own = hashes.spread(row.stored.record());
            is_scattered |= *spread.get_or_insert(own) != own;
        }
        sum = sum.wrapping_add(hashes.strong(row.stored.with_table(row.table)));
    })?;
    let spread = spread.unwrap_or_default();
    Ok(match is_scattered {
        true => Record::Image { isn, image },
        false => Record::Digest { spread, sum },
    })
}

/// The target's sums, and how many rows each table has.
fn sum(
    target: &mut dyn Target,
    mapping: &Mapping,
    hashes: &Hashes,
    stop: &Stop,
    is_abandoned: &AtomicBool,
) -> Result<(Vec<u128>, Vec<u64>)> {
    let (mut sums, mut counts, mut row) = (Sums::default(), Vec::new(), Encoded::abridged(hashes));
    for (index, table) in mapping.tables.iter().enumerate() {
        let mut count = 0;
        target.read(&table.schema, &mut |values| {
            row.set_held(table, values);
            let spread = hashes.spread(row.record());
            sums.add(spread, hashes.strong(row.with_table(index)));
            count += 1;
            match count % ROWS_BETWEEN_LOOKS {
                0 if is_abandoned.load(Relaxed) => Err(crate::error::stopped()),
                0 => check_stop(stop),
                _ => Ok(()),
            }
        })?;
        counts.push(count);
    }
    Ok((sums.finish(), counts))
}

/// Has no buckets until it is known whether the rows are few.
#[derive(Default)]
struct Sums {
    first: Vec<(u32, u128)>,
    buckets: Vec<u128>,
}

impl Sums {
    #[inline]
    fn add(&mut self, spread: u32, hash: u128) {
        if self.buckets.is_empty() {
            self.first.push((spread, hash));
            if self.first.len() == FEW_ROWS {
                self.make_buckets(MOST_BUCKETS);
            }
        } else {
            let bucket = bucket(spread, &self.buckets);
            self.buckets[bucket] = self.buckets[bucket].wrapping_add(hash);
        }
    }

    fn make_buckets(&mut self, count: usize) {
        self.buckets = vec![0; count];
        for (spread, hash) in std::mem::take(&mut self.first) {
            self.add(spread, hash);
        }
    }

    fn finish(mut self) -> Vec<u128> {
        if self.buckets.is_empty() {
            self.make_buckets(self.first.len().next_power_of_two());
        }
        self.buckets
    }
}

/// There are a power of two of them.
#[inline]
fn bucket<T>(spread: u32, buckets: &[T]) -> usize {
    spread as usize & (buckets.len() - 1)
}
