//! The status, for a terminal.

mod grid;
mod statistics;

use std::cmp::Reverse;

use anstyle::Style;
use indicatif::{HumanBytes, HumanCount};

use super::{
    Capture, HostState, InitialState, Lag, Level, RequestStatus, Status, TableStatus, word,
};
use crate::console::counted;
use crate::failure::Failure;
use crate::state::State;
use grid::{BAD, BUSY, Cell, GOOD, Grid, HELD, PLAIN, QUIET, STRONG, figure, styled, text};

/// Beyond so many tables, only a few that have something to tell are listed.
const TABLES_AT_A_GLANCE: usize = 20;
const FEW_TABLES: usize = 10;

#[derive(Clone, Copy, clap::Args)]
pub struct Detail {
    /// List every table and every message, however many there are
    #[arg(long)]
    all: bool,

    /// Add the statistics of consumers, loaders, queues and tables
    #[arg(long)]
    statistics: bool,
}

type Listed<'a> = (&'a RequestStatus, &'a TableStatus);

/// With the escapes that colour them.
pub fn lines(status: &Status, detail: Detail) -> Vec<String> {
    let mut lines = heading(status);
    hosts(status).write(&mut lines);
    consumers(status).write(&mut lines);
    requests(status).write(&mut lines);
    let (listed, left_out) = choose_tables(status, detail);
    tables(&listed, detail).write(&mut lines);
    if left_out > 0 {
        let more = if listed.is_empty() { "" } else { "more " };
        let tables = counted(left_out as u64, &format!("{more}table"));
        let hint = styled(QUIET, format_args!("{tables} not listed; --all lists them"));
        lines.extend([String::new(), hint.to_string()]);
    }
    if detail.statistics {
        statistics::write(status, &listed, &mut lines);
    }
    lines
}

pub fn failure_lines(failure: &Failure) -> Vec<String> {
    let next_step = failure.next_step.iter();
    let next_step = next_step.map(|step| text(format_args!("  try: {step}")));
    let lines = [styled(BAD, &failure.message)].into_iter().chain(next_step);
    lines.map(|cell| cell.to_string()).collect()
}

fn heading(status: &Status) -> Vec<String> {
    let verdict = match status.well {
        true => styled(GOOD.bold(), "All is well:"),
        false => styled(BAD, "Needs attention:"),
    };
    let (config, time, started) = (&status.config, &status.time, &status.started);
    let about = format!(
        "{config} at {} UTC, running since {}",
        moment(time),
        moment(started)
    );
    let mut lines = vec![
        format!("{verdict} {}", state(status.state)),
        styled(QUIET, about).to_string(),
    ];
    let mut note = |style, note: &str| lines.push(format!("    {}", styled(style, note)));
    for message in &status.messages {
        note(if status.well { PLAIN } else { HELD }, message);
    }
    let monitor = &status.monitor;
    if let (Level::Warning | Level::Throttled, Some(measure)) = (monitor.level, monitor.measure) {
        let (level, measure) = (word(&monitor.level), HumanCount(measure));
        note(BAD, &format!("storage monitor: {level}, at {measure}"));
    }
    if status.alerts_undelivered > 0 {
        let missed = counted(status.alerts_undelivered, "alert");
        note(
            HELD,
            &format!("receivers have missed {missed}; see the log"),
        );
    }
    lines
}

fn hosts(status: &Status) -> Grid {
    let mut grid = Grid::new(["host", "state", "backlog", "retained WAL", "url"]);
    for host in &status.hosts {
        let style = match host.state {
            HostState::Active => GOOD,
            HostState::Inactive => HELD,
            HostState::Error => BAD,
        };
        let figures = &host.figures;
        let throttled = if figures.throttled { ", throttled" } else { "" };
        grid.row([
            styled(STRONG, &host.name),
            styled(style, word(&host.state) + throttled),
            figure(backlog(&figures.backlog)),
            figure(or_blank(figures.retained_wal_bytes.map(HumanBytes))),
            text(&host.url),
        ]);
        grid.notes(style, &host.messages);
    }
    grid
}

fn consumers(status: &Status) -> Grid {
    let mut grid = Grid::new([
        "consumer",
        "state",
        "lag",
        "behind by",
        "in flight",
        "events/s",
        "restarts",
    ]);
    for consumer in &status.consumers {
        let figures = &consumer.figures;
        let interval = figures.work.last_interval.as_ref();
        grid.row([
            styled(
                STRONG,
                format_args!("{} -> {}", consumer.source, consumer.target),
            ),
            state(consumer.state),
            figure(duration(figures.lag.seconds)),
            figure(backlog(&figures.lag)),
            figure(HumanCount(figures.transactions_in_flight)),
            figure(or_blank(interval.map(|it| rate(it.per_second.events)))),
            figure(or_blank(Some(consumer.restarts).filter(|&count| count > 0))),
        ]);
        let style = figures.stuck.map_or(note_style(consumer.state), |_| BAD);
        grid.notes(style, &consumer.messages);
    }
    grid
}

fn requests(status: &Status) -> Grid {
    let mut grid = Grid::new(["request", "kind", "route", "capture", "state", "tables"]);
    for request in &status.requests {
        let (source, targets) = (&request.source, request.targets.join(", "));
        let is_captured = matches!(request.capture, Capture::Enabled | Capture::Unknown);
        let stopped = if request.stopped { " (stopped)" } else { "" };
        grid.row([
            styled(STRONG, &request.name),
            text(word(&request.kind)),
            text(format_args!("{source} -> {targets}")),
            styled(
                if is_captured { PLAIN } else { HELD },
                request.capture.name(),
            ),
            styled(
                colour(request.state),
                format_args!("{}{stopped}", request.state),
            ),
            text(census(&request.tables)),
        ]);
    }
    grid
}

/// "3", or "2 Replication offline, 998 Replicating".
fn census(tables: &[TableStatus]) -> String {
    let count = |state| tables.iter().filter(|it| it.state == state).count() as u64;
    let counts = State::ALL.map(|state| (count(state), state));
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let parts =
        Vec::from_iter(counts.map(|(count, state)| format!("{} {state}", HumanCount(*count))));
    match parts.len() {
        0 | 1 => HumanCount(tables.len() as u64).to_string(),
        _ => parts.join(", "),
    }
}

/// Those to list, and how many are left out.
fn choose_tables(status: &Status, detail: Detail) -> (Vec<Listed<'_>>, usize) {
    let requests = status.requests.iter();
    let tables = requests.flat_map(|request| request.tables.iter().map(move |it| (request, it)));
    let mut listed = Vec::from_iter(tables);
    let all = listed.len();
    if all > TABLES_AT_A_GLANCE && !detail.all {
        listed.retain(|(_, it)| !it.state.is_well() || it.state.is_loading() || it.warned);
        // Those that are merely held with the rest must not crowd out one that failed.
        listed.sort_by_key(|(request, table)| {
            let rank = State::ALL.iter().position(|state| *state == table.state);
            let has_failed = has_news(request, table) && !table.state.is_well();
            (!has_failed, rank, Reverse(table.figures.queue_depth))
        });
        listed.truncate(FEW_TABLES);
    }
    let left_out = all - listed.len();
    (listed, left_out)
}

/// Whether its messages tell more than the state of its request or its consumer does.
fn has_news(request: &RequestStatus, table: &TableStatus) -> bool {
    let is_shared = request.stopped || table.state == State::NotReplicating;
    table.warned || !table.state.is_well() && !is_shared
}

fn tables(listed: &[Listed<'_>], detail: Detail) -> Grid {
    let mut grid = Grid::new([
        "request",
        "source table",
        "target table",
        "state",
        "queued",
        "load start",
        "load end",
        "time",
    ]);
    for (request, table) in listed {
        let load = table.initial_state.as_ref();
        let target = table.target_tables.join(", ");
        grid.row([
            text(&request.name),
            styled(STRONG, &table.source_table),
            match request.targets.len() {
                1 => text(target),
                _ => text(format_args!("{}: {target}", table.target)),
            },
            state(table.state),
            figure(HumanCount(table.figures.queue_depth)),
            text(or_blank(load.map(|load| moment(&load.started)))),
            text(or_blank(load.and_then(|load| load_end(load, table.state)))),
            figure(or_blank(load.map(|load| duration(load.seconds)))),
        ]);
        if detail.all || has_news(request, table) {
            grid.notes(note_style(table.state), &table.messages);
        }
    }
    grid
}

fn load_end(load: &InitialState, state: State) -> Option<String> {
    let rows = counted(load.rows, "row");
    match (&load.ended, load.estimated_rows) {
        (Some(ended), _) => Some(moment(ended)),
        _ if !state.is_loading() => None,
        (None, Some(all @ 1..)) => Some(format!("{}%, {rows}", (load.rows * 100 / all).min(99))),
        (None, _) => Some(rows),
    }
}

fn state(state: State) -> Cell {
    styled(colour(state), state)
}

fn colour(state: State) -> Style {
    match state {
        _ if state.is_loading() => BUSY,
        _ if state.is_well() => GOOD,
        State::ReplicationOffline => HELD,
        _ => BAD,
    }
}

fn note_style(state: State) -> Style {
    if state.is_well() {
        PLAIN
    } else {
        colour(state)
    }
}

fn backlog(lag: &Lag) -> String {
    let about = if lag.estimated { "~" } else { "" };
    format!(
        "{about}{}, {}",
        counted(lag.rows, "row"),
        HumanBytes(lag.bytes)
    )
}

/// To the second, without the zone.
fn moment(time: &str) -> String {
    time.get(..19).unwrap_or(time).replace('T', " ")
}

fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        _ if seconds == 0.0 => "0 s".to_owned(),
        0 => format!("{:.0} ms", seconds * 1e3),
        1..60 => format!("{seconds:.1} s"),
        60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

fn rate(per_second: f64) -> String {
    match per_second > 0.0 && per_second < 10.0 {
        true => format!("{per_second:.2}"),
        false => HumanCount(per_second.round() as u64).to_string(),
    }
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
