//! Typed tables and their rows.

use std::ffi::{c_char, c_int, c_void};

use super::argument::{null, optional_bytes, optional_text, text};
use super::writer::{change, tapline_writer, unless_uncaptured};
use crate::error::fail;
use crate::limits::{MAX_COLUMNS, check_image};
use crate::sys::os::Uncancellable;
use crate::{Column, Definition, Layout, Operation, Result, Table, Value};

/// The types of a tapline_value.
pub const TAPLINE_NULL: u32 = 0;
/// In the new row of an update: the column keeps its value. In an old row: the value is not known.
pub const TAPLINE_UNCHANGED: u32 = 1;
pub const TAPLINE_INTEGER: u32 = 2;
pub const TAPLINE_REAL: u32 = 3;
pub const TAPLINE_TEXT: u32 = 4;
pub const TAPLINE_BLOB: u32 = 5;

/// The most that a writer keeps for encoding rows.
const KEPT_ROW_BYTES: usize = 16 << 10;

#[repr(C)]
pub struct tapline_column {
    /// Unique in the table, and the same for as long as the column exists, whatever its name.
    pub id: u32,
    pub name: *const c_char,
    /// As the host declares it, such as "NUMERIC(10,2)". May be NULL.
    pub declared_type: *const c_char,
    /// The column's place in the table's key, from 1. Otherwise 0.
    pub key: u16,
}

/// Only the fields that go with `kind` are read.
#[repr(C)]
pub struct tapline_value {
    /// TAPLINE_NULL, TAPLINE_INTEGER and so on.
    pub kind: u32,
    pub integer: i64,
    pub real: f64,
    /// Of a text or a blob. It needs no zero byte, and may be NULL if `length` is 0.
    pub bytes: *const c_void,
    pub length: usize,
}

/// Defines a typed table, or defines it anew, as a change in this transaction: for this writer at
/// once, and for all others if it commits. If the transaction is left in doubt, define the table
/// again once that is settled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_define_table(
    writer: *mut tapline_writer,
    table: u32,
    name: *const c_char,
    columns: *const tapline_column,
    count: usize,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, and `columns` has `count` elements.
    unsafe {
        change(writer, |tapline_writer { writer, .. }| {
            let _uncancellable = Uncancellable::new();
            if columns.is_null() {
                return Err(null("columns"));
            }
            if count > MAX_COLUMNS {
                fail!(Limit, "table {table} has more than {MAX_COLUMNS} columns");
            }
            let column = |column: &tapline_column| {
                Ok(Column {
                    id: column.id,
                    name: text(column.name, "a column's name")?.into(),
                    declared_type: optional_text(column.declared_type, "a column's type")?
                        .unwrap_or("")
                        .into(),
                    key: column.key.checked_sub(1),
                    attributes: Vec::new(),
                })
            };
            let columns = std::slice::from_raw_parts(columns, count)
                .iter()
                .map(column);
            writer.define_table(&Table {
                number: table,
                name: text(name, "name")?.into(),
                layout: Layout::Typed(columns.collect::<Result<_>>()?),
                attributes: Vec::new(),
            })
        })
    }
}

/// Records a new row of a typed table: `count` values, one for each column in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_insert_row(
    writer: *mut tapline_writer,
    table: u32,
    after: *const tapline_value,
    count: usize,
) -> c_int {
    unless_uncaptured!(|writer, table, after: *const tapline_value, count: usize| {
        // SAFETY: Each pointer is NULL or valid.
        unsafe {
            change(writer, |handle| {
                record(handle, Operation::Insert, table, None, Some(after), count)
            })
        }
    })
}

/// `before` may be NULL if the table has a key, and the key is in `after` and has not changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_update_row(
    writer: *mut tapline_writer,
    table: u32,
    before: *const tapline_value,
    after: *const tapline_value,
    count: usize,
) -> c_int {
    unless_uncaptured!(|writer,
                        table,
                        before: *const tapline_value,
                        after: *const tapline_value,
                        count: usize| {
        let before = Some(before).filter(|before| !before.is_null());
        // SAFETY: Each pointer is NULL or valid.
        unsafe {
            change(writer, |handle| {
                record(handle, Operation::Update, table, before, Some(after), count)
            })
        }
    })
}

/// `before` must hold the key, or every value if the table has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_delete_row(
    writer: *mut tapline_writer,
    table: u32,
    before: *const tapline_value,
    count: usize,
) -> c_int {
    unless_uncaptured!(
        |writer, table, before: *const tapline_value, count: usize| {
            // SAFETY: Each pointer is NULL or valid.
            unsafe {
                change(writer, |handle| {
                    record(handle, Operation::Delete, table, Some(before), None, count)
                })
            }
        }
    )
}

/// Each row that is given is NULL or has `count` values.
#[inline(always)]
unsafe fn record(
    tapline_writer { writer, rows, .. }: &mut tapline_writer,
    operation: Operation,
    table: u32,
    before: Option<*const tapline_value>,
    after: Option<*const tapline_value>,
    count: usize,
) -> Result<()> {
    let Some(definition) = writer.definition(table)? else {
        return Ok(());
    };
    check_typed(definition, count, "tapline_insert and its kin")?;
    let mut encode_and_record = || {
        let mut append = |row: Option<_>, name| {
            // SAFETY: As required above.
            row.map(|row| unsafe { encode(row, count, name, operation, rows) })
                .transpose()
        };
        let (before, after) = (append(before, "before")?, append(after, "after")?);
        writer.record(
            operation,
            definition,
            0,
            before.map(|row| &rows[row]),
            after.map(|row| &rows[row]),
        )
    };
    let recorded = encode_and_record();
    rows.clear();
    rows.shrink_to(KEPT_ROW_BYTES);
    recorded
}

#[inline(always)]
pub(super) fn check_typed(definition: Definition, count: usize, raw_calls: &str) -> Result<()> {
    let table = definition.number;
    match definition.columns as usize {
        0 => fail!(Invalid, "table {table} has raw records: use {raw_calls}"),
        columns if columns != count => {
            fail!(Invalid, "table {table} has {columns} columns, not {count}")
        }
        _ => Ok(()),
    }
}

pub(super) unsafe fn encode(
    values: *const tapline_value,
    count: usize,
    name: &str,
    operation: Operation,
    rows: &mut Vec<u8>,
) -> Result<std::ops::Range<usize>> {
    if values.is_null() {
        return Err(null(name));
    }
    let start = rows.len();
    for index in 0..count {
        // SAFETY: There are `count` values. Only the fields that the caller must set are read.
        let value = unsafe {
            let given = values.add(index);
            let bytes = || -> Result<&[u8]> {
                let bytes = optional_bytes((*given).bytes, (*given).length, "a value's bytes")?
                    .unwrap_or_default();
                check_image(rows.len() - start + bytes.len()).map(|()| bytes)
            };
            match (*given).kind {
                TAPLINE_NULL => Value::Null,
                TAPLINE_UNCHANGED if operation != Operation::Insert => Value::Unchanged,
                TAPLINE_INTEGER => Value::Integer((*given).integer),
                TAPLINE_REAL => Value::Real((*given).real),
                TAPLINE_TEXT => Value::Text(bytes()?),
                TAPLINE_BLOB => Value::Blob(bytes()?),
                kind => fail!(Invalid, "{name}[{index}] cannot be of kind {kind}"),
            }
        };
        value.try_encode(rows)?;
    }
    Ok(start..rows.len())
}
