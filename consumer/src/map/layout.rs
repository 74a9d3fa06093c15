//! Binds a mapping to a table's columns: gives the target's schema, and how to fill its rows.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::json;

use super::expression::{Columns, Datum, Expression, Type, can_cast, store_exactly};
use super::output::{Output, Supply};
use super::rules::Rules;
use crate::schema::form::Form;
use crate::schema::lasting;
use crate::schema::shape::ColumnPart;
use crate::{Changes, Column, ColumnType, Result, Schema, Storage, Value, cited};

/// One target table, before it is named.
pub(super) struct Layout {
    pub schema: Schema,
    pub output: Output,
    /// All that decides its rows and that its columns do not show.
    pub essence: String,
    /// The source's columns that it leaves out.
    pub left_out: Vec<usize>,
}

impl Layout {
    /// The table as it is.
    pub fn plain(source: &Schema) -> Self {
        let supplies = (0..source.columns.len()).map(Supply::Column);
        Self {
            schema: source.clone(),
            output: Output::new(source, source, supplies.collect(), None),
            essence: String::new(),
            left_out: Vec::new(),
        }
    }

    /// `fields` are entries of `exclude` that name child tables.
    pub fn new(rules: &Rules, columns: Columns<'_>, fields: &[&str]) -> Result<Self> {
        let source = columns.decoded;
        let left_out = left_out(rules, columns, fields)?;
        let kept = Vec::from_iter((0..source.columns.len()).filter(|c| !left_out.contains(c)));
        let mut schema = source.with_columns(&kept);
        let place = |column: &usize| kept.binary_search(column).ok();
        for index in &source.indexes {
            let columns = index.columns.iter().map(place).collect::<Option<_>>();
            (schema.indexes).extend(columns.map(|columns| crate::Index { columns }));
        }
        let mut supplies = Vec::from_iter(kept.iter().copied().map(Supply::Column));

        let mut renamed = HashSet::new();
        for (old, new) in &rules.given.rename {
            let fault = |cause| rules.fault("rename", Some(old), cause);
            let column = columns.find(old, false).map_err(fault)?;
            let place = place(&column).ok_or_else(|| fault("it is left out".into()))?;
            if !renamed.insert(place) {
                return Err(fault("it is renamed twice".into()));
            }
            schema.columns[place].name.clone_from(new);
        }
        let mut essence = String::new();
        for ((name, _), syntax) in rules.given.computed.iter().zip(&rules.computed) {
            let expression = syntax.bind(columns);
            let expression = expression.map_err(|it| rules.fault("computed", Some(name), it))?;
            describe(&mut essence, name, &syntax.spelling, &expression, source);
            schema.columns.push(Column {
                default: Value::Unchanged,
                ..Column::new(name, expression.kind.column_type())
            });
            supplies.push(Supply::Computed(expression, None));
        }
        check_names(rules, &schema)?;
        for ((name, _), &form) in rules.given.types.iter().zip(&rules.types) {
            let decoded = &schema;
            let by_new_name = Columns { decoded, ..columns }.find(name, false);
            let by_old_name = || place(&columns.find(name, false).ok()?);
            let place = by_new_name.or_else(|lack| by_old_name().ok_or(lack));
            (place.and_then(|at| retype(&mut schema, at, &mut supplies[at], form, columns)))
                .map_err(|cause| rules.fault("types", Some(name), cause))?;
        }
        if schema.columns.len() <= usize::from(schema.hints.sqlite == Some(Storage::HiddenRowid)) {
            return Err(rules.fault("exclude", None, "it leaves no column"));
        }
        let mut filter = None;
        if let Some(syntax) = &rules.filter {
            let bound = syntax.bind_condition(columns);
            let bound = bound.map_err(|cause| rules.fault("where", None, cause))?;
            describe(&mut essence, "", &syntax.spelling, &bound, source);
            filter = Some(bound);
        }
        // Otherwise a column that comes back would pass for a new one, which old rows lack.
        let names = left_out.iter().map(|&c| source.columns[c].name.clone());
        let renames = rules.given.rename.iter().map(|it| json!(it).to_string());
        let mut rest = Vec::from_iter(names.chain(renames));
        rest.sort();
        essence.extend(rest.iter().map(|it| json!(it).to_string()));
        Ok(Self {
            output: Output::new(source, &schema, supplies, filter),
            schema,
            essence,
            left_out,
        })
    }
}

fn left_out(rules: &Rules, columns: Columns<'_>, fields: &[&str]) -> Result<Vec<usize>> {
    let source = columns.decoded;
    let names = rules.given.exclude.iter();
    let find = |name: &String| {
        let fault = |cause: &str| rules.fault("exclude", Some(name), cause);
        let column = columns.find(name, false).map_err(|lack| {
            fault(&lack).with_next_step("if the source has renamed or dropped it, do so here too")
        })?;
        if source.key.contains(&column) || source.hints.declared_key.contains(&column) {
            return Err(fault(
                "it is in the key, by which the target's rows are found",
            ));
        }
        Ok(column)
    };
    names
        .filter(|name| !fields.contains(&name.as_str()))
        .map(find)
        .collect()
}

/// Some targets ignore letter case, so a name that the mapping gives must differ in more.
fn check_names(rules: &Rules, schema: &Schema) -> Result<()> {
    let renamed = rules
        .given
        .rename
        .iter()
        .map(|(old, new)| ("rename", old, new));
    let computed = rules
        .given
        .computed
        .iter()
        .map(|(name, _)| ("computed", name, name));
    for (key, entry, name) in computed.chain(renamed) {
        let mut alike = schema
            .columns
            .iter()
            .filter(|it| it.name.eq_ignore_ascii_case(name));
        if alike.nth(1).is_some() {
            let cause = format!("the target would have two columns called {}", cited(name));
            return Err(rules
                .fault(key, Some(entry), cause)
                .with_next_step("choose another name, or exclude or rename the other column"));
        }
    }
    Ok(())
}

/// An expression's result depends on which columns its names mean, and on their types.
fn describe(essence: &mut String, name: &str, spelling: &str, bound: &Expression, of: &Schema) {
    let _ = write!(essence, "{}", json!([name, spelling]));
    for input in &bound.inputs {
        let _ = write!(essence, "{}", ColumnPart::of(&of.columns[input.column]));
    }
}

fn retype(
    schema: &mut Schema,
    place: usize,
    supply: &mut Supply,
    form: Form,
    columns: Columns<'_>,
) -> Result<(), String> {
    let column = &mut schema.columns[place];
    let from = match supply {
        Supply::Column(source) => {
            let (input, mut row_of) = (columns.input(*source), Changes::default());
            let row = row_of.row(*source + 1);
            row_of.set(row, *source, column.default);
            let default = input.read(&row_of, row).ok();
            let buffers = (&mut Vec::new(), &mut String::new());
            let default = default.and_then(|it: Datum<'_>| store_exactly(it, form, buffers));
            column.default = default.map_or(Value::Unchanged, lasting);
            // Its stored values may change with its type, though the target's type stays.
            let was = ColumnPart::of(&columns.decoded.columns[*source]).kind;
            column.source_type = Some(crc32fast::hash(was.as_bytes()));
            let kind = input.kind;
            *supply = Supply::Converted(input, form);
            kind
        }
        Supply::Computed(expression, chosen @ None) => {
            *chosen = Some(form);
            expression.kind
        }
        _ => return Err("it is given two types".into()),
    };
    let to = Type::of(form);
    if !can_cast(from, to) && (from, form) != (Type::Bytes, Form::Uuid) {
        return Err(format!("{from} cannot be stored as {to}"));
    }
    column.kind = ColumnType::Chosen(form);
    let is_rowid = schema.hints.sqlite == Some(Storage::RowidAlias) && schema.key == [place];
    if is_rowid && to != Type::Integer {
        schema.hints.sqlite = Some(Storage::Indexed);
    }
    Ok(())
}
