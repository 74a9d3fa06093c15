//! The host's side of an order.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::bytes::{self, FAILED, LAST, MORE, NO_ROOM, ORDER_BYTES, REDEFINED, Request};
use super::{Name, Stage, ring};
use crate::error::{During, fail};
use crate::journal::folder::if_found;
use crate::limits::{MAX_NAME, check_image};
use crate::sys::{futex, os};
use crate::{Definition, Error, ErrorKind, Journal, Result, crash_point};

/// A chunk ends with the record that reaches this size.
const CHUNK_BYTES: u64 = 256 << 10;

/// An order that this handle owes an answer. Dropping it answers with a failure.
struct Taken {
    journal: Journal,
    name: Name,
    file: File,
    is_answered: bool,
}

/// One chunk of a table, being gathered for a consumer.
pub struct Scan {
    order: Taken,
    pub(crate) definition: Definition,
    first_isn: u64,
    last_isn: Option<u64>,
    content: Vec<u8>,
    full_at: usize,
    /// Why a record is missing. The chunk must then not pass for a whole one.
    fault: Option<Error>,
}

impl Journal {
    /// Takes the oldest order, sleeping until there is one, for `timeout` at most.
    pub fn take_order(&self, timeout: Duration) -> Result<Option<Scan>> {
        let (core, start) = (&self.core, Instant::now());
        core.check_process()?;
        core.folder.verify()?;
        if !self.takes_orders()? {
            fail!(
                State,
                "consumers do not know that this host scans: open the journal with TAPLINE_SCANS"
            );
        }
        match self.record_owed_reloads() {
            // Only a scan may make room, so they wait for a later call.
            Err(error) if error.kind() == ErrorKind::Full => {}
            recorded => recorded?,
        }
        let rare = &core.control.live.rare;
        rare.order_taker.set(core.handle);
        loop {
            let rung = rare.order_bell.load(SeqCst);
            let mut orders = core.living_orders()?;
            orders.retain(|name| name.stage == Stage::Placed);
            orders.sort_by_key(|name| name.number);
            for name in orders {
                if let Some(scan) = self.take(name)? {
                    return Ok(Some(scan));
                }
            }
            match timeout.checked_sub(start.elapsed()) {
                Some(left) => futex::wait(&rare.order_bell, rung, left),
                None => return Ok(None),
            }
        }
    }

    /// `None` if somebody else was first, or if the order is answered without the host.
    fn take(&self, name: Name) -> Result<Option<Scan>> {
        let (core, path) = (&self.core, name.path(&self.core));
        let taken = Stage::Taken { host: core.handle };
        let opened = if_found(crate::journal::folder::open_file(&path, true));
        let Some(file) = opened.during("open", &path)? else {
            return Ok(None);
        };
        if !name.advance(core, taken)? {
            return Ok(None);
        }
        let mut order = Taken {
            journal: self.clone(),
            name: name.at(taken),
            file,
            is_answered: false,
        };
        let mut bytes = [0; ORDER_BYTES];
        let read = order.file.read_exact_at(&mut bytes, 0);
        let Some(request) = read.ok().and_then(|()| Request::from_bytes(&bytes)) else {
            let reason = "its version of tapline cannot read the order";
            return order.refuse(reason).map(|()| None);
        };
        let current = order.current_definition(request.table)?;
        let Some(definition) = current.filter(|current| current.id == request.definition) else {
            return order.answer(Vec::new(), REDEFINED).map(|()| None);
        };
        Ok(Some(Scan {
            order,
            definition,
            first_isn: request.first_isn,
            last_isn: None,
            content: Vec::new(),
            full_at: CHUNK_BYTES.min(os::max_file_size() / 2).max(1) as usize,
            fault: None,
        }))
    }
}

impl Taken {
    fn current_definition(&self, table: u32) -> Result<Option<Definition>> {
        let core = &self.journal.core;
        match core.uncaptured()?.contains(table) {
            true => Ok(None),
            false => core.current_definition(table),
        }
    }

    fn refuse(&mut self, reason: &str) -> Result<()> {
        self.answer(short(reason), FAILED)
    }

    fn answer(&mut self, content: Vec<u8>, outcome: u8) -> Result<()> {
        let core = &self.journal.core;
        core.check_process()?;
        self.is_answered = true;
        let answer = bytes::seal(content, outcome);
        // Waiting helps with a full disk, and not with a limit on the size of files.
        let fits_size_limit = (ORDER_BYTES + answer.len()) as u64 <= os::max_file_size();
        let written = self.write(&answer);
        if let Err(error) = &written {
            let outcome = if error.kind() == ErrorKind::Full && fits_size_limit {
                NO_ROOM
            } else {
                FAILED
            };
            // Failing that, the consumer takes an order without an answer for a failure.
            let _ = self.write(&bytes::seal(short(&error.to_string()), outcome));
        }
        crash_point("answering");
        self.name.advance(core, Stage::Answered)?;
        ring(&core.control.live.rare.answer_bell);
        written
    }

    fn write(&self, answer: &[u8]) -> Result<()> {
        let start = ORDER_BYTES as u64;
        os::check_file_size(start + answer.len() as u64)
            // A host that died may have left a part of its own answer.
            .and_then(|()| self.file.set_len(start))
            .and_then(|()| self.file.write_all_at(answer, start))
            .during("write to", &self.name.path(&self.journal.core))
    }
}

/// Short enough for the disk block that the order already has.
fn short(reason: &str) -> Vec<u8> {
    reason.bytes().take(MAX_NAME).collect()
}

impl Drop for Taken {
    fn drop(&mut self) {
        if !self.is_answered {
            let _ = self.refuse("it gave the order up");
        }
    }
}

impl Scan {
    /// The table's number.
    pub fn table(&self) -> u32 {
        self.definition.number
    }

    pub fn first_isn(&self) -> u64 {
        self.first_isn
    }

    /// Adds a committed record, and tells whether the chunk has room for another.
    pub fn record(&mut self, isn: u64, image: &[u8]) -> Result<bool> {
        self.admit(isn, image).inspect_err(|e| self.spoil(e))?;
        bytes::push_record(&mut self.content, self.definition.id, isn, image);
        self.last_isn = Some(isn);
        Ok(self.content.len() < self.full_at)
    }

    fn admit(&self, isn: u64, image: &[u8]) -> Result<()> {
        self.check_process()?;
        if let Some(fault) = &self.fault {
            fail!(State, "a record of this chunk has failed: {fault}");
        }
        if self.content.len() >= self.full_at {
            fail!(State, "the chunk is full: end it once wants_more is 0");
        }
        if isn < self.first_isn || self.last_isn.is_some_and(|last| isn <= last) {
            let first = self.first_isn;
            fail!(
                Invalid,
                "ISN {isn} is out of order: a chunk's ISNs ascend, here from {first}"
            );
        }
        check_image(image.len())
    }

    pub(crate) fn spoil(&mut self, error: &Error) {
        self.fault.get_or_insert_with(|| error.clone());
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        self.order.journal.core.check_process()
    }

    /// Hands the chunk over. `is_last` says that the table has no record after these.
    pub fn end(mut self, is_last: bool) -> Result<()> {
        self.check_process()?;
        if let Some(fault) = self.fault {
            self.order.refuse(&fault.to_string())?;
            fail!(State, "a record of this chunk has failed: {fault}");
        }
        if self.order.current_definition(self.table())? != Some(self.definition) {
            return self.order.answer(Vec::new(), REDEFINED);
        }
        self.order
            .answer(self.content, if is_last { LAST } else { MORE })
    }

    /// Tells the consumer why the table cannot be read.
    pub fn fail(mut self, reason: &str) -> Result<()> {
        self.order.refuse(reason)
    }
}
