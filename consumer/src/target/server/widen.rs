//! Chooses each column's type, and a wider one when a value does not fit.

use std::collections::BTreeMap;

use super::catalog::Record;
use super::dialect::{Change, Definition, ExistingColumn, Layout, Place, Server, Table};
use super::session::Session;
use crate::derived::state_name;
use crate::schema::alter::alias;
use crate::schema::form::{Form, Kind};
use crate::schema::shape::ColumnPart;
use crate::target::{Set, Widened};
use crate::{Action, Column, ColumnType, Error, ErrorKind, Result, Row, Schema, Value, cited};

/// A column of tapline's making that has proved too narrow.
pub(super) struct Misfit {
    /// The table's own place, not a stage's.
    place: Place,
    is_stage: bool,
    column: String,
    /// What the column is called once the transaction is undone.
    stored_column: String,
    from: Form,
    remedy: Remedy,
}

enum Remedy {
    Wider(Form),
    /// It is in a key, which must take NULL. The names are those of all the key's columns.
    NullableKey(Vec<String>),
    /// It is in a declared key, and the table must be keyed by its rowid again.
    Rowid,
}

/// The forms that a column may have, narrowest first. One with a PostgreSQL type has none.
fn ladder<S: Server>(schema: &Schema, column: usize) -> Vec<Form> {
    let keys = [&schema.key, &schema.hints.declared_key];
    let key_columns = keys
        .into_iter()
        .find(|key| key.contains(&column))
        .map_or(0, Vec::len);
    let kinds = std::iter::successors(Kind::of(&schema.columns[column].kind), Kind::wider);
    let mut ladder = Vec::from_iter(kinds.flat_map(|kind| S::forms(kind, key_columns)));
    if let ColumnType::Chosen(chosen) = schema.columns[column].kind {
        ladder.insert(0, ladder[0].narrowed_to(chosen));
        ladder.dedup();
    }
    ladder
}

impl<S: Server> Session<S> {
    /// The narrowest column that is as wide as `present` and as any that was needed before, and
    /// that takes `default`.
    pub(super) fn define(
        &self,
        schema: &Schema,
        column: usize,
        present: Option<Form>,
        default: Value<'_>,
    ) -> Definition {
        let name = schema.columns[column].name.clone();
        if let ColumnType::Postgres(kind) = &schema.columns[column].kind {
            return Definition {
                name,
                type_name: kind.sql.clone(),
                form: Form::Postgres,
            };
        }
        let needed = self
            .memory()
            .wider
            .get(&(schema.name.clone(), name.clone()))
            .copied();
        let ladder = ladder::<S>(schema, column);
        let is_floor = |&form: &Form| Some(form) == present || Some(form) == needed;
        let ladder = &ladder[ladder.iter().rposition(is_floor).unwrap_or(0)..];
        let fitting = ladder
            .iter()
            .find(|form| form.store(default, &mut String::new()).is_some());
        let form = *fitting.unwrap_or(&ladder[0]);
        Definition {
            name,
            type_name: self.server.type_name(form),
            form,
        }
    }

    /// See [`Record::columns`].
    pub(super) fn fed_columns(&self, schema: &Schema) -> BTreeMap<String, String> {
        let narrowest = |(index, column): (usize, &Column)| {
            let form = ladder::<S>(schema, index).into_iter().next();
            (
                column.name.clone(),
                form.map(|form| self.server.type_name(form))
                    .unwrap_or_default(),
            )
        };
        schema.columns.iter().enumerate().map(narrowest).collect()
    }

    /// Finds all columns that a set's values do not fit, since each attempt may cost a whole load.
    pub(super) fn explain(&mut self, set: &Set<'_>) -> Option<Error> {
        let (table, _) = &self.tables[&set.table.id];
        let schema = &set.table.schema;
        let mut misfits = Vec::new();
        for column in 0..schema.columns.len() {
            let remedies = match remedies::<S>(table, set, column) {
                Ok(remedies) => remedies,
                Err(refusal) => return Some(refusal),
            };
            let name = &schema.columns[column].name;
            let mut stored = name;
            for (table, old, new) in self.renamed.iter().rev() {
                if *table == schema.name && new == stored {
                    stored = old;
                }
            }
            misfits.extend(remedies.into_iter().map(|remedy| Misfit {
                place: Place::of(schema),
                is_stage: set.table.stage.is_some(),
                column: name.clone(),
                stored_column: stored.clone(),
                from: table.forms[column],
                remedy,
            }));
        }
        let message = format!(
            "a value does not fit the column {} of {}",
            cited(&misfits.first()?.column),
            cited(&schema.name)
        );
        self.misfits = misfits;
        Some(Error::new(ErrorKind::Narrow, message))
    }

    pub(super) fn widen(&mut self) -> Result<Vec<Widened>> {
        self.tables.clear();
        self.before_ddl()?;
        let mut widened = self.server.relieve()?;
        for misfit in std::mem::take(&mut self.misfits) {
            let table = misfit.place.full_name();
            let from = self.server.type_name(misfit.from);
            let to = if let Remedy::Wider(form) = misfit.remedy {
                // The undone transaction may have added it under one name, and renamed it.
                for name in [&misfit.column, &misfit.stored_column] {
                    self.memory()
                        .wider
                        .insert((table.clone(), name.clone()), form);
                }
                self.server.type_name(form)
            } else {
                self.memory().null_keys.insert(table.clone());
                format!("{from} with NULL")
            };
            let mut needs_reload = false;
            if !misfit.is_stage {
                self.widen_table(&misfit)?;
                needs_reload = self.record(&table)?.is_none_or(|record| !record.current);
            }
            let column = misfit.column;
            widened.push(Widened {
                table,
                column,
                from,
                to,
                needs_reload,
            });
        }
        self.commit_plainly().map(|()| widened)
    }

    /// No load could give a change table its rows again. So the old column stays, under another
    /// name, and a new initial state fills the wider one.
    fn widen_derived(
        &mut self,
        place: &Place,
        record: &Record,
        old: &ExistingColumn,
        wider: Definition,
    ) -> Result<()> {
        if let Some(state) = self.record(&state_name(&record.place.full_name()))? {
            self.store(&Record {
                current: false,
                standing: None,
                ..state
            })?;
        }
        let (name, kind) = (old.name.clone(), old.type_name.clone());
        let change = Change {
            rename: vec![(
                name.clone(),
                alias(
                    &ColumnPart {
                        name,
                        id: None,
                        kind,
                    },
                    0,
                ),
            )],
            add: vec![(wider, Value::Null)],
            ..Change::default()
        };
        self.before_ddl()?;
        self.server.alter(place, &change)
    }

    fn widen_table(&mut self, misfit: &Misfit) -> Result<()> {
        // The table or the column may have been made in the transaction that was undone.
        let Some((place, existing, Some(record))) = self.locate(&misfit.place)? else {
            return Ok(());
        };
        let found = existing.column::<S>(&misfit.stored_column);
        let Some(found) = found.filter(|found| found.form == Some(misfit.from)) else {
            return Ok(());
        };
        let path = self.server.own_rows(&place)?;
        let definition = |name: &str, form| Definition {
            name: name.to_owned(),
            type_name: self.server.type_name(form),
            form,
        };
        match &misfit.remedy {
            &Remedy::Wider(form) => {
                let name = S::quoted(&found.name);
                let wider = definition(&found.name, form);
                let from = Some(misfit.from).filter(|from| from.casts_exactly_to(form));
                let any = format!("SELECT 1 FROM {path} WHERE {name} IS NOT NULL LIMIT 1");
                if from.is_some() || self.server.query(&any, &[])?.is_empty() {
                    self.before_ddl()?;
                    let retype = vec![(from, wider)];
                    return self.server.alter(
                        &place,
                        &Change {
                            retype,
                            ..Change::default()
                        },
                    );
                } else if record.shape.role().is_derived()
                    && !existing.unique.concat().contains(&found.name)
                {
                    return self.widen_derived(&place, &record, found, wider);
                }
            }
            Remedy::NullableKey(key) => {
                let columns = key
                    .iter()
                    .map(|name| Some(definition(name, existing.column::<S>(name)?.form?)));
                if let Some(columns) = columns.collect() {
                    let key = (0..key.len()).collect();
                    let layout = Layout {
                        columns,
                        key,
                        nullable_key: true,
                        only_grows: false,
                        indexes: Vec::new(),
                    };
                    self.before_ddl()?;
                    return self.server.index(&place, &layout);
                }
            }
            Remedy::Rowid => {}
        }
        self.store(&Record {
            current: false,
            ..record
        })
    }
}

/// What a column needs so as to take a set's values. An error means that nothing will do.
fn remedies<S: Server>(table: &Table, set: &Set<'_>, column: usize) -> Result<Vec<Remedy>> {
    let schema = &set.table.schema;
    let whole_rows = !matches!(
        set.action,
        Action::Delete | Action::DeleteIfPresent | Action::DeleteAbove(_)
    );
    let identifies = match set.action {
        Action::DeleteAbove(depth) => schema.key[..=depth.into()].contains(&column),
        _ => schema.key.is_empty() || schema.key.contains(&column),
    };
    let rows = set
        .rows()
        .flat_map(|(old, new)| [identifies.then_some(old), whole_rows.then_some(new)]);
    let values: Vec<(Row, Value<'_>)> = rows
        .flatten()
        .map(|row| (row, set.changes.get(row, column)))
        .collect();
    let mut scratch = String::new();
    let mut first_misfit = |form: Form| {
        values
            .iter()
            .find(|(_, value)| form.store(*value, &mut scratch).is_none())
    };
    let refuse = |&(row, value): &(Row, Value<'_>)| {
        let found = &table.columns[column];
        let error = refusal(schema, &found.name, &found.type_name, value);
        // Nothing else will name the row of a load.
        match set.table.stage {
            Some(_) => error.at(format!(
                "at {}",
                schema.describe_key(|c| set.changes.get(row, c))
            )),
            None => error,
        }
    };
    let mut remedies = Vec::new();
    if let Some(misfit) = first_misfit(table.forms[column]) {
        let ladder = ladder::<S>(schema, column).into_iter();
        let mut wider = ladder.skip_while(|&form| form != table.forms[column]);
        let wider = wider.find(|&form| table.created && first_misfit(form).is_none());
        remedies.push(Remedy::Wider(wider.ok_or_else(|| refuse(misfit))?));
    }
    let null = values.iter().find(|(_, value)| *value == Value::Null);
    match null.filter(|_| table.refuses_null(column)) {
        None => {}
        Some(null) if !table.created || table.forms[column] == Form::Postgres => {
            return Err(refuse(null));
        }
        Some(_) if schema.hints.sqlite.is_some() => remedies.push(Remedy::Rowid),
        Some(_) => {
            let key = schema.key.iter().map(|&c| schema.columns[c].name.clone());
            remedies.push(Remedy::NullableKey(key.collect()));
        }
    }
    Ok(remedies)
}

/// Says what kind of value a column cannot take, and not the value.
pub(super) fn refusal(schema: &Schema, column: &str, type_name: &str, value: Value<'_>) -> Error {
    let what = match value {
        Value::Null | Value::Unchanged => "NULL".to_owned(),
        Value::Integer(_) => "this integer".to_owned(),
        Value::Real(_) => "this floating-point number".to_owned(),
        Value::Decimal(_) => "this decimal number".to_owned(),
        Value::Text(text) if str::from_utf8(text).is_err() => "text that is not UTF-8".to_owned(),
        Value::Text(text) if text.contains(&0) => "text with NUL in it".to_owned(),
        Value::Text(text) => format!("this text of {} bytes", text.len()),
        Value::Blob(bytes) => format!("a blob of {} bytes", bytes.len()),
        Value::Date(_) | Value::Time(_) | Value::Timestamp(..) => "this date or time".to_owned(),
    };
    let message = format!(
        "the column {} of {} is {type_name}, which cannot hold {what} exactly",
        cited(column),
        cited(&schema.name)
    );
    Error::new(ErrorKind::RowRejected, message)
        .with_next_step("give that column a wider type on the target, then run this again")
}
