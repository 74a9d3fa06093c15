//! `validate` and `deploy`. All checks come before the one write that makes a deploy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use tapline_consumer::Phase;

use super::beginning::Beginning;
use super::store::{Place, Saved, SavedConsumer};
use super::{Active, Controller, rollback};
use crate::config::{Config, Document, Job, Key, remote};
use crate::console::{cited, counted, timestamp};
use crate::deploy::{self, Findings, KnownTable, Rigour};
use crate::failure::{Failure, Result};
use crate::protocol::{DrainTimeout, Origin, Reply};
use crate::signals::blocking;
use crate::supervisor::each;

/// A configuration that has passed the checks.
struct Proposal {
    config: Arc<Config>,
    findings: Findings,
}

impl Controller {
    pub(super) fn compare(&self, document: Document, origin: Origin) -> Result<Reply> {
        Ok(self.changes(&self.resolve(document, origin)?))
    }

    pub(super) async fn validate(&self, document: Document, origin: Origin) -> Result<Reply> {
        deploy::validate(self.resolve(document, origin)?).await
    }

    pub(super) async fn rehearse(&self, document: Document, origin: Origin) -> Result<Reply> {
        let proposal = self.propose(document, origin, Rigour::Full).await?;
        let mut reply = self.changes(&proposal.config);
        reply.warnings.extend(proposal.findings.warnings);
        reply.say("the checks have passed; nothing was deployed");
        Ok(reply)
    }

    pub(super) async fn deploy(
        &self,
        document: Document,
        origin: Origin,
        timeout: DrainTimeout,
    ) -> Result<Reply> {
        let deployed = async {
            let proposal = self.propose(document, origin, Rigour::Full).await?;
            self.install(proposal, timeout).await
        };
        deployed.await.inspect_err(|it| self.fail_deploy(it))
    }

    /// The deploy of a first run, which goes ahead although a database is down.
    pub async fn deploy_first(&self, document: Document) -> Result<Reply> {
        let _turn = self.0.turn.lock().await;
        let proposal = self.propose(document, Origin::Socket, Rigour::WhatAnswers);
        self.install(proposal.await?, DrainTimeout::default()).await
    }

    fn resolve(&self, document: Document, origin: Origin) -> Result<Config> {
        if origin == Origin::Network {
            let deployed = self.active().saved.config.clone().unwrap_or_default();
            remote::refuse_excess(&document, &deployed, &self.0.folder, self.state_folder())?;
        }
        Config::new(document, &self.0.folder)
    }

    pub(super) fn changes(&self, config: &Config) -> Reply {
        let active = self.active();
        let deployed = active.saved.config.clone().unwrap_or_default();
        deploy::changes(&deployed, active.config.as_deref(), config)
    }

    /// A consumer that stays as it is, is not checked: its outage must not hold up the deploy.
    async fn propose(
        &self,
        document: Document,
        origin: Origin,
        rigour: Rigour,
    ) -> Result<Proposal> {
        let (config, active) = (Arc::new(self.resolve(document, origin)?), self.active());
        let (jobs, old_jobs) = (config.jobs(), active.jobs());
        let known = (active.consumers.iter())
            .filter(|(key, _)| jobs.get(key) == old_jobs.get(key))
            .map(|(key, it)| {
                (
                    key.clone(),
                    it.tables().into_iter().map(Into::into).collect(),
                )
            });
        let findings = deploy::check(&config, known.collect(), rigour).await?;
        Ok(Proposal { config, findings })
    }

    async fn install(&self, proposal: Proposal, timeout: DrainTimeout) -> Result<Reply> {
        let Proposal { config, findings } = proposal;
        let (jobs, old_jobs) = (config.jobs(), self.active().jobs());
        let mut reply = self.changes(&config);
        reply.warnings.extend(findings.warnings);
        self.drain(&jobs, timeout, &mut reply).await?;
        let consumers = saved_consumers(&jobs, findings.tables, &self.active().saved)?;
        let (wanted, begun) = (Beginning::all(&jobs)?, Beginning::all(&old_jobs)?);
        let mut way_back = self.way_back(&jobs, &consumers).await;
        self.save(|saved| {
            (saved.leftovers).extend(begun.iter().map(|it| it.place.clone()));
            (saved.leftovers).retain(|place| !wanted.iter().any(|it| it.place.is(place)));
            // The places that were read from disk lack the passwords that forgetting them takes.
            for SavedConsumer { place, .. } in &mut saved.consumers {
                place.url = old_jobs.get(&place.key).map(|job| job.source.clone());
            }
            saved.set_consumers(consumers);
            saved.stopped.retain(|it| config.requests.contains_key(it));
            saved.config = Some(config.document.clone());
            saved.deployed = Some(timestamp(SystemTime::now()));
        })
        .await?;

        self.start_capture_of_new(&config, &mut reply).await;
        for beginning in wanted.into_iter().filter(|it| !it.is_among(&begun)) {
            if let Some(Ok(way_back)) = &mut way_back {
                way_back.saved.leftovers.push(beginning.place.clone());
            }
            self.begin(beginning, &mut reply).await;
        }
        let mut failures = self.activate(config.clone()).await;
        let is_touched = |key: &Key| jobs.get(key) != old_jobs.get(key);
        let mut touched = self.consumers();
        touched.retain(|it| is_touched(&it.key) && !it.condition().is_held);
        let outcomes = each(touched, |it| async move { it.outcome().await }).await;
        failures.extend(outcomes.into_iter().filter_map(Result::err));
        if let Some(way_back) = way_back.filter(|_| failures.iter().any(rollback::is_cause)) {
            match way_back {
                Ok(way_back) => return Err(self.roll_back(way_back, failures).await),
                Err(why) => reply
                    .warnings
                    .push(format!("the deploy stands, since {why}")),
            }
        }
        reply.faults.extend(failures);
        self.tidy(&mut reply).await;

        match reply.changes.len() {
            0 => reply.say("nothing has changed"),
            changes => reply.say(format!("deployed {}", counted(changes as u64, "change"))),
        }
        let mut concerned = Vec::from_iter(config.requests.iter());
        concerned.retain(|(_, route)| route.keys().any(|key| is_touched(&key)));
        let names = Vec::from_iter(concerned.into_iter().map(|(name, _)| name.clone()));
        Ok(self.with_states(reply, &names))
    }

    /// Waits until the requests that are altered or removed have applied their queues.
    async fn drain(
        &self,
        jobs: &BTreeMap<Key, Job>,
        timeout: DrainTimeout,
        reply: &mut Reply,
    ) -> Result<()> {
        let (Some(duration), active) = (timeout.duration(), self.active()) else {
            return Ok(());
        };
        let mut wanted = BTreeMap::new();
        for (key, old) in active.jobs() {
            let (consumer, new) = (&active.consumers[&key], jobs.get(&key));
            let condition = consumer.condition();
            let kept = new.filter(|new| new.connects_as(&old));
            let is_stuck = condition.is_held || condition.failure.is_some();
            let mut behind = consumer.tables();
            behind.retain(|it| {
                it.phase == Phase::Offline && it.position.is_some() && !it.is_catching_up
            });
            let mut names = Vec::new();
            for request in &old.requests {
                let name = &request.name;
                let stays = new.is_some_and(|new| new.requests.iter().any(|it| it.name == *name));
                if kept.is_some_and(|kept| kept.requests.contains(request)) {
                    continue;
                } else if !is_stuck && !condition.stopped.contains(name) {
                    // A drain passes over it, and its queue would go with the request.
                    if let Some(table) = behind.iter().find(|it| !stays && it.request == *name) {
                        let table = &table.source_table;
                        return Err(undrained(format!(
                            "{table} of {name} is offline in {}",
                            key.target,
                            table = cited(table),
                            name = cited(name)
                        )));
                    }
                    names.push(name.clone());
                } else if stays {
                    // This deploy may be the cure, and the queue outlasts it.
                    let warning = format!(
                        "{name} is not running for {key}, so it was not drained",
                        name = cited(name)
                    );
                    reply.warnings.push(warning);
                } else if self.queued_rows(&key, name).await != Some(0) {
                    return Err(undrained(format!(
                        "{name} is not running for {key}",
                        name = cited(name)
                    )));
                }
            }
            wanted.extend((!names.is_empty()).then_some((key, names)));
        }
        let consumers = wanted.keys().map(|key| active.consumers[key].clone());
        let drains = each(consumers, |consumer| {
            let names = wanted[&consumer.key].clone();
            async move {
                let steering = consumer.steering.clone();
                match blocking(move || steering.drain_requests(&names, duration)).await {
                    true => Ok(()),
                    false => Err(undrained(format!("{} has taken {timeout}", consumer.key))),
                }
            }
        });
        tokio::select! {
            biased;
            drains = drains => Failure::of_all(drains.into_iter().filter_map(Result::err)),
            () = self.0.overruled.notified() => Err(undrained("a later command cut the wait short".into())),
        }
    }
}

impl Active {
    pub(super) fn jobs(&self) -> BTreeMap<Key, Job> {
        self.config.as_ref().map(|it| it.jobs()).unwrap_or_default()
    }
}

fn undrained(why: String) -> Failure {
    Failure::unavailable(format!(
        "nothing was deployed: a queue has not drained, as {why}"
    ))
    .with_next_step(
        "let it catch up, or deploy with --drain-timeout 0; a request that is removed then \
             never applies what it has queued",
    )
}

fn saved_consumers(
    jobs: &BTreeMap<Key, Job>,
    mut tables: BTreeMap<Key, Vec<KnownTable>>,
    old: &Saved,
) -> Result<Vec<SavedConsumer>> {
    let saved = |(key, job): (&Key, &Job)| {
        let stays = |name: &&String| job.requests.iter().any(|it| it.name == **name);
        Ok(SavedConsumer {
            place: Place {
                key: key.clone(),
                source: job.source.to_string(),
                name: job.target.url.name()?,
                url: Some(job.source.clone()),
            },
            tables: tables.remove(key).unwrap_or_default(),
            discarded: old.discarded(key).filter(stays).cloned().collect(),
        })
    };
    jobs.iter().map(saved).collect()
}
