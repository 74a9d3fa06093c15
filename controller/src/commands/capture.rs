//! `tapline capture`.

use serde_json::json;
use tapline_consumer::SourceUrl;
use tapline_consumer::source::sqlite::remove_capture;

use super::Verdict;
use crate::console::Console;
use crate::failure::{Failure, Result};

const EXAMPLES: &str = "\
Examples:
  tapline capture remove sqlite:shop.db
  tapline capture remove sqlite:backup-of-shop.db";

/// Manage capture in a source
#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Take every trace of tapline out of a source, or out of a copy of one
    ///
    /// Afterwards any program can write to it, with no extension. Its journal is deleted, with the
    /// changes that targets have not applied yet. The journal of a copy's original is left alone.
    #[command(after_help = EXAMPLES)]
    Remove {
        /// sqlite:PATH
        source: String,
    },
}

pub fn run(Command::Remove { source }: Command, console: &Console) -> Result<Verdict> {
    let source: SourceUrl = source.parse()?;
    let SourceUrl::Sqlite(path) = &source else {
        let message =
            format!("the host of {source} loads tapline itself, so only it can stop capture");
        return Err(Failure::invalid(message)
            .with_next_step("stop the host, then delete the journal's folder"));
    };
    let removed = remove_capture(path)?;
    let line = if removed {
        format!("removed capture from {source}; its writers no longer need the extension")
    } else {
        format!("{source} is not captured; there was nothing to remove")
    };
    console.report(&json!({"removed": removed}), [line])?;
    Ok(Verdict::Done)
}
