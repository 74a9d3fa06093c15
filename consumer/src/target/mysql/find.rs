//! Reads the rows that a set's changes name.

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::statements::Statement;
use super::values::{received, text_of};
use super::write::{Change, Writer};
use super::{MySql, listed, quoted};
use crate::Result;
use crate::connect::mysql::{Reply, explain};
use crate::target::server::dialect::Table;
use crate::target::{FoundVisitor, Set};

/// A statement looks for this many rows, or for one.
const ROWS_AT_ONCE: usize = 32;

impl MySql {
    pub(super) fn find_rows(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
        visit: &mut FoundVisitor<'_>,
    ) -> Result<()> {
        self.send_deferred()?;
        // MySQL lets a statement name a temporary table only once.
        if let Some(aside) = self.aside_path(table) {
            self.find_in(&aside, 1, table, writer, set, visit)?;
        }
        let path = writer.statements.path.clone();
        self.find_in(&path, ROWS_AT_ONCE, table, writer, set, visit)
    }

    fn find_in(
        &mut self,
        path: &str,
        at_once: usize,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
        visit: &mut FoundVisitor<'_>,
    ) -> Result<()> {
        let identity = writer.statements.identity(table);
        let names = listed(table.columns.iter().map(|column| quoted(&column.name)));
        let select = |place| {
            format!(
                "(SELECT {place}, {names} FROM {path} WHERE {})",
                identity.sql
            )
        };
        let many = Vec::from_iter((0..at_once).map(select)).join(" UNION ALL ");
        let find = Statement {
            one: select(0),
            many: None,
            origins: identity.origins,
            bulk: false,
        };
        let (changes, mut first) = (set.changes, 0);
        let mut scratches = vec![String::new(); table.forms.len()];
        while first < set.entries.len() {
            let is_full =
                set.entries.len() - first >= at_once && !table.destination.schema.key.is_empty();
            let (sql, count) = if is_full {
                (&many, at_once)
            } else {
                (&find.one, 1)
            };
            let mut keys = Vec::new();
            for entry in &set.entries[first..][..count] {
                let (old, new) = (entry.old, entry.row);
                keys.extend(
                    writer
                        .binder
                        .bind(table, &find, Change { changes, old, new })?
                        .0,
                );
            }
            let rows: Reply<Vec<Row>> = self.session.attempt(async |line, prepared| {
                let statement = prepared.get(line, sql).await?;
                line.exec(statement, keys).await
            })?;
            for row in rows.map_err(explain)?.into_iter().map(Row::unwrap) {
                let place: usize = text_of(&row[0]).parse().expect("it was selected above");
                let columns = row[1..].iter().zip(&table.forms).zip(&mut scratches);
                let values = columns.map(|((sent, form), scratch)| received(sent, form, scratch));
                visit(first + place, &Vec::from_iter(values))?;
            }
            first += count;
        }
        Ok(())
    }
}
