//! What the controller can be told, and what it answers.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Document;
use crate::failure::Failure;
use crate::state::State;

/// It has no `Debug`, since a configuration may hold passwords.
#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// Says what a deploy would change, without a look at the databases.
    Compare {
        config: Document,
    },
    Validate {
        config: Document,
    },
    Deploy {
        config: Document,
        #[serde(default)]
        dry_run: bool,
        #[serde(default)]
        drain_timeout: DrainTimeout,
    },
    Start(Scope),
    Stop(Scope),
    Reload {
        request: String,
        /// Patterns. None stand for all the request's tables.
        #[serde(default)]
        tables: Vec<String>,
        /// Only in this one of its targets.
        #[serde(default)]
        target: Option<String>,
    },
    /// Reloads every request of a source.
    ReloadSource {
        source: String,
        #[serde(default)]
        target: Option<String>,
    },
    CaptureEnable {
        request: String,
        #[serde(default)]
        tables: Vec<String>,
    },
    CaptureDisable {
        request: String,
        #[serde(default)]
        tables: Vec<String>,
        #[serde(default)]
        drain_timeout: DrainTimeout,
        /// Although other requests or consumers take the tables.
        #[serde(default)]
        force: bool,
    },
    QueueDelete {
        request: String,
        #[serde(default)]
        target: Option<String>,
        /// Without this, it only says what would be lost.
        #[serde(default)]
        confirmed: bool,
    },
}

impl Command {
    pub fn takes_turn(&self) -> bool {
        !matches!(
            self,
            Self::Compare { .. }
                | Self::Validate { .. }
                | Self::Deploy { dry_run: true, .. }
                | Self::CaptureDisable { .. }
                | Self::QueueDelete {
                    confirmed: false,
                    ..
                }
        )
    }
}

/// What `start` or `stop` applies to.
#[derive(Clone, Default, Deserialize, Serialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[group(required = true, multiple = false)]
pub struct Scope {
    /// Requests, by their names in the configuration
    #[arg(value_name = "REQUEST")]
    pub requests: Vec<String>,

    /// Every request
    #[arg(long)]
    pub all: bool,

    /// The connections to every target, while capture goes on
    #[arg(long)]
    pub targets: bool,
}

/// Where a command comes from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin {
    /// The controller's own user, on its machine.
    Socket,
    /// A holder of the token.
    Network,
}

/// How a command went that was carried out.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Reply {
    /// The outcome, in sentences.
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    /// What was asked for, but has not come about.
    pub faults: Vec<Failure>,
    /// What a deploy has changed, or would.
    pub changes: Vec<Change>,
    /// The requests concerned, as they stand afterwards.
    pub requests: Vec<RequestState>,
}

impl Reply {
    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// Of one order to several consumers. It is a failure only if none has carried it out.
    pub fn of_outcomes(outcomes: Vec<Result<String, Failure>>) -> Result<Self, Failure> {
        let mut reply = Self::default();
        for outcome in outcomes {
            match outcome {
                Ok(line) => reply.lines.push(line),
                Err(failure) => reply.faults.push(failure),
            }
        }
        if reply.lines.is_empty() {
            Failure::of_all(reply.faults.drain(..))?;
        }
        Ok(reply)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Change {
    pub action: Action,
    /// Such as `requests.orders`.
    pub section: String,
    /// The settings that differ. They hold no secret.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Add,
    Alter,
    Remove,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RequestState {
    pub name: String,
    pub state: State,
}

/// How many minutes to wait for a queue to drain. 0 skips the wait.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "u64")]
pub struct DrainTimeout(u64);

impl DrainTimeout {
    const RANGE: &str = "the drain timeout is in minutes: 0, or 5 to 999";

    /// `None` if there is to be no wait.
    pub fn duration(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_secs(self.0 * 60))
    }
}

impl Default for DrainTimeout {
    fn default() -> Self {
        Self(5)
    }
}

impl Display for DrainTimeout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} minutes", self.0)
    }
}

impl TryFrom<u64> for DrainTimeout {
    type Error = &'static str;

    fn try_from(minutes: u64) -> Result<Self, Self::Error> {
        match minutes {
            0 | 5..=999 => Ok(Self(minutes)),
            _ => Err(Self::RANGE),
        }
    }
}

impl FromStr for DrainTimeout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<u64>().map_err(|_| Self::RANGE)?.try_into()
    }
}
