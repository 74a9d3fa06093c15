//! The JetStream stream that carries the feeds.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, PublishAckFuture, PublishError,
};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use async_nats::jetstream::{Context, ErrorCode};
use bytes::Bytes;
use serde_json::Value;

use super::RelayOptions;
use crate::nats::broker::jetstream;
use crate::nats::message::block_bytes;
use crate::nats::{NatsUrl, of_broker};
use crate::{Error, ErrorKind, Result, cited};

const DEFAULT_MAX_BYTES: u64 = 1 << 30;
const MIN_MAX_BYTES: u64 = 4 << 20;
/// Whatever is older is sent again from the journal, so rows need not lie on the broker for longer.
pub(super) const MAX_AGE: Duration = Duration::from_secs(3600);

pub(super) struct Stream {
    url: NatsUrl,
    client: Client,
    context: Context,
    options: RelayOptions,
    /// Its description, which keeps a second source out of it.
    owner: String,
    max_bytes: AtomicU64,
    /// All that this relay has put in it.
    pub bytes_sent: AtomicU64,
    /// Of the message that was acknowledged last.
    pub sequence: AtomicU64,
    /// Something has failed that a missing stream would explain.
    pub is_doubted: AtomicBool,
    /// Once this process has served it, a refusal is an outage: a server that is shutting down says
    /// that it has no JetStream.
    pub has_served: AtomicBool,
}

impl Stream {
    pub fn new(url: &NatsUrl, client: Client, options: RelayOptions, source: &str) -> Self {
        let mut context = jetstream(url, client.clone());
        // Long enough for what is in flight to pass a slow link.
        context.set_timeout(Duration::from_secs(30));
        Self {
            url: url.clone(),
            client,
            context,
            options,
            owner: format!("tapline relay of {source}"),
            max_bytes: DEFAULT_MAX_BYTES.into(),
            bytes_sent: 0.into(),
            sequence: 0.into(),
            is_doubted: true.into(),
            has_served: false.into(),
        }
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes.load(Relaxed)
    }

    pub fn block_bytes(&self) -> usize {
        block_bytes(self.client.max_payload())
    }

    /// Creates it if it is missing, and gives it the settings that were asked for.
    pub async fn ensure(&self) -> Result<()> {
        if !self.is_doubted.load(Relaxed) {
            return Ok(());
        }
        let (url, options) = (&self.url, self.options);
        if options.max_bytes.is_some_and(|bytes| bytes < MIN_MAX_BYTES) {
            let message = format!("a stream needs at least {} MiB", MIN_MAX_BYTES >> 20);
            return Err(Error::new(ErrorKind::Invalid, message).with_next_step("raise --max-bytes"));
        }
        let max_bytes = options
            .max_bytes
            .map(|it| it.try_into().unwrap_or(i64::MAX));
        let with_options = |config: Config| Config {
            num_replicas: options.replicas.unwrap_or(config.num_replicas),
            max_bytes: max_bytes.unwrap_or(config.max_bytes),
            ..config
        };
        let new = with_options(Config {
            name: url.stream.clone(),
            description: Some(self.owner.clone()),
            subjects: vec![url.subject("feed.*")],
            num_replicas: 1,
            max_bytes: DEFAULT_MAX_BYTES as i64,
            max_age: MAX_AGE,
            discard: DiscardPolicy::Old,
            ..Config::default()
        });
        // A cluster without a leader does not answer, and may have one a moment later.
        let mut context = self.context.clone();
        context.set_timeout(Duration::from_secs(2));
        let found = context.get_or_create_stream(new).await;
        let found = found.map_err(|error| self.refusal(&error))?;
        let found = &found.cached_info().config;
        if found.description.as_ref() != Some(&self.owner) {
            let owner = found.description.as_deref().unwrap_or("another program's");
            let message = format!(
                "the stream {url} is not this source's: it is {}",
                cited(owner)
            );
            return Err(Error::new(ErrorKind::Occupied, message)
                .with_next_step("choose another stream, or delete that one"));
        }
        let wanted = with_options(found.clone());
        if wanted != *found {
            (update(&context, &wanted).await).map_err(|error| self.refusal(&error))?;
        }
        let max_bytes = u64::try_from(wanted.max_bytes).unwrap_or(DEFAULT_MAX_BYTES);
        self.max_bytes.store(max_bytes.max(MIN_MAX_BYTES), Relaxed);
        self.is_doubted.store(false, Relaxed);
        self.has_served.store(true, Relaxed);
        Ok(())
    }

    fn refusal(&self, error: &CreateStreamError) -> Error {
        let message = format!("the broker cannot give the stream {}: {error}", self.url);
        let CreateStreamErrorKind::JetStream(error) = error.kind() else {
            return of_broker(format!(
                "{message}; is JetStream enabled, and has it a leader?"
            ));
        };
        let next_step = match error.error_code() {
            _ if self.has_served.load(Relaxed) => return of_broker(message),
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED | ErrorCode::STREAM_INVALID_CONFIG => {
                "ask for no more --replicas than the cluster has servers, and five at most"
            }
            ErrorCode::STORAGE_RESOURCES_EXCEEDED
            | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
            | ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED => {
                "give JetStream and the account more room, or lower --max-bytes"
            }
            ErrorCode::MAXIMUM_STREAMS_LIMIT => "allow the account another stream",
            ErrorCode::NO_LIMITS => "give the account limits for this number of --replicas",
            ErrorCode::STREAM_SUBJECT_OVERLAP => "take tapline's subjects out of the other stream",
            ErrorCode::JETSTREAM_NOT_ENABLED | ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => {
                "enable JetStream, for the server and for the account"
            }
            _ => return of_broker(message),
        };
        Error::new(ErrorKind::Source, message).with_next_step(next_step)
    }

    /// Returns once the message is queued.
    pub async fn publish(&self, feed: u64, message: Bytes) -> Result<PublishAckFuture> {
        self.bytes_sent.fetch_add(message.len() as u64, Relaxed);
        let subject = self.url.subject(format_args!("feed.{feed}"));
        (self.context.publish(subject, message).await).map_err(|error| self.not_stored(&error))
    }

    pub async fn stored(&self, acknowledgement: PublishAckFuture) -> Result<()> {
        let stored = acknowledgement
            .await
            .map_err(|error| self.not_stored(&error))?;
        self.sequence.store(stored.sequence, Relaxed);
        Ok(())
    }

    fn not_stored(&self, error: &PublishError) -> Error {
        self.is_doubted.store(true, Relaxed);
        let url = &self.url;
        of_broker(format!(
            "the broker of {url} does not store what the relay publishes: {error}"
        ))
    }
}

/// Keeps the settings that [`Config`] has no field for, such as a later server's compression.
async fn update(context: &Context, wanted: &Config) -> Result<(), CreateStreamError> {
    let request = |verb: &'static str, body: Value| async move {
        let subject = format!("STREAM.{verb}.{}", wanted.name);
        match context.request(subject, &body).await? {
            Response::<Value>::Ok(info) => Ok(info),
            Response::Err { error } => Err(CreateStreamError::from(error)),
        }
    };
    let info = request("INFO", Value::Null).await?;
    let mut config = info["config"].as_object().cloned().unwrap_or_default();
    config.insert("num_replicas".to_owned(), wanted.num_replicas.into());
    config.insert("max_bytes".to_owned(), wanted.max_bytes.into());
    request("UPDATE", config.into()).await.map(drop)
}
