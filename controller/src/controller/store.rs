//! What outlasts the controller: the deployed configuration, and every stop.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tapline_consumer::SourceUrl;

use crate::config::{Document, Endpoint, Key};
use crate::deploy::KnownTable;
use crate::failure::{Failure, Result};

const VERSION: u64 = 1;
const STATE: &str = "state.json";
const LOCK: &str = "lock";

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Saved {
    version: u64,
    /// As it was written: what it takes from the environment or a file is not here.
    pub config: Option<Document>,
    pub deployed: Option<String>,
    /// Requests.
    pub stopped: BTreeSet<String>,
    pub targets_stopped: bool,
    pub consumers: Vec<SavedConsumer>,
    /// Places of consumers that are gone, which their journals have yet to forget.
    pub leftovers: Vec<Place>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct SavedConsumer {
    pub place: Place,
    pub tables: Vec<KnownTable>,
    /// Requests whose queue is deleted, which the target does not know yet.
    pub discarded: BTreeSet<String>,
}

/// A consumer's position in a journal.
#[derive(Clone, Deserialize, Serialize)]
pub struct Place {
    pub key: Key,
    /// With no password.
    pub source: String,
    pub name: String,
    /// With its password, as long as this process knows that.
    #[serde(skip)]
    pub url: Option<SourceUrl>,
}

/// The state folder, which one controller has at a time.
pub struct Store {
    pub folder: PathBuf,
    /// The kernel lets go of it however the process ends.
    _lock: File,
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let unusable = |error: io::Error| {
            Failure::io(
                &format!("use the state folder {}", folder.display()),
                &error,
            )
            .with_next_step("set `state` in [controller] to a folder of this user's")
        };
        (DirBuilder::new().recursive(true).mode(0o700))
            .create(&folder)
            .map_err(unusable)?;
        let is_new = !folder.join(LOCK).exists();
        if is_new && fs::read_dir(&folder).map_err(unusable)?.any(is_foreign) {
            return Err(unusable(io::Error::other("it holds other files")));
        }
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).map_err(unusable)?;
        let mut options = File::options();
        let lock = options.create(true).append(true).open(folder.join(LOCK));
        let mut lock = lock.map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(second_controller(&folder)),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        // Only for the message above, so a full disk need not keep the controller from starting.
        let _ = (lock.set_len(0)).and_then(|()| write!(lock, "{}", std::process::id()));
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    /// After a crash there is the old state or the new one.
    pub fn save(&self, saved: &mut Saved) -> Result<()> {
        saved.version = VERSION;
        let (draft, path) = (self.folder.join("state.new"), self.folder.join(STATE));
        let write = || {
            let mut file = File::create(&draft)?;
            file.set_permissions(Permissions::from_mode(0o600))?;
            file.write_all(&serde_json::to_vec(saved)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(|error| {
            Failure::io(&format!("write {}", path.display()), &error)
                .with_next_step("make room there, and give the command again")
        })
    }
}

fn is_foreign(entry: io::Result<fs::DirEntry>) -> bool {
    entry.is_ok_and(|entry| !matches!(entry.file_name().to_str(), Some("lost+found" | LOCK)))
}

fn second_controller(folder: &Path) -> Failure {
    let process = fs::read_to_string(folder.join(LOCK)).unwrap_or_default();
    let message = format!("another controller (process {process}) is running this configuration");
    Failure::unavailable(message).with_next_step("tapline status, or tapline deploy to change it")
}

impl Place {
    pub fn is(&self, other: &Self) -> bool {
        let identity = |place: &Self| {
            place
                .source
                .parse::<SourceUrl>()
                .ok()
                .map(|it| it.identity())
        };
        let is_same = || self.source == other.source || identity(self) == identity(other);
        self.name == other.name && is_same()
    }
}

impl Saved {
    /// It needs no lock.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(STATE);
        let unreadable = |error: io::Error| {
            Failure::io(&format!("read {}", path.display()), &error).with_next_step(
                "restore it, or delete it: the configuration is then deployed afresh with nothing \
                 stopped, and the targets go on where they stand",
            )
        };
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.map_err(unreadable)?,
        };
        let damaged = |_| unreadable(io::Error::other("it is damaged"));
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if value["version"] != VERSION {
            return Err(unreadable(io::Error::other(
                "another version of tapline wrote it",
            )));
        }
        serde_json::from_value(value).map_err(damaged)
    }

    /// The places of the old ones, unless these use them, are to be forgotten.
    pub fn set_consumers(&mut self, consumers: Vec<SavedConsumer>) {
        let old = std::mem::replace(&mut self.consumers, consumers);
        self.leftovers.extend(old.into_iter().map(|it| it.place));
        let in_use = |place: &Place| self.consumers.iter().any(|it| it.place.is(place));
        self.leftovers.retain(|place| !in_use(place));
    }

    pub fn consumer(&self, key: &Key) -> Option<&SavedConsumer> {
        self.consumers.iter().find(|it| it.place.key == *key)
    }

    pub fn consumer_mut(&mut self, key: &Key) -> Option<&mut SavedConsumer> {
        self.consumers.iter_mut().find(|it| it.place.key == *key)
    }

    pub fn discarded(&self, key: &Key) -> impl Iterator<Item = &String> + use<'_> {
        self.consumer(key).into_iter().flat_map(|it| &it.discarded)
    }
}
