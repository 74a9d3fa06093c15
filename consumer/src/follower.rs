//! Reads a source's changes as typed rows, for a program that keeps its own state.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tapline::{Change, Position, Table};

use crate::decode::Wishes;
use crate::journal::{Journal, Reader, Subscription};
use crate::source::Source;
use crate::stream::{RowChange, RowStream, Stamp};
use crate::{ChangeEvent, Changes, Error, ErrorKind, EventTable, Image, Mapper, Operation};
use crate::{Kind, Request, Result, SourceUrl, Stop};

/// A writer's death wakes nobody, so the journal is looked at again this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// See [`Source::poll`].
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Follows a source's transactions, from a named place in its journal.
///
/// The journal keeps all that has not been acknowledged, also while the program is not running.
/// Its methods block, so it must not be used on a runtime's thread.
pub struct Follower {
    reader: Reader,
    subscription: Subscription,
    journal: Journal,
    url: SourceUrl,
    source: Box<dyn Source>,
    polled_at: Instant,
    is_new: bool,
    /// The end of the last transaction that has been passed on whole.
    position: Position,
    /// Set while the reader may stand within a transaction.
    is_astray: bool,
    tables: Tables,
}

struct Tables {
    mapper: Mapper,
    /// By the name of each source table, its last definition.
    versions: HashMap<String, Version>,
    next_id: usize,
    changes: Changes,
}

struct Version {
    definition: Arc<Table>,
    stream: RowStream,
    tables: Vec<EventTable>,
}

impl Follower {
    /// Goes on after what was acknowledged under this name, or somewhat before that.
    ///
    /// A new name starts at the oldest transaction that the journal has, with no initial state.
    pub fn open(url: &SourceUrl, name: &str) -> Result<Self> {
        let mut source = url.start(None, false, &Stop::default(), drop)?;
        let (journal, name) = (source.journal(), crate::subscription::name(name));
        let place = journal.place_of(&name)?;
        let subscription = crate::subscription::take(&*source, &name, false)?;
        source.fence()?;
        let reader = match place {
            Some(position) => journal.read_after(position)?,
            None => journal.read_from_start()?,
        };
        Ok(Self {
            position: reader.position(),
            reader,
            subscription,
            journal,
            url: url.clone(),
            source,
            polled_at: Instant::now(),
            is_new: place.is_none(),
            is_astray: false,
            tables: Tables {
                mapper: Mapper::new(&Request {
                    // Only a copy takes a queue file for a plain table.
                    kind: Kind::Copy,
                    ..Request::default()
                })?,
                versions: HashMap::new(),
                next_id: 0,
                changes: Changes::default(),
            },
        })
    }

    /// Whether the journal did not know the name. To a program that has run before, that is a gap.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Goes on just after a position that the program has stored together with its own state.
    ///
    /// It fails with [`ErrorKind::Lost`] if the journal does not go on from there.
    pub fn resume_after(&mut self, position: Position) -> Result<()> {
        self.reader = self.journal.read_after(position)?;
        (self.position, self.is_astray) = (position, false);
        Ok(())
    }

    /// Passes on the events of the next transaction, which may have none, and gives its position.
    ///
    /// `None` means that none came within `patience`. After an error, the next call starts the same
    /// transaction again.
    pub fn next_transaction(
        &mut self,
        patience: Duration,
        mut visit: impl FnMut(&ChangeEvent<'_>) -> Result<()>,
    ) -> Result<Option<Position>> {
        if self.is_astray {
            self.resume_after(self.position)?;
        }
        self.is_astray = true;
        let (began, mut stamp) = (Instant::now(), Stamp::at(self.position));
        let end = loop {
            match self.reader.next()? {
                Some(tapline::Event::Begin(transaction)) => stamp.begin(&transaction),
                Some(tapline::Event::Change(change)) => {
                    self.tables.pass_on(&change, &mut stamp, &mut visit)?;
                }
                Some(tapline::Event::End(position)) => break Some(position),
                Some(tapline::Event::Gap(gap)) => {
                    for table in self.source.tables()? {
                        (self.tables).mark_gap(&table, &Stamp::at(gap.position), &mut visit)?;
                    }
                    break Some(gap.position);
                }
                None => {
                    self.look_at_source()?;
                    match patience.checked_sub(began.elapsed()) {
                        Some(left) => self.reader.wait(left.min(LOOK_INTERVAL)),
                        None => break None,
                    }
                }
            }
        };
        (self.position, self.is_astray) = (end.unwrap_or(self.position), false);
        Ok(end)
    }

    /// Lets the journal drop all up to a position. The program must hold that durably.
    pub fn acknowledge(&mut self, position: Position) -> Result<()> {
        self.subscription.acknowledge(position)
    }

    /// Notices what no commit tells of.
    fn look_at_source(&mut self) -> Result<()> {
        if !self.journal.is_in_place()? {
            let error = Error::new(ErrorKind::Lost, "the journal was deleted or replaced");
            return Err(error.with_next_step("open the follower again"));
        }
        if self.polled_at.elapsed() >= POLL_INTERVAL {
            self.polled_at = Instant::now();
            // That begins the capture of a new table, which no writer has done yet.
            if self.source.poll()? {
                self.source = self.url.open()?;
                self.source.fence_unless_locked()?;
            }
        }
        if !self.reader.waits_at_prepare() || self.journal.in_doubt()?.is_empty() {
            return Ok(());
        }
        self.source.fence_unless_locked()
    }
}

type Visitor<'a> = dyn FnMut(&ChangeEvent<'_>) -> Result<()> + 'a;

impl Tables {
    fn pass_on(
        &mut self,
        change: &Change<'_>,
        stamp: &mut Stamp,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        match change.operation {
            tapline::Operation::Define => return Ok(()),
            tapline::Operation::Reload => return self.mark_gap(change.table, stamp, visit),
            _ => stamp.sequence += 1,
        }
        self.changes.clear();
        let (version, changes) = self.adopt(change.table)?;
        for (schema, change) in version.stream.read(change, changes)? {
            let (operation, before, after) = match change {
                RowChange::Insert(row) => (Operation::Insert, None, Some(row)),
                RowChange::Update { before, after, .. } => (Operation::Update, before, Some(after)),
                // Its row may be one that the filter holds back.
                RowChange::UpdateIfThere { .. } | RowChange::DeleteIfThere(_) => {
                    (Operation::Gap, None, None)
                }
                RowChange::Delete(row) => (Operation::Delete, Some(row), None),
                RowChange::DeleteAbove(row) => (Operation::DeleteAbove, Some(row), None),
                RowChange::Truncate => (Operation::Truncate, None, None),
            };
            let (table, changes) = (&version.tables[schema], &*changes);
            let image = |row| Image {
                table,
                changes,
                row,
                first_column: 0,
            };
            visit(&ChangeEvent {
                table,
                operation,
                before: before.map(image),
                after: after.map(image),
                stamp,
            })?;
        }
        Ok(())
    }

    fn mark_gap(&mut self, of: &Arc<Table>, stamp: &Stamp, visit: &mut Visitor<'_>) -> Result<()> {
        self.adopt(of)?.0.tables.iter().try_for_each(|table| {
            visit(&ChangeEvent {
                table,
                operation: Operation::Gap,
                before: None,
                after: None,
                stamp,
            })
        })
    }

    fn adopt(&mut self, definition: &Arc<Table>) -> Result<(&mut Version, &mut Changes)> {
        let known = self.versions.get(&definition.name);
        if known.is_none_or(|known| known.definition != *definition) {
            let wishes = Wishes {
                namespaces: true,
                ..Wishes::default()
            };
            let decoder = self.mapper.whole_decoder(definition, wishes)?;
            let schemas = (self.next_id..).zip(decoder.schemas());
            let tables = Vec::from_iter(schemas.map(|(id, it)| EventTable::new(id, it, 0)));
            self.next_id += tables.len();
            let version = Version {
                definition: Arc::clone(definition),
                stream: RowStream::new(decoder),
                tables,
            };
            self.versions.insert(definition.name.clone(), version);
        }
        let version = self.versions.get_mut(&definition.name);
        Ok((version.expect("inserted above"), &mut self.changes))
    }
}
