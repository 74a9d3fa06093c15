//! The changes to a table between its scan and the position at which the target stands.

use std::sync::Arc;

use bytes::Buf;
use tapline::{Change, Column, Layout, Operation, Position, Table};

use super::backlog::{Backlog, each_change};
use super::images::{Identities, filled, lacks_image};
use super::{Attempt, Halt, Run};
use crate::source::Span;
use crate::spool::Sorter;
use crate::{ErrorKind, Result};

/// How many bits tell which records may have changed. The others need no sorting.
const TOUCHED_BITS: usize = 1 << 24;

/// One side of a change. An update has two.
#[derive(Clone, Copy)]
pub(super) struct Half<'a> {
    pub side: Side,
    /// The target has not applied it.
    pub is_later: bool,
    /// The scan may or may not show it.
    pub is_fuzzy: bool,
    /// The image has all of the record's values. Otherwise it has at least the key.
    pub is_whole: bool,
    pub isn: u64,
    pub image: &'a [u8],
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Side {
    Before,
    After,
    /// The after image of an update that keeps the key.
    InPlace,
}

impl<'a> Half<'a> {
    pub fn read(mut bytes: &'a [u8]) -> Self {
        Self {
            side: [Side::Before, Side::After, Side::InPlace][usize::from(bytes.get_u8())],
            is_later: bytes.get_u8() != 0,
            is_fuzzy: bytes.get_u8() != 0,
            is_whole: bytes.get_u8() != 0,
            isn: bytes.get_u64_ne(),
            image: bytes,
        }
    }
}

pub(super) struct Window {
    pub identities: Identities,
    /// Each [`Half`] under its record's identity with the lowest bit set, in the journal's order.
    pub halves: Sorter,
    /// The table was emptied during or after the scan, and the target has applied that.
    pub voids_scan: bool,
    /// Changes that were committed before the run began, and that the target has yet to apply.
    pub pending: u64,
    touched: Vec<u64>,
    table: Arc<Table>,
    span: Span,
    position: Position,
    goal: Position,
}

impl Window {
    /// Reads what leads from a scan to the target's `position`, forwards or backwards.
    ///
    /// Without a position, the target is compared with the source as it was when the scan began.
    pub fn read(
        run: &mut Run<'_>,
        table: &Arc<Table>,
        span: Span,
        position: Option<Position>,
        watch_until: Option<Position>,
    ) -> Attempt<Self> {
        let mut window = Self {
            identities: Identities::new(table, &run.hashes),
            halves: Sorter::default(),
            voids_scan: false,
            pending: 0,
            touched: Vec::new(),
            table: Arc::clone(table),
            span,
            position: position.unwrap_or(span.start),
            goal: run.goal,
        };
        let last = span.end.max(window.position);
        let read = window.follow(run, watch_until.map_or(last, |until| until.max(last)));
        if position.is_none() {
            window.pending = 0;
        }
        match read {
            Err(Halt::Failed(error))
                if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Damaged) =>
            {
                run.view.distrust_before(span.start);
                Err(Halt::Again(error.to_string()))
            }
            read => read.map(|()| window),
        }
    }

    /// Whether the record of this identity may have changed.
    #[inline]
    pub fn may_touch(&self, identity: u128) -> bool {
        let bit = bit_of(identity);
        (self.touched.get(bit / 64)).is_some_and(|word| word >> (bit % 64) & 1 != 0)
    }

    fn follow(&mut self, run: &mut Run<'_>, last: Position) -> Attempt<()> {
        let (table, mut from) = (Arc::clone(&self.table), self.span.start.min(self.position));
        let concerns = |other: &Table| other.number == table.number || other.name == table.name;
        // The backlog lies before every scan, so one position does for all of it.
        let end = run.backlog_end;
        if from < end && run.last_position.replace(from) == Some(from) {
            let backlog = match run.backlog.take().filter(|kept| kept.from == from) {
                Some(kept) => kept,
                None => Backlog::read(run, from, end)?,
            };
            let backlog = run.backlog.insert(backlog);
            let mut definitions = backlog.definitions.iter().filter(|other| concerns(other));
            definitions.try_for_each(|other| check_alike(&table, other))?;
            backlog.replay(&table, &run.stop, |change| self.change(change, end))?;
            from = end;
        }
        let mut checked: Option<Arc<Table>> = None;
        each_change(run, from, last, |change, at| {
            if !concerns(change.table) {
                return Ok(());
            }
            if !(checked.as_ref()).is_some_and(|it| Arc::ptr_eq(it, change.table)) {
                check_alike(&table, checked.insert(Arc::clone(change.table)))?;
            }
            self.change(change, at)
        })
    }

    fn change(&mut self, change: &Change<'_>, at: Position) -> Attempt<()> {
        let is_later = at > self.position;
        match change.operation {
            Operation::Define => return Ok(()),
            Operation::Reload => return Err(unapplied("changed behind capture")),
            Operation::Truncate if is_later => return Err(unapplied("emptied")),
            Operation::Truncate => (self.halves, self.voids_scan) = (Sorter::default(), true),
            // Neither side shows it.
            _ if is_later && at > self.span.end => {}
            _ => self.add_halves(change, at)?,
        }
        self.pending += u64::from(is_later && at <= self.goal);
        Ok(())
    }

    fn add_halves(&mut self, change: &Change<'_>, at: Position) -> Result<()> {
        let half = |side, image, is_whole| Half {
            side,
            is_later: at > self.position,
            is_fuzzy: self.span.start < at && at <= self.span.end,
            is_whole,
            isn: change.isn,
            image,
        };
        let is_whole = |image| self.identities.is_whole(image);
        let (new_image, old_image);
        let after = match (change.operation, change.after, change.before) {
            (Operation::Delete, ..) => None,
            (_, None, _) => return Err(lacks_image(&self.table)),
            (_, Some(after), _) if is_whole(after) => Some(half(Side::After, after, true)),
            (_, Some(after), before) => {
                new_image = filled(after, before.unwrap_or_default())?;
                Some(half(Side::After, &new_image, is_whole(&new_image)))
            }
        };
        let after_image = after.map_or(&[][..], |after| after.image);
        let before = match (change.operation, change.before) {
            (Operation::Insert, _) => None,
            (_, None) => Some(half(Side::Before, after_image, false)),
            (_, Some(before)) if is_whole(before) => Some(half(Side::Before, before, true)),
            (_, Some(before)) => {
                old_image = self.identities.with_key_of(before, after_image)?;
                Some(half(Side::Before, &old_image, is_whole(&old_image)))
            }
        };
        self.add_pair(before, after)
    }

    fn add_pair(&mut self, before: Option<Half<'_>>, after: Option<Half<'_>>) -> Result<()> {
        let is_keyless = self.identities.is_keyless();
        if is_keyless && before.iter().chain(&after).any(|half| !half.is_whole) {
            return Err(lacks_image(&self.table));
        }
        let mut identify = |half: Half<'_>| self.identities.of(half.isn, half.image);
        let old = before.map(&mut identify).transpose()?;
        let new = after.map(&mut identify).transpose()?;
        let (mut before, mut after) = (old.zip(before), new.zip(after));
        if let (Some((_, was)), Some((_, is))) = (before, &mut after)
            && old == new
        {
            is.side = Side::InPlace;
            match was.is_later {
                _ if is_keyless => return Ok(()),
                true if was.is_whole => after = None,
                true => {}
                false => before = None,
            }
        }
        (before.into_iter().chain(after)).try_for_each(|(identity, half)| self.add(identity, half))
    }

    fn add(&mut self, identity: u128, half: Half<'_>) -> Result<()> {
        if self.touched.is_empty() {
            self.touched = vec![0; TOUCHED_BITS / 64];
        }
        let bit = bit_of(identity);
        self.touched[bit / 64] |= 1 << (bit % 64);
        let [is_later, is_fuzzy, is_whole] =
            [half.is_later, half.is_fuzzy, half.is_whole].map(u8::from);
        let head = [half.side as u8, is_later, is_fuzzy, is_whole];
        (self.halves).push(identity | 1, &[&head, &half.isn.to_ne_bytes(), half.image])
    }
}

/// An index, or the like, changes the definition but not the images.
pub(super) fn check_alike(table: &Table, other: &Table) -> Attempt<()> {
    let is_alike = match (&table.layout, &other.layout) {
        (Layout::Typed(ours), Layout::Typed(theirs)) => {
            (other.number, &other.name) == (table.number, &table.name)
                && ours.iter().map(essence).eq(theirs.iter().map(essence))
        }
        _ => other == table,
    };
    is_alike.then_some(()).ok_or_else(|| unapplied("altered"))
}

fn essence(column: &Column) -> (u32, &str, Option<u16>) {
    (column.id, &column.declared_type, column.key)
}

fn bit_of(identity: u128) -> usize {
    (identity >> 1) as usize % TOUCHED_BITS
}

fn unapplied(what: &str) -> Halt {
    Halt::Unapplied(format!(
        "it was {what} at the source, and the target has yet to follow"
    ))
}
