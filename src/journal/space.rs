//! The journal's size: counting it, releasing what nobody needs, and what happens at the limit.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::folder::Entry;
use super::lock::Appender;
use super::{Core, Journal};
use crate::control::{ConsumerSlot, Control};
use crate::error::{During, fail};
use crate::limits::MIN_SIZE_LIMIT;
use crate::sys::os;
use crate::{ErrorKind, Result, Throttle, WhenFull};

/// The default limit is the disk's size divided by this.
const DISK_SHARE: u64 = 10;
const SWEEPS_PER_BACKLOG: u32 = 128;
const RETRY_EVERY: Duration = Duration::from_millis(10);
/// A policy's stored code is its place here.
const POLICIES: [WhenFull; 3] = [WhenFull::Auto, WhenFull::Reload, WhenFull::Refuse];

/// The bytes in the folder.
#[derive(Default)]
pub struct Usage {
    /// Each segment's, with the pieces that are released with it.
    pub segments: BTreeMap<u32, u64>,
    /// Those of each large transaction that is still open.
    pub drafts: Vec<u64>,
}

impl Usage {
    pub fn total(&self) -> u64 {
        size_of::<Control>() as u64 + self.bytes_from(0) + self.drafts.iter().sum::<u64>()
    }

    pub fn bytes_from(&self, number: u32) -> u64 {
        self.segments.range(number..).map(|(_, bytes)| bytes).sum()
    }
}

impl Journal {
    /// Changes the settings that are given, for every handle and for good.
    pub fn configure(&self, size_limit: Option<u64>, when_full: Option<WhenFull>) -> Result<()> {
        self.core.check_process()?;
        let lasting = &self.core.control.lasting;
        if let Some(bytes) = size_limit {
            if bytes < MIN_SIZE_LIMIT {
                fail!(
                    Invalid,
                    "a journal's size limit is at least {} MiB",
                    MIN_SIZE_LIMIT >> 20
                );
            }
            lasting.size_limit.set(bytes);
            self.core.control.live.rare.is_full.set(0);
        }
        if let Some(code) = POLICIES
            .iter()
            .position(|policy| Some(*policy) == when_full)
        {
            lasting.when_full.set(code as u64);
        }
        self.core.sync_control()
    }

    /// Whether the size limit has refused space, and none has been granted or freed since.
    pub fn is_full(&self) -> bool {
        self.core.control.live.rare.is_full.get() != 0
    }
}

impl Core {
    pub(super) fn disk(&self) -> Result<os::Disk> {
        os::disk(&self.control_file).during("measure the disk of", &self.folder.path)
    }

    pub(super) fn size_limit(&self) -> Result<u64> {
        match self.control.lasting.size_limit.get() {
            0 => Ok((self.disk()?.total_bytes / DISK_SHARE).max(MIN_SIZE_LIMIT)),
            bytes => Ok(bytes),
        }
    }

    pub(super) fn when_full(&self) -> WhenFull {
        let code = self.control.lasting.when_full.get() as usize;
        POLICIES.get(code).copied().unwrap_or_default()
    }

    /// Repeats `attempt` while the journal is full, up to the timeout.
    pub(super) fn wait_for_space<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::Full && start.elapsed() < self.timeout => {
                    std::thread::sleep(RETRY_EVERY);
                }
                result => return result,
            }
        }
    }

    /// Counts `bytes` as used, if need be at the cost of consumers that can reload.
    pub(super) fn claim_space(&self, bytes: u64) -> Result<()> {
        if let Some(Throttle::SizeLimit(leased)) = self.throttled() {
            self.keep_within(leased)?;
        }
        let (used, limit) = (&self.control.live.rare.used_bytes, self.size_limit()?);
        let claim = |limit: u64| {
            let grown =
                |used: u64| Some(used + bytes).filter(|grown| bytes == 0 || *grown <= limit);
            used.fetch_update(SeqCst, SeqCst, grown).is_ok()
        };
        // On a crowded disk they give way earlier, and leave the source half of the room.
        let room = self.disk()?.free_bytes.saturating_add(used.load(SeqCst));
        let share = limit.min((room / 2).max(MIN_SIZE_LIMIT));
        let is_full = &self.control.live.rare.is_full;
        if claim(share) {
            is_full.set(0);
            return Ok(());
        }
        self.sweep()?;
        let usage = self.recount()?;
        let wanted = usage.total() + bytes;
        if wanted > share {
            let floor = self.lock()?.oldest_segment_to_keep();
            let (mut left, mut keep_from) = (wanted, None);
            // More than is lacking, so that this is not needed again at once.
            for (number, bytes) in usage.segments.range(..floor) {
                if left > share - share / 8 {
                    (left, keep_from) = (left - bytes, Some(number + 1));
                }
            }
            if let Some(number) = keep_from.filter(|_| left <= limit) {
                self.release_before(number, true)?;
            }
        }
        let is_refused = !claim(limit);
        is_full.set(is_refused.into());
        if is_refused {
            let (journal, mib) = (self.folder.path.display(), limit >> 20);
            fail!(
                Full,
                "the journal {journal} has reached its size limit of {mib} MiB: `tapline journal check` shows who holds the space"
            );
        }
        Ok(())
    }

    /// Treats a [`Throttle::SizeLimit`] as the size limit. Only complete transactions count, so that
    /// none is refused for its own size.
    #[cold]
    fn keep_within(&self, limit: u64) -> Result<()> {
        let rare = &self.control.live.rare;
        if rare.used_bytes.load(SeqCst) <= limit {
            return Ok(());
        }
        let (usage, tail) = (self.recount()?, self.control.tail().segment());
        let held_from = |number: u32| usage.bytes_from(number) - usage.bytes_from(number.max(tail));
        let first = self.control.first_segment();
        if held_from(first) <= limit {
            return Ok(());
        }
        let floor = self.lock()?.oldest_segment_to_keep();
        // One segment may exceed a small limit, and says nothing of how far behind anybody is.
        if held_from(floor) > limit && floor + 1 < tail {
            rare.is_full.set(1);
            fail!(
                Full,
                "the journal {} holds more than the storage monitor's throttle_level allows: `tapline status` shows for whom",
                self.folder.path.display()
            );
        }
        let (mut keep_from, mut left) = (first, held_from(first));
        while keep_from < floor.min(tail - 1) && left > limit - limit / 8 {
            left -= usage.segments.get(&keep_from).unwrap_or(&0);
            keep_from += 1;
        }
        self.release_before(keep_from, true)
    }

    pub(super) fn overdraw_space(&self, bytes: u64) {
        self.control.live.rare.used_bytes.fetch_add(bytes, SeqCst);
    }

    pub(super) fn return_space(&self, bytes: u64) {
        self.control.live.rare.is_full.set(0);
        let used = &self.control.live.rare.used_bytes;
        let _ = used.fetch_update(SeqCst, SeqCst, |used| Some(used.saturating_sub(bytes)));
    }

    pub(super) fn recount(&self) -> Result<Usage> {
        let mut usage = Usage::default();
        for entry in self.folder.entries()? {
            let bytes = self.folder.bytes_of(entry)?;
            match entry.segment() {
                Some(number) => *usage.segments.entry(number).or_default() += bytes,
                None => usage.drafts.push(bytes),
            }
        }
        self.control
            .live
            .rare
            .used_bytes
            .store(usage.total(), SeqCst);
        Ok(usage)
    }

    /// Releases the segments before `number`, as far as nobody needs them. With `evict`,
    /// consumers that may lose their place do not count.
    pub(super) fn release_before(&self, number: u32, evict: bool) -> Result<()> {
        let mut appender = self.lock()?;
        appender.free_lapsed_consumers();
        let mut floor = number.min(appender.oldest_undecided_segment().unwrap_or(number));
        floor = floor.min(self.segment_with_last_token().unwrap_or(number));
        for consumer in self.control.placed_consumers() {
            if !(evict && self.may_evict(consumer)) {
                floor = floor.min(consumer.segment.get() as u32);
            }
        }
        let first = self.control.first_segment();
        appender.keep_from(floor);
        drop(appender);
        match evict {
            true => self.sweep(),
            false => self.sweep_if_due(first, floor),
        }
    }

    /// Sweeps, as one end of the journal moves between these segments. A sweep lists the whole
    /// folder, so the longer the backlog is, the more segments go by between two.
    pub(super) fn sweep_if_due(&self, from: u32, to: u32) -> Result<()> {
        let kept = (self.control.tail().segment()).saturating_sub(self.control.first_segment());
        let stride = (kept / SWEEPS_PER_BACKLOG + 1).next_power_of_two();
        match stride == 1 || from / stride < to / stride {
            true => self.sweep(),
            false => Ok(()),
        }
    }

    /// The earlier segment that recovery needs for the last token, if that was decided only after
    /// the present one was opened.
    pub(super) fn segment_with_last_token(&self) -> Option<u32> {
        let number = self.control.tail().segment();
        let at = self.control.live.last_token_at.get();
        let is_news = || {
            self.opening_of(number)
                .is_ok_and(|(_, opening)| opening.last_token_at < at)
        };
        ((1..number).contains(&at.segment()) && is_news()).then_some(at.segment())
    }

    fn may_evict(&self, consumer: &ConsumerSlot) -> bool {
        consumer.is_brief() || self.may_drop(consumer.is_rebuildable())
    }

    fn may_drop(&self, can_be_rebuilt: bool) -> bool {
        match self.when_full() {
            WhenFull::Auto => can_be_rebuilt,
            WhenFull::Reload => true,
            WhenFull::Refuse => false,
        }
    }

    /// Deletes released segments, and what dead handles were writing.
    pub(super) fn sweep(&self) -> Result<()> {
        let first = self.control.first_segment();
        let mut junk = self.folder.entries()?;
        junk.retain(|entry| match *entry {
            Entry::Draft { handle, .. } => !self.is_alive(handle),
            _ => entry.segment() < Some(first),
        });
        if junk.iter().any(|entry| entry.segment().is_some()) {
            // Else a power cut could leave a control file that misses them.
            self.sync_control()?;
        }
        for entry in junk {
            self.return_space(self.folder.remove(entry)?);
        }
        // Whatever is wrong with an order must not fail a commit.
        self.sweep_orders()
            .unwrap_or_else(|error| log::warn!("{error}"));
        Ok(())
    }
}

impl Appender<'_> {
    /// What must stay even at the size limit.
    fn oldest_segment_to_keep(&self) -> u32 {
        let (core, control) = (self.core, &self.core.control);
        let first = control.first_segment();
        // A whole journal is all that the first consumer of a host without a scan will ever get.
        let is_replaceable = core.is_scannable() || first > 1;
        if control.placed_consumers().all(ConsumerSlot::is_brief) && !core.may_drop(is_replaceable)
        {
            return first;
        }
        let staying = control
            .placed_consumers()
            .filter(|consumer| !core.may_evict(consumer));
        let needed = staying.map(|consumer| consumer.segment.get() as u32);
        needed
            .chain(self.oldest_undecided_segment())
            .fold(control.tail().segment(), u32::min)
    }

    /// Consumers that needed an earlier segment lose their place.
    pub(super) fn keep_from(&mut self, number: u32) {
        let control = &self.core.control;
        if number > control.first_segment() {
            control.set_first_segment(number);
            for consumer in control.placed_consumers() {
                consumer.lose_place_before(number);
            }
        }
    }
}
