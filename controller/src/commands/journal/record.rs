//! The images of a change as named values, in text and in JSON.

use std::collections::hash_map::{Entry, HashMap};
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};
use tapline::{Change, Layout, Operation, Partition, Table, Values};
use tapline_consumer::decode::postgres::{self, Rows};
use tapline_consumer::decode::{Decoder, Wishes, decoder};
use tapline_consumer::{Changes, Value};

use crate::failure::Result;

/// Text output shows this much of a value. JSON has all of it.
const SHOWN_BYTES: usize = 60;

#[derive(Default)]
pub struct Decoders {
    /// The `Arc` is kept so that its address cannot come to mean another definition.
    by_table: HashMap<*const Table, (Arc<Table>, Box<dyn Decoder>)>,
    postgres: HashMap<*const Table, (Arc<Table>, Rows)>,
    images: [Changes; 2],
}

/// A row, and for an FDT record the rows of its child tables. It leaves out unchanged values.
#[derive(Default)]
pub struct Record<'a> {
    fields: Vec<Field<'a>>,
    children: Vec<(&'a str, Vec<Record<'a>>)>,
}

struct Field<'a> {
    name: &'a str,
    is_key: bool,
    value: Value<'a>,
}

impl Decoders {
    /// The record before the change, and after it.
    pub fn records<'a>(&'a mut self, change: &'a Change<'a>) -> Result<[Option<Record<'a>>; 2]> {
        let Layout::Typed(columns) = &change.table.layout else {
            return self.fdt_records(change);
        };
        if postgres::is_its_table(change.table) && change.before.or(change.after).is_some() {
            return self.postgres_records(change, columns);
        }
        let record = |image| {
            let field =
                |(column, value): (&'a tapline::Column, tapline::Result<tapline::Value<'a>>)| {
                    Ok(Field {
                        name: &column.name,
                        is_key: column.key.is_some(),
                        value: value?.into(),
                    })
                };
            columns
                .iter()
                .zip(Values::new(image))
                .map(field)
                .collect::<Result<_>>()
                .map(Record::new)
        };
        Ok([
            change.before.map(record).transpose()?,
            change.after.map(record).transpose()?,
        ])
    }

    /// Its values are shown as a target other than PostgreSQL would get them.
    fn postgres_records<'a>(
        &'a mut self,
        change: &Change,
        columns: &'a [tapline::Column],
    ) -> Result<[Option<Record<'a>>; 2]> {
        let table = change.table;
        let (_, rows) = match self.postgres.entry(Arc::as_ptr(table)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((table.clone(), Rows::new(table, Wishes::default())?)),
        };
        let values = &mut self.images[0];
        values.clear();
        let mut read =
            |image: Option<&[u8]>| image.map(|image| rows.row(image, values)).transpose();
        let images = [read(change.before)?, read(change.after)?];
        let values = &*values;
        let record = |row| {
            let field = |(index, column): (usize, &'a tapline::Column)| Field {
                name: &column.name,
                is_key: column.key.is_some(),
                value: values.get(row, index),
            };
            Record::new(columns.iter().enumerate().map(field).collect())
        };
        Ok(images.map(|row| row.map(record)))
    }

    fn fdt_records<'a>(&'a mut self, change: &Change) -> Result<[Option<Record<'a>>; 2]> {
        let address = Arc::as_ptr(change.table);
        let (_, decoder) = match self.by_table.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((
                change.table.clone(),
                decoder(change.table, Default::default())?,
            )),
        };
        for (image, rows) in [change.before, change.after]
            .into_iter()
            .zip(&mut self.images)
        {
            rows.clear();
            if let Some(image) = image {
                decoder.insert(change.isn, image, rows)?;
            }
        }
        let schemas = decoder.schemas();
        let [mut before, after] = self.images.each_ref().map(|rows| {
            let mut tables: Vec<Vec<Record>> = schemas.iter().map(|_| Vec::new()).collect();
            for (table, _, row) in rows.iter() {
                let schema = &schemas[table];
                let fields = schema
                    .columns
                    .iter()
                    .enumerate()
                    .map(|(index, column)| Field {
                        name: &column.name,
                        is_key: schema.key.contains(&index),
                        value: rows.get(row, index),
                    });
                tables[table].push(Record::new(fields.collect()));
            }
            let mut tables = schemas
                .iter()
                .map(|schema| schema.name.as_str())
                .zip(tables);
            let parent = tables.next()?.1.pop()?;
            Some(Record {
                children: tables.collect(),
                ..parent
            })
        });
        if change.operation == Operation::Delete && before.is_none() {
            let key = match change.table.primary().and(Partition::split(change.isn)) {
                Some((number, isn)) => vec![number.into(), isn],
                None => vec![change.isn],
            };
            let fields = key.into_iter().zip(&schemas[0].columns);
            let fields = fields.map(|(part, column)| Field {
                name: &column.name,
                is_key: true,
                value: Value::Integer(part as i64),
            });
            before = Some(Record::new(fields.collect()));
        }
        Ok([before, after])
    }
}

impl<'a> Record<'a> {
    fn new(mut fields: Vec<Field<'a>>) -> Self {
        fields.retain(|field| field.value != Value::Unchanged);
        Self {
            fields,
            children: Vec::new(),
        }
    }

    /// An update in a few words: the key, and what changed.
    pub fn becoming(&self, after: &Record) -> String {
        let old_values: HashMap<_, _> = self
            .fields
            .iter()
            .map(|field| (field.name, field.value))
            .collect();
        let key_left_out =
            |field: &&Field| field.is_key && !after.fields.iter().any(|new| new.name == field.name);
        let mut parts: Vec<_> = self
            .fields
            .iter()
            .filter(key_left_out)
            .map(Field::to_string)
            .collect();
        parts.extend(
            after
                .fields
                .iter()
                .filter_map(|field| match old_values.get(field.name) {
                    Some(&old) if old != field.value => Some(format!(
                        "{} = {} -> {}",
                        field.name,
                        Brief(old),
                        Brief(field.value)
                    )),
                    Some(_) if !field.is_key => None,
                    _ => Some(field.to_string()),
                }),
        );
        let children = self.child_texts().zip(after.child_texts());
        parts.extend(
            children
                .filter(|(old, new)| old != new)
                .map(|((name, old), (_, new))| format!("{name} = {old} -> {new}")),
        );
        parts.join(", ")
    }

    fn child_texts(&self) -> impl Iterator<Item = (&str, String)> {
        self.children.iter().map(|(name, rows)| {
            let rows: Vec<_> = rows.iter().map(|row| format!("({row})")).collect();
            (*name, format!("[{}]", rows.join(", ")))
        })
    }
}

impl Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let children = self
            .child_texts()
            .map(|(name, rows)| format!("{name} = {rows}"));
        let parts: Vec<_> = self
            .fields
            .iter()
            .map(Field::to_string)
            .chain(children)
            .collect();
        f.write_str(&parts.join(", "))
    }
}

impl Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.name, Brief(self.value))
    }
}

struct Brief<'a>(Value<'a>);

impl Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, bytes) = match self.0 {
            Value::Text(text) if text.len() > SHOWN_BYTES => {
                (Value::Text(&text[..SHOWN_BYTES]), text.len())
            }
            Value::Blob(blob) if blob.len() > SHOWN_BYTES / 2 => {
                (Value::Blob(&blob[..SHOWN_BYTES / 2]), blob.len())
            }
            whole => return whole.fmt(f),
        };
        write!(f, "{start}... ({bytes} bytes)")
    }
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.fields
            .iter()
            .try_for_each(|field| map.serialize_entry(field.name, &Json(field.value)))?;
        self.children
            .iter()
            .try_for_each(|(name, rows)| map.serialize_entry(name, rows))?;
        map.end()
    }
}

/// What JSON has no type for becomes an object with one member, named for the type.
struct Json<'a>(Value<'a>);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let (kind, text) = match self.0 {
            Value::Null | Value::Unchanged => return serializer.serialize_none(),
            Value::Integer(number) => return serializer.serialize_i64(number),
            Value::Real(number) if number.is_finite() => return serializer.serialize_f64(number),
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => return serializer.serialize_str(text),
                Err(_) => ("text_bytes", hex::encode(bytes)),
            },
            Value::Blob(bytes) => ("blob", hex::encode(bytes)),
            Value::Real(_) => ("real", self.0.to_string()),
            Value::Decimal(_) => ("decimal", self.0.to_string()),
            Value::Date(_) => ("date", self.0.to_string()),
            Value::Time(_) => ("time", self.0.to_string()),
            Value::Timestamp(..) => ("timestamp", self.0.to_string()),
        };
        serializer.collect_map([(kind, text)])
    }
}
