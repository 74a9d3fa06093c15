//! What a request may say of partitioned tables, whichever the source is.

use std::sync::Arc;

use tapline::Table;

use super::Mapper;
use crate::selection::Selection;
use crate::source::Source;
use crate::{Error, ErrorKind, Result, cited};

impl Mapper {
    /// Refuses a request that names a secondary partition, though its primary stands for it.
    pub(super) fn refuse_secondary(
        &self,
        secondary: &str,
        primary: &str,
        or_else: &str,
    ) -> Result<()> {
        let (request, has_primary) = (self.request(), self.0.selection.includes(primary));
        let cause = format!(
            "{} is a partition of {}, which stands for all its partitions",
            cited(secondary),
            cited(primary)
        );
        let next_step = format!("name {} instead{or_else}", cited(primary));
        let names_it = |pattern: &&String| {
            crate::selection::names(pattern, secondary)
                || !has_primary && Selection::new(&[(*pattern).clone()]).includes(secondary)
        };
        if let Some(pattern) = request.tables.iter().find(names_it) {
            let mut setting = request.setting("tables");
            setting.entry = Some(pattern.clone());
            let error = Error::new(ErrorKind::Invalid, cause);
            return Err(error.with_next_step(next_step).of_setting(setting));
        }
        match self.0.rules.iter().find(|rules| rules.is_for(secondary)) {
            Some(rules) => Err(rules.fault("table", None, cause).with_next_step(next_step)),
            None => Ok(()),
        }
    }

    /// Refuses what [`Mapper::check`] cannot, where the definitions do not list the partitions. The
    /// changes of such a source do not tell them apart either.
    pub(crate) fn check_partitions(
        &self,
        tables: &[Arc<Table>],
        source: &mut dyn Source,
    ) -> Result<()> {
        let request = self.request();
        let takes_all =
            request.all_partitions && request.tables.is_empty() && request.mappings.is_empty();
        if takes_all || tables.iter().any(|table| table.primary().is_some()) {
            return Ok(());
        }
        for (secondary, primary) in &source.partitions()? {
            self.refuse_secondary(
                secondary,
                primary,
                ", with a `where` for the rows that you want",
            )?;
            if !request.all_partitions && self.0.selection.includes(primary) {
                let message = format!("{} has no rows but those of its partitions", cited(primary));
                return Err(Error::new(ErrorKind::Invalid, message)
                    .with_next_step("leave all_partitions on, and choose rows with a `where`")
                    .of_setting(request.setting("all_partitions")));
            }
        }
        Ok(())
    }
}
