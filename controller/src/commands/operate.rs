//! `tapline start`, `stop`, `reload` and `queue delete`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::Verdict;
use crate::client::{self, Client};
use crate::console::{Console, cited, counted, shell_word};
use crate::failure::{Failure, Result};
use crate::protocol::{Command, Reply, Scope};
use crate::signals::blocking;
use crate::state::State;
use crate::status::TableStatus;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Start requests that are stopped; they go on where they stood
///
/// Tables that an error took offline are tried again, and so is a consumer that has failed. --all
/// also ends `stop --targets`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline start orders stock
  tapline start --all
  tapline start --targets")]
pub struct Start {
    #[command(flatten)]
    scope: Scope,

    /// End only when their tables are loaded
    #[arg(long)]
    wait: bool,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn start(arguments: Start, console: &Console) -> Result<Verdict> {
    let client = Client::new(&arguments.client)?;
    let mut reply = client.execute(&Command::Start(arguments.scope)).await?;
    if arguments.wait {
        wait_for_loads(&client, &mut reply, None, console).await?;
    }
    conclude(reply, console)
}

/// Stop requests, or let go of every target; capture goes on, and changes are queued
///
/// A stop lasts until `tapline start`, also through restarts of the controller.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline stop orders
  tapline stop --all
  tapline stop --targets")]
pub struct Stop {
    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn stop(arguments: Stop, console: &Console) -> Result<Verdict> {
    let client = Client::new(&arguments.client)?;
    conclude(
        client.execute(&Command::Stop(arguments.scope)).await?,
        console,
    )
}

/// Load a request's tables again from the source, and wait for that
///
/// The other tables go on meanwhile, and readers see the old rows until the new ones are whole.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline reload orders
  tapline reload orders invoice 'invoice_*' --target reports
  tapline reload --source shop")]
pub struct Reload {
    /// The request
    #[arg(required_unless_present = "source")]
    request: Option<String>,

    /// Only these source tables; * and ? are wildcards
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,

    /// All the requests of this source, as after it was restored from a backup
    #[arg(long, value_name = "NAME", conflicts_with = "request")]
    source: Option<String>,

    /// Only in this target
    #[arg(long, value_name = "NAME")]
    target: Option<String>,

    /// End as soon as the reload is ordered for good
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn reload(arguments: Reload, console: &Console) -> Result<Verdict> {
    let (client, target) = (Client::new(&arguments.client)?, arguments.target.clone());
    let command = match arguments.source {
        Some(source) => Command::ReloadSource { source, target },
        None => Command::Reload {
            request: arguments.request.unwrap_or_default(),
            tables: arguments.tables,
            target,
        },
    };
    let mut reply = client.execute(&command).await?;
    if !arguments.no_wait {
        wait_for_loads(&client, &mut reply, arguments.target.as_deref(), console).await?;
    }
    conclude(reply, console)
}

const QUEUE_EXAMPLES: &str = "\
Examples:
  tapline queue delete orders
  tapline queue delete orders --target reports --yes";

/// Manage what a request has yet to apply
#[derive(clap::Subcommand)]
#[command(after_help = QUEUE_EXAMPLES)]
pub enum Queue {
    /// Drop a request's backlog, after saying what would be lost. Its tables then need a reload
    #[command(after_help = QUEUE_EXAMPLES)]
    Delete {
        /// The request
        request: String,

        /// Only the queue for this target
        #[arg(long, value_name = "NAME")]
        target: Option<String>,

        /// Do it without asking
        #[arg(long)]
        yes: bool,

        #[command(flatten)]
        client: client::Arguments,
    },
}

pub async fn queue(command: Queue, console: &Console) -> Result<Verdict> {
    let Queue::Delete {
        request,
        target,
        yes,
        client,
    } = command;
    let client = Client::new(&client)?;
    let delete = |confirmed| Command::QueueDelete {
        request: request.clone(),
        target: target.clone(),
        confirmed,
    };
    let may_ask = io::stdin().is_terminal() && !console.wants_json();
    if !yes {
        conclude(client.execute(&delete(false)).await?, console)?;
        if !may_ask || !blocking(is_agreed).await {
            let next_step = format!("add --yes to delete the queue of {}", shell_word(&request));
            return Err(Failure::invalid("nothing was deleted").with_next_step(next_step));
        }
    }
    conclude(client.execute(&delete(true)).await?, console)
}

fn is_agreed() -> bool {
    eprint!("Delete it? [y/N] ");
    let answer = io::stdin().lines().next().and_then(io::Result::ok);
    answer.is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// Prints a reply. What it could not bring about makes it an error.
pub fn conclude(reply: Reply, console: &Console) -> Result<Verdict> {
    console.clear_progress();
    let states = (reply.requests.iter()).map(|it| format!("{}: {}", it.name, it.state));
    console.report(&reply, reply.lines.iter().cloned().chain(states))?;
    if !console.wants_json() {
        reply.warnings.iter().for_each(|it| console.warn(it));
    }
    Failure::of_all(reply.faults).map(|()| Verdict::Done)
}

/// Follows the loads of the reply's requests to their end, and adds how they went.
pub async fn wait_for_loads(
    client: &Client,
    reply: &mut Reply,
    target: Option<&str>,
    console: &Console,
) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    while reply.faults.is_empty() {
        let status = client.status().await?;
        let mut tables: Vec<&TableStatus> = Vec::new();
        for request in status.requests.iter().filter(|it| !it.stopped) {
            if let Some(ours) = reply.requests.iter_mut().find(|it| it.name == request.name) {
                ours.state = request.state;
                let is_meant = |it: &&TableStatus| target.is_none_or(|name| it.target == name);
                tables.extend(request.tables.iter().filter(is_meant));
            }
        }
        let (loading, rest): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|it| it.state.is_loading());
        if loading.is_empty() {
            let has_failed =
                |state| matches!(state, State::InitialStateFailed | State::NotReplicating);
            let failed = rest.into_iter().find(|table| has_failed(table.state));
            reply.faults.extend(failed.map(|table| {
                let consumers = status
                    .consumers
                    .iter()
                    .filter(|it| it.target == table.target);
                let cause = consumers
                    .flat_map(|it| &it.messages)
                    .next()
                    .or(table.messages.last());
                unloaded(table, cause)
            }));
            break;
        }
        let loads = || {
            loading
                .iter()
                .filter_map(|table| table.initial_state.as_ref())
        };
        let rows = loads()
            .filter(|load| load.ended.is_none())
            .map(|it| it.rows)
            .sum();
        let [tables, so_far] = [counted(loading.len() as u64, "table"), counted(rows, "row")];
        console.progress(format_args!("loading {tables}: {so_far}"), rows, None);
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(())
}

fn unloaded(table: &TableStatus, cause: Option<&String>) -> Failure {
    let mut message = format!(
        "{} in {}: {}",
        cited(&table.source_table),
        table.target,
        table.state
    );
    message.extend(cause.map(|cause| format!(": {cause}")));
    Failure::unavailable(message).with_next_step("mend that; the load is tried again by itself")
}
