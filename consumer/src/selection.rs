//! Which of a source's tables are wanted.

use crate::source::Source;
use crate::{Error, ErrorKind, Result, cited};

/// How many table names an error lists.
const LISTED_NAMES: usize = 20;

/// Table names and patterns. `*` stands for any text and `?` for one character; ASCII letters match
/// in either case, but within double quotes. `\*` and `\?` stand for those two characters.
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
        for pattern in &self.0 {
            refuse_twins(pattern, tables).map_err(|error| (&**pattern, error))?;
        }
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
    let is_it = |given: &str| {
        let (mut given_letters, mut found) = (letters(given), table.chars());
        given.eq_ignore_ascii_case(table)
            || given_letters.all(|it| found.next().is_some_and(|found| it.is(found)))
                && found.next().is_none()
    };
    is_it(given) || !table.contains('.') && given.strip_prefix("public.").is_some_and(is_it)
}

/// Refuses a name that fits several tables, as it can where a source tells letter cases apart.
pub(crate) fn refuse_twins<'a>(
    given: &str,
    tables: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let mut named = tables.into_iter().filter(|table| names(given, table));
    let Some((first, second)) = named
        .next()
        .and_then(|first| Some((first, named.find(|it| *it != first)?)))
    else {
        return Ok(());
    };
    let message = format!("{given} may mean {} or {}", cited(first), cited(second));
    Err(Error::new(ErrorKind::Invalid, message).with_next_step(
        "put the table's own name in double quotes, which make its letter case count, as in '\"Users\"'",
    ))
}

/// A name without a schema is in PostgreSQL's default one, which a pattern may spell out.
fn matches(pattern: &str, name: &str) -> bool {
    let by_schema = |(schema, table)| fits(schema, "public") && fits(table, name);
    fits(pattern, name) || !name.contains('.') && pattern.split_once('.').is_some_and(by_schema)
}

#[derive(Clone, Copy)]
struct Letter {
    character: char,
    is_quoted: bool,
}

impl Letter {
    /// Within quotes, a dot is not the one after a schema.
    fn is(self, found: char) -> bool {
        match self.is_quoted {
            true => self.character == found && found != '.',
            false => self.character.eq_ignore_ascii_case(&found),
        }
    }
}

/// Without the double quotes.
fn letters(pattern: &str) -> impl Iterator<Item = Letter> {
    let parts = pattern.split('"').zip([false, true].into_iter().cycle());
    parts.flat_map(|(part, is_quoted)| {
        part.chars().map(move |character| Letter {
            character,
            is_quoted,
        })
    })
}

/// A table's name may have double quotes of its own.
fn fits(pattern: &str, name: &str) -> bool {
    let plain = |character| Letter {
        character,
        is_quoted: false,
    };
    spells(pattern.chars().map(plain), name)
        || pattern.contains('"') && spells(letters(pattern), name)
}

fn spells(pattern: impl Iterator<Item = Letter>, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // `matched[n]`: the pattern so far matches the first `n` characters.
    let mut matched = vec![false; name.len() + 1];
    matched[0] = true;
    let mut pattern = pattern.peekable();
    while let Some(letter) = pattern.next() {
        let next = letter.character;
        let escaped = pattern.next_if(|it| next == '\\' && "*?".contains(it.character));
        let wanted = escaped.unwrap_or(letter);
        if next == '*' {
            (1..matched.len()).for_each(|n| matched[n] |= matched[n - 1]);
            continue;
        }
        for (n, found) in name.iter().enumerate().rev() {
            matched[n + 1] = matched[n] && (next == '?' || wanted.is(*found));
        }
        matched[0] = false;
    }
    matched[name.len()]
}
