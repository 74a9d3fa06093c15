//! Named consumers, each of which holds the segments that it has not passed.

use std::sync::atomic::Ordering::SeqCst;

use super::cursor::Cursor;
use super::lock::Appender;
use super::{Core, Journal};
use crate::control::{ConsumerSlot, Control};
use crate::error::fail;
use crate::limits::{MAX_CONSUMER_NAME, MAX_CONSUMERS};
use crate::position::Offset;
use crate::{Position, Result, cited};

const FREE: u64 = 0;
const NAMED: u64 = 1;
const HAS_PLACE: u64 = 2;
const REBUILDABLE: u64 = 4;
/// The place ends with its subscription, or with its process.
const BRIEF: u64 = 8;

impl Control {
    pub(super) fn named_consumers(&self) -> impl Iterator<Item = &ConsumerSlot> {
        self.consumers
            .iter()
            .filter(|slot| slot.state.get() != FREE)
    }

    pub(super) fn placed_consumers(&self) -> impl Iterator<Item = &ConsumerSlot> {
        self.consumers.iter().filter(|slot| slot.has_place())
    }

    /// The source's history is no longer known beyond `token`.
    pub(super) fn unwitness_after(&self, token: u64) {
        for slot in &self.consumers {
            slot.witnessed.0.fetch_min(token, SeqCst);
        }
    }

    fn consumer_named(&self, name: &str) -> Option<usize> {
        self.consumers
            .iter()
            .position(|slot| slot.state.get() != FREE && slot.name() == name)
    }
}

impl ConsumerSlot {
    pub(super) fn name(&self) -> String {
        let bytes = self.name.iter().flat_map(|word| word.get().to_le_bytes());
        let bytes: Vec<u8> = bytes.take(self.name_bytes.get() as usize).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn set_name(&self, name: &str) {
        let mut bytes = [0; MAX_CONSUMER_NAME];
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        for (word, chunk) in self.name.iter().zip(bytes.as_chunks().0) {
            word.set(u64::from_le_bytes(*chunk));
        }
        self.name_bytes.set(name.len() as u64);
    }

    pub(super) fn has_place(&self) -> bool {
        self.state.get() & HAS_PLACE != 0
    }

    pub(super) fn is_rebuildable(&self) -> bool {
        self.state.get() & REBUILDABLE != 0
    }

    pub(super) fn is_brief(&self) -> bool {
        self.state.get() & BRIEF != 0
    }

    pub(super) fn lose_place_before(&self, segment: u32) {
        if self.segment.get() < segment.into() {
            self.state.set(self.state.get() & !HAS_PLACE);
        }
    }
}

impl Core {
    /// Whether the slot is that of a brief subscription that has ended.
    pub(super) fn has_lapsed(&self, slot: &ConsumerSlot) -> bool {
        slot.is_brief() && !self.is_alive(slot.owner.load(SeqCst))
    }
}

impl Appender<'_> {
    pub(super) fn free_lapsed_consumers(&self) {
        let slots = self.core.control.consumers.iter();
        for slot in slots.filter(|slot| self.core.has_lapsed(slot)) {
            slot.state.set(FREE);
        }
    }
}

/// The sole use of a consumer's name. The place that it holds outlives it, unless it is brief.
pub struct Subscription {
    journal: Journal,
    index: usize,
}

impl Journal {
    /// A new name, and one that has lost its place, holds everything that is still kept.
    /// A `rebuildable` consumer can reload, and so may lose its place at the size limit.
    pub fn subscribe(&self, name: &str, rebuildable: bool) -> Result<Subscription> {
        self.take_place(name, if rebuildable { REBUILDABLE } else { 0 })
    }

    /// Holds what is kept only while the subscription and its process live, and never at the cost
    /// of a transaction. Any number may have one name.
    pub fn subscribe_briefly(&self, name: &str) -> Result<Subscription> {
        self.take_place(name, BRIEF | REBUILDABLE)
    }

    fn take_place(&self, name: &str, manner: u64) -> Result<Subscription> {
        if name.len() > MAX_CONSUMER_NAME {
            fail!(
                Limit,
                "a consumer's name has at most {MAX_CONSUMER_NAME} bytes"
            );
        }
        let (core, control) = (&self.core, &self.core.control);
        let lock = core.lock()?;
        lock.free_lapsed_consumers();
        let named = match manner & BRIEF {
            0 => self.idle_consumer(name)?,
            _ => None,
        };
        // A forgotten consumer's slot still knows what it witnessed, so it is reused last.
        let free = || {
            let free = control
                .consumers
                .iter()
                .enumerate()
                .filter(|(_, slot)| slot.state.get() == FREE);
            free.min_by_key(|(_, slot)| (slot.name() != name, slot.witnessed.get()))
                .map(|(index, _)| index)
        };
        let Some(index) = named.or_else(free) else {
            fail!(
                Limit,
                "the journal has {MAX_CONSUMERS} consumers: drop one with `tapline journal forget`"
            );
        };
        let slot = &control.consumers[index];
        if slot.name() != name {
            slot.witnessed.set(0);
            slot.acknowledged.iter().for_each(|word| word.set(0));
            slot.set_name(name);
        }
        if !slot.has_place() {
            slot.segment.set(control.first_segment().into());
        }
        slot.state.set(NAMED | HAS_PLACE | manner);
        slot.owner.store(core.handle, SeqCst);
        drop(lock);
        let subscription = Subscription {
            journal: self.clone(),
            index,
        };
        core.sync_control()?;
        Ok(subscription)
    }

    /// Drops a consumer's place, and releases what only that consumer held.
    pub fn forget(&self, name: &str) -> Result<()> {
        let (core, control) = (&self.core, &self.core.control);
        let lock = core.lock()?;
        lock.free_lapsed_consumers();
        let Some(index) = self.idle_consumer(name)? else {
            let known = control.named_consumers().map(|slot| cited(&slot.name()));
            let known = Vec::from_iter(known).join(", ");
            fail!(
                Invalid,
                "the journal has no consumer named {}; it has [{known}]",
                cited(name)
            );
        };
        control.consumers[index].state.set(FREE);
        drop(lock);
        core.sync_control()?;
        core.release_before(control.tail().segment(), false)?;
        core.sweep()
    }

    /// Whether the journal keeps anything for the consumer of this name.
    pub fn has_place(&self, name: &str) -> bool {
        self.placed(name).is_some()
    }

    fn placed(&self, name: &str) -> Option<&ConsumerSlot> {
        let control = &self.core.control;
        Some(&control.consumers[control.consumer_named(name)?]).filter(|slot| slot.has_place())
    }

    /// How far a consumer has said that it is, for figures about one that cannot be asked. `None`
    /// if it has no place.
    pub fn place_of(&self, name: &str) -> Result<Option<Position>> {
        let core = &self.core;
        let Some(slot) = self.placed(name) else {
            return Ok(None);
        };
        let [epoch, offset, checksum] = slot.acknowledged.each_ref().map(|word| word.get());
        let (segment, offset, checksum) =
            (slot.segment.get() as u32, Offset(offset), checksum as u32);
        let position = Position {
            epoch,
            offset,
            checksum,
        };
        Ok(Some(
            match offset.segment() >= segment && Cursor::after(core, position).is_ok() {
                true => position,
                false => Cursor::open(core, segment)?.0.position,
            },
        ))
    }

    fn idle_consumer(&self, name: &str) -> Result<Option<usize>> {
        let control = &self.core.control;
        let index = control.consumer_named(name);
        if index.is_some_and(|index| {
            self.core
                .is_alive(control.consumers[index].owner.load(SeqCst))
        }) {
            fail!(
                Busy,
                "the consumer {} is running: stop it first",
                cited(name)
            );
        }
        Ok(index)
    }
}

impl Subscription {
    fn slot(&self) -> &ConsumerSlot {
        &self.journal.core.control.consumers[self.index]
    }

    /// Notes, before a target commits, the last token that it will then hold. This outlasts
    /// pruning, and goes back when the journal or the source does.
    pub fn witness(&self, token: u64) {
        self.slot().witnessed.set(token);
    }

    /// A target whose last token is higher than this may hold what the source has lost.
    pub fn witnessed(&self) -> u64 {
        self.slot().witnessed.get()
    }

    /// Whether acknowledging `position` would give up a segment.
    pub fn would_release(&self, position: Position) -> bool {
        u64::from(position.offset.segment()) > self.slot().segment.get()
    }

    /// Says that the targets hold everything up to `position` durably.
    pub fn acknowledge(&mut self, position: Position) -> Result<()> {
        let words = [position.epoch, position.offset.0, position.checksum.into()];
        for (stored, word) in self.slot().acknowledged.iter().zip(words) {
            stored.set(word);
        }
        if !self.would_release(position) {
            return Ok(());
        }
        let (core, slot, segment) = (&self.journal.core, self.slot(), position.offset.segment());
        let lock = core.lock()?;
        if position.offset >= core.control.tail() || segment < core.control.first_segment() {
            fail!(
                Lost,
                "position {position} is not among those that the journal keeps"
            );
        }
        slot.segment.set(segment.into());
        // It may have been evicted from segments that it had read already.
        slot.state.set(slot.state.get() | HAS_PLACE);
        drop(lock);
        match slot.is_brief() {
            // Where no consumer has a place, the journal keeps all that it can for the first.
            true => Ok(()),
            false => core.release_before(segment, false),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.journal.core.check_process().is_ok() {
            self.slot().owner.store(0, SeqCst);
        }
    }
}
