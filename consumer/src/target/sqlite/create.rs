//! The SQL that creates a table, such that it stores every value as the source has it.

use crate::schema::form::Form;
use crate::schema::form::stored_in_sqlite;
use crate::schema::quoted;
use crate::{Column, ColumnType, Schema, Storage, Value};

/// A table without a key is indexed on this many of its columns.
const INDEXED_KEYLESS_COLUMNS: usize = 16;

/// Type names that are known to be no keyword, and so need no quotes.
const PLAIN_TYPES: [&str; 22] = [
    "BIGINT",
    "BLOB",
    "BOOL",
    "BOOLEAN",
    "CHAR",
    "CLOB",
    "DATE",
    "DATETIME",
    "DECIMAL",
    "DOUBLE",
    "FLOAT",
    "INT",
    "INTEGER",
    "NCHAR",
    "NUMERIC",
    "NVARCHAR",
    "REAL",
    "SMALLINT",
    "TEXT",
    "TIMESTAMP",
    "TINYINT",
    "VARCHAR",
];

/// The statements that create a table and its indexes.
pub fn create_table(schema: &Schema) -> Vec<String> {
    let table = std::iter::once(bare_table(schema));
    let indexes = create_index(schema)
        .into_iter()
        .chain(secondary_indexes(schema));
    table.chain(indexes).collect()
}

pub(super) fn bare_table(schema: &Schema) -> String {
    let storage = storage(schema);
    let mut parts = Vec::new();
    for (index, column) in declared_columns(schema) {
        let mut part = column_definition(schema, column);
        if storage == Some(Storage::RowidAlias) && schema.key == [index] {
            part = format!("{} INTEGER PRIMARY KEY", quoted(&column.name));
        }
        parts.push(part);
    }
    if matches!(storage, Some(Storage::WithoutRowid | Storage::Indexed)) {
        parts.push(format!("PRIMARY KEY ({})", names(schema, &schema.key)));
    }
    let options = match storage {
        Some(Storage::WithoutRowid) => " WITHOUT ROWID",
        _ => "",
    };
    let (name, parts) = (quoted(&schema.name), parts.join(",\n    "));
    format!("CREATE TABLE {name} (\n    {parts}\n){options}")
}

/// The source's indexes. Their names may be taken already, by a table that the user has renamed.
pub(super) fn secondary_indexes(schema: &Schema) -> impl Iterator<Item = String> {
    (1..).zip(&schema.indexes).map(|(number, index)| {
        let name = quoted(&format!("_tapline_index_{number}_{}", schema.name));
        let (table, columns) = (quoted(&schema.name), names(schema, &index.columns));
        format!("CREATE INDEX IF NOT EXISTS {name} ON {table} ({columns})")
    })
}

/// The index of a table that is not keyed by its declared columns.
pub(super) fn create_index(schema: &Schema) -> Option<String> {
    let (columns, condition) = match (storage(schema), &schema.hints.declared_key) {
        (None, _) => {
            let columns = 0..schema.columns.len().min(INDEXED_KEYLESS_COLUMNS);
            (columns.collect(), "")
        }
        // VACUUM keeps the rowids of a table that has an index, even an empty one.
        (Some(Storage::HiddenRowid), key) if key.is_empty() => {
            (vec![declared_columns(schema).next()?.0], " WHERE 0")
        }
        // Not unique, so that changes can be collapsed.
        (Some(Storage::HiddenRowid), key) => (key.clone(), ""),
        _ => return None,
    };
    Some(format!(
        "CREATE INDEX {} ON {} ({}){condition}",
        index_name(schema),
        quoted(&schema.name),
        names(schema, &columns),
    ))
}

pub(super) fn index_name(schema: &Schema) -> String {
    quoted(&format!("_tapline_key_{}", schema.name))
}

pub(super) fn column_definition(schema: &Schema, column: &Column) -> String {
    let mut sql = quoted(&column.name);
    match declared_type(schema, column) {
        "" => {}
        name if is_plain_type(name) => sql += &format!(" {name}"),
        name => sql += &format!(" {}", quoted(name)),
    }
    // The source's own collations do not exist here. Bytes tell its keys apart just as well.
    let collation = column.collation.as_deref().unwrap_or_default();
    let is_it = |known: &&str| known.eq_ignore_ascii_case(collation);
    if let Some(collation) = ["NOCASE", "RTRIM"].into_iter().find(is_it) {
        sql += &format!(" COLLATE {collation}");
    }
    match stored_in_sqlite(column.default, &mut String::new()) {
        Value::Null | Value::Unchanged => sql,
        value => format!("{sql} DEFAULT {}", literal(value)),
    }
}

/// A [`stored`] value, as SQLite reads it back unaltered.
fn literal(value: Value<'_>) -> String {
    match value {
        Value::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => format!("'{}'", text.replace('\'', "''")),
            _ => format!("(CAST({} AS TEXT))", Value::Blob(bytes)),
        },
        // A word such as `inf` would be taken for text.
        Value::Real(f64::INFINITY) => "9e999".to_owned(),
        Value::Real(f64::NEG_INFINITY) => "-9e999".to_owned(),
        Value::Real(number) if number.is_nan() => "NULL".to_owned(),
        value => value.to_string(),
    }
}

/// A type whose affinity leaves the column's values as they are.
pub(super) fn declared_type<'a>(schema: &Schema, column: &'a Column) -> &'a str {
    match &column.kind {
        ColumnType::Integer => "INTEGER",
        ColumnType::Real => "REAL",
        ColumnType::Blob | ColumnType::Chosen(Form::Bytes { .. }) => "BLOB",
        ColumnType::Chosen(Form::Boolean | Form::Integer { .. }) => "INTEGER",
        ColumnType::Chosen(Form::Real { .. }) => "REAL",
        // Outside a STRICT table, ANY would turn text into numbers.
        ColumnType::Declared(name) if schema.hints.strict && name.eq_ignore_ascii_case("ANY") => "",
        // These values have been through this very affinity.
        ColumnType::Declared(name) if schema.hints.sqlite.is_some() => name,
        ColumnType::Declared(_) => "",
        _ => "TEXT",
    }
}

/// All columns but a hidden rowid.
pub(super) fn declared_columns(schema: &Schema) -> impl Iterator<Item = (usize, &Column)> {
    let hidden = schema.hints.sqlite == Some(Storage::HiddenRowid);
    let columns = schema.columns.iter().enumerate();
    columns.filter(move |&(index, _)| !(hidden && schema.key == [index]))
}

/// The quoted names of some columns, with commas between.
pub(super) fn names(schema: &Schema, columns: &[usize]) -> String {
    let names = columns.iter().map(|&c| quoted(&schema.columns[c].name));
    names.collect::<Vec<_>>().join(", ")
}

/// How tapline stores the table. `None`: it has no key.
fn storage(schema: &Schema) -> Option<Storage> {
    let kind = |column: &usize| &schema.columns[*column].kind;
    let single_integer = match schema.key.iter().map(kind).collect::<Vec<_>>()[..] {
        [] => return None,
        [ColumnType::Integer] => true,
        [ColumnType::Declared(name)] => name.eq_ignore_ascii_case("INTEGER"),
        _ => false,
    };
    Some(match schema.hints.sqlite {
        // INTEGER PRIMARY KEY DESC is no rowid at the source, and may hold text.
        Some(Storage::Indexed) if single_integer => Storage::WithoutRowid,
        Some(storage) => storage,
        None if single_integer => Storage::RowidAlias,
        None if schema.key.iter().all(|c| *kind(c) == ColumnType::Integer) => Storage::WithoutRowid,
        None => Storage::Indexed,
    })
}

/// A known name, perhaps with one or two numbers in parentheses.
fn is_plain_type(declared: &str) -> bool {
    let is_number = |text: &str| text.trim().bytes().all(|byte| byte.is_ascii_digit());
    let name = match declared.strip_suffix(')').and_then(|d| d.split_once('(')) {
        Some((name, size))
            if size
                .splitn(2, ',')
                .all(|n| !n.trim().is_empty() && is_number(n)) =>
        {
            name.trim_end()
        }
        _ => declared,
    };
    PLAIN_TYPES.iter().any(|t| t.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::sqlite::values::from_sql;

    #[test]
    fn old_rows_get_the_default_of_a_new_column_exactly() {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        connection
            .execute_batch("CREATE TABLE t (id); INSERT INTO t VALUES (1)")
            .unwrap();
        for (kind, default) in [
            (ColumnType::Real, Value::Real(f64::INFINITY)),
            (ColumnType::Real, Value::Real(f64::NEG_INFINITY)),
            (ColumnType::Real, Value::Real(-1e-300)),
            (ColumnType::Integer, Value::Integer(i64::MIN)),
            (ColumnType::Text, Value::Text(b"it's")),
            (ColumnType::Text, Value::Text(b"a\0b")),
            (ColumnType::Text, Value::Text(b"caf\xe9")),
            (ColumnType::Blob, Value::Blob(b"\0'")),
        ] {
            let schema = Schema::new(
                "t",
                vec![Column {
                    default,
                    ..Column::new("c", kind)
                }],
                Vec::new(),
            );
            let definition = column_definition(&schema, &schema.columns[0]);
            connection
                .execute(&format!("ALTER TABLE t ADD {definition}"), [])
                .unwrap();
            connection
                .query_one("SELECT c FROM t", [], |row| {
                    assert_eq!(from_sql(row.get_ref(0)?), default, "{definition}");
                    Ok(())
                })
                .unwrap();
            connection.execute("ALTER TABLE t DROP c", []).unwrap();
        }
    }
}
