//! SQLite's primary result codes.

use std::ffi::c_int;

pub const OK: c_int = 0;
pub const ERROR: c_int = 1;
pub const BUSY: c_int = 5;
pub const LOCKED: c_int = 6;
pub const NOMEM: c_int = 7;
pub const IOERR: c_int = 10;
pub const FULL: c_int = 13;
pub const PROTOCOL: c_int = 15;
pub const AUTH: c_int = 23;
pub const RANGE: c_int = 25;
pub const NOTADB: c_int = 26;
pub const ROW: c_int = 100;
pub const DONE: c_int = 101;
