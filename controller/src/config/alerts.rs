//! `[[alerts]]`.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Interval, Problem, Secret};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Severity {
    #[default]
    #[serde(alias = "info")]
    Info,
    #[serde(alias = "warning")]
    Warning,
    #[serde(alias = "severe")]
    Severe,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    #[serde(default)]
    log: bool,
    command: Option<Spanned<Vec<String>>>,
    webhook: Option<Spanned<Secret>>,
    /// The least that it is told of.
    #[serde(default)]
    pub severity: Severity,
    timeout: Option<Spanned<Interval>>,
    #[serde(skip)]
    pub url: Option<Url>,
    /// Where the command runs.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Receiver {
    pub fn log() -> Self {
        Self {
            log: true,
            ..Self::default()
        }
    }

    /// `span` is that of the section, and `folder` that of the configuration.
    pub fn check(&mut self, span: Range<usize>, folder: &Path) -> Result<(), Problem> {
        let ways = [self.log, self.command.is_some(), self.webhook.is_some()];
        if ways.into_iter().filter(|&is_given| is_given).count() != 1 {
            return Err(
                Problem::new(span, "a receiver of alerts needs exactly one destination")
                    .with_next_step(
                        "give each [[alerts]] one of `command`, `webhook` and `log = true`",
                    ),
            );
        }
        if let Some(words) = &self.command
            && words.get_ref().first().is_none_or(String::is_empty)
        {
            return Err(Problem::new(words.span(), "the command names no program")
                .with_next_step(r#"write ["program", "argument"]; no shell reads them"#));
        }
        if let Some(timeout) = self.timeout.as_ref().filter(|_| self.timeout().is_zero()) {
            return Err(
                Problem::new(timeout.span(), "no alert is delivered in no time")
                    .with_next_step(r#"write, say, "10s""#),
            );
        }
        if let Some(webhook) = &self.webhook {
            let problem = |message| Problem::new(webhook.span(), message);
            let url = Url::parse(&webhook.get_ref().read(folder).map_err(problem)?).ok();
            let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
            self.url = Some(url.ok_or_else(|| {
                problem("the webhook is not a URL".into()).with_next_step("write https://HOST/PATH")
            })?);
        }
        self.folder = Path::new(".").join(folder);
        Ok(())
    }

    pub fn command(&self) -> Option<&[String]> {
        Some(self.command.as_ref()?.get_ref())
    }

    pub fn is_log(&self) -> bool {
        self.log
    }

    pub fn timeout(&self) -> Duration {
        let given = self.timeout.as_ref();
        given.map_or(DEFAULT_TIMEOUT, |timeout| timeout.get_ref().0)
    }
}

impl PartialEq for Receiver {
    fn eq(&self, other: &Self) -> bool {
        (self.command(), &self.url, self.severity, self.timeout())
            == (other.command(), &other.url, other.severity, other.timeout())
    }
}

/// Arguments, and all of a URL but its host, may be secrets.
impl fmt::Display for Receiver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.command(), &self.url) {
            (Some(words), _) => write!(out, "the alert command {}", words[0]),
            (_, Some(url)) => write!(out, "the webhook at {}", url.origin().ascii_serialization()),
            _ => out.write_str("the log"),
        }
    }
}
