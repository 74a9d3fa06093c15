//! PostgreSQL's types, as the source has them.

use std::sync::Arc;

use super::oid;
use crate::schema::quoted;

/// Types with a lower OID are built in, and have that OID in every database.
const FIRST_LOCAL_OID: u32 = 10_000;

/// The type of a column, or of a part of its values.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PostgresType {
    /// As `CREATE TABLE` writes it, with its modifier, and with its schema unless it is built in.
    pub sql: String,
    /// Its number at the source.
    pub oid: u32,
    /// The schema that it is in.
    pub namespace: String,
    /// Its name in `pg_type`.
    pub name: String,
    /// What it is made of.
    pub kind: TypeKind,
}

/// What a [`PostgresType`] is made of.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum TypeKind {
    /// A type that is written in C: built in, or an extension's.
    Base {
        /// Whether the column that it is in is journalled as send forms.
        binary: bool,
    },
    /// Its labels, in their order.
    Enum(Vec<String>),
    /// The type that it restricts.
    Domain(Arc<PostgresType>),
    /// The type of its elements.
    Array(Arc<PostgresType>),
    /// A range.
    Range {
        /// The type of its bounds.
        of: Arc<PostgresType>,
        /// The name of its multirange, as SQL.
        multirange: String,
        /// The options of `CREATE TYPE` that order its bounds otherwise than their type does.
        order: Vec<String>,
    },
    /// The type of its ranges.
    Multirange(Arc<PostgresType>),
    /// The names and types of its fields.
    Composite(Vec<(String, Arc<PostgresType>)>),
}

impl PostgresType {
    /// Whether every database has it.
    pub fn is_built_in(&self) -> bool {
        self.oid < FIRST_LOCAL_OID
    }

    /// Whether its values are send forms in [`Value::Blob`](crate::Value::Blob). Otherwise they
    /// are text forms in [`Value::Text`](crate::Value::Text).
    pub fn is_binary(&self) -> bool {
        match self.kind {
            TypeKind::Base { binary } => binary,
            _ => self.parts().iter().all(|part| part.is_binary()),
        }
    }

    /// Whether a client can give a server values of it. Only the server makes a `pg_node_tree`.
    pub fn takes_input(&self) -> bool {
        !oid::is_output_only(self.oid) && self.parts().into_iter().all(Self::takes_input)
    }

    /// Itself, or the type under a domain.
    pub fn underlying(&self) -> &Self {
        match &self.kind {
            TypeKind::Domain(of) => of.underlying(),
            _ => self,
        }
    }

    /// The types that a database must be given before it can use this one, which may be among
    /// them. Each comes after those that it is made of.
    pub fn prerequisites(&self) -> Vec<&Self> {
        let mut all: Vec<&Self> = Vec::new();
        for needed in self.parts().into_iter().flat_map(Self::prerequisites) {
            if all.iter().all(|known| known.oid != needed.oid) {
                all.push(needed);
            }
        }
        let comes_with_its_part = matches!(self.kind, TypeKind::Array(_) | TypeKind::Multirange(_));
        if !self.is_built_in() && !comes_with_its_part {
            all.push(self);
        }
        all
    }

    /// Differs whenever the layout of its values does. An enum's labels have no part in that.
    pub fn signature(&self) -> String {
        let mut parts: Vec<_> = self.parts().into_iter().map(Self::signature).collect();
        if let TypeKind::Range { order, .. } = &self.kind {
            parts.extend_from_slice(order);
        }
        match parts.is_empty() || self.is_built_in() {
            true => self.sql.clone(),
            false => format!("{} of ({})", self.sql, parts.join(", ")),
        }
    }

    /// Its name with its schema, as SQL.
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", quoted(&self.namespace), quoted(&self.name))
    }

    /// The statement that creates one of [`Self::prerequisites`]. `None`: only its extension can.
    ///
    /// A domain gets no constraints: the source has checked its values, or has chosen not to.
    pub fn create_statement(&self) -> Option<String> {
        let name = self.qualified_name();
        Some(match &self.kind {
            TypeKind::Enum(labels) => {
                let labels: Vec<_> = labels.iter().map(|label| literal(label)).collect();
                format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", "))
            }
            TypeKind::Domain(of) => format!("CREATE DOMAIN {name} AS {}", of.sql),
            TypeKind::Range {
                of,
                multirange,
                order,
            } => format!(
                "CREATE TYPE {name} AS RANGE (subtype = {}, multirange_type_name = {multirange}{})",
                of.sql,
                order.iter().flat_map(|it| [", ", it]).collect::<String>()
            ),
            TypeKind::Composite(fields) => {
                let field =
                    |(name, of): &(String, Arc<Self>)| format!("{} {}", quoted(name), of.sql);
                let fields: Vec<_> = fields.iter().map(field).collect();
                format!("CREATE TYPE {name} AS ({})", fields.join(", "))
            }
            TypeKind::Base { .. } | TypeKind::Array(_) | TypeKind::Multirange(_) => return None,
        })
    }

    /// Whether its send forms name a type by an OID that differs between databases.
    pub fn holds_local_oids(&self) -> bool {
        let names_its_parts = matches!(self.kind, TypeKind::Array(_) | TypeKind::Composite(_));
        let is_affected =
            |part: &&Self| names_its_parts && !part.is_built_in() || part.holds_local_oids();
        self.parts().iter().any(is_affected)
    }

    /// Makes a send form the same in every database, by zeroing such OIDs, which a server does not
    /// check. Decoded values have been through this. `None`: the form is not of this type.
    pub fn erase_local_oids(&self, form: &mut [u8]) -> Option<()> {
        let mut rest = form;
        match &self.kind {
            TypeKind::Base { .. } | TypeKind::Enum(_) => {}
            TypeKind::Domain(of) => of.erase_local_oids(rest)?,
            TypeKind::Array(of) => {
                let dimensions = i32::from_be_bytes(*word(&mut rest)?);
                word(&mut rest)?;
                of.erase_oid(word(&mut rest)?);
                rest.split_off_mut(..8 * usize::try_from(dimensions).ok()?)?;
                of.erase_in_all(rest)?;
            }
            TypeKind::Range { of, .. } => of.erase_in_all(rest.get_mut(1..)?)?,
            TypeKind::Multirange(of) => of.erase_in_all(rest.get_mut(4..)?)?,
            TypeKind::Composite(fields) => {
                word(&mut rest)?;
                for (_, of) in fields {
                    of.erase_oid(word(&mut rest)?);
                    of.erase_in_next(&mut rest)?;
                }
            }
        }
        Some(())
    }

    fn erase_oid(&self, oid: &mut [u8; 4]) {
        if !self.is_built_in() {
            *oid = [0; 4];
        }
    }

    fn erase_in_all(&self, mut rest: &mut [u8]) -> Option<()> {
        while !rest.is_empty() {
            self.erase_in_next(&mut rest)?;
        }
        Some(())
    }

    /// Passes a value that follows its length, which is negative for NULL.
    fn erase_in_next(&self, rest: &mut &mut [u8]) -> Option<()> {
        match usize::try_from(i32::from_be_bytes(*word(rest)?)) {
            Ok(length) => self.erase_local_oids(rest.split_off_mut(..length)?),
            Err(_) => Some(()),
        }
    }

    fn parts(&self) -> Vec<&Self> {
        match &self.kind {
            TypeKind::Base { .. } | TypeKind::Enum(_) => Vec::new(),
            TypeKind::Domain(of)
            | TypeKind::Array(of)
            | TypeKind::Range { of, .. }
            | TypeKind::Multirange(of) => vec![of],
            TypeKind::Composite(fields) => fields.iter().map(|(_, of)| &**of).collect(),
        }
    }
}

fn word<'a>(rest: &mut &'a mut [u8]) -> Option<&'a mut [u8; 4]> {
    rest.split_off_mut(..4)?.first_chunk_mut()
}

/// Text as SQL, whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
