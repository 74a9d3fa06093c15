//! Where SQLite calls in: the entry point, the SQL functions, the virtual table and the hook.

mod entry;
mod hook;
mod module;
mod registry;

pub use entry::load;
pub(crate) use entry::load_into;
