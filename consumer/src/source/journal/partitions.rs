//! A partitioned table of a C host, whose files are scanned one after another.

use std::sync::Arc;

use tapline::{Journal, Partition, Position, Table};

use super::scan::OrderedScan;
use crate::source::{Chunk, RowSink, Scan, Span};
use crate::{Error, ErrorKind, Result, cited};

/// The remote partitions of these tables, each with why it is not covered.
pub(super) fn remote(tables: &[Arc<Table>]) -> Vec<(String, String)> {
    let of_table = |table: &Arc<Table>| {
        let reason = format!(
            "it is a remote partition, so {} lacks its rows",
            cited(&table.name)
        );
        let remote = table.partitions().filter(|it| it.is_remote);
        Vec::from_iter(remote.map(|it| (it.name, reason.clone())))
    };
    tables.iter().flat_map(of_table).collect()
}

struct Partitions<'a> {
    journal: &'a Journal,
    source: &'a str,
    primary: Arc<Table>,
    start: Position,
    in_hand: OrderedScan<'a>,
    waiting: Vec<Arc<Table>>,
}

pub(super) fn scan<'a>(
    journal: &'a Journal,
    source: &'a str,
    primary: Arc<Table>,
) -> Result<Box<dyn Scan + 'a>> {
    // A partition that is defined after this makes a reload that lies within the span, or later.
    let start = journal.settled_position()?;
    let mut waiting = journal.tables()?;
    waiting.retain(|table| {
        let is_local = |it: Partition| it.number == table.number && !it.is_remote;
        table.primary() == Some(primary.number)
            && table.number != primary.number
            && table.partitions().any(is_local)
    });
    if let Some(other) = waiting.iter().find(|it| !it.is_laid_out_as(&primary)) {
        let message = format!(
            "the partition {} has another FDT, DDM or options than its primary {}",
            cited(&other.name),
            cited(&primary.name)
        );
        return Err(Error::new(ErrorKind::Unavailable, message)
            .with_next_step("have the host define it as it defines the primary"));
    }
    Ok(Box::new(Partitions {
        in_hand: OrderedScan::start(journal, source, Arc::clone(&primary))?,
        journal,
        source,
        primary,
        start,
        waiting,
    }))
}

impl Scan for Partitions<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.primary
    }

    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        let number = self.in_hand.table().number;
        let mut joined = |isn, image: &[u8]| row(Partition::join(number, isn), image);
        let span = match self.in_hand.next_chunk(&mut joined)? {
            Chunk::Last(span) => span,
            other => return Ok(other),
        };
        let Some(next) = self.waiting.pop() else {
            let start = self.start;
            return Ok(Chunk::Last(Span { start, ..span }));
        };
        self.in_hand = OrderedScan::start(self.journal, self.source, next)?;
        Ok(Chunk::More)
    }
}
