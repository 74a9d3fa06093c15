//! The consumer's side of an order.

use std::fs;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::bytes::{Answer, Request};
use super::{Name, Stage, ring};
use crate::error::{During, fail};
use crate::journal::folder::if_found;
use crate::sys::{futex, os};
use crate::{Definition, Journal, Result};

/// An order that has been placed. Dropping it withdraws it.
pub struct Order {
    journal: Journal,
    name: Name,
    request: Request,
}

/// How far an order has come.
#[derive(Debug)]
pub enum Reply {
    Answered(Answer),
    /// A host is running, and has yet to answer.
    Pending,
    /// The host that last took orders has ended. The order waits for the next.
    NoHost,
}

impl Journal {
    /// Asks the host for a chunk of a table's committed records, from `first_isn` on.
    pub fn order_scan(&self, table: Definition, first_isn: u64) -> Result<Order> {
        let (core, rare) = (&self.core, &self.core.control.live.rare);
        core.check_process()?;
        core.folder.verify()?;
        core.sweep_orders()?;
        let order = Order {
            journal: self.clone(),
            name: Name {
                consumer: core.handle,
                number: rare.last_order.fetch_add(1, SeqCst),
                stage: Stage::Placed,
            },
            request: Request {
                table: table.number,
                definition: table.id,
                first_isn,
            },
        };
        let (bytes, path) = (order.request.to_bytes(), order.name.path(core));
        let mut draft = (core.folder.access).create_draft(&core.orders_folder(), core.handle)?;
        os::check_file_size(bytes.len() as u64)
            .and_then(|()| draft.file.write_all(&bytes))
            .and_then(|()| fs::rename(&draft.path, &path))
            .during("write", &path)?;
        ring(&rare.order_bell);
        Ok(order)
    }
}

impl Order {
    /// Sleeps until the answer is there, for `timeout` at most. If the host that had taken the
    /// order has died, this offers it again.
    pub fn wait(&self, timeout: Duration) -> Result<Reply> {
        let (core, start) = (&self.journal.core, Instant::now());
        core.check_process()?;
        let (rare, path) = (
            &core.control.live.rare,
            self.name.at(Stage::Answered).path(core),
        );
        loop {
            let rung = rare.answer_bell.load(SeqCst);
            if let Some(file) = if_found(fs::read(&path)).during("read", &path)? {
                let Some(answer) = Answer::from_bytes(self.request, file) else {
                    fail!(Io, "the host's answer {} is damaged", path.display());
                };
                return Ok(Reply::Answered(answer));
            }
            match timeout.checked_sub(start.elapsed()) {
                Some(left) => futex::wait(&rare.answer_bell, rung, left),
                None => return self.look_into_delay(),
            }
        }
    }

    fn look_into_delay(&self) -> Result<Reply> {
        let (core, rare) = (&self.journal.core, &self.journal.core.control.live.rare);
        core.folder.verify()?;
        match self.find()?.map(|name| name.stage) {
            Some(Stage::Taken { host }) if !core.is_alive(host) => {
                (self.name.at(Stage::Taken { host })).advance(core, Stage::Placed)?;
                ring(&rare.order_bell);
            }
            Some(Stage::Placed) => {}
            Some(_) => return Ok(Reply::Pending),
            None => {
                let path = self.name.path(core);
                fail!(Lost, "the order {} was deleted", path.display());
            }
        }
        Ok(match core.is_alive(rare.order_taker.get()) {
            true => Reply::Pending,
            false => Reply::NoHost,
        })
    }

    /// A listing may miss a file that is being renamed, which a host does twice at most.
    fn find(&self) -> Result<Option<Name>> {
        let is_mine =
            |name: &Name| (name.consumer, name.number) == (self.name.consumer, self.name.number);
        for _ in 0..3 {
            if let Some(name) = self.journal.core.orders()?.into_iter().find(is_mine) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    fn withdraw(&self) -> Result<()> {
        self.journal.core.check_process()?;
        while let Some(name) = self.find()? {
            name.remove(&self.journal.core)?;
        }
        Ok(())
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        // What is left behind is swept up once this handle is gone.
        let _ = self.withdraw();
    }
}
