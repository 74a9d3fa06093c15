//! Hands one alert to one receiver.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::process_group::Leader;
use super::{Alert, Receiver};
use crate::console::{Console, write_json};
use crate::outgoing;
use crate::signals::blocking;

const WEBHOOK_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

type Delivered = Result<(), String>;

#[derive(Serialize)]
#[serde(tag = "event", rename = "alert")]
struct Envelope<'a> {
    #[serde(flatten)]
    alert: &'a Alert,
    /// The field that chat services show.
    text: String,
}

impl<'a> From<&'a Alert> for Envelope<'a> {
    fn from(alert: &'a Alert) -> Self {
        let text = alert.to_string();
        Self { alert, text }
    }
}

pub struct Destination {
    pub receiver: Receiver,
    console: Console,
    client: Option<reqwest::Client>,
}

impl Destination {
    pub fn new(receiver: Receiver, console: Console) -> Self {
        Self {
            receiver,
            console,
            client: None,
        }
    }

    pub async fn deliver(&mut self, alert: &Arc<Alert>) -> Delivered {
        if let Some(words) = self.receiver.command() {
            self.run(words, alert).await
        } else if let Some(url) = self.receiver.url.clone() {
            self.post(url, alert).await
        } else {
            let (console, alert) = (self.console.clone(), alert.clone());
            blocking(move || console.report(&Envelope::from(&*alert), [&alert]))
                .await
                .map_err(|failure| failure.message)
        }
    }

    /// Only once, since a command that failed may have done a part of its work.
    async fn run(&self, words: &[String], alert: &Alert) -> Delivered {
        let mut input = Vec::new();
        write_json(&mut input, &Envelope::from(alert)).expect("an alert is plain data");
        let child = Command::new(&words[0])
            .args(&words[1..])
            .current_dir(&self.receiver.folder)
            .stdin(Stdio::piped())
            // The controller's own output may be JSON that a program reads.
            .stdout(Stdio::null())
            .process_group(0)
            .spawn();
        let mut leader = Leader(child.map_err(|error| format!("cannot start it: {error}"))?);
        let mut pipe = leader.0.stdin.take().expect("it is piped");
        let ending = async {
            // A command need not read its input.
            let _ = pipe.write_all(&input).await;
            drop(pipe);
            leader.0.wait().await
        };
        let limit = self.receiver.timeout();
        match tokio::time::timeout(limit, ending).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("it ended with {status}")),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!(
                "it was killed after {}",
                humantime::format_duration(limit)
            )),
        }
    }

    async fn post(&mut self, url: Url, alert: &Alert) -> Delivered {
        let client = match &self.client {
            Some(client) => client,
            None => {
                let client = outgoing::client(&url, None, None);
                self.client.insert(client.map_err(|error| error.message)?)
            }
        };
        let mut pauses = WEBHOOK_PAUSES.into_iter();
        loop {
            let request = client.post(url.clone()).json(&Envelope::from(alert));
            let answer = request.timeout(self.receiver.timeout()).send().await;
            let (cause, may_pass) = match answer.map(|response| response.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) => (
                    format!("it answered {status}"),
                    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                ),
                Err(error) => (outgoing::cause(error), true),
            };
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(cause),
            }
        }
    }
}
