//! Targets that take a stream of events, and hold no tables.
//!
//! To the rest of the consumer a sink is a database of change tables. A SQLite file beside it holds
//! all that this takes: the position, the tables' shapes, and a load until it is exact. Only the rows
//! of the change tables go to the sink instead, which commits just before that file does.

mod adapter;
mod streams;
mod unfold;

use std::path::PathBuf;

use crate::{ChangeEvent, Create, OnCollision, OnError, Request, Result, Strategy};
pub(crate) use adapter::SinkTarget;

/// A target of a program's own, for [`replicate_to`](crate::replicate_to).
///
/// It gets each table's initial state and then every change, in the source's order. Its methods are
/// called on the consumer's threads, and may block. After an error of the kind
/// [`Unavailable`](crate::ErrorKind::Unavailable) the consumer waits and resumes. Any other ends it.
pub trait Sink: Send + 'static {
    /// The name of its place in the journal, the same in every run.
    fn name(&self) -> String;

    /// The file in which tapline keeps what it knows of this sink and source. It is made if need be.
    fn state_file(&mut self, source: &str) -> Result<PathBuf>;

    /// Takes an event. A large transaction comes as many, so that nothing holds it whole.
    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<()>;

    /// Makes the events so far durable. They are whole transactions.
    ///
    /// It gives a *bookmark*, which tapline stores together with their position. A sink that cannot
    /// take events back gives an empty one.
    fn commit(&mut self) -> Result<String>;

    /// Is called before the first event, and after every interruption, with the bookmark that was
    /// stored last, if any was.
    ///
    /// What followed that comes again. A sink that takes it back here gets each event exactly once.
    fn resume(&mut self, _bookmark: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// Is told that the last bookmark is on disk, and that the journal may drop the events before it.
    /// An older one can then only come from a state file that was put back. It need not act.
    fn settle(&mut self) {}

    /// Is told that the events since the last commit will come again, as at a stop. It need not act.
    fn abandon(&mut self) {}
}

impl Request {
    /// The request as a [`Sink`] serves it. What concerns a target's tables and rows does not apply.
    pub fn for_events(&self) -> Self {
        let mut request = Self {
            strategy: Strategy::Events,
            create: Create::default(),
            on_collision: OnCollision::default(),
            on_error: OnError::default(),
            ..self.clone()
        };
        (request.mappings.iter_mut()).for_each(|mapping| mapping.strategy = None);
        request
    }
}
