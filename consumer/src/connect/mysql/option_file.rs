//! Option files such as `~/.my.cnf`, read as the servers' own clients read them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::{Error, ErrorKind, Result};

/// The groups that the `mysql` and `mariadb` programs read, and one for tapline alone.
const GROUPS: [&str; 6] = [
    "client",
    "client-server",
    "client-mariadb",
    "mysql",
    "mariadb-client",
    "tapline",
];
const MAX_INCLUDE_DEPTH: usize = 10;
const WRITABLE_BY_ALL: u32 = 0o002;

/// Adds the options of files to settings. A later option overrides an earlier one.
pub(super) struct Reader<'a> {
    pub settings: &'a mut Settings,
    /// With `_reports`, the group `[client_reports]` is read too.
    pub group_suffix: &'a str,
}

impl Reader<'_> {
    /// Reads a file that the user named.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let bytes =
            fs::read(path).map_err(|error| invalid(path, format!("is unreadable: {error}")));
        self.take(path, &bytes?, 0)
    }

    /// Reads a file that may be absent, or kept from this user.
    pub fn read_if_there(&mut self, path: &Path, depth: usize) -> Result<()> {
        fs::read(path).map_or(Ok(()), |bytes| self.take(path, &bytes, depth))
    }

    fn take(&mut self, path: &Path, bytes: &[u8], depth: usize) -> Result<()> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(invalid(path, "includes itself"));
        }
        let open_to_all =
            |file: fs::Metadata| file.is_file() && file.permissions().mode() & WRITABLE_BY_ALL != 0;
        // Anybody could send the rows to a server of their own.
        if path.metadata().is_ok_and(open_to_all) {
            let next_step = format!("chmod o-w {}", crate::shell_word(path.display()));
            return Err(invalid(path, "can be written by everybody").with_next_step(next_step));
        }
        if bytes.contains(&0) {
            return Err(invalid(path, "is not plain text").with_next_step("save it as UTF-8"));
        }

        let text = String::from_utf8_lossy(bytes);
        let mut wanted = None;
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            // The line is never shown, since it may hold a password.
            let fault = |what: &str| invalid(path, format!("has {what} in line {number}"));
            let line = line.trim();
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            if let Some(directive) = line.strip_prefix('!') {
                for included in included_by(directive) {
                    self.read_if_there(&included, depth + 1)?;
                }
            } else if let Some(rest) = line.strip_prefix('[') {
                let (group, _) = rest.split_once(']').ok_or_else(|| fault("no closing ]"))?;
                wanted = Some(self.wants(group.trim()));
            } else if wanted
                .ok_or_else(|| fault("an option before the first group, as [client]"))?
            {
                let option = without_comment(line);
                let (name, value) = match option.split_once('=') {
                    Some((name, value)) => (name, Some(plain(value.trim()))),
                    None => (option, None),
                };
                // Options that are not known here are meant for other programs.
                self.settings
                    .set(name.trim(), value)
                    .map_err(|what| fault(&what))?;
            }
        }
        Ok(())
    }

    fn wants(&self, group: &str) -> bool {
        let (group, suffix) = (group.to_lowercase(), self.group_suffix.to_lowercase());
        GROUPS.contains(&&*group)
            || group
                .strip_suffix(&suffix)
                .is_some_and(|g| GROUPS.contains(&g))
    }
}

fn included_by(directive: &str) -> Vec<PathBuf> {
    match directive.trim().split_once(char::is_whitespace) {
        Some(("include", file)) => vec![file.trim().into()],
        Some(("includedir", folder)) => {
            let entries = fs::read_dir(folder.trim()).into_iter().flatten().flatten();
            let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
            files.retain(|file| file.extension().is_some_and(|ending| ending == "cnf"));
            files.sort();
            files
        }
        _ => Vec::new(),
    }
}

/// Cuts the line at a `#` that stands outside quotes.
fn without_comment(line: &str) -> &str {
    let mut characters = line.char_indices();
    let mut open_quote = None;
    while let Some((at, character)) = characters.next() {
        match (open_quote, character) {
            (None, '#') => return &line[..at],
            (None, '"' | '\'') => open_quote = Some(character),
            (Some(_), '\\') => _ = characters.next(),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
    }
    line
}

/// A value without its quotes and escapes.
fn plain(value: &str) -> String {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let mut characters = within('"').or(within('\'')).unwrap_or(value).chars();
    let mut plain = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => plain.push('\n'),
            Some('t') => plain.push('\t'),
            Some('r') => plain.push('\r'),
            Some('b') => plain.push('\u{8}'),
            Some('s') => plain.push(' '),
            Some(itself @ ('"' | '\'' | '\\')) => plain.push(itself),
            other => plain.extend(['\\'].into_iter().chain(other)),
        }
    }
    plain
}

fn invalid(path: &Path, what: impl std::fmt::Display) -> Error {
    let message = format!("the option file {} {what}", path.display());
    Error::new(ErrorKind::Invalid, message).with_next_step("correct the file, or its name")
}
