//! `start`, `stop` and `reload`.

use std::sync::Arc;

use tapline_consumer::Phase;
use tapline_consumer::selection::Selection;

use super::Controller;
use super::capture::Started;
use crate::config::{shown, suggestion};
use crate::console::{cited, counted, shell_word};
use crate::failure::{Failure, Result};
use crate::protocol::{Reply, RequestState, Scope};
use crate::state::TARGETS_STOPPED;
use crate::supervisor::{Consumer, each};

impl Controller {
    pub(super) async fn start(&self, scope: Scope) -> Result<Reply> {
        let (names, mut reply) = (self.names(&scope)?, Reply::default());
        self.save(|saved| {
            saved.targets_stopped &= !scope.targets && !scope.all;
            if scope.has_requests() {
                saved.stopped.retain(|name| !names.contains(name));
            }
        })
        .await?;
        let starting = Vec::from_iter(names.iter().filter(|_| scope.has_requests()).cloned());
        let started = self
            .start_capture(self.active().config()?, starting, &mut reply)
            .await;
        reply.faults.extend(self.obey().await);
        let active = self.active();
        if active.saved.targets_stopped {
            reply.faults.push(targets_stopped());
        }
        let mut consumers = self.consumers();
        let serves = |it: &Consumer| it.request_names().iter().any(|name| names.contains(name));
        consumers.retain(|it| serves(it) && !it.condition().is_held);
        let outcomes = each(consumers, |consumer| {
            let resumed = Vec::from_iter(names.iter().filter(|_| scope.has_requests()).cloned());
            async move {
                consumer.outcome().await?;
                resume_tables(&consumer, &resumed).await
            }
        });
        (reply.faults).extend(outcomes.await.into_iter().filter_map(Result::err));
        for name in names
            .iter()
            .filter(|it| !active.saved.stopped.contains(*it))
        {
            for consumer in active.consumers_of(name, None)? {
                if consumer.is_connected() {
                    reply
                        .faults
                        .extend(self.deliver_discards(&consumer).await.err());
                }
                tell_of_lost_tables(&consumer, name, scope.has_requests(), &started, &mut reply);
            }
        }
        reply.say(format!("started {}", scope.describe(&names)));
        Ok(self.with_states(reply, &names))
    }

    pub(super) async fn stop(&self, scope: Scope) -> Result<Reply> {
        let (names, mut reply) = (self.names(&scope)?, Reply::default());
        self.save(|saved| {
            saved.targets_stopped |= scope.targets;
            if scope.has_requests() {
                saved.stopped.extend(names.iter().cloned());
            }
        })
        .await?;
        reply.faults.extend(self.obey().await);
        let what = scope.describe(&names);
        reply.say(format!(
            "stopped {what}; capture goes on, and changes are queued"
        ));
        Ok(self.with_states(reply, &names))
    }

    pub(super) async fn reload(
        &self,
        request: &str,
        patterns: Vec<String>,
        target: Option<String>,
    ) -> Result<Reply> {
        let consumers = self.active().consumers_of(request, target.as_deref())?;
        let tables = consumers.iter().flat_map(|it| it.tables());
        let tables = tables.filter(|table| table.request == request);
        let mut names = Vec::from_iter(tables.map(|table| table.source_table));
        names.sort();
        names.dedup();
        for pattern in &patterns {
            let selection = Selection::new(std::slice::from_ref(pattern));
            if !names
                .iter()
                .any(|name| name == pattern || selection.includes(name))
            {
                let next_step = suggestion(pattern, names.iter().map(String::as_str));
                let message = format!(
                    "no table of {request} matches {pattern}",
                    request = cited(request),
                    pattern = cited(pattern)
                );
                return Err(Failure::invalid(message).with_next_step(next_step));
            }
        }
        self.order_reload(consumers, &[request.to_owned()], patterns)
            .await
    }

    /// Only a reload of all that a target has from a source may overwrite what the source has lost.
    pub(super) async fn reload_source(
        &self,
        source: &str,
        target: Option<String>,
    ) -> Result<Reply> {
        let active = self.active();
        let config = active.config()?;
        let mut consumers = self.consumers();
        consumers.retain(|it| it.key.source == source);
        if consumers.is_empty() {
            let known = config.requests.values().map(|route| route.source.as_str());
            let message = format!("no request has the source {}", shown(source));
            return Err(Failure::invalid(message).with_next_step(suggestion(source, known)));
        }
        if let Some(target) = &target {
            let next_step = suggestion(target, consumers.iter().map(|it| it.key.target.as_str()));
            consumers.retain(|it| it.key.target == *target);
            if consumers.is_empty() {
                let message = format!(
                    "{source} feeds no target {}",
                    shown(target),
                    source = cited(source)
                );
                return Err(Failure::invalid(message).with_next_step(next_step));
            }
        }
        let mut names = Vec::from_iter(consumers.iter().flat_map(|it| it.request_names()));
        names.sort();
        names.dedup();
        self.order_reload(consumers, &names, Vec::new()).await
    }

    async fn order_reload(
        &self,
        consumers: Vec<Arc<Consumer>>,
        requests: &[String],
        patterns: Vec<String>,
    ) -> Result<Reply> {
        if self.active().saved.targets_stopped {
            return Err(targets_stopped());
        }
        for consumer in &consumers {
            self.deliver_discards(consumer).await?;
        }
        let outcomes = each(consumers, |consumer| {
            let (mut names, patterns) = (consumer.request_names(), patterns.clone());
            names.retain(|name| requests.contains(name));
            async move {
                let what = match patterns.is_empty() {
                    true => names.join(", "),
                    false => format!("{} of {}", patterns.join(", "), names[0]),
                };
                let ordered = consumer.steer(move |it| match patterns.is_empty() {
                    true => it.reload_requests(&names),
                    false => it.reload(&names[0], &patterns),
                });
                ordered.await?;
                consumer.outcome().await?;
                Ok(format!("reloading {what} in {}", consumer.key.target))
            }
        });
        let mut reply = Reply::of_outcomes(outcomes.await)?;
        let saved = self.active().saved.clone();
        for name in requests.iter().filter(|it| saved.stopped.contains(*it)) {
            let warning = format!(
                "{name} is stopped, and is loaded once it is started",
                name = cited(name)
            );
            reply.warnings.push(warning);
        }
        Ok(self.with_states(reply, requests))
    }

    /// The requests that a command concerns. One unknown name refuses it whole.
    fn names(&self, scope: &Scope) -> Result<Vec<String>> {
        let active = self.active();
        let config = active.config()?;
        if [scope.all, scope.targets, !scope.requests.is_empty()]
            .iter()
            .filter(|it| **it)
            .count()
            != 1
        {
            return Err(
                Failure::invalid("the command does not say what it applies to")
                    .with_next_step("name some requests, or all, or the targets"),
            );
        }
        for name in &scope.requests {
            config.request(name)?;
        }
        let is_meant = |name: &&String| scope.requests.is_empty() || scope.requests.contains(name);
        Ok(config.requests.keys().filter(is_meant).cloned().collect())
    }

    pub(super) fn with_states(&self, mut reply: Reply, names: &[String]) -> Reply {
        let requests = self.status().requests.into_iter();
        let requests = requests.filter(|request| names.contains(&request.name));
        reply.requests.extend(requests.map(|request| RequestState {
            name: request.name,
            state: request.state,
        }));
        reply
    }
}

/// Lets the tables that an error took offline try again from where they stand.
async fn resume_tables(consumer: &Consumer, requests: &[String]) -> Result<()> {
    for table in consumer.tables() {
        let is_held_back = table.phase == Phase::Offline && !table.is_catching_up;
        if is_held_back && table.position.is_some() && requests.contains(&table.request) {
            let resumed = consumer.steer(move |it| it.resume(&table.request, &table.source_table));
            resumed.await?;
        }
    }
    Ok(())
}

/// It is a fault if a request that was to start has no other table.
fn tell_of_lost_tables(
    consumer: &Consumer,
    request: &str,
    was_to_start: bool,
    started: &Started,
    reply: &mut Reply,
) {
    let tables = consumer
        .tables()
        .into_iter()
        .filter(|it| it.request == request);
    let (lost, others): (Vec<_>, Vec<_>) = tables.partition(|it| {
        it.phase == Phase::Offline
            && it.position.is_none()
            && !started.was_disabled(request, &it.source_table)
    });
    if lost.is_empty() || !consumer.is_connected() {
        return;
    }
    let (tables, target) = (counted(lost.len() as u64, "table"), &consumer.key.target);
    let message = format!(
        "{request} has {tables} offline in {target}, with no queue to go on from",
        request = cited(request)
    );
    let failure =
        Failure::invalid(message).with_next_step(format!("tapline reload {}", shell_word(request)));
    match was_to_start && others.is_empty() {
        true => reply.faults.push(failure),
        false => reply.warnings.push(failure.to_string()),
    }
}

fn targets_stopped() -> Failure {
    Failure::unavailable(TARGETS_STOPPED).with_next_step("tapline start --targets")
}

impl Scope {
    fn has_requests(&self) -> bool {
        !self.targets
    }

    fn describe(&self, names: &[String]) -> String {
        match self.targets {
            true => "the targets".to_owned(),
            false => names.join(", "),
        }
    }
}
