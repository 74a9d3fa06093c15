//! Checks DEFERRABLE unique and exclusion constraints.
//!
//! PostgreSQL does that by a trigger, which is off in a replica's session like any other, and would
//! leave two equal values in a unique index. So each written row is looked at before the commit.

use std::sync::Arc;

use super::Postgres;

use super::describe::{Description, own_rows};
use super::pipe::Pipe;
use super::prepared::{Call, Prepared};
use super::sender::Sender;
use super::statement::Verb;
use crate::changes::Entry;
use crate::decode::postgres::literal;
use crate::schema::quoted;
use crate::target::Set;
use crate::target::server::dialect::{Place, Server, Table};
use crate::target::sql::{joined, listed};
use crate::{Action, Result, cited};

/// Begins the text of the error with which a check fails. The row's key follows.
pub(super) const TWIN: &str = "tapline found a unique value twice, at ";
/// A transaction that has written more keys than fill this has its tables checked whole.
const MAX_POSTPONED_BYTES: usize = 32 << 20;

/// Of each such constraint: its expressions, each with the operator by which two rows collide, the
/// rows that it is for, and whether NULL collides with NULL. Version 14 has no column for the last.
const CONSTRAINTS: &str = "
    SELECT (SELECT json_agg(ARRAY[pg_get_indexdef(indexrelid, n, false), coalesce(
                (SELECT format('%s.%s', oprnamespace::regnamespace, oprname) FROM pg_operator
                 WHERE oid = conexclop[n]),
                (SELECT format('%s.=', opcnamespace::regnamespace) FROM pg_opclass
                 WHERE oid = indclass[n - 1]))])::text
            FROM generate_series(1, indnkeyatts) n),
        coalesce(pg_get_expr(indpred, indrelid), 'true'), to_json(i) ->> 'indnullsnotdistinct'
    FROM pg_index i JOIN pg_constraint ON (conrelid, conindid) = (indrelid, indexrelid)
    WHERE indrelid = $1::oid AND condeferrable AND contype IN ('p', 'u', 'x')";

/// The parts of a statement that fails at a row `t` which collides with another.
#[derive(Debug, Eq, Hash, PartialEq)]
pub(super) struct Twins {
    pub select: String,
    pub condition: String,
}

impl Twins {
    fn in_whole_table(&self) -> String {
        format!("{} WHERE {}", self.select, self.condition)
    }

    pub fn check_at_commit(
        self: &Arc<Self>,
        pipe: &mut Pipe,
        sender: &mut Sender,
        table: &Table,
        set: &Set<'_>,
    ) -> Result<()> {
        use Action::{Insert, Update, UpdateIfPresent, Upsert};
        if !matches!(set.action, Insert | Update | UpdateIfPresent | Upsert) {
            return Ok(());
        }
        if pipe.postponed_bytes() < MAX_POSTPONED_BYTES {
            let as_written = |&entry: &Entry| Entry {
                old: entry.row,
                ..entry
            };
            let entries = &Vec::from_iter(set.entries.iter().map(as_written));
            let verb = Verb::FindTwins(Arc::clone(self));
            return sender.apply(pipe, table, &Set { entries, ..*set }, &verb, false);
        }
        let sql = self.in_whole_table();
        if !pipe.has_postponed_last(&table.place, &sql) {
            let check = Prepared::write(&sender.relation.path, sql, None).solitary();
            let check = pipe.prepare_ahead(check, &sender.subject)?;
            pipe.postpone(
                &table.place,
                Call::new(&check, Vec::new(), sender.subject.clone()),
            );
        }
        Ok(())
    }
}

impl Postgres {
    /// `None` if the server checks all that there is to check.
    pub(super) fn twins(
        &mut self,
        place: &Place,
        table: &Description,
        key: &[String],
    ) -> Result<Option<Twins>> {
        if !(self.is_replica && table.has_deferrable) {
            return Ok(None);
        }
        let rows = own_rows(self.path(place), table.is_partitioned);
        let constraints = self.pipe.query(CONSTRAINTS, &[&table.oid])?;
        let conditions = Vec::from_iter(constraints.iter().map(|it| collides(&rows, it)));
        let part =
            |name: &String| format!("format('%s = %s', {}, t.{})", literal(name), quoted(name));
        let key = match key {
            [] => "t.ctid".to_owned(),
            key => Vec::from_iter(key.iter().map(part)).join(", "),
        };
        Ok((!conditions.is_empty()).then(|| Twins {
            select: format!(
                "SELECT CAST('{TWIN}' || left(concat_ws(', ', {key}), 200) AS integer) FROM {rows} t"
            ),
            condition: format!("({})", conditions.join(" OR ")), }))
    }

    pub(super) fn check_for_twins(&mut self, place: &Place, key: &[String]) -> Result<()> {
        self.existing(std::slice::from_ref(place))?;
        let twins = match self.described.remove(place) {
            Some(table) => self.twins(place, &table, key)?,
            None => None,
        };
        let checked = twins.map_or(Ok(()), |twins| self.run(&twins.in_whole_table()));
        checked.map_err(|error| error.at(format!("in {}", cited(&place.full_name()))))
    }
}

/// Whether `t` collides with another of `rows` in one of the [`CONSTRAINTS`].
fn collides(rows: &str, constraint: &[String]) -> String {
    let parts: Vec<(String, String)> = serde_json::from_str(&constraint[0]).unwrap_or_default();
    let (applies, nulls_collide) = (&constraint[1], constraint[2] == "true");
    let parts = || parts.iter().enumerate();
    let own = listed(parts().map(|(n, (value, _))| format!("{value} AS _tapline_{n}")));
    let meets = parts().map(|(n, (value, operator))| {
        let meets = format!("({value}) OPERATOR({operator}) own._tapline_{n}");
        match nulls_collide {
            true => format!("({meets} OR {value} IS NULL AND own._tapline_{n} IS NULL)"),
            false => meets,
        }
    });
    // OFFSET keeps it from hashing the whole table.
    format!(
        "EXISTS (SELECT FROM (SELECT {own} FROM (SELECT t.*) written WHERE {applies}) own,
             LATERAL (SELECT FROM {rows} o WHERE {} AND {applies}
                 AND (o.ctid, o.tableoid) <> (t.ctid, t.tableoid) OFFSET 0) other OFFSET 0)",
        joined(meets, " AND ")
    )
}
