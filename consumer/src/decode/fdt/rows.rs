//! Turns a change to one record into changes to the rows of its tables.
//!
//! A parent is written before its children and deleted after them, for targets with foreign keys.

use super::fault::Result;
use super::plan::{Group, Plan, Shortcut, Slot, Step};
use super::record::{Occurrences, Record};
use super::{number, text};
use crate::{Action, Changes, Row, Value};

/// A longer record is mostly LOBs, which would be held twice.
const MAX_KEPT_BYTES: usize = 32 << 10;

pub(super) struct Rows<'a> {
    plan: &'a Plan,
    /// What names the record, and the occurrence on each level below it.
    key: [i64; 4],
    out: &'a mut Changes,
    /// Where `out` has its copy of the after image, if it has one.
    kept: Option<usize>,
}

/// What the target holds where occurrences are about to be written.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Nothing,
    Unknown,
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Plan, record: [i64; 2], out: &'a mut Changes) -> Self {
        Self {
            plan,
            key: [record[0], record[1], 0, 0],
            out,
            kept: None,
        }
    }

    pub fn insert(mut self, mut after: Record<'_>) -> Result<()> {
        let root = &self.plan.root;
        self.keep(&after);
        self.write_occurrence(root, &mut after, Held::Nothing)?;
        after.finish(root)
    }

    pub fn update(mut self, mut before: Option<Record<'_>>, mut after: Record<'_>) -> Result<()> {
        let root = &self.plan.root;
        self.keep(&after);
        let row = self.start_row(root);
        self.out.emit(root.table, Action::Update, row);
        for step in &root.steps {
            // A before image may be older than the file's last fields. What it does not tell is
            // rewritten, so the rows are right whatever made it short.
            before.take_if(|before| before.is_at_end());
            match (step, &mut before) {
                (Step::Value(slot), before) => {
                    before
                        .as_mut()
                        .map(|before| before.value(slot))
                        .transpose()?;
                    self.write_value(slot, row, &mut after)?;
                }
                (Step::Repeat(group), Some(before)) => {
                    self.write_differences(group, before, &mut after)?
                }
                (Step::Repeat(group), None) => {
                    self.write_group(group, &mut after, Held::Unknown)?
                }
            }
        }
        after.finish(root)?;
        before.map_or(Ok(()), |before| before.finish(root))
    }

    pub fn delete(mut self) {
        let root = &self.plan.root;
        for group in root.children() {
            self.delete_above(group, 0);
        }
        let row = self.start_row(root);
        self.out.emit(root.table, Action::Delete, row);
    }

    fn keep(&mut self, after: &Record<'_>) {
        self.kept = (after.bytes.len() <= MAX_KEPT_BYTES).then(|| self.out.keep(after.bytes));
    }

    fn write_group(&mut self, group: &Group, after: &mut Record<'_>, held: Held) -> Result<()> {
        let occurrences = after.occurrences(group)?;
        if held == Held::Unknown {
            self.delete_above(group, occurrences.present);
        }
        self.write_above(group, 0, occurrences, after, held)
    }

    /// Writes all but the first `done` occurrences, and leaves the record at the group's end.
    #[inline(always)]
    fn write_above(
        &mut self,
        group: &Group,
        done: usize,
        occurrences: Occurrences,
        after: &mut Record<'_>,
        held: Held,
    ) -> Result<()> {
        for index in done..occurrences.present {
            self.set_occurrence(group, index + 1);
            self.write_occurrence(group, after, held)?;
        }
        if occurrences.padding > 0 {
            after.skip(group, occurrences.padding)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_occurrence(
        &mut self,
        group: &Group,
        after: &mut Record<'_>,
        held: Held,
    ) -> Result<()> {
        let row = self.start_row(group);
        let action = if held == Held::Nothing {
            Action::Insert
        } else {
            Action::Upsert
        };
        self.out.emit(group.table, action, row);
        for step in &group.steps {
            match step {
                Step::Value(slot) => self.write_value(slot, row, after)?,
                Step::Repeat(child) => self.write_group(child, after, held)?,
            }
        }
        Ok(())
    }

    fn write_differences(
        &mut self,
        group: &Group,
        before: &mut Record<'_>,
        after: &mut Record<'_>,
    ) -> Result<()> {
        let (old, new) = (before.occurrences(group)?, after.occurrences(group)?);
        let kept = old.present.min(new.present);
        if old.present > kept {
            self.delete_above(group, kept);
        }
        for index in 0..kept {
            let (mut from, mut to) = (*before, *after);
            if before.skip(group, 1)? != after.skip(group, 1)? {
                self.set_occurrence(group, index + 1);
                self.update_occurrence(group, &mut from, &mut to)?;
            }
        }
        before.skip(group, old.present - kept + old.padding)?;
        self.write_above(group, kept, new, after, Held::Nothing)
    }

    /// The occurrence's own row stays as it is if only an MU field in it has changed.
    fn update_occurrence(
        &mut self,
        group: &Group,
        before: &mut Record<'_>,
        after: &mut Record<'_>,
    ) -> Result<()> {
        let row = self.start_row(group);
        let mut differs = false;
        for step in &group.steps {
            match step {
                Step::Value(slot) => {
                    differs |= before.value(slot)? != { *after }.value(slot)?;
                    self.write_value(slot, row, after)?;
                }
                Step::Repeat(child) => self.write_differences(child, before, after)?,
            }
        }
        if differs {
            self.out.emit(group.table, Action::Update, row);
        }
        Ok(())
    }

    /// Deletes the occurrences after the first `kept`, with the MU values in them.
    fn delete_above(&mut self, group: &Group, kept: usize) {
        self.set_occurrence(group, kept);
        let action = Action::DeleteAbove(group.key_columns as u8 - 1);
        for table in group.children().chain([group]) {
            let row = self.start_row(table);
            self.out.emit(table.table, action, row);
        }
    }

    #[inline(always)]
    fn write_value(&mut self, slot: &Slot, row: Row, after: &mut Record<'_>) -> Result<()> {
        match self.try_shortcut(slot, row, after) {
            Some(()) => Ok(()),
            None => self.write_any_value(slot, row, after),
        }
    }

    #[inline(always)]
    fn try_shortcut(&mut self, slot: &Slot, row: Row, after: &mut Record<'_>) -> Option<()> {
        let bytes = after.peek(slot.length)?;
        match slot.shortcut {
            Shortcut::Ascii => {
                let length = text::ascii_length(bytes)? as u32;
                self.out
                    .set_kept_text(row, slot.column, self.kept? + after.offset(), length);
            }
            Shortcut::Packed => self.out.set(
                row,
                slot.column,
                Value::Integer(number::short_packed(bytes)?),
            ),
            Shortcut::Unpacked => self.out.set(
                row,
                slot.column,
                Value::Integer(number::short_unpacked(bytes)?),
            ),
            Shortcut::None => return None,
        }
        after.advance(slot.length);
        Some(())
    }

    #[inline(never)]
    fn write_any_value(&mut self, slot: &Slot, row: Row, after: &mut Record<'_>) -> Result<()> {
        let offset = after.offset();
        let Some(bytes) = after.value(slot)? else {
            return Ok(());
        };
        let written = slot
            .kind
            .write(bytes, &self.plan.charset, self.out, row, slot.column);
        written.map_err(|cause| after.fault(&slot.place, offset, cause))
    }

    #[inline(always)]
    fn set_occurrence(&mut self, group: &Group, occurrence: usize) {
        self.key[group.key_columns - 1] = occurrence as i64;
    }

    #[inline(always)]
    fn start_row(&mut self, group: &Group) -> Row {
        let row = self.out.row(group.columns);
        for (column, &part) in self.key.iter().enumerate().take(group.key_columns) {
            self.out.set(row, column, Value::Integer(part));
        }
        row
    }
}
