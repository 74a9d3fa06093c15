//! The SQL that changes and finds a table's rows.
//!
//! Parameter `c + 1` is the new value of column `c`. What identifies the row follows them.
//! `OR FAIL` overrides the table's own conflict clauses, which could drop rows silently, and needs
//! no statement journal: after any failure the whole transaction is rolled back. An insert
//! gives its table an alias, since one that is called `excluded` would hide the new values.

use super::create::names;
use super::existing::Fit;
use crate::schema::quoted;
use crate::target::sql::listed;
use crate::{ColumnType, Schema};

pub(super) struct Statements {
    table: String,
    columns: Vec<String>,
    /// The columns whose old values identify a row: the key, or else all.
    pub identity: Vec<usize>,
    /// Whether the key is the table's rowid.
    pub by_rowid: bool,
    /// Whether a key may hold NULL, which conflicts with nothing.
    pub nullable_key: bool,
    /// For each key column, the end of a comparison that can use its index.
    collations: Vec<String>,
    rowid: Option<&'static str>,
    on_conflict: String,
}

impl Statements {
    pub fn new(schema: &Schema, fit: &Fit) -> Self {
        let columns: Vec<String> = schema.columns.iter().map(|c| quoted(&c.name)).collect();
        let collate = |name: &String| format!(" COLLATE {}", quoted(name));
        let mut collations: Vec<String> = fit.collations.iter().map(collate).collect();
        collations.resize(schema.key.len(), String::new());
        // A key is set too, since it may be spelt otherwise than the one that it conflicts with.
        let by_rowid = fit.collations.is_empty() && schema.key.len() == 1;
        let is_rowid = |column| by_rowid && schema.key == [column];
        let assignments = (0..columns.len()).filter(|&column| !is_rowid(column));
        let assignments = listed(assignments.map(|c| format!("{0} = excluded.{0}", columns[c])));
        let is_declared = |&c: &usize| matches!(schema.columns[c].kind, ColumnType::Declared(_));
        Self {
            table: quoted(&schema.name),
            identity: match schema.key.is_empty() {
                true => (0..columns.len()).collect(),
                false => schema.key.clone(),
            },
            by_rowid,
            nullable_key: schema.hints.sqlite.is_none()
                && !fit.collations.is_empty()
                && schema.key.iter().any(is_declared),
            on_conflict: match (names(schema, &schema.key), assignments) {
                (key, _) if key.is_empty() => String::new(),
                (key, set) if set.is_empty() => format!(" ON CONFLICT ({key}) DO NOTHING"),
                (key, set) => format!(" ON CONFLICT ({key}) DO UPDATE SET {set}"),
            },
            columns,
            collations,
            rowid: fit.rowid,
        }
    }

    /// The parameter for the first column of the identity, in an update.
    pub fn update_identity(&self) -> usize {
        self.columns.len() + 1
    }

    /// The parameter that tells [`Statements::update_any`] whether to set column 0.
    pub fn update_flags(&self) -> usize {
        self.update_identity() + self.identity.len()
    }

    /// Each further row takes the next parameters.
    pub fn insert(&self, rows: usize, upsert: bool) -> String {
        format!(
            "INSERT OR FAIL INTO {} AS kept ({}) VALUES {}{}",
            self.table,
            self.columns.join(", "),
            parameters(self.columns.len(), rows),
            if upsert { &self.on_conflict } else { "" },
        )
    }

    /// Sets the columns that are marked.
    pub fn update(&self, changed: &[bool]) -> String {
        let changed = (0..self.columns.len()).filter(|&column| changed[column]);
        self.update_with(listed(
            changed.map(|c| format!("{} = ?{}", self.columns[c], c + 1)),
        ))
    }

    /// Sets those columns outside the key whose flag is bound to true.
    pub fn update_any(&self) -> String {
        let flags = self.update_flags();
        self.update_with(listed(self.other_columns().map(|(c, name)| {
            let (flag, value) = (flags + c, c + 1);
            format!("{name} = CASE WHEN ?{flag} THEN ?{value} ELSE {name} END")
        })))
    }

    /// Takes `columns`, of which the first is the key, for each row in turn.
    pub fn update_many(&self, columns: &[usize], rows: usize) -> String {
        let names = || columns.iter().map(|&column| self.columns[column].clone());
        format!(
            "INSERT OR FAIL INTO {} AS kept ({}) VALUES {} ON CONFLICT ({}) DO UPDATE SET {}",
            self.table,
            listed(names()),
            parameters(columns.len(), rows),
            self.columns[columns[0]],
            listed(
                names()
                    .skip(1)
                    .map(|name| format!("{name} = excluded.{name}"))
            ),
        )
    }

    fn update_with(&self, mut assignments: String) -> String {
        if assignments.is_empty() {
            // The row must still be counted. SQLite writes nothing if it comes out the same.
            let any = self.other_columns().next().map(|(_, name)| name);
            assignments = format!("{0} = {0}", any.unwrap_or(&self.columns[0]));
        }
        let row = self.row(self.update_identity());
        format!(
            "UPDATE OR FAIL {} SET {assignments} WHERE {row}",
            self.table
        )
    }

    /// The identity is bound from parameter 1.
    pub fn delete(&self) -> String {
        format!("DELETE FROM {} WHERE {}", self.table, self.row(1))
    }

    /// All columns of a row, whose identity is bound from parameter 1.
    pub fn select(&self) -> String {
        let columns = self.columns.join(", ");
        format!("SELECT {columns} FROM {} WHERE {}", self.table, self.row(1))
    }

    /// For a key of one column, from parameter 1 to parameter 2.
    pub fn delete_range(&self) -> String {
        let key = &self.columns[self.identity[0]];
        format!("DELETE FROM {} WHERE {key} BETWEEN ?1 AND ?2", self.table)
    }

    /// The first `depth + 1` columns of the key are bound from parameter 1.
    pub fn delete_above(&self, depth: usize) -> String {
        let terms = (0..=depth).map(|place| {
            let operator = if place < depth { "=" } else { ">" };
            self.key_term(place, operator, 1)
        });
        let terms = terms.collect::<Vec<_>>().join(" AND ");
        format!("DELETE FROM {} WHERE {terms}", self.table)
    }

    pub fn truncate(&self) -> String {
        format!("DELETE FROM {}", self.table)
    }

    /// The condition for one row, whose identity is bound from parameter `first`.
    fn row(&self, first: usize) -> String {
        let Some(rowid) = self.rowid else {
            let operator = if self.nullable_key { "IS" } else { "=" };
            let terms = (0..self.identity.len()).map(|place| self.key_term(place, operator, first));
            return terms.collect::<Vec<_>>().join(" AND ");
        };
        // Of several equal rows any one will do, but 1 is not 1.0, nor 'a' 'A'.
        let parameters = || (first..first + self.columns.len()).map(|n| format!("?{n}"));
        format!(
            "{rowid} = (SELECT {rowid} FROM {} WHERE ({}) IS ({}) AND ({}) = ({}) LIMIT 1)",
            self.table,
            listed(self.columns.iter().map(|c| format!("{c} COLLATE BINARY"))),
            listed(parameters()),
            listed(self.columns.iter().map(|c| format!("typeof({c})"))),
            listed(parameters().map(|parameter| format!("typeof({parameter})"))),
        )
    }

    fn key_term(&self, place: usize, operator: &str, first: usize) -> String {
        let (column, collation) = (&self.columns[self.identity[place]], &self.collations[place]);
        format!("{column} {operator} ?{}{collation}", first + place)
    }

    fn other_columns(&self) -> impl Iterator<Item = (usize, &String)> {
        let columns = self.columns.iter().enumerate();
        columns.filter(|(column, _)| !self.identity.contains(column))
    }
}

fn parameters(columns: usize, rows: usize) -> String {
    vec![format!("({})", vec!["?"; columns].join(", ")); rows].join(", ")
}
