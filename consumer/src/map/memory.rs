//! Keeps a rename at the source from letting out what a mapping holds back.
//!
//! A mapping goes by names. One that no longer fits is refused anyway, so this is about the names
//! that move while it still does, or that move away from it.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use tapline::Table;

use super::layout::Layout;
use super::rules::Rules;
use crate::schema::LeftOut;
use crate::{Result, Schema, cited};

#[derive(Debug, Default)]
pub(super) struct Memory {
    /// The ids of the columns that have been left out, by [`LeftOut::scope`].
    columns: Mutex<HashMap<u32, HashSet<u32>>>,
    /// By their numbers, the tables that have had a mapping, and one of those.
    tables: Mutex<HashMap<u32, usize>>,
}

impl Memory {
    /// Gives all ids that have been left out in this scope.
    pub fn note(&self, left_out: &LeftOut) -> HashSet<u32> {
        let mut all = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.entry(left_out.scope).or_default();
        known.extend(&left_out.ids);
        known.clone()
    }

    /// Refuses a column that was left out under another name. The target's shape keeps the ids, for
    /// the next start.
    pub fn check_columns(
        &self,
        rules: &Rules,
        table: &Table,
        source: &Schema,
        layout: &mut Layout,
    ) -> Result<()> {
        if layout.left_out.is_empty() {
            return Ok(());
        }
        let scope = (
            table.number,
            &source.name,
            &source.hints.generation,
            &rules.given.exclude,
        );
        let left_out = LeftOut {
            scope: crc32fast::hash(serde_json::json!(scope).to_string().as_bytes()),
            ids: layout
                .left_out
                .iter()
                .filter_map(|&c| source.columns[c].id)
                .collect(),
        };
        let (known, mut kept) = (self.note(&left_out), layout.schema.columns.iter());
        if let Some(column) = kept.find(|it| it.id.is_some_and(|id| known.contains(&id))) {
            let cause = format!(
                "the source has renamed a column that is left out to {}",
                cited(&column.name)
            );
            let fault = rules.fault("exclude", None, cause);
            return Err(
                fault.with_next_step("exclude that name too, so that the column stays left out")
            );
        }
        layout.schema.hints.left_out = Some(left_out);
        Ok(())
    }

    /// `mapping` is one that the table has under its present name.
    pub fn check_table(
        &self,
        rules: &[Rules],
        table: &Table,
        mapping: Option<usize>,
    ) -> Result<()> {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        match (mapping, tables.get(&table.number)) {
            (Some(mapping), _) => drop(tables.insert(table.number, mapping)),
            (None, Some(&earlier)) => {
                let cause = format!(
                    "the source has renamed that table to {}",
                    cited(&table.name)
                );
                let fault = rules[earlier].fault("table", None, cause);
                return Err(fault.with_next_step("give the mapping the new name"));
            }
            (None, None) => {}
        }
        Ok(())
    }
}
