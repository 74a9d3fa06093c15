//! Tells the operator how each table stands.

use std::collections::HashSet;

use super::Feed;
use super::tables::{Halt, State};
use crate::{Event, Phase};

impl Feed<'_> {
    /// Reports an event, which is also one of a table's messages.
    pub(super) fn report(&mut self, index: usize, event: Event) {
        self.note(index, &event);
        self.progress.report(event);
    }

    pub(super) fn note(&self, index: usize, event: &Event) {
        let (table, request) = (&self.tables.all[index], self.tables.mapper(index).request());
        if table.source.is_some() {
            (self.progress.board).update(&request.name, &table.name, |report| {
                report.say(event.to_string(), event.is_warning());
            });
        }
    }

    /// Also takes off the board what earlier sessions and requests have left there.
    pub(super) fn show_all(&self) {
        let all = self.tables.those(|_| true);
        let name = |&index: &usize| {
            let request = self.tables.mapper(index).request();
            (request.name.as_str(), self.tables.all[index].name.as_str())
        };
        let names: HashSet<_> = all.iter().map(name).collect();
        (self.progress.board).retain(|it| names.contains(&(&it.request, &it.source_table)));
        all.into_iter().for_each(|index| self.show(index));
    }

    pub(super) fn show(&self, index: usize) {
        let (table, served) = (&self.tables.all[index], self.tables.served(index));
        let (board, request) = (&self.progress.board, &served.mapper.request().name);
        let Some(source) = table.source.filter(|_| served.twin_of.is_none()) else {
            return;
        };
        let uncaptured = self.tables.sources[source].uncaptured.as_ref();
        let is_kept_up = table.is_current() || table.is_deferred;
        let is_gone = table.state == State::Replicating && served.loads && !is_kept_up;
        if is_gone && uncaptured.is_none() {
            return board.remove(request, &table.name);
        }
        let is_halted = self.tables.is_halted(index);
        let phase = match table.state {
            State::Copied => Phase::Loaded,
            _ if is_halted || uncaptured.is_some() => Phase::Offline,
            State::Loading(_) if self.loads.has_failed(index) => Phase::LoadFailed,
            State::Loading(_) | State::Unloaded(_) => Phase::Pending,
            State::Replicating if table.is_fresh => Phase::Loaded,
            State::Behind(_) | State::CatchingUp(_) | State::Retired => Phase::Offline,
            State::Replicating => Phase::Replicating,
        };
        let cause = match (&table.halt, uncaptured) {
            (Some(Halt::Offline(reason)), _) => {
                let (table, reason) = (table.name.clone(), reason.clone());
                Some(Event::Offline { table, reason }.to_string())
            }
            (Some(Halt::Discarded), _) => Some("its backlog was deleted; it needs a reload".into()),
            (None, Some(reason)) => Some(format!("it is not captured: {reason}")),
            (None, None) => None,
        };
        board.update(request, &table.name, |report| {
            let is_loading = phase == Phase::Pending && self.loads.is_running(index);
            if !(is_loading && report.phase == Phase::Loading) {
                report.phase = phase;
            }
            report.position = table.position();
            report.is_catching_up = matches!(table.state, State::CatchingUp(_));
            if !table.held.is_empty() {
                report.target_tables = table.target_tables().collect();
                report.target_tables.sort();
            }
            if let Some(cause) = cause {
                report.say(cause, true);
            }
        });
    }
}
