//! The consumer's side: its link to the relay, and a journal whose methods are calls over that.

pub(crate) mod inlet;
mod journal;
pub(crate) mod link;
mod reader;

pub(crate) use journal::{RemoteBacklog, RemoteJournal, RemoteSubscription};
pub(crate) use reader::RemoteReader;

/// Behind a relay, a site's name and a blank come before a place's.
pub(crate) const MAX_SITE: usize = 64;
