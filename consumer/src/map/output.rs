//! Takes a change to a source's row to the change that one target table needs.

use super::expression::{Datum, Expression, Fault, Input, Outcome, store_exactly};
use crate::changes::Entry;
use crate::schema::form::Form;
use crate::{Action, Changes, Error, ErrorKind, Result, Row, Schema, Value, cited};

const MISFIT: Fault = Fault::Invalid("its type cannot hold the value exactly");

/// Where a target's column gets its values.
pub(super) enum Supply {
    Column(usize),
    Converted(Input, Form),
    Computed(Expression, Option<Form>),
}

pub(super) struct Output {
    source: Schema,
    names: Vec<String>,
    supplies: Vec<Supply>,
    pub filter: Option<Expression>,
    /// The source's columns whose values on the target are those of a before image.
    is_reliable: Vec<bool>,
    buffers: (Vec<u8>, String),
}

/// Whether a row passes the filter before a change and after it. `None`: nothing tells.
pub(super) type Membership = (Option<bool>, Option<bool>);

/// How one call of a decoder wants its rows.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// The record is new, so the target has nothing of it that could need removing.
    pub is_new: bool,
    /// See [`Wishes::whole`](crate::decode::Wishes::whole).
    pub whole: bool,
    /// The target has a NaN among its floats.
    pub takes_nan: bool,
}

impl Output {
    pub fn new(
        source: &Schema,
        target: &Schema,
        supplies: Vec<Supply>,
        filter: Option<Expression>,
    ) -> Self {
        // Where a SQLite default is not known, a scan may have given another value than the host sees.
        let is_reliable = |column: &crate::Column| {
            source.hints.sqlite.is_none() || column.default != Value::Unchanged
        };
        Self {
            is_reliable: source.columns.iter().map(is_reliable).collect(),
            source: source.clone(),
            names: target.columns.iter().map(|it| it.name.clone()).collect(),
            supplies,
            filter,
            buffers: Default::default(),
        }
    }

    /// Whether it looks at values, so that the mere difference of two rows will not do.
    pub fn reads_rows(&self) -> bool {
        let is_computed = |supply: &Supply| matches!(supply, Supply::Computed(..));
        self.filter.is_some() || self.supplies.iter().any(is_computed)
    }

    /// The setting that cannot do without old rows, where an update also leaves out large values.
    ///
    /// A mirror can be told to change or delete a row if it has it. A change table or a queue must be
    /// told whether, which takes the old values of all that its filter reads.
    pub fn setting_that_needs(
        &self,
        is_large: impl Fn(usize) -> bool,
        is_derived: bool,
    ) -> Option<&'static str> {
        let is_lacking = |column: usize| is_large(column) && !self.source.key.contains(&column);
        let reads_lacking = |it: &Expression| it.inputs.iter().any(|it| is_lacking(it.column));
        let others = |it: &Expression| {
            it.inputs
                .iter()
                .filter(|it| !self.source.key.contains(&it.column))
                .count()
        };
        let is_mixed = |it: &Expression| reads_lacking(it) && others(it) > 1;
        let mut supplies = self.supplies.iter();
        if supplies
            .clone()
            .any(|it| matches!(it, Supply::Computed(it, _) if is_mixed(it)))
        {
            return Some("computed");
        }
        // A row that enters the filter must be inserted whole.
        let filter = self.filter.as_ref().filter(|it| others(it) > 0)?;
        let keeps_lacking = supplies.any(|supply| match supply {
            Supply::Column(column) | Supply::Converted(Input { column, .. }, _) => {
                is_lacking(*column)
            }
            Supply::Computed(it, _) => reads_lacking(it),
        });
        (is_derived || keeps_lacking || is_mixed(filter)).then_some("where")
    }

    /// Whether it leaves rows as they are.
    pub fn is_plain(&self) -> bool {
        let is_in_place =
            |(place, supply): (usize, &Supply)| matches!(supply, Supply::Column(c) if *c == place);
        self.filter.is_none()
            && self.supplies.len() == self.source.columns.len()
            && self.supplies.iter().enumerate().all(is_in_place)
    }

    #[inline]
    pub fn membership(&self, entry: &Entry, out: &Changes) -> Result<Membership> {
        let Some(filter) = &self.filter else {
            return Ok((Some(true), Some(true)));
        };
        let is = match entry.action {
            Action::DeleteAbove(_) | Action::Truncate => return Ok((Some(true), Some(true))),
            // A row at which the filter fails was stopped when it came, or was corrected since.
            Action::Delete | Action::DeleteIfPresent => {
                return Ok((filter.holds(out, entry.row).ok(), Some(false)));
            }
            _ => filter.holds(out, entry.row),
        };
        let is_settled = || entry.action != Action::Insert && self.is_untouched(filter, entry, out);
        match is {
            Ok(is) if entry.action == Action::Insert => Ok((Some(false), Some(is))),
            Ok(is) if is_settled() => Ok((Some(is), Some(is))),
            Ok(is) if entry.old == entry.row => Ok((None, Some(is))),
            Ok(is) => Ok((filter.holds(out, entry.old).ok(), Some(is))),
            Err(Fault::Unknown) if is_settled() => Ok((None, None)),
            Err(fault) => Err(self.failure("its filter", fault, entry.row, out)),
        }
    }

    /// Whether an update is known to have left alone all that an expression reads.
    fn is_untouched(&self, expression: &Expression, entry: &Entry, out: &Changes) -> bool {
        expression.inputs.iter().all(|&Input { column, .. }| {
            match entry.old == entry.row && !self.source.key.contains(&column) {
                true => matches!(out.get(entry.row, column), Value::Unchanged),
                false => out.are_same(entry.old, entry.row, [column]),
            }
        })
    }

    /// Emits what follows for the target's table number `table`.
    #[inline]
    pub fn emit(
        &mut self,
        table: usize,
        entry: &Entry,
        (was, is): Membership,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<()> {
        use Action::*;
        let is_keyed = !self.source.key.is_empty();
        match (entry.action, was, is) {
            (Delete | DeleteIfPresent | DeleteAbove(_) | Truncate, Some(true), _) => {
                self.remove(table, entry.action, entry.old, manner, out)
            }
            (_, Some(false), Some(false)) => Ok(()),
            (Upsert, _, Some(false)) if manner.is_new || !is_keyed => Ok(()),
            (Update, Some(true), Some(false)) => self.remove(table, Delete, entry.old, manner, out),
            (_, Some(true), Some(false)) => {
                self.remove(table, DeleteIfPresent, entry.old, manner, out)
            }
            (_, None, Some(false)) => self.remove_by_key(table, entry.old, manner, out),
            (Insert | Upsert, ..) => self.add(table, entry.action, entry, manner, out),
            (_, Some(true), _) => self.update(table, entry.action, entry, manner, out),
            (_, _, None) => self.update(table, UpdateIfPresent, entry, manner, out),
            (Update, Some(false), _) => self.add(table, Insert, entry, manner, out),
            _ => {
                if !self.keeps_key(entry, out) {
                    self.remove_by_key(table, entry.old, manner, out)?;
                }
                let action = if is_keyed { Upsert } else { Insert };
                self.add(table, action, entry, manner, out)
            }
        }
    }

    fn keeps_key(&self, entry: &Entry, out: &Changes) -> bool {
        let key = &self.source.key;
        !key.is_empty()
            && (entry.old == entry.row || out.are_same(entry.old, entry.row, key.iter().copied()))
    }

    #[inline]
    fn add(
        &mut self,
        table: usize,
        action: Action,
        entry: &Entry,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<()> {
        let row = self.new_row(entry, false, manner, out)?;
        if !matches!(entry.action, Action::Insert | Action::Upsert) && !out.is_complete(row) {
            return Err(self.failure("its filter", Fault::Unknown, entry.row, out));
        }
        out.push(table, action, row, row);
        Ok(())
    }

    fn update(
        &mut self,
        table: usize,
        action: Action,
        entry: &Entry,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<()> {
        let is_difference = entry.old != entry.row
            && !manner.whole
            && entry.action == Action::Update
            && self.keeps_key(entry, out);
        let row = self.new_row(entry, is_difference, manner, out)?;
        let old = match is_difference || entry.old == entry.row {
            true => row,
            false => self.old_row(entry.old, manner, out)?,
        };
        out.push(table, action, old, row);
        Ok(())
    }

    fn remove(
        &mut self,
        table: usize,
        action: Action,
        old: Row,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<()> {
        let whole = manner.whole && !matches!(action, Action::DeleteAbove(_));
        let row = self.old_row(old, Manner { whole, ..manner }, out)?;
        out.push(table, action, row, row);
        Ok(())
    }

    /// Removes a row that may never have passed the filter, so its other values must not get out.
    fn remove_by_key(
        &mut self,
        table: usize,
        old: Row,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<()> {
        let row = self.old_row(
            old,
            Manner {
                whole: false,
                ..manner
            },
            out,
        )?;
        for place in (0..self.supplies.len()).filter(|&place| !self.identifies(place)) {
            out.set(row, place, Value::Unchanged);
        }
        out.push(table, Action::DeleteIfPresent, row, row);
        Ok(())
    }

    /// Whether the target's rows are found by this column.
    fn identifies(&self, place: usize) -> bool {
        self.source.key.is_empty()
            || match &self.supplies[place] {
                Supply::Column(column) | Supply::Converted(Input { column, .. }, _) => {
                    self.source.key.contains(column)
                }
                Supply::Computed(..) => false,
            }
    }

    /// With `is_difference`, what has stayed the same is left unchanged.
    #[inline]
    fn new_row(
        &mut self,
        entry: &Entry,
        is_difference: bool,
        manner: Manner,
        out: &mut Changes,
    ) -> Result<Row> {
        let row = out.row(self.supplies.len());
        for place in 0..self.supplies.len() {
            let stays = |column: usize| {
                self.is_reliable[column] && out.are_same(entry.old, entry.row, [column])
            };
            match &self.supplies[place] {
                &Supply::Column(column) | &Supply::Converted(Input { column, .. }, _)
                    if is_difference && stays(column) && !self.source.key.contains(&column) =>
                {
                    out.set(row, place, Value::Unchanged);
                }
                Supply::Computed(it, _)
                    if is_difference && it.inputs.iter().all(|it| stays(it.column)) =>
                {
                    out.set(row, place, Value::Unchanged);
                }
                &Supply::Column(column) => out.copy(entry.row, column, row, place),
                _ => match (
                    self.fill(entry.row, row, place, manner, out),
                    &self.supplies[place],
                ) {
                    (Ok(()), _) => {}
                    (Err(Fault::Unknown), Supply::Computed(it, _))
                        if !self.is_untouched(it, entry, out) =>
                    {
                        return Err(self.failure_of(place, Fault::Unknown, entry.row, out));
                    }
                    (Err(Fault::Unknown), _) => out.set(row, place, Value::Unchanged),
                    (Err(fault), _) => return Err(self.failure_of(place, fault, entry.row, out)),
                },
            }
        }
        Ok(row)
    }

    /// What identifies the target's row, or with `manner.whole` all that is known of it.
    fn old_row(&mut self, old: Row, manner: Manner, out: &mut Changes) -> Result<Row> {
        let row = out.row(self.supplies.len());
        for place in 0..self.supplies.len() {
            let identifies = self.identifies(place);
            if identifies || manner.whole {
                match self.fill(old, row, place, manner, out) {
                    Ok(()) => {}
                    Err(fault) if identifies => return Err(self.failure_of(place, fault, old, out)),
                    Err(_) => out.set(row, place, Value::Unchanged),
                }
            }
        }
        Ok(row)
    }

    #[inline]
    fn fill(
        &mut self,
        from: Row,
        row: Row,
        place: usize,
        manner: Manner,
        out: &mut Changes,
    ) -> Outcome<()> {
        let (datum, form) = match &self.supplies[place] {
            &Supply::Column(column) => {
                out.copy(from, column, row, place);
                return Ok(());
            }
            Supply::Converted(input, form) => (input.read(out, from)?, Some(*form)),
            Supply::Computed(expression, form) => (expression.evaluate(out, from)?, *form),
        };
        let (buffer, scratch) = (&mut self.buffers.0, &mut self.buffers.1);
        let value = match (form, datum) {
            (_, Datum::Null) => return Ok(()),
            (Some(form), datum) => store_exactly(datum, form, (buffer, scratch)).ok_or(MISFIT)?,
            (None, datum) => datum.to_value(buffer),
        };
        match value {
            Value::Real(real) if real.is_nan() && !manner.takes_nan => {
                out.set(row, place, Value::Text(b"NaN"));
            }
            value => out.set(row, place, value),
        }
        Ok(())
    }

    #[cold]
    fn failure_of(&self, place: usize, fault: Fault, row: Row, out: &Changes) -> Error {
        self.failure(
            &format!("the column {}", cited(&self.names[place])),
            fault,
            row,
            out,
        )
    }

    #[cold]
    fn failure(&self, part: &str, fault: Fault, row: Row, out: &Changes) -> Error {
        let (table, key) = (
            &self.source.name,
            self.source.describe_key(|c| out.get(row, c)),
        );
        let Fault::Invalid(cause) = fault else {
            let message = format!(
                "an update of {} ({key}) leaves out a value that {part} needs",
                cited(table)
            );
            return Error::new(ErrorKind::Incomplete, message).with_next_step(
                "have the source send whole rows: on PostgreSQL, give the table REPLICA IDENTITY FULL",
            );
        };
        let message = format!(
            "cannot map a row of {} ({key}): in {part}, {cause}",
            cited(table)
        );
        Error::new(ErrorKind::Record, message).with_next_step(
            "change the mapping so that it takes such a row, or correct the row and reload the table",
        )
    }
}
