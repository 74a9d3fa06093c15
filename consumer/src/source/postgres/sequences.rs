//! Reads the sequences, which a target needs in order to take over.

use std::collections::HashMap;

use super::server::Server;
use crate::Result;
use crate::decode::postgres::namespace_on_target;
use crate::sequence::{DRAWN_BY, Numbering};

/// All that are no extension's.
const SEQUENCES: &str = "
    SELECT seqrelid, nspname::text, relname::text, seqrelid::regclass::text, seqincrement,
        format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s %s', seqtypid::regtype,
            seqincrement, seqmin, seqmax, seqstart, CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relpersistence <> 't' AND NOT EXISTS (SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND deptype = 'e')";

impl Server {
    pub(super) fn sequences(&self) -> Result<Vec<Numbering>> {
        let all = self.query(SEQUENCES, &[])?;
        let mut drawn: HashMap<u32, Vec<_>> = HashMap::new();
        if !all.is_empty() {
            for link in self.query(DRAWN_BY, &[])? {
                (drawn.entry(link.get(0)).or_default()).push((
                    link.get(1),
                    link.get(2),
                    link.get(3),
                ));
            }
        }
        let sequences = all.iter().map(|row| Numbering {
            number: row.get(0),
            namespace: namespace_on_target(row.get(1)),
            name: row.get(2),
            options: row.get(5),
            increment: row.get(4),
            drawn_by: drawn.remove(&row.get(0)).unwrap_or_default(),
        });
        Ok(sequences.collect())
    }

    pub(super) fn sequence_states(&self, numbers: &[u32]) -> Result<HashMap<u32, (i64, bool)>> {
        let wanted: std::collections::HashSet<_> = numbers.iter().collect();
        let mut all = self.query(SEQUENCES, &[])?;
        all.retain(|row| wanted.contains(&row.get::<_, u32>(0)));
        let states = all.iter().map(|row| {
            let read = format!(
                "SELECT last_value, is_called FROM {}",
                row.get::<_, &str>(3)
            );
            let state = self.row(&read, &[]).map_err(|error| {
                let grant = format!("as a superuser: GRANT pg_read_all_data TO {}", self.role);
                error.with_next_step(grant)
            })?;
            Ok((row.get(0), (state.get(0), state.get(1))))
        });
        states.collect()
    }
}
