//! Reading the system catalogs. In the worker they are as of the change that is being decoded.

mod relation;
mod types;

use std::collections::HashSet;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, TransactionId};

use crate::server;
pub use relation::*;
pub use types::*;

/// What the server invalidates at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    Everything,
    Relation(u32),
    /// By the hash of its oid.
    Type(u32),
    Labels,
}

/// A transaction's own id, and those of its committed subtransactions.
pub type Author = HashSet<TransactionId>;

/// A catalog, an index on it (or zero), and the catalog's columns that lead that index.
#[derive(Clone, Copy)]
struct Path(u32, u32, &'static [i16]);

const CLASSES: Path = Path(1259, 0, &[]);
const CLASS_BY_OID: Path = Path(1259, pg_sys::ClassOidIndexId, &[1]);
const ATTRIBUTES: Path = Path(1249, pg_sys::AttributeRelidNumIndexId, &[1]);
const TYPE_BY_OID: Path = Path(1247, pg_sys::TypeOidIndexId, &[1]);
const INDEXES: Path = Path(2610, pg_sys::IndexIndrelidIndexId, &[2]);
const PARENTS: Path = Path(2611, 2680, &[1]);
const CHILDREN: Path = Path(2611, 2187, &[2]);
const LABELS: Path = Path(3501, 0, &[]);
const LABELS_BY_TYPE: Path = Path(3501, pg_sys::EnumTypIdSortOrderIndexId, &[2]);
const RANGE_BY_TYPE: Path = Path(3541, 3542, &[1]);
const OPERATOR_CLASS_BY_OID: Path = Path(2616, pg_sys::OpclassOidIndexId, &[1]);
const SCHEMAS: Path = Path(2615, 0, &[]);
const DEPENDENTS: Path = Path(2608, 2674, &[4, 5]);

/// A catalog's row, during its scan.
struct Row {
    tuple: pg_sys::HeapTuple,
    descriptor: pg_sys::TupleDesc,
}

impl Row {
    /// # Safety
    /// `T` is the fixed part of this catalog's rows.
    unsafe fn fixed<T>(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*pg_sys::GETSTRUCT(self.tuple).cast() }
    }

    fn get(&self, column: u32) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: the tuple has this descriptor.
        let datum =
            unsafe { pg_sys::heap_getattr(self.tuple, column as _, self.descriptor, &mut is_null) };
        (!is_null).then_some(datum)
    }

    /// Whether the author has inserted it, and whether it has deleted or replaced it.
    fn touched_by(&self, author: &Author) -> (bool, bool) {
        // SAFETY: the scan has the tuple's page pinned.
        unsafe {
            let header = (*self.tuple).t_data;
            let mask = u32::from((*header).t_infomask);
            let deleter = if mask & (pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) != 0 {
                TransactionId::INVALID
            } else if mask & pg_sys::HEAP_XMAX_IS_MULTI != 0 {
                pg_sys::HeapTupleGetUpdateXid(header)
            } else {
                (*header).t_choice.t_heap.t_xmax
            };
            let inserter = pg_sys::HeapTupleHeaderGetXmin(header);
            (author.contains(&inserter), author.contains(&deleter))
        }
    }
}

fn scan_in<T>(
    snapshot: pg_sys::Snapshot,
    Path(catalog, index, columns): Path,
    keys: &[Oid],
    mut read: impl FnMut(&Row) -> Option<T>,
) -> Vec<T> {
    let (lock, mut found) = (pg_sys::AccessShareLock as c_int, Vec::new());
    let mut conditions = [pg_sys::ScanKeyData::default(); 2];
    // SAFETY: a transaction is open, whose end cleans up after an error.
    unsafe {
        for ((condition, column), key) in conditions.iter_mut().zip(columns).zip(keys) {
            let (strategy, equal) = (pg_sys::BTEqualStrategyNumber as u16, pg_sys::F_OIDEQ);
            pg_sys::ScanKeyInit(condition, *column, strategy, equal.into(), (*key).into());
        }
        let relation = pg_sys::table_open(catalog.into(), lock);
        let (count, conditions) = (keys.len() as c_int, conditions.as_mut_ptr());
        let scan = pg_sys::systable_beginscan(
            relation,
            index.into(),
            index != 0,
            snapshot,
            count,
            conditions,
        );
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            let descriptor = (*relation).rd_att;
            found.extend(read(&Row { tuple, descriptor }));
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(relation, lock);
    }
    found
}

fn scan<T>(path: Path, keys: &[Oid], read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
    scan_in(null_mut(), path, keys, read)
}

/// A version of a row that a transaction has made, or done away with, or both.
pub struct Version<T> {
    pub row: T,
    pub inserted: bool,
    pub deleted: bool,
}

/// The slot keeps those that are dead by now from being vacuumed.
fn versions<T>(
    author: &Author,
    path: Path,
    keys: &[Oid],
    read: impl Fn(&Row) -> T,
) -> Vec<Version<T>> {
    scan_in(&raw mut pg_sys::SnapshotAnyData, path, keys, |row| {
        let (inserted, deleted) = row.touched_by(author);
        let row = (inserted || deleted).then(|| read(row))?;
        Some(Version {
            row,
            inserted,
            deleted,
        })
    })
}

/// # Safety
/// `text` is null or a C string.
unsafe fn optional(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { server::string(text) })
}

pub fn schema_name(schema: Oid) -> String {
    // SAFETY: it gives null or a C string.
    unsafe { optional(pg_sys::get_namespace_name(schema)) }.unwrap_or_default()
}

/// The schemas that the author has altered or dropped, with the names that they had.
pub fn earlier_schemas(author: &Author) -> Vec<(Oid, String)> {
    let versions = versions(author, SCHEMAS, &[], |row| {
        // SAFETY: it is this catalog's row.
        let schema = unsafe { row.fixed::<pg_sys::FormData_pg_namespace>() };
        (schema.oid, server::name(&schema.nspname))
    });
    let originals = versions.into_iter().filter(|version| !version.inserted);
    originals.map(|version| version.row).collect()
}

/// Empty for none.
#[inline]
pub fn origin_name(origin: pg_sys::RepOriginId) -> String {
    let mut name = null_mut();
    // SAFETY: it leaves null or a C string. The highest id means "not to be replicated".
    unsafe {
        if origin != 0 && origin != pg_sys::RepOriginId::MAX {
            pg_sys::replorigin_by_oid(origin, true, &mut name);
        }
        let name = optional(name).unwrap_or_default();
        name.chars().take(tapline::limits::MAX_NAME / 4).collect()
    }
}
