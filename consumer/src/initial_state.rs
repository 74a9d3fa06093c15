//! A table's rows as the source has them, decoded as its changes are.

use std::sync::Arc;

use crate::changes::Certainty;
use crate::decode::{Decoder, Wishes};
use crate::source::{Chunk, Scan, Source};
use crate::{Changes, Mapper, Result, Schema};

/// The one path by which tables are read, for loading and for comparing alike.
pub struct TableScan<'a> {
    scan: Box<dyn Scan + 'a>,
    decoder: Box<dyn Decoder>,
    records: u64,
}

impl<'a> TableScan<'a> {
    /// Begins to read the rows that a request makes of a table. `None` means that the source has no
    /// such table.
    pub fn mapped(
        source: &'a mut dyn Source,
        table: &str,
        mapper: &Mapper,
        wishes: Wishes,
    ) -> Result<Option<Self>> {
        let Some(scan) = source.scan(table)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            decoder: mapper.decoder(scan.table(), wishes)?,
            scan,
            records: 0,
        }))
    }

    /// The definition that the records follow.
    pub fn table(&self) -> &Arc<tapline::Table> {
        self.scan.table()
    }

    /// The target tables that the rows belong to.
    pub fn schemas(&self) -> &[Schema] {
        self.decoder.schemas()
    }

    /// How many records there are, roughly, where the source can tell cheaply.
    pub fn estimated_records(&self) -> Option<u64> {
        self.scan.estimated_rows()
    }

    /// How many records have been read.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Adds a few more rows to `out`, as upserts.
    pub fn next_chunk(&mut self, out: &mut Changes) -> Result<Chunk> {
        out.route(0, Certainty::MayHave);
        self.scan.next_chunk_to_decode(&mut |isn, image| {
            self.records += 1;
            self.decoder.insert(isn, image, out)
        })
    }
}
