//! One file for each command.
//!
//! URLs are taken as text and parsed by the command: clap would echo a bad one, password and all.

pub mod aside;
pub mod capture;
pub mod demo;
pub mod deploy;
pub mod journal;
pub mod manuals;
pub mod operate;
pub mod relay;
pub mod replicate;
pub mod run;
pub mod schema;
pub mod status;
pub mod verify;

/// How a command that ran to its end went.
pub enum Verdict {
    Done,
    /// It looked for a fault, and found one.
    Fault,
    /// It failed, and its report says so.
    Failed,
}

/// The names in each `--tables`. Commas part them, and `\,` is a comma within one.
fn table_list(given: &[String]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for part in given.iter().flat_map(|list| list.split(',')) {
        match names.last_mut().filter(|name| name.ends_with('\\')) {
            Some(name) => name.replace_range(name.len() - 1.., &format!(",{part}")),
            None => names.push(part.to_owned()),
        }
    }
    names
}
