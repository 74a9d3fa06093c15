//! Plain statements on a server.

use super::dialect::{Place, Server};
use super::session::Session;
use crate::Result;
use crate::target::sql::{Field, Sql, definition};

fn own(table: &str) -> Place {
    Place {
        namespace: None,
        name: table.to_owned(),
    }
}

/// Writes each `?` as the server names that parameter.
pub(super) fn numbered<S: Server>(template: &str) -> String {
    let mut parts = template.split('?');
    let mut sql = parts.next().unwrap_or_default().to_owned();
    for (number, part) in (1..).zip(parts) {
        sql += &(S::parameter(number) + part);
    }
    sql
}

impl<S: Server> Sql for Session<S> {
    fn source(&self) -> String {
        self.source_id()
    }

    fn path(&self, table: &str) -> String {
        self.server.path(&own(table))
    }

    fn has_table(&mut self, table: &str) -> Result<bool> {
        Ok(self.server.describe(&own(table))?.is_some())
    }

    fn create(&mut self, table: &str, columns: &[(&str, Field)], key: usize) -> Result<()> {
        let (dialect, path) = (S::DIALECT, self.path(table));
        let columns = definition(columns, key, dialect.name_type, dialect.text_type);
        let options = dialect.table_options;
        self.before_ddl()?;
        let create = format!("CREATE TABLE IF NOT EXISTS {path} ({columns}) {options}");
        self.server.execute(&create, &[]).map(drop)
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.settle()?;
        self.server.execute(&numbered::<S>(sql), parameters)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        self.settle()?;
        self.server.query(&numbered::<S>(sql), parameters)
    }
}
