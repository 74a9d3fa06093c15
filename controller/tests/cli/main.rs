//! End to end: the real binary and the real libraries, with the system's SQLite as the host.

mod bad_input;
mod c_host;
mod chinook;
mod commands;
mod controlling;
mod damage;
mod divergence;
mod doubt;
mod from_postgres;
mod history;
mod journal_commands;
mod libpq;
mod migrations;
mod misfits;
mod monitoring;
mod nucleus;
mod policies;
mod scans;
mod schema;
mod shaping;
mod space;
mod support;
mod terminal;
mod torture;
mod verify;
mod watching;
