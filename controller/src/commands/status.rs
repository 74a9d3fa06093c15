//! `tapline status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use serde_json::json;
use tapline_consumer::Stop;
use terminal::{Term, measure_text_width, strip_ansi_codes};

use super::Verdict;
use crate::client::{self, Client};
use crate::console::{Console, counted, output_result, write_json};
use crate::failure::{Failure, Kind, Result};
use crate::signals::interrupted;
use crate::state::State;
use crate::status::screen::{self, Detail};
use crate::status::{Status, VERSION};

const HOME: &str = "\u{1b}[H";
const ERASE_LINE: &str = "\u{1b}[K";
const ERASE_BELOW: &str = "\u{1b}[J";
const NEW_SCREEN: &str = "\u{1b}[2J";

/// Show how the controller's hosts, consumers, requests and tables stand
///
/// Exit status: 0 all is well; 1 something needs attention; 2 no status could be had.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline status
  tapline status --watch --statistics
  tapline status --json | jq -r '.requests[] | .name + \": \" + .state'
  tapline status --controller https://db1.example.org:7480 --token-file read-token")]
pub struct Arguments {
    #[command(flatten)]
    detail: Detail,

    /// Show it again every second, or every SECONDS, until Ctrl-C
    #[arg(
        long,
        value_name = "SECONDS",
        num_args = 0..=1,
        default_missing_value = "1",
        value_parser = clap::value_parser!(u64).range(1..=86_400)
    )]
    watch: Option<u64>,

    /// Print only the address of the web page, with the token that its buttons need
    #[arg(long, conflicts_with_all = ["watch", "all", "statistics"])]
    link: bool,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let mut verdict = None;
    tokio::select! {
        ended = report(&arguments, console, &mut verdict) => ended?,
        () = stop.requested() => {}
    }
    verdict.ok_or_else(interrupted)
}

/// Keeps `verdict` up with what it last showed.
async fn report(
    arguments: &Arguments,
    console: &Console,
    verdict: &mut Option<Verdict>,
) -> Result<()> {
    if arguments.link {
        let client = Client::new(&arguments.client)?;
        // Another program may have the port of a controller that has ended.
        client.status().await?;
        let link = client.link()?;
        *verdict = Some(Verdict::Done);
        return console.report(&json!({"link": link}), [&link]);
    }
    let is_live = arguments.watch.is_some() && io::stdout().is_terminal();
    loop {
        // A new client each time, since the controller and its folder may come and go.
        let status = async { Client::new(&arguments.client)?.status().await }.await;
        let can_show = console.wants_json() || arguments.watch.is_some();
        let is_first = verdict.is_none();
        *verdict = Some(match &status {
            Ok(status) if status.well => Verdict::Done,
            Ok(_) => Verdict::Fault,
            Err(failure) if failure.kind == Kind::Unreachable && can_show => Verdict::Failed,
            Err(failure) => return Err(failure.clone()),
        });
        let written = match console.wants_json() {
            true => print_json(&status),
            false => {
                let lines = match &status {
                    Ok(status) => screen::lines(status, arguments.detail),
                    Err(failure) => screen::failure_lines(failure),
                };
                match is_live {
                    true => redraw(&lines, is_first),
                    false => print(&lines, is_first),
                }
            }
        };
        match (arguments.watch, written) {
            (Some(seconds), Ok(())) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            (_, written) => return output_result(written),
        }
    }
}

fn print_json(status: &std::result::Result<Status, Failure>) -> io::Result<()> {
    let mut line = Vec::new();
    match status {
        Ok(status) => write_json(&mut line, status)?,
        Err(failure) => write_json(
            &mut line,
            &json!({
                "version": VERSION,
                "state": State::UnableToContactController,
                "well": false,
                "messages": [failure.to_string()],
                "hosts": [],
                "consumers": [],
                "requests": [],
            }),
        )?,
    }
    io::stdout().write_all(&line)
}

fn print(lines: &[String], is_first: bool) -> io::Result<()> {
    let gap = if is_first { "" } else { "\n" };
    anstream::stdout().write_all(format!("{gap}{}\n", lines.join("\n")).as_bytes())
}

/// Overwrites the screen in one write, so that it does not flicker, and never scrolls it.
fn redraw(lines: &[String], is_first: bool) -> io::Result<()> {
    let (height, width) = Term::stdout().size();
    let width = usize::from(width);
    let mut room = usize::from(height).saturating_sub(2);
    let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let mut frame = format!("{}{HOME}", if is_first { NEW_SCREEN } else { "" });
    for (place, line) in lines.iter().enumerate() {
        let length = measure_text_width(line);
        let Some(left) = room.checked_sub(length.div_ceil(width).max(1)) else {
            frame += &format!("... {}", counted((lines.len() - place) as u64, "more line"));
            frame += &format!("{ERASE_LINE}\n");
            break;
        };
        room = left;
        frame += &match has_colour {
            true => line.into(),
            false => strip_ansi_codes(line),
        };
        // In the last column, erasing would take the last character.
        if length == 0 || !length.is_multiple_of(width) {
            frame += ERASE_LINE;
        }
        frame += "\n";
    }
    let mut out = io::stdout().lock();
    out.write_all((frame + ERASE_BELOW).as_bytes())?;
    out.flush()
}
