//! The journal: a folder of segments and a control file, shared by any number of handles.

pub(crate) mod append;
pub(crate) mod capture;
pub(crate) mod catalog;
pub(crate) mod change;
pub(crate) mod consumers;
pub(crate) mod cursor;
pub(crate) mod doubt;
pub(crate) mod folder;
pub(crate) mod frame;
mod group;
mod known;
mod lock;
mod open;
pub(crate) mod orders;
pub(crate) mod pieces;
mod ready;
mod recovery;
mod roll;
pub(crate) mod segment;
mod space;
pub(crate) mod summary;
mod sync;
pub(crate) mod throttle;
mod vouch;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::error::fail;
use crate::spare::SpareBuffers;
use crate::sys::fork::Birth;
use crate::sys::guarded::Guarded;
use crate::sys::hold::Hold;
use crate::sys::mapping::ControlMapping;
use crate::{Durability, JournalId, Position, Result, control};

/// A handle on a journal. It closes with its last clone, writer, reader and subscription.
#[derive(Clone)]
pub struct Journal {
    pub(crate) core: Arc<Core>,
    _presence: Arc<Presence>,
}

/// Tells other handles that this one is alive.
struct Presence {
    core: Arc<Core>,
    _hold: Hold,
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.core.birth.is_inherited() {
            // Its thread and its locks are the parent's.
            std::mem::forget(Arc::clone(&self.core));
            return;
        }
        self.core.stop_readying();
        if let Err(error) = self.core.vouch_for_all() {
            log::warn!("{error}");
        }
    }
}

/// One handle's state.
pub(crate) struct Core {
    pub control: ControlMapping,
    control_file: File,
    pub folder: folder::Folder,
    identity: control::Identity,
    pub salt: frame::Salt,
    /// Unique among the handles of this journal, and never zero.
    handle: u64,
    birth: Birth,
    timeout: Duration,
    pub durability: Durability,
    this: Weak<Core>,
    current: Guarded<append::Current>,
    readier: ready::Readier,
    last_synced_file: Mutex<Option<(u32, File)>>,
    pub known: known::Known,
    uncaptured: capture::Cache,
    pub spare_buffers: SpareBuffers,
    pub writers: AtomicUsize,
    pub has_had_writers: AtomicBool,
    /// The host has stated its last token, and so will after a power cut.
    pub has_resumed: AtomicBool,
    pub reader_wakeups: AtomicU64,
}

impl Core {
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }

    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            fail!(
                Forked,
                "this handle belongs to the parent process: open the journal again"
            );
        }
        Ok(())
    }

    fn is_scannable(&self) -> bool {
        self.control.lasting.scannable.get() != 0
    }

    fn draft(&self) -> Result<folder::Draft> {
        self.folder.verify()?;
        self.folder
            .access
            .create_draft(&self.folder.path, self.handle)
    }
}

impl Journal {
    pub fn id(&self) -> JournalId {
        self.core.identity.id()
    }

    pub fn dir(&self) -> &Path {
        &self.core.folder.path
    }

    /// The last frame that was appended, decided or not.
    pub fn end(&self) -> Result<Position> {
        let _lock = self.core.lock()?;
        Ok(self.core.control.last_position())
    }

    /// Fails if the journal has failed, or its folder has been deleted or replaced. The handle
    /// should then be closed.
    pub fn verify(&self) -> Result<()> {
        self.core.check_failure()?;
        self.core.folder.verify()
    }

    /// False while everything that was ever journalled is still kept.
    pub fn is_pruned(&self) -> Result<bool> {
        Ok(self.core.control.first_segment() > 1)
    }

    /// Ends the present or next [`Reader::wait`](crate::Reader::wait) of this handle's readers.
    pub fn wake_readers(&self) {
        self.core.reader_wakeups.fetch_add(1, SeqCst);
        self.core.ring();
    }
}
