//! The change that the pre-update hook reports.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::slice;

use super::api::{Api, api};
use super::statement::out_of_memory;
use super::{Cell, Db};
use crate::{Result, code};

const DELETE: c_int = 9;
const INSERT: c_int = 18;
/// So much of a statement is searched for its first word, which comments may precede.
const LOOKED_AT_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Before,
    After,
}

/// A row that is about to change. It exists only while the hook runs.
pub struct Change<'a> {
    api: &'a Api,
    db: &'a Db,
    rowids: [i64; 2],
    pub operation: Operation,
    pub schema: &'a CStr,
    pub table: &'a CStr,
}

impl<'a> Change<'a> {
    /// # Safety
    /// These are the arguments of the hook, which runs on this connection for all of 'a.
    #[inline]
    pub unsafe fn new(
        db: &'a Db,
        operation: c_int,
        schema: &'a CStr,
        table: &'a CStr,
        rowids: [i64; 2],
    ) -> Self {
        Self {
            api: api(),
            db,
            rowids,
            operation: match operation {
                INSERT => Operation::Insert,
                DELETE => Operation::Delete,
                _ => Operation::Update,
            },
            schema,
            table,
        }
    }

    pub fn rowid(&self, side: Side) -> i64 {
        self.rowids[side as usize]
    }

    /// The hook reports an incremental blob write as a delete.
    pub fn is_blob_write(&self) -> bool {
        // SAFETY: The hook is running on this connection.
        unsafe { (self.api.preupdate.blobwrite)(self.db.handle()) >= 0 }
    }

    /// Whether the statement makes this change itself, and not by a trigger or a cascade.
    pub fn is_direct(&self) -> bool {
        // SAFETY: The hook is running on this connection.
        unsafe { (self.api.preupdate.depth)(self.db.handle()) == 0 }
    }

    /// Whether the statement is a `DROP TABLE`, which deletes the rows to enforce foreign keys.
    /// This looks at all of the connection's statements.
    pub fn is_by_drop(&self) -> bool {
        if !self.db.foreign_keys_are_enabled() {
            return false;
        }
        let (api, db) = (self.api, self.db.handle());
        // SAFETY: The hook is running on this connection, so none of its statements can be
        // finalised meanwhile. A statement's SQL is null or a C string.
        unsafe {
            let next = |statement| Some((api.next_stmt)(db, statement)).filter(|it| !it.is_null());
            let all = std::iter::successors(next(null_mut()), |&statement| next(statement));
            let running = all.filter(|&statement| (api.stmt_busy)(statement) != 0);
            running.map(|statement| (api.sql)(statement)).any(|sql| {
                let length = || libc::strnlen(sql, LOOKED_AT_BYTES);
                !sql.is_null() && is_drop(slice::from_raw_parts(sql.cast(), length()))
            })
        }
    }

    /// How many columns the table has, VIRTUAL ones included.
    pub fn width(&self) -> usize {
        // SAFETY: The hook is running on this connection.
        unsafe { (self.api.preupdate.count)(self.db.handle()) as usize }
    }

    /// `None` if SQLite knows no column by this number.
    #[inline(always)]
    pub fn cell(&self, side: Side, column: u16) -> Result<Option<Cell<'_>>> {
        let read = match side {
            Side::Before => self.api.preupdate.old,
            Side::After => self.api.preupdate.new,
        };
        let mut value = null_mut();
        // SAFETY: The hook is running on this connection, and SQLite checks the arguments.
        match unsafe { read(self.db.handle(), column.into(), &mut value) } {
            // SAFETY: The value lives until the hook returns.
            code::OK if !value.is_null() => Ok(Some(unsafe { Cell::new(self.api, value) })),
            code::OK => Err(out_of_memory()),
            code::RANGE => Ok(None),
            code => self.db.check(code).map(|()| None),
        }
    }
}

fn is_drop(mut sql: &[u8]) -> bool {
    loop {
        let (end, rest): (&[u8], _) = match sql.trim_ascii_start() {
            [b'-', b'-', rest @ ..] => (b"\n", rest),
            [b'/', b'*', rest @ ..] => (b"*/", rest),
            sql => return (sql.get(..4)).is_some_and(|word| word.eq_ignore_ascii_case(b"DROP")),
        };
        let at = rest.windows(end.len()).position(|bytes| bytes == end);
        sql = at.map_or(&[], |at| &rest[at + end.len()..]);
    }
}
