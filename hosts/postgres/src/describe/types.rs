//! A column's type, described in full: the consumer reads rows when the catalog has moved on.

use std::collections::BTreeMap;

use pgrx::pg_sys::{self, Oid};
use serde_json::{Value, json};

use crate::catalog::{self, Basis, Kind, Type};

/// Types are written out at each use, so nesting can double their number at each level.
const MAX_TYPES: usize = 10_000;

/// What a table's description rests on.
#[derive(Default)]
pub struct Dependencies {
    pub bases: Vec<Basis>,
    /// What stored values mean, by oid: each enum label's text, and each composite's fields.
    meanings: BTreeMap<u32, String>,
    types: usize,
}

impl Dependencies {
    /// Whether a value that was encoded under these would be encoded otherwise under those.
    pub fn differs_in_meaning(&self, later: &Self) -> bool {
        let mut meanings = self.meanings.iter();
        meanings.any(|(oid, meaning)| later.meanings.get(oid).is_some_and(|it| it != meaning))
    }
}

pub struct Description {
    pub of: Type,
    pub json: Value,
    /// It and all the types inside it have a binary form.
    pub is_binary: bool,
}

/// `None` if it has just been dropped, or the table has too many types.
pub fn describe(oid: Oid, typmod: i32, dependencies: &mut Dependencies) -> Option<Description> {
    // SAFETY: it raises an error before types that are nested too deeply overflow the stack.
    unsafe { pg_sys::check_stack_depth() };
    dependencies.types += 1;
    let of = catalog::type_of(oid).filter(|_| dependencies.types <= MAX_TYPES)?;
    let mut json = json!({
        "oid": oid.to_u32(),
        "schema": catalog::schema_name(of.schema),
        "name": of.name,
        "sql": catalog::type_sql(oid, typmod),
        "typmod": typmod,
    });
    if oid.to_u32() >= pg_sys::FirstNormalObjectId {
        dependencies
            .bases
            .push(Basis::Type(catalog::type_hash(oid)));
        if let Some(extension) = catalog::extension_of_type(oid) {
            json["extension"] = extension.into();
        }
    }
    let mut is_binary = of.is_binary;
    let mut inner = |oid, typmod| {
        let inner = describe(oid, typmod, dependencies)?;
        is_binary &= inner.is_binary;
        Some(inner.json)
    };
    let kind = match of.kind {
        Kind::Base => "base",
        Kind::Enum => {
            let labels = catalog::labels(oid);
            json["labels"] = labels.iter().map(|(_, label)| label.as_str()).collect();
            dependencies.bases.push(Basis::Labels);
            dependencies.meanings.extend(labels);
            "enum"
        }
        Kind::Domain { of, typmod } => {
            json["of"] = inner(of, typmod)?;
            "domain"
        }
        Kind::Array { of } => {
            json["of"] = inner(of, typmod)?;
            "array"
        }
        Kind::Range { of, multirange } => {
            json["of"] = inner(of, -1)?;
            json["multirange"] = catalog::type_sql(multirange, -1).into();
            json["collation"] = catalog::range_collation(oid).into();
            json["operator_class"] = catalog::range_operator_class(oid).into();
            "range"
        }
        Kind::Multirange { of } => {
            json["of"] = inner(of, -1)?;
            "multirange"
        }
        Kind::Composite { relation } => {
            let attributes = catalog::attributes(relation);
            let fields = attributes.iter().map(|field| {
                Some(json!({ "name": field.name, "type": inner(field.of, field.typmod)? }))
            });
            json["fields"] = fields.collect::<Option<_>>()?;
            let numbers: Vec<_> = attributes.iter().map(|field| field.number).collect();
            dependencies.bases.push(Basis::Relation(relation.to_u32()));
            (dependencies.meanings).insert(oid.to_u32(), format!("{numbers:?}"));
            "composite"
        }
    };
    json["kind"] = kind.into();
    Some(Description {
        of,
        json,
        is_binary,
    })
}
