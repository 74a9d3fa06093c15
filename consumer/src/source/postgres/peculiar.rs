//! What a mapping must know of tables, and their definitions do not tell.

use tokio_postgres::Row;

use super::server::Server;
use crate::Result;

/// Each table that holds rows or partitions as `c` in `n`, with its root as `r` in `m`.
const WITH_ROOTS: &str = "
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class r ON r.oid = coalesce(pg_partition_root(c.oid)::oid, c.oid)
    JOIN pg_namespace m ON m.oid = r.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND c.oid >= 16384";

impl Server {
    pub(super) fn partitions(&self) -> Result<Vec<(String, String)>> {
        let sql = format!(
            "SELECT n.nspname, c.relname, m.nspname, r.relname {WITH_ROOTS} AND c.relispartition"
        );
        let rows = self.query(&sql, &[])?;
        Ok(rows
            .iter()
            .map(|row| (name(row, 0), name(row, 2)))
            .collect())
    }

    /// Those whose old rows are not logged. A value is large only once one is stored out of line.
    pub(super) fn withheld(&self) -> Result<Vec<(String, Vec<String>)>> {
        let sql = format!(
            "SELECT DISTINCT m.nspname, r.relname, ARRAY(SELECT attname::text FROM pg_attribute
                WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attlen = -1
                AND atttypid <> 'numeric'::regtype
                AND (SELECT pg_relation_size(nullif(c.reltoastrelid, 0)) > 0))
            {WITH_ROOTS} AND c.relreplident <> 'f'"
        );
        let rows = self.query(&sql, &[])?;
        Ok(rows.iter().map(|row| (name(row, 0), row.get(2))).collect())
    }
}

/// The host's name for the table whose schema and own name begin at a column.
fn name(row: &Row, first: usize) -> String {
    let [schema, table] = [first, first + 1].map(|column| match row.get::<_, String>(column) {
        part if part.contains(['.', '"']) => crate::schema::quoted(&part),
        part => part,
    });
    match &*schema {
        "public" => table,
        _ => format!("{schema}.{table}"),
    }
}
