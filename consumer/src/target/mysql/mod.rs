//! MariaDB and MySQL as targets.

mod aside;
mod batch;
mod commit;
mod ddl;
mod describe;
mod find;
mod locks;
mod preflight;
mod read;
mod sequences;
mod session;
mod statements;
mod types;
mod values;
mod write;

use foldhash::HashMap;

use super::server::ServerTarget;
use super::server::dialect::{
    Change, Dialect, Existing, Layout, Listed, Mode, Place, Server, Table,
};
use super::sql::listed;
use super::{Abilities, FoundVisitor, RowVisitor, Set, Target};
use crate::connect::mysql::MysqlUrl;
use crate::schema::form::{Form, Kind};
use crate::sequence::{NumberedColumn, Sequence};
use crate::{Action, Result, Schema, Stop};
use aside::Aside;
use batch::Batch;
use commit::Portrait;
use session::{Session, parameters};
use write::Writer;

const TABLE_OPTIONS: &str = "ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET = utf8mb4";
const MAX_NAME_CHARACTERS: usize = 64;

/// Names a target. It is not connected to yet.
pub(crate) fn target(url: &MysqlUrl, stop: &Stop) -> Box<dyn Target> {
    Box::new(ServerTarget::<MySql>::new(url.clone(), stop))
}

/// One connection to either server.
pub(crate) struct MySql {
    session: Session,
    /// Whether table names that differ only in letter case are one.
    ignores_case: bool,
    database_hash: u32,
    /// The statements of a small transaction, which wait for its commit.
    deferred: Vec<Batch>,
    asides: Vec<Aside>,
    /// Each table as it was when it was last looked up.
    portraits: HashMap<String, Portrait>,
    /// The tables that the open transaction has written.
    written: Vec<Portrait>,
    may_make_tables: bool,
}

impl Server for MySql {
    type Url = MysqlUrl;
    type Writer = Writer;
    const DIALECT: Dialect = Dialect {
        name: "MariaDB or MySQL",
        abilities: Abilities {
            one_writer: false,
            transactional_ddl: false,
            postgres_values: false,
            takes_events: false,
            ignores_case: false,
        },
        max_columns: 1017,
        // MariaDB makes a key of 32, but 10.11 crashes when a statement names a row by it.
        max_key_columns: 31,
        clustered: true,
        name_type: "VARCHAR(255) COLLATE utf8mb4_bin",
        text_type: "LONGTEXT COLLATE utf8mb4_bin",
        mark_type: ("LONGTEXT COLLATE utf8mb4_bin", "mark"),
        table_options: TABLE_OPTIONS,
        overriding: "",
        // MySQL 9 has no MD5.
        digest: ("sha2(", ", 256)"),
    };

    fn connect(url: &MysqlUrl, stop: &Stop) -> Result<Self> {
        let mut session = Session::open(url, stop)?;
        let [database, folds] = session.row("SELECT DATABASE(), @@lower_case_table_names")?;
        Ok(Self {
            session,
            ignores_case: folds != "0",
            database_hash: crc32fast::hash(database.as_bytes()),
            deferred: Vec::new(),
            asides: Vec::new(),
            portraits: HashMap::default(),
            written: Vec::new(),
            may_make_tables: false,
        })
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            ignores_case: self.ignores_case,
            ..Self::DIALECT.abilities
        }
    }

    fn quoted(name: &str) -> String {
        quoted(name)
    }

    fn path(&self, place: &Place) -> String {
        quoted(&place.name)
    }

    fn parameter(_: usize) -> String {
        "?".to_owned()
    }

    fn fold_table(&self, name: &str) -> String {
        match self.ignores_case {
            true => name.to_lowercase(),
            false => name.to_owned(),
        }
    }

    fn fold_column(name: &str) -> String {
        name.to_lowercase()
    }

    fn name_fault(name: &str) -> Option<String> {
        if name.chars().count() > MAX_NAME_CHARACTERS {
            Some(format!("is longer than {MAX_NAME_CHARACTERS} characters"))
        } else if name.is_empty() || name.ends_with(|last: char| last.is_ascii_whitespace()) {
            Some("is empty or ends with a blank".to_owned())
        } else {
            let stray = name.chars().find(|c| !('\u{1}'..='\u{ffff}').contains(c))?;
            Some(format!("has the character {stray:?}"))
        }
    }

    fn forms(kind: Kind, key_columns: usize) -> Vec<Form> {
        types::forms(kind, key_columns)
    }

    fn type_name(&self, form: Form) -> String {
        types::type_name(form, self.session.exact_collation())
    }

    fn query(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        self.send_deferred()?;
        self.session.query(sql, parameters(values))
    }

    fn execute(&mut self, sql: &str, values: &[&str]) -> Result<u64> {
        self.send_deferred()?;
        self.bring_back()?;
        self.session.execute(sql, parameters(values))
    }

    fn begin(&mut self, mode: Mode) -> Result<()> {
        self.session.begin(mode)?;
        self.deferred.extend(locks::gate(mode));
        Ok(())
    }

    fn commit(&mut self, last: Option<(&str, &[&str])>) -> Result<bool> {
        let mode = self.session.mode;
        let committed = self.finish(last)?;
        if !committed {
            self.rollback();
        }
        self.session.mode = None;
        if committed && mode == Some(Mode::Durable) {
            self.session.await_sync()?;
        }
        Ok(committed)
    }

    fn rollback(&mut self) {
        self.deferred.clear();
        self.written.clear();
        self.session.rollback();
        if self.drop_asides().is_err() {
            self.session.connection.abandon();
        }
    }

    fn join(&mut self, consumer: u32) -> Result<()> {
        self.take_place(consumer)
    }

    fn end_others(&mut self, consumer: u32) -> Result<()> {
        self.clear_places(consumer)
    }

    fn lock(&mut self, source: u32) -> Result<bool> {
        Ok(self.lock_source(source)? && self.make_gate().map(|()| true)?)
    }

    fn survey(&mut self) -> Result<Vec<Listed>> {
        self.list_tables()
    }

    fn describe_all(&mut self, places: &[Place]) -> Result<Vec<Option<Existing>>> {
        self.find(&Vec::from_iter(places.iter().map(|place| &*place.name)))
    }

    fn check_rights(&mut self, schema: &Schema, existing: Option<&Existing>) -> Result<()> {
        self.check_table(&schema.name, existing)
    }

    fn check_triggers(&mut self, all: &[Schema]) -> Result<()> {
        self.judge_triggers(all)
    }

    fn mark(&mut self, place: &Place) -> Result<String> {
        self.mark_table(&place.name)
    }

    fn create(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        self.create_table(&place.name, layout)
    }

    fn index(&mut self, place: &Place, layout: &Layout) -> Result<()> {
        self.build_indexes(&place.name, layout)
    }

    fn alter(&mut self, place: &Place, change: &Change<'_>) -> Result<()> {
        self.change_columns(&place.name, change)
    }

    fn rename(&mut self, from: &Place, to: &Place) -> Result<()> {
        let (from, to) = (self.path(from), self.path(to));
        self.session.run(&format!("RENAME TABLE {from} TO {to}"))
    }

    fn advance_sequence(&mut self, sequence: &Sequence, _own: &[&NumberedColumn]) -> Result<()> {
        self.advance(sequence)
    }

    fn make_like(&mut self, place: &Place, model: &Place) -> Result<bool> {
        if self.has_triggers(&model.name)? || self.has_foreign_keys(&model.name)? {
            return Ok(false);
        }
        let create = format!(
            "CREATE TABLE {} LIKE {}",
            self.path(place),
            self.path(model)
        );
        self.session.run(&create).map(|()| true)
    }

    fn exchange(&mut self, places: [&Place; 3]) -> Result<()> {
        let [one, other, free] = places.map(|place| self.path(place));
        // A snapshot from before its rows came would find it empty. A rebuilt table refuses that.
        self.session.run(&format!("ALTER TABLE {other} FORCE"))?;
        let rename = format!("RENAME TABLE {one} TO {free}, {other} TO {one}, {free} TO {other}");
        self.session.run(&rename)
    }

    fn writer(&mut self, table: &Table) -> Result<Writer> {
        self.new_writer(table)
    }

    fn write(&mut self, table: &Table, writer: &mut Writer, set: &Set<'_>) -> Result<()> {
        self.write_set(table, writer, set, set.action)
    }

    fn index_rows(&mut self, table: &Table, writer: &mut Writer) -> Result<bool> {
        self.index_if_due(table, writer)
    }

    fn fill(&mut self, table: &Table, writer: &mut Writer, set: &Set<'_>) -> Result<()> {
        self.write_set(table, writer, set, Action::Insert)
    }

    fn flush(&mut self) -> Result<()> {
        self.send_deferred()?;
        self.session.settle()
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
        self.send_deferred()?;
        read::read(&mut self.session, table, visit)
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
