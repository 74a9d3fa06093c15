//! Who is at work on a database, told by named locks. A lock ends with its session, after that
//! session's transaction.

use std::sync::Arc;

use super::batch::Batch;
use super::session::Session;
use super::statements::Statement;
use super::{MySql, TABLE_OPTIONS, listed};
use crate::connect::mysql::{code, explain};
use crate::target::server::dialect::Mode;
use crate::{Error, ErrorKind, Result};

/// A consumer's sessions each hold one of so many locks, by which its successor finds them.
const MAX_SESSIONS: usize = 256;
/// A table of one row. Named locks cannot be shared, and the lock on a row can.
const GATE: &str = "_tapline_gate";
const WAIT_SECONDS: u32 = 2;
const NO_SUCH_SESSION: u16 = 1094;

impl MySql {
    /// Names are shared by all databases of the server, and have at most 64 characters.
    fn lock_name(&self, role: &str, number: u32) -> String {
        format!("tapline {:08x} {role} {number:08x}", self.database_hash)
    }

    fn places(&self, consumer: u32) -> Vec<String> {
        let name = self.lock_name("consumer", consumer);
        (0..MAX_SESSIONS)
            .map(|place| format!("'{name} {place}'"))
            .collect()
    }

    pub(super) fn take_place(&mut self, consumer: u32) -> Result<()> {
        let places = self.places(consumer).into_iter();
        let tries: String = places
            .map(|place| format!("WHEN GET_LOCK({place}, 0) THEN 1 "))
            .collect();
        match self
            .session
            .row(&format!("SELECT CASE {tries} ELSE 0 END"))?
        {
            [taken] if taken == "1" => Ok(()),
            _ => {
                let message = format!("the consumer has {MAX_SESSIONS} connections already");
                Err(Error::new(ErrorKind::Unavailable, message))
            }
        }
    }

    pub(super) fn clear_places(&mut self, consumer: u32) -> Result<()> {
        let holders = self.places(consumer).into_iter();
        let holders =
            holders.map(|place| format!("NULLIF(IS_USED_LOCK({place}), CONNECTION_ID())"));
        let find = format!("SELECT CONCAT_WS(' ', {})", listed(holders));
        self.session.poll(|session| {
            let [others] = session.row(&find)?;
            others
                .split_whitespace()
                .try_for_each(|id| kill(session, id))?;
            Ok(others.is_empty())
        })
    }

    pub(super) fn make_gate(&mut self) -> Result<()> {
        if self.comment(GATE)?.is_none() {
            let create =
                format!("CREATE TABLE IF NOT EXISTS {GATE} (id INT PRIMARY KEY) {TABLE_OPTIONS}");
            self.session.run(&create)?;
        }
        match self
            .session
            .rows::<1>(&format!("SELECT id FROM {GATE}"), &[])?[..]
        {
            [] => self
                .session
                .run(&format!("INSERT IGNORE INTO {GATE} VALUES (1)")),
            _ => Ok(()),
        }
    }

    pub(super) fn lock_source(&mut self, source: u32) -> Result<bool> {
        let name = self.lock_name("source", source);
        let [taken] = self
            .session
            .row(&format!("SELECT GET_LOCK('{name}', {WAIT_SECONDS})"))?;
        Ok(taken == "1")
    }
}

/// The statement with which a transaction keeps a repair out, or a repair all transactions.
pub(super) fn gate(mode: Mode) -> Option<Batch> {
    let lock = match mode {
        Mode::Apply => "LOCK IN SHARE MODE",
        Mode::Hold => "FOR UPDATE",
        Mode::Write | Mode::Durable | Mode::Snapshot => return None,
    };
    let one = format!("SELECT id INTO @tapline FROM {GATE} WHERE id = 1 {lock}");
    Some(Batch {
        statement: Arc::new(Statement {
            one,
            many: None,
            origins: Vec::new(),
            bulk: false,
        }),
        rows: vec![Vec::new()],
        must_exist: false,
    })
}

fn kill(session: &mut Session, id: &str) -> Result<()> {
    match session.try_execute(&format!("KILL {id}"), Vec::new())? {
        Err(failure) if code(&failure) != NO_SUCH_SESSION => Err(explain(failure)),
        _ => Ok(()),
    }
}
