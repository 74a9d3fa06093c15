//! Steps through a record's bytes: lengths, null indicators and counts.

use tapline::fdt::{EmptyGroups, NullIndicator, Occurs, RecordOptions};

use super::fault::{Cause, Fault, Image, Result};
use super::number;
use super::plan::{Group, Shortcut, Slot, Step};

const INDICATOR_BYTES: usize = 2;
const MAX_COUNT: usize = 65_534;

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    options: &'a RecordOptions,
    image: Image,
    pub bytes: &'a [u8],
    offset: usize,
}

/// The occurrences of an MU field or a periodic group that follow in a record.
#[derive(Clone, Copy)]
pub(super) struct Occurrences {
    /// Those that become rows.
    pub present: usize,
    /// Those after them that only fill a place.
    pub padding: usize,
}

impl<'a> Record<'a> {
    pub fn new(options: &'a RecordOptions, image: Image, bytes: &'a [u8]) -> Result<Self> {
        let mut record = Self {
            options,
            image,
            bytes,
            offset: 0,
        };
        record.take("header", options.header_bytes)?;
        Ok(record)
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn is_at_end(&self) -> bool {
        self.offset == self.bytes.len()
    }

    #[inline(always)]
    pub fn peek(&self, length: usize) -> Option<&'a [u8]> {
        self.bytes.get(self.offset..self.offset + length)
    }

    /// Passes bytes that [`Self::peek`] has given.
    #[inline(always)]
    pub fn advance(&mut self, length: usize) {
        self.offset += length;
    }

    pub fn finish(self, root: &Group) -> Result<()> {
        match root.steps.last() {
            Some(last) if !self.is_at_end() => {
                Err(self.fault(last.place(), self.offset(), Cause::Long))
            }
            _ => Ok(()),
        }
    }

    /// The next value's bytes, or `None` for NULL.
    #[inline(always)]
    pub fn value(&mut self, slot: &Slot) -> Result<Option<&'a [u8]>> {
        if slot.length != 0 && slot.indicator == NullIndicator::Absent {
            return self.take(&slot.place, slot.length).map(Some);
        }
        self.framed_value(slot)
    }

    fn framed_value(&mut self, slot: &Slot) -> Result<Option<&'a [u8]>> {
        let null_before = slot.indicator == NullIndicator::Before && self.is_null(slot)?;
        let length = if slot.length == 0 {
            self.variable_length(slot)?
        } else {
            slot.length
        };
        let bytes = self.take(&slot.place, length)?;
        let null_after = slot.indicator == NullIndicator::After && self.is_null(slot)?;
        Ok((!null_before && !null_after).then_some(bytes))
    }

    fn is_null(&mut self, slot: &Slot) -> Result<bool> {
        let cause = match self.take(&slot.place, INDICATOR_BYTES)? {
            [0, 0] => return Ok(false),
            [0xff, 0xff] if !slot.not_null => return Ok(true),
            [0xff, 0xff] => Cause::Null,
            _ => Cause::Indicator,
        };
        Err(self.fault(&slot.place, self.offset() - INDICATOR_BYTES, cause))
    }

    fn variable_length(&mut self, slot: &Slot) -> Result<usize> {
        let offset = self.offset();
        let length = self
            .unsigned(&slot.place, slot.prefix_bytes)?
            .checked_sub(slot.prefix_bytes);
        length
            .filter(|&length| length <= slot.max_length)
            .ok_or_else(|| self.fault(&slot.place, offset, Cause::Length))
    }

    /// Reads the group's count. The mainframe gives an empty group one empty occurrence, and a
    /// count that the FDT fixes is filled up with them.
    #[inline(always)]
    pub fn occurrences(&mut self, group: &Group) -> Result<Occurrences> {
        let count = self.count(group)?;
        let mut present = count;
        let may_be_padded =
            group.occurs != Occurs::Counted || (!self.starts_with_text(group) && count == 1);
        if may_be_padded && self.options.empty_groups != EmptyGroups::Never {
            present = self.last_with_value(group, count)?;
        }
        Ok(Occurrences {
            present,
            padding: count - present,
        })
    }

    #[inline(always)]
    fn count(&mut self, group: &Group) -> Result<usize> {
        if let Occurs::Times(count) = group.occurs {
            return Ok(count);
        }
        let offset = self.offset();
        match self.unsigned(&group.place, self.options.count_bytes)? {
            count @ ..=MAX_COUNT => Ok(count),
            _ => Err(self.fault(&group.place, offset, Cause::Count)),
        }
    }

    /// The quick answer for most groups.
    #[inline(always)]
    fn starts_with_text(&self, group: &Group) -> bool {
        matches!(
            group.steps.first(),
            Some(Step::Value(Slot {
                shortcut: Shortcut::Ascii,
                ..
            }))
        ) && self.peek(1) != Some(b" ")
    }

    /// The number of the last of the next occurrences that holds anything, or 0.
    fn last_with_value(&mut self, group: &Group, count: usize) -> Result<usize> {
        let (start, mut last) = (self.offset, 0);
        for occurrence in 1..=count {
            let occurrence_start = self.offset;
            if self.skip_to_value(group)? {
                last = occurrence;
                if occurrence < count {
                    self.offset = occurrence_start;
                    self.skip(group, 1)?;
                }
            }
        }
        self.offset = start;
        Ok(last)
    }

    /// Passes the first value of an occurrence that is not absent; or, giving `false`, all of it.
    #[inline(always)]
    fn skip_to_value(&mut self, group: &Group) -> Result<bool> {
        for step in &group.steps {
            let found = match step {
                Step::Value(slot) => self.value(slot)?.is_some_and(|bytes| {
                    !(slot.empty_means_absent && slot.kind.is_empty(bytes, slot.length))
                }),
                Step::Repeat(child) => {
                    let Occurrences { present, padding } = self.occurrences(child)?;
                    self.skip(child, present + padding)?;
                    present > 0
                }
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Passes so many occurrences, and gives their bytes.
    pub fn skip(&mut self, group: &Group, occurrences: usize) -> Result<&'a [u8]> {
        let start = self.offset;
        for _ in 0..occurrences {
            for step in &group.steps {
                match step {
                    Step::Value(slot) => drop(self.value(slot)?),
                    Step::Repeat(child) => {
                        let count = self.count(child)?;
                        self.skip(child, count)?;
                    }
                }
            }
        }
        Ok(&self.bytes[start..self.offset])
    }

    #[inline(always)]
    fn unsigned(&mut self, place: &str, width: usize) -> Result<usize> {
        Ok(match self.take(place, width)? {
            &[byte] => byte.into(),
            bytes => number::unsigned(bytes, self.options.byte_order) as usize,
        })
    }

    #[inline(always)]
    fn take(&mut self, place: &str, length: usize) -> Result<&'a [u8]> {
        let bytes = self
            .peek(length)
            .ok_or_else(|| self.fault(place, self.offset, Cause::Short))?;
        self.advance(length);
        Ok(bytes)
    }

    #[cold]
    pub fn fault(&self, place: &str, offset: usize, cause: Cause) -> Box<Fault> {
        Box::new(Fault {
            image: self.image,
            place: place.to_owned(),
            offset,
            record_bytes: self.bytes.len(),
            cause,
        })
    }
}
