//! Replaces the rows of a table that keeps its identity, and the values in its user's own columns.

use super::catalog::Record;
use super::copy::Copy;
use super::dialect::{Existing, ExistingColumn, Layout, Place, Server};
use super::session::{Deferred, Session};
use crate::connect::random_name;
use crate::target::Claim;
use crate::target::refusal::tables_changed;
use crate::{Error, ErrorKind, Result, Schema, cited};

impl<S: Server> Session<S> {
    /// Not TRUNCATE, which would block readers, or show them an empty table.
    pub(super) fn emptying(&mut self, place: &Place) -> Result<String> {
        Ok(format!("DELETE FROM {}", self.server.own_rows(place)?))
    }

    /// Whether the old rows can be told by the new key, so that the user's columns keep their values.
    /// If not, it refuses to reset values of theirs unless the claim allows it.
    pub(super) fn can_keep_own(
        &mut self,
        claim: &Claim,
        schema: &Schema,
        place: &Place,
        existing: &Existing,
        old: Option<&Record>,
    ) -> Result<bool> {
        let key = schema.key.iter().map(|&c| &schema.columns[c].name);
        // A rebuild at the source renumbers its rowids.
        if !schema.key.is_empty()
            && schema.without_rowid().is_none()
            && existing.is_unique_on::<S>(key)
        {
            return Ok(true);
        }
        let fed = schema.columns.iter().map(|column| &column.name);
        let fed = fed.chain(old.into_iter().flat_map(|old| old.columns.keys()));
        let fed: Vec<_> = fed.map(|name| S::fold_column(name)).collect();
        for column in existing.columns.iter().filter(|_| !claim.overwrite) {
            if !fed.contains(&S::fold_column(&column.name)) && self.holds_values(place, column)? {
                let message = format!(
                    "reloading {} would reset your column {}, since no key tells which new row is which old one",
                    cited(&schema.name),
                    cited(&column.name)
                );
                return Err(Error::new(ErrorKind::Occupied, message)
                    .with_next_step("save that column's values, then pass --replace"));
            }
        }
        Ok(false)
    }

    /// Whether a column holds anything but NULL or its default.
    fn holds_values(&mut self, place: &Place, column: &ExistingColumn) -> Result<bool> {
        let (rows, name) = (self.server.own_rows(place)?, S::quoted(&column.name));
        let (hash, end) = S::DIALECT.digest;
        let values = format!(
            "SELECT DISTINCT {hash}CONCAT({name}, ''){end} FROM {rows} WHERE {name} IS NOT NULL LIMIT 2"
        );
        Ok(!column.generated
            && self.server.query(&values, &[])?.len() > usize::from(column.has_default))
    }

    /// Gives a table a stage's rows, and drops the stage.
    pub(super) fn refill(
        &mut self,
        stage: &Place,
        place: &Place,
        layout: &Layout,
        keeps_own: bool,
    ) -> Result<()> {
        let existing = self.server.describe(place)?.ok_or_else(tables_changed)?;
        let is_fed = |name: &String| {
            layout
                .columns
                .iter()
                .any(|c| S::fold_column(&c.name) == S::fold_column(name))
        };
        let written = existing.columns.iter().filter(|column| !column.generated);
        let (fed, own): (Vec<_>, Vec<_>) =
            written.map(|column| column.name.clone()).partition(is_fed);
        let key: Vec<_> = layout
            .key
            .iter()
            .map(|&c| layout.columns[c].name.clone())
            .collect();
        let (from, to, rows) = (
            self.server.path(stage),
            self.server.path(place),
            self.server.own_rows(place)?,
        );
        let copy = |from, columns| {
            Deferred::Copy(Copy {
                table: place.full_name(),
                to: to.clone(),
                from,
                columns,
                key: key.clone(),
            })
        };
        let mut stages = vec![stage.clone()];
        let mut work = vec![Deferred::Statement(self.emptying(place)?)];
        if own.is_empty() || !keeps_own {
            work.push(copy(from, fed));
        } else {
            // The rows that stay are put together beforehand. The others get the defaults.
            let of =
                |table: &'static str| move |name: &String| format!("{table}.{}", S::quoted(name));
            let same: Vec<_> = key
                .iter()
                .map(|name| format!("{} = {}", of("t")(name), of("s")(name)))
                .collect();
            let columns: Vec<_> = fed
                .iter()
                .map(of("s"))
                .chain(own.iter().map(of("t")))
                .collect();
            let (same, columns) = (same.join(" AND "), columns.join(", "));
            let kept = Place {
                name: self.stage_prefix() + &random_name(),
                ..stage.clone()
            };
            let (path, options) = (self.server.path(&kept), S::DIALECT.table_options);
            self.before_ddl()?;
            let create = format!(
                "CREATE TABLE {path} {options} AS SELECT {columns} FROM {from} s JOIN {rows} t ON {same}"
            );
            self.server.execute(&create, &[])?;
            work.push(copy(path, [fed.clone(), own].concat()));
            work.push(copy(
                format!("{from} s WHERE NOT EXISTS (SELECT 1 FROM {rows} t WHERE {same})"),
                fed,
            ));
            stages.push(kept);
        }
        work.into_iter().try_for_each(|work| self.defer(work))?;
        if S::DIALECT.abilities.transactional_ddl {
            self.server.check_unique(place, &key)?;
            return stages.iter().try_for_each(|stage| self.drop_table(stage));
        }
        self.spent_stages
            .extend(stages.into_iter().map(|stage| (stage, place.clone())));
        Ok(())
    }

    /// Refuses to feed a column that was the user's, if it holds anything but its default.
    pub(super) fn check_unused(
        &mut self,
        place: &Place,
        existing: &Existing,
        name: &str,
    ) -> Result<()> {
        match existing.column::<S>(name) {
            Some(column) if self.holds_values(place, column)? => {}
            _ => return Ok(()),
        }
        let message = format!(
            "the source now has a column {}, and in the target's table {} that holds values of yours",
            cited(name),
            cited(&place.full_name())
        );
        Err(Error::new(ErrorKind::Occupied, message)
            .with_next_step("rename your column, or pass --replace to overwrite it"))
    }
}
