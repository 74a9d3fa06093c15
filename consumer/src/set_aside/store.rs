//! The target's table of what has been set aside: a row for each change, or each part of a long one.

use tapline::Position;

use super::rows::{StoredChange, unreadable};
use super::{Cause, Entry};
use crate::target::Target;
use crate::target::counters;
use crate::target::sql::{Field, Sql};
use crate::{Action, Result, Schema, Value};

const TABLE: &str = "_tapline_aside";
/// The layout of that table, and of the JSON in it.
const FORMAT: &str = "1";
/// The counter that holds the last id.
const LAST_ID: &str = "aside";
const COLUMNS: [(&str, Field); 13] = [
    ("source", Field::Name),
    ("id", Field::Number),
    ("sequence", Field::Number),
    ("part", Field::Number),
    ("format", Field::Name),
    ("request", Field::Text),
    ("cause", Field::Name),
    ("position", Field::Name),
    ("stored_at", Field::Name),
    ("reason", Field::Text),
    ("table_name", Field::Text),
    ("row_key", Field::Text),
    ("content", Field::Text),
];
const KEY_COLUMNS: usize = 4;
/// A statement takes or gives so many rows at most, and about so many bytes are one row or one insert.
const ROWS_AT_ONCE: usize = 64;
const PART_BYTES: usize = 128 << 10;

pub(crate) fn create(sql: &mut dyn Sql) -> Result<()> {
    match sql.has_table(TABLE)? {
        true => Ok(()),
        false => sql.create(TABLE, &COLUMNS, KEY_COLUMNS),
    }
}

/// An entry that is being stored.
pub(crate) struct OpenEntry {
    pub id: i64,
    pub changes: u64,
    request: String,
    cause: Cause,
    position: String,
    /// Only its first row has it.
    reason: String,
}

/// Stores entries within one transaction of the target.
#[derive(Default)]
pub(crate) struct Store {
    /// Read once it is needed.
    last_id: Option<i64>,
    stored_at: String,
    /// The values of the rows that wait for their statement.
    pending: Vec<String>,
    pending_bytes: usize,
}

impl Store {
    pub fn open(
        &mut self,
        target: &mut dyn Target,
        request: &str,
        cause: Cause,
        position: Position,
        reason: String,
    ) -> Result<OpenEntry> {
        let last_id = match self.last_id {
            Some(id) => id,
            None => {
                self.stored_at = format!("{:.0}", jiff::Timestamp::now());
                counters::read(target.sql()?)?.remove(LAST_ID).unwrap_or(0)
            }
        };
        Ok(OpenEntry {
            id: *self.last_id.insert(last_id + 1),
            changes: 0,
            request: request.to_owned(),
            cause,
            position: position.to_string(),
            reason,
        })
    }

    /// Adds a change to an entry. `before` is the old row, if that is another.
    pub fn add(
        &mut self,
        target: &mut dyn Target,
        entry: &mut OpenEntry,
        schema: &Schema,
        action: Action,
        (before, row): (Option<&[Value<'_>]>, &[Value<'_>]),
    ) -> Result<()> {
        entry.changes += 1;
        let mut key = match before.unwrap_or(row) {
            [] => "all rows".to_owned(),
            named => schema.describe_key(|column| named[column]),
        };
        let content = serde_json::to_string(&StoredChange::new(schema, action, before, row));
        let content = content.expect("strings and numbers");
        let (mut rest, source) = (content.as_str(), target.sql()?.source());
        for part in 0.. {
            let fits = (0..=PART_BYTES.min(rest.len())).rfind(|&end| rest.is_char_boundary(end));
            let (piece, after) = rest.split_at(fits.unwrap_or(0));
            let values: [String; COLUMNS.len()] = [
                source.clone(),
                entry.id.to_string(),
                entry.changes.to_string(),
                part.to_string(),
                FORMAT.to_owned(),
                entry.request.clone(),
                entry.cause.name().to_owned(),
                entry.position.clone(),
                self.stored_at.clone(),
                // No server takes NUL in text.
                std::mem::take(&mut entry.reason).replace('\0', "\\0"),
                schema.name.clone(),
                std::mem::take(&mut key),
                piece.to_owned(),
            ];
            self.pending_bytes += values.iter().map(String::len).sum::<usize>();
            self.pending.extend(values);
            if self.pending.len() >= ROWS_AT_ONCE * COLUMNS.len()
                || self.pending_bytes >= PART_BYTES
            {
                self.flush(target.sql()?)?;
            }
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// This comes before the commit.
    pub fn finish(mut self, target: &mut dyn Target) -> Result<()> {
        let Some(last_id) = self.last_id else {
            return Ok(());
        };
        self.flush(target.sql()?)?;
        counters::set(target.sql()?, LAST_ID, last_id)
    }

    fn flush(&mut self, sql: &mut dyn Sql) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let row = format!("({})", ["?"; COLUMNS.len()].join(", "));
        let rows = vec![row; self.pending.len() / COLUMNS.len()].join(", ");
        let (path, names) = (sql.path(TABLE), COLUMNS.map(|(name, _)| name).join(", "));
        let insert = format!("INSERT INTO {path} ({names}) VALUES {rows}");
        sql.execute(
            &insert,
            &Vec::from_iter(self.pending.iter().map(String::as_str)),
        )?;
        self.pending.clear();
        self.pending_bytes = 0;
        Ok(())
    }
}

/// Some of the entries from an id on, in order.
pub(super) fn entries(sql: &mut dyn Sql, from: i64, most: usize) -> Result<Vec<Entry>> {
    if !sql.has_table(TABLE)? {
        return Ok(Vec::new());
    }
    let path = sql.path(TABLE);
    let select = format!(
        "SELECT format, CONCAT(a.id, ''), request, cause, position, stored_at, reason, table_name,
             row_key, CONCAT((SELECT max(b.sequence) FROM {path} b
                 WHERE b.source = a.source AND b.id = a.id), '')
         FROM {path} a WHERE a.source = ? AND a.id >= ? AND a.sequence = 1 AND a.part = 0
         ORDER BY a.id LIMIT {most}"
    );
    let entry = |row: Vec<String>| {
        let [
            format,
            id,
            request,
            cause,
            position,
            stored_at,
            reason,
            table,
            key,
            changes,
        ] = row.try_into().ok()?;
        (format == FORMAT).then_some(Entry {
            id: id.parse().ok()?,
            request,
            cause: Cause::ALL.into_iter().find(|it| it.name() == cause)?,
            position,
            stored_at,
            table,
            key,
            changes: changes.parse().ok()?,
            reason,
        })
    };
    let rows = sql.query(&select, &[&sql.source(), &from.to_string()])?;
    let entries = rows.into_iter().map(entry).collect::<Option<_>>();
    entries.ok_or_else(|| counters::unknown_format(TABLE))
}

/// Reads an entry's changes in order, a few at a time.
pub(super) struct Reader {
    id: String,
    /// The sequence and the part of the last row read.
    last: [String; 2],
    rows: std::vec::IntoIter<Vec<String>>,
}

impl Reader {
    pub fn new(id: i64) -> Self {
        Self {
            id: id.to_string(),
            last: ["0".to_owned(), "0".to_owned()],
            rows: Vec::new().into_iter(),
        }
    }

    /// The next change, with the name of its table.
    pub fn next(&mut self, sql: &mut dyn Sql) -> Result<Option<(String, StoredChange)>> {
        let Some(mut first) = self
            .peek(sql)?
            .is_some()
            .then(|| self.rows.next())
            .flatten()
        else {
            return Ok(None);
        };
        while self.peek(sql)?.is_some_and(|row| row[0] == first[0]) {
            first[3].extend(self.rows.next().map(|mut row| row.swap_remove(3)));
        }
        let change = serde_json::from_str(&first[3]).map_err(|_| unreadable())?;
        Ok(Some((first.swap_remove(2), change)))
    }

    fn peek(&mut self, sql: &mut dyn Sql) -> Result<Option<&Vec<String>>> {
        if self.rows.len() == 0 {
            let select = format!(
                "SELECT CONCAT(a.sequence, ''), CONCAT(a.part, ''), table_name, content FROM {} a
                 WHERE a.source = ? AND a.id = ? AND a.sequence >= ? AND (a.sequence > ? OR a.part > ?)
                 ORDER BY a.sequence, a.part LIMIT {ROWS_AT_ONCE}",
                sql.path(TABLE)
            );
            let [sequence, part] = &self.last;
            let rows = sql.query(
                &select,
                &[&sql.source(), &self.id, sequence, sequence, part],
            )?;
            if let Some(row) = rows.last() {
                self.last = [row[0].clone(), row[1].clone()];
            }
            self.rows = rows.into_iter();
        }
        Ok(self.rows.as_slice().first())
    }
}

/// Tells whether it was there.
pub(super) fn remove(sql: &mut dyn Sql, id: i64) -> Result<bool> {
    let delete = format!(
        "DELETE FROM {} WHERE source = ? AND id = ?",
        sql.path(TABLE)
    );
    Ok(sql.execute(&delete, &[&sql.source(), &id.to_string()])? > 0)
}
