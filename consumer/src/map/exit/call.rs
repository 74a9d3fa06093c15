//! One change while an exit looks at it. Nothing is copied until the exit asks for something.

use tapline::exit::{TAPLINE_EXIT_AFTER, TAPLINE_EXIT_BEFORE};
use tapline::exit::{TAPLINE_EXIT_DELETE, TAPLINE_EXIT_INSERT, TAPLINE_EXIT_UPDATE};

use super::values;
use crate::changes::Entry;
use crate::decode::Decoder;
use crate::{Action, Changes, Result, Row, Schema, Value, cited};

/// A change to a record, as a decoder is given it.
pub(super) enum Record<'a> {
    Insert(u64, &'a [u8]),
    Update(u64, Option<&'a [u8]>, &'a [u8]),
    Delete(u64, Option<&'a [u8]>),
}

impl Record<'_> {
    #[inline(always)]
    pub fn decode(&self, decoder: &mut dyn Decoder, out: &mut Changes) -> Result<()> {
        match *self {
            Self::Insert(isn, after) => decoder.insert(isn, after, out),
            Self::Update(isn, before, after) => decoder.update(isn, before, after, out),
            Self::Delete(isn, before) => decoder.delete(isn, before, out),
        }
    }
}

/// What calls share.
pub(super) struct Scratch {
    decoder: Box<dyn Decoder>,
    /// The record in hand with all its values, once they are needed.
    whole: Changes,
    is_decoded: bool,
    /// Where in `whole` the last row was found. The next is most likely near.
    found: usize,
    /// The bytes that the exit has been given in this call.
    lent: Vec<Box<[u8]>>,
    converted: Changes,
}

impl Scratch {
    pub fn new(decoder: Box<dyn Decoder>) -> Self {
        Self {
            decoder,
            whole: Changes::default(),
            is_decoded: false,
            found: 0,
            lent: Vec::new(),
            converted: Changes::default(),
        }
    }

    #[inline]
    pub fn next_record(&mut self) {
        self.is_decoded = false;
    }
}

pub(super) struct Call<'a> {
    record: &'a Record<'a>,
    entry: &'a Entry,
    pub schema: &'a Schema,
    is_whole: bool,
    scratch: &'a mut Scratch,
    out: &'a mut Changes,
    /// The rows before and after, once the exit has asked for either.
    sides: Option<[Row; 2]>,
    is_altered: bool,
    /// The exit could not see the row as it was, so it may have dropped that.
    is_unsure: bool,
    pub mistake: Option<String>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(
        record: &'a Record<'a>,
        entry: &'a Entry,
        schema: &'a Schema,
        is_whole: bool,
        scratch: &'a mut Scratch,
        out: &'a mut Changes,
    ) -> Self {
        Self {
            record,
            entry,
            schema,
            is_whole,
            scratch,
            out,
            sides: None,
            is_altered: false,
            is_unsure: false,
            mistake: None,
        }
    }

    #[inline]
    pub fn operation(&self) -> u32 {
        match (self.entry.action, self.record) {
            (Action::Insert, _) | (Action::Upsert, Record::Insert(..)) => TAPLINE_EXIT_INSERT,
            (Action::Update | Action::UpdateIfPresent | Action::Upsert, _) => TAPLINE_EXIT_UPDATE,
            _ => TAPLINE_EXIT_DELETE,
        }
    }

    /// Names the row, as it came.
    pub fn key(&self) -> String {
        self.schema
            .describe_key(|column| self.out.get(self.entry.row, column))
    }

    pub fn get(&mut self, side: u32, column: usize) -> Result<Value<'_>, String> {
        let row = self.side(side, column)?;
        let (value, scratch) = (self.out.get(row, column), &mut *self.scratch);
        self.is_unsure |= side == TAPLINE_EXIT_BEFORE && value == Value::Unchanged;
        scratch.converted.clear();
        let value = values::shown(
            &self.schema.columns[column].kind,
            value,
            &mut scratch.converted,
        );
        Ok(values::lend(value, &mut scratch.lent))
    }

    pub fn set(&mut self, side: u32, column: usize, value: Value<'_>) -> Result<(), String> {
        let row = self.side(side, column)?;
        let (name, kind) = (
            &self.schema.columns[column].name,
            &self.schema.columns[column].kind,
        );
        let identifies = self.schema.key.is_empty() || self.schema.key.contains(&column);
        let is_new = side == TAPLINE_EXIT_AFTER
            && matches!(self.entry.action, Action::Insert | Action::Upsert);
        if value == Value::Unchanged && (identifies || is_new) {
            return Err(format!(
                "made {} unknown, which the target needs",
                cited(name)
            ));
        }
        self.is_altered = true;
        values::store(kind, value, self.out, row, column)
            .ok_or_else(|| format!("gave {} a value that it cannot hold exactly", cited(name)))
    }

    /// Passes the change on.
    #[inline(always)]
    pub fn keep(&mut self) {
        let Entry {
            table,
            action,
            old,
            row,
        } = *self.entry;
        match self.sides {
            Some(_) if self.is_altered || self.is_unsure => self.emit(),
            _ => self.out.push(table as usize, action, old, row),
        }
    }

    /// Passes on a copy of the change as it is now.
    pub fn emit(&mut self) {
        let [before, after] = self.sides().map(|side| {
            let copy = self.out.row(side.columns());
            (0..side.columns()).for_each(|column| self.out.copy(side, column, copy, column));
            copy
        });
        let key = &self.schema.key;
        let shows_old = self.is_whole && self.entry.old != self.entry.row;
        let stays = !key.is_empty() && self.out.are_same(before, after, key.iter().copied());
        let (action, old, row) = match self.entry.action {
            action @ (Action::Insert | Action::Upsert) => (action, after, after),
            action @ (Action::Update | Action::UpdateIfPresent) if stays && !shows_old => {
                (action, after, after)
            }
            action @ (Action::Update | Action::UpdateIfPresent) => (action, before, after),
            Action::Delete if self.is_unsure && !self.is_whole => {
                (Action::DeleteIfPresent, before, before)
            }
            action => (action, before, before),
        };
        self.out.push(self.entry.table as usize, action, old, row);
    }

    fn side(&mut self, side: u32, column: usize) -> Result<Row, String> {
        let index = match (side, self.operation()) {
            (TAPLINE_EXIT_BEFORE, TAPLINE_EXIT_UPDATE | TAPLINE_EXIT_DELETE) => 0,
            (TAPLINE_EXIT_AFTER, TAPLINE_EXIT_UPDATE | TAPLINE_EXIT_INSERT) => 1,
            _ => {
                return Err(format!(
                    "asked for side {side}, which the change does not have"
                ));
            }
        };
        match self.schema.columns.len() {
            count if column < count => Ok(self.sides()[index]),
            count => Err(format!(
                "asked for column {column}, where they go from 0 to {}",
                count - 1
            )),
        }
    }

    /// Makes the two rows, with all that the source has told of them.
    fn sides(&mut self) -> [Row; 2] {
        if let Some(sides) = self.sides {
            return sides;
        }
        self.scratch.lent.clear();
        let (entry, count, key) = (self.entry, self.schema.columns.len(), &self.schema.key);
        let operation = self.operation();
        let whole = (operation != TAPLINE_EXIT_INSERT)
            .then(|| self.whole_entry())
            .flatten();
        let [before, after] = [self.out.row(count), self.out.row(count)];
        for column in 0..count {
            let told = |row| self.scratch.whole.get(row, column);
            if key.is_empty() || key.contains(&column) {
                self.out.copy(entry.old, column, before, column);
            } else {
                let old = whole.filter(|it| it.old != it.row || it.action == Action::Delete);
                self.out.set(
                    before,
                    column,
                    old.map_or(Value::Unchanged, |it| told(it.old)),
                );
            }
            match whole {
                _ if operation == TAPLINE_EXIT_DELETE => {}
                Some(whole) if self.out.get(entry.row, column) == Value::Unchanged => {
                    self.out.set(after, column, told(whole.row));
                }
                _ => self.out.copy(entry.row, column, after, column),
            }
        }
        *self.sides.insert([before, after])
    }

    /// The same row's change among those with all values.
    fn whole_entry(&mut self) -> Option<Entry> {
        let (entry, key, scratch) = (self.entry, &self.schema.key, &mut *self.scratch);
        if key.is_empty() || matches!(entry.action, Action::DeleteAbove(_)) {
            return None;
        }
        if !std::mem::replace(&mut scratch.is_decoded, true) {
            scratch.whole.clear();
            scratch.found = 0;
            // What it cannot tell stays unknown.
            if self
                .record
                .decode(&mut *scratch.decoder, &mut scratch.whole)
                .is_err()
            {
                scratch.whole.clear();
            }
        }
        let is_delete = |it: &Entry| matches!(it.action, Action::Delete | Action::DeleteIfPresent);
        let is_it = |&index: &usize| {
            let other = &scratch.whole.entries[index];
            let row = if is_delete(entry) {
                other.old
            } else {
                other.row
            };
            other.table == entry.table
                && !matches!(other.action, Action::DeleteAbove(_))
                && key
                    .iter()
                    .all(|&c| scratch.whole.get(row, c) == self.out.get(entry.row, c))
        };
        let mut indexes = (scratch.found..scratch.whole.entries.len()).chain(0..scratch.found);
        scratch.found = indexes.find(is_it)?;
        let found = scratch.whole.entries[scratch.found];
        let action = if is_delete(&found) {
            Action::Delete
        } else {
            found.action
        };
        Some(Entry { action, ..found })
    }
}
