//! A source on another machine, through NATS JetStream.
//!
//! The [`relay`] runs beside the source. It publishes *feeds*: the journal from some position on, or
//! a scan, as numbered bytes that are cut into messages. It also answers *calls*, which are the
//! methods of the source and its journal. The broker is only a carrier: a reader that misses a byte
//! asks for a new feed, and the journal is pruned by what the targets acknowledge.

mod broker;
mod call;
mod exchange;
mod message;
mod record;
mod relay;
pub(crate) mod remote;
mod url;

pub use relay::{RelayOptions, relay};
pub use url::NatsUrl;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind, Stage};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn of_broker(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message).of_stage(Stage::Broker)
}

fn of_relay(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message).of_stage(Stage::Relay)
}

fn garbled() -> Error {
    of_broker("the broker has delivered a message that is damaged, or is not tapline's")
}

fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

fn machine() -> String {
    whoami::hostname().unwrap_or_default()
}

fn closed() -> Error {
    of_broker("the connection to the broker is closed")
}
