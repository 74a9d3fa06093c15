//! `tapline validate` and `tapline deploy`.

use serde_json::json;

use super::Verdict;
use super::operate::{conclude, wait_for_loads};
use crate::client::{self, Client};
use crate::config::{self, Config, Document};
use crate::console::Console;
use crate::failure::{Kind, Result};
use crate::protocol::{Action, Change, Command, DrainTimeout, Reply};

/// Check a configuration, and the databases that it names. Nothing is changed
///
/// It checks rights, keys, types, expressions and user exits, that no two requests write one
/// table, and that the requests form no cycle. It needs no controller; one that runs does the
/// checks, since it has the secrets.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline validate
  tapline validate --config next.toml --json")]
pub struct Validate {
    #[command(flatten)]
    client: client::Arguments,
}

pub async fn validate(arguments: Validate, console: &Console) -> Result<Verdict> {
    let path = &arguments.client.config;
    let config = Document::read(path)?;
    let command = Command::Validate {
        config: config.clone(),
    };
    let client = Client::new(&arguments.client);
    let is_remote = client.as_ref().is_ok_and(Client::is_remote);
    let asked = async { client?.execute(&command).await };
    let reply = match asked.await {
        Err(failure) if failure.kind == Kind::Unreachable && !is_remote => {
            crate::deploy::validate(Config::new(config, &config::folder(path))?).await?
        }
        reply => reply?,
    };
    conclude(reply, console)
}

/// Show what a configuration changes, and hand it to the running controller
///
/// Only what has changed is disturbed, after its queue has drained, and only what is new is
/// loaded. If anything is refused, the old configuration goes on running.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline deploy --dry-run
  tapline deploy --wait
  tapline deploy --controller https://replica.example.org:7480 --token-file token")]
pub struct Deploy {
    /// Show the changes and check them, but deploy nothing
    #[arg(long)]
    dry_run: bool,

    /// How long altered and removed requests may take to apply their queues: 0 (no wait), or 5 to 999
    #[arg(long, value_name = "MINUTES", default_value = "5")]
    drain_timeout: DrainTimeout,

    /// End only when the new tables are loaded
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,

    #[command(flatten)]
    client: client::Arguments,
}

pub async fn deploy(arguments: Deploy, console: &Console) -> Result<Verdict> {
    let config = Document::read(&arguments.client.config)?;
    let client = Client::new(&arguments.client)?;
    let comparison = Command::Compare {
        config: config.clone(),
    };
    // The changes are shown before the wait. What is wrong, the deploy itself tells and records.
    match client.execute(&comparison).await {
        Ok(Reply { changes, .. }) if !console.wants_json() => {
            console.report(&json!(null), changes.iter().flat_map(lines))?;
        }
        Err(failure) if failure.kind == Kind::Unreachable => return Err(failure),
        _ => {}
    }
    let command = Command::Deploy {
        config,
        dry_run: arguments.dry_run,
        drain_timeout: arguments.drain_timeout,
    };
    console.progress("checking, draining and deploying", 0, None);
    let mut reply = client.execute(&command).await?;
    if arguments.wait {
        wait_for_loads(&client, &mut reply, None, console).await?;
    }
    conclude(reply, console)
}

fn lines(change: &Change) -> impl Iterator<Item = String> {
    let sign = match change.action {
        Action::Add => '+',
        Action::Alter => '~',
        Action::Remove => '-',
    };
    let details = change.details.iter().map(|line| format!("    {line}"));
    [format!("{sign} {}", change.section)]
        .into_iter()
        .chain(details)
}
