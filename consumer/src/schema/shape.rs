//! What a target remembers of a [`Schema`], to notice a change and to tell what changed.

use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};

use crate::schema::quoted;
use crate::{Column, ColumnType, Role, Schema, Storage};

/// All that matters of a [`Schema`], as text that a target stores and gives back.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Shape(pub String);

/// A shape, taken apart. Changing its form makes every target reload.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Parts {
    /// All about the table as a whole. None of it can change in place.
    pub table: String,
    pub key: Vec<usize>,
    /// The column that is a hidden rowid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rowid: Option<usize>,
    pub columns: Vec<ColumnPart>,
    #[serde(default, skip_serializing_if = "Role::is_mirror")]
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<crate::LeftOut>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_only: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<ColumnPart>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct ColumnPart {
    pub name: String,
    pub id: Option<u32>,
    /// Its type and collation.
    pub kind: String,
}

impl Schema {
    /// The text that a target stores.
    pub fn shape(&self) -> Shape {
        Parts::of(self).shape()
    }
}

impl Parts {
    pub fn of(schema: &Schema) -> Self {
        let hints = &schema.hints;
        let mut table = String::from(match hints.sqlite {
            Some(Storage::RowidAlias) => "integer key",
            Some(Storage::HiddenRowid) => "rowid key",
            Some(Storage::WithoutRowid) => "clustered key",
            Some(Storage::Indexed) | None => "key",
        });
        if hints.strict {
            table.push_str(" strict");
        }
        if let Some(number) = hints.number {
            let _ = write!(table, " #{number}");
        }
        if let Some(generation) = &hints.generation {
            let _ = write!(table, " generation {generation}");
        }
        if let Some(mapping) = hints.mapping {
            let _ = write!(table, " mapping {mapping:016x}");
        }
        let is_hidden = hints.sqlite == Some(Storage::HiddenRowid);
        Self {
            table,
            key: schema.key.clone(),
            rowid: schema.key.first().copied().filter(|_| is_hidden),
            columns: schema.columns.iter().map(ColumnPart::of).collect(),
            role: hints.role.clone(),
            left_out: hints.left_out.clone(),
            changes_only: hints.changes_only,
            former: hints.former.clone(),
        }
    }

    fn shape(&self) -> Shape {
        Shape(serde_json::to_string(self).expect("strings and numbers"))
    }

    /// Whether a request for changes has left such a column behind. Its values are not the user's.
    pub fn has_former(&self, name: &str) -> bool {
        self.former.iter().any(|former| former.name == name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &ColumnPart> {
        self.key.iter().filter_map(|at| self.columns.get(*at))
    }

    /// All about the table but its mapping.
    pub(super) fn origin(&self) -> &str {
        self.table.split(" mapping ").next().unwrap_or_default()
    }

    /// How its rows are keyed and typed.
    pub(super) fn storage(&self) -> &str {
        let unnumbered = self.origin().split(" #").next().unwrap_or_default();
        unnumbered.split(" generation ").next().unwrap_or_default()
    }

    fn head(&self) -> String {
        let key = self.key_columns().map(|column| quoted(&column.name));
        format!("{} ({})", self.table, Vec::from_iter(key).join(", "))
    }
}

impl ColumnPart {
    pub(crate) fn of(column: &Column) -> Self {
        let mut kind = match &column.kind {
            ColumnType::Integer => "integer".into(),
            ColumnType::Real => "real".into(),
            ColumnType::Text => "text".into(),
            ColumnType::Blob => "blob".into(),
            ColumnType::Decimal { scale, .. } => format!("decimal {scale}"),
            ColumnType::Date => "date".into(),
            ColumnType::Time => "time".into(),
            ColumnType::Timestamp => "timestamp".into(),
            ColumnType::Instant => "instant".into(),
            ColumnType::Chosen(form) => format!("chosen {form}"),
            ColumnType::Declared(name) => format!("declared {name}"),
            ColumnType::Postgres(kind) => format!("postgres {}", kind.signature()),
        };
        if let Some(number) = column.source_type {
            let _ = write!(kind, " from {number}");
        }
        if let Some(collation) = &column.collation {
            let _ = write!(kind, " collate {collation}");
        }
        Self {
            name: column.name.clone(),
            id: column.id,
            kind,
        }
    }
}

impl Display for ColumnPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", quoted(&self.name), self.kind)?;
        self.id.map_or(Ok(()), |id| write!(f, " #{id}"))
    }
}

impl Shape {
    /// `None` if it is no text that [`Schema::shape`] gave.
    pub(crate) fn parts(&self) -> Option<Parts> {
        serde_json::from_str(&self.0).ok()
    }

    /// What the table is for.
    pub fn role(&self) -> Role {
        self.parts().map(|parts| parts.role).unwrap_or_default()
    }

    /// Whether its key is a SQLite table's hidden rowid.
    pub fn has_rowid(&self) -> bool {
        self.parts().is_some_and(|parts| parts.rowid.is_some())
    }

    /// Whether a request for changes has fed it since its last load.
    pub(crate) fn has_changes_only(&self) -> bool {
        self.parts().is_some_and(|parts| parts.changes_only)
    }

    /// The same, for a table that a request for changes has taken over.
    pub(crate) fn with_changes_only(&self) -> Self {
        let marked = self.parts().map(|parts| Parts {
            changes_only: true,
            ..parts
        });
        marked.as_ref().map_or_else(|| self.clone(), Parts::shape)
    }

    /// Whether a mapping or an exit has a say in its rows.
    pub(crate) fn is_mapped(&self) -> bool {
        self.parts()
            .is_some_and(|parts| parts.table.contains(" mapping "))
    }

    /// The source's number for the table, where that survives a rename.
    pub(crate) fn number(&self) -> Option<u32> {
        let table = self.parts()?.table;
        let mut words = table.split(' ');
        words.find_map(|word| word.strip_prefix('#')?.parse().ok())
    }

    /// The key of `other`, or its first column, that this does not have.
    pub(crate) fn first_lack(&self, other: &Shape) -> Option<String> {
        let (Some(own), Some(other)) = (self.parts(), other.parts()) else {
            return Some(other.0.clone());
        };
        if own.head() != other.head() {
            return Some(other.head());
        }
        let mut columns = other.columns.iter();
        let lacking = columns.find(|column| !own.columns.contains(column));
        lacking.map(ColumnPart::to_string)
    }
}
