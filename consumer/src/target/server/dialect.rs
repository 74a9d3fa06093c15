//! What the shared layer needs of one kind of database server.

use std::fmt::Display;
use std::sync::Arc;

use crate::schema::form::{Form, Kind};
use crate::sequence::{NumberedColumn, Sequence};
use crate::target::{Abilities, Destination, FoundVisitor, RowVisitor, Set, Widened};
use crate::{Error, ErrorKind, Result, Schema, Stop, Value};

/// One connection to a server. Statements take effect in the order of the calls.
pub(crate) trait Server: Send + Sized + 'static {
    /// Where it is. This displays without the password.
    type Url: Clone + Display + Send;
    /// What it keeps for writing to one [`Table`], until the next rollback.
    type Writer: Send;
    const DIALECT: Dialect;
    /// The names of columns that every table has already.
    const SYSTEM_COLUMNS: &[&str] = &[];

    fn connect(url: &Self::Url, stop: &Stop) -> Result<Self>;

    /// Those of the dialect, unless the server's settings decide.
    fn abilities(&self) -> Abilities {
        Self::DIALECT.abilities
    }

    // Names and types.
    fn quoted(name: &str) -> String;
    /// A table as statements name it.
    fn path(&self, place: &Place) -> String;
    /// A table as `FROM` names it so as to reach its own rows, and none of a table that inherits.
    fn own_rows(&mut self, place: &Place) -> Result<String> {
        Ok(self.path(place))
    }
    /// How a statement refers to a parameter, counted from 1.
    fn parameter(number: usize) -> String;
    /// The spelling that all names of one table have in common.
    fn fold_table(&self, name: &str) -> String;
    fn fold_column(name: &str) -> String;
    /// Why nothing can have this name, such as "is longer than 63 bytes".
    fn name_fault(name: &str) -> Option<String>;
    /// The forms that tapline gives a kind of column, narrowest first. [`Server::describe`] must
    /// give them back unaltered. `key_columns` is the size of the key that it is part of, or 0.
    fn forms(kind: Kind, key_columns: usize) -> Vec<Form>;
    /// The type of a column that has one of those forms.
    fn type_name(&self, form: Form) -> String;

    // Statements and transactions.
    /// Gives each value as text, and NULL as the empty text.
    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;
    /// Gives the number of rows matched.
    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;
    fn begin(&mut self, mode: Mode) -> Result<()>;
    /// Commits, provided that all writes succeeded and that `last` updates exactly one row.
    /// `false` means that it did not, and that nothing was committed.
    fn commit(&mut self, last: Option<(&str, &[&str])>) -> Result<bool>;
    /// Forgets deferred writes and their errors too. It may drop the connection.
    fn rollback(&mut self);

    // Consumers.
    /// Makes this connection known as one of the consumer's, for as long as it lasts.
    fn join(&mut self, consumer: u32) -> Result<()>;
    /// Ends the consumer's other connections, and returns when they are gone.
    fn end_others(&mut self, consumer: u32) -> Result<()>;
    /// Locks a source until the connection ends. `false`: it is still locked after a short wait.
    fn lock(&mut self, source: u32) -> Result<bool>;

    // Tables as they are.
    /// Every ordinary table that the connection can see.
    fn survey(&mut self) -> Result<Vec<Listed>>;
    /// No two of the places are one table.
    fn describe_all(&mut self, places: &[Place]) -> Result<Vec<Option<Existing>>>;
    fn describe(&mut self, place: &Place) -> Result<Option<Existing>> {
        Ok(self.describe_all(std::slice::from_ref(place))?.remove(0))
    }
    /// Fails, naming the remedy, unless tapline can make the table or feed the one that is there.
    fn check_rights(&mut self, schema: &Schema, existing: Option<&Existing>) -> Result<()>;
    /// Tells of the triggers that will fire on the tables of `all`, and fails if one would do harm.
    fn check_triggers(&mut self, _all: &[Schema]) -> Result<()> {
        Ok(())
    }

    // DDL. Where that is transactional, a transaction is open. Elsewhere none is.
    /// Gives what [`Listed::mark`] is for this table from now on, also after a rename, and is not
    /// for another table that takes its name.
    fn mark(&mut self, place: &Place) -> Result<String>;
    /// Makes what the schema's table needs and is missing, such as its types. `false`: nothing was.
    fn provide_for(&mut self, _schema: &Schema) -> Result<bool> {
        Ok(false)
    }
    /// Makes a table whose columns all take NULL. Its key may wait for [`Server::index`].
    fn create(&mut self, place: &Place, layout: &Layout) -> Result<()>;
    /// Gives a table that tapline made the layout's key, in place of any other, and those of its
    /// indexes that are missing.
    fn index(&mut self, place: &Place, layout: &Layout) -> Result<()>;
    /// Does all of it or nothing.
    fn alter(&mut self, place: &Place, change: &Change<'_>) -> Result<()>;
    fn rename(&mut self, from: &Place, to: &Place) -> Result<()>;
    /// Where DDL commits: makes an empty table like another, which can take its place with
    /// [`Server::exchange`]. `false`: it would lack something, such as a trigger, so there is none.
    fn make_like(&mut self, _place: &Place, _model: &Place) -> Result<bool> {
        Ok(false)
    }
    /// Gives each of two tables the other's name, at once. The third name is free.
    fn exchange(&mut self, _places: [&Place; 3]) -> Result<()> {
        Ok(())
    }
    /// Removes what made a write fail with `Narrow`, where that was no column's form.
    fn relieve(&mut self) -> Result<Vec<Widened>> {
        Ok(Vec::new())
    }
    /// See [`Target::advance_sequences`](crate::target::Target::advance_sequences). `own` are the
    /// columns in tables that tapline made.
    fn advance_sequence(&mut self, _sequence: &Sequence, _own: &[&NumberedColumn]) -> Result<()> {
        Ok(())
    }

    // Rows. A value that its column's form does not take fails the call at once, with `misfit()`.
    /// Follows at once on the [`Server::describe_all`] that the table was fitted to.
    fn writer(&mut self, table: &Table) -> Result<Self::Writer>;
    /// May be deferred. A transaction is open.
    fn write(&mut self, table: &Table, writer: &mut Self::Writer, set: &Set<'_>) -> Result<()>;
    /// Where DDL commits: gives a table without a key an index to find its rows by, if it is due
    /// one. `true`: it has, and has undone the transaction for that.
    fn index_rows(&mut self, _table: &Table, _writer: &mut Self::Writer) -> Result<bool> {
        Ok(false)
    }

    /// Appends rows to a stage. May be deferred. A transaction is open.
    fn fill(&mut self, table: &Table, writer: &mut Self::Writer, set: &Set<'_>) -> Result<()>;
    /// Puts back the rows of a table that this transaction keeps elsewhere until its commit.
    fn gather(&mut self, _place: &Place) -> Result<()> {
        Ok(())
    }
    /// After a table has got all its rows anew, checks the constraints that the server has not.
    fn check_unique(&mut self, _place: &Place, _key: &[String]) -> Result<()> {
        Ok(())
    }
    fn flush(&mut self) -> Result<()>;
    /// See [`Target::find`](crate::target::Target::find). A transaction is open.
    fn look_for(
        &mut self,
        table: &Table,
        writer: &mut Self::Writer,
        set: &Set<'_>,
        visit: &mut FoundVisitor<'_>,
    ) -> Result<()>;
    /// Gives every row, each value as [`Form::store`] gives it.
    fn read(&mut self, table: &Table, visit: &mut RowVisitor<'_>) -> Result<()>;
}

/// Facts about a kind of server, and its words for the SQL that is shared.
pub(crate) struct Dialect {
    /// For messages.
    pub name: &'static str,
    pub abilities: Abilities,
    pub max_columns: usize,
    pub max_key_columns: usize,
    /// Whether rows are stored in their key's order, so that a stage is made with its key.
    pub clustered: bool,
    /// The type of a name that is a key. It compares byte by byte.
    pub name_type: &'static str,
    /// The type of text of any length. It compares byte by byte.
    pub text_type: &'static str,
    /// The type of the column `mark`, and the expression that reads it as [`Listed::mark`].
    pub mark_type: (&'static str, &'static str),
    /// What follows the columns in `CREATE TABLE`.
    pub table_options: &'static str,
    /// What follows the columns in an `INSERT`, so that it may set those that number themselves.
    pub overriding: &'static str,
    /// What stands before and after a text to give a hash of it.
    pub digest: (&'static str, &'static str),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Mode {
    /// Reads what is committed. Its commit need not wait for the disk.
    Write,
    /// As `Write`, for the source's changes. Several may be open, but none beside a `Hold`.
    Apply,
    /// As `Write`. It waits for those that `Apply`, and keeps new ones waiting.
    Hold,
    /// Its commit returns once it and all earlier commits are on disk.
    Durable,
    /// Only reads, in one snapshot.
    Snapshot,
}

/// Where a table is.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Place {
    /// `None` is the connection's own.
    pub namespace: Option<String>,
    pub name: String,
}

impl From<&NumberedColumn> for Place {
    fn from(column: &NumberedColumn) -> Self {
        Self {
            namespace: column.namespace.clone(),
            name: column.table.clone(),
        }
    }
}

impl Place {
    pub fn of(schema: &Schema) -> Self {
        Self {
            namespace: schema.namespace.clone(),
            name: schema.local_name().to_owned(),
        }
    }

    /// As [`Schema::name`] has it.
    pub fn full_name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}.{}", self.name),
            None => self.name.clone(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Listed {
    pub place: Place,
    /// See [`Server::mark`].
    pub mark: String,
    /// Whether its changes must keep the source's order.
    pub constrained: bool,
    /// Whether it has a trigger that fires while tapline writes.
    pub has_triggers: bool,
}

/// A table, or something else that has a table's name.
#[derive(Clone, Debug)]
pub(crate) struct Existing {
    /// It is no view or the like, and has transactions.
    pub ordinary: bool,
    /// See [`Server::mark`].
    pub mark: String,
    pub columns: Vec<ExistingColumn>,
    /// The columns of each unique index that is over whole columns and all rows.
    pub unique: Vec<Vec<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct ExistingColumn {
    pub name: String,
    /// Its type, as `CREATE TABLE` takes it.
    pub type_name: String,
    /// `None`: tapline cannot convert values to that type exactly.
    pub form: Option<Form>,
    /// The server computes it, so it is read and never written.
    pub generated: bool,
    pub nullable: bool,
    /// An insert may leave it out, though it takes no NULL.
    pub has_default: bool,
}

/// A table that tapline makes.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub columns: Vec<Definition>,
    pub key: Vec<usize>,
    /// The key may hold NULL, so it is a unique index and no primary key.
    pub nullable_key: bool,
    /// Rows come in the key's order and are never looked for, so its index need not be unique.
    pub only_grows: bool,
    /// These are never unique.
    pub indexes: Vec<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub name: String,
    pub type_name: String,
    pub form: Form,
}

/// What happens to a table's columns, in the order of these fields. A column is in one at most.
#[derive(Debug, Default)]
pub(crate) struct Change<'a> {
    pub drop: Vec<String>,
    /// Old and new names. These happen at once, so two columns may swap theirs.
    pub rename: Vec<(String, String)>,
    /// Each column's form now, and what it becomes. Where the form is `None` no value is kept.
    pub retype: Vec<(Option<Form>, Definition)>,
    /// Each with its value in the rows that are there, as [`Form::store`] gives it. That does not
    /// stay its default.
    pub add: Vec<(Definition, Value<'a>)>,
    /// As `add`, but the user has made the column beforehand.
    pub assign: Vec<(Definition, Value<'a>)>,
}

impl Change<'_> {
    pub fn is_empty(&self) -> bool {
        self.drop.len() + self.rename.len() + self.retype.len() + self.add.len() + self.assign.len()
            == 0
    }
}

/// A table that fits a schema.
#[derive(Debug)]
pub(crate) struct Table {
    pub destination: Arc<Destination>,
    /// That of the stage, while rows go there.
    pub place: Place,
    /// One for each of the schema's.
    pub columns: Vec<ExistingColumn>,
    /// One for each of the schema's columns.
    pub forms: Vec<Form>,
    /// Whether tapline made it, rather than the user.
    pub created: bool,
}

impl Table {
    /// A value as a column stores it. NULL does not fit a key's column that takes none.
    #[inline(always)]
    pub fn store<'a>(
        &self,
        column: usize,
        value: Value<'a>,
        scratch: &'a mut String,
    ) -> Result<Value<'a>> {
        match value {
            Value::Null if self.refuses_null(column) => Err(misfit()),
            value => self.forms[column].store(value, scratch).ok_or_else(misfit),
        }
    }

    pub(super) fn refuses_null(&self, column: usize) -> bool {
        !self.columns[column].nullable && self.destination.schema.key.contains(&column)
    }
}

/// Repeats the last value up to a power of two, so that few statements serve lists of any length.
pub(crate) fn padded<'a>(values: &[&'a str]) -> (String, Vec<&'a str>) {
    let mut values = values.to_vec();
    let last = values.last().copied().unwrap_or_default();
    values.resize(values.len().next_power_of_two(), last);
    (vec!["?"; values.len()].join(", "), values)
}

/// The shared layer goes on to find the column, and whether it can be widened.
#[cold]
pub(crate) fn misfit() -> Error {
    Error::new(ErrorKind::Narrow, "a value does not fit its column")
}
