//! Finishes what a command could not, because a source or a target was down.

use std::time::Duration;

use tapline_consumer::{ErrorKind, SourceUrl};

use super::Controller;
use super::store::Place;
use crate::alert::{self, Alert, Severity};
use crate::console::shell_word;
use crate::failure::{Failure, Kind, Result};
use crate::protocol::Reply;
use crate::signals::blocking;

const INTERVAL: Duration = Duration::from_secs(2);
/// Commands wait meanwhile, so a source that does not answer is given up on, and asked seldom.
const SOURCE_PATIENCE: Duration = Duration::from_secs(10);
const SOURCE_INTERVAL: Duration = Duration::from_secs(60);

impl Controller {
    pub(super) async fn keep_tidy(&self) {
        let mut sources_due = tokio::time::Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let Ok(_turn) = self.0.turn.try_lock() else {
                continue;
            };
            self.try_resuming().await;
            for consumer in self.consumers().iter().filter(|it| it.is_connected()) {
                // It is tried again, and the status tells why the consumer is in trouble.
                let _ = self.deliver_discards(consumer).await;
            }
            if sources_due <= tokio::time::Instant::now() {
                let mut reply = Reply::default();
                self.tidy(&mut reply).await;
                if !reply.warnings.is_empty() {
                    sources_due = tokio::time::Instant::now() + SOURCE_INTERVAL;
                }
            }
        }
    }

    /// Has the journals forget the consumers that are gone, so that those hold no space.
    pub(super) async fn tidy(&self, reply: &mut Reply) {
        let active = self.active();
        for place in &active.saved.leftovers {
            // The same target may be back under another URL, and need the backlog.
            let heir = active.consumers.get(&place.key);
            if active.config.is_none() || heir.is_some_and(|heir| !heir.is_connected()) {
                continue;
            }
            if let Err(failure) = self.forget(place).await {
                let (source, name) = (shell_word(&place.source), shell_word(&place.name));
                let warning = format!(
                    "the journal may still hold space for {}: {}; try: tapline journal forget {source} {name}",
                    place.key, failure.message
                );
                reply.warnings.push(warning.clone());
                if failure.kind == Kind::Consumer(ErrorKind::Unavailable) {
                    continue;
                }
                (self.0.alerts).raise(Alert::new(Severity::Warning, alert::Kind::Event, warning));
            }
            let saved = self.save(|saved| saved.leftovers.retain(|it| !it.is(place)));
            reply
                .warnings
                .extend(saved.await.err().map(|it| it.to_string()));
        }
    }

    pub(super) async fn forget(&self, place: &Place) -> Result<()> {
        let config = self.config().unwrap_or_default();
        let configured = config
            .sources
            .values()
            .find(|it| it.to_string() == place.source);
        let source: SourceUrl = match configured.or(place.url.as_ref()) {
            Some(source) => source.clone(),
            None => place.source.parse()?,
        };
        let name = place.name.clone();
        let forgotten = blocking(move || {
            let source = source.inspect()?;
            let journal = source.journal();
            // One that runs has taken the place over.
            if journal
                .consumers()?
                .iter()
                .any(|it| it.name == name && !it.running)
            {
                journal.forget(&name)?;
            }
            Ok(())
        });
        let forgotten = tokio::time::timeout(SOURCE_PATIENCE, forgotten).await;
        forgotten.unwrap_or_else(|_| Err(Failure::unavailable("the source does not answer")))
    }
}
