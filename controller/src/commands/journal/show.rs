//! `tapline journal show`: prints transactions, one change a line.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use tapline::{Change, Event, Operation, Position};
use tapline_consumer::SourceUrl;

use super::command;
use super::record::{Decoders, Record};
use crate::commands::Verdict;
use crate::console::{Console, output_result, printable, write_json};
use crate::failure::Result;

/// Print the committed transactions that the journal still holds
///
/// The output holds row values. It moves no consumer's position.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline journal show sqlite:shop.db | less
  tapline journal show sqlite:shop.db --json | jq 'select(.operation == \"delete\")'")]
pub struct Arguments {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,

    /// Start after the transaction at this position
    #[arg(long, value_name = "POSITION")]
    after: Option<Position>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line<'a> {
    Begin {
        position: String,
        /// Text, because tokens are larger than the numbers that many JSON readers keep exact.
        token: Option<String>,
        commit_time: String,
        origin: Option<&'a str>,
        user: Option<&'a str>,
    },
    Change {
        table: &'a str,
        operation: &'static str,
        before: Option<Record<'a>>,
        after: Option<Record<'a>>,
    },
    End {
        position: String,
    },
    Gap {
        position: String,
        cause: String,
    },
}

pub fn run(arguments: &Arguments, console: &Console) -> Result<Verdict> {
    let source = arguments.source.parse()?;
    show(&source, arguments.after, console).map_err(|mut failure| {
        if failure.is_damage() {
            failure
                .next_step
                .get_or_insert_with(|| command("check", &source));
        }
        failure
    })?;
    Ok(Verdict::Done)
}

fn show(source: &SourceUrl, after: Option<Position>, console: &Console) -> Result<()> {
    let source = source.inspect()?;
    let journal = &source.journal().local()?;
    // A busy source could keep ahead of the output for ever.
    let last = journal.end()?;
    let mut reader = match after {
        Some(position) => journal.read_after(position)?,
        None => journal.read_from_start()?,
    };
    let mut decoders = Decoders::default();
    let mut out = BufWriter::new(io::stdout());
    while let Some(event) = reader.next()? {
        let line = match &event {
            Event::Begin(transaction) if transaction.position > last => break,
            Event::Begin(transaction) => Line::Begin {
                position: transaction.position.to_string(),
                token: (transaction.token != 0).then(|| transaction.token.to_string()),
                commit_time: rfc3339(transaction.commit_time),
                origin: Some(transaction.origin).filter(|origin| !origin.is_empty()),
                user: Some(transaction.user).filter(|user| !user.is_empty()),
            },
            Event::Change(change) => change_line(change, &mut decoders)?,
            Event::End(position) => Line::End {
                position: position.to_string(),
            },
            Event::Gap(gap) => Line::Gap {
                position: gap.position.to_string(),
                cause: gap.cause.to_string(),
            },
        };
        let written = if console.wants_json() {
            write_json(&mut out, &line)
        } else {
            line.write_text(&mut out)
        };
        if written.is_err() {
            return output_result(written);
        }
    }
    output_result(out.flush())?;
    if reader.waits_at_prepare() && reader.position() < last {
        console.warn("the journal goes on, behind a transaction that its host has not decided yet");
    }
    Ok(())
}

fn change_line<'a>(change: &'a Change<'a>, decoders: &'a mut Decoders) -> Result<Line<'a>> {
    let operation = match change.operation {
        Operation::Insert => "insert",
        Operation::Update => "update",
        Operation::Delete => "delete",
        Operation::Truncate => "truncate",
        Operation::Reload => "reload",
        Operation::Define => "define",
    };
    let [before, after] = decoders.records(change)?;
    Ok(Line::Change {
        table: &change.table.name,
        operation,
        before,
        after,
    })
}

fn rfc3339(unix_microseconds: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(unix_microseconds))
        .to_string()
}

impl Line<'_> {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let text = match self {
            Self::Begin {
                position,
                token,
                commit_time,
                origin,
                user,
            } => {
                let labels = [
                    ("token", token.as_deref()),
                    ("origin", *origin),
                    ("user", *user),
                ];
                let labels = labels
                    .iter()
                    .filter_map(|(name, label)| Some(format!("  {name} {}", (*label)?)));
                format!(
                    "transaction {position}  {commit_time}{}",
                    labels.collect::<String>()
                )
            }
            Self::Change {
                table,
                operation,
                before,
                after,
            } => match (before, after) {
                (Some(before), Some(after)) => {
                    format!("  {operation} {table}: {}", before.becoming(after))
                }
                (Some(record), None) | (None, Some(record)) => {
                    format!("  {operation} {table}: {record}")
                }
                (None, None) => format!("  {operation} {table}"),
            },
            Self::End { .. } => return Ok(()),
            Self::Gap { position, cause } => format!("gap {position}  {cause}"),
        };
        writeln!(out, "{}", printable(text))
    }
}
