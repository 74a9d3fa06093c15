//! What is particular to PostgreSQL as a target.

mod commits;
mod connecting;
mod tables;
mod types;

const T: &str = "CREATE TABLE t(id integer PRIMARY KEY, v text)";
