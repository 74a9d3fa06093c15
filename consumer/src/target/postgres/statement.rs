//! The SQL that applies one kind of change to one row or many.

use tokio_postgres::types::Type;

use std::sync::Arc;

use super::deferrable::Twins;
use super::describe::ColumnFacts;
use crate::schema::quoted;
use crate::target::sql::joined;

/// A table as statements see it. Its columns are the schema's.
#[derive(Clone)]
pub(super) struct Relation {
    pub path: String,
    /// The same, without the tables that inherit from it.
    pub own_rows: String,
    pub columns: Vec<ColumnFacts>,
    /// For each column, whether its values travel as text.
    pub as_text: Vec<bool>,
    pub key: Vec<usize>,
    /// Where there is no key, the columns of which tapline has indexed a hash.
    pub hashed: Vec<usize>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct Template {
    pub verb: Verb,
    /// Whether the server checks that each change touches one row.
    pub is_counted: bool,
    pub rows: Rows,
    /// The columns that are written, each with whether only some of the rows write it.
    pub written: Vec<(usize, bool)>,
    /// The columns by which a row is found, each with whether it is NULL.
    pub found_by: Vec<(usize, bool)>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum Verb {
    Insert,
    Upsert,
    /// Inserts the rows that are not found.
    InsertMissing,
    Update,
    Delete,
    /// The last column that it is found by must be greater, not equal.
    DeleteAbove,
    /// Moves the rows to this other table.
    Park(String),
    /// Fails if one of the rows shares a unique value with another.
    FindTwins(Arc<Twins>),
    /// Selects the rows, each after its place among those sought, from 1.
    Find,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Rows {
    /// So many, with a parameter for each value.
    Listed(usize),
    /// Any number, with an array for each column.
    Arrays,
}

/// What one parameter holds for each row.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Input {
    Old(usize),
    New(usize),
    /// Whether the row writes the column.
    Writes(usize),
}

impl Template {
    pub fn inputs(&self) -> Vec<Input> {
        let old = self.found_by.iter().filter(|(_, is_null)| !is_null);
        let new = self.written.iter().map(|&(column, _)| Input::New(column));
        let flags = self.written.iter().filter(|(_, sometimes)| *sometimes);
        let old = old.map(|&(column, _)| Input::Old(column));
        old.chain(new)
            .chain(flags.map(|&(column, _)| Input::Writes(column)))
            .collect()
    }
}

impl Relation {
    pub fn name(&self, column: usize) -> String {
        quoted(&self.columns[column].column.name)
    }

    pub fn names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        joined(columns.into_iter().map(|column| self.name(column)), ", ")
    }

    /// All columns but those that the server computes.
    pub fn writable(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&column| !self.columns[column].column.generated)
    }

    /// The type that an input travels as, and its OID.
    pub fn carrier(&self, input: Input) -> (&str, u32) {
        match input {
            Input::Writes(_) => ("boolean", Type::BOOL.oid()),
            Input::Old(c) | Input::New(c) if self.as_text[c] => ("text", Type::TEXT.oid()),
            Input::Old(c) | Input::New(c) => (&self.columns[c].base, self.columns[c].base_oid),
        }
    }

    pub fn has_array(&self, input: Input) -> bool {
        match input {
            Input::Writes(_) => true,
            Input::Old(c) | Input::New(c) => self.as_text[c] || self.columns[c].has_array,
        }
    }

    pub fn hash(&self, value: impl Fn(usize) -> String) -> String {
        let values = joined(self.hashed.iter().map(|&column| value(column)), ", ");
        format!("hash_record_extended(ROW({values}), 0)")
    }

    pub fn sql(&self, template: &Template) -> String {
        let builder = Builder {
            relation: self,
            template,
            inputs: template.inputs(),
        };
        builder.statement()
    }
}

struct Builder<'a> {
    relation: &'a Relation,
    template: &'a Template,
    inputs: Vec<Input>,
}

impl Builder<'_> {
    fn statement(&self) -> String {
        let (relation, path) = (self.relation, &self.relation.own_rows);
        let written = || self.template.written.iter().map(|&(column, _)| column);
        let insert = || {
            let values = joined(written().map(|column| self.value(Input::New(column))), ", ");
            let (names, source) = (relation.names(written()), self.source("FROM"));
            format!(
                "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} {source}",
                relation.path
            )
        };
        let delete = || {
            format!(
                "DELETE FROM {path} t {} WHERE {}",
                self.source("USING"),
                self.condition()
            )
        };
        match &self.template.verb {
            Verb::Insert => insert(),
            Verb::Upsert => {
                let set = |column| format!("{0} = excluded.{0}", relation.name(column));
                let set = joined(
                    written().filter(|c| !relation.key.contains(c)).map(set),
                    ", ",
                );
                let action = if set.is_empty() {
                    "NOTHING"
                } else {
                    "UPDATE SET"
                };
                let key = relation.names(relation.key.iter().copied());
                format!("{} ON CONFLICT ({key}) DO {action} {set}", insert())
            }
            Verb::InsertMissing => {
                format!(
                    "{} WHERE NOT EXISTS (SELECT FROM {path} t WHERE {})",
                    insert(),
                    self.condition()
                )
            }
            Verb::Update if self.template.written.is_empty() => {
                // Nothing changes, but the row must be there.
                let column = relation
                    .writable()
                    .find(|&c| !relation.columns[c].always_identity);
                let name = relation.name(column.unwrap_or(0));
                let source = self.source("FROM");
                format!(
                    "UPDATE {path} t SET {name} = t.{name} {source} WHERE {}",
                    self.condition()
                )
            }
            Verb::Update => {
                let set = joined(
                    self.template
                        .written
                        .iter()
                        .map(|&column| self.assignment(column)),
                    ", ",
                );
                format!(
                    "UPDATE {path} t SET {set} {} WHERE {}",
                    self.source("FROM"),
                    self.condition()
                )
            }
            Verb::Find => {
                let value = |column: usize| {
                    let cast = if relation.as_text[column] {
                        "::text"
                    } else {
                        ""
                    };
                    format!("t.{}{cast}", relation.name(column))
                };
                format!(
                    "SELECT v.n, {} FROM (SELECT row_number() OVER () AS n{} {}) v, {path} t WHERE {}",
                    joined((0..relation.columns.len()).map(value), ", "),
                    if self.template.rows == Rows::Listed(1) {
                        ""
                    } else {
                        ", *"
                    },
                    self.source("FROM"),
                    self.condition()
                )
            }
            Verb::Delete | Verb::DeleteAbove => delete(),
            Verb::FindTwins(twins) => {
                let (source, found) = (self.source(","), self.condition());
                format!(
                    "{} {source} WHERE {found} AND {}",
                    twins.select, twins.condition
                )
            }
            Verb::Park(park) => format!(
                "WITH gone AS ({} RETURNING t.*) INSERT INTO {park} SELECT *, true FROM gone",
                delete()
            ),
        }
    }

    fn assignment(&self, (column, sometimes): (usize, bool)) -> String {
        let (name, value) = (self.relation.name(column), self.value(Input::New(column)));
        match sometimes {
            true => format!(
                "{name} = CASE WHEN {} THEN {value} ELSE t.{name} END",
                self.value(Input::Writes(column))
            ),
            false => format!("{name} = {value}"),
        }
    }

    /// The rows, as a table `v`. A single row needs none.
    fn source(&self, keyword: &str) -> String {
        let count = self.inputs.len();
        let cast = |row: usize, place: usize| {
            format!(
                "${}::{}",
                row * count + place + 1,
                self.relation.carrier(self.inputs[place]).0
            )
        };
        let rows = match self.template.rows {
            Rows::Listed(1) => return String::new(),
            Rows::Listed(rows) => {
                let row = |row| {
                    format!(
                        "({})",
                        joined((0..count).map(|place| cast(row, place)), ", ")
                    )
                };
                format!("VALUES {}", joined((0..rows).map(row), ", "))
            }
            // In FROM, unnest would first copy each array into a store of its own.
            Rows::Arrays => {
                format!(
                    "SELECT {}",
                    joined(
                        (0..count).map(|place| format!("unnest({}[])", cast(0, place))),
                        ", "
                    )
                )
            }
        };
        format!(
            "{keyword} ({rows}) v ({})",
            joined((0..count).map(|place| format!("c{place}")), ", ")
        )
    }

    fn value(&self, input: Input) -> String {
        let place = self.inputs.iter().position(|&other| other == input);
        let value = match (place, self.template.rows) {
            (None, _) => "NULL".to_owned(),
            (Some(place), Rows::Listed(1)) => {
                format!("${}::{}", place + 1, self.relation.carrier(input).0)
            }
            (Some(place), _) => format!("v.c{place}"),
        };
        match input {
            Input::Old(c) | Input::New(c) if self.relation.as_text[c] => {
                match self.relation.columns[c].base_oid == Type::REGCLASS.oid() {
                    // Its cast from text takes only names, and neither `-` nor a dropped table's OID.
                    true => format!("regclassin(textout({value}))"),
                    false => format!("{value}::{}", self.relation.columns[c].base),
                }
            }
            _ => value,
        }
    }

    fn condition(&self) -> String {
        if self.relation.key.is_empty() {
            return self.any_twin();
        }
        let found_by = &self.template.found_by;
        let part = |(place, &(column, is_null)): (usize, &(usize, bool))| {
            let value = self.value(Input::Old(column));
            let is_joined = self.template.rows != Rows::Listed(1);
            if is_null {
                format!("t.{} IS NULL", self.relation.name(column))
            } else if self.template.verb == Verb::DeleteAbove && place + 1 == found_by.len() {
                self.comparison(column, ">", &value)
            } else if place == 0 && is_joined && self.relation.columns[column].has_array {
                // With a plain "=", a plan that is made while the table is small may read the whole
                // index in the key's order. ANY gives that order no use, and leaves only look-ups.
                self.comparison(column, "=", &format!("ANY (ARRAY[{value}])"))
            } else {
                self.comparison(column, "=", &value)
            }
        };
        match found_by.is_empty() {
            true => "true".to_owned(),
            false => joined(found_by.iter().enumerate().map(part), " AND "),
        }
    }

    /// By the operator that the column's index serves.
    fn comparison(&self, column: usize, operator: &str, value: &str) -> String {
        let facts = &self.relation.columns[column];
        let schema = facts.operators.as_deref().unwrap_or("pg_catalog");
        format!(
            "t.{}::{} OPERATOR({schema}.{operator}) {value}",
            self.relation.name(column),
            facts.base
        )
    }

    /// Finds one of the rows that have just these values, whether or not their types can be compared.
    fn any_twin(&self) -> String {
        let relation = self.relation;
        let stored = |column| format!("t.{}", relation.name(column));
        let given = |column: usize| {
            format!(
                "{}::{}",
                self.value(Input::Old(column)),
                relation.columns[column].column.type_name
            )
        };
        let row = |value: &dyn Fn(usize) -> String| {
            joined(self.template.found_by.iter().map(|&(c, _)| value(c)), ", ")
        };
        let mut conditions = vec![format!(
            "record_image_eq(ROW({}), ROW({}))",
            row(&stored),
            row(&given)
        )];
        if relation.hashed.is_empty() {
            let indexed = |&&(column, is_null): &&(usize, bool)| {
                !is_null && relation.columns[column].operators.is_some()
            };
            let equal = |&(column, _): &(usize, bool)| {
                self.comparison(column, "=", &self.value(Input::Old(column)))
            };
            conditions.extend(self.template.found_by.iter().filter(indexed).map(equal));
        } else {
            conditions.push(format!(
                "{} = {}",
                relation.hash(stored),
                relation.hash(given)
            ));
        }
        let (path, conditions) = (&relation.own_rows, conditions.join(" AND "));
        format!(
            "(t.ctid, t.tableoid) = (SELECT t.ctid, t.tableoid FROM {path} t WHERE {conditions} LIMIT 1)"
        )
    }
}
