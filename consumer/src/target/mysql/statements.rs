//! The SQL that changes the rows of one table.

use std::sync::Arc;

use foldhash::HashMap;

use super::types::is_loose;
use super::{listed, quoted};
use crate::schema::form::Form;
use crate::target::server::dialect::Table;

/// Updates may change any combination of columns, so only so many statements are kept.
const MAX_WAYS: usize = 256;

/// Which statement a change needs.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum Way {
    Insert,
    /// Only where [`Statements::merges`].
    Upsert,
    Update {
        /// The columns that it leaves as they are.
        unchanged: Vec<usize>,
        /// Whether it changes what identifies the row.
        moves: bool,
        must_exist: bool,
    },
    Delete,
    DeleteAbove(usize),
    Truncate,
}

/// Where a parameter's value is: in a column of the new row, or of the old.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    New(usize),
    Old(usize),
}

pub(super) struct Statement {
    /// For one row.
    pub one: String,
    /// For several rows at once, each with the same parameters.
    pub many: Option<Many>,
    pub origins: Vec<Origin>,
    /// Whether MariaDB's bulk protocol may run it.
    pub bulk: bool,
}

pub(super) struct Many {
    head: String,
    row: String,
    joint: &'static str,
    tail: String,
    /// It is an insert that stands for an update: the rows that it found are its duplicates.
    pub merges: bool,
}

impl Many {
    pub fn text(&self, rows: usize) -> String {
        let rows = vec![&*self.row; rows].join(self.joint);
        format!("{}{rows}{}", self.head, self.tail)
    }
}

/// A condition, and the columns of the old row that are its parameters.
#[derive(Default)]
pub(super) struct Condition {
    pub sql: String,
    pub origins: Vec<Origin>,
}

pub(super) struct Statements {
    pub path: String,
    collation: &'static str,
    bulk: bool,
    /// Whether a duplicate key can only mean the row with that very key.
    pub merges: bool,
    made: HashMap<Way, Arc<Statement>>,
}

impl Statements {
    pub fn new(table: &Table, path: String, collation: &'static str, bulk: bool) -> Self {
        let key = &table.destination.schema.key;
        let is_plain = |&column: &usize| {
            let column = &table.columns[column];
            !column.nullable && !column.generated && !is_loose(&column.type_name)
        };
        Self {
            merges: !key.is_empty() && key.iter().all(is_plain) && !is_constrained(table),
            made: HashMap::default(),
            path,
            collation,
            bulk,
        }
    }

    pub fn get(&mut self, table: &Table, way: &Way) -> Arc<Statement> {
        if !self.made.contains_key(way) {
            if self.made.len() == MAX_WAYS {
                self.made.clear();
            }
            self.made
                .insert(way.clone(), Arc::new(self.make(table, way)));
        }
        Arc::clone(&self.made[way])
    }

    fn make(&self, table: &Table, way: &Way) -> Statement {
        let path = &self.path;
        let statement = |one, many, origins| Statement {
            one,
            many,
            origins,
            bulk: self.bulk,
        };
        match way {
            Way::Insert | Way::Upsert => {
                let columns: Vec<_> = writable(table).collect();
                let mut many = self.insert(table, &columns);
                if *way == Way::Upsert {
                    many.tail = on_duplicate(table, &[]);
                }
                let origins = columns.into_iter().map(Origin::New).collect();
                statement(many.text(1), Some(many), origins)
            }
            Way::Update {
                unchanged,
                moves,
                must_exist,
            } => {
                let (one, many, origins) = self.update(table, unchanged, *moves, *must_exist);
                statement(one, many, origins)
            }
            Way::Delete => {
                let Condition { sql, origins } = self.identity(table);
                let many = self.merges.then(|| self.delete_many(table, &sql));
                Statement {
                    bulk: self.bulk && many.is_none(),
                    ..statement(format!("DELETE FROM {path} WHERE {sql}"), many, origins)
                }
            }
            Way::DeleteAbove(depth) => {
                let key = &table.destination.schema.key;
                let Condition { sql, mut origins } = self.equal(table, &key[..*depth]);
                origins.push(Origin::Old(key[*depth]));
                let above = name(table, key[*depth]);
                let and = if sql.is_empty() { "" } else { " AND " };
                statement(
                    format!("DELETE FROM {path} WHERE {sql}{and}{above} > ?"),
                    None,
                    origins,
                )
            }
            // TRUNCATE would commit.
            Way::Truncate => Statement {
                bulk: false,
                ..statement(format!("DELETE FROM {path}"), None, Vec::new())
            },
        }
    }

    fn insert(&self, table: &Table, columns: &[usize]) -> Many {
        let names = listed(columns.iter().map(|&column| name(table, column)));
        Many {
            head: format!("INSERT INTO {} ({names}) VALUES ", self.path),
            row: format!("({})", listed(columns.iter().map(|_| "?"))),
            joint: ", ",
            tail: String::new(),
            merges: false,
        }
    }

    /// The server updates a set twice as fast by an insert that meets each key as a duplicate,
    /// since it then plans only once.
    fn update(
        &self,
        table: &Table,
        unchanged: &[usize],
        moves: bool,
        must_exist: bool,
    ) -> (String, Option<Many>, Vec<Origin>) {
        let key = &table.destination.schema.key;
        let is_set =
            |column: &usize| !unchanged.contains(column) && (moves || !key.contains(column));
        let set: Vec<_> = writable(table).filter(is_set).collect();
        // A column that is not assigned may take the time of the update.
        let assignments = listed(writable(table).map(|column| match name(table, column) {
            name if is_set(&column) => format!("{name} = ?"),
            name => format!("{name} = {name}"),
        }));
        let identity = self.identity(table);
        let one = format!(
            "UPDATE {} SET {assignments} WHERE {}",
            self.path, identity.sql
        );

        let may_omit = |&column: &usize| table.created && table.columns[column].nullable;
        let merges = self.merges && must_exist && !moves && unchanged.iter().all(may_omit);
        let many = merges.then(|| Many {
            tail: on_duplicate(table, unchanged),
            merges: true,
            ..self.insert(table, &[&set[..], key].concat())
        });
        let origins = set.into_iter().map(Origin::New).chain(identity.origins);
        (one, many, origins.collect())
    }

    fn delete_many(&self, table: &Table, identity: &str) -> Many {
        let head = format!("DELETE FROM {} WHERE ", self.path);
        let (head, row, joint, tail) = match table.destination.schema.key[..] {
            [column] => {
                let head = format!("{head}{} IN (", name(table, column));
                (head, placeholder(table, column), ", ", ")")
            }
            _ => (head, identity.to_owned(), " OR ", ""),
        };
        Many {
            head,
            row,
            joint,
            tail: tail.to_owned(),
            merges: false,
        }
    }

    /// Finds the row of a change. Of equal rows that have no key, it finds one.
    pub fn identity(&self, table: &Table) -> Condition {
        let key = &table.destination.schema.key;
        if !key.is_empty() {
            return self.equal(table, key);
        }
        let mut condition = self.equal(table, &writable(table).collect::<Vec<_>>());
        condition.sql.push_str(" LIMIT 1");
        condition
    }

    fn equal(&self, table: &Table, columns: &[usize]) -> Condition {
        let (mut parts, mut origins) = (Vec::new(), Vec::new());
        for &column in columns {
            let (name, value) = (name(table, column), placeholder(table, column));
            let equals = if table.columns[column].nullable {
                "<=>"
            } else {
                "="
            };
            parts.push(format!("{name} {equals} {value}"));
            // The first comparison can use an index, and the second is exact.
            if is_loose(&table.columns[column].type_name) {
                let collation = self.collation;
                parts.push(format!(
                    "CONVERT({name} USING utf8mb4) COLLATE {collation} <=> ?"
                ));
            }
            origins.resize(parts.len(), Origin::Old(column));
        }
        let sql = parts.join(" AND ");
        Condition { sql, origins }
    }
}

/// A stage has none of the indexes and triggers of the table that it is for.
pub(super) fn is_constrained(table: &Table) -> bool {
    table.destination.constrained && table.destination.stage.is_none()
}

fn on_duplicate(table: &Table, unchanged: &[usize]) -> String {
    let key = &table.destination.schema.key;
    let names = || key.iter().map(|&column| name(table, column));
    // A unique index that was made meanwhile could lead to another row. That then fails, by a NULL.
    let is_same: Vec<_> = names()
        .map(|name| format!("{name} = VALUES({name})"))
        .collect();
    let first = name(table, key[0]);
    let check = format!("{first} = IF({}, {first}, NULL)", is_same.join(" AND "));
    let others = writable(table).filter(|column| !key.contains(column));
    let others = others.map(|column| match name(table, column) {
        name if unchanged.contains(&column) => format!("{name} = {name}"),
        name => format!("{name} = VALUES({name})"),
    });
    format!(
        " ON DUPLICATE KEY UPDATE {}",
        listed([check].into_iter().chain(others))
    )
}

fn writable(table: &Table) -> impl Iterator<Item = usize> {
    (0..table.columns.len()).filter(|&column| !table.columns[column].generated)
}

fn name(table: &Table, column: usize) -> String {
    quoted(&table.columns[column].name)
}

/// A decimal travels as text, which a comparison might take for a floating-point number.
fn placeholder(table: &Table, column: usize) -> String {
    match table.forms[column] {
        Form::Decimal(Some((precision, scale))) => {
            format!("CAST(? AS DECIMAL({precision}, {scale}))")
        }
        _ => "?".to_owned(),
    }
}
