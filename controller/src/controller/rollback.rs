//! Takes a deploy back when one of its consumers turns out not to work, which no check had shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use tapline_consumer::{ErrorKind, Kind as RequestKind};

use super::Controller;
use super::queue::beyond_reload;
use super::store::{Place, Saved, SavedConsumer};
use crate::config::{Config, Job, Key};
use crate::console::cited;
use crate::failure::{Failure, Kind};
use crate::protocol::Reply;
use crate::signals::blocking;

/// What ran before a deploy.
pub(super) struct WayBack {
    config: Arc<Config>,
    /// With the places that only the deploy has made among its leftovers.
    pub saved: Saved,
}

/// An outage passes, and a row or a restored source is mended by commands that need the deploy.
pub(super) fn is_cause(failure: &Failure) -> bool {
    use ErrorKind::{
        Invalid, Io, Journal, Mismatch, Occupied, SameDatabase, SecondConsumer, Source, Target,
    };
    matches!(
        failure.kind,
        Kind::Consumer(
            Invalid
                | Io
                | Journal
                | Mismatch
                | Occupied
                | SameDatabase
                | SecondConsumer
                | Source
                | Target
        )
    )
}

impl Controller {
    /// Before a deploy is saved. `None` if nothing runs, and otherwise the way or why there is none.
    pub(super) async fn way_back(
        &self,
        jobs: &BTreeMap<Key, Job>,
        consumers: &[SavedConsumer],
    ) -> Option<Result<WayBack, String>> {
        let active = self.active();
        let config = active.config.clone()?;
        for (key, old) in config.jobs() {
            // A consumer that is removed whole keeps its place until the deploy has succeeded.
            let Some(new) = jobs.get(&key).filter(|new| **new != old) else {
                continue;
            };
            let consumer = &active.consumers[&key];
            if consumer.condition().failure.is_some() {
                return Some(Err(format!("{key} had failed before it too")));
            }
            for request in old.requests.iter().filter(|it| !new.requests.contains(it)) {
                let is_copy = request.kind == RequestKind::Copy;
                if is_copy || beyond_reload(consumer, &request.name).await.is_some() {
                    let name = cited(&request.name);
                    return Some(Err(format!("no reload could put {name} back as it was")));
                }
            }
        }
        let mut saved = Saved::clone(&active.saved);
        for SavedConsumer { place, .. } in consumers {
            let is_known = saved.consumers.iter().any(|it| it.place.is(place));
            if !is_known && !is_taken(place.clone()).await {
                saved.leftovers.push(place.clone());
            }
        }
        Some(Ok(WayBack { config, saved }))
    }

    /// `failures` are the deploy's, and at least one. Returns them as one, with what was done.
    pub(super) async fn roll_back(&self, way: WayBack, mut failures: Vec<Failure>) -> Failure {
        // They name a source whose capture the deploy has started.
        let mut reply = Reply {
            warnings: self.changes(&way.config).warnings,
            ..Reply::default()
        };
        match self.save(|saved| *saved = way.saved).await {
            Ok(()) => {
                failures[0]
                    .message
                    .insert_str(0, "the deploy was rolled back: ");
                failures.extend(self.activate(way.config).await);
                self.tidy(&mut reply).await;
                reply.warnings.iter().for_each(|it| log::warn!("{it}"));
            }
            Err(unsaved) => {
                failures[0]
                    .message
                    .insert_str(0, "the deploy stands, and cannot be rolled back: ");
                failures.push(unsaved);
            }
        }
        Failure::of_all(failures).expect_err("there is at least one")
    }
}

/// Whether the journal has the place already, as after `replicate`. Its backlog must then stay.
async fn is_taken(place: Place) -> bool {
    let look = move || match place.url?.inspect() {
        Ok(source) => source.journal().has_place(&place.name).ok(),
        Err(error) => (error.kind() != ErrorKind::Unavailable).then_some(false),
    };
    blocking(look).await.unwrap_or(true)
}
