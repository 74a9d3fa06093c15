//! Filters and computed columns: SQL expressions over one row, with PostgreSQL's meaning.
//!
//! `parse` gives a tree of names, `check` binds it to a table's columns and gives it types, and
//! `evaluate` runs it. A fault never holds a value of the row.

mod calendar;
mod cast;
mod check;
mod datum;
mod evaluate;
mod function;
mod input;
mod number;
mod parse;
mod signature;
mod text;
mod type_name;

use crate::schema::form::Form;
use crate::{Changes, Row};
pub(super) use cast::{can_cast, store_exactly};
pub(super) use datum::{Datum, Fault, Outcome, Type};
use evaluate::Evaluation;
use function::Function;
pub(super) use input::{Columns, Input};
use number::Operator;
pub(super) use parse::{known_type, sql_type};

#[derive(Clone, Debug)]
enum Node {
    /// A column, and whether its name was quoted. Only before the check.
    Name(String, bool),
    /// A literal whose type depends on where it stands. Only before the check.
    Quoted(String),
    /// An index into [`Expression::inputs`].
    Input(usize),
    /// The same, with the blanks that pad a `char(n)`.
    Padded(usize),
    Constant(Datum<'static>),
    /// Operators that are applied from left to right. However long, it is one level deep.
    Chain(Box<Node>, Vec<(Operator, Node)>),
    Cast(Box<Node>, Form),
    /// `IN` with constants, which are sorted, and whether NULL is among them.
    Among(Box<Node>, Vec<Datum<'static>>, bool),
    Call(Function, Vec<Node>),
}

/// An expression that is not yet bound to a table.
#[derive(Debug)]
pub(super) struct Syntax {
    root: Node,
    /// Its text without spacing and comments.
    pub spelling: String,
}

/// An expression over the rows of one table.
pub(super) struct Expression {
    root: Node,
    pub inputs: Vec<Input>,
    pub kind: Type,
}

impl Expression {
    #[inline]
    pub fn evaluate<'a>(&'a self, changes: &'a Changes, row: Row) -> Outcome<Datum<'a>> {
        self.on(changes, row).value(&self.root)
    }

    /// Whether a condition is true, and not false or NULL.
    #[inline]
    pub fn holds(&self, changes: &Changes, row: Row) -> Outcome<bool> {
        Ok(self.on(changes, row).truth(&self.root)? == Some(true))
    }

    fn on<'a>(&'a self, changes: &'a Changes, row: Row) -> Evaluation<'a> {
        Evaluation {
            inputs: &self.inputs,
            changes,
            row,
        }
    }
}
