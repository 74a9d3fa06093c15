//! Why a command ended with status 2.

use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tapline_consumer::ErrorKind;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    pub next_step: Option<String>,
    /// What else was found by the same check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Failure>,
    /// The target table that is at fault.
    #[serde(skip)]
    pub table: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Interrupted,
    /// No controller answers.
    Unreachable,
    /// The caller may not do this.
    Forbidden,
    /// A fault in tapline itself.
    Internal,
    #[serde(untagged)]
    Consumer(ErrorKind),
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            next_step: None,
            table: None,
            others: Vec::new(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::Consumer(ErrorKind::Invalid), message)
    }

    pub fn io(doing: &str, error: &io::Error) -> Self {
        Self::new(
            Kind::Consumer(ErrorKind::Io),
            format!("cannot {doing}: {error}"),
        )
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Kind::Consumer(ErrorKind::Unavailable), message)
    }

    /// The first, with the others attached, if there is any.
    pub fn of_all(failures: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut failures = failures.into_iter();
        failures.next().map_or(Ok(()), |mut first| {
            first.others.extend(failures);
            Err(first)
        })
    }

    pub fn is_damage(&self) -> bool {
        self.kind == Kind::Consumer(ErrorKind::Damaged)
    }

    pub fn with_next_step(self, next_step: impl Into<String>) -> Self {
        Self {
            next_step: Some(next_step.into()),
            ..self
        }
    }
}

/// The cause and the next step, on one line.
impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.next_step {
            Some(next_step) => write!(formatter, "{}; try: {next_step}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl From<tapline_consumer::Error> for Failure {
    fn from(error: tapline_consumer::Error) -> Self {
        let passes = error.kind() == ErrorKind::Unavailable;
        let next_step = error
            .next_step()
            .or(passes.then_some("run the command again when it is free"));
        Self {
            kind: Kind::Consumer(error.kind()),
            message: error.to_string(),
            next_step: next_step.map(str::to_owned),
            table: error.table().map(str::to_owned),
            others: Vec::new(),
        }
    }
}

impl From<tapline::Error> for Failure {
    fn from(error: tapline::Error) -> Self {
        tapline_consumer::Error::from(error).into()
    }
}
