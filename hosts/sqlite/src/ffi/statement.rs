//! Statements and their values. None is kept between calls, as that would make `sqlite3_close`
//! fail for the application.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;

use tapline::Value;

use super::Db;
use super::api::{Api, Handle, api};
use crate::{Error, Result, code};

const INTEGER: c_int = 1;
const FLOAT: c_int = 2;
const TEXT: c_int = 3;
const BLOB: c_int = 4;
const NULL: c_int = 5;

/// How a database stores text.
#[derive(Clone, Copy)]
pub enum Encoding {
    Utf8,
    Other,
}

pub struct Statement<'a> {
    db: &'a Db,
    handle: Handle,
}

impl<'a> Statement<'a> {
    pub(super) fn prepare(db: &'a Db, sql: &CStr) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: The connection is open, and the text is a C string.
        db.check(unsafe {
            (api().prepare_v2)(db.handle(), sql.as_ptr(), -1, &mut handle, null_mut())
        })?;
        Ok(Self { db, handle })
    }

    /// Binds `?1`, `?2` and so on.
    pub fn bind(&mut self, cells: &[SavedCell]) -> Result<()> {
        (1..).zip(cells).try_for_each(|(place, cell)| {
            // SAFETY: The statement and the value are alive, and SQLite copies the value.
            let code = unsafe { (api().bind_value)(self.handle, place, cell.0) };
            self.db.check(code)
        })
    }

    pub fn step(&mut self) -> Result<Option<Row<'_>>> {
        // SAFETY: The statement is alive, and no `Row` of it is.
        match unsafe { (api().step)(self.handle) } {
            code::ROW => Ok(Some(Row(self.handle, PhantomData))),
            code::DONE => Ok(None),
            code => self.db.check(code).map(|()| None),
        }
    }
}

impl Drop for Statement<'_> {
    fn drop(&mut self) {
        // SAFETY: The statement is not used again.
        unsafe { (api().finalize)(self.handle) };
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(Handle, PhantomData<&'a ()>);

impl<'a> Row<'a> {
    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        let api = api();
        // SAFETY: The statement stands on a row for 'a. A column out of range gives NULL.
        unsafe { Cell::new(api, (api.column_value)(self.0, column as c_int)) }
    }

    /// 0 unless the value is an integer.
    pub fn integer(self, column: usize) -> Result<i64> {
        Ok(match self.cell(column).value()? {
            Value::Integer(integer) => integer,
            _ => 0,
        })
    }

    /// Empty unless the value is text or a blob.
    pub fn bytes(self, column: usize) -> Result<&'a [u8]> {
        self.cell(column).bytes()
    }
}

/// One of SQLite's values.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    api: &'a Api,
    handle: Handle,
}

impl<'a> Cell<'a> {
    /// # Safety
    /// `handle` is a `sqlite3_value` that lives for 'a, and that nothing else reads meanwhile.
    #[inline]
    pub unsafe fn new(api: &'a Api, handle: Handle) -> Self {
        Self { api, handle }
    }

    /// Whether the hook found no such field in a row that is older than its column.
    #[inline]
    pub fn is_absent(self) -> bool {
        self.handle.addr() == self.api.absent_value
    }

    /// Text comes as UTF-8, whatever the database's encoding.
    pub fn value(self) -> Result<Value<'a>> {
        self.value_in(Encoding::Other)
    }

    /// The same, and faster where the database is known to be UTF-8: asked for as text, SQLite
    /// would copy the bytes only to terminate them.
    #[inline(always)]
    pub fn value_in(self, encoding: Encoding) -> Result<Value<'a>> {
        let Self { api, handle } = self;
        // SAFETY: The value lives for 'a, and is always read in the same way, so its bytes stay where
        // they are after the first reading. The length is asked for after the bytes.
        unsafe {
            let slice = |bytes: *const u8| {
                let length = (api.value_bytes)(handle) as usize;
                if !bytes.is_null() {
                    Ok(std::slice::from_raw_parts(bytes, length))
                } else if length == 0 && (api.value_type)(handle) != NULL {
                    Ok(&[][..])
                } else {
                    Err(out_of_memory())
                }
            };
            Ok(match ((api.value_type)(handle), encoding) {
                (INTEGER, _) => Value::Integer((api.value_int64)(handle)),
                (FLOAT, _) => Value::Real((api.value_double)(handle)),
                (TEXT, Encoding::Utf8) => Value::Text(slice((api.value_blob)(handle))?),
                (TEXT, Encoding::Other) => Value::Text(slice((api.value_text)(handle))?),
                (BLOB, _) => Value::Blob(slice((api.value_blob)(handle))?),
                _ => Value::Null,
            })
        }
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        Ok(match self.value()? {
            Value::Text(bytes) | Value::Blob(bytes) => bytes,
            _ => &[],
        })
    }

    pub fn save(self) -> Result<SavedCell> {
        // SAFETY: The value is alive.
        let copy = unsafe { (self.api.value_dup)(self.handle) };
        let copy = (!copy.is_null()).then(|| SavedCell(copy));
        copy.ok_or_else(out_of_memory)
    }
}

/// A copy of a value, in the encoding that it had.
pub struct SavedCell(Handle);

impl Drop for SavedCell {
    fn drop(&mut self) {
        // SAFETY: `value_dup` made it, and it is not used again.
        unsafe { (api().value_free)(self.0) };
    }
}

#[cold]
pub(super) fn out_of_memory() -> Error {
    let (code, message) = (code::NOMEM, "out of memory".into());
    Error::Sqlite { code, message }
}
