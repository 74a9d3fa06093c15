//! The database's tables, as the host describes them.

use std::sync::Arc;

use serde::Deserialize;
use tapline::Table;

use super::server::Server;
use crate::Result;

/// Objects with a lower OID were made by `initdb`.
const USERS_OWN: &str = "c.oid >= 16384";

/// The host's answer to `describe`. It is empty for whatever is no table of its own.
#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    name: String,
    uncovered: Option<String>,
    definition: Option<String>,
    #[serde(default)]
    leaves: Vec<Leaf>,
}

/// A table that holds rows: a plain one, or a partition.
#[derive(Deserialize)]
pub(super) struct Leaf {
    pub oid: u32,
    pub sql: String,
}

/// A captured table.
pub(super) struct Captured {
    pub table: Arc<Table>,
    pub leaves: Vec<Leaf>,
}

#[derive(Default)]
pub(super) struct Coverage {
    pub captured: Vec<Arc<Table>>,
    /// Names, each with the reason.
    pub uncovered: Vec<(String, String)>,
}

/// A table that has been found by its name, and may be gone by now.
pub(super) struct Found {
    pub oid: u32,
    pub sql: String,
    pub is_partitioned: bool,
}

impl Server {
    pub(super) fn coverage(&self) -> Result<Coverage> {
        let sql = format!(
            "SELECT set_config('tapline.request', 'describe ' || c.oid, true) FROM pg_class c
            WHERE relkind IN ('r', 'p', 'f', 'm') AND relpersistence <> 't' AND {USERS_OWN}"
        );
        let mut coverage = Coverage::default();
        for row in self.query(&sql, &[])? {
            let answer: Answer = self.answer(row.get(0))?;
            if let Some(reason) = answer.uncovered {
                coverage.uncovered.push((answer.name, reason));
            } else if let Some(Captured { table, .. }) = self.captured(answer)? {
                if let Some(names) = table.attribute("virtual") {
                    let reason = format!("its virtual generated columns, {names}, are left out");
                    coverage.uncovered.push((table.name.clone(), reason));
                }
                coverage.captured.push(table);
            }
        }
        // Oldest first, since a column may have an older table's row as its type.
        // A value of a `reg` type may name any table.
        let names_objects = |table: &Table| {
            table
                .columns()
                .iter()
                .any(|it| it.declared_type.starts_with("reg"))
        };
        coverage
            .captured
            .sort_by_key(|table| (names_objects(table), table.number));
        coverage.uncovered.sort();
        Ok(coverage)
    }

    /// The OIDs of the relations that the journal never tells of.
    pub(super) fn silent_relations(&self) -> Result<Vec<u32>> {
        let sql = format!(
            "SELECT c.oid FROM pg_class c WHERE {USERS_OWN} AND (relkind IN ('f', 'm')
                OR relkind = 'r' AND relpersistence = 'u') ORDER BY 1"
        );
        Ok(self
            .query(&sql, &[])?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Found>> {
        let (namespace, table) = split(name);
        let sql = "
            SELECT c.oid, c.oid::regclass::text, relkind = 'p'
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = $1::name AND relname = $2::name
                AND relkind IN ('r', 'p') AND relpersistence = 'p'";
        let found = self.query(sql, &[&namespace, &table])?.pop();
        Ok(found.map(|row| Found {
            oid: row.get(0),
            sql: row.get(1),
            is_partitioned: row.get(2),
        }))
    }

    /// By the latest catalog, whatever the transaction's snapshot.
    pub(super) fn describe(&self, oid: u32) -> Result<Option<Captured>> {
        self.captured(self.ask(&format!("describe {oid}"))?)
    }

    fn captured(&self, answer: Answer) -> Result<Option<Captured>> {
        let Some(definition) = answer.definition else {
            return Ok(None);
        };
        let bytes = hex::decode(definition).ok();
        let table = bytes.and_then(|bytes| Table::from_bytes(&bytes));
        Ok(Some(Captured {
            table: Arc::new(table.ok_or_else(|| self.unintelligible("a table's definition"))?),
            leaves: answer.leaves,
        }))
    }
}

/// The schema and the table in a name of the host's, which quotes a part that holds `.` or `"`.
fn split(name: &str) -> (String, String) {
    let mut is_quoted = false;
    let dot = name.find(|character| {
        is_quoted ^= character == '"';
        character == '.' && !is_quoted
    });
    let plain = |part: &str| match part.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => part.to_owned(),
    };
    match dot {
        Some(dot) => (plain(&name[..dot]), plain(&name[dot + 1..])),
        None => ("public".to_owned(), plain(name)),
    }
}
