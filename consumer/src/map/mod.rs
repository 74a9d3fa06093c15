//! The mapping stage: between a source's rows and the tables that a request makes of them.

use std::sync::Arc;

use tapline::Table;

use crate::decode::{self, Decoder, Wishes};
use crate::selection::Selection;
use crate::{Request, Result};

/// A request, made ready for use. Changes, loads and `verify` all get their decoders from it.
#[derive(Clone, Debug)]
pub struct Mapper(Arc<Prepared>);

#[derive(Debug)]
struct Prepared {
    request: Request,
    selection: Selection,
}

impl Mapper {
    /// Parses the request's expressions and loads its user exit.
    pub fn new(request: &Request) -> Result<Self> {
        Ok(Self(Arc::new(Prepared {
            request: request.clone(),
            selection: Selection::new(&request.tables),
        })))
    }

    /// The request that it was made from.
    pub fn request(&self) -> &Request {
        &self.0.request
    }

    /// Whether the request takes a source table.
    pub fn includes(&self, table: &Table) -> bool {
        self.0.selection.includes(&table.name)
    }

    /// Refuses patterns and mappings that fit none of the source's tables.
    pub fn check(&self, tables: &[Arc<Table>]) -> Result<()> {
        let of_tables = |error: crate::Error| error.of_setting(self.request().setting("tables"));
        self.0.selection.check(tables).map_err(of_tables)
    }

    /// The decoder that turns a table's records into rows of the request's target tables.
    pub fn decoder(&self, table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
        decode::decoder(table, wishes)
    }
}
