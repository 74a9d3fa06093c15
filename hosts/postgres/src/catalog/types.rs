//! Types, and what uses them.

use pgrx::pg_sys::{self, Oid};

use super::{Author, Row, Version, optional, scan, versions};
use super::{
    DEPENDENTS, LABELS, LABELS_BY_TYPE, OPERATOR_CLASS_BY_OID, RANGE_BY_TYPE, TYPE_BY_OID,
};
use crate::server;

/// Their receive functions refuse what their send functions give for an empty value.
const REFUSE_EMPTY_FORMS: [Oid; 3] = [
    pg_sys::INT2VECTOROID,
    pg_sys::OIDVECTOROID,
    pg_sys::TSQUERYOID,
];
/// Their send form is an oid, which in another database is that of something else.
const NAME_OBJECTS: [Oid; 11] = [
    pg_sys::REGCLASSOID,
    pg_sys::REGCOLLATIONOID,
    pg_sys::REGCONFIGOID,
    pg_sys::REGDICTIONARYOID,
    pg_sys::REGNAMESPACEOID,
    pg_sys::REGOPERATOROID,
    pg_sys::REGOPEROID,
    pg_sys::REGPROCEDUREOID,
    pg_sys::REGPROCOID,
    pg_sys::REGROLEOID,
    pg_sys::REGTYPEOID,
];

pub struct Type {
    pub oid: Oid,
    pub name: String,
    pub schema: Oid,
    pub kind: Kind,
    pub length: i16,
    pub is_by_value: bool,
    pub collation: Oid,
    pub output: Oid,
    pub send: Oid,
    /// It has a send form that another database takes, and takes to mean the same.
    pub is_binary: bool,
}

pub enum Kind {
    Base,
    Enum,
    Domain { of: Oid, typmod: i32 },
    Array { of: Oid },
    Range { of: Oid, multirange: Oid },
    Multirange { of: Oid },
    Composite { relation: Oid },
}

pub fn type_of(oid: Oid) -> Option<Type> {
    // SAFETY: it is this catalog's row, and a transaction is open.
    let read = |row: &Row| unsafe {
        let it = row.fixed::<pg_sys::FormData_pg_type>();
        // int2vector and oidvector are subscripted too, but have forms of their own.
        let is_array = it.typsubscript.to_u32() == pg_sys::F_ARRAY_SUBSCRIPT_HANDLER
            && it.typstorage as u8 != pg_sys::TYPSTORAGE_PLAIN;
        let kind = match it.typtype as u8 {
            pg_sys::TYPTYPE_ENUM => Kind::Enum,
            pg_sys::TYPTYPE_DOMAIN => Kind::Domain {
                of: it.typbasetype,
                typmod: it.typtypmod,
            },
            pg_sys::TYPTYPE_RANGE => Kind::Range {
                of: pg_sys::get_range_subtype(oid),
                multirange: pg_sys::get_range_multirange(oid),
            },
            pg_sys::TYPTYPE_MULTIRANGE => Kind::Multirange {
                of: pg_sys::get_multirange_range(oid),
            },
            pg_sys::TYPTYPE_COMPOSITE => Kind::Composite {
                relation: it.typrelid,
            },
            _ if is_array => Kind::Array { of: it.typelem },
            _ => Kind::Base,
        };
        Some(Type {
            oid,
            name: server::name(&it.typname),
            schema: it.typnamespace,
            kind,
            length: it.typlen,
            is_by_value: it.typbyval,
            collation: it.typcollation,
            output: it.typoutput,
            send: it.typsend,
            is_binary: ![it.typsend, it.typreceive].contains(&pg_sys::InvalidOid)
                && !REFUSE_EMPTY_FORMS.contains(&oid)
                && !NAME_OBJECTS.contains(&oid),
        })
    };
    scan(TYPE_BY_OID, &[oid], read).pop()
}

/// As SQL text, with its schema unless it is built in.
pub fn type_sql(oid: Oid, typmod: i32) -> String {
    let flags = pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN
        | pg_sys::FORMAT_TYPE_FORCE_QUALIFY
        | pg_sys::FORMAT_TYPE_ALLOW_INVALID;
    // SAFETY: it gives a C string.
    let sql = unsafe { server::string(pg_sys::format_type_extended(oid, typmod, flags as u16)) };
    sql.strip_prefix("pg_catalog.").unwrap_or(&sql).to_owned()
}

/// How invalidations name it.
pub fn type_hash(oid: Oid) -> u32 {
    let (cache, none) = (pg_sys::SysCacheIdentifier::TYPEOID as _, 0.into());
    // SAFETY: that cache has this one key.
    unsafe { pg_sys::GetSysCacheHashValue(cache, oid.into(), none, none, none) }
}

pub fn collation_sql(oid: Oid) -> String {
    // SAFETY: it gives a C string.
    unsafe { server::string(pg_sys::generate_collation_name(oid)) }
}

/// The collation of a range's bounds as SQL text, unless it is their type's own.
pub fn range_collation(range: Oid) -> Option<String> {
    // SAFETY: a transaction is open.
    let (own, usual) = unsafe {
        let bounds = pg_sys::get_range_subtype(range);
        (
            pg_sys::get_range_collation(range),
            pg_sys::get_typcollation(bounds),
        )
    };
    (own != usual).then(|| collation_sql(own))
}

/// What orders a range's bounds as SQL text, unless it is a default.
pub fn range_operator_class(range: Oid) -> Option<String> {
    // SAFETY: it is this catalog's row, which begins with five oids. `rngsubopc` is the last.
    let read = |row: &Row| Some(unsafe { row.fixed::<[Oid; 5]>() }[4]);
    let class = scan(RANGE_BY_TYPE, &[range], read).pop()?;
    // SAFETY: it is this catalog's row, and the names are C strings.
    let name = |row: &Row| unsafe {
        let class = row.fixed::<pg_sys::FormData_pg_opclass>();
        let schema = pg_sys::get_namespace_name(class.opcnamespace);
        let name = || pg_sys::quote_qualified_identifier(schema, class.opcname.data.as_ptr());
        (!class.opcdefault).then(|| server::string(name()))
    };
    scan(OPERATOR_CLASS_BY_OID, &[class], name).pop()
}

pub fn extension_of_type(oid: Oid) -> Option<String> {
    // SAFETY: it gives null or a C string.
    unsafe {
        let extension = pg_sys::getExtensionOfObject(pg_sys::TypeRelationId, oid);
        (extension != pg_sys::InvalidOid)
            .then(|| optional(pg_sys::get_extension_name(extension)))?
    }
}

/// In order, each with its oid.
pub fn labels(of: Oid) -> Vec<(u32, String)> {
    let mut labels = scan(LABELS_BY_TYPE, &[of], |row| {
        // SAFETY: it is this catalog's row.
        let label = unsafe { row.fixed::<pg_sys::FormData_pg_enum>() };
        let name = server::name(&label.enumlabel);
        Some((label.enumsortorder, (label.oid.to_u32(), name)))
    });
    labels.sort_by(|a, b| a.0.total_cmp(&b.0));
    labels.into_iter().map(|(_, label)| label).collect()
}

/// The enum of each label that the author has added or replaced.
pub fn label_versions(author: &Author) -> Vec<Version<Oid>> {
    // SAFETY: it is this catalog's row.
    let read = |row: &Row| unsafe { row.fixed::<pg_sys::FormData_pg_enum>().enumtypid };
    versions(author, LABELS, &[], read)
}

pub enum Dependent {
    Type(Oid),
    /// It has a column of the type.
    Relation(Oid),
}

pub fn dependents_of_type(oid: Oid) -> Vec<Dependent> {
    scan(DEPENDENTS, &[pg_sys::TypeRelationId, oid], |row| {
        // SAFETY: it is this catalog's row, which begins with the dependent's address.
        let it = unsafe { row.fixed::<pg_sys::ObjectAddress>() };
        match it.classId {
            pg_sys::TypeRelationId => Some(Dependent::Type(it.objectId)),
            pg_sys::RelationRelationId if it.objectSubId > 0 => {
                Some(Dependent::Relation(it.objectId))
            }
            _ => None,
        }
    })
}
