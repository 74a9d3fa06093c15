//! The SQLite host: a loadable extension that captures changes into a tapline journal, and the
//! same code as a library, through which the consumer reads and settles a source.
//!
//! Row images come from the pre-update hook. Each captured table has triggers whose body never
//! runs but names a virtual table. That makes SQLite announce savepoints and the two phases of
//! the commit, and makes it refuse any writer that lacks the extension. Every commit writes a new
//! token into the database, which decides after a crash whether it happened.

mod alignment;
mod arming;
mod bypass;
mod capture;
mod catalog;
mod code;
mod database;
mod enabling;
mod error;
#[allow(unsafe_code)]
mod extension;
#[allow(unsafe_code)]
mod ffi;
mod ledger;
mod row;
mod schema;
mod shape;
mod source;
mod state;
mod tables;

pub use catalog::{Coverage, seems_transient};
pub use database::{Database, Scan, Step};
pub use error::{Error, Result};
pub use extension::load;
pub use ffi::{Preupdate, link};
pub use shape::Affinity;
pub use state::journal_dir;
