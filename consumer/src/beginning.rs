//! Where a request for changes begins, for as long as its target cannot remember that.
//!
//! It is a place of its own in the journal, which so keeps all that follows. The consumer gives it
//! up once the request's tables have caught up.

use tapline::Position;

use crate::journal::Journal;
use crate::{Error, ErrorKind, Event, Progress, Result, SourceUrl, Stop, TargetUrl, subscription};

/// The name of that place. `target` is as [`TargetUrl::name`] gives it.
pub fn place(target: &str, request: &str) -> String {
    let target = subscription::name(target);
    subscription::name(&format!("start of {request} in {target}"))
}

/// Has a new request of the kind [`Changes`](crate::Kind::Changes) begin now, and not when its
/// consumer first reaches the target. It blocks, and does not connect to the target.
///
/// Whoever withdraws the request must have the journal forget its [`place`].
pub fn mark(
    source: &SourceUrl,
    target: &TargetUrl,
    request: &str,
    progress: &Progress,
    stop: &Stop,
) -> Result<()> {
    let mut source = source.start(None, false, stop, |slot| {
        (slot.into_iter()).for_each(|slot| progress.report(Event::Capturing { slot }));
    })?;
    let (journal, target) = (source.journal(), target.name()?);
    let name = place(&target, request);
    if journal.place_of(&name)?.is_some() {
        return Ok(());
    }
    // Without scans, the consumer's other requests start from all that the journal has.
    if !source.offers_scan() && journal.place_of(&target)?.is_none() {
        subscription::take(&*source, &target, false)?;
    }
    // So that a gap from before now is not taken for one of the request's.
    source.fence_unless_locked()?;
    let moved = move_to(&journal, &name, journal.settled_position()?);
    // It would stand at the journal's start.
    moved.inspect_err(|_| drop(journal.forget(&name)))
}

pub(crate) fn move_to(journal: &Journal, name: &str, position: Position) -> Result<()> {
    journal.subscribe(name, false)?.acknowledge(position)?;
    // Subscribing syncs the place, which acknowledging does not.
    journal.subscribe(name, false)?;
    if journal.place_of(name)? == Some(position) {
        return Ok(());
    }
    let message = format!("the journal has not stored the {name}");
    Err(Error::new(ErrorKind::Unavailable, message))
}
