//! tapline inside PostgreSQL: a background worker for each slot of this plugin decodes the WAL
//! into a journal. `docs/postgres-host.md` explains the whole.

mod bookmark;
mod capture;
mod catalog;
mod commits;
mod ddl;
mod describe;
mod hooks;
mod launcher;
mod output;
mod plugin;
mod post;
mod request;
mod row;
mod server;
mod settings;
mod slot;
mod station;
mod tables;
mod value;
mod worker;

use pgrx::{PgSqlErrorCode, pg_guard, pg_sys};

pgrx::pg_module_magic!();

/// The name of the library, and so of the plugin.
const LIBRARY: &str = "tapline_postgres";

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: a plain variable of this process.
    if !unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        server::fail(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("{LIBRARY} must be loaded when the server starts"),
            "Add it to shared_preload_libraries, and restart the server.",
        );
    }
    request::define();
    settings::define();
    hooks::install();
    launcher::register();
}
