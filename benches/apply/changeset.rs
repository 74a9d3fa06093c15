//! The peer: SQLite's session extension, in the very build of SQLite that the consumer uses.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use rusqlite::Connection;
use rusqlite::ffi::{sqlite3, sqlite3_free};

/// The caller's transaction is enough, and a savepoint would only slow the peer down.
const NO_SAVEPOINT: c_int = 1;
const ABORT: c_int = 2;

unsafe extern "C" {
    fn sqlite3session_create(db: *mut sqlite3, name: *const c_char, out: *mut *mut c_void)
    -> c_int;
    fn sqlite3session_attach(session: *mut c_void, table: *const c_char) -> c_int;
    fn sqlite3session_changeset(session: *mut c_void, n: *mut c_int, out: *mut *mut u8) -> c_int;
    fn sqlite3session_delete(session: *mut c_void);
    fn sqlite3changeset_apply_v2(
        db: *mut sqlite3,
        bytes: c_int,
        changeset: *const u8,
        filter: *const c_void,
        conflict: extern "C" fn(*mut c_void, c_int, *mut c_void) -> c_int,
        context: *mut c_void,
        rebase: *mut *mut c_void,
        rebase_bytes: *mut c_int,
        flags: c_int,
    ) -> c_int;
}

/// The changeset of what `work` does on the connection.
pub fn record(connection: &Connection, work: impl FnOnce()) -> Vec<u8> {
    let (mut session, mut bytes, mut changeset) = (null_mut(), 0, null_mut());
    // SAFETY: The connection outlives the session. The changeset is `bytes` long, and is copied
    // before it is freed.
    unsafe {
        let db = connection.handle();
        assert_eq!(sqlite3session_create(db, c"main".as_ptr(), &mut session), 0);
        assert_eq!(sqlite3session_attach(session, null()), 0);
        work();
        assert_eq!(
            sqlite3session_changeset(session, &mut bytes, &mut changeset),
            0
        );
        assert!(bytes > 0);
        let copy = std::slice::from_raw_parts(changeset, bytes as usize).to_vec();
        sqlite3_free(changeset.cast());
        sqlite3session_delete(session);
        copy
    }
}

/// Opens a database with the consumer's settings.
pub fn open(path: &Path) -> Connection {
    let connection = Connection::open(path).unwrap();
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        PRAGMA cache_size = -32768; PRAGMA foreign_keys = OFF";
    connection.execute_batch(settings).unwrap();
    connection
}

/// Applies changesets in one transaction. Closing the database puts it all on disk.
pub fn apply(path: &Path, changesets: &[Vec<u8>]) {
    extern "C" fn abort(_: *mut c_void, _: c_int, _: *mut c_void) -> c_int {
        ABORT
    }
    let connection = open(path);
    connection.execute_batch("BEGIN").unwrap();
    for changeset in changesets {
        let bytes = changeset.len().try_into().unwrap();
        // SAFETY: The connection is open, and SQLite only reads the changeset.
        let status = unsafe {
            let (db, start, none) = (connection.handle(), changeset.as_ptr(), null_mut());
            let rebase = (null_mut(), null_mut());
            sqlite3changeset_apply_v2(
                db,
                bytes,
                start,
                null(),
                abort,
                none,
                rebase.0,
                rebase.1,
                NO_SAVEPOINT,
            )
        };
        assert_eq!(status, 0);
    }
    connection.execute_batch("COMMIT").unwrap();
}
