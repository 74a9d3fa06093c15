//! A request and its answer, which may take several messages.

use async_nats::{Client, StatusCode, Subject};
use futures_util::StreamExt;
use serde::Serialize;

use super::call::{Answer, to_json};
use super::message::{Packed, block_bytes, pack};
use super::{closed, garbled};
use crate::{Error, ErrorKind, Result};

/// `None` means that nobody listens to the subject.
pub(crate) async fn ask(
    client: &Client,
    subject: String,
    question: &impl Serialize,
) -> Result<Option<Answer>> {
    let (inbox, question) = (client.new_inbox(), to_json(question));
    if question.len() > client.max_payload() {
        let message = format!(
            "a call of {} bytes exceeds the broker's limit",
            question.len()
        );
        return Err(Error::new(ErrorKind::Invalid, message).with_next_step("raise its max_payload"));
    }
    let mut parts = client
        .subscribe(inbox.clone())
        .await
        .map_err(|_| closed())?;
    let asked = client.publish_with_reply(subject, inbox, question.into());
    asked.await.map_err(|_| closed())?;
    let mut answer = Vec::new();
    loop {
        let part = parts.next().await.ok_or_else(closed)?;
        if part.status == Some(StatusCode::NO_RESPONDERS) {
            return Ok(None);
        }
        let packed = Packed::new(&part.payload)?;
        packed.append_to(&mut answer)?;
        // In an answer, a part's offset is the length of the whole.
        match packed.offset.cmp(&(answer.len() as u64)) {
            std::cmp::Ordering::Less => return Err(garbled()),
            std::cmp::Ordering::Equal => return Ok(Some(Answer(answer))),
            std::cmp::Ordering::Greater => {}
        }
    }
}

/// If it is lost, the caller gives up by itself.
pub(crate) async fn answer(client: &Client, inbox: Subject, answer: Answer) {
    for block in answer.0.chunks(block_bytes(client.max_payload())) {
        let part = pack(answer.0.len() as u64, block);
        drop(client.publish(inbox.clone(), part).await);
    }
}
