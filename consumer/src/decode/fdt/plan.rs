//! An FDT, worked out once into the tables that it gives and the steps that read a record.

use std::collections::HashSet;

use tapline::fdt::{EmptyGroups, Fdt, Field, Item, NullIndicator, Occurs, RecordOptions};

use super::number::{Notation, WORD_BYTES};
use super::text::Charset;
use super::value::Kind;
use crate::{Column, ColumnType, Schema};

/// The key of a table is as many of these as it is deep. Only partitions have the first.
const KEY_NAMES: [&str; 4] = ["file_number", "isn", "occurrence", "occurrence_2"];
const MAX_SHORT_TEXT_BYTES: usize = 253;

pub(super) struct Plan {
    pub root: Group,
    pub schemas: Vec<Schema>,
    pub options: RecordOptions,
    pub charset: Charset,
}

/// What fills the rows of one table: the record, a periodic group or an MU field.
pub(super) struct Group {
    pub place: String,
    pub table: usize,
    pub key_columns: usize,
    pub columns: usize,
    pub occurs: Occurs,
    pub steps: Vec<Step>,
}

pub(super) enum Step {
    Value(Slot),
    Repeat(Group),
}

/// One value, and the column that it goes to.
pub(super) struct Slot {
    pub place: String,
    pub column: usize,
    pub kind: Kind,
    pub shortcut: Shortcut,
    /// 0: the value starts with its own length, in `prefix_bytes`.
    pub length: usize,
    pub prefix_bytes: usize,
    pub max_length: usize,
    pub indicator: NullIndicator,
    pub not_null: bool,
    /// A blank or a zero here is no reason to give an occurrence a row.
    pub empty_means_absent: bool,
}

/// The commonest fields are short, of standard length and never NULL. They have a quicker way
/// from bytes to value, which gives up at anything unusual.
#[derive(Clone, Copy)]
pub(super) enum Shortcut {
    Ascii,
    Packed,
    Unpacked,
    None,
}

impl Shortcut {
    fn of(kind: Kind, length: usize, indicator: NullIndicator) -> Self {
        match (kind, length) {
            _ if indicator != NullIndicator::Absent => Self::None,
            (Kind::Text { trim: true } | Kind::Utf8 { trim: true }, 1..=MAX_SHORT_TEXT_BYTES) => {
                Self::Ascii
            }
            (Kind::Integer(Notation::Packed), 1..=WORD_BYTES) => Self::Packed,
            (Kind::Integer(Notation::Unpacked), 1..=WORD_BYTES) => Self::Unpacked,
            _ => Self::None,
        }
    }
}

impl Step {
    pub fn place(&self) -> &str {
        match self {
            Self::Value(Slot { place, .. }) | Self::Repeat(Group { place, .. }) => place,
        }
    }
}

impl Group {
    pub fn children(&self) -> impl Iterator<Item = &Group> {
        self.steps.iter().filter_map(|step| match step {
            Step::Repeat(child) => Some(child),
            Step::Value(_) => None,
        })
    }
}

impl Plan {
    pub fn new(name: &str, fdt: &Fdt, options: &RecordOptions, is_partitioned: bool) -> Self {
        let mut planner = Planner {
            key_names: &KEY_NAMES[usize::from(!is_partitioned)..],
            name,
            options,
            tables: Vec::new(),
            table_names: Names::default(),
        };
        let key_columns = 1 + usize::from(is_partitioned);
        let mut root = planner.open_group(
            name.to_owned(),
            String::new(),
            key_columns,
            Occurs::Times(1),
        );
        for item in &fdt.items {
            match item {
                Item::Field(field) => planner.add_field(&mut root, field),
                Item::Periodic(periodic) => {
                    let mut group = planner.open_child(
                        &root,
                        &periodic.name,
                        &periodic.long_name,
                        periodic.occurs,
                    );
                    for field in &periodic.fields {
                        planner.add_field(&mut group, field);
                    }
                    root.steps.push(Step::Repeat(group));
                }
            }
        }
        Self {
            root,
            schemas: planner
                .tables
                .into_iter()
                .map(|(schema, _)| schema)
                .collect(),
            options: *options,
            charset: Charset::new(options.encoding),
        }
    }
}

struct Planner<'a> {
    key_names: &'a [&'a str],
    name: &'a str,
    options: &'a RecordOptions,
    tables: Vec<(Schema, Names)>,
    table_names: Names,
}

impl Planner<'_> {
    fn open_group(
        &mut self,
        table_name: String,
        place: String,
        key_columns: usize,
        occurs: Occurs,
    ) -> Group {
        let mut names = Names::default();
        let key = self.key_names[..key_columns]
            .iter()
            .map(|&name| Column::new(names.claim(name), ColumnType::Integer));
        let schema = Schema::new(
            self.table_names.claim(&table_name),
            key.collect(),
            (0..key_columns).collect(),
        );
        self.tables.push((schema, names));
        Group {
            place,
            table: self.tables.len() - 1,
            key_columns,
            columns: key_columns,
            occurs,
            steps: Vec::new(),
        }
    }

    fn open_child(
        &mut self,
        parent: &Group,
        name: &str,
        long_name: &Option<String>,
        occurs: Occurs,
    ) -> Group {
        let table_name = format!("{}_{}", self.name, sql_name(name, long_name));
        let occurs = if self.options.always_counted {
            Occurs::Counted
        } else {
            occurs
        };
        self.open_group(
            table_name,
            place(name, long_name),
            parent.key_columns + 1,
            occurs,
        )
    }

    fn add_field(&mut self, group: &mut Group, field: &Field) {
        match field.multiple {
            None => self.add_value(group, field),
            Some(occurs) => {
                let mut values = self.open_child(group, &field.name, &field.long_name, occurs);
                self.add_value(&mut values, field);
                group.steps.push(Step::Repeat(values));
            }
        }
    }

    fn add_value(&mut self, group: &mut Group, field: &Field) {
        let kind = Kind::of(field, self.options);
        let indicator = if field.null_indicator {
            self.options.null_indicator
        } else {
            NullIndicator::Absent
        };
        let (schema, names) = &mut self.tables[group.table];
        let mut column = Column::new(
            names.claim(&sql_name(&field.name, &field.long_name)),
            kind.column_type(field),
        );
        column.id = Some(
            field
                .name
                .bytes()
                .fold(0, |id, byte| id << 8 | u32::from(byte)),
        );
        if indicator == NullIndicator::Absent {
            column.default = kind.empty_value(field);
        }
        schema.columns.push(column);
        group.steps.push(Step::Value(Slot {
            place: place(&field.name, &field.long_name),
            column: group.columns,
            kind,
            shortcut: Shortcut::of(kind, field.length, indicator),
            length: field.length,
            prefix_bytes: field.prefix_bytes,
            max_length: field.max_length(),
            indicator,
            not_null: field.not_null,
            // An indicator tells a real zero from no value, so it has the last word.
            empty_means_absent: indicator == NullIndicator::Absent
                && (field.null_suppressed || self.options.empty_groups == EmptyGroups::Always),
        }));
        group.columns += 1;
    }
}

fn place(name: &str, long_name: &Option<String>) -> String {
    match long_name {
        Some(long_name) => format!("field {name} ({long_name})"),
        None => format!("field {name}"),
    }
}

/// `PAY-DATE` becomes `pay_date`. A short name stays as it is.
fn sql_name(name: &str, long_name: &Option<String>) -> String {
    match long_name {
        Some(long_name) => long_name
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "_"),
        None => name.to_owned(),
    }
}

/// Names that differ in more than letter case, which some targets ignore.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    /// A later claim gives way, so that adding a field renames no other.
    fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut claims = 1;
        while !self.0.insert(name.to_lowercase()) {
            claims += 1;
            name = format!("{wanted}_{claims}");
        }
        name
    }
}
