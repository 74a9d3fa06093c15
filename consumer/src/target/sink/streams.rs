//! What a state file knows of a sink's change tables. Their rows go to the sink, so each is only a
//! row here: SQLite takes the longer to make a table, the more it has.

use crate::target::counters::unknown_format;
use crate::target::sql::{Field, Sql};
use crate::target::{Claim, HeldTable, Setup, Stand, Standing};
use crate::{Result, Shape};

const TABLE: &str = "_tapline_streams";
/// In place of a [`Standing`].
const CURRENT: &str = "current";
const ABANDONED: &str = "abandoned";

pub(super) fn create(sql: &mut dyn Sql) -> Result<()> {
    let columns = ["name", "request", "source_table", "shape", "standing"];
    sql.create(TABLE, &columns.map(|name| (name, Field::Text)), 1)
}

pub(super) fn held(sql: &mut dyn Sql) -> Result<Vec<HeldTable>> {
    let table = |row: Vec<String>| {
        let [name, request, source_table, shape, standing] =
            row.try_into().map_err(|_| unknown_format(TABLE))?;
        Ok(HeldTable {
            name,
            request,
            source_table,
            shape: Shape(shape),
            current: standing == CURRENT,
            standing: Standing::parse(&standing),
            lost_at: None,
        })
    };
    let rows = sql.query(&format!("SELECT * FROM {TABLE}"), &[])?;
    rows.into_iter().map(table).collect()
}

/// Carries out what concerns change tables, and gives back the rest.
pub(super) fn set_up(sql: &mut dyn Sql, setup: &Setup) -> Result<Option<Setup>> {
    let is_done = match setup {
        Setup::Replace(claim) | Setup::Alter(claim, _) => record(sql, claim)?,
        Setup::Empty(name) => stand(sql, name, CURRENT)?,
        Setup::Abandon(name) => stand(sql, name, ABANDONED)?,
        Setup::Relabel(held) => {
            let update = format!("UPDATE {TABLE} SET request = ?, shape = ? WHERE name = ?");
            sql.execute(&update, &[&held.request, &held.shape.0, &held.name])? > 0
        }
        Setup::Stand(wanted) => {
            let to = (wanted.to.as_ref()).map_or(CURRENT.to_owned(), Standing::to_string);
            let mut others = Vec::new();
            for name in wanted.tables.iter() {
                if !stand(sql, name, &to)? {
                    others.push(name.clone());
                }
            }
            return Ok(Some(Setup::Stand(Stand {
                tables: others.into(),
                ..wanted.clone()
            })));
        }
    };
    Ok((!is_done).then(|| setup.clone()))
}

/// This and [`stand`] tell whether the table is a change table.
fn record(sql: &mut dyn Sql, claim: &Claim) -> Result<bool> {
    let Claim {
        schema,
        request,
        source_table,
        ..
    } = claim;
    if !schema.hints.role.is_derived() {
        return Ok(false);
    }
    let replace = format!("REPLACE INTO {TABLE} VALUES (?, ?, ?, ?, '{CURRENT}')");
    let row = [&schema.name, request, source_table, &schema.shape().0];
    sql.execute(&replace, &row.map(String::as_str))?;
    Ok(true)
}

/// One that is abandoned stays so.
fn stand(sql: &mut dyn Sql, name: &str, to: &str) -> Result<bool> {
    let update = format!(
        "UPDATE {TABLE} SET standing = iif(standing = '{ABANDONED}', standing, ?) WHERE name = ?"
    );
    Ok(sql.execute(&update, &[to, name])? > 0)
}
