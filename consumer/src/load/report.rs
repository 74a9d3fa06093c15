//! Tells the operator how a load goes.

use tapline::Position;

use super::{Load, Outcome};
use crate::initial_state::TableScan;
use crate::progress::board;
use crate::session::Session;
use crate::{Event, LoadReport, Phase, Reason};

pub(super) fn note_end(session: &Session, request: &Load, outcome: &Outcome) {
    let (progress, name) = (&session.progress, &request.mapper.request().name);
    if !matches!(outcome, Outcome::Gone | Outcome::Cancelled) {
        let is_committed = matches!(outcome, Outcome::Loaded { .. });
        (progress.meter).load_ended(name, &request.table, is_committed);
    }
    progress.board.update(name, &request.table, |report| {
        if let Some(load) = &mut report.load {
            load.ended.get_or_insert_with(board::now);
        }
    });
}

pub(super) fn note_pin(session: &Session, request: &Load, start: Position) {
    let (board, name) = (&session.progress.board, &request.mapper.request().name);
    board.update(name, &request.table, |it| it.loads_from = Some(start));
}

pub(super) fn note_start(session: &Session, request: &Load, reason: Reason) {
    let (progress, table) = (&session.progress, request.table.clone());
    let event = Event::Loading { table, reason };
    (progress.board).update(&request.mapper.request().name, &request.table, |report| {
        report.phase = Phase::Loading;
        report.load = Some(LoadReport {
            started: board::now(),
            ..LoadReport::default()
        });
        report.say(event.to_string(), event.is_warning());
    });
    progress.report(event);
}

pub(super) fn note_rows(session: &Session, request: &Load, scan: &TableScan<'_>) {
    let name = &request.mapper.request().name;
    session
        .progress
        .board
        .update(name, &request.table, |report| {
            if let Some(load) = &mut report.load {
                (load.rows, load.estimated_rows) = (scan.records(), scan.estimated_records());
            }
        });
}
