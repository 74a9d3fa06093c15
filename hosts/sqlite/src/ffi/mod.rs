//! All that touches SQLite's C interface.

mod api;
mod change;
mod connection;
mod entry;
mod module;
mod registry;
mod statement;

pub use api::{Preupdate, link};
pub(crate) use api::{code, version};
pub(crate) use change::{Change, Operation, Side};
pub(crate) use connection::{Blob, Db, OwnedDb, c_string};
pub use entry::load;
pub(crate) use entry::load_into;
pub(crate) use statement::{Cell, Encoding, Row, SavedCell};
