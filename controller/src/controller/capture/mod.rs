//! `capture enable` and `capture disable`, and the rule for requests that start.

mod drain;
mod switch;

use std::sync::Arc;

use tapline_consumer::Stop;

use super::Controller;
use crate::config::Config;
use crate::failure::Result;
use crate::protocol::Reply;
use crate::signals::blocking;
pub(super) use switch::{Disabling, Started};

impl Controller {
    pub(super) async fn enable_capture(
        &self,
        request: String,
        tables: Vec<String>,
    ) -> Result<Reply> {
        let this = self.clone();
        blocking(move || switch::enable(&this, &request, &tables)).await
    }

    /// It takes no turn, since its drain may wait for a `start`. It ends with its caller, so that
    /// nothing is disabled hours after an operator has thought better of it.
    pub(super) async fn disable_capture(&self, disabling: Disabling) -> Result<Reply> {
        let (this, stop) = (self.clone(), Stop::default());
        let _ends_wait = stop.on_drop();
        blocking(move || disabling.run(&this, &stop)).await
    }

    /// For a deploy, before it is activated.
    pub(super) async fn start_capture_of_new(&self, config: &Arc<Config>, reply: &mut Reply) {
        let old = self.config().unwrap_or_default();
        let names = config
            .requests
            .keys()
            .filter(|name| !old.requests.contains_key(*name));
        self.start_capture(config, names.cloned().collect(), reply)
            .await;
    }

    pub(super) async fn start_capture(
        &self,
        config: &Arc<Config>,
        requests: Vec<String>,
        reply: &mut Reply,
    ) -> Started {
        let (this, config) = (self.clone(), config.clone());
        let mut started = blocking(move || switch::enable_if_none(&this, &config, &requests)).await;
        reply.lines.append(&mut started.reply.lines);
        reply.faults.append(&mut started.reply.faults);
        started
    }
}
