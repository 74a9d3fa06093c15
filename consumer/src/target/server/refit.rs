//! Gives a table the columns and key of the rows that it is reloaded with.

use super::catalog::Record;
use super::copy::list;
use super::dialect::{Change, Definition, Existing, ExistingColumn, Layout, Place, Server};
use super::session::Session;
use crate::connect::random_name;
use crate::schema::form::{Form, Limit};
use crate::{Error, ErrorKind, Result, Value};

/// A stage whose rows readers may see ahead of time, rather than none, and their table's layout.
pub(super) type NewRows<'a> = (&'a Place, &'a Layout);

pub(super) struct Refit {
    old: Record,
    change: Change<'static>,
    /// Whether the old rows could not be kept through it.
    empties: bool,
}

impl Refit {
    pub fn new<S: Server>(existing: &Existing, old: &Record, layout: &Layout) -> Self {
        let mut change = Change::default();
        for wanted in &layout.columns {
            match existing.column::<S>(&wanted.name) {
                None => change.add.push((wanted.clone(), Value::Null)),
                Some(found) if found.form == Some(wanted.form) => {}
                Some(found) if found.type_name == wanted.type_name => {}
                Some(found) => {
                    let casts = |&from: &Form| always_casts(from, wanted.form);
                    change
                        .retype
                        .push((found.form.filter(casts), wanted.clone()));
                }
            }
        }
        let wanted: Vec<_> = layout
            .columns
            .iter()
            .map(|c| S::fold_column(&c.name))
            .collect();
        let is_gone = |name: &&String| {
            !wanted.contains(&S::fold_column(name)) && existing.column::<S>(name).is_some()
        };
        change.drop = old.columns.keys().filter(is_gone).cloned().collect();

        let mut key = layout.key.iter().map(|&c| &layout.columns[c].name);
        let is_nullable = |name: &String| existing.column::<S>(name).is_some_and(|c| c.nullable);
        let has_key = layout.key.is_empty()
            || existing.is_unique_on::<S>(key.clone())
                && (layout.nullable_key || !key.any(is_nullable));
        // Any other column can do without its values until the rows are replaced.
        let must_go = |(from, wanted): &(Option<Form>, Definition)| {
            let is_in_key = layout
                .key
                .iter()
                .any(|&c| layout.columns[c].name == wanted.name);
            from.is_none() && is_in_key
        };
        let empties = !has_key || change.retype.iter().any(must_go);
        Self {
            old: old.clone(),
            change,
            empties,
        }
    }

    /// Only adds and drops the source's columns, and tells what the table will then be like.
    pub fn of_users_table<S: Server>(
        existing: &mut Existing,
        old: &Record,
        layout: &Layout,
    ) -> Self {
        let Self {
            old, mut change, ..
        } = Self::new::<S>(existing, old, layout);
        change.retype.clear();
        existing
            .columns
            .retain(|column| !change.drop.contains(&column.name));
        existing
            .columns
            .extend(change.add.iter().map(|(column, _)| ExistingColumn {
                name: column.name.clone(),
                type_name: column.type_name.clone(),
                form: Some(column.form),
                generated: false,
                nullable: true,
                has_default: false,
            }));
        Self {
            old,
            change,
            empties: false,
        }
    }

    /// Whether readers must not see the old rows after it.
    pub fn spoils_rows(&self) -> bool {
        self.empties || self.change.retype.iter().any(|(from, _)| from.is_none())
    }
}

/// Whether the server's cast takes every value, if not always with the source's spelling.
fn always_casts(from: Form, to: Form) -> bool {
    let is_unlimited = matches!(
        to,
        Form::Text {
            limit: Limit::None,
            ..
        } | Form::Bytes { limit: Limit::None }
    );
    let is_number = |form| matches!(form, Form::Boolean | Form::Integer { .. });
    is_unlimited && !matches!(from, Form::Bytes { .. })
        || is_number(from) && to == Form::Decimal(None)
}

impl<S: Server> Session<S> {
    /// Alters the columns. The key is left to [`Server::index`].
    pub(super) fn refit(
        &mut self,
        place: &Place,
        refit: &Refit,
        new_rows: Option<NewRows<'_>>,
    ) -> Result<()> {
        let Refit {
            old,
            change,
            empties,
        } = refit;
        if change.is_empty() && !empties {
            return Ok(());
        }
        // Until its rows are replaced, it holds neither the old state nor the new.
        let mut record = Record {
            current: false,
            ..old.clone()
        };
        let added = change
            .add
            .iter()
            .map(|(column, _)| (column.name.clone(), column.type_name.clone()));
        record.columns.extend(added);
        self.store(&record)?;
        if *empties && S::DIALECT.abilities.transactional_ddl {
            let emptying = self.emptying(place)?;
            self.server.execute(&emptying, &[])?;
        }
        self.before_ddl()?;
        match change.is_empty() {
            true => Ok(()),
            false => {
                self.despite_old_rows(place, new_rows, |server, place| server.alter(place, change))
            }
        }
    }

    /// Runs DDL on a table whose rows are about to be replaced. Where DDL commits, so would their
    /// removal. Readers keep them, unless the server cannot convert or index them.
    pub(super) fn despite_old_rows(
        &mut self,
        place: &Place,
        new_rows: Option<NewRows<'_>>,
        ddl: impl Fn(&mut S, &Place) -> Result<()>,
    ) -> Result<()> {
        let is_of_rows = |error: &Error| {
            error.kind() == ErrorKind::RowRejected && !S::DIALECT.abilities.transactional_ddl
        };
        match ddl(&mut self.server, place) {
            Err(error) if is_of_rows(&error) => {}
            done => return done,
        }
        let [twin, free] = [(); 2].map(|()| Place {
            name: self.stage_prefix() + &random_name(),
            ..place.clone()
        });
        if let Some((stage, layout)) = new_rows
            && self.server.make_like(&twin, place)?
        {
            let columns = list::<S>(layout.columns.iter().map(|column| &column.name));
            let (to, from) = (self.server.path(&twin), self.server.path(stage));
            let fill = format!("INSERT INTO {to} ({columns}) SELECT {columns} FROM {from}");
            let exchanged = ddl(&mut self.server, &twin)
                .and_then(|()| self.server.index(&twin, layout))
                .and_then(|()| self.server.execute(&fill, &[]))
                .and_then(|_| self.server.exchange([place, &twin, &free]));
            return exchanged.and(self.drop_table(&twin));
        }
        let emptying = self.emptying(place)?;
        self.server.execute(&emptying, &[])?;
        ddl(&mut self.server, place)
    }
}
