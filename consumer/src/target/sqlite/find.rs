//! Reads the rows that a set's changes name.

use rusqlite::Connection;

use super::existing::Existing;
use super::statements::Statements;
use super::values::{bind, from_sql};
use crate::Result;
use crate::schema::form::stored_in_sqlite;
use crate::target::refusal::vanished;
use crate::target::{FoundVisitor, Set};

pub(super) fn find(
    connection: &Connection,
    set: &Set<'_>,
    visit: &mut FoundVisitor<'_>,
) -> Result<()> {
    let schema = &set.table.schema;
    let existing =
        Existing::find(connection, &schema.name)?.ok_or_else(|| vanished(&schema.name))?;
    let statements = Statements::new(schema, &existing.fit(schema)?);
    let mut select = connection.prepare_cached(&statements.select())?;
    let mut text = String::new();
    for (index, (old, _)) in set.rows().enumerate() {
        for (parameter, &column) in (1..).zip(&statements.identity) {
            let value = stored_in_sqlite(set.changes.get(old, column), &mut text);
            bind(&mut select, parameter, value)?;
        }
        if let Some(row) = select.raw_query().next()? {
            let value = |column: usize| from_sql(row.get_ref_unwrap(column));
            visit(index, &Vec::from_iter((0..schema.columns.len()).map(value)))?;
        }
    }
    Ok(())
}
