//! `queue delete`. It must work on a target that is down, which is when it is wanted most.

use std::sync::Arc;

use tapline_consumer::{Kind, Link, SourceUrl, Strategy};

use super::Controller;
use super::beginning::Beginning;
use crate::config::Key;
use crate::console::{cited, counted, shell_word};
use crate::failure::Result;
use crate::protocol::Reply;
use crate::signals::blocking;
use crate::supervisor::Consumer;

impl Controller {
    pub(super) async fn delete_queue(
        &self,
        request: &str,
        target: Option<String>,
        confirmed: bool,
    ) -> Result<Reply> {
        let consumers = self.active().consumers_of(request, target.as_deref())?;
        let mut reply = Reply::default();
        for Consumer { key, .. } in consumers.iter().map(Arc::as_ref) {
            let queued = self.queued_rows(key, request).await;
            let queued = queued.map_or("all changes".to_owned(), |rows| counted(rows, "change"));
            let verb = if confirmed { "dropped" } else { "this drops" };
            let target = &key.target;
            reply.say(format!(
                "{verb} {queued} that {request} has queued for {target}",
                request = cited(request)
            ));
        }
        if !confirmed {
            reply.say("its tables are then offline until they are reloaded");
            reply
                .warnings
                .extend(beyond_reload(&consumers[0], request).await);
            return Ok(reply);
        }

        self.save(|saved| {
            for consumer in &consumers {
                if let Some(it) = saved.consumer_mut(&consumer.key) {
                    it.discarded.insert(request.to_owned());
                }
            }
        })
        .await?;
        reply.faults.extend(self.obey().await);
        for it in Beginning::all(&self.active().jobs())? {
            // A consumer that is connected sees to it.
            let is_away = |own: &Arc<Consumer>| own.key == it.place.key && !own.is_connected();
            if it.request == request && consumers.iter().any(is_away) {
                reply.faults.extend(self.forget(&it.place).await.err());
            }
        }
        for consumer in &consumers {
            if !consumer.is_connected() || self.deliver_discards(consumer).await.is_err() {
                self.discard_without_target(consumer, &mut reply).await;
            }
        }
        reply.say(format!(
            "its tables are offline until: tapline reload {}",
            shell_word(request)
        ));
        Ok(self.with_states(reply, &[request.to_owned()]))
    }

    /// Tells a target of the queues that were deleted. Until then their requests count as stopped.
    pub(super) async fn deliver_discards(&self, consumer: &Consumer) -> Result<()> {
        let saved = self.active().saved.clone();
        for request in saved.discarded(&consumer.key) {
            let name = request.clone();
            consumer.steer(move |it| it.discard(&name)).await?;
            self.save(|saved| {
                if let Some(it) = saved.consumer_mut(&consumer.key) {
                    it.discarded.remove(request);
                }
            })
            .await?;
            self.obey().await;
        }
        Ok(())
    }

    /// A consumer has one place in the journal, which can go only if none of its requests needs it.
    async fn discard_without_target(&self, consumer: &Arc<Consumer>, reply: &mut Reply) {
        let (saved, key) = (self.active().saved.clone(), &consumer.key);
        let mut others = consumer.request_names();
        others.retain(|name| saved.discarded(key).all(|it| it != name));
        let Some(it) = saved.consumer(key).filter(|_| others.is_empty()) else {
            let others = others.join(", ");
            return reply.warnings.push(format!(
                "{key} is offline, so no space is freed while the journal keeps the queue of {others}"
            ));
        };
        consumer.halt().await;
        let forgotten = self.forget(&it.place).await;
        reply.faults.extend(forgotten.err().map(|it| it.of(key)));
        reply.faults.extend(self.obey().await);
    }

    /// As of now. `None` if the journal cannot tell.
    pub(super) async fn queued_rows(&self, key: &Key, request: &str) -> Option<u64> {
        if self.active().saved.discarded(key).any(|it| it == request) {
            return Some(0);
        }
        let reading = self.0.gauges.fresh_reading(key).await?;
        let tables = reading.requests.get(request).into_iter().flatten();
        let rows = tables.map(|(_, waiting)| waiting.rows).sum();
        (rows > 0 || !reading.lag.estimated).then_some(rows)
    }
}

/// What a reload cannot bring back.
pub(super) async fn beyond_reload(consumer: &Consumer, name: &str) -> Option<String> {
    let request = consumer.requests().into_iter().find(|it| it.name == name)?;
    let strategies = request.mappings.iter().filter_map(|it| it.strategy);
    let has_history = (strategies.chain([request.strategy])).any(|it| it != Strategy::Mirror);
    let source = consumer.source.clone();
    let lacks_scans = move || {
        matches!(source, SourceUrl::Journal(_) | SourceUrl::Nats(_))
            && source.inspect().is_ok_and(|it| !it.offers_scan())
    };
    let why = if blocking(lacks_scans).await {
        "its source cannot be read again"
    } else if has_history || request.kind == Kind::Changes {
        "it keeps changes, and a reload brings back only rows"
    } else {
        return None;
    };
    Some(format!("{why}, so those changes are lost for good"))
}

impl Consumer {
    pub(super) fn is_connected(&self) -> bool {
        !self.condition().is_held && self.progress.link() == Link::Up
    }
}
