//! Group commit: one writer syncs for all who wait, in any process.
//!
//! The writers that a sync releases are soon back. If the first of them began the next sync, they
//! would split into two halves that take turns, each paying for a whole sync. So the last of them
//! begins it, and the first only watches the clock in case the others stay away.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Core;
use crate::position::Offset;
use crate::sys::futex;
use crate::{Result, crash_point};

/// The round word is a count above these two bits.
const LED: u32 = 1;
const AWAITED: u32 = 2;
const ROUND: u32 = 4;

/// Leading is a courtesy and not a lock. After this long in one round a writer syncs for itself,
/// so one that is dead or stopped holds nobody up.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long the company is waited for: so much for each of them, up to a limit.
const GRACE_EACH: Duration = Duration::from_micros(20);
const LONGEST_GRACE: Duration = Duration::from_millis(1);

impl Core {
    /// Returns once everything before `end` is on disk.
    pub fn sync_through(&self, end: Offset) -> Result<()> {
        crash_point("before-sync");
        let group = &self.control.live.group;
        // The round word that this writer waits at, and until when.
        let mut waiting: Option<(u32, Instant)> = None;
        loop {
            let seen = group.round.load(SeqCst);
            if self.control.lasting.synced.get() >= end {
                return Ok(());
            }
            self.check_failure()?;
            let (is_led, company) = (seen & LED != 0, group.company.get());
            let all_are_here = group.appended.get() >= group.covered.get() + company;
            let deadline = waiting
                .filter(|(round, _)| *round == seen)
                .map(|(_, deadline)| deadline);
            if !is_led && all_are_here
                || deadline.is_some_and(|deadline| Instant::now() >= deadline)
            {
                let mine = seen.wrapping_add(ROUND) | LED;
                if group
                    .round
                    .compare_exchange(seen, mine, SeqCst, SeqCst)
                    .is_ok()
                {
                    return self.lead(mine);
                }
                continue;
            }
            let awaited = seen | AWAITED;
            if seen == awaited
                || group
                    .round
                    .compare_exchange(seen, awaited, SeqCst, SeqCst)
                    .is_ok()
            {
                let is_first = seen & (LED | AWAITED) == 0;
                let patience = if is_first {
                    LONGEST_GRACE.min(GRACE_EACH * company as u32)
                } else {
                    PATIENCE
                };
                let now = Instant::now();
                let deadline = deadline.unwrap_or(now + patience);
                waiting = Some((awaited, deadline));
                futex::wait(
                    &group.round,
                    awaited,
                    deadline.saturating_duration_since(now),
                );
            }
        }
    }

    fn lead(&self, round: u32) -> Result<()> {
        let group = &self.control.live.group;
        let covered = group.covered.get();
        group.covered.set(group.appended.get());
        let synced = self.flush(self.control.tail(), false);
        group
            .company
            .set(group.appended.get().saturating_sub(covered));
        if group.round.swap(round & !(LED | AWAITED), SeqCst) & AWAITED != 0 {
            futex::wake_all(&group.round);
        }
        synced
    }
}
