//! Names a connection's databases, and what is in them, in SQL.

use std::ffi::CString;

use tapline::cited;

use crate::ffi::{Db, c_string};
use crate::{Error, Result};

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// One of a connection's databases: `main`, or one that is attached.
#[derive(Clone)]
pub(crate) struct Schema {
    pub name: CString,
    pub quoted: String,
}

impl Schema {
    pub fn new(name: &[u8]) -> Result<Self> {
        let text = str::from_utf8(name)
            .map_err(|_| Error::refused("a database is attached under a name that is not UTF-8"))?;
        let (name, quoted) = (c_string(name)?, quote(text));
        Ok(Self { name, quoted })
    }

    pub fn all(db: &Db) -> Result<Vec<Self>> {
        db.query("PRAGMA database_list", |row| Self::new(row.bytes(1)?))
    }

    /// As the connection spells it, which is how the hook will.
    pub fn find(db: &Db, name: &[u8]) -> Result<Self> {
        let mut schemas = Self::all(db)?.into_iter();
        let schema = schemas.find(|schema| schema.name.as_bytes().eq_ignore_ascii_case(name));
        let name = String::from_utf8_lossy(name);
        schema.ok_or_else(|| Error::refused(format!("no database is attached as {}", cited(&name))))
    }

    pub fn pragma(&self, name: &str) -> Result<CString> {
        // Every commit compiles one of these, and naming the database costs a sixth of that.
        let sql = match self.name.as_bytes() {
            b"main" => format!("PRAGMA {name}"),
            _ => format!("PRAGMA {}.{name}", self.quoted),
        };
        c_string(sql.as_bytes())
    }

    /// The number that every change of schema advances.
    pub fn cookie(&self, db: &Db) -> Result<i64> {
        db.first(&self.pragma("schema_version")?, |row| row.integer(0))
    }
}
