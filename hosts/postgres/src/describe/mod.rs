//! Which relations are captured, under which table, and that table's definition.

mod missing;
mod types;

use pgrx::pg_sys;
use serde_json::json;
use tapline::{Column, Layout, Table};

use crate::catalog::{self, Attribute, Basis, Class, Index};
use crate::server;
use crate::value::{self, Form};
pub use missing::Holders;
pub use types::Dependencies;

/// `attgenerated` of a column that is computed when it is read. It is in no tuple.
const VIRTUAL: u8 = b'v';

#[derive(PartialEq, Eq)]
pub enum Coverage {
    Covered,
    /// It holds a user's rows, but the WAL does not.
    Uncovered(&'static str),
    Ignored,
}

/// Of the relation itself, wherever it stands among partitions.
pub fn coverage(class: &Class) -> Coverage {
    let is_ignored = class.oid.to_u32() < pg_sys::FirstNormalObjectId
        || class.persistence == pg_sys::RELPERSISTENCE_TEMP
        || class.is_transient
        || class.name.starts_with("_tapline");
    match class.kind {
        _ if is_ignored => Coverage::Ignored,
        pg_sys::RELKIND_RELATION if class.persistence == pg_sys::RELPERSISTENCE_UNLOGGED => {
            Coverage::Uncovered("it is unlogged, so its changes are not in the WAL")
        }
        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE => Coverage::Covered,
        pg_sys::RELKIND_FOREIGN_TABLE => Coverage::Uncovered("it is a foreign table"),
        pg_sys::RELKIND_MATVIEW => Coverage::Uncovered("it is a materialized view"),
        _ => Coverage::Ignored,
    }
}

/// The relation, and the partitioned tables above it.
pub fn lineage(class: &Class) -> impl Iterator<Item = Class> + use<> {
    std::iter::successors(Some(class.clone()), |class| {
        let parent = class.is_partition.then(|| catalog::parent(class.oid))?;
        catalog::class(parent?)
    })
}

pub fn root(class: &Class) -> Class {
    lineage(class).last().expect("it begins with the relation")
}

/// The table that the relation's rows count as, if they are captured.
pub fn covering_root(class: &Class) -> Option<Class> {
    let is_covered = |class: &Class| coverage(class) == Coverage::Covered;
    is_covered(class).then(|| root(class)).filter(is_covered)
}

/// The captured relations that hold a table's rows.
pub fn leaves(table: &Class) -> Vec<Class> {
    let (mut leaves, mut open) = (Vec::new(), vec![table.clone()]);
    while let Some(class) = open.pop() {
        if class.kind == pg_sys::RELKIND_PARTITIONED_TABLE {
            let children = catalog::children(class.oid).into_iter().rev();
            open.extend(children.filter_map(catalog::class));
        } else if coverage(&class) == Coverage::Covered {
            leaves.push(class);
        }
    }
    leaves
}

pub fn name(class: &Class) -> String {
    name_in(&catalog::schema_name(class.schema), &class.name)
}

/// No two tables get the same.
pub fn name_in(schema: &str, table: &str) -> String {
    let part = |name: &str| match name.contains(['.', '"']) {
        true => format!("\"{}\"", name.replace('"', "\"\"")),
        false => name.to_owned(),
    };
    match schema {
        "public" => part(table),
        _ => format!("{}.{}", part(schema), part(table)),
    }
}

pub struct Description {
    pub table: Table,
    /// One for each column.
    pub forms: Vec<Form>,
    pub dependencies: Dependencies,
}

/// A covered root's definition, or why it has none.
pub fn table(root: &Class, holders: &mut Holders) -> Result<Description, &'static str> {
    let is_virtual = |attribute: &Attribute| attribute.generated == VIRTUAL;
    let (computed, stored): (Vec<_>, Vec<_>) =
        (catalog::attributes(root.oid).into_iter()).partition(is_virtual);
    if stored.is_empty() {
        return Err("it has no columns");
    }
    let indexes = catalog::indexes(root.oid);
    let key = identity_index(root, &indexes).or(indexes.iter().find(|it| it.is_primary));
    let missing = holders.find(root, &stored);
    let (mut columns, mut forms) = (Vec::new(), Vec::new());
    let mut dependencies = Dependencies::default();
    dependencies.bases.push(Basis::Relation(root.oid.to_u32()));
    for attribute in &stored {
        let (mut column, form) = column(attribute, &mut dependencies)?;
        let place = |key: &Index| key.columns.iter().position(|it| *it == attribute.number);
        column.key = key.and_then(place).map(|place| place as u16);
        if let Some((leaf, attribute)) = missing.get(&attribute.name) {
            let value = form.missing_value(*leaf, attribute);
            let value = value.ok_or("the default of a column has no equivalent in UTF-8")?;
            (column.attributes).push(("missing".into(), value::hex(&value)));
        }
        columns.push(column);
        forms.push(form);
    }

    let is_secondary = |index: &&Index| {
        let is_stored = |number: &i16| stored.iter().any(|it| it.number == *number);
        key.is_none_or(|key| key.oid != index.oid)
            && index.columns.iter().all(is_stored)
            && catalog::class(index.oid).is_some_and(|it| it.access_method == pg_sys::BTREE_AM_OID)
    };
    let secondary: Vec<_> = indexes
        .iter()
        .filter(is_secondary)
        .map(|it| &it.columns)
        .collect();
    let computed: Vec<_> = computed.iter().map(|it| &it.name).collect();
    let attributes = present([
        ("engine", Some("postgres".into())),
        ("schema", Some(catalog::schema_name(root.schema))),
        ("table", Some(root.name.clone())),
        (
            "encoding",
            server::is_sql_ascii().then(|| "SQL_ASCII".into()),
        ),
        (
            "indexes",
            (!secondary.is_empty()).then(|| json!(secondary).to_string()),
        ),
        (
            "virtual",
            (!computed.is_empty()).then(|| json!(computed).to_string()),
        ),
    ]);
    let table = Table {
        number: root.oid.to_u32(),
        name: name(root),
        layout: Layout::Typed(columns),
        attributes,
    };
    Ok(Description {
        table,
        forms,
        dependencies,
    })
}

fn column(
    attribute: &Attribute,
    dependencies: &mut Dependencies,
) -> Result<(Column, Form), &'static str> {
    let described = types::describe(attribute.of, attribute.typmod, dependencies);
    let described =
        described.ok_or("its columns nest more than 10,000 types, or one is being dropped")?;
    let form = Form::new(&described.of, described.is_binary);
    let letter = |code: u8| (code != 0).then(|| char::from(code).to_string());
    let has_own_collation = attribute.collation != described.of.collation;
    let column = Column {
        id: attribute.number as u32,
        name: attribute.name.clone(),
        declared_type: catalog::type_sql(attribute.of, attribute.typmod),
        key: None,
        attributes: present([
            ("type", Some(described.json.to_string())),
            ("form", form.is_text().then(|| "text".into())),
            ("not_null", attribute.not_null.then(|| "1".into())),
            ("identity", letter(attribute.identity)),
            ("generated", letter(attribute.generated)),
            (
                "collation",
                has_own_collation.then(|| catalog::collation_sql(attribute.collation)),
            ),
        ]),
    };
    Ok((column, form))
}

fn present<const N: usize>(attributes: [(&str, Option<String>); N]) -> Vec<(String, String)> {
    let present = |(name, value): (&str, Option<String>)| Some((name.to_owned(), value?));
    attributes.into_iter().filter_map(present).collect()
}

/// The index whose columns the server logs of an old row.
fn identity_index<'a>(class: &Class, indexes: &'a [Index]) -> Option<&'a Index> {
    indexes.iter().find(|index| match class.replica_identity {
        pg_sys::REPLICA_IDENTITY_DEFAULT => index.is_primary,
        pg_sys::REPLICA_IDENTITY_INDEX => index.is_replica_identity,
        _ => false,
    })
}

/// What the WAL tells of the row that an update or a delete means.
pub enum Identity {
    Key,
    Full,
    /// Too little. `advice` is the statement that mends it.
    Lacking {
        advice: String,
    },
}

pub fn identity(leaf: &Class, table: &Table) -> Identity {
    if leaf.replica_identity == pg_sys::REPLICA_IDENTITY_FULL {
        return Identity::Full;
    }
    let (indexes, attributes) = (catalog::indexes(leaf.oid), catalog::attributes(leaf.oid));
    let key: Vec<_> = table
        .columns()
        .iter()
        .filter(|it| it.key.is_some())
        .collect();
    let holds_key = |index: &Index| {
        let is_held = |column: &&Column| {
            let own = attributes.iter().find(|it| it.name == column.name);
            own.is_some_and(|own| index.columns.contains(&own.number))
        };
        !key.is_empty() && key.iter().all(is_held)
    };
    if identity_index(leaf, &indexes).is_some_and(holds_key) {
        return Identity::Key;
    }
    let remedy = match indexes.iter().any(|it| it.is_primary && holds_key(it)) {
        true => "DEFAULT",
        false => "FULL",
    };
    let leaf = catalog::qualified_name(leaf);
    let advice = format!("ALTER TABLE {leaf} REPLICA IDENTITY {remedy}");
    Identity::Lacking { advice }
}

/// Why the journalled changes do not tell what became of a table's rows.
pub enum Cause {
    Rewrite,
    Partitions,
    /// With the statement that avoids it.
    Identity(String),
    Renamed,
    Dropped,
    Type,
    Value,
}

pub struct Reload {
    pub number: u32,
    pub name: String,
    pub cause: Cause,
}

impl Reload {
    pub fn new(root: &Class, cause: Cause) -> Self {
        let (number, name) = (root.oid.to_u32(), name(root));
        Self {
            number,
            name,
            cause,
        }
    }

    pub fn of(table: &Table, cause: Cause) -> Self {
        let (number, name) = (table.number, table.name.clone());
        Self {
            number,
            name,
            cause,
        }
    }

    /// A definition that only names the table, which may be gone, and the cause.
    pub fn stub(self) -> Table {
        let (cause, advice) = match self.cause {
            Cause::Rewrite => ("rewrite", None),
            Cause::Partitions => ("partitions", None),
            Cause::Identity(advice) => ("identity", Some(advice)),
            Cause::Renamed => ("renamed", None),
            Cause::Dropped => ("dropped", None),
            Cause::Type => ("type", None),
            Cause::Value => ("value", None),
        };
        let column = Column {
            id: 0,
            name: String::new(),
            declared_type: String::new(),
            key: None,
            attributes: Vec::new(),
        };
        Table {
            number: self.number,
            name: self.name,
            layout: Layout::Typed(vec![column]),
            attributes: present([
                ("engine", Some("postgres".into())),
                ("cause", Some(cause.into())),
                ("advice", advice),
            ]),
        }
    }
}
