//! Users' names and paths, as messages show them.

use std::fmt::Display;

/// A name in double quotes. Unlike `{:?}`, it keeps the combining marks that many scripts need.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.escape_debug()).replace("\\'", "'")
}

/// One word of a command that the user may paste into a shell.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
}
