//! One way from a source table to the target: works out its tables, their names and its decoder.

use std::hash::Hasher;
use std::sync::Arc;

use tapline::Table;

use super::branch::Branch;
use super::exit::Exited;
use super::expression::Columns;
use super::layout::Layout;
use super::rules::Rules;
use super::{Mapper, Prepared};
use crate::decode::{self, Decoder, Wishes};
use crate::{Create, Request, Result, Schema, Strategy, Value, cited, derived};

/// A source table, or one partition of it, under one mapping or none.
#[derive(Clone)]
pub(crate) struct Route {
    pub(super) mapper: Mapper,
    /// The table's name, or the partition's.
    pub(super) name: String,
    pub(super) partition: Option<u32>,
    /// An index into the request's mappings.
    pub(super) mapping: Option<usize>,
}

impl Route {
    pub fn request(&self) -> &Request {
        self.mapper.request()
    }

    fn rules(&self) -> Option<&Rules> {
        self.mapping.map(|index| &self.mapper.0.rules[index])
    }

    /// Whether its target tables hold the source's rows as they are now.
    pub fn is_mirror(&self, table: &Table) -> bool {
        let given = self.rules().map(|rules| &rules.given);
        let strategy = given
            .and_then(|it| it.strategy)
            .unwrap_or(self.request().strategy);
        let is_queue = given.is_some_and(|it| it.queue) || derived::is_declared_a_queue(table);
        strategy == Strategy::Mirror && !is_queue
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping.is_some() || self.mapper.0.exit.is_some()
    }

    /// Whether a record may have no row, or rows under other keys than its own.
    pub fn is_selective(&self) -> bool {
        self.partition.is_some()
            || self.mapper.0.exit.is_some()
            || self.rules().is_some_and(|rules| rules.filter.is_some())
    }

    pub fn decoder(&self, table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
        self.with_exit(table, wishes, true)
    }

    /// A decoder whose deletes tell where a record's row would be, whatever its other values are.
    pub fn locator(&self, table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
        self.with_exit(table, wishes, false)
    }

    fn with_exit(&self, table: &Table, wishes: Wishes, filters: bool) -> Result<Box<dyn Decoder>> {
        let decoder = self.branch(table, wishes, filters)?;
        let Some(library) = &self.mapper.0.exit else {
            return Ok(decoder);
        };
        let whole = self.branch(
            table,
            Wishes {
                whole: true,
                ..wishes
            },
            filters,
        )?;
        let library = Arc::clone(library);
        Ok(Box::new(Exited::new(
            library, &self.name, decoder, whole, wishes,
        )))
    }

    fn branch(&self, table: &Table, wishes: Wishes, filters: bool) -> Result<Box<dyn Decoder>> {
        let renamed = (self.name != table.name).then(|| Table {
            name: self.name.clone(),
            ..table.clone()
        });
        let table = renamed.as_ref().unwrap_or(table);
        let plain = decode::decoder(table, wishes)?;
        let layouts = self.layouts(table, plain.schemas(), wishes)?;
        let (mut schemas, mut outputs, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        for layouts in layouts {
            spans.push(schemas.len()..schemas.len() + layouts.len());
            for Layout {
                schema, mut output, ..
            } in layouts
            {
                // Without a key, a record is only ever named by all its values.
                output
                    .filter
                    .take_if(|_| !filters && !schema.key.is_empty());
                schemas.push(schema);
                outputs.push(output);
            }
        }
        let is_untouched = outputs.iter().all(|it| it.is_plain()) && self.partition.is_none();
        if is_untouched && schemas == plain.schemas() {
            return Ok(plain);
        }
        let inner = match outputs.iter().any(|it| it.reads_rows()) {
            true => decode::decoder(
                table,
                Wishes {
                    whole: true,
                    ..wishes
                },
            )?,
            false => plain,
        };
        let tables = (schemas, outputs, spans);
        Ok(Box::new(Branch::new(inner, tables, self.partition, wishes)))
    }

    /// For each of the tables that the records are decoded to, the target's tables.
    fn layouts(
        &self,
        table: &Table,
        decoded: &[Schema],
        wishes: Wishes,
    ) -> Result<Vec<Vec<Layout>>> {
        let Prepared { request, rules, .. } = &*self.mapper.0;
        let native = native(table, &decoded[0], wishes)?;
        let columns = |index: usize| Columns {
            decoded: &decoded[index],
            native: if index == 0 { &native } else { &decoded[index] },
        };
        let (own, (fields, dropped)) = (self.rules(), self.left_out_children(decoded));
        let mut parent = match own {
            Some(own) => Layout::new(own, columns(0), &fields)?,
            None => Layout::plain(&decoded[0]),
        };
        if let Some(own) = own {
            (self.mapper.0.memory).check_columns(own, table, &decoded[0], &mut parent)?;
        }
        let target = own.and_then(|own| own.given.target.as_deref());
        let mut all = vec![Vec::new()];
        for (index, source) in decoded.iter().enumerate().skip(1) {
            let mut mappings =
                Vec::from_iter(rules.iter().filter(|it| it.is_for(&source.name)).map(Some));
            if mappings.is_empty() {
                mappings.push(None);
            }
            let mut layouts = Vec::new();
            for mapping in mappings.into_iter().filter(|_| !dropped[index]) {
                let mut layout = match mapping {
                    Some(rules) if rules.given.strategy.is_some() || rules.given.queue => {
                        let cause = format!(
                            "a child table has the strategy of its file, {}",
                            cited(&self.name)
                        );
                        return Err(rules.fault("table", None, cause));
                    }
                    Some(rules) => Layout::new(rules, columns(index), &[])?,
                    None => Layout::plain(source),
                };
                if let Some(rules) = mapping {
                    (self.mapper.0.memory).check_columns(rules, table, source, &mut layout)?;
                }
                if parent.output.filter.is_some() {
                    layout.essence += &parent.essence;
                }
                let suffix = source.name.strip_prefix(&self.name).unwrap_or_default();
                let inherited = target.map(|target| format!("{target}{suffix}"));
                let target = mapping.and_then(|it| it.given.target.clone()).or(inherited);
                self.finish(&mut layout, target.as_deref(), wishes);
                derived::mark(
                    &mut layout.schema,
                    request,
                    own.map(|it| &it.given),
                    table,
                    false,
                )?;
                layouts.push(layout);
            }
            all.push(layouts);
        }
        self.finish(&mut parent, target, wishes);
        derived::mark(
            &mut parent.schema,
            request,
            own.map(|it| &it.given),
            table,
            true,
        )?;
        all[0].push(parent);
        for schema in all.iter_mut().flatten().map(|layout| &mut layout.schema) {
            if schema.hints.role.is_mirror() {
                (schema.hints.create, schema.hints.defer_empty) =
                    (request.create, request.defer_empty);
            } else {
                schema.hints.create = Create::IfMissing;
            }
        }
        Ok(all)
    }

    /// The entries of `exclude` that name an MU field or a periodic group, and for each of a file's
    /// tables whether it goes with one of them.
    fn left_out_children(&self, decoded: &[Schema]) -> (Vec<&str>, Vec<bool>) {
        let (mut fields, mut dropped) = (Vec::new(), vec![false; decoded.len()]);
        for name in self.rules().iter().flat_map(|rules| &rules.given.exclude) {
            let child = format!("{}_{name}", self.name).to_lowercase();
            if let Some(first) = decoded
                .iter()
                .position(|it| it.name.to_lowercase() == child)
            {
                let is_within = |it: &&Schema| it.key.len() > decoded[first].key.len();
                let within = decoded[first + 1..].iter().take_while(is_within).count();
                dropped[first..=first + within].fill(true);
                fields.push(name.as_str());
            }
        }
        (fields, dropped)
    }

    /// Gives a table its name, and a shape that differs whenever its rows may.
    fn finish(&self, layout: &mut Layout, target: Option<&str>, wishes: Wishes) {
        let (request, schema) = (self.request(), &mut layout.schema);
        name(schema, request, target, wishes.has_namespaces());
        let mut essence = layout.essence.clone();
        if let Some(exit) = &request.exit {
            let library = exit.library.file_name().unwrap_or_default();
            essence += &serde_json::json!([library.to_string_lossy(), exit.argument]).to_string();
            // The rows that are there when a column is added must pass through the exit again.
            (schema.columns.iter_mut()).for_each(|column| column.default = Value::Unchanged);
        }
        essence.extend(self.partition.map(|number| format!("partition {number}")));
        let mut hasher = siphasher::sip::SipHasher13::new();
        hasher.write(essence.as_bytes());
        schema.hints.mapping = (!essence.is_empty()).then(|| hasher.finish());
    }
}

/// See [`Columns::native`].
fn native(table: &Table, decoded: &Schema, mut wishes: Wishes) -> Result<Schema> {
    if decode::postgres::is_its_table(table) && !wishes.postgres_values {
        wishes.postgres_values = true;
        return Ok(decode::decoder(table, wishes)?.schemas()[0].clone());
    }
    let mut schema = decoded.clone();
    if let tapline::Layout::Typed(described) = &table.layout {
        // A rowid that the schema does without is the first.
        for (column, described) in schema.columns.iter_mut().rev().zip(described.iter().rev()) {
            column.collation = described.attribute("own_collation").map(str::to_owned);
        }
    }
    Ok(schema)
}

/// Where the target has no schemas, they are prefixes.
fn name(schema: &mut Schema, request: &Request, target: Option<&str>, has_schemas: bool) {
    if target.is_none() && request.schema.is_none() && request.prefix.is_none() {
        return;
    }
    let (own_schema, table) = match target {
        Some(target) => target
            .split_once('.')
            .map_or((None, target), |(a, b)| (Some(a), b)),
        None => (schema.namespace.as_deref(), schema.local_name()),
    };
    let prefix = request.prefix.as_deref().unwrap_or_default();
    let (namespace, table) = match (request.schema.as_deref(), own_schema) {
        // The source's schema keeps tables of one name apart.
        (Some(wanted), Some(own)) if target.is_none() => {
            (Some(wanted), format!("{prefix}{own}_{table}"))
        }
        (wanted, own) => (own.or(wanted), format!("{prefix}{table}")),
    };
    let joint = if has_schemas { '.' } else { '_' };
    let name = namespace.map_or(table.clone(), |namespace| {
        format!("{namespace}{joint}{table}")
    });
    schema.namespace = namespace.filter(|_| has_schemas).map(str::to_owned);
    schema.name = name;
}
