//! Writes to one table: checks that it is still the same, and parks rows that cannot stay in it.
//!
//! A source may defer a unique constraint, and so swap two values. A target that cannot would refuse
//! the first of the two updates. After such a refusal each row that a transaction touches is moved
//! to a temporary table, is changed there, and comes back just before the commit.

use std::sync::Arc;

use super::Postgres;
use super::ddl::INDEX;
use super::deferrable::Twins;
use super::describe::{Description, own_rows};
use super::fault::{Subject, Written};
use super::prepared::{Call, Prepared};
use super::sender::{Sender, writes};
use super::statement::{Relation, Verb};
use crate::connect::random_name;
use crate::target::Set;
use crate::target::refusal::tables_changed;
use crate::target::server::copy::Copy;
use crate::target::server::dialect::{Place, Server, Table};
use crate::{Action, ColumnType, Result};

/// A table without a key is indexed on a hash of so many of its columns.
const HASHED_COLUMNS: usize = 16;
const HASH_INDEX: &str = "_tapline_rows_";

pub(crate) struct Writer {
    sender: Sender,
    oid: String,
    guard: Option<Arc<Prepared>>,
    /// The transaction in which that was last checked. Its lock keeps it true until that ends.
    guarded_in: u64,
    may_park: bool,
    /// What writes to the park, if this transaction has one for the table.
    park: Option<Sender>,
    lacks_hash_index: bool,
    twins: Option<Arc<Twins>>,
}

/// A temporary table that holds some of a table's rows.
pub(super) struct Park {
    table: Place,
    path: String,
    ways_back: Vec<Copy>,
}

/// Whether a column's values have no binary form.
pub(super) fn travels_as_text(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Postgres(kind) if !kind.is_binary())
}

impl Postgres {
    pub(super) fn new_writer(&mut self, table: &Table) -> Result<Writer> {
        let (schema, place) = (&table.destination.schema, &table.place);
        let described = self.described.remove(place).ok_or_else(tables_changed)?;
        let key = Vec::from_iter(schema.key.iter().map(|&c| table.columns[c].name.clone()));
        let twins = self.twins(place, &described, &key)?;
        let Description {
            oid,
            is_contested,
            is_partitioned,
            may_have_triggers,
            columns: all,
            indexes,
            ..
        } = described;
        if may_have_triggers {
            self.check_triggers(place, &oid)?;
        }
        // Under an earlier definition, rows may have been parked where this writer will not look.
        self.gather(place)?;
        let find = |name: &String| all.iter().find(|facts| facts.column.name == *name).cloned();
        let columns: Option<Vec<_>> = table
            .columns
            .iter()
            .map(|column| find(&column.name))
            .collect();
        let mut relation = Relation {
            path: self.path(place),
            own_rows: own_rows(self.path(place), is_partitioned),
            columns: columns.ok_or_else(tables_changed)?,
            as_text: schema
                .columns
                .iter()
                .map(|column| travels_as_text(&column.kind))
                .collect(),
            key: schema.key.clone(),
            hashed: Vec::new(),
        };
        if schema.key.is_empty() && table.created {
            let hashable = relation
                .writable()
                .filter(|&c| relation.columns[c].hashable);
            relation.hashed = hashable.take(HASHED_COLUMNS).collect();
        }
        let may_park = is_contested && !schema.key.is_empty();
        let written = Written {
            place: place.clone(),
            has_spare_indexes: indexes.iter().any(|index| index.name.starts_with(INDEX)),
            may_park,
            is_stage: table.destination.stage.is_some(),
            has_text_forms: relation.as_text.contains(&true),
        };
        let has_arbiter = table.created && schema.key.iter().all(|&c| !table.columns[c].nullable);
        Ok(Writer {
            twins: twins.map(Arc::new),
            guard: None,
            guarded_in: 0,
            lacks_hash_index: !relation.hashed.is_empty(),
            sender: Sender::new(relation, Subject::Rows(Arc::new(written)), has_arbiter),
            oid,
            may_park,
            park: None,
        })
    }

    pub(super) fn fill_stage(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
    ) -> Result<()> {
        let freeze = self.new_tables.contains(&table.place);
        writer.sender.insert(&mut self.pipe, table, set, freeze)
    }

    pub(super) fn write_set(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
    ) -> Result<()> {
        if std::mem::replace(&mut writer.guarded_in, self.transaction) != self.transaction {
            let guard = match &mut writer.guard {
                Some(guard) => guard,
                none => {
                    let guard = Prepared::guard(&writer.sender.relation, &writer.oid);
                    none.insert(self.pipe.prepare_ahead(guard, &Subject::Guard)?)
                }
            };
            self.pipe
                .send(Call::new(guard, Vec::new(), Subject::Guard))?;
        }
        if let Some(twins) = &writer.twins {
            twins.check_at_commit(&mut self.pipe, &mut writer.sender, table, set)?;
        }
        let is_open = |sender: &Sender| self.parked.iter().any(|p| p.path == sender.relation.path);
        writer.park = writer.park.take().filter(is_open);
        let finds_rows = !matches!(set.action, Action::Insert | Action::Truncate);
        if writer.lacks_hash_index && finds_rows && set.action != Action::Upsert {
            self.index_hash(table, writer)?;
        }
        if writer.park.is_none()
            && (writer.may_park && self.pipe.faults.has_collided(&table.place)
                || sets_identity(writer, set))
        {
            writer.park = Some(self.make_park(table, writer)?);
        }
        let Some(park) = &mut writer.park else {
            return writer.sender.write(&mut self.pipe, table, set);
        };
        if finds_rows {
            let verb = Verb::Park(park.relation.path.clone());
            writer
                .sender
                .apply(&mut self.pipe, table, set, &verb, false)?;
        } else if set.action == Action::Truncate {
            writer.sender.write(&mut self.pipe, table, set)?;
        }
        park.write(&mut self.pipe, table, set)
    }

    pub(super) fn find_rows(
        &mut self,
        table: &Table,
        writer: &mut Writer,
        set: &Set<'_>,
        visit: &mut crate::target::FoundVisitor<'_>,
    ) -> Result<()> {
        // A set of no rows makes the checks that a write makes.
        let none = Set {
            entries: &[],
            action: Action::DeleteIfPresent,
            ..*set
        };
        self.write_set(table, writer, &none)?;
        let mut senders = writer.park.iter_mut().chain([&mut writer.sender]);
        senders.try_for_each(|sender| sender.find(&mut self.pipe, table, set, visit))
    }

    /// Made when a row is first looked for, so that a table that only grows never pays for it.
    fn index_hash(&mut self, table: &Table, writer: &mut Writer) -> Result<()> {
        let relation = &writer.sender.relation;
        let hash = relation.hash(|column| relation.name(column));
        let name = format!(
            "{HASH_INDEX}{}_{:08x}",
            writer.oid,
            crc32fast::hash(hash.as_bytes())
        );
        let own = "SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid
            WHERE indrelid = $1::oid AND starts_with(relname, $2)";
        let own = self.pipe.query(own, &[&writer.oid, HASH_INDEX])?.concat();
        if !own.contains(&name) {
            self.run(&format!(
                "CREATE INDEX {name} ON {} (({hash}))",
                relation.path
            ))?;
            own.iter()
                .try_for_each(|outdated| self.drop_index(&table.place, outdated))?;
        }
        writer.lacks_hash_index = false;
        Ok(())
    }

    fn make_park(&mut self, table: &Table, writer: &Writer) -> Result<Sender> {
        let mut relation = writer.sender.relation.clone();
        let park = format!("pg_temp._tapline_park_{}", random_name());
        let path = std::mem::replace(&mut relation.path, park.clone());
        relation.own_rows.clone_from(&park);
        self.run(&format!(
            "CREATE TEMPORARY TABLE {park} AS
                 SELECT *, NULL::boolean AS _tapline_moved FROM {path} WITH NO DATA"
        ))?;
        if !relation.key.is_empty() {
            self.run(&format!(
                "CREATE INDEX ON {park} ({})",
                relation.names(relation.key.iter().copied())
            ))?;
        }
        let name = |column: usize| table.columns[column].name.clone();
        let all = self.describe(&table.place)?.ok_or_else(tables_changed)?;
        let all = (all.columns.into_iter())
            .filter(|column| !column.generated)
            .map(|column| column.name)
            .collect();
        let mut ways_back = Vec::new();
        // A row that was moved keeps the values of the user's own columns. A new one gets defaults.
        for (rows, columns) in [
            ("IS TRUE", all),
            ("IS NULL", relation.writable().map(name).collect()),
        ] {
            ways_back.push(Copy {
                table: table.place.full_name(),
                to: path.clone(),
                from: format!("{park} WHERE _tapline_moved {rows}"),
                columns,
                key: relation.key.iter().copied().map(name).collect(),
            });
        }
        self.parked.push(Park {
            table: table.place.clone(),
            path: park,
            ways_back,
        });
        relation
            .columns
            .iter_mut()
            .for_each(|facts| facts.always_identity = false);
        Ok(Sender::new(relation, Subject::Other, false))
    }

    /// Brings the parked rows of some tables back, drops their parks, and checks
    /// what was left until now.
    pub(super) fn unpark(&mut self, is_due: impl Fn(&Place) -> bool) -> Result<()> {
        while let Some(due) = self.parked.iter().position(|park| is_due(&park.table)) {
            let park = self.parked.remove(due);
            park.ways_back.iter().try_for_each(|copy| copy.run(self))?;
            self.run(&format!("DROP TABLE {}", park.path))?;
        }
        self.pipe.send_postponed(is_due)
    }
}

/// No UPDATE may set a column that is GENERATED ALWAYS AS IDENTITY, but an INSERT may.
fn sets_identity(writer: &Writer, set: &Set<'_>) -> bool {
    let relation = &writer.sender.relation;
    let is_set = |column| {
        set.entries
            .iter()
            .any(|entry| writes(set, &relation.key, entry, column))
    };
    matches!(
        set.action,
        Action::Update | Action::UpdateIfPresent | Action::Upsert
    ) && (0..relation.columns.len()).any(|c| relation.columns[c].always_identity && is_set(c))
}
