//! The statements of which a transaction is made, and their calls.

use std::sync::{Arc, OnceLock};

use tokio_postgres::{Client, Column, Statement};

use super::fault::{Fault, Subject, counted};
use super::parameter::Parameter;
use super::statement::Relation;
use crate::decode::postgres::literal;

/// A statement that the server has, or will soon have.
pub(super) struct Prepared {
    pub sql: String,
    pub role: Role,
    pub statement: OnceLock<Statement>,
}

pub(super) enum Role {
    Guard(Guard),
    /// It changes rows of a table. `sql` is without the check of their number.
    Write {
        path: String,
        sql: String,
        is_counted: bool,
    },
    /// It must run by itself.
    Solitary,
}

/// Fails if a table's name or its columns' types have come to mean something else: the server
/// refuses to run a prepared statement whose result has changed its types.
pub(super) struct Guard {
    /// A select list of NULLs, in the types of the table's columns.
    pub results: String,
    /// The OID and modifier of each, as the table was looked up.
    pub types: Vec<(u32, i32)>,
    /// Whether the name still means that table.
    pub is_same: String,
}

pub(super) struct Call {
    pub prepared: Arc<Prepared>,
    pub parameters: Vec<Parameter>,
    pub subject: Subject,
    /// How many rows it must touch, unless the server checks that or any number will do.
    pub expected_rows: Option<u64>,
}

impl Prepared {
    pub fn guard(relation: &Relation, oid: &str) -> Self {
        let (path, columns) = (&relation.path, 0..relation.columns.len());
        let is_same = format!("{}::regclass::oid = {oid}", literal(path));
        let names = relation.names(columns.clone());
        let result = |column| format!("(NULL::{path}).{}", relation.name(column));
        let types = relation.columns.iter().map(|it| (it.base_oid, it.modifier));
        Self {
            sql: format!("SELECT {names} FROM {path} {}", no_row_provided(&is_same)),
            role: Role::Guard(Guard {
                results: Vec::from_iter(columns.map(result)).join(", "),
                types: types.collect(),
                is_same,
            }),
            statement: OnceLock::new(),
        }
    }

    /// With `count`, the server checks the number of rows against that parameter, which is the last.
    pub fn write(path: &str, sql: String, count: Option<usize>) -> Self {
        Self {
            sql: count.map_or_else(|| sql.clone(), |count| counted(&sql, count)),
            role: Role::Write {
                path: path.to_owned(),
                sql,
                is_counted: count.is_some(),
            },
            statement: OnceLock::new(),
        }
    }

    pub fn solitary(self) -> Self {
        let role = Role::Solitary;
        Self { role, ..self }
    }

    pub fn is_ready(&self) -> bool {
        self.statement.get().is_some()
    }

    pub async fn prepare(&self, client: &Client) -> Result<(), Fault> {
        let statement = client.prepare(&self.sql).await?;
        if matches!(&self.role, Role::Guard(guard) if guard.types != result_types(&statement)) {
            return Err(Fault::Altered);
        }
        self.statement.get_or_init(|| statement);
        Ok(())
    }
}

impl Call {
    pub fn new(prepared: &Arc<Prepared>, parameters: Vec<Parameter>, subject: Subject) -> Self {
        Self {
            prepared: Arc::clone(prepared),
            parameters,
            subject,
            expected_rows: None,
        }
    }

    pub fn bytes(&self) -> usize {
        self.parameters.iter().map(|it| it.bytes().len()).sum()
    }

    pub async fn execute(self, client: Arc<Client>) -> Result<(), Fault> {
        let statement = self.prepared.statement.get().expect("it is ready");
        let found = client.execute_raw(statement, self.parameters).await?;
        match self.expected_rows {
            Some(expected) if expected != found => Err(Fault::Count { expected, found }),
            _ => Ok(()),
        }
    }
}

/// A clause that gives no row if the condition holds, and fails otherwise.
pub(super) fn no_row_provided(condition: &str) -> String {
    format!(
        "WHERE CAST(CASE WHEN {condition} THEN 'false' ELSE 'not as tapline expects' END AS boolean)"
    )
}

pub(super) fn result_types(statement: &Statement) -> Vec<(u32, i32)> {
    let of = |column: &Column| (column.type_().oid(), column.type_modifier());
    statement.columns().iter().map(of).collect()
}
