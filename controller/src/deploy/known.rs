//! The tables that a check has found, which the status shows until their consumer has connected.

use serde::{Deserialize, Serialize};
use tapline_consumer::TableReport;

#[derive(Clone, Deserialize, Serialize)]
pub struct KnownTable {
    pub request: String,
    pub source_table: String,
    pub target_tables: Vec<String>,
}

impl From<TableReport> for KnownTable {
    fn from(table: TableReport) -> Self {
        Self {
            request: table.request,
            source_table: table.source_table,
            target_tables: table.target_tables,
        }
    }
}

impl From<&KnownTable> for TableReport {
    fn from(table: &KnownTable) -> Self {
        Self {
            request: table.request.clone(),
            source_table: table.source_table.clone(),
            target_tables: table.target_tables.clone(),
            ..Self::default()
        }
    }
}
