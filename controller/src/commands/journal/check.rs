//! `tapline journal check`: reads every frame, and says who holds the space.

use bytesize::ByteSize;
use serde::Serialize;
use tapline::{Checked, Summary};
use tapline_consumer::SourceUrl;
use tapline_consumer::source::Condition;

use super::command;
use super::manage::WhenFull;
use crate::commands::Verdict;
use crate::console::{Console, counted, shell_word};
use crate::failure::Result;

/// Check every frame, and show who holds the journal's space
///
/// Exits with 1 if the journal is damaged. It can run while the source is in use.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline journal check sqlite:shop.db
  tapline journal check journal:/var/lib/nucleus/journal --json")]
pub struct Arguments {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,
}

#[derive(Serialize)]
struct Report {
    sound: bool,
    damage: Option<String>,
    contents: Option<Contents>,
    /// Absent where the damage keeps the journal from opening.
    journal: Option<Space>,
}

#[derive(Serialize)]
struct Contents {
    frames: u64,
    transactions: u64,
    gaps: u64,
}

#[derive(Serialize)]
struct Space {
    id: String,
    folder: String,
    bytes: u64,
    segments: u64,
    size_limit: u64,
    when_full: WhenFull,
    consumers: Vec<Consumer>,
    open_transactions: Vec<OpenTransaction>,
    #[serde(flatten)]
    capture: Condition,
}

#[derive(Serialize)]
struct Consumer {
    name: String,
    running: bool,
    rebuildable: bool,
    lost_place: bool,
    held_bytes: u64,
}

#[derive(Serialize)]
struct OpenTransaction {
    /// Text, because tokens are larger than the numbers that many JSON readers keep exact.
    token: Option<String>,
    in_doubt: bool,
    held_bytes: u64,
}

pub fn run(Arguments { source }: &Arguments, console: &Console) -> Result<Verdict> {
    let source = &source.parse()?;
    let mut space = None;
    let checked = examine(source, &mut space, console);
    console.clear_progress();
    let mut lines = space
        .as_ref()
        .map_or_else(Vec::new, |space| space.lines(source));
    let report = match checked {
        Ok(Checked {
            frames,
            transactions,
            gaps,
            ..
        }) => {
            let counts = [
                counted(frames, "frame"),
                counted(transactions, "transaction"),
                counted(gaps, "gap"),
            ];
            lines.push(format!("sound: {}", counts.join(", ")));
            let contents = Some(Contents {
                frames,
                transactions,
                gaps,
            });
            Report {
                sound: true,
                damage: None,
                contents,
                journal: space,
            }
        }
        Err(failure) if failure.is_damage() => {
            lines.push(format!("DAMAGED: {}", failure.message));
            let discard = || format!("{}, which leads to a reload", command("discard", source));
            lines.push(format!(
                "  try: {}",
                failure.next_step.unwrap_or_else(discard)
            ));
            Report {
                sound: false,
                damage: Some(failure.message),
                contents: None,
                journal: space,
            }
        }
        Err(failure) => return Err(failure),
    };
    console.report(&report, lines)?;
    Ok(if report.sound {
        Verdict::Done
    } else {
        Verdict::Fault
    })
}

fn examine(source: &SourceUrl, space: &mut Option<Space>, console: &Console) -> Result<Checked> {
    let source = source.inspect()?;
    let journal = &source.journal().local()?;
    let summary = journal.summary()?;
    let total = summary.bytes;
    let show = |done| {
        console.progress(
            format_args!("checking: {}", ByteSize(done)),
            done,
            Some(total),
        )
    };
    show(0);
    *space = Some(Space::new(
        summary,
        journal.dir().display().to_string(),
        source.condition(),
    ));
    Ok(journal.check(show)?)
}

impl Space {
    fn new(summary: Summary, folder: String, capture: Condition) -> Self {
        let mut consumers: Vec<_> = (summary.consumers.into_iter())
            .map(|it| Consumer {
                name: it.name,
                running: it.running,
                rebuildable: it.rebuildable,
                lost_place: it.lost_place,
                held_bytes: it.held_bytes,
            })
            .collect();
        consumers.sort_by_key(|consumer| std::cmp::Reverse(consumer.held_bytes));
        let open_transactions = (summary.open_transactions.iter())
            .map(|it| OpenTransaction {
                token: it.token.map(|token| token.to_string()),
                in_doubt: it.in_doubt,
                held_bytes: it.held_bytes,
            })
            .collect();
        Self {
            id: summary.id.to_string(),
            folder,
            bytes: summary.bytes,
            segments: summary.segments,
            size_limit: summary.size_limit,
            when_full: summary.when_full.into(),
            consumers,
            open_transactions,
            capture,
        }
    }

    fn lines(&self, source: &SourceUrl) -> Vec<String> {
        let (used, limit) = (ByteSize(self.bytes), ByteSize(self.size_limit));
        let mut lines = vec![
            format!("journal    {} ({})", self.folder, self.id),
            format!(
                "size       {used} of {limit}, in {}",
                counted(self.segments, "segment")
            ),
            format!("when full  {}", self.when_full),
        ];
        if let Some(bytes) = self.capture.retained_wal_bytes.map(ByteSize) {
            lines.push(format!("WAL        the server keeps {bytes} for capture"));
        }
        lines.extend((self.capture.hold_up.iter()).map(|reason| format!("held up    {reason}")));
        if self.consumers.is_empty() {
            lines.push("consumer   none yet".into());
        }
        for Consumer {
            name,
            running,
            lost_place,
            held_bytes,
            ..
        } in &self.consumers
        {
            let state = if *running { "running" } else { "not running" };
            lines.push(if *lost_place {
                format!("consumer   {name}: {state}, lost its place at the size limit")
            } else {
                format!(
                    "consumer   {name}: {state}, holds {}",
                    ByteSize(*held_bytes)
                )
            });
            if !running {
                let forget = command("forget", source);
                lines.push(format!(
                    "           if it is gone for good: {forget} {}",
                    shell_word(name)
                ));
            }
        }
        for OpenTransaction {
            token,
            in_doubt,
            held_bytes,
        } in &self.open_transactions
        {
            let state = match (token, in_doubt) {
                (Some(token), true) => {
                    format!("token {token}, in doubt until the source settles it")
                }
                (Some(token), false) => format!("token {token}, being committed"),
                (None, _) => "being written".into(),
            };
            lines.push(format!(
                "open       a transaction ({state}) holds {}",
                ByteSize(*held_bytes)
            ));
        }
        lines
    }
}
