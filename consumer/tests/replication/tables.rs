//! Definitions of each kind of table, and rows for them.

pub use rusqlite::types::Value as Sql;
use tapline::{Column, Layout, Table};

/// A row of owned values.
#[macro_export]
macro_rules! row {
    ($($value:expr),*) => { Vec::from([$($crate::tables::Sql::from($crate::tables::Owned::owned($value))),*]) };
}

/// Lets [`row!`] take string literals.
pub trait Owned: Sized {
    type Output: Into<Sql>;
    fn owned(self) -> Self::Output;
}

macro_rules! owned {
    ($($from:ty => $to:ty),*) => { $(impl Owned for $from {
        type Output = $to;
        fn owned(self) -> $to {
            self.into()
        }
    })* };
}
owned!(&str => String, String => String, i64 => i64, f64 => f64, Vec<u8> => Vec<u8>, Sql => Sql);

/// A table as a C host defines it, from `name type` for each column, and the key's names.
pub fn typed(name: &str, columns: &[&str], key: &[&str]) -> Table {
    let column = |(id, column): (u32, &&str)| {
        let (name, declared_type) = column.split_once(' ').unwrap_or((column, ""));
        Column {
            id,
            name: name.to_owned(),
            declared_type: declared_type.to_owned(),
            key: key.iter().position(|key| *key == name).map(|n| n as u16),
            attributes: Vec::new(),
        }
    };
    Table {
        number: name
            .bytes()
            .fold(1, |n, byte| (n * 31 + u32::from(byte)) % 60_000),
        name: name.to_owned(),
        layout: Layout::Typed((1..).zip(columns).map(column).collect()),
        attributes: Vec::new(),
    }
}

/// A SQLite table whose first column is its INTEGER PRIMARY KEY.
pub fn integer_keyed(name: &str, others: &[&str]) -> Table {
    let table = typed(name, &[&["id INTEGER"], others].concat(), &["id"]);
    with_column_attribute(
        with_attribute(table, "engine", "sqlite"),
        0,
        "rowid",
        "alias",
    )
}

/// A SQLite table whose rows are known by their rowid, which comes first.
pub fn rowid_keyed(name: &str, others: &[&str]) -> Table {
    let table = typed(name, &[&["rowid INTEGER"], others].concat(), &["rowid"]);
    with_column_attribute(
        with_attribute(table, "engine", "sqlite"),
        0,
        "rowid",
        "hidden",
    )
}

pub fn without_rowid(name: &str, columns: &[&str], key: &[&str]) -> Table {
    let table = with_attribute(typed(name, columns, key), "engine", "sqlite");
    with_attribute(table, "without_rowid", "1")
}

pub fn with_attribute(mut table: Table, name: &str, value: &str) -> Table {
    table.attributes.push((name.to_owned(), value.to_owned()));
    table
}

pub fn with_column_attribute(mut table: Table, column: usize, name: &str, value: &str) -> Table {
    let Layout::Typed(columns) = &mut table.layout else {
        unreachable!()
    };
    (columns[column].attributes).push((name.to_owned(), value.to_owned()));
    table
}

pub fn columns(table: &Table) -> &[Column] {
    match &table.layout {
        Layout::Typed(columns) => columns,
        Layout::Fdt { .. } => unreachable!(),
    }
}

/// The image of a row. `None` is an unchanged value.
pub fn image<'a>(values: impl IntoIterator<Item = Option<&'a Sql>>) -> Vec<u8> {
    let mut image = Vec::new();
    for value in values {
        match value {
            None => tapline::Value::Unchanged,
            Some(Sql::Null) => tapline::Value::Null,
            Some(Sql::Integer(number)) => tapline::Value::Integer(*number),
            Some(Sql::Real(number)) => tapline::Value::Real(*number),
            Some(Sql::Text(text)) => tapline::Value::Text(text.as_bytes()),
            Some(Sql::Blob(bytes)) => tapline::Value::Blob(bytes),
        }
        .encode(&mut image);
    }
    image
}

pub fn whole_image(row: &[Sql]) -> Vec<u8> {
    image(row.iter().map(Some))
}

/// Rows in a form that compares by value and by type, whatever their order.
pub fn sorted(rows: &[Vec<Sql>]) -> Vec<String> {
    let mut rows: Vec<String> = rows.iter().map(|row| format!("{row:?}")).collect();
    rows.sort();
    rows
}
