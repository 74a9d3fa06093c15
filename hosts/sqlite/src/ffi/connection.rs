//! A SQLite connection, with the few calls that tapline makes on one.

use std::ffi::{CStr, CString, OsStr, c_int, c_uint, c_void};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use super::api::{Handle, api};
use super::statement::{Encoding, Row, Statement};
use crate::{Error, Result, code};

const OPEN_READWRITE: c_int = 2;
/// Without it, the values of a row may be read only while holding the connection's mutex.
const OPEN_NOMUTEX: c_int = 0x8000;
const FCNTL_FILE_POINTER: c_int = 7;
const FCNTL_JOURNAL_POINTER: c_int = 28;
const FCNTL_DATA_VERSION: c_int = 35;
const DBCONFIG_ENABLE_FKEY: c_int = 1002;
const DBCONFIG_ENABLE_TRIGGER: c_int = 1003;
const TXN_WRITE: c_int = 2;

/// An open connection that no other thread is using. Every call below relies on that.
pub struct Db(Handle);

impl Db {
    /// # Safety
    /// `handle` is open, and only one thread at a time uses it, whenever the result is used.
    pub unsafe fn borrow(handle: Handle) -> Self {
        Self(handle)
    }

    pub fn handle(&self) -> Handle {
        self.0
    }

    #[inline]
    pub fn check(&self, code: c_int) -> Result<()> {
        match code {
            code::OK => Ok(()),
            code => Err(self.error(code)),
        }
    }

    #[cold]
    fn error(&self, code: c_int) -> Error {
        // SAFETY: The connection is open, and the text is copied before the next call.
        let message = unsafe { CStr::from_ptr((api().errmsg)(self.0)) };
        let (code, message) = (code & 0xff, message.to_string_lossy().into_owned());
        Error::Sqlite { code, message }
    }

    pub fn prepare(&self, sql: &CStr) -> Result<Statement<'_>> {
        Statement::prepare(self, sql)
    }

    /// Runs one statement.
    pub fn execute(&self, sql: &str) -> Result<()> {
        self.query(sql, |_| Ok(())).map(drop)
    }

    pub fn query<T>(&self, sql: &str, mut map: impl FnMut(Row) -> Result<T>) -> Result<Vec<T>> {
        let mut statement = self.prepare(&c_string(sql.as_bytes())?)?;
        let mut rows = Vec::new();
        while let Some(row) = statement.step()? {
            rows.push(map(row)?);
        }
        Ok(rows)
    }

    /// The first row of a statement that always has one.
    pub fn first<T>(&self, sql: &CStr, map: impl FnOnce(Row) -> Result<T>) -> Result<T> {
        match self.prepare(sql)?.step()? {
            Some(row) => map(row),
            None => Err(Error::refused(format!(
                "the application's authorizer suppresses {sql:?}"
            ))),
        }
    }

    /// All of a connection's databases have the same.
    pub fn encoding(&self) -> Result<Encoding> {
        self.first(c"PRAGMA encoding", |row| match row.bytes(0)? {
            b"UTF-8" => Ok(Encoding::Utf8),
            _ => Ok(Encoding::Other),
        })
    }

    /// The name of a column's collation, in capitals.
    pub fn collation(&self, schema: &CStr, table: &str, column: &str) -> Result<String> {
        let (table, column) = (c_string(table.as_bytes())?, c_string(column.as_bytes())?);
        let (schema, table, column) = (schema.as_ptr(), table.as_ptr(), column.as_ptr());
        let (describe, mut name, no) = (api().table_column_metadata, null(), null_mut());
        // SAFETY: The connection is open, the names are C strings, and each result is optional.
        self.check(unsafe { describe(self.0, schema, table, column, no, &mut name, no, no, no) })?;
        // SAFETY: On success it is a C string, which lasts until the next call.
        Ok(unsafe { CStr::from_ptr(name) }
            .to_string_lossy()
            .to_ascii_uppercase())
    }

    pub fn in_transaction(&self) -> bool {
        // SAFETY: The connection is open.
        unsafe { (api().get_autocommit)(self.0) == 0 }
    }

    pub fn is_writing(&self, schema: &CStr) -> bool {
        // SAFETY: The connection is open.
        unsafe { (api().txn_state)(self.0, schema.as_ptr()) == TXN_WRITE }
    }

    pub fn triggers_are_enabled(&self) -> bool {
        self.is_enabled(DBCONFIG_ENABLE_TRIGGER)
    }

    pub fn foreign_keys_are_enabled(&self) -> bool {
        self.is_enabled(DBCONFIG_ENABLE_FKEY)
    }

    fn is_enabled(&self, option: c_int) -> bool {
        let mut enabled: c_int = 0;
        // SAFETY: Both options take an int, of which -1 changes nothing, and a pointer to one.
        unsafe { (api().db_config)(self.0, option, -1, &raw mut enabled) };
        enabled != 0
    }

    /// Makes every later commit fail. It takes the application's commit hook, so it is a last resort.
    pub fn refuse_commits(&self) {
        extern "C" fn veto(_: Handle) -> c_int {
            1
        }
        // SAFETY: The connection is open, and this library is never unloaded.
        unsafe { (api().commit_hook)(self.0, veto, null_mut()) };
    }

    /// The absolute path of a database, with links resolved. `None` if it is not in a file.
    pub fn path(&self, schema: &CStr) -> Option<PathBuf> {
        // SAFETY: The connection is open.
        let name = unsafe { (api().db_filename)(self.0, schema.as_ptr()) };
        // SAFETY: It is a C string that lasts until the database is detached.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        path.is_absolute().then(|| path.to_owned())
    }

    /// Changes with every commit, by this connection or another.
    pub fn data_version(&self, schema: &CStr) -> c_uint {
        let mut version: c_uint = 0;
        // SAFETY: This control writes an unsigned int.
        unsafe { self.control(schema, FCNTL_DATA_VERSION, (&raw mut version).cast()) };
        version
    }

    /// Identifies the handle of SQLite's own log, which is another one in WAL mode than outside it.
    pub fn log_handle(&self, schema: &CStr) -> usize {
        let mut file: Handle = null_mut();
        // SAFETY: This control writes a pointer.
        unsafe { self.control(schema, FCNTL_JOURNAL_POINTER, (&raw mut file).cast()) };
        file.addr()
    }

    /// Reads the start of the main file without a lock. It uses SQLite's own descriptor, since
    /// closing another one would cancel the locks of this process.
    pub fn peek<const N: usize>(&self) -> Option<[u8; N]> {
        /// The start of `sqlite3_io_methods`.
        #[repr(C)]
        struct Methods {
            version: c_int,
            close: *const c_void,
            read: unsafe extern "C" fn(Handle, *mut u8, c_int, i64) -> c_int,
        }
        let (mut file, mut bytes): (Handle, _) = (null_mut(), [0; N]);
        // SAFETY: This control writes a pointer to a `sqlite3_file`, which begins with a pointer
        // to its methods, or with null. `read` fills at most N bytes.
        let code = unsafe {
            self.control(c"main", FCNTL_FILE_POINTER, (&raw mut file).cast());
            let methods = file.cast::<*const Methods>().as_ref()?.as_ref()?;
            (methods.read)(file, bytes.as_mut_ptr(), N as c_int, 0)
        };
        (code == code::OK).then_some(bytes)
    }

    /// # Safety
    /// `argument` is what `operation` takes.
    unsafe fn control(&self, schema: &CStr, operation: c_int, argument: *mut c_void) {
        // SAFETY: As required above.
        unsafe { (api().file_control)(self.0, schema.as_ptr(), operation, argument) };
    }

    /// Opens one value.
    pub fn blob(
        &self,
        schema: &CStr,
        table: &CStr,
        column: &CStr,
        rowid: i64,
        write: bool,
    ) -> Result<Blob<'_>> {
        let mut handle = null_mut();
        let (schema, table, column) = (schema.as_ptr(), table.as_ptr(), column.as_ptr());
        let write = write.into();
        // SAFETY: The connection is open, and the names are C strings.
        self.check(unsafe {
            (api().blob_open)(self.0, schema, table, column, rowid, write, &mut handle)
        })?;
        Ok(Blob { db: self, handle })
    }

    /// Writes to the application's SQLite error log, if it has one.
    pub fn log(&self, error: &Error) {
        let text = CString::new(error.to_string()).unwrap_or_default();
        // SAFETY: The format takes one C string.
        unsafe { (api().log)(error.code(), c"tapline: %s".as_ptr(), text.as_ptr()) };
    }
}

pub struct Blob<'a> {
    db: &'a Db,
    handle: Handle,
}

impl Blob<'_> {
    pub fn read<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        // SAFETY: The blob is open, and SQLite checks the range against its size.
        let code = unsafe { (api().blob_read)(self.handle, bytes.as_mut_ptr(), N as c_int, 0) };
        self.db.check(code).map(|()| bytes)
    }

    pub fn write<const N: usize>(&self, offset: c_int, bytes: &[u8; N]) -> Result<()> {
        // SAFETY: The blob is open, and SQLite checks the range against its size.
        let code = unsafe { (api().blob_write)(self.handle, bytes.as_ptr(), N as c_int, offset) };
        self.db.check(code)
    }
}

impl Drop for Blob<'_> {
    fn drop(&mut self) {
        // SAFETY: The blob is open, and is not used again.
        unsafe { (api().blob_close)(self.handle) };
    }
}

/// A connection of tapline's own.
pub struct OwnedDb(Db);

// SAFETY: A connection may change threads between calls, and `OwnedDb` is not `Sync`.
unsafe impl Send for OwnedDb {}

impl OwnedDb {
    /// Opens a database that exists. `path` is absolute, and so no URI, or it is `:memory:`.
    pub fn open(path: &Path) -> Result<Self> {
        let (path, mut handle) = (c_string(path.as_os_str().as_bytes())?, null_mut());
        let flags = OPEN_READWRITE | OPEN_NOMUTEX;
        // SAFETY: The path is a C string. What comes back has to be closed even after a failure.
        let code = unsafe { (api().open_v2)(path.as_ptr(), &mut handle, flags, null()) };
        let db = Self(Db(handle));
        db.check(code).map(|()| db)
    }
}

impl Deref for OwnedDb {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.0
    }
}

impl Drop for OwnedDb {
    fn drop(&mut self) {
        // SAFETY: Statements and blobs borrow the connection, so none is left.
        unsafe { (api().close)(self.0.0) };
    }
}

pub fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::refused("a name contains a NUL character"))
}
