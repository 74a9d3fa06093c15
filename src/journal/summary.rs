//! What an operator is shown of a journal: its settings, and who holds its space.

use std::sync::atomic::Ordering::SeqCst;

use super::Journal;
use crate::control::{ConsumerSlot, FORMAT, PreparedSlot};
use crate::{JournalId, Result, WhenFull};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: JournalId,
    pub format: u32,
    pub epoch: u64,
    pub bytes: u64,
    pub segments: u64,
    pub size_limit: u64,
    pub when_full: WhenFull,
    pub scannable: bool,
    pub last_token: u64,
    pub consumers: Vec<ConsumerSummary>,
    pub open_transactions: Vec<OpenTransaction>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerSummary {
    pub name: String,
    pub rebuildable: bool,
    pub running: bool,
    pub lost_place: bool,
    pub held_bytes: u64,
}

/// One that is prepared, or so large that it has pieces on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// `None` until it is prepared.
    pub token: Option<u64>,
    pub in_doubt: bool,
    pub held_bytes: u64,
}

impl Journal {
    /// Takes no lock, so that it works while a writer is stuck.
    pub fn summary(&self) -> Result<Summary> {
        let (core, control) = (&self.core, &self.core.control);
        core.check_process()?;
        core.sweep()?;
        let usage = core.recount()?;
        let consumer = |slot: &ConsumerSlot| ConsumerSummary {
            name: slot.name(),
            rebuildable: slot.is_rebuildable(),
            running: core.is_alive(slot.owner.load(SeqCst)),
            lost_place: !slot.has_place(),
            held_bytes: if slot.has_place() {
                usage.bytes_from(slot.segment.get() as u32)
            } else {
                0
            },
        };
        let prepared = |slot: &PreparedSlot| OpenTransaction {
            token: Some(slot.token.get()),
            in_doubt: core.is_in_doubt(slot),
            held_bytes: usage.bytes_from(slot.frame.get().segment()),
        };
        let large = |&held_bytes: &u64| OpenTransaction {
            token: None,
            in_doubt: false,
            held_bytes,
        };
        let drafts = usage.drafts.iter().filter(|bytes| **bytes > 0);
        Ok(Summary {
            id: self.id(),
            format: FORMAT,
            epoch: control.live.epoch.get(),
            bytes: usage.total(),
            segments: u64::from(
                control
                    .tail()
                    .segment()
                    .saturating_sub(control.first_segment()),
            ) + 1,
            size_limit: core.size_limit()?,
            when_full: core.when_full(),
            scannable: core.is_scannable(),
            last_token: control.live.last_token.get(),
            consumers: (control.named_consumers())
                .filter(|slot| !core.has_lapsed(slot))
                .map(consumer)
                .collect(),
            open_transactions: control
                .undecided()
                .map(prepared)
                .chain(drafts.map(large))
                .collect(),
        })
    }
}
