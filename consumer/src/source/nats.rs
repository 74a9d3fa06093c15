//! A source on the relay's machine.

use std::collections::HashMap;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use tapline::{Position, Table};
use tokio::task::JoinHandle;

use super::{Chunk, Condition, Host, RowSink, Scan, Source, postgres};
use crate::connect::postgres::PostgresUrl;
use crate::nats::broker::RUNTIME;
use crate::nats::call::{
    Answer, Call, Definition, Fault, Opened, Opening, SourceCall, Text, from_json,
};
use crate::nats::record::Record;
use crate::nats::remote::RemoteJournal;
use crate::nats::remote::inlet::Inlet;
use crate::nats::remote::link::Link;
use crate::nats::{NatsUrl, closed, garbled, machine};
use crate::sequence::Numbering;
use crate::{Journal, Result, Stop};

pub(crate) fn open(url: &NatsUrl, stop: &Stop) -> Result<Box<dyn Source>> {
    Ok(Box::new(RemoteSource::open(url, Opening::Open, stop)?))
}

pub(crate) fn inspect(url: &NatsUrl, stop: &Stop) -> Result<Box<dyn Source>> {
    Ok(Box::new(RemoteSource::open(url, Opening::Inspect, stop)?))
}

/// See [`SourceUrl::start`](crate::SourceUrl::start).
pub(crate) fn start(
    url: &NatsUrl,
    target: Option<&PostgresUrl>,
    replace: bool,
    stop: &Stop,
    started: impl FnOnce(Option<String>),
) -> Result<Box<dyn Source>> {
    target.map_or(Ok(()), |target| refuse_same(url, target, stop))?;
    let mut source = RemoteSource::open(url, Opening::Start { replace }, stop)?;
    started(source.opened.new_slot.take());
    Ok(Box::new(source))
}

pub(crate) fn preview(url: &NatsUrl, stop: &Stop) -> Result<Option<Vec<Arc<Table>>>> {
    let tables: Option<Vec<Definition>> =
        Link::open(url, stop)?.call(Call::Source(SourceCall::Preview))?;
    Ok(tables.map(|all| all.into_iter().map(|table| table.0).collect()))
}

/// Refuses a target that is the relay's source.
pub(crate) fn refuse_same(url: &NatsUrl, target: &PostgresUrl, stop: &Stop) -> Result<()> {
    let link = Link::open(url, stop)?;
    let is_locked = |key| link.call(Call::Source(SourceCall::IsLocked(key)));
    postgres::refuse_as_target(url, target, stop, is_locked)
}

struct RemoteSource {
    name: String,
    link: Link,
    journal: RemoteJournal,
    opened: Opened,
    polling: Option<JoinHandle<Result<Answer>>>,
}

impl RemoteSource {
    fn open(url: &NatsUrl, opening: Opening, stop: &Stop) -> Result<Self> {
        let link = Link::open(url, stop)?;
        let opened: Opened = link.call(Call::Source(SourceCall::Open(opening)))?;
        Ok(Self {
            name: url.to_string(),
            journal: RemoteJournal::new(link.clone(), opened.journal.0)?,
            link,
            opened,
            polling: None,
        })
    }

    fn call<T: DeserializeOwned>(&self, call: SourceCall) -> Result<T> {
        self.link.call(Call::Source(call))
    }
}

// A method that is left to its default would silently answer for the relay.
#[deny(clippy::missing_trait_methods)]
impl Source for RemoteSource {
    fn name(&self) -> &str {
        &self.name
    }

    fn files(&self) -> Vec<PathBuf> {
        match self.opened.machine == machine() {
            true => self.opened.files.clone(),
            false => Vec::new(),
        }
    }

    fn journal(&self) -> Journal {
        self.journal.clone().into()
    }

    fn tables(&mut self) -> Result<Vec<Arc<Table>>> {
        let tables: Vec<Definition> = self.call(SourceCall::Tables)?;
        Ok(tables.into_iter().map(|table| table.0).collect())
    }

    fn uncovered(&mut self) -> Result<Vec<(String, String)>> {
        self.call(SourceCall::Uncovered)
    }

    fn partitions(&mut self) -> Result<Vec<(String, String)>> {
        self.call(SourceCall::Partitions)
    }

    fn withheld(&mut self) -> Result<Vec<(String, Vec<String>)>> {
        self.call(SourceCall::Withheld)
    }

    fn unarmed(&mut self) -> Result<Vec<String>> {
        self.call(SourceCall::Unarmed)
    }

    fn fence(&mut self) -> Result<()> {
        self.call(SourceCall::Fence)
    }

    fn goal(&mut self) -> Result<Option<Position>> {
        Ok(self
            .call::<Option<_>>(SourceCall::Goal)?
            .map(|Text(goal)| goal))
    }

    /// Gives the answer to the last call and makes the next, so that it waits for no round trip.
    fn poll(&mut self) -> Result<bool> {
        let mut has_changed = false;
        if let Some(polling) = &mut self.polling {
            let Some(answer) = polling.now_or_never() else {
                return Ok(false);
            };
            self.polling = None;
            (has_changed, self.opened.condition) = answer.map_err(|_| closed())??.outcome()?;
        }
        let line = Arc::clone(&self.link);
        let polling = async move { line.ask(&Call::Source(SourceCall::Poll)).await };
        self.polling = Some(RUNTIME.spawn(polling));
        Ok(has_changed)
    }

    fn replays_log(&self) -> bool {
        self.opened.replays_log
    }

    fn sequences(&mut self) -> Result<Vec<Numbering>> {
        self.call(SourceCall::Sequences)
    }

    fn sequence_states(&mut self, numbers: &[u32]) -> Result<HashMap<u32, (i64, bool)>> {
        self.call(SourceCall::SequenceStates(numbers.to_vec()))
    }

    fn condition(&self) -> Condition {
        self.opened.condition.clone()
    }

    fn captured(&mut self) -> Result<Vec<(Arc<Table>, bool)>> {
        let all: Vec<(Definition, bool)> = self.call(SourceCall::Captured)?;
        Ok(all
            .into_iter()
            .map(|(table, is_on)| (table.0, is_on))
            .collect())
    }

    fn set_capture(&mut self, tables: &[Arc<Table>], on: bool) -> Result<()> {
        let numbers = tables.iter().map(|table| table.number).collect();
        self.call(SourceCall::SetCapture(numbers, on))
    }

    fn host(&mut self) -> Result<Host> {
        self.call(SourceCall::Host)
    }

    fn throttle(&mut self, size_limit: Option<u64>, lease: Duration) -> Result<()> {
        self.call(SourceCall::Throttle(size_limit, lease))
    }

    fn offers_scan(&self) -> bool {
        self.opened.offers_scan
    }

    fn scan(&mut self, table: &str) -> Result<Option<Box<dyn Scan + '_>>> {
        // A poll that came between this call and the one for the rows would end the scan.
        if let Some(polling) = self.polling.take() {
            self.link.stop.wait_for(polling);
        }
        let begun: Option<_> = self.call(SourceCall::Scan(table.to_owned()))?;
        Ok(begun.map(|(Definition(table), estimated_rows)| {
            Box::new(RemoteScan {
                link: &self.link,
                table,
                estimated_rows,
                inlet: None,
            }) as _
        }))
    }
}

struct RemoteScan<'a> {
    link: &'a Link,
    table: Arc<Table>,
    estimated_rows: Option<u64>,
    inlet: Option<Inlet>,
}

impl RemoteScan<'_> {
    fn read(&mut self, to_decode: bool, row: &mut RowSink<'_>) -> Result<Chunk> {
        let inlet = match &mut self.inlet {
            Some(inlet) => inlet,
            none => {
                let attached = self.link.call(Call::Source(SourceCall::Rows(to_decode)))?;
                none.insert(Inlet::open(self.link, &attached)?)
            }
        };
        if inlet.peek().is_none() {
            inlet.wait(Duration::MAX, pending::<()>())?;
        }
        while let Some(record) = inlet.take() {
            match Record::read(inlet.bytes(record))? {
                Record::Row(isn, image) => row(isn, image)?,
                Record::Scanned(chunk) => return Ok(chunk),
                Record::Failure(json) => return Err(from_json::<Fault>(json)?.into()),
                _ => return Err(garbled()),
            }
        }
        Ok(Chunk::More)
    }
}

impl Scan for RemoteScan<'_> {
    fn table(&self) -> &Arc<Table> {
        &self.table
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.estimated_rows
    }

    fn next_chunk(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        self.read(false, row)
    }

    fn next_chunk_to_decode(&mut self, row: &mut RowSink<'_>) -> Result<Chunk> {
        self.read(true, row)
    }
}
