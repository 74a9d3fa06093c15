//! Requests whose answer is waited for.

use std::sync::Arc;

use tokio_postgres::types::ToSql;
use tokio_postgres::{SimpleQueryMessage, Statement};

use super::Pipe;
use crate::Result;
use crate::target::postgres::fault::Subject;
use crate::target::postgres::parameter::{Parameter, Text, texts};
use crate::target::postgres::prepared::Call;
use crate::target::refusal::tables_changed;

impl Pipe {
    /// Waits for a request of its own, after all others.
    fn run<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
        subject: &Subject,
    ) -> Result<T> {
        self.flush()?;
        let outcome = self.connection.wait(request)?;
        outcome.map_err(|error| self.error(error.into(), subject))
    }

    pub fn prepare(&mut self, sql: &str, subject: &Subject) -> Result<Statement> {
        let client = Arc::clone(self.connection.client());
        self.run(client.prepare(sql), subject)
    }

    fn prepare_once(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.prepare(sql, &Subject::Other)?;
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// With parameters, every column must be of a type of text. NULL comes as the empty text.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        if !parameters.is_empty() {
            let statement = self.prepare_once(sql)?;
            return self.query_prepared(&statement, &texts(parameters));
        }
        let client = Arc::clone(self.connection.client());
        let answers = self.run(client.simple_query(sql), &Subject::Other)?;
        let row = |answer| match answer {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|c| row.get(c).unwrap_or_default().to_owned())
                    .collect(),
            ),
            _ => None,
        };
        Ok(answers.into_iter().filter_map(row).collect())
    }

    pub fn query_prepared(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Vec<Vec<String>>> {
        let rows = self.query_rows(statement, parameters)?;
        let texts =
            |row: &tokio_postgres::Row| (0..row.len()).map(|c| row.get::<_, Text>(c).0).collect();
        Ok(rows.iter().map(texts).collect())
    }

    /// Gives the rows as the server sends them.
    pub fn rows_of(&mut self, call: &Call) -> Result<Vec<tokio_postgres::Row>> {
        self.flush()?;
        let statement = call.prepared.statement.get().ok_or_else(tables_changed)?;
        self.query_rows(statement, &call.parameters)
    }

    fn query_rows(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Vec<tokio_postgres::Row>> {
        let client = Arc::clone(self.connection.client());
        let parameters = Vec::from_iter(parameters.iter().map(|p| p as &(dyn ToSql + Sync)));
        self.run(client.query(statement, &parameters), &Subject::Other)
    }

    pub fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let client = Arc::clone(self.connection.client());
        if parameters.is_empty() {
            return match self.run(client.simple_query(sql), &Subject::Other)?.last() {
                Some(&SimpleQueryMessage::CommandComplete(rows)) => Ok(rows),
                _ => Ok(0),
            };
        }
        let statement = self.prepare_once(sql)?;
        self.run(
            client.execute_raw(&statement, texts(parameters)),
            &Subject::Other,
        )
    }
}
