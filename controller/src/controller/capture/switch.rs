//! Switches the capture of a request's tables at its source. All of it blocks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tapline::Table;
use tapline_consumer::Stop;
use tapline_consumer::selection::Selection;
use tapline_consumer::source::Source;

use super::drain;
use crate::config::{Config, Route};
use crate::console::{cited, counted};
use crate::controller::Controller;
use crate::failure::{Failure, Result};
use crate::protocol::Reply;

/// How many names a message lists.
const LISTED_NAMES: usize = 10;

/// A request's tables at its source.
struct Choice<'a> {
    route: &'a Route,
    source: Box<dyn Source>,
    enabled: Vec<Arc<Table>>,
    disabled: Vec<Arc<Table>>,
}

impl<'a> Choice<'a> {
    /// With `patterns`, only the tables that match them.
    fn new(route: &'a Route, config: &Config, patterns: &[String]) -> Result<Self> {
        let mut source = config.sources[&route.source].inspect()?;
        let own = Selection::new(&route.request.tables);
        let mut tables = source.captured()?;
        tables.retain(|(table, _)| own.includes(&table.name));
        let names = Vec::from_iter(tables.iter().map(|(table, _)| table.name.clone()));
        // A table's own name means no other, whatever its case and its characters.
        let (exact, loose): (Vec<_>, Vec<_>) =
            patterns.iter().cloned().partition(|it| names.contains(it));
        let matching = Selection::new(&loose);
        matching.check(&names).map_err(|(_, error)| error)?;
        let is_named =
            |name: &String| exact.contains(name) || !loose.is_empty() && matching.includes(name);
        tables.retain(|(table, _)| patterns.is_empty() || is_named(&table.name));
        let those = |wanted| {
            tables
                .iter()
                .filter(move |it| it.1 == wanted)
                .map(|it| it.0.clone())
        };
        Ok(Self {
            enabled: those(true).collect(),
            disabled: those(false).collect(),
            route,
            source,
        })
    }

    fn switch(&mut self, controller: &Controller, on: bool) -> Result<()> {
        let tables = if on { &self.disabled } else { &self.enabled };
        self.source.set_capture(tables, on)?;
        // Else the status is a second late.
        if let Some(host) = controller.gauges().host(&self.route.source)
            && let Ok(tables) = self.source.captured()
        {
            host.note_tables(tables);
        }
        Ok(())
    }

    fn enable(&mut self, controller: &Controller) -> Result<String> {
        self.switch(controller, true)?;
        let (tables, source) = (names(&self.disabled), &self.route.source);
        Ok(match self.source.offers_scan() {
            true => format!("enabled capture of {tables} at {source}; a reload follows"),
            false => format!(
                "enabled capture of {tables} at {source}; it offers no scan, so its consumers stop \
                 at the changes that were missed"
            ),
        })
    }

    /// The requests that take any of the enabled tables, its own among them.
    fn takers<'c>(&self, config: &'c Config) -> Vec<&'c Route> {
        let takes = |route: &&Route| {
            let selection = Selection::new(&route.request.tables);
            route.source == self.route.source
                && self.enabled.iter().any(|it| selection.includes(&it.name))
        };
        config.requests.values().filter(takes).collect()
    }

    /// Who else would miss the enabled tables. What a consumer from outside takes is not known.
    fn others(&self, config: &Config) -> Result<Vec<String>> {
        let requests = self.takers(config).into_iter().map(|it| &it.request.name);
        let requests = requests.filter(|name| **name != self.route.request.name);
        let routes = config.requests.values();
        let routes = routes.filter(|route| route.source == self.route.source);
        let targets = routes.flat_map(|route| &route.targets);
        let own: BTreeSet<_> =
            (targets.filter_map(|it| config.targets[it].url.name().ok())).collect();
        let consumers = self.source.journal().consumers()?.into_iter();
        let strangers = consumers.filter(|consumer| !own.contains(&consumer.name));
        Ok(requests
            .map(|name| format!("the request {name}"))
            .chain(strangers.map(|consumer| format!("the consumer {}", consumer.name)))
            .collect())
    }
}

fn names(tables: &[Arc<Table>]) -> String {
    match tables.len() {
        count if count > LISTED_NAMES => counted(count as u64, "table"),
        _ => Vec::from_iter(tables.iter().map(|table| cited(&table.name))).join(", "),
    }
}

fn saying(line: String) -> Reply {
    Reply {
        lines: vec![line],
        ..Reply::default()
    }
}

pub fn enable(controller: &Controller, request: &str, patterns: &[String]) -> Result<Reply> {
    let config = controller.active().config()?.clone();
    let mut choice = Choice::new(config.request(request)?, &config, patterns)?;
    Ok(saying(match choice.disabled.is_empty() {
        true => "capture is enabled already".into(),
        false => choice.enable(controller)?,
    }))
}

/// What the start of some requests has found and done.
#[derive(Default)]
pub struct Started {
    pub reply: Reply,
    /// By request and table.
    disabled: BTreeSet<(String, String)>,
}

impl Started {
    pub fn was_disabled(&self, request: &str, table: &str) -> bool {
        (self.disabled).contains(&(request.to_owned(), table.to_owned()))
    }
}

/// For requests that start: enables the tables of each that has none enabled.
pub fn enable_if_none(controller: &Controller, config: &Config, requests: &[String]) -> Started {
    let may_have_disabled = |route: &&Route| {
        let host = controller.gauges().host(&route.source);
        let host = host.filter(|host| host.url == config.sources[&route.source]);
        let journal = host.and_then(|host| host.view().journal);
        journal.is_none_or(|journal| !journal.uncaptured().is_ok_and(|off| off.is_empty()))
    };
    let routes = requests.iter().map(|name| &config.requests[name]);
    // All are judged first, since they may share tables. A source that cannot be opened has its own
    // message in the status.
    let choices = routes
        .filter(may_have_disabled)
        .flat_map(|route| Choice::new(route, config, &[]));
    let mut started = Started::default();
    for mut choice in Vec::from_iter(choices.filter(|it| !it.disabled.is_empty())) {
        let request = &choice.route.request.name;
        let tables = choice
            .disabled
            .iter()
            .map(|it| (request.clone(), it.name.clone()));
        started.disabled.extend(tables);
        if choice.enabled.is_empty() {
            match choice.enable(controller) {
                Ok(line) => started.reply.say(line),
                Err(failure) => started.reply.faults.push(failure),
            }
        }
    }
    started
}

/// What `capture disable` is asked to do.
pub struct Disabling {
    pub request: String,
    pub patterns: Vec<String>,
    /// `None` skips the wait.
    pub drain_timeout: Option<Duration>,
    /// Whether others may lose the tables too.
    pub force: bool,
}

impl Disabling {
    /// At `stop`, it gives up and disables nothing.
    pub fn run(&self, controller: &Controller, stop: &Stop) -> Result<Reply> {
        let config = controller.active().config()?.clone();
        let mut choice = Choice::new(config.request(&self.request)?, &config, &self.patterns)?;
        if choice.enabled.is_empty() {
            return Ok(saying("capture is disabled already".into()));
        }
        let tables = names(&choice.enabled);
        self.check_others(&choice.others(&config)?, &tables)?;
        if let Some(timeout) = self.drain_timeout {
            let routes = choice.takers(&config);
            drain::wait(
                controller,
                &mut *choice.source,
                &routes,
                &choice.enabled,
                timeout,
                stop,
            )?;
        }
        // Somebody may have come to need them during the wait.
        let others = choice.others(controller.active().config()?)?;
        self.check_others(&others, &tables)?;
        choice.switch(controller, false)?;

        let source = &choice.route.source;
        let mut reply = saying(format!(
            "disabled capture of {tables} at {source}; {}",
            match self.drain_timeout {
                Some(_) => "the queue had drained, and the targets keep their rows",
                None => "what was queued is still applied",
            }
        ));
        let losers = others
            .iter()
            .map(|other| format!("{other} no longer gets them either"));
        reply.warnings.extend(losers);
        if !choice.source.offers_scan() {
            reply.warnings.push(format!(
                "{source} offers no scan, so the changes that are missed now cannot be had again"
            ));
        }
        Ok(reply)
    }

    fn check_others(&self, others: &[String], tables: &str) -> Result<()> {
        if others.is_empty() || self.force {
            return Ok(());
        }
        let others = others.join(" and ");
        let message =
            format!("nothing was disabled, since {others} may need the changes of {tables}");
        Err(Failure::invalid(message).with_next_step(
            "stop the request instead, or name fewer tables, or pass --force to disable them for all",
        ))
    }
}
