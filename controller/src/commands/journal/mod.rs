//! `tapline journal`: looks at a source's journal and manages its space, with no controller.

mod check;
mod manage;
mod record;
mod show;

use tapline_consumer::SourceUrl;

use super::Verdict;
use crate::console::{Console, shell_word};
use crate::failure::Result;

/// Look at a source's journal, and manage its space
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tapline journal show sqlite:shop.db
  tapline journal check journal:/var/lib/nucleus/journal
  tapline journal set sqlite:shop.db --size-limit 20GiB
  tapline journal forget sqlite:shop.db sqlite:old-copy.db")]
pub enum Command {
    Show(show::Arguments),
    Check(check::Arguments),
    Set(manage::Set),
    Forget(manage::Forget),
    Discard(manage::Discard),
}

pub fn run(command: Command, console: &Console) -> Result<Verdict> {
    match command {
        Command::Show(arguments) => show::run(&arguments, console),
        Command::Check(arguments) => check::run(&arguments, console),
        Command::Set(arguments) => manage::set(&arguments, console),
        Command::Forget(arguments) => manage::forget(&arguments, console),
        Command::Discard(arguments) => manage::discard(&arguments, console),
    }
}

fn command(name: &str, source: &SourceUrl) -> String {
    format!("tapline journal {name} {}", shell_word(source))
}
