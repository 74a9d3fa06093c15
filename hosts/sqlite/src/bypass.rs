//! Writes by a connection that has turned triggers off (`SQLITE_DBCONFIG_ENABLE_TRIGGER`).
//!
//! The hook still hears of them, but nothing says whether they commit, and no trigger can refuse
//! them. So consumers are asked to reload the table once the transaction is over.

use std::collections::HashSet;
use std::ffi::{CString, c_uint};

use crate::Result;
use crate::catalog::Catalog;
use crate::ffi::{Change, Db};
use crate::schema::Schema;
use crate::state::{self, Stamp};

#[derive(Default)]
pub(crate) struct Bypass {
    /// A database and its data version. No consumer can begin the reload before the next commit.
    since: (CString, c_uint),
    noted: HashSet<CString>,
}

impl Bypass {
    pub fn note(&mut self, db: &Db, change: &Change) -> Result<()> {
        let data_version = db.data_version(change.schema);
        if (&*self.since.0, self.since.1) != (change.schema, data_version) {
            self.since = (change.schema.into(), data_version);
            self.noted.clear();
        }
        if !self.noted.contains(change.table) {
            ask_for_reload(db, change)?;
            self.noted.insert(change.table.into());
        }
        Ok(())
    }
}

fn ask_for_reload(db: &Db, change: &Change) -> Result<()> {
    let (schema, name) = (
        Schema::new(change.schema.to_bytes())?,
        change.table.to_bytes(),
    );
    let catalog = Catalog::read(db, &schema)?;
    let Some(number) = catalog.arming(name).map(|arming| arming.number) else {
        return Ok(());
    };
    let stamp = Stamp::read(db, &schema)?;
    let journal = state::journal_to_write(db, &schema, stamp)?;
    let shape = catalog.shape(db, &schema, name)?;
    let table = journal.store(&catalog.ledger.definition(number, &shape))?;
    let mut writer = journal.writer()?;
    // Readers wait at a token that is in doubt. This one never reaches the database, so they pass
    // it only after another commit, which has to wait for this connection's write lock.
    writer.prepare(state::next_token(stamp.token, &journal), stamp.token)?;
    writer.abandon();
    writer.reload(table)?;
    Ok(writer.et(0)?)
}
