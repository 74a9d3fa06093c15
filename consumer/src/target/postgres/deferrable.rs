//! Checks DEFERRABLE unique constraints.
//!
//! PostgreSQL does that by a trigger, which is off in a replica's session like any other, and would
//! leave two equal values in a unique index. So each written row is looked at before the commit.

use std::sync::Arc;

use super::Postgres;
use super::catalog::Index;
use super::describe::own_rows;
use super::pipe::Pipe;
use super::prepared::{Call, Prepared};
use super::sender::Sender;
use super::statement::Verb;
use crate::changes::Entry;
use crate::decode::postgres::literal;
use crate::schema::quoted;
use crate::target::Set;
use crate::target::server::dialect::{Place, Server, Table};
use crate::{Action, Result};

/// Begins the text of the error with which a check fails. The row's key follows.
pub(super) const TWIN: &str = "tapline found a unique value twice, at ";
/// A transaction that has written more keys than fill this has its tables checked whole.
const MAX_POSTPONED_BYTES: usize = 32 << 20;

/// The parts of a statement that fails at a row `t` whose unique value another row has too.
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
    pub(super) fn twins(&self, rows: &str, key: &[String], indexes: &[Index]) -> Option<Twins> {
        let has_twin = |index: &Index| {
            let equal = |(name, schema): (&String, &Option<String>)| {
                let (name, schema) = (quoted(name), schema.as_deref().unwrap_or("pg_catalog"));
                format!("o.{name} OPERATOR({schema}.=) t.{name} AND ")
            };
            let equal = String::from_iter(index.columns.iter().zip(&index.operators).map(equal));
            // OFFSET keeps it from hashing the whole table.
            format!(
                "EXISTS (SELECT FROM {rows} o WHERE {equal}
                     (o.ctid, o.tableoid) <> (t.ctid, t.tableoid) OFFSET 0)"
            )
        };
        let unchecked = |index: &&Index| self.is_replica && index.unique && index.is_deferrable;
        let conditions = Vec::from_iter(indexes.iter().filter(unchecked).map(has_twin));
        let part =
            |name: &String| format!("format('%s = %s', {}, t.{})", literal(name), quoted(name));
        let key = match key {
            [] => "t.ctid".to_owned(),
            key => Vec::from_iter(key.iter().map(part)).join(", "),
        };
        (!conditions.is_empty()).then(|| Twins {
            select: format!(
                "SELECT CAST('{TWIN}' || left(concat_ws(', ', {key}), 200) AS integer) FROM {rows} t"
            ),
            condition: format!("({})", conditions.join(" OR ")),
        })
    }

    pub(super) fn check_for_twins(&mut self, place: &Place, key: &[String]) -> Result<()> {
        self.existing(std::slice::from_ref(place))?;
        let twins = self.described.get(place).and_then(|table| {
            let rows = own_rows(self.path(place), table.is_partitioned);
            self.twins(&rows, key, &table.indexes)
        });
        let checked = twins.map_or(Ok(()), |twins| self.run(&twins.in_whole_table()));
        checked.map_err(|error| error.at(format!("in {:?}", place.full_name())))
    }
}
