//! Copies rows from one table to another on the server, and names the first that is refused.

use super::dialect::Server;
use crate::target::refusal::TAKE_THE_ROW;
use crate::target::sql::listed;
use crate::{ErrorKind, Result, cited};

/// A key is cut to this many characters per column in messages.
const SHOWN_KEY_CHARACTERS: usize = 100;

pub(crate) struct Copy {
    /// The name of the table that is filled, for messages.
    pub table: String,
    /// Its path.
    pub to: String,
    /// A path, and perhaps a `WHERE` clause.
    pub from: String,
    pub columns: Vec<String>,
    pub key: Vec<String>,
}

impl Copy {
    /// A transaction is open. After an error it must be rolled back.
    pub fn run<S: Server>(&self, server: &mut S) -> Result<()> {
        let Err(error) = self.attempt(server, "")? else {
            return Ok(());
        };
        let next_step = error.next_step().unwrap_or(TAKE_THE_ROW).to_owned();
        let error = error
            .at(format!("in {}", cited(&self.table)))
            .with_next_step(next_step);
        Err(match self.find_refused(server) {
            Ok(Some(key)) => error.at(format!("at {key}")),
            _ => error,
        })
    }

    /// The inner error is a refusal, after which nothing of this attempt is left.
    fn attempt<S: Server>(&self, server: &mut S, range: &str) -> Result<Result<()>> {
        let (columns, overriding) = (list::<S>(&self.columns), S::DIALECT.overriding);
        let Self { to, from, .. } = self;
        let insert = format!(
            "INSERT INTO {to} ({columns}) {overriding} SELECT {columns} FROM {from} {range}"
        );
        server.execute("SAVEPOINT _tapline_copy", &[])?;
        let (end, outcome) = match server.execute(&insert, &[]) {
            Ok(_) => ("RELEASE", Ok(())),
            Err(error) if error.kind() == ErrorKind::RowRejected => ("ROLLBACK TO", Err(error)),
            Err(error) => return Err(error),
        };
        server
            .execute(&format!("{end} SAVEPOINT _tapline_copy"), &[])
            .map(|_| outcome)
    }

    /// Halves the rows in key order, and keeps each half that goes in.
    fn find_refused<S: Server>(&self, server: &mut S) -> Result<Option<String>> {
        if self.key.is_empty() {
            return Ok(None);
        }
        let key = list::<S>(&self.key);
        let range = |first: u64, count: u64| format!("ORDER BY {key} LIMIT {count} OFFSET {first}");
        let count = server.query(&format!("SELECT count(*) FROM {}", self.from), &[])?;
        let (mut first, mut count) = (0, count[0][0].parse().unwrap_or(0));
        while count > 1 {
            let half = count / 2;
            (first, count) = match self.attempt(server, &range(first, half))? {
                Ok(()) => (first + half, count - half),
                Err(_) => (first, half),
            };
        }
        let select = format!("SELECT {key} FROM {} {}", self.from, range(first, 1));
        Ok(server.query(&select, &[])?.pop().map(|values| {
            let part = |(name, value)| format!("{name} = {value:.SHOWN_KEY_CHARACTERS$}");
            self.key
                .iter()
                .zip(values)
                .map(part)
                .collect::<Vec<_>>()
                .join(", ")
        }))
    }
}

/// Quoted names, with commas between.
pub(crate) fn list<S: Server>(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    listed(names.into_iter().map(|name| S::quoted(name.as_ref())))
}
