//! tapline's own tables on a server.

use std::collections::{BTreeMap, HashMap};

use super::dialect::{Existing, Listed, Place, Server, padded};
use super::session::{Deferred, Session};
use crate::connect::random_name;
use crate::target::refusal::{other_format, overtaken, tables_changed, unreadable_position};
use crate::target::{Checkpoint, HeldTable, Holdings, Standing};
use crate::{Result, Shape};

/// The layout of these tables. A consumer refuses any other.
const FORMAT: &str = "2";
pub(crate) const SOURCES: &str = "_tapline_sources";
const TABLES: &str = "_tapline_tables";

/// A source's row.
pub(super) struct Source {
    pub id: String,
    /// Renewed to end the sessions that know the old one.
    generation: String,
    checkpoint: Option<Checkpoint>,
}

/// A fed table's row.
#[derive(Clone)]
pub(super) struct Record {
    pub place: Place,
    pub source: String,
    pub request: String,
    pub source_table: String,
    /// Whether it stands at the checkpoint, or else as `standing` says.
    pub current: bool,
    pub standing: Option<Standing>,
    /// Whether tapline made the table, rather than the user.
    pub created: bool,
    pub shape: Shape,
    /// The columns that the source feeds, each with the type that it has unless it is widened. Any
    /// others are the user's.
    pub columns: BTreeMap<String, String>,
    /// The name that the table still has, until it can be renamed. Empty after that.
    pub stage: String,
    /// Its columns as they were before DDL that no transaction can undo. Empty once that is noted.
    pub before_ddl: String,
    pub mark: String,
}

impl Record {
    pub fn stage_place(&self) -> Option<Place> {
        let (name, namespace) = (self.stage.clone(), self.place.namespace.clone());
        (!name.is_empty()).then_some(Place { namespace, name })
    }
}

impl<S: Server> Session<S> {
    /// Fills in parameters and the names of tapline's tables.
    fn sql(&self, template: &str) -> String {
        let sql = super::sql::numbered::<S>(template);
        let path = |name: &str| {
            self.server.path(&Place {
                namespace: None,
                name: name.to_owned(),
            })
        };
        sql.replace("{sources}", &path(SOURCES))
            .replace("{tables}", &path(TABLES))
    }

    pub(super) fn change(&mut self, template: &str, parameters: &[&str]) -> Result<()> {
        self.enter()?;
        self.server
            .execute(&self.sql(template), parameters)
            .map(drop)
    }

    /// Tells what the target holds, and notes which row is the source's.
    pub(super) fn holdings(&mut self) -> Result<Holdings> {
        let tables = self.server.survey()?;
        self.holdings_among(&tables)
    }

    pub(super) fn holdings_among(&mut self, tables: &[Listed]) -> Result<Holdings> {
        let mut holdings = Holdings::default();
        let mut marks = HashMap::new();
        for table in tables {
            marks.insert(self.folded(&table.place), table.mark.clone());
            let name = self.server.abilities().fold(&table.place.full_name());
            if table.constrained {
                holdings.constrained.insert(name);
            }
            holdings.has_triggers |= table.has_triggers;
        }
        let is_there = |name: &str| {
            marks.contains_key(&self.folded(&Place {
                namespace: None,
                name: name.to_owned(),
            }))
        };
        self.has_catalog = is_there(SOURCES) && is_there(TABLES);
        self.source = self.find_source()?;
        let Some(source) = &self.source else {
            return Ok(holdings);
        };
        holdings.checkpoint = source.checkpoint;
        for record in self.own_records()? {
            let is_at = |place: &Place| marks.get(&self.folded(place)) == Some(&record.mark);
            let is_there = is_at(&record.place) || record.stage_place().iter().any(is_at);
            let mut held = HeldTable {
                name: record.place.full_name(),
                request: record.request,
                source_table: record.source_table,
                shape: record.shape,
                current: record.current && record.standing.is_none(),
                standing: record.standing,
                lost_at: None,
            };
            if !is_there {
                held.lose(holdings.checkpoint);
            }
            holdings.tables.push(held);
        }
        Ok(holdings)
    }

    fn find_source(&mut self) -> Result<Option<Source>> {
        if !self.has_catalog {
            return Ok(None);
        }
        let formats = self
            .server
            .query(&self.sql("SELECT format FROM {sources}"), &[])?;
        if let Some(other) = formats.iter().find(|row| row[0] != FORMAT) {
            return Err(other_format(&other[0], FORMAT));
        }
        let all = self.sql(
            "SELECT id, url, journal, position, token, commit_time, generation FROM {sources}",
        );
        let mut rows = self.server.query(&all, &[])?;
        let ours = &self.identity;
        rows.retain(|row| {
            (row[2] == ours.journal || row[1] == ours.url) && !ours.is_copy_of(&row[1])
        });
        let best = rows
            .into_iter()
            .max_by_key(|row| (row[2] == ours.journal, row[1] == ours.url));
        let Some([id, _, journal, position, token, commit_time, generation]) =
            best.and_then(|row| <[String; 7]>::try_from(row).ok())
        else {
            return Ok(None);
        };
        let read = || {
            Some(Checkpoint {
                journal: journal.parse().ok()?,
                position: position.parse().ok()?,
                token: token.parse().ok()?,
                commit_time: commit_time.parse().ok()?,
            })
        };
        let checkpoint = match position.is_empty() {
            true => None,
            false => Some(read().ok_or_else(unreadable_position)?),
        };
        Ok(Some(Source {
            id,
            generation,
            checkpoint,
        }))
    }

    /// The id that the source's row has, or will have.
    pub(super) fn source_id(&self) -> String {
        match &self.source {
            Some(source) => source.id.clone(),
            None => {
                let crc = |text: &str| crc32fast::hash(text.as_bytes());
                format!(
                    "{:08x}{:08x}",
                    crc(&self.identity.journal),
                    crc(&self.identity.url)
                )
            }
        }
    }

    /// Makes tapline's tables and the source's row, and fences off whoever wrote before.
    pub(super) fn register(&mut self) -> Result<()> {
        if !self.has_catalog {
            self.create_catalog()?;
        }
        let (id, generation) = (self.source_id(), random_name());
        let (url, journal) = (self.identity.url.clone(), self.identity.journal.clone());
        if self.source.is_some() {
            let renew = "UPDATE {sources} SET url = ?, generation = ? WHERE id = ?";
            self.change(renew, &[&url, &generation, &id])?;
        } else {
            // Left by a row that was deleted. Nothing says any more how far they are.
            self.change(
                "UPDATE {tables} SET state = 'stale' WHERE source = ?",
                &[&id],
            )?;
            let insert = "INSERT INTO {sources}
                (id, format, url, journal, position, token, commit_time, generation, syncs)
                VALUES (?, ?, ?, ?, '', '', '', ?, 0)";
            self.change(insert, &[&id, FORMAT, &url, &journal, &generation])?;
        }
        self.commit_plainly()
    }

    fn create_catalog(&mut self) -> Result<()> {
        let dialect = S::DIALECT;
        let create = |table: &str, texts: &str, last: &str| {
            let (id, options) = (dialect.name_type, dialect.table_options);
            let texts = texts
                .split(' ')
                .map(|name| format!("{name} {} NOT NULL, ", dialect.text_type));
            let texts: String = texts.collect();
            format!(
                "CREATE TABLE IF NOT EXISTS {table} (id {id} PRIMARY KEY, {texts}{last} NOT NULL) {options}"
            )
        };
        let sources = "format url journal position token commit_time generation";
        let tables =
            "namespace name source request source_table state maker shape fed stage before_ddl";
        let mark = format!("mark {}", dialect.mark_type.0);
        for sql in [
            create("{sources}", sources, "syncs bigint"),
            create("{tables}", tables, &mark),
        ] {
            self.before_ddl()?;
            self.server.execute(&self.sql(&sql), &[])?;
        }
        self.has_catalog = true;
        Ok(())
    }

    /// Commits, and moves the position, provided that it is still `from`.
    pub(super) fn advance(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        if self.advance_sql.is_empty() {
            self.advance_sql = self.sql(
                "UPDATE {sources} SET journal = ?, position = ?, token = ?, commit_time = ?
                 WHERE id = ? AND generation = ? AND position = ?",
            );
        }
        let source = self.source.as_ref().ok_or_else(overtaken)?;
        let old = from
            .map(|from| from.position.to_string())
            .unwrap_or_default();
        let new = [
            to.journal.to_string(),
            to.position.to_string(),
            to.token.to_string(),
            to.commit_time.to_string(),
        ];
        let parameters = [
            &*new[0],
            &new[1],
            &new[2],
            &new[3],
            &source.id,
            &source.generation,
            &old,
        ];
        if self.server.commit(Some((&self.advance_sql, &parameters)))? {
            return Ok(());
        }
        self.rollback();
        Err(match self.find_source()? {
            Some(source) if source.checkpoint == from => tables_changed(),
            _ => overtaken(),
        })
    }

    /// Commits a change, since a commit that wrote nothing waits for no disk.
    pub(super) fn count_sync(&mut self) -> Result<()> {
        let count = self.sql("UPDATE {sources} SET syncs = syncs + 1 WHERE id = ?");
        match self.server.commit(Some((&count, &[&self.source_id()])))? {
            true => Ok(()),
            false => Err(overtaken()),
        }
    }

    pub(super) fn lock_position(&mut self) -> Result<()> {
        let lock = self.sql("SELECT id FROM {sources} WHERE id = ? FOR UPDATE");
        self.server.query(&lock, &[&self.source_id()]).map(drop)
    }

    /// Makes another source's consumer look again, and find its table gone.
    pub(super) fn disturb(&mut self, source: &str) -> Result<()> {
        self.change(
            "UPDATE {sources} SET generation = ? WHERE id = ?",
            &[&random_name(), source],
        )
    }

    pub(super) fn url_of(&mut self, source: &str) -> Result<Option<String>> {
        let rows = self.server.query(
            &self.sql("SELECT url FROM {sources} WHERE id = ?"),
            &[source],
        )?;
        Ok(rows.into_iter().flatten().next())
    }

    pub(super) fn own_records(&mut self) -> Result<Vec<Record>> {
        self.records("source", &[&self.source_id()])
    }

    /// The record under a table's name, whether or not the table is still there.
    pub(super) fn record(&mut self, name: &str) -> Result<Option<Record>> {
        let id = self.server.fold_table(name);
        let waiting = self.deferred.iter().rev().find_map(|work| match work {
            Deferred::Record(record) if self.record_id(&record.place) == id => Some(record),
            _ => None,
        });
        match waiting {
            Some(record) => Ok(Some(Record::clone(record))),
            None => Ok(self.records("id", &[&id])?.pop()),
        }
    }

    /// Where a table is now, what it is like, and its record unless that is of an earlier table.
    pub(super) fn locate(
        &mut self,
        place: &Place,
    ) -> Result<Option<(Place, Existing, Option<Record>)>> {
        let record = self.record(&place.full_name())?;
        for place in record
            .iter()
            .filter_map(Record::stage_place)
            .chain([place.clone()])
        {
            if let Some(existing) = self.server.describe(&place)? {
                let record = record.filter(|record| record.mark == existing.mark);
                return Ok(Some((place, existing, record)));
            }
        }
        Ok(None)
    }

    pub(super) fn records(&mut self, column: &str, values: &[&str]) -> Result<Vec<Record>> {
        if !self.has_catalog {
            return Ok(Vec::new());
        }
        let (list, values) = padded(values);
        let select = self.sql(&format!(
            "SELECT state, namespace, name, source, request, source_table, maker, shape, fed, stage,
                 before_ddl, {} FROM {{tables}} WHERE {column} IN ({list})",
            S::DIALECT.mark_type.1
        ));
        let record = |row: Vec<String>| {
            let mut values = row.into_iter();
            let mut next = || values.next().unwrap_or_default();
            let state = next();
            let standing = Standing::parse(&state);
            Record {
                place: Place {
                    namespace: Some(next()).filter(|namespace| !namespace.is_empty()),
                    name: next(),
                },
                source: next(),
                request: next(),
                source_table: next(),
                current: state == "current" || standing.is_some(),
                standing,
                created: next() == "tapline",
                shape: Shape(next()),
                columns: serde_json::from_str(&next()).unwrap_or_default(),
                stage: next(),
                before_ddl: next(),
                mark: next(),
            }
        };
        Ok(self
            .server
            .query(&select, &values)?
            .into_iter()
            .map(record)
            .collect())
    }

    pub(super) fn record_id(&self, place: &Place) -> String {
        self.server.fold_table(&place.full_name())
    }

    pub(super) fn store(&mut self, record: &Record) -> Result<()> {
        let (id, intact) = (
            self.record_id(&record.place),
            state(record.standing.as_ref()),
        );
        let insert =
            "INSERT INTO {tables} (id, namespace, name, source, request, source_table, state, maker,
            shape, fed, stage, before_ddl, mark) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let values = [
            id.as_str(),
            record.place.namespace.as_deref().unwrap_or_default(),
            &record.place.name,
            &record.source,
            &record.request,
            &record.source_table,
            if record.current { &intact } else { "stale" },
            if record.created { "tapline" } else { "user" },
            &record.shape.0,
            &serde_json::json!(record.columns).to_string(),
            &record.stage,
            &record.before_ddl,
            &record.mark,
        ];
        self.change("DELETE FROM {tables} WHERE id = ?", &[&id])?;
        self.change(insert, &values)
    }
}

/// The `state` of a table that is intact.
pub(super) fn state(standing: Option<&Standing>) -> String {
    standing.map_or("current".to_owned(), Standing::to_string)
}
