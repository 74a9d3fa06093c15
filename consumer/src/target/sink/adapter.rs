//! A sink and its state file, as one target.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tapline::JournalId;

use super::unfold::{Unfolder, typed};
use super::{Sink, streams};
use crate::target::sql::{Field, Sql};
use crate::target::sqlite::SqliteTarget;
use crate::target::{Abilities, Checkpoint, Claim, Form, FoundVisitor, Holdings, RowVisitor};
use crate::target::{Set, Setup, Target, Widened};
use crate::{Error, ErrorKind, Result, Schema, Shape, Stop, cited};

/// Its one row has the source that feeds the sink, and the last bookmark.
const TABLE: &str = "_tapline_sink";

pub(crate) struct SinkTarget {
    name: Arc<str>,
    file: Option<PathBuf>,
    stop: Stop,
    /// `None` in a further connection, which a target with one writer never opens.
    sink: Option<Box<dyn Sink>>,
    state: Option<SqliteTarget>,
    unfolder: Unfolder,
    /// Whether the sink may have events that the state file does not know of.
    has_written: bool,
    /// Whether those have been given up, so that the sink must be resumed.
    is_ahead: bool,
    /// Whether the sink has no event beyond those of the tables that the state file has.
    is_exact: bool,
}

impl SinkTarget {
    /// `file` is the one that the sink writes, if it writes one.
    pub fn new(sink: Box<dyn Sink>, file: Option<PathBuf>, stop: &Stop) -> Self {
        let name = sink.name().into();
        Self {
            sink: Some(sink),
            ..Self::without_sink(name, file, stop)
        }
    }

    fn without_sink(name: Arc<str>, file: Option<PathBuf>, stop: &Stop) -> Self {
        Self {
            name,
            file,
            stop: stop.clone(),
            sink: None,
            state: None,
            unfolder: Unfolder::default(),
            has_written: false,
            is_ahead: false,
            is_exact: false,
        }
    }

    fn sink(&mut self) -> &mut dyn Sink {
        self.sink.as_deref_mut().expect("it has one writer")
    }

    fn state(&mut self) -> &mut SqliteTarget {
        self.state.as_mut().expect("`open` is called first")
    }

    /// Takes the sink back to the stored bookmark, and stores where it then stands.
    fn resume(&mut self) -> Result<()> {
        self.state().begin()?;
        let sql = self.state().sql()?;
        let columns = [("source", Field::Name), ("bookmark", Field::Text)];
        sql.create(TABLE, &columns, 1)?;
        streams::create(sql)?;
        let select = format!("SELECT source, bookmark FROM {TABLE}");
        let bookmark = match sql.query(&select, &[])?.pop() {
            Some(row) if row[0] != sql.source() => {
                let message = format!("{} has the events of another source", self.name);
                return Err(Error::new(ErrorKind::Target, message)
                    .with_next_step("give each source a target of its own"));
            }
            row => row.and_then(|mut row| row.pop()),
        };
        self.sink().resume(bookmark.as_deref())?;
        self.is_exact = bookmark.is_none_or(|bookmark| !bookmark.is_empty());
        self.store_bookmark()?;
        self.state().commit_stage()?;
        // The sink may have begun a new file, which no older bookmark fits.
        self.state().make_durable()?;
        self.sink().settle();
        Ok(())
    }

    fn store_bookmark(&mut self) -> Result<()> {
        let bookmark = self.sink().commit()?;
        tapline::crash_point("sink-committed");
        let sql = self.state().sql()?;
        let replace = format!("REPLACE INTO {TABLE} VALUES (?, ?)");
        sql.execute(&replace, &[&sql.source(), &bookmark]).map(drop)
    }

    fn with_streams(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        if holdings.checkpoint.is_some() {
            holdings.tables.extend(streams::held(self.state().sql()?)?);
        }
        Ok(holdings)
    }

    fn refuse_mirror(&self, schema: &Schema) -> Result<()> {
        if !schema.hints.role.is_mirror() {
            return Ok(());
        }
        let message = format!(
            "{} takes events, and no mirror of {}",
            self.name,
            cited(&schema.name)
        );
        Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("pass the request through Request::for_events"))
    }

    fn has_no_rows(&self) -> Error {
        let message = format!("{} is a stream of events, and has no rows", self.name);
        Error::new(ErrorKind::Invalid, message).with_next_step("name a database as the target")
    }
}

/// Methods that concern the state file alone.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.state().$name($($argument),*)
        }
    )*};
}

impl Target for SinkTarget {
    forward! {
        fn flush() -> ();
        fn widen() -> Vec<Widened>;
        fn stage(claim: &Claim, shared: bool) -> String;
        fn fill(set: &Set<'_>) -> ();
        fn end_fill() -> ();
        fn commit_stage() -> ();
        fn publish(claim: &Claim, stage: &str) -> Shape;
        fn drop_stage(stage: &str) -> ();
        fn forms(schema: &Schema) -> Option<Vec<Form>>;
        fn find(set: &Set<'_>, visit: &mut FoundVisitor<'_>) -> ();
        fn sql() -> &mut dyn Sql;
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            takes_events: true,
            ..SqliteTarget::ABILITIES
        }
    }

    fn another(&self, stop: &Stop) -> Box<dyn Target> {
        let (name, file) = (Arc::clone(&self.name), self.file.clone());
        Box::new(Self::without_sink(name, file, stop))
    }

    fn open(&mut self, source: &str, journal: JournalId) -> Result<Holdings> {
        self.state = None;
        let path = self.sink().state_file(source)?;
        let state = SqliteTarget::new(&path, &self.stop)?.shrinking();
        let holdings = self.state.insert(state).open(source, journal)?;
        self.with_streams(holdings)
    }

    fn check(&mut self, claims: &[Claim], all: &[Schema]) -> Result<()> {
        all.iter().try_for_each(|it| self.refuse_mirror(it))?;
        let loaded = claims
            .iter()
            .filter(|it| !it.schema.hints.role.is_derived());
        self.state().check(&Vec::from_iter(loaded.cloned()), all)
    }

    fn take_over(&mut self) -> Result<Holdings> {
        let holdings = self.state().take_over()?;
        self.resume().inspect_err(|_| self.state().rollback())?;
        (self.unfolder, self.has_written, self.is_ahead) = Default::default();
        self.with_streams(holdings)
    }

    fn begin(&mut self) -> Result<()> {
        if self.is_ahead {
            let message = format!("{} was interrupted, and is resumed", self.name);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        self.state().begin()
    }

    fn set_up(&mut self, setup: &Setup) -> Result<()> {
        if let Setup::Replace(claim) = setup
            && self.is_exact
        {
            self.unfolder.unseen.insert(claim.schema.name.clone());
        }
        let rest = streams::set_up(self.state().sql()?, setup)?;
        rest.map_or(Ok(()), |setup| self.state().set_up(&setup))
    }

    fn write(&mut self, set: &Set<'_>) -> Result<()> {
        if !set.table.schema.hints.role.is_derived() {
            self.refuse_mirror(&set.table.schema)?;
            return self.state().write(set);
        }
        self.has_written = true;
        let sink = self.sink.as_deref_mut().expect("it has one writer");
        self.unfolder.pass_on(set, sink)
    }

    fn commit(&mut self, from: Option<Checkpoint>, to: Checkpoint) -> Result<()> {
        if self.has_written {
            self.store_bookmark()?;
        }
        self.state().commit(from, to)?;
        self.has_written = false;
        self.unfolder.unseen.clear();
        Ok(())
    }

    fn make_durable(&mut self) -> Result<()> {
        self.state().make_durable()?;
        if !self.has_written && !self.is_ahead {
            self.sink().settle();
        }
        Ok(())
    }

    fn rollback(&mut self) {
        self.state.iter_mut().for_each(Target::rollback);
        if std::mem::take(&mut self.has_written) {
            self.is_ahead = true;
            self.sink().abandon();
        }
    }

    fn rest(&mut self) {
        self.state.iter_mut().for_each(Target::rest);
    }

    fn snapshot(&mut self) -> Result<Holdings> {
        Err(self.has_no_rows())
    }

    fn hold(&mut self) -> Result<Holdings> {
        Err(self.has_no_rows())
    }

    fn read(&mut self, schema: &Schema, visit: &mut RowVisitor<'_>) -> Result<()> {
        self.state().read(schema, &mut |values| {
            let values = values.iter().zip(&schema.columns);
            visit(&Vec::from_iter(
                values.map(|(&value, column)| typed(value, &column.kind)),
            ))
        })
    }
}
