//! A chunked scan, and the span of the journal within which it was read.

use std::path::PathBuf;
use std::sync::Arc;

use tapline::{Journal, Position, Table};
use tapline_sqlite::{Database, Step};

use super::explain;
use crate::Result;
use crate::source::{Chunk, RowSink, Scan, Span};

/// How many times in a row a chunk may find the source locked before the rows read so far are
/// given up. Each time takes `PATIENCE`.
const LOCKED_CHUNKS: u32 = 60;

pub(super) struct TableScan<'a> {
    scan: tapline_sqlite::Scan<'a>,
    journal: &'a Journal,
    path: PathBuf,
    table: Arc<Table>,
    estimated_rows: Option<u64>,
    start: Position,
    locked_chunks: u32,
}

impl<'a> TableScan<'a> {
    pub fn start(
        database: &'a Database,
        journal: &'a Journal,
        table: &str,
        path: PathBuf,
    ) -> tapline_sqlite::Result<Option<Self>> {
        let start = journal.settled_position()?;
        let Some(scan) = database.scan(table)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            table: Arc::new(scan.table().clone()),
            estimated_rows: scan.estimated_rows(),
            scan,
            journal,
            path,
            start,
            locked_chunks: 0,
        }))
    }
}

impl Scan for TableScan<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.estimated_rows
    }

    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        let chunk = match self.scan.read_chunk() {
            Ok(Step::More) => Chunk::More,
            Ok(Step::Last) => Chunk::Last(Span {
                start: self.start,
                end: self.journal.end()?,
            }),
            Ok(Step::Redefined) => return Ok(Chunk::Redefined),
            Err(error) if error.is_locked() && self.locked_chunks < LOCKED_CHUNKS => {
                self.locked_chunks += 1;
                return Ok(Chunk::More);
            }
            Err(error) => return Err(explain(&self.path, error)),
        };
        self.locked_chunks = 0;
        self.scan.rows().try_for_each(|image| row(0, image))?;
        Ok(chunk)
    }
}
