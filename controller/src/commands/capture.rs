//! `tapline capture`.

use serde_json::json;
use tapline_consumer::source::{postgres, sqlite};
use tapline_consumer::{SourceUrl, Stop};

use super::Verdict;
use super::operate::conclude;
use crate::client::{self, Client};
use crate::console::Console;
use crate::failure::{Failure, Result};
use crate::protocol::{Command as Order, DrainTimeout};
use crate::signals::{abandon_on, interrupted, until};

const EXAMPLES: &str = "\
Examples:
  tapline capture remove sqlite:shop.db
  tapline capture remove sqlite:backup-of-shop.db
  tapline capture remove postgres:///shop";

/// Manage capture in a source
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tapline capture disable orders invoice
  tapline capture enable orders
  tapline capture remove sqlite:shop.db")]
pub enum Command {
    /// Have a request's source capture its tables again. They are reloaded
    #[command(after_help = "\
Examples:
  tapline capture enable orders
  tapline capture enable orders invoice")]
    Enable(Tables),

    /// Have a request's source stop capturing its tables, once their queue has drained
    ///
    /// The targets keep their rows. It lasts until `capture enable`, or until the request is
    /// started with none of its tables enabled.
    #[command(after_help = "\
Examples:
  tapline capture disable orders
  tapline capture disable orders invoice 'log_*' --drain-timeout 30")]
    Disable {
        /// How long to wait for the queue: 5 to 999, or 0 for no wait, which loses nothing queued
        #[arg(long, value_name = "MINUTES", default_value = "5")]
        drain_timeout: DrainTimeout,

        /// Although other requests or consumers of the source take these tables
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        tables: Tables,
    },

    /// Take every trace of tapline out of a source, or out of a copy of one
    ///
    /// Its journal is deleted, with the changes that targets have not applied yet. Afterwards any
    /// program can write to a SQLite database, with no extension; the journal of a copy's original
    /// is left alone. A PostgreSQL database loses its replication slot.
    #[command(after_help = EXAMPLES)]
    Remove {
        /// sqlite:PATH or postgres://HOST/DATABASE
        source: String,

        /// Although consumers of the source are running. They stop with an error
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Tables {
    /// The request
    request: String,

    /// Only these source tables; * and ? are wildcards
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn run(command: Command, console: Console, stop: &Stop) -> Result<Verdict> {
    let reply = match command {
        Command::Enable(Tables {
            request,
            tables,
            client,
        }) => {
            let order = Order::CaptureEnable { request, tables };
            until(stop, Client::new(&client)?.execute(&order)).await?
        }
        Command::Disable {
            drain_timeout,
            force,
            tables:
                Tables {
                    request,
                    tables,
                    client,
                },
        } => {
            let order = Order::CaptureDisable {
                request,
                tables,
                drain_timeout,
                force,
            };
            let client = Client::new(&client)?;
            tokio::select! {
                reply = client.execute(&order) => reply?,
                // The controller gives up the wait when its caller goes.
                () = stop.requested() => return Err(interrupted()),
            }
        }
        Command::Remove { source, force } => {
            return abandon_on(stop, move || remove(&source, force, &console)).await;
        }
    };
    conclude(reply, &console)
}

fn remove(source: &str, force: bool, console: &Console) -> Result<Verdict> {
    let source: SourceUrl = source.parse()?;
    let (removed, relief) = match &source {
        SourceUrl::Sqlite(path) => {
            refuse_in_use(&source, force)?;
            (
                sqlite::remove_capture(path)?,
                "its writers no longer need the extension",
            )
        }
        SourceUrl::Postgres(url) => {
            let consumers = refuse_in_use(&source, force)?.join(", ");
            let removed = postgres::remove_capture(url)?;
            if !consumers.is_empty() {
                console.warn(format_args!(
                    "a controller that still has this source makes a new slot when it next \
                     connects for {consumers}: take the source out of its configuration"
                ));
            }
            (removed, "the server no longer keeps WAL for it")
        }
        SourceUrl::Nats(_) => {
            return Err(
                Failure::invalid("capture cannot be removed through a relay")
                    .with_next_step("run this on the relay's machine, with the relay's source"),
            );
        }
        SourceUrl::Journal(_) => {
            let message =
                format!("the host of {source} loads tapline itself, so only it can stop capture");
            return Err(Failure::invalid(message)
                .with_next_step("stop the host, then delete the journal's folder"));
        }
    };
    let line = if removed {
        format!("removed capture from {source}; {relief}")
    } else {
        format!("{source} is not captured; there was nothing to remove")
    };
    console.report(&json!({"removed": removed}), [line])?;
    Ok(Verdict::Done)
}

/// A consumer that runs would lose changes, and a controller would start it again, and PostgreSQL's
/// capture with it. Returns the consumers that have a place in the journal.
fn refuse_in_use(source: &SourceUrl, force: bool) -> Result<Vec<String>> {
    // Removal is also the way out for a source that cannot be opened.
    let places = source.inspect().and_then(|it| it.journal().consumers());
    let places = places.unwrap_or_default();
    if let Some(place) = places.iter().find(|it| it.running && !force) {
        let message = format!(
            "nothing was removed, since the consumer {} is running",
            place.name
        );
        return Err(Failure::invalid(message).with_next_step(
            "stop tapline replicate, or take the source out of the configuration and deploy that; \
             or pass --force",
        ));
    }
    Ok(places.into_iter().map(|it| it.name).collect())
}
