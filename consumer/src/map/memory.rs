//! Keeps a rename at the source from letting out what a mapping holds back.
//!
//! A mapping goes by names. One that no longer fits is refused anyway, so this is about the names
//! that move while it still does, or that move away from it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use tapline::Table;

use super::rules::Rules;
use crate::{Result, Schema};

/// A table's number, the name of one of its schemas, and that one's generation.
type Key = (u32, String, Option<String>);

#[derive(Debug, Default)]
pub(super) struct Memory {
    /// The names under which columns were left out, by their ids.
    columns: Mutex<HashMap<Key, HashMap<(String, u32), String>>>,
    /// By their numbers, the tables that have had a mapping, and one of those.
    tables: Mutex<HashMap<u32, usize>>,
}

impl Memory {
    pub fn check_columns(
        &self,
        rules: &Rules,
        table: &Table,
        source: &Schema,
        left_out: &[usize],
    ) -> Result<()> {
        let mut all = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (
            table.number,
            source.name.clone(),
            source.hints.generation.clone(),
        );
        let known = all.entry(key).or_default();
        // Another mapping of the table may want the column.
        let mapping = format!("{:?}", rules.given.exclude);
        for (place, column) in source.columns.iter().enumerate() {
            let Some(id) = column.id.map(|id| (mapping.clone(), id)) else {
                continue;
            };
            if left_out.contains(&place) {
                known.insert(id, column.name.clone());
            } else if let Some(old) = known.get(&id) {
                let cause = format!(
                    "the source also has that column under the name {:?}",
                    column.name
                );
                return Err(rules.fault("exclude", Some(old), cause).with_next_step(
                    "it was renamed: exclude it under both names, so that it stays left out",
                ));
            }
        }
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
                let cause = format!("the source has renamed that table to {:?}", table.name);
                let fault = rules[earlier].fault("table", None, cause);
                return Err(fault.with_next_step("give the mapping the new name"));
            }
            (None, None) => {}
        }
        Ok(())
    }
}
