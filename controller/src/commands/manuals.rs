//! `tapline manuals`: writes the man pages and the shell completions, for installers.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::Verdict;
use crate::failure::{Failure, Result};

/// Where each shell looks, under a `share` folder.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "tapline"),
    (Shell::Fish, "fish/vendor_completions.d", "tapline.fish"),
    (Shell::Zsh, "zsh/site-functions", "_tapline"),
];

/// Write the man pages, and completions for bash, fish and zsh
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline manuals ~/.local/share")]
pub struct Arguments {
    /// A folder that is laid out like /usr/share
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments, command: Command) -> Result<Verdict> {
    write(&folder, command)
        .map_err(|error| Failure::io(&format!("write to {}", folder.display()), &error))?;
    Ok(Verdict::Done)
}

fn write(share: &Path, mut command: Command) -> io::Result<()> {
    let made = |folder| {
        let folder = share.join(folder);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    let mut documented = command.clone().disable_help_subcommand(true);
    documented.build();
    write_pages(&made("man/man1")?, &documented)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "tapline", &mut script);
        fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}

fn write_pages(folder: &Path, command: &Command) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("tapline ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    // The examples would be run together and hyphenated.
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    fs::write(folder.join(man.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|command| write_pages(folder, command))
}
