//! Which of a source's tables are wanted.

use crate::source::Source;
use crate::{Error, ErrorKind, Result, cited};

/// How many table names an error lists.
const LISTED_NAMES: usize = 20;

/// Table names and patterns. `*` stands for any text and `?` for one character; ASCII letters match
/// in either case. `\*` and `\?` stand for those two characters.
#[derive(Clone, Debug)]
pub struct Selection(Vec<String>);

impl Selection {
    /// No patterns select every table.
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.to_vec())
    }

    /// Whether a table is wanted.
    pub fn includes(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| matches(pattern, name))
    }

    /// Whether a table is a secondary partition of one that is wanted.
    pub(crate) fn includes_primary_of(&self, name: &str, source: &mut dyn Source) -> Result<bool> {
        let mut partitions = source.partitions()?.into_iter();
        Ok(partitions.any(|(secondary, primary)| secondary == name && self.includes(&primary)))
    }

    /// Refuses a pattern that matches none of the tables, since it is most likely a slip.
    pub fn check(&self, tables: &[String]) -> Result<(), (&str, Error)> {
        let unmatched = |pattern: &&String| !tables.iter().any(|name| matches(pattern, name));
        let Some(pattern) = self.0.iter().find(unmatched) else {
            return Ok(());
        };
        let mut names: Vec<&str> = tables.iter().map(String::as_str).collect();
        if names.len() > LISTED_NAMES {
            names.truncate(LISTED_NAMES);
            names.push("...");
        }
        let next_step = match names.as_slice() {
            [] => "have the source capture a table first".to_owned(),
            names => format!("choose among {}", names.join(", ")),
        };
        let message = format!("no captured table matches {}", cited(pattern));
        let error = Error::new(ErrorKind::Invalid, message);
        Err((pattern, error.with_next_step(next_step)))
    }
}

/// Whether a name, in which no character is a wildcard, is that of a table.
pub(crate) fn names(given: &str, table: &str) -> bool {
    let is_it = |given: &str| given.eq_ignore_ascii_case(table);
    is_it(given) || !table.contains('.') && given.strip_prefix("public.").is_some_and(is_it)
}

/// A name without a schema is in PostgreSQL's default one, which a pattern may spell out.
fn matches(pattern: &str, name: &str) -> bool {
    let by_schema = |(schema, table)| fits(schema, "public") && fits(table, name);
    fits(pattern, name) || !name.contains('.') && pattern.split_once('.').is_some_and(by_schema)
}

fn fits(pattern: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // `matched[n]`: the pattern so far matches the first `n` characters.
    let mut matched = vec![false; name.len() + 1];
    matched[0] = true;
    let mut pattern = pattern.chars().peekable();
    while let Some(next) = pattern.next() {
        let escaped = pattern.next_if(|it| next == '\\' && "*?".contains(*it));
        let wanted = escaped.unwrap_or(next);
        if next == '*' {
            (1..matched.len()).for_each(|n| matched[n] |= matched[n - 1]);
            continue;
        }
        for (n, found) in name.iter().enumerate().rev() {
            matched[n + 1] = matched[n] && (next == '?' || wanted.eq_ignore_ascii_case(found));
        }
        matched[0] = false;
    }
    matched[name.len()]
}
