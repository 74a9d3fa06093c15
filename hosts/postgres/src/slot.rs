//! The replication slots of this plugin.

use pgrx::pg_sys::{self, Oid};

use crate::server::{self, Lsn};

/// `ReplicationSlotControlLock`, which is a macro.
const CONTROL_LOCK: usize = 37;

pub struct Slot {
    /// Its place among the server's slots, and so that of its post.
    pub index: usize,
    pub name: String,
    pub database: Oid,
    pub is_active: bool,
    /// The server has invalidated it, mostly to remove WAL that it needs.
    pub is_lost: bool,
    pub keeps_wal_from: Lsn,
    pub confirmed: Lsn,
}

pub fn capacity() -> usize {
    // SAFETY: a setting that is fixed at start.
    unsafe { pg_sys::max_replication_slots as usize }
}

/// Those whose creation is complete.
pub fn all() -> Vec<Slot> {
    // SAFETY: the lock keeps the slots in place. The other fields that change are single words.
    let copies: Vec<_> = unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(CONTROL_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let copy = |index| {
            let first = &raw const (*pg_sys::ReplicationSlotCtl).replication_slots;
            let slot = first.cast::<pg_sys::ReplicationSlot>().add(index);
            let data = (&raw const (*slot).data).read_volatile();
            (*slot).in_use.then_some((index, data, (*slot).active_pid))
        };
        let copies = (0..capacity()).filter_map(copy).collect();
        pg_sys::LWLockRelease(lock);
        copies
    };
    let is_ours = |data: &pg_sys::ReplicationSlotPersistentData| {
        data.persistency == pg_sys::ReplicationSlotPersistency::RS_PERSISTENT
            && pgrx::name_data_to_str(&data.plugin) == crate::LIBRARY
    };
    let ours = copies.into_iter().filter(|(_, data, _)| is_ours(data));
    ours.map(|(index, data, pid)| Slot {
        index,
        name: server::name(&data.name),
        database: data.database,
        is_active: pid != 0,
        #[cfg(feature = "pg15")]
        is_lost: data.restart_lsn == 0,
        #[cfg(not(feature = "pg15"))]
        is_lost: data.invalidated != pg_sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE,
        keeps_wal_from: data.restart_lsn,
        confirmed: data.confirmed_flush,
    })
    .collect()
}

/// The slot that this process has acquired.
pub struct Acquired(());

impl Acquired {
    pub fn new(name: &str) -> Self {
        let name = server::c_string(name);
        // SAFETY: the name is a C string. The server releases the slot when the process exits.
        unsafe {
            pg_sys::CheckLogicalDecodingRequirements();
            #[cfg(not(feature = "pg18"))]
            pg_sys::ReplicationSlotAcquire(name.as_ptr(), true);
            #[cfg(feature = "pg18")]
            pg_sys::ReplicationSlotAcquire(name.as_ptr(), true, true);
        }
        Self(())
    }

    /// Commits that end at or before this are not decoded again.
    pub fn confirmed(&self) -> Lsn {
        // SAFETY: only its owner changes it.
        unsafe { (*pg_sys::MyReplicationSlot).data.confirmed_flush }
    }

    /// Whether a confirmation would let the server drop WAL or dead catalog rows.
    pub fn would_gain(&self) -> bool {
        let slot = &raw const pg_sys::MyReplicationSlot;
        // SAFETY: only its owner changes these.
        unsafe { (**slot).candidate_restart_valid != 0 || (**slot).candidate_xmin_lsn != 0 }
    }

    pub fn confirm(&self, lsn: Lsn) {
        // SAFETY: the slot is this process's.
        unsafe {
            pg_sys::LogicalConfirmReceivedLocation(lsn);
            // The next checkpoint then saves it.
            pg_sys::ReplicationSlotMarkDirty();
        }
    }
}
