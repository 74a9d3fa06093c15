//! Reads PostgreSQL's catalog, for any number of tables in one query.

use foldhash::HashMap;

use super::Postgres;
use super::describe::{ColumnFacts, form_of};
use crate::Result;
use crate::target::server::dialect::{ExistingColumn, Place};

/// Of the table `c`: whether rows can collide in some other way than by one plain unique index.
pub(super) const CONTESTED: &str = "(SELECT count(*) > 1
        OR coalesce(bool_or(indisexclusion OR indexprs IS NOT NULL OR indpred IS NOT NULL), false)
    FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion))";

const COLUMNS: &str = "
    SELECT attrelid::text, atttypid::text, atttypmod::text, attname,
        format_type(atttypid, atttypmod), (attgenerated <> '')::text, (NOT attnotnull)::text,
        (atthasdef OR attidentity <> '')::text, (attidentity = 'a')::text
    FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped
    ORDER BY attrelid, attnum";

/// What each type's domains come down to.
const TYPES: &str = "
    WITH RECURSIVE walk (root, type, modifier) AS (
        SELECT root, root, NULL::integer FROM unnest($1::oid[]) root
        UNION ALL
        SELECT root, typbasetype, typtypmod FROM walk JOIN pg_type t ON t.oid = type
        WHERE typtype = 'd')
    SELECT root::text, t.oid::text, modifier::text, format_type(t.oid, -1),
        (typtype = 'e' OR typname = 'citext')::text, (typarray <> 0)::text,
        (typtype = 'e' OR t.oid = 'varchar'::regtype OR t.oid = ANY (ARRAY(
            SELECT opcintype FROM pg_opclass WHERE opcdefault AND opcintype < 10000
                AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'hash'))))::text
    FROM walk JOIN pg_type t ON t.oid = type AND typtype <> 'd'";

const INDEXES: &str = "
    SELECT indrelid::text, (SELECT relname FROM pg_class WHERE oid = indexrelid),
        indisprimary::text, indisunique::text, (NOT indimmediate)::text,
        (indisvalid AND indexprs IS NULL AND indpred IS NULL)::text,
        (SELECT json_agg(ARRAY[
             (SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[i]),
             (SELECT opcnamespace::regnamespace::text FROM pg_opclass WHERE oid = indclass[i]
                 AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree'))])::text
         FROM generate_series(0, indnkeyatts - 1) i)
    FROM pg_index WHERE indrelid = ANY ($1::oid[]) ORDER BY indisunique DESC";

/// A table or the like, as `pg_class` has it.
pub(super) struct Entry {
    pub oid: String,
    pub kind: String,
    pub has_triggers: bool,
    /// See [`CONTESTED`].
    pub is_contested: bool,
}

pub(super) struct Index {
    pub name: String,
    pub primary: bool,
    pub unique: bool,
    pub is_deferrable: bool,
    /// It is over whole columns and all rows.
    pub is_plain: bool,
    pub columns: Vec<String>,
    /// For each column of a B-tree, the schema of its operators.
    pub operators: Vec<Option<String>>,
}

type ByOid<T> = HashMap<String, Vec<T>>;

impl Postgres {
    pub(super) fn relation(&mut self, place: &Place) -> Result<Option<Entry>> {
        Ok(self.relations(std::slice::from_ref(place))?.remove(0))
    }

    pub(super) fn relations(&mut self, places: &[Place]) -> Result<Vec<Option<Entry>>> {
        // OFFSET leaves the planner nothing but a look-up for each name.
        let sql = format!(
            "SELECT c.oid::text, relkind::text, relhastriggers::text, {CONTESTED}::text
             FROM json_array_elements($1::json) WITH ORDINALITY AS wanted (path, place)
             LEFT JOIN LATERAL (
                 SELECT oid, relkind, relhastriggers FROM pg_class WHERE relname = (path ->> 1)::name
                     AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = (path ->> 0)::name)
                 OFFSET 0) c ON true
             ORDER BY place"
        );
        let paths = Vec::from_iter(places.iter().map(|it| [self.namespace(it), &it.name]));
        let paths = serde_json::json!(paths).to_string();
        let entry = |row: Vec<String>| {
            (!row[0].is_empty()).then(|| Entry {
                oid: row[0].clone(),
                kind: row[1].clone(),
                has_triggers: row[2] == "true",
                is_contested: row[3] == "true",
            })
        };
        let rows = self.pipe.query(&sql, &[&paths])?;
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Their [`ColumnFacts::operators`] are not filled in.
    pub(super) fn columns_of(&mut self, tables: &[&str]) -> Result<ByOid<ColumnFacts>> {
        let rows = self.rows_of(COLUMNS, tables)?;
        let mut types = Vec::from_iter(rows.iter().map(|row| &*row[1]));
        types.sort_unstable();
        types.dedup();
        let types = self.rows_of(TYPES, &types)?;
        let types: HashMap<_, _> = types.iter().map(|row| (&row[0], row)).collect();
        let mut columns = ByOid::default();
        for (row, kind) in rows
            .iter()
            .filter_map(|row| Some((row, types.get(&row[1])?)))
        {
            let base_oid = kind[1].parse().unwrap_or(0);
            let modifier = kind[2].parse().or(row[2].parse()).unwrap_or(-1);
            let facts = ColumnFacts {
                column: ExistingColumn {
                    name: row[3].clone(),
                    type_name: row[4].clone(),
                    form: form_of(base_oid, modifier, kind[4] == "true"),
                    generated: row[5] == "true",
                    nullable: row[6] == "true",
                    has_default: row[7] == "true",
                },
                base: kind[3].clone(),
                base_oid,
                modifier,
                has_array: kind[5] == "true",
                always_identity: row[8] == "true",
                hashable: kind[6] == "true",
                operators: None,
            };
            columns.entry(row[0].clone()).or_default().push(facts);
        }
        Ok(columns)
    }

    /// A table's plain indexes.
    pub(super) fn indexes(&mut self, place: &Place) -> Result<Vec<Index>> {
        let oid = self.relation(place)?.map(|entry| entry.oid);
        let indexes = self.indexes_of(oid.as_deref().as_slice())?.into_values();
        Ok(indexes.flatten().filter(|index| index.is_plain).collect())
    }

    /// The unique ones come first.
    pub(super) fn indexes_of(&mut self, tables: &[&str]) -> Result<ByOid<Index>> {
        let mut indexes = ByOid::default();
        for row in self.rows_of(INDEXES, tables)? {
            let parts: Vec<(Option<String>, Option<String>)> =
                serde_json::from_str(&row[6]).unwrap_or_default();
            let (columns, operators): (Vec<_>, _) = parts.into_iter().unzip();
            indexes.entry(row[0].clone()).or_default().push(Index {
                name: row[1].clone(),
                primary: row[2] == "true",
                unique: row[3] == "true",
                is_deferrable: row[4] == "true",
                is_plain: row[5] == "true",
                columns: columns.into_iter().map(Option::unwrap_or_default).collect(),
                operators,
            });
        }
        Ok(indexes)
    }

    fn rows_of(&mut self, sql: &str, oids: &[&str]) -> Result<Vec<Vec<String>>> {
        match oids {
            [] => Ok(Vec::new()),
            _ => self.pipe.query(sql, &[&format!("{{{}}}", oids.join(","))]),
        }
    }
}
