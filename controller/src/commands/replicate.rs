//! `tapline replicate`: the controller's consumer, with one request and no state folder.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tapline_consumer::{Counters, ErrorKind, Event, Options, Outcome, Request, Stop, TargetUrl};

use super::{Verdict, table_list};
use crate::config::{Job, Key, Target};
use crate::console::{Console, counted};
use crate::failure::{Kind, Result};
use crate::signals::interrupted;
use crate::supervisor::Consumer;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

/// Copy the source's rows to the target, then follow its transactions
///
/// Stop it at any time, in any way. The same command goes on where the target stands.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline replicate sqlite:shop.db sqlite:copy.db
  tapline replicate sqlite:shop.db postgres://localhost/reports --once --tables 'customer,invoice*'
  tapline replicate postgres:///shop jsonl:events.jsonl
  tapline replicate journal:/var/lib/nucleus/journal sqlite:copy.db")]
pub struct Arguments {
    /// sqlite:PATH, postgres://HOST/DATABASE, journal:DIR for a host that uses the C library, or nats://HOST/STREAM
    source: String,

    /// postgres://HOST/DATABASE, mysql://HOST/DATABASE, sqlite:PATH, which is created if it is missing, or for change events jsonl:PATH or jsonl:-
    target: String,

    /// End when all that was committed at the start is applied
    #[arg(long)]
    once: bool,

    /// Only these tables, separated by commas; * and ? are wildcards
    #[arg(long, value_name = "NAMES")]
    tables: Vec<String>,

    /// Apply batches, and load tables, on up to N connections each; a SQLite target takes one
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroUsize>,

    /// Replace the rows that the target's tables hold now, whoever wrote them; give it for one run only
    #[arg(long)]
    replace: bool,
}

pub async fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let Arguments {
        source,
        target,
        once,
        tables,
        parallel,
        replace,
    } = arguments;

    let options = Options {
        once,
        replace,
        ..Options::default()
    };
    let source = source.parse()?;
    let target = Target {
        url: target.parse()?,
        parallel,
    };
    let request = Request {
        tables: table_list(&tables),
        ..Request::default()
    };
    let job = Job::single(source, target, request);
    if job.target.url == TargetUrl::StandardOutput {
        console.leave_stdout();
    }
    let narrator = Arc::new(Narrator(console.clone()));
    let Ending { outcome, counters } = run_one(job, options, narrator, stop).await;
    console.clear_progress();
    let outcome = match outcome {
        // A reader that has seen enough is no failure.
        Err(failure) if failure.kind == Kind::Consumer(ErrorKind::Closed) => {
            return Ok(Verdict::Done);
        }
        outcome => outcome?,
    };
    let (event, word) = match outcome {
        Outcome::Finished => ("finished", "done"),
        Outcome::Stopped => ("stopped", "stopped"),
    };
    let loaded = counted(counters.rows_loaded, "row");
    console.report(
        &json!({"event": event, "counters": counters}),
        [format!("{word}: loaded {loaded}, {}", applied(&counters))],
    )?;
    match outcome {
        Outcome::Stopped if once => Err(interrupted()),
        _ => Ok(Verdict::Done),
    }
}

/// Hears what the consumer does.
pub trait Observer: Send + Sync {
    fn event(&self, event: &Event);
    fn sample(&self, counters: &Counters);
}

pub struct Ending {
    pub outcome: Result<Outcome>,
    pub counters: Counters,
}

/// Runs the controller's consumer, but does not start it again: a failure is the command's.
pub async fn run_one(
    job: Job,
    options: Options,
    observer: Arc<dyn Observer>,
    stop: &Stop,
) -> Ending {
    let listener = observer.clone();
    let consumer = Consumer::new(Key::default(), job, options, move |event| {
        listener.event(event)
    });
    let counters = || consumer.progress.counters();
    let mut run = std::pin::pin!(consumer.run(stop));
    loop {
        tokio::select! {
            outcome = &mut run => return Ending { outcome, counters: counters() },
            () = tokio::time::sleep(SAMPLE_INTERVAL) => observer.sample(&counters()),
        }
    }
}

pub fn changes(counters: &Counters) -> u64 {
    counters.inserts + counters.updates + counters.deletes
}

fn applied(counters: &Counters) -> String {
    let transactions = counted(counters.transactions, "transaction");
    format!(
        "applied {transactions} with {}",
        counted(changes(counters), "change")
    )
}

struct Narrator(Console);

impl Observer for Narrator {
    fn event(&self, event: &Event) {
        let console = &self.0;
        console.tell(event);
        match event {
            Event::Loading { table, .. } => {
                console.progress(format_args!("loading {table}"), 0, Some(1))
            }
            Event::Loaded { .. } => console.clear_progress(),
            _ => {}
        }
    }

    fn sample(&self, counters: &Counters) {
        match counters.loading.first() {
            Some(load) => {
                let text = format_args!("loading {}: {}", load.table, counted(load.rows, "row"));
                self.0.progress(text, load.rows, load.estimated_rows);
            }
            None => self.0.progress(applied(counters), 0, None),
        }
    }
}
