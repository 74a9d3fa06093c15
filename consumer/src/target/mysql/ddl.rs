//! Makes and alters tables. Each statement commits by itself, whole or not at all.

use super::describe::{FoundIndex, MARK_PREFIX, mark_in};
use super::types::{CHARACTER_BYTES, MAX_KEY_BYTES};
use super::values::{literal, parameter, text_literal};
use super::write::Writer;
use super::{MySql, TABLE_OPTIONS, listed, quoted};
use crate::connect::random_name;
use crate::schema::form::{Form, Limit};
use crate::target::server::dialect::{Change, Definition, Layout, Server, Table};
use crate::{Error, ErrorKind, Result, Value, cited};

const PRIMARY: &str = "PRIMARY";
/// A key that may hold NULL.
const UNIQUE_KEY: &str = "_tapline_key";
const INDEX_PREFIX: &str = "_tapline_index_";
/// Finds the rows of a table without a key.
const ROW_INDEX: &str = "_tapline_rows";
/// A table of fewer rows is scanned as fast as it is searched.
const ROWS_WORTH_AN_INDEX: usize = 256;
/// MySQL's limits. MariaDB's are no lower.
const MAX_INDEXES: usize = 64;
const MAX_INDEX_COLUMNS: usize = 16;
/// An index holds at most so many characters or bytes of a long value.
const MAX_PREFIX: u32 = 255;

impl MySql {
    /// InnoDB keeps rows in the order of their key, so to add that later would copy them all.
    pub(super) fn create_table(&mut self, table: &str, layout: &Layout) -> Result<()> {
        let columns = layout.columns.iter().enumerate().map(|(index, column)| {
            let in_primary_key = layout.key.contains(&index) && !layout.nullable_key;
            format!(
                "{}{}",
                definition(column),
                if in_primary_key { "" } else { " NULL" }
            )
        });
        self.session.run(&format!(
            "CREATE TABLE {} ({}) {TABLE_OPTIONS} COLLATE = {} COMMENT = '{MARK_PREFIX}{}'",
            quoted(table),
            listed(columns.chain(key(layout))),
            self.session.exact_collation(),
            random_name()
        ))
    }

    /// Nothing else of a table outlasts a rebuild or a dump, and is new in a table of the same name.
    pub(super) fn mark_table(&mut self, table: &str) -> Result<String> {
        let (_, comment) = self.comment(table)?.unwrap_or_default();
        if !mark_in(&comment).is_empty() {
            return Ok(mark_in(&comment).to_owned());
        }
        let mark = random_name();
        let comment = text_literal(format!("{comment} {MARK_PREFIX}{mark}").trim_start());
        self.alter_table(table, vec![format!("COMMENT = {comment}")])?;
        Ok(mark)
    }

    pub(super) fn build_indexes(&mut self, table: &str, layout: &Layout) -> Result<()> {
        let names = |columns: &[usize]| -> Vec<_> {
            columns
                .iter()
                .map(|&column| layout.columns[column].name.clone())
                .collect()
        };
        let (found, mut steps) = (self.indexes(table)?, Vec::new());
        let wanted = (
            if layout.nullable_key {
                UNIQUE_KEY
            } else {
                PRIMARY
            },
            names(&layout.key),
        );
        let held = found.iter().find(|index| is_key(index));
        if held.is_none_or(|held| (&*held.name, &held.columns) != (wanted.0, &wanted.1)) {
            if let Some(held) = held {
                let stays = if layout.nullable_key {
                    &[][..]
                } else {
                    &wanted.1
                };
                steps = self.dropping_key(table, held, |name| !stays.contains(name))?;
            }
            steps.extend(key(layout).map(|key| format!("ADD {key}")));
        }

        let mut built: Vec<_> = found.iter().map(|index| index.columns.clone()).collect();
        built.push(wanted.1);
        for columns in &layout.indexes {
            let columns = &columns[..columns.len().min(MAX_INDEX_COLUMNS)];
            if built.len() <= MAX_INDEXES && !built.contains(&names(columns)) {
                built.push(names(columns));
                let columns = columns.iter().map(|&column| &layout.columns[column]);
                let parts: Vec<_> = columns
                    .map(|column| (&*column.name, Some(column.form)))
                    .collect();
                steps.push(add_index(
                    &format!("{INDEX_PREFIX}{}", random_name()),
                    &parts,
                ));
            }
        }
        self.alter_table(table, steps)
    }

    /// Called before rows are looked for in a table of tapline's that has no key. Most such tables
    /// are only appended to, so they get no index until now. `true`: it has got one.
    pub(super) fn index_if_due(&mut self, table: &Table, writer: &mut Writer) -> Result<bool> {
        if !writer.may_lack_index {
            return Ok(false);
        }
        let name = &table.place.name;
        self.send_deferred()?;
        let many = format!(
            "SELECT 1 FROM {} LIMIT 1 OFFSET {ROWS_WORTH_AN_INDEX}",
            quoted(name)
        );
        if self.session.query(&many, Vec::new())?.is_empty() {
            return Ok(false);
        }
        writer.may_lack_index = false;
        let indexes = self.indexes(name)?;
        if indexes.len() >= MAX_INDEXES || indexes.iter().any(|index| index.name == ROW_INDEX) {
            return Ok(false);
        }
        // DDL would commit half of the transaction.
        self.rollback();
        let columns = table.columns.iter().take(MAX_INDEX_COLUMNS);
        let parts: Vec<_> = columns.map(|column| (&*column.name, column.form)).collect();
        self.alter_table(name, vec![add_index(ROW_INDEX, &parts)])?;
        Ok(true)
    }

    pub(super) fn change_columns(&mut self, table: &str, change: &Change<'_>) -> Result<()> {
        let Change {
            drop,
            rename,
            retype,
            add,
            assign,
        } = change;
        let leaving: Vec<_> = drop
            .iter()
            .chain(rename.iter().map(|(from, _)| from))
            .collect();
        if !leaving.is_empty()
            && let Some((view, column)) = self.view_of(table, &leaving)?
        {
            // The server would let this pass, and leave the view broken.
            let message = format!(
                "the view {} reads the column {} of {}, which the source no longer has",
                cited(&view),
                cited(column),
                cited(table)
            );
            return Err(Error::new(ErrorKind::Mismatch, message).with_next_step(
                "drop the view or leave that column out of it, then run this again",
            ));
        }
        // This may be done again after a crash, and so comes first.
        for (column, value) in assign {
            let sql = format!("UPDATE {} SET {} = ?", quoted(table), quoted(&column.name));
            self.session.execute(&sql, vec![parameter(*value)])?;
        }

        let mut steps = self.reindexing(table, change)?;
        steps.extend(
            drop.iter()
                .map(|name| format!("DROP COLUMN {}", quoted(name))),
        );
        let renamed = |(from, to): &(String, String)| {
            format!("RENAME COLUMN {} TO {}", quoted(from), quoted(to))
        };
        steps.extend(rename.iter().map(renamed));
        steps.extend(
            retype
                .iter()
                .map(|(_, column)| format!("MODIFY {}", definition(column))),
        );
        let mut without_defaults = Vec::new();
        for (column, value) in add {
            let mut step = format!("ADD {} NULL", definition(column));
            if !matches!(value, Value::Null | Value::Unchanged) {
                step += &format!(" DEFAULT {}", literal(*value));
                without_defaults.push(format!("MODIFY {} NULL", definition(column)));
            }
            steps.push(step);
        }
        self.alter_table(table, steps)?;
        // In the same statement, the old rows would not get it. One that stays does no harm.
        self.alter_table(table, without_defaults)
    }

    /// The steps that drop a key, and let those of its columns take NULL again that are `freed`.
    fn dropping_key(
        &mut self,
        table: &str,
        key: &FoundIndex,
        freed: impl Fn(&String) -> bool,
    ) -> Result<Vec<String>> {
        let columns = self.columns(table)?.into_iter().map(|found| found.column);
        let columns =
            columns.filter(|column| key.columns.contains(&column.name) && freed(&column.name));
        let steps = columns
            .map(|column| format!("MODIFY {} {} NULL", quoted(&column.name), column.type_name));
        Ok(steps
            .chain([format!("DROP INDEX {}", quoted(&key.name))])
            .collect())
    }

    /// The steps for the indexes that are in a change's way. A long value can be indexed only by
    /// its beginning, and a key that loses a column is no key any more.
    fn reindexing(&mut self, table: &str, change: &Change<'_>) -> Result<Vec<String>> {
        if change.retype.is_empty() && change.drop.is_empty() {
            return Ok(Vec::new());
        }
        let retyped = |name: &String| change.retype.iter().find(|(_, new)| new.name == *name);
        let (columns, mut steps) = (self.columns(table)?, Vec::new());
        let is_long = |form| {
            matches!(
                form,
                Form::Text {
                    limit: Limit::None,
                    ..
                } | Form::Bytes { limit: Limit::None }
            )
        };
        let leaves_key = |name: &String| {
            change.drop.contains(name) || retyped(name).is_some_and(|(_, new)| is_long(new.form))
        };
        for index in self.indexes(table)? {
            if is_key(&index) && index.columns.iter().any(leaves_key) {
                let is_untouched =
                    |name: &String| !change.drop.contains(name) && retyped(name).is_none();
                steps.extend(self.dropping_key(table, &index, is_untouched)?);
            }
            let is_users = !is_key(&index) && !index.name.starts_with("_tapline");
            let lost = index.columns.iter().find(|name| change.drop.contains(name));
            if let Some(lost) = lost.filter(|_| is_users) {
                // Without one of its columns, a unique index would refuse rows that the source has.
                let goes = index.unique || index.columns.iter().all(|it| change.drop.contains(it));
                steps.extend(
                    index
                        .unique
                        .then(|| format!("DROP INDEX {}", quoted(&index.name))),
                );
                let fate = if goes { "goes with" } else { "loses" };
                log::warn!(
                    "your index {} on {} {fate} the column {}, which the source has dropped",
                    cited(&index.name),
                    cited(table),
                    cited(lost)
                );
            }
            let grows = |name| {
                let form = retyped(name).map(|(_, new)| new.form);
                matches!(form, Some(Form::Text { .. } | Form::Bytes { .. }))
            };
            if index.unique || !index.plain || !index.columns.iter().any(grows) {
                continue;
            }
            let kept = index
                .columns
                .iter()
                .filter(|name| !change.drop.contains(name));
            let parts = kept.map(|name| {
                let now = columns.iter().find(|found| found.column.name == *name);
                let form = retyped(name)
                    .map(|(_, new)| new.form)
                    .or(now.and_then(|c| c.column.form));
                let renamed = change.rename.iter().find(|(from, _)| from == name);
                (renamed.map_or(name, |(_, to)| to).as_str(), form)
            });
            steps.push(format!("DROP INDEX {}", quoted(&index.name)));
            steps.push(add_index(&index.name, &parts.collect::<Vec<_>>()));
        }
        Ok(steps)
    }

    fn alter_table(&mut self, table: &str, steps: Vec<String>) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let sql = format!("ALTER TABLE {} {}", quoted(table), listed(steps));
        (self.session.run(&sql))
            .map_err(|error| error.at(format_args!("on altering {}", cited(table))))
    }
}

fn is_key(index: &FoundIndex) -> bool {
    matches!(&*index.name, PRIMARY | UNIQUE_KEY)
}

fn definition(column: &Definition) -> String {
    format!("{} {}", quoted(&column.name), column.type_name)
}

fn key(layout: &Layout) -> Option<String> {
    let names = listed(
        layout
            .key
            .iter()
            .map(|&column| quoted(&layout.columns[column].name)),
    );
    (!layout.key.is_empty()).then(|| match layout.nullable_key {
        true => format!("UNIQUE {UNIQUE_KEY} ({names})"),
        false => format!("PRIMARY KEY ({names})"),
    })
}

fn add_index(name: &str, columns: &[(&str, Option<Form>)]) -> String {
    let share = MAX_PREFIX.min(MAX_KEY_BYTES / CHARACTER_BYTES / columns.len() as u32);
    let parts = columns.iter().map(|&(name, form)| match form {
        Some(Form::Text { limit, .. } | Form::Bytes { limit }) => match limit {
            Limit::Characters(length) | Limit::Bytes(length) if length <= share => quoted(name),
            _ => format!("{}({share})", quoted(name)),
        },
        _ => quoted(name),
    });
    format!("ADD INDEX {} ({})", quoted(name), listed(parts))
}
