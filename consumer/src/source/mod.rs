//! Sources: a journal, and what only the database behind it can tell.

mod control;
pub(crate) mod journal;
pub(crate) mod nats;
pub mod postgres;
pub mod sqlite;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tapline::{Position, Table, Throttle};

pub use crate::condition::Condition;
use crate::journal::Journal;
use crate::sequence::Numbering;
pub use crate::span::{Chunk, Span};
use crate::{Result, Stop};
pub use control::{DISABLED, Health, Host, Log};

/// A captured database. Its methods block; the consumer calls them on threads of its own.
pub trait Source: Send {
    /// Its URL, spelt the same however the user reached it, and with no password.
    fn name(&self) -> &str;

    /// The files that it consists of or may create on this machine, and its journal's folder.
    /// No target may be one of them, or in one.
    fn files(&self) -> Vec<PathBuf>;

    /// The journal of its changes.
    fn journal(&self) -> Journal;

    /// The captured tables, as they are now.
    fn tables(&mut self) -> Result<Vec<Arc<Table>>>;

    /// The tables that are not captured, each with the reason.
    fn uncovered(&mut self) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// The name of each secondary partition, with that of its primary.
    fn partitions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// The tables whose changes are known to lack the old row, each with the columns whose large
    /// values an update leaves out too.
    fn withheld(&mut self) -> Result<Vec<(String, Vec<String>)>> {
        Ok(Vec::new())
    }

    /// The names of the tables that are not captured only because they are new or were rebuilt.
    fn unarmed(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes the journal agree with the database, by committing an empty transaction if need be.
    ///
    /// That settles what is in doubt, and makes the journal record a gap if the database was
    /// restored or ran without capture. Where only the host can do so, this does nothing.
    fn fence(&mut self) -> Result<()>;

    /// The position up to which the journal holds all that had been committed at the first call.
    ///
    /// A host that journals after the commit may not be there yet. Then this gives `None`, and is
    /// asked again. It costs next to nothing.
    fn goal(&mut self) -> Result<Option<Position>> {
        self.journal().end().map(Some)
    }

    /// Whether something has changed that no journalled change tells of, such as the schema.
    ///
    /// It is called about once a second, so it must cost next to nothing. On `true` the source is
    /// opened anew, and its tables are compared with the target's.
    fn poll(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Whether the host journals from a log of its own, and its tokens are places in that.
    ///
    /// The journal may then lag behind [`Source::tables`], but tells of every new definition. What
    /// it loses in a power cut is journalled again.
    fn replays_log(&self) -> bool {
        false
    }

    /// All its sequences.
    fn sequences(&mut self) -> Result<Vec<Numbering>> {
        Ok(Vec::new())
    }

    /// For those of these that are still there, the last value and whether it has been given out.
    fn sequence_states(&mut self, _numbers: &[u32]) -> Result<HashMap<u32, (i64, bool)>> {
        Ok(HashMap::new())
    }

    /// How capture stood at the opening, or at the last [`Source::poll`].
    fn condition(&self) -> Condition {
        Condition::default()
    }

    /// The tables that capture covers, each with whether it is enabled.
    fn captured(&mut self) -> Result<Vec<(Arc<Table>, bool)>> {
        let journal = self.journal().local()?;
        control::with_switch(&journal, journal.tables()?)
    }

    /// Enables or disables the capture of some of those, for all consumers and across restarts.
    ///
    /// What has been committed by then is still delivered. A table that is enabled is reloaded.
    fn set_capture(&mut self, tables: &[Arc<Table>], on: bool) -> Result<()> {
        Ok(control::switch(&self.journal().local()?, tables, on, 0)?)
    }

    /// How the host stands now. After an error, the source should be opened again.
    ///
    /// It is called about once a second, so it must cost next to nothing, and hold up no writer.
    fn host(&mut self) -> Result<Host> {
        let journal = self.journal().local()?;
        Host::of(&journal, journal.has_host()?)
    }

    /// Keeps the journal from growing beyond `size_limit`, or lets go. A host that replays a log is
    /// paused instead. That lapses after `lease`, and with this process.
    fn throttle(&mut self, size_limit: Option<u64>, lease: Duration) -> Result<()> {
        let journal = self.journal().local()?;
        match size_limit {
            Some(_) if self.replays_log() => journal.throttle(Throttle::Pause, lease),
            Some(bytes) => journal.throttle(Throttle::SizeLimit(bytes), lease),
            None => journal.unthrottle(),
        }
        Ok(())
    }

    /// Whether [`Source::scan`] works.
    fn offers_scan(&self) -> bool;

    /// Begins to read a table's committed rows. `None` means that there is no such table.
    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>>;
}

impl dyn Source + '_ {
    /// Leaves [`Source::fence`] to a writer that holds the lock, whose commit does as much.
    pub(crate) fn fence_unless_locked(&mut self) -> Result<()> {
        match self.fence() {
            Err(error) if error.kind() == crate::ErrorKind::Unavailable => Ok(()),
            fenced => fenced,
        }
    }
}

/// Opens the source anew. Each load has a connection of its own.
pub(crate) type OpenSource = dyn Fn(&Stop) -> Result<Box<dyn Source>> + Send + Sync;

/// Takes a scanned row's ISN and image. It never blocks.
pub type RowSink<'a> = dyn FnMut(u64, &[u8]) -> Result<()> + 'a;

/// A table being read, while the source is written to.
pub trait Scan {
    /// The definition that the rows follow.
    fn table(&self) -> &Arc<Table>;

    /// How many rows there are, roughly, where that is cheap to tell.
    fn estimated_rows(&self) -> Option<u64> {
        None
    }

    /// Reads a few more rows, encoded as changes are. It holds up no writer afterwards.
    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk>;

    /// The same in whichever form is cheapest, for rows that only go to the table's decoder.
    fn next_chunk_to_decode(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        self.next_chunk(row)
    }
}
