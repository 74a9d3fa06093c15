//! Readying the next segment: on a busy handle ahead of time and off the host's threads.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use super::Core;
use super::append::Purpose;
use super::folder::Entry;
use super::segment::{MAX_SEGMENT_BYTES, MIN_SEGMENT_BYTES, Segment};
use crate::Result;

use crate::sys::{lock, os};

/// Filling a segment for durable commits holds up their syncs, so it is kept short.
const MAX_SYNCED_SEGMENT_BYTES: u64 = 8 << 20;
/// The most that a handle makes when it has written little itself, as it may be about to close.
const MAX_CASUAL_SEGMENT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Readier {
    /// Locked for as long as a segment is being made.
    readied: Mutex<Option<Arc<Segment>>>,
    chores: Mutex<Chores>,
    has_chores: Condvar,
}

#[derive(Default)]
struct Chores {
    thread: Option<JoinHandle<()>>,
    stopping: bool,
    /// The segment in use, whose successor is wanted.
    in_use: Option<Arc<Segment>>,
    to_unmap: Vec<Arc<Segment>>,
}

impl Core {
    /// `None` if the tail has got there already.
    pub(super) fn ready_segment(
        &self,
        number: u32,
        purpose: Purpose,
    ) -> Result<Option<Arc<Segment>>> {
        let is_busy = lock(&self.readier.chores).thread.is_some();
        let mut readied = lock(&self.readier.readied);
        if self.control.tail().segment() >= number {
            return Ok(None);
        }
        if readied
            .as_ref()
            .is_none_or(|readied| readied.number != number)
        {
            *readied = Some(Arc::new(self.make_segment(number, purpose, is_busy)?));
        }
        Ok(readied.clone())
    }

    fn make_segment(&self, number: u32, purpose: Purpose, is_busy: bool) -> Result<Segment> {
        self.sweep_if_due(number - 1, number)?;
        let for_sync = self.is_for_sync(number);
        // Another handle may have made it, or begun to.
        let existing = self.folder.bytes_of(Entry::Segment(number))?;
        let mut bytes = existing.max(self.segment_bytes(for_sync, is_busy)?);
        let claimed = match purpose {
            Purpose::Transaction => self.claim_space(bytes - existing).map(|()| true),
            Purpose::Settling | Purpose::Recovery => Ok(false),
        };
        // Nothing more can be released until the tail moves on, so it must be able to.
        let must_move_on = number.saturating_sub(self.control.first_segment()) <= 2;
        if !claimed.or_else(|error| if must_move_on { Ok(false) } else { Err(error) })? {
            bytes = existing.max(MIN_SEGMENT_BYTES);
            self.overdraw_space(bytes - existing);
        }
        let segment = Segment::create(self, number, bytes)?;
        if for_sync {
            segment.touch()?;
            self.sync_file(&segment.file, &segment.path)?;
        } else if is_busy {
            segment.prefault();
        }
        Ok(segment)
    }

    fn is_for_sync(&self, number: u32) -> bool {
        let last_durable = self.control.live.group.last_durable.get().segment();
        last_durable != 0 && last_durable + 2 >= number
    }

    fn segment_bytes(&self, for_sync: bool, is_busy: bool) -> Result<u64> {
        let ceilings = [
            self.control.live.rare.next_segment_bytes.get(),
            if for_sync {
                MAX_SYNCED_SEGMENT_BYTES
            } else {
                MAX_SEGMENT_BYTES
            },
            if is_busy {
                MAX_SEGMENT_BYTES
            } else {
                MAX_CASUAL_SEGMENT_BYTES
            },
            self.size_limit()? / 8,
            self.disk()?.free_bytes / 4,
            os::max_file_size(),
        ];
        let bytes = ceilings
            .into_iter()
            .fold(u64::MAX, u64::min)
            .max(MIN_SEGMENT_BYTES);
        Ok(1 << bytes.ilog2())
    }

    /// Never waits, since its callers hold the append lock.
    pub(super) fn take_readied(&self, number: u32) -> Option<Arc<Segment>> {
        let mut readied = self.readier.readied.try_lock().ok()?;
        let taken = readied.take_if(|readied| readied.number <= number);
        taken.filter(|readied| readied.number == number)
    }

    #[cold]
    pub(super) fn ready_ahead(&self, in_use: &Arc<Segment>) {
        let mut chores = lock(&self.readier.chores);
        chores.in_use = Some(Arc::clone(in_use));
        if chores.thread.is_none() {
            let core = self.this.upgrade().expect("it is in use");
            let thread = thread::Builder::new().name("tapline".into());
            // Without a thread, writers ready segments themselves.
            chores.thread =
                os::with_signals_blocked(|| thread.spawn(move || core.do_chores())).ok();
        }
        self.readier.has_chores.notify_one();
    }

    /// The thread unmaps it when it is next asked for a segment, which is soon.
    pub(super) fn retire(&self, segment: Arc<Segment>) {
        let mut chores = lock(&self.readier.chores);
        if chores
            .thread
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
        {
            chores.to_unmap.push(segment);
        }
    }

    fn do_chores(&self) {
        loop {
            let idle = |chores: &mut Chores| chores.in_use.is_none() && !chores.stopping;
            let chores = self
                .readier
                .has_chores
                .wait_while(lock(&self.readier.chores), idle);
            let mut chores = chores.unwrap_or_else(PoisonError::into_inner);
            let Some(in_use) = chores.in_use.take().filter(|_| !chores.stopping) else {
                return;
            };
            let to_unmap = std::mem::take(&mut chores.to_unmap);
            drop(chores);
            // Such as the one that was in use when this handle was opened.
            if !self.is_for_sync(in_use.number) {
                in_use.prefault();
            }
            let number = in_use.number + 1;
            drop(in_use);
            // A writer that needs the segment tries again, and reports what it finds.
            let done = self.ready_segment(number, Purpose::Transaction);
            drop(to_unmap);
            if let Err(error) = done.and_then(|_| self.sync_old_segments()) {
                log::debug!("{error}");
            }
        }
    }

    pub(super) fn stop_readying(&self) {
        let mut chores = lock(&self.readier.chores);
        chores.stopping = true;
        let thread = chores.thread.take();
        drop(chores);
        if let Some(thread) = thread {
            self.readier.has_chores.notify_one();
            // A panic there cost only speed.
            let _ = thread.join();
        }
    }
}
