//! Stages: tables that a load fills out of readers' sight, and that are then published.

use std::sync::Arc;

use super::catalog::Record;
use super::copy::list;
use super::dialect::{Change, Definition, Layout, Listed, Place, Server};
use super::fit::{Judgement, Verdict, key_fault};
use super::refit::Refit;
use super::session::{Deferred, Session};
use super::spelling::{self, may_merge};
use crate::connect::random_name;
use crate::schema::form::Form;
use crate::target::Claim;
use crate::target::refusal::tables_changed;
use crate::{ErrorKind, Result, Schema, Shape, Value, cited};

pub(super) const MEND_KEYS: &str = "a key is too long, or two are equal in their column's type: \
    change them at the source, or leave the table out with --tables";

#[derive(Clone)]
pub(super) struct Stage {
    pub place: Place,
    pub layout: Layout,
    /// Whether its columns are tapline's choice, rather than those of a user's table.
    pub created: bool,
    /// Whether it will take the table's name. Otherwise its rows are copied into the table.
    is_new: bool,
    /// Whether it is keyed by a rowid that the table may do without.
    has_rowid: bool,
    /// Whether it has one more column, which tells how the source spells each key.
    pub has_spellings: bool,
    claim: Arc<Claim>,
}

impl Layout {
    /// Its columns that a variant of its schema has, with that one's key and indexes.
    fn for_variant(&self, schema: &Schema) -> Self {
        let is_kept = |column: &&Definition| schema.columns.iter().any(|c| c.name == column.name);
        Self {
            columns: self.columns.iter().filter(is_kept).cloned().collect(),
            key: schema.key.clone(),
            nullable_key: self.nullable_key,
            only_grows: self.only_grows,
            indexes: schema
                .indexes
                .iter()
                .map(|index| index.columns.clone())
                .collect(),
        }
    }
}

impl<S: Server> Session<S> {
    pub(super) fn stage_prefix(&self) -> String {
        format!("_tapline_stage_{}_", self.source_id())
    }

    pub(super) fn stage_named(&self, name: &str) -> Result<Stage> {
        self.memory()
            .stages
            .get(name)
            .cloned()
            .ok_or_else(tables_changed)
    }

    pub(super) fn stage(&mut self, claim: &Claim) -> Result<String> {
        let schema = &claim.schema;
        let (existing, old) = match self.judge(claim)?.verdict {
            Verdict::Create | Verdict::Recreate => (None, None),
            Verdict::Refit(existing, old) => (Some(existing), Some(old.columns)),
            Verdict::Fill(existing, ..) => (Some(existing), None),
        };
        let (created, fed) = (
            existing.is_none() || old.is_some(),
            self.fed_columns(schema),
        );
        let define = |index: usize| {
            let name = &schema.columns[index].name;
            let found = existing.as_ref().and_then(|table| table.column::<S>(name));
            // A column stays as wide as it has become, until the source gives it another type.
            let is_same = old
                .as_ref()
                .is_some_and(|old| old.get(name) == fed.get(name));
            let present = found.and_then(|found| found.form).filter(|_| is_same);
            let mut definition = self.define(schema, index, present, Value::Null);
            if let Some(found) = found.filter(|_| !created) {
                definition.type_name.clone_from(&found.type_name);
                definition.form = found.form.unwrap_or(Form::Postgres);
            }
            definition
        };
        let is_nullable = |&column: &usize| {
            let found = existing
                .as_ref()
                .and_then(|t| t.column::<S>(&schema.columns[column].name));
            found.is_some_and(|found| found.nullable && !created)
        };
        let has_rowid = schema.without_rowid().is_some();
        let has_had_null = self.memory().null_keys.contains(&schema.name);
        let layout = Layout {
            columns: (0..schema.columns.len()).map(define).collect(),
            key: schema.key.clone(),
            nullable_key: !has_rowid && (has_had_null || schema.key.iter().any(is_nullable)),
            only_grows: schema.hints.role.only_grows(),
            indexes: Vec::new(),
        };
        let has_spellings = spelling::is_needed(schema, &layout, created);
        let name = self.stage_prefix() + &random_name();
        let mut stage = Stage {
            place: Place {
                namespace: schema.namespace.clone(),
                name: name.clone(),
            },
            layout,
            created,
            is_new: existing.is_none(),
            has_rowid,
            has_spellings,
            claim: Arc::new(claim.clone()),
        };
        self.before_ddl()?;
        let mut layout = stage.layout.clone();
        (layout.columns).extend(has_spellings.then(|| spelling::definition(&self.server)));
        self.server.create(&stage.place, &layout)?;
        if stage.is_new {
            stage.layout = stage.layout.for_variant(schema);
        }
        self.memory().stages.insert(name.clone(), stage);
        Ok(name)
    }

    /// Gives a stage its key, by which changes find their rows.
    pub(super) fn key_stage(&mut self, name: &str) -> Result<()> {
        if self.keyed_stages.contains(name) {
            return Ok(());
        }
        let mut stage = self.stage_named(name)?;
        stage.layout.indexes.clear();
        self.before_ddl()?;
        self.index(&stage, &stage.layout)?;
        self.tables
            .retain(|_, (table, _)| table.place != stage.place);
        self.keyed_stages.insert(name.to_owned());
        Ok(())
    }

    fn index(&mut self, stage: &Stage, layout: &Layout) -> Result<()> {
        self.server
            .index(&stage.place, layout)
            .map_err(|error| match error.kind() {
                ErrorKind::RowRejected => error
                    .at(format!("in {}", cited(&stage.claim.schema.name)))
                    .with_next_step(MEND_KEYS),
                _ => error,
            })
    }

    /// Does beforehand what the table will need, so that publishing it holds nobody up.
    pub(super) fn index_stage(&mut self, name: &str) -> Result<()> {
        let mut stage = self.stage_named(name)?;
        if !stage.is_new {
            return self.refit_early(&stage);
        }
        if stage.has_rowid && !self.keyed_stages.contains(name) && !S::DIALECT.clustered {
            stage.layout.key.clear();
        }
        self.before_ddl()?;
        self.index(&stage, &stage.layout)
    }

    /// Alters columns in a commit of their own. The lock that this takes would otherwise
    /// keep readers out until all rows are copied.
    fn refit_early(&mut self, stage: &Stage) -> Result<()> {
        let Judgement {
            verdict,
            place,
            rival,
        } = self.judge(&stage.claim)?;
        let refit = match (verdict, rival) {
            (Verdict::Refit(existing, old), None) => {
                let schema = self.own_variant(&stage.claim.schema, stage)?;
                Refit::new::<S>(&existing, &old, &stage.layout.for_variant(&schema))
            }
            (Verdict::Fill(_, _, Some(refit)), None) => *refit,
            _ => return Ok(()),
        };
        match refit.spoils_rows() {
            true => Ok(()),
            false => self.refit(&place, &refit, None),
        }
    }

    pub(super) fn publish(&mut self, claim: &Claim, name: &str) -> Result<Shape> {
        let stage = self.stage_named(name)?;
        let Judgement {
            verdict,
            place,
            rival,
        } = self.judge(claim)?;
        let schema = match &verdict {
            Verdict::Fill(_, variant, _) => Schema::clone(variant),
            _ => self.own_variant(&claim.schema, &stage)?,
        };
        let layout = stage.layout.for_variant(&schema);
        let mut record = Record {
            place: Place::of(&schema),
            source: self.source_id(),
            request: claim.request.clone(),
            source_table: claim.source_table.clone(),
            current: true,
            standing: None,
            created: stage.created,
            shape: schema.shape(),
            columns: self.fed_columns(&schema),
            stage: String::new(),
            before_ddl: String::new(),
            mark: String::new(),
        };
        self.tables.clear();
        self.server.gather(&place)?;
        let keeps_own = match &verdict {
            Verdict::Refit(existing, old) => {
                self.can_keep_own(claim, &schema, &place, existing, Some(old))?
            }
            Verdict::Fill(..) if claim.adopts() => true,
            Verdict::Fill(existing, ..) => {
                self.can_keep_own(claim, &schema, &place, existing, None)?
            }
            Verdict::Create | Verdict::Recreate => false,
        };
        self.before_ddl()?;
        match (verdict, stage.is_new, stage.created) {
            (verdict @ (Verdict::Create | Verdict::Recreate), true, _) => {
                self.finish(&stage, &layout)?;
                record.mark = self.server.mark(&stage.place)?;
                if matches!(verdict, Verdict::Recreate) {
                    self.drop_table(&place)?;
                }
                if S::DIALECT.abilities.transactional_ddl {
                    self.server.rename(&stage.place, &place)?;
                } else {
                    record.stage = name.to_owned();
                    self.spent_stages.push((stage.place, record.place.clone()));
                }
            }
            (Verdict::Refit(existing, old), _, true) => {
                record.stage.clone_from(&old.stage);
                let new_rows = Some((&stage.place, &layout));
                self.refit(&place, &Refit::new::<S>(&existing, &old, &layout), new_rows)?;
                // Where DDL can follow the rows, a missing index is built on the new ones.
                let indexes_last = S::DIALECT.abilities.transactional_ddl;
                let mut first = layout.clone();
                first.indexes.retain(|_| !indexes_last);
                self.despite_old_rows(&place, new_rows, |server, place| {
                    server.index(place, &first)
                })?;
                record.mark = self.server.mark(&place)?;
                self.refill(&stage.place, &place, &layout, keeps_own)?;
                if indexes_last {
                    self.server.index(&place, &layout)?;
                }
            }
            (Verdict::Fill(_, _, refit), _, false) => {
                refit.map_or(Ok(()), |refit| self.refit(&place, &refit, None))?;
                record.mark = self.server.mark(&place)?;
                match claim.adopts() {
                    true => self.drop_table(&stage.place)?,
                    false => self.refill(&stage.place, &place, &layout, keeps_own)?,
                }
            }
            _ => return Err(tables_changed()),
        }
        if let Some(rival) = rival {
            self.defer(Deferred::Disturb(rival))?;
        }
        self.defer(Deferred::Record(Box::new(record)))?;
        Ok(schema.shape())
    }

    /// A table that tapline makes does without its rowid where its declared key can stand in.
    fn own_variant(&mut self, schema: &Schema, stage: &Stage) -> Result<Schema> {
        let has_fit_key = |plain: &Schema| !plain.key.is_empty() && key_fault::<S>(plain).is_none();
        let Some(plain) = schema.without_rowid().filter(has_fit_key) else {
            return Ok(schema.clone());
        };
        // The NULL that is remembered may be in a change that is still to be applied.
        if self.memory().null_keys.contains(&schema.name) {
            return Ok(schema.clone());
        }
        let layout = stage.layout.for_variant(&plain);
        let names = || layout.key.iter().map(|&c| &layout.columns[c].name);
        let nulls: Vec<_> = names().map(|name| S::quoted(name) + " IS NULL").collect();
        let mut faults = vec![format!("WHERE {}", nulls.join(" OR "))];
        let mut key = layout.key.iter();
        if key.any(|&c| may_merge(&plain.columns[c].kind, layout.columns[c].form)) {
            faults.push(format!(
                "GROUP BY {} HAVING count(*) > 1",
                list::<S>(names())
            ));
        }
        for fault in faults {
            let any = format!(
                "SELECT 1 FROM {} {fault} LIMIT 1",
                self.server.path(&stage.place)
            );
            if !self.server.query(&any, &[])?.is_empty() {
                return Ok(schema.clone());
            }
        }
        Ok(plain)
    }

    /// Gives a stage the layout of the table that it is to be.
    fn finish(&mut self, stage: &Stage, layout: &Layout) -> Result<()> {
        self.index(stage, layout)?;
        let names = stage
            .layout
            .columns
            .iter()
            .map(|column| column.name.clone())
            .chain(stage.has_spellings.then(|| spelling::COLUMN.to_owned()));
        let drop: Vec<_> = names
            .filter(|name| layout.columns.iter().all(|c| c.name != *name))
            .collect();
        match drop.is_empty() {
            true => Ok(()),
            false => self.server.alter(
                &stage.place,
                &Change {
                    drop,
                    ..Change::default()
                },
            ),
        }
    }

    pub(super) fn drop_table(&mut self, place: &Place) -> Result<()> {
        self.before_ddl()?;
        let sql = format!("DROP TABLE IF EXISTS {}", self.server.path(place));
        self.server.execute(&sql, &[]).map(drop)
    }

    pub(super) fn drop_stage(&mut self, name: &str) -> Result<()> {
        let stage = self.memory().stages.remove(name);
        stage.map_or(Ok(()), |stage| self.retire(&stage.place, &[]))
    }

    /// Gives a stage its table's name if it was published, and drops it otherwise.
    pub(super) fn retire(&mut self, stage: &Place, records: &[Record]) -> Result<()> {
        match records.iter().find(|record| record.stage == stage.name) {
            Some(record) => {
                self.before_ddl()?;
                self.server.rename(stage, &record.place)?;
                self.store(&Record {
                    stage: String::new(),
                    ..record.clone()
                })?;
            }
            None => self.drop_table(stage)?,
        }
        self.commit_plainly()
    }

    /// Deals with the stages that earlier sessions have left, and tells whether there were any.
    pub(super) fn clear_stages(&mut self, tables: &[Listed]) -> Result<bool> {
        self.memory().stages.clear();
        let (prefix, mut stages) = (self.stage_prefix(), Vec::from_iter(tables));
        stages.retain(|table| table.place.name.starts_with(&prefix));
        if stages.is_empty() {
            return Ok(false);
        }
        let records = self.own_records()?;
        let retire = |stage: &Listed| self.retire(&stage.place, &records);
        stages.into_iter().try_for_each(retire).map(|()| true)
    }
}
