//! A source on another machine, through NATS JetStream.
//!
//! The [`relay`](crate::relay()) runs beside the source. It publishes *feeds*: the journal from some position on, or
//! a scan, as numbered bytes that are cut into messages. It also answers *calls*, which are the
//! methods of the source and its journal. The broker is only a carrier: a reader that misses a byte
//! asks for a new feed, and the journal is pruned by what the targets acknowledge.

pub(crate) mod broker;
pub(crate) mod call;
pub(crate) mod exchange;
pub(crate) mod message;
pub(crate) mod record;
pub(crate) mod remote;
mod url;

pub use url::NatsUrl;

use crate::{Error, ErrorKind, Stage};

pub(crate) fn of_broker(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message).of_stage(Stage::Broker)
}

pub(crate) fn of_relay(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message).of_stage(Stage::Relay)
}

pub(crate) fn garbled() -> Error {
    of_broker("the broker has delivered a message that is damaged, or is not tapline's")
}

pub(crate) fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

pub(crate) fn machine() -> String {
    whoami::hostname().unwrap_or_default()
}

pub(crate) fn closed() -> Error {
    of_broker("the connection to the broker is closed")
}
