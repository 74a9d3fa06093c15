//! Sends the changes of a set to one table, in as few statements as their order allows.

use std::sync::Arc;

use bytes::BufMut;
use foldhash::HashMap;
use tokio_postgres::Statement;

use super::binary::{COPY_HEADER, put, put_bytes};
use super::fault::Subject;
use super::parameter::Parameter;
use super::pipe::Pipe;
use super::prepared::{Call, Prepared};
use super::statement::{Input, Relation, Rows, Template, Verb};
use crate::changes::Entry;
use crate::target::Set;
use crate::target::server::dialect::Table;
use crate::{Action, Result, Value};

/// So many inserts repay the round trip with which a COPY begins.
const ROWS_FOR_COPY: usize = 256;
/// What is encoded before it is sent, so that the server works while the next piece is encoded.
const COPY_PIECE_BYTES: usize = 64 << 10;
/// A larger value goes by COPY and in pieces. As a parameter, the client would hold it four times.
const LARGE_BYTES: usize = 1 << 20;
const STATEMENT_BYTES: usize = 128 << 10;
/// The server's refusal of a row is read only when its COPY ends.
const COPY_BYTES: usize = 64 << 20;
/// The rows of a statement where a column's type has no arrays. It has 65,535 parameters at most.
const LISTED_ROWS: usize = 12;
/// A select list has 1,664 entries at most, and a column may need three. With more, rows go singly.
const MAX_LISTED_INPUTS: usize = 1660;
/// The server waits while a set is searched for the columns that it writes, so that is done in parts.
const SURVEYED_ROWS: usize = 8192;
/// With so many statements prepared, updates share one whatever columns they change.
const MAX_STATEMENTS: usize = 32;
/// An array begins with its dimensions, a flag, its type, its length and its first index.
const ARRAY_HEADER_BYTES: usize = 20;

pub(super) struct Sender {
    pub relation: Relation,
    pub subject: Subject,
    statements: HashMap<Template, Arc<Prepared>>,
    /// The plain COPY, and the one that freezes its rows.
    copies: [Option<Statement>; 2],
    /// Whether ON CONFLICT will find the row with the same key.
    has_arbiter: bool,
    scratch: String,
    /// For each statement of a [`Verb::Find`], how many rows it sought and those that it found.
    pub answers: Vec<(usize, Vec<tokio_postgres::Row>)>,
}

impl Sender {
    pub fn new(relation: Relation, subject: Subject, has_arbiter: bool) -> Self {
        Self {
            relation,
            subject,
            statements: HashMap::default(),
            copies: Default::default(),
            has_arbiter,
            scratch: String::new(),
            answers: Vec::new(),
        }
    }

    pub fn write(&mut self, pipe: &mut Pipe, table: &Table, set: &Set<'_>) -> Result<()> {
        let keyless = self.relation.key.is_empty();
        let (verb, is_counted) = match set.action {
            Action::Truncate => {
                return pipe.send_sql(
                    format!("DELETE FROM {}", self.relation.own_rows),
                    self.subject.clone(),
                );
            }
            Action::Insert => return self.insert(pipe, table, set, false),
            Action::Upsert if keyless => return self.insert(pipe, table, set, false),
            Action::Upsert if self.has_arbiter => (Verb::Upsert, false),
            Action::Upsert => {
                for entries in set
                    .entries
                    .chunks(if set.distinct { usize::MAX } else { 1 })
                {
                    let set = Set { entries, ..*set };
                    self.apply(pipe, table, &set, &Verb::Update, false)?;
                    self.apply(pipe, table, &set, &Verb::InsertMissing, false)?;
                }
                return Ok(());
            }
            Action::Update => (Verb::Update, true),
            Action::UpdateIfPresent => (Verb::Update, false),
            Action::Delete => (Verb::Delete, true),
            Action::DeleteIfPresent => (Verb::Delete, false),
            Action::DeleteAbove(_) => (Verb::DeleteAbove, false),
        };
        self.apply(pipe, table, set, &verb, is_counted)
    }

    /// `freeze`: the table was made in this transaction, so no vacuum need ever visit these rows.
    pub fn insert(
        &mut self,
        pipe: &mut Pipe,
        table: &Table,
        set: &Set<'_>,
        freeze: bool,
    ) -> Result<()> {
        let copied_bytes = pipe.copied_bytes(set.table.id);
        let is_large = |entry: &Entry| set.changes.has_value_over(entry.row, LARGE_BYTES);
        let is_worth_it = freeze
            || copied_bytes.is_some()
            || set.entries.len() >= ROWS_FOR_COPY
            || set.entries.iter().any(is_large);
        if !is_worth_it || self.relation.as_text.contains(&true) {
            return self.apply(pipe, table, set, &Verb::Insert, true);
        }
        let columns: Vec<usize> = self.relation.writable().collect();
        let room = || Vec::with_capacity(COPY_PIECE_BYTES + COPY_PIECE_BYTES / 8);
        let (mut piece, mut rows) = (room(), 0);
        if copied_bytes.is_none_or(|bytes| bytes > COPY_BYTES) {
            let statement = match &mut self.copies[usize::from(freeze)] {
                Some(statement) => statement,
                vacant => {
                    let (path, names) = (
                        &self.relation.path,
                        self.relation.names(columns.iter().copied()),
                    );
                    let sql = format!(
                        "COPY {path} ({names}) FROM STDIN (FORMAT binary, FREEZE {freeze})"
                    );
                    vacant.insert(pipe.prepare(&sql, &self.subject)?)
                }
            };
            pipe.begin_copy(statement, set.table.id, self.subject.clone())?;
            piece.extend_from_slice(COPY_HEADER);
        }
        for entry in set.entries {
            if piece.len() >= COPY_PIECE_BYTES {
                pipe.copy(
                    std::mem::replace(&mut piece, room()),
                    std::mem::take(&mut rows),
                )?;
            }
            piece.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            for &column in &columns {
                let value = table.store(
                    column,
                    set.changes.get(entry.row, column),
                    &mut self.scratch,
                )?;
                match value {
                    Value::Text(bytes) | Value::Blob(bytes) if bytes.len() > LARGE_BYTES => {
                        piece.put_u32(bytes.len() as u32);
                        pipe.copy(std::mem::replace(&mut piece, room()), 0)?;
                        (bytes.chunks(COPY_PIECE_BYTES))
                            .try_for_each(|it| pipe.copy(it.into(), 0))?;
                    }
                    _ => put(&mut piece, table.forms[column], value),
                }
            }
            rows += 1;
        }
        pipe.copy(piece, rows)
    }

    pub fn apply(
        &mut self,
        pipe: &mut Pipe,
        table: &Table,
        set: &Set<'_>,
        verb: &Verb,
        is_counted: bool,
    ) -> Result<()> {
        let identity: Vec<usize> = match (verb, set.action) {
            (Verb::Insert | Verb::Upsert, _) => Vec::new(),
            (Verb::Park(_), Action::DeleteAbove(depth)) => {
                self.relation.key[..depth.into()].to_vec()
            }
            (_, Action::DeleteAbove(depth)) => self.relation.key[..=depth.into()].to_vec(),
            _ if self.relation.key.is_empty() => self.relation.writable().collect(),
            _ => self.relation.key.clone(),
        };
        let keyless = self.relation.key.is_empty();
        let in_any_order = match verb {
            Verb::Insert => true,
            _ if keyless => false,
            Verb::Delete | Verb::DeleteAbove | Verb::Park(_) | Verb::Find | Verb::FindTwins(_) => {
                true
            }
            Verb::Upsert | Verb::InsertMissing | Verb::Update => set.distinct,
        };
        // "= NULL" finds nothing. Without a key that matters only where an index is to be used.
        let minds_null: Vec<bool> = identity
            .iter()
            .map(|&c| match keyless {
                true => {
                    self.relation.hashed.is_empty() && self.relation.columns[c].operators.is_some()
                }
                false => table.columns[c].nullable,
            })
            .collect();
        let nulls = |entry: &Entry| {
            let old = entry.old;
            let columns = identity.iter().zip(&minds_null);
            columns.map(move |(&c, &minds)| (c, minds && set.changes.get(old, c) == Value::Null))
        };
        let may_be_null = minds_null.contains(&true);
        let has_null = |entry: &Entry| may_be_null && nulls(entry).any(|(_, is_null)| is_null);
        for entries in set
            .entries
            .chunk_by(|a, b| in_any_order && !has_null(a) && !has_null(b))
            .flat_map(|entries| entries.chunks(SURVEYED_ROWS))
        {
            let set = Set { entries, ..*set };
            let mut template = Template {
                verb: verb.clone(),
                is_counted,
                rows: Rows::Listed(1),
                written: self.written(&set, verb),
                found_by: nulls(&entries[0]).collect(),
            };
            if *verb == Verb::Update && self.statements.len() >= MAX_STATEMENTS {
                let moves = entries[0].old != entries[0].row;
                let may_change = |c: &usize| {
                    !self.relation.columns[*c].always_identity
                        && (moves || !self.relation.key.contains(c))
                };
                template.written = self
                    .relation
                    .writable()
                    .filter(may_change)
                    .map(|c| (c, true))
                    .collect();
            }
            self.send(pipe, table, &set, template)?;
        }
        Ok(())
    }

    /// The columns that a set writes, each with whether only some of its rows do.
    fn written(&self, set: &Set<'_>, verb: &Verb) -> Vec<(usize, bool)> {
        let writable = self.relation.writable();
        match verb {
            Verb::Insert | Verb::Upsert | Verb::InsertMissing => {
                writable.map(|c| (c, false)).collect()
            }
            Verb::Delete | Verb::DeleteAbove | Verb::Park(_) | Verb::Find | Verb::FindTwins(_) => {
                Vec::new()
            }
            Verb::Update => {
                let mut counts: Vec<_> = writable.map(|column| (column, 0)).collect();
                for entry in set.entries {
                    for (column, count) in &mut counts {
                        *count += usize::from(writes(set, &self.relation.key, entry, *column));
                    }
                }
                counts.retain(|&(_, count)| count > 0);
                counts
                    .into_iter()
                    .map(|(column, count)| (column, count < set.entries.len()))
                    .collect()
            }
        }
    }

    /// Sends rows that may share a statement.
    fn send(
        &mut self,
        pipe: &mut Pipe,
        table: &Table,
        set: &Set<'_>,
        mut template: Template,
    ) -> Result<()> {
        let inputs = template.inputs();
        let is_check = matches!(template.verb, Verb::FindTwins(_));
        let has_arrays = inputs.iter().all(|&input| self.relation.has_array(input));
        let (mut rest, is_counted) = (Set { ..*set }, template.is_counted);
        while !rest.entries.is_empty() {
            template.rows = match rest.entries.len() {
                _ if inputs.len() > MAX_LISTED_INPUTS => Rows::Listed(1),
                2.. if has_arrays => Rows::Arrays,
                LISTED_ROWS.. => Rows::Listed(LISTED_ROWS),
                _ => Rows::Listed(1),
            };
            let (mut parameters, rows) = match template.rows {
                Rows::Arrays => self.arrays(table, &rest, &inputs)?,
                Rows::Listed(rows) => (self.listed(table, &rest, &inputs, rows)?, rows),
            };
            // The server's own check spares a round trip before the commit, but slows each row.
            template.is_counted = is_counted && !pipe.is_large();
            parameters.extend(template.is_counted.then(|| Parameter::count(rows)));
            if !self.statements.contains_key(&template) {
                let count = template.is_counted.then_some(parameters.len());
                let sql = self.relation.sql(&template);
                let mut prepared = Prepared::write(&self.relation.path, sql, count);
                if table.destination.constrained || is_check {
                    prepared = prepared.solitary();
                }
                let prepared = pipe.prepare_ahead(prepared, &self.subject)?;
                self.statements.insert(template.clone(), prepared);
            }
            let call = Call {
                expected_rows: (is_counted && !template.is_counted).then_some(rows as u64),
                ..Call::new(
                    &self.statements[&template],
                    parameters,
                    self.subject.clone(),
                )
            };
            match template.verb {
                Verb::Find => self.answers.push((rows, pipe.rows_of(&call)?)),
                Verb::FindTwins(_) => pipe.postpone(&table.place, call),
                _ => pipe.send(call)?,
            }
            rest.entries = &rest.entries[rows..];
        }
        Ok(())
    }

    /// An array for each input, of as many of the first rows as make a statement.
    fn arrays(
        &mut self,
        table: &Table,
        set: &Set<'_>,
        inputs: &[Input],
    ) -> Result<(Vec<Parameter>, usize)> {
        let mut arrays = vec![vec![0; ARRAY_HEADER_BYTES]; inputs.len()];
        let mut rows = 0;
        for entry in set.entries {
            let mut bytes = 0;
            for (&input, array) in inputs.iter().zip(&mut arrays) {
                self.put(array, table, set, entry, input)?;
                bytes += array.len();
            }
            rows += 1;
            if bytes >= STATEMENT_BYTES {
                break;
            }
        }
        for (&input, array) in inputs.iter().zip(&mut arrays) {
            let mut header = &mut array[..ARRAY_HEADER_BYTES];
            // The server does not need the flag that says whether there is a NULL.
            for word in [1, 0, self.relation.carrier(input).1, rows as u32, 1] {
                header.put_u32(word);
            }
        }
        Ok((arrays.into_iter().map(Parameter::Binary).collect(), rows))
    }

    fn listed(
        &mut self,
        table: &Table,
        set: &Set<'_>,
        inputs: &[Input],
        rows: usize,
    ) -> Result<Vec<Parameter>> {
        let mut parameters = Vec::with_capacity(rows * inputs.len());
        let mut bytes = Vec::new();
        for entry in &set.entries[..rows] {
            for &input in inputs {
                bytes.clear();
                self.put(&mut bytes, table, set, entry, input)?;
                let value = super::binary::next(&mut &*bytes).flatten();
                parameters
                    .push(value.map_or(Parameter::Null, |value| Parameter::Binary(value.to_vec())));
            }
        }
        Ok(parameters)
    }

    #[inline(always)]
    fn put(
        &mut self,
        out: &mut Vec<u8>,
        table: &Table,
        set: &Set<'_>,
        entry: &Entry,
        input: Input,
    ) -> Result<()> {
        let (row, column) = match input {
            Input::Old(column) => (entry.old, column),
            Input::New(column) => (entry.row, column),
            Input::Writes(column) => {
                put_bytes(
                    out,
                    &[writes(set, &self.relation.key, entry, column).into()],
                );
                return Ok(());
            }
        };
        let value = table.store(column, set.changes.get(row, column), &mut self.scratch)?;
        put(out, table.forms[column], value);
        Ok(())
    }
}

/// Whether an update gives a column a value that it may not have yet.
#[inline(always)]
pub(super) fn writes(set: &Set<'_>, key: &[usize], entry: &Entry, column: usize) -> bool {
    let new = set.changes.get(entry.row, column);
    match new {
        Value::Unchanged => false,
        _ if entry.old == entry.row => !key.contains(&column),
        // 0 and -0 count as equal here.
        Value::Real(_) => true,
        _ => {
            !(key.is_empty() || key.contains(&column)) || new != set.changes.get(entry.old, column)
        }
    }
}
