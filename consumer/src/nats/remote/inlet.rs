//! Takes a feed from the stream, and gives its records in order or fails.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::{Client, Message, Subscriber};
use futures_util::{FutureExt, StreamExt};

use super::link::{Line, Link, PATIENCE};
use crate::error::stopped;
use crate::nats::broker::{RUNTIME, jetstream};
use crate::nats::call::{Attached, BEAT_INTERVAL, Call, FeedState};
use crate::nats::message::Packed;
use crate::nats::record::LENGTH_BYTES;
use crate::nats::{closed, of_broker};
use crate::threads::lock;
use crate::{Error, Result};

/// The relay is told at once when so much more has been read. Its window is at least twice that.
const NEWS_BYTES: u64 = 512 << 10;
/// A buffer that has grown beyond this for one value is given back.
const KEPT_BYTES: usize = 4 << 20;

pub(crate) struct Inlet {
    ticket: Ticket,
    client: Client,
    messages: Option<Subscriber>,
    bytes: Vec<u8>,
    consumed: usize,
    /// The feed's offset of what comes next, and the last one that the relay was told at once.
    offset: u64,
    told: u64,
    /// Since when the relay has published more than has come.
    overdue_since: Option<Instant>,
}

/// A reader's claim on a feed.
struct Ticket {
    link: Link,
    number: u64,
    has_missed: bool,
}

impl Inlet {
    pub fn open(link: &Link, attached: &Attached) -> Result<Self> {
        let (offset, feed, sequence) = (attached.offset, attached.feed, attached.sequence);
        lock(&link.readers).insert(attached.ticket, (offset, FeedState::default()));
        let mut ticket = Ticket {
            link: link.clone(),
            number: attached.ticket,
            has_missed: true,
        };
        let (client, messages) = link.run(|line| subscribe(line, feed, sequence))?;
        ticket.has_missed = false;
        Ok(Self {
            ticket,
            client,
            messages: Some(messages),
            bytes: Vec::new(),
            consumed: 0,
            offset,
            told: offset,
            overdue_since: None,
        })
    }

    #[inline]
    pub fn bytes(&self, record: Range<usize>) -> &[u8] {
        &self.bytes[record]
    }

    /// The place of the next record, if all of it is here.
    #[inline]
    pub fn take(&mut self) -> Option<Range<usize>> {
        let record = self.peek()?;
        self.consumed = record.end;
        Some(record)
    }

    #[inline]
    pub fn peek(&self) -> Option<Range<usize>> {
        let (length, rest) = self.bytes[self.consumed..].split_first_chunk()?;
        let (start, length) = (
            self.consumed + LENGTH_BYTES,
            u32::from_le_bytes(*length) as usize,
        );
        (rest.len() >= length).then_some(start..start + length)
    }

    pub fn is_spare(&self) -> bool {
        lock(&self.ticket.link.readers)[&self.ticket.number]
            .1
            .is_spare
    }

    /// Takes a message that has arrived, and tells whether there was one.
    pub fn receive(&mut self) -> Result<bool> {
        match self.next_message().now_or_never() {
            Some(message) => self.accept(message?).map(|()| true),
            None => self.look().map(|()| false),
        }
    }

    /// Waits for a message, for a short while at most.
    pub fn wait(&mut self, timeout: Duration, woken: impl Future) -> Result<()> {
        let line = Arc::clone(&self.ticket.link);
        let message = line.stop.wait_for(line.fuse.guard(async {
            tokio::select! {
                biased;
                message = self.next_message() => message.map(Some),
                _ = woken => Ok(None),
                () = tokio::time::sleep(timeout.min(BEAT_INTERVAL)) => Ok(None),
            }
        }));
        match message.ok_or_else(stopped)?? {
            Some(message) => self.accept(message),
            None => self.look(),
        }
    }

    async fn next_message(&mut self) -> Result<Message> {
        let messages = self.messages.as_mut().expect("it is taken only in `drop`");
        messages.next().await.ok_or_else(closed)
    }

    fn accept(&mut self, message: Message) -> Result<()> {
        if message.status.is_some() {
            // The broker sends no more until it is told that this point has been reached.
            let stalled = (message.headers.as_ref()).and_then(|it| it.get("Nats-Consumer-Stalled"));
            if let Some(subject) = message.reply.or(stalled.map(|it| it.as_str().into())) {
                let client = self.client.clone();
                RUNTIME.spawn(async move { client.publish(subject, "".into()).await });
            }
            return Ok(());
        }
        let packed = Packed::new(&message.payload).map_err(|error| self.missed(error))?;
        if packed.offset < self.offset {
            return Ok(());
        } else if packed.offset > self.offset {
            let url = &self.ticket.link.url;
            let message = format!("messages are missing from {url}, so the relay sends them again");
            return Err(self.missed(of_broker(message)));
        }
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        if self.bytes.len() < KEPT_BYTES / 4 {
            self.bytes.shrink_to(KEPT_BYTES);
        }
        packed
            .append_to(&mut self.bytes)
            .map_err(|error| self.missed(error))?;
        (self.offset, self.overdue_since) = (self.offset + packed.length as u64, None);
        let link = &self.ticket.link;
        lock(&link.readers)
            .entry(self.ticket.number)
            .and_modify(|it| it.0 = self.offset);
        if self.offset >= self.told + NEWS_BYTES {
            self.told = self.offset;
            link.news.notify_one();
        }
        Ok(())
    }

    /// Nothing has come. Should something have?
    fn look(&mut self) -> Result<()> {
        let link = &self.ticket.link;
        link.fuse.check()?;
        let state = lock(&link.readers)[&self.ticket.number].1.clone();
        if let Some(failure) = state.failure {
            return Err(failure.into());
        }
        if state.published > self.offset
            && self
                .overdue_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > PATIENCE
        {
            let url = &link.url;
            let message =
                format!("the broker of {url} does not deliver what the relay has published");
            return Err(self.missed(of_broker(message)));
        }
        Ok(())
    }

    fn missed(&mut self, error: Error) -> Error {
        self.ticket.has_missed = true;
        error
    }
}

async fn subscribe(line: Arc<Line>, feed: u64, sequence: u64) -> Result<(Client, Subscriber)> {
    let (client, url) = (line.feed_client().await?, &line.url);
    let inbox = client.new_inbox();
    let messages = client
        .subscribe(inbox.clone())
        .await
        .map_err(|_| closed())?;
    // The broker keeps nothing for this reader: its place is its position in the journal.
    let config = push::Config {
        deliver_subject: inbox,
        filter_subject: url.subject(format_args!("feed.{feed}")),
        deliver_policy: match sequence {
            0 => DeliverPolicy::All,
            start_sequence => DeliverPolicy::ByStartSequence { start_sequence },
        },
        ack_policy: AckPolicy::None,
        flow_control: true,
        idle_heartbeat: PATIENCE / 2,
        num_replicas: 1,
        memory_storage: true,
        ..push::Config::default()
    };
    let mut context = jetstream(url, client.clone());
    context.set_timeout(PATIENCE);
    let created = context.create_consumer_on_stream(config, &url.stream).await;
    created.map_err(|error| of_broker(format!("the broker of {url} does not deliver: {error}")))?;
    Ok((client, messages))
}

impl Drop for Inlet {
    fn drop(&mut self) {
        // A subscriber says goodbye in a task.
        let _runtime = RUNTIME.enter();
        self.messages.take();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.link.readers).remove(&self.number);
        let (ticket, has_missed) = (self.number, self.has_missed);
        match has_missed {
            true => self.link.insist(Call::Detach { ticket, has_missed }),
            false => self.link.tell(Call::Detach { ticket, has_missed }),
        }
    }
}
