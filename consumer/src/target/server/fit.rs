//! Whose a table is, and whether a schema's rows fit into it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::catalog::Record;
use super::dialect::{Existing, ExistingColumn, Layout, Place, Server, Table};
use super::refit::Refit;
use super::session::Session;
use super::spelling;
use crate::derived::refusal_to_empty;
use crate::schema::form::Form;
use crate::target::refusal::{check_may_create, check_users_rows, not_ordinary, occupied, unfit};
use crate::target::{Claim, Destination};
use crate::{ColumnType, Create, Error, ErrorKind, Result, Schema, Value, cited};

/// What loading a table takes.
pub(super) enum Verdict {
    Create,
    /// It is the user's and does not fit, and may be dropped.
    Recreate,
    /// tapline made it, and so may alter it.
    Refit(Existing, Box<Record>),
    /// It is the user's, and fits this variant of the schema once it has followed the source's
    /// columns. It is described as it will then be.
    Fill(Existing, Box<Schema>, Option<Box<Refit>>),
}

pub(super) struct Judgement {
    pub verdict: Verdict,
    /// Where the table is now.
    pub place: Place,
    /// Another source that feeds it.
    pub rival: Option<String>,
}

impl Existing {
    pub(super) fn column<S: Server>(&self, name: &str) -> Option<&ExistingColumn> {
        let name = S::fold_column(name);
        self.columns
            .iter()
            .find(|column| S::fold_column(&column.name) == name)
    }

    /// Whether it has a unique index on just these columns.
    pub(super) fn is_unique_on<'a, S: Server>(
        &self,
        key: impl Iterator<Item = &'a String>,
    ) -> bool {
        let fold = |name: &String| S::fold_column(name);
        let key: HashSet<_> = key.map(fold).collect();
        self.unique
            .iter()
            .any(|index| key == index.iter().map(fold).collect())
    }

    /// The column that each of the schema's goes to, and its form.
    fn columns_for<S: Server>(&self, schema: &Schema) -> Result<(Vec<ExistingColumn>, Vec<Form>)> {
        let by_name = self
            .columns
            .iter()
            .map(|column| (S::fold_column(&column.name), column));
        let mut rest: HashMap<_, _> = by_name.collect();
        let (mut columns, mut forms) = (Vec::new(), Vec::new());
        for column in &schema.columns {
            let name = &column.name;
            let found = rest.remove(&S::fold_column(name));
            let found = found
                .ok_or_else(|| unfit(&schema.name, format!("has no column {}", cited(name))))?;
            let (form, fault) = match &column.kind {
                ColumnType::Postgres(kind) => (
                    takes_as_it_is(&found.type_name, &kind.sql).then_some(Form::Postgres),
                    format!("where the source has {}", kind.sql),
                ),
                _ => (
                    found.form,
                    "to which tapline cannot convert values exactly".to_owned(),
                ),
            };
            let fault = || format!("has {} as {}, {fault}", cited(name), found.type_name);
            forms.push(form.ok_or_else(|| unfit(&schema.name, fault()))?);
            columns.push(found.clone());
        }
        match rest
            .values()
            .find(|extra| !(extra.nullable || extra.has_default || extra.generated))
        {
            Some(ExistingColumn { name, .. }) => Err(unfit(
                &schema.name,
                format!(
                    "needs a value for {}, which the source lacks and has no default",
                    cited(name)
                ),
            )),
            None => Ok((columns, forms)),
        }
    }

    pub(super) fn table_for<S: Server>(
        &self,
        destination: &Arc<Destination>,
        place: Place,
        created: bool,
    ) -> Result<Table> {
        let (columns, forms) = self.columns_for::<S>(&destination.schema)?;
        Ok(Table {
            destination: Arc::clone(destination),
            place,
            columns,
            forms,
            created,
        })
    }

    pub(super) fn check_key<S: Server>(&self, schema: &Schema) -> Result<()> {
        let key = schema
            .key
            .iter()
            .map(|&column| &schema.columns[column].name);
        let needs_none = schema.key.is_empty() || schema.hints.role.only_grows();
        if needs_none || self.is_unique_on::<S>(key.clone()) {
            return Ok(());
        }
        let key: Vec<_> = key.map(|name| S::quoted(name)).collect();
        Err(unfit(
            &schema.name,
            format!("has no primary key or unique index on ({})", key.join(", ")),
        ))
    }

    /// The variant of the schema that a user's table fits.
    fn variant<S: Server>(&self, schema: &Schema) -> Result<Schema> {
        let lacks_rowid = |_: &Schema| {
            self.column::<S>(&schema.columns[schema.key[0]].name)
                .is_none()
        };
        let schema = schema
            .without_rowid()
            .filter(lacks_rowid)
            .unwrap_or_else(|| schema.clone());
        if let Some(fault) = key_fault::<S>(&schema) {
            return Err(unfit_for::<S>(&schema, fault));
        }
        self.columns_for::<S>(&schema)?;
        self.check_key::<S>(&schema).map(|()| schema)
    }
}

pub(super) fn key_fault<S: Server>(schema: &Schema) -> Option<String> {
    let (most, count) = (S::DIALECT.max_key_columns, schema.key.len());
    (count > most).then(|| format!("its key has {count} columns, and at most {most} are allowed"))
}

/// Whether a PostgreSQL column takes another type's send forms, and gives them back unaltered.
fn takes_as_it_is(target: &str, source: &str) -> bool {
    let unsized_source = match (source.split_once('('), source.rsplit_once(')')) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => source.to_owned(),
    };
    let is_text = |name: &str| matches!(name, "text" | "character varying");
    target == source || target == unsized_source || is_text(target) && is_text(&unsized_source)
}

impl<S: Server> Session<S> {
    pub(super) fn check(&mut self, claims: &[Claim], all: &[Schema]) -> Result<()> {
        let mut seen = HashMap::new();
        for schema in all {
            if let Some(twin) = seen.insert(self.folded(&Place::of(schema)), &schema.name) {
                return Err(unfit_for::<S>(
                    schema,
                    format!("it would be the same table as {}", cited(twin)),
                ));
            }
        }
        self.server.check_triggers(all)?;
        claims
            .iter()
            .try_for_each(|claim| self.judge(claim).map(drop))
    }

    /// Refuses what no table on this server can be.
    pub(super) fn check_schema(schema: &Schema) -> Result<()> {
        let place = Place::of(schema);
        let (most, count) = (S::DIALECT.max_columns, schema.columns.len());
        let mut seen = HashMap::new();
        let mut columns = schema.columns.iter().map(|column| &column.name);
        let mut names = columns.clone().chain(&place.namespace).chain([&place.name]);
        let fault = if !matches!(schema.hints.role, crate::Role::State { .. })
            && place.name.to_ascii_lowercase().starts_with("_tapline")
        {
            "its name is reserved".to_owned()
        } else if let Some((name, fault)) =
            names.find_map(|name| Some((name, S::name_fault(name)?)))
        {
            format!("the name {} {fault}", cited(name))
        } else if let Some(name) = columns
            .clone()
            .find(|name| S::SYSTEM_COLUMNS.contains(&name.as_str()))
        {
            format!(
                "the server keeps the name {} for a column of its own",
                cited(name)
            )
        } else if !(1..=most).contains(&count) {
            format!("it has {count} columns, and 1 to {most} are allowed")
        } else if let Some(fault) = key_fault::<S>(schema) {
            fault
        } else if let Some((first, twin)) =
            columns.find_map(|name| Some((seen.insert(S::fold_column(name), name)?, name)))
        {
            format!(
                "its columns {} and {} would have the same name",
                cited(first),
                cited(twin)
            )
        } else {
            return Ok(());
        };
        Err(unfit_for::<S>(schema, fault))
    }

    pub(super) fn judge(&mut self, claim: &Claim) -> Result<Judgement> {
        let (schema, name) = (&claim.schema, &claim.schema.name);
        Self::check_schema(schema)?;
        let place = Place::of(schema);
        let Some((place, mut existing, record)) = self.locate(&place)? else {
            check_may_create(schema)?;
            self.server.check_rights(schema, None)?;
            return Ok(Judgement {
                verdict: Verdict::Create,
                place,
                rival: None,
            });
        };
        if !existing.ordinary {
            return Err(not_ordinary(name));
        }
        self.server.check_rights(schema, Some(&existing))?;
        if let Some(refusal) = refusal_to_empty(schema, record.as_ref().map(|it| &it.shape))
            && self.has_rows(&place)?
        {
            return Err(refusal);
        }
        let owner = record.as_ref().map(|record| record.source.clone());
        let is_ours = owner.is_some() && owner.as_ref() == self.source.as_ref().map(|s| &s.id);
        if !claim.overwrite && !is_ours {
            if let Some(owner) = &owner {
                let url = self.url_of(owner)?;
                let url = url.as_deref().unwrap_or("a source that it has forgotten");
                return Err(occupied(name, Some(url)));
            }
            let needs_rowids = schema.without_rowid().is_some_and(|it| it.key.is_empty());
            check_users_rows(claim, needs_rowids, || self.has_rows(&place))?;
        }
        let mut refit = None;
        if let Some(old) = record.as_ref().filter(|_| is_ours) {
            let plain = schema.without_rowid().filter(|_| {
                !old.columns
                    .contains_key(&schema.columns[schema.key[0]].name)
            });
            let fed = plain.as_ref().unwrap_or(schema);
            let parts = old.shape.parts();
            let was_fed = |name: &str| {
                old.columns
                    .keys()
                    .any(|old| S::fold_column(old) == S::fold_column(name))
            };
            for column in fed.columns.iter().filter(|c| {
                !claim.overwrite
                    && !was_fed(&c.name)
                    && !parts.as_ref().is_some_and(|it| it.has_former(&c.name))
            }) {
                self.check_unused(&place, &existing, &column.name)?;
            }
            if !old.created {
                let columns =
                    (0..fed.columns.len()).map(|c| self.define(fed, c, None, Value::Null));
                let layout = Layout {
                    columns: columns.collect(),
                    key: fed.key.clone(),
                    nullable_key: true,
                    only_grows: false,
                    indexes: Vec::new(),
                };
                refit = Some(Box::new(Refit::of_users_table::<S>(
                    &mut existing,
                    old,
                    &layout,
                )));
            }
        }
        let verdict = match (
            record.filter(|record| record.created),
            existing.variant::<S>(schema),
        ) {
            (Some(record), _) => Verdict::Refit(existing, Box::new(record)),
            (None, _) if claim.overwrite && schema.hints.create == Create::Replace => {
                Verdict::Recreate
            }
            (None, Ok(variant)) => Verdict::Fill(existing, Box::new(variant), refit),
            (None, Err(_)) if claim.overwrite && schema.hints.create != Create::Never => {
                Verdict::Recreate
            }
            (None, Err(misfit)) => return Err(misfit),
        };
        let rival = owner.filter(|_| !is_ours);
        Ok(Judgement {
            verdict,
            place,
            rival,
        })
    }

    pub(super) fn has_rows(&mut self, place: &Place) -> Result<bool> {
        let any = format!("SELECT 1 FROM {} LIMIT 1", self.server.own_rows(place)?);
        Ok(!self.server.query(&any, &[])?.is_empty())
    }

    /// The table that a destination's rows go to. `None`: there is none, or it is not the source's.
    pub(super) fn look_up(&mut self, destination: &Arc<Destination>) -> Result<Option<Table>> {
        let (schema, mut destination) = (&destination.schema, Arc::clone(destination));
        let (place, existing, created) = match &destination.stage {
            Some(stage) => {
                let stage = self.stage_named(stage)?;
                let Some(mut existing) = self.server.describe(&stage.place)? else {
                    return Ok(None);
                };
                // The key may not be built yet.
                for &column in &stage.layout.key {
                    existing.columns[column].nullable = stage.layout.nullable_key;
                }
                if stage.has_spellings {
                    destination = spelling::extended(&destination);
                }
                (stage.place, existing, stage.created)
            }
            None => match self.locate(&Place::of(schema))? {
                Some((place, existing, Some(record))) if record.source == self.source_id() => {
                    existing.check_key::<S>(schema)?;
                    (place, existing, record.created)
                }
                _ => return Ok(None),
            },
        };
        existing
            .table_for::<S>(&destination, place, created)
            .map(Some)
    }

    /// Any table of the schema's name, to be read.
    pub(super) fn readable(&mut self, schema: &Schema) -> Result<Option<Table>> {
        let Some((place, existing, record)) = self.locate(&Place::of(schema))? else {
            return Ok(None);
        };
        let destination = Arc::new(Destination {
            id: usize::MAX,
            schema: schema.clone(),
            constrained: false,
            has_own_columns: false,
            stage: None,
        });
        let created = record.is_some_and(|record| record.created);
        existing
            .table_for::<S>(&destination, place, created)
            .map(Some)
    }
}

fn unfit_for<S: Server>(schema: &Schema, fault: String) -> Error {
    let message = format!(
        "{} cannot be a {} table: {fault}",
        cited(&schema.name),
        S::DIALECT.name
    );
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("rename it at the source, or leave it out with --tables")
}
