//! The current definitions that a handle has met, as of one version of the catalog.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};

use crate::limits::MAX_COLUMNS;
use crate::sys::lock;
use crate::{Definition, Result};

const SLOTS: u32 = 1 << 13;
/// A slot holds a definition's id, its count of columns, and above those a tag for its number.
const TAG_SHIFT: u32 = u32::BITS + MAX_COLUMNS.count_ones();
const _: () = assert!((MAX_COLUMNS + 1).is_power_of_two());

#[derive(Default)]
pub struct Known {
    all: Mutex<BTreeMap<u32, Definition>>,
    /// Changes only under the lock of `all`, as do the slots.
    version: AtomicU64,
    /// A copy of most of them, which all writers read without a lock.
    slots: OnceLock<Vec<AtomicU64>>,
}

/// Never zero, which is an empty slot. The very highest numbers have one that fits no slot.
fn tag(number: u32) -> u64 {
    u64::from(number / SLOTS) + 1
}

impl Known {
    /// `None` says nothing of the table.
    #[inline]
    pub fn peek(&self, number: u32, version: u64) -> Option<Definition> {
        if self.version.load(Acquire) != version {
            return None;
        }
        let word = self.slot(number)?.load(Relaxed);
        (word >> TAG_SHIFT == tag(number)).then_some(Definition {
            id: word as u32,
            number,
            columns: (word >> u32::BITS) as u32 & MAX_COLUMNS as u32,
        })
    }

    /// Calls `read` unless the table is known at the catalog's `version`.
    pub fn get(
        &self,
        number: u32,
        version: impl FnOnce() -> u64,
        read: impl FnOnce() -> Result<Option<Definition>>,
    ) -> Result<Option<Definition>> {
        let mut all = lock(&self.all);
        let version = version();
        if self.version.load(Relaxed) != version {
            let stale = std::mem::take(&mut *all).into_keys();
            for slot in stale.filter_map(|number| self.slot(number)) {
                slot.store(0, Relaxed);
            }
            self.version.store(version, Release);
        }
        let Some(definition) = all.get(&number).map_or_else(read, |it| Ok(Some(*it)))? else {
            return Ok(None);
        };
        all.insert(number, definition);
        // A host with one table may open a handle for a single commit.
        if all.len() > 1 {
            self.copy(definition);
        }
        Ok(Some(definition))
    }

    #[inline]
    fn slot(&self, number: u32) -> Option<&AtomicU64> {
        self.slots.get()?.get((number % SLOTS) as usize)
    }

    fn copy(
        &self,
        Definition {
            id,
            number,
            columns,
        }: Definition,
    ) {
        self.slots.get_or_init(|| {
            let mut slots = Vec::new();
            if slots.try_reserve_exact(SLOTS as usize).is_ok() {
                slots.resize_with(SLOTS as usize, AtomicU64::default);
            }
            slots
        });
        if let Some((slot, tag)) = self
            .slot(number)
            .zip(tag(number).checked_mul(1 << TAG_SHIFT))
        {
            slot.store(
                tag | u64::from(columns) << u32::BITS | u64::from(id),
                Relaxed,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_answers_only_for_its_own_table_and_version() {
        let known = Known::default();
        let definition = |number: u32| Definition {
            id: !number,
            number,
            columns: MAX_COLUMNS as u32,
        };
        let learn =
            |number, version| known.get(number, || version, || Ok(Some(definition(number))));
        let numbers = [1, 0, SLOTS, 5, 5 + 7 * SLOTS, 1 << 29 | 9, u32::MAX];
        for number in numbers {
            assert_eq!(learn(number, 1).unwrap(), Some(definition(number)));
        }
        let peeked = |version| {
            let found = numbers
                .iter()
                .filter_map(|number| known.peek(*number, version));
            Vec::from_iter(found)
        };
        assert_eq!(
            peeked(1),
            [SLOTS, 5 + 7 * SLOTS, 1 << 29 | 9].map(definition)
        );
        assert_eq!(peeked(2), []);
        learn(2, 2).unwrap();
        assert_eq!(peeked(2), []);
    }
}
