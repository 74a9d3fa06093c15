//! The system's SQLite library, which has the session extension and can load ours.
//! `LD_LIBRARY_PATH` selects another.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

type Handle = *mut c_void;

const ROW: c_int = 100;
const DONE: c_int = 101;

macro_rules! functions {
    ($($name:ident: fn $arguments:tt $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        // SAFETY: The types are those of `sqlite3.h`, and the library is never unloaded.
        static C: LazyLock<Functions> = LazyLock::new(|| unsafe {
            let library = Box::leak(Box::new(Library::new("libsqlite3.so.0").expect("load SQLite")));
            Functions {
                $($name: *library.get(stringify!($name).as_bytes()).expect(stringify!($name)),)*
            }
        });
    };
}

functions! {
    sqlite3_libversion: fn() -> *const c_char;
    sqlite3_open: fn(*const c_char, *mut Handle) -> c_int;
    sqlite3_close: fn(Handle) -> c_int;
    sqlite3_errmsg: fn(Handle) -> *const c_char;
    sqlite3_enable_load_extension: fn(Handle, c_int) -> c_int;
    sqlite3_load_extension: fn(Handle, *const c_char, *const c_char, Handle) -> c_int;
    sqlite3_exec: fn(Handle, *const c_char, Handle, Handle, Handle) -> c_int;
    sqlite3_prepare_v2: fn(Handle, *const c_char, c_int, *mut Handle, Handle) -> c_int;
    sqlite3_bind_int64: fn(Handle, c_int, i64) -> c_int;
    sqlite3_bind_double: fn(Handle, c_int, f64) -> c_int;
    sqlite3_bind_text: fn(Handle, c_int, *const u8, c_int, Handle) -> c_int;
    sqlite3_step: fn(Handle) -> c_int;
    sqlite3_column_int64: fn(Handle, c_int) -> i64;
    sqlite3_reset: fn(Handle) -> c_int;
    sqlite3_finalize: fn(Handle) -> c_int;
    sqlite3_free: fn(Handle);
    sqlite3session_create: fn(Handle, *const c_char, *mut Handle) -> c_int;
    sqlite3session_attach: fn(Handle, *const c_char) -> c_int;
    sqlite3session_changeset: fn(Handle, *mut c_int, *mut Handle) -> c_int;
    sqlite3session_delete: fn(Handle);
}

pub fn version() -> String {
    // SAFETY: It returns a static C string.
    unsafe { CStr::from_ptr((C.sqlite3_libversion)()) }
        .to_string_lossy()
        .into()
}

#[derive(Clone, Copy)]
pub enum Parameter {
    Integer(i64),
    Real(f64),
    Text(&'static str),
}

/// A statement of a connection, by its number there.
#[derive(Clone, Copy)]
pub struct Statement(usize);

pub struct Connection {
    db: Handle,
    statements: Vec<Handle>,
}

impl Connection {
    pub fn open(path: &Path) -> Self {
        let (path, mut db) = (c_path(path), null_mut());
        // SAFETY: The arguments are valid.
        assert_eq!(unsafe { (C.sqlite3_open)(path.as_ptr(), &mut db) }, 0);
        let statements = Vec::new();
        Self { db, statements }
    }

    #[track_caller]
    fn check(&self, code: c_int) {
        // SAFETY: The connection is open.
        let message = || unsafe { CStr::from_ptr((C.sqlite3_errmsg)(self.db)) };
        assert!(matches!(code, 0 | ROW | DONE), "{:?}", message());
    }

    pub fn load(&self, extension: &Path) {
        // SAFETY: The connection is open, and the null arguments are optional.
        self.check(unsafe {
            (C.sqlite3_enable_load_extension)(self.db, 1);
            (C.sqlite3_load_extension)(self.db, c_path(extension).as_ptr(), null(), null_mut())
        });
    }

    pub fn execute(&self, sql: &str) {
        let (sql, none) = (CString::new(sql).unwrap(), null_mut());
        // SAFETY: The connection is open, and the null arguments are optional.
        self.check(unsafe { (C.sqlite3_exec)(self.db, sql.as_ptr(), none, none, none) });
    }

    pub fn prepare(&mut self, sql: &str) -> Statement {
        let (sql, mut handle) = (CString::new(sql).unwrap(), null_mut());
        // SAFETY: The connection is open, and the null argument is optional.
        self.check(unsafe {
            (C.sqlite3_prepare_v2)(self.db, sql.as_ptr(), -1, &mut handle, null_mut())
        });
        self.statements.push(handle);
        Statement(self.statements.len() - 1)
    }

    /// Returns the first column of the first row, or 0.
    pub fn run(&self, statement: Statement, parameters: &[Parameter]) -> i64 {
        let (c, handle) = (&*C, self.statements[statement.0]);
        // SAFETY: The statement is alive and reset, and bound text is static.
        unsafe {
            for (place, parameter) in (1..).zip(parameters) {
                match *parameter {
                    Parameter::Integer(value) => (c.sqlite3_bind_int64)(handle, place, value),
                    Parameter::Real(value) => (c.sqlite3_bind_double)(handle, place, value),
                    Parameter::Text(text) => (c.sqlite3_bind_text)(
                        handle,
                        place,
                        text.as_ptr(),
                        text.len() as _,
                        null_mut(),
                    ),
                };
            }
            let has_row = (c.sqlite3_step)(handle) == ROW;
            let result = if has_row {
                (c.sqlite3_column_int64)(handle, 0)
            } else {
                0
            };
            self.check((c.sqlite3_reset)(handle));
            result
        }
    }

    /// Runs `work` under a session of its own, and returns the size of its changeset.
    pub fn in_session(&self, work: impl FnOnce()) -> usize {
        let (mut session, mut size, mut changeset) = (null_mut(), 0, null_mut());
        // SAFETY: The connection is open. The session and the changeset are each freed once.
        unsafe {
            self.check((C.sqlite3session_create)(
                self.db,
                c"main".as_ptr(),
                &mut session,
            ));
            self.check((C.sqlite3session_attach)(session, null()));
            work();
            self.check((C.sqlite3session_changeset)(
                session,
                &mut size,
                &mut changeset,
            ));
            (C.sqlite3_free)(changeset);
            (C.sqlite3session_delete)(session);
        }
        size as usize
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        for statement in self.statements.drain(..) {
            // SAFETY: It is not used again.
            unsafe { (C.sqlite3_finalize)(statement) };
        }
        // SAFETY: It is not used again.
        assert_eq!(unsafe { (C.sqlite3_close)(self.db) }, 0);
    }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}
