//! Relations, their columns, indexes and partitions.

use pgrx::pg_sys::{self, Datum, Oid};

use super::{ATTRIBUTES, CHILDREN, CLASS_BY_OID, CLASSES, INDEXES, PARENTS};
use super::{Author, Row, Version, scan, versions};
use crate::server;

#[derive(Clone)]
pub struct Class {
    pub oid: Oid,
    pub name: String,
    pub schema: Oid,
    pub kind: u8,
    pub persistence: u8,
    pub is_partition: bool,
    pub replica_identity: u8,
    /// Dropped ones included.
    pub columns: i16,
    pub file: Oid,
    pub row_type: Oid,
    pub access_method: Oid,
    /// It is the new copy of a table that is being rewritten.
    pub is_transient: bool,
}

fn read_class(row: &Row) -> Class {
    // SAFETY: it is this catalog's row.
    let class = unsafe { row.fixed::<pg_sys::FormData_pg_class>() };
    Class {
        oid: class.oid,
        name: server::name(&class.relname),
        schema: class.relnamespace,
        kind: class.relkind as u8,
        persistence: class.relpersistence as u8,
        is_partition: class.relispartition,
        replica_identity: class.relreplident as u8,
        columns: class.relnatts,
        file: class.relfilenode,
        row_type: class.reltype,
        access_method: class.relam,
        is_transient: class.relrewrite != pg_sys::InvalidOid,
    }
}

pub fn class(oid: Oid) -> Option<Class> {
    scan(CLASS_BY_OID, &[oid], |row| Some(read_class(row))).pop()
}

pub fn class_versions(author: &Author, oid: Oid) -> Vec<Version<Class>> {
    versions(author, CLASS_BY_OID, &[oid], read_class)
}

pub fn relations_in(schema: Oid) -> Vec<Oid> {
    let select = |class: Class| (class.schema == schema).then_some(class.oid);
    scan(CLASSES, &[], |row| select(read_class(row)))
}

pub struct Attribute {
    pub number: i16,
    pub name: String,
    pub of: Oid,
    pub typmod: i32,
    pub collation: Oid,
    pub not_null: bool,
    /// These two are zero for a plain column.
    pub identity: u8,
    pub generated: u8,
    /// Rows that are older than the column have a value for it.
    pub has_missing: bool,
}

/// The columns that users see, in order.
pub fn attributes(relation: Oid) -> Vec<Attribute> {
    let mut attributes = scan(ATTRIBUTES, &[relation], |row| {
        // SAFETY: it is this catalog's row.
        let attribute = unsafe { row.fixed::<pg_sys::FormData_pg_attribute>() };
        (attribute.attnum > 0 && !attribute.attisdropped).then(|| Attribute {
            number: attribute.attnum,
            name: server::name(&attribute.attname),
            of: attribute.atttypid,
            typmod: attribute.atttypmod,
            collation: attribute.attcollation,
            not_null: attribute.attnotnull,
            identity: attribute.attidentity as u8,
            generated: attribute.attgenerated as u8,
            has_missing: attribute.atthasmissing,
        })
    });
    attributes.sort_by_key(|attribute| attribute.number);
    attributes
}

/// Each as a column's number and type.
pub fn attribute_versions(author: &Author, relation: Oid) -> Vec<Version<(i16, Oid)>> {
    versions(author, ATTRIBUTES, &[relation], |row| {
        // SAFETY: it is this catalog's row.
        let attribute = unsafe { row.fixed::<pg_sys::FormData_pg_attribute>() };
        (attribute.attnum, attribute.atttypid)
    })
}

/// The value that older rows have in a column. `encode` gets it in memory, and of the column's type.
pub fn missing_value(
    relation: Oid,
    column: &Attribute,
    encode: impl Fn(Datum) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    // SAFETY: it is this catalog's row, whose array holds one value of the column's type.
    let read = |row: &Row| unsafe {
        let attribute = row.fixed::<pg_sys::FormData_pg_attribute>();
        if (attribute.attnum, attribute.atttypid) != (column.number, column.of) {
            return None;
        }
        let mut is_null = false;
        let datum = pg_sys::array_get_element(
            row.get(pg_sys::Anum_pg_attribute_attmissingval)?,
            1,
            &mut 1,
            -1,
            attribute.attlen.into(),
            attribute.attbyval,
            attribute.attalign,
            &mut is_null,
        );
        (!is_null).then(|| encode(datum))?
    };
    scan(ATTRIBUTES, &[relation], read).pop()
}

pub struct Index {
    pub oid: Oid,
    pub columns: Vec<i16>,
    /// Of a primary key that cannot be deferred.
    pub is_primary: bool,
    pub is_replica_identity: bool,
}

/// Those that are valid, and cover all rows by plain columns.
pub fn indexes(relation: Oid) -> Vec<Index> {
    // SAFETY: it is this catalog's row, whose vector begins with the key's columns.
    let mut indexes = scan(INDEXES, &[relation], |row| unsafe {
        let index = row.fixed::<pg_sys::FormData_pg_index>();
        let vector = row.get(pg_sys::Anum_pg_index_indkey)?;
        let vector = &*vector.cast_mut_ptr::<pg_sys::int2vector>();
        let columns = vector.values.as_slice(index.indnkeyatts as usize);
        let is_plain = index.indisvalid
            && index.indislive
            && row.get(pg_sys::Anum_pg_index_indpred).is_none()
            && columns.iter().all(|column| *column > 0);
        is_plain.then(|| Index {
            oid: index.indexrelid,
            columns: columns.to_vec(),
            is_primary: index.indisprimary && index.indimmediate,
            is_replica_identity: index.indisreplident && index.indimmediate,
        })
    });
    indexes.sort_by_key(|index| index.oid.to_u32());
    indexes
}

/// A row of `pg_inherits`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Inheritance {
    child: Oid,
    parent: Oid,
    order: i32,
    /// Queries on the parent no longer see the child.
    is_detaching: bool,
}

fn read_inheritance(row: &Row) -> Inheritance {
    // SAFETY: it is this catalog's row. Tuples are padded to more than this struct is.
    unsafe { *row.fixed() }
}

fn attached(row: &Row) -> Option<Inheritance> {
    Some(read_inheritance(row)).filter(|link| !link.is_detaching)
}

pub fn parent(partition: Oid) -> Option<Oid> {
    scan(PARENTS, &[partition], |row| Some(attached(row)?.parent)).pop()
}

pub fn children(parent: Oid) -> Vec<Oid> {
    let mut children = scan(CHILDREN, &[parent], |row| Some(attached(row)?.child));
    children.sort_by_key(|child| child.to_u32());
    children
}

/// The partitions that the author has attached (inserted) or detached (deleted).
pub fn child_versions(author: &Author, parent: Oid) -> Vec<Version<Oid>> {
    versions(author, CHILDREN, &[parent], |row| {
        read_inheritance(row).child
    })
}

/// As SQL text, with its schema.
pub fn qualified_name(relation: &Class) -> String {
    // SAFETY: the names are C strings, and so is the result.
    unsafe {
        let schema = pg_sys::get_namespace_name(relation.schema);
        match pg_sys::get_rel_name(relation.oid) {
            name if name.is_null() => String::new(),
            name => server::string(pg_sys::quote_qualified_identifier(schema, name)),
        }
    }
}
