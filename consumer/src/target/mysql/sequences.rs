//! Moves `AUTO_INCREMENT` counters past the numbers that a PostgreSQL source has given out.

use super::commit::counter_in;
use super::{MySql, quoted};
use crate::Result;
use crate::sequence::Sequence;

impl MySql {
    pub(super) fn advance(&mut self, sequence: &Sequence) -> Result<()> {
        for (column, used) in sequence.counters() {
            let (table, next) = (quoted(&column.table), used.cast_unsigned() + 1);
            let counter = self
                .columns(&column.table)?
                .into_iter()
                .find(|it| it.counts);
            if counter.is_none_or(|it| it.column.name.to_lowercase() != column.name.to_lowercase())
            {
                continue;
            }
            // The server would set a counter back, and MySQL's catalog shows one from a cache.
            let [_, definition] = self.session.row(&format!("SHOW CREATE TABLE {table}"))?;
            if counter_in(&definition).map_or(1, |(_, number)| number) < next {
                (self.session).run(&format!("ALTER TABLE {table} AUTO_INCREMENT = {next}"))?;
            }
        }
        Ok(())
    }
}
