//! The text of a configuration, and where things are in it.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tapline_consumer::Setting;
use toml::de::{DeTable, DeValue};

use super::Problem;
use crate::failure::{Failure, Result};
use crate::text_file::{self, Text};

/// Room for about 20,000 mappings.
const MAX_BYTES: usize = 4 << 20;

/// It has no `Debug`, since the text may hold passwords.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Document {
    /// What errors call it.
    pub name: String,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let Text { text, malformed_at } = text_file::read(path, MAX_BYTES).map_err(|error| {
            Failure::io(&format!("read {name}"), &error).with_next_step(
                "name the configuration with --config FILE; tapline run --help has an example",
            )
        })?;
        let document = Self { name, text };
        match malformed_at {
            Some(at) => Err(document.explain(
                Problem::new(at..at, "this is not UTF-8").with_next_step("save the file as UTF-8"),
            )),
            None => Ok(document),
        }
    }

    /// Its settings, whatever their layout. Text that is not TOML has none.
    pub fn table(&self) -> toml::Table {
        self.text.parse().unwrap_or_default()
    }

    /// The line itself is never shown, since it may hold a password.
    pub fn explain(&self, problem: Problem) -> Failure {
        let failure = Failure {
            next_step: problem.next_step,
            ..Failure::invalid(problem.message)
        };
        self.place(failure, problem.span.start)
    }

    /// Puts the place of a key before a failure's message.
    pub fn at(&self, path: &[&str], failure: Failure) -> Failure {
        self.place(failure, self.span(path).start)
    }

    pub fn at_setting(
        &self,
        setting: &Setting,
        table: Option<(&str, usize)>,
        failure: Failure,
    ) -> Failure {
        let index = table.map(|(_, index)| index.to_string());
        let mut path = vec!["requests", &setting.request];
        if let (Some((table, _)), Some(index)) = (table, &index) {
            path.extend(["table", table, index]);
        }
        path.push(setting.key);
        path.extend(setting.entry.as_deref());
        self.at(&path, failure)
    }

    fn place(&self, mut failure: Failure, offset: usize) -> Failure {
        let before = self.text.get(..offset).unwrap_or(&self.text);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        failure.message = format!("{}:{line}:{column}: {}", self.name, failure.message);
        failure
    }

    /// Follows as much of `path` as there is. A list's element is named by its text or its index.
    fn span(&self, path: &[&str]) -> Range<usize> {
        let root = DeValue::Table(DeTable::parse_recoverable(&self.text).0.into_inner());
        let (mut value, mut span) = (&root, 0..0);
        for &step in path {
            let found = match value {
                DeValue::Table(table) => (table.iter())
                    .find(|(key, _)| key.get_ref() == step)
                    .map(|(key, value)| (key.span(), value.get_ref())),
                DeValue::Array(list) => (list.iter())
                    .find(|element| element.get_ref().as_str() == Some(step))
                    .or_else(|| list.get(step.parse::<usize>().ok()?))
                    .map(|element| (element.span(), element.get_ref())),
                _ => None,
            };
            (span, value) = found.unwrap_or((span, value));
        }
        span
    }
}

pub(super) fn refuse_oversize(name: &str, bytes: usize) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message = format!("{name} is larger than the limit of {} MiB", MAX_BYTES >> 20);
    Err(Failure::invalid(message).with_next_step("check that --config names a configuration"))
}
