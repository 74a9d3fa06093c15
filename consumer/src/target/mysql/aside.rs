//! Unique values that are briefly held twice, as when two rows swap theirs.
//!
//! The source may check that at its commit, but InnoDB checks at each row. So a row that collides
//! is set aside in a temporary table, takes its changes there, and returns just before the commit.

use super::batch::Batch;
use super::statements::{Statement, Statements, Way, is_constrained};
use super::write::{Change, Writer, must_exist};
use super::{MySql, listed, quoted};
use crate::connect::mysql::{code, explain};
use crate::target::refusal::no_such_row;
use crate::target::server::copy::{Copy, list};
use crate::target::server::dialect::Table;
use crate::{Action, Result};

const DUPLICATE: u16 = 1062;

/// The rows that one table has set aside in this transaction.
pub(super) struct Aside {
    /// The destination that `statements` are for.
    destination: usize,
    statements: Statements,
    way_back: Copy,
}

impl MySql {
    pub(super) fn has_set_aside(&self, table: &Table) -> bool {
        self.aside_of(table).is_some()
    }

    /// The temporary table, if the table has one.
    pub(super) fn aside_path(&self, table: &Table) -> Option<String> {
        Some(self.asides[self.aside_of(table)?].way_back.from.clone())
    }

    fn aside_of(&self, table: &Table) -> Option<usize> {
        (self.asides.iter()).position(|aside| aside.way_back.table == table.place.name)
    }

    /// Applies a batch whole if it can, and else its changes one by one.
    pub(super) fn write_constrained<'a>(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        action: Action,
        batch: Batch,
        mut changes: impl Iterator<Item = Change<'a>>,
    ) -> Result<()> {
        if batch.rows.len() > 1 && !self.has_set_aside(table) {
            self.send_deferred()?;
            self.session.run("SAVEPOINT batch")?;
            match batch.attempt(&mut self.session)? {
                Err(failure) if code(&failure) == DUPLICATE => {
                    self.session.run("ROLLBACK TO batch")?
                }
                reply => return reply.map_err(explain),
            }
        }
        changes.try_for_each(|change| self.write_one(table, writer, action, change))
    }

    pub(super) fn write_one(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        action: Action,
        change: Change<'_>,
    ) -> Result<()> {
        self.send_deferred()?;
        let found = match action {
            Action::Upsert => {
                match self.change_one(table, writer, Action::UpdateIfPresent, change)? {
                    0 => self.change_one(table, writer, Action::Insert, change)?,
                    found => found,
                }
            }
            _ => self.change_one(table, writer, action, change)?,
        };
        match found == 0 && must_exist(action) {
            true => Err(no_such_row()),
            false => Ok(()),
        }
    }

    /// Changes a row wherever it is, and tells how many it found.
    fn change_one(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        action: Action,
        change: Change<'_>,
    ) -> Result<u64> {
        let mut way = Way::Insert;
        change.choose(action, &mut way);
        if way != Way::Insert && self.has_set_aside(table) {
            let found = self.change_aside(table, writer, &way, change)?;
            if found > 0 && matches!(way, Way::Update { .. } | Way::Delete) {
                return Ok(found);
            }
        }
        let statement = writer.statements.get(table, &way);
        let (values, _) = writer.binder.bind(table, &statement, change)?;
        let failure = match self.session.try_execute(&statement.one, values)? {
            Err(failure) if code(&failure) == DUPLICATE && is_constrained(table) => failure,
            reply => return reply.map_err(explain),
        };

        let identity = writer.statements.identity(table);
        let find = Statement {
            one: identity.sql,
            many: None,
            origins: identity.origins,
            bulk: false,
        };
        let (key, _) = writer.binder.bind(table, &find, change)?;
        let row = format!("FROM {} WHERE {}", writer.statements.path, find.one);
        let is_new = way == Way::Insert;
        let has_key = !table.destination.schema.key.is_empty();
        if is_new
            && has_key
            && !self
                .session
                .query(&format!("SELECT 1 {row}"), key.clone())?
                .is_empty()
        {
            return Err(explain(failure));
        }
        let aside = self.make_aside(table)?;
        if !is_new {
            let Copy { from, columns, .. } = &self.asides[aside].way_back;
            let columns = list::<Self>(columns);
            let copy = format!("INSERT INTO {from} ({columns}) SELECT {columns} {row}");
            self.session.execute(&copy, key.clone())?;
            self.session.execute(&format!("DELETE {row}"), key)?;
        }
        self.change_aside(table, writer, &way, change)
    }

    fn change_aside(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        way: &Way,
        change: Change<'_>,
    ) -> Result<u64> {
        let aside = self.make_aside(table)?;
        let aside = &mut self.asides[aside];
        if std::mem::replace(&mut aside.destination, table.destination.id) != table.destination.id {
            let (path, collation) = (
                aside.statements.path.clone(),
                self.session.exact_collation(),
            );
            aside.statements = Statements::new(table, path, collation, false);
        }
        let statement = aside.statements.get(table, way);
        let (values, _) = writer.binder.bind(table, &statement, change)?;
        self.session.execute(&statement.one, values)
    }

    fn make_aside(&mut self, table: &Table) -> Result<usize> {
        if let Some(aside) = self.aside_of(table) {
            return Ok(aside);
        }
        let (name, schema) = (&table.place.name, &table.destination.schema);
        let mut columns = self.columns(name)?;
        columns.retain(|found| !found.column.generated);
        let is_fed = |name: &str| table.columns.iter().any(|column| column.name == name);
        // Its copy does not count. So a new row has NULL there, and gets its number on the way back.
        let counter = columns
            .iter()
            .find(|found| found.counts && !is_fed(&found.column.name));
        let counter = counter.map(|found| {
            format!(
                "{} {} NULL",
                quoted(&found.column.name),
                found.column.type_name
            )
        });
        let key: Vec<_> = schema
            .key
            .iter()
            .map(|&c| table.columns[c].name.clone())
            .collect();
        let index = (!key.is_empty()).then(|| format!("INDEX ({})", list::<Self>(&key)));
        let definitions = match listed(counter.into_iter().chain(index)) {
            none if none.is_empty() => none,
            some => format!("({some})"),
        };
        let way_back = Copy {
            table: name.clone(),
            to: quoted(name),
            from: format!("_tapline_aside_{}", self.asides.len()),
            columns: columns.into_iter().map(|found| found.column.name).collect(),
            key,
        };
        let Copy {
            to, from, columns, ..
        } = &way_back;
        self.session.run(&format!(
            "CREATE TEMPORARY TABLE {from} {definitions} ENGINE = InnoDB SELECT {} FROM {to} LIMIT 0",
            list::<Self>(columns)
        ))?;
        self.asides.push(Aside {
            destination: table.destination.id,
            statements: Statements::new(table, from.clone(), self.session.exact_collation(), false),
            way_back,
        });
        Ok(self.asides.len() - 1)
    }

    /// Returns all rows to their tables. A value that is still held twice is then a fault.
    pub(super) fn bring_back(&mut self) -> Result<()> {
        let asides = std::mem::take(&mut self.asides);
        let outcome = asides.iter().try_for_each(|aside| aside.way_back.run(self));
        self.asides = asides;
        outcome.and_then(|()| self.drop_asides())
    }

    pub(super) fn drop_asides(&mut self) -> Result<()> {
        for aside in std::mem::take(&mut self.asides) {
            self.session
                .run(&format!("DROP TEMPORARY TABLE {}", aside.statements.path))?;
        }
        Ok(())
    }
}
