//! Tables as PostgreSQL's catalog describes them.

use tokio_postgres::types::Type;

use super::Postgres;
use super::catalog::{CONTESTED, Entry, Index};
use crate::schema::form::{Form, Kind, Limit};
use crate::schema::quoted;
use crate::target::server::dialect::{Existing, ExistingColumn, Listed, Place};
use crate::{Error, ErrorKind, Result, cited};

/// From 4713 BC. No source has a later year than this last.
const YEARS: (i16, i16) = (-4712, i16::MAX);
/// What a type's modifier has added to it, as if it were a length in bytes.
const MODIFIER_OFFSET: i32 = 4;

/// All that statements need to know of a column.
#[derive(Clone)]
pub(super) struct ColumnFacts {
    pub column: ExistingColumn,
    /// Its type beneath any domain, and without a modifier.
    pub base: String,
    pub base_oid: u32,
    pub modifier: i32,
    /// Whether there are arrays of that type.
    pub has_array: bool,
    /// An UPDATE cannot set it.
    pub always_identity: bool,
    pub hashable: bool,
    /// The schema of the operators of a B-tree that it is in.
    pub operators: Option<String>,
}

/// What lies behind an [`Existing`].
pub(super) struct Description {
    pub oid: String,
    /// See [`CONTESTED`].
    pub is_contested: bool,
    pub is_partitioned: bool,
    pub may_have_triggers: bool,
    pub has_deferrable: bool,
    pub columns: Vec<ColumnFacts>,
    pub indexes: Vec<Index>,
}

/// ONLY would find no row of a partitioned table.
pub(super) fn own_rows(path: String, is_partitioned: bool) -> String {
    match is_partitioned {
        true => path,
        false => format!("ONLY {path}"),
    }
}

/// The one form of each kind, and its type.
pub(super) fn form_for(kind: Kind) -> Form {
    let of = |kind: Type| form_of(kind.oid(), -1, false).expect("it is listed there");
    match kind {
        Kind::Boolean => of(Type::BOOL),
        Kind::Integer => of(Type::INT8),
        Kind::Real => of(Type::FLOAT8),
        Kind::Decimal(size) => Form::Decimal(size),
        Kind::Text => of(Type::TEXT),
        Kind::Bytes => of(Type::BYTEA),
        Kind::Date => of(Type::DATE),
        Kind::Time => of(Type::TIME),
        Kind::Timestamp => of(Type::TIMESTAMP),
        Kind::Instant => of(Type::TIMESTAMPTZ),
    }
}

/// `is_text`: it is not built in, but its binary form is its text.
pub(super) fn form_of(oid: u32, modifier: i32, is_text: bool) -> Option<Form> {
    let size = u32::try_from(modifier - MODIFIER_OFFSET).ok();
    let (years, digits) = (YEARS, u8::try_from(modifier).unwrap_or(6));
    let text = |limit, padded| Form::Text {
        limit,
        nul: false,
        padded,
    };
    let limit = size.map_or(Limit::None, Limit::Characters);
    let integer = |max: i64| Form::Integer { min: -max - 1, max };
    Some(
        match Type::from_oid(oid).or(is_text.then_some(Type::TEXT))? {
            Type::BOOL => Form::Boolean,
            Type::INT2 => integer(i16::MAX.into()),
            Type::INT4 => integer(i32::MAX.into()),
            Type::INT8 => integer(i64::MAX),
            Type::FLOAT4 => Form::Real {
                single: true,
                special: true,
            },
            Type::FLOAT8 => Form::Real {
                single: false,
                special: true,
            },
            Type::NUMERIC => match size.map(|size| ((size >> 16) as u16, size as u16)) {
                // A negative scale is stored as a large one.
                Some((precision, scale)) if scale > precision => return None,
                size => Form::Decimal(size),
            },
            // Not jsonb, which respells its text.
            Type::TEXT | Type::JSON => text(Limit::None, false),
            Type::VARCHAR => text(limit, false),
            Type::BPCHAR => text(limit, true),
            Type::BYTEA => Form::Bytes { limit: Limit::None },
            Type::UUID => Form::Uuid,
            Type::DATE => Form::Date { years },
            Type::TIME => Form::Time { digits },
            Type::TIMESTAMP => Form::Timestamp { years, digits },
            Type::TIMESTAMPTZ => Form::Instant { years, digits },
            _ => return None,
        },
    )
}

impl Postgres {
    pub(super) fn list_tables(&mut self) -> Result<Vec<Listed>> {
        let sql = format!(
            "SELECT nspname, relname, c.oid, {CONTESTED}
                 OR EXISTS (SELECT FROM pg_index, unnest(indclass, indcollation) AS part (class, rules)
                     LEFT JOIN pg_collation l ON l.oid = rules
                     WHERE indrelid = c.oid AND indisunique
                         AND (class >= 16384 OR NOT collisdeterministic)),
                 EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('A', 'R'))
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND c.oid >= 16384"
        );
        let mut tables = Vec::new();
        for row in self.pipe.query(&sql, &[])? {
            // One in the connection's own schema has two names.
            let own = (row[0] == self.schema).then_some(None);
            for namespace in own.into_iter().chain([Some(row[0].clone())]) {
                tables.push(Listed {
                    place: Place {
                        namespace,
                        name: row[1].clone(),
                    },
                    mark: row[2].clone(),
                    constrained: row[3] == "t" || row[4] == "t",
                    has_triggers: row[4] == "t",
                });
            }
        }
        Ok(tables)
    }

    pub(super) fn existing(&mut self, places: &[Place]) -> Result<Vec<Option<Existing>>> {
        let relations = self.relations(places)?;
        let oids = Vec::from_iter(relations.iter().flatten().map(|it| &*it.oid));
        let mut all_indexes = self.indexes_of(&oids)?;
        let mut all_columns = self.columns_of(&oids)?;
        self.described.clear();
        let describe = |(place, relation): (&Place, Option<Entry>)| {
            let relation = relation?;
            let mut columns = all_columns.remove(&relation.oid).unwrap_or_default();
            let mut indexes = all_indexes.remove(&relation.oid).unwrap_or_default();
            for facts in &mut columns {
                let mut parts = indexes
                    .iter()
                    .flat_map(|it| it.columns.iter().zip(&it.operators));
                let serves = |(name, operators): (&String, &Option<String>)| {
                    operators.clone().filter(|_| *name == facts.column.name)
                };
                facts.operators = parts.find_map(serves);
            }
            let has_deferrable = indexes.iter().any(|index| index.is_deferrable);
            indexes.retain(|index| index.is_plain);
            let unique = indexes.iter().filter(|index| index.unique);
            let existing = Existing {
                ordinary: matches!(&*relation.kind, "r" | "p"),
                mark: relation.oid.clone(),
                columns: columns.iter().map(|facts| facts.column.clone()).collect(),
                unique: unique.map(|index| index.columns.clone()).collect(),
            };
            let description = Description {
                is_contested: relation.is_contested,
                is_partitioned: relation.kind != "r",
                may_have_triggers: relation.has_triggers || relation.kind != "r",
                has_deferrable,
                oid: relation.oid,
                columns,
                indexes,
            };
            self.described.insert(place.clone(), description);
            Some(existing)
        };
        Ok(places.iter().zip(relations).map(describe).collect())
    }

    /// Stages are made beside their table, so that takes the right to create, too.
    pub(super) fn check_grants(&mut self, place: &Place, table: Option<&str>) -> Result<()> {
        let lacking = "
            SELECT format('CREATE ON DATABASE %I', current_database())
            WHERE NOT has_database_privilege(current_database(), 'CREATE')
                AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)
            UNION ALL
            SELECT format('%s ON SCHEMA %I', wanted, nspname)
            FROM pg_namespace n, unnest(ARRAY['USAGE', 'CREATE']) wanted
            WHERE nspname = $1 AND NOT has_schema_privilege(n.oid, wanted)
            UNION ALL
            SELECT format('%s ON %s', string_agg(wanted, ', '), $2::oid::regclass)
            FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) wanted
            WHERE NOT has_table_privilege($2::oid, wanted) HAVING count(*) > 0";
        let namespace = self.namespace(place).to_owned();
        let rights = self
            .pipe
            .query(lacking, &[&namespace, table.unwrap_or("0")])?;
        if !rights.is_empty() {
            let user = quoted(&self.user);
            let grants: Vec<_> = rights
                .iter()
                .map(|row| format!("GRANT {} TO {user};", row[0]))
                .collect();
            let message = format!(
                "the user {user} lacks rights for the table {}",
                cited(&place.full_name())
            );
            return Err(Error::new(ErrorKind::Target, message).with_next_step(grants.join(" ")));
        }
        table.map_or(Ok(()), |table| self.check_triggers(place, table))
    }

    /// What triggers and cascades did at the source is among its changes, and must not happen twice.
    pub(super) fn check_triggers(&mut self, place: &Place, oid: &str) -> Result<()> {
        let firing = "
            SELECT coalesce(conname, tgname) FROM pg_trigger LEFT JOIN pg_constraint k ON k.oid = tgconstraint
            WHERE tgrelid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree($1::oid)) || $1::oid)
                AND tgenabled = 'O' AND coalesce(contype IN ('f', 't'), true)";
        if self.is_replica {
            return Ok(());
        }
        let Some(trigger) = self.pipe.query(firing, &[oid])?.pop() else {
            return Ok(());
        };
        let message = format!(
            "the target's table {} has the trigger or foreign key {}, which tapline may not turn off",
            cited(&place.full_name()),
            cited(&trigger[0])
        );
        let grant = format!(
            "GRANT SET ON PARAMETER session_replication_role TO {};",
            quoted(&self.user)
        );
        Err(Error::new(ErrorKind::Target, message).with_next_step(grant))
    }
}
