//! Moves `AUTOINCREMENT` counters past the numbers that a PostgreSQL source has given out.

use rusqlite::Connection;

use crate::Result;
use crate::sequence::Sequence;

pub(super) fn advance(connection: &Connection, sequences: &[Sequence]) -> Result<()> {
    for (column, used) in sequences.iter().flat_map(Sequence::counters) {
        let (table, name) = (&*column.table, &*column.name);
        if !connection.column_exists(None, table, name)? {
            continue;
        }
        let (.., counts) = connection.column_metadata(None, table, name)?;
        if counts {
            // SQLite makes the row at the first insert, with the name as the table spells it.
            let add = "
                INSERT INTO sqlite_sequence SELECT name, 0 FROM sqlite_schema
                WHERE type = 'table' AND name = ?1 COLLATE NOCASE
                    AND name NOT IN (SELECT name FROM sqlite_sequence)";
            connection.execute(add, [table])?;
            let raise = "
                UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1 COLLATE NOCASE";
            connection.execute(raise, (table, used))?;
        }
    }
    Ok(())
}
