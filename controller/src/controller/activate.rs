//! Brings the consumers into line with what is saved.

use std::collections::BTreeMap;
use std::sync::Arc;

use tapline_consumer::Options;

use super::Controller;
use crate::config::{Config, Job, Key};
use crate::failure::Failure;
use crate::supervisor::{Consumer, each};

impl Controller {
    /// Runs the configuration that is saved, if there is one. If it cannot be resolved, the
    /// controller stays up, so that a deploy can mend it.
    pub async fn resume(&self) {
        let _turn = self.0.turn.lock().await;
        self.try_resuming().await;
    }

    /// Starts what has been waiting for a secret, and leaves alone what runs.
    pub(super) async fn try_resuming(&self) {
        let active = self.active();
        let lacks_some = active
            .config
            .as_ref()
            .is_none_or(|it| !it.unread.is_empty());
        let Some(mut document) = active.saved.config.as_ref().filter(|_| lacks_some).cloned()
        else {
            return;
        };
        document.name += " (as deployed)";
        let places = active.saved.consumers.iter().map(|it| &it.place);
        let stand_ins = places.flat_map(|it| {
            (it.key.sections().into_iter()).zip([it.source.clone(), it.name.clone()])
        });
        let config = match Config::resume(document, &self.0.folder, &stand_ins.collect()) {
            Ok(config) => Arc::new(config),
            Err(failure) => return self.fail_deploy(&failure),
        };
        let is_better = active.config.as_ref().is_none_or(|old| {
            config.unread.len() < old.unread.len()
                && config.unread.keys().all(|it| old.unread.contains_key(it))
        });
        if is_better {
            self.activate(config.clone()).await;
            if let Err(failure) = Failure::of_all(config.unread.values().cloned()) {
                self.fail_deploy(&failure);
            }
        }
    }

    /// Touches only the consumers that differ. Returns what has not taken effect yet.
    pub(super) async fn activate(&self, config: Arc<Config>) -> Vec<Failure> {
        let (old, jobs) = (self.active(), config.jobs());
        let old_jobs = old.config.as_ref().map(|it| it.jobs()).unwrap_or_default();
        let stays = |key: &Key| (jobs.get(key)).is_some_and(|job| job.connects_as(&old_jobs[key]));
        let (mut consumers, ended): (BTreeMap<_, _>, _) =
            (old.consumers.clone().into_iter()).partition(|(key, _)| stays(key));
        each(ended.into_values(), |consumer| consumer.halt()).await;

        for (key, job) in &jobs {
            let consumer = consumers.entry(key.clone());
            let consumer = consumer.or_insert_with(|| self.consumer(key, job));
            let tables = old
                .saved
                .consumer(key)
                .into_iter()
                .flat_map(|it| &it.tables);
            consumer.expect(tables.map(Into::into).collect());
        }
        self.0.alerts.set_receivers(&config.alerts);
        self.0.gauges.watch(config.clone(), consumers.clone());
        self.change(|active| {
            (active.config, active.consumers) = (Some(config), consumers);
            active.deploy_failure = None;
        });
        let changed = each(self.consumers(), |consumer| {
            let requests = jobs[&consumer.key].requests.clone();
            async move { consumer.set_requests(requests).await }
        });
        let mut failures = Vec::from_iter(changed.await.into_iter().filter_map(Result::err));
        failures.extend(self.obey().await);
        failures
    }

    /// Has every consumer follow the saved stops. Returns what has not taken effect yet.
    pub(super) async fn obey(&self) -> Vec<Failure> {
        let saved = self.active().saved.clone();
        let is_held = saved.targets_stopped || self.0.stop.is_requested();
        let obeyed = each(self.consumers(), |consumer| {
            let mut stopped = consumer.request_names();
            stopped.retain(|name| {
                saved.stopped.contains(name) || saved.discarded(&consumer.key).any(|it| it == name)
            });
            async move {
                if is_held {
                    consumer.hold().await;
                }
                let obeyed = consumer.set_stopped(stopped).await;
                if !is_held {
                    consumer.supervise();
                }
                obeyed
            }
        });
        let failures = obeyed.await.into_iter().filter_map(Result::err).collect();
        self.0.stirred.notify_one();
        failures
    }

    fn consumer(&self, key: &Key, job: &Job) -> Arc<Consumer> {
        let listener = self.listener(key.clone());
        Consumer::new(key.clone(), job.clone(), Options::default(), listener)
    }
}
