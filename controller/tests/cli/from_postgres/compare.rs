//! Compares a source with its target without tapline's help: by the text that PostgreSQL prints,
//! and by the mapping that the manual gives.

use rusqlite::types::ValueRef;
use tapline_testbed::{Row, Session};

use super::{Kind, Pair};
use crate::support::{COPY, open};

const PLAIN_SETTINGS: &str = "
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';
    SET extra_float_digits = 3; SET bytea_output = hex; SET search_path = '';
    SET quote_all_identifiers = off";

const TABLES: &str = "
    SELECT nspname, relname, relkind = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p' AND relnatts > 0
        AND c.oid >= 16384";

struct Column {
    name: String,
    /// The type, under any domain.
    kind: String,
}

impl Pair {
    /// The first difference in any table.
    pub fn difference(&self) -> Result<(), String> {
        let mut source = self.source.session();
        source.execute(PLAIN_SETTINGS);
        let mut target = self.target.as_ref().map(|target| target.session());
        if let (Kind::Postgres, Some(target)) = (self.kind, &mut target) {
            target.execute(PLAIN_SETTINGS);
        }
        for row in source.rows(TABLES) {
            let [namespace, table, is_partitioned] = [0, 1, 2].map(|n| row[n].clone().unwrap());
            let columns = columns(&mut source, &namespace, &table);
            let list = |each: &dyn Fn(&Column) -> String| {
                columns.iter().map(each).collect::<Vec<_>>().join(", ")
            };
            let name = format!("{}.{}", quoted(&namespace), quoted(&table));
            let only = if is_partitioned == "t" { "" } else { "ONLY" };
            let at_source = list(&|column| column.at_source(self.kind));
            let expected = source.rows(&format!("SELECT {at_source} FROM {only} {name}"));
            let name = match (self.kind, &*namespace) {
                (Kind::Postgres, _) => name,
                (_, "public") => quoted(&table),
                _ => quoted(&format!("{namespace}_{table}")),
            };
            let at_target = list(&|column| column.at_target(self.kind));
            let found =
                self.target_rows(&mut target, &format!("SELECT {at_target} FROM {name}"))?;
            let [expected, found] = [expected, found].map(|mut rows| {
                for row in rows.iter_mut().filter(|_| self.kind != Kind::Postgres) {
                    let cells = row.iter_mut().zip(&columns);
                    cells.for_each(|(cell, column)| *cell = cell.take().map(|it| column.plain(it)));
                }
                rows.sort();
                rows
            });
            first_difference(&columns, &expected, &found)
                .map_err(|why| format!("{name}: {why}"))?;
        }
        Ok(())
    }

    /// The rows of a query on the target, each as `1|a|NULL`.
    #[track_caller]
    pub fn target_lines(&self, sql: &str) -> Vec<String> {
        let mut session = self.target.as_ref().map(|target| target.session());
        let line = |row: Row| {
            let cells = row.into_iter().map(|cell| cell.unwrap_or("NULL".into()));
            cells.collect::<Vec<_>>().join("|")
        };
        let rows = self.target_rows(&mut session, sql).unwrap();
        rows.into_iter().map(line).collect()
    }

    fn target_rows(&self, session: &mut Option<Session>, sql: &str) -> Result<Vec<Row>, String> {
        if let Some(session) = session {
            return session.try_rows(sql).map_err(|error| error.message);
        }
        let cell = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string()),
            ValueRef::Real(number) => Some(number.to_string()),
            ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Blob(_) => Some("a blob".into()),
        };
        let read = || -> rusqlite::Result<Vec<Row>> {
            let database = open(&self.scratch.path(COPY))?;
            let mut statement = database.prepare(sql)?;
            let width = statement.column_count();
            let rows = statement.query_map([], |row| {
                (0..width).map(|n| row.get_ref(n).map(cell)).collect()
            })?;
            rows.collect()
        };
        read().map_err(|error| error.to_string())
    }
}

fn columns(source: &mut Session, namespace: &str, table: &str) -> Vec<Column> {
    let name = format!("{}.{}", quoted(namespace), quoted(table)).replace('\'', "''");
    let sql = format!(
        "SELECT attname, coalesce(base.typname, own.typname)
        FROM pg_attribute JOIN pg_type own ON own.oid = atttypid
            LEFT JOIN pg_type base ON base.oid = own.typbasetype
        WHERE attrelid = '{name}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let column = |row: Row| Column {
        name: quoted(row[0].as_ref().unwrap()),
        kind: row[1].clone().unwrap(),
    };
    source.rows(&sql).into_iter().map(column).collect()
}

impl Column {
    fn at_source(&self, target: Kind) -> String {
        let name = &self.name;
        match &*self.kind {
            _ if target == Kind::Postgres => name.clone(),
            "bool" => format!("{name}::int"),
            "float4" => format!("{name}::float8"),
            "timestamptz" => format!("{name} AT TIME ZONE 'UTC'"),
            "bytea" => format!("upper(encode({name}, 'hex'))"),
            "cube" => format!("upper(encode(public.cube_send({name}), 'hex'))"),
            "money" => format!("({name}::numeric * 100)::bigint"),
            "_money" => format!(
                "(SELECT array_agg((m::numeric * 100)::bigint ORDER BY n)
                FROM unnest({name}) WITH ORDINALITY each(m, n))"
            ),
            _ => name.clone(),
        }
    }

    fn at_target(&self, target: Kind) -> String {
        let name = &self.name;
        match &*self.kind {
            "bytea" | "cube" if target != Kind::Postgres => {
                format!("CASE WHEN {name} IS NOT NULL THEN hex({name}) END")
            }
            _ => name.clone(),
        }
    }

    /// Takes out what is only a matter of printing.
    fn plain(&self, text: String) -> String {
        match &*self.kind {
            // Adding zero drops the sign of a zero, as the other databases do.
            "float4" | "float8" => text
                .parse::<f64>()
                .map_or(text, |it| (it + 0.0).to_string()),
            "time" | "timestamp" | "timestamptz" if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            _ => text,
        }
    }
}

fn first_difference(columns: &[Column], expected: &[Row], found: &[Row]) -> Result<(), String> {
    if expected.len() != found.len() {
        return Err(format!("{} rows, not {}", found.len(), expected.len()));
    }
    for (expected, found) in expected.iter().zip(found) {
        for ((column, wanted), got) in columns.iter().zip(expected).zip(found) {
            if wanted != got {
                let (row, column) = (&expected[0], &column.name);
                let [got, wanted] = [got, wanted].map(|cell| format!("{cell:?}"));
                return Err(format!(
                    "row {row:?} has {got:.300} in {column}, not {wanted:.300}"
                ));
            }
        }
    }
    Ok(())
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
