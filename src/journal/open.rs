//! Creating and opening a journal, and knowing who has it open.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::folder::{Access, CONTROL, Entry, Folder, if_found, open_file};
use super::frame::Salt;
use super::{Core, Journal, Presence};
use crate::control::protocol::ORPHANED;
use crate::control::{self, Control, Identity};
use crate::error::{During, fail};
use crate::sys::fork::Birth;
use crate::sys::hold::{self, Hold};
use crate::sys::mapping::ControlMapping;
use crate::sys::os;
use crate::{JournalId, Options, Result, cited};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Whoever recovers holds this byte of the control file. Each handle holds the byte of its number.
const RECOVERY_BYTE: u64 = 0;
/// Set in the number of a handle that may create the journal, as only a host's may.
const HOST: u64 = 1 << 48;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

impl Journal {
    /// Takes the same time however large the journal is, except for the first open after a
    /// reboot, which checks what had not been synced.
    pub fn open(dir: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let dir = dir.as_ref();
        let dir = std::path::absolute(dir).during("find", dir)?;
        let path = dir.join(CONTROL);
        let control_file = open_control(&dir, options)?;
        let metadata = control_file.metadata().during("measure", &path)?;
        let identity = Identity::read(&control_file, &path, metadata.len())?;
        let control = ControlMapping::new(&control_file).during("map", &path)?;
        let core = Arc::new_cyclic(|this| Core {
            handle: control.new_handle() | if options.create { HOST } else { 0 },
            control,
            control_file,
            folder: Folder::new(dir, &metadata),
            salt: Salt::new(identity.id()),
            identity,
            birth: Birth::here(),
            timeout: options.busy_timeout.unwrap_or(DEFAULT_TIMEOUT),
            durability: options.durability,
            this: this.clone(),
            current: Default::default(),
            readier: Default::default(),
            last_synced_file: Default::default(),
            known: Default::default(),
            uncaptured: Default::default(),
            spare_buffers: Default::default(),
            writers: Default::default(),
            has_had_writers: Default::default(),
            has_resumed: Default::default(),
            reader_wakeups: Default::default(),
        });
        let _hold = core.join(incarnation(&metadata)?)?;
        core.check_control()?;
        let scannable = &core.control.lasting.scannable;
        if (options.scannable || options.takes_orders) && scannable.get() == 0 {
            scannable.set(1);
            core.sync_control()?;
        }
        let _presence = Arc::new(Presence {
            core: Arc::clone(&core),
            _hold,
        });
        let journal = Self { core, _presence };
        if options.takes_orders {
            journal.offer_to_take_orders()?;
        }
        Ok(journal)
    }

    /// Whether some handle is open that was opened with [`Options::create`].
    pub fn has_host(&self) -> Result<bool> {
        let is_held = hold::is_any_held_from(&self.core.control_file, HOST);
        is_held.during("check the locks of", self.dir())
    }
}

fn open_control(dir: &Path, options: &Options) -> Result<File> {
    let (path, name) = (dir.join(CONTROL), dir.display());
    let open = || match if_found(open_file(&path, true)) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotADirectory => {
            fail!(
                NotAJournal,
                "{name} is not a folder, so it cannot be a journal"
            )
        }
        opened => opened.during("open", &path),
    };
    if let Some(file) = open()? {
        return Ok(file);
    }
    if !options.create {
        let reason = if dir.exists() {
            "it has no tapline.control"
        } else {
            "it does not exist"
        };
        fail!(NotAJournal, "{name} is not a tapline journal: {reason}");
    }
    // Whatever went wrong, it is no matter if somebody else has created the journal meanwhile.
    let created = create(dir, options);
    match open()? {
        Some(file) => Ok(file),
        None => {
            created?;
            fail!(
                NotAJournal,
                "the journal {name} was deleted as soon as it was created"
            )
        }
    }
}

/// Makes only the control file. Recovery does the rest, so a creator may die at any point.
fn create(dir: &Path, options: &Options) -> Result<()> {
    let access = match &options.permissions_from {
        Some(model) => Access::like(&fs::metadata(model).during("find", model)?),
        None => Access::PRIVATE,
    };
    access.create_folder(dir)?;
    for file in fs::read_dir(dir).during("list", dir)? {
        let name = file.during("list", dir)?.file_name();
        let entry = name.to_str().and_then(Entry::parse);
        if name != "lost+found" && !matches!(entry, Some(Entry::Draft { .. })) {
            let (dir, name) = (dir.display(), name.to_string_lossy());
            fail!(
                NotAJournal,
                "{dir} is not a tapline journal, and is not empty: it holds {}",
                cited(&name)
            );
        }
    }
    let id = JournalId(os::random().during("name", dir)?);
    let draft = access.create_draft(dir, 0)?;
    os::allocate(&draft.file, size_of::<Control>() as u64)
        .and_then(|()| draft.file.write_all_at(&Identity::new(id).to_sector(), 0))
        .and_then(|()| draft.file.sync_all())
        .during("create a journal in", dir)?;
    draft.publish(&dir.join(CONTROL)).map(drop)
}

/// Changes whenever the page cache may have been lost: at a reboot, and in a copy.
fn incarnation(control: &fs::Metadata) -> Result<u64> {
    let boot = fs::read(BOOT_ID).during("read", BOOT_ID.as_ref())?;
    // A restored copy may get the inode number of the file that it replaces.
    let born = control
        .created()
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let file = [
        control.dev(),
        control.ino(),
        born.unwrap_or_default().as_nanos() as u64,
    ];
    Ok(fnv_1a(
        boot.into_iter()
            .chain(file.into_iter().flat_map(u64::to_le_bytes)),
    ) | 1)
}

/// The standard library's hash may differ between two builds, which would each take the other's
/// stamp for a reboot.
fn fnv_1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

impl Core {
    /// Becomes one of the living handles, recovering the journal first if it needs that.
    fn join(&self, incarnation: u64) -> Result<Hold> {
        let stamp = &self.control.live.rare.incarnation;
        let is_sound = || stamp.load(SeqCst) == incarnation && self.check_failure().is_ok();
        if is_sound() {
            let presence = self.hold(self.handle)?;
            // Recovery clears the stamp before it looks for handles, so one sees the other.
            if is_sound() {
                return Ok(presence);
            }
        }
        let _recovering = self.hold(RECOVERY_BYTE)?;
        if !is_sound() {
            let stamped = stamp.swap(0, SeqCst);
            let others = hold::is_any_held_from(&self.control_file, RECOVERY_BYTE + 1);
            if others.during("check the locks of", &self.folder.path)? {
                // The page cache is theirs too, so it is whole, whatever boot id they were shown.
                stamp.store(stamped, SeqCst);
                self.check_failure()?;
            } else {
                self.recover()?;
            }
            stamp.store(incarnation, SeqCst);
        }
        self.hold(self.handle)
    }

    fn check_control(&self) -> Result<()> {
        match self.control.stored_first_segment() {
            Some(first) if first <= self.control.tail().segment() => Ok(()),
            _ => Err(control::damaged(&self.folder.path.join(CONTROL))),
        }
    }

    fn hold(&self, byte: u64) -> Result<Hold> {
        let (path, start) = (self.folder.path.join(CONTROL), Instant::now());
        loop {
            if let Some(hold) = Hold::take(&path, byte).during("lock", &path)? {
                return self.folder.verify().map(|()| hold);
            }
            if start.elapsed() > self.timeout {
                let journal = self.folder.path.display();
                fail!(
                    Busy,
                    "another process is still recovering the journal {journal}"
                );
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Only the kernel's word counts as a death.
    pub fn is_alive(&self, handle: u64) -> bool {
        match handle {
            0 | ORPHANED => false,
            _ => handle == self.handle || hold::is_held(&self.control_file, handle).unwrap_or(true),
        }
    }
}
