//! Finds the [places](crate::beginning) at which requests for changes begin, and gives them up.

use tapline::Position;

use super::Feed;
use super::tables::State;
use crate::threads::lock;
use crate::{Kind, Request, Result, beginning};

impl Feed<'_> {
    pub(super) fn find_beginning(&self, request: &Request) -> Result<Option<Position>> {
        match request.kind {
            Kind::Changes => self.journal.place_of(&self.place_for(request)),
            _ => Ok(None),
        }
    }

    /// Has a request for changes keep its queue for tables that do not remember it, as new ones.
    pub(super) fn keep_queue(&mut self, index: usize, queue: Position) -> Result<()> {
        let served = &self.tables.requests[index];
        let request = served.mapper.request();
        if request.kind == Kind::Changes
            && served.beginning.is_none()
            && self.journal.holds(queue)?
        {
            beginning::move_to(&self.journal, &self.place_for(request), queue)?;
            self.set_beginning(index, Some(queue));
        }
        Ok(())
    }

    /// Between two transactions, frees the journal of what those that have caught up held.
    #[cold]
    pub(super) fn pass_beginnings(&mut self) -> Result<()> {
        for index in 0..self.tables.requests.len() {
            let requests = &self.tables.requests;
            let served = &requests[index];
            let is_live = !served.is_retired && served.twin_of.is_none();
            let Some(beginning) = served.beginning.filter(|_| is_live) else {
                continue;
            };
            let own = (self.tables.all.iter())
                .filter(|it| it.request == index || requests[it.request].twin_of == Some(index));
            if own.clone().any(|table| table.state != State::Replicating) {
                continue;
            }
            // Only a table on the target can remember that the request has begun.
            if own.clone().any(|table| !table.held.is_empty()) {
                if self.commit_now() {
                    self.session.main.lock().make_durable()?;
                    self.forget_beginning(index)?;
                }
            } else if self.position.segment() > beginning.segment() {
                let place = self.place_for(served.mapper.request());
                beginning::move_to(&self.journal, &place, self.position)?;
                self.set_beginning(index, Some(self.position));
            }
        }
        Ok(())
    }

    pub(super) fn forget_beginning(&mut self, index: usize) -> Result<()> {
        let request = self.tables.requests[index].mapper.request();
        if self.find_beginning(request)?.is_some() {
            self.journal.forget(&self.place_for(request))?;
        }
        self.set_beginning(index, None);
        Ok(())
    }

    fn set_beginning(&mut self, index: usize, beginning: Option<Position>) {
        for (own, served) in self.tables.requests.iter_mut().enumerate() {
            if own == index || served.twin_of == Some(index) {
                served.beginning = beginning;
            }
        }
    }

    fn place_for(&self, request: &Request) -> String {
        // The main connection may be in a transaction that waits for this thread.
        beginning::place(lock(&self.session.spare).name(), &request.name)
    }
}
