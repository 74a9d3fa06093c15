//! From the definition that the host gives to the schema that a target gets.

use std::sync::Arc;

use serde::Deserialize;
use tapline::{Layout, Table};

use super::codec::Codec;
use super::{PostgresType, TypeKind, oid};
use crate::decode::Wishes;
use crate::schema::lasting;
use crate::{Changes, Column, ColumnType, Index, Schema};

/// Its tables keep their bare names on every target.
const DEFAULT_NAMESPACE: &str = "public";

/// A column's attribute `type`.
#[derive(Deserialize)]
struct Described {
    oid: u32,
    schema: String,
    name: String,
    sql: String,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    Base,
    Enum {
        labels: Vec<String>,
    },
    Domain {
        of: Box<Described>,
    },
    Array {
        of: Box<Described>,
    },
    Range {
        of: Box<Described>,
        multirange: String,
        collation: Option<String>,
        operator_class: Option<String>,
    },
    Multirange {
        of: Box<Described>,
    },
    Composite {
        fields: Vec<Field>,
    },
}

#[derive(Deserialize)]
struct Field {
    name: String,
    #[serde(rename = "type")]
    of: Described,
}

/// Whether a column's values are text forms, since its type has no send form.
pub fn is_text_form(column: &tapline::Column) -> bool {
    column.attribute("form") == Some("text")
}

/// The schema on a PostgreSQL target. `None` is whichever that target uses by default.
pub fn namespace_on_target(namespace: &str) -> Option<String> {
    (namespace != DEFAULT_NAMESPACE).then(|| namespace.to_owned())
}

/// `None` means that the definition is malformed.
pub(super) fn read(table: &Table, wishes: Wishes) -> Option<(Schema, Vec<Codec>)> {
    let Layout::Typed(described) = &table.layout else {
        return None;
    };
    let columns = described.iter().map(|it| column(it, wishes));
    let (columns, codecs) = columns.collect::<Option<_>>()?;
    let mut key: Vec<usize> = (0..described.len()).collect();
    key.retain(|&column| described[column].key.is_some());
    key.sort_by_key(|&column| described[column].key);

    let (namespace, name) = (table.attribute("schema")?, table.attribute("table")?);
    let mut schema = Schema::new(name, columns, key);
    if let Some(namespace) = namespace_on_target(namespace) {
        let joint = if wishes.has_namespaces() { '.' } else { '_' };
        schema.name = format!("{namespace}{joint}{name}");
        schema.namespace = wishes.has_namespaces().then_some(namespace);
    }
    schema.hints.number = Some(table.number);
    let indexes = table.attribute("indexes").unwrap_or("[]");
    for ids in serde_json::from_str::<Vec<Vec<u32>>>(indexes).ok()? {
        let place = |id: &u32| described.iter().position(|column| column.id == *id);
        let columns: Option<_> = ids.iter().map(place).collect();
        schema
            .indexes
            .extend(columns.map(|columns| Index { columns }));
    }
    Some((schema, codecs))
}

fn column(described: &tapline::Column, wishes: Wishes) -> Option<(Column, Codec)> {
    let kind: Described = serde_json::from_str(described.attribute("type")?).ok()?;
    let kind = kind.into_type(!is_text_form(described));
    // PostgreSQL turns `integer` into `oid`, or `cidr` into `inet`, without a rewrite.
    let source_type = Some(kind.underlying().oid).filter(|&it| !oid::is_text(it));
    let is_kept = wishes.postgres_values && kind.takes_input();
    let (codec, kind) = match is_kept {
        true => (Codec::untouched(&kind), ColumnType::Postgres(kind)),
        false => {
            let codec = Codec::portable(&kind);
            let kind = codec.column_type();
            (codec, kind)
        }
    };
    let mut column = Column::new(&described.name, kind);
    column.id = Some(described.id);
    column.source_type = source_type.filter(|_| !is_kept);
    if let Some(missing) = described.attribute("missing") {
        let mut scratch = Changes::default();
        let row = scratch.row(1);
        codec.set(&hex::decode(missing).ok()?, &mut scratch, row, 0)?;
        column.default = lasting(scratch.get(row, 0));
    }
    Some((column, codec))
}

impl Described {
    fn into_type(self, binary: bool) -> Arc<PostgresType> {
        let part = |of: Box<Self>| of.into_type(binary);
        let kind = match self.kind {
            Kind::Base => TypeKind::Base { binary },
            Kind::Enum { labels } => TypeKind::Enum(labels),
            Kind::Domain { of } => TypeKind::Domain(part(of)),
            Kind::Array { of } => TypeKind::Array(part(of)),
            Kind::Range {
                of,
                multirange,
                collation,
                operator_class,
            } => TypeKind::Range {
                of: part(of),
                multirange,
                order: [
                    collation.map(|name| format!("collation = {name}")),
                    operator_class.map(|name| format!("subtype_opclass = {name}")),
                ]
                .into_iter()
                .flatten()
                .collect(),
            },
            Kind::Multirange { of } => TypeKind::Multirange(part(of)),
            Kind::Composite { fields } => {
                let field = |field: Field| (field.name, field.of.into_type(binary));
                TypeKind::Composite(fields.into_iter().map(field).collect())
            }
        };
        Arc::new(PostgresType {
            sql: self.sql,
            oid: self.oid,
            namespace: self.schema,
            name: self.name,
            kind,
        })
    }
}
