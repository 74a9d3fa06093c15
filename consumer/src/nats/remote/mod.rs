//! The consumer's side: a source and a journal whose methods are calls to the relay.

mod inlet;
mod journal;
mod link;
mod reader;
mod source;

pub(crate) use journal::{RemoteBacklog, RemoteJournal, RemoteSubscription};
pub(crate) use reader::RemoteReader;
pub(crate) use source::{inspect, open, preview, refuse_same, start};
