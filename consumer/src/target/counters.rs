//! Numbers that the target keeps for a source, so that none is given twice though its row is gone.

use std::collections::HashMap;

use super::sql::{Field, Sql};
use crate::{Error, ErrorKind, Result};

const TABLE: &str = "_tapline_counters";
/// The layout of that table. A consumer refuses any other.
const FORMAT: &str = "1";

pub(crate) fn create(sql: &mut dyn Sql) -> Result<()> {
    let columns = [
        ("source", Field::Name),
        ("name", Field::Name),
        ("format", Field::Name),
        ("number", Field::Number),
    ];
    match sql.has_table(TABLE)? {
        true => Ok(()),
        false => sql.create(TABLE, &columns, 2),
    }
}

/// All of the source's, by name. One that is not there is 0.
pub(crate) fn read(sql: &mut dyn Sql) -> Result<HashMap<String, i64>> {
    let select = "SELECT name, format, CONCAT(number, '') FROM";
    let select = format!("{select} {} WHERE source = ?", sql.path(TABLE));
    let counter = |row: Vec<String>| match (&*row[1], row[2].parse()) {
        (FORMAT, Ok(number)) => Ok((row[0].clone(), number)),
        _ => Err(unknown_format(TABLE)),
    };
    let rows = sql.query(&select, &[&sql.source()])?;
    rows.into_iter().map(counter).collect()
}

pub(crate) fn set(sql: &mut dyn Sql, name: &str, number: i64) -> Result<()> {
    let (path, source, number) = (sql.path(TABLE), sql.source(), number.to_string());
    let update = format!("UPDATE {path} SET number = ? WHERE source = ? AND name = ?");
    if sql.execute(&update, &[&number, &source, name])? == 0 {
        let insert =
            format!("INSERT INTO {path} (source, name, format, number) VALUES (?, ?, ?, ?)");
        sql.execute(&insert, &[&source, name, FORMAT, &number])?;
    }
    Ok(())
}

pub(crate) fn unknown_format(table: &str) -> Error {
    let message =
        format!("the target's table {table} has a format that this version does not know");
    Error::new(ErrorKind::Target, message).with_next_step("use the version of tapline that made it")
}
