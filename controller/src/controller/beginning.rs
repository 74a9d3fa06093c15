//! Has requests for changes begin at their deploy, however late their targets are reached.

use std::collections::BTreeMap;

use tapline_consumer::{Kind, Progress, Stop, TargetUrl, beginning};

use super::Controller;
use super::store::Place;
use crate::config::{Job, Key};
use crate::console::cited;
use crate::failure::Result;
use crate::protocol::Reply;
use crate::signals::blocking;

/// Where a request for changes begins for one of its targets.
pub(super) struct Beginning {
    pub place: Place,
    pub request: String,
    target: TargetUrl,
}

impl Beginning {
    pub fn all(jobs: &BTreeMap<Key, Job>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (key, job) in jobs {
            for request in job.requests.iter().filter(|it| it.kind == Kind::Changes) {
                all.push(Self {
                    place: Place {
                        key: key.clone(),
                        source: job.source.to_string(),
                        name: beginning::place(&job.target.url.name()?, &request.name),
                        url: Some(job.source.clone()),
                    },
                    request: request.name.clone(),
                    target: job.target.url.clone(),
                });
            }
        }
        Ok(all)
    }

    pub fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.place.is(&self.place))
    }
}

impl Controller {
    /// Before the request is activated.
    pub(super) async fn begin(&self, beginning: Beginning, reply: &mut Reply) {
        let Place { key, url, .. } = beginning.place;
        let (source, request) = (url.expect("it is of a job"), beginning.request.clone());
        let progress = Progress::new(self.listener(key.clone()));
        let marked = blocking(move || {
            let (target, request) = (&beginning.target, &beginning.request);
            beginning::mark(&source, target, request, &progress, &Stop::default())
        });
        if let Err(error) = marked.await {
            let request = cited(&request);
            reply.warnings.push(format!(
                "{request} takes no changes until {key} has reached both its ends: {error}"
            ));
        }
    }
}
