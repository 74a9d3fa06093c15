//! What a configuration comes to: routes, and a job for each consumer.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use tapline_consumer::{Request, SourceUrl, TargetUrl};

#[derive(Clone, PartialEq)]
pub struct Target {
    pub url: TargetUrl,
    pub parallel: Option<NonZeroUsize>,
}

/// A request, and the names of what it connects.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub source: String,
    pub targets: Vec<String>,
    pub request: Request,
}

/// Names a consumer.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Key {
    pub source: String,
    pub target: String,
}

/// All that one consumer does.
#[derive(Clone, PartialEq)]
pub struct Job {
    pub source: SourceUrl,
    pub target: Target,
    pub requests: Vec<Request>,
    /// Why it must not connect: a secret of its source or its target cannot be read.
    pub obstacle: Option<String>,
}

impl Job {
    /// That of a configuration with this one request.
    pub fn single(source: SourceUrl, target: Target, request: Request) -> Self {
        let mut job = Self {
            source,
            target,
            requests: Vec::new(),
            obstacle: None,
        };
        job.serve(&request);
        job
    }

    pub(super) fn serve(&mut self, request: &Request) {
        self.requests.push(match self.target.url.takes_events() {
            true => request.for_events(),
            false => request.clone(),
        });
    }

    /// Whether one consumer can go from the other job to this one without a restart.
    pub fn connects_as(&self, other: &Self) -> bool {
        (&self.source, &self.target, &self.obstacle)
            == (&other.source, &other.target, &other.obstacle)
    }
}

impl Route {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.targets.iter().map(|target| Key {
            source: self.source.clone(),
            target: target.clone(),
        })
    }
}

impl Key {
    /// Those of its source and its target.
    pub fn sections(&self) -> [String; 2] {
        [
            format!("sources.{}", self.source),
            format!("targets.{}", self.target),
        ]
    }
}

impl Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} -> {}", self.source, self.target)
    }
}
