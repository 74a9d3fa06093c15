//! Calls into SQLite's C interface.

mod api;
mod change;
mod connection;
mod statement;

pub(crate) use api::{Function, Handle, allocate_text, api, version};
pub use api::{Preupdate, link};
pub(crate) use change::{Change, Operation, Side};
pub(crate) use connection::{Blob, Db, OwnedDb, c_string};
pub(crate) use statement::{Cell, Encoding, Row, SavedCell};
