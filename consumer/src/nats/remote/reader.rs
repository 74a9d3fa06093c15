//! Reads a remote journal from a feed, as [`tapline::Reader`] reads one on this machine.

use std::future::pending;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tapline::{Change, Event, Position, Table};
use tokio::sync::watch;

use super::RemoteJournal;
use super::inlet::Inlet;
use crate::nats::call::{Attached, Fault, JournalCall, Text, from_json};
use crate::nats::garbled;
use crate::nats::record::Record;
use crate::threads::lock;
use crate::{Error, Result};

pub(crate) struct RemoteReader {
    journal: RemoteJournal,
    /// Many readers are only made to see whether they can be, or have nothing to read.
    inlet: Option<Inlet>,
    definitions: Vec<Arc<Table>>,
    position: Position,
    /// What the journal is known to hold. Short of that, there is never nothing to read.
    settled: Position,
    /// Not within one that the feed has before this reader's position.
    is_in_transaction: bool,
    waits_at_prepare: bool,
    woken: watch::Receiver<()>,
    trouble: Option<Error>,
}

impl RemoteReader {
    pub fn new(journal: &RemoteJournal, after: Option<Position>) -> Result<Self> {
        let [Text(position), Text(settled)] = journal.call(JournalCall::Find(after.map(Text)))?;
        Ok(Self {
            journal: journal.clone(),
            inlet: None,
            definitions: Vec::new(),
            position,
            settled,
            is_in_transaction: false,
            waits_at_prepare: false,
            woken: journal.0.wakes.subscribe(),
            trouble: None,
        })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn count_on(&mut self, settled: Position) {
        self.settled = self.settled.max(settled);
    }

    pub fn waits_at_prepare(&self) -> bool {
        self.waits_at_prepare
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        let record = loop {
            match self.inlet.as_mut().and_then(Inlet::take) {
                Some(record) if self.is_event(record.clone())? => break record,
                None if !self.fetch()? => return Ok(None),
                _ => {}
            }
        };
        let inlet = self.inlet.as_ref().expect("it has given a record");
        Ok(Some(match Record::read(inlet.bytes(record))? {
            Record::Change {
                definition,
                operation,
                isn,
                before,
                after,
            } => Event::Change(Change {
                table: (self.definitions.get(definition as usize)).ok_or_else(garbled)?,
                operation,
                isn,
                before,
                after,
            }),
            Record::Begin(transaction) => Event::Begin(transaction),
            Record::End(position) => Event::End(position),
            Record::Gap(gap) => Event::Gap(gap),
            _ => return Err(garbled()),
        }))
    }

    /// Takes note of a record, and tells whether it is for the caller.
    #[inline]
    fn is_event(&mut self, record: Range<usize>) -> Result<bool> {
        let record = self
            .inlet
            .as_ref()
            .expect("it has given a record")
            .bytes(record);
        if Record::is_change(record) {
            return Ok(self.is_in_transaction);
        }
        let passed = match Record::read(record)? {
            Record::Begin(transaction) => {
                self.is_in_transaction = transaction.position > self.position;
                self.waits_at_prepare = false;
                return Ok(self.is_in_transaction);
            }
            Record::End(position) => {
                self.is_in_transaction = false;
                position
            }
            Record::Gap(gap) => gap.position,
            Record::Idle(position, waits) => {
                self.waits_at_prepare = waits && position >= self.position;
                self.position = self.position.max(position);
                return Ok(false);
            }
            Record::Definition(place, bytes) => {
                if place as usize == self.definitions.len() {
                    let table = Table::from_bytes(bytes).ok_or_else(garbled)?;
                    self.definitions.push(Arc::new(table));
                }
                return Ok(false);
            }
            Record::Failure(json) => return Err(from_json::<Fault>(json)?.into()),
            _ => return Err(garbled()),
        };
        let is_new = passed > self.position;
        self.position = self.position.max(passed);
        Ok(is_new)
    }

    /// Gets more of the feed, and tells whether it is worth looking again.
    fn fetch(&mut self) -> Result<bool> {
        self.trouble.take().map_or(Ok(()), Err)?;
        if self.is_in_transaction || self.position < self.settled {
            self.attach()?.wait(Duration::MAX, pending::<()>())?;
            return Ok(true);
        }
        self.inlet.as_mut().map_or(Ok(false), Inlet::receive)
    }

    pub fn wait(&mut self, timeout: Duration) {
        self.inlet
            .take_if(|inlet| !self.is_in_transaction && inlet.is_spare());
        let mut woken = self.woken.clone();
        let waited = self.attach().and_then(|inlet| match inlet.peek() {
            Some(_) => Ok(()),
            None => inlet.wait(timeout, woken.changed()),
        });
        (self.woken, self.trouble) = (woken, waited.err());
    }

    fn attach(&mut self) -> Result<&mut Inlet> {
        if let Some(inlet) = self.inlet.take() {
            return Ok(self.inlet.insert(inlet));
        }
        let (feed, mut definitions) = lock(&self.journal.0.definitions).clone();
        let (after, known) = (Text(self.position), (feed, definitions.len()));
        let attached: Attached = self.journal.call(JournalCall::Attach { after, known })?;
        let inlet = Inlet::open(&self.journal.0.link, &attached)?;
        if attached.feed != feed {
            definitions.clear();
        }
        definitions.extend(attached.definitions.into_iter().map(|it| it.0));
        *lock(&self.journal.0.definitions) = (attached.feed, definitions.clone());
        self.definitions = definitions;
        Ok(self.inlet.insert(inlet))
    }
}
