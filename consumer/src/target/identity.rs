//! How a target knows a source again, by the same rules on every kind of target.

use std::path::Path;

use tapline::JournalId;

/// A source is known by its journal, so that it may move, or else by its URL, so that a new journal
/// is noticed.
pub(super) struct Identity {
    pub url: String,
    pub journal: String,
}

impl Identity {
    pub fn new(url: &str, journal: JournalId) -> Self {
        Self {
            url: url.to_owned(),
            journal: journal.to_string(),
        }
    }

    /// A source that shares its journal's id with `url` has moved only if nothing is left there.
    pub fn is_copy_of(&self, url: &str) -> bool {
        let (Some(ours), Some(theirs)) = (self.url.split_once(':'), url.split_once(':')) else {
            return false;
        };
        let old = Path::new(theirs.1);
        ours.0 == theirs.0 && ours.1 != theirs.1 && old.canonicalize().is_ok_and(|real| real == old)
    }
}
