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
const LONGEST_LULL: Duration = Duration::from_millis(1);

impl Core {
    /// Returns once everything before `end` is on disk.
    pub fn sync_through(&self, end: Offset) -> Result<()> {
        crash_point("before-sync");
        let group = &self.control.live.group;
        // The round that this writer waits in, and since when.
        let mut waiting: Option<(u32, Instant)> = None;
        // If it watches the clock: how many had arrived when it last looked.
        let mut arrivals_seen = None;
        loop {
            let seen = group.round.load(SeqCst);
            if self.control.lasting.synced.get() >= end {
                return Ok(());
            }
            self.check_failure()?;
            let (awaited, is_led, arrivals) =
                (seen | AWAITED, seen & LED != 0, group.appended.get());
            let since = waiting
                .filter(|(round, _)| *round == awaited)
                .map(|(_, since)| since);
            let all_are_here = arrivals >= group.covered.get() + group.company.get()
                || arrivals_seen == Some(arrivals);
            if !is_led && all_are_here || since.is_some_and(|since| since.elapsed() >= PATIENCE) {
                let mine = seen.wrapping_add(ROUND) | LED;
                if group
                    .round
                    .compare_exchange(seen, mine, SeqCst, SeqCst)
                    .is_ok()
                {
                    return self.lead(mine);
                }
            } else if seen == awaited
                || group
                    .round
                    .compare_exchange(seen, awaited, SeqCst, SeqCst)
                    .is_ok()
            {
                let watches = !is_led && (seen != awaited || arrivals_seen.is_some());
                arrivals_seen = watches.then_some(arrivals);
                waiting = Some((awaited, since.unwrap_or_else(Instant::now)));
                let lull = Duration::from_nanos(group.sync_nanos.get()).min(LONGEST_LULL);
                futex::wait(&group.round, awaited, if watches { lull } else { PATIENCE });
            }
        }
    }

    fn lead(&self, round: u32) -> Result<()> {
        let group = &self.control.live.group;
        let (covered, start) = (group.covered.get(), Instant::now());
        group.covered.set(group.appended.get());
        let synced = self.flush(self.control.tail(), false);
        group.sync_nanos.set(start.elapsed().as_nanos() as u64);
        group
            .company
            .set(group.appended.get().saturating_sub(covered));
        if group.round.swap(round & !(LED | AWAITED), SeqCst) & AWAITED != 0 {
            futex::wake_all(&group.round);
        }
        synced
    }
}
