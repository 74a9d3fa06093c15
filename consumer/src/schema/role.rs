//! What a target table is for.

use serde::{Deserialize, Serialize};

use super::shape::ColumnPart;

/// What a target table is for. It is a part of its shape.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It holds the source's rows as they are now.
    #[default]
    Mirror,
    /// A hidden mirror that loads fill for a derived table. It is empty at all other times.
    State {
        /// What the derived table is.
        of: Derivation,
        /// Its name, as [`Schema::name`](super::Schema::name) has it.
        name: String,
        /// See [`Schema::namespace`](super::Schema::namespace).
        namespace: Option<String>,
    },
    /// A change table or a queue. No load replaces it.
    Derived {
        /// Which of them it is.
        kind: Derivation,
        /// See [`Schema::namespace`](super::Schema::namespace).
        namespace: Option<String>,
        /// Its columns that the source's present definition does not feed.
        retired: Vec<ColumnPart>,
    },
}

/// A kind of table that a load cannot make anew.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Derivation {
    /// A change table.
    Changes,
    /// A change table that starts together with all others of its request.
    Transactions,
    /// A queue, in which each record has a key of the target's.
    Queue,
}

impl Role {
    /// Whether the table is an ordinary copy of the source's rows.
    pub fn is_mirror(&self) -> bool {
        matches!(self, Self::Mirror)
    }

    /// Whether the table is a change table or a queue.
    pub fn is_derived(&self) -> bool {
        matches!(self, Self::Derived { .. })
    }

    /// Whether the table is a change table, whose rows are appended in their key's order and never
    /// looked for.
    pub(crate) fn only_grows(&self) -> bool {
        matches!(self, Self::Derived { kind, .. } if *kind != Derivation::Queue)
    }

    /// The name under which users know a table that is called `name` on the target.
    pub fn shown_name<'a>(&'a self, name: &'a str) -> &'a str {
        match self {
            Self::State { name, .. } => name,
            _ => name,
        }
    }
}
