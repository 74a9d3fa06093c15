//! How a reader sleeps, at the least cost to writers.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Obstacle, Reader};
use crate::journal::Core;
use crate::sys::futex;
use crate::{Error, Event, Result};

/// Waking a reader costs a writer microseconds. So while commits come faster than this, the
/// reader naps for that long and does not ask to be woken.
const NAP: Duration = Duration::from_micros(200);
/// Neither a writer's death nor the folder's deletion wakes anybody.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// After this long, a durable commit's writer is not relied on for its sync.
const SYNC_PATIENCE: Duration = Duration::from_millis(100);

pub struct Waiting {
    wakeups_seen: u64,
    is_busy: bool,
    /// Where the reader has stood still, and since when.
    stuck: Option<(crate::position::Offset, Instant)>,
    folder_seen: Instant,
    trouble: Option<Error>,
}

impl Waiting {
    pub fn new(core: &Core) -> Self {
        Self {
            wakeups_seen: core.reader_wakeups.load(SeqCst),
            is_busy: false,
            stuck: None,
            folder_seen: Instant::now(),
            trouble: None,
        }
    }
}

impl Reader {
    /// Sleeps until there may be more to read, for a second at most.
    pub fn wait(&mut self, timeout: Duration) {
        let core = &*self.journal.core;
        if core.check_process().is_err() {
            return;
        }
        let (protocol, start) = (&core.control.live.protocol, Instant::now());
        if self.waiting.is_busy && !self.has_news() {
            std::thread::sleep(NAP.min(timeout));
        }
        if self.has_news() {
            self.waiting.is_busy = true;
            return;
        }
        let since = match self.waiting.stuck {
            Some((at, since)) if at == self.cursor.next => since,
            _ => self.waiting.stuck.insert((self.cursor.next, start)).1,
        };
        let nap = protocol.ask_to_be_woken();
        let mut longest = if nap.will_be_woken {
            LONGEST_SLEEP
        } else {
            (start - since).clamp(NAP, LONGEST_SLEEP)
        };
        if let Obstacle::Unsynced(end) = self.obstacle {
            longest = longest.min(SYNC_PATIENCE);
            if start - since >= SYNC_PATIENCE {
                self.waiting.trouble = core.sync_through(end).err();
            }
        }
        if !self.has_news() && core.reader_wakeups.load(SeqCst) == self.waiting.wakeups_seen {
            futex::wait(&protocol.bell, nap.bell, longest.min(timeout));
        }
        self.waiting.wakeups_seen = core.reader_wakeups.load(SeqCst);
        self.waiting.is_busy = self.has_news() && start.elapsed() < NAP;
        if self.waiting.folder_seen.elapsed() >= LONGEST_SLEEP {
            self.waiting.folder_seen = Instant::now();
            self.waiting.trouble = core
                .folder
                .verify()
                .and_then(|()| core.repair_if_owner_is_dead())
                .err();
        }
    }

    fn has_news(&self) -> bool {
        let control = &self.journal.core.control;
        match self.obstacle {
            Obstacle::Tail => control.tail() > self.cursor.next,
            Obstacle::Prepare(at) => self.cursor.segment.outcome(at).is_some(),
            Obstacle::Unsynced(end) => control.lasting.synced.get() >= end,
        }
    }

    pub(super) fn nothing_yet(&mut self) -> Result<Option<Event<'static>>> {
        // Recovery waits for every handle to close, this one included.
        self.journal.core.check_failure()?;
        self.waiting.trouble.take().map_or(Ok(None), Err)
    }
}
