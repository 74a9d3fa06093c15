//! Whether the server's history continues the journal's.
//!
//! The journal knows only its last commit, while the slot moves on over WAL that has none for it.
//! So a file beside it says how far the slot has been let go, and on which timeline.
//!
//! A restore needs a restart, and need leave no other trace. After one, only the slot can show that
//! the server has all that the journal has.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tapline::{Journal, Options};

use crate::server::{self, Lsn};
use crate::{settings, slot};

const FILE: &str = "postgres.bookmark";
const DRAFT: &str = "postgres.bookmark.new";
/// Before every commit. As a token, zero would mean none.
const NOTHING_SHARED: Lsn = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bookmark {
    database: u32,
    timeline: u32,
    /// The journal's last token when this was written.
    token: Lsn,
    /// Every commit up to here is in the journal, and on disk.
    reached: Lsn,
    /// The start of the last run of the server that is known to have all of the journal's commits.
    proven_in: Option<i64>,
    /// What an earlier start of the server was seen to share with the journal, at most.
    restored_to: Option<Lsn>,
}

/// How the slot's next commits relate to the journal's last.
pub enum Continuity {
    Continues,
    /// Commits before the slot's position may be missing.
    Gap,
    /// The server shares the journal's history only up to here.
    Rewound(Lsn),
}

impl Bookmark {
    pub fn new(token: Lsn, reached: Lsn) -> Self {
        Self {
            database: server::database().to_u32(),
            timeline: server::flushed().1,
            token,
            reached,
            proven_in: Some(server::started()),
            restored_to: None,
        }
    }

    /// Stands in for one that is missing.
    pub fn unproven(last: Lsn) -> Self {
        Self {
            proven_in: None,
            ..Self::new(last, last)
        }
    }

    fn is_proven(&self) -> bool {
        self.proven_in == Some(server::started())
    }

    /// One that is damaged vouches for as little as one that is missing.
    pub fn read(journal: &Path) -> io::Result<Option<Self>> {
        match fs::read(journal.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(serde_json::from_slice(&read?).ok()),
        }
    }

    pub fn write(&self, journal: &Path) -> io::Result<()> {
        let mut draft = File::create(journal.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.sync_data()?;
        fs::rename(journal.join(DRAFT), journal.join(FILE))?;
        File::open(journal)?.sync_all()
    }

    /// `last` is the journal's last token, and `confirmed` the slot's position.
    pub fn continuity(&self, last: Lsn, confirmed: Lsn) -> Continuity {
        let (flushed, timeline) = server::flushed();
        let shared = if self.database != server::database().to_u32() {
            NOTHING_SHARED
        } else if self.timeline != timeline {
            server::branching_point(self.timeline).unwrap_or(NOTHING_SHARED)
        } else {
            flushed
        };
        let shared = shared.min(self.restored_to.unwrap_or(shared));
        // A copy of the folder may pair this file with older frames.
        let reached = match last < self.token {
            true => last,
            false => self.reached.min(shared).max(last),
        };
        if shared < last {
            Continuity::Rewound(shared.min(confirmed))
        } else if confirmed <= reached {
            Continuity::Continues
        } else if self.is_proven() || last <= NOTHING_SHARED {
            Continuity::Gap
        } else {
            Continuity::Rewound(NOTHING_SHARED)
        }
    }
}

/// At the server's start, notes in each journal what the WAL and the slot show of a restore. Later
/// the WAL may have caught up, and the slot have been made anew.
pub fn notice_restore() {
    let (slots, (flushed, _)) = (slot::all(), server::flushed());
    let notice = |folder: &Path, name: &str| -> Result<(), Box<dyn std::error::Error>> {
        let slot = slots.iter().find(|slot| slot.name == name);
        // A worker may have outlived an earlier launcher.
        let is_open = |it: &Bookmark| !it.is_proven() && slot.is_none_or(|slot| !slot.is_active);
        let Some(mut bookmark) = Bookmark::read(folder)?.filter(is_open) else {
            return Ok(());
        };
        let last = Journal::open(folder, &Options::default())?.last_token()?;
        let shared = match slot {
            None => Some(NOTHING_SHARED),
            Some(_) => (last > flushed).then_some(flushed),
        };
        bookmark.restored_to = shared.into_iter().chain(bookmark.restored_to).min();
        if slot.is_some_and(|slot| slot.confirmed == bookmark.reached && last <= slot.confirmed) {
            bookmark.proven_in = Some(server::started());
        }
        Ok(bookmark.write(folder)?)
    };
    let prefix = settings::journal_prefix();
    let entries = fs::read_dir(settings::directory()).into_iter().flatten();
    for entry in entries.flatten() {
        if let Some(slot) = entry.file_name().to_string_lossy().strip_prefix(&prefix)
            && let Err(error) = notice(&entry.path(), slot)
        {
            pgrx::warning!("tapline cannot check {}: {error}", entry.path().display());
        }
    }
}
