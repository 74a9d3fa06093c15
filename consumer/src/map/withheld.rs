//! Mappings that need values which a source's changes leave out.
//!
//! Such a change reloads its table, which is right but slow. So a table that is known to have
//! such changes is refused beforehand.

use std::sync::Arc;

use tapline::Table;

use super::Mapper;
use super::expression::Columns;
use super::layout::Layout;
use crate::decode::{self, Wishes};
use crate::schema::quoted;
use crate::source::Source;
use crate::target::{HeldTable, Holdings};
use crate::{Kind, Result, Strategy};

/// The statement that makes a source send a table's rows whole, where there is one.
pub(crate) fn whole_rows_advice(table: &Table) -> Option<String> {
    let (schema, name) = (
        quoted(table.attribute("schema")?),
        quoted(table.attribute("table")?),
    );
    Some(format!("ALTER TABLE {schema}.{name} REPLICA IDENTITY FULL"))
}

impl Mapper {
    /// What the target keeps up already is let be, so that it stands in the way of no other change.
    pub(crate) fn check_withheld(
        &self,
        tables: &[Arc<Table>],
        source: &mut dyn Source,
        holdings: &Holdings,
    ) -> Result<()> {
        if self.0.rules.is_empty() || self.request().kind == Kind::Copy {
            return Ok(());
        }
        let mut withheld = source.withheld()?;
        withheld.retain(|(name, _)| self.0.rules.iter().any(|rules| rules.is_for(name)));
        for (name, large) in withheld {
            let Some(table) = tables.iter().find(|table| table.name == name) else {
                continue;
            };
            let wishes = Wishes {
                postgres_values: true,
                ..Wishes::default()
            };
            let plain = decode::decoder(table, wishes)?;
            let (decoded, native) = (&plain.schemas()[0], &plain.schemas()[0]);
            let is_large = |column: usize| large.contains(&decoded.columns[column].name);
            for rules in self.0.rules.iter().filter(|rules| rules.is_for(&name)) {
                let layout = Layout::new(rules, Columns { decoded, native }, &[])?;
                let strategy = rules.given.strategy.unwrap_or(self.request().strategy);
                let is_derived = strategy != Strategy::Mirror || rules.given.queue;
                let is_kept_up = |held: &HeldTable| {
                    held.source_table == name
                        && held.request == self.request().name
                        && held.shape.is_mapped()
                        && held.shape.role().is_mirror() != is_derived
                };
                if let Some(key) = layout.output.setting_that_needs(is_large, is_derived)
                    && !holdings.tables.iter().any(is_kept_up)
                {
                    let cause = match is_derived && key == "where" {
                        true => "the source logs no old rows, so nothing tells which had passed",
                        false => {
                            "it needs large values, which the source logs only when they change"
                        }
                    };
                    let advice = whole_rows_advice(table).unwrap_or_default();
                    let next_step =
                        format!("run {advice} at the source, or the same for each partition");
                    return Err(rules.fault(key, None, cause).with_next_step(next_step));
                }
            }
        }
        Ok(())
    }
}
