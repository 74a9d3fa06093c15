//! The kinds of database server.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// MariaDB, unless `MYSQLD` names MySQL.
    Mysql,
}
