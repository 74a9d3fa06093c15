//! Users' names and paths, in the commands that messages suggest.

use std::fmt::Display;

/// One word of a command that the user may paste into a shell.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
}
