//! How the worker stands, and how far it is behind the server.

use std::path::Path;

use tapline::{Journal, Throttle};

use super::server::{Server, State};
use crate::source::{Health, Host, Log};
use crate::{Error, ErrorKind, Result};

impl Server {
    /// No commit that has been made ends after this.
    pub(super) fn end_of_wal(&self) -> Result<u64> {
        let sql = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint";
        Ok(self.row(sql, &[])?.get::<_, i64>(0).cast_unsigned())
    }

    pub(super) fn host(&self, journal: &Journal, journal_dir: &Path) -> Result<Host> {
        let status = self.status()?;
        if status.journal != journal_dir {
            let message = format!("{} has another journal now", self.url);
            return Err(Error::new(ErrorKind::Lost, message));
        }
        let health = match (status.state, self.condition(&status).hold_up) {
            (State::Paused, Some(reason)) => Health::Inactive(reason),
            (_, Some(reason)) => Health::Error(reason),
            _ if journal.throttled() == Some(Throttle::Pause) => Health::Inactive(
                "the storage monitor has paused capture, so the server keeps its WAL".into(),
            ),
            _ => Health::Active,
        };
        let places = match status.decoded {
            0 => self.places_without_worker()?,
            decoded => Some((status.committed, decoded)),
        };
        let log = places.map(|(committed, read)| Log {
            committed,
            read,
            retained_bytes: status.retained_bytes,
        });
        Ok(Host { health, log })
    }

    /// Nobody hears of commits then, so any WAL may hold one.
    fn places_without_worker(&self) -> Result<Option<(u64, u64)>> {
        let sql = "
            SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint, (confirmed_flush_lsn - '0/0')::bigint
            FROM pg_replication_slots
            WHERE slot_name = $1 AND confirmed_flush_lsn IS NOT NULL AND NOT pg_is_in_recovery()";
        let row = self.query(sql, &[&self.slot])?.pop();
        let lsn = |row: &tokio_postgres::Row, column| row.get::<_, i64>(column).cast_unsigned();
        Ok(row.map(|row| (lsn(&row, 0usize), lsn(&row, 1usize))))
    }
}
