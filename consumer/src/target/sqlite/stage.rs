//! Stages: tables in which a load gathers its rows, and how those become the real table's.

use std::sync::Arc;

use rusqlite::Connection;

use super::create::names;
use super::existing::Existing;
use super::unmade::Unmade;
use super::write::TableWriter;
use super::{Session, read, set_up};
use crate::schema::quoted;
use crate::target::name_row;
use crate::target::{Claim, Destination, Set};
use crate::{Action, Changes, Result, Schema};

/// A rename has SQLite parse the whole schema, so a stage with fewer rows than this is copied.
const WORTH_RENAMING: i64 = 10_000;

fn prefix(source_id: i64) -> String {
    format!("_tapline_stage_{source_id}_")
}

/// A schema under its stage's name.
pub(super) fn schema(schema: &Schema, stage: &str) -> Schema {
    Schema {
        name: stage.to_owned(),
        ..schema.clone()
    }
}

impl Session {
    pub(super) fn new_stage(&mut self, claim: &Claim) -> String {
        self.stages += 1;
        let name = format!("{}{}", prefix(self.source_id()), self.stages);
        self.unmade.insert(name.clone(), Unmade::new(claim));
        name
    }

    /// Makes a destination's stage, if it has one that is only in memory.
    pub(super) fn make_stage(&mut self, table: &Destination) -> Result<()> {
        let unmade = (table.stage.as_ref()).and_then(|name| self.unmade.remove_entry(name));
        unmade.map_or(Ok(()), |(name, stage)| stage.make(self.connection(), &name))
    }

    pub(super) fn publish(&mut self, claim: &Claim, stage: &str) -> Result<()> {
        match self.unmade.remove(stage) {
            Some(stage) => stage.publish(self.connection(), self.source_id(), claim),
            None => publish(self.connection(), self.source_id(), claim, stage),
        }
    }
}

pub(super) fn remove(connection: &Connection, stage: &str) -> Result<()> {
    connection.execute(&format!("DROP TABLE IF EXISTS {}", quoted(stage)), [])?;
    Ok(())
}

/// Drops those that a source's earlier consumers left.
pub(super) fn drop_all(connection: &Connection, source_id: i64) -> Result<()> {
    let mut stages = connection
        .prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB ?1")?;
    let stages = stages.query_map([prefix(source_id) + "*"], |row| row.get(0))?;
    let stages: Vec<String> = stages.collect::<Result<_, _>>()?;
    stages
        .iter()
        .try_for_each(|stage| remove(connection, stage))
}

fn publish(connection: &Connection, source_id: i64, claim: &Claim, stage: &str) -> Result<()> {
    let (schema, from) = (&claim.schema, quoted(stage));
    let beyond = format!("SELECT 1 FROM {from} LIMIT 1 OFFSET {WORTH_RENAMING}");
    if Existing::find(connection, &schema.name)?.is_none()
        && connection.prepare(&beyond)?.exists([])?
    {
        // Otherwise any view that names a missing table would make the rename fail.
        connection.execute_batch("PRAGMA legacy_alter_table = ON")?;
        let rename = format!("ALTER TABLE {from} RENAME TO {}", quoted(&schema.name));
        let renamed = connection.execute(&rename, []);
        connection.execute_batch("PRAGMA legacy_alter_table = OFF")?;
        renamed?;
        return set_up::finish(connection, source_id, claim, true, true);
    }
    set_up::replace(connection, source_id, claim, |created| {
        if created {
            let columns = names(schema, &(0..schema.columns.len()).collect::<Vec<_>>());
            let table = quoted(&schema.name);
            let copy =
                format!("INSERT OR FAIL INTO {table} ({columns}) SELECT {columns} FROM {from}");
            connection.execute(&copy, [])?;
        } else {
            copy_guarded(connection, schema, stage)?;
        }
        remove(connection, stage)
    })
}

/// The user's columns could convert values, so each is looked at.
fn copy_guarded(connection: &Connection, schema: &Schema, stage: &str) -> Result<()> {
    let table = Arc::new(Destination {
        has_own_columns: false,
        id: 0,
        schema: schema.clone(),
        constrained: true,
        stage: None,
    });
    let (mut writer, mut changes) = (TableWriter::new(connection, &table)?, Changes::default());
    read::each_row(connection, stage, schema, &mut |values| {
        changes.clear();
        let row = changes.row(values.len());
        (0..)
            .zip(values)
            .for_each(|(column, value)| changes.set(row, column, *value));
        changes.emit(0, Action::Insert, row);
        let set = Set {
            table: &table,
            action: Action::Insert,
            changes: &changes,
            distinct: true,
            entries: &changes.entries,
        };
        singly(&set, |row| writer.write(connection, row))
    })
}

/// Writes scanned rows one by one, so that a failure names its row.
pub(super) fn singly(set: &Set<'_>, mut write: impl FnMut(&Set<'_>) -> Result<()>) -> Result<()> {
    set.entries.chunks(1).try_for_each(|entries| {
        let row = Set { entries, ..*set };
        write(&row).map_err(|error| name_row(error, &row, None))
    })
}
