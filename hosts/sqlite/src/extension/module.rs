//! The virtual table that capture's triggers name. It never has a row. Its use is that SQLite
//! tells it of each savepoint, and of both phases of a commit.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use super::registry::{self, Registered};
use crate::capture::Capture;
use crate::catalog::VIRTUAL_TABLE;
use crate::ffi::{Handle, api, c_string};
use crate::{Result, code};

/// Lets triggers use the table under `trusted_schema=OFF`.
const VTAB_INNOCUOUS: c_int = 2;

/// `sqlite3_vtab`, and then the capture.
#[repr(C)]
struct Table {
    module: *const Module,
    references: c_int,
    error: *mut c_char,
    capture: *const Registered,
}

/// `sqlite3_vtab_cursor`.
#[repr(C)]
struct Cursor {
    table: *mut Table,
}

type Unused = Option<extern "C" fn()>;
type Event = extern "C" fn(&Table) -> c_int;
type LevelEvent = extern "C" fn(&Table, c_int) -> c_int;

/// Version 2 of `sqlite3_module`. References and boxes stand for the pointers that SQLite passes.
#[repr(C)]
struct Module {
    version: c_int,
    create: Unused,
    connect: unsafe extern "C" fn(
        Handle,
        *const Registered,
        c_int,
        Handle,
        *mut *mut Table,
        Handle,
    ) -> c_int,
    best_index: extern "C" fn(&Table, Handle) -> c_int,
    disconnect: extern "C" fn(Box<Table>) -> c_int,
    destroy: Unused,
    open: unsafe extern "C" fn(Handle, *mut *mut Cursor) -> c_int,
    close: extern "C" fn(Box<Cursor>) -> c_int,
    filter: extern "C" fn(Handle, c_int, Handle, c_int, Handle) -> c_int,
    next: extern "C" fn(Handle) -> c_int,
    eof: extern "C" fn(Handle) -> c_int,
    column: extern "C" fn(Handle, Handle, c_int) -> c_int,
    rowid: extern "C" fn(Handle, Handle) -> c_int,
    update: extern "C" fn(Handle, c_int, Handle, Handle) -> c_int,
    begin: Event,
    sync: unsafe extern "C" fn(*mut Table) -> c_int,
    commit: Event,
    rollback: Event,
    find_function: Unused,
    rename: Unused,
    savepoint: LevelEvent,
    release: LevelEvent,
    rollback_to: LevelEvent,
}

/// With no `create`, the table exists on every connection that has the module, and in no schema.
static MODULE: Module = Module {
    version: 2,
    create: None,
    connect,
    best_index,
    disconnect,
    destroy: None,
    open,
    close,
    filter,
    next,
    eof,
    column,
    rowid,
    update,
    begin,
    sync,
    commit,
    rollback,
    find_function: None,
    rename: None,
    savepoint,
    release,
    rollback_to,
};

pub(super) fn register(capture: &Rc<Registered>) -> Result<()> {
    let (db, name) = (capture.db(), c_string(VIRTUAL_TABLE.as_bytes())?);
    let module: *const c_void = (&raw const MODULE).cast();
    // SAFETY: The module is static, and SQLite releases its reference even if this fails.
    db.check(unsafe {
        let release = Some(registry::release as _);
        (api().create_module_v2)(db.handle(), name.as_ptr(), module, capture.share(), release)
    })
}

impl Table {
    fn tell(&self, event: impl FnOnce(&Capture)) -> c_int {
        // SAFETY: The module holds a reference to the capture, and outlives its tables.
        event(unsafe { &*self.capture });
        code::OK
    }
}

unsafe extern "C" fn connect(
    db: Handle,
    capture: *const Registered,
    _: c_int,
    _: Handle,
    table: *mut *mut Table,
    _: Handle,
) -> c_int {
    // SAFETY: These are the calls that SQLite expects of a constructor, on its own arguments.
    unsafe {
        (api().vtab_config)(db, VTAB_INNOCUOUS);
        let code = (api().declare_vtab)(db, c"CREATE TABLE x(unused)".as_ptr());
        if code == code::OK {
            table.write(Box::into_raw(Box::new(Table {
                module: &MODULE,
                references: 0,
                error: null_mut(),
                capture,
            })));
        }
        code
    }
}

extern "C" fn disconnect(table: Box<Table>) -> c_int {
    // SAFETY: It is null, or SQLite's allocator made it.
    unsafe { (api().free)(table.error.cast()) };
    code::OK
}

extern "C" fn best_index(table: &Table, _: Handle) -> c_int {
    table.tell(Capture::statement_compiled)
}

extern "C" fn begin(table: &Table) -> c_int {
    table.tell(Capture::begin)
}

extern "C" fn savepoint(table: &Table, level: c_int) -> c_int {
    table.tell(|capture| capture.savepoint(level))
}

extern "C" fn release(table: &Table, level: c_int) -> c_int {
    table.tell(|capture| capture.release(level))
}

extern "C" fn rollback_to(table: &Table, level: c_int) -> c_int {
    table.tell(|capture| capture.rollback_to(level))
}

unsafe extern "C" fn sync(table: *mut Table) -> c_int {
    // SAFETY: SQLite passes a table that `connect` made.
    let Err(failure) = unsafe { &*(*table).capture }.prepare() else {
        return code::OK;
    };
    // SAFETY: As above. SQLite takes the message and frees it.
    unsafe { (*table).error = api().allocate_text(&failure.message) };
    // Any other code rolls the transaction back, as a failed prepare requires.
    if failure.code == code::BUSY {
        code::ERROR
    } else {
        failure.code
    }
}

extern "C" fn commit(table: &Table) -> c_int {
    table.tell(Capture::commit)
}

extern "C" fn rollback(table: &Table) -> c_int {
    table.tell(Capture::rollback)
}

unsafe extern "C" fn open(_: Handle, cursor: *mut *mut Cursor) -> c_int {
    // SAFETY: SQLite passes the place for the new cursor.
    unsafe { cursor.write(Box::into_raw(Box::new(Cursor { table: null_mut() }))) };
    code::OK
}

extern "C" fn close(_: Box<Cursor>) -> c_int {
    code::OK
}

extern "C" fn filter(_: Handle, _: c_int, _: Handle, _: c_int, _: Handle) -> c_int {
    code::OK
}

extern "C" fn eof(_: Handle) -> c_int {
    1
}

// SQLite requires the rest, though a table with no rows has no use for them.

extern "C" fn next(_: Handle) -> c_int {
    code::ERROR
}

extern "C" fn column(_: Handle, _: Handle, _: c_int) -> c_int {
    code::ERROR
}

extern "C" fn rowid(_: Handle, _: Handle) -> c_int {
    code::ERROR
}

extern "C" fn update(_: Handle, _: c_int, _: Handle, _: Handle) -> c_int {
    code::ERROR
}
