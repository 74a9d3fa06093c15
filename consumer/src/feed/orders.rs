//! Carries out the operator's orders, between two transactions.

use std::collections::HashSet;

use tapline::Position;

use super::Feed;
use super::deploy::are_rebuildable;
use super::tables::{Halt, State};
use crate::selection::Selection;
use crate::source::Source;
use crate::steering::{Order, Wishes};
use crate::{Error, ErrorKind, Event, Kind, Reason, Result, cited};

#[derive(Default)]
pub(super) struct Orders {
    /// The ticket of the last one that has been carried out.
    pub ticket: u64,
    /// They are given once their outcome is durable.
    pub answers: Vec<(u64, Result<()>)>,
    drains: Vec<Drain>,
}

struct Drain {
    ticket: u64,
    requests: Vec<String>,
    goal: Position,
}

impl Orders {
    #[inline]
    pub fn are_done(&self) -> bool {
        self.answers.is_empty() && self.drains.is_empty()
    }
}

impl Feed<'_> {
    /// Takes what has been ordered since the last call. `false`: that needs a new session.
    #[cold]
    pub(super) fn take_orders(&mut self, source: &mut dyn Source) -> Result<bool> {
        let (wishes, ticket) = self.session.steering.wishes();
        if let Some(requests) = &wishes.requests {
            if (self.offers_scan && are_rebuildable(requests)) != self.settings.is_rebuildable {
                self.session.steering.renew();
                return Ok(false);
            } else if !self.deploy(source, requests)? {
                return Ok(true);
            }
        }
        self.comply(wishes, ticket).map(|()| true)
    }

    pub(super) fn comply(&mut self, wishes: Wishes, ticket: u64) -> Result<()> {
        for served in &mut self.tables.requests {
            served.is_stopped = wishes.stopped.contains(&served.mapper.request().name);
        }
        let done = std::mem::replace(&mut self.orders.ticket, ticket);
        let end = self.journal.end()?;
        for (ticket, order) in wishes.orders.into_iter().filter(|(it, _)| *it > done) {
            let answer = match order {
                Order::Comply => Ok(()),
                Order::Reload { requests, tables } => {
                    self.order_reload(&requests, &tables, wishes.has_failed.then_some(end))
                }
                Order::Discard(request) => self.discard(&request),
                Order::TakeOffline {
                    request,
                    table,
                    reason,
                } => (self.find(&request, &table)).map(|index| self.take_offline(index, reason)),
                Order::TakeTargetOffline {
                    target_table,
                    reason,
                } => {
                    if let Some(index) = self.tables.owner(&target_table) {
                        self.take_offline(index, reason);
                    }
                    Ok(())
                }
                Order::Resume { request, table } => self.resume(&request, &table),
                Order::Drain { requests, goal } => {
                    self.orders.drains.push(Drain {
                        ticket,
                        requests,
                        goal,
                    });
                    continue;
                }
            };
            self.orders.answers.push((ticket, answer));
        }
        self.must_reconcile = true;
        self.is_unsettled |= !self.orders.answers.is_empty();
        Ok(())
    }

    /// Answers the orders that are fulfilled, once the target has synced their outcome.
    #[cold]
    pub(super) fn answer_orders(&mut self) -> Result<()> {
        let mut drains = std::mem::take(&mut self.orders.drains);
        let drained = drains.extract_if(.., |drain| self.is_drained(drain));
        let drained = Vec::from_iter(drained.map(|drain| (drain.ticket, Ok(()))));
        self.orders.answers.extend(drained);
        self.orders.drains = drains;
        if self.orders.answers.is_empty() || self.loads.is_cancelling() || !self.commit_now() {
            return Ok(());
        }
        self.session.main.lock().make_durable()?;
        for (ticket, answer) in self.orders.answers.drain(..) {
            self.session.steering.answer(ticket, answer);
        }
        Ok(())
    }

    fn is_drained(&self, drain: &Drain) -> bool {
        let is_under_way = |index: usize| {
            let name = &self.tables.mapper(index).request().name;
            let is_late = match self.tables.all[index].state {
                State::Loading(_) => !self.loads.has_failed(index),
                State::CatchingUp(position) => position < drain.goal,
                _ => false,
            };
            is_late && (drain.requests.is_empty() || drain.requests.contains(name))
        };
        self.position >= drain.goal && !(0..self.tables.all.len()).any(is_under_way)
    }

    /// With `failed_by`, the consumer has been stopped by something up to there.
    fn order_reload(
        &mut self,
        requests: &[String],
        patterns: &[String],
        failed_by: Option<Position>,
    ) -> Result<()> {
        let mut chosen = Vec::new();
        for request in requests {
            chosen.extend(self.tables_of(request)?);
        }
        // A table's own name means no other, whatever its case and its characters.
        let names = HashSet::<_>::from_iter(chosen.iter().map(|&it| &self.tables.all[it].name));
        let matches = |patterns: &[String], index: usize| {
            let table = &self.tables.all[index];
            let is_meant = |pattern: &[String]| match names.contains(&pattern[0]) {
                true => pattern[0] == table.name,
                false => Selection::new(pattern).includes(&table.name),
            };
            patterns.is_empty() || table.source.is_some() && patterns.chunks(1).any(is_meant)
        };
        for pattern in patterns.chunks(1) {
            if !chosen.iter().any(|&index| matches(pattern, index)) {
                return Err(no_table(&requests.join(", "), &pattern[0]));
            }
        }
        chosen.retain(|&index| matches(patterns, index));
        let mut is_of_use = chosen.is_empty();
        for index in chosen {
            let (loads, kind) = (self.tables.served(index).loads, self.tables.kind(index));
            let table = &mut self.tables.all[index];
            if loads {
                table.halt = None;
                self.retry_load(index);
                self.ask_for_load(index, Reason::Ordered);
            } else if table.halt == Some(Halt::Discarded) {
                table.halt = None;
            } else if failed_by.is_none() {
                continue;
            } else if kind != Kind::Changes {
                table.may_start_over_until = failed_by;
            }
            is_of_use = true;
        }
        if is_of_use {
            return Ok(());
        }
        let message = match self.offers_scan {
            true => "a request for changes has no initial state to reload",
            false => "this source offers no scan to reload from",
        };
        Err(Error::new(ErrorKind::Invalid, message).with_next_step(
            "to go on from now without the backlog, run tapline queue delete and then this again",
        ))
    }

    fn discard(&mut self, request: &str) -> Result<()> {
        self.forget_beginning(self.request_named(request)?)?;
        for index in self.tables_of(request)? {
            let table = &mut self.tables.all[index];
            if table.state != State::Copied {
                table.halt = Some(Halt::Discarded);
            }
            let mut held = std::mem::take(&mut table.held);
            held.iter_mut().for_each(|held| self.forget_lost(held));
            self.tables.all[index].held = held;
        }
        Ok(())
    }

    fn take_offline(&mut self, index: usize, reason: String) {
        let table = &mut self.tables.all[index];
        if table.halt != Some(Halt::Discarded) && table.state != State::Copied {
            table.halt = Some(Halt::Offline(reason.clone()));
            let table = table.name.clone();
            self.report(index, Event::Offline { table, reason });
        }
    }

    fn resume(&mut self, request: &str, table: &str) -> Result<()> {
        let index = self.find(request, table)?;
        let halt = &mut self.tables.all[index].halt;
        if *halt == Some(Halt::Discarded) {
            let message = format!("the backlog of {} was deleted", cited(table));
            return Err(Error::new(ErrorKind::Invalid, message).with_next_step("reload it"));
        }
        *halt = None;
        Ok(())
    }

    fn tables_of(&self, name: &str) -> Result<Vec<usize>> {
        let request = self.request_named(name)?;
        Ok(self.tables.those(|table| table.request == request))
    }

    fn request_named(&self, name: &str) -> Result<usize> {
        let mut requests = self.tables.requests.iter();
        match requests.position(|it| !it.is_retired && it.mapper.request().name == name) {
            Some(request) => Ok(request),
            None => {
                let message = format!("the consumer has no request {}", cited(name));
                Err(Error::new(ErrorKind::Invalid, message).with_next_step("deploy it first"))
            }
        }
    }

    fn find(&self, request: &str, table: &str) -> Result<usize> {
        let mut own = self.tables_of(request)?.into_iter();
        let found = own.find(|&index| self.tables.all[index].name == table);
        found.ok_or_else(|| no_table(request, table))
    }
}

fn no_table(request: &str, table: &str) -> Error {
    let message = format!(
        "the request {} has no table {}",
        cited(request),
        cited(table)
    );
    Error::new(ErrorKind::Invalid, message).with_next_step("tapline status lists its tables")
}
