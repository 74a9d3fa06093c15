//! What the controller is asked to run: `tapline.toml`, checked and resolved.

pub mod alerts;
mod document;
mod endpoint;
mod file;
pub mod http;
mod job;
pub mod monitor;
mod problem;
pub mod remote;
mod unread;
mod values;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tapline_consumer::{SourceUrl, TargetUrl};
use toml::Spanned;

use crate::console::cited;
use crate::failure::{Failure, Result};
pub use document::Document;
pub use endpoint::{Endpoint, real_path};
use file::{File, Named, RequestSection};
pub use job::{Job, Key, Route, Target};
use problem::Problem;
pub use problem::{shown, suggestion};
use unread::Unread;
use values::{Interval, Secret};

const STATISTICS_INTERVAL: Duration = Duration::from_secs(30);
/// Each is at least two threads and two connections.
const MAX_CONSUMERS: usize = 1000;
const MAX_PARALLEL: usize = 64;

#[derive(Default)]
pub struct Config {
    pub document: Document,
    /// Zero hides the last interval's figures.
    pub statistics_interval: Duration,
    pub http: http::Settings,
    pub monitor: monitor::Settings,
    pub alerts: Vec<alerts::Receiver>,
    pub sources: BTreeMap<String, SourceUrl>,
    pub targets: BTreeMap<String, Target>,
    pub requests: BTreeMap<String, Route>,
    /// By section, what [`Config::resume`] could not read.
    pub unread: BTreeMap<String, Failure>,
}

/// The URLs that sources and targets had at the deploy, by section, with no passwords.
pub type StandIns = HashMap<String, String>;

impl Config {
    /// Reads the secrets too. Relative paths start from `folder`.
    pub fn new(document: Document, folder: &Path) -> Result<Self> {
        if document.text.trim().is_empty() {
            let message = format!("{} is empty, as after a failed copy", document.name);
            return Err(Failure::invalid(message)
                .with_next_step("restore it; to have no request, leave a comment in it"));
        }
        Self::read(document, folder, None)
    }

    /// For one that is deployed. A secret that cannot be read holds up only those that need it.
    pub fn resume(document: Document, folder: &Path, stand_ins: &StandIns) -> Result<Self> {
        Self::read(document, folder, Some(stand_ins))
    }

    fn read(document: Document, folder: &Path, stand_ins: Option<&StandIns>) -> Result<Self> {
        let mut unread = Unread::new(stand_ins);
        let config = Self::resolve(parse(&document)?, folder, &mut unread);
        let config = config.map_err(|problem| document.explain(problem))?;
        let explained = |(section, problem)| (section, document.explain(problem));
        let unread = unread.problems.into_iter().map(explained).collect();
        Ok(Self {
            document,
            unread,
            ..config
        })
    }

    fn resolve(
        file: File,
        folder: &Path,
        unread: &mut Unread<'_>,
    ) -> std::result::Result<Self, Problem> {
        let mut config = Self {
            statistics_interval: statistics_interval(file.controller.statistics_interval)?,
            http: file.http,
            monitor: file.monitor,
            ..Self::default()
        };
        if let Some(none) = file.controller.state.filter(|it| it.get_ref().is_empty()) {
            return Err(Problem::new(none.span(), "this names no folder")
                .with_next_step("name one, or remove the key"));
        }
        config.http.check(folder)?;
        config.monitor.check()?;
        for (index, section) in file.alerts.into_iter().enumerate() {
            let (span, mut receiver) = (section.span(), section.into_inner());
            match receiver.check(span, folder) {
                Ok(()) => config.alerts.push(receiver),
                Err(problem) => unread.excuse(format!("alerts.{index}"), problem)?,
            }
        }
        let mut seen = HashMap::new();
        for (name, section) in named(file.sources)? {
            let (url, password) = (&section.url, section.password.as_ref());
            let Some(url) = unread.endpoint(format!("sources.{name}"), url, password, folder)?
            else {
                continue;
            };
            refuse_twin(&mut seen, &name, &url, &section.url)?;
            config.sources.insert(name, url);
        }
        seen.clear();
        for (name, section) in named(file.targets)? {
            let (url, password) = (&section.url, section.password.as_ref());
            let Some(url) = unread.endpoint(format!("targets.{name}"), url, password, folder)?
            else {
                continue;
            };
            refuse_twin(&mut seen, &name, &url, &section.url)?;
            if url == TargetUrl::StandardOutput {
                let message = "a controller's standard output is its log, so it takes no events";
                return Err(Problem::new(section.url.span(), message)
                    .with_next_step("name a file, or run tapline replicate SOURCE jsonl:-"));
            }
            if let Some(many) =
                (section.parallel.as_ref()).filter(|n| n.get_ref().get() > MAX_PARALLEL)
            {
                let message = format!("parallel is at most {MAX_PARALLEL}");
                return Err(Problem::new(many.span(), message)
                    .with_next_step("take about as many as the target has cores to spare"));
            }
            let parallel = section.parallel.map(Spanned::into_inner);
            config.targets.insert(name, Target { url, parallel });
        }
        let mut keys = HashSet::new();
        for (name, section) in named(file.requests)? {
            let span = section.targets.span();
            let route = config.route(&name, section, folder)?;
            keys.extend(route.keys());
            if keys.len() > MAX_CONSUMERS {
                let message =
                    format!("there are more than {MAX_CONSUMERS} pairs of source and target");
                return Err(Problem::new(span, message)
                    .with_next_step("share them out among several controllers"));
            }
            config.requests.insert(name, route);
        }
        Ok(config)
    }

    fn route(
        &self,
        name: &str,
        section: RequestSection,
        folder: &Path,
    ) -> std::result::Result<Route, Problem> {
        let source = known("source", &section.source, &self.sources)?;
        let mut targets = Vec::new();
        for given in section.targets.get_ref() {
            let target = known("target", given, &self.targets)?;
            if targets.contains(&target) {
                return Err(Problem::new(
                    given.span(),
                    format!("{target} is named twice", target = cited(&target)),
                )
                .with_next_step("remove one"));
            }
            targets.push(target);
        }
        if targets.is_empty() {
            return Err(
                Problem::new(section.targets.span(), "a request needs a target")
                    .with_next_step("name one, or remove the request"),
            );
        }
        if let Some(none) = section
            .tables
            .as_ref()
            .filter(|list| list.get_ref().is_empty())
        {
            return Err(Problem::new(none.span(), "this list selects no table")
                .with_next_step("name some, or remove the key to take them all"));
        }
        let request = section.request(name, folder);
        Ok(Route {
            source,
            targets,
            request,
        })
    }

    /// One for each source and target that a request connects.
    pub fn jobs(&self) -> BTreeMap<Key, Job> {
        let mut jobs = BTreeMap::new();
        for route in self.requests.values() {
            for key in route.keys() {
                let job = jobs.entry(key).or_insert_with_key(|key| Job {
                    source: self.sources[&key.source].clone(),
                    target: self.targets[&key.target].clone(),
                    requests: Vec::new(),
                    obstacle: (key.sections().iter())
                        .find_map(|section| Some(self.unread.get(section)?.to_string())),
                });
                job.serve(&route.request);
            }
        }
        jobs
    }

    pub fn request(&self, name: &str) -> Result<&Route> {
        self.requests.get(name).ok_or_else(|| {
            Failure::invalid(format!("there is no request {}", shown(name)))
                .with_next_step(suggestion(name, self.requests.keys().map(String::as_str)))
        })
    }

    /// Gives an error the line of the setting that it is about, or else that of `fallback`.
    pub fn locate(&self, error: tapline_consumer::Error, fallback: &[&str]) -> Failure {
        let Some(setting) = error.setting().cloned() else {
            return self.document.at(fallback, error.into());
        };
        let table = setting.mapping.and_then(|index| {
            let mappings = &self.requests.get(&setting.request)?.request.mappings;
            let table = &mappings.get(index)?.table;
            let earlier = mappings[..index].iter().filter(|it| it.table == *table);
            Some((table.as_str(), earlier.count()))
        });
        let mut failure = Failure::from(error);
        (failure.next_step).get_or_insert_with(|| format!("correct `{}`", setting.key));
        self.document.at_setting(&setting, table, failure)
    }
}

/// `[http]` alone, which needs no secret.
pub fn http(document: &Document, folder: &Path) -> Result<http::Settings> {
    let mut settings = parse(document)?.http;
    (settings.check(folder)).map_err(|problem| document.explain(problem))?;
    Ok(settings)
}

fn parse(document: &Document) -> Result<File> {
    document::refuse_oversize(&document.name, document.text.len())?;
    let parsed = toml::Deserializer::parse(&document.text)
        .map_err(|error| document.explain(Problem::of_syntax(&error, &document.text)))?;
    File::deserialize(parsed).map_err(|error| document.explain(Problem::of_shape(&error)))
}

fn named<T>(sections: Named<T>) -> std::result::Result<Vec<(String, T)>, Problem> {
    let checked = |(name, section): (Spanned<String>, T)| match problem::is_name(name.get_ref()) {
        true => Ok((name.into_inner(), section)),
        false => Err(
            Problem::new(name.span(), "this cannot be a name").with_next_step(
                "use 1 to 64 characters, with no colon, no blank at either end and no - in front",
            ),
        ),
    };
    sections.into_iter().map(checked).collect()
}

fn known<T>(
    role: &str,
    name: &Spanned<String>,
    all: &BTreeMap<String, T>,
) -> std::result::Result<String, Problem> {
    let given = name.get_ref();
    if all.contains_key(given) {
        return Ok(given.clone());
    }
    let next_step = match given.contains(':') || all.is_empty() {
        true => format!("add a section [{role}s.NAME] with its url, and give that NAME here"),
        false => suggestion(given, all.keys().map(String::as_str)),
    };
    Err(
        Problem::new(name.span(), format!("there is no {role} {}", shown(given)))
            .with_next_step(next_step),
    )
}

/// Two names for one database would be two consumers for one position.
fn refuse_twin(
    seen: &mut HashMap<String, String>,
    name: &str,
    url: &impl Endpoint,
    written: &Spanned<Secret>,
) -> std::result::Result<(), Problem> {
    let Some(twin) = seen.insert(url.identity(), name.to_owned()) else {
        return Ok(());
    };
    Err(Problem::new(
        written.span(),
        format!(
            "{name} is the same database as {twin}",
            name = cited(name),
            twin = cited(&twin)
        ),
    )
    .with_next_step("keep one of the two, and name it in all the requests"))
}

fn statistics_interval(given: Option<Spanned<Interval>>) -> std::result::Result<Duration, Problem> {
    let Some(given) = given else {
        return Ok(STATISTICS_INTERVAL);
    };
    match given.get_ref().0 {
        short if !short.is_zero() && short.as_secs() == 0 => Err(Problem::new(
            given.span(),
            "statistics_interval is less than a second",
        )
        .with_next_step("take at least \"1s\", or 0 to hide the last interval")),
        interval => Ok(interval),
    }
}

/// Where a configuration's relative paths start.
pub fn folder(path: &Path) -> PathBuf {
    let path = real_path(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    path.parent().unwrap_or(&path).to_owned()
}

/// Where the controller of a configuration keeps its state and its socket. A file that is broken or
/// gone must not keep the operator from the controller.
pub fn state_folder(path: &Path) -> PathBuf {
    let text = Document::read(path).unwrap_or_default().text;
    let (root, _) = toml::de::DeTable::parse_recoverable(&text);
    let root = toml::de::DeValue::Table(root.into_inner());
    let given =
        (root.get("controller")).and_then(|it| it.get_ref().get("state")?.get_ref().as_str());
    let given = given.filter(|it| !it.is_empty());
    let name = real_path(path).file_name().unwrap_or_default().to_owned();
    folder(path).join(given.map_or_else(|| format!("{}.state", name.display()), str::to_owned))
}
