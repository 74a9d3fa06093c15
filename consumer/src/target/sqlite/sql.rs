//! Plain statements on a SQLite target.

use rusqlite::params_from_iter;

use super::Session;
use crate::Result;
use crate::schema::quoted;
use crate::target::sql::{Field, Sql, definition};

impl Sql for Session {
    fn source(&self) -> String {
        self.source_id.unwrap_or_default().to_string()
    }

    fn path(&self, table: &str) -> String {
        quoted(table)
    }

    fn has_table(&mut self, table: &str) -> Result<bool> {
        Ok(self.connection().table_exists(None, table)?)
    }

    fn create(&mut self, table: &str, columns: &[(&str, Field)], key: usize) -> Result<()> {
        let (path, columns) = (quoted(table), definition(columns, key, "TEXT", "TEXT"));
        let create = format!("CREATE TABLE IF NOT EXISTS {path} ({columns})");
        self.execute(&create, &[]).map(drop)
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let mut statement = self.connection().prepare_cached(sql)?;
        Ok(statement.execute(params_from_iter(parameters))? as u64)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut statement = self.connection().prepare_cached(sql)?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(parameters), |row| {
            (0..columns).map(|column| row.get(column)).collect()
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
