//! A target's named place in the journal, which one consumer at a time may use.

use crate::journal::Subscription;
use crate::nats::remote::MAX_SITE;
use crate::source::Source;
use crate::{Error, ErrorKind, Result};

const MAX_NAME: usize = tapline::limits::MAX_CONSUMER_NAME - MAX_SITE - 1;

/// The name of a target's place: its own name, cut short if need be.
pub(crate) fn name(target: &str) -> String {
    if target.len() <= MAX_NAME {
        return target.to_owned();
    }
    let end = format!("...{:08x}", crc32fast::hash(target.as_bytes()));
    let fits = |&cut: &usize| target.is_char_boundary(cut);
    let cut = (0..=MAX_NAME - end.len()).rfind(fits).unwrap_or(0);
    format!("{}{end}", &target[..cut])
}

pub(crate) fn take(source: &dyn Source, name: &str, is_rebuildable: bool) -> Result<Subscription> {
    let journal = source.journal();
    let error = match journal.subscribe(name, is_rebuildable) {
        Ok(subscription) => return Ok(subscription),
        Err(error) => error,
    };
    // The journal is also busy while a stopped writer holds its lock.
    let is_rival = |consumer: &crate::journal::Place| consumer.name == name && consumer.running;
    if error.kind() != ErrorKind::Unavailable || !journal.consumers()?.iter().any(is_rival) {
        return Err(error);
    }
    let message = format!(
        "another consumer is replicating {} to {name}",
        source.name()
    );
    Err(Error::new(ErrorKind::SecondConsumer, message)
        .with_next_step("stop that one first, or choose another target"))
}
