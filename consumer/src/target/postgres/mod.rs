//! `postgres://` as a target.

pub(crate) mod binary;
mod catalog;
mod ddl;
mod deferrable;
mod describe;
mod fault;
mod find;
mod flusher;
mod fusion;
mod parameter;
mod pipe;
mod prepared;
mod read;
mod sender;
mod sequences;
mod statement;
mod types;
mod write;

use std::fmt::{self, Display};
use std::sync::Arc;

use foldhash::HashMap;

use super::server::dialect::{
    Change, Dialect, Existing, Layout, Listed, Mode, Place, Server, Table,
};
use super::server::{SOURCES, ServerTarget};
use super::{Abilities, FoundVisitor, RowVisitor, Set, Target, Widened};
use crate::connect::postgres::{Connection, PostgresUrl};
use crate::schema::form::{Form, Kind};
use crate::schema::quoted;
use crate::sequence::{NumberedColumn, Sequence};
use crate::{Error, ErrorKind, Result, Schema, Stop};
use fault::{Collisions, Faults, Subject};
use flusher::Flusher;
use parameter::{Parameter, texts};
use pipe::Pipe;
use prepared::{Call, Prepared};

/// Longer names are cut short without an error.
const MAX_NAME_BYTES: usize = 63;
/// The first version whose binary arrays and records need no OIDs of the same database.
const OLDEST_VERSION: u32 = 14;

/// - Should a BEGIN ever fail, what is sent behind it must not commit by itself.
/// - The lock timeout outlasts the second after which autovacuum gives way.
/// - Left to itself, the planner would hash a whole table to update a few thousand of its rows.
const SETTINGS: &str = "
    SELECT current_user, current_setting('synchronous_commit'),
        current_setting('server_version_num')::integer / 10000;
    SET synchronous_commit = off; SET default_transaction_read_only = on;
    SET default_transaction_isolation = 'read committed'; SET lock_timeout = '1500ms';
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET enable_material = off; SET plan_cache_mode = force_generic_plan;
    SELECT set_config(name, 'off', false) FROM pg_settings WHERE name = 'enable_memoize'";

/// Names a target. It is not connected to yet.
pub(crate) fn target(url: &PostgresUrl, stop: &Stop) -> Box<dyn Target> {
    let address = Address {
        url: url.clone(),
        collisions: Collisions::default(),
        flusher: Flusher::new(url).into(),
    };
    Box::new(ServerTarget::<Postgres>::new(address, stop))
}

/// What all connections of one consumer are made from.
#[derive(Clone)]
pub(crate) struct Address {
    url: PostgresUrl,
    collisions: Collisions,
    flusher: Arc<Flusher>,
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

pub(crate) struct Postgres {
    pipe: Pipe,
    flusher: Arc<Flusher>,
    /// Where tables go that have no namespace, tapline's own among them.
    schema: String,
    user: String,
    /// Whether ordinary triggers and foreign keys are off.
    is_replica: bool,
    /// The `synchronous_commit` of a commit that must last: the user's, if that waits for a disk.
    durable: String,
    /// How many transactions have begun.
    transaction: u64,
    /// The tables that this transaction has made.
    new_tables: Vec<Place>,
    parked: Vec<write::Park>,
    /// The tables that were last described, of which writers may be asked for next.
    described: HashMap<Place, describe::Description>,
    /// The statements with which transactions end.
    endings: HashMap<String, Arc<Prepared>>,
    /// What the last table that was looked at needs of its enums.
    lacks: Vec<types::Lack>,
}

impl Postgres {
    fn namespace<'a>(&'a self, place: &'a Place) -> &'a str {
        place.namespace.as_deref().unwrap_or(&self.schema)
    }

    /// The first half of an advisory lock's key. Each schema is a target of its own.
    fn lock_class(&self, purpose: &str) -> i32 {
        let name = format!("tapline {purpose} {}", self.schema);
        (crc32fast::hash(name.as_bytes()) >> 1).cast_signed()
    }
}

impl Server for Postgres {
    type Url = Address;
    type Writer = write::Writer;

    const SYSTEM_COLUMNS: &[&str] = &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
    const DIALECT: Dialect = Dialect {
        name: "PostgreSQL",
        abilities: Abilities {
            one_writer: false,
            transactional_ddl: true,
            postgres_values: true,
            takes_events: false,
            ignores_case: false,
        },
        max_columns: 1600,
        max_key_columns: 32,
        clustered: false,
        name_type: "text COLLATE \"C\"",
        text_type: "text",
        // An OID, but dumped as the table's name, so that it is right again after a restore.
        mark_type: ("regclass", "mark::oid::text"),
        table_options: "",
        overriding: "OVERRIDING SYSTEM VALUE",
        digest: ("md5(", ")"),
    };

    fn connect(address: &Address, stop: &Stop) -> Result<Self> {
        let connection = Connection::open(&address.url, stop, ErrorKind::Target)?;
        let schema = connection.own_schema().map(str::to_owned).ok_or_else(|| {
            let message =
                format!("{address} has no schema of the search_path that the user may use");
            Error::new(ErrorKind::Target, message)
                .with_next_step("create one, or grant USAGE on it")
        })?;
        let faults = Faults {
            collisions: address.collisions.clone(),
            overflowed: None,
            reloaded: None,
        };
        let mut pipe = Pipe::new(connection, faults);
        let found = pipe.query(SETTINGS, &[])?.swap_remove(0);
        if found[2]
            .parse()
            .is_ok_and(|version: u32| version < OLDEST_VERSION)
        {
            let message = format!("{address} is PostgreSQL {}", found[2]);
            return Err(Error::new(ErrorKind::Target, message)
                .with_next_step(format!("use version {OLDEST_VERSION} or later")));
        }
        let is_replica = match pipe.execute("SET session_replication_role = replica", &[]) {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            outcome => outcome.is_ok(),
        };
        Ok(Self {
            pipe,
            flusher: address.flusher.clone(),
            schema,
            user: found[0].clone(),
            is_replica,
            durable: found[1].replace("off", "local"),
            transaction: 0,
            new_tables: Vec::new(),
            parked: Vec::new(),
            described: HashMap::default(),
            endings: HashMap::default(),
            lacks: Vec::new(),
        })
    }

    fn quoted(name: &str) -> String {
        quoted(name)
    }

    fn path(&self, place: &Place) -> String {
        format!("{}.{}", quoted(self.namespace(place)), quoted(&place.name))
    }

    fn own_rows(&mut self, place: &Place) -> Result<String> {
        let is_partitioned = self.relation(place)?.is_none_or(|it| it.kind != "r");
        Ok(describe::own_rows(self.path(place), is_partitioned))
    }

    fn parameter(number: usize) -> String {
        format!("${number}")
    }

    fn fold_table(&self, name: &str) -> String {
        name.to_owned()
    }

    fn fold_column(name: &str) -> String {
        name.to_owned()
    }

    fn name_fault(name: &str) -> Option<String> {
        match name.len() {
            0 => Some("is empty".to_owned()),
            1..=MAX_NAME_BYTES => name.contains('\0').then(|| "holds NUL".to_owned()),
            _ => Some(format!("is longer than {MAX_NAME_BYTES} bytes")),
        }
    }

    fn forms(kind: Kind, _key_columns: usize) -> Vec<Form> {
        vec![describe::form_for(kind)]
    }

    fn type_name(&self, form: Form) -> String {
        form.to_string()
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        self.pipe.query(sql, parameters)
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.pipe.execute(sql, parameters)
    }

    fn begin(&mut self, mode: Mode) -> Result<()> {
        self.transaction += 1;
        self.new_tables.clear();
        self.pipe.faults.reloaded = None;
        let lock = |kind| {
            let sources = self.path(&Place {
                namespace: None,
                name: SOURCES.to_owned(),
            });
            format!("BEGIN READ WRITE; LOCK {sources} IN {kind} MODE")
        };
        let begin = match mode {
            Mode::Write => "BEGIN READ WRITE".to_owned(),
            Mode::Apply => lock("ROW EXCLUSIVE"),
            Mode::Hold => lock("EXCLUSIVE"),
            Mode::Durable => format!(
                "BEGIN READ WRITE; SET LOCAL synchronous_commit = '{}'",
                self.durable
            ),
            Mode::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ".to_owned(),
        };
        self.pipe.begin(begin, mode == Mode::Apply);
        Ok(())
    }

    fn commit(&mut self, last: Option<(&str, &[&str])>) -> Result<bool> {
        self.unpark(|_| true)?;
        let mut commit = || {
            if let Some((sql, parameters)) = last {
                if !self.endings.contains_key(sql) {
                    let ending = Prepared::write(SOURCES, sql.into(), Some(parameters.len() + 1));
                    let ending = self.pipe.prepare_ahead(ending, &Subject::Other)?;
                    self.endings.insert(sql.to_owned(), ending);
                }
                let mut parameters = texts(parameters);
                parameters.push(Parameter::count(1));
                (self.pipe).send(Call::new(&self.endings[sql], parameters, Subject::Position))?;
            }
            self.pipe.commit()
        };
        match commit() {
            Err(error) if error.kind() == ErrorKind::SecondConsumer => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn rollback(&mut self) {
        self.parked.clear();
        self.endings.retain(|_, ending| ending.is_ready());
        self.pipe.forget();
        if self.run("ROLLBACK").is_err() {
            self.pipe.connection.abandon();
        }
    }

    fn join(&mut self, consumer: u32) -> Result<()> {
        let class = self.lock_class("consumer");
        self.run(&format!(
            "SELECT pg_advisory_lock_shared({class}, {})",
            consumer >> 1
        ))
    }

    fn end_others(&mut self, consumer: u32) -> Result<()> {
        let key = format!("{}, {}", self.lock_class("consumer"), consumer >> 1);
        // The lock can be had once they are gone, commit and all.
        self.run(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({key}, 2)
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND pid <> pg_backend_pid();
             SELECT pg_advisory_xact_lock({key})"
        ))
    }

    fn lock(&mut self, source: u32) -> Result<bool> {
        let lock = format!(
            "SELECT pg_advisory_lock({}, {})",
            self.lock_class("source"),
            source >> 1
        );
        let connection = &self.pipe.connection;
        match connection.wait(connection.client().batch_execute(&lock))? {
            Ok(()) => Ok(true),
            Err(error) if error.code().is_some_and(|state| state.code() == "55P03") => Ok(false),
            Err(error) => Err(connection.error(error)),
        }
    }

    fn survey(&mut self) -> Result<Vec<Listed>> {
        self.list_tables()
    }

    fn describe_all(&mut self, places: &[Place]) -> Result<Vec<Option<Existing>>> {
        self.existing(places)
    }

    fn check_rights(&mut self, schema: &Schema, existing: Option<&Existing>) -> Result<()> {
        self.check_grants(&Place::of(schema), existing.map(|table| &*table.mark))
    }

    fn mark(&mut self, place: &Place) -> Result<String> {
        let found = self.relation(place)?;
        Ok(found.ok_or_else(super::refusal::tables_changed)?.oid)
    }

    fn provide_for(&mut self, schema: &Schema) -> Result<bool> {
        self.provide(schema)
    }

    fn create(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        self.create_table(place, layout)
    }

    fn index(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        self.build_indexes(place, layout)
    }

    fn alter(&mut self, place: &Place, change: &Change<'_>) -> Result<()> {
        self.alter_table(place, change)
    }

    fn rename(&mut self, from: &Place, to: &Place) -> Result<()> {
        self.run(&format!(
            "ALTER TABLE {} RENAME TO {}",
            self.path(from),
            quoted(&to.name)
        ))
    }

    fn relieve(&mut self) -> Result<Vec<Widened>> {
        Ok([self.drop_overflowed_indexes()?, self.add_labels()?].concat())
    }

    fn advance_sequence(&mut self, sequence: &Sequence, own: &[&NumberedColumn]) -> Result<()> {
        self.advance(sequence, own)
    }

    fn writer(&mut self, table: &Table) -> Result<Self::Writer> {
        self.check_labels(&table.destination.schema)?;
        self.new_writer(table)
    }

    fn write(&mut self, table: &Table, writer: &mut Self::Writer, set: &Set<'_>) -> Result<()> {
        let _flushing = self.flusher.during(set.entries.len());
        self.write_set(table, writer, set)
    }

    fn fill(&mut self, table: &Table, writer: &mut Self::Writer, set: &Set<'_>) -> Result<()> {
        let _flushing = self.flusher.during(set.entries.len());
        self.fill_stage(table, writer, set)
    }

    fn gather(&mut self, place: &Place) -> Result<()> {
        self.unpark(|parked| parked == place)
    }

    fn check_unique(&mut self, place: &Place, key: &[String]) -> Result<()> {
        self.check_for_twins(place, key)
    }

    fn flush(&mut self) -> Result<()> {
        self.pipe.flush()
    }

    fn look_for(
        &mut self,
        table: &Table,
        writer: &mut Self::Writer,
        set: &Set<'_>,
        visit: &mut FoundVisitor<'_>,
    ) -> Result<()> {
        self.find_rows(table, writer, set, visit)
    }

    fn read(&mut self, table: &Table, visit: &mut RowVisitor<'_>) -> Result<()> {
        self.read_table(table, visit)
    }
}
