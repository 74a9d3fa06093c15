//! `tapline journal set`, `forget` and `discard`.

use std::fmt;

use bytesize::ByteSize;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;
use tapline_consumer::{SourceUrl, TargetUrl};

use super::command;
use crate::commands::Verdict;
use crate::console::{Console, counted};
use crate::failure::{Failure, Result};

/// Set the journal's size limit, and what happens when it is reached
///
/// The settings are kept in the journal, and running hosts follow them.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("setting").required(true).multiple(true),
    after_help = "\
Examples:
  tapline journal set sqlite:shop.db --size-limit 20GiB
  tapline journal set sqlite:shop.db --when-full refuse"
)]
pub struct Set {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,

    /// The most disk space that the journal may take, such as 500MB or 20GiB
    #[arg(long, value_name = "SIZE", group = "setting")]
    size_limit: Option<ByteSize>,

    /// What gives way at the limit
    #[arg(long, value_name = "POLICY", group = "setting")]
    when_full: Option<WhenFull>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    /// Reload where a target can be rebuilt from the source, and otherwise refuse
    Auto,
    /// The consumer that holds the space loses its place, and the source goes on
    Reload,
    /// The source's transactions are refused until there is room
    Refuse,
}

pub fn set(arguments: &Set, console: &Console) -> Result<Verdict> {
    let url: SourceUrl = arguments.source.parse()?;
    let source = url.inspect()?;
    let journal = &source.journal().local()?;
    journal.configure(
        arguments.size_limit.map(|size| size.0),
        arguments.when_full.map(Into::into),
    )?;
    let summary = journal.summary()?;
    let when_full = WhenFull::from(summary.when_full);
    let (used, limit) = (ByteSize(summary.bytes), ByteSize(summary.size_limit));
    console.report(
        &json!({"bytes": summary.bytes, "size_limit": summary.size_limit, "when_full": when_full}),
        [
            format!("size       {used} of {limit}"),
            format!("when full  {when_full}"),
        ],
    )?;
    Ok(Verdict::Done)
}

/// Drop a consumer's position, and free the space that it holds
///
/// The target is not touched. If its consumer returns and what it needs is gone, it reloads.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline journal forget sqlite:shop.db sqlite:old-copy.db")]
pub struct Forget {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,

    /// The consumer's target, or its name as `tapline journal check` shows it
    consumer: String,
}

pub fn forget(arguments: &Forget, console: &Console) -> Result<Verdict> {
    let url: SourceUrl = arguments.source.parse()?;
    let source = url.inspect()?;
    let journal = &source.journal().local()?;
    let before = journal.summary()?;
    let given = &arguments.consumer;
    let as_target = given
        .parse::<TargetUrl>()
        .and_then(|target| target.name())
        .ok();
    let mut names = before.consumers.iter().map(|consumer| &consumer.name);
    let Some(name) = names.find(|name| *name == given || Some(*name) == as_target.as_ref()) else {
        let next_step = format!("{}, which lists them", command("check", &url));
        return Err(
            Failure::invalid("the journal has no consumer of that name").with_next_step(next_step)
        );
    };
    journal.forget(name)?;
    let freed_bytes = before.bytes.saturating_sub(journal.summary()?.bytes);
    console.report(
        &json!({"forgotten": name, "freed_bytes": freed_bytes}),
        [format!(
            "forgot {name}, which freed {}",
            ByteSize(freed_bytes)
        )],
    )?;
    Ok(Verdict::Done)
}

/// Drop all that the journal holds: the way past damage
///
/// It records a gap, so every target is reloaded from the source. The source is not touched.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline journal discard sqlite:shop.db --yes")]
pub struct Discard {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,

    /// Do it. Without this, the command only says what would be lost
    #[arg(long)]
    yes: bool,
}

pub fn discard(arguments: &Discard, console: &Console) -> Result<Verdict> {
    let url: SourceUrl = arguments.source.parse()?;
    let source = url.inspect()?;
    let journal = &source.journal().local()?;
    let summary = journal.summary()?;
    let (contents, targets) = (
        ByteSize(summary.bytes),
        counted(summary.consumers.len() as u64, "target"),
    );
    let consequence = if source.offers_scan() {
        format!("`tapline replicate` will reload {targets}")
    } else {
        format!(
            "this source cannot be read again, so changes that have not reached {targets} are lost for good"
        )
    };
    if !arguments.yes {
        let next_step = format!("{} --yes", command("discard", &url));
        let message = format!(
            "nothing was done: discarding drops the journal's {contents}, and {consequence}"
        );
        return Err(Failure::invalid(message).with_next_step(next_step));
    }
    journal.discard()?;
    console.report(
        &json!({"discarded_bytes": summary.bytes, "targets_reload": source.offers_scan()}),
        [format!("discarded {contents}; {consequence}")],
    )?;
    Ok(Verdict::Done)
}

impl fmt::Display for WhenFull {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto: a target that can be rebuilt reloads; for any other, transactions are refused",
            Self::Reload => "reload: the consumer that holds the space loses its place",
            Self::Refuse => "refuse: the source's transactions are refused",
        })
    }
}

impl From<WhenFull> for tapline::WhenFull {
    fn from(policy: WhenFull) -> Self {
        match policy {
            WhenFull::Auto => Self::Auto,
            WhenFull::Reload => Self::Reload,
            WhenFull::Refuse => Self::Refuse,
        }
    }
}

impl From<tapline::WhenFull> for WhenFull {
    fn from(policy: tapline::WhenFull) -> Self {
        match policy {
            tapline::WhenFull::Auto => Self::Auto,
            tapline::WhenFull::Reload => Self::Reload,
            tapline::WhenFull::Refuse => Self::Refuse,
        }
    }
}
