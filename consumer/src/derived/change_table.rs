//! Turns changes into rows of a change table.

use std::fmt::Write;

use tapline::Position;

use super::layout::CHANGE_COLUMNS;
use crate::stream::{RowChange, Stamp};
use crate::value::date_and_time;
use crate::{Changes, Date, Error, ErrorKind, Operation, Result, Row, Schema, Time, Value, cited};

pub(crate) const OWN_COLUMNS: usize = CHANGE_COLUMNS.len();

/// A row that tells of the table as a whole.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Mark {
    /// Changes are missing here.
    Gap,
    /// The rows that follow are the whole table.
    Reload,
    /// The source no longer has the table.
    Drop,
}

/// Writes the rows of one transaction after another.
#[derive(Default)]
pub(crate) struct ChangeRows {
    /// Values that the source did not send stay as they are, since no table will hold them.
    pub keeps_unchanged: bool,
    /// The transaction that the next two are of.
    of: Option<(Position, u64)>,
    position: String,
    commit_time: Option<(Date, Time)>,
    unknown: String,
}

/// Where the rows go.
pub(crate) struct Appending<'a> {
    pub schema: &'a Schema,
    /// The planner's number for it.
    pub table: u32,
    pub next_key: &'a mut i64,
    pub out: &'a mut Changes,
}

impl ChangeRows {
    #[inline]
    pub fn change(
        &mut self,
        stamp: &Stamp,
        change: RowChange,
        to: &mut Appending<'_>,
    ) -> Result<()> {
        let (operation, row) = match change {
            RowChange::Insert(row) => ("insert", Some(row)),
            RowChange::Update { before, after, .. } => {
                if before.is_some() {
                    self.append(stamp, "before", before, to);
                }
                ("update", Some(after))
            }
            RowChange::UpdateIfThere { .. } | RowChange::DeleteIfThere(_) => {
                return Err(undecided(&to.schema.name));
            }
            RowChange::Delete(row) => ("delete", Some(row)),
            RowChange::DeleteAbove(row) => ("delete_above", Some(row)),
            RowChange::Truncate => ("truncate", None),
        };
        self.append(stamp, operation, row, to);
        Ok(())
    }

    pub fn mark(&mut self, stamp: &Stamp, mark: Mark, to: &mut Appending<'_>) {
        let operation = match mark {
            Mark::Gap => "gap",
            Mark::Reload => "reload",
            Mark::Drop => "drop",
        };
        self.append(stamp, operation, None, to);
    }

    /// A row of the initial state.
    pub fn loaded(&mut self, stamp: &Stamp, row: Row, to: &mut Appending<'_>) {
        self.append(stamp, "load", Some(row), to);
    }

    #[inline]
    fn append(&mut self, stamp: &Stamp, operation: &str, of: Option<Row>, to: &mut Appending<'_>) {
        if self.of != Some((stamp.position, stamp.commit_time)) {
            self.spell(stamp);
        }
        let out = &mut *to.out;
        let row = out.row(to.schema.columns.len());
        out.set(row, 0, Value::Integer(*to.next_key));
        *to.next_key += 1;
        out.set(row, 1, Value::Text(self.position.as_bytes()));
        for (column, number) in [(2, stamp.token), (3, stamp.sequence)] {
            if number != 0 {
                out.set(row, column, Value::Integer(number.cast_signed()));
            }
        }
        out.set(row, 4, Value::Text(operation.as_bytes()));
        if let Some((date, time)) = self.commit_time {
            out.set(row, 5, Value::Timestamp(date, time));
        }
        if !stamp.user.is_empty() {
            out.set(row, 6, Value::Text(stamp.user.as_bytes()));
        }
        if let Some(of) = of {
            out.copy_cells(of, row, OWN_COLUMNS);
            if !self.keeps_unchanged && !out.is_complete(of) {
                self.name_unknown(to.schema, row, out);
            }
        }
        out.append(to.table, crate::Action::Insert, row, row);
    }

    fn spell(&mut self, stamp: &Stamp) {
        if self.of.is_none_or(|(_, time)| time != stamp.commit_time) {
            self.commit_time = moment(stamp.commit_time);
        }
        self.of = Some((stamp.position, stamp.commit_time));
        self.position.clear();
        let _ = write!(self.position, "{}", stamp.position);
    }

    /// A value that the source did not send is NULL, and its column is listed so that none takes
    /// it for one.
    fn name_unknown(&mut self, schema: &Schema, row: Row, out: &mut Changes) {
        self.unknown.clear();
        for column in OWN_COLUMNS..row.columns() {
            if matches!(out.get(row, column), Value::Unchanged) {
                out.set(row, column, Value::Null);
                let name = serde_json::Value::from(schema.columns[column].name.as_str());
                let joint = if self.unknown.is_empty() { '[' } else { ',' };
                let _ = write!(self.unknown, "{joint}{name}");
            }
        }
        self.unknown.push(']');
        out.set(row, OWN_COLUMNS - 1, Value::Text(self.unknown.as_bytes()));
    }
}

/// What a row tells. `None`: it is the old row of the update that follows.
#[inline]
pub(crate) fn operation_of(changes: &Changes, row: Row) -> Option<Operation> {
    Some(match changes.get(row, 4) {
        Value::Text(b"insert") => Operation::Insert,
        Value::Text(b"before") => return None,
        Value::Text(b"update") => Operation::Update,
        Value::Text(b"delete") => Operation::Delete,
        Value::Text(b"delete_above") => Operation::DeleteAbove,
        Value::Text(b"truncate") => Operation::Truncate,
        Value::Text(b"load") => Operation::Load,
        Value::Text(b"gap") => Operation::Gap,
        Value::Text(b"reload") => Operation::Reload,
        Value::Text(b"drop") => Operation::Drop,
        other => unreachable!("{other} is no operation"),
    })
}

/// Reads the stamps of rows back.
#[derive(Default)]
pub(crate) struct StampReader {
    /// With its position as the rows spell it.
    last: Option<(Stamp, Vec<u8>)>,
}

impl StampReader {
    #[inline]
    pub fn read(&mut self, changes: &Changes, row: Row) -> &Stamp {
        let text = |column| match changes.get(row, column) {
            Value::Text(text) => text,
            _ => &[],
        };
        let number = |column| match changes.get(row, column) {
            Value::Integer(number) => number.cast_unsigned(),
            Value::Timestamp(date, time) => date.unix_microseconds(time).cast_unsigned(),
            _ => 0,
        };
        let position = || {
            let position = String::from_utf8_lossy(text(1)).parse();
            position.expect("it was spelt from one")
        };
        let (stamp, spelt) = (self.last).get_or_insert_with(|| (Stamp::at(position()), Vec::new()));
        if spelt != text(1) {
            stamp.position = position();
            text(1).clone_into(spelt);
        }
        (stamp.token, stamp.sequence, stamp.commit_time) = (number(2), number(3), number(5));
        if stamp.user.as_bytes() != text(6) {
            stamp.user.clear();
            stamp.user.push_str(&String::from_utf8_lossy(text(6)));
        }
        stamp
    }
}

/// In UTC. `None` where the source gives no time.
fn moment(unix_microseconds: u64) -> Option<(Date, Time)> {
    let microseconds = i64::try_from(unix_microseconds)
        .ok()
        .filter(|&it| it != 0)?;
    let moment = jiff::Timestamp::from_microsecond(microseconds).ok()?;
    Some(date_and_time(jiff::tz::Offset::UTC.to_datetime(moment)))
}

#[cold]
fn undecided(table: &str) -> Error {
    let message = format!(
        "a change leaves out a value that the filter of {} needs",
        cited(table)
    );
    Error::new(ErrorKind::Incomplete, message).with_next_step(
        "have the source send whole rows: on PostgreSQL, give the table REPLICA IDENTITY FULL",
    )
}
